//! The integer types that whole numbers are computed in.

use crate::dtype::Dtype;

/// The type of each lane of a whole value. They are in the order of their cost, so `I32` comes
/// before `U32`, which no backend converts a vector of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lane {
    /// A condition.
    Bool,
    U8,
    I8,
    U16,
    I16,
    I32,
    U32,
    I64,
    I128,
}

impl Lane {
    /// The cheapest lanes for all the numbers from `low` to `high`.
    pub(crate) fn holding(low: i128, high: i128) -> Self {
        use Lane::*;
        let holds = |lane: &Self| lane.range().0 <= low && high <= lane.range().1;
        [U8, I8, U16, I16, I32, U32, I64].into_iter().find(holds).unwrap_or(I128)
    }

    /// The least and the greatest value.
    pub(crate) fn range(self) -> (i128, i128) {
        self.dtype().and_then(Dtype::whole_range).unwrap_or((i128::MIN, i128::MAX))
    }

    /// The Rust type.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::U8 => "u8",
            Self::I8 => "i8",
            Self::U16 => "u16",
            Self::I16 => "i16",
            Self::I32 => "i32",
            Self::U32 => "u32",
            Self::I64 => "i64",
            Self::I128 => "i128",
        }
    }

    /// The dtype of that name. `I128` has none, so it stays in registers.
    pub(crate) fn dtype(self) -> Option<Dtype> {
        Dtype::named(self.name())
    }
}
