//! The product of two integer sides: an exact sum for each group, scaled and added in order.

use super::blocks::UNPACKED_PANELS;
use super::left::{Rows, SLACK};
use super::microkernel::{Groups, Job, RunTable, SPARE_ROWS, UnscaledSums};
use super::panel::{self, BYTE_STEP, NIBBLE_STEP, PANEL, SharedParameters};
use super::side::{Plane, StagedRanges};
use super::{Buffers, LAP, Product, ProductTile, Progress, WORD_BYTES, lone_row, window};
use crate::read::LoopRange;
use crate::types::scratch::{Budget, Buffer, IS_SMALL, LINE};

/// The steps in a group that goes on past the end of its job. Adding an index to it cannot overflow.
const ENDLESS_GROUP: usize = usize::MAX / 2;

impl Product {
    /// The microkernel that sums pairs of products in `i16`, if the CPU and the weights suit it.
    pub(super) fn pair_microkernel(&self) -> Option<unsafe fn(&Job)> {
        self.microkernels
            .pairs
            .filter(|_| self.right.rarely_saturates && self.block_kernels.is_none())
    }

    /// Whether the microkernel takes the left side as unsigned bytes. Otherwise they are signed.
    fn has_unsigned_left(&self) -> bool {
        let meets_signed_bytes = self.block_kernels.is_none() && self.right.dtype.bits() == 8;
        meets_signed_bytes && self.microkernels.mixes_signs || self.pair_microkernel().is_some()
    }

    /// What is added to the left side's codes to make them such bytes. It takes only an XOR.
    pub(super) fn left_bias(&self) -> i32 {
        let is_shifted = self.has_unsigned_left() && self.left.dtype.bits() == 8;
        panel::bias(self.left.dtype) + if is_shifted { 128 } else { 0 }
    }

    /// Whether unscaled sums wait for the next k block in the results. Those are free until the end if
    /// all of `k` is one lap of one group.
    fn carries_in_results(&self) -> bool {
        self.group() == self.k_len && self.k_len <= LAP
    }

    /// Whether the left bytes may have zero points, whose correction needs the sums of the columns.
    pub(super) fn may_have_left_zeros(&self) -> bool {
        self.left.is_affine || self.left_bias() != 0
    }

    /// The elements from one group's sums of the columns to the next. Parts are summed as they are
    /// unpacked, a few panels at a time.
    pub(super) fn column_sums_pitch(&self) -> usize {
        if self.block_kernels.is_some() { UNPACKED_PANELS * PANEL } else { self.width }
    }

    /// Whether each row of the left side is arranged twice, once for each half of its bytes.
    pub(crate) fn spreads_left(&self) -> bool {
        self.microkernels.spreads_bytes
            && self.pair_microkernel().is_none()
            && self.right.dtype.bits() != 4
            && self.parts().is_none_or(|parts| parts.narrow_steps().is_none())
    }

    /// The bytes from one arranged row of the left side to the next.
    pub(super) fn left_row_bytes(&self) -> usize {
        if self.spreads_left() { 2 * self.left_copy_bytes() } else { self.left_copy_bytes() }
    }

    /// The bytes from the left word for the first half of a step to the word for the second.
    fn left_half_offset(&self) -> usize {
        if self.spreads_left() { self.left_copy_bytes() } else { WORD_BYTES }
    }

    /// The room for one copy of a row: a k block, the start of its first step, and the end of its last.
    fn left_copy_bytes(&self) -> usize {
        // An odd number of lines keeps the rows of a tile in different sets of the cache.
        ((self.k_block + 2 * NIBBLE_STEP).div_ceil(LINE) | 1) * LINE
    }

    /// The room for some arranged rows. The last is followed by the [`SLACK`] that the others have in the next.
    pub(super) fn left_bytes(&self, rows: usize) -> usize {
        rows * self.left_row_bytes() + SLACK
    }
}

