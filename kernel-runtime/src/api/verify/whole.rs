//! The reference's whole numbers. A node that is whole has one of these at each position, beside its value in
//! the working type.

use super::functions::rounded;
use super::numbers::{encode, limits, mask, to_odd};
use crate::Dtype;
use crate::types::program::Function;

/// The derived order is that of the numbers, if neither is undefined.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Whole {
    /// -1 for `-INF`, and 1 for `INF`. The value is then 0.
    infinity: i8,
    value: i128,
    /// Whether it comes from a division by 0, which counts as 0 in the value.
    pub(super) is_undefined: bool,
}

impl Whole {
    pub(super) fn new(value: i128) -> Self {
        Self { value, ..Self::default() }
    }

    /// A real number that is whole or infinite.
    pub(super) fn of_real(real: f64) -> Self {
        if real.is_infinite() {
            Self { infinity: real.signum() as i8, ..Self::default() }
        } else {
            Self::new(real as i128)
        }
    }

    pub(super) fn defined(self) -> Self {
        Self { is_undefined: false, ..self }
    }

    /// The number, unless it is infinite or undefined.
    pub(super) fn finite(self) -> Option<i128> {
        (self.infinity == 0 && !self.is_undefined).then_some(self.value)
    }

    /// Rounded once, to the working type.
    pub(super) fn real(self, wide: bool) -> f64 {
        match self.infinity {
            0 if wide => self.value as f64,
            0 => (self.value as f32).into(),
            sign => f64::from(sign) * f64::INFINITY,
        }
    }

    /// The bits of a plain store, which saturates or rounds once.
    pub(super) fn encode(self, dtype: Dtype, wide: bool) -> u64 {
        match limits(dtype) {
            _ if self.infinity != 0 => encode(dtype, self.real(wide)),
            Some((low, high)) => self.value.clamp(low.into(), high.into()) as u64 & mask(dtype),
            None if dtype == Dtype::F64 => encode(dtype, rounded(wide, self.real(wide))),
            None => encode(dtype, to_odd(self.value)),
        }
    }

    /// A function of one or two whole numbers, where `Floor` and `Ceil` of two are of their quotient. The
    /// runtime refuses what overflows, so here that only must not panic.
    pub(super) fn apply(function: Function, arguments: &[Self]) -> Self {
        use Function::*;
        let is_undefined =
            !function.is_bit_operation() && arguments.iter().any(|own| own.is_undefined);
        let (first, last) = (arguments[0].defined(), arguments[arguments.len() - 1].defined());
        let (a, b) = (first.value, last.value);
        let count = b.clamp(0, 63) as u32;
        let result = match (function, arguments.len()) {
            (Min, _) => first.min(last),
            (Max, _) => first.max(last),
            (Neg, _) => Self { infinity: -first.infinity, ..Self::new(a.saturating_neg()) },
            (Floor | Ceil, 2) if b == 0 => return Self { is_undefined: true, ..Self::default() },
            (Floor | Ceil, 2) => {
                let (a, b) = (a.saturating_mul(b.signum()), b.saturating_abs());
                Self::new(a.div_euclid(b) + i128::from(function == Ceil && a % b != 0))
            }
            _ => Self::new(match function {
                Add => a.saturating_add(b),
                Sub => a.saturating_sub(b),
                Mul => a.saturating_mul(b),
                Abs => a.saturating_abs(),
                BitAnd => a & b,
                BitOr => a | b,
                BitXor => a ^ b,
                ShiftLeft => a.saturating_mul(1 << count),
                ShiftRight => a.div_euclid(1 << count),
                Remainder => a.checked_rem(b).unwrap_or(0),
                CountOnes => a.count_ones().into(),
                Less => (first < last).into(),
                LessEqual => (first <= last).into(),
                Equal => (first == last).into(),
                NotEqual => (first != last).into(),
                Floor | Ceil | Trunc | Round | RoundAway => a,
                _ => unreachable!("{function:?} does not keep a number whole"),
            }),
        };
        Self { is_undefined, ..result }
    }
}
