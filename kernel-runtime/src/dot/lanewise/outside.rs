//! Leaves out the lines of a window that lie outside its image for a whole tile.
//!
//! Near the top and the bottom of an image, and throughout a low one, a depthwise filter spends most of its taps
//! on padding. Their products are zeros, which matter only to the sign of a sum that is zero, or NaN, where a weight
//! is not finite. One number for each column has both effects, so no bit changes.

use super::sweep::{Sweep, column_stride};
use crate::dot::WORD_BYTES;
use crate::simd::{self, Real, RoutineSimd};
use core::mem::MaybeUninit;
use core::ops::Range;

/// The most taps and columns of a tile whose lines are left out: a window of 8 x 8, and 4 KiB of stack.
const MOST_TAPS: usize = 64;
const MOST_COLS: usize = 1024;

/// For each column, what the taps that are left out add to its sum.
pub(super) type Remainders = MaybeUninit<[f32; MOST_COLS]>;

/// The same sweep without the first and the last lines of taps that are outside for all its rows, if it has any.
///
/// # Safety
/// The sweep must be valid and of floats. It must slide, and so have no masks for single lanes, at least a vector
/// of columns and no earlier results.
#[inline(always)]
pub(super) unsafe fn without_outside_lines<'a, S: RoutineSimd>(
    s: S,
    sweep: &Sweep<'a>,
    remainders: &'a mut Remainders,
) -> Option<Sweep<'a>> {
    let (picked, line) = (sweep.picked, usize::from(sweep.sliding?.run));
    let [row_step, tap_step, _] = picked.steps;
    let has_whole_row = picked.whole_rows.0 < picked.whole_rows.1;
    let suits = tap_step == 1 && sweep.taps <= MOST_TAPS && sweep.cols <= MOST_COLS;
    if has_whole_row || !suits || picked.otherwise.to_bits() != 0 {
        return None;
    }
    // SAFETY: each row has a mask for each tap.
    let masks = |row: usize| unsafe {
        core::slice::from_raw_parts(picked.words.add(row * row_step), sweep.taps)
    };
    let mut is_read = [0; MOST_TAPS];
    for row in 0..sweep.rows {
        is_read.iter_mut().zip(masks(row)).for_each(|(any, mask)| *any |= mask);
    }
    let first = is_read.iter().position(|&any| any != 0)? / line * line;
    let end =
        (is_read.iter().rposition(|&any| any != 0)? + 1).next_multiple_of(line).min(sweep.taps);
    if end - first == sweep.taps {
        return None;
    }

    let is_whole =
        |&row: &usize| masks(row)[first..end].iter().fold(u32::MAX, |all, mask| all & mask) != 0;
    let whole_start = (0..sweep.rows).find(is_whole).unwrap_or(sweep.rows);
    let whole_end = (whole_start..sweep.rows).find(|row| !is_whole(row)).unwrap_or(sweep.rows);
    let mut narrowed = Sweep { taps: end - first, ..*sweep };
    narrowed.picked.whole_rows = (whole_start, whole_end);
    narrowed.picked.words = picked.words.wrapping_add(first);
    narrowed.left.taps = sweep.left.taps.wrapping_add(first);
    narrowed.weights.taps = sweep.weights.taps.wrapping_add(first);

    let to = remainders.as_mut_ptr().cast::<u8>();
    for col in (0..sweep.cols).step_by(S::LANES) {
        let col = col.min(sweep.cols - S::LANES);
        // SAFETY: the taps and the vector of columns are the sweep's, and there is room for all its columns.
        unsafe {
            // The taps before the first come while the sum is still +0, so only a NaN among them counts.
            let before = add_zeros(s, sweep, col, 0..first, s.f32(0.0));
            let after = add_zeros(s, sweep, col, end..sweep.taps, before * s.f32(-1.0));
            simd::store(to.add(WORD_BYTES * col), 0, after);
        }
    }
    narrowed.remainders = Some(to);
    Some(narrowed)
}

/// A sum after some taps whose inputs are 0, for a vector of columns.
///
/// # Safety
/// The sweep must be valid and of floats, and have the taps and the columns.
#[inline(always)]
unsafe fn add_zeros<S: RoutineSimd>(
    s: S,
    sweep: &Sweep<'_>,
    col: usize,
    taps: Range<usize>,
    mut sum: S::F32,
) -> S::F32 {
    let weights = sweep.weights.at.wrapping_offset(column_stride(&sweep.weights) * col as isize);
    for tap in taps {
        // SAFETY: the cursor has an offset for each tap, and weights there for each column.
        let weight: S::F32 =
            unsafe { simd::load(s, weights.offset(*sweep.weights.taps.add(tap)), 0) };
        sum = s.f32(0.0).fma(weight, sum);
    }
    sum
}
