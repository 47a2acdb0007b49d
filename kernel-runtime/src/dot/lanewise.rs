//! A product in which each lane has its own operands, as a depthwise convolution has. They come
//! through ports, whose taps are the summed loop.
//!
//! Sums of up to 256 products of bytes are exact in `f32`, so integers use the same loop.

use crate::codec::Codec;
use crate::simd::{self, CHUNK, In, Real, Simd, Tail};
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

/// The ports must cover the tile. `D` is the dtype of the left one.
#[inline(always)]
pub(super) unsafe fn multiply<S: Simd, D: Codec>(s: S, tile: &Lanewise<'_>) {
    let ([left, right, _], [rows, cols, taps], strands) =
        (tile.ports, tile.extent, S::SIDE_BY_SIDE);
    // SAFETY: the caller vouches for the port.
    let picked = unsafe { &*left.picked };
    let ([row_words, tap_words, chunk_words], chunks) = (picked.steps, cols.div_ceil(CHUNK));
    // Doing some lanes twice is faster than masking a short chunk.
    let last = if cols > CHUNK && chunk_words == 0 && !tile.resumes {
        cols - CHUNK
    } else {
        (chunks - 1) * CHUNK
    };
    let by_rows = rows > 1 && right.data.row == 0;
    let is_shared =
        by_rows || right.data.chunk == 0 && right.arrays.is_none_or(|arrays| !arrays.by_element);
    let (row_step, chunk_step) = if by_rows { (strands, 1) } else { (1, strands) };
    for row in (0..rows).step_by(row_step) {
        let count = (row_step.min(rows - row) * row_words).max(taps * tap_words).max(1);
        // SAFETY: these are the words of the rows.
        let words =
            || unsafe { core::slice::from_raw_parts(picked.words.add(row * row_words), count) };
        let is_inside =
            chunk_words == 0 && words().iter().fold(u32::MAX, |all, word| all & word) == u32::MAX;
        for chunk in (0..chunks).step_by(chunk_step) {
            let mut own = [Strand { row, col: 0 }; STRANDS];
            each!(i < strands => own[i] = Strand { row: (row + i % row_step).min(rows - 1), col: ((chunk + i % chunk_step) * CHUNK).min(last) });
            // SAFETY: the strands lie in the tile.
            unsafe {
                match (is_shared, is_inside && own[strands - 1].col + CHUNK <= cols) {
                    (true, true) => add_taps::<S, D, true, true>(s, tile, &own),
                    (true, false) => add_taps::<S, D, true, false>(s, tile, &own),
                    (false, _) => add_taps::<S, D, false, false>(s, tile, &own),
                }
            }
        }
    }
}

#[inline(always)]
fn number<S: Simd, D: Codec>(s: S, from: In<D>, nth: usize, zero: S::I32) -> S::F32 {
    if const { D::BITS == 8 } {
        s.int_to_f32(s.load_ints(from, nth) - zero)
    } else {
        D::load::<S, f32>(s, from, nth)
    }
}

/// With `IS_SHARED` the strands have the same right side, and with `IS_WHOLE` no lane is masked.
#[inline(always)]
unsafe fn add_taps<S: Simd, D: Codec, const IS_SHARED: bool, const IS_WHOLE: bool>(
    s: S,
    tile: &Lanewise<'_>,
    own: &[Strand; STRANDS],
) {
    let ([left, right, results], [_, cols, taps], strands) =
        (tile.ports, tile.extent, S::SIDE_BY_SIDE);
    let (is_integer, mut sums, mut spare) =
        (D::BITS == 8, [s.chunk(s.f32(0.0)); STRANDS], MaybeUninit::<[u32; CHUNK]>::uninit());
    let (spare, zero) = (spare.as_mut_ptr().cast::<u8>(), s.i32(left.zero));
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
            if tile.resumes {
                sums[i] = simd::load(s, own[i].at(&results.data), 0);
            }
        });
        let (otherwise, mut zeros) =
            (s.f32(if is_integer { 0.0 } else { picked.otherwise as f32 }), s.chunk(zero));
        each_vector!(nth of S { zeros[nth] = own[0].parameters(s, right, nth).1 });
        let mut tap = 0;
        while tap < taps {
            let (from, by, mut weights) =
                (*left.data.taps.add(tap), *right.data.taps.add(tap), s.chunk(s.f32(0.0)));
            each!(i < strands => {
                if i == 0 || !IS_SHARED {
                    let mut at = rights[i].wrapping_offset(by);
                    if !IS_WHOLE && present[i] != u32::MAX && right.data.chunk != 0 {
                        s.load_tail(Tail::<f32>::new(core::mem::replace(&mut at, spare), present[i], spare));
                    }
                    each_vector!(nth of S {
                        weights[nth] = match is_integer {
                            true => s.int_to_f32(simd::load::<S, S::I32>(s, at, nth) - if IS_SHARED { zeros[nth] } else { own[i].parameters(s, right, nth).1 }),
                            false => simd::load(s, at, nth),
                        }
                    });
                }
                let (at, bits) = (lefts[i].wrapping_offset(from), if IS_WHOLE { u32::MAX } else { *words[i].add(tap * picked.steps[1]) & present[i] });
                if bits == u32::MAX {
                    each_vector!(nth of S { sums[i][nth] = number(s, In::<D>::new(at), nth, zero).fma(weights[nth], sums[i][nth]) });
                } else if bits == 0 {
                    each_vector!(nth of S { sums[i][nth] = otherwise.fma(weights[nth], sums[i][nth]) });
                } else {
                    s.load_tail(Tail::<D>::new(at, bits, spare));
                    each_vector!(nth of S { sums[i][nth] = Real::select(Inside::mask::<S, f32>(s, bits, nth), number(s, In::<D>::new(spare), nth, zero), otherwise).fma(weights[nth], sums[i][nth]) });
                }
            });
            tap = s.opaque(tap + 1);
        }
        each!(i < strands => {
            if is_integer {
                each_vector!(nth of S { sums[i][nth] = sums[i][nth] * (s.f32(left.scale) * own[i].parameters(s, right, nth).0) });
            }
            simd::store(own[i].at(&results.data), 0, sums[i]);
        });
    }
}