/// Takes the buffers for tiles of so many rows.
pub(super) fn lay_out(product: &Product, rows: usize, budget: &mut Budget) -> Buffers {
    let &Product { left, right, pitch, width, k_block, .. } = product;
    if !IS_SMALL && right.meets_lone_row {
        return lone_row::bytes::lay_out(product, budget);
    }
    let groups = if product.takes_whole_groups() { k_block / product.group() + 1 } else { 1 };
    let mut buffers = Buffers::default();
    if let Some(runs) = left.runs.filter(|_| !IS_SMALL) {
        window::lay_out(product, runs, rows, &mut buffers, budget);
    } else {
        buffers.left.elements = budget.take(product.left_bytes(rows));
        buffers.left.parameters = left.take_group_parameters(padded_rows(rows), k_block, budget);
        buffers.left.sums = budget.take_array::<i32>(row_sums_len(rows, groups));
    }
    panel::lay_out(product, &mut buffers, budget);

    let has_packed_sums = right.packing.is_some_and(|packing| packing.has_sums());
    if product.may_have_left_zeros() && (!has_packed_sums || product.group() != product.k_len) {
        buffers.right.sums = budget.take_array::<i32>((groups + SPARE_ROWS) * width);
        buffers.ones = budget.take(bytes_for_ones(product, groups));
    }
    let is_carried = product.group() > k_block.min(LAP) && !product.carries_in_results();
    buffers.sums =
        budget.take_array::<i32>(if is_carried { (rows + SPARE_ROWS) * pitch } else { 0 });
    buffers
}

/// The rows that a plane of the left side has room for: the spare ones too, in whole vectors.
pub(super) fn padded_rows(rows: usize) -> usize {
    (rows + SPARE_ROWS).next_multiple_of(PANEL)
}

/// The room for the sums of some groups of each row. Those of spare rows are the next group's.
pub(super) fn row_sums_len(rows: usize, groups: usize) -> usize {
    padded_rows(rows * groups)
}

/// The room for an arranged row of ones, followed by the sums of its groups.
pub(super) fn bytes_for_ones(product: &Product, groups: usize) -> usize {
    product.left_bytes(1) + WORD_BYTES * row_sums_len(1, groups)
}

/// Describes `count` arranged rows of a k block, and checks that they fit the two buffers.
pub(super) fn rows_in(
    product: &Product,
    k: LoopRange,
    count: usize,
    codes: Buffer<'_>,
    sums: Buffer<'_>,
) -> Rows {
    assert!(k.len <= product.k_block);
    let row_bytes = product.left_row_bytes();
    let step = panel::step(product.right.dtype);
    let parts = product.parts();
    let group = parts.map_or(product.group(), |parts| parts.len);
    // A format that is multiplied term by term has no use for the sums of the rows.
    let has_sums = product.right.format.is_none() || parts.is_some();
    let sums_len = if has_sums { row_sums_len(count, k.len.div_ceil(group)) } else { 0 };
    Rows {
        count,
        codes: Plane {
            at: codes.at(0, product.left_bytes(count)),
            k_stride: step as isize,
            n_stride: row_bytes as isize,
        },
        len: k.len,
        flip: product.left_bias() as u8,
        is_unsigned: product.has_unsigned_left(),
        lead: k.start % step,
        group,
        is_spread: product.spreads_left(),
        meets_nibbles: step == NIBBLE_STEP || parts.is_some_and(|parts| parts.has_evens_first),
        half_offset: product.left_half_offset(),
        sums: Plane {
            at: sums.at(0, WORD_BYTES * sums_len),
            k_stride: (WORD_BYTES * count) as isize,
            n_stride: WORD_BYTES as isize,
        },
        right_zero: None,
    }
}

