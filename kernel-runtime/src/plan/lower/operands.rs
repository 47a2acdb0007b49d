//! Gets each array of a step to its tile function, with the staging, masks and offsets that it
//! needs.

use super::{Full, Lowering, push};
use crate::plan::Tiling;
use crate::plan::array::{Array, ArrayId, Class, Lanes, Picks, Use};
use crate::plan::instruction::{
    BodyId, Instruction, MultiplyCall, Positions, PositionsId, Route, TileCall, TileOperand,
    TileOperandId, TileOperands, TotalsId,
};
use crate::plan::level::{Level, LevelKind};
use crate::plan::padded::PaddedLines;
use crate::read::lookups::LookupCache;
use crate::read::nest::{ArrayKind, LoopId};
use crate::simd::CHUNK;
use crate::tile::Picked;
use crate::types::program::{Step, StepId, StepKind, StreamId};
use crate::types::scratch::{Budget, IS_SMALL, LINE, Region};
use core::cell::RefCell;

/// Where the tile function of a reduction leaves its results.
#[derive(Clone, Copy)]
pub(super) enum Results {
    /// In their buffers.
    Final,
    /// With the totals of the step's reductions, which are numbered from this one on.
    Partial(TotalsId),
    /// In scratch that nothing reads.
    Dropped,
}

impl Lowering<'_, '_> {
    /// Emits the call of a step's tile function, with all that must come before and after it.
    pub(super) fn call_tile(
        &mut self,
        level: &Level<'_>,
        id: StepId,
        results: Results,
    ) -> Result<(), Full> {
        let step = &self.program.steps[id];
        // The operands of one call are neighbours in their list, so other steps are lowered first.
        for &needed in step.needs {
            self.provide(level, needed, false)?;
        }
        let joined_rows = self.rows_to_join(level, step)?;
        let start = self.code.operands.len() as u16;
        for &stream in step.streams {
            let array = self.elements_of(level, stream)?;
            self.add_stream(level, stream, array, joined_rows)?;
        }
        let can_overlap =
            self.code.operands[start.into()..].iter().all(|operand| self.can_go_back(operand));
        let end_of_streams = self.code.operands.len() as u16;
        self.add_results(level, step, results)?;
        let prefetches = joined_rows == 1 && self.add_prefetches(level, step)?;

        let operands = TileOperands { start, end: self.code.operands.len() as u16 };
        let has_only_results_left = operands.end == end_of_streams + 1;
        let joined_taps = has_only_results_left
            .then(|| self.room_to_join_taps(level, step, start..end_of_streams))
            .flatten();
        let overruns_rows = joined_rows == 1 && self.can_overrun_rows(level, step, operands);
        let call = TileCall {
            step: id,
            operands,
            can_overlap,
            prefetches,
            joined_rows,
            overruns_rows,
            joined_taps,
        };
        self.emit(level, Instruction::Tile(call))?;
        for id in (start..end_of_streams).map(TileOperandId) {
            let operand = &self.code.operands[id.index()];
            if matches!(operand.route, Route::Staged { .. }) && self.is_written(operand) {
                self.emit(level, Instruction::WriteBack(id))?;
            }
        }
        Ok(())
    }

    /// The array that has a stream's elements at a level.
    pub(super) fn elements_of(
        &mut self,
        level: &Level<'_>,
        stream: StreamId,
    ) -> Result<ArrayId, Full> {
        match self.program.intermediate_of(stream) {
            Some(id) if self.program.streams[stream].is_written => self.destination(level, id),
            Some(id) => self.provide(level, id, false),
            None => Ok(self.schedule.first_array(stream)),
        }
    }

