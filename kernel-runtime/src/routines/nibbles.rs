//! Copies 4-bit elements by spreading them to bytes, moving those, and packing them again.

use super::copy::{self, Grid};
use crate::simd::Simd;
use crate::{Backend, Dtype};
use core::mem::MaybeUninit;

const BLOCK: usize = 2048;

/// As [`copy::copy`], which has put the target's densest axis along the rows.
pub(super) unsafe fn copy(backend: Backend, from: &Grid, to: &Grid, rows: usize, cols: usize) {
    let crosswise = from.row == 1 && from.col != 1 && rows > 1;
    let block_cols = cols.min(if crosswise { BLOCK / rows.min(32) } else { BLOCK });
    let mut buffers = [MaybeUninit::<[u8; BLOCK]>::uninit(); 2];
    let [spread, turned] = buffers.each_mut().map(MaybeUninit::as_mut_ptr);
    for row in (0..rows).step_by(BLOCK / block_cols) {
        for col in (0..cols).step_by(block_cols) {
            let (height, width) =
                ((rows - row).min(BLOCK / block_cols), (cols - col).min(block_cols));
            let (from, to) = (from.from(row, col), to.from(row, col));
            // SAFETY: the block is in the caller's rectangle, and fits the buffers.
            unsafe {
                if crosswise {
                    unpack(backend, &from.transposed(), turned.cast(), width, height);
                    copy::copy(
                        backend,
                        Dtype::U8,
                        Grid::rows(turned, height).transposed(),
                        Grid::rows(spread, width),
                        height,
                        width,
                    );
                } else {
                    unpack(backend, &from, spread.cast(), height, width);
                }
                pack(backend, &to, spread.cast(), height, width);
            }
        }
    }
}

dispatch!(pub(crate) unsafe fn unpack(grid: &Grid, bytes: *mut u8, rows: usize, cols: usize) = transfer[Unpack];);
dispatch!(unsafe fn pack(grid: &Grid, bytes: *mut u8, rows: usize, cols: usize) = transfer[Pack];);

/// Moves nibbles to or from bytes. The pointers must be valid for them.
trait Direction {
    unsafe fn one(base: *mut u8, nibble: isize, byte: *mut u8);
    unsafe fn two(pair: *mut u8, bytes: *mut u8);
}

struct Unpack;
struct Pack;

impl Direction for Unpack {
    #[inline(always)]
    unsafe fn one(base: *mut u8, nibble: isize, byte: *mut u8) {
        // SAFETY: the caller vouches for both.
        unsafe { *byte = *base.offset(nibble >> 1) >> (4 * (nibble & 1)) & 15 }
    }

    #[inline(always)]
    unsafe fn two(pair: *mut u8, bytes: *mut u8) {
        // SAFETY: the caller vouches for both.
        unsafe { (*bytes, *bytes.add(1)) = (*pair & 15, *pair >> 4) }
    }
}

impl Direction for Pack {
    #[inline(always)]
    unsafe fn one(base: *mut u8, nibble: isize, byte: *mut u8) {
        let shift = 4 * (nibble & 1);
        // SAFETY: the caller vouches for both, and 4-bit data is always initialized.
        unsafe {
            let pair = base.offset(nibble >> 1);
            *pair = *pair & !(15 << shift) | *byte << shift;
        }
    }

    #[inline(always)]
    unsafe fn two(pair: *mut u8, bytes: *mut u8) {
        // SAFETY: the caller vouches for both.
        unsafe { *pair = *bytes | *bytes.add(1) << 4 }
    }
}

#[inline(always)]
unsafe fn transfer<S: Simd, D: Direction>(
    _: S,
    grid: &Grid,
    bytes: *mut u8,
    mut rows: usize,
    mut cols: usize,
) {
    if grid.col == 1 && grid.row == cols as isize {
        (rows, cols) = (1, rows * cols);
    }
    let Grid { base, col: step, .. } = *grid;
    for row in 0..rows {
        let first = grid.from(row, 0).offset;
        let (lead, pairs) =
            if step == 1 { (first as usize % 2, (cols - first as usize % 2) / 2) } else { (0, 0) };
        // SAFETY: each element is in the caller's rectangle, and has a byte in `bytes`.
        unsafe {
            let bytes = bytes.add(row * cols);
            let whole = base.offset((first + lead as isize) >> 1);
            for pair in 0..pairs {
                D::two(whole.add(pair), bytes.add(lead + 2 * pair));
            }
            for col in (0..lead).chain(lead + 2 * pairs..cols) {
                D::one(base, first + col as isize * step, bytes.add(col));
            }
        }
    }
}
