//! Multiplies rows of values by a panel of weights, over one slab, with the sums in registers.
//!
//! Over a segment, `Σ (a - za)(b - zb) = Σ ab - zb Σ a - za Σ (b - zb)`. The first term is the dot
//! primitive's, the sums of the rows come with the values, and those of the columns are what a row
//! of ones gives.

use super::slab::{LEAST_WIDTH, Segment, Slab};
use super::values::Rows;
use crate::Backend;
use crate::codec::each_part;
use crate::dot::factor::Planes;
use crate::dot::panel::{PANEL, Panel, STEP_BYTES};
use crate::simd::{self, Int, RoutineSimd};
use core::mem::MaybeUninit;

/// How far ahead a lone row asks for weights, which it reads only once. Less than a page or two
/// leaves it waiting for memory.
const PREFETCH: usize = 8 << 10;
/// The rows that [`spread_products`] takes.
const SPREAD_ROWS: usize = 4;

pub(super) struct Job<'a> {
    pub(super) slab: &'a Slab,
    pub(super) rows: usize,
    pub(super) values: Rows,
    pub(super) row_planes: Planes,
    pub(super) panel: Panel,
    /// A row for each segment. There are none if the values' zero points are all 0.
    pub(super) column_sums: Option<*const i32>,
    /// Each group that ends in the slab is added here.
    pub(super) results: *mut f32,
    /// The sums so far of a group of several segments.
    pub(super) totals: *mut f64,
    /// The elements from row to row of `results` and `totals`.
    pub(super) pitch: usize,
}

