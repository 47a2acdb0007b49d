//! Chooses the loops that the tiles of each frame run along. No result depends on the choice.
//!
//! The *main* frame is the first product, or else the frame with the most positions. It chooses
//! first and orders the output loops. The other frames are *followers*: they take the loops that
//! have blocks by then, and follow the layout of the intermediates that they read. A frame with a
//! `dot` is left to [`product`](super::product).

use super::array::Array;
use super::budgets::REUSED_ELEMENTS;
use super::schedule::{TileAxis, loop_of};
use super::transposed::TransposedTile;
use super::{Schedule, Tiling};
use crate::read::nest::{DimSet, InlineList, LoopId};
use crate::simd::CHUNK;
use crate::types::program::{FrameId, IntermediateId, MAX_FRAMES, Step, StepKind};
use crate::types::scratch::{IS_SMALL, LINE};

/// The fewest positions in a loop that is worth the lanes. With fewer, over half of a chunk is
/// idle.
const LEAST_LANES: usize = CHUNK / 2;
/// The fewest neighbouring terms that are worth reducing along rows. That ends by adding up the
/// lanes of a chunk, which as a rule of thumb takes as long as 12 terms do across rows.
const LEAST_TERMS_ALONG: usize = 12;
/// The same where staging costs little more across rows. Either the list is strided, or several steps or results
/// share one transposed copy. On a Zen 3, a `layer_norm` breaks even at 24 terms and a softmax at 40.
const LEAST_STAGED_TERMS_ALONG: usize = 28;
/// The same limit for a line of a window. It is higher, by a rule of thumb, since along rows each
/// line of the window would be staged separately. It also holds for a filter that slides along a dense signal.
const LEAST_WINDOW_TAPS_ALONG: usize = 2 * CHUNK;
/// The fewest elements that repay the fixed costs of a row or a tile, which are a call and a masked
/// last chunk. Four chunks is a rule of thumb.
const LEAST_ELEMENTS: usize = 4 * CHUNK;
/// The same for a tile that is staged.
const LEAST_STAGED_ELEMENTS: usize = 4 * LEAST_ELEMENTS;
/// The fewest terms in a tile whose results a later step reduces. That step then has a tile for each, with one result.
const LEAST_TERMS_IN_TILE: usize = 16 * LEAST_ELEMENTS;
/// The most terms that are staged again for each of some results, as the channels of a pixel are for a colour matrix.
const MOST_REPEATED_TERMS: usize = 4;
/// The fewest rows that repay sharing one set of lookups among them. It is a rule of thumb.
const LEAST_ROWS_PER_LOOKUP: usize = 8;

/// A loop whose elements are closer than this touches nearly every cache line in order, which the prefetcher follows.
const FAR_BYTES: usize = 2 * LINE;

/// The most values of a frame that are computed before any block: half of the first-level cache.
const MOST_PRECOMPUTED: usize = REUSED_ELEMENTS;

