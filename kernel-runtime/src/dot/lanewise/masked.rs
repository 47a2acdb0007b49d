//! The loop of a lanewise product in which any lane may be outside the operand, or past the end of its row.
//!
//! A block is then a chunk, as its mask is. If `BY_ROWS`, the accumulators are the same block of
//! neighbouring rows. Otherwise they are neighbouring blocks of one row.

use super::sweep::{
    Blocks, Chunks, Each, MAX_ACCUMULATORS, Places, RowStart, Sweep, add_product, column_stride,
    load_input,
};
use super::{is_integer, lanes_in_row};
use crate::simd::{self, CHUNK, Real, RoutineSimd, Tail, Width};
use crate::tile::Inside;
use core::hint::select_unpredictable;
use core::mem::MaybeUninit;
use core::ops::Range;

enum Masked {}

impl<S: RoutineSimd> Blocks<S> for Masked {
    const ACCUMULATORS: usize = accumulators::<S>();
    const VECTORS: usize = S::VECTORS;
    const ARE_WHOLE: bool = false;
}

/// The vectors of sums that keep a multiplier busy, since each waits four cycles for its last addition. More would gain
/// nothing, as each takes two loads, and would leave too few registers for the masks.
const VECTORS_IN_FLIGHT: usize = 4;

pub(super) const fn accumulators<S: RoutineSimd>() -> usize {
    VECTORS_IN_FLIGHT.div_ceil(S::VECTORS)
}

/// Room for an accumulator's chunk of each side, when only some of its lanes may be read. A load must wait for a store
/// that crosses a page, so it is aligned.
#[repr(align(64))]
struct Spare {
    left: [u32; CHUNK],
    weights: [u32; CHUNK],
}

/// What a set of accumulators reads and writes.
#[derive(Clone, Copy)]
struct Set<'a> {
    places: Places<'a>,
    starts: &'a Each<RowStart>,
    /// A chunk of the value that the left side has outside the operand.
    outside: *const u8,
}

