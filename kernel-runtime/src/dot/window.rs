//! Lets a microkernel read a window of bytes by the address of each run, as it does one of floats.
//!
//! Codes that it can take as they are stay where they lie. Any others are converted a
//! [span](crate::read::span) at a time, so each pixel is converted about once, and not for each tap.

use super::left::{Rows, SLACK};
use super::microkernel::{RunTable, SPARE_ROWS};
use super::panel::{self, BYTE_STEP};
use super::side::{Plane, StagedRanges};
use super::{Buffers, Product, ProductTile, WORD_BYTES};
use crate::read::runs::Runs;
use crate::types::scratch::{Budget, Buffer, LINE};

impl Product {
    /// Whether the codes of the left side must be converted before a microkernel takes them.
    pub(crate) fn converts_left(&self) -> bool {
        self.left_bias() != 0 || self.spreads_left()
    }
}

/// Takes the buffers of the left side, for tiles of so many rows.
pub(super) fn lay_out(
    product: &Product,
    runs: Runs,
    rows: usize,
    buffers: &mut Buffers,
    budget: &mut Budget,
) {
    let k_block = product.k_block;
    let span = product.left.spans.map_or(0, |[along_rows, along_k]| {
        along_rows.across(rows).saturating_add(along_k.across(k_block) + 1)
    });
    // A row that is spread has a second copy. Each ends with the slack that arranging it needs.
    let copy_bytes = span.saturating_add(runs.room(rows, k_block) + LINE + SLACK);
    let copies = 1 + usize::from(product.spreads_left());
    buffers.left.elements =
        budget.take(copies.saturating_mul(copy_bytes).saturating_add(copies * LINE));
    buffers.runs = budget.take_array::<*const u8>(rows * (k_block / runs.len) + SPARE_ROWS);
}

/// The bytes from each left word to its copy for the second half of a step.
pub(super) fn half_offset(product: &Product) -> usize {
    product.buffers.left.elements.bytes as usize / 2 / LINE * LINE
}

/// Lists the runs of a tile's k block, unless they are listed already.
pub(super) fn list_runs(
    product: &Product,
    runs: Runs,
    tile: &ProductTile<'_>,
    staged: &mut StagedRanges,
) -> RunTable {
    let &ProductTile { ref left, rows, k, scratch, .. } = tile;
    let table = scratch.region(product.buffers.runs);
    if left.needs_staging(staged, rows, k) {
        let buffer = scratch.region(product.buffers.left.elements);
        let flip = product.left_bias() as u8;
        let mut elements = left.elements;
        let mut span_bytes = 0;
        if product.left.spans.is_some() {
            let span = elements.span([rows, k], 0..left.len as isize);
            // SAFETY: an operand that has spans has no gaps, so all of the span is its elements.
            let codes =
                unsafe { core::slice::from_raw_parts(elements.address(span.start), span.len()) };
            panel::copy_flipped(elements.cpu, codes, buffer, flip);
            // SAFETY: the buffer now has each element of the two ranges that is inside the operand.
            elements = unsafe { elements.moved(span.start, buffer.at(0, 0)) };
            span_bytes = span.len().next_multiple_of(LINE);
            buffer.skip(span.len()).fill(span_bytes - span.len(), 0_u8);
        }
        let outside = u32::from_ne_bytes([left.shared_zero as u8 ^ flip; WORD_BYTES]);
        let padded_bytes =
            elements.find_runs([rows, k], runs, (table, buffer.skip(span_bytes)), outside);
        let entries = rows.len * (k.len / runs.len);
        table
            .skip(entries * size_of::<*const u8>())
            .fill(SPARE_ROWS, buffer.at(span_bytes, runs.len));
        if product.spreads_left() {
            spread(product, buffer, span_bytes + padded_bytes);
        }
    }
    RunTable {
        addresses: table.items(0),
        steps: runs.len / BYTE_STEP,
        shift: 0,
        right_starts: core::ptr::null(),
    }
}

/// Arranges the first `len` bytes of a buffer as one row, with a copy for each half of a step.
fn spread(product: &Product, buffer: Buffer<'_>, len: usize) {
    let half_offset = half_offset(product);
    assert!(len + SLACK <= half_offset);
    buffer.skip(len).fill(SLACK, 0_u8);
    let row = Rows {
        count: 1,
        codes: Plane {
            at: buffer.at(0, 2 * half_offset),
            k_stride: BYTE_STEP as isize,
            n_stride: 0,
        },
        len,
        flip: 0,
        is_unsigned: false,
        lead: 0,
        group: len,
        meets_nibbles: false,
        is_spread: true,
        half_offset,
        sums: Plane::NONE,
        right_zero: Some(0),
    };
    // SAFETY: the row and its slack have been written, there is room for both copies, and it has no sums.
    unsafe { (product.microkernels.arrange)(&row) }
}
