//! The loops of a lanewise product.
//!
//! An *accumulator* has the sums of a *block* of columns in registers. A few of them take each tap
//! together, so that none waits for its own last addition. If `BY_ROWS` they are the same block of
//! neighbouring rows, and share their weights. Otherwise they are neighbouring blocks of one row.
//!
//! Floats are held as their bits, so that one loop serves both them and integers.

use super::{MOST_CACHED_TAPS, Sliding, is_integer, lanes_in_row};
use crate::dot::WORD_BYTES;
use crate::dot::epilogue::{Epilogue, Placement};
use crate::simd::{self, CHUNK, In, Real, RoutineSimd, Simd, Tail, Width};
use crate::tile::{Cursor, Inside, Picked};
use crate::types::scratch::IS_SMALL;
use core::hint::select_unpredictable;
use core::mem::MaybeUninit;
use core::ops::Range;

/// The most accumulators on any backend.
const MAX_ACCUMULATORS: usize = 4;

/// The blocks that a loop takes. Each kind is compiled apart.
pub(super) trait Blocks {
    /// Whether a block may be outside the operand at some taps.
    const MAY_LEAVE: bool;
    /// Whether any lane may be outside, or past the end of its row. A block is then a chunk, as its
    /// mask is. Otherwise it is wholly inside or wholly outside.
    const MASKS_LANES: bool = false;
    /// Whether a block has half of the [usual lanes](block_lanes).
    const ARE_NARROW: bool = false;
    /// The blocks that end a row, where they waste less than one of these.
    type Last: Blocks;
}

pub(super) enum Whole<const MAY_LEAVE: bool, const ARE_NARROW: bool> {}
pub(super) enum Masked {}

impl<const MAY_LEAVE: bool, const ARE_NARROW: bool> Blocks for Whole<MAY_LEAVE, ARE_NARROW> {
    const MAY_LEAVE: bool = MAY_LEAVE;
    const ARE_NARROW: bool = ARE_NARROW;
    type Last = Whole<MAY_LEAVE, true>;
}

impl Blocks for Masked {
    const MAY_LEAVE: bool = true;
    const MASKS_LANES: bool = true;
    type Last = Self;
}

/// The columns in a block whose lanes need no masks.
///
/// Four accumulators of two vectors keep both multipliers of a core busy, and leave half of 16
/// registers to the weights of three taps and an input. NEON has room for twice that.
const fn block_lanes<S: RoutineSimd>() -> usize {
    match (S::LANES, S::REGISTERS) {
        (1, _) => CHUNK,
        (4, 32) => 4 * S::LANES,
        _ => 2 * S::LANES,
    }
}

/// The columns in a narrow block, which ends a row of 24, 40 or 80 channels with little waste.
pub(crate) const fn narrow_lanes<S: RoutineSimd>() -> usize {
    if S::LANES == 1 { CHUNK } else { block_lanes::<S>() / 2 }
}

/// The vectors in a block.
#[inline(always)]
const fn vectors<S: RoutineSimd, B: Blocks>() -> usize {
    match (B::MASKS_LANES, B::ARE_NARROW) {
        (true, _) => S::VECTORS,
        (false, true) => narrow_lanes::<S>() / S::LANES,
        (false, false) => block_lanes::<S>() / S::LANES,
    }
}

/// How many accumulators fit the backend's registers. Of whole chunks, AVX2 has room for 3 x 4.
#[inline(always)]
pub(super) const fn accumulators<S: RoutineSimd, B: Blocks>() -> usize {
    match (S::LANES, B::MASKS_LANES) {
        (1, _) => 1,
        (8, true) => 3,
        (_, true) => S::SIDE_BY_SIDE,
        _ => MAX_ACCUMULATORS,
    }
}

/// Whether the registers hold the weights of so many taps, beside the accumulators and an input.
const fn has_room_for<S: RoutineSimd, B: Blocks>(taps: usize) -> bool {
    S::LANES > 1 && (accumulators::<S, B>() + taps + 1) * vectors::<S, B>() <= S::REGISTERS
}

/// One thing for each accumulator.
type Each<T> = [T; MAX_ACCUMULATORS];
/// Registers for each accumulator. Those past its block are not used.
type Chunks<S> = Each<<S as Simd>::Chunk<<S as Simd>::I32>>;

