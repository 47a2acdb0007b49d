//! Lowers a schedule, and shrinks its tiles until their buffers fit the scratch.

use super::budgets::{COL_GRAIN, L2_BYTES, REGISTER_ROWS, ROW_GRAIN, at_most, even_part};
use super::lower::{Code, Full, lower};
use super::{Failure, Schedule, Tiling};
use crate::read::nest::{InlineList, LoopId};
use crate::simd::CHUNK;
use crate::types::order::RUN;
use crate::types::program::{FrameId, IntermediateId, StepKind};

/// The fewest steps of a product's list in a tile: one word of 4-bit codes.
const LEAST_K_BLOCK: usize = 8;

/// Chooses the tiles, and leaves their instructions in `code`.
pub(super) fn fit<'a>(schedule: &mut Schedule<'a>, code: &mut Code<'a>) -> Result<(), Failure> {
    for is_roomy in [true, false] {
        schedule.is_roomy = is_roomy;
        let order = schedule.choose_tilings();
        schedule.size_tiles(&order);
        let mut fitter = Fitter { schedule, code };
        if fitter.store_whole_lists()? || fitter.shrink_main()? || fitter.shrink_any()? {
            return Ok(());
        }
    }
    Err(Failure::NoRoom)
}

struct Fitter<'f, 'a> {
    schedule: &'f mut Schedule<'a>,
    code: &'f mut Code<'a>,
}

impl Fitter<'_, '_> {
    /// Lowers the schedule as it is, and says whether its buffers fit so many bytes.
    fn fits(&mut self, room: usize) -> Result<bool, Full> {
        let schedule = &mut *self.schedule;
        for frame in schedule.request.program.frame_ids() {
            let tiling = schedule.tiling(frame);
            let size = |side: usize| {
                let own = &schedule.loops[tiling.sides()[side]];
                let size = tiling.preferred[side].min(own.block);
                size.next_multiple_of(schedule.grain(frame, side)).min(own.len.max(1))
            };
            schedule.tilings[frame.index()].sizes = [size(0), size(1), size(2)];
        }
        schedule.choose_part_grains();
        lower(schedule, self.code)?;
        Ok(self.code.scratch.0 <= room)
    }

    /// Halves the blocks of these loops, each in turn as far as its grain, until the scratch fits.
    fn shrink(&mut self, loops: &[(LoopId, usize)]) -> Result<bool, Full> {
        while !self.fits(self.schedule.room.usual)? {
            let all = &mut *self.schedule.loops;
            let Some(&(id, grain)) = loops.iter().find(|&&(id, grain)| all[id].block > grain)
            else {
                return Ok(false);
            };
            all[id].block = at_most(all[id].len, all[id].block.next_power_of_two() / 2, grain);
        }
        Ok(true)
    }

    /// Tries to store products and reductions for all of each list that they vary along, as the scores
    /// of attention and the hidden layer of an MLP should be. That is worth fewer rows than the main
    /// frame prefers, and more scratch than the stack has.
    fn store_whole_lists(&mut self) -> Result<bool, Full> {
        let lists = self.schedule.lists_worth_storing();
        let main = *self.schedule.tiling(self.schedule.outline.main);
        if lists.is_empty() {
            return Ok(false);
        }
        let outer_rows = [main.rows, main.cols]
            .into_iter()
            .find(|id| self.schedule.outline.output_loops.contains(id));
        let rows = outer_rows.unwrap_or(LoopId::UNIT);
        let usual_blocks: InlineList<_> =
            lists.iter().map(|&id| self.schedule.loops[id].block).collect();
        let (len, usual_rows) = (self.schedule.len(rows), self.schedule.loops[rows].block);
        lists.iter().for_each(|&id| self.schedule.loops[id].block = self.schedule.len(id));

        // Each block of rows reads all of the other operands again, so it has as many rows as stay in
        // the second-level cache, or as take the bytes that those have. With fewer, `only` can leave out more of a list.
        let has_bounds = self.schedule.picks.iter().any(|picks| !picks.picking.bounds.is_empty());
        let most_rows = if has_bounds { 3 * ROW_GRAIN } else { 6 * ROW_GRAIN };
        let room = self.schedule.room.to_save_work;
        let cached = L2_BYTES.max(self.schedule.bytes_of_largest_right_side());
        let mut limit = most_rows;
        loop {
            let grain = if rows == main.cols { CHUNK } else { limit.min(REGISTER_ROWS) };
            self.schedule.loops[rows].block = even_part(len, limit, grain).min(usual_rows);
            if self.fits(if limit > ROW_GRAIN { room.min(cached) } else { room })? {
                return Ok(true);
            }
            if limit <= REGISTER_ROWS / 2 {
                break;
            }
            limit = (limit * 2 / 3 / REGISTER_ROWS * REGISTER_ROWS).max(REGISTER_ROWS / 2);
        }
        self.schedule.loops[rows].block = usual_rows.min(ROW_GRAIN.next_multiple_of(CHUNK));
        for (&id, &block) in lists.iter().zip(&*usual_blocks) {
            self.schedule.loops[id].block = block;
        }
        Ok(false)
    }

