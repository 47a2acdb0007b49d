//! Chooses the tile that suits each frame, from the [budgets](super::budgets). No result depends on
//! it.
//!
//! The first frame to tile a loop over the outputs sets that loop's block. [`fit`](super::fit) then
//! shrinks what the scratch cannot hold.

use super::array::{Array, ArrayId, Class, Lanes};
use super::budgets::{
    L1_ELEMENTS, L2_BYTES, MOST_ROWS, MOST_UNSTORED_RESULTS, REUSED_ELEMENTS, STAGED_BYTES,
    at_most, even_part, gcd,
};
use super::schedule::{TileAxis, TileSize};
use super::{Schedule, Tiling};
use crate::read::lookups::MOST_LISTED;
use crate::read::nest::LoopId;
use crate::simd::CHUNK;
use crate::types::order::{RUN, SPAN};
use crate::types::program::{FrameId, IntermediateId, StepKind};
use crate::types::scratch::IS_SMALL;

/// The rows that are transposed at a time: a cache line of 16-bit elements, or two of `f32`.
const TRANSPOSED_ROWS: usize = 32;

/// The most rows in a tile of a map whose rows each take scratch. Two numbers for each row, such as
/// a scale and a shift, then fit the first-level cache.
const MOST_MAP_ROWS: usize = MOST_ROWS / 2;

/// The most results in a tile that reduces across rows. They are updated at every tap, so they get
/// a quarter of the first-level cache (2048 `f32`), and the terms stream through the rest.
const MOST_RESULTS_ACROSS: usize = L1_ELEMENTS / 4;

/// The most elements in a tile that many steps reduce along rows: a quarter of the second-level
/// cache, or 32768 `f32`. The share is a rule of thumb, which leaves room for intermediates and
/// outputs.
const MOST_ELEMENTS_ALONG: usize = L2_BYTES / 4 / size_of::<f32>();

/// The most elements in a tile that is reduced along rows just once. It need not stay in cache, but
/// leaves a sum for each run: 4 KiB of `f32`.
const MOST_ELEMENTS_READ_ONCE: usize = 1024 * RUN;

/// What the staged arrays of a map ask of its tile.
struct StagingNeeds {
    /// The bytes that the widest buffer takes for each chunk of a row. It is 0 if none grows with a
    /// row.
    bytes_per_chunk: usize,
    /// The most columns whose looked-up offsets fit one list, which then serves all rows.
    most_listed_cols: usize,
    /// Whether some buffer has an entry for each row.
    grows_with_rows: bool,
    /// Whether some buffer has an entry for each chunk of each row.
    grows_with_rows_and_cols: bool,
}