/// A tile, as its loops read it. It is *valid* if its cursors and masks cover its rows, columns and
/// taps, of which there is at least one. If it slides, the taps must be whole runs.
#[derive(Clone, Copy)]
pub(super) struct Sweep<'a> {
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
    /// As in [`Lanewise`](super::Lanewise), if there are rows enough for all the accumulators.
    pub(super) sliding: Option<Sliding>,
    /// It must cover the tile. It is ignored if lanes are masked.
    pub(super) epilogue: Option<&'a Epilogue<'a>>,
    /// Whether the last block of a row moves back to end with it.
    pub(super) can_overlap: bool,
    /// A chunk of the value that the left side has outside the operand.
    pub(super) outside: *const u8,
    /// An `f32` for each column to add to its sum, for taps that have been [left out](super::outside).
    pub(super) remainders: Option<*const u8>,
}

/// Where the row of an accumulator starts in each array.
#[derive(Clone, Copy)]
struct RowStart {
    left: *const u8,
    masks: *const u32,
    results: *mut u8,
    index: usize,
}

/// Where each accumulator is. It only borrows the arrays, so that the optimizer can put each in
/// registers whatever becomes of the others.
#[derive(Clone, Copy)]
struct Places<'a> {
    rows: &'a Each<RowStart>,
    cols: &'a Each<usize>,
    /// The accumulator's block on each side, before the offset of a tap is added.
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