/// Adds a k block to the results of a tile.
pub(super) fn multiply(
    product: &Product,
    tile: &ProductTile<'_>,
    progress: &Progress,
    [left_staged, right_staged]: &mut [StagedRanges; 2],
) {
    if !IS_SMALL && product.right.meets_lone_row {
        return lone_row::bytes::multiply(product, tile, progress, left_staged);
    }
    let &ProductTile { ref left, ref right, rows, k, scratch, .. } = tile;
    let shared = SharedParameters::of(right);
    let (panels, are_panels_new) = panel::of_tile(product, tile, &shared, right_staged);
    let right_zero = (panels.zeros.n_stride == 0).then(|| shared.zero());
    if left_staged.is_empty() {
        // Whole vectors are read and then ignored, so they must be initialized.
        scratch.region(product.buffers.ones).clear();
    }
    let Left { codes, runs, half_offset, sums: row_sums, parameters: [left_scales, left_zeros] } =
        match product.left.runs.filter(|_| !IS_SMALL) {
            Some(runs) => {
                assert!(right_zero == Some(0), "the rows of a table of runs have no sums");
                Left::in_runs(product, window::list_runs(product, runs, tile, left_staged))
            }
            None => stage_left(product, tile, right_zero, left_staged),
        };
    let left_zero = left.shared_zero + product.left_bias();

    let group = product.group();
    let step = panel::step(product.right.dtype);
    // The microkernel scales a sum only if it is whole. Any other waits in this buffer.
    let is_scaled = progress.closes_group && progress.lap.is_none() && !product.is_whole;
    let waiting_sums = || {
        if product.carries_in_results() {
            return progress.results.cast::<i32>();
        }
        let len = progress.extent + SPARE_ROWS * product.pitch;
        scratch.region(product.buffers.sums).items::<i32>(len)
    };
    let mut job = Job {
        rows: rows.len,
        panels: progress.panels,
        columns: progress.written_columns,
        lone_half: None,
        ends_in_half: progress.ends_in_half,
        epilogue: None,
        first_column: 0,
        next_job_offset: 0,
        steps: (k.start % step + k.len).div_ceil(step),
        left: codes,
        runs,
        destination: tile.destination,
        half_offset: half_offset as isize,
        right: panels.words,
        hazards: product.right.packing.map_or(Plane::NONE, |packing| {
            packing.hazards(right.packed).from(k.start / step, tile.packed_start.column / PANEL)
        }),
        results: progress.results,
        pitch: product.pitch,
        resumes: k.start >= group,
        runs_backward: tile.runs_backward,
        streams_weights: product.right.packing.is_some(),
        groups: Groups {
            steps: if k.len > group { group / step } else { ENDLESS_GROUP },
            left_scales: left_scales.unwrap_or(Plane::fixed(&left.shared_scale)),
            right_scales: panels.scales,
            left_zeros: left_zeros.unwrap_or(Plane::fixed(&left_zero)),
            right_zeros: panels.zeros,
            row_sums,
            is_symmetric: right_zero == Some(0),
            column_sums: None,
            carried: (!progress.opens_lap).then(|| waiting_sums().cast_const()),
            unscaled: (!is_scaled).then(|| UnscaledSums { at: waiting_sums(), group_stride: 0 }),
        },
        multipliers: None,
    };
    if job.streams_weights {
        job.expect_next_weights(k.start / step, k.start + k.len == product.k_len);
    }
    let microkernel = match step {
        NIBBLE_STEP => product.microkernels.nibbles,
        _ => product.pair_microkernel().unwrap_or(product.microkernels.bytes),
    };

    // The sums of the columns are only ever multiplied by the zero points of the rows.
    if left_zeros.is_some() || left_zero != 0 {
        let packed_sums = product.right.packing.and_then(|packing| packing.sums(right.packed));
        if let Some(sums) = packed_sums.filter(|_| group == product.k_len) {
            // These cover all of `k`, so only the last k block applies them.
            job.groups.column_sums =
                progress.closes_group.then(|| sums.from(0, tile.packed_start.column / PANEL));
        } else {
            let sums = column_sums_buffer(product, scratch, k.len.div_ceil(group));
            if are_panels_new {
                // SAFETY: the job was made for this k block, and the buffer has a row for each group.
                unsafe { sum_columns(product, scratch, k, right_zero, &job, microkernel, sums) }
            }
            job.groups.column_sums = Some(panel::side_by_side(sums.cast(), product.width));
        }
    }
    // SAFETY: each plane was found or filled for this k block, and `Progress` checked the results.
    unsafe {
        microkernel(&job);
        end_lap(product, scratch, progress, &job);
    }
}

