//! Widens scales and weights to `f32`, and zero points to `i32`.

use super::copy::{Grid, copy};
use crate::codec::{Codec, each_part};
use crate::simd::{self, CHUNK, Simd};
use crate::{Backend, Dtype, E8M0, bf16, f16};

/// The elements that `gather` converts at a time.
const BLOCK: usize = 1024;

/// Copies a rectangle of an integer dtype to `i32`, or of `f32`, `f16`, `bf16` or `e8m0` to `f32`.
///
/// # Safety
/// As [`copy`].
pub(crate) unsafe fn gather(
    backend: Backend,
    dtype: Dtype,
    from: Grid,
    to: Grid,
    rows: usize,
    cols: usize,
) {
    if dtype.bits() == 32 || rows == 0 || cols == 0 {
        // SAFETY: the contract is the same.
        return unsafe { copy(backend, dtype, from, to, rows, cols) };
    }
    let is_whole = |grid: Grid| grid.col == 1 && grid.offset % 2 == 0 && grid.row % 2 == 0;
    if cols.is_multiple_of(CHUNK) && is_whole(from) && to.col == 1 {
        let (rows, cols) = if from.row == cols as isize && to.row == from.row {
            (1, rows * cols)
        } else {
            (rows, cols)
        };
        for row in 0..rows {
            let source = from.base.wrapping_offset(dtype.byte_of(from.from(row, 0).offset));
            // SAFETY: the row is whole chunks on both sides.
            unsafe {
                widen(
                    backend,
                    dtype,
                    source,
                    to.base.offset(4 * to.from(row, 0).offset),
                    cols / CHUNK,
                )
            };
        }
        return;
    }
    let (mut narrow, mut wide) = ([0_u16; BLOCK], core::mem::MaybeUninit::<[u32; BLOCK]>::uninit());
    let (narrow, wide) = (narrow.as_mut_ptr(), wide.as_mut_ptr());
    let block_cols =
        cols.min(if from.col.abs() > from.row.abs() { BLOCK / rows.min(32) } else { BLOCK });
    for row in (0..rows).step_by(BLOCK / block_cols) {
        for col in (0..cols).step_by(block_cols) {
            let (height, width) =
                ((rows - row).min(BLOCK / block_cols), (cols - col).min(block_cols));
            // SAFETY: the block is in the caller's rectangle, and its chunks fit the buffers.
            unsafe {
                copy(backend, dtype, from.from(row, col), Grid::rows(narrow, width), height, width);
                widen(backend, dtype, narrow.cast(), wide.cast(), (height * width).div_ceil(CHUNK));
                copy(
                    backend,
                    Dtype::I32,
                    Grid::rows(wide, width),
                    to.from(row, col),
                    height,
                    width,
                );
            }
        }
    }
}

dispatch!(unsafe fn widen(dtype: Dtype, from: *const u8, to: *mut u8, chunks: usize) = widen_chunks[];);

#[inline(always)]
unsafe fn widen_chunks<S: Simd>(s: S, dtype: Dtype, from: *const u8, to: *mut u8, chunks: usize) {
    macro_rules! each_vector {
        (|$chunk:ident, $part:ident| $load:expr) => {
            for chunk in 0..chunks {
                // SAFETY: the caller vouches for the chunks on both sides.
                unsafe {
                    let $chunk = from.add(dtype.bytes_for(chunk * CHUNK));
                    each_part!($part of S { simd::store(to.add(4 * CHUNK * chunk), $part, $load) });
                }
            }
        };
    }
    match dtype {
        Dtype::F16 => each_vector!(|at, part| f16::load::<S, f32>(s, at, part)),
        Dtype::Bf16 => each_vector!(|at, part| bf16::load::<S, f32>(s, at, part)),
        Dtype::E8M0 => each_vector!(|at, part| E8M0::load::<S, f32>(s, at, part)),
        Dtype::I16 => each_vector!(|at, part| s.load_ints::<16, true>(at, part)),
        Dtype::U16 => each_vector!(|at, part| s.load_ints::<16, false>(at, part)),
        Dtype::I8 => each_vector!(|at, part| s.load_ints::<8, true>(at, part)),
        Dtype::U8 => each_vector!(|at, part| s.load_ints::<8, false>(at, part)),
        Dtype::I4 => each_vector!(|at, part| s.load_ints::<4, true>(at, part)),
        Dtype::U4 => each_vector!(|at, part| s.load_ints::<4, false>(at, part)),
        _ => unreachable!("the call's checks refuse {dtype} parameters"),
    }
}
