//! Chooses how many positions of each loop go into a tile. No result depends on the choice.
//!
//! Each frame says what it wants. The first to tile a loop sets that loop's piece, and pieces then
//! shrink until the scratch fits.

use super::feed::{Feed, Lanes};
use super::product::{COL_GRAIN, ROW_GRAIN, even_piece};
use super::{Geometry, Planner};
use crate::read::gather;
use crate::read::nest::{Few, LoopId};
use crate::simd::CHUNK;
use crate::words::order::{RUN, SPAN};
use crate::words::program::{FrameId, StepId, StepKind};
use crate::words::scratch::{Budget, MAX_SCRATCH};

/// The most bytes in a buffer that each piece fills. A few of them fit the first-level cache.
const STAGED_BYTES: usize = 8192;
/// The most elements in a piece that several steps pass over, and that should stay in that cache.
pub(super) const REUSED: usize = 4096;
/// The most rows in a piece, if each has something of its own in scratch.
const MOST_ROWS: usize = 256;

impl Planner<'_> {
    /// At most `most` positions of a loop, in whole `grain`s unless they are all of it.
    pub(super) fn at_most(&self, id: LoopId, most: usize, grain: usize) -> usize {
        if self.len(id) <= most.max(grain) {
            self.len(id).max(1)
        } else {
            (most / grain).max(1) * grain
        }
    }

    /// Sizes the pieces of the frames in their order, and says whether they fit the scratch.
    pub(super) fn size_pieces(&mut self, order: &[FrameId]) -> bool {
        let program = self.request.program;
        self.loops.iter_mut().for_each(|own| own.piece = 1);
        for (place, &frame) in order.iter().enumerate() {
            let geometry = *self.geometry(frame);
            let mut wanted = match geometry.multiplying.zip(self.request.products) {
                Some((multiplying, (products, _))) => (products.size)(self, frame, multiplying),
                None if geometry.list == LoopId::UNIT => self.size_map(frame),
                None if geometry.is_along() => self.size_along(frame),
                None => self.size_across(frame),
            };
            if self.outline.turns && place == 0 {
                self.size_turned(frame, &mut wanted);
            } else if self.outline.turns
                && geometry.sides()[..2] == self.geometry(order[0]).sides()[..2]
            {
                wanted[..2].copy_from_slice(&self.geometry(order[0]).wanted[..2]);
            }
            if program
                .steps_in(frame)
                .all(|step| matches!(step.kind, StepKind::Share) && !program.is_eager(step))
            {
                self.limit_to_readers(frame, &order[..place], &mut wanted);
            }
            self.geometries[frame.index()].wanted = wanted;
            for (id, wanted) in geometry.sides().into_iter().zip(wanted) {
                let is_free = !self.is_tiled(id, &order[..place])
                    && (place == 0 || !self.geometry(self.outline.main).has(id));
                if is_free || !self.outline.kept.contains(&id) {
                    self.loops[id].piece = self.loops[id].piece.max(wanted);
                }
            }
        }
        self.order_kept_loops();
        self.order_turned_loops();
        self.fit_whole_lists() || self.fit_main() || self.fit_any()
    }

    /// A frame that only serves others needs no larger tiles than theirs.
    fn limit_to_readers(&self, frame: FrameId, earlier: &[FrameId], wanted: &mut [usize; 3]) {
        let readers = earlier
            .iter()
            .filter(|&&other| self.reads_from(other, frame))
            .map(|&other| self.geometry(other));
        for (side, id) in self.geometry(frame).sides().into_iter().enumerate() {
            let asked = readers
                .clone()
                .map(|reader| {
                    reader
                        .sides()
                        .iter()
                        .position(|&own| own == id)
                        .map_or(1, |side| reader.wanted[side])
                })
                .max();
            wanted[side] = wanted[side].min(asked.unwrap_or(usize::MAX));
        }
    }

    /// What the main frame lacks goes innermost, where its results stay at hand.
    fn order_kept_loops(&mut self) {
        let (main, before) = (*self.geometry(self.outline.main), self.outline.kept);
        let own = main.loops.iter().filter(|id| before.contains(id));
        self.outline.kept =
            own.chain(before.iter().filter(|&&id| !main.has(id))).copied().collect();
        // So do the lookups of a tile and the words of its rows, if their loops are outermost.
        for id in [main.rows, main.cols] {
            let is_picked = |feed: &Feed| {
                feed.looked_up.meets(&self.loops[id])
                    || id == main.rows && feed.bounded.meets(&self.loops[id])
            };
            if self.feeds.iter().any(is_picked)
                && main.has_ports()
                && self.outline.kept.take_out(id)
            {
                self.outline.kept.insert(0, id);
            }
        }
    }

    fn staged(&self, frame: FrameId) -> impl Iterator<Item = &Feed> {
        self.feeds_in(frame).filter(|feed| feed.is_staged)
    }

    fn size_map(&self, frame: FrameId) -> [usize; 3] {
        let &Geometry { rows, cols, .. } = self.geometry(frame);
        let bytes_per_chunk = |feed: &Feed| match feed.lanes {
            Lanes::Each => feed.dtype.bytes_for(CHUNK).max(CHUNK),
            Lanes::OnePerChunk => 4,
            Lanes::One | Lanes::Copies => 0,
        };
        let (mut most_rows, mut most_cols) = (usize::MAX, usize::MAX);
        if let Some(chunks) =
            STAGED_BYTES.checked_div(self.staged(frame).map(bytes_per_chunk).max().unwrap_or(0))
        {
            let least_rows = self.crosswise(frame, cols).map_or(1, |_| self.len(rows).min(32));
            most_cols = self.len(cols).min(chunks / least_rows * CHUNK);
            if self.staged(frame).any(|feed| feed.looked_up.meets(&self.loops[cols])) {
                most_cols = most_cols.min(gather::BLOCK);
            }
            if self.staged(frame).any(|feed| feed.moves[0] && bytes_per_chunk(feed) != 0) {
                most_rows = chunks / most_cols.div_ceil(CHUNK);
            }
        }
        let is_held = |id| {
            frame == self.outline.main
                && self
                    .feeds_in(frame)
                    .any(|feed| (feed.is_temp() || feed.picks.is_some()) && self.moves(feed.id, id))
        };
        if self.staged(frame).any(|feed| feed.moves[0]) || is_held(rows) {
            most_rows = most_rows.min(MOST_ROWS / 2);
        }
        if is_held(cols) {
            most_cols = most_cols.min(REUSED);
        }
        // Rows that only repeat are staged once, if each piece starts alike.
        let period: usize =
            self.loops[cols].dims.iter().skip(1).map(|dim| self.lens[dim.index()]).product();
        let grain =
            Some(period.saturating_mul(CHUNK >> period.trailing_zeros().min(CHUNK.ilog2())))
                .filter(|&grain| grain <= REUSED);
        [self.at_most(rows, most_rows, 1), self.at_most(cols, most_cols, grain.unwrap_or(CHUNK)), 1]
    }

    /// Whether a piece passes through scratch or is read again, and so should fit the nearest cache.
    fn is_reused(&self, frame: FrameId) -> bool {
        self.request.program.steps_in(frame).filter(|step| step.guard.is_none()).count() > 1
            || self.staged(frame).any(|feed| feed.lanes == Lanes::Each && feed.moves != [false; 2])
    }

    fn size_across(&self, frame: FrameId) -> [usize; 3] {
        let &Geometry { rows, cols, taps, .. } = self.geometry(frame);
        let taps = self.at_most(taps, RUN, RUN);
        let has_words = self.feeds_in(frame).any(|feed| feed.picks.is_some());
        let lanes = if self.is_reused(frame) {
            (SPAN / taps).min(REUSED / 2)
        } else if has_words {
            2 * REUSED
        } else {
            REUSED / 2
        };
        let cols = self.at_most(cols, lanes, CHUNK);
        [
            self.at_most(
                rows,
                even_piece(self.len(rows), lanes / cols.next_multiple_of(CHUNK), 1),
                1,
            ),
            cols,
            taps,
        ]
    }

    fn size_along(&mut self, frame: FrameId) -> [usize; 3] {
        let (&Geometry { rows, list, .. }, is_main) =
            (self.geometry(frame), frame == self.outline.main);
        if self.len(list) > SPAN && is_main {
            self.keep_temp_in_output();
        }
        let is_buffered = self.feeds_in(frame).any(|feed| {
            if feed.is_temp() {
                self.moves(feed.id, list)
            } else {
                feed.is_staged && feed.lanes == Lanes::Each
            }
        });
        let least_rows = self
            .crosswise(frame, list)
            .map_or(1, |_| self.len(rows).min(REUSED / RUN).next_power_of_two());
        // Only a long piece of a transposed list has whole cache lines.
        let is_transposed = |feed: &Feed| {
            let outer = self.loops[list].dims.iter().rev().skip(1);
            feed.is_data() && outer.map(|&dim| feed.walk.stride(dim).abs()).any(|step| step == 1)
        };
        let is_transposed = self.staged(frame).any(is_transposed);
        let most = if is_buffered && !is_transposed && self.len(list) * least_rows > SPAN {
            REUSED / least_rows
        } else {
            SPAN
        };
        let piece = self.at_most(list, most, RUN);
        if !is_main && self.loops[rows].piece > 1 {
            return [self.len(rows), piece, 1];
        }
        // Starting a step costs more than the second-level cache does, once there are several.
        let steps = self.request.program.steps.len();
        let elements = if self.is_reused(frame) { (REUSED * steps).min(2 * SPAN) } else { SPAN };
        let most_rows = (elements / piece.next_multiple_of(CHUNK)).clamp(least_rows, MOST_ROWS);
        // A last piece of a few rows is not worth its overhead.
        let pieces = (self.len(rows) / most_rows).max(1);
        [
            self.at_most(
                rows,
                if pieces < 3 { self.len(rows).div_ceil(pieces) } else { most_rows },
                1,
            ),
            piece,
            1,
        ]
    }

    /// What the pieces along one side of a frame's tiles are multiples of.
    fn grain(&self, frame: FrameId, side: usize) -> usize {
        let (geometry, mut steps) = (self.geometry(frame), self.request.program.steps_in(frame));
        match side {
            0 => 1,
            2 if geometry.multiplying.is_some_and(|own| own.is_lanewise) => RUN,
            2 if geometry.multiplying.is_some() => {
                geometry.multiplying.map_or(1, |own| self.products[usize::from(own.number)].grain())
            }
            _ if geometry.sides()[side] == geometry.list
                && steps.any(|step| !step.folds().is_empty()) =>
            {
                RUN
            }
            _ => CHUNK,
        }
    }

    /// Lays out the scratch for the present pieces, and says whether it fits.
    fn lay_out(&mut self) -> bool {
        for frame in self.request.program.frame_ids() {
            let geometry = self.geometry(frame);
            let piece = |side: usize| {
                let (id, grain) = (geometry.sides()[side], self.grain(frame, side));
                geometry.wanted[side]
                    .min(self.loops[id].piece)
                    .next_multiple_of(grain)
                    .min(self.len(id).max(1))
            };
            self.geometries[frame.index()].pieces = [piece(0), piece(1), piece(2)];
        }
        let mut budget = Budget::default();
        if self.lay_out_temps(&mut budget).is_none() {
            return false;
        }
        if let Some((products, _)) = self.request.products {
            (products.lay_out)(self, &mut budget);
        }
        self.lay_out_feeds(&mut budget);
        self.outline.scratch = budget.0;
        budget.0 <= self.room
    }

    /// Halves the pieces of these loops, each in turn as far as its grain, until the scratch fits.
    fn shrink(&mut self, loops: &[(LoopId, usize)]) -> bool {
        while !self.lay_out() {
            let is_aligned = |id| self.outline.aligned.contains(&id);
            let mut loops = loops
                .iter()
                .map(|&(id, grain)| (id, if is_aligned(id) { grain.max(CHUNK) } else { grain }));
            let Some((id, grain)) = loops.find(|&(id, grain)| self.loops[id].piece > grain) else {
                return false;
            };
            self.loops[id].piece =
                self.at_most(id, self.loops[id].piece.next_power_of_two() / 2, grain);
        }
        true
    }

    /// Tries to hold all of each list along which results are read twice, as the scores of attention
    /// are. That is worth far fewer rows than the main frame wants.
    fn fit_whole_lists(&mut self) -> bool {
        let (program, main) = (self.request.program, self.outline.main);
        let mut lists = Few::<(LoopId, usize)>::default();
        for step in (0..program.steps.len() as u8)
            .map(StepId)
            .filter(|&step| !program.frames[program.steps[step].frame].context.is_empty())
        {
            for &id in self
                .geometry(program.steps[step].frame)
                .loops
                .iter()
                .filter(|id| !self.outline.kept.contains(id))
            {
                if self.is_read_twice(step) && !lists.contains(&(id, RUN)) {
                    lists.push((id, RUN));
                }
            }
        }
        let &Geometry { rows, cols, wanted, .. } = self.geometry(main);
        if lists.is_empty() || !self.outline.kept.contains(&rows) && rows != LoopId::UNIT {
            return false;
        }
        lists.iter().for_each(|&(id, _)| self.loops[id].piece = self.len(id).min(MAX_SCRATCH / 4));
        self.room += self.spare_room;
        // Fewer rows let `only` leave out more of a list.
        let has_bounds = self.picks.iter().any(|picks| !picks.picking.bounds.is_empty());
        let sizes = [
            (144, 256),
            (72, 256),
            (48, 256),
            (48, 128),
            (36, 128),
            (24, 128),
            (24, 64),
            (18, 128),
            (18, 64),
            (12, 64),
            (6, 64),
            (4, 64),
            (3, 64),
        ];
        for &(most_rows, most_cols) in &sizes[usize::from(has_bounds)..] {
            self.loops[rows].piece = self
                .len(rows)
                .div_ceil(self.len(rows).div_ceil(most_rows))
                .next_multiple_of(most_rows.min(6))
                .min(wanted[0]);
            self.geometries[main.index()].wanted[1] =
                wanted[1].min(self.at_most(cols, most_cols, COL_GRAIN));
            if self.lay_out() {
                return true;
            }
        }
        self.room -= self.spare_room;
        self.loops[rows].piece = wanted[0].min(ROW_GRAIN);
        self.shrink(&lists)
    }

    fn fit_main(&mut self) -> bool {
        match *self.geometry(self.outline.main) {
            Geometry { rows, cols, taps, multiplying: Some(own), .. } if !own.is_lanewise => {
                self.shrink(&[(cols, COL_GRAIN), (taps, 256), (rows, 1), (taps, 8), (cols, CHUNK)])
            }
            Geometry { rows, cols, list, .. } => {
                self.shrink(&[(rows, 1), (cols, if cols == list { RUN } else { CHUNK })])
            }
        }
    }

    /// Halves whatever piece is the most grains, until the scratch fits.
    fn fit_any(&mut self) -> bool {
        while !self.lay_out() {
            let sides = self
                .request
                .program
                .frame_ids()
                .flat_map(|frame| (0..3).map(move |side| (frame, side)));
            let grains = |&(frame, side): &(FrameId, usize)| {
                self.geometry(frame).pieces[side].div_ceil(self.grain(frame, side))
            };
            let Some((frame, side)) = sides.max_by_key(grains).filter(|most| grains(most) > 1)
            else {
                return false;
            };
            let (id, half) = (
                self.geometry(frame).sides()[side],
                grains(&(frame, side)) / 2 * self.grain(frame, side),
            );
            self.geometries[frame.index()].wanted[side] = half;
            let grain = if self.outline.aligned.contains(&id) { CHUNK } else { 1 };
            self.loops[id].piece = self.loops[id].piece.min(half.next_multiple_of(grain));
        }
        true
    }
}
