//! Leaves out the lines of a window that lie outside its image for a whole tile.
//!
//! Near the top and the bottom of an image, and throughout a low one, a depthwise filter spends most of its taps
//! on padding. Their products are zeros, which matter only to the sign of a sum that is zero, or NaN, where a weight
//! is not finite. One number for each column has both effects, so no bit changes.

use super::sweep::Sweep;
use crate::dot::WORD_BYTES;
use crate::simd::{self, Real, RoutineSimd};
use crate::tile::Interior;
use core::mem::MaybeUninit;
use core::ops::Range;

/// The most columns of a tile whose lines are left out. They take 4 KiB of stack.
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
    let [_, tap_step, _] = picked.steps;
    let Interior { read_taps, rows_of_read_taps, .. } = picked.interior;
    let first = read_taps.0 / line * line;
    let end = read_taps.1.min(sweep.taps).next_multiple_of(line);
    let suits = tap_step == 1 && sweep.cols <= MOST_COLS && picked.otherwise.to_bits() == 0;
    if !suits || first >= end || end - first == sweep.taps {
        return None;
    }

    let mut narrowed = Sweep { taps: end - first, ..*sweep };
    narrowed.picked.interior =
        Interior::of_rows(if (first, end) == read_taps { rows_of_read_taps } else { (0, 0) });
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
    let weights = sweep.weights_at(col);
    for tap in taps {
        // SAFETY: the cursor has an offset for each tap, and weights there for each column.
        let weight: S::F32 =
            unsafe { simd::load(s, weights.offset(*sweep.weights.taps.add(tap)), 0) };
        sum = s.f32(0.0).fma(weight, sum);
    }
    sum
}
