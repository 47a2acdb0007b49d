//! Where the panels of packed weights lie.
//!
//! The positions along every axis but `k` are numbered in row-major order, and are the columns.
//! Each kind of parameter has an array of its own, so a product never reads one that it can do
//! without.

use super::factor::Planes;
use super::panel::PANEL;
use crate::layout::Layout;

/// An array with the same number of rows for each panel. A row has an element for each column.
#[derive(Clone, Copy)]
pub(super) struct PerPanel<T> {
    pub(super) first: *mut T,
    pub(super) rows: usize,
}

impl<T> PerPanel<T> {
    pub(super) fn of(self, panel: usize) -> *mut T {
        self.first.wrapping_add(panel * self.rows * PANEL)
    }
}

/// Weights in panels. [`Packed`](super::packed) owns the memory.
#[cfg_attr(not(feature = "alloc"), allow(dead_code))]
pub(crate) struct Weights {
    /// The dimension that is `k`.
    pub(super) axis: usize,
    /// The offset of a position in this layout is its column.
    pub(super) column_numbers: Layout,
    /// Counted in bytes, so that a row of words or of `f32` is four rows.
    pub(super) codes: PerPanel<u8>,
    pub(super) scales: PerPanel<f32>,
    pub(super) zeros: PerPanel<i32>,
    /// The sum of `code - zero_point` over each segment of the weights' own groups.
    pub(super) sums: PerPanel<i32>,
}

impl Weights {
    pub(super) fn codes(&self, panel: usize) -> *const u8 {
        self.codes.of(panel)
    }

    pub(super) fn planes(&self, panel: usize) -> Planes {
        let step = |rows: usize| if rows > 1 { PANEL } else { 0 };
        Planes {
            scales: self.scales.of(panel),
            zeros: self.zeros.of(panel),
            scale_step: step(self.scales.rows),
            zero_step: step(self.zeros.rows),
        }
    }
}
