//! What the compiler knows of each dtype, and the storages built from them.

use crate::format::FormatName;
use std::fmt;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Dtype {
    pub(crate) name: &'static str,
    /// The variant of the runtime's `Dtype`.
    pub(crate) variant: &'static str,
    /// The Rust type, among the runtime's `types`.
    pub(crate) rust: &'static str,
    pub(crate) bits: usize,
    pub(crate) holds_codes: bool,
    pub(crate) suits_dot: bool,
    /// The least and the greatest value, if there is no NaN.
    pub(crate) bounds: Option<(i32, i32)>,
}

macro_rules! dtypes {
    ($(
        $(#[$doc:meta])*
        $variant:ident($rust:ident) {
            name: $name:literal, bits: $bits:literal, codes: $codes:literal, dot: $dot:literal, bounds: $bounds:expr
        }
    )*) => {
        pub(crate) const DTYPES: [Dtype; [$($name),*].len()] = [$(
            Dtype {
                name: $name,
                variant: stringify!($variant),
                rust: stringify!($rust),
                bits: $bits,
                holds_codes: $codes,
                suits_dot: $dot,
                bounds: $bounds,
            }
        ),*];
    };
}

kernelsmith_common::dtype_table!(dtypes);

impl Dtype {
    pub(crate) fn named(name: &str) -> Option<Self> {
        DTYPES.into_iter().find(|dtype| dtype.name == name)
    }

    pub(crate) fn is_integer(self) -> bool {
        self.name.starts_with(['i', 'u'])
    }

    /// The least and the greatest value of an integer or of `bool`.
    pub(crate) fn whole_range(self) -> Option<(i128, i128)> {
        match self.name {
            "bool" => Some((0, 1)),
            name if name.starts_with('u') => Some((0, (1 << self.bits) - 1)),
            name if name.starts_with('i') => {
                Some((-1 << (self.bits - 1), (1 << (self.bits - 1)) - 1))
            }
            _ => None,
        }
    }

    /// Whether it is an integer with more digits than `f32` has.
    pub(crate) fn is_long(self) -> bool {
        matches!(self.name, "i32" | "u32" | "i64")
    }

    pub(crate) fn suits_positions(self) -> bool {
        self.is_integer() || matches!(self.name, "f64" | "f32" | "f16" | "bf16" | "bool")
    }
}

macro_rules! granularities {
    ($($(#[$doc:meta])* $variant:ident $name:literal,)*) => {
        /// Which elements share a scale. A finer granularity compares as greater.
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Granularity { $($variant,)* }

        impl Granularity {
            pub(crate) const ALL: [Self; [$($name),*].len()] = [$(Self::$variant),*];

            pub(crate) fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The name of the runtime's variant, and of its marker type.
            pub(crate) fn rust(self) -> &'static str {
                match self { $(Self::$variant => stringify!($variant),)* }
            }
        }
    };
}

kernelsmith_common::granularity_table!(granularities);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Storage {
    pub(crate) dtype: Dtype,
    /// `None` if plain.
    pub(crate) granularity: Option<Granularity>,
    pub(crate) is_affine: bool,
    /// With one, the dtype is the `f32` that tile functions see.
    pub(crate) format: Option<FormatName>,
}

impl Storage {
    pub(crate) fn plain(dtype: Dtype) -> Self {
        Self { dtype, granularity: None, is_affine: false, format: None }
    }

    pub(crate) fn blocks(format: FormatName) -> Self {
        let decoded = Dtype::named("f32").expect("the table of dtypes has `f32`");
        Self { format: Some(format), ..Self::plain(decoded) }
    }

    /// The name of its format, or else of its dtype.
    pub(crate) fn name(self) -> &'static str {
        self.format.map_or(self.dtype.name, |format| format.name)
    }

    pub(crate) fn is_plain(self, name: &str) -> bool {
        self.granularity.is_none() && self.name() == name
    }

    /// The dtype, if the elements are whole numbers that stand for themselves.
    pub(crate) fn whole_dtype(self) -> Option<Dtype> {
        Some(self.dtype).filter(|dtype| self.granularity.is_none() && dtype.whole_range().is_some())
    }

    pub(crate) fn scheme(self) -> &'static str {
        if self.is_affine { "affine" } else { "symmetric" }
    }
}

impl fmt::Display for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.granularity {
            None => f.write_str(self.name()),
            Some(Granularity::PerTensor) => write!(f, "{}<{}>", self.scheme(), self.dtype.name),
            Some(granularity) => {
                write!(f, "{}<{}, {}>", self.scheme(), self.dtype.name, granularity.name())
            }
        }
    }
}
