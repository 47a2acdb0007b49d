//! Finds an operand's element, and its scale and zero point, from a position along each axis.

use super::axes::{Axes, Dimensions, Position};
use super::interpreter::Number;
use super::numbers::{self, Step};
use super::{blocks, dot::Term};
use crate::types::Raw;
use crate::types::operand::{Arrays, Parameters};
use crate::{Dtype, Format, Granularity};
use alloc::vec::Vec;

/// An operand of a checked call.
pub(super) struct Elements<'a> {
    pub(super) raw: &'a Raw,
    pub(super) dimensions: Dimensions,
    /// Those of all the dimensions, and the length of every axis.
    pub(super) axes: Vec<usize>,
    lens: Position,
    /// Every scale with its zero point. A plain operand has none.
    steps: Vec<Step>,
}

impl<'a> Elements<'a> {
    /// # Safety
    /// The operand must be alive for `'a`, not packed, and have passed the checks of a call.
    pub(super) unsafe fn new(raw: &'a Raw, axes: &Axes, dimensions: Dimensions) -> Self {
        let parameter = |list: Parameters, i: usize| {
            // SAFETY: there are as many zero points as scales, and both are alive.
            let bits = unsafe { numbers::read(list.base, list.dtype, list.offset_of(i)) };
            numbers::decode(list.dtype, bits)
        };
        let steps = raw.quant.iter().flat_map(|quant| {
            (0..quant.arrays.map_or(1, |arrays| arrays.scales.len)).map(move |i| Step {
                scale: quant
                    .arrays
                    .map_or(quant.scale, |arrays| parameter(arrays.scales, i) as f32),
                zero: quant
                    .arrays
                    .and_then(|arrays| arrays.zeros)
                    .map_or(quant.zero.into(), |zeros| parameter(zeros, i)),
            })
        });
        Self { raw, axes: dimensions.concat(), dimensions, lens: axes.lens, steps: steps.collect() }
    }

    /// The index along a dimension, which is 0 where it broadcasts.
    pub(super) fn index(&self, dimension: usize, at: &Position) -> usize {
        let len = self.raw.layout.shape[dimension];
        let index = if len == 1 {
            0
        } else {
            self.dimensions[dimension]
                .iter()
                .fold(0, |index, &axis| index * self.lens[axis] + at[axis])
        };
        assert!(index < len, "the reference left an operand");
        index
    }

    pub(super) fn offset(&self, at: &Position) -> isize {
        let layout = &self.raw.layout;
        (0..self.dimensions.len()).fold(layout.offset, |offset, dimension| {
            offset + self.index(dimension, at) as isize * layout.strides[dimension]
        })
    }

    fn dimension_of(&self, arrays: &Arrays) -> usize {
        arrays.axis.rem_euclid(self.dimensions.len() as isize) as usize
    }

    /// How the scales are shared, along which axes, and in runs of what length.
    pub(super) fn sharing(&self) -> Option<(Granularity, &[usize], usize)> {
        let arrays = self.raw.arrays()?;
        Some((
            self.raw.quant?.granularity(),
            &self.dimensions[self.dimension_of(arrays)],
            arrays.block.unwrap_or(1),
        ))
    }

    pub(super) fn step(&self, at: &Position) -> Option<Step> {
        let number = match self.raw.quant.as_ref()?.arrays.as_ref() {
            None => 0,
            Some(arrays @ Arrays { block: None, .. }) => self.index(self.dimension_of(arrays), at),
            Some(arrays @ &Arrays { block: Some(block), .. }) => {
                (0..self.dimensions.len()).fold(0, |number, dimension| {
                    let block = if dimension == self.dimension_of(arrays) { block } else { 1 };
                    number * self.raw.layout.shape[dimension].div_ceil(block)
                        + self.index(dimension, at) / block
                })
            }
        };
        Some(self.steps[number])
    }

