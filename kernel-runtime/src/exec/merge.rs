//! Merges the partial results of reductions, in the order of [`order`](crate::types::order).

use super::executor::Executor;
use crate::plan::array::ArrayId;
use crate::plan::instruction::{MergePhase, Totals, TotalsId};
use crate::simd::Simd;
use crate::types::Dtype;
use crate::types::line::read_whole;
use crate::types::order::{RUN, SPAN, exceeds};
use crate::types::program::{FrameId, Reduction};
use crate::types::scratch::{Buffer, IS_SMALL, Region};
use core::slice;

/// The running total of a reduction.
///
/// A sum holds the total of the spans that have ended, and that of the present span. Any other
/// reduction holds the position of its extreme, and the extreme. One of whole numbers holds the bits
/// of an `i64` first.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub(super) struct Total([f64; 2]);

impl Total {
    /// The reduction of no elements.
    pub(super) fn new(kind: Reduction) -> Self {
        match kind {
            Reduction::Sum => Self([0.0; 2]),
            Reduction::Min => Self([0.0, f64::INFINITY]),
            _ => Self([0.0, f64::NEG_INFINITY]),
        }
    }

    fn of_whole(whole: i64) -> Self {
        Self([f64::from_bits(whole as u64), 0.0])
    }

    fn whole(self) -> i64 {
        self.0[0].to_bits() as i64
    }

    /// Takes in the span that comes next, or for an extreme any elements that do.
    #[inline]
    fn extend(&mut self, &Totals { reduction, is_whole, .. }: &Totals, next: Self) {
        match reduction {
            Reduction::Sum if is_whole => {
                *self = Self::of_whole(self.whole().wrapping_add(next.whole()))
            }
            Reduction::Min if is_whole => *self = Self::of_whole(self.whole().min(next.whole())),
            _ if is_whole => *self = Self::of_whole(self.whole().max(next.whole())),
            Reduction::Sum => self.0[0] += next.result(reduction),
            Reduction::Min if exceeds(-next.0[1], -self.0[1]) => *self = next,
            Reduction::Max | Reduction::Argmax if exceeds(next.0[1], self.0[1]) => *self = next,
            _ => {}
        }
    }

    #[inline]
    fn result(self, kind: Reduction) -> f64 {
        match kind {
            Reduction::Sum => self.0[0] + self.0[1],
            Reduction::Min | Reduction::Max => self.0[1],
            _ => self.0[0],
        }
    }
}

/// The reduction of no whole numbers of a dtype.
fn neutral_whole(kind: Reduction, dtype: Dtype) -> i64 {
    let (low, high) = dtype.whole_range().unwrap_or_default();
    match kind {
        Reduction::Min => high as i64,
        Reduction::Max => low as i64,
        _ => 0,
    }
}

/// What a tile function has left for each result of its tile.
#[derive(Clone, Copy)]
struct Partials {
    first: *const u8,
    dtype: Dtype,
}

impl Partials {
    /// # Safety
    /// The element must be there, and have been written.
    #[inline(always)]
    unsafe fn get(self, i: usize) -> f64 {
        // SAFETY: the caller vouches that each element which is read has been written.
        unsafe {
            match self.dtype {
                Dtype::F32 => self.first.cast::<f32>().add(i).read().into(),
                Dtype::I32 => self.first.cast::<i32>().add(i).read().into(),
                _ => self.first.cast::<f64>().add(i).read(),
            }
        }
    }

    /// # Safety
    /// As for [`get`](Self::get).
    #[inline(always)]
    unsafe fn whole(self, i: usize) -> i64 {
        // SAFETY: the caller vouches for the element.
        unsafe { read_whole(self.dtype, self.first.add(self.dtype.bytes_for(i))) }
    }

    /// Adds the sums of the runs of one result to a sum, in order.
    ///
    /// # Safety
    /// As for [`get`](Self::get), with `runs` elements for each result.
    #[inline(always)]
    unsafe fn add_runs(self, sum: f64, result: usize, runs: usize) -> f64 {
        // SAFETY: the caller vouches that each element which is read has been written.
        (result * runs..(result + 1) * runs).fold(sum, |sum, run| sum + unsafe { self.get(run) })
    }
}

/// The results of a tile, as rows. Along a list they are one row.
#[derive(Clone, Copy)]
struct Extent {
    rows: usize,
    cols: usize,
    /// The results from one row to the next, among the partial ones and the totals.
    pitch: usize,
}

