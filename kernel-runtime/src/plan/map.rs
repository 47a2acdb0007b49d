//! The driver of elementwise kernels: one stage, over pieces in whatever order suits memory.

use super::bind::{AXES, Binding};
use super::identity::moves_bits;
use super::nest::{Nest, Role, Walk};
use super::piece::{Piece, runs};
use super::scratch::{MAX_SCRATCH, with_scratch};
use super::stager::Stager;
use super::table::{self, Tables};
use super::{Call, split};
use crate::Error;
use crate::routines::copy::{Grid, copy};
use crate::simd::CHUNK;
use crate::tile::Port;
use arrayvec::ArrayVec;

/// The most bytes in a buffer that each piece fills. A few of them fit the first-level cache.
const PIECE_BYTES: usize = 8192;

/// Runs an elementwise kernel.
///
/// # Safety
/// As [`call`](super::call).
///
/// # Errors
/// If the call is bad.
pub unsafe fn run(call: &Call<'_>) -> Result<(), Error> {
    let binding = call.prepare()?;
    let axes: ArrayVec<u8, AXES> = binding.members(call.program.iterated).collect();
    if binding.volume(call.program.iterated) == 0 {
        return Ok(());
    }
    let mut nest = Nest::new();
    nest.build(call, &binding, &axes)?;
    let is_copy = moves_bits(call, &binding);
    if is_copy {
        nest.walks.retain(|walk| walk.is_data());
    }
    nest.split_blocks(&mut |nest| {
        choose_rows(nest, is_copy);
        // SAFETY: the call was checked, and both functions write only their nest's outputs.
        unsafe {
            split::in_parts(call, nest, nest.lens.len(), &|part| {
                if is_copy { move_bits(call, part) } else { compute(call, &binding, part) }
            })
        }
    });
    Ok(())
}

/// Leaves the output's densest loop innermost, and before it the one that best fills a tile.
fn choose_rows(nest: &mut Nest, is_copy: bool) {
    nest.simplify();
    while nest.lens.len() < 2 {
        nest.insert_axis(0, 1);
    }
    let (row, col) = (nest.lens.len() - 2, nest.lens.len() - 1);
    nest.inner = col;
    let longest = (0..col)
        .max_by_key(|&axis| nest.lens[axis])
        .filter(|_| nest.lens[row] * nest.lens[col] < 4 * CHUNK);
    if let Some(axis) = nest.crosswise_axis(col).or(longest) {
        nest.move_axis(axis, row);
    }
    // Elements that repeat within a very short row are cheaper to lay out along the other loop.
    let repeats = |walk: &Walk| walk.strides[col] == 0 && walk.strides[row] != 0;
    if !is_copy && nest.lens[col] <= 4 && nest.lens[row] >= CHUNK && nest.walks.iter().any(repeats)
    {
        nest.move_axis(row, col);
    }
}

unsafe fn move_bits(call: &Call<'_>, nest: &Nest) {
    let (row, col) = (nest.inner - 1, nest.inner);
    nest.each_position(row, |at| {
        let [from, to] = [&nest.walks[0], &nest.walks[1]].map(|walk| {
            let offset = walk.origin(nest, at);
            Grid { base: walk.base, offset, row: walk.strides[row], col: walk.strides[col] }
        });
        if (from.base, from.offset) != (to.base, to.offset) {
            // SAFETY: operands that overlap at all have the same places, and then nothing moves.
            unsafe {
                copy(call.backend, nest.walks[0].dtype, from, to, nest.lens[row], nest.lens[col])
            }
        }
    });
}

/// The rows and columns of the pieces that cover whole chunks of `cols` columns.
fn piece_size(nest: &Nest, capacity: usize, cols: usize) -> (usize, usize) {
    let row = nest.inner - 1;
    let staged = || nest.walks.iter().filter(|walk| !walk.is_direct(nest));
    let is_fixed_parameter =
        |walk: &Walk| matches!(walk.role, Role::Scale | Role::Zero) && walk.step(nest) == Some(0);
    if staged().any(|walk| walk.step(nest) != Some(0)) {
        let rows =
            if nest.crosswise_axis(nest.inner).is_some() { nest.lens[row].min(32) } else { 1 };
        let cols = cols.min(capacity / rows / CHUNK * CHUNK).max(CHUNK);
        (capacity / cols, cols)
    } else if staged().any(|walk| walk.strides[row] != 0 && !is_fixed_parameter(walk)) {
        (capacity / CHUNK, cols)
    } else {
        (capacity, cols)
    }
}

