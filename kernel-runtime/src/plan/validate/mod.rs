//! Proves that a plan stays inside its operands, their parameters and its scratch.
//!
//! It runs once for each plan, in every build, and trusts nothing that the planner decided. The
//! proof has three parts:
//!
//! 1. Over all positions of the loops, each array of an operand stays within that operand. A range
//!    never leaves its loop, so this covers every address that is found from strides.
//! 2. A buffer has room for the ranges at which it is placed, and is used only within those.
//! 3. A tile function steps through each operand as its array does, or within its own buffer.
//!
//! Threads write apart because each output has a different element for each position. Copies and
//! microkernels check their own buffers as they run.

#[cfg(all(test, feature = "std"))]
mod tests;

use super::array::{Array, ArrayId, Lanes};
use super::instruction::{
    BodyId, Instruction, MultiplyCall, Route, TileCall, TileOperand, TileOperands,
};
use super::level::{Level, LevelKind};
use super::padded::PaddedLines;
use super::schedule::loop_of;
use super::{MapStrategy, Plan, Request};
use crate::dot::PANEL;
use crate::read::nest::{ArrayKind, DimId, DimSet, LoopId};
use crate::simd::CHUNK;
use crate::types::layout::span;
use crate::types::order::{LANES, RUN, SPAN};
use crate::types::program::{Fold, StepId};
use crate::types::scratch::{IS_SMALL, Region};
use crate::types::{Dtype, Error, Raw};
use core::ops::Range;

/// What a plan gets wrong.
type Flaw = &'static &'static str;

fn require(holds: bool, flaw: Flaw) -> Result<(), Flaw> {
    if holds { Ok(()) } else { Err(flaw) }
}

#[inline(never)]
pub(super) fn validate(plan: &Plan<'_>, request: &Request<'_>) -> Result<(), Error> {
    if plan.outline.is_empty {
        return Ok(());
    }
    let of_operand = |array| Some((array, request.operand_of(array)?));
    (plan.arrays.iter().filter_map(of_operand))
        .try_for_each(|(array, raw)| check_array(plan, array, raw))
        .and_then(|()| check_strategy(plan))
        .and_then(|()| check_epilogue(plan))
        .and_then(|()| check_body(plan, &Level::CALL))
        .map_err(|flaw| {
            error!(
                Unsupported,
                "the call was not run, because kernelsmith made a faulty plan: {}", flaw
            )
        })
}

/// The offsets that an array's memory has, counted as its strides count them.
fn offsets_in_memory(array: &Array, raw: &Raw) -> Range<isize> {
    let (span, first, dtype) = match (array.kind.parameters(raw), raw.packed) {
        (Some(parameters), _) if parameters.len == 0 => return 0..0,
        (Some(parameters), _) => (parameters.span(), parameters.offset, parameters.dtype),
        _ if raw.layout.elements == 0 => return 0..0,
        (None, Some(summed)) => {
            return crate::dot::packing::places(&raw.layout.shape, summed).span();
        }
        (None, None) => (raw.layout.span(), raw.layout.offset, raw.dtype),
    };
    // The base is the byte that holds the first element.
    let base = if dtype.bits() == 4 { first & !1 } else { first };
    span.start - base..span.end - base
}

