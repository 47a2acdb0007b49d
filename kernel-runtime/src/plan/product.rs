//! Chooses the loops and the size of the tiles of products. No result depends on the choice.
//!
//! Only the left operand moves along the rows, and only the right one along the columns. Every other
//! loop is a batch. Where that leaves too few columns, the product is *lanewise*.

use super::check::variations;
use super::feed::Feed;
use super::pieces::REUSED;
use super::{Geometry, Multiplying, Planner, Request};
use crate::dot::{Form, LAP, PANEL, Product, lanewise};
use crate::read::nest::{Array, Few, LoopId};
use crate::read::picking::Picking;
use crate::read::runs::{MOST_RUNS, Runs};
use crate::simd::CHUNK;
use crate::words::binding::Binding;
use crate::words::order::RUN;
use crate::words::program::{FrameId, StepKind, StreamId};
use crate::words::scratch::{Budget, MAX_SCRATCH, Stack};
use crate::words::{Dtype, Error, Raw};

/// The rows of a piece are a multiple of this, as are those of most microkernels.
pub(super) const ROW_GRAIN: usize = 24;
const MOST_ROWS: usize = 10 * ROW_GRAIN;
/// The columns that the widest microkernel takes.
pub(super) const COL_GRAIN: usize = 4 * PANEL;
/// Fewer columns than this leave a panel mostly padding.
const NARROW: usize = PANEL / 2;
/// A batch of products with no more results than this takes longer to start than to compute.
const FEW_RESULTS: usize = 144;
/// The most results in a piece. Small pieces would stay in the first-level cache, but that gains
/// less than each costs to set up.
const MOST_RESULTS: usize = MOST_ROWS * COL_GRAIN;
/// The most bytes of either operand that are staged at a time.
const STAGED_BYTES: usize = 48 << 10;

/// A smaller output stays in the second-level cache from call to call.
const LEAST_TO_PREFETCH: usize = 256 << 10;

/// The length of equal pieces of at most `most` that cover `len`, in whole `grain`s.
pub(super) fn even_piece(len: usize, most: usize, grain: usize) -> usize {
    len.div_ceil(len.div_ceil(most.max(grain)).max(1)).next_multiple_of(grain)
}

