//! The routines that are compiled for each format that a program uses.

use crate::codec::block::{BlockLanes, Layout};
use crate::simd::{self, RoutineSimd};
use crate::types::format::{Factors, Grouping, LANES, LoneRow, MAX_TERMS, Parts, Routines, Term};
use core::ops::Range;

impl Routines {
    /// Those of a format.
    #[must_use]
    pub const fn of<F: Layout>() -> Self {
        const {
            assert!(
                cfg!(target_endian = "little"),
                "block formats are not supported on a big-endian target"
            )
        };
        Self {
            decode: &const {
                crate::__with_vector_backends!(__routines decode<F: Layout> (panel: *const u8, elements: Range<usize>, to: *mut f32, pitch: usize))
            },
            split: &const {
                crate::__with_vector_backends!(__routines split<F: Layout> (panel: *const u8, element: usize, to: *mut [Term; MAX_TERMS]))
            },
            unpack: &const {
                crate::__with_vector_backends!(__routines unpack<F: Layout> (panels: *const u8, count: usize, words: *mut u8, factors: *mut Factors))
            },
            multiply: const { with_vector_rows!(lone_rows) },
        }
    }
}

macro_rules! lone_rows {
    ($($backend:ident: $base:ident $base_token:ty, $features:ident $token:ty, $is_available:expr;)*) => {
        &[$(compile_for!($features $token, multiply<F: Layout> (row: &LoneRow)) as unsafe fn(&LoneRow)),*]
    };
}
use lone_rows;

/// Runs a block for the lanes of each vector of a panel, in a loop.
macro_rules! each_lanes {
    ($lanes:ident, $nth:ident of $s:ident, $panel:expr => $body:expr) => {{
        let mut $nth = 0;
        while $nth < LANES / S::LANES {
            let $lanes = BlockLanes::new($s, $panel, $nth);
            $body;
            $nth = if S::LANES < LANES { $s.opaque($nth + 1) } else { 1 };
        }
    }};
}

#[inline(always)]
unsafe fn decode<S: RoutineSimd, F: Layout>(
    s: S,
    panel: *const u8,
    elements: Range<usize>,
    to: *mut f32,
    pitch: usize,
) {
    let (line, mut done) = (F::LENS[1], elements.start);
    while done < elements.end {
        let first = done / line * line;
        let positions = done - first..line.min(elements.end - first);
        // SAFETY: the caller vouches for the panel, and for a row for each element.
        unsafe {
            each_lanes!(lanes, nth of s, panel => F::decode(lanes, first, positions.clone(), #[inline(always)] |position, v| {
                simd::store(to.add((first + position - elements.start) * pitch).cast(), nth, v);
            }));
        }
        done = first + line;
    }
}

/// The term must be writable.
#[inline(always)]
unsafe fn store<S: RoutineSimd>(to: *mut Term, nth: usize, (factor, integer): (S::F32, S::I32)) {
    // SAFETY: the caller vouches for it.
    unsafe {
        simd::store((&raw mut (*to).factors).cast(), nth, factor);
        simd::store((&raw mut (*to).integers).cast(), nth, integer);
    }
}

#[inline(always)]
unsafe fn split<S: RoutineSimd, F: Layout>(
    s: S,
    panel: *const u8,
    element: usize,
    to: *mut [Term; MAX_TERMS],
) {
    // SAFETY: the caller vouches for the panel and the terms.
    unsafe {
        each_lanes!(lanes, nth of s, panel => F::split(lanes, element, #[inline(always)] |term, factor, integer| {
            store::<S>(&raw mut (*to)[term], nth, (factor, integer));
        }));
    }
}

#[inline(always)]
unsafe fn unpack<S: RoutineSimd, F: Layout>(
    s: S,
    mut panel: *const u8,
    count: usize,
    mut words: *mut u8,
    mut factors: *mut Factors,
) {
    let Some(Parts { len, has_second, .. }) = (const { F::PARTS }) else { return };
    for _ in 0..count {
        let mut part = 0;
        while part < F::LENS[0] / len {
            // SAFETY: the caller vouches for the panels, and for the words and the factors of each part.
            unsafe {
                each_lanes!(lanes, nth of s, panel => {
                    let own = F::factors(lanes, part * len);
                    each!(term < 1 + usize::from(has_second) => store::<S>(&raw mut (*factors)[term], nth, own[term]));
                    each!(step < len / 4 => simd::store(words.add(4 * LANES * step), nth, F::bytes(lanes, part * len + 4 * step)));
                });
                (words, factors) = (words.add(LANES * len), factors.add(1));
            }
            part = if F::LENS[0] > len { s.opaque(part + 1) } else { 1 };
        }
        panel = panel.wrapping_add(LANES * F::BYTES);
    }
}

