//! Matrix products, a piece at a time. This layer knows readers, and nothing of programs or plans.
//!
//! The *left* operand gives the rows of a product, and the *right* one its columns, which
//! microkernels read in [`panel`]s. Each result has a lane of its own from start to end, so no way
//! of cutting a product changes a bit.

#[macro_use]
mod table;

mod blocks;
mod decode;
mod float;
mod integer;
pub(crate) mod lanewise;
mod left;
mod microkernel;
pub(crate) mod packing;
mod panel;
mod side;

use crate::read::LoopRange;
use crate::types::Dtype;
use crate::types::scratch::{Budget, Buffer, Region};
use microkernel::SPARE_ROWS;
pub(crate) use panel::PANEL;
pub(crate) use side::{Plane, SideLayout, SideReaders, StagedRanges, Variation};
pub(crate) use table::microkernels;
pub use {
    blocks::BlockKernels,
    table::{Microkernels, block_kernels},
};

/// The most products that are added in `f32` or `i32`. The sums of such *laps* are added in `f64`.
pub(crate) const LAP: usize = 32_768;

/// How one `dot` is computed, and where its buffers are.
#[derive(Clone, Copy)]
pub(crate) struct Product {
    pub(crate) microkernels: &'static Microkernels,
    /// Present if both sides are integers, and the right one is in a format.
    pub(crate) block_kernels: Option<&'static BlockKernels>,
    pub(crate) left: SideLayout,
    pub(crate) right: SideLayout,
    /// Whether those are not in the order written.
    pub(crate) is_swapped: bool,
    /// The length of the summed loop.
    pub(crate) depth: usize,
    /// How many positions of that are neighbours in packed weights. A piece has no more.
    pub(crate) packed_run: usize,
    /// The elements from one row of results to the next: whole chunks.
    pitch: usize,
    /// The most columns at a time: whole chunks.
    width: usize,
    /// The most positions of the summed loop at a time: all, or a multiple of 8.
    piece: usize,
    /// Its frame, and the rows, the width and the pitch that its buffers are for.
    pub(crate) shape: (u8, [usize; 3]),
    buffers: Buffers,
}

#[derive(Clone, Copy, Default)]
struct Buffers {
    left: side::Buffers,
    right: side::Buffers,
    /// Codes on their way to either of those, or to a lanewise product.
    strip: Region,
    /// The right side as `f32`.
    floats: Region,
    ones: Region,
    /// The address of each run of a window.
    runs: Region,
    /// For each result, its sum so far in this lap, and that of earlier laps.
    sums: Region,
    totals: Region,
}

/// A piece of a product: what it multiplies, and where the results go.
pub(crate) struct ProductTile<'a> {
    pub(crate) left: SideReaders<'a>,
    pub(crate) right: SideReaders<'a>,
    pub(crate) rows: LoopRange,
    pub(crate) cols: LoopRange,
    pub(crate) k: LoopRange,
    /// All the positions that are summed. Only a float product may leave some out.
    pub(crate) summed: LoopRange,
    pub(crate) scratch: Buffer<'a>,
    /// Rows of `f32`. With packed weights the first result is a panel in, unless it starts one.
    pub(crate) results: Buffer<'a>,
    pub(crate) first_result: usize,
    /// Where a later step will write what it makes of each row and panel, if that is worth a prefetch.
    pub(crate) destination: Option<Plane>,
}

impl ProductTile<'_> {
    /// The number of the first column among those of packed weights.
    fn first_column(&self, product: &Product) -> usize {
        let packing = product.right.packing.as_ref().expect("the right side is packed");
        self.right.place(packing, self.cols).0
    }
}

impl Product {
    pub(crate) fn new(
        microkernels: &'static Microkernels,
        block_kernels: Option<&'static BlockKernels>,
        [left, right]: [SideLayout; 2],
        depth: usize,
    ) -> Self {
        Self {
            microkernels,
            block_kernels: block_kernels.filter(|_| {
                left.is_integer() && right.is_integer() && left.format.or(right.format).is_some()
            }),
            left,
            right,
            is_swapped: false,
            depth,
            packed_run: usize::MAX,
            pitch: 0,
            width: 0,
            piece: 0,
            shape: (0, [0; 3]),
            buffers: Buffers::default(),
        }
    }

