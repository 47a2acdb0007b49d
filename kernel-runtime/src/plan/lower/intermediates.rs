//! Decides where each intermediate is computed, and gives it a buffer there.
//!
//! In Halide's terms, `compute_at` and `store_at` are one level: the innermost loop that the
//! intermediate varies along. A costly one with several readers moves further out, and is stored
//! for all of its lists, if the schedule has room for that. Otherwise each reader computes it
//! again.

use super::{Full, Lowering, push};
use crate::plan::array::{Array, ArrayId};
use crate::plan::instruction::{BodyId, Instruction};
use crate::plan::level::{Level, LevelKind};
use crate::read::nest::{DimSet, LoopId, Strides};
use crate::simd::CHUNK;
use crate::types::program::{IntermediateId, StepId};

/// A buffer that holds an intermediate.
#[derive(Clone, Copy)]
pub(super) struct Stored {
    id: IntermediateId,
    array: ArrayId,
    /// The body in which it is valid.
    home: BodyId,
    /// The `Restart` that it was filled in, if it was: a list, and the test that clipped it.
    restart: Option<(LoopId, Option<ArrayId>)>,
    /// Whether a loop over blocks within its home reads it.
    is_read_repeatedly: bool,
    is_overwritten: bool,
}

/// The room that a buffer has beyond its elements.
#[derive(Clone, Copy, Default)]
pub(super) struct Padding {
    /// Before and after each row.
    pub(super) margin: usize,
    /// After the last row.
    pub(super) spare_rows: usize,
    /// Whether the step can do without whole chunks in each row. A map can then [join](super::joining)
    /// the rows.
    pub(super) may_be_dense: bool,
}

/// How an intermediate lies in its buffer.
struct BufferLayout {
    strides: Strides,
    /// The elements from one row to the next.
    row_pitch: usize,
    /// The elements in all, with the padding.
    len: usize,
}

impl Lowering<'_, '_> {
    /// The buffer that holds an intermediate for the ranges of a level. If none does, the step that
    /// computes it is lowered first. `is_read_repeatedly` says that the reader takes it several
    /// times.
    pub(super) fn provide(
        &mut self,
        level: &Level<'_>,
        id: IntermediateId,
        is_read_repeatedly: bool,
    ) -> Result<ArrayId, Full> {
        if self.find(level, id).is_none() {
            let is_whole = self.is_stored_whole(id, is_read_repeatedly);
            let intermediate = &self.program.intermediates[id];
            let tiling = self.tiling(self.program.steps[intermediate.step].frame);
            let target = level.hoisted(|kind| match kind {
                _ if tiling.is_precomputed => false,
                LevelKind::Loop { is_over_blocks: false, .. } if is_whole => false,
                _ => kind.moves().is_some_and(|along| self.schedule.varies(id, along)),
            });
            self.produce(target, intermediate.step, !intermediate.has_list)?;
        }
        let place = self.find(level, id).expect("a step leaves all of its intermediates");
        let stored = &mut self.code.stored[place];
        stored.is_read_repeatedly |= (level.outwards())
            .take_while(|level| level.body != stored.home)
            .any(|level| matches!(level.kind, LevelKind::Loop { is_over_blocks: true, .. }));
        Ok(stored.array)
    }

    /// Whether an intermediate is computed once for all the positions of its lists in a block.
    pub(super) fn is_stored_whole(&self, id: IntermediateId, is_read_repeatedly: bool) -> bool {
        let schedule = self.schedule;
        let loops = schedule.loops_of_intermediate(id);
        let mut lists = loops.iter().filter(|id| !schedule.outline.output_loops.contains(id));
        (is_read_repeatedly || self.program.is_read_twice(id))
            && lists.clone().next().is_some()
            && lists.all(|&list| self.nest.loops[list].block >= self.nest.loops[list].len)
    }

    /// The place among the stored ones of a buffer that is valid at a level.
    fn find(&self, level: &Level<'_>, id: IntermediateId) -> Option<usize> {
        let is_valid = |stored: &Stored| {
            stored.id == id && !stored.is_overwritten && self.covers(stored, level)
        };
        self.code.stored.iter().rposition(is_valid)
    }

