//! The product of two integer operands: an exact sum for each group, scaled and added in order.

mod microkernel;
mod slab;
mod values;

use super::Task;
use super::factor::Matrix;
use super::panel::{self, PANEL};
use super::tiling::{Arena, Tiling};
use microkernel::Job;
pub(super) use slab::count_segments;
use slab::{Cuts, LEAST_WIDTH, MAX_LEN, MAX_SEGMENTS, Slab};
use values::{Rows, STRIP};

/// The bytes of values that a few rows may take, so that they read packed panels in long runs.
const FEW_ROWS_BYTES: usize = 16 << 10;

pub(super) struct Workspace {
    cuts: Cuts,
    values: Rows,
    row_planes: (*mut f32, *mut i32),
    strip: *mut u8,
    ones: *mut u8,
    panel: panel::Buffers,
    column_sums: Sums,
    totals: *mut f64,
}

/// Where the sums of columns come from.
#[derive(Clone, Copy)]
enum Sums {
    Unneeded,
    Packed,
    Computed(*mut i32),
}

impl Workspace {
    pub(super) fn new(
        values: &Matrix<'_>,
        weights: &Matrix<'_>,
        tiling: &Tiling,
        arena: &mut Arena,
    ) -> Self {
        let (depth, group, step) =
            (values.depth, values.group.min(weights.group), panel::step(weights.dtype));
        let (rows, is_packed) = (tiling.rows, weights.packed.is_some());
        let mut width = LEAST_WIDTH.max(if is_packed { FEW_ROWS_BYTES / rows } else { 0 });
        if group % step == 0 || group == depth {
            width = width.min(depth);
        }
        let width = width.next_multiple_of(step);
        let segments = count_segments(depth, group)
            .min(width.div_ceil(group.min(MAX_LEN)) + 1)
            .min(if is_packed { MAX_SEGMENTS } else { MAX_SEGMENTS / 4 });
        let column_sums = if !values.has_zeros_but(-values::bias(values.dtype)) {
            Sums::Unneeded
        } else if is_packed && group == weights.group {
            Sums::Packed
        } else {
            Sums::Computed(arena.take(segments * PANEL))
        };
        Self {
            cuts: Cuts { depth, group, step, width, segments },
            values: Rows { bytes: arena.take(rows * width), sums: arena.take(rows * segments) },
            row_planes: arena.take_planes(values.plane_rows(segments), rows),
            strip: arena.take(if values::is_dense(values) { 0 } else { rows.min(STRIP) * width }),
            ones: arena.take(width),
            panel: panel::Buffers::new(weights, width, segments, arena),
            column_sums,
            totals: arena.take(if group > MAX_LEN { rows * tiling.pitch } else { 0 }),
        }
    }
}

/// Adds the scaled sum of each group to the task's results.
///
/// # Safety
/// The task must lie in its operands and fit the tiling, and the arena must hold a [`Workspace`].
pub(super) unsafe fn multiply(task: &Task<'_>, tiling: &Tiling, mut arena: Arena) {
    let &Task { backend, ref values, ref weights, rows, cols, .. } = task;
    let space = Workspace::new(values, weights, tiling, &mut arena);
    let (mut slab, bias) = (Slab::new(space.cuts), values::bias(values.dtype));
    while slab.advance() {
        // SAFETY: the slab lies in both operands, and the workspace was laid out for its cuts.
        unsafe {
            if !(task.repeats_values && slab.is_whole()) {
                values::lay_out(backend, values, rows, &slab, space.strip, space.values);
                if let Sums::Computed(_) = space.column_sums {
                    values::lay_out_ones(&slab, space.ones);
                }
            }
            let row_planes =
                values.planes(backend, 0..rows, slab.groups.clone(), bias, space.row_planes, rows);
            for col in (0..cols).step_by(PANEL) {
                let (own, along, groups) =
                    (col..cols.min(col + PANEL), slab.along.clone(), slab.groups.clone());
                let panel = weights.panel(backend, own, along, groups, space.panel);
                let column_sums = match space.column_sums {
                    Sums::Unneeded => None,
                    Sums::Packed => weights.packed.map(|packed| {
                        packed.sums.of(weights.panel_number(col)).add(slab.first * PANEL)
                    }),
                    Sums::Computed(sums) => {
                        microkernel::sum_columns(backend, &slab, space.ones, &panel, sums);
                        Some(sums)
                    }
                };
                let job = Job {
                    slab: &slab,
                    rows,
                    values: space.values,
                    row_planes,
                    panel,
                    column_sums: column_sums.map(<*mut i32>::cast_const),
                    results: task.results.add(col),
                    totals: space.totals.wrapping_add(col),
                    pitch: tiling.pitch,
                };
                microkernel::multiply(backend, &job);
            }
        }
    }
}

/// Writes the sums of a whole panel's columns: a row for each segment of the weights' own groups.
///
/// # Safety
/// The panel must hold all of `k`, and `to` a row for each segment.
#[cfg(feature = "alloc")]
pub(super) unsafe fn sum_panel(
    backend: crate::Backend,
    weights: &Matrix<'_>,
    whole: panel::Panel,
    to: *mut i32,
) {
    let (Matrix { depth, group, .. }, step) = (*weights, panel::step(weights.dtype));
    let mut slab =
        Slab::new(Cuts { depth, group, step, width: LEAST_WIDTH, segments: MAX_SEGMENTS });
    let mut ones = [0_u32; LEAST_WIDTH / 4];
    let ones = ones.as_mut_ptr().cast();
    while slab.advance() {
        // SAFETY: the slab lies in the panel, and its width fits `ones`.
        unsafe {
            let words = whole.words.add(slab.along.start / step * panel::STEP_BYTES);
            let panel = panel::Panel { words, planes: whole.planes.skip(slab.groups.start) };
            values::lay_out_ones(&slab, ones);
            microkernel::sum_columns(backend, &slab, ones, &panel, to.add(slab.first * PANEL));
        }
    }
}
