//! Points a tile function's operands at the present ranges, and calls it.

use super::executor::Executor;
use super::joined;
use crate::plan::array::Lanes;
use crate::plan::instruction::{Fusion, Route, TileCall, TileOperand, TileOperands};
use crate::plan::{MapStrategy, Tiling};
use crate::read::lookups::LookupCache;
use crate::read::nest::{ArrayKind, LoopId};
use crate::simd::CHUNK;
use crate::tile::fold::MOST_SIDE_BY_SIDE;
use crate::tile::{Cursor, ParameterCursors, Picked, PlainRows, Tile};
use crate::types::order::{LANES, write_taps};
use crate::types::program::StepKind;
use crate::types::scratch::IS_SMALL;
use core::cell::RefCell;

impl Executor<'_> {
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
            Route::Staged { buffer, .. } | Route::Partial(buffer) => {
                self.scratch.region(buffer).at(0, 0)
            }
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

    /// The [plain rows](Tile::plain_rows) of the present tile, once its operands have been pointed.
    fn plain_rows(&self, calls: [Option<&TileCall>; 2], [rows, cols]: [usize; 2]) -> PlainRows {
        let mut plain =
            PlainRows { start: 0, end: rows, are_joined: true, are_padded: cols < CHUNK };
        // The rows that a chunk from the start of one may run on into.
        let mut overrun = 0;
        let operands_of = |call: &TileCall| &self.plan.operands[call.operands.range()];
        for operand in calls.into_iter().flatten().flat_map(operands_of) {
            let pointer = &self.pointers[operand.stream.index()];
            // SAFETY: a pointer that is in use always has its picks, if only `Picked::INSIDE`.
            let picked = unsafe { &*pointer.picked };
            let is_plain = operand.kind == ArrayKind::Elements
                && operand.dtype.bits() > 4
                && picked.row_offsets.is_null();
            plain.start = plain.start.max(picked.whole_rows.0);
            plain.end = if is_plain { plain.end.min(picked.whole_rows.1) } else { 0 };
            plain.are_joined &=
                pointer.data.row == pointer.data.chunk / CHUNK as isize * cols as isize;
            if plain.are_padded && !self.call.request.program.streams[operand.stream].is_written {
                // Whatever lies between two rows of such an input is its own.
                let raw = self
                    .plan
                    .array(operand.array)
                    .operand()
                    .map(|id| &self.call.request.operands[id.index()]);
                plain.are_padded = matches!(operand.route, Route::InPlace)
                    && operand.row_step > 0
                    && raw.is_some_and(|raw| !raw.may_alias && raw.layout.has_no_gaps());
                overrun = overrun.max((CHUNK - cols).div_ceil(operand.row_step.max(1) as usize));
            }
        }
        if plain.are_padded {
            plain.end = plain.end.saturating_sub(overrun);
        }
        if plain.end >= plain.start + MOST_SIDE_BY_SIDE { plain } else { PlainRows::default() }
    }

    /// Does the work of a reduction and of the last map for the present tile, in the fastest way that
    /// suits it.
    pub(super) fn reduce_and_map(&mut self, reduction: &TileCall, map: &TileCall, fusion: Fusion) {
        if fusion.compares_codes && self.compare_codes(reduction, map) {
            return;
        }
        let tiling = self.plan.tiling(self.call.request.program.steps[map.step].frame);
        // Short rows would each take a masked store, whereas the map alone can join them.
        if !IS_SMALL && fusion.shares_function && self.range(tiling.cols).len >= CHUNK {
            self.point(map.operands);
            return self.call_tile_with(reduction, Some(map));
        }
        self.call_tile(reduction);
        self.call_tile(map);
    }

    /// Calls a step's tile function for the present tile.
    #[inline]
    pub(super) fn call_tile(&mut self, call: &TileCall) {
        self.call_tile_with(call, None);
    }

    /// The same for a function that also runs a map, if one is given. That must have been pointed.
    fn call_tile_with(&mut self, call: &TileCall, map: Option<&TileCall>) {
        let step = &self.call.request.program.steps[call.step];
        let tiling = self.plan.tiling(step.frame);
        let [rows, cols, taps] = self.extent_of(tiling);
        let is_across = tiling.taps != LoopId::UNIT;
        // A thread that has only a part of each row can join nothing.
        let can_join = !IS_SMALL && cols == self.plan.nest.loops[tiling.cols].len;
        let joined_taps = call.joined_taps.filter(|_| can_join && taps >= LANES);
        if is_across
            && joined_taps.is_none()
            && core::mem::replace(&mut self.ordered_taps, taps) != taps
        {
            write_taps(&mut self.tap_order[..taps]);
        }
        self.point(call.operands);
        let functions = self.call.machine.steps[call.step.index()];
        let function = functions[usize::from(is_across)][self.call.cpu.slot()];
        let tile = Tile {
            rows,
            cols,
            taps: &self.tap_order[..if is_across { taps } else { 0 }],
            numbers: self.plan.numbers,
            may_overlap: call.can_overlap && !self.call.is_in_place && cols > CHUNK,
            plain_rows: if is_across && !IS_SMALL {
                self.plain_rows([Some(call), map], [rows, cols])
            } else {
                PlainRows::default()
            },
            ahead: if call.prefetches { rows } else { 0 },
            has_map: map.is_some(),
            resumes: false,
            scattered: &[],
        };
        if call.joined_rows > 1 && can_join {
            // SAFETY: the step's pointers have just been set, and validation has shown that they cover
            // the tile with its rows joined.
            return unsafe {
                joined::map_rows(function, self.pointers, step, &tile, call.joined_rows.into())
            };
        }
        let is_plain_map = matches!(self.plan.outline.strategy, MapStrategy::Tile);
        if call.overruns_rows && can_join && is_plain_map && !self.call.is_in_place {
            // SAFETY: the same holds with its rows overrun, and no output is an input too.
            return unsafe { joined::overrun_rows(function, self.pointers, step, &tile) };
        }
        if let Some(lanes) = joined_taps {
            let lanes = self.scratch.region(lanes);
            // SAFETY: the same holds with its taps joined, and there is one for each lane.
            return unsafe {
                joined::sum_taps(self.call.cpu, function, self.pointers, step, &tile, lanes)
            };
        }
        // SAFETY: the step's pointers have just been set, and validation has shown that they cover
        // the tile.
        unsafe {
            match (self.plan.outline.strategy, &step.kind) {
                (MapStrategy::Tile, _) | (_, StepKind::Share) => function(self.pointers, &tile),
                _ => self.shortcut.run(function, self.pointers, &tile),
            }
        }
    }
}
