//! Chooses the loops that the tiles of a product run along. No result depends on the choice.
//!
//! Only the left operand moves along the rows, and only the right one along the columns. Every other
//! loop is a batch. Where that leaves too few columns, the product is *lanewise*.

mod sizes;

use super::array::{Array, ArrayId};
use super::budgets::{FAR_RESULTS_BYTES, ROW_GRAIN};
use super::check::variations;
use super::level::Level;
use super::lower::{Full, Lowering, lower_product};
use super::schedule::loop_of;
use super::{Multiplying, Request, Schedule};
use crate::dot::{LAP, PANEL, Product, SideLayout, lanewise};
use crate::read::nest::{ArrayKind, LoopId};
use crate::read::picking::Picking;
use crate::types::binding::Binding;
use crate::types::order::RUN;
use crate::types::program::{FrameId, StepId, StreamId};
use crate::types::scratch::Stack;
use crate::types::{Error, Raw};

/// Fewer columns than this leave a panel mostly padding.
const NARROW: usize = PANEL / 2;
/// A batch of products with no more results than this takes longer to start than to compute.
const FEW_RESULTS: usize = 144;

/// What planning does only for products. A program links it only if it has a `dot`.
pub(crate) struct ProductPlanner {
    pub(super) check: fn(&Request<'_>, &Binding) -> Result<(), Error>,
    pub(super) make: for<'a> fn(&mut Schedule<'a>, Stack<'a, Product>) -> Result<(), Error>,
    pub(super) shape: fn(&mut Schedule<'_>, FrameId, &[FrameId]),
    pub(super) size: fn(&mut Schedule<'_>, FrameId, Multiplying) -> [usize; 3],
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
        make: |schedule, room| schedule.make_products(room),
        shape: |schedule, frame, earlier| schedule.shape_product(frame, earlier),
        size: |schedule, frame, multiplying| schedule.size_product(frame, multiplying),
        lower: lower_product,
    };
}

impl<'a> Schedule<'a> {
    fn make_products(&mut self, mut products: Stack<'a, Product>) -> Result<(), Error> {
        let (program, Some((_, microkernels))) = (self.request.program, self.request.products)
        else {
            return Ok(());
        };
        for (sides, frame) in program.dots() {
            let variations = variations(&self.request, self.binding, sides, frame)?;
            let depth = program.frames[frame].list.map_or(1, |list| self.len(loop_of(list)));
            let form = |side: usize| match program.streams[sides[side]].source.operand() {
                Some(operand) => match &self.request.operands[operand.index()] {
                    raw @ Raw { packed: Some(summed), .. } => SideLayout::of_packed(raw, *summed),
                    raw => SideLayout {
                        may_leave: self.may_leave(sides[side]),
                        ..SideLayout::of(raw, variations[side], depth)
                    },
                },
                None => SideLayout::plain(self.arrays_of(sides[side])[0].strides.dtype, depth),
            };
            let forms = [form(0), form(1)];
            let product =
                products.push(Product::new(microkernels, self.request.block_kernels, forms, depth));
            if let Some(packing) = forms[1].packing {
                product.packed_run = self.packed_run(sides[1], frame, packing.position_step);
            }
        }
        self.products = products.finish();
        Ok(())
    }

    /// How many positions of a product's list follow one another down packed weights, whose array
    /// takes `step` from each to the next. That is all of them, unless the list leaves out a part of
    /// a packed dimension, as a transposed convolution leaves out its groups.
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

    fn may_leave(&self, stream: StreamId) -> bool {
        self.arrays_of(stream)[0]
            .picks
            .is_some_and(|number| self.picks[usize::from(number)].otherwise.is_some())
    }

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

    /// The best of a frame's loops that suit.
    fn best(&self, frame: FrameId, earlier: &[FrameId], suits: impl Fn(LoopId) -> bool) -> LoopId {
        let loops = self.tiling(frame).loops.iter().copied().filter(|&id| suits(id));
        loops.max_by_key(|&id| (self.is_tiled(id, earlier), self.len(id))).unwrap_or(LoopId::UNIT)
    }

    /// The loops of the rows and of the columns.
    fn choose_loops(
        &self,
        frame: FrameId,
        earlier: &[FrameId],
        [left, right]: [StreamId; 2],
    ) -> (LoopId, LoopId) {
        let follows_panels =
            |id| !self.is_packed(right) || self.step(&self.arrays_of(right)[0], id) == Some(1);
        let cols = self.best(frame, earlier, |id| !self.moves(left, id) && follows_panels(id));
        (self.best(frame, earlier, |id| id != cols && !self.moves(right, id)), cols)
    }

    /// The loop to take lanes from, for a product with few columns whose operands allow it.
    fn choose_lanes(
        &self,
        frame: FrameId,
        earlier: &[FrameId],
        [left, right]: [StreamId; 2],
        [rows, cols]: [LoopId; 2],
        transposed: Option<LoopId>,
    ) -> Option<LoopId> {
        let (arrays, depth) =
            ([left, right].map(|side| self.arrays_of(side)), self.tiling(frame).list);
        let is_fixed = |array: &Array| {
            array.kind == ArrayKind::Elements
                || self.step(array, depth) == Some(0) && array.picks.is_none()
        };
        let suits = self.is_roomy
            && lanewise::takes(arrays.map(|arrays| arrays[0].strides.dtype))
            && (1..=LAP).contains(&self.len(depth))
            && (arrays[0].len() == 1 && arrays[1].iter().all(is_fixed))
            && arrays[1][0].picks.is_none();
        if suits && transposed.is_some() {
            return transposed;
        }
        let is_dense = |id| {
            self.len(cols) < NARROW
                && self.is_dense(&arrays[0][0], id)
                && (self.moves(right, id) || self.is_window(left))
        };
        let dense = self.best(frame, earlier, is_dense);
        let is_small = self.len(rows).saturating_mul(self.len(cols)) <= FEW_RESULTS
            && self.len(depth) <= PANEL
            && !(self.is_window(left) && self.len(rows) >= PANEL)
            || self.len(rows).max(self.len(cols)) < NARROW;
        let batch = self.best(frame, earlier, |id| is_small && self.moves(right, id));
        [dense, batch]
            .into_iter()
            .find(|&id| suits && self.len(id) >= NARROW / 2 * if id == dense { 1 } else { 2 })
    }

    /// Lengthens a loop of the main frame with others that suit, in the order of the output loops.
    fn lengthen(
        &mut self,
        mut id: LoopId,
        suits: impl Fn(&Self, LoopId, LoopId) -> bool,
    ) -> LoopId {
        let kept = self.outline.output_loops;
        let Some(place) = kept.iter().position(|&own| own == id) else { return id };
        for &inner in &kept[place + 1..] {
            if suits(self, id, inner) && self.flatten(id, inner) {
                id = inner;
            }
        }
        for &outer in kept[..place].iter().rev() {
            _ = suits(self, outer, id) && self.flatten(outer, id);
        }
        id
    }

    /// The length of the last dim of the taps, if a step along it is the same as one along the rows.
    fn sliding(&self, stream: StreamId, rows: LoopId, taps: LoopId) -> Option<u8> {
        let (array, &[row], &tap) =
            (&self.arrays_of(stream)[0], &*self.loops[rows].dims, self.loops[taps].dims.last()?)
        else {
            return None;
        };
        let picking = array.picks.map(|number| &self.picks[usize::from(number)].picking);
        let agrees = |picking: &Picking| {
            picking.lookups.is_empty()
                && picking
                    .bounds
                    .iter()
                    .all(|bound| bound.position.slope(row) == bound.position.slope(tap))
        };
        let is_whole = self.len(taps) <= RUN / 2
            && self.request.program.steps_in(array.stream.frame).all(|step| step.only.is_none());
        (is_whole
            && !array.is_intermediate()
            && array.strides.stride(row) == array.strides.stride(tap)
            && picking.is_none_or(agrees))
        .then(|| self.lens[tap.index()].try_into().ok())?
    }

    fn shape_product(&mut self, frame: FrameId, earlier: &[FrameId]) {
        let mut dots = self.request.program.dots().enumerate();
        let Some((number, (written, _))) = dots.find(|(_, (_, own))| *own == frame) else { return };
        // Neither rule of arithmetic favours a side, and a window is best gathered on the left.
        let swapped = |[left, right]: [StreamId; 2]| [right, left];
        // Nor has a format on the right any `else`, if the product is of integers.
        let has_blocks = self.products[number].block_kernels.is_some();
        let is_plain = self.arrays_of(written[1])[0].strides.format.is_none();
        let mut sides = if has_blocks && is_plain
            || self.is_window(written[1]) && !self.is_window(written[0])
        {
            swapped(written)
        } else {
            written
        };
        let ((mut rows, mut cols), mut lanes) = (self.choose_loops(frame, earlier, sides), None);
        let may_turn = earlier.is_empty() && self.len(cols) < NARROW;
        let transposed = if may_turn { self.choose_transposed_lines(frame) } else { None };
        let transposed = transposed.filter(|&(rows, _)| !self.moves(sides[1], rows));
        if self.len(cols) < PANEL && !self.is_packed(sides[1]) && !has_blocks {
            let transposed = transposed.map(|own| own.1);
            lanes = self.choose_lanes(frame, earlier, sides, [rows, cols], transposed);
            if lanes.is_none() && self.len(cols) < NARROW.min(self.len(rows)) {
                sides = swapped(sides);
                (rows, cols) = self.choose_loops(frame, earlier, sides);
            }
        }
        let [left, right] = sides;
        let is_only_of = |schedule: &Self, other: StreamId, loops: [LoopId; 2]| {
            earlier.is_empty()
                && loops
                    .iter()
                    .all(|&id| schedule.tiling(frame).has(id) && !schedule.moves(other, id))
        };
        if let Some(transposed) = transposed.filter(|_| lanes.is_some()) {
            ((rows, cols), self.outline.transposes_lines) = (transposed, true);
        } else if let Some(lanes) = lanes {
            let continues = |schedule: &Self, outer: LoopId, inner: LoopId| {
                let (array, dim) = (&schedule.arrays_of(left)[0], schedule.loops[inner].dims[0]);
                is_only_of(schedule, right, [outer, inner])
                    && !array.is_intermediate()
                    && !schedule.has_borders(inner)
                    && schedule.loops[outer].dims.last().is_some_and(|&outer| {
                        array.strides.continues(outer, dim, schedule.lens[dim.index()])
                    })
            };
            cols = self.lengthen(lanes, continues);
            rows = self.best(frame, earlier, |id| id != cols && !self.moves(right, id));
        } else {
            let gains = |schedule: &Self, side: StreamId, [outer, inner]: [LoopId; 2]| {
                schedule.is_window(side)
                    || schedule.len(outer).max(schedule.len(inner)) < 2 * ROW_GRAIN
            };
            rows = self.lengthen(rows, |schedule, a, b| {
                a != cols
                    && b != cols
                    && is_only_of(schedule, right, [a, b])
                    && gains(schedule, left, [a, b])
            });
            cols = self.lengthen(cols, |schedule, a, b| {
                a != rows
                    && b != rows
                    && is_only_of(schedule, left, [a, b])
                    && schedule.is_window(right)
            });
        }
        let product = &mut self.products[number];
        if product.is_swapped != (sides != written) {
            (product.left, product.right, product.is_swapped) =
                (product.right, product.left, !product.is_swapped);
        }
        let sliding =
            lanes.and_then(|_| self.sliding(left, rows, self.tiling(frame).list)).unwrap_or(1);
        let is_far =
            |array: &Array| {
                array.stream.source.operand().is_some_and(|own| {
                    self.request.operands[own.index()].bytes() >= FAR_RESULTS_BYTES
                })
            };
        let is_destination = |array: &Array| {
            array.is_output()
                && array.strides.format.is_none()
                && is_far(array)
                && self.step(array, cols) == Some(1)
                && self.step(array, rows).is_some()
        };
        let destination = self.arrays.iter().position(is_destination).map(|id| ArrayId(id as u16));
        let tiling = &mut self.tilings[frame.index()];
        (tiling.rows, tiling.cols, tiling.taps) = (rows, cols, tiling.list);
        tiling.multiplying = Some(Multiplying {
            number: number as u8,
            sides,
            is_lanewise: lanes.is_some(),
            sliding,
            destination,
        });
    }
}
