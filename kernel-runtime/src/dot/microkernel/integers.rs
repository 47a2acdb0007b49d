//! A register tile of integers: the exact sum of each group, its corrections, and its scaling.

use super::tile::{Sums, Tile};
use super::{Multipliers, Words};
use crate::dot::side::Plane;
use crate::simd::{self, RoutineSimd};
use crate::types::format::Grouping;
use core::ops::Range;

/// The steps of nibbles whose products fit `i16` lanes. Each step has two halves, and a sum can take
/// eight of [`RoutineSimd::dot_nibbles`].
const NIBBLE_BATCH: usize = 4;

/// The indices of a group in the planes of a job.
#[derive(Clone, Copy)]
struct GroupIndex {
    /// In the left side's scales and zero points, each of which may serve several parts of a format.
    in_left_parameters: usize,
    /// In every other plane.
    in_others: usize,
}

impl<S: RoutineSimd, const R: usize, const V: usize> Tile<'_, S, R, V> {
    /// Sums each group of bytes or nibbles, and adds it to the results with its scales.
    ///
    /// # Safety
    /// The job must be valid for `K`, and `rows` the start of each row of the tile on its left side.
    #[inline(always)]
    pub(super) unsafe fn run_groups<K: Words>(&self, rows: &[*const u8; R]) {
        let job = self.job;
        let groups = &job.groups;
        let mut group = 0;
        let mut start = 0;
        loop {
            let end = job.steps.min(start + groups.steps);
            let index = GroupIndex { in_left_parameters: group, in_others: group };
            // SAFETY: these steps are a group of the job, which each of its planes has.
            unsafe {
                let sums = self.sum_group::<K>(rows, start..end, NIBBLE_BATCH, index, 0);
                match groups.unscaled {
                    Some(unscaled) => self.store(unscaled.of_group(group), &sums),
                    None => self.scale(
                        sums,
                        groups.left_scales.from(group, 0),
                        groups.right_scales.from(group, 0),
                        job.resumes || group != 0,
                    ),
                }
            }
            if end == job.steps {
                return;
            }
            group = self.s.opaque(group + 1);
            start = end;
        }
    }

    /// Sums each part of a block format. The parts of a group make one exact sum for each of the
    /// format's terms, which is scaled and added to the results.
    ///
    /// # Safety
    /// As for [`run_groups`](Self::run_groups), with the job's own multipliers.
    #[inline(always)]
    pub(super) unsafe fn run_parts<K: Words>(
        &self,
        rows: &[*const u8; R],
        &multipliers: &Multipliers,
    ) {
        let s = self.s;
        let groups = &self.job.groups;
        let Multipliers { parts, grouping, of_first, group_sums, .. } = multipliers;
        let Grouping { per_group, per_scale, mut left_of_scale } = grouping;
        let batch = parts.narrow_steps().unwrap_or(1);
        let mut next_part = 0;
        // The first part of the present group, and the index of the left side's parameters for it.
        let mut group_start = 0;
        let mut left_group = 0;
        while next_part * groups.steps < self.job.steps {
            let part = next_part;
            let steps = part * groups.steps..(part + 1) * groups.steps;
            let index = GroupIndex { in_left_parameters: left_group, in_others: part };
            // SAFETY: these steps are a part of the job, which each of its planes has.
            let mut sums = unsafe { self.sum_group::<K>(rows, steps, batch, index, parts.bias) };
            let left_scales = groups.left_scales.from(left_group, 0);
            next_part = s.opaque(part + 1);
            if let Some(unscaled) = groups.unscaled {
                // SAFETY: there is room for the sums of each part.
                unsafe { self.store(unscaled.of_group(part), &sums) };
                continue;
            }
            if parts.has_multiplier {
                // SAFETY: each column has a multiplier for each part.
                unsafe {
                    each!(v < V, r < R => {
                        sums[r][v] = sums[r][v] * self.of_columns(of_first.from(part, 0), v)
                    });
                }
            }
            if !K::IS_PLAIN && part != group_start {
                // SAFETY: the part before this one has stored the sums of the group so far.
                unsafe {
                    each!(r < R, v < V => sums[r][v] = sums[r][v] + simd::load(s, group_sums, r * V + v))
                }
            }
            if !K::IS_PLAIN && next_part - group_start < per_group {
                // SAFETY: there is room for the accumulators of any tile.
                unsafe { each!(r < R, v < V => simd::store(group_sums, r * V + v, sums[r][v])) }
                continue;
            }

            let resumes = self.job.resumes || group_start != 0;
            // SAFETY: the job has the scales of this group. If it resumes, the results are written.
            unsafe { self.scale(sums, left_scales, groups.right_scales.from(part, 0), resumes) };
            if parts.has_second {
                // SAFETY: the job has these parts, and their first term has just been stored.
                unsafe {
                    let sums =
                        self.sum_second_term(&multipliers, group_start..next_part, left_group);
                    self.scale(sums, left_scales, multipliers.second_factors.from(part, 0), true);
                }
            }
            group_start = next_part;
            left_of_scale -= per_group;
            if K::IS_PLAIN || left_of_scale == 0 {
                left_group += 1;
                left_of_scale = per_scale;
            }
        }
    }

    /// The exact sums of a format's second term over some parts. That term is constant along a part,
    /// as the minimum of a block is, so it needs only the sum of each row.
    ///
    /// # Safety
    /// The job must have the parts, and `left_group` must be the index of their left parameters.
    #[inline(always)]
    unsafe fn sum_second_term(
        &self,
        multipliers: &Multipliers,
        mut parts: Range<usize>,
        left_group: usize,
    ) -> Sums<S, R, V> {
        let s = self.s;
        let groups = &self.job.groups;
        let left_zeros = groups.left_zeros.from(left_group, 0);
        let mut sums = [[s.i32(0); V]; R];
        while parts.start < parts.end {
            let part = parts.start;
            each!(r < R => {
                // SAFETY: each row has a sum for each part.
                let mut row_sum = unsafe { self.of_row(groups.row_sums.from(part, 0), r) };
                // A job has column sums exactly when its rows have zero points.
                if groups.column_sums.is_some() {
                    // SAFETY: each row has a zero point for each group, if only a shared one.
                    let zero = unsafe { self.splat(left_zeros.from(0, self.first_row + r).at) };
                    row_sum = row_sum - zero * s.i32(multipliers.parts.len as i32);
                }
                each!(v < V => {
                    // SAFETY: each column has a multiplier for each part.
                    let multiplier = unsafe { self.of_columns(multipliers.of_second.from(part, 0), v) };
                    sums[r][v] = s.add_short_product(sums[r][v], row_sum, s.short(multiplier));
                });
            });
            parts.start = s.opaque(part + 1);
        }
        sums
    }

    /// The exact sums of a group or a part, with their corrections. Where products are summed in
    /// `i16` lanes, those are widened after each `batch` of steps. Only parts have a `bias`.
    ///
    /// # Safety
    /// `steps` must not be empty, and must be the group that `index` names in the job and in `rows`.
    #[inline(always)]
    unsafe fn sum_group<K: Words>(
        &self,
        rows: &[*const u8; R],
        mut steps: Range<usize>,
        batch: usize,
        index: GroupIndex,
        bias: i32,
    ) -> Sums<S, R, V> {
        if const { !(K::ARE_SMALL && S::SPREADS_BYTES) } {
            // SAFETY: the caller vouches for the group.
            let mut sums = unsafe { self.corrections::<K>(index, bias) };
            // SAFETY: the caller vouches for the steps. A job with a table of runs has one group.
            unsafe { self.add_runs::<K>(&mut sums, *rows, steps) };
            return sums;
        }

        // The corrections come last. There is often one batch, which then has all the registers.
        // SAFETY: the caller vouches for the steps.
        let mut sums = unsafe { self.sum_batch::<K>(rows, &mut steps, batch) };
        while steps.start < steps.end {
            // These must wait in memory, or the compiler may spill the busy accumulators instead.
            let earlier = sums;
            let earlier = core::hint::black_box(&earlier);
            // SAFETY: at least one of the caller's steps is left.
            sums = unsafe { self.sum_batch::<K>(rows, &mut steps, batch) };
            each!(r < R, v < V => sums[r][v] = sums[r][v] + earlier[r][v]);
        }
        // SAFETY: the caller vouches for the group.
        let corrections = unsafe { self.corrections::<K>(index, bias) };
        each!(r < R, v < V => sums[r][v] = sums[r][v] + corrections[r][v]);
        sums
    }

    /// Takes up to `batch` steps off the front of `steps`, sums them in `i16`, and widens the sums.
    ///
    /// # Safety
    /// `steps` must not be empty, and `rows` and the job's panels must have them.
    #[inline(always)]
    unsafe fn sum_batch<K: Words>(
        &self,
        rows: &[*const u8; R],
        steps: &mut Range<usize>,
        batch: usize,
    ) -> Sums<S, R, V> {
        let mut sums = [[self.s.i32(0); V]; R];
        let count = (steps.end - steps.start).min(batch);
        // SAFETY: these are the first of the caller's steps.
        unsafe { self.add_steps::<K>(&mut sums, rows, [steps.start; 2], count) };
        each!(r < R, v < V => sums[r][v] = self.s.widen_nibble_sums(sums[r][v]));
        steps.start += count;
        sums
    }

    /// All of a group's sum but `Σ ab`: the two corrections, and any sums of earlier k blocks.
    ///
    /// # Safety
    /// The job must have the group.
    #[inline(always)]
    unsafe fn corrections<K: Words>(&self, index: GroupIndex, bias: i32) -> Sums<S, R, V> {
        let s = self.s;
        let groups = &self.job.groups;
        let left_zeros = groups.left_zeros.from(index.in_left_parameters, 0);
        let right_zeros = groups.right_zeros.from(index.in_others, 0);
        let row_sums = groups.row_sums.from(index.in_others, 0);
        let column_sums = groups.column_sums.map(|plane| plane.from(index.in_others, 0));

        // The usual case, in which all rows start from the same sums.
        if !K::ARE_PARTS
            && groups.is_symmetric
            && left_zeros.n_stride == 0
            && groups.carried.is_none()
        {
            let mut of_columns = [s.i32(0); V];
            if let Some(column_sums) = column_sums {
                // SAFETY: each column has a sum for the group, and the rows share a zero point.
                each!(v < V => unsafe {
                    of_columns[v] = (s.i32(0) - self.splat(left_zeros.at)) * self.of_columns(column_sums, v)
                });
            }
            // The optimizer would clear all the accumulators before the test, and then set them again.
            simd::keep_apart();
            return [of_columns; R];
        }

        let mut sums = [[s.i32(0); V]; R];

        // `-zb Σ a`.
        // SAFETY: each row has a sum for the group, and each column that is not a part's a zero point.
        unsafe {
            if const { K::ARE_PARTS } {
                // This gives back what the backend subtracts from each right byte, and takes off
                // what made the bytes of a part unsigned.
                let bias = s.i32(if K::ARE_SMALL { 0 } else { S::RIGHT_BIAS } - bias);
                each!(r < R => {
                    sums[r] = [s.add_short_product(s.i32(0), self.of_row(row_sums, r), s.short(bias)); V]
                });
            } else if groups.is_symmetric {
                // The term is 0.
            } else if right_zeros.n_stride == 0 {
                each!(r < R => sums[r] = [self.of_row(row_sums, r); V]);
            } else {
                each!(r < R, v < V => {
                    sums[r][v] = (s.i32(0) - self.of_columns(right_zeros, v)) * self.of_row(row_sums, r)
                });
            }
        }

        // `-za Σ (b - zb)`.
        // SAFETY: each column has a sum for the group. The rows have a zero point each, or share one.
        unsafe {
            match column_sums {
                None => {}
                Some(column_sums) if left_zeros.n_stride == 0 => each!(v < V => {
                    let term = self.splat(left_zeros.at) * self.of_columns(column_sums, v);
                    each!(r < R => sums[r][v] = sums[r][v] - term);
                }),
                Some(column_sums) => each!(r < R, v < V => {
                    sums[r][v] = sums[r][v] - self.of_row(left_zeros, r) * self.of_columns(column_sums, v)
                }),
            }
        }

        if !K::ARE_PARTS
            && let Some(carried) = groups.carried
        {
            simd::rarely();
            // SAFETY: a tile of this shape has stored these sums, for the k block before.
            unsafe { each!(r < R, v < V => sums[r][v] = sums[r][v] + self.load(carried, r, v)) }
        }
        sums
    }

    /// Stores `f32(sum) * (row's scale * column's scale)` in each result, or adds it if `resumes`.
    ///
    /// # Safety
    /// The planes must be at a group of the job's scales. If `resumes`, a tile of this shape must
    /// have written the results.
    #[inline(always)]
    unsafe fn scale(
        &self,
        mut sums: Sums<S, R, V>,
        left_scales: Plane,
        right_scales: Plane,
        resumes: bool,
    ) {
        let s = self.s;
        let results = self.job.results;
        macro_rules! scale_by {
            (|$r:ident| $left_scale:expr) => {
                each!(v < V, $r < R => {
                    let scale = s.with_bits($left_scale) * s.with_bits(self.of_columns(right_scales, v));
                    sums[$r][v] = s.bits(s.int_to_f32(sums[$r][v]) * scale);
                })
            };
        }
        // SAFETY: each column has a scale. The rows have one each, or share one.
        unsafe {
            if left_scales.n_stride == 0 {
                scale_by!(|r| self.splat(left_scales.at))
            } else {
                scale_by!(|r| self.of_row(left_scales, r))
            }
        }
        if resumes {
            each!(r < R, v < V => {
                // SAFETY: the caller vouches that the results have been written.
                let earlier = unsafe { self.load(results, r, v) };
                sums[r][v] = s.bits(s.with_bits(earlier) + s.with_bits(sums[r][v]));
            });
        }
        // SAFETY: the results of an integer job have room for the spare rows.
        unsafe { self.store(results, &sums) }
    }
}