    /// Whether a buffer has all the positions in the ranges of a level. A loop only narrows a
    /// range, so just a `Restart` can lead outside of what the buffer has.
    fn covers(&self, stored: &Stored, level: &Level<'_>) -> bool {
        let Some(home) = level.outwards().find(|level| level.body == stored.home) else {
            return false;
        };
        let last_restart = |list: LoopId| {
            let mut within = level.outwards().take_while(|level| level.body != stored.home);
            within.find_map(|level| match level.kind {
                LevelKind::Restart { id, test } if id == list => Some(test),
                _ => None,
            })
        };
        let clip = stored.restart.and_then(|(_, test)| test);
        (0..self.nest.loops.len() as u8).map(LoopId).all(|id| {
            let moves_clip =
                clip.is_some_and(|test| self.array(test).bounded.meets(&self.nest.loops[id]));
            match stored.restart {
                _ if !self.schedule.varies(stored.id, id) && !moves_clip => true,
                Some((list, None)) if list == id => true,
                Some((list, Some(test))) if list == id => last_restart(id)
                    .flatten()
                    .is_some_and(|other| self.have_same_bounds(test, other)),
                _ => last_restart(id).is_none() || home.is_whole(id),
            }
        })
    }

    fn have_same_bounds(&self, a: ArrayId, b: ArrayId) -> bool {
        let bounds =
            |test| self.schedule.picks_of(self.array(test)).map(|picks| &*picks.picking.bounds);
        bounds(a) == bounds(b)
    }

    /// Lays out an intermediate for the ranges of a level. Its step writes the buffer in place, so
    /// the columns of that step's tiles are innermost, then the taps, the rows and the other loops.
    fn lay_out(&self, level: &Level<'_>, id: IntermediateId, padding: Padding) -> BufferLayout {
        let intermediate = &self.program.intermediates[id];
        let tiling = self.tiling(self.program.steps[intermediate.step].frame);
        let sides = [
            (tiling.cols, intermediate.has_list || !tiling.is_along()),
            (tiling.taps, intermediate.has_list),
            (tiling.rows, true),
        ];
        let sides = sides.into_iter().filter_map(|(id, is_held)| is_held.then_some(id));
        let others = tiling.loops.iter().rev().copied().filter(|id| !tiling.sides().contains(id));

        let mut strides = Strides::still(self.schedule.request.dtype_of(id));
        strides.offset = padding.margin as isize;
        let is_dense = padding.may_be_dense && self.is_one_tile_of_short_rows(level, tiling);
        let mut len = 1_usize;
        let mut row_pitch = None;
        for along in sides.chain(others) {
            let extent = level.extent(self.nest, along).max(1);
            let mut pitch = if extent > 1 { len as isize } else { 0 };
            for dim in self.nest.loops[along].dims.iter().rev() {
                strides.by_dim[dim.index()] = pitch;
                pitch = pitch.wrapping_mul(self.nest.lens[dim.index()] as isize);
            }
            len = match row_pitch {
                None if is_dense => *row_pitch.insert(extent),
                None => *row_pitch.insert(extent.next_multiple_of(CHUNK) + 2 * padding.margin),
                Some(_) => len.saturating_mul(extent),
            };
        }
        let row_pitch = row_pitch.unwrap_or(CHUNK);
        // Results are written in whole chunks, wherever they start.
        let spare = padding.margin + CHUNK + padding.spare_rows.saturating_mul(row_pitch);
        BufferLayout { strides, row_pitch, len: len.saturating_add(spare) }
    }

    /// Gives an intermediate a buffer for the ranges of a level, and gives its row pitch too.
    pub(super) fn allocate(
        &mut self,
        level: &Level<'_>,
        id: IntermediateId,
        padding: Padding,
    ) -> Result<(ArrayId, usize), Full> {
        let BufferLayout { strides, row_pitch, len } = self.lay_out(level, id, padding);
        let region = self.code.scratch.take(strides.dtype.bytes_for(len));
        let writer = self.schedule.first_array(self.program.intermediates[id].writer);
        let buffer = Array { strides, buffer: Some(region), ..*self.array(writer) };
        let array =
            ArrayId(self.schedule.arrays.len() as u16 + push(&mut self.code.buffers, buffer)?);
        let loops = self.schedule.loops_of_intermediate(id);
        let partial =
            loops.iter().filter(|&&id| level.extent(self.nest, id) < self.nest.loops[id].len);
        let dims = DimSet::of(partial.flat_map(|&id| self.nest.loops[id].dims.iter().copied()));
        self.emit(level, Instruction::Place { array, dims })?;
        self.note_stored(level, id, array)?;
        Ok((array, row_pitch))
    }