/// The rows that need a table each, if all but one input are the same throughout each row.
fn tables_needed(nest: &Nest, piece_rows: usize) -> Option<usize> {
    let row = nest.inner - 1;
    let mut fixed = nest.walks.iter().filter(|walk| walk.step(nest) == Some(0));
    let rows = if fixed.clone().any(|walk| walk.strides[row] != 0) { nest.lens[row] } else { 1 };
    let pays = nest.volume(0..nest.lens.len()) >= rows * table::WORTH_IT;
    (pays
        && rows <= table::MAX_TABLES.min(piece_rows)
        && fixed.all(|walk| walk.strides[..row].iter().all(|&stride| stride == 0)))
    .then_some(rows)
}

/// Makes rows of one chunk, as blocks of 32 give, into the chunks of one row if the outputs allow.
/// Starting a row costs a tile function more than a chunk does.
fn join_rows(call: &Call<'_>, ports: &mut [Port]) -> bool {
    let outputs = &ports[ports.len() - (call.operands.len() - call.program.inputs)..];
    let can_join = outputs.iter().all(|port| port.data.row == port.data.chunk)
        && !ports.iter().any(|port| port.varies);
    for port in ports.iter_mut().filter(|_| can_join) {
        for cursor in [&mut port.data, &mut port.scale, &mut port.zero] {
            cursor.chunk = cursor.row;
        }
    }
    can_join
}

unsafe fn compute(call: &Call<'_>, binding: &Binding, nest: &Nest) {
    let row = nest.inner - 1;
    let (rows, cols) = (nest.lens[row], nest.row_len());
    let moving = nest.walks.iter().filter(|walk| walk.step(nest) != Some(0));
    let widest = moving.map(|walk| walk.staged_dtype().bytes_for(1)).fold(1, usize::max);
    let mut capacity =
        (PIECE_BYTES / widest).min(rows.saturating_mul(cols.next_multiple_of(CHUNK)));
    while Stager::bytes_for(call, nest, capacity) > MAX_SCRATCH {
        capacity = (capacity / 2).next_multiple_of(CHUNK);
    }
    // Short rows are run end to end, and so are the partial chunks of long ones.
    let is_short = cols < 4 * CHUNK && cols % CHUNK != 0;
    let whole = if is_short { 0 } else { cols / CHUNK * CHUNK };
    let (piece_rows, piece_cols) = piece_size(nest, capacity, whole.max(CHUNK));
    let flat_rows = capacity / (cols - whole).max(1);
    let flat_rows = if flat_rows >= CHUNK { flat_rows / CHUNK * CHUNK } else { flat_rows };
    let (mut wanted, mut tables) = (
        tables_needed(nest, piece_rows).filter(|_| call.operands.len() == call.program.inputs + 1),
        None,
    );

    with_scratch(Stager::bytes_for(call, nest, capacity), &mut |scratch| {
        let mut stager = Stager::new(call, binding, nest, scratch, capacity);
        let mut run_tile = |ports: &mut [Port], (rows, chunks)| {
            // SAFETY: the ports cover the tile. The first piece has each row that needs a table.
            unsafe {
                if let Some(count) = wanted.take() {
                    let slots = call.program.stages[0].ports;
                    let dtype = |port: usize| call.operand_in(slots[port]).map(|raw| raw.dtype);
                    tables = Tables::new(call.backend, call.tile(0), ports, &dtype, count);
                }
                match &tables {
                    Some(tables) => tables.run(call.backend, ports, rows, chunks),
                    None if chunks == 1 && join_rows(call, ports) => call.tile(0)(ports, 1, rows),
                    None => call.tile(0)(ports, rows, chunks),
                }
            }
        };
        nest.each_position(row, |outer| {
            for (row, rows) in runs(0..rows, piece_rows) {
                for (col, cols) in runs(0..whole, piece_cols) {
                    let piece = Piece { outer, row, rows, col, cols, is_flat: false };
                    // SAFETY: the piece lies in the nest.
                    unsafe {
                        stager.run_with(0, &piece, &mut |ports| run_tile(ports, piece.tile()))
                    }
                }
            }
            for (row, rows) in runs(0..rows, flat_rows).take_while(|_| whole < cols) {
                let piece =
                    Piece { outer, row, rows, col: whole, cols: cols - whole, is_flat: true };
                // SAFETY: the piece lies in the nest.
                unsafe { stager.run(0, &piece) }
            }
        });
    });
}
