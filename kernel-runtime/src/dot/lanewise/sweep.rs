//! The loops of a lanewise product.
//!
//! An *accumulator* is a chunk of sums in registers. A few of them take each tap together, so that
//! none waits for its own last addition. If `BY_ROWS` they are the same chunk of neighbouring rows,
//! and share their weights. Otherwise they are neighbouring chunks of one row.
//!
//! Floats are held as their bits, so that one loop serves both them and integers.

use super::{is_integer, lanes_in_row};
use crate::dot::{PANEL, Plane, WORD_BYTES};
use crate::simd::{self, CHUNK, In, Real, RoutineSimd, Simd, Tail, Width};
use crate::tile::{Cursor, Inside, Picked};
use crate::types::scratch::LINE;
use core::hint::select_unpredictable;
use core::mem::MaybeUninit;
use core::ops::Range;

/// The most accumulators on any backend.
pub(super) const MAX_ACCUMULATORS: usize = 4;

// The values of `MASKING`. A const parameter cannot be an enum.
/// Every tap is inside the operand.
pub(super) const MASK_NOTHING: u8 = 0;
/// At each tap, a chunk is wholly inside or wholly outside.
pub(super) const MASK_CHUNKS: u8 = 1;
/// Any lane may be outside, or past the end of its row.
pub(super) const MASK_LANES: u8 = 2;

/// How many accumulators fit the backend's registers.
///
/// The weights of a tap take one register at a time. So AVX2 can give 3 x 4 of its 16 registers to
/// sums. AVX-512 gives them 4 x 2 of its 32, and has as many again for inputs that slide.
#[inline(always)]
pub(super) const fn accumulators<S: RoutineSimd>() -> usize {
    if S::LANES == 8 { 3 } else { S::SIDE_BY_SIDE }
}

/// One thing for each accumulator.
type Each<T> = [T; MAX_ACCUMULATORS];
/// A chunk in registers for each accumulator.
type Chunks<S> = Each<<S as Simd>::Chunk<<S as Simd>::I32>>;

/// A tile, as its loops read it. It is *valid* if its cursors and masks cover its rows, columns and
/// taps, of which there is at least one.
#[derive(Clone, Copy)]
pub(super) struct Sweep {
    pub(super) left: Cursor,
    /// The right side. For integers it has been centered, and its rows are the taps.
    pub(super) weights: Cursor,
    pub(super) results: Cursor,
    /// The masks of the left side, with a bit for each lane that is inside.
    pub(super) picked: Picked,
    pub(super) rows: usize,
    pub(super) cols: usize,
    pub(super) taps: usize,
    pub(super) resumes: bool,
    pub(super) finishes: bool,
    /// As in [`Lanewise`](super::Lanewise), or 1 if every tap is to load its own inputs.
    pub(super) sliding: usize,
    pub(super) destination: Option<Plane>,
    /// The column at which the last chunk of a row starts.
    pub(super) last_chunk_start: usize,
    /// A chunk of the value that the left side has outside the operand.
    pub(super) outside: *const u8,
}

/// Where the row of an accumulator starts in each array.
#[derive(Clone, Copy)]
struct RowStart {
    left: *const u8,
    masks: *const u32,
    results: *mut u8,
    destination: *const u8,
}

/// Where each accumulator is. It only borrows the arrays, so that the optimizer can put each in
/// registers whatever becomes of the others.
#[derive(Clone, Copy)]
struct Places<'a> {
    rows: &'a Each<RowStart>,
    cols: &'a Each<usize>,
    /// The accumulator's chunk on each side, before the offset of a tap is added.
    left: &'a Each<*const u8>,
    weights: &'a Each<*const u8>,
}

impl Places<'_> {
    #[inline(always)]
    fn results(self, i: usize) -> *mut u8 {
        self.rows[i].results.wrapping_add(WORD_BYTES * self.cols[i])
    }
}

/// A tap, and where its masks are among those of a row.
#[derive(Clone, Copy)]
struct Tap {
    index: usize,
    mask: usize,
}

