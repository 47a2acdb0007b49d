//! The loops of maps and reductions.

pub(in crate::plan) mod product;

use super::intermediates::Padding;
use super::operands::Results;
use super::{Full, Inner, Lowering, push};
use crate::plan::array::ArrayId;
use crate::plan::instruction::{
    Advance, Condition, Instruction, MergePhase, Sharing, Totals, TotalsId,
};
use crate::plan::level::{Level, LevelKind};
use crate::read::nest::LoopId;
use crate::simd::CHUNK;
use crate::types::order::{RUN, SPAN};
use crate::types::program::{Fold, Step, StepId, StepKind, StreamId};
use crate::types::scratch::Region;

impl<'l, 'a> Lowering<'l, 'a> {
    /// Lowers a step for the ranges of a level. Without `wants_results`, a reduction only leaves
    /// its terms, for the present range of its list.
    pub(super) fn produce(
        &mut self,
        level: &Level<'_>,
        id: StepId,
        wants_results: bool,
    ) -> Result<(), Full> {
        match (&self.program.steps[id].kind, self.schedule.request.products) {
            (StepKind::Product(_), Some((planner, _))) => (planner.lower)(self, level, id),
            (StepKind::Fold(_), _) if wants_results => self.reduction(level, id),
            _ => self.map(level, id),
        }
    }

    /// Calls a step's tile function over the present ranges. Any results of reductions are dropped.
    pub(super) fn map(&mut self, level: &Level<'_>, id: StepId) -> Result<(), Full> {
        let program = self.program;
        let step = &program.steps[id];
        let tiling = self.tiling(step.frame);
        if self.nest.loops[tiling.list].len == 0 {
            return Ok(());
        }
        for intermediate in program.intermediates_of(id) {
            if program.intermediates[intermediate].has_list || step.folds().is_empty() {
                self.allocate(level, intermediate, Padding::default())?;
            }
        }
        let is_output = matches!(step.kind, StepKind::Map);
        let sharing = if is_output { Sharing::Outputs } else { Sharing::Nothing };
        let is_across = tiling.taps == tiling.list;
        let most =
            if is_output && is_across { self.schedule.most_written_taps } else { usize::MAX };
        let advance = (Advance::By(tiling.size_along(tiling.list).min(most)), sharing);
        self.each_tile(level, tiling, &tiling.loops, &mut |this, level| {
            this.each_range(level, tiling.list, advance, &mut |this, level| {
                this.call_tile(level, id, Results::Dropped)
            })
        })
    }

    /// Lowers `inner` for all of a step's list, or for as much as its `only` may keep.
    fn over_whole_list(
        &mut self,
        level: &Level<'_>,
        step: &Step,
        inner: Inner<'_, 'l, 'a>,
    ) -> Result<(), Full> {
        let id = self.tiling(step.frame).list;
        let outermost = self.nest.loops[id].dims.first();
        let can_clip =
            |test: &ArrayId| outermost.is_some_and(|&dim| self.array(*test).bounded.has(dim));
        let test = step.only.map(|stream| self.schedule.first_array(stream)).filter(can_clip);
        if test.is_none() && level.is_whole(id) {
            return inner(self, level);
        }
        let body = self.nested(level, LevelKind::Restart { id, test }, inner)?;
        self.emit(level, Instruction::Restart { id, test, body })
    }

    /// Lowers `inner` for where some element of a buffer meets a condition.
    fn only_if(
        &mut self,
        level: &Level<'_>,
        (array, condition): (ArrayId, Condition),
        inner: Inner<'_, 'l, 'a>,
    ) -> Result<(), Full> {
        let body = self.nested(level, LevelKind::If, inner)?;
        self.emit(level, Instruction::If { array, condition, body })
    }

    /// Lowers `inner` for each tile of a step's results that its guard, if any, has a use for.
    fn each_wanted_tile(
        &mut self,
        level: &Level<'_>,
        step: &Step,
        inner: Inner<'_, 'l, 'a>,
    ) -> Result<(), Full> {
        let tiling = self.tiling(step.frame);
        self.each_tile(level, tiling, &tiling.loops, &mut |this, level| {
            let Some(guard) = step.guard else { return inner(this, level) };
            let guard = this.provide(level, guard, false)?;
            this.only_if(level, (guard, Condition::NotZero), inner)
        })
    }

    /// Gives a buffer to results of a step. Those that its guard skips are read and then ignored,
    /// so the buffer must start out initialized.
    fn allocate_results(
        &mut self,
        level: &Level<'_>,
        step: &Step,
        results: StreamId,
        padding: Padding,
    ) -> Result<(ArrayId, usize), Full> {
        let id = self.program.intermediate_of(results).expect("results are an intermediate");
        let (array, row_pitch) = self.allocate(level, id, padding)?;
        if let Some(region) = self.array(array).buffer.filter(|_| step.guard.is_some()) {
            self.emit(&Level::CALL, Instruction::Clear { region, word: 0 })?;
        }
        Ok((array, row_pitch))
    }

    /// Lowers a step with reductions, over all of its list, for the results in the ranges of a
    /// level.
    fn reduction(&mut self, level: &Level<'_>, id: StepId) -> Result<(), Full> {
        let step = &self.program.steps[id];
        // Across rows, each row is written before the next, which overwrites its padding.
        let may_be_dense = !self.tiling(step.frame).is_along() && step.guard.is_none();
        for stream in step.folds().iter().flat_map(Fold::streams) {
            self.allocate_results(
                level,
                step,
                stream,
                Padding { may_be_dense, ..Padding::default() },
            )?;
        }
        self.over_whole_list(level, step, &mut |this, level| {
            let overwritten = this.store_terms(level, id)?;
            this.each_wanted_tile(level, step, &mut |this, level| this.reduce_tile(level, id))?;
            overwritten.into_iter().for_each(|array| this.retire(array));
            Ok(())
        })
    }

