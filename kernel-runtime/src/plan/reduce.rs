//! The driver of kernels with reductions.
//!
//! It takes a batch of rows that fits the cache, and runs each stage over the batch, folding the
//! stage's temps into values for the later ones. So short rows are read from memory once. A long
//! row is read once for each stage, a piece at a time, and its groups can go to different threads.

use super::bind::{AXES, Binding};
use super::nest::{MAX_LOOPS, Nest, Role};
use super::scratch::{LINE, MAX_SCRATCH, Scratch, with_scratch};
use super::stager::{Piece, Stager};
use super::{Call, split};
use crate::pool::{parts_for, run_parts};
use crate::program::{FoldKind, MAX_FOLDS, Slot, Stage};
use crate::routines::fold::{MAX_GROUPS, Partial, Rows, SEGMENT, fold_f32, fold_f64, group_len};
use crate::simd::CHUNK;
use crate::tile::Cursor;
use crate::{Dtype, Error};
use arrayvec::ArrayVec;
use core::ops::Range;

/// The most elements in a piece, and in a batch of short rows.
const PIECE: usize = 4096;
const BATCH: usize = 4096;
const MAX_BATCH_ROWS: usize = 64;
/// The bytes of one value for a batch.
const VALUE_BYTES: usize = 8 * MAX_BATCH_ROWS;

/// Runs a kernel with reductions.
///
/// # Safety
/// As [`call`](super::call).
///
/// # Errors
/// If the call is bad.
pub unsafe fn run(call: &Call<'_>) -> Result<(), Error> {
    let (program, binding) = (call.program, &call.prepare()?);
    let kept = program.iterated & !program.reduced;
    let is_sum = |kind| matches!(kind, FoldKind::Sum | FoldKind::SumOfSquares);
    if call.operands[program.inputs..].iter().all(|output| output.layout.elements == 0) {
        return Ok(());
    }
    if binding.volume(program.reduced) == 0
        && !program.stages.iter().flat_map(|stage| stage.folds).all(|fold| is_sum(fold.kind))
    {
        let empty = call.operands.iter().position(|raw| raw.layout.elements == 0).unwrap_or(0);
        return Err(error!(Empty, "a maximum or a minimum needs at least one element")
            .of(&program.operands[empty].name));
    }
    let axes: ArrayVec<u8, AXES> =
        binding.members(kept).chain(binding.members(program.reduced)).collect();
    let mut nest = Nest::new();
    nest.build(call, binding, &axes)?;
    nest.inner = binding.members(kept).count();
    nest.split_blocks(&mut |nest| {
        choose_rows(nest);
        let parts = parts_for(call.pool, nest.row_len());
        // SAFETY: the call was checked, and `each_batch` writes only its nest's outputs.
        unsafe {
            if nest.volume(0..nest.inner) < parts {
                each_batch(call, binding, nest, parts);
            } else {
                split::in_parts(call, nest, nest.inner, &|part| each_batch(call, binding, part, 1));
            }
        }
    });
    Ok(())
}

fn choose_rows(nest: &mut Nest) {
    nest.simplify();
    if nest.inner == nest.lens.len() {
        nest.insert_axis(nest.inner, 1);
    }
    if nest.inner == 0 {
        nest.insert_axis(0, 1);
        nest.inner = 1;
    }
    if let Some(axis) = nest.crosswise_axis(nest.lens.len() - 1) {
        nest.move_axis(axis, nest.inner - 1);
    }
}

/// The size of a piece.
#[derive(Clone, Copy)]
struct Size {
    rows: usize,
    /// Whole segments, or the whole row in whole chunks.
    cols: usize,
}

impl Size {
    fn choose(call: &Call<'_>, nest: &Nest, most_rows: usize) -> Self {
        let mut capacity = PIECE;
        while (Self { rows: MAX_BATCH_ROWS, cols: capacity / MAX_BATCH_ROWS }).bytes(call, nest)
            > MAX_SCRATCH
        {
            capacity /= 2;
        }
        let (len, rows) = (
            nest.row_len().max(1).next_multiple_of(CHUNK),
            nest.lens[nest.inner - 1].min(most_rows),
        );
        let least_rows = if nest.crosswise_axis(nest.lens.len() - 1).is_some() {
            rows.min(capacity / SEGMENT)
        } else {
            1
        };
        let cols = if len * least_rows <= capacity {
            len
        } else {
            capacity / least_rows / SEGMENT * SEGMENT
        };
        Self { rows: (BATCH.min(capacity) / cols).clamp(least_rows, rows), cols }
    }

    fn bytes(self, call: &Call<'_>, nest: &Nest) -> usize {
        let temp = call.working_type().bytes_for(self.rows * self.cols) + LINE;
        let partials = 2 * (most_folds(call) * self.rows * size_of::<Partial>() + LINE);
        Stager::bytes_for(nest, self.rows * self.cols)
            + call.program.temps * temp
            + call.program.values * VALUE_BYTES
            + partials
    }
}

fn most_folds(call: &Call<'_>) -> usize {
    call.program.stages.iter().map(|stage| stage.folds.len()).max().unwrap_or(0)
}