/// The least and the greatest offset of an array, if each dim has a first and a last index. It is
/// `None` if all of that is outside. What a bound or a lookup adds lies along its dimension,
/// wherever it is followed.
pub(super) fn offsets_reached(
    plan: &Plan<'_>,
    array: &Array,
    raw: &Raw,
    indices: &dyn Fn(DimId) -> (usize, usize),
) -> Option<(i128, i128)> {
    let mut strides = array.strides;
    let mut lowest = 0_i128;
    let mut highest = 0_i128;
    let mut extend = |first: isize, last: isize, stride: isize| {
        let [a, b] = [first, last].map(|steps| steps as i128 * stride as i128);
        lowest += a.min(b);
        highest += a.max(b);
        (first <= last).then_some(())
    };
    if let Some(picking) = plan.picks_of(array).map(|picks| &picks.picking) {
        let mut found = picking.lookups.iter().fold(0, |found, lookup| found | lookup.finds);
        for bound in picking.bounds.iter() {
            strides.follow(&bound.position, bound.stride.wrapping_neg(), 1);
            let (least, most) = bound.span(indices);
            match bound.border.filter(|_| least < 0 || most >= bound.len) {
                Some(border) => {
                    strides.offset =
                        strides.offset.wrapping_sub(border.first.wrapping_mul(bound.stride));
                    found |= 1 << border.dimension;
                }
                None => extend(least.max(0), most.min(bound.len - 1), bound.stride)?,
            }
        }
        for (dimension, &len) in raw.layout.shape.iter().enumerate() {
            if found >> dimension & 1 == 1 {
                let last = len.checked_sub(1)? / picking.spacing.block(dimension);
                extend(0, last as isize, picking.spacing.strides[dimension]);
            }
        }
    }
    for dim in (0..plan.nest.lens.len() as u8).map(DimId) {
        let steps = |index: usize| {
            strides.block_on(dim).map_or(index, |block| (index + block.phase) / block.len)
        };
        let (first, last) = indices(dim);
        extend(steps(first) as isize, steps(last) as isize, strides.stride(dim));
    }
    Some((strides.offset as i128 + lowest, strides.offset as i128 + highest))
}

/// Part 1: an array stays within its operand, at all positions of the loops.
fn check_array(plan: &Plan<'_>, array: &Array, raw: &Raw) -> Result<(), Flaw> {
    let frame = &plan.binding.program.frames[array.stream.frame];
    let mut lists = frame.context.iter().chain(&frame.list);
    if lists.any(|&list| plan.nest.loops[loop_of(list)].len == 0) {
        return Ok(());
    }
    let all_indices = |dim: DimId| (0, plan.nest.lens[dim.index()].saturating_sub(1));
    let Some((lowest, highest)) = offsets_reached(plan, array, raw, &all_indices) else {
        return Ok(());
    };
    let memory = offsets_in_memory(array, raw);
    let is_inside = memory.start as i128 <= lowest && highest < memory.end as i128;
    require(
        is_inside || raw.layout.elements == 0 && array.picks.is_some(),
        &"an array leaves its operand",
    )?;
    if array.is_output() { check_output(plan, array) } else { Ok(()) }
}

/// Each position of the loops has a different element, and parts of a 4-bit output share no byte.
fn check_output(plan: &Plan<'_>, array: &Array) -> Result<(), Flaw> {
    let tiling = plan.tiling(array.stream.frame);
    let loops = plan.outline.output_loops.iter().chain([&tiling.list]);
    let dims = loops.clone().flat_map(|&id| plan.nest.loops[id].dims.iter().copied());
    let size = |dim: DimId| array.strides.stride(dim).unsigned_abs();
    let steps_over_smaller_dims = |dim: DimId| {
        let smaller = dims.clone().filter(|&other| other != dim && size(other) <= size(dim));
        size(dim) > smaller.map(|other| (plan.nest.lens[other.index()] - 1) * size(other)).sum()
    };
    require(dims.clone().all(steps_over_smaller_dims), &"an output's elements coincide")?;

    // With `is_cut_anywhere`, each cut is checked as it is made.
    let cuts_between_bytes = |&id: &LoopId| {
        let along = &plan.nest.loops[id];
        let has_even_strides = along.dims.iter().all(|&dim| size(dim) % 2 == 0);
        let is_dense = array.strides.step(plan.nest, id) == Some(1);
        has_even_strides || is_dense && along.part_grain.is_multiple_of(2)
    };
    let is_apart = array.strides.dtype.bits() > 4
        || plan.outline.is_cut_anywhere
        || array.strides.offset % 2 == 0 && loops.clone().all(cuts_between_bytes);
    require(is_apart, &"threads could share a byte")
}

