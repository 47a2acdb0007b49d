//! Points a tile function's operands at the present ranges, and calls it.

use super::executor::Executor;
use super::joined;
use super::lines::{LaterLines, Offer};
use crate::plan::array::Lanes;
use crate::plan::instruction::{Route, TileCall, TileOperand, TileOperands};
use crate::plan::{MapStrategy, Tiling};
use crate::read::lookups::LookupCache;
use crate::read::nest::{ArrayKind, LoopId};
use crate::simd::CHUNK;
use crate::tile::{Cursor, ParameterCursors, Picked, PlainRows, Tile};
use crate::types::order::{LANES, RUN, TAPS_OF_RUN, write_taps};
use crate::types::program::StepKind;
use crate::types::scratch::IS_SMALL;
use core::cell::RefCell;

impl<'a> Executor<'a> {
    /// Sets the scale and the zero point of each quantized operand, which no instruction changes,
    /// and empties the caches of lookups.
    pub(super) fn set_parameters(&mut self) {
        let request = &self.call.request;
        for (pointer, stream) in self.pointers.iter_mut().zip(request.program.streams) {
            let raw = stream.source.operand().map(|operand| &request.operands[operand.index()]);
            if let Some(quant) = raw.and_then(|raw| raw.quant.as_ref()) {
                pointer.scale = quant.scale;
                pointer.zero = quant.zero;
                pointer.ties_away = quant.ties_away;
            }
        }
        for operand in self.plan.operands.iter().filter(|_| !IS_SMALL && self.plan.has_picks()) {
            if let Route::Staged { lookup_cache, .. } = operand.route
                && lookup_cache.bytes != 0
            {
                let cache = self.scratch.region(lookup_cache).items::<RefCell<LookupCache>>(1);
                // SAFETY: `items` has checked the room, each region starts on a cache line, and no
                // reader exists yet.
                unsafe { cache.write(RefCell::new(LookupCache::EMPTY)) }
            }
        }
    }

    /// Points some operands at the present ranges.
    #[inline(always)]
    pub(super) fn point(&mut self, operands: TileOperands) {
        for operand in &self.plan.operands[operands.range()] {
            self.point_one(operand);
        }
    }

    #[inline(always)]
    fn point_one(&mut self, operand: &TileOperand) {
        let looked_up = operand.positions.map_or(0, |id| self.located[id.index()].offset);
        let at = match operand.route {
            Route::InPlace => self.address(operand.array, looked_up),
            Route::Staged { buffer, .. }
            | Route::Padded { buffer, .. }
            | Route::Partial(buffer) => self.scratch.region(buffer).at(0, 0),
            Route::Transposed { .. } if IS_SMALL => {
                unreachable!("small targets transpose no lines")
            }
            Route::Transposed { .. } => self.slide_lines(operand, looked_up),
        };
        let mut cursor =
            Cursor { row: operand.row_bytes, chunk: operand.chunk_bytes, ..Cursor::fixed(at) };
        if operand.tap_offsets.bytes != 0 {
            cursor.taps = self.scratch.region(operand.tap_offsets).items(0);
        }
        let pointer = &mut self.pointers[operand.stream.index()];
        match operand.kind {
            ArrayKind::Elements => {
                pointer.data = cursor;
                pointer.picked = match operand.positions {
                    Some(id) => {
                        self.scratch.region(self.plan.positions[id.index()].header).items(1)
                    }
                    None => &Picked::INSIDE,
                };
            }
            ArrayKind::Scales => {
                const NO_ZEROS: &[i32; CHUNK] = &[0; CHUNK];
                let by_element = operand.lanes == Lanes::Each;
                let zeros = Cursor::fixed(NO_ZEROS);
                pointer.arrays = Some(ParameterCursors { scales: cursor, zeros, by_element });
            }
            ArrayKind::Zeros => pointer.arrays.iter_mut().for_each(|arrays| arrays.zeros = cursor),
        }
    }

    /// The rows, the columns and the taps of the present tile.
    #[inline]
    pub(super) fn extent_of(&self, tiling: &Tiling) -> [usize; 3] {
        tiling.sides().map(|id| self.ranges[id.index()].1)
    }

    /// Does the work of a reduction and of the last map for the present tile.
    pub(super) fn reduce_and_map(&mut self, reduction: &TileCall, map: &TileCall) {
        let steps = self.call.request.program.steps;
        let tiling = self.plan.tiling(steps[map.step].frame);
        let offer = self.offer.take();
        // The map alone can join short rows, and would do so with less than half the work.
        if !IS_SMALL && self.range(tiling.cols).len >= CHUNK / 2 {
            self.point(reduction.operands);
            self.point(map.operands);
            let extent @ [_, cols, _] =
                self.extent_of(self.plan.tiling(steps[reduction.step].frame));
            let operands = [reduction.operands, map.operands];
            let lines =
                offer.and_then(|offer| self.later_lines_of_calls(offer, reduction, &operands));
            let plain_rows = self.plain_rows(reduction, Some(map), extent, lines.as_ref());
            // A short row that is not overreadable takes a masked store.
            if cols >= CHUNK || plain_rows.overreadable != 0 && self.plan.has_picks() {
                return self.call_pointed(reduction, Some((map, plain_rows)), lines.as_ref());
            }
        }
        self.call_tile(reduction);
        self.call_tile(map);
    }