/// The most vectors in a panel, on a backend that has vectors.
const VECTORS: usize = 4;

/// Does what the microkernel for parts does, with the bytes of each step only ever in registers.
#[inline(always)]
#[allow(dead_code, reason = "targets with only the scalar backend have no use for it")]
unsafe fn multiply<S: RoutineSimd, F: Layout>(s: S, row: &LoneRow) {
    let Some(parts @ Parts { len, .. }) = (const { F::PARTS }) else { return };
    let LoneRow {
        mut panels,
        mut ahead,
        codes: (mut codes, half),
        sums: (mut row_sums, next_sum),
        scales: (mut scales, next_scale),
        results,
        ..
    } = *row;
    let Grouping { per_group, per_scale, mut left_of_scale } = row.groups;
    let (vectors, count, narrow) = (LANES / S::LANES, F::LENS[0] / len, parts.narrow_steps());
    let batch = if S::SPREADS_BYTES { narrow.unwrap_or(len / 4).min(len / 4) } else { len / 4 };
    let correction = if narrow.is_some() { 0 } else { S::RIGHT_BIAS } - parts.bias;
    let (mut totals, mut sums, mut left_of_group) =
        ([s.f32(-0.0); VECTORS], [[s.i32(0); 2]; VECTORS], per_group);
    // SAFETY: the caller vouches for the panels, the row and the results.
    unsafe {
        if row.resumes {
            each!(v < vectors => totals[v] = simd::load(s, results.cast(), v));
        }
        for _ in 0..row.count {
            each!(part < count => {
                each!(line < (LANES * F::BYTES).div_ceil(64 * count) => s.prefetch(ahead.wrapping_add(LANES * F::BYTES * part / count + 64 * line)));
                let (row_sum, scale) = (row_sums.cast::<i32>().read(), s.f32(scales.cast::<f32>().read_unaligned()));
                left_of_group -= 1;
                each!(v < vectors => {
                    let lanes = BlockLanes::new(s, panels, v);
                    let [(factor, multiplier), second] = F::factors(lanes, part * len);
                    let mut sum = s.i32(row_sum.wrapping_mul(correction));
                    each!(first < len / 4 / batch => {
                        let mut partial = if S::SPREADS_BYTES && narrow.is_some() { s.i32(0) } else { sum };
                        each!(step < batch => {
                            let at = 4 * (first * batch + step);
                            let (bytes, left) = (F::bytes(lanes, part * len + at), codes.add(at));
                            each!(nth < if S::SPREADS_BYTES && narrow.is_none() { 2 } else { 1 } => {
                                let word = s.i32(left.offset(nth as isize * half).cast::<i32>().read_unaligned());
                                partial = if narrow.is_some() { s.dot_nibbles(partial, word, bytes) } else { s.dot_bytes(partial, word, s.right_bytes(bytes, nth)) };
                            });
                        });
                        sum = if S::SPREADS_BYTES && narrow.is_some() { sum + s.widen_nibble_sums(partial) } else { partial };
                    });
                    sums[v][0] = sums[v][0] + if parts.has_multiplier { sum * multiplier } else { sum };
                    sums[v][1] = s.add_short_product(sums[v][1], s.i32(row_sum), s.short(second.1));
                    if F::RUN == len || left_of_group == 0 {
                        each!(term < 1 + usize::from(parts.has_second) => totals[v] = totals[v] + s.int_to_f32(sums[v][term]) * (scale * [factor, second.0][term]));
                        sums[v] = [s.i32(0); 2];
                    }
                });
                (codes, row_sums, left_of_scale) = (codes.add(len), row_sums.wrapping_offset(next_sum), left_of_scale - 1);
                if F::RUN == len || left_of_group == 0 {
                    left_of_group = per_group;
                    if left_of_scale == 0 {
                        (scales, left_of_scale) = (scales.wrapping_offset(next_scale), per_scale);
                    }
                }
            });
            (panels, ahead) =
                (panels.wrapping_add(LANES * F::BYTES), ahead.wrapping_add(LANES * F::BYTES));
        }
        each!(v < vectors => simd::store(results.cast(), v, totals[v]));
    }
}
