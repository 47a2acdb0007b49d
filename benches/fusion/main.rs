//! Prints the time of kernels that a planner could get badly wrong, over that of something comparable:
//! their parts in turn, a plain loop, or a neighbouring case. An argument picks the groups by name.

mod chains;
mod lookups;
mod nesting;
mod picks;
#[path = "../support/mod.rs"]
mod support;
mod thresholds;
mod windows;

use kernelsmith::{Error, View, ViewMut};
use support::{Data, compare};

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
    support::run_groups(&[
        ("tiles", thresholds::starting_a_tile),
        ("blocks", chains::mobilenet_blocks),
        ("chains", chains::other_chains),
        ("nesting", nesting::nested),
        ("transposed", windows::transposed_convolutions),
        ("borders", windows::borders),
        ("gather", lookups::gathers),
        ("computed", picks::computed_positions),
        ("from-data", picks::positions_from_data),
        ("short", picks::short_axes),
        ("pad", lookups::pads),
        ("resize", lookups::resizing),
        ("thresholds", thresholds::neighbours),
    ])
}
