//! The product of a float side and any other: fused multiply-adds of `f32`, in order along `k`.

use super::decode::NarrowPanels;
use super::lone_row::Columns;
use super::microkernel::{Groups, Job, RunTable, SPARE_ROWS};
use super::packing::Packing;
use super::panel::{self, PANEL, Panels, SharedParameters};
use super::side::{Plane, SideLayout, SideReaders, StagedRanges};
use super::{Buffers, Product, ProductTile, Progress, WORD_BYTES};
use crate::read::copy::Grid;
use crate::types::format::FloatRow;
use crate::types::scratch::{Budget, Buffer, IS_SMALL};
use crate::types::{Dtype, Format};

/// Takes the buffers for tiles of so many rows.
pub(super) fn lay_out(product: &Product, rows: usize, budget: &mut Budget) -> Buffers {
    let &Product { left, right, width, k_block, .. } = product;
    let mut buffers = Buffers::default();
    if let Some(runs) = left.runs {
        buffers.runs = budget.take_array::<*const f32>(rows * (k_block / runs.len) + SPARE_ROWS);
        buffers.right_starts = budget.take_array::<usize>(k_block / runs.len);
        buffers.left.elements = budget.take_array::<f32>(runs.room(rows, k_block));
    } else if !left.is_direct {
        buffers.left.elements = budget.take_array::<f32>(rows * k_block);
        buffers.left.parameters = left.take_element_parameters(rows * k_block, budget);
    }
    if has_codes(&right) {
        panel::lay_out(product, &mut buffers, budget);
    } else {
        buffers.right.parameters = right.take_element_parameters(k_block * width, budget);
    }
    let is_narrow = has_codes(&right) || right.packing.is_some() && right.dtype != Dtype::F32;
    let is_staged = !right.meets_lone_row
        && (right.format.is_some() || right.packing.is_none() && !right.is_direct);
    // A lone row decodes narrow panels in registers.
    let needs_floats = if is_narrow { rows > 1 } else { is_staged };
    if needs_floats {
        buffers.floats = budget.take_array::<f32>(k_block * width);
    }
    buffers
}

/// Whether the right side is read as panels of codes. No code may stand for the value of an `else`.
fn has_codes(right: &SideLayout) -> bool {
    right.dtype.int_range().is_some() && !right.may_leave
}

/// Adds a k block to the results of a tile.
pub(super) fn multiply(
    product: &Product,
    tile: &ProductTile<'_>,
    progress: &Progress,
    [left_staged, right_staged]: &mut [StagedRanges; 2],
) {
    let layout = &product.right;
    let &ProductTile { ref right, cols, k, scratch, .. } = tile;
    let floats = scratch.region(product.buffers.floats);
    let float_pitch = progress.panels * PANEL;
    let (left, shift) = stage_left(product, tile, left_staged);
    let mut job = Job {
        rows: progress.rows,
        panels: progress.panels,
        columns: progress.written_columns,
        lone_half: progress.lone_half,
        ends_in_half: progress.ends_in_half,
        epilogue: tile.epilogue,
        first_column: 0,
        hazards: Plane::NONE,
        next_job_offset: 0,
        steps: k.len,
        left,
        runs: product.left.runs.map(|runs| RunTable {
            addresses: scratch.region(product.buffers.runs).items::<*const u8>(0),
            steps: runs.len,
            shift,
            right_starts: list_right_starts(product, tile, runs.len),
        }),
        destination: tile.destination,
        half_offset: 0,
        right: panel::side_by_side(floats.at(0, 0), float_pitch),
        results: progress.results,
        pitch: product.pitch,
        resumes: !progress.opens_lap,
        runs_backward: tile.runs_backward,
        streams_weights: layout.packing.is_some()
            && layout.dtype == Dtype::F32
            && layout.format.is_none(),
        groups: Groups::NONE,
        multipliers: None,
    };

    let shared = SharedParameters::of(right);
    let mut narrow = None;
    let columns =
        (!IS_SMALL && layout.meets_lone_row && layout.packing.is_none()).then(|| Columns::of(tile));
    if has_codes(layout) {
        let (panels, _) = panel::of_tile(product, tile, &shared, right_staged);
        narrow = Some(panels);
    } else if let Some((packing, format)) = layout.packing.zip(layout.format) {
        if layout.meets_lone_row {
            // SAFETY: the job has been made for this k block.
            return unsafe { multiply_lone_row(tile, &packing, format, &job) };
        }
        if right.needs_staging(right_staged, cols, k) {
            decode_packed_blocks(product, tile, &packing, format, progress.panels);
        }
    } else if let Some(packing) = &layout.packing {
        let start = tile.packed_start;
        let words = packing.elements(right.packed).from(start.k, start.column / PANEL);
        match layout.dtype {
            Dtype::F32 => {
                job.right = words;
                job.expect_next_weights(k.start, k.start + k.len == product.k_len);
            }
            // 16-bit floats have no parameters, so those two planes are never read.
            _ => narrow = Some(Panels { words, scales: words, zeros: words }),
        }
    } else if columns.is_none() {
        let grid = right.elements.in_place(k, cols);
        match grid.filter(|_| layout.is_direct) {
            Some(grid) => {
                // The columns are whole panels in all, so a range that starts on a panel can be read
                // to the end of its last one.
                assert!(grid.col == 1 && cols.start.is_multiple_of(PANEL));
                job.right.at = grid.at::<f32>(0, 0).cast();
                job.right.k_stride = WORD_BYTES as isize * grid.row;
            }
            None => stage_right(product, tile, float_pitch, right_staged),
        }
        if let Some(next) = grid.and_then(|grid| address_after(layout, tile, grid)) {
            job.next_job_offset = next.wrapping_sub(job.right.at.addr()) as isize;
        }
    }

    // SAFETY: each plane was found or filled for this k block, and `Progress` checked the results.
    unsafe {
        match (narrow, columns) {
            (Some(panels), _) => multiply_narrow(product, tile, &job, panels),
            (None, Some(columns)) => product.microkernels.lone_row
                [usize::from(layout.dtype != Dtype::F32)](
                &job, &columns
            ),
            _ if product.left.is_grouped() => (product.microkernels.grouped_floats)(&job),
            _ => (product.microkernels.floats)(&job),
        }
    }
    let store_total = |row: usize, col: usize, total: f64| {
        // SAFETY: `end_lap` gives the row and the column of a result.
        unsafe { progress.results.add(row * product.pitch + col).write(total as f32) }
    };
    // SAFETY: the sums of a float product are its results, which the microkernel has just written.
    unsafe { progress.end_lap(product, scratch, progress.results, store_total) }
}

