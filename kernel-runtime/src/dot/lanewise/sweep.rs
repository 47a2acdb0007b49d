//! What the two loops of a lanewise product share: [`whole`](super::whole) and [`masked`](super::masked).
//!
//! An *accumulator* has the sums of a *block* of columns in registers. A *set* of them takes each tap
//! together, so that none waits for its own last addition.
//!
//! Floats are held as their bits, so that one loop serves both them and integers.

use super::{MOST_CACHED_TAPS, Sliding, is_integer};
use crate::dot::WORD_BYTES;
use crate::dot::epilogue::{Epilogue, Placement};
use crate::simd::{self, CHUNK, In, Real, RoutineSimd, Simd, Width};
use crate::tile::{Cursor, Picked};
use crate::types::scratch::IS_SMALL;
use core::ops::Range;

/// The most accumulators on any backend.
pub(super) const MAX_ACCUMULATORS: usize = 4;

/// The shape of a set of accumulators. Each is compiled apart.
pub(super) trait Blocks<S> {
    const ACCUMULATORS: usize;
    /// The vectors in a block.
    const VECTORS: usize;
    /// Whether all the accumulators have the same block, which lies wholly within their rows.
    const ARE_WHOLE: bool;
}

/// One thing for each accumulator.
pub(super) type Each<T> = [T; MAX_ACCUMULATORS];
/// Registers for each accumulator. Those past its block are not used.
pub(super) type Chunks<S> = Each<<S as Simd>::Chunk<<S as Simd>::I32>>;

/// A tile, as its loops read it. It is *valid* if its cursors and masks cover its rows, columns and
/// taps, of which there is at least one. If it slides, the taps must be whole runs.
#[derive(Clone, Copy)]
pub(super) struct Sweep<'a> {
    pub(super) left: Cursor,
    /// The right side. For integers it has been centered, and its rows are the taps.
    pub(super) weights: Cursor,
    /// As in [`Lanewise`](super::Lanewise).
    pub(super) has_row_weights: bool,
    pub(super) results: Cursor,
    /// The masks of the left side, with a bit for each lane that is inside.
    pub(super) picked: Picked,
    pub(super) rows: usize,
    pub(super) cols: usize,
    pub(super) taps: usize,
    pub(super) resumes: bool,
    pub(super) finishes: bool,
    /// As in [`Lanewise`](super::Lanewise), if there are rows enough for all the accumulators.
    pub(super) sliding: Option<Sliding>,
    /// It must cover the tile. It is ignored if lanes are masked.
    pub(super) epilogue: Option<&'a Epilogue<'a>>,
    /// Whether the last block of a row moves back to end with it.
    pub(super) can_overlap: bool,
    /// A word of copies of the value that the left side has outside the operand.
    pub(super) outside: u32,
    /// An `f32` for each column to add to its sum, for taps that have been [left out](super::outside).
    pub(super) remainders: Option<*const u8>,
}

/// Where a row starts on the left side, and among its masks.
#[derive(Clone, Copy)]
pub(super) struct RowStart {
    pub(super) left: *const u8,
    pub(super) masks: *const u32,
}

/// Where each accumulator is. It only borrows the arrays, so that the optimizer can put each in
/// registers whatever becomes of the others.
#[derive(Clone, Copy)]
pub(super) struct Places<'a> {
    pub(super) rows: &'a Each<usize>,
    pub(super) cols: &'a Each<usize>,
    /// The accumulator's block of weights, before the offset of a tap is added.
    pub(super) weights: &'a Each<*const u8>,
}

