//! Runs folds. Where a list takes several runs or pieces, their results are added up in the order of
//! [`order`](crate::words::order).

use super::runner::Runner;
use crate::plan::Geometry;
use crate::simd::CHUNK;
use crate::words::Dtype;
use crate::words::order::{RUN, SPAN, exceeds};
use crate::words::program::{Fold, Reduction, StreamId, TempId};

/// A fold of the first part of a list. It holds the sums of the spans that have ended and of the
/// present one, or else the extreme's position and the extreme.
#[derive(Clone, Copy)]
pub(super) struct Total([f64; 2]);

impl Total {
    /// The fold of no elements.
    pub(super) fn new(kind: Reduction) -> Self {
        match kind {
            Reduction::Sum => Self([0.0; 2]),
            Reduction::Min => Self([0.0, f64::INFINITY]),
            _ => Self([0.0, f64::NEG_INFINITY]),
        }
    }

    /// Takes in the span that comes next, or for an extreme any elements that do.
    #[inline]
    pub(super) fn extend(&mut self, kind: Reduction, next: Self) {
        match kind {
            Reduction::Sum => self.0[0] += next.result(kind),
            Reduction::Min if exceeds(-next.0[1], -self.0[1]) => *self = next,
            Reduction::Max | Reduction::Argmax if exceeds(next.0[1], self.0[1]) => *self = next,
            _ => {}
        }
    }

    #[inline]
    pub(super) fn result(self, kind: Reduction) -> f64 {
        match kind {
            Reduction::Sum => self.0[0] + self.0[1],
            Reduction::Min | Reduction::Max => self.0[1],
            _ => self.0[0],
        }
    }
}

/// Elements of a temp.
#[derive(Clone, Copy)]
struct Numbers(*mut u8, Dtype);

impl Numbers {
    /// # Safety
    /// The element must be there, and have been written.
    #[inline(always)]
    unsafe fn get(self, i: usize) -> f64 {
        // SAFETY: the contract is the same.
        unsafe {
            match self.1 {
                Dtype::F32 => self.0.cast::<f32>().add(i).read().into(),
                Dtype::I32 => self.0.cast::<i32>().add(i).read().into(),
                _ => self.0.cast::<f64>().add(i).read(),
            }
        }
    }
}

impl<'a> Runner<'a> {
    fn temp_of(&self, result: StreamId) -> TempId {
        self.program.temp_of(result).expect("a fold writes temps")
    }

