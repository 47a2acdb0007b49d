//! Codes together with their scales and zero points.

use super::{Dense, Input, Output, Raw, Readable, Writable};
use crate::Scheme;
use crate::exec::Options;
use crate::marker::{self, Affine, Blocked, PerAxis, PerTensor, Symmetric};
use crate::types::operand::{Arrays, Flaw, Parameters, Quant};
use core::fmt;
use core::marker::PhantomData;

/// Only blocks have parameters of several axes.
fn parameters(raw: &Raw, is_blocked: bool) -> Option<Parameters> {
    let is_plain =
        raw.quant.is_none() && raw.flaw.is_none() && raw.packed.is_none() && raw.format.is_none();
    Parameters::of(raw.base, raw.dtype, &raw.layout)
        .filter(|own| is_plain && (is_blocked || own.is_even()))
}

/// Codes `V` with their scales and zero points, as an input or an output.
///
/// [`affine`] and its kin make one. The call that it is passed to checks the parameters.
#[derive(Clone, Copy)]
#[must_use]
pub struct Quantized<'a, V, S, G> {
    pub(crate) codes: V,
    pub(crate) quant: Quant,
    pub(crate) flaw: Option<Flaw>,
    borrow: PhantomData<(&'a (), S, G)>,
}

// SAFETY: the parameters are shared borrows of plain data: they came from operands that are `Send`.
unsafe impl<V: Send, S, G> Send for Quantized<'_, V, S, G> {}
// SAFETY: as above.
unsafe impl<V: Sync, S, G> Sync for Quantized<'_, V, S, G> {}

impl<V, S, G> Quantized<'_, V, S, G> {
    #[inline]
    fn whole(codes: V, scheme: Scheme, scale: f32, zero: i32) -> Self {
        let quant = Quant { scheme, ties_away: false, scale, zero, arrays: None };
        Self { codes, quant, flaw: None, borrow: PhantomData }
    }

    fn along(
        codes: V,
        axis: isize,
        block: Option<usize>,
        scales: &Raw,
        zeros: Option<&Raw>,
    ) -> Self {
        let mut new = Self::whole(
            codes,
            if zeros.is_some() { Scheme::Affine } else { Scheme::Symmetric },
            1.0,
            0,
        );
        let (even_scales, even_zeros) = (
            parameters(scales, block.is_some()),
            zeros.map(|zeros| parameters(zeros, block.is_some())),
        );
        new.flaw =
            (even_scales.is_none() || matches!(even_zeros, Some(None))).then_some(Flaw::Parameters);
        new.quant.arrays = Some(Arrays {
            axis,
            block,
            scales: even_scales.unwrap_or(Parameters::even(scales.base, scales.dtype, 0)),
            zeros: even_zeros.flatten(),
        });
        new
    }

    /// Makes an output round ties away from zero, as Arm NN does, instead of to even.
    ///
    /// ```
    /// use kernelsmith::{ops, symmetric};
    ///
    /// let mut y = [0_i8; 2];
    /// ops::quantize(&[2.5_f32, -0.5], symmetric(&mut y, 1.0).ties_away())?;
    /// assert_eq!(y, [3, -1]);
    /// # Ok::<(), kernelsmith::Error>(())
    /// ```
    pub fn ties_away(mut self) -> Self {
        self.quant.ties_away = true;
        self
    }

    #[inline]
    fn attach(&self, mut raw: Raw) -> Raw {
        let twice = raw.quant.is_some() || raw.packed.is_some() || raw.format.is_some();
        raw.flaw = raw.flaw.or(self.flaw).or(twice.then_some(Flaw::QuantizedTwice));
        raw.quant = Some(self.quant);
        raw
    }
}

/// Codes that stand for `(code - zero_point) * scale`.
///
/// ```
/// use kernelsmith::{affine, ops};
///
/// let mut y = [0_u8; 3];
/// ops::quantize(&[63.5_f32, 49.5, 14.0], affine(&mut y, 0.5, 127))?;
/// assert_eq!(y, [254, 226, 155]);
/// # Ok::<(), kernelsmith::Error>(())
/// ```
#[inline]
pub fn affine<V>(
    codes: V,
    scale: f32,
    zero_point: i32,
) -> Quantized<'static, V, Affine, PerTensor> {
    Quantized::whole(codes, Scheme::Affine, scale, zero_point)
}

/// Codes that stand for `code * scale`.
#[inline]
pub fn symmetric<V>(codes: V, scale: f32) -> Quantized<'static, V, Symmetric, PerTensor> {
    Quantized::whole(codes, Scheme::Symmetric, scale, 0)
}

