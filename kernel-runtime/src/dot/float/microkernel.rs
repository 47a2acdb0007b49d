//! Multiplies rows of `f32` by a panel of weights, with the results in registers.
//!
//! Narrow weights are expanded to `f32` once for many rows. A lone row uses each as it is expanded.

use crate::codec::{Codec, each_part};
use crate::dot::panel::{PANEL, Panel, STEP_BYTES};
use crate::simd::{self, Int, Real, Simd};
use crate::{bf16, f16};

/// Rows of values, and their results in the columns of one panel.
pub(super) struct Rows {
    pub(super) count: usize,
    pub(super) depth: usize,
    /// They need not be aligned.
    pub(super) values: *const f32,
    /// The elements from one row of values to the next.
    pub(super) step: isize,
    pub(super) results: *mut f32,
    /// The elements from one row of results to the next.
    pub(super) pitch: usize,
}

/// A stretch of a panel that is not `f32`.
pub(super) enum Narrow {
    F16(*const u8),
    Bf16(*const u8),
    /// The stretch starts on a step, `lead` positions into a group.
    Codes {
        panel: Panel,
        bits: u32,
        group: usize,
        lead: usize,
    },
}

dispatch! {
    /// Adds the products with a panel of `f32`, which must be as deep as the rows.
    pub(super) unsafe fn multiply(rows: &Rows, panel: *const f32) = multiply_with[];
}
dispatch! {
    /// Adds the products of the first row with weights, which must be as deep as it is.
    pub(super) unsafe fn multiply_lone_row(row: &Rows, weights: &Narrow) = multiply_lone_row_with[];
}
dispatch! {
    /// Writes `depth` positions of weights, which must exist, as a panel of `f32`.
    pub(super) unsafe fn expand(weights: &Narrow, depth: usize, to: *mut f32) = expand_with[];
}

#[inline(always)]
unsafe fn multiply_with<S: Simd>(s: S, rows: &Rows, panel: *const f32) {
    let mut row = 0;
    // SAFETY: each call takes rows that exist.
    unsafe {
        if const { S::LANES >= 16 } {
            row = tiles::<S, 8>(s, rows, panel, row);
        }
        if const { S::LANES > 1 } {
            row = tiles::<S, 3>(s, rows, panel, row);
            row = tiles::<S, 2>(s, rows, panel, row);
        }
        tiles::<S, 1>(s, rows, panel, row);
    }
}

/// Takes `ROWS` rows at a time from `first`, and returns the first that is left.
#[inline(always)]
unsafe fn tiles<S: Simd, const ROWS: usize>(
    s: S,
    rows: &Rows,
    panel: *const f32,
    mut first: usize,
) -> usize {
    let &Rows { count, depth, step, pitch, .. } = rows;
    while first + ROWS <= count {
        // SAFETY: the caller vouches for these rows, and for the panel.
        unsafe {
            let (values, results) =
                (rows.values.offset(first as isize * step), rows.results.add(first * pitch));
            let mut sums = [s.chunk(s.f32(0.0)); ROWS];
            for (row, sums) in sums.iter_mut().enumerate() {
                each_part!(part of S { sums[part] = simd::load(s, results.add(row * pitch).cast(), part) });
            }
            for place in 0..depth {
                let mut value = [s.f32(0.0); ROWS];
                for (row, value) in value.iter_mut().enumerate() {
                    *value = s.f32(values.offset(row as isize * step).add(place).read_unaligned());
                }
                each_part!(part of S {
                    let weights = simd::load(s, panel.add(place * PANEL).cast(), part);
                    for row in 0..ROWS {
                        sums[row][part] = value[row].fma(weights, sums[row][part]);
                    }
                });
            }
            for (row, sums) in sums.iter().enumerate() {
                each_part!(part of S { simd::store(results.add(row * pitch).cast(), part, sums[part]) });
            }
        }
        first += ROWS;
    }
    first
}

/// Runs `$body` with each vector of weights, in the order of `k`.
macro_rules! each_weight {
    ($s:ident: $S:ident, $narrow:expr, $depth:expr, |$place:ident, $part:ident, $weights:ident| $body:expr) => {
        match *$narrow {
            Narrow::F16(from) => each_weight!(@half f16, from, $s: $S, $depth, |$place, $part, $weights| $body),
            Narrow::Bf16(from) => each_weight!(@half bf16, from, $s: $S, $depth, |$place, $part, $weights| $body),
            Narrow::Codes { panel: Panel { mut words, mut planes }, bits, group, lead } => {
                let (mask, mut shift) = ($s.i32((1 << bits) - 1), 0);
                let mut run = 0..$depth.min(group - lead);
                while !run.is_empty() {
                    let zeros: $S::Chunk<$S::I32> = simd::load($s, planes.zeros.cast(), 0);
                    let scales: $S::Chunk<$S::F32> = simd::load($s, planes.scales.cast(), 0);
                    for $place in run.clone() {
                        each_part!($part of $S {
                            let codes = simd::load::<$S, $S::I32>($s, words, $part).shift_right(shift) & mask;
                            let $weights = $s.int_to_f32(codes - zeros[$part]) * scales[$part];
                            $body;
                        });
                        shift = (shift + bits) % 32;
                        words = words.add(if shift == 0 { STEP_BYTES } else { 0 });
                    }
                    (run, planes) = (run.end..$depth.min(run.end + group), planes.skip(1));
                }
            }
        }
    };
    (@half $type:ty, $from:ident, $s:ident: $S:ident, $depth:expr, |$place:ident, $part:ident, $weights:ident| $body:expr) => {
        for $place in 0..$depth {
            each_part!($part of $S {
                let $weights = <$type>::load::<$S, f32>($s, $from.add(2 * PANEL * $place), $part);
                $body;
            });
        }
    };
}

#[inline(always)]
unsafe fn multiply_lone_row_with<S: Simd>(s: S, row: &Rows, narrow: &Narrow) {
    let &Rows { depth, values, results, .. } = row;
    // SAFETY: the caller vouches for the row and the weights.
    unsafe {
        let mut sums: S::Chunk<S::F32> = simd::load(s, results.cast(), 0);
        each_weight!(s: S, narrow, depth, |place, part, weights| {
            sums[part] = s.f32(values.add(place).read_unaligned()).fma(weights, sums[part])
        });
        simd::store(results.cast(), 0, sums);
    }
}

#[inline(always)]
unsafe fn expand_with<S: Simd>(s: S, narrow: &Narrow, depth: usize, to: *mut f32) {
    // SAFETY: the caller vouches for the weights and the panel.
    unsafe {
        each_weight!(s: S, narrow, depth, |place, part, weights| {
            simd::store(to.add(place * PANEL).cast(), part, weights)
        });
    }
}