    fn geometry_of_fold(&self, fold: &Fold) -> &'a Geometry {
        self.plan.geometry(self.program.streams[fold.result].frame)
    }

    pub(super) fn has_runs(&self, fold: &Fold) -> bool {
        self.plan.temps[self.temp_of(fold.result).index()].runs.bytes != 0
    }

    /// Points the ports of a fold's results at the present tile, or at the room for its runs.
    #[inline]
    pub(super) fn point_results(&mut self, fold: &Fold, into_runs: bool) {
        for stream in
            (fold.result.0..=fold.result.0 + u8::from(fold.kind.gives_position())).map(StreamId)
        {
            let (temp, feed) =
                (self.temp_of(stream), &self.plan.feeds[self.plan.feeds_of(stream).start]);
            let place = &self.plan.temps[temp.index()];
            let (at, row) = match into_runs {
                true => (
                    self.scratch.region(place.runs).at(0, 1),
                    self.geometry_of_fold(fold).pieces[1].next_multiple_of(CHUNK) as isize,
                ),
                false => {
                    (self.scratch.region(place.region).at(self.offset_in(temp), 1), feed.steps[0])
                }
            };
            let data = &mut self.ports[stream.index()].data;
            (data.at, data.row) = (at, feed.dtype.byte_of(row));
        }
    }

    /// Runs folds over the present piece of their list, for a tile.
    pub(super) fn fold(&mut self, i: usize, folds: &[Fold], holds_all: bool) {
        let geometry = self.geometry_of_fold(&folds[0]);
        let (start, len) = self.pieces[geometry.list.index()];
        if self.program.steps[i].takes_at_once(len, geometry.piece(geometry.list))
            && (start.is_multiple_of(RUN) || start % RUN + len <= RUN)
        {
            self.note_piece(i, holds_all);
            return self.run_tile(i, false);
        }
        if self.is_straight && folds.iter().all(|fold| fold.kind == Reduction::Sum) {
            // One tile has all the runs, and they are one span.
            self.run_tile(i, true);
            for fold in folds {
                let (count, pitch) = (len.div_ceil(RUN), self.rows_of(fold)[2]);
                let runs = self.runs_of(fold, fold.result, count);
                self.store_results(fold, |row, col| {
                    let first = (row * pitch + col) * count;
                    // SAFETY: the tile function has written the runs.
                    (first..first + count).fold(0.0, |sum, run| sum + unsafe { runs.get(run) })
                });
            }
            return;
        }
        self.total(i, folds, holds_all);
        for fold in folds {
            let (totals, pitch) = (self.totals(fold), geometry.pieces[1].next_multiple_of(CHUNK));
            self.store_results(fold, |row, col| {
                // SAFETY: the totals of the tile have been set.
                unsafe { totals.add(row * pitch + col).read() }.result(fold.kind)
            });
        }
    }

    /// The rows of a fold's results in the present tile, their length and their pitch.
    fn rows_of(&self, fold: &Fold) -> [usize; 3] {
        let geometry = self.geometry_of_fold(fold);
        let (rows, cols) = (self.piece(geometry.rows).len, self.piece(geometry.cols).len);
        if geometry.is_along() {
            [1, rows, 0]
        } else {
            [rows, cols, geometry.pieces[1].next_multiple_of(CHUNK)]
        }
    }

    fn totals(&self, fold: &Fold) -> *mut Total {
        let [rows, len, pitch] = self.rows_of(fold);
        self.scratch
            .region(self.plan.temps[self.temp_of(fold.result).index()].totals)
            .items((rows - 1) * pitch + len)
    }

    /// Calls `work` with the place among the runs of each result of the present tile, and its total.
    #[inline(always)]
    fn each_total(&self, fold: &Fold, mut work: impl FnMut(usize, *mut Total)) {
        let ([rows, len, pitch], totals) = (self.rows_of(fold), self.totals(fold));
        (0..rows).for_each(|row| {
            (row * pitch..row * pitch + len).for_each(|i| work(i, totals.wrapping_add(i)))
        });
    }

    /// As [`fold`](Self::fold), but it leaves the totals.
    pub(super) fn total(&mut self, step: usize, folds: &[Fold], holds_all: bool) {
        for fold in folds {
            // SAFETY: the total lies in the buffer.
            self.each_total(fold, |_, total| unsafe { total.write(Total::new(fold.kind)) });
        }
        let geometry = self.geometry_of_fold(&folds[0]);
        let most = |start: usize| {
            geometry.piece(geometry.list).min(if start.is_multiple_of(RUN) {
                SPAN - start % SPAN
            } else {
                RUN - start % RUN
            })
        };
        self.provide_whole_list(step);
        self.each_piece(geometry.list, most, |runner| {
            runner.note_piece(step, holds_all);
            runner.run_tile(step, true);
            folds.iter().for_each(|fold| runner.add_piece(fold));
        });
    }

    /// What the present tile left in a stream of a fold, with `count` runs for each result.
    #[inline]
    fn runs_of(&self, fold: &Fold, stream: StreamId, count: usize) -> Numbers {
        let ([rows, len, pitch], temp) = (self.rows_of(fold), self.temp_of(stream));
        let (runs, dtype) =
            (self.scratch.region(self.plan.temps[temp.index()].runs), self.dtype_of(temp));
        Numbers(runs.at(0, dtype.bytes_for(((rows - 1) * pitch + len) * count)), dtype)
    }

    fn add_piece(&self, fold: &Fold) {
        let (piece, kind) = (self.piece(self.geometry_of_fold(fold).list), fold.kind);
        let count = if kind == Reduction::Sum { piece.len.div_ceil(RUN) } else { 1 };
        let runs = |stream| self.runs_of(fold, stream, count);
        let (results, extremes) =
            (runs(fold.result), runs(StreamId(fold.result.0 + u8::from(kind.gives_position()))));
        // SAFETY: `total` has set the totals, and the tile function has written the runs.
        unsafe {
            if kind != Reduction::Sum {
                return self.each_total(fold, |i, total| {
                    (*total)
                        .extend(kind, Total([piece.start as f64 + results.get(i), extremes.get(i)]))
                });
            }
            if piece.start % SPAN == 0 && piece.start != 0 {
                self.each_total(fold, |_, total| *total = Total([(*total).result(kind), 0.0]));
            }
            self.each_total(fold, |i, total| {
                (*total).0[1] =
                    (0..count).fold((*total).0[1], |sum, run| sum + results.get(i * count + run))
            });
        }
    }

    /// The total of the one row of a piece, which [`total`](Self::total) must have left.
    pub(super) fn first_total(&self, fold: &Fold) -> Total {
        // SAFETY: the buffer has a total, which has been set.
        unsafe { self.totals(fold).read() }
    }

    /// Sets the results of the present tile, from the row and the column of each.
    #[inline(always)]
    pub(super) fn store_results(&self, fold: &Fold, result: impl Fn(usize, usize) -> f64) {
        let temp = self.temp_of(fold.result);
        let dtype = self.dtype_of(temp);
        self.each_row_of(temp, self.geometry_of_fold(fold), |row, at, len| {
            for col in 0..len {
                // SAFETY: the row lies in the temp.
                unsafe {
                    match dtype {
                        Dtype::F32 => at.cast::<f32>().add(col).write(result(row, col) as f32),
                        Dtype::I32 => at.cast::<i32>().add(col).write(result(row, col) as i32),
                        _ => at.cast::<f64>().add(col).write(result(row, col)),
                    }
                }
            }
        });
    }
}
