//! Lowers a schedule, and shrinks its tiles until their buffers fit the scratch.
//!
//! Only lowering knows which buffers a plan has, so each attempt lowers the whole schedule again.
//! If even the smallest tiles do not fit, the loops are chosen once more without the forms that
//! need more scratch (see [`Schedule::is_roomy`]).

use super::budgets::{
    COL_GRAIN, K_GRAIN, L1_ELEMENTS, L2_BYTES, REGISTER_ROWS, ROW_GRAIN, at_most, even_part,
};
use super::lower::{Code, Full, lower};
use super::schedule::{TileAxis, TileSize};
use super::{Failure, Schedule, Tiling};
use crate::read::nest::{InlineList, LoopId};
use crate::simd::CHUNK;
use crate::types::order::RUN;
use crate::types::program::{FrameId, IntermediateId, StepKind};
use crate::types::scratch::IS_SMALL;

/// The most rows in a block whose lists are stored whole. Each block reads all of the other
/// operands again, so more rows are better while they stay in cache. As a rule of thumb that is
/// 144, whose `f32` scores for 512 keys take 288 KiB.
const MOST_STORED_ROWS: usize = 6 * ROW_GRAIN;
/// The same limit where an array has bounds, as under a causal mask. With fewer rows in a block,
/// `only` can leave out more of a list. Half is a rule of thumb.
const MOST_BOUNDED_ROWS: usize = MOST_STORED_ROWS / 2;
/// The fewest rows that are worth storing whole lists for: half a register tile, by a rule of
/// thumb.
const LEAST_STORED_ROWS: usize = REGISTER_ROWS / 2;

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
        // A kernel that runs as stages takes scratch from the heap in any case, so it need not take slower forms.
        if is_roomy && fitter.schedule.request.stage_binding.is_some() {
            fitter.schedule.size_tiles(&order);
            if fitter.fits(fitter.schedule.room.to_save_work.min(L2_BYTES))? {
                return Ok(());
            }
        } else if is_roomy && !IS_SMALL && fitter.shrink_written_taps()? {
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
    /// Sets the size of each frame's tile from the present blocks, and lowers the schedule. It says
    /// whether the buffers fit so many bytes.
    fn fits(&mut self, room: usize) -> Result<bool, Full> {
        let schedule = &mut *self.schedule;
        for frame in schedule.request.program.frame_ids() {
            let tiling = schedule.tiling(frame);
            let size = |axis: TileAxis| {
                let along = &schedule.loops[tiling.loop_along(axis)];
                let block = if tiling.is_precomputed { along.len } else { along.block };
                let size = tiling.preferred[axis].min(block);
                size.next_multiple_of(schedule.grain(frame, axis)).min(along.len.max(1))
            };
            let [rows, cols, taps] = TileAxis::ALL.map(size);
            schedule.tilings[frame.index()].size = TileSize { rows, cols, taps };
        }
        schedule.choose_part_grains();
        lower(schedule, self.code)?;
        Ok(self.code.scratch.0 <= room)
    }

    /// Halves the block of the first loop until it is down to its grain, then that of the next, and
    /// so on. It stops as soon as the scratch fits, and says whether it does.
    fn shrink(&mut self, loops: &[(LoopId, usize)]) -> Result<bool, Full> {
        self.shrink_within(self.schedule.room.usual, loops)
    }

    /// As [`shrink`](Self::shrink), for a scratch of `room` bytes.
    fn shrink_within(&mut self, room: usize, loops: &[(LoopId, usize)]) -> Result<bool, Full> {
        while !self.fits(room)? {
            let all = &mut *self.schedule.loops;
            let Some(&(id, grain)) = loops.iter().find(|&&(id, grain)| all[id].block > grain)
            else {
                return Ok(false);
            };
            all[id].block = at_most(all[id].len, all[id].block.next_power_of_two() / 2, grain);
        }
        Ok(true)
    }

    /// Tries to store products and reductions for all of each list that they vary along, as the
    /// scores of attention and the hidden layer of an MLP should be. That is worth fewer rows than
    /// the main frame prefers, and more scratch than the stack has.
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
        let len = self.schedule.len(rows);
        let usual_rows = self.schedule.loops[rows].block;
        lists.iter().for_each(|&id| self.schedule.loops[id].block = self.schedule.len(id));

        let has_bounds = self.schedule.picks.iter().any(|picks| !picks.picking.bounds.is_empty());
        let most_rows = if has_bounds { MOST_BOUNDED_ROWS } else { MOST_STORED_ROWS };
        let room = self.schedule.room.to_save_work;
        // A block of many rows must stay in the second-level cache, unless the operand that each
        // block reads again is larger still.
        let cached = L2_BYTES.max(self.schedule.bytes_of_largest_right_side());
        // A block of very short lists has too little work to repay its steps. It gets more rows, if the
        // stack has room for them.
        let mut limit = lists
            .iter()
            .fold(L1_ELEMENTS, |rows, &id| rows / self.schedule.len(id).max(1))
            .max(most_rows);
        loop {
            let grain = if rows == main.cols { CHUNK } else { limit.min(REGISTER_ROWS) };
            self.schedule.loops[rows].block = even_part(len, limit, grain).min(usual_rows);
            let bytes = match limit {
                _ if limit > most_rows => self.schedule.room.usual,
                _ if limit > ROW_GRAIN => room.min(cached),
                _ => room,
            };
            if self.fits(bytes)? {
                return Ok(true);
            }
            if limit <= LEAST_STORED_ROWS {
                break;
            }
            // Try a third fewer rows, in whole register tiles.
            let least = if limit > most_rows { most_rows } else { LEAST_STORED_ROWS };
            limit = (limit * 2 / 3 / REGISTER_ROWS * REGISTER_ROWS).max(least);
        }
        // No number of rows fits, so the lists get their blocks back, and are computed repeatedly.
        self.schedule.loops[rows].block = usual_rows.min(ROW_GRAIN.next_multiple_of(CHUNK));
        for (&id, &block) in lists.iter().zip(&*usual_blocks) {
            self.schedule.loops[id].block = block;
        }
        Ok(false)
    }

    /// Shrinks the main frame's tile, first in the ways that cost least.
    fn shrink_main(&mut self) -> Result<bool, Full> {
        let main = self.schedule.tiling(self.schedule.outline.main);
        let &Tiling { rows, cols, .. } = main;
        if main.has_microkernel() {
            if self.shrink_epilogue()? {
                return Ok(true);
            }
            return self.shrink_product();
        }
        let least_cols = if main.is_along() { RUN } else { CHUNK };
        self.shrink(&[(rows, 1), (cols, least_cols)])
    }

    /// Shrinks the tile of the main product.
    ///
    /// Each block of rows stages or computes the right sides again, which few rows do not repay. A product
    /// that has the scratch to itself is sized to keep enough of them. Any other takes more scratch than the
    /// stack has if it can, and otherwise gives up its rows last.
    fn shrink_product(&mut self) -> Result<bool, Full> {
        let &Tiling { rows, cols, taps, .. } = self.schedule.tiling(self.schedule.outline.main);
        let preferred_blocks = [rows, cols, taps].map(|id| (id, self.schedule.loops[id].block));
        let to_one_register_tile = [(cols, COL_GRAIN), (rows, 2 * ROW_GRAIN), (taps, RUN)];
        if self.shrink(&to_one_register_tile)? {
            return Ok(true);
        }
        if !self.schedule.shares_scratch_of_product() || self.schedule.len(rows) <= REGISTER_ROWS {
            return self.shrink(&[(rows, 1), (taps, K_GRAIN), (cols, CHUNK)]);
        }
        preferred_blocks.into_iter().for_each(|(id, block)| self.schedule.loops[id].block = block);
        Ok(self
            .shrink_within(self.schedule.room.to_save_work.min(L2_BYTES), &to_one_register_tile)?
            || self.shrink(&[(rows, ROW_GRAIN), (taps, K_GRAIN), (cols, CHUNK), (rows, 1)])?)
    }

    /// Gives fewer rows to each map that transposes the results of a product, if the scratch does not
    /// fit otherwise. Such a map takes more than the results do, and loses less by a small tile than
    /// the product would. It says whether the scratch fits.
    fn shrink_epilogue(&mut self) -> Result<bool, Full> {
        if self.fits(self.schedule.room.usual)? {
            return Ok(true);
        }
        let product_cols = self.schedule.tiling(self.schedule.outline.main).cols;
        for Tiling { list, rows, preferred, .. } in self.schedule.tilings.iter_mut() {
            if (*list, *rows) == (LoopId::UNIT, product_cols) {
                preferred.rows = preferred.rows.min(CHUNK / 2);
            }
        }
        self.fits(self.schedule.room.usual)
    }

    /// Lets the maps that write outputs take fewer taps at a time than a run, which is the least that a sum of their
    /// frame takes. The last pass of a norm stages more operands than its sums do. It says whether the scratch fits.
    fn shrink_written_taps(&mut self) -> Result<bool, Full> {
        // A map that reads the terms of a sum, as that of a softmax does, would have to compute them again.
        if self.schedule.request.program.intermediates.iter().any(|stored| stored.has_list) {
            return Ok(false);
        }
        for taps in [RUN / 2, RUN / 4, CHUNK] {
            self.schedule.most_written_taps = taps;
            if self.fits(self.schedule.room.usual)? {
                return Ok(true);
            }
        }
        self.schedule.most_written_taps = usize::MAX;
        Ok(false)
    }

    /// Halves whichever direction of any tile has the most grains, until the scratch fits.
    fn shrink_any(&mut self) -> Result<bool, Full> {
        while !self.fits(self.schedule.room.usual)? {
            let schedule = &mut *self.schedule;
            let frames = schedule.request.program.frame_ids();
            let axes = frames.flat_map(|frame| TileAxis::ALL.map(|axis| (frame, axis)));
            let grains = |&(frame, axis): &(FrameId, TileAxis)| {
                schedule.tiling(frame).size[axis].div_ceil(schedule.grain(frame, axis))
            };
            let Some((frame, axis)) = axes.max_by_key(grains).filter(|most| grains(most) > 1)
            else {
                return Ok(false);
            };
            let half = grains(&(frame, axis)) / 2 * schedule.grain(frame, axis);
            let id = schedule.tiling(frame).loop_along(axis);
            schedule.tilings[frame.index()].preferred[axis] = half;
            schedule.loops[id].block = schedule.loops[id].block.min(half);
        }
        Ok(true)
    }
}

