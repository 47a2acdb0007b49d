//! The driver of elementwise kernels: one stage, over pieces in whatever order suits memory.

use super::bind::{AXES, Binding};
use super::check::moves_bits;
use super::nest::{Nest, Role, Walk};
use super::scratch::{MAX_SCRATCH, with_scratch};
use super::stager::{Piece, Stager};
use super::table::{self, Tables};
use super::{Call, split};
use crate::Error;
use crate::routines::copy::{Grid, copy};
use crate::simd::CHUNK;
use arrayvec::ArrayVec;

/// The most elements in a staged piece. A few buffers of them fit the first-level cache.
const PIECE: usize = 2048;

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
            let offset =
                (0..row).fold(walk.offset, |offset, axis| offset + walk.reach(axis, at[axis]));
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

unsafe fn compute(call: &Call<'_>, binding: &Binding, nest: &Nest) {
    let row = nest.inner - 1;
    let (rows, cols) = (nest.lens[row], nest.row_len());
    let mut capacity = PIECE.min(rows.saturating_mul(cols.next_multiple_of(CHUNK)));
    while Stager::bytes_for(nest, capacity) > MAX_SCRATCH {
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
    let no_temps = |_| unreachable!("an elementwise kernel has no temps");

    with_scratch(Stager::bytes_for(nest, capacity), &mut |scratch| {
        let mut stager = Stager::new(call, binding, nest, scratch, capacity);
        nest.each_position(row, |mut at| {
            for first in (0..rows).step_by(piece_rows) {
                at[row] = first;
                for col in (0..whole).step_by(piece_cols) {
                    let piece = Piece {
                        at,
                        rows: piece_rows.min(rows - first),
                        col,
                        cols: piece_cols.min(whole - col),
                        is_flat: false,
                    };
                    let (rows, chunks) = piece.tile();
                    // SAFETY: the piece lies in the nest. The first piece has each row that needs a table.
                    unsafe {
                        stager.run_with(0, &piece, &no_temps, &mut |ports| {
                            if let Some(count) = wanted.take() {
                                let slots = call.program.stages[0].ports;
                                let dtype =
                                    |port: usize| call.operand_in(slots[port]).map(|raw| raw.dtype);
                                tables =
                                    Tables::new(call.backend, call.tile(0), ports, &dtype, count);
                            }
                            match &tables {
                                Some(tables) => tables.run(call.backend, ports, rows, chunks),
                                None => call.tile(0)(ports.as_ptr(), rows, chunks),
                            }
                        });
                    }
                }
            }
            for first in (0..rows).step_by(flat_rows).filter(|_| whole < cols) {
                at[row] = first;
                let piece = Piece {
                    at,
                    rows: flat_rows.min(rows - first),
                    col: whole,
                    cols: cols - whole,
                    is_flat: true,
                };
                // SAFETY: the piece lies in the nest.
                unsafe { stager.run(0, &piece, &no_temps) }
            }
        });
    });
}
