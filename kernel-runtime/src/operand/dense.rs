//! The few facts about an operand that the short way of calling needs.

use super::quantized::Quant;
use crate::Dtype;
use crate::layout::Layout;

/// A dense operand that starts on a byte, and is plain or quantized per tensor.
#[derive(Clone, Copy)]
pub struct Dense<'a> {
    pub(crate) at: *mut u8,
    pub(crate) elements: usize,
    /// `None` for one axis.
    shape: Option<&'a [usize]>,
    pub(crate) scale: f32,
    pub(crate) zero: i32,
    pub(crate) dtype: Dtype,
    pub(crate) ties_away: bool,
    pub(crate) may_alias: bool,
    is_quantized: bool,
}

impl<'a> Dense<'a> {
    #[inline]
    pub(super) fn new(
        at: *mut u8,
        dtype: Dtype,
        elements: usize,
        shape: Option<&'a [usize]>,
    ) -> Self {
        let shape = shape.filter(|shape| shape.len() != 1);
        Self {
            at,
            elements,
            shape,
            scale: 1.0,
            zero: 0,
            dtype,
            ties_away: false,
            may_alias: false,
            is_quantized: false,
        }
    }

    #[inline]
    pub(super) fn of(
        base: *mut u8,
        dtype: Dtype,
        layout: &'a Layout,
        may_alias: bool,
    ) -> Option<Self> {
        let at = base.wrapping_offset(dtype.byte_of(layout.offset));
        let suits = layout.is_dense && (dtype.bits() > 4 || layout.offset % 2 == 0);
        suits.then(|| Self {
            may_alias,
            ..Self::new(at, dtype, layout.elements, Some(&layout.shape))
        })
    }

    #[inline]
    pub(super) fn quantized(self, quant: &Quant) -> Option<Self> {
        let Quant { scale, zero, ties_away, granularity, .. } = *quant;
        let suits = granularity == crate::Granularity::PerTensor && !self.is_quantized;
        suits.then_some(Self { scale, zero, ties_away, is_quantized: true, ..self })
    }

    #[inline]
    pub(crate) fn has_shape_of(&self, other: &Self) -> bool {
        match (self.shape, other.shape) {
            (None, None) => self.elements == other.elements,
            (Some(a), Some(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a == b),
            _ => false,
        }
    }
}