/// One thread's buffers.
struct Worker<'a> {
    call: &'a Call<'a>,
    nest: &'a Nest,
    stager: Stager<'a>,
    size: Size,
    temps: [*mut u8; MAX_FOLDS],
    values: *mut u8,
    /// For each fold, a partial for each row.
    partials: &'a mut [Partial],
}

/// Calls `work` with a worker, and with room for as many partials again.
fn with_worker(
    call: &Call<'_>,
    binding: &Binding,
    nest: &Nest,
    size: Size,
    work: &mut dyn FnMut(&mut Worker<'_>, &mut [Partial]),
) {
    with_scratch(size.bytes(call, nest), &mut |mut scratch: Scratch| {
        let mut temps = [core::ptr::null_mut(); MAX_FOLDS];
        temps[..call.program.temps]
            .fill_with(|| scratch.take(call.working_type().bytes_for(size.rows * size.cols)));
        let values = scratch.take_zeroed(call.program.values * VALUE_BYTES);
        let count = most_folds(call) * size.rows;
        // SAFETY: the memory is aligned, zeroed and taken for this alone, and outlives `work`.
        let [partials, totals] = [(); 2].map(|()| unsafe {
            core::slice::from_raw_parts_mut(
                scratch.take_zeroed(count * size_of::<Partial>()).cast(),
                count,
            )
        });
        let stager = Stager::new(call, binding, nest, scratch, size.rows * size.cols);
        work(&mut Worker { call, nest, stager, size, temps, values, partials }, totals);
    });
}

/// Runs the whole nest, with each row split into `parts`.
unsafe fn each_batch(call: &Call<'_>, binding: &Binding, nest: &Nest, parts: usize) {
    let size = Size::choose(call, nest, if parts > 1 { 1 } else { MAX_BATCH_ROWS });
    let (row, len) = (nest.inner - 1, nest.row_len());
    with_worker(call, binding, nest, size, &mut |worker, totals| {
        nest.each_position(row, |mut at| {
            for first in (0..nest.lens[row]).step_by(size.rows) {
                at[row] = first;
                let rows = size.rows.min(nest.lens[row] - first);
                for (index, stage) in call.program.stages.iter().enumerate() {
                    let totals = &mut totals[..stage.folds.len() * rows];
                    // SAFETY: the batch lies in the nest, and earlier stages have set their values.
                    unsafe {
                        if stage.over_rows {
                            worker.run_stage(
                                index,
                                &Piece { at, rows, col: 0, cols: 1, is_flat: true },
                            );
                            continue;
                        }
                        if parts > 1 && (!stage.folds.is_empty() || groups_part_bytes(nest, &at)) {
                            sweep_in_parts(worker, binding, index, &at, parts, totals);
                        } else {
                            worker.sweep(index, &at, rows, 0..len.min(group_len(len)), totals);
                            for start in (0..len).step_by(group_len(len)).skip(1) {
                                let group = core::mem::take(&mut worker.partials);
                                worker.sweep(
                                    index,
                                    &at,
                                    rows,
                                    start..len.min(start + group_len(len)),
                                    &mut group[..totals.len()],
                                );
                                extend(stage, totals, group);
                                worker.partials = group;
                            }
                        }
                        worker.set_values(stage, rows, totals);
                    }
                }
            }
        });
    });
}

fn extend(stage: &Stage, totals: &mut [Partial], next: &[Partial]) {
    let rows = totals.len() / stage.folds.len().max(1);
    for (i, (total, next)) in totals.iter_mut().zip(next).enumerate() {
        total.extend(stage.folds[i / rows].kind, *next);
    }
}

/// Whether different groups of the row write to different bytes.
fn groups_part_bytes(nest: &Nest, at: &[usize; MAX_LOOPS]) -> bool {
    let mut nibbles = nest.walks.iter().filter(|walk| {
        walk.role == Role::Output && walk.dtype.bits() == 4 && walk.step(nest) != Some(0)
    });
    nibbles.all(|walk| {
        walk.step(nest) == Some(1)
            && (0..nest.inner).fold(walk.offset, |offset, axis| offset + walk.reach(axis, at[axis]))
                % 2
                == 0
    })
}

/// Runs a stage over one row, with its groups shared out among threads.
#[inline(never)]
unsafe fn sweep_in_parts(
    owner: &Worker<'_>,
    binding: &Binding,
    index: usize,
    at: &[usize; MAX_LOOPS],
    parts: usize,
    totals: &mut [Partial],
) {
    let (call, nest, size, values) = (owner.call, owner.nest, owner.size, owner.values);
    let (len, folds) = (nest.row_len(), totals.len());
    let groups = len.div_ceil(group_len(len));
    let mut results = [[Partial([0.0; 2]); MAX_FOLDS]; MAX_GROUPS];
    let shared = results.as_mut_ptr();
    // SAFETY: each group has a result and output bytes of its own. The values are only read.
    unsafe {
        run_parts(call.pool, parts, &|part| {
            with_worker(call, binding, nest, size, &mut |worker, _| {
                worker.values = values;
                for group in groups * part / parts..groups * (part + 1) / parts {
                    let (start, result) = (group * group_len(len), &mut *shared.add(group));
                    worker.sweep(
                        index,
                        at,
                        1,
                        start..len.min(start + group_len(len)),
                        &mut result[..folds],
                    );
                }
            });
        });
    }
    totals.copy_from_slice(&results[0][..folds]);
    results[1..groups].iter().for_each(|next| extend(&call.program.stages[index], totals, next));
}

impl Worker<'_> {
    /// Runs a stage over one group of some rows, and sets `partials` to its folds.
    unsafe fn sweep(
        &mut self,
        index: usize,
        at: &[usize; MAX_LOOPS],
        rows: usize,
        cols: Range<usize>,
        partials: &mut [Partial],
    ) {
        let (call, stage) = (self.call, &self.call.program.stages[index]);
        for (fold, partials) in stage.folds.iter().zip(partials.chunks_mut(rows)) {
            partials.fill(Partial::new(fold.kind));
        }
        let is_plain_work = |stream: u8| {
            let raw = call.operand_in(Slot::Stream(stream)).map(|raw| raw.storage());
            raw == Some(call.working_type().into())
                && self
                    .nest
                    .walks
                    .iter()
                    .any(|walk| walk.stream == stream && walk.step(self.nest) != Some(0))
        };
        let bypass = stage.bypass.filter(|&(stream, _)| is_plain_work(stream));
        let temps_are_kept = self.nest.row_len() <= self.size.cols;
        let fold_rows = if call.code.wide { fold_f64 } else { fold_f32 };
        for col in cols.clone().step_by(self.size.cols) {
            let piece = Piece {
                at: *at,
                rows,
                col,
                cols: self.size.cols.min(cols.end - col),
                is_flat: false,
            };
            // SAFETY: the piece lies in the nest. A fold reads what was just staged or computed.
            unsafe {
                for earlier in
                    (0..index).filter(|earlier| !temps_are_kept && stage.needs >> earlier & 1 == 1)
                {
                    self.run_stage(earlier, &piece);
                }
                let direct =
                    bypass.map(|(stream, kind)| (self.stager.port(stream, &piece).data, kind));
                if direct.is_none() {
                    self.run_stage(index, &piece);
                }
                for (fold, partials) in stage.folds.iter().zip(partials.chunks_mut(rows)) {
                    let (source, kind) = direct.unwrap_or((self.temp(fold.temp), fold.kind));
                    fold_rows(
                        call.backend,
                        kind,
                        &Rows { at: source.at, pitch: source.row, first: col, len: piece.cols },
                        partials,
                    );
                }
            }
        }
    }

    fn temp(&self, temp: u8) -> Cursor {
        let bytes = |elements| self.call.working_type().bytes_for(elements) as isize;
        Cursor {
            at: self.temps[usize::from(temp)],
            row: bytes(self.size.cols),
            chunk: bytes(CHUNK),
        }
    }

    fn value_dtype(&self, value: u8) -> Dtype {
        let mut folds = self.call.program.stages.iter().flat_map(|stage| stage.folds);
        let is_index = folds.any(|fold| {
            fold.value == value && matches!(fold.kind, FoldKind::Argmin | FoldKind::Argmax)
        });
        if is_index { Dtype::I32 } else { self.call.working_type() }
    }

    fn value(&self, value: u8) -> Cursor {
        let size = self.value_dtype(value).bytes_for(1) as isize;
        Cursor {
            at: self.values.wrapping_add(usize::from(value) * VALUE_BYTES),
            row: size,
            chunk: size * CHUNK as isize,
        }
    }

    unsafe fn run_stage(&mut self, index: usize, piece: &Piece) {
        let mut cursors = [Cursor::fixed(self.values); 3 * MAX_FOLDS];
        let place = |slot| match slot {
            Slot::Temp(temp) => usize::from(temp),
            Slot::Value(value) => MAX_FOLDS + usize::from(value),
            _ => 0,
        };
        for &slot in self.call.program.stages[index].ports {
            match slot {
                Slot::Temp(temp) => cursors[place(slot)] = self.temp(temp),
                Slot::Value(value) => cursors[place(slot)] = self.value(value),
                _ => {}
            }
        }
        // SAFETY: temps hold a piece, and values a whole number of chunks of rows.
        unsafe { self.stager.run(index, piece, &|slot| cursors[place(slot)]) }
    }

    unsafe fn set_values(&self, stage: &Stage, rows: usize, totals: &[Partial]) {
        let is_empty = self.nest.row_len() == 0;
        for (fold, totals) in stage.folds.iter().zip(totals.chunks(rows)) {
            let sources: &[usize] = match fold.kind {
                FoldKind::Extremes => &[0, 1],
                FoldKind::Argmin | FoldKind::Argmax => &[1],
                FoldKind::Sum | FoldKind::SumOfSquares => &[0],
            };
            for (value, &source) in (fold.value..).zip(sources) {
                let (at, dtype) = (self.value(value).at, self.value_dtype(value));
                for (row, total) in totals.iter().enumerate() {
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