impl Schedule<'_> {
    /// Sets the preferred tile of each frame in their order, and the block of each loop.
    pub(super) fn size_tiles(&mut self, order: &[FrameId]) {
        self.loops.iter_mut().for_each(|each_loop| each_loop.block = 1);
        self.outline.terms_in_output = self.output_for_terms();
        for (place, &frame) in order.iter().enumerate() {
            let earlier = &order[..place];
            self.tilings[frame.index()].preferred = self.preferred_tile(frame, earlier);
            if !self.tiling(frame).is_precomputed {
                self.grow_blocks(frame, earlier);
            }
        }
        self.order_output_loops();
        self.order_loops_for_transposed_lines();
    }

    /// The tile that suits a frame, once the `earlier` frames have theirs.
    fn preferred_tile(&mut self, frame: FrameId, earlier: &[FrameId]) -> TileSize {
        let program = self.request.program;
        let tiling = *self.tiling(frame);
        let mut tile = match tiling.multiplying.zip(self.request.products) {
            Some((multiplying, (planner, _))) => (planner.size)(self, frame, multiplying),
            None if tiling.list == LoopId::UNIT => self.size_map(frame),
            None if tiling.is_along() => self.size_along(frame),
            None => self.size_across(frame),
        };
        if tiling.is_precomputed {
            return tile;
        }
        if self.outline.transposes_lines {
            let main = self.tiling(self.outline.main);
            if !IS_SMALL && earlier.is_empty() {
                self.size_for_transposed_lines(frame, &mut tile);
            } else if tiling.rows == main.rows && tiling.cols == main.cols {
                tile.rows = main.preferred.rows;
                tile.cols = main.preferred.cols;
            }
        }
        if !IS_SMALL {
            self.limit_to_padded_lines(frame, &mut tile);
        }
        let only_serves_others = program
            .steps_in(frame)
            .all(|step| matches!(step.kind, StepKind::Share) && !program.runs_for_each_block(step));
        if only_serves_others {
            self.limit_to_readers(frame, earlier, &mut tile);
        }
        tile
    }

    /// Makes the blocks of a frame's loops large enough for its preferred tile. An output loop
    /// whose block an earlier frame has settled is left alone.
    fn grow_blocks(&mut self, frame: FrameId, earlier: &[FrameId]) {
        for axis in TileAxis::ALL {
            let id = self.tiling(frame).loop_along(axis);
            let size = self.tiling(frame).preferred[axis];
            let is_open = !self.is_tiled(id, earlier)
                && (earlier.is_empty() || !self.tiling(self.outline.main).has(id));
            if is_open || !self.outline.output_loops.contains(&id) {
                self.loops[id].block = self.loops[id].block.max(size);
            }
        }
    }

    /// Shrinks the tile of a frame that only serves others to the largest that they read of it.
    fn limit_to_readers(&self, frame: FrameId, earlier: &[FrameId], tile: &mut TileSize) {
        let readers = earlier.iter().filter(|&&other| self.reads_from(other, frame));
        for axis in TileAxis::ALL {
            let id = self.tiling(frame).loop_along(axis);
            let read_by = |&reader: &FrameId| {
                let reader = self.tiling(reader);
                reader.axis_of(id).map_or(1, |reader_axis| reader.preferred[reader_axis])
            };
            if let Some(most_read) = readers.clone().map(read_by).max() {
                tile[axis] = tile[axis].min(most_read);
            }
        }
    }

    /// Puts the output loops in their final order. The loops that the main frame lacks go
    /// innermost, so that its results are hoisted out of them.
    fn order_output_loops(&mut self) {
        let main = *self.tiling(self.outline.main);
        let unordered = self.outline.output_loops;
        let of_main = main.loops.iter().filter(|id| unordered.contains(id));
        let others = unordered.iter().filter(|&&id| !main.has(id));
        self.outline.output_loops = of_main.chain(others).copied().collect();

        // The lookups of a tile and the masks of its rows are hoisted too, if their loops are
        // outermost.
        for id in [main.rows, main.cols] {
            let is_picked = |array: &Array| {
                array.looked_up.meets(&self.loops[id])
                    || id == main.rows
                        && array.bounded.meets(&self.loops[id])
                        && self.padded_lines(array).is_none()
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

    /// The number that tiles of a flattened loop should be multiples of.
    ///
    /// An array that repeats along the loop, such as a bias of 3 channels, lines up with the chunks
    /// again after 96 elements. If every tile starts at such a place, the array is staged once for
    /// the whole call. A period that is too long for a tile gives one chunk.
    #[inline(never)]
    pub(super) fn repeating_grain(&self, id: LoopId) -> usize {
        let inner_dims = self.loops[id].dims.iter().skip(1);
        let period: usize = inner_dims.map(|dim| self.lens[dim.index()]).product();
        let grain = period.saturating_mul(CHUNK / gcd(CHUNK, period));
        if (1..=REUSED_ELEMENTS).contains(&grain) { grain } else { CHUNK }
    }

    /// The columns of a tile that has room for `most` of them. They are a multiple of the
    /// [repeating grain](Self::repeating_grain) if one fits, and otherwise of a chunk.
    #[inline(never)]
    pub(super) fn cols_within(&self, cols: LoopId, most: usize) -> usize {
        let grain = self.repeating_grain(cols);
        at_most(self.len(cols), most, if grain <= most { grain } else { CHUNK })
    }

    /// Sums up the buffers that a map's staged arrays will take.
    fn staging_needs(&self, frame: FrameId) -> StagingNeeds {
        let cols = &self.loops[self.tiling(frame).cols];
        let mut needs = StagingNeeds {
            bytes_per_chunk: 0,
            most_listed_cols: usize::MAX,
            grows_with_rows: false,
            grows_with_rows_and_cols: false,
        };
        for (array, class) in self.staged(frame) {
            let bytes = match class.lanes {
                Lanes::Each => class.dtype.bytes_for(CHUNK).max(CHUNK),
                Lanes::OnePerChunk => class.dtype.bytes_for(1),
                Lanes::One | Lanes::Copies => 0,
            };
            needs.bytes_per_chunk = needs.bytes_per_chunk.max(bytes);
            if array.looked_up.meets(cols) && self.len(self.tiling(frame).rows) > 1 {
                // Each listed offset covers all of the inner dims, which go by strides.
                let strided = cols.dims.iter().rev().take_while(|&&dim| !array.looked_up.has(dim));
                let listed = strided.fold(MOST_LISTED, |cols, dim| cols * self.lens[dim.index()]);
                needs.most_listed_cols = needs.most_listed_cols.min(listed);
            }
            needs.grows_with_rows |= class.moves_by_row;
            needs.grows_with_rows_and_cols |= class.moves_by_row && bytes != 0;
        }
        needs
    }

    /// Whether intermediates, masks or lookups take scratch for each position of a loop. Only the
    /// main frame counts, since its tile is the block that they are stored for.
    fn takes_scratch_along(&self, frame: FrameId, id: LoopId) -> bool {
        let takes_scratch = |array: &Array| {
            (array.is_intermediate() || array.picks.is_some()) && self.moves(array.id, id)
        };
        frame == self.outline.main && self.arrays_in(frame).any(takes_scratch)
    }

    /// The tile of a map. It is unlimited if nothing takes scratch. Each staged buffer must fit
    /// [`STAGED_BYTES`]: a transposed `f32` operand gets 64 chunks, as 32 rows of 64 columns.
    fn size_map(&self, frame: FrameId) -> TileSize {
        let &Tiling { rows, cols, .. } = self.tiling(frame);
        let needs = self.staging_needs(frame);

        let mut most_rows = usize::MAX;
        let mut most_cols = usize::MAX;
        if let Some(chunks) = STAGED_BYTES.checked_div(needs.bytes_per_chunk) {
            let is_transposed = self.transposed_loop(frame, cols).is_some();
            let least_rows = if is_transposed { self.len(rows).min(TRANSPOSED_ROWS) } else { 1 };
            most_cols = self.len(cols).min(chunks / least_rows * CHUNK).min(needs.most_listed_cols);
            if needs.grows_with_rows_and_cols {
                most_rows = chunks / most_cols.div_ceil(CHUNK);
            }
        }
        if needs.grows_with_rows || self.takes_scratch_along(frame, rows) {
            most_rows = most_rows.min(MOST_MAP_ROWS);
        }
        if self.takes_scratch_along(frame, cols) {
            most_cols = most_cols.min(REUSED_ELEMENTS);
        }
        TileSize {
            rows: at_most(self.len(rows), most_rows, 1),
            cols: at_most(self.len(cols), most_cols, self.repeating_grain(cols)),
            taps: 1,
        }
    }

    /// Whether a tile passes through scratch or is read again, and so should fit the nearest cache.
    #[inline(never)]
    fn is_reused(&self, frame: FrameId) -> bool {
        let is_staged_in_full = |(_, class): (_, Class)| {
            class.lanes == Lanes::Each && (class.moves_by_row || class.moves_by_tap)
        };
        self.passes_over_list(frame) > 1 || self.staged(frame).any(is_staged_in_full)
    }

    /// The tile of a reduction across rows. It takes one run of a sum at a time, and its results,
    /// which every tap updates, must stay in the first-level cache.
    fn size_across(&self, frame: FrameId) -> TileSize {
        let &Tiling { rows, cols, taps, .. } = self.tiling(frame);
        let taps = at_most(self.len(taps), RUN, RUN);
        // A product is computed for one tile of its reader at a time, and would lose more by a small one.
        let main = self.outline.main;
        let has_blocks = |id| id == LoopId::UNIT || self.is_tiled(id, &[main]);
        let follows_product = self.tiling(main).has_microkernel() && self.reads_from(frame, main);
        if follows_product && has_blocks(rows) && has_blocks(cols) {
            return TileSize { rows: self.len(rows), cols: self.len(cols), taps };
        }
        let results = if self.is_reused(frame) {
            // All the terms of the tile then stay in the second-level cache for the next step.
            (SPAN / taps).min(MOST_RESULTS_ACROSS)
        } else if self.arrays_in(frame).any(|array| array.picks.is_some()) {
            // A window reads little for each result, so its results can fill the first-level cache.
            // If they go on to a map in registers, only the scratch limits them.
            let has_map = self.request.program.fold_with_map.is_some() && self.len(cols) >= CHUNK;
            if has_map { MOST_UNSTORED_RESULTS } else { L1_ELEMENTS }
        } else {
            MOST_RESULTS_ACROSS
        };
        let cols = self.cols_within(cols, results);
        let most_rows = even_part(self.len(rows), results / cols.next_multiple_of(CHUNK), 1);
        TileSize { rows: at_most(self.len(rows), most_rows, 1), cols, taps }
    }

    /// The tile of a reduction along rows: up to a span of each row, and as many rows as stay in
    /// cache.
    ///
    /// The rows take no account of the scratch. A softmax over rows of 1,000 `f32` prefers 16 of
    /// them, and [`fit`](super::fit) halves that to 8 so that their exponentials fit 64 KiB.
    fn size_along(&self, frame: FrameId) -> TileSize {
        let &Tiling { rows, list, .. } = self.tiling(frame);
        let is_main = frame == self.outline.main;
        // A transpose needs several rows, of a run each.
        let least_rows = match self.transposed_loop(frame, list) {
            Some(_) => self.len(rows).min(REUSED_ELEMENTS / RUN).next_power_of_two(),
            None => 1,
        };
        let cols = self.cols_along(frame, least_rows);
        // An earlier frame has set the block of these rows, and that block will limit the tile.
        if !is_main && self.loops[rows].block > 1 {
            return TileSize { rows: self.len(rows), cols, taps: 1 };
        }
        // Each step ends in a few dependent operations on each row's result, which only more rows
        // hide. With many steps that costs more than reading the rows from the second-level cache
        // does.
        let steps = self.request.program.steps.len();
        let reused = (REUSED_ELEMENTS * steps).min(MOST_ELEMENTS_ALONG);
        let elements = if self.is_reused(frame) { reused } else { MOST_ELEMENTS_READ_ONCE };
        // The lanes of a register's worth of rows are merged at once.
        let has_only_results = !self.is_reused(frame) && self.staged(frame).next().is_none();
        let row_limit = if has_only_results { STAGED_BYTES / size_of::<f32>() } else { MOST_ROWS };
        let most_rows = (elements / cols.next_multiple_of(CHUNK)).clamp(least_rows, row_limit);
        let even_rows = even_part(self.len(rows), most_rows, 1);
        TileSize { rows: at_most(self.len(rows), even_rows, 1), cols, taps: 1 }
    }

    /// The columns in a tile that reduces along at least `least_rows` rows. They are a whole span,
    /// unless the terms go through a buffer that would then outgrow a span.
    fn cols_along(&self, frame: FrameId, least_rows: usize) -> usize {
        let list = self.tiling(frame).list;
        let holds_terms = |array: &Array| array.is_intermediate() && self.moves(array.id, list);
        let has_terms_in_scratch =
            self.outline.terms_in_output.is_none() && self.arrays_in(frame).any(holds_terms);
        let is_buffered =
            has_terms_in_scratch || self.staged(frame).any(|(_, class)| class.lanes == Lanes::Each);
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
        at_most(self.len(list), most_cols, RUN)
    }

    /// An output that can hold the terms of the main frame's reduction until it is written. A row
    /// that is too long for scratch would otherwise be computed twice.
    fn output_for_terms(&self) -> Option<ArrayId> {
        let program = self.request.program;
        let main = self.outline.main;
        let tiling = self.tiling(main);
        // Across rows, a tile has at least a chunk of them.
        let rows = if tiling.is_along() { 1 } else { CHUNK };
        let bytes_of_terms =
            self.request.working_type.bytes_for(self.len(tiling.list).saturating_mul(rows));
        // As a rule of thumb, those terms may take half of the scratch before they count as too many.
        if tiling.multiplying.is_some() || bytes_of_terms <= self.room.usual / 2 {
            return None;
        }
        let all = (0..).map(IntermediateId).zip(program.intermediates);
        let mut with_lists = all.filter(|(_, intermediate)| intermediate.has_list);
        let (id, terms) = with_lists.next()?;
        if with_lists.next().is_some() {
            return None;
        }
        let step = &program.steps[terms.step];
        let mut streams =
            program.stream_ids().filter(|&stream| program.intermediate_of(stream) == Some(id));
        let is_safe = self.request.operands.iter().all(|raw| !raw.may_alias)
            && program.frames.len() <= 2
            && step.frame == main
            && step.only.is_none()
            && !step.folds().is_empty()
            && streams.all(|stream| program.streams[stream].frame == main);
        let can_hold = |array: &Array| {
            array.is_output()
                && array.stream.frame == main
                && array.strides.dtype == self.request.working_type
                && !self.expected_class(array).is_staged
        };
        self.arrays.iter().position(can_hold).filter(|_| is_safe).map(|id| ArrayId(id as u16))
    }
}
