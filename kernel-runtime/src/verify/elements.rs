//! Finds an operand's element, and its scale and zero point, from a position along each axis.

use super::numbers::{self, Step};
use crate::Granularity;
use crate::operand::Raw;
use crate::operand::quantized::{Parameters, Quant};
use crate::plan::bind::{AXES, Binding};
use alloc::vec::Vec;

/// A position along each axis of a binding.
pub(super) type Position = [usize; AXES];

/// Calls `visit` with each position along `axes`, row-major. The other axes stay as in `at`.
pub(super) fn each_position(
    binding: &Binding,
    axes: &[u8],
    mut at: Position,
    visit: &mut dyn FnMut(&Position),
) {
    let Some((&outer, inner)) = axes.split_first() else { return visit(&at) };
    for i in 0..binding.len(outer) {
        at[usize::from(outer)] = i;
        if inner.is_empty() { visit(&at) } else { each_position(binding, inner, at, visit) }
    }
}

/// An operand of a checked call.
pub(super) struct Elements<'a> {
    pub(super) raw: &'a Raw,
    /// The axis of each dimension.
    pub(super) axes: &'a [u8],
    /// Every scale with its zero point. A plain operand has none.
    steps: Vec<Step>,
}

impl<'a> Elements<'a> {
    /// # Safety
    /// The operand must be alive for `'a`, not packed, and have passed the checks of a call.
    pub(super) unsafe fn new(raw: &'a Raw, axes: &'a [u8]) -> Self {
        let parameter = |list: Parameters, i: usize| {
            // SAFETY: there are as many zero points as scales, and both are alive.
            let bits = unsafe {
                numbers::read(list.base, list.dtype, list.offset + i as isize * list.step)
            };
            numbers::decode(list.dtype, bits)
        };
        let steps = raw.quant.iter().flat_map(|quant| {
            (0..quant.scales.map_or(1, |scales| scales.len)).map(move |i| Step {
                scale: quant.scales.map_or(quant.scale, |scales| parameter(scales, i) as f32),
                zero: quant.zeros.map_or(quant.zero.into(), |zeros| parameter(zeros, i)),
            })
        });
        Self { raw, axes: &axes[..raw.layout.shape.len()], steps: steps.collect() }
    }

    /// The index along a dimension, which is 0 where it broadcasts.
    fn index(&self, dimension: usize, at: &Position) -> usize {
        let len = self.raw.layout.shape[dimension];
        let index = if len == 1 { 0 } else { at[usize::from(self.axes[dimension])] };
        assert!(index < len, "the reference left an operand");
        index
    }

    pub(super) fn offset(&self, at: &Position) -> isize {
        let layout = &self.raw.layout;
        (0..self.axes.len()).fold(layout.offset, |offset, dimension| {
            offset + self.index(dimension, at) as isize * layout.strides[dimension]
        })
    }

    fn dimension_of(&self, quant: &Quant) -> usize {
        quant.axis.rem_euclid(self.axes.len() as isize) as usize
    }

    /// How the scales are shared, along which axis, and in runs of what length.
    pub(super) fn sharing(&self) -> Option<(Granularity, u8, usize)> {
        let quant = self.raw.quant.filter(|quant| quant.granularity != Granularity::PerTensor)?;
        Some((quant.granularity, self.axes[self.dimension_of(&quant)], quant.block))
    }

    pub(super) fn step(&self, at: &Position) -> Option<Step> {
        let quant = self.raw.quant.as_ref()?;
        let number = match quant.granularity {
            Granularity::PerTensor => 0,
            Granularity::PerAxis => self.index(self.dimension_of(quant), at),
            Granularity::Blocked => (0..self.axes.len()).fold(0, |number, dimension| {
                let block = if dimension == self.dimension_of(quant) { quant.block } else { 1 };
                number * self.raw.layout.shape[dimension].div_ceil(block)
                    + self.index(dimension, at) / block
            }),
        };
        Some(self.steps[number])
    }

    /// Whether the two have the same dtype, and the same parameters for each element.
    pub(super) fn is_stored_as(&self, other: &Self) -> bool {
        let is_blocked = matches!(self.sharing(), Some((Granularity::Blocked, ..)));
        (self.raw.dtype, self.sharing(), &self.steps)
            == (other.raw.dtype, other.sharing(), &other.steps)
            && (!is_blocked || self.axes == other.axes)
    }

    pub(super) fn bits(&self, at: &Position) -> u64 {
        // SAFETY: `offset` gives only elements of the operand, which is alive.
        unsafe { numbers::read(self.raw.base, self.raw.dtype, self.offset(at)) }
    }

    pub(super) fn load(&self, at: &Position) -> f64 {
        match self.step(at) {
            Some(step) => step.decode(self.raw.dtype, self.bits(at)),
            None => numbers::decode(self.raw.dtype, self.bits(at)),
        }
    }

    /// The bits that storing `value` gives.
    pub(super) fn encode(&self, at: &Position, value: f64) -> u64 {
        match (self.step(at), &self.raw.quant) {
            (Some(step), Some(quant)) => step.encode(self.raw.dtype, value, quant.ties_away),
            _ => numbers::encode(self.raw.dtype, value),
        }
    }

    /// # Safety
    /// The operand must be an output.
    pub(super) unsafe fn set_bits(&self, at: &Position, bits: u64) {
        // SAFETY: `offset` gives only elements of the operand, which is alive and writable.
        unsafe { numbers::write(self.raw.base, self.raw.dtype, self.offset(at), bits) }
    }
}
