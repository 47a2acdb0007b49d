//! The element types, with their names in ONNX, in a spec and in safetensors.

use crate::error::Result;

macro_rules! dtypes {
    ($(
        $(#[$doc:meta])*
        $variant:ident($type:ident) { name: $name:literal, bits: $bits:literal, codes: $codes:literal, dot: $dot:literal, $($rest:tt)* }
    )*) => {
        /// The type of a tensor's elements. It prints for `Debug` as `kernelsmith::Dtype` does.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Dtype { $($(#[$doc])* $variant,)* }

        impl Dtype {
            const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name in a spec.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub(crate) fn rust_type(self) -> &'static str {
                match self { $(Self::$variant => stringify!($type),)* }
            }

            pub(crate) fn bits(self) -> usize {
                match self { $(Self::$variant => $bits,)* }
            }

            /// Whether it can hold the codes of a quantized operand.
            pub(crate) fn holds_codes(self) -> bool {
                match self { $(Self::$variant => $codes,)* }
            }

            /// Whether a `dot` can read an input of it.
            pub(crate) fn suits_dot(self) -> bool {
                match self { $(Self::$variant => $dot,)* }
            }
        }
    };
}
kernelsmith_common::dtype_table!(dtypes);

/// ONNX's `TensorProto.DataType`, by number: its name, and our dtype if we have one.
const ONNX_TYPES: &[(&str, Option<Dtype>)] = &[
    ("UNDEFINED", None),
    ("FLOAT", Some(Dtype::F32)),
    ("UINT8", Some(Dtype::U8)),
    ("INT8", Some(Dtype::I8)),
    ("UINT16", Some(Dtype::U16)),
    ("INT16", Some(Dtype::I16)),
    ("INT32", Some(Dtype::I32)),
    ("INT64", Some(Dtype::I64)),
    ("STRING", None),
    ("BOOL", Some(Dtype::Bool)),
    ("FLOAT16", Some(Dtype::F16)),
    ("DOUBLE", Some(Dtype::F64)),
    ("UINT32", Some(Dtype::U32)),
    ("UINT64", None),
    ("COMPLEX64", None),
    ("COMPLEX128", None),
    ("BFLOAT16", Some(Dtype::Bf16)),
    ("FLOAT8E4M3FN", Some(Dtype::F8E4M3)),
    ("FLOAT8E4M3FNUZ", None),
    ("FLOAT8E5M2", Some(Dtype::F8E5M2)),
    ("FLOAT8E5M2FNUZ", None),
    ("UINT4", Some(Dtype::U4)),
    ("INT4", Some(Dtype::I4)),
    ("FLOAT4E2M1", Some(Dtype::F4E2M1)),
    ("FLOAT8E8M0", Some(Dtype::E8M0)),
    ("UINT2", None),
    ("INT2", None),
];

impl Dtype {
    pub(crate) fn of_onnx(number: i64) -> Result<Self> {
        match usize::try_from(number).ok().and_then(|number| ONNX_TYPES.get(number)) {
            Some((_, Some(dtype))) => Ok(*dtype),
            Some((name, None)) => bail!("the dtype {name} is not supported"),
            None => bail!("the dtype number {number} is not supported"),
        }
    }

    pub(crate) fn to_onnx(self) -> i32 {
        let number = ONNX_TYPES.iter().position(|(_, dtype)| *dtype == Some(self));
        number.expect("ONNX has every dtype") as i32
    }

    /// The dtype of this name in a spec.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }

    /// The name in a safetensors file. That has no 4-bit integers, so all 4-bit tensors are stored as bytes.
    pub(crate) fn in_safetensors(self) -> String {
        match self {
            Self::F8E4M3 => "F8_E4M3".into(),
            Self::F8E5M2 => "F8_E5M2".into(),
            Self::E8M0 => "F8_E8M0".into(),
            Self::F4E2M1 | Self::I4 | Self::U4 => "U8".into(),
            _ => self.name().to_uppercase(),
        }
    }

    /// The least and the greatest value of an integer or of `bool`.
    pub(crate) fn whole_range(self) -> Option<(i128, i128)> {
        let size = 1_i128 << self.bits();
        match self {
            Self::Bool => Some((0, 1)),
            Self::U4 | Self::U8 | Self::U16 | Self::U32 => Some((0, size - 1)),
            Self::I4 | Self::I8 | Self::I16 | Self::I32 | Self::I64 => {
                Some((-size / 2, size / 2 - 1))
            }
            _ => None,
        }
    }

    /// Whether it is any kind of float.
    pub fn is_float(self) -> bool {
        self.whole_range().is_none()
    }

    pub(crate) fn is_integer(self) -> bool {
        !self.is_float() && self != Self::Bool
    }

    /// Whether an input of it makes a kernel work in `f64`.
    pub(crate) fn is_wide(self) -> bool {
        matches!(self, Self::F64 | Self::I32 | Self::U32 | Self::I64)
    }

    /// The dtype for what an op computes on the way from an input of this one: `f32`, unless it is `f64`.
    pub(crate) fn at_least_f32(self) -> Self {
        if self == Self::F64 { self } else { Self::F32 }
    }

    /// The bytes that hold so many dense elements, or `usize::MAX` if that overflows.
    pub fn bytes_for(self, elements: usize) -> usize {
        if self.bits() == 4 {
            elements.div_ceil(2)
        } else {
            elements.saturating_mul(self.bits() / 8)
        }
    }
}

impl std::fmt::Display for Dtype {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}
