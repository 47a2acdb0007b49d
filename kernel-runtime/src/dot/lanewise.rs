//! A product in which each lane has its own operands, as a depthwise convolution has. They come
//! through ports, whose taps are the summed loop.
//!
//! Integers take all their taps at once, as `Σ (a - za) b = Σ ab - za Σ b`.

use super::{PANEL, Plane};
use crate::simd::{self, CHUNK, In, Real, RoutineSimd, Simd, Tail, Width};
use crate::tile::{Cursor, Inside, Port};
use crate::words::Dtype;
use core::mem::MaybeUninit;

/// The most chunks of sums at a time.
const STRANDS: usize = 4;

/// A tile of such a product.
pub(crate) struct Lanewise<'a> {
    /// The left side, the right one and the results.
    pub(crate) ports: [&'a Port; 3],
    /// The rows, the columns and the taps.
    pub(crate) extent: [usize; 3],
    /// Whether the results hold what this is added to.
    pub(crate) resumes: bool,
    /// The taps come in runs of this many, in which each finds what the one before it does in the next row.
    pub(crate) sliding: usize,
    /// What is prefetched for each row and panel.
    pub(crate) destination: Option<Plane>,
}

/// Whether it can multiply operands of these dtypes.
pub(crate) fn takes(dtypes: [Dtype; 2]) -> bool {
    dtypes.iter().all(|dtype| dtype.int_range().is_none())
        || dtypes.iter().all(|dtype| matches!(dtype, Dtype::U8 | Dtype::I8))
}

/// The dtype in which it reads a side.
pub(crate) fn dtype_read(dtype: Dtype, is_left: bool) -> Dtype {
    match dtype.int_range() {
        None => Dtype::F32,
        Some(_) if is_left => dtype,
        Some(_) => Dtype::I32,
    }
}

/// A chunk of a row.
#[derive(Clone, Copy)]
struct Strand {
    row: usize,
    col: usize,
}

impl Strand {
    #[inline(always)]
    fn at(self, cursor: &Cursor) -> *mut u8 {
        cursor.at.wrapping_offset(
            cursor.row * self.row as isize + (cursor.chunk >> CHUNK.ilog2()) * self.col as isize,
        )
    }

    /// The scales and the zero points of a vector.
    #[inline(always)]
    fn parameters<S: Simd>(self, s: S, port: &Port, nth: usize) -> (S::F32, S::I32) {
        let Some(arrays) = &port.arrays else { return (s.f32(port.scale), s.i32(port.zero)) };
        let (scales, zeros) = (self.at(&arrays.scales), self.at(&arrays.zeros));
        // SAFETY: the arrays of a port cover its tile in whole chunks.
        unsafe {
            match arrays.by_element {
                true => (simd::load(s, scales, nth), simd::load(s, zeros, nth)),
                false => (
                    s.f32(scales.cast::<f32>().read_unaligned()),
                    s.i32(zeros.cast::<i32>().read_unaligned()),
                ),
            }
        }
    }
}

/// How many lanes of a chunk can be outside, or past the end of its row.
const NO_LANE: u8 = 0;
const ALL_OR_NONE: u8 = 1;
const ANY_LANES: u8 = 2;

