//! The product of two integer operands: an exact sum for each group, scaled and added in order.

use super::left::{self, Rows, SLACK};
use super::microkernel::{Groups, Job, SPARE_ROWS};
use super::panel::{self, PANEL, ROW_BYTES, Shared};
use super::side::{Plane, StagedRanges};
use super::{Buffers, Product, ProductTile, Progress};
use crate::read::LoopRange;
use crate::types::Dtype;
use crate::types::scratch::{Budget, Buffer};

impl Product {
    fn groups_in_piece(&self) -> usize {
        if self.takes_whole_groups() { self.piece / self.group() + 1 } else { 1 }
    }

    /// The bytes to the second half of an arranged row, and to the next row.
    pub(super) fn row_bytes(&self) -> (usize, usize) {
        // An odd number of lines keeps the rows of a tile in different sets of the cache.
        let half = ((self.piece + 8 + SLACK).div_ceil(SLACK) | 1) * SLACK;
        if self.spreads_left() { (half, 2 * half) } else { (4, half) }
    }

    /// Whether each step of the left side is arranged in two halves.
    pub(crate) fn spreads_left(&self) -> bool {
        self.microkernels.spreads_bytes
            && self.right.dtype.bits() != 4
            && self.parts().is_none_or(|parts| parts.narrow_steps().is_none())
    }
}

pub(super) fn lay_out(product: &Product, rows: usize, budget: &mut Budget) -> Buffers {
    let (&Product { left, right, pitch, width, piece, .. }, mut buffers) =
        (product, Buffers::default());
    let (groups, row_bytes) = (product.groups_in_piece(), product.row_bytes().1);
    let padded = padded_rows(rows);
    buffers.left.elements = budget.take(rows * row_bytes);
    buffers.left.planes = left.take_planes(padded, piece, budget);
    buffers.left.sums = budget.take_array::<i32>(padded * groups);
    let strip = panel::lay_out(&right, width, piece, &mut buffers, budget);
    buffers.strip = budget.take(strip);
    if right.packing.is_none_or(|packing| !packing.has_sums()) || product.group() != product.depth {
        buffers.right.sums = budget.take_array::<i32>((groups + SPARE_ROWS) * pitch);
        buffers.ones = budget.take(row_bytes + 4 * padded_rows(1) * groups);
    }
    let is_carried = product.group() > piece.min(super::LAP);
    buffers.sums =
        budget.take_array::<i32>(if is_carried { (rows + SPARE_ROWS) * pitch } else { 0 });
    buffers
}

/// The rows that a plane of the left side has room for.
pub(super) fn padded_rows(rows: usize) -> usize {
    (rows + SPARE_ROWS).next_multiple_of(PANEL)
}

/// Where `count` arranged rows of a piece go.
pub(super) fn rows_in(
    product: &Product,
    depth: LoopRange,
    count: usize,
    codes: Buffer<'_>,
    sums: Buffer<'_>,
) -> Rows {
    let ((half, n_stride), step) = (product.row_bytes(), panel::step(product.right.dtype));
    let codes = Plane {
        at: codes.at(0, count * n_stride),
        k_stride: step as isize,
        n_stride: n_stride as isize,
    };
    let group = product.parts().map_or(product.group(), |parts| parts.len);
    let groups = if product.right.format.is_some() && product.parts().is_none() {
        0
    } else {
        depth.len.div_ceil(group)
    };
    let sums = Plane {
        at: sums.at(0, 4 * padded_rows(count) * groups),
        k_stride: 4 * count as isize,
        n_stride: 4,
    };
    let (lead, flip) = (depth.start % step, left::bias(product.left.dtype) as u8);
    assert!(depth.len <= product.piece);
    Rows {
        count,
        codes,
        len: depth.len,
        flip,
        lead,
        group,
        is_spread: product.spreads_left(),
        meets_nibbles: step == 8 || product.parts().is_some_and(|parts| parts.has_evens_first),
        half,
        sums,
        zero: None,
    }
}