/// The order in which frames choose. An earlier frame sets the blocks that later ones must take.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    Main,
    ProductOrReduction,
    WritesOutputs,
    /// The frame only computes values for others, or is a fallback, which seldom runs.
    ServesOthers,
}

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
        self.outline.main = self.main_frame();
        self.outline.transposes_lines = false;

        let order = self.frames_by_priority();
        for (place, &frame) in order.iter().enumerate() {
            let earlier = &order[..place];
            match self.request.products.filter(|_| program.frames[frame].is_product) {
                Some((planner, _)) => (planner.shape)(self, frame, earlier),
                None if place == 0 => self.shape_main(),
                None if self.is_worth_precomputing(frame) => self.shape_precomputed(frame),
                None => self.shape_follower(frame, earlier),
            }
            let tiling = &mut self.tilings[frame.index()];
            tiling.loops.make_last(tiling.rows);
            tiling.loops.make_last(tiling.cols);
            debug_assert!(tiling.taps == LoopId::UNIT || tiling.taps == tiling.list);
        }

        // `expected_class` reads this flag, and must not see the value from an earlier attempt.
        self.outline.is_cut_anywhere = false;
        self.outline.is_cut_anywhere = self.arrays.iter().any(|array| {
            array.is_output()
                && array.strides.dtype.bits() == 4
                && self.expected_class(array).is_staged
        });
        order
    }

    /// All the frames, sorted by [`Priority`]. Frames of equal priority stay in the program's
    /// order.
    fn frames_by_priority(&self) -> Frames {
        let program = self.request.program;
        let priority = |frame: FrameId| {
            let of_steps = program.steps_in(frame).map(|step| match step.kind {
                _ if frame == self.outline.main => Priority::Main,
                _ if step.is_fallback => Priority::ServesOthers,
                StepKind::Product(_) | StepKind::Fold(_) => Priority::ProductOrReduction,
                StepKind::Map => Priority::WritesOutputs,
                StepKind::Share => Priority::ServesOthers,
            });
            of_steps.min().unwrap_or(Priority::ServesOthers)
        };
        let mut order = Frames::default();
        for frame in program.frame_ids() {
            let ahead = order.iter().take_while(|&&other| priority(other) <= priority(frame));
            order.insert(ahead.count(), frame);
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
        // Among frames with as many positions, one with a list wins, and then one with more
        // results.
        let work = |&frame: &FrameId| {
            let tiling = self.tiling(frame);
            let results = self.count_results(frame);
            (results.saturating_mul(self.len(tiling.list)), tiling.list != LoopId::UNIT, results)
        };
        let frames = steps.map(|step| step.frame);
        let product = frames.clone().find(|&frame| program.frames[frame].is_product);
        product.or_else(|| frames.max_by_key(work)).unwrap_or_default()
    }

    /// The number of positions of a frame, not counting those of its list.
    fn count_results(&self, frame: FrameId) -> usize {
        self.tiling(frame).loops.iter().map(|&id| self.len(id)).product()
    }

    /// Whether the tiles of any of these frames run along a loop, which therefore has blocks.
    pub(super) fn is_tiled(&self, id: LoopId, frames: &[FrameId]) -> bool {
        let mut tilings = frames.iter().map(|&frame| self.tiling(frame));
        tilings.any(|tiling| !tiling.is_precomputed && tiling.sides().contains(&id))
    }

    /// The main frame's innermost loop, or the unit loop if it has none.
    fn innermost(&self) -> LoopId {
        self.tiling(self.outline.main).loops.last().copied().unwrap_or(LoopId::UNIT)
    }

    /// The main frame's loop just outside the innermost, or the unit loop if it has none.
    fn second_innermost(&self) -> LoopId {
        let loops = &self.tiling(self.outline.main).loops;
        loops.iter().rev().nth(1).copied().unwrap_or(LoopId::UNIT)
    }

    /// Whether an array has borders along a loop. Tiles that run along such a loop are staged.
    #[inline(never)]
    pub(super) fn has_borders(&self, id: LoopId) -> bool {
        self.arrays.iter().any(|array| array.bordered.meets(&self.loops[id]))
    }

    fn make_innermost(&mut self, id: LoopId) {
        self.tilings[self.outline.main.index()].loops.make_last(id);
    }

    /// Whether neighbouring positions of a loop are neighbouring elements of an array.
    #[inline(never)]
    pub(super) fn is_dense(&self, array: &Array, id: LoopId) -> bool {
        self.loops[id]
            .dims
            .last()
            .is_some_and(|&dim| array.strides.stride(dim).abs() == 1 && !array.looked_up.has(dim))
    }

    /// A loop of a frame along which some operand is dense, though that operand is strided along
    /// `cols`. A tile of this loop and `cols` is transposed, and reads whole cache lines.
    ///
    /// Failing that, it is a loop along which the operand's elements are near, if they are far along `cols`.
    /// The groups of a `group_norm` with channels last are such a loop.
    #[inline(never)]
    pub(super) fn transposed_loop(&self, frame: FrameId, cols: LoopId) -> Option<LoopId> {
        let is_relevant = |array: &Array| array.stream.frame == frame || frame == self.outline.main;
        let is_strided = |array: &&Array| {
            array.is_data()
                && is_relevant(array)
                && self.step(array, cols) != Some(0)
                && !self.is_dense(array, cols)
        };
        self.arrays.iter().filter(is_strided).find_map(|array| {
            let mut loops = self.tiling(frame).loops.iter().copied();
            let dense = loops.clone().find(|&id| self.is_dense(array, id));
            let is_far = self.bytes_apart(array, cols) >= FAR_BYTES;
            let is_near = |&id: &LoopId| (1..FAR_BYTES).contains(&self.bytes_apart(array, id));
            dense.or_else(|| loops.find(is_near).filter(|_| is_far))
        })
    }

    /// The bytes between an array's elements at neighbouring positions of a loop, or 0 if they are looked up.
    fn bytes_apart(&self, array: &Array, id: LoopId) -> usize {
        let dim = self.loops[id].dims.last().filter(|&&dim| !array.looked_up.has(dim));
        dim.map_or(0, |&dim| array.strides.dtype.byte_of(array.strides.stride(dim)).unsigned_abs())
    }

    /// The steps of a frame that always run.
    #[inline(never)]
    pub(super) fn passes_over_list(&self, frame: FrameId) -> usize {
        self.request.program.steps_in(frame).filter(|step| step.guard.is_none()).count()
    }

    /// Whether a frame's list is short, or is read in short runs as a window is.
    #[inline(never)]
    pub(super) fn has_short_list(&self, frame: FrameId) -> bool {
        let list = self.tiling(frame).list;
        // A window that is as wide as its image steps evenly, but each of its lines has its own masks.
        let has_masked_lines = |array: &Array| {
            self.loops[list].dims.iter().filter(|&&dim| array.bounded.has(dim)).count() > 1
        };
        let is_uneven = self.arrays_in(frame).any(|array| {
            array.is_data() && (self.step(array, list).is_none() || has_masked_lines(array))
        });
        let run = self.loops[list]
            .dims
            .last()
            .filter(|_| is_uneven)
            .map_or(self.len(list), |dim| self.lens[dim.index()]);
        // Across rows, neighbouring results of a window share their reads and their masks.
        let innermost = self.tiling(frame).loops.last().copied().unwrap_or(LoopId::UNIT);
        let is_better_across = |array: &Array| {
            let is_signal =
                self.is_dense(array, innermost) && self.len(innermost) >= LEAST_ELEMENTS;
            self.picks_of(array).is_some_and(|picks| picks.picking.is_window)
                && (is_uneven || is_signal)
        };
        let has_such_window = self.arrays_in(frame).any(is_better_across);
        if has_such_window {
            return run < LEAST_WINDOW_TAPS_ALONG;
        }
        let shares_staging = || {
            self.passes_over_list(frame) > 1
                || self.transposed_loop(frame, list).is_some()
                || run <= LEAST_LANES && self.are_terms_shared(frame)
        };
        run < LEAST_TERMS_ALONG || !IS_SMALL && run < LEAST_STAGED_TERMS_ALONG && shares_staging()
    }

    /// Flattens outer loops into the main frame's innermost loop, for as long as that helps.
    fn lengthen_innermost(&mut self) {
        while self.second_innermost() != LoopId::UNIT {
            let inner = self.innermost();
            let outer = self.second_innermost();
            if !self.is_worth_flattening(outer, inner) || !self.flatten(outer, inner) {
                break;
            }
        }
    }

    /// A longer loop that is better than flattening the main frame's innermost, if that is short. There are two cases:
    ///
    /// - The innermost is the list of a later step, which cannot be flattened with the outputs.
    /// - An operand lacks the innermost, so flattening would stage its terms again for each position of that.
    fn longer_than_innermost(&self, is_along: bool) -> Option<LoopId> {
        let (main, inner) = (self.outline.main, self.innermost());
        let &Tiling { list, loops, .. } = self.tiling(main);
        let is_later_list = !self.outline.output_loops.contains(&inner);
        let makes_small_tile = is_along
            && is_later_list
            && self.len(inner).saturating_mul(self.len(list)) < LEAST_TERMS_IN_TILE;
        if IS_SMALL || list == LoopId::UNIT || self.len(inner) >= LEAST_LANES && !makes_small_tile {
            return None;
        }
        let repeats_terms = |id| {
            let mut terms = self.arrays_in(main).filter(|array| self.moves(array.id, list));
            self.len(list) > MOST_REPEATED_TERMS
                && terms.any(|array| self.moves(array.id, id) && !self.moves(array.id, inner))
        };
        let least_len = if is_later_list { LEAST_LANES } else { CHUNK };
        let suits =
            |&id: &LoopId| self.len(id) >= least_len && (is_later_list || repeats_terms(id));
        loops.iter().copied().filter(suits).max_by_key(|&id| self.len(id))
    }

    /// Whether each operand that has a frame's list is read for many results, as the points of a distance matrix are.
    fn are_terms_shared(&self, frame: FrameId) -> bool {
        let Tiling { list, loops, .. } = self.tiling(frame);
        let is_shared =
            |array: &Array| loops.iter().any(|&id| self.len(id) > 1 && !self.moves(array.id, id));
        self.arrays_in(frame)
            .filter(|array| array.is_data() && self.moves(array.id, *list))
            .all(is_shared)
    }

    /// Whether two loops fill the lanes better as one, although some arrays must then be staged.
    fn is_worth_flattening(&self, outer: LoopId, inner: LoopId) -> bool {
        let len = self.len(inner);
        // An array that only repeats, as a bias does, is staged once for the whole call. That is
        // cheap enough to pay for no more than saving the masked chunk at the end of each row.
        let repeats_or_continues = |array: &Array| {
            let outer_dim = self.loops[outer].dims[0];
            let inner_dim = self.loops[inner].dims[0];
            // A stencil then has masks only at the ends of its lines. A reduction joins such rows in its tile instead.
            let is_stencil = !IS_SMALL
                && self.tiling(self.outline.main).list == LoopId::UNIT
                && array.looked_up == DimSet::default()
                && !array.has_borders()
                && !array.bounded.has(inner_dim);
            (array.picks.is_none() || is_stencil)
                && (array.strides.stride(outer_dim) == 0
                    || array.strides.continues(outer_dim, inner_dim, self.lens[inner_dim.index()]))
        };
        let saves_masked_chunks = len < LEAST_ELEMENTS
            && !len.is_multiple_of(CHUNK)
            && self.len(outer) >= CHUNK
            && self.arrays.iter().all(repeats_or_continues);
        // Flattening would replace a lookup for each row by one for each element.
        let looks_up_rows = |array: &Array| {
            array.looked_up.meets(&self.loops[outer]) && !array.looked_up.meets(&self.loops[inner])
        };
        // Positions from data take as long to start on as a short row of them takes to follow.
        let is_scattered = |array: &Array| {
            let mut lookups =
                self.picks_of(array).into_iter().flat_map(|picks| picks.picking.lookups.iter());
            lookups
                .any(|lookup| [outer, inner].iter().all(|&id| lookup.dims.meets(&self.loops[id])))
        };
        let saves_starts =
            !IS_SMALL && len < LEAST_ELEMENTS && self.arrays.iter().any(is_scattered);
        (len < LEAST_LANES || saves_masked_chunks || saves_starts)
            && (len < LEAST_LANES / 2 && self.request.program.copy_of.is_none()
                || !self.arrays.iter().any(looks_up_rows))
            && !self.has_borders(inner)
    }

    /// The loop for the rows of the main frame, if its innermost loop is the columns.
    fn choose_main_rows(&self) -> LoopId {
        let main = self.outline.main;
        let cols = self.innermost();
        let next = self.second_innermost();
        let longest = |suits: &dyn Fn(LoopId) -> bool| {
            let others = self.tiling(main).loops.iter().copied().filter(|&id| id != cols);
            others.filter(|&id| suits(id)).max_by_key(|&id| self.len(id))
        };
        let is_looked_up =
            |id: LoopId| self.arrays.iter().any(|array| array.looked_up.meets(&self.loops[id]));

        // Lookups along the columns serve all the rows of a tile, if the rows have none.
        let sharing_lookups = longest(&|id| {
            is_looked_up(cols) && !is_looked_up(id) && self.len(id) >= LEAST_ROWS_PER_LOOKUP
        });
        // A tile whose rows cross a border would be staged. Unless another loop is as long, regions avoid that better.
        let avoiding_borders = longest(&|id| {
            self.has_borders(next) && !self.has_borders(id) && self.len(id) >= self.len(next)
        });
        // Flattened columns are staged, which takes several times as long to start.
        let is_flattened = self.loops[cols].dims.len() > 1;
        let least_elements = if is_flattened { LEAST_STAGED_ELEMENTS } else { LEAST_ELEMENTS };
        let filling_small_tile = longest(&|_| self.len(next) * self.len(cols) < least_elements);
        // Padded lines share their halo only if the rows run from line to line.
        let list = self.tiling(main).list;
        let sharing_lines = longest(&|id| {
            !IS_SMALL
                && self.arrays_in(main).any(|array| {
                    self.padded_lines_for(array, [id, cols, list])
                        .is_some_and(|lines| lines.halo_lines != 0)
                })
        });
        self.transposed_loop(main, cols)
            .or(sharing_lines)
            .or(sharing_lookups)
            .or(avoiding_borders)
            .or(filling_small_tile)
            .unwrap_or(next)
    }

    pub(super) fn set_tile_loops(
        &mut self,
        frame: FrameId,
        rows: LoopId,
        cols: LoopId,
        taps: LoopId,
    ) {
        let tiling = &mut self.tilings[frame.index()];
        tiling.rows = rows;
        tiling.cols = cols;
        tiling.taps = taps;
    }

    /// Chooses the loops of the main frame's tiles, if that frame is a map or a reduction.
    fn shape_main(&mut self) {
        let main = self.outline.main;
        let list = self.tiling(main).list;
        if let Some(TransposedTile { rows, cols }) = self.choose_transposed_lines(main) {
            self.set_tile_loops(main, rows, cols, list);
            self.outline.transposes_lines = true;
            return;
        }
        let transposed = if list == LoopId::UNIT { None } else { self.transposed_loop(main, list) };
        let lanes = self.choose_main_lanes(transposed);
        self.make_innermost(lanes.or(transposed).unwrap_or(self.innermost()));
        let has_dense_lanes = lanes.is_some() && lanes == transposed;
        match self.longer_than_innermost(lanes.is_none()).filter(|_| !has_dense_lanes) {
            Some(longer) => self.make_innermost(longer),
            None => self.lengthen_innermost(),
        }
        if lanes.is_some() {
            self.set_tile_loops(main, self.choose_main_rows(), self.innermost(), list);
        } else {
            self.set_tile_loops(main, self.innermost(), list, LoopId::UNIT);
        }
    }

    /// The loop over the main frame's results that gets the lanes, or `None` if its list gets them.
    ///
    /// `transposed` is a loop along which an operand is dense, though it is strided along the list.
    fn choose_main_lanes(&self, transposed: Option<LoopId>) -> Option<LoopId> {
        let main = self.outline.main;
        if self.tiling(main).list == LoopId::UNIT {
            return Some(self.innermost());
        }
        if !self.is_roomy {
            return None;
        }
        transposed.filter(|&id| self.len(id) >= LEAST_LANES).or_else(|| {
            let is_across = self.has_short_list(main) && self.count_results(main) >= LEAST_LANES;
            is_across.then(|| self.innermost())
        })
    }

    /// Whether a step of one frame reads an intermediate of the other.
    pub(super) fn reads_from(&self, reader: FrameId, writer: FrameId) -> bool {
        let program = self.request.program;
        program.steps_in(reader).flat_map(|step| step.reads()).any(|intermediate| {
            program.steps[program.intermediates[intermediate].step].frame == writer
        })
    }

    /// Whether a frame only computes a few values for others, from no results of theirs.
    ///
    /// The divisors of an average pool are such values. Otherwise each line of the image would start
    /// a few tiny tiles for its own, which takes as long as a short line does.
    fn is_worth_precomputing(&self, frame: FrameId) -> bool {
        let program = self.request.program;
        let is_shared = |step: &Step| {
            let frame_of = |id: IntermediateId| program.steps[program.intermediates[id].step].frame;
            matches!(step.kind, StepKind::Share)
                && program.runs_for_each_block(step)
                && step
                    .reads()
                    .map(frame_of)
                    .all(|of| of == frame || self.is_worth_precomputing(of))
        };
        let has_room = |(&cols, others): (&LoopId, &[LoopId])| {
            let row_len = self.len(cols).next_multiple_of(CHUNK);
            let values = others.iter().fold(row_len, |len, &id| len.saturating_mul(self.len(id)));
            self.is_roomy && values <= MOST_PRECOMPUTED
        };
        !IS_SMALL
            && self.tiling(frame).loops.split_last().is_none_or(has_room)
            && program.steps_in(frame).all(is_shared)
    }

    fn shape_precomputed(&mut self, frame: FrameId) {
        let loops = self.tiling(frame).loops;
        let [cols, rows] =
            [0, 1].map(|nth| loops.iter().rev().nth(nth).copied().unwrap_or_default());
        self.set_tile_loops(frame, rows, cols, LoopId::UNIT);
        self.tilings[frame.index()].is_precomputed = true;
    }

    /// Chooses the loops of the tiles of a map or a reduction, after the `earlier` frames have
    /// chosen.
    fn shape_follower(&mut self, frame: FrameId, earlier: &[FrameId]) {
        let list = self.tiling(frame).list;
        let dense = self.dense_loop_of_follower(frame, earlier);
        let (best, second_best) = self.best_loops_of_follower(frame, earlier, dense);

        let prefers_across = || {
            let by_length = || self.has_short_list(frame) && self.len(best) >= LEAST_LANES;
            dense.is_some() || self.is_list_laid_across(list, earlier).unwrap_or_else(by_length)
        };
        let is_across = self.is_roomy && best != LoopId::UNIT && prefers_across();
        if list == LoopId::UNIT || is_across {
            self.set_tile_loops(frame, second_best, best, list);
        } else {
            self.set_tile_loops(frame, best, list, LoopId::UNIT);
        }
    }

    /// The loop whose lanes would reach a follower's operands in place, if the follower may take
    /// it.
    fn dense_loop_of_follower(&self, frame: FrameId, earlier: &[FrameId]) -> Option<LoopId> {
        let Tiling { list, loops, .. } = self.tiling(frame);
        let dense = match self.arrays_in(frame).find(|array| array.is_output()) {
            Some(output) if *list == LoopId::UNIT => {
                loops.iter().copied().find(|&id| self.is_dense(output, id))
            }
            _ => self.transposed_loop(frame, *list),
        }?;
        // A loop that the main frame has but does not tile goes one position at a time.
        let has_blocks =
            self.is_tiled(dense, earlier) || !self.tiling(self.outline.main).has(dense);
        let suits = has_blocks && self.len(dense) >= LEAST_LANES && !self.outline.transposes_lines;
        suits.then_some(dense)
    }

    /// The best loop for a follower's tiles, and the second best.
    ///
    /// After `dense` come the tile loops of the frames that it shares an intermediate with, so that
    /// the buffer needs no transpose. Then come those of any earlier frame, and last the loops that
    /// the main frame lacks, whose blocks are still open.
    fn best_loops_of_follower(
        &self,
        frame: FrameId,
        earlier: &[FrameId],
        dense: Option<LoopId>,
    ) -> (LoopId, LoopId) {
        let loops = &self.tiling(frame).loops;
        let main = self.tiling(self.outline.main);
        let neighbours = earlier
            .iter()
            .filter(|&&other| self.reads_from(frame, other) || self.reads_from(other, frame));
        let tiled = neighbours
            .chain(earlier)
            .filter(|&&other| !self.tiling(other).is_precomputed)
            .flat_map(|&other| [self.tiling(other).cols, self.tiling(other).rows]);
        let open = loops.iter().rev().copied().filter(|&id| !main.has(id));
        let mut ranked = dense.into_iter().chain(tiled).chain(open).filter(|id| loops.contains(id));
        let best = ranked.next().or(loops.last().copied()).unwrap_or(LoopId::UNIT);
        let second_best = ranked.find(|&id| id != best).unwrap_or(LoopId::UNIT);
        (best, second_best)
    }

    /// Whether the first earlier frame that runs over a list has its lanes along some other loop. It is
    /// `None` if no such frame has laid the list out.
    fn is_list_laid_across(&self, list: LoopId, earlier: &[FrameId]) -> Option<bool> {
        earlier.iter().find_map(|&other| {
            let tiling = self.tiling(other);
            let Some(axis) = tiling.axis_of(list) else {
                // A product that takes the list a position at a time leaves a whole tile for each.
                return (tiling.has_microkernel() && tiling.has(list)).then_some(true);
            };
            match axis {
                // The results of a product have no `k`, so they say nothing of its layout.
                TileAxis::Taps if tiling.multiplying.is_some() => None,
                TileAxis::Rows | TileAxis::Taps => Some(true),
                TileAxis::Cols => Some(false),
            }
        })
    }
}
