//! Memory for a made-up operand, with strides, gaps and a margin on both sides.

use super::numbers;
use crate::marker::Dyn;
use crate::types::random::Random;
use crate::{Dtype, Error, View, ViewMut};
use alloc::{vec, vec::Vec};

/// The least number of elements before and after those of the operand.
const MARGIN: usize = 2;

#[derive(Clone, PartialEq)]
pub(super) struct Buffer {
    pub(super) dtype: Dtype,
    bytes: Vec<u8>,
    /// The bytes before the first element, which may leave it unaligned.
    skipped: usize,
    /// The elements there is room for, gaps and margins included.
    pub(super) capacity: usize,
    pub(super) offset: usize,
    shape: Vec<usize>,
    strides: Vec<isize>,
}

impl Buffer {
    /// A buffer full of bytes that are NaN in no dtype.
    pub(super) fn new(
        dtype: Dtype,
        shape: Vec<usize>,
        is_dense: bool,
        random: &mut Random,
    ) -> Self {
        let mut unusual = |rarity| !is_dense && random.one_in(rarity);
        let [is_permuted, is_spaced, is_padded, is_reversed, is_shifted, is_unaligned] =
            [2, 4, 2, 4, 2, 4].map(&mut unusual);
        let mut order: Vec<_> = (0..shape.len()).rev().collect();
        if is_permuted {
            random.shuffle(&mut order);
        }
        let mut offset = MARGIN + if is_shifted { random.within(1..=7) } else { 0 };
        let (mut end, mut strides) = (offset, vec![0; shape.len()]);
        let mut stride = if is_spaced { random.within(2..=5) } else { 1 };
        for dimension in order {
            let reach = shape[dimension].saturating_sub(1) * stride;
            strides[dimension] = stride as isize;
            if is_reversed && random.one_in(2) {
                (strides[dimension], offset) = (-(stride as isize), offset + reach);
            }
            end += reach;
            stride += reach + if is_padded { random.below(4) } else { 0 };
        }
        let (capacity, skipped) =
            ((end + 1 + MARGIN).next_multiple_of(2), usize::from(is_unaligned));
        let bytes = vec![random.pick(&[0xa5, 0x5a]); skipped + dtype.bytes_for(capacity)];
        Self { dtype, bytes, skipped, capacity, offset, shape, strides }
    }

    /// Sets each element, in row-major order.
    pub(super) fn fill(&mut self, bits: &mut dyn FnMut() -> u64) {
        self.fill_from(0, self.offset as isize, bits);
    }

    /// Sets each element from position `first` on along one dimension.
    pub(super) fn fill_end(&mut self, dimension: usize, first: usize, bits: u64) {
        let len = self.shape[dimension];
        self.shape[dimension] = len.saturating_sub(first);
        let offset = self.offset as isize + first as isize * self.strides[dimension];
        self.fill_from(0, offset, &mut || bits);
        self.shape[dimension] = len;
    }

    fn fill_from(&mut self, dimension: usize, offset: isize, bits: &mut dyn FnMut() -> u64) {
        if dimension == self.shape.len() {
            assert!((offset as usize) < self.capacity);
            let base = self.bytes[self.skipped..].as_mut_ptr();
            // SAFETY: the offset was just checked.
            return unsafe { numbers::write(base, self.dtype, offset, bits()) };
        }
        for i in 0..self.shape[dimension] as isize {
            self.fill_from(dimension + 1, offset + i * self.strides[dimension], bits);
        }
    }

    /// The bytes of a dense buffer's elements.
    pub(super) fn blocks(&self) -> &[u8] {
        &self.bytes[self.skipped + self.offset..][..self.shape[0]]
    }

    pub(super) fn blocks_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.skipped + self.offset..][..self.shape[0]]
    }

    /// Makes all positions along one dimension the same element, as only an input's can be.
    pub(super) fn repeat_along(&mut self, dimension: usize) {
        self.strides[dimension] = 0;
    }

    /// The bits at an offset, whether or not an element is there.
    pub(super) fn bits(&self, offset: usize) -> u64 {
        assert!(offset < self.capacity);
        // SAFETY: the offset was just checked.
        unsafe { numbers::read(self.bytes[self.skipped..].as_ptr(), self.dtype, offset as isize) }
    }

    pub(super) fn view(&self) -> Result<View<'_, Dyn>, Error> {
        View::from_dtype(self.dtype, &self.bytes[self.skipped..], &[self.capacity])?.with_layout(
            self.offset,
            &self.shape,
            &self.strides,
        )
    }

    pub(super) fn view_mut(&mut self) -> Result<ViewMut<'_, Dyn>, Error> {
        ViewMut::from_dtype(self.dtype, &mut self.bytes[self.skipped..], &[self.capacity])?
            .with_layout(self.offset, &self.shape, &self.strides)
    }
}
