//! The product of a float operand and any other: fused multiply-adds of `f32`, in the order of `k`.
//!
//! Each result has a lane of its own from start to end, so no way of tiling changes a bit.

mod microkernel;

use super::factor::{Matrix, Planes};
use super::panel::{self, PANEL};
use super::tiling::{Arena, Tiling};
use super::{Task, fill};
use crate::routines::{copy::Grid, widen};
use crate::simd::Simd;
use crate::{Backend, Dtype};
use core::ops::Range;
use microkernel::{Narrow, Rows};

/// The positions along `k` that are multiplied at a time. Their panel stays in the first-level cache.
const STRETCH: usize = 128;
/// The same for a lone row, which reads each weight once and prefers long runs.
const LONE_STRETCH: usize = 2048;

pub(super) struct Workspace {
    stretch: usize,
    values: *mut f32,
    row_planes: (*mut f32, *mut i32),
    codes: panel::Buffers,
    panel: *mut f32,
}

/// Whether the microkernel can read the values where they lie.
fn is_direct(values: &Matrix<'_>) -> bool {
    values.dtype == Dtype::F32 && values.codes.col == 1
}

impl Workspace {
    pub(super) fn new(
        values: &Matrix<'_>,
        weights: &Matrix<'_>,
        tiling: &Tiling,
        arena: &mut Arena,
    ) -> Self {
        let (rows, is_packed) = (tiling.rows, weights.packed.is_some());
        let is_lone = rows == 1 && is_packed;
        let stretch = values.depth.min(if is_lone { LONE_STRETCH } else { STRETCH });
        let groups = |matrix: &Matrix<'_>| stretch.div_ceil(matrix.group) + 1;
        let needs_panel = !(is_lone || is_packed && weights.dtype == Dtype::F32);
        Self {
            stretch,
            values: arena.take(if is_direct(values) { 0 } else { rows * stretch }),
            row_planes: arena.take_planes(values.plane_rows(groups(values)), rows),
            codes: panel::Buffers::new(weights, stretch, groups(weights), arena),
            panel: arena.take(if needs_panel { stretch * PANEL } else { 0 }),
        }
    }
}

/// Adds every product to the task's results.
///
/// # Safety
/// The task must lie in its operands and fit the tiling, and the arena must hold a [`Workspace`].
pub(super) unsafe fn multiply(task: &Task<'_>, tiling: &Tiling, mut arena: Arena) {
    let &Task { backend, ref values, ref weights, cols, .. } = task;
    let space = Workspace::new(values, weights, tiling, &mut arena);
    for start in (0..values.depth).step_by(space.stretch) {
        let along = start..values.depth.min(start + space.stretch);
        // SAFETY: the stretch lies in both operands, and the workspace was laid out for it.
        unsafe {
            let (first, step) = load_values(task, &along, &space);
            for col in (0..cols).step_by(PANEL) {
                let rows = Rows {
                    count: task.rows,
                    depth: along.len(),
                    values: first,
                    step,
                    results: task.results.add(col),
                    pitch: tiling.pitch,
                };
                multiply_panel(backend, &rows, weights, col..cols.min(col + PANEL), &along, &space);
            }
        }
    }
}

unsafe fn multiply_panel(
    backend: Backend,
    rows: &Rows,
    weights: &Matrix<'_>,
    cols: Range<usize>,
    along: &Range<usize>,
    space: &Workspace,
) {
    let (dtype, group) = (weights.dtype, weights.group);
    // SAFETY: the caller vouches for the columns and the stretch, which fit the workspace.
    unsafe {
        let narrow = if weights.is_integer() {
            let groups = along.start / group..along.end.div_ceil(group);
            let panel = weights.panel(backend, cols, along.clone(), groups, space.codes);
            Narrow::Codes { panel, bits: dtype.bits() as u32, group, lead: along.start % group }
        } else if let Some(packed) = weights.packed {
            let panel = packed.codes(weights.panel_number(cols.start));
            let first = panel.add(dtype.bytes_for(along.start * PANEL));
            match dtype {
                Dtype::F16 => Narrow::F16(first),
                Dtype::Bf16 => Narrow::Bf16(first),
                _ => return microkernel::multiply(backend, rows, first.cast()),
            }
        } else {
            if cols.len() < PANEL {
                fill(space.panel, along.len() * PANEL, 0.0);
            }
            let from = weights.codes.from(cols.start, along.start).transposed();
            widen::gather(
                backend,
                dtype,
                from,
                Grid::rows(space.panel, PANEL),
                along.len(),
                cols.len(),
            );
            return microkernel::multiply(backend, rows, space.panel);
        };
        if rows.count == 1 {
            microkernel::multiply_lone_row(backend, rows, &narrow);
        } else {
            microkernel::expand(backend, &narrow, along.len(), space.panel);
            microkernel::multiply(backend, rows, space.panel);
        }
    }
}

/// A stretch of the task's values as `f32`: the first, and the elements from row to row.
unsafe fn load_values(
    task: &Task<'_>,
    along: &Range<usize>,
    space: &Workspace,
) -> (*const f32, isize) {
    let &Task { backend, ref values, rows, .. } = task;
    let (from, len) = (values.codes.from(0, along.start), along.len());
    if is_direct(values) {
        return (from.base.cast::<f32>().wrapping_offset(from.offset), from.row);
    }
    if !(task.repeats_values && len == values.depth) {
        // SAFETY: the caller vouches for the stretch, which fits the workspace.
        unsafe {
            widen::gather(backend, values.dtype, from, Grid::rows(space.values, len), rows, len);
            if values.is_integer() {
                let groups = along.start / values.group..along.end.div_ceil(values.group);
                let planes = values.planes(backend, 0..rows, groups, 0, space.row_planes, rows);
                dequantize(backend, space.values, rows, along, values.group, &planes);
            }
        }
    }
    (space.values, len as isize)
}

dispatch!(unsafe fn dequantize(values: *mut f32, rows: usize, along: &Range<usize>, group: usize, planes: &Planes) = dequantize_with[];);

/// Replaces dense rows of `i32` codes with the numbers that they stand for.
#[inline(always)]
unsafe fn dequantize_with<S: Simd>(
    _: S,
    values: *mut f32,
    rows: usize,
    along: &Range<usize>,
    group: usize,
    planes: &Planes,
) {
    let (len, mut planes) = (along.len(), *planes);
    let mut run = 0..len.min(group - along.start % group);
    while !run.is_empty() {
        for row in 0..rows {
            // SAFETY: the caller vouches for the rows, and for the parameters of their groups.
            unsafe {
                let (scale, zero) = (*planes.scales.add(row), *planes.zeros.add(row));
                for place in run.clone() {
                    let at = values.add(row * len + place);
                    *at = (*at.cast::<i32>() - zero) as f32 * scale;
                }
            }
        }
        (run, planes) = (run.end..len.min(run.end + group), planes.skip(1));
    }
}