/// Part 3, for a table or a streamed output. Either calls the tile function on a buffer of its own,
/// with only one store redirected.
fn check_strategy(plan: &Plan<'_>) -> Result<(), Flaw> {
    let is_plain = matches!(plan.outline.strategy, MapStrategy::Tile);
    require(is_plain || plan.binding.program.has_one_store(), &"a shortcut leaves out a store")
}

/// Part 3, for a product that does the work of the epilogue: its tiles step through the operands of that.
fn check_epilogue(plan: &Plan<'_>) -> Result<(), Flaw> {
    let program = plan.binding.program;
    let epilogue = program.epilogue.filter(|_| !IS_SMALL && plan.outline.fuses_epilogue);
    let (Some(epilogue), [.., producer, _]) = (epilogue, program.steps) else { return Ok(()) };
    let is_in_reach = epilogue.streams().all(|id| {
        let array = plan.array(ArrayId(plan.arrays_of(id).start));
        array.suits_register_epilogue(plan.nest, plan.tiling(producer.frame))
    });
    require(is_in_reach, &"an epilogue does not step as its arrays do")
}

/// Checks parts 2 and 3 for each instruction of a body, and of the bodies within it.
fn check_body(plan: &Plan<'_>, level: &Level<'_>) -> Result<(), Flaw> {
    let check_inner =
        |body: BodyId, kind| check_body(plan, &Level { outer: Some(level), body, kind });
    plan.body(level.body).iter().try_for_each(|statement| match statement.instruction {
        Instruction::Loop { id, advance, sharing, body } => {
            let limits = advance.limits(sharing, plan.outline, plan.products);
            check_inner(body, level.cut(plan.nest, id, limits, false))
        }
        Instruction::Restart { id, test, body } => {
            require(!plan.outline.output_loops.contains(&id), &"a thread leaves its part")?;
            check_inner(body, LevelKind::Restart { id, test })
        }
        Instruction::If { array, body, .. } => {
            check_use(plan, level, array).and_then(|()| check_inner(body, LevelKind::If))
        }
        Instruction::Place { array, dims } => check_buffer(plan, level, plan.array(array), dims),
        Instruction::Tile(call) => check_call(plan, level, call),
        Instruction::Epilogue { body } => check_inner(body, LevelKind::If),
        Instruction::ReduceAndMap { reduction, map } => {
            let steps = plan.binding.program.steps;
            let [from, to] = [reduction, map].map(|call| plan.tiling(steps[call.step].frame));
            require((from.rows, from.cols) == (to.rows, to.cols), &"fused steps have other tiles")?;
            check_call(plan, level, reduction).and_then(|()| check_call(plan, level, map))
        }
        Instruction::MultiplyLanes { operands, .. } => check_tile(plan, level, operands, None),
        Instruction::Multiply(MultiplyCall {
            sides: [left, right],
            results,
            frame,
            product,
            ..
        }) => {
            let (tiling, product) = (plan.tiling(frame), &plan.products[product.index()]);
            let k = level.extent(plan.nest, tiling.list);
            require(k <= product.k_block(), &"a product's list is uncut")?;
            let ends = level.alignment(plan.nest, tiling.cols) | plan.nest.loops[tiling.cols].len;
            let is_grouped = product.left.is_grouped();
            require(!is_grouped || ends.is_multiple_of(PANEL), &"a panel leaves its groups")?;
            [left, right, results].into_iter().try_for_each(|array| check_use(plan, level, array))
        }
        Instruction::Copy { from, to, .. } => {
            check_use(plan, level, from).and_then(|()| check_use(plan, level, to))
        }
        Instruction::Merge { totals, .. } => {
            check_use(plan, level, plan.totals[totals.index()].results)
        }
        Instruction::SetIfEmpty { results, .. } => check_use(plan, level, results),
        Instruction::Stage(id) | Instruction::WriteBack(id) => {
            check_use(plan, level, plan.operands[id.index()].array)
        }
        Instruction::Clear { .. } | Instruction::ListTaps(_) | Instruction::Locate(_) => Ok(()),
    })
}

