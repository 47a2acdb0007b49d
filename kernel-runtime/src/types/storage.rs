//! How an operand's numbers are stored: a dtype, and perhaps a quantization scheme or a block format.

use super::{Dtype, Format};
use core::fmt;

macro_rules! granularities {
    ($($(#[$doc:meta])* $variant:ident $name:literal,)*) => {
        /// Which elements share a scale.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Granularity { $($(#[$doc])* $variant,)* }

        impl fmt::Display for Granularity {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $name,)* })
            }
        }
    };
}

kernelsmith_common::granularity_table!(granularities);

/// How a code stands for a real number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scheme {
    /// `(code - zero_point) * scale`.
    Affine,
    /// `code * scale`. It is accepted wherever `Affine` is.
    Symmetric,
}

/// An operand's type, as a spec writes it.
///
/// ```
/// use kernelsmith::{Dtype, Granularity, Storage};
///
/// assert_eq!(Storage::affine(Dtype::I4, Granularity::Blocked).to_string(), "affine<i4, blocked>");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Storage {
    dtype: Dtype,
    quantization: Option<(Scheme, Granularity)>,
    format: Option<Format>,
}

impl Storage {
    /// Elements that stand for themselves.
    #[must_use]
    pub const fn plain(dtype: Dtype) -> Self {
        Self { dtype, quantization: None, format: None }
    }

    /// Codes with scales and zero points.
    #[must_use]
    pub const fn affine(dtype: Dtype, granularity: Granularity) -> Self {
        Self { dtype, quantization: Some((Scheme::Affine, granularity)), format: None }
    }

    /// Codes with scales.
    #[must_use]
    pub const fn symmetric(dtype: Dtype, granularity: Granularity) -> Self {
        Self { dtype, quantization: Some((Scheme::Symmetric, granularity)), format: None }
    }

    #[inline(always)]
    pub(crate) fn quantized(scheme: Scheme, dtype: Dtype, granularity: Granularity) -> Self {
        Self { dtype, quantization: Some((scheme, granularity)), format: None }
    }

    /// Blocks of a format. Their dtype is `u8`.
    #[must_use]
    pub const fn blocks(format: Format) -> Self {
        Self { format: Some(format), ..Self::plain(Dtype::U8) }
    }

    /// The format, if the storage is blocks of one.
    #[must_use]
    pub const fn format(self) -> Option<Format> {
        self.format
    }

    /// The dtype of the elements or codes.
    #[must_use]
    pub const fn dtype(self) -> Dtype {
        self.dtype
    }

    /// The scheme and its granularity, if the storage is codes.
    #[must_use]
    pub const fn quantization(self) -> Option<(Scheme, Granularity)> {
        self.quantization
    }

    /// Whether an operand stored as `given` may stand where a spec says `self`.
    #[inline(always)]
    pub(crate) fn accepts(self, given: Self) -> bool {
        let as_affine = given.quantization.map(|(_, granularity)| (Scheme::Affine, granularity));
        (self.dtype, self.format) == (given.dtype, given.format)
            && (self.quantization == given.quantization || self.quantization == as_affine)
    }
}

impl From<Dtype> for Storage {
    fn from(dtype: Dtype) -> Self {
        Self::plain(dtype)
    }
}

impl From<Format> for Storage {
    fn from(format: Format) -> Self {
        Self::blocks(format)
    }
}

impl fmt::Display for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(format) = self.format {
            return format.fmt(f);
        }
        let Some((scheme, granularity)) = self.quantization else { return self.dtype.fmt(f) };
        match granularity {
            Granularity::PerTensor => write!(f, "{scheme}<{}>", self.dtype),
            _ => write!(f, "{scheme}<{}, {granularity}>", self.dtype),
        }
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["affine", "symmetric"][*self as usize])
    }
}

/// Types that describe an operand at compile time. They have no values.
pub mod marker {
    use core::marker::PhantomData;

    macro_rules! markers {
        ($($(#[$doc:meta])* $name:ident,)*) => {$(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug)]
            pub enum $name {}
        )*};
    }

    markers! {
        /// A scale and a zero point.
        Affine,
        /// A scale alone.
        Symmetric,
        /// One scale for the tensor.
        PerTensor,
        /// A scale for each position along an axis.
        PerAxis,
        /// A scale for each block along an axis.
        Blocked,
        /// A dtype that is known only at run time.
        Dyn,
        /// A view that kernels read.
        Read,
        /// A view that kernels write.
        Write,
        /// A view that kernels read and write.
        ReadWrite,
    }

    /// Codes of dtype `D` under the scheme `S`, with granularity `G`.
    #[derive(Clone, Copy, Debug)]
    pub struct Quant<S, D, G>(PhantomData<(S, D, G)>);
}