    /// The operands of a lanewise product: the left side, the right one and the results.
    pub(super) fn lanewise_operands(
        &mut self,
        level: &Level<'_>,
        step: &Step,
        sides: [StreamId; 2],
        call: MultiplyCall,
    ) -> Result<TileOperands, Full> {
        let StepKind::Product([.., results]) = step.kind else { unreachable!("it is a product") };
        let start = self.code.operands.len() as u16;
        self.add_stream(level, sides[0], call.sides[0], 1)?;
        self.add_stream(level, sides[1], call.sides[1], 1)?;
        self.add_stream(level, results, call.results, 1)?;
        Ok(TileOperands { start, end: self.code.operands.len() as u16 })
    }

    fn is_written(&self, operand: &TileOperand) -> bool {
        operand.kind == ArrayKind::Elements && self.program.streams[operand.stream].is_written
    }

    /// Whether a tile function can step back through an operand by less than a chunk.
    fn can_go_back(&self, operand: &TileOperand) -> bool {
        let has_moving_masks = operand.positions.is_some_and(|id| {
            let Positions { masks, mask_steps: [.., chunk_step], .. } =
                self.code.positions[id.index()];
            masks.bytes != 0 && chunk_step != 0
        });
        let has_moving_parameters =
            operand.kind != ArrayKind::Elements && operand.lanes != Lanes::One;
        operand.dtype.bits() > 4 && !has_moving_masks && !has_moving_parameters
    }

    /// Adds an operand for each stream in which a step's reductions leave results.
    fn add_results(
        &mut self,
        level: &Level<'_>,
        step: &Step,
        results: Results,
    ) -> Result<(), Full> {
        for (number, fold) in step.folds().iter().enumerate() {
            for stream in fold.streams() {
                let (region, dtype) = match results {
                    Results::Final => {
                        let array = self.results_of(level, stream)?;
                        self.add_stream(level, stream, array, 1)?;
                        continue;
                    }
                    Results::Partial(first) => {
                        let totals = &self.code.totals[first.index() + number];
                        if stream == fold.result { totals.partials } else { totals.extremes }
                    }
                    Results::Dropped => self.partial_results(level, step, stream),
                };
                let (_, pitch) = self.result_extent(level, step);
                let class = Class {
                    dtype,
                    lanes: Lanes::Each,
                    is_staged: false,
                    moves_by_row: true,
                    moves_by_tap: false,
                };
                let array = self.schedule.first_array(stream);
                let operand = TileOperand::new(array, stream, ArrayKind::Elements, class);
                let route = Route::Partial(region);
                push(&mut self.code.operands, operand.with_route(route, pitch as isize, Some(0)))?;
            }
        }
        Ok(())
    }

    /// Adds the streams that a step prefetches for others, and says whether it is to do so. A tile
    /// function that runs across rows never does.
    fn add_prefetches(&mut self, level: &Level<'_>, step: &Step) -> Result<bool, Full> {
        let &Tiling { cols, taps, .. } = self.tiling(step.frame);
        let prefetches = self.schedule.outline.has_far_operand
            && taps == LoopId::UNIT
            && !step.ahead.is_empty()
            && level.extent(self.nest, cols) == self.nest.loops[cols].len;
        for &stream in step.ahead.iter().filter(|ahead| prefetches && !step.streams.contains(ahead))
        {
            let array = self.schedule.first_array(stream);
            let class = self.classify(level, stream, array);
            if !class.is_staged {
                let operand = self.in_place(stream, array, class);
                push(&mut self.code.operands, operand)?;
            }
        }
        Ok(prefetches)
    }

    /// Adds the elements of a stream, and any scales and zero points.
    fn add_stream(
        &mut self,
        level: &Level<'_>,
        stream: StreamId,
        elements: ArrayId,
        joined_rows: u16,
    ) -> Result<(), Full> {
        self.add_operand(level, stream, elements, joined_rows)?;
        let mut parameters = self.schedule.array_numbers(stream).skip(1);
        parameters.try_for_each(|array| {
            self.add_operand(level, stream, ArrayId(array as u16), joined_rows)
        })
    }

    fn tiling_of(&self, stream: StreamId) -> &Tiling {
        self.tiling(self.program.streams[stream].frame)
    }