impl Schedule<'_> {
    /// The number that a frame's tiles must be multiples of, in one direction.
    fn grain(&self, frame: FrameId, axis: TileAxis) -> usize {
        let tiling = self.tiling(frame);
        let mut steps = self.request.program.steps_in(frame);
        let is_reduced =
            tiling.loop_along(axis) == tiling.list && steps.any(|step| !step.folds().is_empty());
        match (axis, tiling.multiplying) {
            (TileAxis::Rows, _) if self.has_grouped_columns(tiling.rows) => CHUNK,
            (TileAxis::Rows, _) => 1,
            (TileAxis::Taps, Some(product)) if product.is_lanewise => tiling.preferred.taps,
            (TileAxis::Taps, Some(product)) => self.products[usize::from(product.number)].grain(),
            _ if is_reduced => RUN,
            _ => CHUNK,
        }
    }

    /// Whether a loop is the columns of a grouped product, whose blocks must start on panels.
    fn has_grouped_columns(&self, id: LoopId) -> bool {
        self.products.iter().any(|product| product.left.is_grouped())
            && self.tiling(self.outline.main).cols == id
    }

    /// Whether the main product shares the scratch: with another product, with a side that is computed, or
    /// with its own results for the positions of a list.
    fn shares_scratch_of_product(&self) -> bool {
        let main = self.tiling(self.outline.main);
        let mut sides = main.multiplying.iter().flat_map(|product| product.sides);
        self.tilings.iter().filter(|tiling| tiling.multiplying.is_some()).count() > 1
            || sides.any(|side| self.arrays_of(side)[0].is_intermediate())
            || !self.request.program.frames[self.outline.main].context.is_empty()
    }

    /// The bytes that a block of rows reads of the right side of a product, as `f32`.
    fn bytes_of_largest_right_side(&self) -> usize {
        let products = self.tilings.iter().filter(|tiling| tiling.has_microkernel());
        let elements =
            products.map(|tiling| self.len(tiling.cols).saturating_mul(self.len(tiling.list)));
        elements.max().unwrap_or(0).saturating_mul(size_of::<f32>())
    }

    /// The lists along which a product or a reduction would be computed several times, unless all
    /// of its results are stored: it has several readers, or is an operand of another product.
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
