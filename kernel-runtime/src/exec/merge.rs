//! Adds up the results of a fold whose list takes several runs or pieces, in the order of
//! [`order`](crate::tile::order).

use super::runner::Runner;
use crate::plan::feed::TempPlace;
use crate::read::nest::LoopId;
use crate::simd::CHUNK;
use crate::tile::order::{RUN, SPAN};
use crate::words::Dtype;
use crate::words::program::{Fold, Reduction, Source, Step, StreamId};

/// A fold of the first part of a list. It holds the sums of the spans that have ended and of the
/// present one, or else the extreme's position and the extreme.
#[derive(Clone, Copy)]
pub(super) struct Total([f64; 2]);

/// Whether `later` takes the place of `earlier` as a maximum.
fn exceeds(later: f64, earlier: f64) -> bool {
    !earlier.is_nan() && (later.is_nan() || later.total_cmp(&earlier).is_gt())
}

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

/// A plane of a temp.
#[derive(Clone, Copy)]
struct Numbers(*mut u8, Dtype);

impl Numbers {
    /// # Safety
    /// The plane must have the element, and it must have been written.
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

impl Runner<'_> {
    fn place(&self, stream: StreamId) -> (&TempPlace, Dtype) {
        let Source::Temp(temp) = self.program.streams[stream].source else {
            unreachable!("a fold writes temps")
        };
        (
            &self.plan.temps[temp.index()],
            self.plan.feeds[self.plan.feeds_of(stream).start].walk.dtype,
        )
    }

    /// Whether some row of the piece has a use for a fold.
    pub(super) fn is_wanted(&mut self, step: &Step) -> bool {
        let Some((temp, set)) = step.guard else { return true };
        self.provide(set.0);
        let (place, dtype) = (&self.plan.temps[temp.index()], self.call.request.working_type);
        let [rows, _, cols] = place.pitches.map(|(id, pitch)| self.piece(id).pitch(pitch));
        (0..rows.len).any(|row| {
            let bytes = dtype.bytes_for(cols.len);
            let first =
                self.scratch.region(place.region).at(dtype.bytes_for(row * rows.pitch), bytes);
            // SAFETY: the step that was just provided has written these.
            unsafe { core::slice::from_raw_parts(first, bytes) }
                .iter()
                .fold(0, |any, byte| any | byte)
                != 0
        })
    }

    /// Gives a fold that is not wanted results of 0.
    pub(super) fn clear(&self, fold: &Fold) {
        let (place, dtype) = self.place(fold.result);
        let bytes = place.plane.map_or(place.region.bytes as usize, |plane| dtype.bytes_for(plane));
        self.scratch.region(place.region).fill(bytes, 0_u8);
    }

    pub(super) fn is_merged(&self, fold: &Fold) -> bool {
        self.place(fold.result).0.plane.is_some()
    }

    /// The results, or with `runs` those of that many runs of a piece, which follow.
    fn plane(&self, stream: StreamId, runs: usize) -> Numbers {
        let (place, dtype) = self.place(stream);
        let bytes = dtype.bytes_for(place.plane.unwrap_or(0));
        Numbers(
            self.scratch.region(place.region).at(runs.min(1) * bytes, runs.max(1) * bytes),
            dtype,
        )
    }

    /// Calls `work` with the offset of each row of a fold's results for this piece, and its totals.
    #[inline(always)]
    fn each_row(&self, fold: &Fold, mut work: impl FnMut(usize, *mut Total, usize)) {
        let place = self.place(fold.result).0;
        let [(rows, pitch), _, (cols, _)] =
            place.pitches.map(|(id, pitch)| (self.piece(id), pitch));
        let is_along = place.pitches[2].1 == 0;
        let (rows, len) =
            if is_along { (1, rows.len) } else { (rows.len, cols.len.next_multiple_of(CHUNK)) };
        let totals = self.scratch.region(place.totals).items::<Total>((rows - 1) * pitch + len);
        (0..rows).for_each(|row| work(row * pitch, totals.wrapping_add(row * pitch), len));
    }

    /// Runs a fold over a range of its list, which must start a span, and leaves its totals.
    pub(super) fn total(&mut self, step: usize, folds: &[Fold], range: (usize, usize)) {
        for fold in folds {
            self.each_row(fold, |_, totals, len| {
                // SAFETY: the row lies in the buffer.
                (0..len).for_each(|i| unsafe { totals.add(i).write(Total::new(fold.kind)) })
            });
        }
        let list = self.list_of(&self.program.steps[step]);
        self.each_piece(list, range, |runner| {
            runner.run_piece(step);
            folds.iter().for_each(|fold| runner.add_piece(fold, list));
        });
    }

    fn add_piece(&self, fold: &Fold, list: LoopId) {
        let (piece, kind) = (self.piece(list), fold.kind);
        debug_assert!(piece.start % SPAN + piece.len <= SPAN);
        self.each_row(fold, |first, totals, len| {
            // SAFETY: `total` has set the row's totals, and the tile function has written its planes.
            unsafe {
                let totals = core::slice::from_raw_parts_mut(totals, len);
                if kind != Reduction::Sum {
                    let (results, extremes) = (
                        self.plane(fold.result, 1),
                        self.plane(StreamId(fold.result.0 + u8::from(kind.gives_position())), 1),
                    );
                    for (i, total) in (first..).zip(totals) {
                        total.extend(
                            kind,
                            Total([piece.start as f64 + results.get(i), extremes.get(i)]),
                        );
                    }
                    return;
                }
                let runs = piece.len.div_ceil(RUN);
                let sums = self.plane(fold.result, runs);
                if piece.start % SPAN == 0 && piece.start != 0 {
                    totals.iter_mut().for_each(|total| *total = Total([total.result(kind), 0.0]));
                }
                for (i, total) in (first..).zip(totals) {
                    total.0[1] =
                        (0..runs).fold(total.0[1], |sum, run| sum + sums.get(i * runs + run));
                }
            }
        });
    }

    /// The total of the one row of a piece, which [`total`](Self::total) must have left.
    pub(super) fn first_total(&self, fold: &Fold) -> Total {
        // SAFETY: the buffer has a total, which has been set.
        unsafe { self.scratch.region(self.place(fold.result).0.totals).items::<Total>(1).read() }
    }

    /// Makes the totals that [`total`](Self::total) left the results that later steps read.
    pub(super) fn store_totals(&self, fold: &Fold) {
        // SAFETY: the row's totals have been set.
        self.store_results(fold, |totals, i| unsafe { totals.add(i).read() }.result(fold.kind));
    }

    #[inline(always)]
    pub(super) fn store_results(&self, fold: &Fold, result: impl Fn(*mut Total, usize) -> f64) {
        let Numbers(at, dtype) = self.plane(fold.result, 0);
        self.each_row(fold, |first, totals, len| {
            for i in 0..len {
                // SAFETY: the plane has as many elements as there are totals.
                unsafe {
                    match dtype {
                        Dtype::F32 => {
                            at.cast::<f32>().add(first + i).write(result(totals, i) as f32)
                        }
                        Dtype::I32 => {
                            at.cast::<i32>().add(first + i).write(result(totals, i) as i32)
                        }
                        _ => at.cast::<f64>().add(first + i).write(result(totals, i)),
                    }
                }
            }
        });
    }
}
