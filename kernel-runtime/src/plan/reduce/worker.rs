//! One thread's buffers, and how it runs a stage and its folds over a batch of rows.

use super::size::{Size, VALUE_BYTES};
use crate::Dtype;
use crate::plan::Call;
use crate::plan::bind::Binding;
use crate::plan::nest::Nest;
use crate::plan::piece::{Piece, runs};
use crate::plan::scratch::with_scratch;
use crate::plan::stager::Stager;
use crate::program::{FoldKind, Slot, Stage};
use crate::routines::fold::{Partial, Rows, fold_f32, fold_f64, group_len};
use crate::simd::CHUNK;
use crate::tile::Cursor;

pub(super) struct Worker<'a> {
    pub(super) call: &'a Call<'a>,
    pub(super) nest: &'a Nest,
    pub(super) stager: Stager<'a>,
    pub(super) size: Size,
    results: Results,
    /// For each fold, a partial for each row.
    partials: &'a mut [Partial],
}

/// Where stages leave temps, and folds leave values.
#[derive(Clone, Copy)]
struct Results {
    temps: Cursor,
    temp_bytes: usize,
    values: *mut u8,
    working_type: Dtype,
    /// A bit for each value that is a position.
    positions: u32,
}

impl Results {
    fn temp(&self, temp: u8) -> Cursor {
        Cursor { at: self.temps.at.wrapping_add(usize::from(temp) * self.temp_bytes), ..self.temps }
    }

    fn value_dtype(&self, value: u8) -> Dtype {
        if self.positions >> value & 1 == 1 { Dtype::I32 } else { self.working_type }
    }

    fn value(&self, value: u8) -> Cursor {
        let size = self.value_dtype(value).bytes_for(1) as isize;
        let at = self.values.wrapping_add(usize::from(value) * VALUE_BYTES);
        Cursor { at, row: size, chunk: size * CHUNK as isize }
    }
}

