//! The product of a float operand and any other: fused multiply-adds of `f32`, in order.

use super::decode::Narrow;
use super::microkernel::{Groups, Job};
use super::panel::{self, PANEL, Panels, ROW_BYTES, Shared};
use super::side::{Plane, SideLayout, StagedRanges};
use super::{Buffers, Product, ProductTile, Progress};
use crate::read::copy::Grid;
use crate::types::Dtype;
use crate::types::scratch::{Budget, Buffer};

pub(super) fn lay_out(
    &Product { left, right, width, piece, .. }: &Product,
    rows: usize,
    budget: &mut Budget,
) -> Buffers {
    let mut buffers = Buffers::default();
    if let Some(runs) = left.runs {
        buffers.runs = budget.take_array::<*const f32>(rows * (piece / runs.len));
        buffers.left.elements = budget.take_array::<f32>(runs.room(rows, piece));
    } else if !left.is_direct {
        buffers.left.elements = budget.take_array::<f32>(rows * piece);
        buffers.left.planes = left.take_spares(rows * piece, budget);
    }
    if has_codes(&right) {
        let strip = panel::lay_out(&right, width, piece, &mut buffers, budget);
        buffers.strip = budget.take(strip);
    } else {
        buffers.right.planes = right.take_spares(piece * width, budget);
    }
    let is_narrow = has_codes(&right) || right.packing.is_some() && right.dtype != Dtype::F32;
    let is_staged = right.format.is_some() || right.packing.is_none() && !right.is_direct;
    if is_narrow && rows > 1 || !is_narrow && is_staged {
        buffers.floats = budget.take_array::<f32>(piece * width);
    }
    buffers
}

/// Whether the right side is read as panels of codes, which cannot hold an `else`.
fn has_codes(right: &SideLayout) -> bool {
    right.dtype.int_range().is_some() && !right.may_leave
}

pub(super) fn multiply(
    product: &Product,
    piece: &ProductTile<'_>,
    progress: &Progress,
    held: &mut [StagedRanges; 2],
) {
    let (form, &ProductTile { ref right, cols, k: depth, scratch, .. }) = (&product.right, piece);
    let (floats, pitch) = (scratch.region(product.buffers.floats), progress.panels * PANEL);
    let mut job = Job {
        rows: progress.rows,
        panels: progress.panels,
        ends_in_half: progress.columns + PANEL / 2 <= pitch,
        next: 0,
        steps: depth.len,
        left: left(product, piece, &mut held[0]),
        runs: product.left.runs.map(|runs| {
            (scratch.region(product.buffers.runs).items::<*const u8>(0).cast_const(), runs.len)
        }),
        destination: piece.destination,
        half: 0,
        right: Plane {
            at: floats.at(0, 0),
            k_stride: 4 * pitch as isize,
            n_stride: ROW_BYTES as isize,
        },
        results: progress.results,
        pitch: product.pitch,
        resumes: !progress.opens_lap,
        looks_ahead: form.packing.is_some() && form.dtype == Dtype::F32 && form.format.is_none(),
        groups: Groups::NONE,
        multipliers: None,
    };
    let (shared, mut narrow) = (Shared::of(right), None);
    if has_codes(form) {
        narrow = Some(panel::of_piece(product, piece, &shared, &mut held[1]).0);
    } else if let Some((packing, format)) = form.packing.zip(form.format) {
        let (len, end, first) =
            (format.block_len(), depth.start + depth.len, piece.first_column(product) / PANEL);
        let (to, decode) = (
            floats.items::<f32>(depth.len * pitch),
            format.0.routines.decode[right.elements.cpu.slot()],
        );
        for panel in 0..if right.is_new(&mut held[1], cols, depth) { job.panels } else { 0 } {
            for block in depth.start / len..end.div_ceil(len) {
                let (from, start) = (
                    packing.elements(right.packed).from(block, first + panel),
                    depth.start.max(block * len),
                );
                // SAFETY: the weights have the panel, and the buffer a row for each of these elements.
                unsafe {
                    decode(
                        from.at,
                        start - block * len..len.min(end - block * len),
                        to.add((start - depth.start) * pitch + panel * PANEL),
                        pitch,
                    )
                }
            }
        }
    } else if let Some(packing) = &form.packing {
        let (column, position) = right.place(packing, cols);
        let words = packing.elements(right.packed).from(position, column / PANEL);
        match form.dtype {
            Dtype::F32 => job.right = words,
            _ => narrow = Some(Panels { words, scales: words, zeros: words }),
        }
    } else {
        (job.right, job.next) = unpacked(product, piece, job.right, &mut held[1]);
    }

    let microkernels = product.microkernels;
    let narrow = narrow.map(|panels| Narrow {
        dtype: form.dtype,
        panels,
        group: form.group,
        lead: depth.start % form.group,
    });
    // SAFETY: each plane was found or filled for this piece, and the results were checked.
    unsafe {
        match &narrow {
            None => (microkernels.floats)(&job),
            Some(narrow) if job.rows == 1 => (microkernels.decode)(&job, narrow),
            Some(narrow) => {
                let results = floats.items(depth.len * pitch);
                (microkernels.decode)(
                    &Job { rows: 0, results, pitch, resumes: false, ..job },
                    narrow,
                );
                (microkernels.floats)(&job);
            }
        }
    }
    // SAFETY: the row and the column are those of a result.
    let finish =
        |row, col, total| unsafe { progress.results.add(row * product.pitch + col).write(total) };
    progress.end_lap(product, scratch, progress.results, finish);
}

