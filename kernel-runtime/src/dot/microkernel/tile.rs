//! One register tile: how it finds its rows, columns and results, and the whole of a float one.

use super::prefetch::Prefetch;
use super::{DENSE_GRAIN, Job, Words};
use crate::dot::WORD_BYTES;
use crate::dot::epilogue::{Epilogue, Placement};
use crate::dot::panel::PANEL;
use crate::dot::side::Plane;
use crate::simd::{self, RoutineSimd};
use crate::types::scratch::IS_SMALL;

/// `R` rows by `V` vectors of a valid job, whose planes start at the tile's columns.
///
/// In its methods, `r` is a row below `R` and `v` is a vector below `V`. Rows past the job's last
/// repeat the words of an earlier row or run.
pub(super) struct Tile<'a, S: RoutineSimd, const R: usize, const V: usize> {
    pub(super) s: S,
    pub(super) job: &'a Job<'a>,
    pub(super) first_row: usize,
    /// How many of the tile's rows the job is sure to have. It is a constant once this is inlined.
    least_rows: usize,
    pub(super) prefetch: Prefetch,
}

/// The accumulators of a tile. Those of floats hold their bits.
pub(super) type Sums<S, const R: usize, const V: usize> = [[<S as simd::Simd>::I32; V]; R];

impl<'a, S: RoutineSimd, const R: usize, const V: usize> Tile<'a, S, R, V> {
    /// # Safety
    /// The job must be [valid](Job), and have `V` vectors of columns and `least_rows` rows from
    /// `first_row`. That must be at least one, and leave no more than the spare rows of `R`.
    #[inline(always)]
    pub(super) unsafe fn new(
        s: S,
        job: &'a Job<'a>,
        first_row: usize,
        least_rows: usize,
        prefetch: Prefetch,
    ) -> Self {
        Self { s, job, first_row, least_rows, prefetch }
    }

    /// Computes the tile over all the steps of its job.
    ///
    /// # Safety
    /// `K` must be the kind of word that the job is valid for.
    #[inline(always)]
    pub(super) unsafe fn run<K: Words>(&self) {
        let job = self.job;
        let mut rows = [job.left.from(0, self.first_row).at; R];
        each!(r < R - 1 => {
            let next = rows[r].wrapping_offset(job.left.n_stride);
            rows[r + 1] = if self.has_row(r + 1) { next } else { rows[r] };
        });
        self.prefetch_destination();
        // SAFETY: these are the tile's rows, and each branch is the one for the job's kind of word.
        unsafe {
            if const { K::IS_FLOAT } {
                self.run_floats::<K>(&rows);
            } else if const { K::ARE_PARTS } {
                let Some(multipliers) = &job.multipliers else { return };
                self.run_parts::<K>(&rows, multipliers);
            } else {
                self.run_groups::<K>(&rows);
            }
        }
    }

    /// # Safety
    /// The job must be one of floats, and `rows` the start of each row of the tile on its left side.
    #[inline(always)]
    unsafe fn run_floats<K: Words>(&self, rows: &[*const u8; R]) {
        let (s, job) = (self.s, self.job);
        let mut sums = [[s.i32(0); V]; R];
        if job.resumes {
            // SAFETY: a clamped row is one of the job's, and an earlier job has written its results.
            unsafe {
                each!(r < R, v < V => sums[r][v] = self.load(job.results, self.clamped(r), v))
            }
        }
        // SAFETY: the caller vouches for the rows, and these are all the job's steps.
        unsafe { self.add_runs::<K>(&mut sums, *rows, 0..job.steps) };
        match job.epilogue.filter(|_| !IS_SMALL) {
            // SAFETY: the tile has been summed.
            Some(epilogue) => unsafe { self.finish(epilogue, sums) },
            // SAFETY: the results have each row of the job.
            None => unsafe { self.store_rows(job.results, &sums, false) },
        }
    }

    /// Writes the outputs of the job's rows and columns.
    ///
    /// # Safety
    /// The epilogue must be the job's.
    #[inline(always)]
    unsafe fn finish(&self, epilogue: &Epilogue<'_>, mut sums: Sums<S, R, V>) {
        let mut rows = [self.first_row; R];
        // A row that the job lacks repeats the first.
        each!(r < R => if self.has_row(r) { rows[r] += r } else { sums[r] = sums[0] });
        let placement = Placement { rows, first_column: self.job.first_column };
        // Only a tile's last panel can end early.
        let before_last_panel = V.saturating_sub(PANEL / S::LANES);
        // SAFETY: the epilogue covers the job, which has these rows, and the columns of whole vectors.
        unsafe { epilogue.finish(self.s, sums, placement, [before_last_panel, V]) }
    }