    /// How an array reaches the tiles at a level, whose alignment is known by now.
    pub(super) fn classify(&self, level: &Level<'_>, stream: StreamId, array: ArrayId) -> Class {
        let tiling = self.tiling_of(stream);
        let lacks_list = |id| !self.schedule.varies(id, tiling.list);
        let usage = Use {
            is_written: self.program.streams[stream].is_written,
            is_one_per_row: tiling.is_along()
                && self.program.intermediate_of(stream).is_some_and(lacks_list),
            starts_on_chunks: level.alignment(self.nest, tiling.cols).is_multiple_of(CHUNK),
        };
        self.array(array).classify(self.nest, tiling, stream, usage)
    }

    /// The operand that reads or writes an array where it lies.
    fn in_place(&self, stream: StreamId, id: ArrayId, class: Class) -> TileOperand {
        let array = self.array(id);
        let tiling = self.tiling_of(stream);
        let row_step = array.strides.step(self.nest, tiling.rows).unwrap_or(0);
        let tap_step = array.step(self.nest, tiling.taps);
        TileOperand::new(id, stream, array.kind, class).with_route(
            Route::InPlace,
            row_step,
            tap_step,
        )
    }

    /// Adds one array to the operands of a call, and emits what it needs first: staging, the
    /// offsets of its taps, and masks.
    fn add_operand(
        &mut self,
        level: &Level<'_>,
        stream: StreamId,
        array: ArrayId,
        joined_rows: u16,
    ) -> Result<(), Full> {
        let class = self.classify(level, stream, array);
        let is_shared_row = class.lanes == Lanes::Each && !class.moves_by_row;
        let row_copies = if is_shared_row { joined_rows } else { 1 };
        let id = TileOperandId(self.code.operands.len() as u16);
        let mut operand = self.in_place(stream, array, class);
        if !IS_SMALL && let Some(lines) = self.schedule.transposed_lines(self.array(array)) {
            let [rows, cols, _] = self.extents(level, stream);
            let lines = lines.with_lanes(cols);
            let len = lines.count(rows, operand.row_step).saturating_mul(lines.pitch as usize);
            let buffer = self.code.scratch.take(class.dtype.bytes_for(len));
            let route = Route::Transposed { buffer, lines, number: self.code.transposed };
            self.code.transposed += 1;
            operand = operand.with_route(route, operand.row_step, operand.tap_step);
        } else if !IS_SMALL && let Some(lines) = self.padded_lines(level, stream, array) {
            let [rows, cols, _] = self.extents(level, stream);
            let buffer = self.code.scratch.take(class.dtype.bytes_for(lines.len(rows, cols)));
            let row_step = lines.pitch(cols) * usize::from(lines.lines_per_row);
            operand = operand.with_route(Route::Padded { buffer, lines }, row_step as isize, None);
            self.emit(level.hoisted(|kind| self.moves_at(array, kind)), Instruction::Stage(id))?;
        } else if class.is_staged || row_copies > 1 {
            operand = self.stage(level, id, operand, row_copies)?;
        }
        if class.moves_by_tap {
            let [.., taps] = self.extents(level, stream);
            let is_uneven = operand.tap_step.is_none();
            let tap_loop = self.tiling_of(stream).taps;
            operand.tap_offsets = self.code.scratch.take_array::<isize>(taps);
            let target = level.hoisted(|kind| is_uneven && kind.moves() == Some(tap_loop));
            // `Locate` lists the taps that may lie in a border.
            let has_borders = self.array(array).bordered.meets(&self.nest.loops[tap_loop]);
            if !has_borders || class.is_staged {
                self.emit(target, Instruction::ListTaps(id))?;
            }
        }
        operand.positions = self.locate(level, id, &operand)?;
        push(&mut self.code.operands, operand).map(drop)
    }