/// The right side of a piece where it lies, or else in `staged`, and the bytes from there to what
/// follows the piece if that is one run of memory.
fn unpacked(
    product: &Product,
    piece: &ProductTile<'_>,
    staged: Plane,
    held: &mut StagedRanges,
) -> (Plane, isize) {
    let (form, &ProductTile { ref right, cols, k: depth, scratch, .. }) = (&product.right, piece);
    let (grid, pitch) = (right.elements.in_place(depth, cols), staged.k_stride as usize / 4);
    let mut plane = staged;
    if let Some(grid) = grid.filter(|_| form.is_direct) {
        // The columns are whole panels in all, so a range that starts on one can be read to its end.
        assert!(grid.col == 1 && cols.start.is_multiple_of(PANEL));
        plane = Plane { at: grid.at::<f32>(0, 0).cast(), k_stride: 4 * grid.row, ..staged };
    } else if right.is_new(held, cols, depth) {
        let floats = scratch.region(product.buffers.floats);
        let spares = product.buffers.right.planes.map(|region| scratch.region(region));
        if cols.len < pitch {
            // The elements then take the place of some of these zeros.
            let last = floats.items::<[f32; PANEL]>(depth.len * pitch / PANEL);
            // SAFETY: each is the last panel of a row of the buffer.
            (1..=depth.len)
                .for_each(|row| unsafe { last.add(row * pitch / PANEL - 1).write([0.0; PANEL]) });
            spares.into_iter().for_each(Buffer::clear);
        }
        right.fill_numbers([depth.pitch(pitch), cols], floats, spares);
    }
    let is_run = |grid: &Grid| {
        (form.dtype, form.format) == (Dtype::F32, None)
            && [(1, depth.len as isize), (cols.len as isize, 1)].contains(&(grid.row, grid.col))
    };
    let end = |grid: Grid| grid.at::<f32>(0, 0).wrapping_add(depth.len * cols.len).addr();
    (plane, grid.filter(is_run).map_or(0, |grid| end(grid).wrapping_sub(plane.at.addr()) as isize))
}

/// The left side of a piece as `f32`.
fn left(product: &Product, piece: &ProductTile<'_>, held: &mut StagedRanges) -> Plane {
    let (form, &ProductTile { ref left, rows, k: depth, scratch, .. }) = (&product.left, piece);
    if let Some(grid) = left.elements.in_place(rows, depth).filter(|_| form.is_direct) {
        return Plane {
            at: grid.at::<f32>(0, 0).cast(),
            k_stride: 4 * grid.col,
            n_stride: 4 * grid.row,
        };
    }
    let buffer = scratch.region(product.buffers.left.elements);
    match (left.is_new(held, rows, depth), form.runs) {
        (false, _) => {}
        (true, Some(runs)) => left.elements.find_runs(
            [rows, depth],
            runs,
            (scratch.region(product.buffers.runs), buffer),
            left.otherwise.unwrap_or(0.0),
        ),
        (true, None) => left.fill_numbers(
            [rows.pitch(depth.len), depth],
            buffer,
            product.buffers.left.planes.map(|region| scratch.region(region)),
        ),
    }
    Plane { at: buffer.at(0, 0), k_stride: 4, n_stride: 4 * depth.len as isize }
}
