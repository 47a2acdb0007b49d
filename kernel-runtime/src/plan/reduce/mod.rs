//! The driver of kernels with reductions.
//!
//! It takes a batch of rows that fits the cache, and runs each stage over the batch, folding the
//! stage's temps into values for the later ones. So short rows are read from memory once. A long
//! row is read once for each stage, a piece at a time, and its groups can go to different threads.

mod size;
mod worker;

use super::bind::{AXES, Binding};
use super::nest::{Nest, Position, Role};
use super::piece::{Piece, runs};
use super::{Call, split};
use crate::Error;
use crate::pool::{parts_for, run_parts};
use crate::program::{FoldKind, MAX_FOLDS};
use crate::routines::fold::{MAX_GROUPS, Partial, group_len};
use arrayvec::ArrayVec;
use size::{MAX_BATCH_ROWS, Size};
use worker::{Worker, extend, with_worker};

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

/// Runs the whole nest, with each row split into `parts`.
unsafe fn each_batch(call: &Call<'_>, binding: &Binding, nest: &Nest, parts: usize) {
    let size = if parts > 1 { Size::OF_OWNER } else { Size::choose(call, nest, MAX_BATCH_ROWS) };
    let (row_axis, cols) = (nest.inner - 1, nest.row_len());
    with_worker(call, binding, nest, size, &mut |worker, totals| {
        nest.each_position(row_axis, |outer| {
            for (row, rows) in runs(0..nest.lens[row_axis], size.rows) {
                let batch = Piece { outer, row, rows, col: 0, cols, is_flat: false };
                for (index, stage) in call.program.stages.iter().enumerate() {
                    let totals = &mut totals[..stage.folds.len() * rows];
                    // SAFETY: the batch lies in the nest, and earlier stages have set their values.
                    unsafe {
                        if stage.over_rows {
                            worker.stager.run(index, &Piece { cols: 1, is_flat: true, ..batch });
                        } else if parts > 1 {
                            let can_share =
                                !totals.is_empty() || groups_part_bytes(nest, outer, row);
                            let parts = if can_share { parts } else { 1 };
                            sweep_in_parts(worker, binding, index, &batch, parts, totals);
                        } else {
                            worker.sweep_groups(index, &batch, totals);
                        }
                    }
                    worker.set_values(stage, rows, totals);
                }
            }
        });
    });
}

/// Whether different groups of a row write to different bytes.
fn groups_part_bytes(nest: &Nest, outer: &Position, row: usize) -> bool {
    let mut nibbles = nest.walks.iter().filter(|walk| {
        walk.role == Role::Output && walk.dtype.bits() == 4 && walk.step(nest) != Some(0)
    });
    nibbles.all(|walk| {
        walk.step(nest) == Some(1)
            && (walk.origin(nest, outer) + walk.reach(nest.inner - 1, row)) % 2 == 0
    })
}

/// Runs a stage over one row, with its groups shared out among threads.
#[inline(never)]
unsafe fn sweep_in_parts(
    owner: &Worker<'_>,
    binding: &Binding,
    index: usize,
    row: &Piece<'_>,
    parts: usize,
    totals: &mut [Partial],
) {
    let Worker { call, nest, .. } = *owner;
    let size = Size::choose(call, nest, 1);
    assert!(row.cols > size.cols, "a row of one piece would read temps that another worker holds");
    let (group, folds) = (group_len(row.cols), totals.len());
    let groups = row.cols.div_ceil(group);
    let mut results = [[Partial([0.0; 2]); MAX_FOLDS]; MAX_GROUPS];
    let shared = results.as_mut_ptr();
    // SAFETY: each group has a result and output bytes of its own. The owner is only read.
    unsafe {
        run_parts(call.pool, parts, &|part| {
            with_worker(call, binding, nest, size, &mut |worker, _| {
                worker.copy_values(owner);
                for i in groups * part / parts..groups * (part + 1) / parts {
                    let own =
                        Piece { col: i * group, cols: group.min(row.cols - i * group), ..*row };
                    worker.sweep(index, &own, &mut (&mut *shared.add(i))[..folds]);
                }
            });
        });
    }
    totals.copy_from_slice(&results[0][..folds]);
    results[1..groups].iter().for_each(|next| extend(&call.program.stages[index], totals, next));
}