/// Codes with a scale and a zero point for each position along `axis`.
///
/// Scales are `f32`, `f16`, `bf16` or `e8m0`, and zero points any integer dtype. Each is a slice,
/// or a view whose elements are evenly spaced.
///
/// ```
/// use kernelsmith::{View, ViewMut, affine_per_axis, ops};
///
/// let codes = View::new(&[12_u8, 21, 14, 23], &[2, 2])?;
/// let mut y = [0.0_f32; 4];
/// ops::dequantize(affine_per_axis(codes, -1, &[0.5_f32, 4.0], &[10, 20]), ViewMut::new(&mut y, &[2, 2])?)?;
/// assert_eq!(y, [1.0, 4.0, 2.0, 12.0]);
/// # Ok::<(), kernelsmith::Error>(())
/// ```
pub fn affine_per_axis<'a, V>(
    codes: V,
    axis: isize,
    scales: impl Input + Send + 'a,
    zero_points: impl Input + Send + 'a,
) -> Quantized<'a, V, Affine, PerAxis> {
    Quantized::along(codes, axis, None, &scales.__raw(), Some(&zero_points.__raw()))
}

/// As [`affine_per_axis`], without zero points.
pub fn symmetric_per_axis<'a, V>(
    codes: V,
    axis: isize,
    scales: impl Input + Send + 'a,
) -> Quantized<'a, V, Symmetric, PerAxis> {
    Quantized::along(codes, axis, None, &scales.__raw(), None)
}

/// Codes with a scale and a zero point for each run of `block` elements along `axis`.
///
/// The last block may be short. The parameters are as for [`affine_per_axis`], and are row-major
/// in the shape of the codes, with `axis` shortened to its number of blocks. A view of that shape
/// may be sliced and permuted as the codes are.
pub fn affine_blocked<'a, V>(
    codes: V,
    axis: isize,
    block: usize,
    scales: impl Input + Send + 'a,
    zero_points: impl Input + Send + 'a,
) -> Quantized<'a, V, Affine, Blocked> {
    Quantized::along(codes, axis, Some(block), &scales.__raw(), Some(&zero_points.__raw()))
}

/// As [`affine_blocked`], without zero points.
///
/// ```
/// use kernelsmith::{I4, ops, symmetric_blocked};
///
/// let mut y = [I4(0); 2];
/// ops::quantize(&[1.0_f32, -2.0, 30.0, 40.0], symmetric_blocked(&mut y, 0, 2, &[1.0_f32, 10.0]))?;
/// assert_eq!(y, [I4(0xe1), I4(0x43)]);
/// # Ok::<(), kernelsmith::Error>(())
/// ```
pub fn symmetric_blocked<'a, V>(
    codes: V,
    axis: isize,
    block: usize,
    scales: impl Input + Send + 'a,
) -> Quantized<'a, V, Symmetric, Blocked> {
    Quantized::along(codes, axis, Some(block), &scales.__raw(), None)
}

// SAFETY: the codes are those of `V`, and the parameters are borrowed for `'a`.
unsafe impl<V: Input, S, G> Readable for Quantized<'_, V, S, G> {
    #[inline]
    fn __raw(&self) -> Raw {
        self.attach(self.codes.__raw())
    }

    #[inline]
    fn __dense(&self) -> Option<Dense<'_>> {
        self.codes.__dense()?.quantized(&self.quant)
    }
}

// SAFETY: as above.
unsafe impl<V: Output, S, G> Writable for Quantized<'_, V, S, G> {
    #[inline]
    fn __raw_mut(&mut self) -> Raw {
        let codes = self.codes.__raw_mut();
        self.attach(codes)
    }

    #[inline]
    fn __dense_mut(&mut self) -> Option<(Dense<'_>, Options<'_>)> {
        let (codes, options) = self.codes.__dense_mut()?;
        Some((codes.quantized(&self.quant)?, options))
    }

    #[inline]
    fn __options(&self) -> Options<'_> {
        self.codes.__options()
    }
}

#[diagnostic::do_not_recommend]
impl<V: Input, S, G> Input for Quantized<'_, V, S, G> {
    type Storage = marker::Quant<S, V::Storage, G>;
}

#[diagnostic::do_not_recommend]
impl<V: Output, S, G> Output for Quantized<'_, V, S, G> {
    type Storage = marker::Quant<S, V::Storage, G>;
}

impl<V: fmt::Debug, S, G> fmt::Debug for Quantized<'_, V, S, G> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, granularity) = (self.quant.scheme, self.quant.granularity());
        f.debug_tuple("Quantized")
            .field(&self.codes)
            .field(&scheme)
            .field(&granularity)
            .finish_non_exhaustive()
    }
}
