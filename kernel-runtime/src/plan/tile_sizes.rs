//! Chooses the tile that suits each frame, from the [budgets](super::budgets). No result depends on it.
//!
//! The first frame to tile a loop over the outputs sets that loop's block. [`fit`](super::fit) then
//! shrinks what the scratch cannot hold.

use super::array::{Array, ArrayId, Class, Lanes};
use super::budgets::{L2_BYTES, MOST_ROWS, REUSED_ELEMENTS, STAGED_BYTES, at_most, even_part, gcd};
use super::{Schedule, Tiling};
use crate::read::lookups::MOST_LISTED;
use crate::read::nest::LoopId;
use crate::simd::CHUNK;
use crate::types::order::{RUN, SPAN};
use crate::types::program::{FrameId, IntermediateId, StepKind};
use crate::types::scratch::IS_SMALL;

/// The rows that are transposed at a time: a cache line of 16-bit elements, or two of `f32`.
const TRANSPOSED_ROWS: usize = 32;

impl Schedule<'_> {
    /// Sets the preferred tile of each frame in their order, and the block of each loop.
    pub(super) fn size_tiles(&mut self, order: &[FrameId]) {
        let program = self.request.program;
        self.loops.iter_mut().for_each(|own| own.block = 1);
        self.outline.terms_in_output = self.output_for_terms();
        for (place, &frame) in order.iter().enumerate() {
            let earlier = &order[..place];
            let tiling = *self.tiling(frame);
            let mut preferred = match tiling.multiplying.zip(self.request.products) {
                Some((multiplying, (products, _))) => (products.size)(self, frame, multiplying),
                None if tiling.list == LoopId::UNIT => self.size_map(frame),
                None if tiling.is_along() => self.size_along(frame),
                None => self.size_across(frame),
            };
            let main = self.tiling(self.outline.main);
            if !IS_SMALL && self.outline.transposes_lines && place == 0 {
                self.size_for_transposed_lines(frame, &mut preferred);
            } else if self.outline.transposes_lines && tiling.sides()[..2] == main.sides()[..2] {
                preferred[..2].copy_from_slice(&main.preferred[..2]);
            }
            let only_serves_others = program.steps_in(frame).all(|step| {
                matches!(step.kind, StepKind::Share) && !program.runs_for_each_block(step)
            });
            if only_serves_others {
                self.limit_to_readers(frame, earlier, &mut preferred);
            }
            self.tilings[frame.index()].preferred = preferred;
            for (id, size) in tiling.sides().into_iter().zip(preferred) {
                let is_free = !self.is_tiled(id, earlier)
                    && (place == 0 || !self.tiling(self.outline.main).has(id));
                if is_free || !self.outline.output_loops.contains(&id) {
                    self.loops[id].block = self.loops[id].block.max(size);
                }
            }
        }
        self.order_output_loops();
        self.order_loops_for_transposed_lines();
    }

    /// A frame that only serves others needs no larger tiles than theirs.
    fn limit_to_readers(&self, frame: FrameId, earlier: &[FrameId], preferred: &mut [usize; 3]) {
        let readers = earlier.iter().filter(|&&other| self.reads_from(other, frame));
        for (size, id) in preferred.iter_mut().zip(self.tiling(frame).sides()) {
            let asked_by = |&reader: &FrameId| {
                let reader = self.tiling(reader);
                let side = reader.sides().iter().position(|&side| side == id);
                side.map_or(1, |side| reader.preferred[side])
            };
            *size = readers.clone().map(asked_by).max().map_or(*size, |asked| asked.min(*size));
        }
    }

    /// The loops that the main frame lacks go innermost, so that its results are hoisted out of them.
    fn order_output_loops(&mut self) {
        let main = *self.tiling(self.outline.main);
        let unordered = self.outline.output_loops;
        let of_main = main.loops.iter().filter(|id| unordered.contains(id));
        let others = unordered.iter().filter(|&&id| !main.has(id));
        self.outline.output_loops = of_main.chain(others).copied().collect();

        // The lookups of a tile and the masks of its rows are hoisted too, if their loops are outermost.
        for id in [main.rows, main.cols] {
            let is_picked = |array: &Array| {
                array.looked_up.meets(&self.loops[id])
                    || id == main.rows && array.bounded.meets(&self.loops[id])
            };
            if self.arrays.iter().any(is_picked)
                && !main.has_microkernel()
                && self.outline.output_loops.take_out(id)
            {
                self.outline.output_loops.insert(0, id);
            }
        }
    }

    /// The arrays of a frame that go through a buffer.
    pub(super) fn staged(&self, frame: FrameId) -> impl Iterator<Item = (&Array, Class)> + Clone {
        let classes = self.arrays_in(frame).map(|array| (array, self.expected_class(array)));
        classes.filter(|(_, class)| class.is_staged)
    }

    /// The fewest whole chunks after which the arrays that only repeat along a loop start again, if
    /// those fit a tile. Tiles that are multiples of this have them staged once for the whole call.
    pub(super) fn repeating_grain(&self, id: LoopId) -> usize {
        let inner_dims = self.loops[id].dims.iter().skip(1);
        let period: usize = inner_dims.map(|dim| self.lens[dim.index()]).product();
        let grain = period.saturating_mul(CHUNK / gcd(CHUNK, period));
        if (1..=REUSED_ELEMENTS).contains(&grain) { grain } else { CHUNK }
    }

    /// A map whose operands are all in place takes any tile. Otherwise each buffer has its budget.
    fn size_map(&self, frame: FrameId) -> [usize; 3] {
        let &Tiling { rows, cols, .. } = self.tiling(frame);
        let mut bytes_per_chunk = 0;
        let mut listed_cols = usize::MAX;
        let mut stages_rows = false;
        let mut stages_whole_rows = false;
        for (array, class) in self.staged(frame) {
            let bytes = match class.lanes {
                Lanes::Each => class.dtype.bytes_for(CHUNK).max(CHUNK),
                Lanes::OnePerChunk => class.dtype.bytes_for(1),
                Lanes::One | Lanes::Copies => 0,
            };
            bytes_per_chunk = bytes_per_chunk.max(bytes);
            // One list of offsets then serves each tile of the same columns.
            if array.looked_up.meets(&self.loops[cols]) {
                let inner = self.loops[cols]
                    .dims
                    .iter()
                    .rev()
                    .take_while(|&&dim| !array.looked_up.has(dim));
                let cols = inner.fold(MOST_LISTED, |cols, dim| cols * self.lens[dim.index()]);
                listed_cols = listed_cols.min(cols);
            }
            stages_rows |= class.moves[0];
            stages_whole_rows |= class.moves[0] && bytes != 0;
        }

        let (mut most_rows, mut most_cols) = (usize::MAX, usize::MAX);
        if let Some(chunks) = STAGED_BYTES.checked_div(bytes_per_chunk) {
            let is_transposed = self.crosswise(frame, cols).is_some();
            let least_rows = if is_transposed { self.len(rows).min(TRANSPOSED_ROWS) } else { 1 };
            most_cols = self.len(cols).min(chunks / least_rows * CHUNK);
            most_cols = most_cols.min(listed_cols);
            if stages_whole_rows {
                most_rows = chunks / most_cols.div_ceil(CHUNK);
            }
        }
        // Intermediates, masks and lookups take scratch for each position of the main frame's block.
        let takes_scratch_along = |id| {
            let mut arrays = self.arrays_in(frame).filter(|_| frame == self.outline.main);
            arrays
                .any(|own| (own.is_intermediate() || own.picks.is_some()) && self.moves(own.id, id))
        };
        if stages_rows || takes_scratch_along(rows) {
            // Two numbers for each row, such as a scale and a shift, then fit the first-level cache.
            most_rows = most_rows.min(MOST_ROWS / 2);
        }
        if takes_scratch_along(cols) {
            most_cols = most_cols.min(REUSED_ELEMENTS);
        }
        let cols = at_most(self.len(cols), most_cols, self.repeating_grain(cols));
        [at_most(self.len(rows), most_rows, 1), cols, 1]
    }

    /// Whether a tile passes through scratch or is read again, and so should fit the nearest cache.
    fn is_reused(&self, frame: FrameId) -> bool {
        let steps = self.request.program.steps_in(frame).filter(|step| step.guard.is_none());
        let is_staged_in_full =
            |(_, class): (_, Class)| class.lanes == Lanes::Each && class.moves != [false; 2];
        steps.count() > 1 || self.staged(frame).any(is_staged_in_full)
    }

    /// Across rows, a tile takes one run of a sum at a time, and the budget is for its results.
    fn size_across(&self, frame: FrameId) -> [usize; 3] {
        let &Tiling { rows, cols, taps, .. } = self.tiling(frame);
        let taps = at_most(self.len(taps), RUN, RUN);
        let results = if self.is_reused(frame) {
            // All the terms of the tile then stay in the second-level cache for the next step.
            (SPAN / taps).min(REUSED_ELEMENTS / 2)
        } else if self.arrays_in(frame).any(|array| array.picks.is_some()) {
            // A window reads little for each result, so its results can fill the first-level cache.
            2 * REUSED_ELEMENTS
        } else {
            REUSED_ELEMENTS / 2
        };
        let cols = at_most(self.len(cols), results, CHUNK);
        let most_rows = even_part(self.len(rows), results / cols.next_multiple_of(CHUNK), 1);
        [at_most(self.len(rows), most_rows, 1), cols, taps]
    }

    /// Along rows, a tile takes up to a span of each, and as many rows as stay in cache.
    fn size_along(&self, frame: FrameId) -> [usize; 3] {
        let &Tiling { rows, list, .. } = self.tiling(frame);
        let is_main = frame == self.outline.main;
        let has_terms_in_scratch = self.outline.terms_in_output.is_none()
            && self.arrays_in(frame).any(|own| own.is_intermediate() && self.moves(own.id, list));
        let is_buffered =
            has_terms_in_scratch || self.staged(frame).any(|(_, class)| class.lanes == Lanes::Each);
        // A transpose needs several rows, of a run each.
        let least_rows = match self.crosswise(frame, list) {
            Some(_) => self.len(rows).min(REUSED_ELEMENTS / RUN).next_power_of_two(),
            None => 1,
        };
        // Where the list itself is transposed, only a long tile has whole cache lines.
        let has_transposed_list = self.staged(frame).any(|(array, _)| {
            let mut outer_dims = self.loops[list].dims.iter().rev().skip(1);
            array.is_data() && outer_dims.any(|&dim| array.strides.stride(dim).abs() == 1)
        });
        let is_too_long = self.len(list).saturating_mul(least_rows) > SPAN;
        let most_cols = if is_buffered && is_too_long && !has_transposed_list {
            REUSED_ELEMENTS / least_rows
        } else {
            SPAN
        };
        let cols = at_most(self.len(list), most_cols, RUN);
        if !is_main && self.loops[rows].block > 1 {
            return [self.len(rows), cols, 1];
        }
        // Each step ends in a few dependent operations on each row's result, which only more rows hide.
        // With many steps that costs more than reading the rows from the second-level cache does.
        let steps = self.request.program.steps.len();
        let reused = (REUSED_ELEMENTS * steps).min(L2_BYTES / 4 / size_of::<f32>());
        let elements = if self.is_reused(frame) { reused } else { SPAN };
        // The lanes of a register's worth of rows are merged at once.
        let most_rows = (elements / cols.next_multiple_of(CHUNK)).clamp(least_rows, MOST_ROWS);
        [at_most(self.len(rows), even_part(self.len(rows), most_rows, 1), 1), cols, 1]
    }

    /// An output that can hold the terms of the main frame's reduction until it is written. A row that
    /// is too long for scratch would otherwise be computed twice.
    fn output_for_terms(&self) -> Option<ArrayId> {
        let (program, main) = (self.request.program, self.outline.main);
        let tiling = self.tiling(main);
        let bytes_of_row = self.request.working_type.bytes_for(self.len(tiling.list));
        if !tiling.is_along() || bytes_of_row <= self.room.usual / 2 {
            return None;
        }
        let all = (0..).map(IntermediateId).zip(program.intermediates);
        let mut with_lists = all.filter(|(_, intermediate)| intermediate.has_list);
        let ((id, terms), None) = (with_lists.next()?, with_lists.next()) else { return None };
        let step = &program.steps[terms.step];
        let mut streams =
            program.stream_ids().filter(|&own| program.intermediate_of(own) == Some(id));
        let is_safe = self.request.operands.iter().all(|raw| !raw.may_alias)
            && program.frames.len() <= 2
            && step.frame == main
            && step.only.is_none()
            && !step.folds().is_empty()
            && streams.all(|own| program.streams[own].frame == main);
        let can_hold = |array: &Array| {
            array.is_output()
                && array.stream.frame == main
                && array.strides.dtype == self.request.working_type
                && !self.expected_class(array).is_staged
        };
        self.arrays.iter().position(can_hold).filter(|_| is_safe).map(|id| ArrayId(id as u16))
    }
}
