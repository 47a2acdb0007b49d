//! Arranges rows of integers as a microkernel reads its left side, and sums their groups.
//!
//! Codes become bytes, padded with zeros to whole steps. They are signed, unless the microkernel
//! takes only unsigned ones against signed weights. Against 4-bit panels, the four even
//! positions of a step come before the four odd ones, as the low nibbles of a word's bytes come apart
//! from the high ones. A backend that multiplies bytes in halves gets a copy of the row for each half.

use super::WORD_BYTES;
use super::panel::NIBBLE_STEP;
use super::side::Plane;
use crate::simd::{self, RoutineSimd};
use crate::tile::batch::Batch;
use crate::tile::fold::Sum;
use core::mem::MaybeUninit;

/// So many bytes past the codes of a row may be read. A row is written up to a whole vector, and a word more.
pub(super) const SLACK: usize = 64;

/// Rows of codes that are arranged where they are.
pub(super) struct Rows {
    pub(super) count: usize,
    /// Each row has `lead` bytes that do not count, and then `len` codes.
    pub(super) codes: Plane,
    pub(super) len: usize,
    /// The bits whose flipping adds the [bias](super::Product::left_bias) to a code.
    pub(super) flip: u8,
    pub(super) is_unsigned: bool,
    /// How far into a step the k block starts. Unless this is 0, a row is one group.
    pub(super) lead: usize,
    pub(super) group: usize,
    /// Whether the right side has the even positions of each eight before the odd ones.
    pub(super) meets_nibbles: bool,
    /// Whether each row gets a copy for each half of its bytes.
    pub(super) is_spread: bool,
    /// The bytes from the word for the first half of a step to the word for the second.
    pub(super) half_offset: usize,
    /// Where the sums go. Those of each group follow one another, with room for whole vectors.
    pub(super) sums: Plane,
    /// The zero point of the right side, if it has just one. Each sum is then multiplied by it here,
    /// once, and not in every register tile. If it is 0, no sums are written.
    pub(super) right_zero: Option<i32>,
}

impl Rows {
    #[inline(always)]
    fn start_of(&self, row: usize) -> *mut u8 {
        self.codes.from(0, row).at.cast_mut()
    }
}

/// Arranges the rows, and writes their sums.
///
/// # Safety
/// The planes must be writable and initialized for each row with its [`SLACK`], and for the sums.
#[inline(always)]
pub(super) unsafe fn arrange<S: RoutineSimd>(s: S, rows: &Rows) {
    let &Rows { lead, flip, .. } = rows;
    let vector_bytes = WORD_BYTES * S::LANES;
    let len = lead + rows.len;
    let flips = s.i32(i32::from_ne_bytes([flip; WORD_BYTES]));
    let last = (len - 1) / vector_bytes;
    let last_mask = first_bytes(s, len - last * vector_bytes);

    // Adds the bias to the codes, and makes all around them zero.
    for row in (0..rows.count).map(|row| rows.start_of(row)) {
        if lead != 0 {
            // SAFETY: the row starts with these bytes. The flip below turns them to zeros.
            unsafe { row.write_bytes(flip, lead) }
        }
        let mut nth = if flip == 0 { last } else { 0 };
        while nth <= last {
            // SAFETY: the vector ends in the row or in its slack.
            unsafe {
                let bytes = flips ^ simd::load(s, row, nth);
                simd::store(row, nth, if nth == last { bytes & last_mask } else { bytes });
            }
            nth = s.opaque(nth + 1);
        }
        if vector_bytes < NIBBLE_STEP {
            // SAFETY: the slack has room for a step, which so short a vector may not have finished.
            unsafe { row.add(len).cast::<u64>().write_unaligned(0) }
        }
    }

    if rows.right_zero != Some(0) {
        // SAFETY: the contract is the same, and the rows now have their bias.
        unsafe { sum_groups(s, rows) };
    }

    // Puts the bytes in the order in which the microkernel multiplies them.
    for row in (0..rows.count).map(|row| rows.start_of(row)) {
        if rows.meets_nibbles {
            for step in 0..len.div_ceil(NIBBLE_STEP) {
                // SAFETY: the step ends in the row or in its slack.
                unsafe {
                    let bytes = row.cast::<u64>().add(step);
                    bytes.write_unaligned(evens_first(bytes.read_unaligned()));
                }
            }
        } else if S::SPREADS_BYTES && rows.is_spread {
            for nth in 0..=last {
                // SAFETY: a row that is spread has room for a second copy, with its own slack.
                unsafe {
                    let bytes = simd::load(s, row, nth);
                    simd::store(row, nth, s.left_bytes(bytes, 0));
                    simd::store(row.add(rows.half_offset), nth, s.left_bytes(bytes, 1));
                }
            }
        }
    }
}

