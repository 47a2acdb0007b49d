//! Arranges rows of integers as a microkernel reads its left side, and sums their groups.
//!
//! Codes become bytes, padded with zeros to whole steps. They are signed, unless the microkernel
//! takes only unsigned ones against signed weights. Against 4-bit panels, the four even
//! positions of a step come before the four odd ones, as the low nibbles of a word's bytes come apart
//! from the high ones. A backend that multiplies bytes in halves gets a copy of the row for each half.

use super::WORD_BYTES;
use super::panel::{NIBBLE_STEP, PANEL};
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

    /// Whether the rows suit [`sum_short_groups`].
    #[inline(always)]
    fn has_short_groups(&self) -> bool {
        matches!(self.group, 16 | 32 | 64)
            && self.count >= PANEL
            && self.lead == 0
            && self.len.is_multiple_of(self.group)
    }

    /// What each sum is multiplied by.
    #[inline(always)]
    fn factor_of_sums(&self) -> i32 {
        self.right_zero.map_or(1, |zero| -zero)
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

    // SAFETY: the contracts are the same, and the rows now have their bias.
    unsafe {
        match rows.right_zero {
            Some(0) => {}
            _ if S::LANES > 1 && rows.has_short_groups() => sum_short_groups(s, rows),
            _ => sum_groups(s, rows),
        }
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
    let factor = rows.factor_of_sums();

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

/// The same where a group is a vector or less. The rows are transposed 16 at a time, so that each has
/// a lane of its own and no lanes are added up.
///
/// # Safety
/// As for [`arrange`]. The rows must [have short groups](Rows::has_short_groups).
#[inline(always)]
unsafe fn sum_short_groups<S: RoutineSimd>(s: S, rows: &Rows) {
    /// The bytes of each row that are transposed at a time. They are whole groups.
    const STRETCH: usize = 256;
    /// What [`RoutineSimd::transpose`] takes: so many bytes of so many rows.
    const SQUARE: [usize; 2] = [16, 8];
    const LINE_BYTES: usize = PANEL * WORD_BYTES;
    #[repr(align(64))]
    struct Transposed(
        #[expect(dead_code, reason = "it is read through a pointer")]
        [[u8; LINE_BYTES]; STRETCH / WORD_BYTES],
    );

    let mut transposed = MaybeUninit::<Transposed>::uninit();
    let lines = transposed.as_mut_ptr().cast::<[u8; LINE_BYTES]>();
    let group_words = rows.group / WORD_BYTES;
    // The last rows overlap those before them.
    for first_row in (0..rows.count).step_by(PANEL).map(|row| row.min(rows.count - PANEL)) {
        let mut group = 0;
        for start in (0..rows.len).step_by(STRETCH) {
            let len = STRETCH.min(rows.len - start);
            for byte in (0..len).step_by(SQUARE[0]) {
                // SAFETY: each of the 16 rows has these bytes, and there is a line for each word.
                each!(half < PANEL / SQUARE[1] => unsafe {
                    let from = rows.start_of(first_row + half * SQUARE[1]).add(start + byte);
                    let to = lines.add(byte / WORD_BYTES).cast::<u8>().add(half * SQUARE[1] * WORD_BYTES);
                    s.transpose::<WORD_BYTES>(from, rows.codes.n_stride, to, LINE_BYTES as isize);
                });
            }
            for first_word in (0..len / WORD_BYTES).step_by(group_words) {
                let sums = rows.sums.from(group, first_row).at.cast_mut();
                // SAFETY: the lines of the group have just been written, and each row has a sum for it.
                each!(nth < PANEL / S::LANES => unsafe {
                    let mut sum = s.i32(0);
                    for word in (first_word..first_word + group_words).step_by(4) {
                        each!(i < 4 => {
                            let bytes = simd::load(s, lines.add(word + i).cast(), nth);
                            sum = sum + sum_bytes(s, bytes, rows.is_unsigned);
                        });
                    }
                    simd::store(sums, nth, sum * s.i32(rows.factor_of_sums()));
                });
                group += 1;
            }
        }
    }
}

/// The sum of the four bytes in each lane.
#[inline(always)]
fn sum_bytes<S: RoutineSimd>(s: S, bytes: S::I32, is_unsigned: bool) -> S::I32 {
    let (zero, ones) = (s.i32(0), s.i32(0x0101_0101));
    match is_unsigned {
        true if S::MIXES_SIGNS => s.dot_bytes(zero, bytes, ones, true),
        true if S::SUMS_PAIRS => s.dot_pairs(zero, [bytes], [ones]),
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
