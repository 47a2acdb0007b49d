//! The product of two integer operands: an exact sum for each group, scaled and added in order.

use super::left::{self, Rows, SLACK};
use super::microkernel::{Groups, Job};
use super::panel::{self, PANEL, ROW_BYTES, Shared};
use super::side::{Held, Plane};
use super::{Buffers, Piece, Product, Progress};
use crate::read::Stretch;
use crate::words::Dtype;
use crate::words::scratch::{Budget, Buffer};

/// The rows that are gathered at a time, where they are not dense bytes already.
const GATHERED: usize = 16;

impl Product {
    fn groups_in_piece(&self) -> usize {
        if self.takes_whole_groups() { self.piece / self.group() + 1 } else { 1 }
    }

    /// The bytes to the second half of an arranged row, and to the next row.
    fn row_bytes(&self) -> (usize, usize) {
        let half = self.piece + 8 + SLACK;
        let is_spread = self.microkernels.spreads_bytes && self.right.dtype.bits() == 8;
        if is_spread { (half, 2 * half) } else { (4, half) }
    }
}

pub(super) fn lay_out(product: &Product, rows: usize, budget: &mut Budget) -> Buffers {
    let (&Product { left, right, pitch, piece, .. }, mut buffers) = (product, Buffers::default());
    let (groups, row_bytes) = (product.groups_in_piece(), product.row_bytes().1);
    buffers.left.elements = budget.take(rows * row_bytes);
    buffers.left.planes = left.take_planes(rows, piece, budget);
    buffers.left.sums = budget.take_array::<i32>(rows * groups);
    let strip = panel::lay_out(&right, pitch, piece, &mut buffers, budget);
    buffers.strip =
        budget.take(strip.max(if left.is_direct { piece } else { GATHERED.min(rows) * piece }));
    buffers.right.sums = budget.take_array::<i32>(groups * pitch);
    buffers.ones = budget.take(row_bytes + 4 * groups);
    buffers.sums = budget.take_array::<i32>(if product.group() > piece.min(super::LAP) {
        rows * pitch
    } else {
        0
    });
    buffers
}

/// Where `count` arranged rows of a piece go.
fn rows_in(
    product: &Product,
    depth: Stretch,
    count: usize,
    to: Buffer<'_>,
    sums: Buffer<'_>,
) -> Rows {
    let ((half, further), step) = (product.row_bytes(), panel::step(product.right.dtype));
    let to =
        Plane { at: to.at(0, count * further), deeper: step as isize, further: further as isize };
    let sums = Plane {
        at: sums.at(0, 4 * count * depth.len.div_ceil(product.group())),
        deeper: 4 * count as isize,
        further: 4,
    };
    let (lead, flip) = (depth.start % step, left::bias(product.left.dtype) as u8);
    assert!(depth.len <= product.piece);
    Rows {
        count,
        from: to,
        len: depth.len,
        flip,
        lead,
        group: product.group(),
        meets_nibbles: step == 8,
        to,
        half,
        sums,
    }
}

fn arrange_left(
    product: &Product,
    &Piece { ref left, rows, depth, scratch, .. }: &Piece<'_>,
    all: &Rows,
) {
    if let Some(grid) = left.elements.in_place(rows, depth).filter(|_| product.left.is_direct) {
        assert!(grid.col == 1 || depth.len == 1);
        let from = Plane { at: grid.at(0, 0), deeper: 0, further: grid.row };
        // SAFETY: these are the rows of the piece, and the buffers were checked.
        return unsafe { (product.microkernels.arrange)(&Rows { from, ..*all }) };
    }
    let strip = scratch.region(product.buffers.strip);
    for first in (0..rows.len).step_by(GATHERED) {
        let own = Stretch {
            start: rows.start + first,
            len: GATHERED.min(rows.len - first),
            pitch: depth.len,
            ..rows
        };
        left.elements.fill(&[own, depth], strip, Dtype::U8);
        let from = Plane { at: strip.at(0, 0), deeper: 0, further: depth.len as isize };
        let own = Rows {
            count: own.len,
            from,
            to: all.to.from(0, first),
            sums: all.sums.from(0, first),
            ..*all
        };
        // SAFETY: the strip has just been filled with these rows.
        unsafe { (product.microkernels.arrange)(&own) }
    }
}

pub(super) fn multiply(
    product: &Product,
    piece: &Piece<'_>,
    progress: &Progress,
    held: &mut [Held; 2],
) {
    let (buffers, &Piece { ref left, ref right, rows, cols, depth, scratch, .. }) =
        (&product.buffers, piece);
    let (group, step, bias) =
        (product.group(), panel::step(product.right.dtype), left::bias(product.left.dtype));
    let arranged = rows_in(
        product,
        depth,
        rows.len,
        scratch.region(buffers.left.elements),
        scratch.region(buffers.left.sums),
    );
    let is_new = left.is_new(&mut held[0], rows, depth);
    if is_new {
        arrange_left(product, piece, &arranged);
    }
    let planes = (buffers.left.planes.map(|region| scratch.region(region)), rows.len);
    let [scales, zeros] = left.planes(&product.left, [rows, depth], planes, is_new.then_some(bias));
    let (scale, zero) = (left.raw.shared_parameters().0, left.raw.shared_parameters().1 + bias);
    let shared = Shared::of(right);
    let (panels, are_new) = panel::of_piece(product, piece, &shared, &mut held[1]);

    let is_scaled = progress.closes_group && progress.lap.is_none();
    let sums = || scratch.region(buffers.sums).items::<i32>(progress.extent);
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
        steps: (arranged.lead + depth.len).div_ceil(step),
        left: arranged.to,
        half: arranged.half as isize,
        right: panels.words,
        results: progress.results,
        pitch: product.pitch,
        resumes: depth.start >= group,
        groups: None,
    };
    let microkernel =
        if step == 8 { product.microkernels.nibbles } else { product.microkernels.bytes };

    let packed_sums = product.right.packing.and_then(|packing| packing.sums(right.raw));
    groups.column_sums = match packed_sums.filter(|_| group == product.depth) {
        _ if zeros.is_none() && zero == 0 => None,
        Some(sums) => progress.closes_group.then(|| sums.from(0, right.first_column(cols) / PANEL)),
        // They are what a row of ones gives.
        None => {
            let to = scratch
                .region(buffers.right.sums)
                .items::<i32>(depth.len.div_ceil(group) * product.pitch);
            if are_new {
                let (strip, ones) = (scratch.region(buffers.strip), scratch.region(buffers.ones));
                strip.fill(depth.len, 1_u8);
                let ones = rows_in(product, depth, 1, ones, ones.skip(product.row_bytes().1));
                let summing = Groups {
                    row_sums: ones.sums,
                    carried: None,
                    unscaled: Some((to, product.pitch)),
                    ..groups
                };
                // SAFETY: the row, the panels and the sums were found or filled for this piece.
                unsafe {
                    (product.microkernels.arrange)(&Rows {
                        from: Plane { at: strip.at(0, 0), ..ones.to },
                        flip: 0,
                        ..ones
                    });
                    microkernel(&Job { rows: 1, left: ones.to, groups: Some(&summing), ..job });
                }
            }
            Some(Plane {
                at: to.cast(),
                deeper: 4 * product.pitch as isize,
                further: ROW_BYTES as isize,
            })
        }
    };
    // SAFETY: each plane was found or filled for this piece, and the results were checked.
    unsafe { microkernel(&Job { groups: Some(&groups), ..job }) }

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