/// Whether a region lies in the scratch, and has room for so many bytes.
fn holds(plan: &Plan<'_>, region: Region, bytes: usize) -> bool {
    bytes <= region.bytes as usize
        && region.start as usize + region.bytes as usize <= plan.outline.scratch
}

fn loop_ids(plan: &Plan<'_>) -> impl Iterator<Item = LoopId> {
    (0..plan.nest.loops.len() as u8).map(LoopId)
}

/// Part 2: the room of a buffer that starts at the present position along `dims`.
fn check_buffer(
    plan: &Plan<'_>,
    level: &Level<'_>,
    array: &Array,
    dims: DimSet,
) -> Result<(), Flaw> {
    let mut last = array.strides.offset as usize;
    for id in loop_ids(plan) {
        let along = &plan.nest.loops[id];
        let pitch = array.strides.step(plan.nest, id).and_then(|step| usize::try_from(step).ok());
        let is_relative = along.dims.iter().all(|&dim| dims.has(dim));
        let positions = if is_relative { level.extent(plan.nest, id) } else { along.len };
        require(is_relative || !dims.meets(along), &"a buffer is placed along part of a loop")?;
        let pitch = pitch.ok_or(&"a buffer has uneven strides")?;
        last = last.saturating_add(pitch.saturating_mul(positions.saturating_sub(1)));
    }
    // A tile function may write a whole chunk from any element.
    let bytes = array.strides.dtype.bytes_for(last.saturating_add(CHUNK));
    require(array.buffer.is_some_and(|region| holds(plan, region, bytes)), &"a buffer is too small")
}

/// Part 2: a buffer has been placed in a body around this level, and no range has since left it.
fn check_use(plan: &Plan<'_>, level: &Level<'_>, id: ArrayId) -> Result<(), Flaw> {
    if !plan.array(id).is_intermediate() {
        return Ok(());
    }
    let placed = plan.statements.iter().find_map(|statement| match statement.instruction {
        Instruction::Place { array, dims } if array == id => Some((statement.body, dims)),
        _ => None,
    });
    let (placed_in, dims) = placed.ok_or(&"a buffer is never placed")?;
    // A `Restart` runs once, so what it places lasts for the body around it.
    let restart = plan.statements.iter().find(
        |statement| matches!(statement.instruction, Instruction::Restart { body, .. } if body == placed_in),
    );
    let home = restart.map_or(placed_in, |statement| statement.body);
    for level in level.outwards() {
        match level.kind {
            _ if level.body == home => return Ok(()),
            LevelKind::Restart { id, .. } if dims.meets(&plan.nest.loops[id]) => break,
            _ => {}
        }
    }
    Err(&"a buffer is used outside of its ranges")
}

