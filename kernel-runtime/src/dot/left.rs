//! Arranges rows of integers as a microkernel reads its left side, and sums their groups.
//!
//! Codes become signed bytes, padded with zeros to whole steps. Against 4-bit panels, the four even
//! positions of a step come before the four odd ones, as the low nibbles of a word's bytes come apart
//! from the high ones. A backend that multiplies bytes in halves gets a row for each half.

use super::side::Plane;
use crate::simd::{self, RoutineSimd};
use crate::tile::batch::Batch;
use crate::tile::fold::Sum;
use crate::types::Dtype;
use core::mem::MaybeUninit;

/// A row must have room for this many bytes beyond its codes.
pub(super) const SLACK: usize = 64;

/// What makes the codes of a dtype signed bytes.
pub(super) fn bias(dtype: Dtype) -> i32 {
    match dtype {
        Dtype::U8 => -128,
        Dtype::I4 => 8,
        _ => 0,
    }
}

/// Rows of codes that are arranged where they are. All their bytes must be initialized.
pub(super) struct Rows {
    pub(super) count: usize,
    /// Each has `lead` bytes that do not count, and then `len` codes, to which `flip` adds the bias.
    pub(super) codes: Plane,
    pub(super) len: usize,
    pub(super) flip: u8,
    /// With any, there is one group.
    pub(super) lead: usize,
    pub(super) group: usize,
    pub(super) meets_nibbles: bool,
    pub(super) is_spread: bool,
    /// The bytes to a row's second half.
    pub(super) half: usize,
    /// Those of each group follow one another, with room for whole chunks.
    pub(super) sums: Plane,
    /// The zero point of the right side, if it has just one. The sums are then their whole terms.
    pub(super) zero: Option<i32>,
}

/// Each plane must cover the rows.
#[inline(always)]
pub(super) unsafe fn arrange<S: RoutineSimd>(s: S, rows: &Rows) {
    let &Rows { lead, flip, .. } = rows;
    let (width, len) = (4 * S::LANES, lead + rows.len);
    let (flips, last) = (s.i32(i32::from_ne_bytes([flip; 4])), (len - 1) / width);
    let (kept, start_of) =
        (first_bytes(s, len - last * width), |row| rows.codes.from(0, row).at.cast_mut());
    // SAFETY: the caller vouches for each row, with its slack, and for the sums.
    unsafe {
        for to in (0..rows.count).map(start_of) {
            if lead != 0 {
                to.write_bytes(flip, lead);
            }
            let mut nth = if flip == 0 { last } else { 0 };
            while nth <= last {
                let bytes = flips ^ simd::load(s, to, nth);
                simd::store(to, nth, if nth == last { bytes & kept } else { bytes });
                nth = s.opaque(nth + 1);
            }
            if width < 8 {
                to.add(len).cast::<u64>().write_unaligned(0);
            }
        }
        sum_groups(s, rows);
        for to in (0..rows.count).map(start_of) {
            if rows.meets_nibbles {
                for step in (0..len.div_ceil(8)).map(|step| to.cast::<u64>().add(step)) {
                    step.write_unaligned(swap(
                        swap(step.read_unaligned(), 0x0000_ff00_0000_ff00, 8),
                        0xffff_0000,
                        16,
                    ));
                }
            } else if S::SPREADS_BYTES && rows.is_spread {
                for nth in 0..=last {
                    let bytes = simd::load(s, to, nth);
                    simd::store(to, nth, s.left_bytes(bytes, 0));
                    simd::store(to.add(rows.half), nth, s.left_bytes(bytes, 1));
                }
            }
        }
    }
}

/// A mask for the first of a vector's bytes.
#[inline(always)]
fn first_bytes<S: RoutineSimd>(s: S, count: usize) -> S::I32 {
    const KEPT: &[u8] = [[255; SLACK], [0; SLACK]].as_flattened();
    // SAFETY: no vector is longer than the slice.
    unsafe { simd::load(s, KEPT[SLACK - count..][..SLACK].as_ptr(), 0) }
}

/// As [`arrange`], for rows of signed bytes.
#[inline(always)]
unsafe fn sum_groups<S: RoutineSimd>(s: S, rows: &Rows) {
    let (width, len, sums) = (4 * S::LANES, rows.lead + rows.len, rows.sums.at.cast_mut());
    let (group, mut waiting, mut count) =
        (if rows.group < rows.len { rows.group } else { len }, MaybeUninit::uninit(), 0);
    let factor =
        rows.zero.map_or(1, |zero| if rows.meets_nibbles { 0 } else { S::RIGHT_BIAS } - zero);
    // SAFETY: the caller vouches for each row, with its slack, and for the sums.
    unsafe {
        let (mut batch, mut start) = (Batch::<S, f32, Sum, 1>::at(s, &mut waiting, [sums]), 0);
        while start < len {
            let (own, ones) = (group.min(len - start), s.i32(0x0101_0101));
            let (last, kept) = ((own - 1) / width, first_bytes(s, (own - 1) % width + 1));
            for row in 0..rows.count {
                let (at, mut nth) = (rows.codes.from(0, row).at.add(start), 0);
                let mut sum = s.widen_nibble_sums(s.dot_nibbles(
                    s.i32(0),
                    kept & simd::load(s, at, last),
                    ones,
                ));
                while nth < last {
                    sum = sum
                        + s.widen_nibble_sums(s.dot_nibbles(
                            s.i32(0),
                            simd::load(s, at, nth),
                            ones,
                        ));
                    nth = s.opaque(nth + 1);
                }
                batch.push([s.int_to_f32(sum)]);
            }
            (start, count) = (start + group, count + rows.count);
        }
        batch.flush();
        // The sum of a piece has too few bits for `f32` to round it.
        for nth in 0..count.div_ceil(S::LANES) {
            simd::store(sums, nth, s.truncate_f32(simd::load(s, sums, nth)) * s.i32(factor));
        }
    }
}

/// Swaps the bits under `mask` with those `by` above them.
#[inline(always)]
fn swap(bits: u64, mask: u64, by: u32) -> u64 {
    let differences = (bits ^ bits >> by) & mask;
    bits ^ differences ^ differences << by
}