    /// Shrinks the main frame's tile, first in the ways that cost least.
    fn shrink_main(&mut self) -> Result<bool, Full> {
        let main = self.schedule.tiling(self.schedule.outline.main);
        let &Tiling { rows, cols, taps, .. } = main;
        if main.has_microkernel() {
            let to_one_register_tile = [(cols, COL_GRAIN), (rows, 2 * ROW_GRAIN), (taps, RUN)];
            let to_the_least = [(rows, 1), (taps, LEAST_K_BLOCK), (cols, CHUNK)];
            return Ok(self.shrink(&to_one_register_tile)? || self.shrink(&to_the_least)?);
        }
        let least_cols = if main.is_along() { RUN } else { CHUNK };
        self.shrink(&[(rows, 1), (cols, least_cols)])
    }

    /// Halves whichever side of any tile is the most grains, until the scratch fits.
    fn shrink_any(&mut self) -> Result<bool, Full> {
        while !self.fits(self.schedule.room.usual)? {
            let schedule = &mut *self.schedule;
            let frames = schedule.request.program.frame_ids();
            let sides = frames.flat_map(|frame| (0..3).map(move |side| (frame, side)));
            let grains = |&(frame, side): &(FrameId, usize)| {
                schedule.tiling(frame).sizes[side].div_ceil(schedule.grain(frame, side))
            };
            let Some((frame, side)) = sides.max_by_key(grains).filter(|most| grains(most) > 1)
            else {
                return Ok(false);
            };
            let half = grains(&(frame, side)) / 2 * schedule.grain(frame, side);
            let id = schedule.tiling(frame).sides()[side];
            schedule.tilings[frame.index()].preferred[side] = half;
            schedule.loops[id].block = schedule.loops[id].block.min(half);
        }
        Ok(true)
    }
}

impl Schedule<'_> {
    /// What the rows (0), the columns (1) or the taps (2) of a frame's tiles are multiples of.
    fn grain(&self, frame: FrameId, side: usize) -> usize {
        let tiling = self.tiling(frame);
        let mut steps = self.request.program.steps_in(frame);
        let is_reduced =
            tiling.sides()[side] == tiling.list && steps.any(|step| !step.folds().is_empty());
        match (side, tiling.multiplying) {
            (0, _) => 1,
            (2, Some(product)) if product.is_lanewise => tiling.preferred[2],
            (2, Some(product)) => self.products[usize::from(product.number)].grain(),
            _ if is_reduced => RUN,
            _ => CHUNK,
        }
    }

    /// The bytes that a block of rows reads of the right side of a product, as `f32`.
    fn bytes_of_largest_right_side(&self) -> usize {
        let products = self.tilings.iter().filter(|tiling| tiling.has_microkernel());
        let elements =
            products.map(|tiling| self.len(tiling.cols).saturating_mul(self.len(tiling.list)));
        elements.max().unwrap_or(0).saturating_mul(size_of::<f32>())
    }

    /// The lists along which a product or a reduction would be computed several times, unless all of
    /// its results are stored: it has several readers, or is an operand of another product.
    pub(super) fn lists_worth_storing(&self) -> InlineList<LoopId> {
        let program = self.request.program;
        let mut lists = InlineList::default();
        for id in (0..program.intermediates.len() as u8).map(IntermediateId) {
            let step = &program.steps[program.intermediates[id].step];
            if step.is_fallback || !matches!(step.kind, StepKind::Product(_) | StepKind::Fold(_)) {
                continue;
            }
            for &list in self.tiling(step.frame).loops.iter() {
                let is_summed =
                    |tiling: &Tiling| tiling.list == list && tiling.multiplying.is_some();
                let is_worth_it = !self.outline.output_loops.contains(&list)
                    && (program.is_read_twice(id) || self.tilings.iter().any(is_summed));
                if is_worth_it && !lists.contains(&list) {
                    lists.push(list);
                }
            }
        }
        lists
    }
}
