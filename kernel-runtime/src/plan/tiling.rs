//! Chooses the loops that the tiles of each frame run along. No result depends on the choice.
//!
//! The *main* frame, which has the most work, chooses first and orders the output loops. The others
//! take the loops that have blocks by then, and follow the layout of the intermediates that they read.

use super::array::Array;
use super::schedule::loop_of;
use super::{Schedule, Tiling};
use crate::read::nest::{InlineList, LoopId};
use crate::simd::CHUNK;
use crate::types::program::{FrameId, MAX_FRAMES, StepKind};

/// Fewer positions than this leave too many lanes of a chunk idle.
pub(super) const SHORT: usize = 16;

/// A shorter run of a list is faster across rows, since adding up the lanes of a chunk takes about as
/// long as so many terms do.
const SHORT_RUN: usize = 12;
/// A window whose lines have fewer taps than this would be staged line by line, along rows.
const LONG_WINDOW: usize = 2 * CHUNK;

pub(super) type Frames = InlineList<FrameId, MAX_FRAMES>;

impl Schedule<'_> {
    /// Sets each tiling but for its sizes, and gives the order in which the frames chose.
    pub(super) fn choose_tilings(&mut self) -> Frames {
        let program = self.request.program;
        for frame in program.frame_ids() {
            let list = program.frames[frame].list.map_or(LoopId::UNIT, loop_of);
            self.tilings[frame.index()] =
                Tiling { list, loops: self.loops_of(frame), ..Tiling::default() };
        }
        let main = self.main_frame();
        let mut order = Frames::default();
        self.outline.main = main;
        self.outline.transposes_lines = false;
        let rank = |frame: FrameId| {
            let ranks = program.steps_in(frame).map(|step| match step.kind {
                _ if frame == main => 0,
                // It seldom runs, and must not set the blocks of the others.
                _ if step.is_fallback => 3,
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
            let Tiling { rows, cols, taps, .. } = *self.tiling(frame);
            [rows, cols].into_iter().for_each(|id| self.tilings[frame.index()].loops.make_last(id));
            debug_assert!(taps == LoopId::UNIT || taps == self.tiling(frame).list);
        }
        self.outline.is_cut_anywhere = false;
        self.outline.is_cut_anywhere = self.arrays.iter().any(|array| {
            array.is_output()
                && array.strides.dtype.bits() == 4
                && self.expected_class(array).is_staged
        });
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
            let own = self.tiling(*frame);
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

    /// Whether a loop has blocks for the tiles of one of some frames.
    pub(super) fn is_tiled(&self, id: LoopId, frames: &[FrameId]) -> bool {
        frames.iter().any(|&frame| self.tiling(frame).sides().contains(&id))
    }

    /// The loop of the main frame that is `place` from its innermost.
    fn inner(&self, place: usize) -> LoopId {
        self.tiling(self.outline.main)
            .loops
            .iter()
            .rev()
            .nth(place)
            .copied()
            .unwrap_or(LoopId::UNIT)
    }

    /// Whether an array has borders along a loop. Tiles that run along such a loop are staged.
    pub(super) fn has_borders(&self, id: LoopId) -> bool {
        self.arrays.iter().any(|array| array.bordered.meets(&self.loops[id]))
    }

    fn make_innermost(&mut self, id: LoopId) {
        self.tilings[self.outline.main.index()].loops.make_last(id);
    }

    pub(super) fn is_dense(&self, array: &Array, id: LoopId) -> bool {
        self.loops[id]
            .dims
            .last()
            .is_some_and(|&dim| array.strides.stride(dim).abs() == 1 && !array.looked_up.has(dim))
    }

    /// A loop of a frame along which some operand is dense, though it is not along `cols`.
    pub(super) fn crosswise(&self, frame: FrameId, cols: LoopId) -> Option<LoopId> {
        let is_near = |array: &Array| array.stream.frame == frame || frame == self.outline.main;
        let moves = |array: &&Array| {
            array.is_data()
                && is_near(array)
                && self.step(array, cols) != Some(0)
                && !self.is_dense(array, cols)
        };
        self.arrays.iter().filter(moves).find_map(|array| {
            self.tiling(frame).loops.iter().copied().find(|&id| self.is_dense(array, id))
        })
    }

    /// Whether a frame's list is short, or is read in short runs as a window is.
    pub(super) fn has_short_list(&self, frame: FrameId) -> bool {
        let list = self.tiling(frame).list;
        let is_uneven =
            self.arrays_in(frame).any(|array| array.is_data() && self.step(array, list).is_none());
        let run = self.loops[list]
            .dims
            .last()
            .filter(|_| is_uneven)
            .map_or(self.len(list), |dim| self.lens[dim.index()]);
        // Neighbouring results of a window share their reads, and along rows each would need its own masks.
        let mut picks = self.arrays_in(frame).filter_map(|array| self.picks_of(array));
        let is_window = picks.any(|picks| picks.picking.is_window);
        run < if is_window && is_uneven { LONG_WINDOW } else { SHORT_RUN }
    }

    /// Lengthens the innermost loop with those outside it, while it is short. A longer one is
    /// lengthened too if that saves its short chunks, and only repeats what is then staged.
    fn lengthen_rows(&mut self) {
        while self.inner(1) != LoopId::UNIT {
            let (inner, outer) = (self.inner(0), self.inner(1));
            let (len, dim) = (self.len(inner), self.loops[inner].dims[0]);
            let repeats = |array: &Array| {
                let outer = self.loops[outer].dims[0];
                array.picks.is_none()
                    && (array.strides.stride(outer) == 0
                        || array.strides.continues(outer, dim, self.lens[dim.index()]))
            };
            let only_repeats = len < 4 * CHUNK
                && len % CHUNK != 0
                && self.len(outer) >= CHUNK
                && self.arrays.iter().all(repeats);
            let looks_up_rows = |array: &Array| {
                array.looked_up.meets(&self.loops[outer])
                    && !array.looked_up.meets(&self.loops[inner])
            };
            if !only_repeats && len >= SHORT
                || self.arrays.iter().any(looks_up_rows)
                || self.has_borders(inner)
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
        let others = self.tiling(main).loops.iter().copied().filter(|&id| id != cols);
        let longest = others
            .clone()
            .max_by_key(|&id| self.len(id))
            .filter(|_| self.len(next) * self.len(cols) < 4 * CHUNK);
        // Lookups along a row are made once for all the rows of a tile, if those have none.
        let is_looked_up =
            |id: LoopId| self.arrays.iter().any(|array| array.looked_up.meets(&self.loops[id]));
        let along_border = (others.clone())
            .filter(|&id| self.has_borders(next) && !self.has_borders(id))
            .max_by_key(|&id| self.len(id));
        let plain = others
            .filter(|&id| is_looked_up(cols) && !is_looked_up(id) && self.len(id) >= SHORT / 2)
            .max_by_key(|&id| self.len(id));
        (self.crosswise(main, cols).or(plain).or(along_border).or(longest).unwrap_or(next), cols)
    }

    fn shape_main(&mut self) {
        let main = self.outline.main;
        let Tiling { list, loops, .. } = *self.tiling(main);
        if let Some((rows, cols)) = self.choose_transposed_lines(main) {
            let tiling = &mut self.tilings[main.index()];
            (tiling.rows, tiling.cols, tiling.taps, self.outline.transposes_lines) =
                (rows, cols, list, true);
            return;
        }
        let crosswise = if list == LoopId::UNIT { None } else { self.crosswise(main, list) };
        let positions: usize = loops.iter().map(|&id| self.len(id)).product();
        let lanes = match crosswise {
            _ if list == LoopId::UNIT => Some(self.inner(0)),
            _ if !self.is_roomy => None,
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
        let tiling = &mut self.tilings[main.index()];
        (tiling.rows, tiling.cols, tiling.taps) = (rows, cols, taps);
    }

    /// Whether a step of one frame reads an intermediate of the other.
    pub(super) fn reads_from(&self, reader: FrameId, writer: FrameId) -> bool {
        let program = self.request.program;
        program.steps_in(reader).flat_map(|step| step.reads()).any(|intermediate| {
            program.steps[program.intermediates[intermediate].step].frame == writer
        })
    }

    fn shape_follower(&mut self, frame: FrameId, earlier: &[FrameId]) {
        let (Tiling { list, loops, .. }, main) =
            (*self.tiling(frame), self.tiling(self.outline.main));
        let is_free =
            |id: LoopId| self.len(id) >= SHORT && (self.is_tiled(id, earlier) || !main.has(id));
        let densest = match self.arrays_in(frame).find(|array| array.is_output()) {
            Some(output) if list == LoopId::UNIT => {
                loops.iter().copied().find(|&id| self.is_dense(output, id))
            }
            _ => self.crosswise(frame, list),
        };
        let densest = densest.filter(|&id| is_free(id) && !self.outline.transposes_lines);
        let neighbours = earlier
            .iter()
            .filter(|&&other| self.reads_from(frame, other) || self.reads_from(other, frame));
        let tiled = neighbours
            .chain(earlier)
            .flat_map(|&other| [self.tiling(other).cols, self.tiling(other).rows]);
        let fresh = loops.iter().rev().copied().filter(|&id| !main.has(id));
        let mut ranked =
            densest.into_iter().chain(tiled).chain(fresh).filter(|id| loops.contains(id));
        let first = ranked.next().or(loops.last().copied()).unwrap_or(LoopId::UNIT);
        let second = ranked.find(|&id| id != first).unwrap_or(LoopId::UNIT);

        let laid_across = earlier.iter().map(|&other| self.tiling(other)).find_map(|other| {
            match other.sides().iter().position(|&id| id == list)? {
                2 if other.multiplying.is_some() => None,
                side => Some(side != 1),
            }
        });
        let is_across = self.is_roomy
            && first != LoopId::UNIT
            && (densest.is_some()
                || laid_across
                    .unwrap_or_else(|| self.has_short_list(frame) && self.len(first) >= SHORT));
        let tiling = &mut self.tilings[frame.index()];
        (tiling.rows, tiling.cols, tiling.taps) = if list == LoopId::UNIT || is_across {
            (second, first, list)
        } else {
            (first, list, LoopId::UNIT)
        };
    }
}