impl Extent {
    /// The places from the first result to past the last.
    fn len(self) -> usize {
        (self.rows - 1) * self.pitch + self.cols
    }

    #[inline(always)]
    fn each_place(self, mut work: impl FnMut(usize)) {
        (0..self.rows)
            .for_each(|row| (row * self.pitch..row * self.pitch + self.cols).for_each(&mut work));
    }
}

dispatch!(fn add_run(totals: &mut [Total], sums: &[f32]) = add_run_with[];);

/// Adds the sums of one run to the present span of their totals. The loop vectorizes.
#[inline(always)]
fn add_run_with<S: Simd>(_: S, totals: &mut [Total], sums: &[f32]) {
    totals.iter_mut().zip(sums).for_each(|(Total([ended, present]), &sum)| {
        // Adding -0 changes no number, and lets the compiler treat both halves alike.
        (*ended, *present) = (*ended + -0.0, *present + f64::from(sum));
    });
}

/// Writes a row of results.
#[inline(always)]
fn write_row(row: Buffer<'_>, dtype: Dtype, len: usize, result: impl Fn(usize) -> f64) {
    match dtype {
        Dtype::F32 => row.fill_with(len, |col| result(col) as f32),
        Dtype::I32 => row.fill_with(len, |col| result(col) as i32),
        _ => row.fill_with(len, result),
    }
}

/// The same for whole numbers, which the dtype holds.
#[inline(never)]
fn write_whole_row(row: Buffer<'_>, dtype: Dtype, len: usize, result: &dyn Fn(usize) -> i64) {
    match dtype.bits() {
        8 => row.fill_with(len, |col| result(col) as u8),
        16 => row.fill_with(len, |col| result(col) as u16),
        32 => row.fill_with(len, |col| result(col) as u32),
        _ => row.fill_with(len, result),
    }
}

