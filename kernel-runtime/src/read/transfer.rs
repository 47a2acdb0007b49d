//! Moves a tile of an array to or from a buffer, one box with even strides at a time.

use super::area::{Area, Found};
use super::blocks::{self, Lines};
use super::copy::{Grid, Move};
use super::gather::Gather;
use super::lookups::LookupCache;
use super::nest::LoopId;
use super::picking::Picking;
use super::{LoopRange, Reader, convert};
use crate::simd::Simd;
use crate::types::Dtype;
use crate::types::format::LANES;
use crate::types::scratch::{Buffer, IS_SMALL};
use core::cell::RefCell;

impl Reader<'_> {
    /// Copies a tile to a buffer, as its own dtype or as one that [`convert`] gives. What is
    /// outside gets the low bits of `outside`, or is left as it is.
    pub(crate) fn fill(
        &self,
        ranges: &[LoopRange],
        to: Buffer<'_>,
        dtype: Dtype,
        outside: Option<u32>,
    ) {
        let buffer = covering(to, ranges, dtype);
        let copy = |in_array: Grid, in_buffer: Grid, rows, cols| {
            let from = Grid { base: self.origin, ..in_array };
            let to = Grid { base: buffer, ..in_buffer };
            if self.origin.is_null() {
                // SAFETY: the rectangle lies in the buffer.
                return write_offsets(self.cpu, &unsafe { Move::new(from, to, rows, cols) });
            }
            // SAFETY: the rectangle lies in the buffer, and in the nest.
            let elements = unsafe { Move::new(from, to, rows, cols) };
            match self.strides.format.inspect(|_| assert!(dtype == Dtype::F32)) {
                Some(format) => blocks::decode(self.cpu, format, elements),
                None if dtype == self.strides.dtype => self.copy_from_here(elements),
                None => convert(self.cpu, [self.strides.dtype, dtype], elements),
            }
        };
        // Most tiles are one rectangle, which needs no boxes.
        if let &[rows, cols] | &[rows, LoopRange { id: LoopId::UNIT, len: 1, .. }, cols] = ranges
            && (rows.unit, cols.unit) == (1, 1)
            && let Some(in_array) = self.in_place(rows, cols)
        {
            let in_buffer = Grid { col: cols.pitch as isize, ..Grid::rows(buffer, rows.pitch) };
            return copy(in_array, in_buffer, rows.len, cols.len);
        }
        let is_plain_copy = dtype == self.strides.dtype && self.strides.format.is_none();
        self.each_found(ranges, None, &mut |area, found| {
            // SAFETY: the buffer covers the ranges.
            if is_plain_copy && unsafe { self.gather(area, found, buffer) } {
                return;
            }
            area.each_box(found, &mut |area, is_inside| match outside {
                _ if is_inside => {
                    area.each_rectangle(&mut |[from, to], rows, cols| copy(from, to, rows, cols));
                }
                // SAFETY: the buffer covers the ranges.
                Some(bits) => unsafe { self.splat(area, buffer, dtype, bits) },
                None => {}
            });
        });
    }

    /// Copies the boxes of a list, and says whether it has. Any other box is left to the caller.
    ///
    /// # Safety
    /// For the array's dtype, `to` must be writable wherever the other side of the boxes leads.
    unsafe fn gather(&self, area: &Area, found: Found<'_>, to: *mut u8) -> bool {
        let can_gather = !IS_SMALL && Gather::takes(self.strides.dtype) && !self.origin.is_null();
        let Found::Listed(listed) = found else { return false };
        if !can_gather {
            return false;
        }
        let has_no_gaps = self.strides.has_no_gaps;
        area.each_rectangle(&mut |[from, there], rows, cols| {
            let from = Grid { base: self.origin, ..from };
            let to = Grid { base: to, ..there };
            // SAFETY: the rectangles lie in the nest, and the caller vouches for the other side.
            unsafe {
                Gather { from, to, rows, cols, listed, has_no_gaps }
                    .copy(self.cpu, self.strides.dtype)
            }
        });
        true
    }

    /// Sets what is outside of a tile, in a buffer of `f32`.
    pub(crate) fn fill_outside(&self, ranges: &[LoopRange], to: Buffer<'_>, number: f32) {
        let buffer = covering(to, ranges, Dtype::F32);
        self.each_area_outside(ranges, &mut |area| {
            // SAFETY: the buffer covers the ranges.
            unsafe { self.splat(area, buffer, Dtype::F32, number.to_bits()) }
        });
    }

    /// Sets each element of the other side of a box to the low bits of a word.
    ///
    /// # Safety
    /// `buffer` must be writable there.
    unsafe fn splat(&self, area: &Area, buffer: *mut u8, dtype: Dtype, bits: u32) {
        assert!(dtype.bits() <= 32);
        let mut element =
            if cfg!(target_endian = "big") { bits << (32 - dtype.bits().max(8)) } else { bits };
        let from = Grid { base: (&raw mut element).cast(), offset: 0, row: 0, col: 0 };
        area.each_rectangle_there(&mut |to, rows, cols| {
            // SAFETY: the rectangle lies in the buffer, and on the one element.
            unsafe { Move::new(from, Grid { base: buffer, ..to }, rows, cols) }
                .copy(self.cpu, dtype);
        });
    }

    /// The blocks of a format that some lines have along a range, which must be whole ones.
    pub(crate) fn lines(&self, lines: LoopRange, blocks: LoopRange) -> Lines {
        let format = self.strides.format.expect("only a format has blocks");
        let mut starts = [core::ptr::null(); LANES];
        assert!(self.strides.step(*self.nest, blocks.id) == Some(1) || blocks.len == 1);
        self.start_of(&blocks);
        let mut note = |in_array: Grid, lanes: Grid, rows, cols| {
            for (row, col) in (0..rows).flat_map(|row| (0..cols).map(move |col| (row, col))) {
                starts[lanes.from(row, col).offset as usize] =
                    format.block_at(self.origin, in_array.from(row, col).offset).cast_const();
            }
        };
        let first = LoopRange { len: 1, ..blocks };
        match self.in_place(first, lines) {
            Some(in_array) => note(in_array, Grid::rows(self.origin, 0), 1, lines.len),
            None => self.each_area(&[first, lines], &mut |area, is_inside| {
                assert!(is_inside);
                area.each_rectangle(&mut |[in_array, lanes], rows, cols| {
                    note(in_array, lanes, rows, cols)
                });
            }),
        }
        // SAFETY: each line has these blocks in the nest.
        unsafe {
            Lines::new(format, starts[..lines.len].iter().copied(), blocks.len / format.block_len())
        }
    }

    /// Copies a tile from a buffer that holds all of it: for a format, to one field.
    pub(crate) fn write_back(&self, ranges: &[LoopRange], from: Buffer<'_>, field: usize) {
        let base = covering(from, ranges, self.strides.dtype);
        self.each_area(ranges, &mut |area, _| {
            area.each_rectangle(&mut |[in_array, in_buffer], rows, cols| {
                let from = Grid { base, ..in_buffer };
                let to = Grid { base: self.origin, ..in_array };
                // SAFETY: the rectangle lies in the nest, and in the buffer. An output has no
                // picks.
                let elements = unsafe { Move::new(from, to, rows, cols) };
                match self.strides.format {
                    Some(format) => blocks::encode(format, &format.0.fields[field], elements),
                    None => elements.copy(self.cpu, self.strides.dtype),
                }
            });
        });
    }

    /// Copies a tile to an array of the same dtype and nest. The two must not overlap, and neither
    /// may have blocks.
    pub(crate) fn copy_to(&self, ranges: &[LoopRange], to: &Self) {
        let has_borders = |(picking, _): (&Picking, _)| picking.borders().next().is_some();
        if !IS_SMALL && self.picking.is_some_and(has_borders) {
            self.copy_with_cache(ranges, to);
        } else {
            self.copy_boxes(ranges, to);
        }
    }

    /// The same with one cache for all the boxes that borders are cut into. It is not inlined, so that no
    /// other copy pays for that stack.
    #[inline(never)]
    fn copy_with_cache(&self, ranges: &[LoopRange], to: &Self) {
        let cache = RefCell::new(LookupCache::EMPTY);
        Reader { lookup_cache: Some(&cache), ..*self }.copy_boxes(ranges, to);
    }

    fn copy_boxes(&self, ranges: &[LoopRange], to: &Self) {
        assert!(
            self.strides.dtype == to.strides.dtype
                && to.strides.block.is_none()
                && to.picking.is_none()
        );
        self.each_found(ranges, Some(to), &mut |area, found| {
            // SAFETY: the boxes lie in the nest on the other side too.
            if unsafe { self.gather(area, found, to.origin) } {
                return;
            }
            area.each_box(found, &mut |area, is_inside| {
                assert!(is_inside, "a copy has no `else`");
                area.each_rectangle(&mut |[from, there], rows, cols| {
                    let from = Grid { base: self.origin, ..from };
                    // SAFETY: the rectangle lies in the nest on both sides.
                    let elements =
                        unsafe { Move::new(from, Grid { base: to.origin, ..there }, rows, cols) };
                    self.copy_from_here(elements);
                });
            });
        });
    }

    /// Copies a rectangle of this array's elements.
    #[inline]
    fn copy_from_here(&self, mut elements: Move) {
        let dtype = self.strides.dtype;
        if !IS_SMALL && self.strides.has_no_gaps && !self.is_intermediate && dtype.bits() >= 8 {
            // SAFETY: the array has no gaps.
            elements = unsafe { elements.shuffle_short_rows(self.cpu, dtype.bytes_for(1)) };
        }
        elements.copy(self.cpu, dtype);
    }
}

/// The address of a buffer that must have room for the ranges.
#[inline]
fn covering(buffer: Buffer<'_>, ranges: &[LoopRange], dtype: Dtype) -> *mut u8 {
    let last: usize = ranges.iter().map(|range| (range.len - 1) * range.pitch).sum();
    buffer.at(0, dtype.bytes_for(last + 1))
}

dispatch!(fn write_offsets(elements: &Move) = write_offsets_with[];);

/// Writes the offset of each element that would be moved, as `i32`, and reads none of them.
#[inline(always)]
fn write_offsets_with<S: Simd>(_: S, &Move { from, to, rows, cols }: &Move) {
    for row in 0..rows {
        let first = from.from(row, 0).offset as i32;
        let write = |col: usize, step: isize| {
            let offset = first.wrapping_add((from.col as i32).wrapping_mul(col as i32));
            // SAFETY: the place is in the rectangle.
            unsafe { to.at::<i32>(row, 0).offset(col as isize * step).write_unaligned(offset) }
        };
        // With a constant step, the loop vectorizes.
        match to.col {
            1 if !IS_SMALL => (0..cols).for_each(|col| write(col, 1)),
            step => (0..cols).for_each(|col| write(col, step)),
        }
    }
}
