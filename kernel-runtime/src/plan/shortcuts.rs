//! Finds, in the instructions of a plan, the work that an exact shortcut can do instead.

use super::Schedule;
use super::array::Lanes;
use super::dense::{MAX_TABLES, MapStrategy};
use super::instruction::{Instruction, Route, TileCall, TileOperand};
use super::lower::{Code, Full};
use crate::read::nest::LoopId;
use crate::types::Dtype;
use crate::types::program::StepId;
use crate::types::scratch::IS_SMALL;

/// Chooses the strategy of the last step, and fuses that step with the one whose results it reads where
/// it can.
pub(super) fn apply(schedule: &mut Schedule<'_>, code: &mut Code<'_>) -> Result<(), Full> {
    let last = StepId(schedule.request.program.steps.len() as u8 - 1);
    let Some((place, map)) = only_call_of(code, last) else { return Ok(()) };
    schedule.outline.strategy = map_strategy(schedule, code, map).unwrap_or_default();
    if !IS_SMALL && let Some((earlier, reduction)) = fusible_reduction(schedule, code, place, map) {
        // No step between the two reads the results, so the reduction can wait for the map.
        code.statements[place].instruction = Instruction::ReduceAndMap { reduction, map };
        code.remove_statement(earlier);
    } else if !IS_SMALL && let Some(start) = start_of_fusible_epilogue(schedule, code, place) {
        code.wrap_rest_of_body(start, |body| Instruction::Epilogue { body })?;
        schedule.outline.fuses_epilogue = true;
    }
    Ok(())
}

/// The statement that calls a step's tile function, if just one does.
fn only_call_of(code: &Code<'_>, step: StepId) -> Option<(usize, TileCall)> {
    let mut calls = code.statements.iter().enumerate().filter_map(|(place, statement)| {
        match statement.instruction {
            Instruction::Tile(call) if call.step == step => Some((place, call)),
            _ => None,
        }
    });
    calls.next().filter(|_| calls.next().is_none())
}

/// The statement of a reduction across rows that can run as one with the last map, which is at `place`.
fn fusible_reduction(
    schedule: &Schedule<'_>,
    code: &Code<'_>,
    place: usize,
    map: TileCall,
) -> Option<(usize, TileCall)> {
    let program = schedule.request.program;
    let (earlier, reduction) = only_call_of(code, program.fold_with_map?)?;
    let [from, to] = [reduction, map].map(|call| schedule.tiling(program.steps[call.step].frame));
    let results = code.operands[reduction.operands.range()].last()?;
    let reads_in_place = |operand: &TileOperand| {
        operand.array == results.array && matches!(operand.route, Route::InPlace)
    };
    let has_same_tiles = code.statements[earlier].body == code.statements[place].body
        && (from.rows, from.cols, from.taps) == (to.rows, to.cols, from.list)
        && from.taps != LoopId::UNIT
        && matches!(results.route, Route::InPlace)
        && code.operands[map.operands.range()].iter().any(reads_in_place)
        && schedule.request.operands.iter().all(|raw| !raw.may_alias);
    let is_fused = has_same_tiles && map.can_overlap && reduction.joined_taps.is_none();
    is_fused.then_some((earlier, reduction))
}

/// The first statement of the program's simple epilogue, whose tile function is called at `place`. It must
/// follow each tile of the product before it, which must be able to reach its operands.
fn start_of_fusible_epilogue(
    schedule: &Schedule<'_>,
    code: &Code<'_>,
    place: usize,
) -> Option<usize> {
    let program = schedule.request.program;
    let (Some(epilogue), [.., producer, _]) = (program.epilogue, program.steps) else {
        return None;
    };
    let tiling = schedule.tiling(producer.frame);
    // The statement of the `Loop` around a statement, and the loop that it cuts.
    let loop_around = |place: usize| {
        code.statements.iter().enumerate().find_map(|(outer, statement)| {
            match statement.instruction {
                Instruction::Loop { id, body, .. } if body == code.statements[place].body => {
                    Some((outer, id))
                }
                _ => None,
            }
        })
    };
    let mut products =
        code.statements.iter().enumerate().filter(|(_, statement)| match statement.instruction {
            Instruction::Multiply(call) | Instruction::MultiplyLanes { call, .. } => {
                call.frame == producer.frame
            }
            _ => false,
        });
    let (multiply, _) = products.next().filter(|_| products.next().is_none())?;
    let over_k = loop_around(multiply).filter(|&(_, id)| id == tiling.list);
    let product = over_k.map_or(multiply, |(outer, _)| outer);

    let mut around_map = core::iter::successors(Some(place), |&inner| Some(loop_around(inner)?.0));
    let follows_product = around_map.any(|outer| {
        outer > product && code.statements[outer].body == code.statements[product].body
    });
    let is_in_reach = |stream| {
        let array = &schedule.arrays_of(stream)[0];
        let raw = schedule.request.operand_of(array);
        array.suits_register_epilogue(schedule.nest(), tiling)
            && raw.is_some_and(|raw| !raw.may_alias)
    };
    let suits = follows_product
        && schedule.request.working_type == Dtype::F32
        && epilogue.streams().all(is_in_reach);
    suits.then_some(product + 1)
}

/// How the last step runs, if it is a map with one store and nothing else has a list or picks.
fn map_strategy(schedule: &Schedule<'_>, code: &Code<'_>, call: TileCall) -> Option<MapStrategy> {
    let program = schedule.request.program;
    if !program.has_one_store() || !program.lists.is_empty() || !schedule.picks.is_empty() {
        return None;
    }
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