/// Lists the step at which each run of a k block starts in packed weights, from the first, if the list
/// leaves out some of their steps. Otherwise it gives null.
fn list_right_starts(product: &Product, tile: &ProductTile<'_>, run_len: usize) -> *const usize {
    let Some(packing) = product.right.packing.filter(|_| product.packed_run < product.k_len) else {
        return core::ptr::null();
    };
    let offset = |run: usize| tile.right.elements.reach(tile.k.id, tile.k.start + run * run_len);
    let starts = tile.scratch.region(product.buffers.right_starts);
    starts.fill_with(tile.k.len / run_len, |run| {
        (offset(run) - offset(0)) as usize / packing.position_step
    });
    starts.items(0)
}

/// Runs a job whose right side is not yet `f32`. Several rows share one decoding of it.
///
/// # Safety
/// `panels` must cover the job, whose right side must be the product's buffer of floats. All else
/// in the job must be valid.
unsafe fn multiply_narrow(product: &Product, tile: &ProductTile<'_>, job: &Job, panels: Panels) {
    let SideLayout { dtype, group, .. } = product.right;
    let narrow = NarrowPanels { dtype, panels, group, lead: tile.k.start % group };
    let microkernels = product.microkernels;
    if job.rows == 1 {
        // SAFETY: the caller vouches for the job and the panels.
        return unsafe { (microkernels.decode)(job, &narrow) };
    }
    let pitch = job.panels * PANEL;
    let floats = tile.scratch.region(product.buffers.floats).items(job.steps * pitch);
    let decode_only = Job { rows: 0, results: floats, pitch, resumes: false, ..*job };
    // SAFETY: the first call fills the buffer, which was just checked, and the second reads it.
    unsafe {
        (microkernels.decode)(&decode_only, &narrow);
        (microkernels.floats)(job);
    }
}

/// Multiplies a job's one row by packed weights in a block format. Its sum must be a single lap.
///
/// # Safety
/// The job's left side and results must be valid for the tile.
unsafe fn multiply_lone_row(tile: &ProductTile<'_>, packing: &Packing, format: Format, job: &Job) {
    let &ProductTile { ref right, k, .. } = tile;
    let block_len = format.block_len();
    assert!(job.rows == 1 && k.start.is_multiple_of(block_len) && k.len.is_multiple_of(block_len));
    let blocks =
        packing.elements(right.packed).from(k.start / block_len, tile.packed_start.column / PANEL);
    let row = FloatRow {
        numbers: (job.left.at, job.left.k_stride),
        blocks: (blocks.at, blocks.n_stride),
        block_count: k.len / block_len,
        panel_count: job.panels,
        results: job.results,
        resumes: job.resumes,
    };
    // SAFETY: the weights have these blocks of the format, and the caller vouches for the rest.
    unsafe { format.0.routines.multiply_floats[right.elements.cpu.slot()](&row) }
}

