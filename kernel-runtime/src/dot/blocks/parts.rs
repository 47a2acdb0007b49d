//! Multiplies rows of bytes by the parts of a block format.

use super::{BlockKernels, StagedTile, UNPACKED_PANELS};
use crate::dot::integer::{column_sums_buffer, sum_columns};
use crate::dot::microkernel::{Groups, Job, Multipliers};
use crate::dot::panel::{self, BYTE_STEP, PANEL, ROW_BYTES};
use crate::dot::side::Plane;
use crate::read::LoopRange;
use crate::types::format::{Grouping, LoneRow, Parts, Term};
use core::mem::offset_of;
use core::ops::Range;

/// How many bytes ahead a lone row prefetches packed panels.
const PREFETCH_BYTES: usize = 4096;

/// Adds a k block to the results of a tile.
pub(super) fn multiply(
    staged: &StagedTile<'_>,
    parts: Parts,
    kernels: &BlockKernels,
    has_left_zeros: bool,
) {
    let &StagedTile { product, tile, progress, ref right, .. } = staged;
    if let Some(routine) =
        product.lone_row_routine(parts, progress.rows).filter(|_| !has_left_zeros)
    {
        // SAFETY: this is the format's routine for the product's CPU.
        return unsafe { multiply_row_by_row(staged, parts, routine) };
    }

    let [general, plain] = kernels.parts[usize::from(parts.narrow_steps().is_some())];
    let lead = right.lead();
    for first_panel in (0..progress.panels).step_by(UNPACKED_PANELS) {
        let panels = UNPACKED_PANELS.min(progress.panels - first_panel);
        for span in spans(tile.k, product.span()) {
            let mut job = job(staged, parts, first_panel, panels, span);
            unpack(staged, parts, first_panel..first_panel + panels, lead, span);
            if has_left_zeros {
                let k = LoopRange { len: BYTE_STEP * job.steps, ..tile.k };
                let sums = column_sums_buffer(product, tile.scratch, job.steps / job.groups.steps);
                // SAFETY: the job's parts have been unpacked, and the buffer has a row for each.
                unsafe { sum_columns(product, tile.scratch, k, None, &job, general, sums) };
                job.groups.column_sums =
                    Some(panel::side_by_side(sums.cast(), product.column_sums_pitch()));
            }
            let microkernel = if job.is_plain() { plain } else { general };
            // SAFETY: each plane was filled for this span, and `Progress` checked the results.
            unsafe { microkernel(&job) }
        }
    }
}

/// Cuts a k block into ranges of at most `span` positions.
fn spans(k: LoopRange, span: usize) -> impl Iterator<Item = LoopRange> {
    (0..k.len).step_by(span).map(move |done| LoopRange {
        start: k.start + done,
        len: span.min(k.len - done),
        ..k
    })
}

/// Multiplies each row by each panel, with nothing unpacked to memory.
///
/// # Safety
/// `routine` must be that of the right side's format, for the product's row of microkernels.
unsafe fn multiply_row_by_row(staged: &StagedTile<'_>, parts: Parts, routine: unsafe fn(&LoneRow)) {
    let &StagedTile { product, tile, progress, ref right, .. } = staged;
    let block_len = right.format.block_len();
    if let Some(packed) = right.packed(tile.k) {
        let job = job(staged, parts, 0, 1, tile.k);
        for panel in 0..progress.panels {
            let blocks = packed.from(0, panel).at;
            let ahead = blocks.wrapping_add(PREFETCH_BYTES);
            // SAFETY: the job is for the whole k block, which this panel of the weights has.
            unsafe { run_lone_rows(routine, &job, block_len, panel, blocks, ahead) }
        }
        return;
    }
    let lead = right.lead();
    for panel in 0..progress.panels {
        let lines = right.lines(panel, lead, tile.k);
        for span in spans(tile.k, product.span()) {
            let first_block = (span.start - tile.k.start) / block_len;
            let blocks = right.stage(&lines.slice(first_block..first_block + span.len / block_len));
            // Each span prefetches its share of the next panel's lines.
            let ahead = lines.next().wrapping_add(first_block * right.format.panel_bytes());
            let job = job(staged, parts, 0, 1, span);
            // SAFETY: the job is for this span, whose blocks have just been staged.
            unsafe { run_lone_rows(routine, &job, block_len, panel, blocks, ahead) }
        }
    }
}