    pub(crate) fn is_integer(&self) -> bool {
        self.left.is_integer() && self.right.is_integer()
    }

    /// The positions that go into each sum before it is scaled, or for formats into whole blocks.
    pub(crate) fn group(&self) -> usize {
        match self.block_kernels {
            Some(_) => [self.left, self.right]
                .iter()
                .filter_map(|side| side.format)
                .fold(1, |len, format| format.block_len().max(len)),
            None if self.is_integer() => self.left.group.min(self.right.group),
            None => self.depth,
        }
    }

    /// Takes the buffers for pieces of this size, whose rows of results are `pitch` apart.
    pub(crate) fn lay_out(
        &mut self,
        [rows, width, piece]: [usize; 3],
        pitch: usize,
        budget: &mut Budget,
    ) {
        (self.pitch, self.width, self.piece) = (pitch, width, piece);
        self.buffers = if self.block_kernels.is_some() {
            blocks::lay_out(self, rows, budget)
        } else if self.is_integer() {
            integer::lay_out(self, rows, budget)
        } else {
            float::lay_out(self, rows, budget)
        };
        self.buffers.totals =
            budget.take_array::<f64>(if self.group() > LAP { rows * pitch } else { 0 });
    }

    /// The same for a lanewise product, whose right side has `width` lanes that differ.
    pub(crate) fn lay_out_lanewise(&mut self, width: usize, taps: usize, budget: &mut Budget) {
        let rows = if self.is_integer() { lanewise::centered_rows(taps) } else { 0 };
        self.buffers.strip = budget.take_array::<i32>(rows * width);
    }

    /// The room that such a product has.
    pub(crate) fn centered<'a>(&self, scratch: Buffer<'a>) -> Buffer<'a> {
        scratch.region(self.buffers.strip)
    }

    /// The most steps of `k` that it takes at a time.
    pub(crate) fn k_block(&self) -> usize {
        self.piece
    }

    /// A number that each range of `k` but the last is a multiple of.
    pub(crate) fn alignment(&self) -> usize {
        let group = self.group();
        if self.is_integer() && self.takes_whole_groups() {
            return self.piece / group * group;
        }
        let cuts = [group, LAP, self.packed_run].into_iter().filter(|&len| len < self.depth);
        // The largest power of two that divides them all.
        1 << cuts.fold(self.piece, |all, len| all | len).trailing_zeros()
    }

    /// Whether integer sums go through memory from one range of so many steps to the next.
    pub(crate) fn carries_sums(&self, k_block: usize) -> bool {
        self.is_integer() && self.block_kernels.is_none() && self.group() > k_block
    }

    /// About how much scratch it takes, whatever its tile.
    pub(crate) fn fixed_bytes(&self) -> usize {
        if self.block_kernels.is_some() { blocks::fixed_bytes(self) } else { 0 }
    }

    /// What pieces of the summed loop are multiples of.
    pub(crate) fn grain(&self) -> usize {
        self.left
            .runs
            .map_or(if self.block_kernels.is_some() { self.group() } else { 8 }, |runs| runs.len)
    }

    /// The rows past the last that the results must have room for.
    pub(crate) fn spare_rows(&self) -> usize {
        if self.is_integer() { SPARE_ROWS } else { 0 }
    }

    /// Whether a piece holds several groups, each in whole steps.
    fn takes_whole_groups(&self) -> bool {
        self.block_kernels.is_some()
            || self.group() <= self.piece
                && self.group().is_multiple_of(panel::step(self.right.dtype))
    }

    /// The length of the piece that starts at a position: whole groups, or else a part of one lap.
    pub(crate) fn k_block_at(&self, start: usize) -> usize {
        let group = self.group();
        let most = if self.is_integer() && self.takes_whole_groups() {
            self.piece / group * group
        } else {
            self.piece.min(group - start % group).min(LAP - start % group % LAP)
        };
        most.min(self.depth - start).min(self.packed_run - start % self.packed_run)
    }

    /// Adds a piece to its results. The pieces of the summed loop must come in order.
    pub(crate) fn run(&self, piece: &ProductTile<'_>, held: &mut [StagedRanges; 2]) {
        (self.microkernels.run)(self, piece, held);
    }

    /// Adds a piece of a lanewise product to its results.
    ///
    /// # Safety
    /// The pointers must cover it, with the dtypes that [`lanewise::dtype_read`] gives for the sides.
    pub(crate) unsafe fn run_lanewise(&self, piece: &lanewise::Lanewise<'_>) {
        let kind =
            [Dtype::U8, Dtype::I8].iter().position(|&dtype| dtype == self.left.dtype).unwrap_or(2);
        // SAFETY: the contract is the same.
        unsafe { self.microkernels.lanewise[kind](piece) }
    }

    /// The name of the microkernel.
    #[cfg(feature = "alloc")]
    pub(crate) fn kind(&self) -> &'static str {
        match self.right.dtype {
            _ if !self.is_integer() => "f32",
            _ if self.parts().is_some() => "blocks",
            _ if self.block_kernels.is_some() => "any terms, which is slow",
            Dtype::I4 | Dtype::U4 => "4-bit",
            _ => "8-bit",
        }
    }
}