/// Part 3, for a tile function. If it joins rows, each operand must have room for them.
fn check_call(plan: &Plan<'_>, level: &Level<'_>, call: TileCall) -> Result<(), Flaw> {
    let tiling = plan.tiling(plan.binding.program.steps[call.step].frame);
    let cols = plan.nest.loops[tiling.cols].len;
    let has_room = |operand: &TileOperand| match (operand.lanes, operand.route) {
        (Lanes::One | Lanes::Copies, _) => operand.row_step == 0,
        (Lanes::Each, Route::InPlace) => {
            operand.row_step == cols as isize && operand.kind == ArrayKind::Elements
        }
        (Lanes::Each, Route::Staged { buffer, row_copies, .. }) => {
            let len = (cols * usize::from(row_copies)).next_multiple_of(CHUNK);
            (operand.row_step, row_copies) == (0, call.joined_rows)
                && holds(plan, buffer, operand.dtype.bytes_for(len))
        }
        _ => false,
    };
    let can_join = || {
        let mut operands = plan.operands[call.operands.range()].iter();
        tiling.list == LoopId::UNIT
            && level.extent(plan.nest, tiling.cols) == cols
            && operands.all(|operand| operand.positions.is_none() && has_room(operand))
    };
    require(call.joined_rows == 1 || can_join(), &"joined rows do not follow one another")?;
    let can_overrun = || {
        let mut operands = plan.operands[call.operands.range()].iter();
        tiling.list == LoopId::UNIT
            && operands.all(|operand| {
                operand.can_overrun_rows(cols, plan.array(operand.array), plan.positions)
            })
    };
    require(!call.overruns_rows || can_overrun(), &"overrun rows do not follow one another")?;
    if let Some(lanes) = call.joined_taps {
        let (results, terms) =
            plan.operands[call.operands.range()].split_last().ok_or(&"no results")?;
        let can_join = results.dtype == Dtype::F32
            && terms.iter().all(|operand| operand.can_join_taps(cols))
            && holds(plan, lanes, (LANES * cols + CHUNK) * size_of::<f32>());
        require(can_join, &"joined taps do not follow one another")?;
    }
    check_tile(plan, level, call.operands, Some(call.step))
}

/// Part 3, for the operands of a tile function or of a lanewise product.
fn check_tile(
    plan: &Plan<'_>,
    level: &Level<'_>,
    operands: TileOperands,
    step: Option<StepId>,
) -> Result<(), Flaw> {
    let folds = step.map_or(&[][..], |step| plan.binding.program.steps[step].folds());
    for operand in &plan.operands[operands.range()] {
        let tiling = plan.tiling_of(operand.stream);
        let extents @ [rows, cols, taps] = tiling.sides().map(|id| level.extent(plan.nest, id));
        // The accumulators of a whole sum are only as wide as a span needs.
        let overflows_lanes =
            tiling.is_along() && cols > SPAN && folds.iter().any(|fold| fold.is_whole);
        let is_never_empty = tiling.sides().iter().all(|&id| !level.may_be_empty(id));
        require(
            is_never_empty && !extents.contains(&0) && taps <= RUN && !overflows_lanes,
            &"a tile has a bad extent",
        )?;
        let [_, moves_by_tap] = operand.moves;
        let has_taps = !moves_by_tap || holds(plan, operand.tap_offsets, taps * size_of::<isize>());
        require(has_taps, &"a tile has too many taps")?;

        let is_sum = |fold: &Fold| fold.has_runs() && fold.result == operand.stream;
        let runs =
            if tiling.is_along() && folds.iter().any(is_sum) { cols.div_ceil(RUN) } else { 1 };
        let row_len = match operand.lanes {
            Lanes::Each => cols.next_multiple_of(CHUNK),
            Lanes::OnePerChunk => cols.div_ceil(CHUNK),
            Lanes::One => 1,
            Lanes::Copies => CHUNK,
        };
        let steps = [operand.row_step, operand.tap_step.unwrap_or(0)];
        let corners = span(0, &[rows, taps], &steps);
        let (buffer, elements) = match operand.route {
            Route::InPlace => {
                require(runs == 1, &"a sum has several runs, and room for one")?;
                check_in_place(plan, level, operand)?;
                continue;
            }
            Route::Partial(buffer) if tiling.is_along() => {
                (buffer, rows.next_multiple_of(CHUNK) * runs)
            }
            Route::Partial(buffer) | Route::Staged { buffer, .. } => {
                require(corners.start == 0, &"a tile steps back out of its buffer")?;
                (buffer, corners.end as usize - 1 + row_len)
            }
            Route::Padded { .. } | Route::Transposed { .. } if IS_SMALL => {
                return Err(&"a small target copies no lines");
            }
            Route::Padded { buffer, lines } => {
                check_padded(plan, level, operand, lines)?;
                (buffer, lines.len(rows, cols))
            }
            Route::Transposed { buffer, lines, .. } => {
                require(row_len <= lines.pitch as usize, &"transposed lines are too short")?;
                let strides = &plan.array(operand.array).strides;
                let mut dims = [tiling.rows, tiling.taps]
                    .into_iter()
                    .flat_map(|id| plan.nest.loops[id].dims.iter());
                require(
                    dims.all(|&dim| strides.stride(dim) % lines.spacing as isize == 0),
                    &"a tile steps between its lines",
                )?;
                (buffer, lines.count(rows, operand.row_step) * lines.pitch as usize)
            }
        };
        require(
            holds(plan, buffer, operand.dtype.bytes_for(elements)),
            &"a tile leaves its buffer",
        )?;
    }
    Ok(())
}

