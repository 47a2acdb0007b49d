//! Matrix products, a tile at a time. This layer knows readers, and nothing of programs or plans.
//!
//! The *left* side gives the rows of a product and the *right* side its columns. `k` is the summed
//! loop, which the planner cuts into *k blocks*. [`Product::run`] adds one k block to one tile of
//! results. It stages each side in the layout that a [`microkernel`] reads, unless the side is in
//! that layout already, and then calls the microkernel for this CPU.
//!
//! | The sides | Staged by |
//! | --- | --- |
//! | At least one is a float | [`float`] |
//! | Both are integers | [`integer`] |
//! | Both are integers, and the right one is in a block format | [`blocks`] |
//! | Each column has a left side of its own, as in a depthwise convolution | [`lanewise`] |
//!
//! Each result has a lane of its own from start to end, so no way of cutting a product changes a bit.

#[macro_use]
mod table;

mod blocks;
mod decode;
mod epilogue;
mod float;
mod hazard;
mod integer;
pub(crate) mod lanewise;
mod left;
pub(crate) mod lone_row;
mod microkernel;
pub(crate) mod packing;
mod panel;
mod progress;
mod side;
mod window;

use crate::read::LoopRange;
use crate::types::scratch::{Budget, Buffer, Region};
use crate::types::{Dtype, Format};
pub(crate) use epilogue::{Epilogue, Gaps, Matrix};
use microkernel::{DENSE_GRAIN, SPARE_ROWS};
use packing::PackedPosition;
use panel::NIBBLE_STEP;
pub(crate) use panel::{BYTE_STEP, PANEL};
use progress::Progress;
pub(crate) use side::{Plane, SideLayout, SideReaders, StagedRanges, Variation};
pub(crate) use table::{Coverage, Kinds, Table};
pub use {
    blocks::BlockKernels,
    table::{Microkernels, block_kernels},
};

/// The most products that are added in `f32` or `i32`. A longer sum is cut into *laps* of this
/// length, whose sums are added in `f64`. So many products of 255 by 255 still fit an `i32`.
pub(crate) const LAP: usize = 32_768;

/// The size of an `f32`, of an `i32`, and of a *word* of four bytes or eight nibbles.
const WORD_BYTES: usize = size_of::<u32>();

/// How one `dot` is computed, and where its buffers are.
#[derive(Clone, Copy)]
pub(crate) struct Product {
    pub(crate) microkernels: &'static Microkernels,
    /// Present if both sides are integers, and the right one is in a format.
    pub(crate) block_kernels: Option<&'static BlockKernels>,
    pub(crate) left: SideLayout,
    pub(crate) right: SideLayout,
    /// Whether `left` is the second argument of the `dot`, and `right` the first.
    pub(crate) is_swapped: bool,
    /// Whether the results are the low 32 bits of the exact sums, which are of plain integers.
    pub(crate) is_whole: bool,
    /// The length of the summed loop.
    pub(crate) k_len: usize,
    /// How many positions along `k` are neighbours in packed weights. No k block crosses such a run.
    pub(crate) packed_run: usize,
    /// The elements from one row of results to the next.
    pitch: usize,
    /// The most columns in a tile, which are whole chunks.
    width: usize,
    /// The most positions in a k block: all of `k`, or a multiple of 8.
    k_block: usize,
    /// The product's frame, and the rows, the width and the pitch that its buffers are sized for.
    pub(crate) shape: (u8, [usize; 3]),
    buffers: Buffers,
}

/// The scratch of a product. Each kind of product leaves the buffers that it does not need empty.
#[derive(Clone, Copy, Default)]
struct Buffers {
    left: side::Buffers,
    right: side::Buffers,
    /// An early stage of the right side: gathered codes, panels of a format, or centered weights.
    strip: Region,
    /// The right side of a float product, as `f32`.
    floats: Region,
    /// The panels of a left side that is in a format.
    left_panels: Region,
    /// A left side of one row of ones. Its product with the right side is the sum of each column.
    ones: Region,
    /// The address of each run of a window.
    runs: Region,
    /// Where each run starts in packed weights.
    right_starts: Region,
    /// Integer sums that wait for more products before they are scaled.
    sums: Region,
    /// For each result, the sum of the earlier laps as `f64`.
    totals: Region,
}

