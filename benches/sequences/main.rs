//! Prints the time of recurrences, scatters, selections and integer kernels, over that of plain Rust or of a
//! neighbouring case. An argument picks the groups by name.

mod integers;
mod scans;
mod scatters;
mod selections;
#[path = "../support/mod.rs"]
mod support;

fn main() -> Result<(), kernelsmith::Error> {
    support::run_groups(&[
        ("cumsum", scans::cumulative_sums),
        ("lstm", scans::lstms),
        ("selective", scans::selective_scan),
        ("top", selections::top_k),
        ("sort", selections::sort),
        ("search", selections::searches),
        ("histogram", scatters::histogram),
        ("rows", scatters::added_rows),
        ("cache", scatters::cache),
        ("hamming", integers::hamming),
        ("median", integers::median),
        ("product", integers::product),
    ])
}