/// The ports must cover the tile. `D` is the dtype of the left one.
#[inline(always)]
pub(super) unsafe fn multiply<S: RoutineSimd, D: Width>(s: S, tile: &Lanewise<'_>) {
    let ([left, right, _], [rows, cols, taps], strands) =
        (tile.ports, tile.extent, S::SIDE_BY_SIDE);
    // SAFETY: the caller vouches for the port.
    let picked = unsafe { &*left.picked };
    let ([row_words, tap_words, chunk_words], chunks) = (picked.steps, cols.div_ceil(CHUNK));
    // Doing some lanes twice is faster than masking a short chunk.
    let is_ragged = cols % CHUNK != 0 && (cols < CHUNK || chunk_words != 0 || tile.resumes);
    let last = if is_ragged { (chunks - 1) * CHUNK } else { cols - CHUNK };
    let by_rows = rows > 1 && right.data.row == 0;
    let is_shared =
        by_rows || right.data.chunk == 0 && right.arrays.is_none_or(|arrays| !arrays.by_element);
    let (row_step, chunk_step) = if by_rows { (strands, 1) } else { (1, strands) };
    let slides = by_rows && rows >= strands && !tile.resumes;
    let outside = [if D::BITS == 8 {
        u32::from_ne_bytes([left.zero as u8; 4])
    } else {
        (picked.otherwise as f32).to_bits()
    }; CHUNK];
    // With many taps, only one chunk of them stays in the first-level cache from row to row.
    let span = if by_rows && taps > 16 { 1 } else { chunks };
    let spans = (0..chunks).step_by(span);
    for (first, row) in
        spans.flat_map(|first| (0..rows).step_by(row_step).map(move |row| (first, row)))
    {
        let (row, sliding) =
            if slides { (row.min(rows - strands), tile.sliding) } else { (row, 1) };
        let count = (row_step.min(rows - row) * row_words).max(taps * tap_words).max(1);
        // SAFETY: these are the words of the rows.
        let words =
            || unsafe { core::slice::from_raw_parts(picked.words.add(row * row_words), count) };
        let masked = match (
            chunk_words != 0 || is_ragged || !is_shared,
            words().iter().fold(u32::MAX, |all, word| all & word),
        ) {
            (true, _) => ANY_LANES,
            (_, u32::MAX) => NO_LANE,
            _ => ALL_OR_NONE,
        };
        macro_rules! each_chunk {
            ($is_shared:literal, $masked:ident) => {
                s.out_of_line(#[inline(always)] || for chunk in (first..first + span).step_by(chunk_step) {
                    let mut own = [Strand { row, col: 0 }; STRANDS];
                    each!(i < S::SIDE_BY_SIDE => own[i] = match by_rows {
                        true => Strand { row: (row + i).min(rows - 1), col: (chunk * CHUNK).min(last) },
                        false => Strand { row, col: ((chunk + i) * CHUNK).min(last) },
                    });
                    // SAFETY: the strands lie in the tile.
                    unsafe { add_taps::<S, D, $is_shared, $masked>(s, tile, &own, outside.as_ptr().cast(), sliding) }
                })
            };
        }
        match (masked, is_shared) {
            (NO_LANE, _) => each_chunk!(true, NO_LANE),
            (ALL_OR_NONE, _) => each_chunk!(true, ALL_OR_NONE),
            (_, true) => each_chunk!(true, ANY_LANES),
            (_, false) => each_chunk!(false, ANY_LANES),
        }
    }
}

/// A vector of codes, or the bits of one of floats.
#[inline(always)]
unsafe fn element<S: Simd, D: Width>(s: S, from: *const u8, nth: usize) -> S::I32 {
    // SAFETY: the caller vouches for the chunk.
    s.load_ints(unsafe { In::<D>::new(from) }, nth)
}