/// One k block of one tile of a product: what it multiplies, and where the results go.
pub(crate) struct ProductTile<'a> {
    pub(crate) left: SideReaders<'a>,
    pub(crate) right: SideReaders<'a>,
    pub(crate) rows: LoopRange,
    pub(crate) cols: LoopRange,
    pub(crate) k: LoopRange,
    /// Where the tile starts in packed weights. It is 0 if the right side is not packed.
    pub(crate) packed_start: PackedPosition,
    /// The positions of all the tile's k blocks. Only a float product may leave some of `k` out.
    pub(crate) summed: LoopRange,
    pub(crate) scratch: Buffer<'a>,
    /// Rows of `f32`.
    pub(crate) results: Buffer<'a>,
    /// The index of the tile's first result. Microkernels write whole panels, so a tile that may
    /// start inside a packed panel has a margin before it.
    pub(crate) first_result: usize,
    /// See [`Job::runs_backward`](microkernel::Job::runs_backward).
    pub(crate) runs_backward: bool,
    /// Where a later step will write its output for each row and panel, if that is worth a prefetch.
    pub(crate) destination: Option<Plane>,
    /// If this is present, the k block is the last, and writes the output in the place of the results.
    /// The product must [be able to](Product::can_finish).
    pub(crate) epilogue: Option<&'a Epilogue<'a>>,
}

impl Product {
    /// A product that has no buffers until [`lay_out`](Self::lay_out) gives it some.
    pub(crate) fn new(
        microkernels: &'static Microkernels,
        block_kernels: Option<&'static BlockKernels>,
        [left, right]: [SideLayout; 2],
        k_len: usize,
    ) -> Self {
        let has_format = left.format.or(right.format).is_some();
        Self {
            microkernels,
            block_kernels: block_kernels
                .filter(|_| left.is_integer() && right.is_integer() && has_format),
            left,
            right,
            is_swapped: false,
            is_whole: false,
            k_len,
            packed_run: usize::MAX,
            pitch: 0,
            width: 0,
            k_block: 0,
            shape: (0, [0; 3]),
            buffers: Buffers::default(),
        }
    }

    pub(crate) fn is_integer(&self) -> bool {
        self.left.is_integer() && self.right.is_integer()
    }

    /// The positions along `k` that go into each sum before it is scaled. With a format, it is the
    /// length of the longer side's blocks.
    pub(crate) fn group(&self) -> usize {
        match self.block_kernels {
            Some(_) => [self.left, self.right]
                .iter()
                .filter_map(|side| side.format)
                .fold(1, |len, format| format.block_len().max(len)),
            None if self.is_integer() => self.left.group.min(self.right.group),
            None => self.k_len,
        }
    }

    /// Takes the buffers for tiles of this size, whose rows of results are `pitch` apart.
    pub(crate) fn lay_out(
        &mut self,
        [rows, width, k_block]: [usize; 3],
        pitch: usize,
        budget: &mut Budget,
    ) {
        self.pitch = pitch;
        self.width = width;
        self.k_block = k_block;
        self.buffers = if self.block_kernels.is_some() {
            blocks::lay_out(self, rows, budget)
        } else if self.is_integer() {
            integer::lay_out(self, rows, budget)
        } else {
            float::lay_out(self, rows, budget)
        };
        let has_laps = self.group() > LAP;
        self.buffers.totals = budget.take_array::<f64>(if has_laps { rows * pitch } else { 0 });
    }

    /// Takes the buffer of a lanewise product, whose right side has `width` lanes that differ.
    pub(crate) fn lay_out_lanewise(&mut self, width: usize, taps: usize, budget: &mut Budget) {
        let rows = if self.is_integer() { lanewise::centered_rows(taps) } else { 0 };
        self.buffers.strip = budget.take_array::<i32>(rows * width);
    }

