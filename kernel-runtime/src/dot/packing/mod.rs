//! The layout of weights that are put in panels once, for many calls.
//!
//! The positions along every axis but the summed ones are numbered in row-major order, and are the
//! columns. Each panel has its elements, then its scales and its zero points if they are arrays, and
//! then the sums of its columns if each column is one group. A panel of bytes ends with the
//! [hazard](super::hazard) of each step.

#[cfg(feature = "alloc")]
mod write;

use super::LAP;
use super::panel::{self, PANEL, ROW_BYTES};
use super::side::{Plane, SideLayout, Variation};
use crate::types::operand::{Sharing, Summed};
use crate::types::{Dtype, Layout, MAX_RANK, Raw, Shape};
use arrayvec::ArrayVec;
#[cfg(feature = "alloc")]
pub(crate) use write::pack;

/// Where the arrays of a panel are.
#[derive(Clone, Copy)]
pub(crate) struct Packing {
    /// The bytes in a row of elements, which is one position, one step or one block along `k`.
    row_bytes: usize,
    /// The bytes from the start of a panel to each array. One that is absent ends where it starts.
    scales_start: usize,
    zeros_start: usize,
    sums_start: usize,
    hazards_start: usize,
    panel_bytes: usize,
    /// What one position along `k` adds to an offset of [`places`].
    pub(crate) position_step: usize,
}

/// An element of packed weights.
#[derive(Clone, Copy, Default)]
pub(crate) struct PackedPosition {
    pub(super) column: usize,
    pub(super) k: usize,
}

/// The layout whose offset at each position of a tensor is the index of its column.
pub(crate) fn column_numbers(shape: &Shape, summed: Summed) -> Layout {
    Layout::dense(summed.dimensions().fold(*shape, |shape, dimension| shape.with_len(dimension, 1)))
}

/// A multiple of a panel that is more than the columns. If it equalled them, a summed axis would
/// seem to continue the columns, and the planner could merge the two.
fn position_step(columns: usize) -> usize {
    (columns / PANEL + 1).saturating_mul(PANEL)
}

/// The layout that the planner sees in the place of packed weights, which have no strides. An offset
/// is the index of a column, plus [`position_step`] for each position along `k`.
pub(crate) fn places(shape: &Shape, summed: Summed) -> Layout {
    let mut places = column_numbers(shape, summed);
    let mut stride = position_step(places.elements);
    for dimension in summed.dimensions().collect::<ArrayVec<_, MAX_RANK>>().into_iter().rev() {
        places.strides[dimension] = stride as isize;
        stride = stride.wrapping_mul(shape[dimension]);
    }
    Layout { shape: *shape, ..places }
}

/// How the scales of weights vary along `k`, if they are packed over `summed`.
pub(crate) fn variation(raw: &Raw, summed: Summed) -> Variation {
    let sharing = raw.arrays().and_then(|arrays| arrays.sharing(&raw.layout.shape).ok());
    let (Some(arrays), Some(Sharing { dimension: scaled, .. })) = (raw.arrays(), sharing) else {
        return match raw.format {
            Some(format) => Variation::Blocks(format.block_len()),
            None => Variation::Constant,
        };
    };
    match arrays.block {
        None if summed.dimensions().all(|dimension| dimension != scaled) => Variation::Constant,
        Some(len) if summed.dimensions().eq([scaled]) => Variation::Blocks(len),
        _ => Variation::Elements,
    }
}

impl Packing {
    /// Sizes saturate, so that weights which are too large fail when they are allocated.
    pub(super) fn new(layout: &SideLayout, k_len: usize, columns: usize) -> Self {
        let (row_bytes, rows) = match layout.format {
            Some(format) => (format.panel_bytes(), k_len / format.block_len()),
            None if layout.is_integer() => (ROW_BYTES, k_len.div_ceil(panel::step(layout.dtype))),
            None => (layout.dtype.bytes_for(PANEL), k_len),
        };
        let [scale_rows, zero_rows] =
            layout.arrays.map(|is_array| if is_array { k_len.div_ceil(layout.group) } else { 0 });
        let has_sums = layout.dtype.int_range().is_some() && layout.group == k_len && k_len <= LAP;

        let after =
            |start: usize, rows: usize| start.saturating_add(rows.saturating_mul(ROW_BYTES));
        let scales_start = after(0, rows.saturating_mul(row_bytes).div_ceil(ROW_BYTES));
        let zeros_start = after(scales_start, scale_rows);
        let sums_start = after(zeros_start, zero_rows);
        let hazards_start = after(sums_start, usize::from(has_sums));
        let has_hazards = matches!(layout.dtype, Dtype::U8 | Dtype::I8);
        Self {
            row_bytes,
            scales_start,
            zeros_start,
            sums_start,
            hazards_start,
            panel_bytes: after(
                hazards_start,
                if has_hazards { rows.div_ceil(ROW_BYTES) } else { 0 },
            ),
            position_step: position_step(columns),
        }
    }

    /// The element at an offset of [`places`].
    pub(super) fn position_at(&self, offset: usize) -> PackedPosition {
        PackedPosition { column: offset % self.position_step, k: offset / self.position_step }
    }

    #[cfg(feature = "alloc")]
    pub(crate) fn bytes_for(&self, columns: usize) -> usize {
        self.panel_bytes.saturating_mul(columns.div_ceil(PANEL))
    }

    /// The elements of the weights whose first panel is at `packed`.
    pub(super) fn elements(&self, packed: *const u8) -> Plane {
        Plane { at: packed, k_stride: self.row_bytes as isize, n_stride: self.panel_bytes as isize }
    }

    /// The scales and the zero points, if they are arrays.
    pub(super) fn parameters(&self, packed: *const u8) -> [Option<Plane>; 2] {
        [
            self.array(packed, self.scales_start, self.zeros_start),
            self.array(packed, self.zeros_start, self.sums_start),
        ]
    }

    pub(super) fn has_sums(&self) -> bool {
        self.hazards_start > self.sums_start
    }

    /// The sum of `code - zero_point` down each whole column, if it is stored.
    pub(super) fn sums(&self, packed: *const u8) -> Option<Plane> {
        self.array(packed, self.sums_start, self.hazards_start)
    }

    /// The hazards of a panel of bytes.
    pub(super) fn hazards(&self, packed: *const u8) -> Plane {
        let at = packed.wrapping_add(self.hazards_start);
        Plane { at, k_stride: 1, n_stride: self.panel_bytes as isize }
    }

    /// The array between two offsets of each panel, unless it is empty.
    fn array(&self, packed: *const u8, start: usize, end: usize) -> Option<Plane> {
        let rows = (end - start) / ROW_BYTES;
        let k_stride = if rows > 1 { ROW_BYTES as isize } else { 0 };
        let at = packed.wrapping_add(start);
        (rows != 0).then_some(Plane { at, k_stride, n_stride: self.panel_bytes as isize })
    }
}
