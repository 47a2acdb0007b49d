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

const fn row(
    name: &'static str,
    variant: &'static str,
    rust: &'static str,
    bits: usize,
    holds_codes: bool,
    suits_dot: bool,
    bounds: Option<(i32, i32)>,
) -> Dtype {
    Dtype { name, variant, rust, bits, holds_codes, suits_dot, bounds }
}

pub(crate) const DTYPES: [Dtype; 18] = [
    row("f64", "F64", "f64", 64, false, false, None),
    row("f32", "F32", "f32", 32, false, true, None),
    row("f16", "F16", "f16", 16, false, true, None),
    row("bf16", "Bf16", "bf16", 16, false, true, None),
    row("f8e4m3", "F8E4M3", "F8E4M3", 8, true, false, None),
    row("f8e5m2", "F8E5M2", "F8E5M2", 8, true, false, None),
    row("f4e2m1", "F4E2M1", "F4E2M1", 4, true, false, Some((-6, 6))),
    row("e8m0", "E8M0", "E8M0", 8, false, false, None),
    row("i32", "I32", "i32", 32, true, false, Some((i32::MIN, i32::MAX))),
    row("i16", "I16", "i16", 16, true, false, Some((-32_768, 32_767))),
    row("u16", "U16", "u16", 16, true, false, Some((0, 65_535))),
    row("i8", "I8", "i8", 8, true, true, Some((-128, 127))),
    row("u8", "U8", "u8", 8, true, true, Some((0, 255))),
    row("i4", "I4", "I4", 4, true, true, Some((-8, 7))),
    row("u4", "U4", "U4", 4, true, true, Some((0, 15))),
    row("bool", "Bool", "bool", 8, false, false, Some((0, 1))),
    row("i64", "I64", "i64", 64, false, false, None),
    row("u32", "U32", "u32", 32, false, false, None),
];

impl Dtype {
    pub(crate) fn named(name: &str) -> Option<Self> {
        DTYPES.into_iter().find(|dtype| dtype.name == name)
    }

    pub(crate) fn is_integer(self) -> bool {
        self.name.starts_with(['i', 'u'])
    }

    /// Whether it is an integer with more digits than `f32` has.
    pub(crate) fn is_long(self) -> bool {
        matches!(self.name, "i32" | "u32" | "i64")
    }

    pub(crate) fn suits_positions(self) -> bool {
        self.is_integer() || matches!(self.name, "f64" | "f32" | "f16" | "bf16" | "bool")
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Granularity {
    PerTensor,
    PerAxis,
    Blocked,
}

impl Granularity {
    pub(crate) const ALL: [Self; 3] = [Self::PerTensor, Self::PerAxis, Self::Blocked];

    pub(crate) fn name(self) -> &'static str {
        ["per_tensor", "per_axis", "blocked"][self as usize]
    }

    /// The name of the runtime's variant, and of its marker type.
    pub(crate) fn rust(self) -> &'static str {
        ["PerTensor", "PerAxis", "Blocked"][self as usize]
    }
}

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
        Self { format: Some(format), ..Self::plain(DTYPES[1]) }
    }

    /// The name of its format, or else of its dtype.
    pub(crate) fn name(self) -> &'static str {
        self.format.map_or(self.dtype.name, |format| format.name)
    }

    pub(crate) fn is_plain(self, name: &str) -> bool {
        self.granularity.is_none() && self.name() == name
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