    /// Reduces the present range of a step's list, for one tile of results.
    fn reduce_tile(&mut self, level: &Level<'_>, id: StepId) -> Result<(), Full> {
        let step = &self.program.steps[id];
        let tiling = self.tiling(step.frame);
        let list = tiling.list;
        let len = self.nest.loops[list].len;
        let size = tiling.size_along(list);
        let has_sum = step.folds().iter().any(Fold::has_runs);

        // The tile function gives a sum for each run, and any other result for its whole tile.
        if len <= size && (len <= RUN || !has_sum) {
            for fold in step.folds().iter().filter(|_| len == 0 || level.may_be_empty(list)) {
                let results = self.results_of(level, fold.result)?;
                self.emit(
                    level,
                    Instruction::SetIfEmpty { frame: step.frame, results, reduction: fold.kind },
                )?;
            }
            if len == 0 {
                return Ok(());
            }
            let advance = (Advance::By(size), Sharing::Nothing);
            return self.each_range(level, list, advance, &mut |this, level| {
                this.call_tile(level, id, Results::Final)
            });
        }

        self.reduce_by_merging(level, id)
    }

    /// Reduces a list that takes several tiles or several runs. The tile function leaves partial
    /// results, which `Merge` instructions add to running totals.
    fn reduce_by_merging(&mut self, level: &Level<'_>, id: StepId) -> Result<(), Full> {
        let step = &self.program.steps[id];
        let tiling = self.tiling(step.frame);
        let list = tiling.list;
        let len = self.nest.loops[list].len;
        let size = tiling.size_along(list);
        let first = TotalsId(self.code.totals.len() as u16);
        for fold in step.folds() {
            let totals = self.totals_for(level, step, fold)?;
            push(&mut self.code.totals, totals)?;
        }
        let merge = |this: &mut Self, level: &Level<'_>, phase| {
            let mut all = (first.0..).take(step.folds().len()).map(TotalsId);
            all.try_for_each(|totals| this.emit(level, Instruction::Merge { totals, phase }))
        };
        let are_sums = step.folds().iter().all(Fold::has_runs);
        if are_sums && !self.needs_loop(level, list, size) {
            self.call_tile(level, id, Results::Partial(first))?;
            return merge(self, level, MergePhase::Whole);
        }
        merge(self, level, MergePhase::Start)?;
        // Terms in scratch would stay with the thread that computed them.
        let is_shared = len > SPAN && self.nest.loops[list].block < len && level.is_whole(list);
        let sharing = if is_shared { Sharing::Spans } else { Sharing::Nothing };
        self.each_range(level, list, (Advance::Reduction(size), sharing), &mut |this, level| {
            this.call_tile(level, id, Results::Partial(first))?;
            merge(this, level, MergePhase::Add)
        })?;
        merge(self, level, MergePhase::Finish)
    }

    /// The buffer that a step has been given for the results of one of its streams.
    pub(super) fn results_of(
        &mut self,
        level: &Level<'_>,
        stream: StreamId,
    ) -> Result<ArrayId, Full> {
        let id = self.program.intermediate_of(stream).expect("results are an intermediate");
        self.destination(level, id)
    }

    /// The results of a reduction's tile, with any padding, and the pitch of their rows.
    pub(super) fn result_extent(&self, level: &Level<'_>, step: &Step) -> (usize, usize) {
        let tiling = self.tiling(step.frame);
        let extent = |id: LoopId| level.extent(self.nest, id);
        if tiling.is_along() {
            (extent(tiling.rows).next_multiple_of(CHUNK), 0)
        } else {
            let pitch = extent(tiling.cols).next_multiple_of(CHUNK);
            (extent(tiling.rows).saturating_mul(pitch), pitch)
        }
    }

    /// Takes room for what a tile function leaves in one stream of a reduction.
    pub(super) fn partial_results(
        &mut self,
        level: &Level<'_>,
        step: &Step,
        stream: StreamId,
    ) -> (Region, crate::types::Dtype) {
        let tiling = self.tiling(step.frame);
        let runs = tiling.size_along(tiling.list).div_ceil(RUN);
        let dtype = self.array(self.schedule.first_array(stream)).strides.dtype;
        let (results, _) = self.result_extent(level, step);
        (self.code.scratch.take(dtype.bytes_for(results.saturating_mul(runs))), dtype)
    }

    /// Takes the scratch in which the partial results of one reduction are merged.
    fn totals_for(&mut self, level: &Level<'_>, step: &Step, fold: &Fold) -> Result<Totals, Full> {
        let (results, pitch) = self.result_extent(level, step);
        let partials = self.partial_results(level, step, fold.result);
        let extremes =
            fold.streams().nth(1).map(|stream| self.partial_results(level, step, stream));
        Ok(Totals {
            frame: step.frame,
            reduction: fold.kind,
            is_whole: fold.is_whole,
            results: self.results_of(level, fold.result)?,
            partials,
            extremes: extremes.unwrap_or(partials),
            totals: self.code.scratch.take_array::<[f64; 2]>(results),
            pitch,
        })
    }
}