    /// Records that from this level on an array holds an intermediate, so that readers can find it.
    fn note_stored(
        &mut self,
        level: &Level<'_>,
        id: IntermediateId,
        array: ArrayId,
    ) -> Result<(), Full> {
        let restart = match level.kind {
            LevelKind::Restart { id, test } => Some((id, test)),
            _ => None,
        };
        let home = level.home();
        let stored =
            Stored { id, array, home, restart, is_read_repeatedly: false, is_overwritten: false };
        push(&mut self.code.stored, stored).map(drop)
    }

    /// Gives buffers to the terms that a reduction leaves for later steps, if they are stored for
    /// all of its list. It gives a buffer that they are written over, which
    /// [`retire`](Self::retire) takes.
    pub(super) fn store_terms(
        &mut self,
        level: &Level<'_>,
        step: StepId,
    ) -> Result<Option<ArrayId>, Full> {
        let program = self.program;
        let mut overwritten = None;
        for id in program.intermediates_of(step).filter(|&id| program.intermediates[id].has_list) {
            if let Some(output) = self.schedule.outline.terms_in_output {
                self.note_stored(level, id, output)?;
            } else if self.is_stored_whole(id, true) {
                match self.replaceable(level, id)?.filter(|_| overwritten.is_none()) {
                    Some(array) => self.note_stored(level, id, *overwritten.insert(array))?,
                    None => _ = self.allocate(level, id, Padding::default())?,
                }
            }
        }
        Ok(overwritten)
    }

    /// A buffer that a reduction reads for the last time, and that has the layout of its terms.
    /// They can then take its place element by element, as the weights of attention take its
    /// scores'.
    fn replaceable(
        &mut self,
        level: &Level<'_>,
        terms: IntermediateId,
    ) -> Result<Option<ArrayId>, Full> {
        let program = self.program;
        let step = program.intermediates[terms].step;
        let list = self.tiling(program.steps[step].frame).list;
        let is_last_read = |id: &IntermediateId| {
            let mut later = program.steps[step.index() + 1..].iter();
            self.schedule.varies(*id, list)
                && self.is_stored_whole(*id, false)
                && later.all(|later| later.reads().all(|other| other != *id))
        };
        let Some(old) = program.steps[step].needs.iter().copied().find(is_last_read) else {
            return Ok(None);
        };
        let array = self.provide(level, old, false)?;
        let wanted = self.lay_out(level, terms, Padding::default()).strides;
        let found = &self.array(array).strides;
        let is_alike =
            (found.dtype, found.offset, found.by_dim) == (wanted.dtype, 0, wanted.by_dim);
        let is_read_once = self.find(level, old).is_some_and(|place| {
            let stored = &self.code.stored[place];
            stored.home == level.home() && !stored.is_read_repeatedly
        });
        let runs_once = program.runs_for_each_block(&program.steps[step]);
        Ok((is_alike && is_read_once && runs_once).then_some(array))
    }

    /// Notes that a buffer now holds only the intermediate that was stored in it last.
    pub(super) fn retire(&mut self, array: ArrayId) {
        let earlier = self.code.stored.iter_mut().rev().filter(|stored| stored.array == array);
        earlier.skip(1).for_each(|stored| stored.is_overwritten = true);
    }

    /// The buffer that a step writes an intermediate to at a level. Terms that have none get one
    /// for the tile.
    pub(super) fn destination(
        &mut self,
        level: &Level<'_>,
        id: IntermediateId,
    ) -> Result<ArrayId, Full> {
        match self.find(level, id) {
            Some(place) => Ok(self.code.stored[place].array),
            None => Ok(self.allocate(level, id, Padding::default())?.0),
        }
    }
}
