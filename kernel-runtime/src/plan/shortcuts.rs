//! Finds, in the instructions of a plan, the work that an exact shortcut can do instead.

use super::Schedule;
use super::array::Lanes;
use super::dense::{MAX_TABLES, MapStrategy};
use super::instruction::{BodyId, Instruction, Route, TileCall, TileOperand};
use super::lower::Code;
use crate::read::nest::{DimSet, LoopId};
use crate::types::Dtype;
use crate::types::program::Fold;
use crate::types::scratch::IS_SMALL;

/// Chooses the strategy of the last step, and fuses that step with the one before it where it can. For
/// a reduction of codes, any instruction between their two `Tile`s prevents that.
pub(super) fn apply(schedule: &mut Schedule<'_>, code: &mut Code<'_>) {
    schedule.outline.strategy = map_strategy(schedule, code).unwrap_or_default();
    let pair = code.lines.windows(2).enumerate().find_map(|(place, pair)| {
        match (pair[0].instruction, pair[1].instruction) {
            (Instruction::Tile(reduction), Instruction::Tile(map))
                if pair[0].body == pair[1].body =>
            {
                can_compare_codes(schedule, code, reduction, map).then_some((place, reduction, map))
            }
            _ => None,
        }
    });
    if let Some((place, reduction, map)) = pair {
        code.lines[place].instruction = Instruction::CompareCodes { reduction, map };
        code.remove_line(place + 1);
    }
    if let Some((place, map)) = fusible_epilogue(schedule, code) {
        code.lines[place].instruction = Instruction::Epilogue(map);
        schedule.outline.fuses_epilogue = true;
    }
}

/// The line of the program's simple epilogue, if the step before it has the same tiles and can reach
/// its operands. A product can run its operations, and a reduction across rows only store its output.
fn fusible_epilogue(schedule: &Schedule<'_>, code: &Code<'_>) -> Option<(usize, TileCall)> {
    let program = schedule.request.program;
    let epilogue = program.epilogue.filter(|_| !IS_SMALL)?;
    let [.., producer, last] = program.steps else { return None };
    let mut lines = code.lines.iter().enumerate();
    let (place, body, map) = lines.find_map(|(place, line)| match line.instruction {
        Instruction::Tile(call) if call.step.index() + 1 == program.steps.len() => {
            Some((place, line.body, call))
        }
        _ => None,
    })?;

    let [from, to] = [producer, last].map(|step| schedule.tiling(step.frame));
    let is_loop_over_list = |inner: BodyId| {
        let mut lines = code.lines.iter().filter(|line| line.body == body);
        lines.any(|line| match line.instruction {
            Instruction::Loop { id, body, .. } => (id, body) == (from.list, inner),
            _ => false,
        })
    };
    let mut producers = code.lines.iter().filter_map(|line| match line.instruction {
        Instruction::Multiply(call) | Instruction::MultiplyLanes { call, .. }
            if call.frame == producer.frame =>
        {
            Some(line.body == body || is_loop_over_list(line.body))
        }
        Instruction::Tile(call) if call.step.index() + 2 == program.steps.len() => {
            let results = code.operands[call.operands.range()].last()?;
            let gives_output = epilogue.ops.is_empty()
                && matches!(producer.folds(), [fold] if fold.result == results.stream)
                && matches!((results.route, results.dtype), (Route::InPlace, Dtype::F32))
                && !from.is_along();
            Some(line.body == body && gives_output)
        }
        _ => None,
    });
    let has_same_tiles = (producers.next(), producers.next()) == (Some(true), None)
        && (from.rows, from.cols) == (to.rows, to.cols);
    let is_in_reach = |stream| {
        let array = &schedule.arrays_of(stream)[0];
        let raw = array.operand().map(|operand| &schedule.request.operands[operand.index()]);
        array.is_matrix_of_f32(schedule.nest(), to) && raw.is_some_and(|raw| !raw.may_alias)
    };
    let suits = has_same_tiles
        && schedule.request.working_type == Dtype::F32
        && epilogue.streams().all(is_in_reach);
    suits.then_some((place, map))
}