/// Decodes a k block of packed weights in a block format to the buffer of floats.
fn decode_packed_blocks(
    product: &Product,
    tile: &ProductTile<'_>,
    packing: &Packing,
    format: Format,
    panels: usize,
) {
    let &ProductTile { ref right, k, scratch, .. } = tile;
    let block_len = format.block_len();
    let k_end = k.start + k.len;
    let first_panel = tile.packed_start.column / PANEL;
    let pitch = panels * PANEL;
    let floats = scratch.region(product.buffers.floats).items::<f32>(k.len * pitch);
    let decode = format.0.routines.decode[right.elements.cpu.slot()];
    for panel in 0..panels {
        for block in k.start / block_len..k_end.div_ceil(block_len) {
            let from = packing.elements(right.packed).from(block, first_panel + panel);
            let block_start = block * block_len;
            let start = k.start.max(block_start);
            let elements = start - block_start..block_len.min(k_end - block_start);
            let to = floats.wrapping_add((start - k.start) * pitch + panel * PANEL);
            // SAFETY: the weights have the panel, and the buffer has a row for each of the elements.
            unsafe { decode(from.at, elements, to, pitch) }
        }
    }
}

/// Copies a k block of a right side that is not packed to the buffer of floats, unless it is there.
fn stage_right(product: &Product, tile: &ProductTile<'_>, pitch: usize, staged: &mut StagedRanges) {
    let &ProductTile { ref right, cols, k, scratch, .. } = tile;
    let was_padded_before = staged.has_lens(cols, k);
    if !right.needs_staging(staged, cols, k) {
        return;
    }
    let floats = scratch.region(product.buffers.floats);
    let parameters = product.buffers.right.parameters_in(scratch);
    // Codes are dequantized where they are staged, with their padding.
    let keeps_padding = was_padded_before && right.elements.strides.dtype.int_range().is_none();
    if cols.len < pitch && !keeps_padding {
        // The padding is read too. It lies in the last panel, so that panel is zeroed first.
        let panel_rows = floats.items::<[f32; PANEL]>(k.len * pitch / PANEL);
        for row in 1..=k.len {
            // SAFETY: this is the last panel of a row of the buffer.
            unsafe { panel_rows.add(row * pitch / PANEL - 1).write([0.0; PANEL]) }
        }
        parameters.into_iter().for_each(Buffer::clear);
    }
    right.fill_numbers([k.pitch(pitch), cols], floats, parameters);
}

/// The address that follows a k block of the right side, if the block is one dense run of `f32`.
/// The next job probably reads from there, as it does in a batch of small matrices.
fn address_after(layout: &SideLayout, tile: &ProductTile<'_>, grid: Grid) -> Option<usize> {
    let is_f32 = layout.dtype == Dtype::F32 && layout.format.is_none();
    let is_row_major = (grid.row, grid.col) == (tile.cols.len as isize, 1);
    let is_column_major = (grid.row, grid.col) == (1, tile.k.len as isize);
    (is_f32 && (is_row_major || is_column_major))
        .then(|| grid.at::<f32>(0, 0).wrapping_add(tile.k.len * tile.cols.len).addr())
}

/// A k block of the left side as `f32`: where it lies if a microkernel can read that, or else staged.
/// With a table of runs, it also gives the [shift](RunTable::shift) of those.
fn stage_left(
    product: &Product,
    tile: &ProductTile<'_>,
    staged: &mut StagedRanges,
) -> (Plane, usize) {
    const FLOAT: isize = size_of::<f32>() as isize;
    let layout = &product.left;
    let &ProductTile { ref left, rows, cols, k, scratch, .. } = tile;
    if let Some(grid) = layout.is_direct.then(|| left.elements.in_place(rows, k)).flatten() {
        let at = grid.at::<f32>(0, 0).cast();
        return (Plane { at, k_stride: FLOAT * grid.col, n_stride: FLOAT * grid.row }, 0);
    }
    let buffer = scratch.region(product.buffers.left.elements);
    // One table serves all the columns of a grouped product, so it is that of the first.
    let is_grouped = layout.is_grouped();
    let of_first_column = is_grouped.then(|| {
        let to_tile = left.elements.reach(cols.id, cols.start);
        // SAFETY: this reads the same ranges at the first of the columns, which the operand has too.
        let elements = unsafe { left.elements.moved(to_tile, left.elements.address(0)) };
        SideReaders { elements, ..*left }
    });
    let left = of_first_column.as_ref().unwrap_or(left);
    let slack = layout.runs.filter(|_| !is_grouped).map_or(0, |runs| runs.slack);
    let shift = left.shift_of_staged(staged, [rows, k], slack);
    if shift.is_none() {
        if let Some(runs) = layout.runs {
            let addresses = scratch.region(product.buffers.runs);
            let outside = left.otherwise.unwrap_or(0.0).to_bits();
            left.elements.find_runs([rows, k], runs, (addresses, buffer), outside);
            let entries = rows.len * (k.len / runs.len);
            addresses.skip(entries * size_of::<*const u8>()).fill(SPARE_ROWS, buffer.at(0, 0));
        } else {
            let parameters = product.buffers.left.parameters_in(scratch);
            left.fill_numbers([rows.pitch(k.len), k], buffer, parameters);
        }
    }
    let plane = Plane { at: buffer.at(0, 0), k_stride: FLOAT, n_stride: FLOAT * k.len as isize };
    (plane, if is_grouped { cols.start } else { shift.unwrap_or(0) })
}