/// Calls `routine` for each row of a job, with `blocks` in the place of the job's right side.
///
/// # Safety
/// The job's rows must be valid, and its results must have `panel`. `blocks` must be a panel of the
/// routine's format that covers the job's steps.
#[inline]
unsafe fn run_lone_rows(
    routine: unsafe fn(&LoneRow),
    job: &Job,
    block_len: usize,
    panel: usize,
    blocks: *const u8,
    ahead: *const u8,
) {
    let Some(Multipliers { grouping, .. }) = job.multipliers else { return };
    for row in 0..job.rows {
        let along_k = |plane: Plane| (plane.from(0, row).at, plane.k_stride);
        let lone_row = LoneRow {
            panels: blocks,
            count: BYTE_STEP * job.steps / block_len,
            ahead,
            codes: (job.left.from(0, row).at, job.half_offset),
            sums: along_k(job.groups.row_sums),
            scales: along_k(job.groups.left_scales),
            groups: grouping,
            results: job.results.wrapping_add(row * job.pitch + panel * PANEL),
            resumes: job.resumes,
        };
        // SAFETY: the caller vouches for the row, the blocks and the results.
        unsafe { routine(&lone_row) }
    }
}

/// The job for some panels over a range of `k`. Its right side is valid once [`unpack`] has run.
fn job(
    staged: &StagedTile<'_>,
    parts: Parts,
    first_panel: usize,
    panels: usize,
    k: LoopRange,
) -> Job<'static> {
    let &StagedTile { product, tile, progress, ref rows, .. } = staged;
    let buffers = &product.buffers;
    let start_of = |region| tile.scratch.region(region).at(0, 0);
    let positions_before = k.start - tile.k.start;
    let [left_scales, left_zeros] = staged.left_parameters_at(k.start);

    // Each panel has the terms of each part. A plane picks one field of one term out of those.
    let factors = start_of(buffers.right.parameters[0]);
    let part_bytes = parts.terms() * size_of::<Term>();
    let field_of_term = |term: usize, field: usize| Plane {
        at: factors.wrapping_add(term * size_of::<Term>() + field),
        k_stride: part_bytes as isize,
        n_stride: (part_bytes * k.len / parts.len) as isize,
    };
    let left_group = product.left.group;
    let grouping = Grouping {
        per_group: left_group.min(staged.right.format.0.run) / parts.len,
        per_scale: left_group / parts.len,
        left_of_scale: (left_group - k.start % left_group) / parts.len,
    };
    Job {
        lone_half: None,
        ends_in_half: false,
        epilogue: None,
        first_column: 0,
        rows: progress.rows,
        panels,
        columns: panels * PANEL,
        hazards: Plane::NONE,
        next_job_offset: 0,
        steps: k.len / BYTE_STEP,
        left: rows.codes.from(positions_before / BYTE_STEP, 0),
        runs: None,
        destination: None,
        half_offset: rows.half_offset as isize,
        right: Plane {
            at: start_of(buffers.right.elements),
            k_stride: ROW_BYTES as isize,
            n_stride: (PANEL * k.len) as isize,
        },
        results: progress.results.wrapping_add(first_panel * PANEL),
        pitch: product.pitch,
        resumes: k.start != 0,
        runs_backward: false,
        streams_weights: false,
        groups: Groups {
            steps: parts.len / BYTE_STEP,
            left_scales,
            right_scales: field_of_term(0, offset_of!(Term, factors)),
            left_zeros,
            // Parts have a bias in the place of zero points, so this plane is never read.
            right_zeros: left_zeros,
            row_sums: rows.sums.from(positions_before / parts.len, 0),
            ..Groups::NONE
        },
        multipliers: Some(Multipliers {
            parts,
            grouping,
            of_first: field_of_term(0, offset_of!(Term, integers)),
            of_second: field_of_term(1, offset_of!(Term, integers)),
            second_factors: field_of_term(1, offset_of!(Term, factors)),
            group_sums: start_of(buffers.sums),
        }),
    }
}

/// Writes the words and the factors of some panels over a range of `k`, where their [`job`] reads them.
fn unpack(staged: &StagedTile<'_>, parts: Parts, panels: Range<usize>, lead: usize, k: LoopRange) {
    let &StagedTile { product, tile, ref right, .. } = staged;
    let buffers = &product.buffers.right;
    let routine = right.format.0.routines.unpack[tile.right.elements.cpu.slot()];
    let block_count = k.len / right.format.block_len();
    let part_count = k.len / parts.len;
    let panel_bytes = k.len / BYTE_STEP * ROW_BYTES;
    let words = tile.scratch.region(buffers.elements).at(0, panels.len() * panel_bytes);
    let terms = parts.terms();
    let factors =
        tile.scratch.region(buffers.parameters[0]).items::<Term>(panels.len() * part_count * terms);
    for (i, panel) in panels.enumerate() {
        let blocks = right.panel(panel, lead, k);
        let of_panel = factors.wrapping_add(i * part_count * terms);
        // SAFETY: the panel has these blocks, and the buffers were checked for its words and factors.
        unsafe { routine(blocks, block_count, words.add(i * panel_bytes), of_panel) }
        // The routine has written the factors of whole parts. Each cut of one gets a copy.
        let cuts = product.cuts_of_part(parts);
        for part in (1..part_count).rev().filter(|_| cuts != 1) {
            // SAFETY: the panel has room for the factors of each of its parts.
            unsafe {
                of_panel.add(part * terms).copy_from(of_panel.add(part / cuts * terms), terms)
            }
        }
    }
}