/// How the last step runs, if it is a map with one store and nothing else has a list or picks.
fn map_strategy(schedule: &Schedule<'_>, code: &Code<'_>) -> Option<MapStrategy> {
    let program = schedule.request.program;
    if !program.has_one_store() || !program.lists.is_empty() || !schedule.picks.is_empty() {
        return None;
    }
    let call = code.lines.iter().find_map(|line| match line.instruction {
        Instruction::Tile(call) if call.step.index() == program.steps.len() - 1 => Some(call),
        _ => None,
    })?;
    let tiling = schedule.tiling(program.steps[call.step].frame);
    let operands = code.operands[call.operands.range()].iter();
    let array_of = |operand: &TileOperand| code.array(schedule, operand.array);
    let output = operands.clone().find(|operand| array_of(operand).is_output())?;

    // A table stands for the one operand that moves along a row. All else is fixed for each table.
    let is_fixed = |operand: &&TileOperand| matches!(operand.lanes, Lanes::One | Lanes::Copies);
    let mut fixed = operands.clone().filter(is_fixed);
    let mut moving =
        operands.filter(|operand| !is_fixed(operand) && !array_of(operand).is_output());
    let moves = |operand: &TileOperand, id| match array_of(operand) {
        array if array.is_intermediate() => schedule.moves(operand.stream, id),
        array => schedule.step(array, id) != Some(0),
    };
    let varies_by_row = fixed.clone().any(|operand| moves(operand, tiling.rows));
    let tables = if varies_by_row { schedule.len(tiling.rows) } else { 1 };
    let is_same_for_each_tile = |operand: &TileOperand| {
        let mut loops = schedule.outline.output_loops.iter();
        loops.all(|&id| id == tiling.rows || !moves(operand, id))
    };
    let input = moving.next().filter(|input| {
        array_of(input).is_data()
            && moving.next().is_none()
            && tables <= MAX_TABLES.min(tiling.size.rows)
            && fixed.all(is_same_for_each_tile)
    });
    let elements = schedule.outline.output_loops.iter().map(|&id| schedule.len(id)).product();
    // What a stage stores is read again soon, so it must not go past the caches.
    let may_stream = matches!(output.route, Route::InPlace) && !program.is_stage;
    Some(MapStrategy::choose(
        input.map(|input| (input.stream, input.dtype, tables)),
        (output.stream, output.dtype),
        elements,
        if may_stream { tiling.size.cols } else { 0 },
    ))
}

/// Whether a program is one extreme of 8-bit codes and a map of that to 8 bits, on the same tiles,
/// with dense rows of which all or none are inside.
fn can_compare_codes(
    schedule: &Schedule<'_>,
    code: &Code<'_>,
    reduction: TileCall,
    map: TileCall,
) -> bool {
    let [first, second] = schedule.request.program.steps else { return false };
    if !matches!(first.folds(), [Fold { terms: Some(_), .. }]) || first.only.is_some() {
        return false;
    }
    let [codes, _] = &code.operands[reduction.operands.range()] else { return false };
    let [extremes, output] = &code.operands[map.operands.range()] else { return false };
    let [from, to] = [first, second].map(|step| schedule.tiling(step.frame));
    let is_bytes = |operand: &TileOperand| {
        matches!(operand.dtype, Dtype::U8 | Dtype::I8) && operand.lanes == Lanes::Each
    };
    let array = code.array(schedule, codes.array);
    is_bytes(codes)
        && is_bytes(output)
        && !matches!(codes.route, Route::Staged { .. })
        && array.looked_up == DimSet::default()
        && !array.bounded.meets(&schedule.loops[from.cols])
        && code.array(schedule, extremes.array).is_intermediate()
        && schedule.request.working_type == Dtype::F32
        && schedule.request.operands.iter().all(|raw| !raw.may_alias)
        && (from.rows, from.cols, from.taps) == (to.rows, to.cols, from.list)
        && to.list == LoopId::UNIT
}
