//! The integration tests of code that differs between CPUs. CI also runs them under emulators, for
//! which it then need not compile `suite`.

mod conformance;
mod dot;
mod epilogues;
mod faults;
mod formats;
mod library;
mod long_rows;
mod narrow;
mod picks;
mod planes;
mod steps;
#[path = "../support/mod.rs"]
mod support;