fn run(product: &Product, piece: &ProductTile<'_>, held: &mut [StagedRanges; 2]) {
    let lead = product.right.packing.map_or(0, |_| piece.first_column(product) % PANEL);
    let (rows, panels) = (piece.rows.len, (lead + piece.cols.len).div_ceil(PANEL));
    let extent = (rows - 1) * product.pitch + panels * PANEL;
    let results = piece.results.skip(4 * (piece.first_result - lead));
    let (group, LoopRange { start, len, .. }) = (product.group().max(1), piece.k);
    let (within, closes_group) = (
        start % group,
        (start + len).is_multiple_of(group) || start + len == piece.summed.start + piece.summed.len,
    );
    let progress = Progress {
        rows,
        panels,
        columns: lead + piece.cols.len,
        extent,
        results: results.items(extent + product.spare_rows() * product.pitch),
        opens_lap: within.is_multiple_of(LAP) || start == piece.summed.start,
        closes_lap: closes_group || (within + len).is_multiple_of(LAP),
        closes_group,
        lap: (group > LAP).then_some(within / LAP - piece.summed.start / LAP),
    };
    let multiply = if product.is_integer() { integer::multiply } else { float::multiply };
    product.block_kernels.map_or(multiply, |kernels| kernels.run)(product, piece, &progress, held);
}

/// Where a piece stands in its sums, and the results that it has in whole panels.
struct Progress {
    rows: usize,
    panels: usize,
    /// Those of the panels that come before any padding at their end.
    columns: usize,
    /// The elements from the first result to past the last.
    extent: usize,
    results: *mut f32,
    opens_lap: bool,
    closes_lap: bool,
    closes_group: bool,
    /// The number of the lap, if a group has several.
    lap: Option<usize>,
}

impl Progress {
    /// If the piece ends one of several laps, adds its `sums` to the totals. If it ends their group
    /// too, calls `finish` with the row, the column and the total of each result.
    fn end_lap<T: Copy + Into<f64>>(
        &self,
        product: &Product,
        scratch: Buffer<'_>,
        sums: *const T,
        finish: impl Fn(usize, usize, f32),
    ) {
        let Some(lap) = self.lap.filter(|_| self.closes_lap) else { return };
        let totals = scratch.region(product.buffers.totals).items::<f64>(self.extent);
        for (row, col) in
            (0..self.rows).flat_map(|row| (0..self.columns).map(move |col| (row, col)))
        {
            let i = row * product.pitch + col;
            // SAFETY: the microkernel has written the sum, and any earlier lap the total.
            let total = unsafe {
                let sum = sums.add(i).read().into();
                totals.add(i).write(if lap == 0 { sum } else { totals.add(i).read() + sum });
                totals.add(i).read()
            };
            if self.closes_group {
                finish(row, col, total as f32);
            }
        }
    }
}