/// Part 3, for the layout of padded lines. As they run, `pad_lines` asserts that it reads inside the operand, and
/// `list_padded_taps` that each tap is within the halo.
fn check_padded(
    plan: &Plan<'_>,
    level: &Level<'_>,
    operand: &TileOperand,
    lines: PaddedLines,
) -> Result<(), Flaw> {
    let tiling = plan.tiling_of(operand.stream);
    let pitch = lines.pitch(level.extent(plan.nest, tiling.cols));
    let has_whole_pixels =
        level.alignment(plan.nest, tiling.cols).is_multiple_of(lines.channels.into());
    let follows_lines = operand.row_step == (pitch * usize::from(lines.lines_per_row)) as isize
        && operand.tap_step.is_none()
        && level.is_whole(tiling.taps)
        && has_whole_pixels;
    require(
        follows_lines && plan.array(operand.array).strides.has_no_gaps,
        &"a tile does not step as its padded lines do",
    )
}

/// Part 3, for an operand that has no buffer: the tile function's steps must be those of the array.
fn check_in_place(plan: &Plan<'_>, level: &Level<'_>, operand: &TileOperand) -> Result<(), Flaw> {
    let array = plan.array(operand.array);
    let tiling = plan.tiling_of(operand.stream);
    let has_masks = operand.positions.is_some_and(|id| plan.positions[id.index()].masks.bytes != 0);
    let picks = plan.picks_of(array).filter(|picks| picks.otherwise.is_some());
    require(picks.is_none() || has_masks, &"a position outside is not masked")?;
    if array.is_test() {
        return Ok(());
    }
    check_use(plan, level, operand.array)?;
    let crosses = |id: LoopId| array.bordered.meets(&plan.nest.loops[id]);
    let is_corrected =
        !crosses(tiling.rows) && !crosses(tiling.cols) && operand.positions.is_some();
    require(!array.has_borders() || is_corrected, &"a tile crosses a border")?;
    let strides = &array.strides;
    let [row_step, col_step, tap_step] = tiling.sides().map(|id| strides.step(plan.nest, id));
    let cols = &plan.nest.loops[tiling.cols];
    let starts_on_chunks = level.alignment(plan.nest, tiling.cols).is_multiple_of(CHUNK);
    let is_dense = col_step == Some(1) || level.extent(plan.nest, tiling.cols) == 1;
    let follows_cols = match (operand.lanes, operand.kind) {
        (Lanes::One, _) => true,
        (Lanes::Each, ArrayKind::Elements) => is_dense,
        (Lanes::Each, _) => is_dense && starts_on_chunks && cols.len.is_multiple_of(CHUNK),
        (Lanes::OnePerChunk, _) => strides.block.is_some_and(|block| {
            starts_on_chunks && (block.len, block.phase, strides.stride(block.dim)) == (CHUNK, 0, 1)
        }),
        (Lanes::Copies, _) => false,
    };
    let is_on_bytes = operand.dtype.bits() > 4
        || starts_on_chunks && array.starts_on_bytes(plan.nest, tiling.cols);
    let follows_array = (strides.dtype, strides.format) == (operand.dtype, None)
        && row_step == Some(operand.row_step)
        && (operand.tap_step.is_none() || operand.tap_step == tap_step)
        && follows_cols
        && is_on_bytes;
    require(follows_array, &"a tile does not step as its array does")
}