    /// The padded lines of a window, if the tiles at a level have all its taps, and whole pixels.
    fn padded_lines(
        &self,
        level: &Level<'_>,
        stream: StreamId,
        array: ArrayId,
    ) -> Option<PaddedLines> {
        let &Tiling { cols, taps, .. } = self.tiling_of(stream);
        let lines = self.schedule.padded_lines(self.array(array))?;
        let has_whole_pixels =
            level.alignment(self.nest, cols).is_multiple_of(lines.channels.into());
        (level.is_whole(taps) && has_whole_pixels).then_some(lines)
    }

    /// Whether an operand's array has other elements in each turn of a level.
    fn moves_at(&self, array: ArrayId, kind: LevelKind) -> bool {
        kind.moves().is_some_and(|along| self.array(array).step(self.nest, along) != Some(0))
    }

    /// The most rows, columns and taps in a tile of a stream's frame.
    fn extents(&self, level: &Level<'_>, stream: StreamId) -> [usize; 3] {
        self.tiling_of(stream).sides().map(|id| level.extent(self.nest, id))
    }

    /// The number of columns after which an array repeats, if each tile starts where it does.
    fn repeated_cols(&self, level: &Level<'_>, array: &Array, cols: LoopId) -> Option<usize> {
        let dims = self.nest.loops[cols].dims;
        let moving = dims.iter().skip_while(|&&dim| array.strides.stride(dim) == 0);
        let period: usize = moving.map(|dim| self.nest.lens[dim.index()]).product();
        let repeats = array.picks.is_none()
            && !array.is_intermediate()
            && period < self.nest.loops[cols].len
            && level.alignment(self.nest, cols).is_multiple_of(period);
        repeats.then(|| level.extent(self.nest, cols))
    }

    /// Gives an operand a buffer. Unless it is written, that is filled outside of each loop that
    /// the operand does not vary along, or is one that an earlier step has had filled there.
    fn stage(
        &mut self,
        level: &Level<'_>,
        id: TileOperandId,
        operand: TileOperand,
        row_copies: u16,
    ) -> Result<TileOperand, Full> {
        let array = self.array(operand.array);
        let cols_loop = self.tiling_of(operand.stream).cols;
        let is_written = self.is_written(&operand);
        let repeated_cols = (self.repeated_cols(level, array, cols_loop))
            .filter(|_| operand.lanes == Lanes::Each && !is_written);
        let target = level.hoisted(|kind| {
            kind.moves().is_some_and(|along| match self.program.intermediate_of(operand.stream) {
                Some(intermediate) => self.schedule.varies(intermediate, along),
                None if along == cols_loop && repeated_cols.is_some() => false,
                None => array.step(self.nest, along) != Some(0),
            })
        });
        let repeated_cols = repeated_cols.map(|cols| cols as u32);
        if let Some(earlier) = self.staged_at(target, &operand, (repeated_cols, row_copies)) {
            return Ok(operand.with_route(earlier.route, earlier.row_step, earlier.tap_step));
        }

        let [rows, cols, taps] = self.extents(level, operand.stream);
        let width = match operand.lanes {
            Lanes::Each => (cols * usize::from(row_copies)).next_multiple_of(CHUNK),
            Lanes::OnePerChunk => cols.div_ceil(CHUNK),
            Lanes::One => 1,
            Lanes::Copies => CHUNK,
        };
        let [moves_by_row, moves_by_tap] = operand.moves;
        let row_len = width.saturating_mul(if moves_by_tap { taps } else { 1 });
        let len = row_len.saturating_mul(if moves_by_row { rows } else { 1 });
        let has_lookup_cache = !IS_SMALL
            && self.schedule.is_roomy
            && array.is_data()
            && array.looked_up.meets(&self.nest.loops[cols_loop]);
        // Lanes that are outside or past a row's end read parameters too, and a nibble shares its
        // byte.
        let has_unfilled_parameters = operand.kind != ArrayKind::Elements
            && (operand.lanes == Lanes::Each || array.picks.is_some());

        let keeps_dtype = operand.dtype == array.strides.dtype;

        let bytes = operand.dtype.bytes_for(len);
        let is_filled_here =
            !is_written && target.body == level.body && operand.has_plain_elements();
        let idle = is_filled_here.then(|| self.idle_buffer(level, bytes, moves_by_tap)).flatten();
        let buffer = idle.unwrap_or_else(|| self.code.scratch.take(bytes));
        let lookup_cache =
            self.code.scratch.take_array::<RefCell<LookupCache>>(has_lookup_cache.into());
        if has_unfilled_parameters || operand.dtype.bits() == 4 {
            let word = if operand.kind == ArrayKind::Scales { 1.0_f32.to_bits() } else { 0 };
            self.emit(&Level::CALL, Instruction::Clear { region: buffer, word })?;
        }
        if !is_written {
            self.emit(target, Instruction::Stage(id))?;
        }
        let row_step = if moves_by_row { row_len as isize } else { 0 };
        let tap_step = if moves_by_tap { width as isize } else { 0 };
        let picks = self.schedule.picks_of(self.array(operand.array));
        let outside = picks.and_then(|picks| picks.outside).filter(|_| keeps_dtype);
        let route = Route::Staged { buffer, lookup_cache, repeated_cols, row_copies, outside };
        Ok(operand.with_route(route, row_step, Some(tap_step)))
    }

