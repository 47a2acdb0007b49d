//! The element types, at run time and at compile time.

use super::Error;
use core::{fmt, str::FromStr};
use half::{bf16, f16};

pub(crate) mod sealed {
    pub trait Sealed {}
}

/// A Rust type that stands for a [`Dtype`].
pub trait Element: sealed::Sealed + Copy + Send + Sync + 'static {
    /// The dtype.
    const DTYPE: Dtype;
}

macro_rules! dtypes {
    ($(
        $(#[$doc:meta])*
        $variant:ident($type:ident) { name: $name:literal, bits: $bits:literal, $($for_compiler:tt)* }
    )*) => {
        /// The type of a tensor's elements.
        ///
        /// ```
        /// use kernelsmith::Dtype;
        ///
        /// assert_eq!("i4".parse::<Dtype>()?.bits(), 4);
        /// # Ok::<(), kernelsmith::Error>(())
        /// ```
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Dtype { $($(#[$doc])* $variant,)* }

        impl Dtype {
            /// Every dtype.
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];

            /// The name in a spec.
            #[must_use]
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The width of an element.
            #[must_use]
            #[inline(always)]
            pub const fn bits(self) -> usize {
                match self { $(Self::$variant => $bits,)* }
            }
        }

        $(
            impl sealed::Sealed for $type {}
            impl Element for $type { const DTYPE: Dtype = Dtype::$variant; }
        )*
    };
}

kernelsmith_common::dtype_table!(dtypes);

macro_rules! byte_types {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[repr(transparent)]
        pub struct $name(pub u8);
    )*};
}

byte_types! {
    /// The bits of a [`Dtype::F8E4M3`].
    F8E4M3,
    /// The bits of a [`Dtype::F8E5M2`].
    F8E5M2,
    /// The bits of a [`Dtype::E8M0`].
    E8M0,
    /// Two [`Dtype::F4E2M1`] elements, the first in the low nibble.
    F4E2M1,
    /// Two [`Dtype::I4`] elements, the first in the low nibble.
    I4,
    /// Two [`Dtype::U4`] elements, the first in the low nibble.
    U4,
}

impl Dtype {
    /// The least and the greatest value of an integer or of `bool`.
    #[inline]
    pub(crate) fn whole_range(self) -> Option<(i128, i128)> {
        match self {
            Self::Bool => Some((0, 1)),
            Self::U32 => Some((0, u32::MAX.into())),
            Self::I64 => Some((i64::MIN.into(), i64::MAX.into())),
            _ => self.int_range().map(|(low, high)| (low.into(), high.into())),
        }
    }

    /// The bytes that hold `elements` dense elements, or `usize::MAX` if that overflows.
    #[must_use]
    #[inline]
    pub const fn bytes_for(self, elements: usize) -> usize {
        if self.bits() == 4 {
            elements.div_ceil(2)
        } else {
            elements.saturating_mul(self.bits() / 8)
        }
    }

    /// The byte that holds the element at a signed offset.
    #[inline(always)]
    pub(crate) const fn byte_of(self, element: isize) -> isize {
        if self.bits() == 4 { element >> 1 } else { element.wrapping_mul(self.bits() as isize / 8) }
    }

    /// The least and the greatest value of an integer dtype that can hold codes.
    #[inline(always)]
    pub(crate) const fn int_range(self) -> Option<(i32, i32)> {
        match self {
            Self::I32 => Some((i32::MIN, i32::MAX)),
            Self::I16 | Self::I8 | Self::I4 => Some(int_range(self.bits() as u32, true)),
            Self::U16 | Self::U8 | Self::U4 => Some(int_range(self.bits() as u32, false)),
            _ => None,
        }
    }
}

/// The least and the greatest integer of a width below 32 bits.
#[inline(always)]
pub(crate) const fn int_range(bits: u32, signed: bool) -> (i32, i32) {
    if signed {
        (i32::MIN >> (32 - bits), i32::MAX >> (32 - bits))
    } else {
        (0, (u32::MAX >> (32 - bits)) as i32)
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Dtype {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let found = Self::ALL.iter().copied().find(|dtype| dtype.name() == name);
        found.ok_or_else(|| {
            error!(Name, "no dtype has that name").adding(format_args!(": `{name}`"))
        })
    }
}