impl Sweep<'_> {
    /// Cuts some columns into those whose inputs stay in the first-level cache from row to row.
    #[inline(always)]
    pub(super) fn passes(
        &self,
        Range { start, end }: Range<usize>,
    ) -> impl Iterator<Item = Range<usize>> + use<> {
        let len = if self.taps > MOST_CACHED_TAPS { CHUNK } else { end };
        let starts = core::iter::successors(Some(start), move |first| Some(first + len));
        starts.take_while(move |&first| first < end).map(move |first| first..end.min(first + len))
    }

    /// # Safety
    /// The sweep must be valid, and have the row.
    #[inline(always)]
    pub(super) unsafe fn row_start(&self, row: usize) -> RowStart {
        let Picked { words, steps: [mask_row_stride, ..], row_offsets, .. } = self.picked;
        // SAFETY: there is an offset for each row, or the pointer is null.
        let offset = if row_offsets.is_null() { 0 } else { unsafe { *row_offsets.add(row) } };
        RowStart {
            left: self.left.in_row(row).at.wrapping_offset(offset),
            masks: words.wrapping_add(row * mask_row_stride),
        }
    }

    #[inline(always)]
    fn results_at(&self, places: Places<'_>, i: usize) -> *mut u8 {
        self.results.in_row(places.rows[i]).at.wrapping_add(WORD_BYTES * places.cols[i])
    }

    /// Whether each row has weights of its own, which only floats can.
    #[inline(always)]
    pub(super) fn has_row_weights<D: Width>(&self) -> bool {
        !IS_SMALL && !is_integer::<D>() && self.has_row_weights
    }

    /// The weights of a column, before the offset of a tap is added.
    #[inline(always)]
    pub(super) fn weights_at(&self, col: usize) -> *const u8 {
        self.weights.at.wrapping_offset(column_stride(&self.weights) * col as isize)
    }

    /// The bytes from a column's weights to those of a tap.
    ///
    /// # Safety
    /// The sweep must be valid, and have the tap.
    #[inline(always)]
    pub(super) unsafe fn offset_of_weights<D: Width>(&self, tap: usize) -> isize {
        if is_integer::<D>() {
            self.weights.row * tap as isize
        } else {
            // SAFETY: the cursor has an offset for each tap.
            unsafe { *self.weights.taps.add(tap) }
        }
    }

    /// Starts integers from `-za Σ b`, and adds the results of any earlier taps.
    ///
    /// # Safety
    /// The sweep must be valid, and the places must lie in it.
    #[inline(always)]
    pub(super) unsafe fn start_sums<S: RoutineSimd, D: Width, B: Blocks<S>>(
        &self,
        s: S,
        places: Places<'_>,
        sums: &mut Chunks<S>,
    ) {
        if is_integer::<D>() {
            let to_corrections = self.weights.row * self.taps as isize;
            // SAFETY: `center` has written this row after those of the taps, in whole chunks.
            unsafe {
                each!(i < B::ACCUMULATORS, nth < B::VECTORS => {
                    sums[i][nth] = simd::load(s, places.weights[i].offset(to_corrections), nth)
                });
            }
        }
        if self.resumes {
            each!(i < B::ACCUMULATORS, nth < B::VECTORS => {
                // SAFETY: the results are whole blocks, which earlier taps have written.
                let earlier = unsafe { simd::load(s, self.results_at(places, i), nth) };
                sums[i][nth] = if is_integer::<D>() { sums[i][nth] + earlier } else { earlier };
            });
        }
    }

    /// Writes the results, or the output if there is an epilogue. Integer sums are scaled first.
    ///
    /// # Safety
    /// The sweep must be valid, and the places must lie in it.
    #[inline(always)]
    pub(super) unsafe fn store_sums<S: RoutineSimd, D: Width, B: Blocks<S>>(
        &self,
        s: S,
        places: Places<'_>,
        mut sums: Chunks<S>,
    ) {
        let (accumulators, vectors) = (B::ACCUMULATORS, B::VECTORS);
        if is_integer::<D>() && self.finishes {
            let to_scales = self.weights.row * (self.taps + 1) as isize;
            each!(nth < vectors, i < accumulators => {
                // SAFETY: `center` has written the scales as its last row, in whole chunks.
                let scales: S::F32 = unsafe { simd::load(s, places.weights[i].offset(to_scales), nth) };
                sums[i][nth] = s.bits(s.int_to_f32(sums[i][nth]) * scales);
            });
        }
        if const { !is_integer::<D>() && B::ARE_WHOLE }
            && let Some(remainders) = self.remainders
        {
            each!(nth < vectors, i < accumulators => {
                // SAFETY: there is a remainder for each column, and these are whole blocks.
                let remainder: S::F32 = unsafe { simd::load(s, remainders.add(WORD_BYTES * places.cols[0]), nth) };
                sums[i][nth] = s.bits(s.with_bits(sums[i][nth]) + remainder);
            });
        }
        if const { !is_integer::<D>() && B::ARE_WHOLE }
            && let Some(epilogue) = self.epilogue
        {
            let placement = Placement { rows: *places.rows, first_column: places.cols[0] };
            // SAFETY: the epilogue covers the tile, and these are whole blocks of that.
            return unsafe { epilogue.finish(s, sums, placement, [vectors; 2]) };
        }
        // SAFETY: the results have room for whole blocks.
        each!(i < accumulators, nth < vectors => unsafe { simd::store(self.results_at(places, i), nth, sums[i][nth]) });
    }
}

/// The bytes from one column of a cursor to the next.
#[inline(always)]
pub(super) fn column_stride(cursor: &Cursor) -> isize {
    cursor.chunk >> CHUNK.ilog2()
}

/// A vector of the left side: codes widened to `i32`, or the bits of floats.
///
/// # Safety
/// `block` must have that vector of `D`.
#[inline(always)]
pub(super) unsafe fn load_input<S: Simd, D: Width>(s: S, block: *const u8, nth: usize) -> S::I32 {
    // SAFETY: the caller vouches for the one vector that is read.
    s.load_ints(unsafe { In::<D>::new(block) }, nth)
}

/// `sum + left * right`, exactly for integers and fused for floats.
#[inline(always)]
pub(super) fn add_product<S: RoutineSimd, D: Width>(
    s: S,
    sum: S::I32,
    left: S::I32,
    right: S::I32,
) -> S::I32 {
    if is_integer::<D>() {
        s.add_short_product(sum, left, right)
    } else {
        s.bits(s.with_bits(left).fma(s.with_bits(right), s.with_bits(sum)))
    }
}
