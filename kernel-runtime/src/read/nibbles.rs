//! Copies 4-bit elements by spreading them to bytes, moving those, and packing them again.

use super::copy::{Grid, Move};
use crate::simd::Simd;
use crate::types::scratch::IS_SMALL;
use crate::types::{Cpu, Dtype};
use core::mem::MaybeUninit;

const BLOCK: usize = if IS_SMALL { 256 } else { 2048 };

/// Copies a move that has been straightened.
pub(super) fn copy(cpu: Cpu, elements: &Move) {
    let mut buffers = [MaybeUninit::<[u8; BLOCK]>::uninit(); 2];
    let [spread, turned] = buffers.each_mut().map(MaybeUninit::as_mut_ptr);
    for block in elements.blocks(BLOCK) {
        let (spread, turned) =
            (Grid::rows(spread, block.cols), Grid::rows(turned, block.rows).transposed());
        if block.from.row == 1 && block.from.col != 1 && block.rows > 1 {
            unpack(cpu, &Move { to: turned, ..block }.transposed());
            Move { from: turned, to: spread, ..block }.copy(cpu, Dtype::U8);
        } else {
            unpack(cpu, &Move { to: spread, ..block }.straightened());
        }
        pack(cpu, &Move { from: spread, ..block }.straightened());
    }
}

dispatch!(pub(super) fn unpack(nibbles_to_bytes: &Move) = transfer[Unpack];);
dispatch!(fn pack(bytes_to_nibbles: &Move) = transfer[Pack];);

trait Direction {
    const PACKS: bool;
}

enum Unpack {}
enum Pack {}

impl Direction for Unpack {
    const PACKS: bool = false;
}

impl Direction for Pack {
    const PACKS: bool = true;
}

#[inline(always)]
fn transfer<S: Simd, D: Direction>(_: S, &Move { from, to, rows, cols }: &Move) {
    let (nibbles, bytes) = if D::PACKS { (to, from) } else { (from, to) };
    for row in 0..rows {
        let first = nibbles.from(row, 0).offset;
        let lead = first as usize % 2;
        let (lead, pairs) =
            if (nibbles.col, bytes.col) == (1, 1) { (lead, (cols - lead) / 2) } else { (0, 0) };
        let (whole, spread) =
            (nibbles.base.wrapping_offset((first + 1) >> 1), bytes.at::<u8>(row, lead));
        for pair in 0..pairs {
            // SAFETY: both elements are in the rectangle.
            unsafe {
                let (both, low, high) =
                    (whole.add(pair), spread.add(2 * pair), spread.add(2 * pair + 1));
                if D::PACKS {
                    *both = *low | *high << 4
                } else {
                    (*low, *high) = (*both & 15, *both >> 4)
                }
            }
        }
        for col in (0..lead).chain(lead + 2 * pairs..cols) {
            let (nibble, byte) = (nibbles.from(row, col).offset, bytes.at::<u8>(row, col));
            let (both, shift) = (nibbles.base.wrapping_offset(nibble >> 1), 4 * (nibble & 1));
            // SAFETY: the element is in the rectangle, and 4-bit data is always initialized.
            unsafe {
                if D::PACKS {
                    *both = *both & !(15 << shift) | *byte << shift
                } else {
                    *byte = *both >> shift & 15
                }
            }
        }
    }
}