    /// Calls a step's tile function for the present tile.
    #[inline]
    pub(super) fn call_tile(&mut self, call: &TileCall) {
        self.point(call.operands);
        let is_plain = call.is_plain() && matches!(self.plan.outline.strategy, MapStrategy::Tile);
        let offer = self.offer.take().filter(|_| !IS_SMALL && is_plain);
        let lines =
            offer.and_then(|offer| self.later_lines_of_calls(offer, call, &[call.operands]));
        self.call_pointed(call, None, lines.as_ref());
    }

    /// The later lines for the operands of a call, and of any map that it runs. The [overreadable](PlainRows::overreadable) rows
    /// of a window may reach into the next line, so with short rows the loop keeps its last.
    fn later_lines_of_calls(
        &self,
        offer: Offer<'a>,
        call: &TileCall,
        operands: &[TileOperands],
    ) -> Option<LaterLines<'a>> {
        let tiling = self.plan.tiling(self.call.request.program.steps[call.step].frame);
        self.later_lines(offer, operands, usize::from(self.range(tiling.cols).len < CHUNK))
    }

    /// The same, once its operands have been pointed. If it is to run the last map too, `with_map` has that and the plain
    /// rows of both. It also takes any later `lines`, which must have been found for all those operands.
    fn call_pointed(
        &mut self,
        call: &TileCall,
        with_map: Option<(&TileCall, PlainRows)>,
        lines: Option<&LaterLines<'_>>,
    ) {
        let step = &self.call.request.program.steps[call.step];
        let tiling = self.plan.tiling(step.frame);
        let [rows, cols, taps] = self.extent_of(tiling);
        let is_across = tiling.taps != LoopId::UNIT;
        // A thread that has only a part of each row can join nothing.
        let can_join = !IS_SMALL && cols == self.plan.nest.loops[tiling.cols].len;
        let joined_taps = call.joined_taps.filter(|_| can_join && taps >= LANES);
        let is_whole_run = !IS_SMALL && is_across && taps == RUN;
        if is_across
            && !is_whole_run
            && joined_taps.is_none()
            && core::mem::replace(&mut self.ordered_taps, taps) != taps
        {
            write_taps(&mut self.tap_order[..taps]);
        }
        let functions = self.call.machine.steps[call.step.index()];
        let function = functions[usize::from(is_across)][self.call.cpu.slot()];
        let tap_order = core::mem::take(&mut self.tap_order);
        let tile = Tile {
            rows,
            cols,
            taps: match is_whole_run {
                true => &TAPS_OF_RUN,
                false => &tap_order[..if is_across { taps } else { 0 }],
            },
            numbers: self.plan.numbers,
            may_overlap: call.can_overlap
                && with_map.is_none_or(|(map, _)| map.can_overlap)
                && !self.call.is_in_place
                && cols > CHUNK,
            plain_rows: match with_map {
                Some((_, plain_rows)) => plain_rows,
                None if is_across && !IS_SMALL && self.plan.has_picks() => {
                    self.plain_rows(call, None, [rows, cols, taps], lines)
                }
                None => PlainRows::default(),
            },
            ahead: if call.prefetches { rows } else { 0 },
            has_map: with_map.is_some(),
            resumes: false,
        };
        let is_plain_map = matches!(self.plan.outline.strategy, MapStrategy::Tile);
        if call.joined_rows > 1 && can_join {
            // SAFETY: the step's pointers have just been set, and validation has shown that they cover
            // the tile with its rows joined.
            unsafe {
                joined::map_rows(function, self.pointers, step, &tile, call.joined_rows.into())
            }
        } else if call.overruns_rows && can_join && is_plain_map && !self.call.is_in_place {
            // SAFETY: the same holds with its rows overrun, and no output is an input too.
            unsafe { joined::overrun_rows(function, self.pointers, step, &tile) }
        } else if let Some(lanes) = joined_taps {
            let lanes = self.scratch.region(lanes);
            // SAFETY: the same holds with its taps joined, and there is one for each lane.
            unsafe { joined::sum_taps(self.call.cpu, function, self.pointers, step, &tile, lanes) }
        } else if is_plain_map || matches!(step.kind, StepKind::Share) {
            // SAFETY: the step's pointers have just been set, and validation has shown that they cover
            // the tile.
            unsafe { function(self.pointers, &tile) }
        } else {
            // SAFETY: the same holds.
            unsafe { self.shortcut.run(function, self.pointers, &tile) }
        }
        if !IS_SMALL && let Some(lines) = lines {
            // SAFETY: the function has just run with these pointers, and the plain rows are those of all the lines.
            unsafe { self.call_for_lines(lines, function, &tile) }
        }
        self.tap_order = tap_order;
    }
}
