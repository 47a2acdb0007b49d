//! One thread's way through a plan.
//!
//! It takes the kept loops a piece at a time. A step runs when its temps are needed for the present
//! pieces and do not hold them, so short rows are read from memory once, and a long one once for
//! each step.

use super::Call;
use super::codes::Ranked;
use super::feeding::{FeedState, PickState};
use super::shelves::ShelfState;
use super::way::Shortcut;
use crate::dot;
use crate::plan::{Geometry, Plan, Request, Way};
use crate::read::Stretch;
use crate::read::nest::{LoopId, MAX_DIMS};
use crate::simd::CHUNK;
use crate::tile::{Port, Tile};
use crate::words::exact::Scope;
use crate::words::order::{RUN, Tap, write_taps};
use crate::words::program::{Program, StepKind};
use crate::words::scratch::{Buffer, LINE, Scratch, WORD, with_scratch};
use arrayvec::ArrayVec;

/// A loop, and where a thread's share of it starts and ends.
pub(super) type Part = Option<(LoopId, usize, usize)>;

/// The start and the length of some positions of a loop.
pub(super) type Piece = (usize, usize);

/// Its methods are sound because a [`Call`] that is run has live operands, which fit the plan.
pub(super) struct Runner<'a> {
    pub(super) call: &'a Call<'a>,
    pub(super) program: &'static Program,
    pub(super) plan: &'a Plan<'a>,
    pub(super) scratch: Buffer<'a>,
    pub(super) scope: Option<&'a Scope<'a>>,
    /// One for each stream.
    pub(super) ports: &'a mut [Port],
    pub(super) feeds: &'a mut [FeedState],
    pub(super) picks: &'a mut [PickState],
    pub(super) sides: &'a mut [[dot::Held; 2]],
    pub(super) shelves: &'a mut [ShelfState],
    /// For each shelf, the piece of each loop that it holds.
    pub(super) held: &'a mut [Piece],
    /// The present piece of each loop.
    pub(super) pieces: &'a mut [Piece],
    /// The position of their starts along each dim.
    pub(super) digits: &'a mut [usize],
    /// The order of the last run that was folded across rows, and its length.
    taps: (&'a mut [Tap], usize),
    may_overlap: bool,
    /// Whether it runs the steps in turn. Each temp then starts at the present pieces.
    pub(super) is_straight: bool,
    shortcut: Shortcut,
}