impl Executor<'_> {
    fn extent_of_results(&self, frame: FrameId, pitch: usize) -> Extent {
        let tiling = self.plan.tiling(frame);
        let [rows, cols, _] = self.extent_of(tiling);
        if tiling.is_along() {
            Extent { rows: 1, cols: rows, pitch }
        } else {
            Extent { rows, cols, pitch }
        }
    }

    /// Each row of results of a frame's present tile, with its dtype and the place of its first result.
    #[inline(always)]
    fn result_rows(
        &self,
        frame: FrameId,
        results: ArrayId,
        extent: Extent,
    ) -> impl Iterator<Item = (Buffer<'_>, Dtype, usize)> {
        let strides = &self.plan.array(results).strides;
        let row_step = strides.step(self.plan.nest, self.plan.tiling(frame).rows).unwrap_or(0);
        (0..extent.rows).map(move |row| {
            (
                self.rest_of_buffer(results, row as isize * row_step),
                strides.dtype,
                row * extent.pitch,
            )
        })
    }

    /// Sets each of those results from its place.
    #[inline(always)]
    fn write_results(
        &self,
        frame: FrameId,
        results: ArrayId,
        extent: Extent,
        result: impl Fn(usize) -> f64,
    ) {
        for (row, dtype, first) in self.result_rows(frame, results, extent) {
            write_row(row, dtype, extent.cols, |col| result(first + col));
        }
    }

    /// Gives each result the reduction of no elements, if the present range of the list is empty.
    #[inline(never)]
    pub(super) fn set_if_empty(&self, frame: FrameId, results: ArrayId, reduction: Reduction) {
        if self.range(self.plan.tiling(frame).list).len != 0 {
            return;
        }
        let extent = self.extent_of_results(frame, 0);
        for (row, dtype, _) in self.result_rows(frame, results, extent) {
            match dtype.whole_range() {
                Some(_) => {
                    write_whole_row(row, dtype, extent.cols, &|_| neutral_whole(reduction, dtype))
                }
                None => {
                    write_row(row, dtype, extent.cols, |_| Total::new(reduction).result(reduction))
                }
            }
        }
    }

    /// The totals of the present tile.
    fn totals(&self, totals: &Totals) -> (*mut Total, Extent) {
        let extent = self.extent_of_results(totals.frame, totals.pitch);
        (self.scratch.region(totals.totals).items(extent.len()), extent)
    }

    /// Does one phase of the merge of a reduction, for each result of the present tile.
    #[inline(never)]
    pub(super) fn merge(&self, id: TotalsId, phase: MergePhase) {
        let planned = &self.plan.totals[id.index()];
        let &Totals { frame, reduction, results, .. } = planned;
        let (totals, extent) = self.totals(planned);
        let range = self.range(self.plan.tiling(frame).list);
        let runs = if reduction == Reduction::Sum && !planned.is_whole {
            range.len.div_ceil(RUN)
        } else {
            1
        };
        let partials = |(region, dtype): (Region, Dtype)| {
            let bytes = dtype.bytes_for(extent.len() * runs);
            Partials { first: self.scratch.region(region).at(0, bytes), dtype }
        };
        match phase {
            MergePhase::Start => {
                let neutral = Total::of_whole(neutral_whole(reduction, planned.partials.1));
                let first = if planned.is_whole { neutral } else { Total::new(reduction) };
                self.scratch.region(planned.totals).fill(extent.len(), first)
            }
            MergePhase::Add if planned.is_whole => {
                let partials = partials(planned.partials);
                // SAFETY: `Start` has set the totals, and the tile function has written its results.
                extent.each_place(|place| unsafe {
                    (*totals.add(place)).extend(planned, Total::of_whole(partials.whole(place)));
                });
            }
            MergePhase::Finish if planned.is_whole => {
                for (row, dtype, first) in self.result_rows(frame, results, extent) {
                    write_whole_row(row, dtype, extent.cols, &|col| {
                        // SAFETY: `Start` has set the totals.
                        unsafe { *totals.add(first + col) }.whole()
                    });
                }
            }
            MergePhase::Add if reduction == Reduction::Sum => {
                let sums = partials(planned.partials);
                let starts_span = range.start.is_multiple_of(SPAN) && range.start != 0;
                if !IS_SMALL && !starts_span && (runs, sums.dtype) == (1, Dtype::F32) {
                    return (0..extent.rows).map(|row| row * extent.pitch).for_each(|start| {
                        // SAFETY: `Start` has set this row's totals, the tile function has written its
                        // sums, and nothing else refers to either.
                        let (totals, sums) = unsafe {
                            let totals = slice::from_raw_parts_mut(totals.add(start), extent.cols);
                            (
                                totals,
                                slice::from_raw_parts(
                                    sums.first.cast::<f32>().add(start),
                                    extent.cols,
                                ),
                            )
                        };
                        add_run(self.call.cpu, totals, sums);
                    });
                }
                // SAFETY: `Start` has set the totals, and the tile function has written the sums.
                extent.each_place(|place| unsafe {
                    let Total([ended, present]) = *totals.add(place);
                    let [ended, present] =
                        if starts_span { [ended + present, 0.0] } else { [ended, present] };
                    *totals.add(place) = Total([ended, sums.add_runs(present, place, runs)]);
                });
            }
            MergePhase::Add => {
                let [positions, extremes] = [planned.partials, planned.extremes].map(partials);
                // SAFETY: `Start` has set the totals, and the tile function has written the
                // extremes.
                extent.each_place(|place| unsafe {
                    let next =
                        Total([range.start as f64 + positions.get(place), extremes.get(place)]);
                    (*totals.add(place)).extend(planned, next);
                });
            }
            MergePhase::Finish => {
                self.write_results(frame, results, extent, |place| {
                    // SAFETY: `Start` has set the totals.
                    unsafe { *totals.add(place) }.result(reduction)
                });
            }
            MergePhase::Whole => {
                let sums = partials(planned.partials);
                // SAFETY: the tile function has written the sums.
                self.write_results(frame, results, extent, |place| unsafe {
                    sums.add_runs(0.0, place, runs)
                });
            }
        }
    }

    /// The results in the present tile of a reduction along rows.
    pub(super) fn count_results(&self, id: TotalsId) -> usize {
        self.totals(&self.plan.totals[id.index()]).1.len()
    }

    fn address_of_total(&self, id: TotalsId, row: usize) -> *mut Total {
        let (totals, extent) = self.totals(&self.plan.totals[id.index()]);
        assert!(row < extent.len());
        totals.wrapping_add(row)
    }

    /// The total of one row, between the reduction's `Start` and its `Finish`.
    pub(super) fn total(&self, id: TotalsId, row: usize) -> Total {
        // SAFETY: the total lies in its buffer, and `Start` has set it.
        unsafe { *self.address_of_total(id, row) }
    }

    /// Adds the total of the next span to a row's total.
    pub(super) fn extend_total(&self, id: TotalsId, row: usize, next: Total) {
        // SAFETY: the total lies in its buffer, and `Start` has set it.
        unsafe { (*self.address_of_total(id, row)).extend(&self.plan.totals[id.index()], next) }
    }
}
