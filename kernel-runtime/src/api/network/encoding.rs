//! How a value of a network is stored, before it has a shape or memory.

use crate::types::Raw;
use crate::types::layout::Layout;
use crate::{Dtype, Format, Quantized};
use core::fmt;
use core::marker::PhantomData;

/// A dtype, and for codes their scales and zero points.
///
/// It is made from a [`Dtype`], a [`Format`], or from [`affine`](crate::affine) or its kin with a `Dtype` in
/// place of the codes.
///
/// ```
/// use kernelsmith::{Dtype, Encoding, symmetric_per_axis};
///
/// let scales = [0.5_f32, 0.25];
/// let encodings: [Encoding; 2] = [Dtype::F16.into(), symmetric_per_axis(Dtype::I8, 0, &scales).into()];
/// assert_eq!(encodings[1].storage().to_string(), "symmetric<i8, per_axis>");
/// ```
#[derive(Clone, Copy)]
pub struct Encoding<'a>(pub(super) Raw, PhantomData<&'a ()>);

// SAFETY: it points only to parameters, which `Quantized` lets other threads share.
unsafe impl Send for Encoding<'_> {}
// SAFETY: as above.
unsafe impl Sync for Encoding<'_> {}

impl Encoding<'_> {
    /// The encoding without its parameters.
    #[must_use]
    pub fn storage(&self) -> crate::Storage {
        self.0.storage()
    }
}

impl From<Dtype> for Encoding<'_> {
    fn from(dtype: Dtype) -> Self {
        Self(Raw::new(core::ptr::null_mut(), dtype, Layout::line(0)), PhantomData)
    }
}

impl From<Format> for Encoding<'_> {
    fn from(format: Format) -> Self {
        Self(Raw { format: Some(format), ..Self::from(Dtype::U8).0 }, PhantomData)
    }
}

impl<'a, S, G> From<Quantized<'a, Dtype, S, G>> for Encoding<'a> {
    fn from(quantized: Quantized<'a, Dtype, S, G>) -> Self {
        let codes = Self::from(quantized.codes).0;
        Self(Raw { quant: Some(quantized.quant), flaw: quantized.flaw, ..codes }, PhantomData)
    }
}

impl fmt::Debug for Encoding<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.storage())
    }
}