pub(super) fn multiply(
    product: &Product,
    piece: &ProductTile<'_>,
    progress: &Progress,
    held: &mut [StagedRanges; 2],
) {
    let (buffers, &ProductTile { ref left, ref right, rows, k: depth, scratch, .. }) =
        (&product.buffers, piece);
    let (group, step, bias) =
        (product.group(), panel::step(product.right.dtype), left::bias(product.left.dtype));
    let shared = Shared::of(right);
    let (panels, are_new) = panel::of_piece(product, piece, &shared, &mut held[1]);
    let zero = (panels.zeros.n_stride == 0).then(|| shared.zero());

    let [codes, sums] =
        [buffers.left.elements, buffers.left.sums].map(|region| scratch.region(region));
    let arranged = Rows { zero, ..rows_in(product, depth, rows.len, codes, sums) };
    if held[0] == StagedRanges::default() {
        // Whole vectors and spare rows are read, and then ignored.
        [buffers.left.elements, buffers.left.sums, buffers.ones]
            .into_iter()
            .for_each(|region| scratch.region(region).clear());
    }
    let is_new = left.is_new(&mut held[0], rows, depth);
    if is_new {
        left.elements.fill(
            &[rows.pitch(product.row_bytes().1), depth],
            codes.skip(arranged.lead),
            Dtype::U8,
            left.code_outside(),
        );
        // SAFETY: these are the rows of the piece, and the buffers were checked.
        unsafe { (product.microkernels.arrange)(&arranged) };
    }
    let planes = (buffers.left.planes.map(|region| scratch.region(region)), padded_rows(rows.len));
    let [scales, zeros] = left.planes(&product.left, [rows, depth], planes, is_new.then_some(bias));
    let (scale, zero) = (left.shared.0, left.shared.1 + bias);

    let is_scaled = progress.closes_group && progress.lap.is_none();
    let sums =
        || scratch.region(buffers.sums).items::<i32>(progress.extent + SPARE_ROWS * product.pitch);
    let mut groups = Groups {
        steps: if depth.len > group { group / step } else { usize::MAX / 2 },
        scales: [scales.unwrap_or(Plane::fixed(&scale)), panels.scales],
        zeros: [zeros.unwrap_or(Plane::fixed(&zero)), panels.zeros],
        row_sums: arranged.sums,
        column_sums: None,
        carried: (!progress.opens_lap).then(|| sums().cast_const()),
        unscaled: (!is_scaled).then(|| (sums(), 0)),
    };
    let job = Job {
        rows: rows.len,
        panels: progress.panels,
        ends_in_half: false,
        next: 0,
        steps: (arranged.lead + depth.len).div_ceil(step),
        left: arranged.codes,
        runs: None,
        destination: piece.destination,
        half: arranged.half as isize,
        right: panels.words,
        results: progress.results,
        pitch: product.pitch,
        resumes: depth.start >= group,
        looks_ahead: product.right.packing.is_some(),
        groups,
        multipliers: None,
    };
    let microkernel =
        if step == 8 { product.microkernels.nibbles } else { product.microkernels.bytes };

    let packed_sums = product.right.packing.and_then(|packing| packing.sums(right.packed));
    groups.column_sums = match packed_sums.filter(|_| group == product.depth) {
        _ if zeros.is_none() && zero == 0 => None,
        Some(sums) => {
            progress.closes_group.then(|| sums.from(0, piece.first_column(product) / PANEL))
        }
        // They are what a row of ones gives.
        None => {
            let to = scratch
                .region(buffers.right.sums)
                .items::<i32>((depth.len.div_ceil(group) + SPARE_ROWS) * product.pitch);
            if are_new {
                let ones = scratch.region(buffers.ones);
                ones.fill(arranged.lead + depth.len, 1_u8);
                let ones = Rows {
                    flip: 0,
                    zero: arranged.zero,
                    ..rows_in(product, depth, 1, ones, ones.skip(product.row_bytes().1))
                };
                let summing = Groups {
                    row_sums: ones.sums,
                    carried: None,
                    unscaled: Some((to, product.pitch)),
                    ..groups
                };
                // SAFETY: the row, the panels and the sums were found or filled for this piece.
                unsafe {
                    (product.microkernels.arrange)(&ones);
                    microkernel(&Job {
                        rows: 1,
                        destination: None,
                        left: ones.codes,
                        groups: summing,
                        ..job
                    });
                }
            }
            Some(Plane {
                at: to.cast(),
                k_stride: 4 * product.pitch as isize,
                n_stride: ROW_BYTES as isize,
            })
        }
    };
    // SAFETY: each plane was found or filled for this piece, and the results were checked.
    unsafe { microkernel(&Job { groups, ..job }) }

    let Some((sums, _)) = groups.unscaled else { return };
    // SAFETY: the row and the column are those of a result, which an earlier group has written.
    progress.end_lap(product, scratch, sums, |row, col, total| unsafe {
        let [left, right] = [groups.scales[0].from(0, row), groups.scales[1].from(0, col / PANEL)]
            .map(|plane| plane.at.cast::<f32>());
        let (result, term) =
            (job.results.add(row * job.pitch + col), total * (*left * *right.add(col % PANEL)));
        *result = if job.resumes { *result + term } else { term };
    });
}