/// What the planner does only for products. A program links it only if it has a `dot`.
pub(crate) struct ProductPlanner {
    pub(super) check: fn(&Request<'_>, &Binding) -> Result<(), Error>,
    pub(super) make: for<'a> fn(&mut Planner<'a>, Stack<'a, Product>) -> Result<(), Error>,
    pub(super) shape: fn(&mut Planner<'_>, FrameId, &[FrameId]),
    pub(super) size: fn(&mut Planner<'_>, FrameId, Multiplying) -> [usize; 3],
    pub(super) lay_out: fn(&mut Planner<'_>, &mut Budget),
}

impl ProductPlanner {
    pub(crate) const NEW: Self = Self {
        check: |request, binding| {
            request
                .program
                .dots()
                .try_for_each(|(sides, frame)| variations(request, binding, sides, frame).map(drop))
        },
        make: |planner, room| planner.make_products(room),
        shape: |planner, frame, earlier| planner.shape_product(frame, earlier),
        size: |planner, frame, multiplying| planner.size_product(frame, multiplying),
        lay_out: |planner, budget| planner.lay_out_products(budget),
    };
}

impl<'a> Planner<'a> {
    fn make_products(&mut self, mut products: Stack<'a, Product>) -> Result<(), Error> {
        let (program, Some((_, microkernels))) = (self.request.program, self.request.products)
        else {
            return Ok(());
        };
        for (sides, frame) in program.dots() {
            let variations = variations(&self.request, self.binding, sides, frame)?;
            let depth = program.frames[frame].list.map_or(1, |list| self.len(super::loop_of(list)));
            let form = |side: usize| match program.streams[sides[side]].source.operand() {
                Some(operand) => match &self.request.operands[operand.index()] {
                    raw @ Raw { packed: Some(summed), .. } => Form::of_packed(raw, *summed),
                    raw => Form {
                        may_leave: self.may_leave(sides[side]),
                        ..Form::of(raw, variations[side], depth)
                    },
                },
                None => Form::plain(self.feeds_of(sides[side])[0].walk.dtype, depth),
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

    /// How many positions of a product's list follow one another down packed weights, whose walk
    /// takes `step` from each to the next. That is all of them, unless the list leaves out a part of
    /// a packed dimension, as a transposed convolution leaves out its groups.
    fn packed_run(&self, weights: StreamId, frame: FrameId, step: usize) -> usize {
        let walk = &self.feeds_of(weights)[0].walk;
        let list = self.request.program.frames[frame].list.map_or(LoopId::UNIT, super::loop_of);
        let mut run = 1;
        for &dim in self.loops[list].dims.iter().rev() {
            if walk.stride(dim) as usize != step.wrapping_mul(run) {
                break;
            }
            run *= self.lens[dim.index()];
        }
        run.max(1)
    }

    fn may_leave(&self, stream: StreamId) -> bool {
        self.feeds_of(stream)[0]
            .picks
            .is_some_and(|number| self.picks[usize::from(number)].otherwise.is_some())
    }

    fn is_packed(&self, stream: StreamId) -> bool {
        self.request.program.streams[stream]
            .source
            .operand()
            .is_some_and(|operand| self.request.operands[operand.index()].packed.is_some())
    }

    /// The best of a frame's loops that suit.
    fn best(&self, frame: FrameId, earlier: &[FrameId], suits: impl Fn(LoopId) -> bool) -> LoopId {
        let loops = self.geometry(frame).loops.iter().copied().filter(|&id| suits(id));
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
            |id| !self.is_packed(right) || self.step(&self.feeds_of(right)[0], id) == Some(1);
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
        turning: Option<LoopId>,
    ) -> Option<LoopId> {
        let (feeds, depth) =
            ([left, right].map(|side| self.feeds_of(side)), self.geometry(frame).list);
        let are_integers = feeds.iter().all(|feeds| feeds[0].walk.dtype.int_range().is_some());
        let is_fixed = |feed: &Feed| {
            feed.array == Array::Elements
                || self.step(feed, depth) == Some(0) && feed.picks.is_none()
        };
        let suits = self.may_cross
            && lanewise::takes(feeds.map(|feeds| feeds[0].walk.dtype))
            && (1..=if are_integers { RUN } else { LAP }).contains(&self.len(depth))
            && (feeds[0].len() == 1 && feeds[1].iter().all(is_fixed))
            && (!self.may_leave(right) && feeds[1][0].picks.is_none());
        if suits && turning.is_some() {
            return turning;
        }
        let is_dense = |id| {
            self.len(cols) < NARROW
                && self.is_dense(&feeds[0][0], id)
                && (self.moves(right, id) || self.may_leave(left))
        };
        let dense = self.best(frame, earlier, is_dense);
        let is_small = self.len(rows).saturating_mul(self.len(cols)) <= FEW_RESULTS
            && self.len(depth) <= PANEL
            && !(self.may_leave(left) && self.len(rows) >= PANEL)
            || self.len(rows).max(self.len(cols)) < NARROW;
        let batch = self.best(frame, earlier, |id| is_small && self.moves(right, id));
        [dense, batch]
            .into_iter()
            .find(|&id| suits && self.len(id) >= NARROW / 2 * if id == dense { 1 } else { 2 })
    }

    /// Lengthens a loop of the main frame with others that suit, in the order of the kept loops.
    fn lengthen(
        &mut self,
        mut id: LoopId,
        suits: impl Fn(&Self, LoopId, LoopId) -> bool,
    ) -> LoopId {
        let kept = self.outline.kept;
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
        let (feed, &[row], &tap) =
            (&self.feeds_of(stream)[0], &*self.loops[rows].dims, self.loops[taps].dims.last()?)
        else {
            return None;
        };
        let picking = feed.picks.map(|number| &self.picks[usize::from(number)].picking);
        let agrees = |picking: &Picking| {
            picking.lookups.is_empty()
                && picking
                    .bounds
                    .iter()
                    .all(|bound| bound.position.slope(row) == bound.position.slope(tap))
        };
        let is_whole = self.len(taps) <= RUN
            && self.request.program.steps_in(feed.stream.frame).all(|step| step.only.is_none());
        (is_whole
            && !feed.is_temp()
            && feed.walk.stride(row) == feed.walk.stride(tap)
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
        let is_plain = self.feeds_of(written[1])[0].walk.format.is_none();
        let mut sides = if has_blocks && is_plain
            || self.may_leave(written[1]) && !self.may_leave(written[0])
        {
            swapped(written)
        } else {
            written
        };
        let ((mut rows, mut cols), mut lanes) = (self.choose_loops(frame, earlier, sides), None);
        let may_turn = earlier.is_empty() && self.len(cols) < NARROW;
        let turning = if may_turn { self.choose_turning(frame) } else { None };
        let turning = turning.filter(|&(rows, _)| !self.moves(sides[1], rows));
        if self.len(cols) < PANEL && !self.is_packed(sides[1]) && !has_blocks {
            let turning = turning.map(|own| own.1);
            lanes = self.choose_lanes(frame, earlier, sides, [rows, cols], turning);
            if lanes.is_none() && self.len(cols) < NARROW.min(self.len(rows)) {
                sides = swapped(sides);
                (rows, cols) = self.choose_loops(frame, earlier, sides);
            }
        }
        let [left, right] = sides;
        let is_only_of = |planner: &Self, other: StreamId, loops: [LoopId; 2]| {
            earlier.is_empty()
                && loops
                    .iter()
                    .all(|&id| planner.geometry(frame).has(id) && !planner.moves(other, id))
        };
        if let Some(turning) = turning.filter(|_| lanes.is_some()) {
            ((rows, cols), self.outline.turns) = (turning, true);
        } else if let Some(lanes) = lanes {
            let continues = |planner: &Self, outer: LoopId, inner: LoopId| {
                let (feed, dim) = (&planner.feeds_of(left)[0], planner.loops[inner].dims[0]);
                is_only_of(planner, right, [outer, inner])
                    && !feed.is_temp()
                    && planner.loops[outer].dims.last().is_some_and(|&outer| {
                        feed.walk.continues(outer, dim, planner.lens[dim.index()])
                    })
            };
            cols = self.lengthen(lanes, continues);
            rows = self.best(frame, earlier, |id| id != cols && !self.moves(right, id));
        } else {
            let gains = |planner: &Self, side: StreamId, [outer, inner]: [LoopId; 2]| {
                planner.may_leave(side)
                    || planner.len(outer).max(planner.len(inner)) < 2 * ROW_GRAIN
            };
            rows = self.lengthen(rows, |planner, a, b| {
                a != cols
                    && b != cols
                    && is_only_of(planner, right, [a, b])
                    && gains(planner, left, [a, b])
            });
            cols = self.lengthen(cols, |planner, a, b| {
                a != rows
                    && b != rows
                    && is_only_of(planner, left, [a, b])
                    && planner.may_leave(right)
            });
        }
        let product = &mut self.products[number];
        if product.is_swapped != (sides != written) {
            (product.left, product.right, product.is_swapped) =
                (product.right, product.left, !product.is_swapped);
        }
        let sliding =
            lanes.and_then(|_| self.sliding(left, rows, self.geometry(frame).list)).unwrap_or(1);
        let is_far = |feed: &Feed| {
            feed.source
                .operand()
                .is_some_and(|own| self.request.operands[own.index()].bytes() >= LEAST_TO_PREFETCH)
        };
        let is_destination = |feed: &Feed| {
            feed.is_output()
                && feed.walk.format.is_none()
                && is_far(feed)
                && self.step(feed, cols) == Some(1)
                && self.step(feed, rows).is_some()
        };
        let destination = self.feeds.iter().position(is_destination).map(|feed| feed as u16);
        let geometry = &mut self.geometries[frame.index()];
        (geometry.rows, geometry.cols, geometry.taps) = (rows, cols, geometry.list);
        geometry.multiplying = Some(Multiplying {
            number: number as u8,
            sides,
            is_lanewise: lanes.is_some(),
            sliding,
            destination,
        });
    }

    /// Whether microkernels read each side where it lies. Packed weights are direct if each piece
    /// starts a panel.
    fn are_direct(&self, frame: FrameId, sides: [StreamId; 2]) -> [bool; 2] {
        let &Geometry { rows, cols, taps: depth, loops, .. } = self.geometry(frame);
        let [left, right] = sides.map(|stream| &self.feeds_of(stream)[0]);
        let is_even = |feed: &Feed, lines| {
            (feed.walk.dtype, feed.walk.format) == (Dtype::F32, None)
                && !self.may_leave(feed.id)
                && self.step(feed, lines).is_some()
                && self.step(feed, depth).is_some()
        };
        let is_ragged = self.starts_anywhere(frame)
            || !self.outline.kept.contains(&cols) && cols != LoopId::UNIT;
        let right = if self.is_packed(right.id) {
            let mut batches =
                loops.iter().filter(|&&id| id != cols).map(|&id| self.step(right, id));
            right.walk.offset == 0
                && right.picks.is_none()
                && batches.all(|step| step.is_some_and(|step| step % PANEL as isize == 0))
        } else {
            // Far-apart rows of a panel would evict each other before they are used again.
            let is_compact =
                self.step(right, depth).is_some_and(|step| step.unsigned_abs() <= 4 * COL_GRAIN);
            !right.is_temp()
                && is_even(right, cols)
                && self.step(right, cols) == Some(1)
                && self.len(cols).is_multiple_of(PANEL)
                && (is_compact || self.len(rows) <= 6)
        };
        [
            is_even(left, rows)
                && (left.is_temp() || self.step(left, depth).is_some_and(|step| step.abs() <= 64)),
            right && !is_ragged,
        ]
    }

    /// How microkernels can read a window of the left side where it lies. Pieces of the summed loop
    /// are then whole runs, so nothing else may cut it.
    fn runs_of_window(&self, frame: FrameId, number: u8, left: StreamId) -> Option<Runs> {
        let (feed, depth, right) = (
            &self.feeds_of(left)[0],
            self.geometry(frame).list,
            &self.products[usize::from(number)].right,
        );
        let is_alone = self
            .request
            .program
            .frames
            .iter()
            .filter(|other| other.list.is_some() || !other.context.is_empty())
            .count()
            == 1
            && self.request.program.steps_in(frame).all(|step| step.only.is_none());
        let suits = is_alone
            && (feed.walk.dtype, feed.walk.format) == (Dtype::F32, None)
            && right.dtype == Dtype::F32
            && self.len(depth) <= LAP
            && self.room >= MAX_SCRATCH / 2
            && self.len(self.geometry(frame).rows) > 1;
        let picks = &self.picks[usize::from(feed.picks.filter(|_| suits)?)];
        Runs::of(&feed.walk, &picks.picking, self.nest(), depth).filter(|runs| runs.len <= 2048)
    }

    fn size_product(
        &mut self,
        frame: FrameId,
        Multiplying { number, sides, is_lanewise, .. }: Multiplying,
    ) -> [usize; 3] {
        let (&Geometry { rows, cols, taps: depth, .. }, program) =
            (self.geometry(frame), self.request.program);
        if is_lanewise {
            return self.size_lanewise(frame, sides);
        }
        let (are_direct, runs) =
            (self.are_direct(frame, sides), self.runs_of_window(frame, number, sides[0]));
        let product = &mut self.products[usize::from(number)];
        ([product.left.is_direct, product.right.is_direct], product.left.runs) = (are_direct, runs);
        let (product @ Product { left, right, .. }, is_integer) = (*product, product.is_integer());
        // A fallback seldom runs, so its tiles are as small as they can be, to save scratch.
        if program.steps_in(frame).all(|step| step.is_fallback) {
            return [
                self.at_most(rows, 6, 1),
                self.at_most(cols, CHUNK, CHUNK),
                self.at_most(depth, CHUNK / 2, 8),
            ];
        }
        let left_bytes = if is_integer {
            1 + usize::from(product.spreads_left())
        } else {
            4 * usize::from(!left.is_direct && runs.is_none_or(|runs| runs.crossed.is_some()))
        };
        let stages_right = right.packing.is_none() && !right.is_direct;
        let right_bytes = if is_integer {
            usize::from(stages_right && right.format.is_none())
        } else {
            4 * usize::from(
                stages_right
                    || right.format.is_some()
                    || right.dtype != Dtype::F32 && self.len(rows) > 1,
            )
        };
        let is_follower = frame != self.outline.main && program.temp_of(sides[0]).is_some();

        let most_depth = match (right_bytes, self.len(rows)) {
            (1.., _) if is_follower => 64,
            (1.., _) => STAGED_BYTES / (right_bytes * COL_GRAIN) + 64,
            (0, 7..) if is_follower => 96 * COL_GRAIN / self.len(cols).clamp(CHUNK, COL_GRAIN),
            (0, ..=2) if product.block_kernels.is_some() => 8192,
            _ if product.block_kernels.is_some() => 256,
            (0, ..=6) => 8192,
            _ if is_integer => 1536,
            _ if left_bytes != 0 => 256,
            _ => 512,
        };
        // Pieces of a window are best cut between its rows.
        let lens = self.loops[depth].dims.iter().rev().scan(1, |run, dim| {
            *run *= self.lens[dim.index()];
            Some(*run)
        });
        let grain = lens
            .filter(|&run| left.may_leave && (8..=most_depth).contains(&run) && run % 8 == 0)
            .last()
            .unwrap_or(CHUNK);
        let piece = if self.len(depth) <= most_depth {
            most_depth
        } else {
            even_piece(self.len(depth), most_depth / grain * grain, grain)
        };
        let piece = match runs {
            Some(Runs { len, .. }) => even_piece(
                self.len(depth),
                (most_depth + most_depth / 4).min(MOST_RUNS * len) / len * len,
                len,
            ),
            None if product.block_kernels.is_some() => {
                self.at_most(depth, piece.next_multiple_of(product.group()), product.group())
            }
            None => self.at_most(depth, piece, 8),
        };
        let most_cols = STAGED_BYTES.checked_div(right_bytes * piece).unwrap_or(1024);
        // An epilogue is faster on whole rows, and with a short depth it takes much of the time.
        let takes_rows =
            self.len(cols) <= most_cols.min(4 * COL_GRAIN) && (piece < 256 || left.may_leave);
        let least_cols = match product.block_kernels {
            _ if takes_rows => self.len(cols).next_multiple_of(CHUNK),
            // Both sides are then staged for each piece.
            Some(_) => 3 * COL_GRAIN,
            None => COL_GRAIN,
        };
        let room = if right_bytes == 0 { STAGED_BYTES + STAGED_BYTES / 4 } else { STAGED_BYTES };
        let most_rows = room.checked_div(left_bytes * piece).unwrap_or(MOST_ROWS);
        let most_rows =
            most_rows.min(MOST_ROWS).min(MOST_RESULTS / least_cols) / ROW_GRAIN * ROW_GRAIN;
        // A last piece of a few rows would read all of the right side again.
        let most_rows =
            most_rows + if self.len(rows) < most_rows + ROW_GRAIN / 2 { ROW_GRAIN } else { 0 };
        // A window is gathered in fewer boxes from whole lines of its image.
        let line = self.loops[rows].dims.last().map_or(1, |dim| self.lens[dim.index()]);
        let is_gathered = left.may_leave && runs.is_none() && piece < 256;
        let grain =
            if is_gathered && (ROW_GRAIN..=most_rows).contains(&line) { line } else { ROW_GRAIN };
        let most_rows = even_piece(self.len(rows), most_rows / grain * grain, grain);
        let most_rows = self.at_most(rows, most_rows, 1);
        let most_cols = most_cols.min(MOST_RESULTS / most_rows);

        // What is staged serves every piece of the innermost loop, if the depth is one piece.
        if right_bytes != 0 {
            self.geometries[frame.index()].loops.make_last(rows);
        }
        let most_cols = if program.frames[frame].context.is_empty() {
            most_cols
        } else {
            most_cols.max(4 * COL_GRAIN)
        };
        [most_rows, self.at_most(cols, most_cols.max(least_cols), COL_GRAIN), piece]
    }

    fn size_lanewise(&mut self, frame: FrameId, [left, right]: [StreamId; 2]) -> [usize; 3] {
        let &Geometry { rows, cols, taps, loops, .. } = self.geometry(frame);
        let (taps, [left, right]) =
            (self.at_most(taps, RUN, RUN), [left, right].map(|side| &self.feeds_of(side)[0]));
        let is_shared = !self.moves(right.id, cols);
        // A piece with all the rows of its lanes stages the left side once, for every column.
        let stages_both = left.is_staged && right.is_staged && !is_shared;
        let most_cols = self.at_most(
            cols,
            if stages_both {
                (REUSED / taps / self.len(rows)).max(4 * CHUNK).min(REUSED / taps)
            } else if left.is_staged || right.is_staged && !is_shared {
                REUSED / taps
            } else if is_shared {
                REUSED
            } else {
                8 * CHUNK
            },
            CHUNK,
        );
        let most_rows = if left.is_staged {
            (REUSED << usize::from(stages_both)) / taps
        } else {
            2 * REUSED + REUSED / 4
        } / most_cols.next_multiple_of(CHUNK);
        // The right side is staged once for each piece of the columns, if they are outermost.
        if right.is_staged && !is_shared {
            let others = loops.iter().copied().filter(|&id| id != cols);
            let of_right = others.clone().filter(|&id| stages_both && self.moves(right.id, id));
            let inner: Few<_> =
                of_right.chain(others.filter(|&id| !self.moves(right.id, id))).collect();
            inner.iter().for_each(|&id| self.geometries[frame.index()].loops.make_last(id));
        }
        [self.at_most(rows, even_piece(self.len(rows), most_rows, 4), 1), most_cols, taps]
    }

    fn lay_out_products(&mut self, budget: &mut Budget) {
        for (i, step) in self
            .request
            .program
            .steps
            .iter()
            .enumerate()
            .filter(|(_, step)| matches!(step.kind, StepKind::Product(_)))
        {
            let (geometry, shelf) = (&self.geometries[step.frame.index()], &self.shelves[2 * i]);
            let (Some(own), [rows, cols, depth]) = (geometry.multiplying, geometry.pieces) else {
                continue;
            };
            let is_shared = own.is_lanewise && !self.moves(own.sides[1], geometry.cols);
            let width =
                if is_shared { CHUNK } else { cols.next_multiple_of(CHUNK) + 2 * shelf.margin };
            let product = &mut self.products[usize::from(own.number)];
            match own.is_lanewise {
                true => product.lay_out_lanewise(width, depth, budget),
                false => product.lay_out([rows, width, depth], shelf.width, budget),
            }
        }
    }
}
