//! Knows which positions the temps of each step hold, and runs the step when others are needed.

use super::runner::{Piece, Runner};
use crate::plan::Geometry;
use crate::plan::temps::Edge;
use crate::read::nest::{DimId, LoopId};
use crate::simd::CHUNK;
use crate::words::Dtype;
use crate::words::program::{Step, StepKind, StreamId, TempId};

#[derive(Clone, Copy, Default)]
pub(super) struct ShelfState {
    is_filled: bool,
    /// Whether all its room is 0.
    is_clear: bool,
    /// How often it has been filled.
    pub(super) fills: usize,
    /// The shelf that last wrote to this one's memory.
    occupant: u8,
}

fn results_of(step: &Step) -> impl Iterator<Item = StreamId> {
    let product = if let StepKind::Product([.., result]) = step.kind { Some(result) } else { None };
    step.folds().iter().map(|fold| fold.result).chain(product)
}

impl<'a> Runner<'a> {
    #[inline]
    fn geometry_of(&self, shelf: usize) -> &'a Geometry {
        self.plan.geometry(self.program.steps[shelf / 2].frame)
    }

    /// Whether something is true of each loop that the temps of a shelf vary along.
    #[inline(always)]
    fn along_all(&self, shelf: usize, test: impl Fn(LoopId) -> bool) -> bool {
        let geometry = self.geometry_of(shelf);
        geometry.loops.iter().all(|&id| test(id))
            && (shelf.is_multiple_of(2) || test(geometry.list))
    }

    #[inline]
    fn held(&self, shelf: usize, id: LoopId) -> Piece {
        self.held[shelf * self.pieces.len() + id.index()]
    }

    #[inline]
    fn holds(&self, shelf: usize) -> bool {
        let contains = |id: LoopId| {
            let ((first, count), (start, len)) = (self.held(shelf, id), self.pieces[id.index()]);
            first <= start && start + len <= first + count
        };
        self.shelves[shelf].is_filled
            && usize::from(self.shelves[usize::from(self.plan.shelves[shelf].home)].occupant)
                == shelf
            && self.along_all(shelf, contains)
    }

    #[inline]
    fn has_room(&self, shelf: usize, id: LoopId) -> bool {
        self.pieces[id.index()].1 <= self.plan.shelves[shelf].extent(id)
    }

    #[inline]
    fn hold_along(&mut self, shelf: usize, id: LoopId) {
        assert!(self.has_room(shelf, id), "a temp is too small for what the plan puts in it");
        self.held[shelf * self.pieces.len() + id.index()] = self.pieces[id.index()];
    }

    /// Makes the shelves of a step start at the present pieces, and says whether the one with its
    /// list has room for all of that. It holds nothing until it has been filled.
    pub(super) fn open_shelves(&mut self, step: usize, with_results: bool) -> bool {
        let (geometry, terms) = (self.geometry_of(2 * step), 2 * step + 1);
        let has_terms = self.plan.shelves[terms].is_used;
        for &id in geometry.loops.iter() {
            [(2 * step, with_results), (terms, has_terms)]
                .into_iter()
                .filter(|own| own.1)
                .for_each(|(shelf, _)| self.hold_along(shelf, id));
        }
        self.shelves[terms].is_filled = false;
        let holds_all = has_terms && self.has_room(terms, geometry.list);
        if holds_all {
            self.hold_along(terms, geometry.list);
        }
        holds_all
    }

    /// Gets a step's temps with a list ready for the present piece of that.
    #[inline]
    pub(super) fn note_piece(&mut self, step: usize, holds_all: bool) {
        if !holds_all && self.plan.shelves.get(2 * step + 1).is_some_and(|terms| terms.is_used) {
            self.hold_along(2 * step + 1, self.geometry_of(2 * step).list);
        }
    }

    #[inline]
    pub(super) fn close_shelf(&mut self, shelf: usize) {
        self.shelves[shelf].is_filled = true;
        self.shelves[shelf].fills += 1;
        self.shelves[usize::from(self.plan.shelves[shelf].home)].occupant = shelf as u8;
    }

    #[inline]
    pub(super) fn dtype_of(&self, temp: TempId) -> Dtype {
        self.program.temps[temp].dtype.unwrap_or(self.call.request.working_type)
    }

    /// The bytes from the start of a temp's region to the present pieces.
    #[inline]
    pub(super) fn offset_in(&self, temp: TempId) -> usize {
        let number = self.program.temps[temp].shelf();
        let shelf = &self.plan.shelves[number];
        let edges = if self.is_straight { &[] } else { &*shelf.edges };
        let offsets = edges.iter().map(|edge| {
            (self.pieces[edge.id.index()].0 - self.held(number, edge.id).0) * edge.pitch as usize
        });
        self.dtype_of(temp).bytes_for(shelf.margin + offsets.sum::<usize>())
    }

    /// Calls `work` with the number, the address and the length of each row that a frame's present
    /// tile has of a temp without its list. Along a list, the results are one row.
    #[inline]
    pub(super) fn each_row_of(
        &self,
        temp: TempId,
        geometry: &Geometry,
        mut work: impl FnMut(usize, *mut u8, usize),
    ) {
        let (shelf, dtype) =
            (&self.plan.shelves[self.program.temps[temp].shelf()], self.dtype_of(temp));
        let (region, first) =
            (self.scratch.region(self.plan.temps[temp.index()].region), self.offset_in(temp));
        let side = |id: LoopId| {
            if id == geometry.list || shelf.pitch(id) == 0 {
                (1, 0)
            } else {
                (self.pieces[id.index()].1, shelf.pitch(id))
            }
        };
        let (outer, inner) = if geometry.is_along() {
            ((1, 0), side(geometry.rows))
        } else {
            (side(geometry.rows), side(geometry.cols))
        };
        for row in 0..outer.0 {
            let (count, len) = if inner.1 == 1 { (1, inner.0) } else { (inner.0, 1) };
            for col in 0..count {
                work(
                    row,
                    region.at(
                        first + dtype.bytes_for(row * outer.1 + col * inner.1),
                        dtype.bytes_for(len),
                    ),
                    len,
                );
            }
        }
    }

    /// Makes a temp hold the present pieces.
    #[inline]
    pub(super) fn provide(&mut self, temp: TempId) {
        self.provide_shelf(self.program.temps[temp].shelf());
    }

    #[inline]
    pub(super) fn provide_shelf(&mut self, shelf: usize) {
        if !self.is_straight && !self.holds(shelf) {
            self.produce(shelf / 2, shelf.is_multiple_of(2));
        }
    }

    /// Provides what a step needs for all of the present piece of its list, where there is room.
    pub(super) fn provide_whole_list(&mut self, step: usize) {
        let list = self.geometry_of(2 * step).list;
        for &temp in if self.is_straight { &[] } else { self.program.steps[step].needs } {
            let shelf = self.program.temps[temp].shelf();
            if self.pieces[list.index()].1 != 0
                && self.along_all(shelf, |id| self.has_room(shelf, id))
            {
                self.provide_shelf(shelf);
            }
        }
    }

    /// Gets ready for [`run_in_turn`](Self::run_in_turn).
    pub(super) fn straighten(&mut self) {
        self.is_straight = true;
        for step in self.program.steps {
            let list = self.plan.geometry(step.frame).list;
            self.move_to(list, (0, self.plan.nest.loops[list].len));
        }
        self.fix_temps();
    }

    /// Runs the steps of a straight plan for the present pieces.
    #[inline]
    pub(super) fn run_in_turn(&mut self) {
        for (i, step) in self.program.steps.iter().enumerate() {
            if let StepKind::Map = step.kind {
                self.run_tile(i, false);
            } else if self.geometry_of(2 * i).loops.len() < self.plan.outline.kept.len() {
                // It may be the same for several pieces.
                if !self.holds(2 * i) {
                    self.produce(i, true);
                }
            } else {
                let is_idle = !self.is_wanted(step);
                let was_clear = core::mem::replace(&mut self.shelves[2 * i].is_clear, is_idle);
                match step.kind {
                    _ if is_idle && was_clear => continue,
                    _ if is_idle => self.clear_shelf(step),
                    StepKind::Product([.., result]) => self.multiply(i, result),
                    StepKind::Fold(folds) => self.fold(i, folds, true),
                    _ => self.run_tile(i, false),
                }
                self.shelves[2 * i].fills += 1;
            }
        }
    }

    fn clear_shelf(&self, step: &Step) {
        results_of(step)
            .filter_map(|stream| self.program.temp_of(stream))
            .for_each(|temp| self.scratch.region(self.plan.temps[temp.index()].region).clear());
    }

    /// Runs a step for the present pieces: over all of its list if it gives `results`.
    #[inline(never)]
    fn produce(&mut self, i: usize, results: bool) {
        let (step, geometry) = (&self.program.steps[i], self.geometry_of(2 * i));
        let results = results || step.folds().first().is_some_and(|fold| !self.has_runs(fold));
        let before = self.pieces[geometry.list.index()];
        if results {
            self.move_to(geometry.list, self.reach_of(step, geometry.list));
        }
        let holds_all = self.open_shelves(i, results);
        if let Some(old) =
            self.plan.shelves[2 * i + 1].replaces.map(|old| self.program.temps[old].shelf())
        {
            self.shelves[old].is_filled &=
                self.along_all(old, |id| self.held(old, id).0 == self.pieces[id.index()].0);
        }
        let is_idle = results && !self.is_wanted(step);
        let stays_clear = is_idle && self.is_own_home(2 * i);
        let was_clear = core::mem::replace(&mut self.shelves[2 * i].is_clear, stays_clear);
        if !is_idle {
            self.each_tile(geometry, &geometry.loops, &mut |runner| match step.kind {
                _ if results && !runner.is_wanted(step) => runner.clear_results(step),
                StepKind::Product([.., result]) => {
                    runner.multiply(i, result);
                    if let Some((own, fallback)) = runner.program.temp_of(result).zip(step.fallback)
                    {
                        runner.replace_nans(own, fallback);
                    }
                }
                StepKind::Fold(folds) if results => runner.fold(i, folds, holds_all),
                _ => runner.map(i, holds_all),
            });
        } else if !was_clear {
            self.clear_shelf(step);
        }
        [(2 * i, results), (2 * i + 1, holds_all)]
            .into_iter()
            .filter(|own| own.1)
            .for_each(|(shelf, _)| self.close_shelf(shelf));
        self.move_to(geometry.list, before);
    }

    /// Whether no other shelf is written over this one.
    fn is_own_home(&self, shelf: usize) -> bool {
        self.plan
            .shelves
            .iter()
            .all(|other| other.replaces.is_none_or(|old| self.program.temps[old].shelf() != shelf))
    }

    /// Whether some position of the present pieces may have a use for a step.
    #[inline]
    pub(super) fn is_wanted(&mut self, step: &Step) -> bool {
        let Some(guard) = step.guard else { return true };
        let shelf = self.program.temps[guard].shelf();
        if !self.is_straight && !self.along_all(shelf, |id| self.has_room(shelf, id)) {
            return true;
        }
        self.provide(guard);
        self.has_any(guard, |word| word != 0)
    }

    /// Replaces the results of a product with those of its fallback, in each tile of that which has
    /// a NaN. Where the product is not NaN, the two are equal.
    fn replace_nans(&mut self, results: TempId, fallback: TempId) {
        let is_nan = |word| f32::from_bits(word).is_nan();
        if !self.has_any(results, is_nan) {
            return;
        }
        let geometry = self.geometry_of(self.program.temps[fallback].shelf());
        self.each_tile(geometry, &geometry.loops, &mut |runner| {
            if runner.has_any(results, is_nan) {
                runner.provide(fallback);
                runner.copy_tile(geometry, fallback, results);
            }
        });
    }

    /// Copies the present tile of a product from one temp, which has been provided, to another.
    fn copy_tile(&self, geometry: &Geometry, from: TempId, to: TempId) {
        let element = |temp: TempId, row: usize, col: usize| {
            let shelf = &self.plan.shelves[self.program.temps[temp].shelf()];
            let within = row * shelf.pitch(geometry.rows) + col * shelf.pitch(geometry.cols);
            let region = self.scratch.region(self.plan.temps[temp.index()].region);
            region.skip(self.offset_in(temp) + size_of::<f32>() * within).items::<f32>(1)
        };
        for row in 0..self.piece(geometry.rows).len {
            for col in 0..self.piece(geometry.cols).len {
                // SAFETY: both elements lie in the scratch, and the first has been written.
                unsafe { element(to, row, col).write(element(from, row, col).read()) }
            }
        }
    }

    /// Whether a test holds for some 32-bit word that a temp has for the present pieces. Its step
    /// must have written those.
    fn has_any(&self, temp: TempId, test: impl Fn(u32) -> bool + Copy) -> bool {
        let edges = &self.plan.shelves[self.program.temps[temp].shelf()].edges;
        self.has_any_along(temp, edges, self.offset_in(temp), test)
    }

    fn has_any_along(
        &self,
        temp: TempId,
        edges: &[Edge],
        first: usize,
        test: impl Fn(u32) -> bool + Copy,
    ) -> bool {
        let (size, len) =
            (self.dtype_of(temp).bytes_for(1), |edge: &Edge| self.pieces[edge.id.index()].1);
        let mut run = 1;
        let dense = edges
            .iter()
            .take_while(|edge| {
                edge.pitch as usize == run && {
                    run *= len(edge);
                    true
                }
            })
            .count();
        if let [inner @ .., outer] = edges
            && edges.len() > dense
        {
            return (0..len(outer)).any(|i| {
                self.has_any_along(temp, inner, first + i * outer.pitch as usize * size, test)
            });
        }
        let words = self.scratch.region(self.plan.temps[temp.index()].region).at(first, run * size);
        // SAFETY: the step that was provided has written these.
        unsafe { core::slice::from_raw_parts(words.cast::<u32>(), run * size / 4) }
            .iter()
            .fold(false, |any, &word| any | test(word))
    }

    /// Makes the results of the present tile 0.
    pub(super) fn clear_results(&self, step: &Step) {
        for temp in results_of(step).filter_map(|stream| self.program.temp_of(stream)) {
            let size = self.dtype_of(temp).bytes_for(1);
            // SAFETY: the row lies in the temp.
            self.each_row_of(temp, self.plan.geometry(step.frame), |_, first, len| unsafe {
                first.write_bytes(0, len * size)
            });
        }
    }

    /// The positions of a step's list that `only` may keep, at any position of the present pieces.
    /// They start on a chunk, which keeps the order of sums.
    fn reach_of(&self, step: &Step, list: LoopId) -> Piece {
        let (nest, own) = (self.plan.nest, &self.plan.nest.loops[list]);
        let picks = step.only.and_then(|stream| {
            self.plan.picks_of(&self.plan.feeds[self.plan.feeds_of(stream).start])
        });
        let (Some(picks), Some(&outer), 1..) = (picks, own.dims.first(), own.len) else {
            return (0, own.len);
        };
        let range = |dim: DimId| match self
            .plan
            .geometry(step.frame)
            .loops
            .iter()
            .find(|&&id| nest.loops[id].dims.contains(&dim))
        {
            Some(&id) => nest.range_along(dim, id, self.pieces[id.index()]),
            None => (0, if dim == outer { 0 } else { nest.lens[dim.index()] - 1 }),
        };
        let (mut start, mut end) = (0, nest.lens[outer.index()]);
        for bound in picks.picking.bounds.iter().filter(|bound| bound.position.slope(outer) != 0) {
            let (least, most) = bound.span(range);
            let (first, last) = bound.steps_inside(
                (most, least),
                bound.position.slope(outer),
                nest.lens[outer.index()],
            );
            (start, end) = (start.max(first), end.min(last));
        }
        let inner = own.len / nest.lens[outer.index()];
        let first = start * inner / CHUNK * CHUNK;
        if start < end { (first, end * inner - first) } else { (0, 0) }
    }
}