impl Sweep<'_> {
    /// Computes some columns of all the rows. Unless it goes `BY_ROWS`, there must be just one.
    ///
    /// # Safety
    /// The sweep must be valid, with `D` on the left. The columns must lie in it, and start on a chunk.
    #[inline(always)]
    pub(super) unsafe fn run_masked<S: RoutineSimd, D: Width, const BY_ROWS: bool>(
        &self,
        s: S,
        columns: Range<usize>,
    ) {
        // No store can change a copy, so nothing in it is read twice.
        let sweep = *self;
        let accumulators = accumulators::<S>();
        let outside = [sweep.outside; CHUNK];
        let outside = outside.as_ptr().cast::<u8>();
        let last_start = match sweep.cols.checked_sub(CHUNK) {
            Some(start) if sweep.can_overlap => start,
            _ => (sweep.cols - 1) / CHUNK * CHUNK,
        };
        let mut row = 0;
        while row < sweep.rows {
            let mut rows = [row; MAX_ACCUMULATORS];
            // SAFETY: the row is one of the sweep's.
            let mut starts = [unsafe { sweep.row_start(row) }; MAX_ACCUMULATORS];
            each!(i < accumulators => if BY_ROWS {
                rows[i] = (row + i).min(sweep.rows - 1);
                // SAFETY: the row has been clamped to the sweep.
                starts[i] = unsafe { sweep.row_start(rows[i]) };
            });
            let mut col = columns.start;
            while col < columns.end {
                let mut cols = [0; MAX_ACCUMULATORS];
                each!(i < accumulators => cols[i] = (col + if BY_ROWS { 0 } else { i * CHUNK }).min(last_start));
                let mut weights = [outside; MAX_ACCUMULATORS];
                each!(i < accumulators => weights[i] = match sweep.has_row_weights::<D>() {
                    true => sweep.weights.in_row(rows[i]).at,
                    false => sweep.weights_at(cols[i]),
                });
                let places = Places { rows: &rows, cols: &cols, weights: &weights };
                // SAFETY: each row and each column has been clamped to the sweep.
                unsafe {
                    sweep.sum_masked_taps::<S, D>(s, Set { places, starts: &starts, outside })
                };
                col = s.opaque(col + if BY_ROWS { CHUNK } else { accumulators * CHUNK });
            }
            row = s.opaque(row + accumulators);
        }
    }

    /// Sums all the taps of one set of accumulators, and stores the results.
    ///
    /// # Safety
    /// The sweep must be valid, and have each accumulator's row and column.
    #[inline(always)]
    unsafe fn sum_masked_taps<S: RoutineSimd, D: Width>(&self, s: S, set: Set<'_>) {
        let mut spares = MaybeUninit::<Each<Spare>>::uninit();
        let spares = spares.as_mut_ptr().cast::<Spare>();
        let mut sums = [s.chunk(s.i32(0)); MAX_ACCUMULATORS];
        // SAFETY: the caller vouches for the places, and the loop takes only the sweep's taps.
        unsafe {
            self.start_sums::<S, D, Masked>(s, set.places, &mut sums);
            let mut tap = 0;
            while tap < self.taps {
                self.add_masked_tap::<S, D>(s, set, tap, spares, &mut sums);
                tap = s.opaque(tap + 1);
            }
            self.store_sums::<S, D, Masked>(s, set.places, sums);
        }
    }

    /// Adds a tap, and reads only the lanes that are inside the operand and in the row.
    ///
    /// # Safety
    /// The sweep must be valid and have the tap, and `spares` must have one for each accumulator.
    #[inline(always)]
    unsafe fn add_masked_tap<S: RoutineSimd, D: Width>(
        &self,
        s: S,
        Set { places, starts, outside }: Set<'_>,
        tap: usize,
        spares: *mut Spare,
        sums: &mut Chunks<S>,
    ) {
        // SAFETY: the caller vouches for the tap.
        let (left_offset, weights_offset) =
            unsafe { (*self.left.taps.add(tap), self.offset_of_weights::<D>(tap)) };
        let mut inputs = s.chunk(s.i32(0));
        let [_, mask_tap_stride, mask_chunk_stride] = self.picked.steps;
        let mut weights = *places.weights;
        each!(i < accumulators::<S>() => {
            let col = places.cols[i];
            let in_row = lanes_in_row(col, self.cols);
            weights[i] = places.weights[i].wrapping_offset(weights_offset);
            if self.has_row_weights::<D>() {
                // SAFETY: the row has one weight for the tap, and this accumulator's spare has room for a chunk.
                unsafe {
                    let spare = &raw mut (*spares.add(i)).weights;
                    spare.write([weights[i].cast::<u32>().read_unaligned(); CHUNK]);
                    weights[i] = spare.cast();
                }
            } else if !is_integer::<D>() && in_row != u32::MAX && self.weights.chunk != 0 {
                // Centered weights are whole chunks, and so are weights that all columns share.
                // SAFETY: only the lanes that are in the row are read, to this accumulator's spare.
                unsafe {
                    let spare = (&raw mut (*spares.add(i)).weights).cast::<u8>();
                    s.load_tail(Tail::<f32>::new(weights[i].cast_mut(), in_row, spare));
                    weights[i] = spare;
                }
            }

            // SAFETY: each row has a mask for each tap and chunk.
            let inside = in_row & unsafe { *starts[i].masks.add(tap * mask_tap_stride + col / CHUNK * mask_chunk_stride) };
            let block = starts[i].left.wrapping_offset(column_stride(&self.left) * col as isize);
            let left = select_unpredictable(inside == 0, outside, block.wrapping_offset(left_offset));
            // The optimizer would otherwise choose each vector's address apart.
            let left = left.with_addr(s.opaque(left.addr()));
            if inside != u32::MAX && inside != 0 {
                // SAFETY: only the lanes that are inside are read, to this accumulator's spare.
                unsafe {
                    let spare = (&raw mut (*spares.add(i)).left).cast::<u8>();
                    s.load_tail(Tail::<D>::new(left.cast_mut(), inside, spare));
                    each_vector!(nth of S {
                        let read = s.with_bits(load_input::<S, D>(s, spare, nth));
                        let otherwise = s.with_bits(load_input::<S, D>(s, outside, 0));
                        inputs[nth] = s.bits(Real::select(Inside::mask::<S, f32>(s, inside, nth), read, otherwise));
                    });
                }
            } else {
                // SAFETY: `left` is a whole chunk of the operand, or `outside`.
                unsafe { each_vector!(nth of S { inputs[nth] = load_input::<S, D>(s, left, nth) }) }
            }
            each_vector!(nth of S {
                // SAFETY: the weights are a whole chunk, in place or in the spare.
                let weights = unsafe { simd::load(s, weights[i], nth) };
                sums[i][nth] = add_product::<S, D>(s, sums[i][nth], inputs[nth], weights);
            });
        });
    }
}