/// Room for an accumulator's chunk of each side, when only some of its lanes may be read.
struct Spare {
    left: [u32; CHUNK],
    weights: [u32; CHUNK],
}

impl Sweep {
    /// Computes some chunks of some rows. Rows go in whole sets, so it may do more than it is asked
    /// to, and returns the row after them.
    ///
    /// # Safety
    /// The sweep must be valid, with `D` on the left. The ranges must lie in it, and `MASKING` must
    /// be enough for each row that is computed.
    #[inline(always)]
    pub(super) unsafe fn run<S: RoutineSimd, D: Width, const BY_ROWS: bool, const MASKING: u8>(
        &self,
        s: S,
        mut rows: Range<usize>,
        chunks: Range<usize>,
    ) -> usize {
        // No store can change a copy, so nothing in it is read twice.
        let sweep = *self;
        let accumulators = accumulators::<S>();
        while rows.start < rows.end {
            // Inputs slide only between true neighbours, so the last set moves back to be whole.
            let first_row = if accumulators == MAX_ACCUMULATORS && sweep.sliding > 1 {
                rows.start.min(sweep.rows - accumulators)
            } else {
                rows.start
            };
            let mut starts = [RowStart {
                left: sweep.left.at,
                masks: sweep.picked.words,
                results: sweep.results.at,
                destination: sweep.left.at,
            }; MAX_ACCUMULATORS];
            each!(i < accumulators => {
                let row = if BY_ROWS { (first_row + i).min(sweep.rows - 1) } else { first_row };
                // SAFETY: the row is one of the sweep's.
                starts[i] = unsafe { sweep.row_start(row) };
            });
            let mut chunk = chunks.start;
            while chunk < chunks.end {
                let mut cols = [0; MAX_ACCUMULATORS];
                each!(i < accumulators => {
                    cols[i] = ((chunk + if BY_ROWS { 0 } else { i }) * CHUNK).min(sweep.last_chunk_start)
                });
                // SAFETY: each row and each column has been clamped to the sweep.
                unsafe { sweep.sum_taps::<S, D, BY_ROWS, MASKING>(s, &starts, cols) };
                chunk = s.opaque(chunk + if BY_ROWS { 1 } else { accumulators });
            }
            rows.start = s.opaque(rows.start + accumulators);
        }
        rows.start
    }

    /// # Safety
    /// The sweep must be valid, and have the row.
    #[inline(always)]
    unsafe fn row_start(&self, row: usize) -> RowStart {
        let Picked { words, steps: [mask_row_stride, ..], row_offsets, .. } = self.picked;
        // SAFETY: there is an offset for each row, or the pointer is null.
        let offset = if row_offsets.is_null() { 0 } else { unsafe { *row_offsets.add(row) } };
        RowStart {
            left: self.left.in_row(row).at.wrapping_offset(offset),
            masks: words.wrapping_add(row * mask_row_stride),
            results: self.results.in_row(row).at,
            destination: self.destination.map_or(self.left.at, |plane| plane.from(row, 0).at),
        }
    }

