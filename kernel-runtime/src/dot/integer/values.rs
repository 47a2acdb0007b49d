//! Lays out a slab of integer values as the microkernel reads it.
//!
//! Values become signed bytes, a segment after another, each padded with zeros to whole steps.
//! Against 4-bit weights, the four even positions of a step come before the four odd ones, as the
//! low nibbles of a word's bytes come apart from the high ones.

use super::slab::Slab;
use crate::dot::factor::Matrix;
use crate::routines::copy::{Grid, copy};
use crate::routines::nibbles;
use crate::simd::{self, RoutineSimd};
use crate::{Backend, Dtype};

/// The rows that are gathered at a time, where they are not dense bytes already.
pub(super) const STRIP: usize = 16;

/// What makes the codes of a dtype signed bytes.
pub(super) fn bias(dtype: Dtype) -> i32 {
    match dtype {
        Dtype::U8 => -128,
        Dtype::I4 => 8,
        _ => 0,
    }
}

pub(super) fn is_dense(values: &Matrix<'_>) -> bool {
    values.dtype.bits() == 8 && values.codes.col == 1
}

/// Rows of laid out values, as far apart as the slab's cuts are wide.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    pub(super) bytes: *mut u8,
    /// For each row, the sum of each segment, with room for as many as a slab can have.
    pub(super) sums: *mut i32,
}

impl Rows {
    #[inline(always)]
    pub(super) fn skip(self, rows: usize, slab: &Slab) -> Self {
        Self {
            bytes: self.bytes.wrapping_add(rows * slab.cuts.width),
            sums: self.sums.wrapping_add(rows * slab.cuts.segments),
        }
    }
}

/// Lays out the first `rows` lines of a matrix.
///
/// # Safety
/// The lines must exist and fit `to`. Unless they [are dense](is_dense), `strip` must hold
/// [`STRIP`] of them, or all.
pub(super) unsafe fn lay_out(
    backend: Backend,
    values: &Matrix<'_>,
    rows: usize,
    slab: &Slab,
    strip: *mut u8,
    to: Rows,
) {
    let (from, len) = (values.codes.from(0, slab.along.start), slab.along.len());
    let flip = bias(values.dtype) as u8;
    // SAFETY: the contract is the same.
    unsafe {
        if is_dense(values) {
            return arrange(backend, &from, flip, rows, slab, to);
        }
        for row in (0..rows).step_by(STRIP) {
            let (from, dense, rows) =
                (from.from(row, 0), Grid::rows(strip, len), STRIP.min(rows - row));
            match values.dtype.bits() {
                4 => nibbles::unpack(backend, &from, strip, rows, len),
                _ => copy(backend, values.dtype, from, dense, rows, len),
            }
            arrange(backend, &dense, flip, rows, slab, to.skip(row, slab));
        }
    }
}

/// Lays out a row of ones, whose products are the sums of columns.
///
/// # Safety
/// `to` must hold a row.
pub(super) unsafe fn lay_out_ones(slab: &Slab, to: *mut u8) {
    let mut at = to;
    // SAFETY: the segments fill the slab's width.
    unsafe {
        to.write_bytes(0, slab.width);
        for segment in &slab.segments {
            at.add(segment.lead.into()).write_bytes(1, segment.len.into());
            at = at.add(usize::from(segment.steps) * slab.cuts.step);
        }
        order_for_weights(slab, to);
    }
}

dispatch!(unsafe fn arrange(from: &Grid, flip: u8, rows: usize, slab: &Slab, to: Rows) = arrange_with[];);

/// `from` has dense rows of bytes, in which `flip` adds the bias.
#[inline(always)]
unsafe fn arrange_with<S: RoutineSimd>(
    s: S,
    from: &Grid,
    flip: u8,
    rows: usize,
    slab: &Slab,
    to: Rows,
) {
    let (step, flips) = (slab.cuts.step, s.i32(i32::from_ne_bytes([flip; 4])));
    let (ones, none) = (s.i32(0x0101_0101), s.i32(0));
    for row in 0..rows {
        let (source, to) =
            (from.base.wrapping_offset(from.from(row, 0).offset), to.skip(row, slab));
        let mut at = to.bytes;
        for (i, segment) in slab.segments.iter().enumerate() {
            let (lead, len) = (usize::from(segment.lead), usize::from(segment.len));
            let (padded, vectors) = (usize::from(segment.steps) * step, len / (4 * S::LANES));
            // SAFETY: the segment lies in the row, and its steps in the slab's width.
            unsafe {
                let (source, target) =
                    (source.add(usize::from(segment.first_step) * step + lead), at.add(lead));
                if padded != len {
                    at.write_bytes(0, padded);
                }
                let (mut sums, mut sum) = (none, 0);
                for part in 0..vectors {
                    let values = flips ^ simd::load(s, source, part);
                    simd::store(target, part, values);
                    sums = s.dot_nibbles(sums, [ones, none], [values, none]);
                }
                for lane in 0..S::LANES {
                    sum += (&raw const sums).cast::<i32>().add(lane).read();
                }
                for place in vectors * 4 * S::LANES..len {
                    let value = source.add(place).read() ^ flip;
                    target.add(place).write(value);
                    sum += i32::from(value as i8);
                }
                to.sums.add(i).write(sum);
                at = at.add(padded);
            }
        }
        // SAFETY: the row was just filled.
        unsafe { order_for_weights(slab, to.bytes) }
    }
}

#[inline(always)]
unsafe fn order_for_weights(slab: &Slab, row: *mut u8) {
    /// Swaps the bits under `mask` with those `by` above them.
    #[inline(always)]
    fn swap(bits: u64, mask: u64, by: u32) -> u64 {
        let differences = (bits ^ bits >> by) & mask;
        bits ^ differences ^ differences << by
    }

    if slab.cuts.step == 8 {
        for step in 0..slab.width / 8 {
            // SAFETY: the caller vouches for the row.
            unsafe {
                let at = row.cast::<u64>().add(step);
                let in_pairs = swap(u64::from_le(at.read_unaligned()), 0x0000_ff00_0000_ff00, 8);
                at.write_unaligned(swap(in_pairs, 0xffff_0000, 16).to_le());
            }
        }
    }
}
