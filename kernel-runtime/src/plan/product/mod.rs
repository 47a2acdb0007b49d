//! Plans the frames that have a `dot`.
//!
//! [`check`] refuses operands that cannot be multiplied. This module then describes each side to
//! [`dot`](crate::dot), [`tiling`] chooses the loops of the tiles with [`panels`] and [`lanes`], [`reads`] how each side is
//! read, and [`sizes`] the lengths of the tiles.

mod check;
mod lanes;
mod panels;
mod reads;
mod sizes;
mod tiling;

use super::level::Level;
use super::lower::{Full, Lowering, lower_product};
use super::schedule::{TileSize, loop_of};
use super::{Multiplying, Request, Schedule};
use crate::dot::{Product, SideLayout, Variation};
use crate::read::nest::LoopId;
use crate::types::Dtype;
use crate::types::Error;
use crate::types::binding::Binding;
use crate::types::program::{FrameId, StepId, StepKind, StreamId};
use crate::types::scratch::Stack;
use check::variations;

/// The passes that only products need. The planner calls them through these pointers, so that a
/// binary links them only if one of its kernels has a `dot`.
pub(crate) struct ProductPlanner {
    pub(super) check: fn(&Request<'_>, &Binding) -> Result<(), Error>,
    pub(super) make: for<'a> fn(&mut Schedule<'a>, Stack<'a, Product>) -> Result<(), Error>,
    pub(super) shape: fn(&mut Schedule<'_>, FrameId, &[FrameId]),
    pub(super) size: fn(&mut Schedule<'_>, FrameId, Multiplying) -> TileSize,
    pub(super) lower: fn(&mut Lowering<'_, '_>, &Level<'_>, StepId) -> Result<(), Full>,
}

impl ProductPlanner {
    pub(crate) const NEW: Self = Self {
        check: |request, binding| {
            request
                .program
                .dots()
                .try_for_each(|(sides, frame)| variations(request, binding, sides, frame).map(drop))
        },
        make: |schedule, products| schedule.make_products(products),
        shape: |schedule, frame, earlier| schedule.shape_product(frame, earlier),
        size: |schedule, frame, multiplying| schedule.size_product(frame, multiplying),
        lower: lower_product,
    };
}

impl<'a> Schedule<'a> {
    /// Describes each `dot` of the program, without its buffers.
    fn make_products(&mut self, mut products: Stack<'a, Product>) -> Result<(), Error> {
        let program = self.request.program;
        let Some((_, microkernels)) = self.request.products else { return Ok(()) };
        for (sides, frame) in program.dots() {
            let variations = variations(&self.request, self.binding, sides, frame)?;
            let k = program.frames[frame].list.map_or(1, |list| self.len(loop_of(list)));
            let left = self.side_layout(sides[0], variations[0], k);
            let right = self.side_layout(sides[1], variations[1], k);
            let block_kernels = self.request.block_kernels;
            let product =
                products.push(Product::new(microkernels, block_kernels, [left, right], k));
            let results = program.steps_in(frame).find_map(|step| match step.kind {
                StepKind::Product([.., results]) => program.intermediate_of(results),
                _ => None,
            });
            product.is_whole = results.is_some_and(|id| self.request.dtype_of(id) == Dtype::I32);
            if let Some(packing) = right.packing {
                product.packed_run = self.packed_run(sides[1], frame, packing.position_step);
            }
        }
        self.products = products.finish();
        Ok(())
    }

    /// How one side of a product of `k` steps is stored.
    fn side_layout(&self, stream: StreamId, variation: Variation, k: usize) -> SideLayout {
        let Some(operand) = self.request.program.streams[stream].source.operand() else {
            return SideLayout::plain(self.arrays_of(stream)[0].strides.dtype, k);
        };
        let raw = &self.request.operands[operand.index()];
        match raw.packed {
            Some(summed) => SideLayout::of_packed(raw, summed),
            None => SideLayout {
                may_leave: self.may_leave(stream),
                ..SideLayout::of(raw, variation, k)
            },
        }
    }

    /// How many positions of a product's list follow one another down packed weights, whose array
    /// takes `step` from each to the next. That is all of them, unless the list leaves out a part
    /// of a packed dimension, as a transposed convolution leaves out its groups.
    fn packed_run(&self, weights: StreamId, frame: FrameId, step: usize) -> usize {
        let strides = &self.arrays_of(weights)[0].strides;
        let list = self.request.program.frames[frame].list.map_or(LoopId::UNIT, loop_of);
        let mut run = 1;
        for &dim in self.loops[list].dims.iter().rev() {
            if strides.stride(dim) as usize != step.wrapping_mul(run) {
                break;
            }
            run *= self.lens[dim.index()];
        }
        run.max(1)
    }

    /// Whether a stream may reach outside its operand, where it reads its `else`.
    fn may_leave(&self, stream: StreamId) -> bool {
        self.picks_of(&self.arrays_of(stream)[0]).is_some_and(|picks| picks.otherwise.is_some())
    }

    /// Whether a stream is padded, or has a position that depends on several loops, as the image of
    /// a convolution does.
    fn is_window(&self, stream: StreamId) -> bool {
        let picks = self.picks_of(&self.arrays_of(stream)[0]);
        self.may_leave(stream) || picks.is_some_and(|picks| picks.picking.is_window)
    }

    fn is_packed(&self, stream: StreamId) -> bool {
        self.request.program.streams[stream]
            .source
            .operand()
            .is_some_and(|operand| self.request.operands[operand.index()].packed.is_some())
    }
}
