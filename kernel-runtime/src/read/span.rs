//! Finds the stretch of memory that a tile of a window reads: some lines of its image.
//!
//! A product that must convert its codes can then do so once for each pixel. If it gathered the window
//! first, it would do so for each tap.

use super::nest::{LoopId, Nest, Strides};
use super::{LoopRange, Reader};
use core::ops::Range;

/// How far an array goes along a loop through which it never steps back.
#[derive(Clone, Copy)]
pub(crate) struct Reach {
    /// The elements from one position to the next, within a *line* of so many positions.
    step: usize,
    line: usize,
    /// The most elements that are skipped from one line to the next, beside a step.
    skip: usize,
    /// The elements from the first position to the last.
    total: usize,
}

impl Reach {
    /// The reach of an array along a loop, unless it steps back somewhere.
    pub(crate) fn of(strides: &Strides, nest: Nest<'_>, id: LoopId) -> Option<Self> {
        let mut dims = nest.loops[id].dims.iter().rev().peekable();
        let step = usize::try_from(strides.stride(**dims.peek()?)).ok()?;
        let mut reach = Self { step, line: 1, skip: 0, total: 0 };
        for &dim in dims {
            let stride = usize::try_from(strides.stride(dim)).ok()?;
            let len = nest.lens[dim.index()];
            reach.skip = reach.skip.max(stride.checked_sub(reach.total)?.saturating_sub(step));
            reach.total = reach.total.checked_add(stride.checked_mul(len.checked_sub(1)?)?)?;
            if reach.skip == 0 {
                reach.line *= len;
            }
        }
        Some(reach).filter(|_| strides.block.is_none())
    }

    /// The most elements from the first to the last of so many neighbouring positions.
    pub(crate) fn across(self, positions: usize) -> usize {
        let steps = positions.saturating_sub(1);
        let skipped = steps.div_ceil(self.line).saturating_mul(self.skip);
        steps.saturating_mul(self.step).saturating_add(skipped).min(self.total)
    }
}

impl Reader<'_> {
    /// The offsets from the first element of two ranges to past the last, as far as they lie in
    /// `memory`. The array must have a [`Reach`] along both.
    pub(crate) fn span(&self, ranges: [LoopRange; 2], memory: Range<isize>) -> Range<isize> {
        let corner = self.offset_outside(&ranges);
        let first: isize = ranges.iter().map(|range| self.reach(range.id, range.start)).sum();
        let last: isize =
            ranges.iter().map(|range| self.reach(range.id, range.start + range.len - 1)).sum();
        let inside = |offset: isize| (corner + offset).clamp(memory.start, memory.end);
        inside(first)..inside(last + 1)
    }

    /// The address of the element at an offset.
    pub(crate) fn address(&self, offset: isize) -> *const u8 {
        self.origin.wrapping_offset(self.strides.dtype.byte_of(offset))
    }

    /// A reader that finds the element at `offset` at an address, and the others around that.
    ///
    /// # Safety
    /// As for [`Reader::new`], with the new addresses.
    pub(crate) unsafe fn moved(self, offset: isize, to: *const u8) -> Self {
        Self { origin: to.cast_mut().wrapping_offset(-self.strides.dtype.byte_of(offset)), ..self }
    }
}
