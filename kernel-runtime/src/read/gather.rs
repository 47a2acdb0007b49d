//! Copies a rectangle from each offset of a list.

use super::copy::Grid;
use crate::types::Dtype;

/// A rectangle in each of some places. They are evenly spaced where they go, but not where they come from.
pub(super) struct Gather<'a> {
    /// The first rectangle, without its offset from the list.
    pub(super) from: Grid,
    pub(super) to: Grid,
    pub(super) rows: usize,
    pub(super) cols: usize,
    pub(super) offsets: &'a [i32],
    /// What each further place adds on both sides, beside its offset.
    pub(super) steps: [isize; 2],
}

impl Gather<'_> {
    /// Whether elements of a dtype can be gathered.
    pub(super) fn takes(dtype: Dtype) -> bool {
        dtype.bits() >= 8
    }

    /// # Safety
    /// For the dtype, each rectangle must be readable where it comes from and writable where it goes.
    pub(super) unsafe fn copy(&self, dtype: Dtype) {
        let size = dtype.bytes_for(1);
        let is_dense = (self.from.col, self.to.col) == (1, 1);
        // The elements of a dense row move together, as the channels of a pixel do.
        let (cols, bytes) = if is_dense { (1, self.cols * size) } else { (self.cols, size) };
        let copy_list: unsafe fn(&Self, *const u8, *mut u8, usize, usize) = match (bytes, size) {
            (1, 1) => Self::copy_list::<1, 1>,
            (2, 2) => Self::copy_list::<2, 2>,
            (4, 4) => Self::copy_list::<4, 4>,
            (8, 8) => Self::copy_list::<8, 8>,
            (..4, _) => Self::copy_list::<2, 0>,
            (4..8, _) => Self::copy_list::<4, 0>,
            (8..16, _) => Self::copy_list::<8, 0>,
            (16..=32, _) => Self::copy_list::<16, 0>,
            _ => Self::copy_list::<0, 0>,
        };
        for (row, col) in (0..self.rows).flat_map(|row| (0..cols).map(move |col| (row, col))) {
            let address =
                |grid: Grid| grid.base.wrapping_offset(dtype.byte_of(grid.from(row, col).offset));
            // SAFETY: the caller vouches for this part of each rectangle.
            unsafe { copy_list(self, address(self.from), address(self.to), size, bytes) }
        }
    }

    /// Copies `bytes` bytes for each offset, which counts elements of `size` bytes.
    ///
    /// With a `SIZE`, that is one element of so many bytes. Otherwise it takes two moves of `MOVE` bytes,
    /// which may overlap, or without that a call.
    ///
    /// # Safety
    /// Those bytes must be readable, and the places that they go to writable.
    unsafe fn copy_list<const MOVE: usize, const SIZE: usize>(
        &self,
        mut from: *const u8,
        mut to: *mut u8,
        size: usize,
        bytes: usize,
    ) {
        let size = if SIZE != 0 { SIZE } else { size } as isize;
        if SIZE != 0 && self.steps == [0, 1] {
            // The loop of a plain gather is so short that two more additions would show.
            for (i, &offset) in self.offsets.iter().enumerate() {
                let source = from.wrapping_offset(offset as isize * size);
                // SAFETY: the caller vouches for the element.
                unsafe { to.add(i * SIZE).copy_from_nonoverlapping(source, SIZE) }
            }
            return;
        }
        let [from_step, to_step] = self.steps.map(|step| step * size);
        for &offset in self.offsets {
            let source = from.wrapping_offset(offset as isize * size);
            // SAFETY: the caller vouches for the bytes, of which there are at least `MOVE`.
            unsafe {
                to.copy_from_nonoverlapping(source, if MOVE == 0 { bytes } else { MOVE });
                if MOVE != 0 && SIZE == 0 {
                    to.add(bytes - MOVE).copy_from_nonoverlapping(source.add(bytes - MOVE), MOVE);
                }
            }
            (from, to) = (from.wrapping_offset(from_step), to.wrapping_offset(to_step));
        }
    }
}
