//! One thread's way through a plan.
//!
//! It takes the kept loops a piece at a time. A step runs when its results are needed and not at
//! hand, so short rows are read from memory once, and a long one once for each step.

use super::Call;
use super::feeding::Held;
use super::way::Shortcut;
use crate::dot::{self, Piece};
use crate::plan::{Plan, Way, loop_of};
use crate::read::Stretch;
use crate::read::nest::{LoopId, MAX_DIMS};
use crate::simd::CHUNK;
use crate::tile::order::{RUN, Tap, write_taps};
use crate::tile::{Port, Tile};
use crate::words::program::{Program, Source, Step, StepKind};
use crate::words::scratch::{Buffer, LINE, with_scratch};
use arrayvec::ArrayVec;

/// A loop, and where a thread's share of it starts and ends.
pub(super) type Part = Option<(LoopId, usize, usize)>;

/// The bits of a `TempSet` for the temps that steps write on their way.
const ON_THE_WAY: u64 = u64::MAX / 3;

/// Its methods are sound because a [`Call`] that is run has live operands, which fit the plan.
pub(super) struct Runner<'a> {
    pub(super) call: &'a Call<'a>,
    pub(super) program: &'static Program,
    pub(super) plan: &'a Plan<'a>,
    pub(super) scratch: Buffer<'a>,
    /// One for each stream.
    pub(super) ports: &'a mut [Port],
    /// For each feed, the address that its walk counts from.
    pub(super) origins: &'a mut [*mut u8],
    /// For each feed, what its buffer holds.
    pub(super) held: &'a mut [Held],
    sides: &'a mut [[dot::Held; 2]],
    /// The start and the length of each loop's present piece.
    pieces: &'a mut [(usize, usize)],
    /// The position of those starts along each dim.
    pub(super) digits: &'a mut [usize],
    /// The order of the last run that was folded across rows, and its length.
    taps: (&'a mut [Tap], usize),
    /// The `TempSet` of what holds the present pieces.
    pub(super) at_hand: u64,
    may_overlap: bool,
    shortcut: Shortcut,
}

