//! Prints the time of kernels that a planner could get badly wrong, over that of something comparable:
//! their parts in turn, a plain loop, or a neighbouring case. An argument picks the groups by name.

mod chains;
mod lookups;
#[path = "../support/mod.rs"]
mod support;
mod thresholds;
mod windows;

use kernelsmith::{Backend, Error, View, ViewMut};
use support::{Call, Data, best};

/// Prints some comparisons.
type Group = fn() -> Result<(), Error>;

/// Prints how many times longer a call takes than another, for each unit of their work.
fn compare(
    name: &str,
    (call, work): (Call<'_>, usize),
    (other, other_work): (Call<'_>, usize),
) -> Result<(), Error> {
    let [time, other_time] = best([call, other])?;
    let ratio = time / work as f64 / (other_time / other_work as f64);
    println!("{name:<72} {ratio:6.2}  ({:.1} µs, {:.1} µs)", time / 1e3, other_time / 1e3);
    Ok(())
}

/// An image that is stored with its channels last, as the op library takes one.
fn image<T: kernelsmith::Element + Default>(data: &Data<T>) -> Result<View<'_, T>, Error> {
    data.view().permute(&[0, 3, 1, 2])
}

fn image_mut<T: kernelsmith::Element + Default>(
    data: &mut Data<T>,
) -> Result<ViewMut<'_, T>, Error> {
    data.view_mut().permute(&[0, 3, 1, 2])
}

fn main() -> Result<(), Error> {
    println!("Backend: {}", Backend::selected()?);
    let groups: [(&str, Group); 9] = [
        ("tiles", thresholds::starting_a_tile),
        ("blocks", chains::mobilenet_blocks),
        ("chains", chains::other_chains),
        ("transposed", windows::transposed_convolutions),
        ("borders", windows::borders),
        ("gather", lookups::gathers),
        ("pad", lookups::pads),
        ("resize", lookups::resizing),
        ("thresholds", thresholds::neighbours),
    ];
    let wanted: Vec<_> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let is_wanted = |name: &str| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name);
    groups.into_iter().filter(|(name, _)| is_wanted(name)).try_for_each(|(_, run)| run())
}