    /// A buffer of so many bytes that only bodies which have ended stage their inputs in. Each of those fills
    /// it anew whenever it runs, so the passes of a norm over a strided row can share one.
    ///
    /// A much smaller operand would keep an idle buffer from a later one that needs it all. So it takes a part of one
    /// only if it `is_of_list`, and is done with that when the loop over the list ends.
    fn idle_buffer(&self, level: &Level<'_>, bytes: usize, is_of_list: bool) -> Option<Region> {
        let staged = self.code.statements.iter().filter_map(|statement| {
            let Instruction::Stage(id) = statement.instruction else { return None };
            let operand = &self.code.operands[id.index()];
            let Route::Staged { buffer, .. } = operand.route else { return None };
            Some((buffer, self.has_ended(statement.body, level) && operand.has_plain_elements()))
        });
        let busy = staged.clone().filter(|&(_, is_idle)| !is_idle).map(|(buffer, _)| buffer);
        let suits =
            |buffer: &Region| is_of_list || (buffer.bytes as usize) < bytes.saturating_mul(2);
        let free_part = |buffer: Region| {
            let ends = busy.clone().filter(|other| other.overlaps(buffer)).map(Region::end);
            let start =
                ends.fold(buffer.start as usize, usize::max).checked_next_multiple_of(LINE)?;
            (start.checked_add(bytes)? <= buffer.end()).then(|| Budget(start).take(bytes))
        };
        staged.map(|(buffer, _)| buffer).filter(suits).find_map(free_part)
    }

    /// Whether a body runs to its end before the next instruction of a level. One that is still being
    /// lowered does not, even if that level is outside it.
    fn has_ended(&self, inner: BodyId, level: &Level<'_>) -> bool {
        let owner = self.code.statements.iter().find(|statement| match statement.instruction {
            Instruction::Loop { body, .. }
            | Instruction::Restart { body, .. }
            | Instruction::If { body, .. } => body == inner,
            _ => false,
        });
        owner.is_some_and(|statement| {
            level.outwards().any(|open| open.body == statement.body)
                || self.has_ended(statement.body, level)
        })
    }