/// Calls `work` with a worker, and with room for as many partials again.
pub(super) fn with_worker(
    call: &Call<'_>,
    binding: &Binding,
    nest: &Nest,
    size: Size,
    work: &mut dyn FnMut(&mut Worker<'_>, &mut [Partial]),
) {
    let (program, working_type) = (call.program, call.working_type());
    let bytes = |elements| working_type.bytes_for(elements);
    let folds = program.stages.iter().flat_map(|stage| stage.folds);
    let positions = folds
        .filter(|fold| matches!(fold.kind, FoldKind::Argmin | FoldKind::Argmax))
        .fold(0, |set, fold| set | 1 << fold.value);
    with_scratch(size.bytes(call, nest), &mut |mut scratch| {
        let temps = Cursor {
            at: scratch.take(program.temps * bytes(size.temp)),
            row: bytes(size.cols) as isize,
            chunk: bytes(CHUNK) as isize,
        };
        let values = scratch.array(program.values * VALUE_BYTES, |_, _| 0).as_mut_ptr();
        let results =
            Results { temps, temp_bytes: bytes(size.temp), values, working_type, positions };
        let [partials, totals] =
            [(); 2].map(|()| scratch.array(size.partials(call), |_, _| Partial([0.0; 2])));
        let mut stager = Stager::new(call, binding, nest, scratch, size.staged);
        stager.connect(|slot| match slot {
            Slot::Temp(temp) => Some(results.temp(temp)),
            Slot::Value(value) => Some(results.value(value)),
            _ => None,
        });
        work(&mut Worker { call, nest, stager, size, results, partials }, totals);
    });
}

/// Extends the totals of a stage's folds with the partials of the next group.
pub(super) fn extend(stage: &Stage, totals: &mut [Partial], next: &[Partial]) {
    let rows = totals.len() / stage.folds.len().max(1);
    for (i, (total, next)) in totals.iter_mut().zip(next).enumerate() {
        total.extend(stage.folds[i / rows].kind, *next);
    }
}

impl Worker<'_> {
    /// Runs a stage over whole rows, and sets `totals` to its folds.
    ///
    /// # Safety
    /// The batch must lie in the nest, and have no more rows than the size allows.
    #[inline]
    pub(super) unsafe fn sweep_groups(
        &mut self,
        index: usize,
        batch: &Piece<'_>,
        totals: &mut [Partial],
    ) {
        let (group, partials) = (group_len(batch.cols), core::mem::take(&mut self.partials));
        let first = batch.cols.min(group);
        // SAFETY: the groups lie in the batch.
        unsafe {
            self.sweep(index, &Piece { cols: first, ..*batch }, totals);
            for (col, cols) in runs(first..batch.cols, group) {
                self.sweep(index, &Piece { col, cols, ..*batch }, &mut partials[..totals.len()]);
                extend(&self.call.program.stages[index], totals, partials);
            }
        }
        self.partials = partials;
    }

    /// Runs a stage over one group of some rows, and sets `partials` to its folds.
    ///
    /// # Safety
    /// As [`sweep_groups`](Self::sweep_groups).
    pub(super) unsafe fn sweep(
        &mut self,
        index: usize,
        group: &Piece<'_>,
        partials: &mut [Partial],
    ) {
        let (call, stage, rows) = (self.call, &self.call.program.stages[index], group.rows);
        for (i, fold) in stage.folds.iter().enumerate() {
            partials[i * rows..][..rows].fill(Partial::new(fold.kind));
        }
        let bypass = stage.bypass.filter(|_| self.size.bypassed >> index & 1 == 1);
        let reruns = if self.nest.row_len() <= self.size.cols { 0 } else { stage.needs };
        let fold_rows = if call.code.wide { fold_f64 } else { fold_f32 };
        for (col, cols) in runs(group.col..group.col + group.cols, self.size.cols) {
            let piece = Piece { col, cols, ..*group };
            // SAFETY: the piece lies in the nest. A fold reads what was just staged or computed.
            unsafe {
                for earlier in (0..index).filter(|earlier| reruns >> earlier & 1 == 1) {
                    self.stager.run(earlier, &piece);
                }
                if bypass.is_none() {
                    self.stager.run(index, &piece);
                }
                for (i, fold) in stage.folds.iter().enumerate() {
                    let (source, kind) = match bypass {
                        Some((stream, kind)) => (self.stager.elements(stream, &piece), kind),
                        None => (self.results.temp(fold.temp), fold.kind),
                    };
                    let source = Rows { at: source.at, pitch: source.row, first: col, len: cols };
                    fold_rows(call.backend, kind, &source, &mut partials[i * rows..][..rows]);
                }
            }
        }
    }

    /// Takes the values of another worker of the same call.
    pub(super) fn copy_values(&mut self, other: &Worker<'_>) {
        let bytes = self.call.program.values.min(other.call.program.values) * VALUE_BYTES;
        // SAFETY: each worker has that many bytes of values to itself.
        unsafe { self.results.values.copy_from_nonoverlapping(other.results.values, bytes) }
    }

    /// Makes the totals of a stage's folds the values that later stages read.
    #[inline]
    pub(super) fn set_values(&mut self, stage: &Stage, rows: usize, totals: &[Partial]) {
        assert!(rows <= self.size.rows, "the batch has too many rows");
        let is_empty = self.nest.row_len() == 0;
        for (i, fold) in stage.folds.iter().enumerate() {
            let sources = match fold.kind {
                FoldKind::Extremes => 0..2,
                FoldKind::Argmin | FoldKind::Argmax => 1..2,
                FoldKind::Sum | FoldKind::SumOfSquares => 0..1,
            };
            for (value, source) in (fold.value..).zip(sources) {
                let (at, dtype) = (self.results.value(value).at, self.results.value_dtype(value));
                for (row, total) in totals[i * rows..][..rows].iter().enumerate() {
                    let number = if is_empty { 0.0 } else { total.0[source] };
                    // SAFETY: a value has an aligned place for each row of a batch.
                    unsafe {
                        match dtype {
                            Dtype::I32 => at.cast::<i32>().add(row).write(number as i32),
                            Dtype::F32 => at.cast::<f32>().add(row).write(number as f32),
                            _ => at.cast::<f64>().add(row).write(number),
                        }
                    }
                }
            }
        }
    }
}
