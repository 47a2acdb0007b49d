//! The driver of kernels with `dot`.
//!
//! The result is cut into tiles of rows and columns. For each tile, [`integer`] or [`float`]
//! computes every `dot` into scratch, and the kernel's one stage, the epilogue, reads it from
//! there while it is still in cache.
//!
//! The first operand of a `dot` gives the rows and is called the *values*. The second gives the
//! columns and is called the *weights*, which microkernels read in [`panel`]s of 32 columns.

mod factor;
mod float;
mod integer;
mod loops;
#[cfg(feature = "alloc")]
pub(crate) mod packed;
mod panel;
mod tiling;
pub(crate) mod weights;

use crate::plan::Call;
use crate::plan::bind::Binding;
use crate::plan::nest::Nest;
use crate::plan::piece::{Piece, runs};
use crate::plan::scratch::with_scratch;
use crate::plan::stager::Stager;
use crate::program::{MAX_DOTS, Slot};
use crate::simd::CHUNK;
use crate::tile::Cursor;
use crate::{Backend, Error};
use factor::{Matrix, Product};
use loops::Loops;
use panel::PANEL;
use tiling::{Arena, Tiling};

/// Runs a kernel that has a `dot`.
///
/// # Safety
/// As [`call`](crate::plan::call).
///
/// # Errors
/// If the call is bad.
pub unsafe fn run(call: &Call<'_>) -> Result<(), Error> {
    let binding = call.prepare()?;
    let mut loops = Loops::new();
    // SAFETY: the caller vouches for the operands.
    unsafe { loops.build(call, &binding)? };
    if !loops.nest.lens.contains(&0) {
        loops.choose_axes();
        // SAFETY: the call was checked, and a part writes only the outputs of its own nest.
        unsafe { loops.in_parts(call, &|part| run_part(call, &binding, &loops, part)) }
    }
    Ok(())
}

/// One `dot` over one tile.
struct Task<'a> {
    backend: Backend,
    /// Line 0 is the first row of the tile.
    values: Matrix<'a>,
    /// Line 0 is the first column of the tile, and starts a panel if they are packed.
    weights: Matrix<'a>,
    rows: usize,
    cols: usize,
    /// Room for `rows` rows of whole panels, [`Tiling::pitch`] apart.
    results: *mut f32,
    /// Whether the task before had the same values, so that the workspace may still hold them.
    repeats_values: bool,
}

unsafe fn run_part(call: &Call<'_>, binding: &Binding, loops: &Loops<'_>, nest: &Nest) {
    let (row_axis, col_axis) = (nest.inner - 1, nest.inner);
    let (rows, cols) = (nest.lens[row_axis], nest.lens[col_axis]);
    let mut epilogue = nest.clone();
    epilogue.walks.truncate(loops.stream_walks);
    let tiling = Tiling::new(call, &loops.products, nest, &epilogue);

    with_scratch(tiling.bytes, &mut |mut scratch| {
        let mut results = [core::ptr::null_mut(); MAX_DOTS];
        results[..loops.products.len()].fill_with(|| scratch.take(tiling.result_bytes()).cast());
        let workspace = scratch.take(tiling.workspace);
        let mut stager = Stager::new(call, binding, &epilogue, scratch, tiling.staged);
        nest.each_position(row_axis, |outer| {
            let mut at = *outer;
            for (row, rows) in runs(0..rows, tiling.rows) {
                for (col, cols) in runs(0..cols, tiling.cols) {
                    (at[row_axis], at[col_axis]) = (row, col);
                    let mut firsts = results;
                    for (product, first) in loops.products.iter().zip(&mut firsts) {
                        let mut weights = product.weights.at(nest, &at, col_axis);
                        let unused = weights.back_to_panel();
                        let task = Task {
                            backend: call.backend,
                            values: product.values.at(nest, &at, row_axis),
                            weights,
                            rows,
                            cols: unused + cols,
                            results: *first,
                            repeats_values: col != 0 && loops.products.len() == 1,
                        };
                        // SAFETY: the tile lies in the nest, and the tiling sized the scratch.
                        unsafe { multiply(product, &task, &tiling, Arena::at(workspace)) };
                        *first = first.wrapping_add(unused);
                    }
                    let tile = Piece { outer, row, rows, col, cols, is_flat: false };
                    // SAFETY: the tile lies in the nest, and its results are in place.
                    unsafe { finish(&mut stager, &tiling, &firsts, &tile) }
                }
            }
        });
    });
}

unsafe fn multiply(product: &Product<'_>, task: &Task<'_>, tiling: &Tiling, workspace: Arena) {
    let depth = task.values.depth;
    let start = if product.is_integer() && depth != 0 { -0.0 } else { 0.0 };
    // SAFETY: the caller vouches for the task and the workspace.
    unsafe {
        fill(task.results, task.rows * tiling.pitch, start);
        match depth {
            0 => {}
            _ if product.is_integer() => integer::multiply(task, tiling, workspace),
            _ => float::multiply(task, tiling, workspace),
        }
    }
}

/// Runs the epilogue over a tile, as many rows at a time as the stager holds.
unsafe fn finish(
    stager: &mut Stager<'_>,
    tiling: &Tiling,
    results: &[*mut f32; MAX_DOTS],
    tile: &Piece<'_>,
) {
    for (row, rows) in runs(0..tile.rows, tiling.staged / tile.cols.next_multiple_of(PANEL)) {
        stager.connect(|slot| {
            let Slot::Temp(dot) = slot else { return None };
            Some(Cursor {
                at: results[usize::from(dot)].wrapping_add(row * tiling.pitch).cast(),
                row: 4 * tiling.pitch as isize,
                chunk: 4 * CHUNK as isize,
            })
        });
        // SAFETY: the piece lies in the tile, whose rows of results are whole chunks.
        unsafe { stager.run(0, &Piece { row: tile.row + row, rows, ..*tile }) }
    }
}

/// Writes `len` copies of `value` to aligned memory that need not be initialized.
#[inline(always)]
unsafe fn fill<T: Copy>(to: *mut T, len: usize, value: T) {
    // SAFETY: the caller vouches for the memory.
    (0..len).for_each(|i| unsafe { to.add(i).write(value) });
}