/// As `dispatch!`, with a version for the AArch64 CPUs that have `sdot`.
macro_rules! dispatch_with_sdot {
    ($(#[$meta:meta])* unsafe fn $name:ident($($argument:ident: $type:ty),*) = $function:ident;) => {
        $(#[$meta])*
        pub(super) unsafe fn $name(backend: Backend, $($argument: $type),*) {
            #[cfg(all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"))]
            if backend == Backend::Neon && crate::backend::tokens::has_sdot() {
                #[target_feature(enable = "dotprod")]
                unsafe fn with_sdot($($argument: $type),*) {
                    // SAFETY: the CPU has the extension, and the contract is the same.
                    unsafe { $function(<simd::neon::Neon<true> as simd::Simd>::assume(), $($argument),*) }
                }
                // SAFETY: as above.
                return unsafe { with_sdot($($argument),*) };
            }
            dispatch!(unsafe fn without_sdot($($argument: $type),*) = $function[];);
            // SAFETY: the contract is the same.
            unsafe { without_sdot(backend, $($argument),*) }
        }
    };
}

dispatch_with_sdot! {
    /// Runs a job, whose pointers must all cover its slab and its rows.
    unsafe fn multiply(job: &Job<'_>) = multiply_with;
}
dispatch_with_sdot! {
    /// Writes a row of `Σ (b - zb)` for each segment, given a laid out row of ones.
    unsafe fn sum_columns(slab: &Slab, ones: *const u8, panel: &Panel, to: *mut i32) = sum_columns_with;
}

#[inline(always)]
unsafe fn multiply_with<S: RoutineSimd>(s: S, job: &Job<'_>) {
    // SAFETY: the contract is the same.
    unsafe {
        match job.slab.cuts.step {
            8 => all_rows::<S, true>(s, job),
            _ => all_rows::<S, false>(s, job),
        }
    }
}

#[inline(always)]
unsafe fn all_rows<S: RoutineSimd, const NIBBLES: bool>(s: S, job: &Job<'_>) {
    let mut row = 0;
    // SAFETY: each call takes rows that the job has.
    unsafe {
        if const { S::LANES >= 16 } {
            row = tiles::<S, NIBBLES, 8>(s, job, row);
        }
        if const { S::SPREADS_VALUES && !NIBBLES } {
            row = tiles::<S, NIBBLES, SPREAD_ROWS>(s, job, row);
        }
        if const { S::LANES > 1 } {
            row = tiles::<S, NIBBLES, 2>(s, job, row);
        }
        tiles::<S, NIBBLES, 1>(s, job, row);
    }
}

/// Takes `ROWS` rows at a time from `first`, and returns the first that is left.
#[inline(always)]
unsafe fn tiles<S: RoutineSimd, const NIBBLES: bool, const ROWS: usize>(
    s: S,
    job: &Job<'_>,
    mut first: usize,
) -> usize {
    let (slab, step) = (job.slab, if NIBBLES { 8 } else { 4 });
    while first + ROWS <= job.rows {
        let Rows { mut bytes, sums: row_sums } = job.values.skip(first, slab);
        for (i, segment) in slab.segments.iter().enumerate() {
            // SAFETY: the job covers the segment for these rows.
            unsafe {
                let sums = if const { S::SPREADS_VALUES && ROWS == SPREAD_ROWS } {
                    spread_products::<S, ROWS>(s, bytes, slab.cuts.width, &job.panel, segment)
                } else {
                    products::<S, NIBBLES, ROWS>(s, bytes, slab.cuts.width, &job.panel, segment)
                };
                bytes = bytes.add(usize::from(segment.steps) * step);
                for (row, &sums) in sums.iter().enumerate() {
                    let row_sum = *row_sums.add(row * slab.cuts.segments + i);
                    let sums = center::<S, NIBBLES>(s, sums, row_sum, &job.panel, segment);
                    accumulate(s, job, sums, first + row, i, segment);
                }
            }
        }
        first += ROWS;
    }
    first
}

/// `Σ ab` over a segment, less what the primitive's bias takes.
#[inline(always)]
unsafe fn products<S: RoutineSimd, const NIBBLES: bool, const ROWS: usize>(
    s: S,
    values: *const u8,
    pitch: usize,
    panel: &Panel,
    segment: &Segment,
) -> [S::Chunk<S::I32>; ROWS] {
    let (mut sums, low) = ([s.chunk(s.i32(0)); ROWS], s.i32(0x0f0f_0f0f));
    // SAFETY: the caller vouches for the segment's steps, in the panel and in each row.
    unsafe {
        let mut words = panel.words.add(usize::from(segment.first_step) * STEP_BYTES);
        let mut values = values.cast::<i32>();
        for _ in 0..segment.steps {
            if ROWS == 1 {
                s.prefetch(words.wrapping_add(PREFETCH));
                s.prefetch(words.wrapping_add(PREFETCH + 64));
            }
            each_part!(part of S {
                let weights: S::I32 = simd::load(s, words, part);
                for (row, sums) in sums.iter_mut().enumerate() {
                    let at = values.byte_add(row * pitch);
                    sums[part] = if NIBBLES {
                        let weights = [weights & low, weights.shift_right(4) & low];
                        s.dot_nibbles(sums[part], weights, [s.i32(*at), s.i32(*at.add(1))])
                    } else {
                        s.dot_bytes(sums[part], weights, s.i32(*at))
                    };
                }
            });
            (words, values) = (words.add(STEP_BYTES), values.add(1 + usize::from(NIBBLES)));
        }
    }
    sums
}

/// As [`products`] of bytes, for a backend that must widen both sides. The values are spread
/// beforehand, and two vectors of columns at a time leave registers for more rows to share weights.
#[inline(always)]
unsafe fn spread_products<S: RoutineSimd, const ROWS: usize>(
    s: S,
    values: *const u8,
    pitch: usize,
    panel: &Panel,
    segment: &Segment,
) -> [S::Chunk<S::I32>; ROWS] {
    const STEPS: usize = LEAST_WIDTH / 4;
    let mut buffer = MaybeUninit::<[[[i32; STEPS]; 2]; ROWS]>::uninit();
    let (spread, steps) = (buffer.as_mut_ptr().cast::<i32>(), usize::from(segment.steps));
    let mut all = [s.chunk(s.i32(0)); ROWS];
    // SAFETY: the caller vouches for the segment's steps. The buffer has them, in whole vectors.
    unsafe {
        for step in (0..steps).step_by(S::LANES) {
            for row in 0..ROWS {
                let (from, mut vector) = (values.add(row * pitch + 4 * step), s.i32(0));
                match steps - step {
                    left if left < S::LANES => {
                        s.copy_short(from, (&raw mut vector).cast(), 4 * left)
                    }
                    _ => vector = simd::load(s, from, 0),
                }
                let [even, odd] = s.spread(vector);
                simd::store(spread.add(2 * row * STEPS + step).cast(), 0, even);
                simd::store(spread.add((2 * row + 1) * STEPS + step).cast(), 0, odd);
            }
        }
        for part in (0..S::PARTS).step_by(2) {
            let mut sums = [[s.i32(0); 2]; ROWS];
            for step in 0..steps {
                let words = panel.words.add((usize::from(segment.first_step) + step) * STEP_BYTES);
                let weights: [S::I32; 2] = simd::load(s, words, part / 2);
                for (row, sums) in sums.iter_mut().enumerate() {
                    let at = spread.add(2 * row * STEPS + step);
                    let values = [s.i32(*at), s.i32(*at.add(STEPS))];
                    sums[0] = s.dot_spread(sums[0], weights[0], values);
                    sums[1] = s.dot_spread(sums[1], weights[1], values);
                }
            }
            for (all, sums) in all.iter_mut().zip(&sums) {
                (all[part], all[part + 1]) = (sums[0], sums[1]);
            }
        }
    }
    all
}

/// Turns [`products`] into `Σ a (b - zb)`.
#[inline(always)]
unsafe fn center<S: RoutineSimd, const NIBBLES: bool>(
    s: S,
    mut sums: S::Chunk<S::I32>,
    row_sum: i32,
    panel: &Panel,
    segment: &Segment,
) -> S::Chunk<S::I32> {
    let zeros = panel.planes.skip(segment.group.into()).zeros.cast();
    let taken = s.i32(if NIBBLES { 0 } else { S::WEIGHT_BIAS });
    each_part!(part of S {
        // SAFETY: the panel has the segment's group.
        let zero: S::I32 = unsafe { simd::load(s, zeros, part) };
        sums[part] = sums[part] - (zero - taken) * s.i32(row_sum);
    });
    sums
}

/// Takes the row's zero point off the sums of segment `i`, and scales them if they end a group.
#[inline(always)]
unsafe fn accumulate<S: RoutineSimd>(
    s: S,
    job: &Job<'_>,
    mut sums: S::Chunk<S::I32>,
    row: usize,
    i: usize,
    segment: &Segment,
) {
    let of_rows = job.row_planes.skip(segment.group.into());
    let of_columns = job.panel.planes.skip(segment.group.into());
    let mut rounded = s.chunk(s.f32(0.0));
    // SAFETY: the job covers the row and the segment. A group's first segment writes its totals.
    unsafe {
        if let Some(column_sums) = job.column_sums {
            let (zero, column_sums) = (s.i32(*of_rows.zeros.add(row)), column_sums.add(i * PANEL));
            each_part!(part of S { sums[part] = sums[part] - zero * simd::load(s, column_sums.cast(), part) });
        }
        if segment.opens_group && segment.closes_group {
            each_part!(part of S { rounded[part] = s.int_to_f32(sums[part]) });
        } else {
            let totals = job.totals.add(row * job.pitch).cast::<u8>();
            each_part!(part of S {
                let before = if segment.opens_group { s.f64(0.0) } else { simd::load(s, totals, part) };
                let total = before + s.int_to_f64(sums[part]);
                simd::store(totals, part, total);
                rounded[part] = s.narrow(total);
            });
            if !segment.closes_group {
                return;
            }
        }
        let (row_scale, results) =
            (s.f32(*of_rows.scales.add(row)), job.results.add(row * job.pitch));
        each_part!(part of S {
            let scale = row_scale * simd::load(s, of_columns.scales.cast(), part);
            let before: S::F32 = simd::load(s, results.cast(), part);
            simd::store(results.cast(), part, before + rounded[part] * scale);
        });
    }
}

#[inline(always)]
unsafe fn sum_columns_with<S: RoutineSimd>(
    s: S,
    slab: &Slab,
    mut ones: *const u8,
    panel: &Panel,
    to: *mut i32,
) {
    for (i, segment) in slab.segments.iter().enumerate() {
        let len = segment.len.into();
        // SAFETY: the caller vouches for the segment in the row, in the panel and in `to`.
        unsafe {
            let sums = if slab.cuts.step == 8 {
                center::<S, true>(
                    s,
                    products::<S, true, 1>(s, ones, 0, panel, segment)[0],
                    len,
                    panel,
                    segment,
                )
            } else {
                center::<S, false>(
                    s,
                    products::<S, false, 1>(s, ones, 0, panel, segment)[0],
                    len,
                    panel,
                    segment,
                )
            };
            simd::store(to.cast(), i, sums);
            ones = ones.add(usize::from(segment.steps) * slab.cuts.step);
        }
    }
}