    /// Sums all the taps of one set of accumulators, and stores the results.
    ///
    /// # Safety
    /// As for [`run`](Self::run). Each accumulator's row and column must lie in the sweep.
    #[inline(always)]
    unsafe fn sum_taps<S: RoutineSimd, D: Width, const BY_ROWS: bool, const MASKING: u8>(
        &self,
        s: S,
        rows: &Each<RowStart>,
        cols: Each<usize>,
    ) {
        let accumulators = accumulators::<S>();
        let mut spares = MaybeUninit::<Each<Spare>>::uninit();
        let spares = spares.as_mut_ptr().cast::<Spare>();
        let mut left = [self.outside; MAX_ACCUMULATORS];
        let mut weights = [self.outside; MAX_ACCUMULATORS];
        each!(i < accumulators => {
            left[i] = rows[i].left.wrapping_offset(column_stride(&self.left) * cols[i] as isize);
            weights[i] = self.weights.at.wrapping_offset(column_stride(&self.weights) * cols[i] as isize);
        });
        let places = Places { rows, cols: &cols, left: &left, weights: &weights };

        let zeros = s.chunk(s.i32(0));
        let mut sums = [zeros; MAX_ACCUMULATORS];
        // SAFETY: the caller vouches for the places.
        unsafe {
            self.start_sums::<S, D>(s, places, &mut sums);
            self.prefetch::<S, D>(s, places);
        }

        let mut inputs = [zeros; MAX_ACCUMULATORS];
        let mut tap = Tap { index: 0, mask: 0 };
        loop {
            let run_end = tap.index + self.sliding;
            // SAFETY: the sweep has this tap, and each branch is the one for `MASKING`.
            unsafe {
                if const { MASKING == MASK_LANES } {
                    self.add_masked_tap::<S, D, BY_ROWS>(
                        s,
                        places,
                        tap,
                        spares,
                        &mut inputs,
                        &mut sums,
                    );
                } else {
                    self.add_tap::<S, D, BY_ROWS, MASKING>(
                        s,
                        places,
                        tap,
                        0,
                        &mut inputs,
                        &mut sums,
                    );
                }
            }
            tap = self.next_tap(s, tap);
            while const { self::accumulators::<S>() == MAX_ACCUMULATORS && MASKING != MASK_LANES }
                && tap.index < run_end
            {
                let reused = accumulators - 1;
                // SAFETY: the taps come in whole runs, so the sweep has this one.
                unsafe {
                    self.add_tap::<S, D, BY_ROWS, MASKING>(
                        s,
                        places,
                        tap,
                        reused,
                        &mut inputs,
                        &mut sums,
                    );
                }
                tap = self.next_tap(s, tap);
            }
            if tap.index >= self.taps {
                break;
            }
        }
        // SAFETY: the caller vouches for the places.
        unsafe { self.store_sums::<S, D>(s, places, &mut sums) }
    }

    #[inline(always)]
    fn next_tap<S: Simd>(&self, s: S, tap: Tap) -> Tap {
        let [_, mask_tap_stride, _] = self.picked.steps;
        Tap { index: s.opaque(tap.index + 1), mask: tap.mask + mask_tap_stride }
    }

    /// Starts integers from `-za Σ b`, and adds the results of any earlier taps.
    ///
    /// # Safety
    /// The sweep must be valid, and the places must lie in it.
    #[inline(always)]
    unsafe fn start_sums<S: RoutineSimd, D: Width>(
        &self,
        s: S,
        places: Places<'_>,
        sums: &mut Chunks<S>,
    ) {
        if is_integer::<D>() {
            let to_corrections = self.weights.row * self.taps as isize;
            // SAFETY: `center` has written this row after those of the taps, in whole chunks.
            unsafe {
                each!(i < accumulators::<S>() => {
                    sums[i] = simd::load(s, places.weights[i].offset(to_corrections), 0)
                });
            }
        }
        if self.resumes {
            each!(i < accumulators::<S>(), nth < S::VECTORS => {
                // SAFETY: the results are whole chunks, which earlier taps have written.
                let earlier = unsafe { simd::load(s, places.results(i), nth) };
                sums[i][nth] = if is_integer::<D>() { sums[i][nth] + earlier } else { earlier };
            });
        }
    }

    /// If the tile has a destination, prefetches that, and the last tap of the next set of rows.
    ///
    /// # Safety
    /// The sweep must be valid.
    #[inline(always)]
    unsafe fn prefetch<S: RoutineSimd, D: Width>(&self, s: S, places: Places<'_>) {
        let Some(plane) = self.destination else { return };
        // SAFETY: the cursor has an offset for each tap, and there is at least one.
        let last_tap = unsafe { *self.left.taps.add(self.taps - 1) };
        let ahead = last_tap + accumulators::<S>() as isize * self.left.row;
        each!(i < accumulators::<S>(), line < D::CHUNK_BYTES.div_ceil(LINE) => {
            s.prefetch(places.left[i].wrapping_offset(ahead).wrapping_add(LINE * line));
            let to_panel = plane.n_stride * (places.cols[i] / PANEL) as isize;
            s.prefetch(places.rows[i].destination.wrapping_offset(to_panel).wrapping_add(LINE * line));
        });
    }