    /// The buffer in which a lanewise product keeps its weights, less their zero points.
    pub(crate) fn centered<'a>(&self, scratch: Buffer<'a>) -> Buffer<'a> {
        scratch.region(self.buffers.strip)
    }

    /// The most positions in a k block.
    pub(crate) fn k_block(&self) -> usize {
        self.k_block
    }

    /// A number that the length of each k block but the last is a multiple of.
    pub(crate) fn alignment(&self) -> usize {
        let group = self.group();
        if self.is_integer() && self.takes_whole_groups() {
            return self.k_block / group * group;
        }
        let cuts = [group, LAP, self.packed_run].into_iter().filter(|&len| len < self.k_len);
        // The largest power of two that divides them all.
        1 << cuts.fold(self.k_block, |all, len| all | len).trailing_zeros()
    }

    /// About how much scratch the product takes, however small its tile, if it has so many rows in all.
    pub(crate) fn fixed_bytes(&self, rows: usize) -> usize {
        if self.block_kernels.is_some() { blocks::fixed_bytes(self, rows) } else { 0 }
    }

    /// The planner must choose a k block that is a multiple of this.
    pub(crate) fn grain(&self) -> usize {
        match self.left.runs {
            Some(runs) => runs.len,
            None if self.block_kernels.is_some() => self.group(),
            None if self.right.meets_lone_row => {
                self.right.format.map_or(NIBBLE_STEP, Format::block_len)
            }
            // The longest step of any microkernel.
            None => NIBBLE_STEP,
        }
    }

    /// Whether rows of so many results can follow one another with no padding.
    pub(crate) fn can_write_densely(&self, cols: usize, k_block: usize) -> bool {
        let is_written_once = self.right.format.is_none()
            && self.k_len <= k_block.min(self.group()).min(self.packed_run).min(LAP);
        cols.is_multiple_of(if is_written_once { DENSE_GRAIN } else { PANEL })
    }

    /// The rows past the last that the results must have room for.
    pub(crate) fn spare_rows(&self) -> usize {
        if self.is_integer() { SPARE_ROWS } else { 0 }
    }

    /// Whether a k block holds whole groups, each of which is whole steps of the microkernel.
    fn takes_whole_groups(&self) -> bool {
        self.block_kernels.is_some()
            || self.group() <= self.k_block
                && self.group().is_multiple_of(panel::step(self.right.dtype))
    }

    /// The length of the k block that starts at a position: whole groups, or else a part of one lap.
    pub(crate) fn k_block_at(&self, start: usize) -> usize {
        let group = self.group();
        let most = if self.is_integer() && self.takes_whole_groups() {
            self.k_block / group * group
        } else {
            let in_group = start % group;
            self.k_block.min(group - in_group).min(LAP - in_group % LAP)
        };
        // A table of runs says where each starts in the weights.
        let neighbours = if self.left.runs.is_some() { usize::MAX } else { self.packed_run };
        most.min(self.k_len - start).min(neighbours - start % neighbours)
    }

    /// Whether the microkernel of a tile can apply an [`Epilogue`]. It takes floats that are summed
    /// in one lap, and a lone row of narrow or transposed weights has a microkernel of its own. Only a backend that
    /// can mask its loads takes any number of columns.
    pub(crate) fn can_finish(&self, tile: &ProductTile<'_>) -> bool {
        let is_decoded = self.right.dtype != Dtype::F32 || self.right.format.is_some();
        !self.is_integer()
            && self.k_len <= LAP
            && (tile.rows.len > 1 || !is_decoded && !self.right.meets_lone_row)
            && tile.packed_start.column.is_multiple_of(PANEL)
            && (self.microkernels.float_lanes >= DENSE_GRAIN
                || tile.cols.len.is_multiple_of(DENSE_GRAIN))
    }

    /// The same for a tile of a lanewise product.
    pub(crate) fn can_finish_lanewise(&self, tile: &lanewise::Lanewise<'_>) -> bool {
        !self.is_integer() && !tile.needs_lane_masks(self.microkernels.narrow_float_lanes)
    }

    /// Adds a k block to the results of a tile. The k blocks of a tile must come in order.
    pub(crate) fn run(&self, tile: &ProductTile<'_>, staged: &mut [StagedRanges; 2]) {
        let multiply = match self.block_kernels {
            Some(kernels) => kernels.run,
            None if self.is_integer() => self.microkernels.multiply_integers,
            None => self.microkernels.multiply_floats,
        };
        multiply(self, tile, &Progress::of(self, tile), staged);
    }

    /// Adds some taps of a lanewise product to the results of a tile.
    ///
    /// # Safety
    /// The pointers must cover the tile, with the dtypes that [`lanewise::dtype_read`] gives.
    pub(crate) unsafe fn run_lanewise(&self, tile: &lanewise::Lanewise<'_>) {
        let [for_u8, for_i8, for_f32] = self.microkernels.lanewise;
        let microkernel = match self.left.dtype {
            Dtype::U8 => for_u8,
            Dtype::I8 => for_i8,
            _ => for_f32,
        };
        // SAFETY: the caller vouches for the pointers, and the microkernel is the one for their dtype.
        unsafe { microkernel(tile) }
    }

    /// The name of the microkernel, for a printed plan.
    #[cfg(feature = "alloc")]
    pub(crate) fn kind(&self) -> &'static str {
        match self.right.dtype {
            _ if !self.is_integer() => "f32",
            _ if self.parts().is_some() => "blocks",
            _ if self.block_kernels.is_some() => "any terms, which is slow",
            _ if self.right.meets_lone_row => "one row of bytes",
            Dtype::I4 | Dtype::U4 => "4-bit",
            _ if self.pair_microkernel().is_some() => "8-bit pairs",
            _ => "8-bit",
        }
    }
}