/// Where a microkernel finds a k block of the left side. The fields are those of a [`Job`].
struct Left {
    codes: Plane,
    runs: Option<RunTable>,
    half_offset: usize,
    sums: Plane,
    /// A plane for each array of parameters.
    parameters: [Option<Plane>; 2],
}

impl Left {
    fn in_runs(product: &Product, runs: RunTable) -> Self {
        Self {
            codes: Plane { k_stride: BYTE_STEP as isize, ..Plane::NONE },
            runs: Some(runs),
            half_offset: window::half_offset(product),
            sums: Plane::NONE,
            parameters: [None; 2],
        }
    }
}

/// Arranges a k block of the left side in its buffers, unless it is there already.
#[inline]
fn stage_left(
    product: &Product,
    tile: &ProductTile<'_>,
    right_zero: Option<i32>,
    staged: &mut StagedRanges,
) -> Left {
    let &ProductTile { ref left, rows, k, scratch, .. } = tile;
    let buffers = &product.buffers;
    let codes = scratch.region(buffers.left.elements);
    let sums = scratch.region(buffers.left.sums);
    let mut arranged = Rows { right_zero, ..rows_in(product, k, rows.len, codes, sums) };
    if staged.is_empty() {
        // Whole vectors and spare rows are read and then ignored, so they must be initialized.
        [codes, sums].into_iter().for_each(Buffer::clear);
    }
    let is_new = left.needs_staging(staged, rows, k);
    // Only the end of `k` can be a part of a step, since the weights that follow it are 0.
    let has_whole_steps =
        arranged.lead == 0 && (k.len.is_multiple_of(BYTE_STEP) || k.start + k.len == product.k_len);
    if right_zero == Some(0) && has_whole_steps && !arranged.is_spread && !arranged.meets_nibbles {
        arranged.codes = rows_without_sums(product, tile, arranged.flip, is_new);
    } else if is_new {
        let ranges = [rows.pitch(product.left_row_bytes()), k];
        left.fill_codes(&product.left, ranges, codes.skip(arranged.lead));
        // SAFETY: `rows_in` checked the buffers, and all their bytes are initialized.
        unsafe { (product.microkernels.arrange)(&arranged) };
    }
    let parameters = left.parameter_planes(
        &product.left,
        [rows, k],
        buffers.left.parameters_in(scratch),
        padded_rows(rows.len),
        is_new.then_some(product.left_bias()),
    );
    let Rows { codes, half_offset, sums, .. } = arranged;
    Left { codes, runs: None, half_offset, sums, parameters }
}

/// Rows that need no more than their bias. They are read in place if that is 0. Otherwise they are
/// staged with no gaps, if `is_new`, and flipped.
#[inline]
fn rows_without_sums(product: &Product, tile: &ProductTile<'_>, flip: u8, is_new: bool) -> Plane {
    let &ProductTile { ref left, rows, k, scratch, .. } = tile;
    let k_stride = BYTE_STEP as isize;
    let has_words = product.left.dtype.bits() == 8 && k.len.is_multiple_of(BYTE_STEP);
    let grid =
        has_words.then(|| left.elements.in_place(rows, k)).flatten().filter(|grid| grid.col == 1);
    if let Some(grid) = grid.filter(|_| flip == 0) {
        return Plane { at: grid.at::<u8>(0, 0), k_stride, n_stride: grid.row };
    }
    let codes = scratch.region(product.buffers.left.elements);
    let row_bytes = k.len.next_multiple_of(BYTE_STEP);
    let bytes = (rows.len * row_bytes).next_multiple_of(SLACK);
    if let Some(grid) = grid.filter(|grid| is_new && !IS_SMALL && grid.row == k.len as isize) {
        // SAFETY: the rows follow one another in the operand.
        let dense = unsafe { core::slice::from_raw_parts(grid.at::<u8>(0, 0), rows.len * k.len) };
        panel::copy_flipped(left.elements.cpu, dense, codes, flip);
    } else if is_new {
        left.fill_codes(&product.left, [rows.pitch(row_bytes), k], codes);
        if flip != 0 {
            panel::flip(left.elements.cpu, codes, bytes / WORD_BYTES, flip);
        }
    }
    Plane { at: codes.at(0, bytes), k_stride, n_stride: row_bytes as isize }
}