    /// The bytes from an accumulator's chunk to a tap of it, on the left side and in the weights.
    ///
    /// # Safety
    /// The sweep must be valid, and have the tap.
    #[inline(always)]
    unsafe fn tap_offsets<D: Width>(&self, tap: Tap) -> (isize, isize) {
        let in_weights = if is_integer::<D>() {
            self.weights.row * tap.index as isize
        } else {
            // SAFETY: the cursor has an offset for each tap.
            unsafe { *self.weights.taps.add(tap.index) }
        };
        // SAFETY: the cursor has an offset for each tap.
        (unsafe { *self.left.taps.add(tap.index) }, in_weights)
    }

    /// Adds a tap whose chunks are wholly inside or outside. The first `reused` accumulators load
    /// nothing from the left side: each takes the input that the next one had at the tap before.
    ///
    /// # Safety
    /// The sweep must be valid and have the tap, and `MASKING` must be enough for the places.
    #[inline(always)]
    unsafe fn add_tap<S: RoutineSimd, D: Width, const BY_ROWS: bool, const MASKING: u8>(
        &self,
        s: S,
        places: Places<'_>,
        tap: Tap,
        reused: usize,
        inputs: &mut Chunks<S>,
        sums: &mut Chunks<S>,
    ) {
        // SAFETY: the caller vouches for the tap.
        let (left_offset, weights_offset) = unsafe { self.tap_offsets::<D>(tap) };
        let mut left = *places.left;
        let mut weights = *places.weights;
        each!(i < accumulators::<S>() => {
            weights[i] = if BY_ROWS && i != 0 {
                weights[0]
            } else {
                places.weights[i].wrapping_offset(weights_offset)
            };
            let inside = match MASKING {
                MASK_NOTHING => u32::MAX,
                // SAFETY: each row has a mask for each tap.
                _ => unsafe { *places.rows[i].masks.add(tap.mask) },
            };
            left[i] = select_unpredictable(inside == 0, self.outside, places.left[i].wrapping_offset(left_offset));
        });
        // SAFETY: each of `left` is a whole chunk of the operand or `outside`, and so are the weights.
        unsafe {
            each!(nth < S::VECTORS, i < accumulators::<S>() => {
                inputs[i][nth] = if i < reused { inputs[i + 1][nth] } else { load_input::<S, D>(s, left[i], nth) };
                sums[i][nth] = add_product::<S, D>(s, sums[i][nth], inputs[i][nth], simd::load(s, weights[i], nth));
            });
        }
    }

