//! Copies 4-bit elements by spreading them to bytes, moving those, and packing them again.

use super::copy::{Grid, Move};
use crate::simd::Simd;
use crate::types::scratch::IS_SMALL;
use crate::types::{Cpu, Dtype};
use core::mem::MaybeUninit;

/// The elements that are copied at a time. Two buffers of so many bytes are on the stack.
const BLOCK: usize = if IS_SMALL { 256 } else { 2048 };
const NIBBLE_BITS: isize = 4;
const LOW_NIBBLE: u8 = 0x0f;

/// Copies a move of 4-bit elements that has been straightened.
pub(super) fn copy(cpu: Cpu, elements: &Move) {
    let mut buffers = [MaybeUninit::<[u8; BLOCK]>::uninit(); 2];
    let [by_rows, by_columns] = buffers.each_mut().map(MaybeUninit::as_mut_ptr);
    for block in elements.blocks(BLOCK) {
        let by_rows = Grid::rows(by_rows, block.cols);
        let by_columns = Grid::rows(by_columns, block.rows).transposed();
        let is_dense_down_columns = block.from.row == 1 && block.from.col != 1 && block.rows > 1;
        if is_dense_down_columns {
            // Unpacking is fast only along dense nibbles, so the transpose is done on bytes.
            unpack(cpu, &Move { to: by_columns, ..block }.transposed());
            Move { from: by_columns, to: by_rows, ..block }.copy(cpu, Dtype::U8);
        } else {
            unpack(cpu, &Move { to: by_rows, ..block }.straightened());
        }
        pack(cpu, &Move { from: by_rows, ..block }.straightened());
    }
}

dispatch!(pub(super) fn unpack(nibbles_to_bytes: &Move) = transfer[Unpack];);
dispatch!(fn pack(bytes_to_nibbles: &Move) = transfer[Pack];);

/// Which way [`transfer`] goes. `dispatch!` passes only types, so this is not a `const` parameter.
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

/// Moves elements between a grid of nibbles and a grid of bytes. The compiler vectorizes the loop
/// over pairs with the features of `S`.
#[inline(always)]
fn transfer<S: Simd, D: Direction>(_: S, &Move { from, to, rows, cols }: &Move) {
    let (nibbles, bytes) = if D::PACKS { (to, from) } else { (from, to) };
    let is_dense = nibbles.col == 1 && bytes.col == 1;
    for row in 0..rows {
        // A dense row is pairs that share a byte, after one nibble if it starts in the middle of
        // one.
        let first = nibbles.from(row, 0).offset;
        let lead = if is_dense { first as usize % 2 } else { 0 };
        let pairs = if is_dense { (cols - lead) / 2 } else { 0 };
        let packed = nibbles.base.wrapping_offset((first + 1) >> 1);
        let spread = bytes.at::<u8>(row, lead);
        for pair in 0..pairs {
            // SAFETY: both elements are in the move, on both sides.
            unsafe {
                let both = packed.add(pair);
                let low = spread.add(2 * pair);
                let high = spread.add(2 * pair + 1);
                if D::PACKS {
                    *both = *low | *high << NIBBLE_BITS
                } else {
                    (*low, *high) = (*both & LOW_NIBBLE, *both >> NIBBLE_BITS)
                }
            }
        }
        for col in (0..lead).chain(lead + 2 * pairs..cols) {
            let nibble = nibbles.from(row, col).offset;
            let both = nibbles.base.wrapping_offset(nibble >> 1);
            let shift = NIBBLE_BITS * (nibble & 1);
            let byte = bytes.at::<u8>(row, col);
            // SAFETY: the element is in the move. 4-bit data is always initialized, so the other
            // half of its byte may be read.
            unsafe {
                if D::PACKS {
                    *both = *both & !(LOW_NIBBLE << shift) | *byte << shift
                } else {
                    *byte = *both >> shift & LOW_NIBBLE
                }
            }
        }
    }
}