impl Sweep<'_> {
    /// Computes some columns of some rows. Rows go in whole sets, so it may do more than it is asked
    /// to, and returns the row after them.
    ///
    /// # Safety
    /// The sweep must be valid, with `D` on the left. The ranges must lie in it, and the blocks must
    /// have masks enough for each row that is computed.
    #[inline(always)]
    pub(super) unsafe fn run<S: RoutineSimd, D: Width, const BY_ROWS: bool, B: Blocks>(
        &self,
        s: S,
        mut rows: Range<usize>,
        columns: Range<usize>,
    ) -> usize {
        // No store can change a copy, so nothing in it is read twice.
        let sweep = *self;
        let accumulators = accumulators::<S, B>();
        let lanes = vectors::<S, B>() * S::LANES;
        let last_lanes = vectors::<S, B::Last>() * S::LANES;
        let last_start_of = |lanes: usize| match sweep.cols.checked_sub(lanes) {
            Some(start) if sweep.can_overlap => start,
            _ => (sweep.cols - 1) / lanes * lanes,
        };
        let (last_block_start, last_narrow_start) =
            (last_start_of(lanes), last_start_of(last_lanes));
        let ends_narrow =
            last_lanes < lanes && (sweep.cols % lanes <= last_lanes || sweep.cols < lanes);
        let wide_end =
            columns.end.min(sweep.cols - if ends_narrow { sweep.cols % lanes } else { 0 });
        while rows.start < rows.end {
            // Inputs slide only between true neighbours, so the last set moves back to be whole.
            let first_row = match sweep.sliding {
                Some(_) if !B::MASKS_LANES => rows.start.min(sweep.rows - accumulators),
                _ => rows.start,
            };
            // SAFETY: the row is one of the sweep's.
            let mut starts = [unsafe { sweep.row_start(first_row) }; MAX_ACCUMULATORS];
            each!(i < accumulators => if BY_ROWS {
                // SAFETY: the row has been clamped to the sweep.
                starts[i] = unsafe { sweep.row_start((first_row + i).min(sweep.rows - 1)) };
            });
            let mut col = columns.start;
            while col < wide_end {
                let mut cols = [0; MAX_ACCUMULATORS];
                each!(i < accumulators => {
                    cols[i] = (col + if BY_ROWS { 0 } else { i * lanes }).min(last_block_start)
                });
                // SAFETY: each row and each column has been clamped to the sweep.
                unsafe { sweep.sum_taps::<S, D, BY_ROWS, B>(s, &starts, cols) };
                col = s.opaque(col + if BY_ROWS { lanes } else { accumulators * lanes });
            }
            while const { vectors::<S, B::Last>() < vectors::<S, B>() } && col < columns.end {
                let cols = [col.min(last_narrow_start); MAX_ACCUMULATORS];
                // SAFETY: as for the wide blocks.
                unsafe { sweep.sum_taps::<S, D, BY_ROWS, B::Last>(s, &starts, cols) };
                col = s.opaque(col + last_lanes);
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
            index: row,
        }
    }

    /// Sums all the taps of one set of accumulators, and stores the results.
    ///
    /// # Safety
    /// As for [`run`](Self::run). Each accumulator's row and column must lie in the sweep.
    #[inline(always)]
    unsafe fn sum_taps<S: RoutineSimd, D: Width, const BY_ROWS: bool, B: Blocks>(
        &self,
        s: S,
        rows: &Each<RowStart>,
        cols: Each<usize>,
    ) {
        let accumulators = accumulators::<S, B>();
        let mut spares = MaybeUninit::<Each<Spare>>::uninit();
        let spares = spares.as_mut_ptr().cast::<Spare>();
        let mut left = [self.outside; MAX_ACCUMULATORS];
        let mut weights = [self.outside; MAX_ACCUMULATORS];
        each!(i < accumulators => {
            left[i] = rows[i].left.wrapping_offset(column_stride(&self.left) * cols[i] as isize);
            weights[i] = self.weights.at.wrapping_offset(column_stride(&self.weights) * cols[i] as isize);
        });
        let places = Places { rows, cols: &cols, left: &left, weights: &weights };

        let mut sums = [s.chunk(s.i32(0)); MAX_ACCUMULATORS];
        // SAFETY: the caller vouches for the places.
        unsafe { self.start_sums::<S, D, B>(s, places, &mut sums) };

        let mut tap = Tap { index: 0, mask: 0 };
        // Adds so many taps together, of a window with such a stride.
        macro_rules! add {
            ($taps:literal by $stride:literal) => {{
                // SAFETY: the loops below leave so many taps in the run, of a window with this stride.
                unsafe { self.add_taps::<S, D, B, $taps, $stride>(s, places, tap, &mut sums) };
                tap = self.skip_taps(s, tap, $taps);
            }};
        }
        let sliding = self.sliding.filter(|_| accumulators > 1);
        // With a load of its own for each line of the window, a CPU's stride prefetcher follows them all.
        if const { !B::MAY_LEAVE && !IS_SMALL } && self.taps == 3 * 3 {
            macro_rules! three_by_three {
                ($stride:literal) => {{
                    add!(3 by $stride);
                    add!(3 by $stride);
                    add!(3 by $stride);
                }};
            }
            match sliding {
                Some(Sliding { run: 3, stride: 1 }) => three_by_three!(1),
                Some(Sliding { run: 3, .. }) => three_by_three!(2),
                _ => {}
            }
        }
        while tap.index < self.taps {
            if const { B::MASKS_LANES } {
                // SAFETY: the sweep has this tap.
                unsafe { self.add_masked_tap::<S, D, BY_ROWS>(s, places, tap, spares, &mut sums) };
                tap = self.skip_taps(s, tap, 1);
                continue;
            }
            let run_end = tap.index + sliding.map_or(self.taps, |sliding| sliding.run.into());
            if const { !IS_SMALL } && sliding.is_some() && self.taps > MOST_CACHED_TAPS {
                // One load takes all the lines of a large window in turn, which no prefetcher follows. The next rows
                // will first read the pixels that lie as far beyond this line's last tap.
                // SAFETY: the run has taps, and they are the sweep's.
                let ahead = unsafe { self.tap_offsets::<D>(run_end - 1) }.0
                    + self.left.row * accumulators as isize;
                each!(i < accumulators => s.prefetch(left[i].wrapping_offset(ahead)));
            }
            match sliding {
                Some(Sliding { run: 5, stride: 1 }) if const { has_room_for::<S, B>(5) } => {
                    add!(5 by 1)
                }
                Some(Sliding { run: 5, .. }) if const { has_room_for::<S, B>(5) } => add!(5 by 2),
                Some(Sliding { run: 7, stride: 1 }) if const { has_room_for::<S, B>(7) } => {
                    add!(7 by 1)
                }
                Some(Sliding { stride: 1, .. }) => {
                    while matches!(run_end - tap.index, 3 | 5..) {
                        add!(3 by 1);
                    }
                    while run_end - tap.index >= 2 {
                        add!(2 by 1);
                    }
                }
                Some(_) => {
                    while run_end - tap.index >= 3 {
                        add!(3 by 2);
                    }
                }
                None => {}
            }
            while tap.index < run_end {
                add!(1 by 1);
            }
        }
        // SAFETY: the caller vouches for the places.
        unsafe { self.store_sums::<S, D, B>(s, places, sums) }
    }

    #[inline(always)]
    fn skip_taps<S: Simd>(&self, s: S, tap: Tap, count: usize) -> Tap {
        let [_, mask_tap_stride, _] = self.picked.steps;
        Tap { index: s.opaque(tap.index + count), mask: tap.mask + count * mask_tap_stride }
    }

    /// Starts integers from `-za Σ b`, and adds the results of any earlier taps.
    ///
    /// # Safety
    /// The sweep must be valid, and the places must lie in it.
    #[inline(always)]
    unsafe fn start_sums<S: RoutineSimd, D: Width, B: Blocks>(
        &self,
        s: S,
        places: Places<'_>,
        sums: &mut Chunks<S>,
    ) {
        if is_integer::<D>() {
            let to_corrections = self.weights.row * self.taps as isize;
            // SAFETY: `center` has written this row after those of the taps, in whole chunks.
            unsafe {
                each!(i < accumulators::<S, B>(), nth < vectors::<S, B>() => {
                    sums[i][nth] = simd::load(s, places.weights[i].offset(to_corrections), nth)
                });
            }
        }
        if self.resumes {
            each!(i < accumulators::<S, B>(), nth < vectors::<S, B>() => {
                // SAFETY: the results are whole blocks, which earlier taps have written.
                let earlier = unsafe { simd::load(s, places.results(i), nth) };
                sums[i][nth] = if is_integer::<D>() { sums[i][nth] + earlier } else { earlier };
            });
        }
    }

    /// The bytes from an accumulator's block to a tap of it, on the left side and in the weights.
    ///
    /// # Safety
    /// The sweep must be valid, and have the tap.
    #[inline(always)]
    unsafe fn tap_offsets<D: Width>(&self, tap: usize) -> (isize, isize) {
        let in_weights = if is_integer::<D>() {
            self.weights.row * tap as isize
        } else {
            // SAFETY: the cursor has an offset for each tap.
            unsafe { *self.weights.taps.add(tap) }
        };
        // SAFETY: the cursor has an offset for each tap.
        (unsafe { *self.left.taps.add(tap) }, in_weights)
    }

    /// Adds `TAPS` taps of neighbouring rows, whose blocks are wholly inside or outside.
    ///
    /// Row `i` reads input `STRIDE * i + t` at tap `t`, and each input is loaded once for all the rows
    /// that read it. Each row still takes its taps in order.
    ///
    /// # Safety
    /// The sweep must be valid, and the blocks masked enough for the places. Several taps must be of one run of
    /// a sweep that slides by `STRIDE`.
    #[inline(always)]
    unsafe fn add_taps<
        S: RoutineSimd,
        D: Width,
        B: Blocks,
        const TAPS: usize,
        const STRIDE: usize,
    >(
        &self,
        s: S,
        places: Places<'_>,
        first: Tap,
        sums: &mut Chunks<S>,
    ) {
        let vectors = vectors::<S, B>();
        let [_, mask_tap_stride, _] = self.picked.steps;
        let mut left_offsets = [0; TAPS];
        let mut weights = [s.chunk(s.i32(0)); TAPS];
        // SAFETY: the caller vouches for the taps, whose weights are whole blocks.
        each!(t < TAPS => unsafe {
            let (left_offset, weights_offset) = self.tap_offsets::<D>(first.index + t);
            left_offsets[t] = left_offset;
            each!(nth < vectors => weights[t][nth] = simd::load(s, places.weights[0].offset(weights_offset), nth));
        });
        // The optimizer would not unroll so long a loop, and is slow to drop what a constant rules out. So the
        // inputs and the rows are spelled out, and the conditions on them are settled before it runs.
        macro_rules! inputs {
            ($($input:literal)*) => {$(if const { $input < STRIDE * (accumulators::<S, B>() - 1) + TAPS } {
                let (row, tap) = const { last_reader($input, STRIDE, accumulators::<S, B>()) };
                let is_outside = B::MAY_LEAVE
                    // SAFETY: each row has a mask for each tap.
                    && unsafe { *places.rows[row].masks.add(first.mask + tap * mask_tap_stride) } == 0;
                let at = select_unpredictable(is_outside, self.outside, places.left[row].wrapping_offset(left_offsets[tap]));
                each!(nth < vectors => {
                    // SAFETY: this is a whole block of the operand, or `outside`.
                    let input = unsafe { load_input::<S, D>(s, at, nth) };
                    readers!($input, input, nth, [0 1 2 3]);
                });
            })*};
        }
        macro_rules! readers {
            ($input:literal, $vector:ident, $nth:ident, [$($row:literal)*]) => {$(
                if const { $row < accumulators::<S, B>() && tap_at($input, STRIDE, $row) < TAPS } {
                    let weight = weights[const { tap_at($input, STRIDE, $row) }][$nth];
                    sums[$row][$nth] = add_product::<S, D>(s, sums[$row][$nth], $vector, weight);
                }
            )*};
        }
        inputs!(0 1 2 3 4 5 6 7 8 9 10);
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
        sums: &mut Chunks<S>,
    ) {
        // SAFETY: the caller vouches for the tap.
        let (left_offset, weights_offset) = unsafe { self.tap_offsets::<D>(tap.index) };
        let mut inputs = s.chunk(s.i32(0));
        let [_, _, mask_chunk_stride] = self.picked.steps;
        let mut weights = *places.weights;
        each!(i < accumulators::<S, Masked>() => {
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

    /// Writes the results, or the output if there is an epilogue. Integer sums are scaled first.
    ///
    /// # Safety
    /// The sweep must be valid, and the places must lie in it.
    #[inline(always)]
    unsafe fn store_sums<S: RoutineSimd, D: Width, B: Blocks>(
        &self,
        s: S,
        places: Places<'_>,
        mut sums: Chunks<S>,
    ) {
        let (accumulators, vectors) = (accumulators::<S, B>(), vectors::<S, B>());
        if is_integer::<D>() && self.finishes {
            let to_scales = self.weights.row * (self.taps + 1) as isize;
            each!(nth < vectors, i < accumulators => {
                // SAFETY: `center` has written the scales as its last row, in whole chunks.
                let scales: S::F32 = unsafe { simd::load(s, places.weights[i].offset(to_scales), nth) };
                sums[i][nth] = s.bits(s.int_to_f32(sums[i][nth]) * scales);
            });
        }
        if const { !IS_SMALL && !is_integer::<D>() && !B::MASKS_LANES }
            && let Some(remainders) = self.remainders
        {
            each!(nth < vectors, i < accumulators => {
                // SAFETY: there is a remainder for each column, and these are whole blocks.
                let remainder: S::F32 = unsafe { simd::load(s, remainders.add(WORD_BYTES * places.cols[0]), nth) };
                sums[i][nth] = s.bits(s.with_bits(sums[i][nth]) + remainder);
            });
        }
        if const { !IS_SMALL && !is_integer::<D>() && !B::MASKS_LANES }
            && let Some(epilogue) = self.epilogue
        {
            let first_column = places.cols[0];
            let mut rows = [0; MAX_ACCUMULATORS];
            each!(i < accumulators => rows[i] = places.rows[i].index);
            // SAFETY: the epilogue covers the tile, and these are whole blocks of that.
            return unsafe {
                if accumulators == MAX_ACCUMULATORS {
                    epilogue.finish(s, sums, Placement { rows, first_column }, [vectors; 2])
                } else {
                    epilogue.finish(
                        s,
                        [sums[0]],
                        Placement { rows: [rows[0]], first_column },
                        [vectors; 2],
                    )
                }
            };
        }
        // SAFETY: the results have room for whole blocks.
        each!(i < accumulators, nth < vectors => unsafe { simd::store(places.results(i), nth, sums[i][nth]) });
    }
}

/// The tap at which a row reads an input of a sliding window. It is very large if the row starts after the input.
const fn tap_at(input: usize, stride: usize, row: usize) -> usize {
    input.wrapping_sub(stride * row)
}

/// The last of some rows that reads an input, and its tap.
const fn last_reader(input: usize, stride: usize, rows: usize) -> (usize, usize) {
    let row = if input / stride < rows { input / stride } else { rows - 1 };
    (row, tap_at(input, stride, row))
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
unsafe fn load_input<S: Simd, D: Width>(s: S, block: *const u8, nth: usize) -> S::I32 {
    // SAFETY: the caller vouches for the one vector that is read.
    s.load_ints(unsafe { In::<D>::new(block) }, nth)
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