    /// Adds a tap, and reads only the lanes that are inside the operand and in the row.
    ///
    /// # Safety
    /// The sweep must be valid and have the tap, and `spares` must have one for each accumulator.
    #[inline(always)]
    unsafe fn add_masked_tap<S: RoutineSimd, D: Width, const BY_ROWS: bool>(
        &self,
        s: S,
        places: Places<'_>,
        tap: Tap,
        spares: *mut Spare,
        inputs: &mut Chunks<S>,
        sums: &mut Chunks<S>,
    ) {
        // SAFETY: the caller vouches for the tap.
        let (left_offset, weights_offset) = unsafe { self.tap_offsets::<D>(tap) };
        let [_, _, mask_chunk_stride] = self.picked.steps;
        let mut weights = *places.weights;
        each!(i < accumulators::<S>() => {
            let col = places.cols[i];
            let in_row = lanes_in_row(col, self.cols);
            let shares_weights = BY_ROWS && i != 0;
            weights[i] = if shares_weights { weights[0] } else { places.weights[i].wrapping_offset(weights_offset) };
            // Centered weights are whole chunks, and so are weights that all columns share.
            if !is_integer::<D>() && !shares_weights && in_row != u32::MAX && self.weights.chunk != 0 {
                // SAFETY: only the lanes that are in the row are read, to this accumulator's spare.
                unsafe {
                    let spare = (&raw mut (*spares.add(i)).weights).cast::<u8>();
                    s.load_tail(Tail::<f32>::new(weights[i].cast_mut(), in_row, spare));
                    weights[i] = spare;
                }
            }

            // SAFETY: each row has a mask for each tap and chunk.
            let inside = in_row & unsafe { *places.rows[i].masks.add(tap.mask + col / CHUNK * mask_chunk_stride) };
            let left = select_unpredictable(inside == 0, self.outside, places.left[i].wrapping_offset(left_offset));
            if inside != u32::MAX && inside != 0 {
                // SAFETY: only the lanes that are inside are read, to this accumulator's spare.
                unsafe {
                    let spare = (&raw mut (*spares.add(i)).left).cast::<u8>();
                    s.load_tail(Tail::<D>::new(left.cast_mut(), inside, spare));
                    each_vector!(nth of S {
                        let read = s.with_bits(load_input::<S, D>(s, spare, nth));
                        let otherwise = s.with_bits(load_input::<S, D>(s, self.outside, nth));
                        inputs[i][nth] = s.bits(Real::select(Inside::mask::<S, f32>(s, inside, nth), read, otherwise));
                    });
                }
            } else {
                // SAFETY: `left` is a whole chunk of the operand, or `outside`.
                unsafe { each_vector!(nth of S { inputs[i][nth] = load_input::<S, D>(s, left, nth) }) }
            }
            each_vector!(nth of S {
                // SAFETY: the weights are a whole chunk, in place or in the spare.
                let weights = unsafe { simd::load(s, weights[i], nth) };
                sums[i][nth] = add_product::<S, D>(s, sums[i][nth], inputs[i][nth], weights);
            });
        });
    }

    /// Writes the results. Integer sums are scaled first.
    ///
    /// # Safety
    /// The sweep must be valid, and the places must lie in it.
    #[inline(always)]
    unsafe fn store_sums<S: RoutineSimd, D: Width>(
        &self,
        s: S,
        places: Places<'_>,
        sums: &mut Chunks<S>,
    ) {
        if is_integer::<D>() && self.finishes {
            let to_scales = self.weights.row * (self.taps + 1) as isize;
            each!(nth < S::VECTORS, i < accumulators::<S>() => {
                // SAFETY: `center` has written the scales as its last row, in whole chunks.
                let scales: S::F32 = unsafe { simd::load(s, places.weights[i].offset(to_scales), nth) };
                sums[i][nth] = s.bits(s.int_to_f32(sums[i][nth]) * scales);
            });
        }
        // SAFETY: the results have room for whole chunks.
        unsafe { each!(i < accumulators::<S>() => simd::store(places.results(i), 0, sums[i])) }
    }
}

/// The bytes from one column of a cursor to the next.
#[inline(always)]
fn column_stride(cursor: &Cursor) -> isize {
    cursor.chunk >> CHUNK.ilog2()
}

/// A vector of the left side: codes widened to `i32`, or the bits of floats.
///
/// # Safety
/// `chunk` must be a whole chunk of `D`.
#[inline(always)]
unsafe fn load_input<S: Simd, D: Width>(s: S, chunk: *const u8, nth: usize) -> S::I32 {
    // SAFETY: the caller vouches for the chunk.
    s.load_ints(unsafe { In::<D>::new(chunk) }, nth)
}

/// `sum + left * right`, exactly for integers and fused for floats.
#[inline(always)]
fn add_product<S: RoutineSimd, D: Width>(s: S, sum: S::I32, left: S::I32, right: S::I32) -> S::I32 {
    if is_integer::<D>() {
        s.add_short_product(sum, left, right)
    } else {
        s.bits(s.with_bits(left).fma(s.with_bits(right), s.with_bits(sum)))
    }
}