    /// Whether the two have the same dtype, and the same parameters for each element.
    pub(super) fn is_stored_as(&self, other: &Self) -> bool {
        let is_blocked = matches!(self.sharing(), Some((Granularity::Blocked, ..)));
        self.raw.format.or(other.raw.format).is_none()
            && (self.raw.dtype, self.sharing(), &self.steps)
                == (other.raw.dtype, other.sharing(), &other.steps)
            && (!is_blocked || self.axes == other.axes)
            && (self.sharing().is_none()
                || [self, other].iter().all(|own| own.axes.len() == own.dimensions.len()))
    }

    pub(super) fn bits(&self, at: &Position) -> u64 {
        // SAFETY: `offset` gives only elements of the operand, which is alive.
        unsafe { numbers::read(self.raw.base, self.raw.dtype, self.offset(at)) }
    }

    /// For a format, the block that has an element, and its place in that.
    fn block(&self, at: &Position) -> Option<(Format, *mut [u8], usize)> {
        let (format, offset) = (self.raw.format?, self.offset(at) as usize);
        let first = self.raw.base.wrapping_add(offset / format.block_len() * format.block_bytes());
        Some((
            format,
            core::ptr::slice_from_raw_parts_mut(first, format.block_bytes()),
            offset % format.block_len(),
        ))
    }

    /// The terms of an integer.
    pub(super) fn terms(&self, at: &Position) -> Vec<Term> {
        if let Some((format, block, element)) = self.block(at) {
            // SAFETY: as for `load`.
            return blocks::terms(format, unsafe { &*block }, element);
        }
        let step = self.step(at).unwrap_or(Step { scale: 1.0, zero: 0.0 });
        alloc::vec![(numbers::decode(self.raw.dtype, self.bits(at)) - step.zero, step.scale)]
    }

    pub(super) fn load(&self, at: &Position) -> f64 {
        if let Some((format, block, element)) = self.block(at) {
            // SAFETY: the block is one of the operand's, which is alive.
            return blocks::value(format, unsafe { &*block }, element);
        }
        self.decode(at, self.bits(at))
    }

    /// What some bits stand for at a position.
    pub(super) fn decode(&self, at: &Position, bits: u64) -> f64 {
        match self.step(at) {
            Some(step) => step.decode(self.raw.dtype, bits),
            None => numbers::decode(self.raw.dtype, bits),
        }
    }

    /// Whether it is of plain integers or `bool`.
    pub(super) fn is_whole(&self) -> bool {
        self.raw.quant.is_none()
            && self.raw.format.is_none()
            && numbers::whole_of(self.raw.dtype, 0).is_some()
    }

    /// The bits that storing a number gives. A whole one is exact if this is whole too.
    pub(super) fn stored(&self, at: &Position, number: Number, wide: bool) -> u64 {
        match number.exact().filter(|_| self.is_whole()) {
            Some(whole) => whole.encode(self.raw.dtype, wide),
            None => self.encode(at, number.real),
        }
    }

    /// The bits that storing `value` gives.
    pub(super) fn encode(&self, at: &Position, value: f64) -> u64 {
        match (self.step(at), &self.raw.quant) {
            (Some(step), Some(quant)) => step.encode(self.raw.dtype, value, quant.ties_away),
            _ => numbers::encode(self.raw.dtype_read(), value),
        }
    }

    /// For a format, `bits` are those of an `f32` for one field.
    ///
    /// # Safety
    /// The operand must be an output.
    pub(super) unsafe fn set_bits(&self, at: &Position, field: usize, bits: u64) {
        if let Some((format, block, element)) = self.block(at) {
            // SAFETY: the block is one of the operand's, which is alive and writable.
            return blocks::write(
                format,
                unsafe { &mut *block },
                element,
                &format.0.fields[field],
                numbers::decode(Dtype::F32, bits),
            );
        }
        // SAFETY: `offset` gives only elements of the operand, which is alive and writable.
        unsafe { numbers::write(self.raw.base, self.raw.dtype, self.offset(at), bits) }
    }
}