/// A mask for the first `count` bytes of a vector.
#[inline(always)]
fn first_bytes<S: RoutineSimd>(s: S, count: usize) -> S::I32 {
    const ONES_THEN_ZEROS: &[u8] = [[u8::MAX; SLACK], [0; SLACK]].as_flattened();
    // SAFETY: no vector is longer than the slice.
    unsafe { simd::load(s, ONES_THEN_ZEROS[SLACK - count..][..SLACK].as_ptr(), 0) }
}

/// Writes the sum of each group of each row.
///
/// # Safety
/// As for [`arrange`].
#[inline(always)]
unsafe fn sum_groups<S: RoutineSimd>(s: S, rows: &Rows) {
    let vector_bytes = WORD_BYTES * S::LANES;
    let len = rows.lead + rows.len;
    let sums = rows.sums.at.cast_mut();
    let group = if rows.group < rows.len { rows.group } else { len };
    let factor = rows.right_zero.map_or(1, |zero| -zero);

    // A batch adds up the lanes of several vectors at once. It works in `f32`, which is exact here
    // because the sum of a k block has too few bits to be rounded.
    let mut waiting = MaybeUninit::uninit();
    // SAFETY: the caller vouches for a sum for each group of each row, and so many are pushed.
    let mut batch = unsafe { Batch::<S, f32, Sum, 1>::at(s, &mut waiting, [sums]) };
    let mut count = 0;
    let mut start = 0;
    while start < len {
        let group_len = group.min(len - start);
        let last = (group_len - 1) / vector_bytes;
        let last_mask = first_bytes(s, (group_len - 1) % vector_bytes + 1);
        for row in 0..rows.count {
            // SAFETY: the group is in the row, and its last vector ends there or in the slack.
            unsafe {
                let codes = rows.codes.from(0, row).at.add(start);
                let mut sum =
                    sum_bytes(s, last_mask & simd::load(s, codes, last), rows.is_unsigned);
                let mut nth = 0;
                while nth < last {
                    sum = sum + sum_bytes(s, simd::load(s, codes, nth), rows.is_unsigned);
                    nth = s.opaque(nth + 1);
                }
                batch.push([s.int_to_f32(sum)]);
            }
        }
        start += group;
        count += rows.count;
    }
    // SAFETY: the sums have room for whole vectors, all of which are initialized.
    unsafe {
        batch.flush();
        for nth in 0..count.div_ceil(S::LANES) {
            simd::store(sums, nth, s.truncate_f32(simd::load(s, sums, nth)) * s.i32(factor));
        }
    }
}

/// The sum of the four bytes in each lane.
#[inline(always)]
fn sum_bytes<S: RoutineSimd>(s: S, bytes: S::I32, is_unsigned: bool) -> S::I32 {
    let (zero, ones) = (s.i32(0), s.i32(0x0101_0101));
    match is_unsigned {
        true if S::MIXES_SIGNS => s.dot_bytes(zero, bytes, ones, true),
        true if S::SUMS_PAIRS => s.dot_pairs(zero, bytes, ones),
        _ => s.widen_nibble_sums(s.dot_nibbles(zero, bytes, ones)),
    }
}

/// Reorders the bytes `01234567` as `02461357`.
#[inline(always)]
fn evens_first(bytes: u64) -> u64 {
    let in_pairs = swap(bytes, 0x0000_ff00_0000_ff00, 8); // 02134657
    swap(in_pairs, 0xffff_0000, 16)
}

/// Swaps the bits under `mask` with those `by` above them.
#[inline(always)]
fn swap(bits: u64, mask: u64, by: u32) -> u64 {
    let differences = (bits ^ bits >> by) & mask;
    bits ^ differences ^ differences << by
}
