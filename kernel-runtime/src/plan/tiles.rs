//! Chooses the loops that the tiles of each frame run along. No result depends on the choice.
//!
//! The *main* frame, which has the most work, chooses first and orders the kept loops. The others
//! take the loops that have pieces by then, and follow the layout of the temps that they read.

use super::dense::{MAX_TABLES, Way};
use super::feed::{Feed, Lanes};
use super::{Geometry, OnCodes, Planner, loop_of};
use crate::read::nest::{DimSet, Few, LoopId};
use crate::simd::CHUNK;
use crate::words::Dtype;
use crate::words::program::{Fold, FrameId, MAX_FRAMES, StepKind};

/// Fewer positions than this leave too many lanes of a chunk idle.
pub(super) const SHORT: usize = 16;

pub(super) type Frames = Few<FrameId, MAX_FRAMES>;

impl Planner<'_> {
    /// Sets each geometry but for its pieces, and gives the order in which the frames chose.
    pub(super) fn shape_tiles(&mut self) -> Frames {
        let program = self.request.program;
        for frame in program.frame_ids() {
            let list = program.frames[frame].list.map_or(LoopId::UNIT, loop_of);
            self.geometries[frame.index()] =
                Geometry { list, loops: self.loops_of(frame), ..Geometry::default() };
        }
        program.temps.iter().for_each(|temp| self.shelves[temp.shelf()].is_used = true);
        let (main, mut order) = (self.main_frame(), Frames::default());
        (self.outline.main, self.outline.aligned, self.outline.turns) =
            (main, Few::default(), false);
        let rank = |frame: FrameId| {
            let ranks = program.steps_in(frame).map(|step| match step.kind {
                _ if frame == main => 0,
                StepKind::Product(_) | StepKind::Fold(_) => 1,
                StepKind::Map => 2,
                StepKind::Share => 3,
            });
            ranks.min().unwrap_or(3)
        };
        program.frame_ids().for_each(|frame| {
            order.insert(
                order.iter().take_while(|&&other| rank(other) <= rank(frame)).count(),
                frame,
            )
        });

        for (place, &frame) in order.iter().enumerate() {
            let earlier = &order[..place];
            match self.request.products.filter(|_| program.frames[frame].is_product) {
                Some((products, _)) => (products.shape)(self, frame, earlier),
                None if place == 0 => self.shape_main(),
                None => self.shape_follower(frame, earlier),
            }
            let Geometry { rows, cols, taps, .. } = *self.geometry(frame);
            [rows, cols]
                .into_iter()
                .for_each(|id| self.geometries[frame.index()].loops.make_last(id));
            if cols != LoopId::UNIT
                && (!self.is_tiled(cols, earlier) || !self.outline.kept.contains(&cols))
                && !self.outline.aligned.contains(&cols)
            {
                self.outline.aligned.push(cols);
            }
            debug_assert!(taps == LoopId::UNIT || taps == self.geometry(frame).list);
        }
        order
    }

    /// The first product that always runs, or else the frame with the most positions.
    fn main_frame(&self) -> FrameId {
        let program = self.request.program;
        let steps = program
            .steps
            .iter()
            .filter(|step| step.guard.is_none() && !step.is_fallback)
            .filter(|step| !matches!(step.kind, StepKind::Share));
        let size = |frame: &FrameId| {
            let own = self.geometry(*frame);
            let rows: usize = own.loops.iter().map(|&id| self.len(id)).product();
            (rows.saturating_mul(self.len(own.list)), own.list != LoopId::UNIT, rows)
        };
        let mut frames = steps.map(|step| step.frame);
        frames
            .clone()
            .find(|&frame| program.frames[frame].is_product)
            .or_else(|| frames.by_ref().max_by_key(size))
            .unwrap_or_default()
    }

    /// Whether a loop has pieces for the tiles of one of some frames.
    pub(super) fn is_tiled(&self, id: LoopId, frames: &[FrameId]) -> bool {
        frames.iter().any(|&frame| self.geometry(frame).sides().contains(&id))
    }

    /// The loop of the main frame that is `place` from its innermost.
    fn inner(&self, place: usize) -> LoopId {
        self.geometry(self.outline.main)
            .loops
            .iter()
            .rev()
            .nth(place)
            .copied()
            .unwrap_or(LoopId::UNIT)
    }

    fn make_innermost(&mut self, id: LoopId) {
        self.geometries[self.outline.main.index()].loops.make_last(id);
    }

    pub(super) fn is_dense(&self, feed: &Feed, id: LoopId) -> bool {
        self.loops[id]
            .dims
            .last()
            .is_some_and(|&dim| feed.walk.stride(dim).abs() == 1 && !feed.looked_up.has(dim))
    }

    /// A loop of a frame along which some operand is dense, though it is not along `cols`.
    pub(super) fn crosswise(&self, frame: FrameId, cols: LoopId) -> Option<LoopId> {
        let is_near = |feed: &Feed| feed.stream.frame == frame || frame == self.outline.main;
        let moves = |feed: &&Feed| {
            feed.is_data()
                && is_near(feed)
                && self.step(feed, cols) != Some(0)
                && !self.is_dense(feed, cols)
        };
        self.feeds.iter().filter(moves).find_map(|feed| {
            self.geometry(frame).loops.iter().copied().find(|&id| self.is_dense(feed, id))
        })
    }

    /// Whether a frame's list is short, or is read in short runs as a window is.
    pub(super) fn has_short_list(&self, frame: FrameId) -> bool {
        let list = self.geometry(frame).list;
        let is_uneven =
            self.feeds_in(frame).any(|feed| feed.is_data() && self.step(feed, list).is_none());
        let run = self.loops[list]
            .dims
            .last()
            .filter(|_| is_uneven)
            .map_or(self.len(list), |dim| self.lens[dim.index()]);
        run < SHORT - 4
    }

    /// Lengthens the innermost loop with those outside it, while it is short. A longer one is
    /// lengthened too if that saves its short chunks, and only repeats what is then staged.
    fn lengthen_rows(&mut self) {
        while self.inner(1) != LoopId::UNIT {
            let (inner, outer) = (self.inner(0), self.inner(1));
            let (len, dim) = (self.len(inner), self.loops[inner].dims[0]);
            let repeats = |feed: &Feed| {
                let outer = self.loops[outer].dims[0];
                feed.picks.is_none()
                    && (feed.walk.stride(outer) == 0
                        || feed.walk.continues(outer, dim, self.lens[dim.index()]))
            };
            let only_repeats = len < 4 * CHUNK
                && len % CHUNK != 0
                && self.len(outer) >= CHUNK
                && self.feeds.iter().all(repeats);
            let looks_up_rows = |feed: &Feed| {
                feed.looked_up.meets(&self.loops[outer])
                    && !feed.looked_up.meets(&self.loops[inner])
            };
            if !only_repeats && len >= SHORT
                || self.feeds.iter().any(looks_up_rows)
                || !self.flatten(outer, inner)
            {
                break;
            }
        }
    }

    /// The loop that best fills a tile with the innermost one, and that one.
    fn rows_and_cols(&mut self) -> (LoopId, LoopId) {
        self.lengthen_rows();
        let (main, cols, next) = (self.outline.main, self.inner(0), self.inner(1));
        let others = self.geometry(main).loops.iter().copied().filter(|&id| id != cols);
        let longest = others
            .clone()
            .max_by_key(|&id| self.len(id))
            .filter(|_| self.len(next) * self.len(cols) < 4 * CHUNK);
        // Lookups along a row are made once for all the rows of a piece, if those have none.
        let is_looked_up =
            |id: LoopId| self.feeds.iter().any(|feed| feed.looked_up.meets(&self.loops[id]));
        let plain = others
            .filter(|&id| is_looked_up(cols) && !is_looked_up(id) && self.len(id) >= SHORT / 2)
            .max_by_key(|&id| self.len(id));
        (self.crosswise(main, cols).or(plain).or(longest).unwrap_or(next), cols)
    }

    fn shape_main(&mut self) {
        let main = self.outline.main;
        let Geometry { list, loops, .. } = *self.geometry(main);
        if let Some((rows, cols)) = self.choose_turning(main) {
            let geometry = &mut self.geometries[main.index()];
            (geometry.rows, geometry.cols, geometry.taps, self.outline.turns) =
                (rows, cols, list, true);
            return;
        }
        let crosswise = if list == LoopId::UNIT { None } else { self.crosswise(main, list) };
        let positions: usize = loops.iter().map(|&id| self.len(id)).product();
        let lanes = match crosswise {
            _ if list == LoopId::UNIT => Some(self.inner(0)),
            _ if !self.may_cross => None,
            Some(cols) if self.len(cols) >= SHORT => Some(cols),
            _ => (self.has_short_list(main) && positions >= SHORT).then(|| self.inner(0)),
        };
        self.make_innermost(lanes.or(crosswise).unwrap_or(self.inner(0)));
        let ((rows, cols), taps) = if lanes.is_some() {
            (self.rows_and_cols(), list)
        } else {
            self.lengthen_rows();
            ((self.inner(0), list), LoopId::UNIT)
        };
        let geometry = &mut self.geometries[main.index()];
        (geometry.rows, geometry.cols, geometry.taps) = (rows, cols, taps);
    }

    /// Whether a step of one frame reads a temp of the other.
    pub(super) fn reads_from(&self, reader: FrameId, writer: FrameId) -> bool {
        let program = self.request.program;
        program
            .steps_in(reader)
            .flat_map(|step| step.reads())
            .any(|temp| program.steps[program.temps[temp].step].frame == writer)
    }

    fn shape_follower(&mut self, frame: FrameId, earlier: &[FrameId]) {
        let (Geometry { list, loops, .. }, main) =
            (*self.geometry(frame), self.geometry(self.outline.main));
        let is_free =
            |id: LoopId| self.len(id) >= SHORT && (self.is_tiled(id, earlier) || !main.has(id));
        let densest = match self.feeds_in(frame).find(|feed| feed.is_output()) {
            Some(output) if list == LoopId::UNIT => {
                loops.iter().copied().find(|&id| self.is_dense(output, id))
            }
            _ => self.crosswise(frame, list),
        };
        let densest = densest.filter(|&id| is_free(id) && !self.outline.turns);
        let neighbours = earlier
            .iter()
            .filter(|&&other| self.reads_from(frame, other) || self.reads_from(other, frame));
        let tiled = neighbours
            .chain(earlier)
            .flat_map(|&other| [self.geometry(other).cols, self.geometry(other).rows]);
        let fresh = loops.iter().rev().copied().filter(|&id| !main.has(id));
        let mut ranked =
            densest.into_iter().chain(tiled).chain(fresh).filter(|id| loops.contains(id));
        let first = ranked.next().or(loops.last().copied()).unwrap_or(LoopId::UNIT);
        let second = ranked.find(|&id| id != first).unwrap_or(LoopId::UNIT);

        let laid_across = earlier.iter().map(|&other| self.geometry(other)).find_map(|other| {
            match other.sides().iter().position(|&id| id == list)? {
                2 if other.multiplying.is_some() => None,
                side => Some(side != 1),
            }
        });
        let is_across = self.may_cross
            && first != LoopId::UNIT
            && (densest.is_some()
                || laid_across
                    .unwrap_or_else(|| self.has_short_list(frame) && self.len(first) >= SHORT));
        let geometry = &mut self.geometries[frame.index()];
        (geometry.rows, geometry.cols, geometry.taps) = if list == LoopId::UNIT || is_across {
            (second, first, list)
        } else {
            (first, list, LoopId::UNIT)
        };
    }

    pub(super) fn choose_way(&self) -> Option<Way> {
        let (main, program) = (self.outline.main, self.request.program);
        let &Geometry { rows, cols, pieces, .. } = self.geometry(main);
        let output = self.feeds_in(main).find(|feed| feed.is_output()).filter(|_| {
            program.outputs() == 1 && program.lists.is_empty() && self.picks.is_empty()
        })?;
        let is_fixed = |feed: &&Feed| matches!(feed.lanes, Lanes::One | Lanes::Copies);
        let (mut moving, mut fixed) = (
            self.feeds_in(main).filter(|feed| !is_fixed(feed) && !feed.is_output()),
            self.feeds_in(main).filter(is_fixed),
        );
        let tables =
            if fixed.clone().any(|feed| self.moves(feed.id, rows)) { self.len(rows) } else { 1 };
        let is_shared = |feed: &Feed| {
            self.outline.kept.iter().all(|&id| {
                id == rows
                    || if feed.is_temp() {
                        !self.moves(feed.id, id)
                    } else {
                        self.step(feed, id) == Some(0)
                    }
            })
        };
        let input = moving.next().filter(|feed| {
            feed.is_data()
                && moving.next().is_none()
                && tables <= MAX_TABLES.min(pieces[0])
                && fixed.all(is_shared)
        });
        let elements = self.outline.kept.iter().map(|&id| self.len(id)).product();
        let row = if output.is_staged { 0 } else { self.loops[cols].piece };
        Some(Way::choose(
            input.map(|feed| (feed.id, feed.dtype, tables)),
            (output.id, output.dtype),
            elements,
            row,
        ))
    }

    /// Whether an extreme can be found among codes, with dense rows of which all or none are inside.
    pub(super) fn find_codes(&self) -> Option<OnCodes> {
        let [fold, map] = self.request.program.steps else { return None };
        let ([Fold { kind, terms: Some(terms), .. }], &[result, output], None) =
            (fold.folds(), map.streams, fold.only)
        else {
            return None;
        };
        let ([codes], [written], [from, to]) = (
            self.feeds_of(*terms),
            self.feeds_of(output),
            [fold, map].map(|step| self.geometry(step.frame)),
        ) else {
            return None;
        };
        let is_plain = |feed: &Feed| {
            matches!(feed.dtype, Dtype::U8 | Dtype::I8)
                && (!feed.is_staged || feed.stream.is_written)
                && feed.lanes == Lanes::Each
                && feed.looked_up == DimSet::default()
        };
        let suits = is_plain(codes)
            && is_plain(written)
            && !codes.bounded.meets(&self.loops[from.cols])
            && self.request.working_type == Dtype::F32
            && self.feeds_of(result)[0].is_temp()
            && self.request.operands.iter().all(|raw| !raw.may_alias)
            && (from.rows, from.cols, from.taps, LoopId::UNIT)
                == (to.rows, to.cols, from.list, to.list)
            && from.pieces[2] == self.len(from.list)
            && self
                .outline
                .kept
                .iter()
                .all(|&id| self.loops[id].piece <= from.piece(id).min(to.piece(id)));
        suits.then_some(OnCodes { kind: *kind, terms: *terms, result, output })
    }

    /// Whether a stream may differ from one position of a loop to the next.
    pub(super) fn moves(&self, stream: crate::words::program::StreamId, id: LoopId) -> bool {
        let program = self.request.program;
        match program.temp_of(stream).map(|temp| &program.temps[temp]) {
            Some(temp) => {
                let from = self.geometry(program.steps[temp.step].frame);
                from.loops.contains(&id) || temp.has_list && from.list == id
            }
            None => self.feeds_of(stream).iter().any(|feed| self.step(feed, id) != Some(0)),
        }
    }
}