/// The room for the sums of the columns, with a row for each of so many groups.
#[inline]
pub(super) fn column_sums_buffer(
    product: &Product,
    scratch: Buffer<'_>,
    groups: usize,
) -> *mut i32 {
    scratch
        .region(product.buffers.right.sums)
        .items((groups + SPARE_ROWS) * product.column_sums_pitch())
}

/// Writes `Σ (b - zb)` for each group of each column of a job, by multiplying them by a row of ones.
///
/// # Safety
/// The job must be valid for `microkernel`, cover `k`, and have no column sums yet. `to` must be
/// the [`column_sums_buffer`] for its groups.
pub(super) unsafe fn sum_columns(
    product: &Product,
    scratch: Buffer<'_>,
    k: LoopRange,
    right_zero: Option<i32>,
    job: &Job,
    microkernel: unsafe fn(&Job),
    to: *mut i32,
) {
    let codes = scratch.region(product.buffers.ones);
    let sums = codes.skip(product.left_bytes(1));
    let ones = Rows { flip: 0, right_zero, ..rows_in(product, k, 1, codes, sums) };
    codes.fill(ones.lead + k.len, 1_u8);
    let pitch = product.column_sums_pitch();
    let groups = Groups {
        row_sums: ones.sums,
        carried: None,
        unscaled: Some(UnscaledSums { at: to, group_stride: pitch }),
        ..job.groups
    };
    // SAFETY: `rows_in` checked the row of ones. The caller vouches for the panels and for `to`.
    unsafe {
        (product.microkernels.arrange)(&ones);
        microkernel(&Job {
            rows: 1,
            columns: job.panels * PANEL,
            pitch,
            destination: None,
            left: ones.codes,
            runs: None,
            half_offset: if job.runs.is_some() {
                ones.half_offset as isize
            } else {
                job.half_offset
            },
            groups,
            ..*job
        });
    }
}

/// In a group of several laps, adds up the laps, and scales their total as a microkernel would.
///
/// # Safety
/// The job must be valid, and must just have been run.
unsafe fn end_lap(product: &Product, scratch: Buffer<'_>, progress: &Progress, job: &Job) {
    let Some(sums) = job.groups.unscaled else { return };
    let scale_total = |row: usize, col: usize, total: f64| {
        if product.is_whole {
            // SAFETY: the row and the column are those of a result.
            return unsafe {
                job.results.add(row * job.pitch + col).cast::<i32>().write(total as i64 as i32)
            };
        }
        let left_scale = job.groups.left_scales.from(0, row).at.cast::<f32>();
        let right_scales = job.groups.right_scales.from(0, col / PANEL).at.cast::<f32>();
        // SAFETY: the row and the column are those of a result, so the job has their scales. If it
        // resumes, an earlier group has written the result.
        unsafe {
            let term = total as f32 * (*left_scale * *right_scales.add(col % PANEL));
            let result = job.results.add(row * job.pitch + col);
            *result = if job.resumes { *result + term } else { term };
        }
    };
    // SAFETY: the job has written its unscaled sums, which are laid out as the results are.
    unsafe { progress.end_lap(product, scratch, sums.at, scale_total) }
}
