//! Arranges rows of integers as a microkernel reads its left side, and sums their groups.
//!
//! Codes become signed bytes, padded with zeros to whole steps. Against 4-bit panels, the four even
//! positions of a step come before the four odd ones, as the low nibbles of a word's bytes come apart
//! from the high ones. A backend that multiplies bytes in halves gets a row for each half.

use super::side::Plane;
use crate::simd::{self, RoutineSimd};
use crate::words::Dtype;

/// The bytes past its steps that a row must have room for.
pub(super) const SLACK: usize = 64;

/// What makes the codes of a dtype signed bytes.
pub(super) fn bias(dtype: Dtype) -> i32 {
    match dtype {
        Dtype::U8 => -128,
        Dtype::I4 => 8,
        _ => 0,
    }
}

pub(super) struct Rows {
    pub(super) count: usize,
    /// Dense rows of `len` bytes, in which `flip` adds the bias.
    pub(super) from: Plane,
    pub(super) len: usize,
    pub(super) flip: u8,
    /// The zeros before each row. With any, there is one group.
    pub(super) lead: usize,
    pub(super) group: usize,
    pub(super) meets_nibbles: bool,
    pub(super) to: Plane,
    /// The bytes to a row's second half.
    pub(super) half: usize,
    pub(super) sums: Plane,
}

/// Each plane must cover the rows.
#[inline(always)]
pub(super) unsafe fn arrange<S: RoutineSimd>(s: S, rows: &Rows) {
    let &Rows { len, lead, group, flip, .. } = rows;
    let (width, flips) = (4 * S::LANES, s.i32(i32::from_ne_bytes([flip; 4])));
    for row in 0..rows.count {
        let (from, to) = (rows.from.from(0, row).at, rows.to.from(0, row).at.cast_mut());
        let sum_at = |group: usize| rows.sums.from(group, row).at.cast::<i32>().cast_mut();
        // SAFETY: the caller vouches for the row on both sides, with its slack, and for its sums.
        unsafe {
            let (mut sums, mut last) = (s.i32(0), flips);
            s.copy_short(from.add(len - len % width), (&raw mut last).cast(), len % width);
            to.cast::<u64>().write_unaligned(0);
            to.add(lead + len).cast::<u64>().write_unaligned(0);
            for nth in 0..len.div_ceil(width) {
                let bytes = flips ^ if nth < len / width { simd::load(s, from, nth) } else { last };
                simd::store(to.add(lead), nth, bytes);
                sums =
                    sums + s.widen_nibble_sums(s.dot_nibbles(s.i32(0), bytes, s.i32(0x0101_0101)));
            }
            if group >= len {
                *sum_at(0) = (0..S::LANES)
                    .map(|lane| (&raw const sums).cast::<i32>().add(lane).read())
                    .sum();
            } else {
                for (number, codes) in
                    core::slice::from_raw_parts(to.cast::<i8>(), len).chunks(group).enumerate()
                {
                    *sum_at(number) = codes.iter().map(|&code| i32::from(code)).sum();
                }
            }
            if rows.meets_nibbles {
                for step in (0..(lead + len).div_ceil(8)).map(|step| to.cast::<u64>().add(step)) {
                    step.write_unaligned(swap(
                        swap(step.read_unaligned(), 0x0000_ff00_0000_ff00, 8),
                        0xffff_0000,
                        16,
                    ));
                }
            } else if S::SPREADS_BYTES {
                to.add((lead + len).next_multiple_of(4)).write_bytes(0, width);
                for nth in 0..(lead + len).div_ceil(width) {
                    let bytes = simd::load(s, to, nth);
                    simd::store(to, nth, s.left_bytes(bytes, 0));
                    simd::store(to.add(rows.half), nth, s.left_bytes(bytes, 1));
                }
            }
        }
    }
}

/// Swaps the bits under `mask` with those `by` above them.
#[inline(always)]
fn swap(bits: u64, mask: u64, by: u32) -> u64 {
    let differences = (bits ^ bits >> by) & mask;
    bits ^ differences ^ differences << by
}