/// With `IS_SHARED` the strands have the same right side. `outside` is a chunk of the left one.
#[inline(always)]
unsafe fn add_taps<S: RoutineSimd, D: Width, const IS_SHARED: bool, const MASKED: u8>(
    s: S,
    tile: &Lanewise<'_>,
    own: &[Strand; STRANDS],
    outside: *const u8,
    sliding: usize,
) {
    let ([left, right, results], [_, cols, taps], strands) =
        (tile.ports, tile.extent, S::SIDE_BY_SIDE);
    let (is_integer, mut sums, mut spare) =
        (D::BITS == 8, [s.chunk(s.i32(0)); STRANDS], MaybeUninit::<[u32; CHUNK]>::uninit());
    let (spare, zero, mut excess) =
        (spare.as_mut_ptr().cast::<u8>(), s.i32(left.zero), s.chunk(s.i32(0)));
    // SAFETY: the caller vouches for the strands, and only lanes that are inside and in the row are read.
    unsafe {
        let picked = &*left.picked;
        let (mut lefts, mut rights, mut words, mut present) =
            ([spare; STRANDS], [spare; STRANDS], [picked.words; STRANDS], [u32::MAX; STRANDS]);
        each!(i < strands => {
            (lefts[i], rights[i]) = (own[i].at(&left.data), own[i].at(&right.data));
            if !picked.row_offsets.is_null() {
                lefts[i] = lefts[i].wrapping_offset(*picked.row_offsets.add(own[i].row));
            }
            words[i] = picked.words.add(own[i].row * picked.steps[0] + own[i].col / CHUNK * picked.steps[2]);
            present[i] = u32::MAX >> CHUNK.saturating_sub(cols - own[i].col);
            if !is_integer && tile.resumes {
                sums[i] = simd::load(s, own[i].at(&results.data), 0);
            }
            if let Some(plane) = tile.destination {
                let next = lefts[i].wrapping_offset(*left.data.taps.add(taps - 1) + strands as isize * left.data.row);
                each!(half < D::CHUNK_BYTES.div_ceil(64) => s.prefetch(next.wrapping_add(64 * half)));
                each!(half < if is_integer { 1 } else { 2 } => s.prefetch(plane.from(own[i].row, own[i].col / PANEL + half).at));
            }
        });
        let mut zeros = s.chunk(zero);
        each_vector!(nth of S { zeros[nth] = own[0].parameters(s, right, nth).1 });
        let (mut tap, mut word, mut numbers) = (0, 0, [s.chunk(zero); STRANDS]);
        // Only the strands from `$first` read their left side. Any other has that of the next.
        macro_rules! add_tap {
            ($first:expr) => {{
                let (from, by, mut weights) = (*left.data.taps.add(tap), *right.data.taps.add(tap), s.chunk(zero));
                each!(i < strands => {
                    if i == 0 || !IS_SHARED {
                        let mut at = rights[i].wrapping_offset(by);
                        if MASKED == ANY_LANES && present[i] != u32::MAX && right.data.chunk != 0 {
                            s.load_tail(Tail::<f32>::new(core::mem::replace(&mut at, spare), present[i], spare));
                        }
                        each_vector!(nth of S {
                            weights[nth] = simd::load(s, at, nth);
                            if is_integer {
                                weights[nth] = s.short(weights[nth] - if IS_SHARED { zeros[nth] } else { own[i].parameters(s, right, nth).1 });
                                let own = if IS_SHARED { &mut excess[nth] } else { &mut sums[i][nth] };
                                *own = s.add_short_product(*own, s.i32(0) - zero, weights[nth]);
                            }
                        });
                    }
                    let bits = match MASKED { NO_LANE => u32::MAX, ALL_OR_NONE => *words[i].add(word), _ => *words[i].add(word) & present[i] };
                    let at = core::hint::select_unpredictable(bits == 0, outside, lefts[i].wrapping_offset(from).cast_const());
                    if (0..$first).contains(&i) {
                        numbers[i] = numbers[i + 1];
                    } else if MASKED == ANY_LANES && bits != u32::MAX && bits != 0 {
                        s.load_tail(Tail::<D>::new(at.cast_mut(), bits, spare));
                        each_vector!(nth of S {
                            let [inside, otherwise] = [s.with_bits(element::<S, D>(s, spare, nth)), s.with_bits(element::<S, D>(s, outside, nth))];
                            numbers[i][nth] = s.bits(Real::select(Inside::mask::<S, f32>(s, bits, nth), inside, otherwise));
                        });
                    } else {
                        each_vector!(nth of S { numbers[i][nth] = element::<S, D>(s, at, nth) });
                    }
                    each_vector!(nth of S {
                        sums[i][nth] = match is_integer {
                            true => s.add_short_product(sums[i][nth], numbers[i][nth], weights[nth]),
                            false => s.bits(s.with_bits(numbers[i][nth]).fma(s.with_bits(weights[nth]), s.with_bits(sums[i][nth]))),
                        };
                    });
                });
                (tap, word) = (s.opaque(tap + 1), word + picked.steps[1]);
            }};
        }
        while tap < taps {
            let end = tap + sliding;
            add_tap!(0);
            while const { S::SIDE_BY_SIDE == STRANDS && MASKED != ANY_LANES } && tap < end {
                add_tap!(strands - 1);
            }
        }
        let mut scales = s.chunk(s.f32(0.0));
        each!(i < strands => {
            each_vector!(nth of S {
                if is_integer {
                    if i == 0 || !IS_SHARED {
                        scales[nth] = s.f32(left.scale) * own[i].parameters(s, right, nth).0;
                    }
                    sums[i][nth] = s.bits(s.int_to_f32(sums[i][nth] + excess[nth]) * scales[nth]);
                }
            });
            simd::store(own[i].at(&results.data), 0, sums[i]);
        });
    }
}