    /// Asks for the lines that the step after the product will write this tile's outputs to.
    #[inline(always)]
    fn prefetch_destination(&self) {
        let Some(plane) = self.job.destination else { return };
        each!(r < R => self.s.prefetch_far(plane.from(self.first_row, 0).from(r, 0).at));
        // A panel of bytes is only a quarter of a cache line, so one prefetch serves a whole row.
        if plane.n_stride > PANEL as isize {
            each!(r < R, panel < (V * S::LANES / PANEL).saturating_sub(1) => {
                self.s.prefetch_far(plane.from(self.first_row, panel + 1).from(r, 0).at)
            });
        }
    }

    /// Whether a row of the tile is one of the job's.
    #[inline(always)]
    fn has_row(&self, r: usize) -> bool {
        r < self.least_rows || r < self.job.rows - self.first_row
    }

    /// `r`, or the tile's first row if the job lacks that one.
    #[inline(always)]
    fn clamped(&self, r: usize) -> usize {
        if self.has_row(r) { r } else { 0 }
    }

    /// The address of a row of the tile, in an array that is laid out as the results are.
    #[inline(always)]
    fn row_in<T>(&self, array: *const T, r: usize) -> *mut u8 {
        array
            .wrapping_add(self.first_row * self.job.pitch)
            .wrapping_add(r * self.job.pitch)
            .cast_mut()
            .cast()
    }

    /// The word at an address, in each lane.
    ///
    /// # Safety
    /// The word must be readable.
    #[inline(always)]
    pub(super) unsafe fn splat(&self, at: *const u8) -> S::I32 {
        // SAFETY: the caller vouches for the word.
        self.s.i32(unsafe { at.cast::<i32>().read_unaligned() })
    }

    /// The number that a plane has for a row, in each lane.
    ///
    /// # Safety
    /// The plane must start with a number for each row of the job, and for the spare ones.
    #[inline(always)]
    pub(super) unsafe fn of_row(&self, plane: Plane, r: usize) -> S::I32 {
        let at = plane.at.wrapping_add(WORD_BYTES * self.first_row).wrapping_add(WORD_BYTES * r);
        // SAFETY: the caller vouches for the row.
        unsafe { self.splat(at) }
    }

    /// The numbers that a plane has for a vector of columns.
    ///
    /// # Safety
    /// The plane must start with a row of each of the tile's panels.
    #[inline(always)]
    pub(super) unsafe fn of_columns(&self, plane: Plane, v: usize) -> S::I32 {
        let panel = plane.from(0, v * S::LANES / PANEL);
        // SAFETY: the caller vouches for the panel.
        unsafe { simd::load(self.s, panel.at, v % (PANEL / S::LANES)) }
    }

    /// One vector of an array that is laid out as the results are.
    ///
    /// # Safety
    /// The array must have that vector, and it must have been written.
    #[inline(always)]
    pub(super) unsafe fn load<T>(&self, array: *const T, r: usize, v: usize) -> S::I32 {
        // SAFETY: the caller vouches for the vector.
        unsafe { simd::load(self.s, self.row_in(array, r), v) }
    }

    /// Writes all the accumulators to an array that is laid out as the results are.
    ///
    /// # Safety
    /// The array must cover the tile, with its spare rows.
    #[inline(always)]
    pub(super) unsafe fn store<T>(&self, array: *mut T, sums: &Sums<S, R, V>) {
        // SAFETY: the caller vouches for the array.
        unsafe { self.store_rows(array, sums, true) }
    }

    /// Writes the accumulators of the job's columns, in its rows and perhaps in the spare ones.
    ///
    /// # Safety
    /// The array must be laid out as the results are, and cover those rows.
    #[inline(always)]
    unsafe fn store_rows<T>(&self, array: *mut T, sums: &Sums<S, R, V>, with_spare_rows: bool) {
        // Only a tile's last panel can end early, and then it lacks its second half.
        let lanes = V * S::LANES;
        let sure_lanes = lanes.saturating_sub(DENSE_GRAIN);
        let has_all_lanes = self.job.columns >= lanes;
        each!(r < R => if with_spare_rows || self.has_row(r) {
            let row = self.row_in(array, r);
            // SAFETY: the caller vouches for the row, and the job has these columns.
            unsafe {
                each!(v < V => if has_all_lanes || (v + 1) * S::LANES <= sure_lanes {
                    simd::store(row, v, sums[r][v]);
                } else if const { S::LANES == PANEL } {
                    let first_half: [i32; DENSE_GRAIN] = core::mem::transmute_copy(&sums[r][v]);
                    simd::store(row, 2 * v, first_half);
                });
            }
        });
    }
}