impl Runner<'_> {
    /// The scratch that a runner takes beside that of its plan.
    pub(super) fn own_bytes(program: &Program, feeds: usize) -> usize {
        let products = program.frames.len() * size_of::<[dot::Held; 2]>();
        let loops = (1 + program.lists.len() + MAX_DIMS) * size_of::<[usize; 2]>()
            + size_of::<[usize; MAX_DIMS]>();
        8 * LINE
            + program.streams.len() * size_of::<Port>()
            + feeds * size_of::<(Held, *mut u8)>()
            + products
            + loops
            + size_of::<[Tap; RUN]>()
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
        with_scratch(bytes + Self::own_bytes(program, plan.feeds.len()), &mut |mut scratch| {
            let mut pieces = scratch.list(plan.nest.loops.len());
            plan.nest.loops.iter().for_each(|own| _ = pieces.push((0, own.piece.min(own.len))));
            let taps =
                plan.feeds.iter().any(|feed| plan.geometry(feed.stream.frame).taps != LoopId::UNIT)
                    && plan.products.is_empty();
            let mut runner = Runner {
                call,
                program,
                plan,
                scratch: scratch.buffer(bytes),
                ports: scratch.array(program.streams.len(), Port::UNUSED),
                origins: scratch.array(plan.feeds.len(), core::ptr::null_mut()),
                held: scratch.array(plan.feeds.len(), Held::default()),
                sides: scratch.array(plan.products.len(), Default::default()),
                pieces: pieces.finish(),
                digits: scratch.array(plan.nest.lens.len(), 0),
                taps: (scratch.array(if taps { RUN } else { 0 }, Tap::default()), 0),
                at_hand: 0,
                may_overlap: plan.outline.may_overlap
                    && call.request.operands.iter().all(|raw| !raw.may_alias),
                shortcut: Shortcut::new(call.cpu, plan.outline.way),
            };
            for (i, feed) in plan.feeds.iter().enumerate() {
                runner.origins[i] = runner.origin(feed);
            }
            if has_buffers {
                runner.connect_ports();
            }
            work(&mut runner);
        });
    }

    /// The present piece of a loop.
    #[inline]
    pub(super) fn piece(&self, id: LoopId) -> Stretch {
        Stretch::new(id, self.pieces[id.index()].0, self.pieces[id.index()].1)
    }

    #[inline]
    pub(super) fn move_to(&mut self, id: LoopId, start: usize, len: usize) {
        assert!(start + len <= self.plan.nest.loops[id].len);
        if core::mem::replace(&mut self.pieces[id.index()], (start, len)) != (start, len) {
            self.plan
                .nest
                .digits(id, start)
                .for_each(|(dim, digit)| self.digits[dim.index()] = digit);
            self.at_hand &= if id.index() <= self.program.lists.len() {
                !ON_THE_WAY | self.plan.outline.lasting
            } else {
                0
            };
        }
    }

    /// Calls `work` at each piece of a loop from `start` to `end`.
    #[inline]
    pub(super) fn each_piece(
        &mut self,
        id: LoopId,
        (mut start, end): (usize, usize),
        mut work: impl FnMut(&mut Self),
    ) {
        while start < end {
            let len = self.plan.nest.loops[id].piece.min(end - start);
            self.move_to(id, start, len);
            work(self);
            start += len;
        }
    }

    fn share_of(&self, id: LoopId, part: Part) -> (usize, usize) {
        part.filter(|part| part.0 == id)
            .map_or((0, self.plan.nest.loops[id].len), |(_, start, end)| (start, end))
    }

    /// Runs the program.
    pub(super) fn run(&mut self, part: Part) {
        self.run_within(&self.plan.outline.kept, part);
    }

    fn run_within(&mut self, loops: &[LoopId], part: Part) {
        if let Some((&id, inner)) = loops.split_first() {
            return self
                .each_piece(id, self.share_of(id, part), |runner| runner.run_within(inner, part));
        }
        // Every fold comes before any output, which may take the place of its input.
        for (i, step) in self.program.steps.iter().enumerate() {
            let list = self.list_of(step);
            match step.kind {
                StepKind::Map => {
                    self.each_piece(list, self.share_of(list, None), |runner| runner.run_piece(i))
                }
                _ => self.provide(2 << (2 * i)),
            }
        }
    }

    pub(super) fn list_of(&self, step: &Step) -> LoopId {
        self.program.frames[step.frame].list().map_or(LoopId::UNIT, loop_of)
    }

    /// Makes a `TempSet` be at hand. The latest step goes first, as no earlier one can disturb it.
    #[inline]
    pub(super) fn provide(&mut self, mut wanted: u64) {
        while let Some(bit) = (wanted & !self.at_hand).checked_ilog2() {
            if bit % 2 == 0 {
                self.run_piece(bit as usize / 2)
            } else {
                self.reduce(bit as usize / 2)
            }
            wanted &= (1 << bit) - 1;
        }
    }

    /// Runs a fold or a product over all of its list.
    fn reduce(&mut self, i: usize) {
        let (step, list) = (&self.program.steps[i], self.list_of(&self.program.steps[i]));
        let (before, whole) = (self.piece(list), self.share_of(list, None));
        match step.kind {
            StepKind::Fold(folds) if !self.is_wanted(step) => {
                folds.iter().for_each(|fold| self.clear(fold))
            }
            StepKind::Fold(folds) if self.is_merged(&folds[0]) => {
                self.total(i, folds, whole);
                folds.iter().for_each(|fold| self.store_totals(fold));
            }
            StepKind::Product(_) => self.multiply(i, list),
            _ => self.run_piece(i),
        }
        self.move_to(list, before.start, before.len);
        self.at_hand |= 2 << (2 * i);
    }

    /// Runs a step's tile function on the present piece.
    pub(super) fn run_piece(&mut self, i: usize) {
        let step = &self.program.steps[i];
        self.provide(step.needs.0);
        let geometry = self.plan.geometry(step.frame);
        let [rows, cols, taps] =
            [geometry.rows, geometry.cols, geometry.taps].map(|id| self.pieces[id.index()].1);
        let is_across = geometry.taps != LoopId::UNIT;
        if is_across && core::mem::replace(&mut self.taps.1, taps) != taps {
            write_taps(&mut self.taps.0[..taps]);
        }
        for &stream in step.streams {
            self.point(stream, true);
        }
        let looks_ahead = !step.ahead.is_empty() && cols == self.plan.nest.loops[geometry.cols].len;
        step.ahead.iter().filter(|_| looks_ahead).for_each(|&stream| self.point(stream, false));

        let function = self.call.machine.steps[i][usize::from(is_across)][self.call.cpu.slot()];
        let taps = &self.taps.0[..if is_across { taps } else { 0 }];
        let tile = Tile {
            rows,
            cols,
            taps,
            numbers: self.plan.numbers,
            may_overlap: self.may_overlap && cols > CHUNK,
            ahead: if looks_ahead { rows } else { 0 },
        };
        // SAFETY: the ports of the step have just been pointed at the piece.
        unsafe {
            match self.plan.outline.way {
                Way::Tile => function(self.ports, &tile),
                _ => self.shortcut.run(function, self.ports, &tile),
            }
        }
        step.streams.iter().for_each(|&stream| self.write_back(stream));
        self.at_hand |= 1 << (2 * i);
    }

    fn multiply(&mut self, i: usize, list: LoopId) {
        let (step, earlier) = (&self.program.steps[i], &self.program.steps[..i]);
        let number =
            earlier.iter().filter(|step| matches!(step.kind, StepKind::Product(_))).count();
        let (StepKind::Product([left, right, result]), (product, is_swapped)) =
            (&step.kind, &self.plan.products[number])
        else {
            return;
        };
        let Source::Temp(temp) = self.program.streams[*result].source else { return };
        let (geometry, place, mut start) =
            (self.plan.geometry(step.frame), &self.plan.temps[temp.index()], 0);
        let (left, right) = if *is_swapped { (*right, *left) } else { (*left, *right) };
        loop {
            let len = if product.depth == 0 { 0 } else { product.piece_at(start) };
            self.move_to(list, start, len);
            self.provide(step.needs.0);
            let mut held = self.sides[number];
            let piece = Piece {
                left: self.factor(left),
                right: self.factor(right),
                rows: self.piece(geometry.rows),
                cols: self.piece(geometry.cols),
                depth: self.piece(list),
                scratch: self.scratch,
                results: self.scratch.region(place.region),
                first_result: place.first,
            };
            product.run(&piece, &mut held);
            (self.sides[number], start) = (held, start + len);
            if start == product.depth {
                return;
            }
        }
    }

    /// Copies the elements of a program's one input to its output.
    pub(super) fn move_bits(&mut self, part: Part) {
        let whole = |&id: &LoopId| {
            let (start, end) = self.share_of(id, part);
            Stretch::new(id, start, end - start)
        };
        let stretches: ArrayVec<_, MAX_DIMS> = self.plan.outline.kept.iter().map(whole).collect();
        let of = |operand: usize| {
            self.program
                .streams_of(operand)
                .map(|(stream, _)| self.plan.feeds_of(stream).start)
                .next()
        };
        let input = self.program.copy_of.map_or(0, |input| input.index());
        let (Some(from), Some(to)) = (of(input), of(self.program.inputs)) else { return };
        // Operands that overlap at all have the same places, and then nothing moves.
        let [x, y] = [input, self.program.inputs].map(|i| &self.call.request.operands[i]);
        if (x.base, x.layout.offset) != (y.base, y.layout.offset) {
            self.reader(from).copy_to(&stretches, &self.reader(to));
        }
    }
}