impl Runner<'_> {
    /// The most scratch that a runner takes beside that of its plan.
    pub(super) fn own_bytes(request: &Request<'_>, feeds: usize, picks: usize) -> usize {
        let (program, loops) = (request.program, request.count_loops());
        let shelves = if program.temps.is_empty() { 0 } else { 2 * program.steps.len() };
        LINE + 9 * WORD
            + program.streams.len() * size_of::<Port>()
            + feeds * size_of::<FeedState>()
            + picks * size_of::<PickState>()
            + request.products.map_or(0, |_| program.dots().count() * size_of::<[dot::Held; 2]>())
            + shelves * size_of::<ShelfState>()
            + (1 + shelves) * loops * size_of::<Piece>()
            + size_of::<[usize; MAX_DIMS]>()
            + if program.frames.iter().any(|frame| frame.list.is_some() && !frame.is_product) {
                size_of::<[Tap; RUN]>()
            } else {
                0
            }
    }

    /// Calls `work` with a runner at the first piece. One without buffers can only move bits.
    pub(super) fn with(
        call: &Call<'_>,
        plan: &Plan<'_>,
        has_buffers: bool,
        work: &mut dyn FnMut(&mut Runner<'_>),
    ) {
        let (program, bytes) =
            (call.request.program, if has_buffers { plan.outline.scratch } else { 0 });
        let scope = (!plan.picks.is_empty()).then(|| call.scope(plan.binding));
        let mut run = |mut scratch: Scratch<'_>| {
            let mut pieces = scratch.list(plan.nest.loops.len());
            plan.nest.loops.iter().for_each(|own| _ = pieces.push((0, own.len.min(1))));
            let taps = program
                .frame_ids()
                .map(|frame| plan.geometry(frame))
                .any(|own| own.taps != LoopId::UNIT && own.multiplying.is_none());
            let mut runner = Runner {
                call,
                program,
                plan,
                scratch: scratch.buffer(bytes),
                scope: scope.as_ref(),
                ports: scratch.array(program.streams.len(), Port::UNUSED),
                feeds: scratch.array(plan.feeds.len(), FeedState::NEW),
                picks: scratch.array(plan.picks.len(), PickState::default()),
                sides: scratch.array(plan.products.len(), Default::default()),
                shelves: scratch.array(plan.shelves.len(), ShelfState::default()),
                held: scratch.array(plan.shelves.len() * plan.nest.loops.len(), (0, 0)),
                pieces: pieces.finish(),
                digits: scratch.array(plan.nest.lens.len(), 0),
                taps: (scratch.array(if taps { RUN } else { 0 }, Tap::default()), 0),
                may_overlap: call.request.operands.iter().all(|raw| !raw.may_alias),
                is_straight: false,
                shortcut: Shortcut::new(call.cpu, plan.outline.way),
            };
            runner.find_origins();
            if has_buffers {
                runner.connect_ports();
            }
            work(&mut runner);
        };
        match call.scratch {
            // SAFETY: such a call has no pool, and so one runner at a time.
            Some(own) => run(unsafe { Scratch::new(own) }),
            None => with_scratch(
                bytes + Self::own_bytes(&call.request, plan.feeds.len(), plan.picks.len()),
                &mut run,
            ),
        }
    }

    /// The present piece of a loop.
    #[inline]
    pub(super) fn piece(&self, id: LoopId) -> Stretch {
        Stretch::new(id, self.pieces[id.index()].0, self.pieces[id.index()].1)
    }

    #[inline]
    pub(super) fn move_to(&mut self, id: LoopId, (start, len): Piece) {
        assert!(start + len <= self.plan.nest.loops[id].len);
        if core::mem::replace(&mut self.pieces[id.index()], (start, len)).0 != start {
            self.plan
                .nest
                .digits(id, start)
                .for_each(|(dim, digit)| self.digits[dim.index()] = digit);
        }
    }

    /// Cuts the present piece of a loop into some whose length `most` limits, given their start, and
    /// calls `work` at each.
    #[inline]
    pub(super) fn each_piece(
        &mut self,
        id: LoopId,
        most: impl Fn(usize) -> usize,
        mut work: impl FnMut(&mut Self),
    ) {
        let whole @ (mut start, len) = self.pieces[id.index()];
        while start < whole.0 + len {
            let len = most(start).min(whole.0 + len - start);
            self.move_to(id, (start, len));
            work(self);
            start += len;
        }
        self.move_to(id, whole);
    }

    /// Cuts the present pieces of some loops of a frame into its tiles, and calls `work` at each.
    #[inline]
    pub(super) fn each_tile(
        &mut self,
        geometry: &Geometry,
        loops: &[LoopId],
        work: &mut dyn FnMut(&mut Self),
    ) {
        match loops.iter().position(|&id| self.pieces[id.index()].1 > geometry.piece(id)) {
            None => work(self),
            Some(place) => self.cut_tiles(geometry, &loops[place..], work),
        }
    }

    fn cut_tiles(
        &mut self,
        geometry: &Geometry,
        loops: &[LoopId],
        work: &mut dyn FnMut(&mut Self),
    ) {
        self.each_piece(
            loops[0],
            |_| geometry.piece(loops[0]),
            |runner| runner.each_tile(geometry, &loops[1..], work),
        );
    }

    fn share_of(&self, id: LoopId, part: Part) -> Piece {
        part.filter(|part| part.0 == id)
            .map_or((0, self.plan.nest.loops[id].len), |(_, start, end)| (start, end - start))
    }

    /// Runs the program.
    pub(super) fn run(&mut self, part: Part) {
        let ranked = self.plan.outline.on_codes.and_then(|own| self.rank_codes(own));
        if self.plan.outline.is_straight {
            self.straighten();
        }
        self.run_within(&self.plan.outline.kept, part, ranked.as_ref());
    }

    fn run_within(&mut self, loops: &[LoopId], part: Part, ranked: Option<&Ranked>) {
        if let Some((&id, inner)) = loops.split_first() {
            let piece = self.plan.nest.loops[id].piece;
            self.move_to(id, self.share_of(id, part));
            return self.each_piece(id, |_| piece, |runner| runner.run_within(inner, part, ranked));
        }
        let is_long =
            || self.piece(self.plan.geometry(self.program.steps[0].frame).cols).len >= CHUNK;
        if let Some(ranked) = ranked.filter(|_| is_long()) {
            return self.run_on_codes(ranked);
        }
        if self.is_straight {
            return self.run_in_turn();
        }
        // What can be is computed before any output, which may take the place of its input.
        for (i, step) in self.program.steps.iter().enumerate() {
            let geometry = self.plan.geometry(step.frame);
            if let StepKind::Map = step.kind {
                self.move_to(geometry.list, self.share_of(geometry.list, None));
                self.each_tile(geometry, &geometry.loops, &mut |runner| runner.map(i, false));
            } else if self.program.is_eager(step) {
                self.provide_shelf(2 * i);
            }
        }
    }

    /// Runs a step's tile function over the present piece of its list. The results of any folds are
    /// of no use. `holds_all` says that its temps have room for all of that.
    pub(super) fn map(&mut self, i: usize, holds_all: bool) {
        let geometry = self.plan.geometry(self.program.steps[i].frame);
        if geometry.list == LoopId::UNIT {
            return self.run_tile(i, false);
        }
        self.provide_whole_list(i);
        self.each_piece(
            geometry.list,
            |_| geometry.piece(geometry.list),
            |runner| {
                runner.note_piece(i, holds_all);
                runner.run_tile(i, true);
            },
        );
    }

    /// Runs a step's tile function on the present pieces. With `into_runs`, the results of its folds
    /// wait to be merged.
    pub(super) fn run_tile(&mut self, i: usize, into_runs: bool) {
        let step = &self.program.steps[i];
        if !self.is_straight {
            step.needs.iter().for_each(|&temp| self.provide(temp));
        }
        let geometry = self.plan.geometry(step.frame);
        let ([rows, cols, taps], is_across) =
            (self.extent_of(geometry), geometry.taps != LoopId::UNIT);
        if is_across && core::mem::replace(&mut self.taps.1, taps) != taps {
            write_taps(&mut self.taps.0[..taps]);
        }
        step.streams.iter().for_each(|&stream| self.point(stream, true));
        step.folds().iter().for_each(|fold| self.point_results(fold, into_runs));
        let looks_ahead = self.plan.outline.looks_ahead
            && !step.ahead.is_empty()
            && cols == self.plan.nest.loops[geometry.cols].len;
        step.ahead.iter().filter(|_| looks_ahead).for_each(|&stream| self.point(stream, false));

        let function = self.call.machine.steps[i][usize::from(is_across)][self.call.cpu.slot()];
        let taps = &self.taps.0[..if is_across { taps } else { 0 }];
        let tile = Tile {
            rows,
            cols,
            taps,
            numbers: self.plan.numbers,
            may_overlap: self.may_overlap && !geometry.keeps_to_chunks && cols > CHUNK,
            ahead: if looks_ahead { rows } else { 0 },
        };
        // SAFETY: the ports of the step have just been pointed at the piece.
        unsafe {
            match (self.plan.outline.way, &step.kind) {
                (Way::Tile, _) | (_, StepKind::Share) => function(self.ports, &tile),
                _ => self.shortcut.run(function, self.ports, &tile),
            }
        }
        if geometry.stages_output {
            step.streams.iter().for_each(|&stream| self.write_back(stream));
        }
    }

    /// The rows, the columns and the taps of the present tile.
    #[inline]
    pub(super) fn extent_of(&self, geometry: &Geometry) -> [usize; 3] {
        let lens = geometry.sides().map(|id| self.pieces[id.index()].1);
        assert!(lens.iter().zip(geometry.pieces).all(|(&len, most)| (1..=most).contains(&len)));
        assert!(
            !geometry.starts_on_chunks || self.piece(geometry.cols).start.is_multiple_of(CHUNK)
        );
        lens
    }

    /// Copies the elements of the input that a program is to its output.
    #[inline(never)]
    pub(super) fn move_bits(&mut self, part: Part) {
        let whole = |&id: &LoopId| {
            let (start, len) = self.share_of(id, part);
            Stretch::new(id, start, len)
        };
        let stretches: ArrayVec<_, MAX_DIMS> = self.plan.outline.kept.iter().map(whole).collect();
        let (program, output) = (self.program, self.program.streams_of(self.program.inputs).next());
        let (Some(from), Some(to), Some(input)) = (program.copy_of, output, program.copied())
        else {
            return;
        };
        // Operands that overlap at all have the same places, and then nothing moves.
        let [x, y] = [input, program.inputs].map(|i| &self.call.request.operands[i]);
        if (x.base, x.layout.offset) != (y.base, y.layout.offset) {
            let [from, to] = [from, to].map(|stream| self.reader(self.plan.feeds_of(stream).start));
            from.copy_to(&stretches, &to);
        }
    }
}