    /// An earlier operand whose buffer is filled at a level with just what another needs.
    fn staged_at(
        &self,
        level: &Level<'_>,
        wanted: &TileOperand,
        repeated: (Option<u32>, u16),
    ) -> Option<TileOperand> {
        let statements =
            self.code.statements.iter().filter(|statement| statement.body == level.body);
        let mut staged = statements.filter_map(|statement| match statement.instruction {
            Instruction::Stage(id) => self.code.operands.get(id.index()).copied(),
            _ => None,
        });
        let repeats_alike = |route: Route| match route {
            Route::Staged { repeated_cols, row_copies, .. } => {
                (repeated_cols, row_copies) == repeated
            }
            _ => false,
        };
        staged.find(|other| {
            (other.array, other.stream) == (wanted.array, wanted.stream)
                && other.lanes == wanted.lanes
                && repeats_alike(other.route)
        })
    }

    /// Takes room for the masks and the looked-up offsets of an operand's elements, if it has
    /// picks.
    fn locate(
        &mut self,
        level: &Level<'_>,
        id: TileOperandId,
        operand: &TileOperand,
    ) -> Result<Option<PositionsId>, Full> {
        let array = self.array(operand.array);
        let picks = self.schedule.picks_of(array).filter(|_| operand.kind == ArrayKind::Elements);
        let picks = picks.filter(|_| !matches!(operand.route, Route::Padded { .. }));
        let is_staged = matches!(operand.route, Route::Staged { .. });
        let has_staged_else = matches!(operand.route, Route::Staged { outside: Some(_), .. });
        let has_masks = |picks: &Picks| picks.otherwise.is_some() && !has_staged_else;
        let Some(picks) = picks.filter(|picks| has_masks(picks) || !is_staged) else {
            return Ok(None);
        };
        let tiling = self.tiling_of(operand.stream);
        let varies = |id: LoopId| picks.picking.dims().meets(&self.nest.loops[id]);
        let [rows, cols, taps] = self.extents(level, operand.stream);
        let mut mask_steps = [0; 3];
        let mut words = 1_usize;
        let sides = [(tiling.rows, rows), (tiling.taps, taps), (tiling.cols, cols.div_ceil(CHUNK))];
        for (step, (id, count)) in mask_steps.iter_mut().zip(sides).rev() {
            if varies(id) {
                *step = words;
                words = words.saturating_mul(count);
            }
        }
        let has_row_offsets =
            !is_staged && array.is_data() && array.looked_up.meets(&self.nest.loops[tiling.rows]);
        let target = level.hoisted(|kind: LevelKind| kind.moves().is_some_and(varies));

        let scratch = &mut self.code.scratch;
        let positions = Positions {
            operand: id,
            header: scratch.take_array::<Picked>(1),
            masks: scratch.take_array::<u32>(if picks.otherwise.is_some() { words } else { 0 }),
            mask_steps,
            row_offsets: scratch.take_array::<isize>(if has_row_offsets { rows } else { 0 }),
        };
        let positions = PositionsId(push(&mut self.code.positions, positions)?);
        self.emit(target, Instruction::Locate(positions))?;
        Ok(Some(positions))
    }
}

impl TileOperand {
    /// An operand that is in place, and whose steps are still 0.
    fn new(array: ArrayId, stream: StreamId, kind: ArrayKind, class: Class) -> Self {
        let Class { dtype, lanes, moves_by_row, moves_by_tap, .. } = class;
        let chunk_bytes = match lanes {
            Lanes::Each => dtype.bytes_for(CHUNK) as isize,
            Lanes::OnePerChunk => dtype.bytes_for(1) as isize,
            Lanes::One | Lanes::Copies => 0,
        };
        Self {
            array,
            stream,
            kind,
            route: Route::InPlace,
            dtype,
            lanes,
            moves: [moves_by_row, moves_by_tap],
            row_step: 0,
            tap_step: Some(0),
            row_bytes: 0,
            chunk_bytes,
            tap_offsets: Region::default(),
            positions: None,
        }
    }

    fn with_route(self, route: Route, row_step: isize, tap_step: Option<isize>) -> Self {
        let routed = Self { route, row_step, tap_step, ..self };
        Self { row_bytes: routed.bytes_for(row_step), ..routed }
    }
}
