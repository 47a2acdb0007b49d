//! The instructions that add a range of a product's list to a tile of its results.

use super::epilogue::EpilogueRoom;
use super::executor::Executor;
use super::lines::{LaterLines, Offer};
use crate::dot::lanewise::{Lanewise, Lines};
use crate::dot::{Coverage, Kinds, PANEL, Plane, ProductTile, SideReaders, Table};
use crate::plan::array::ArrayId;
use crate::plan::instruction::{MultiplyCall, TileOperands};
use crate::plan::{ProductPlanner, Tiling};
use crate::read::LoopRange;
use crate::types::program::StreamId;
use core::cell::RefCell;

/// The code of some kinds of product. A program links only those that its kernels have.
pub struct Multiplier {
    pub(super) microkernels: Table,
    pub(super) planner: ProductPlanner,
    pub(super) multiply: fn(&mut Executor<'_>, &MultiplyCall),
    pub(super) multiply_lanes: fn(&mut Executor<'_>, &MultiplyCall, TileOperands),
}

impl Multiplier {
    const fn of(kinds: Kinds) -> Self {
        Self {
            microkernels: Table::of(kinds),
            planner: ProductPlanner::NEW,
            multiply: |executor, call| executor.multiply(call),
            multiply_lanes: |executor, call, operands| executor.multiply_lanes(call, operands),
        }
    }
}

/// For products of `f32` with no picks.
pub static F32_PRODUCTS: Multiplier =
    Multiplier::of(Kinds { floats: Coverage::Plain, integers: Coverage::None });
/// For products that each have a side of floats.
pub static FLOAT_PRODUCTS: Multiplier =
    Multiplier::of(Kinds { floats: Coverage::All, integers: Coverage::None });
/// For products of 8-bit integers.
pub static BYTE_PRODUCTS: Multiplier =
    Multiplier::of(Kinds { floats: Coverage::None, integers: Coverage::Plain });
/// For products of integers of 4 or 8 bits.
pub static INTEGER_PRODUCTS: Multiplier =
    Multiplier::of(Kinds { floats: Coverage::None, integers: Coverage::All });
/// For any products.
pub static ALL_PRODUCTS: Multiplier =
    Multiplier::of(Kinds { floats: Coverage::All, integers: Coverage::All });

/// A reference to one of the multipliers above. Products run only on little-endian targets.
#[cfg(target_endian = "little")]
#[doc(hidden)]
#[macro_export]
macro_rules! __multiplier {
    ($name:ident) => {
        &$crate::__private::$name
    };
}

#[cfg(target_endian = "big")]
#[doc(hidden)]
#[macro_export]
macro_rules! __multiplier {
    ($name:ident) => {
        ::core::compile_error!("`dot` is not supported on a big-endian target")
    };
}

impl<'a> Executor<'a> {
    #[inline]
    pub(super) fn multiplier(&self) -> &'static Multiplier {
        self.call.machine.multiplier.expect("a step is a product")
    }

    /// All the positions of a product's list that are summed for the present tile.
    fn summed(&self, call: &MultiplyCall, tiling: &Tiling) -> LoopRange {
        let ranges = if call.is_in_loop { &self.enclosing_ranges } else { &self.ranges };
        let (start, len) = ranges[tiling.list.index()];
        LoopRange::new(tiling.list, start, len)
    }

    fn multiply(&mut self, call: &MultiplyCall) {
        let tiling = self.plan.tiling(call.frame);
        let summed = self.summed(call, tiling);
        let margin = self.plan.array(call.results).strides.offset;
        let mut staged = self.sides[call.product.index()];
        let product = &self.plan.products[call.product.index()];
        let right = self.side_readers(call.sides[1]);
        let packing = product.right.packing.as_ref();
        let tile = ProductTile {
            left: self.side_readers(call.sides[0]),
            packed_start: packing.map(|packing| right.packed_position(packing)).unwrap_or_default(),
            right,
            rows: self.range(tiling.rows),
            cols: self.range(tiling.cols),
            k: self.range(tiling.list),
            summed,
            destination: self.destination(tiling, summed),
            scratch: self.scratch,
            results: self.rest_of_buffer(call.results, -margin),
            first_result: margin as usize,
            runs_backward: self.call.runs_backward,
            epilogue: None,
        };
        let is_last_k_block = tile.k.start + tile.k.len == summed.start + summed.len;
        let finishes =
            is_last_k_block && self.fuses_epilogue_with(call.frame) && product.can_finish(&tile);
        let mut room = EpilogueRoom::default();
        let epilogue = finishes.then(|| self.epilogue(tiling, &mut room));
        product.run(&ProductTile { epilogue: epilogue.as_ref(), ..tile }, &mut staged);
        self.has_written_output = finishes;
        self.sides[call.product.index()] = staged;
    }

    fn multiply_lanes(&mut self, call: &MultiplyCall, operands: TileOperands) {
        let offer = self.offer.take();
        let plan = self.plan;
        let tiling = plan.tiling(call.frame);
        let Some(multiplying) = tiling.multiplying else { return };
        self.point(operands);
        let [left, right] = multiplying.sides;
        let streams = [left, right, plan.array(call.results).id];
        let product = &plan.products[call.product.index()];
        let summed = self.summed(call, tiling);
        let k = self.range(tiling.list);
        let [_, mut centered] = self.sides[call.product.index()];
        let cols = self.range(tiling.cols);
        let is_centered = product.is_integer()
            && !self.side_readers(call.sides[1]).needs_staging(&mut centered, cols, k);
        self.sides[call.product.index()][1] = centered;
        let pointers = streams.map(|stream| self.pointers[stream.index()]);
        let tile = Lanewise {
            is_centered,
            pointers: pointers.each_ref(),
            epilogue: None,
            lines: None,
            centered: product.centered(self.scratch),
            sliding: multiplying.sliding,
            has_row_weights: multiplying.has_row_weights,
            extent: self.extent_of(tiling),
            resumes: k.start != summed.start,
            finishes: k.start + k.len == summed.start + summed.len && !product.is_whole,
        };
        let finishes = tile.finishes
            && self.fuses_epilogue_with(call.frame)
            && product.can_finish_lanewise(&tile);
        let mut room = EpilogueRoom::default();
        let epilogue = finishes.then(|| self.epilogue(tiling, &mut room));
        let tile = Lanewise { epilogue: epilogue.as_ref(), ..tile };
        self.has_written_output = finishes;
        let later =
            offer.and_then(|offer| self.later_lines_of_product(offer, operands, streams, finishes));
        let Some((later, output_bytes)) = later else {
            // SAFETY: the pointers have just been set, and have the dtypes that it reads. Validation has
            // shown that an epilogue covers the tile.
            return unsafe { product.run_lanewise(&tile) };
        };
        let executor = RefCell::new(self);
        let start_next = || {
            let mut executor = executor.borrow_mut();
            executor.start_next_line(&later);
            executor.has_written_output = finishes;
        };
        let lines = Lines {
            later: later.count,
            left_bytes: later.step_of(left),
            output_bytes,
            start_next: &start_next,
        };
        // SAFETY: the same holds in each of the lines.
        unsafe { product.run_lanewise(&Lanewise { lines: Some(lines), ..tile }) }
    }

    /// The later lines of a lanewise product, if only its left side moves, and the output if it `finishes` that.
    /// They come with the bytes that the output moves by.
    fn later_lines_of_product(
        &self,
        offer: Offer<'a>,
        operands: TileOperands,
        [left, right, _]: [StreamId; 3],
        finishes: bool,
    ) -> Option<(LaterLines<'a>, isize)> {
        let later = self.later_lines(offer, &[operands], 0)?;
        let bytes_of = |array: u16| self.bytes_between_lines(offer, ArrayId(array));
        let stays = |stream| self.plan.arrays_of(stream).all(|array| bytes_of(array) == Some(0));
        // Computed weights move with their buffer, which only the tile's operands name.
        let of_weights =
            self.plan.operands[operands.range()].iter().filter(|of| of.stream == right);
        let weights_stay =
            stays(right) && of_weights.map(|of| of.array.0).all(|id| bytes_of(id) == Some(0));
        if !weights_stay || !later.moves_only(left) {
            return None;
        }
        let Some(epilogue) = self.call.request.program.epilogue.filter(|_| finishes) else {
            return Some((later, 0));
        };
        let output_bytes = bytes_of(self.plan.arrays_of(epilogue.output).start)?;
        let mut arguments = epilogue.streams().filter(|&stream| stream != epilogue.output);
        arguments.all(stays).then_some((later, output_bytes))
    }

    /// Where an output has the rows and the panels of the present tile, if that is about to be
    /// written.
    fn destination(&self, tiling: &Tiling, summed: LoopRange) -> Option<Plane> {
        let k = self.range(tiling.list);
        let is_last_k_block = k.start + k.len == summed.start + summed.len;
        let id = tiling.multiplying?.destination.filter(|_| is_last_k_block)?;
        let strides = &self.plan.array(id).strides;
        let row = strides.step(self.plan.nest, tiling.rows).unwrap_or(0);
        let [k_stride, n_stride] = [row, PANEL as isize].map(|step| strides.dtype.byte_of(step));
        Some(Plane { at: self.address(id, 0), k_stride, n_stride })
    }

    #[inline(always)]
    fn side_readers(&self, id: ArrayId) -> SideReaders<'_> {
        let array = self.plan.array(id);
        let raw = self.call.request.operand_of(array);
        let mut parameters =
            self.plan.arrays_of(array.id).skip(1).map(|id| self.reader(ArrayId(id)));
        let otherwise = self.plan.picks_of(array).and_then(|picks| picks.otherwise);
        SideReaders {
            otherwise: otherwise.map(|number| number as f32),
            ..SideReaders::new(self.reader(id), [parameters.next(), parameters.next()], raw)
        }
    }
}
