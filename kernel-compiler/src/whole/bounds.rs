//! Interval arithmetic on whole numbers.
//!
//! It saturates at the ends of `i128`. That is sound because a call in which a number could pass them
//! is refused.

use crate::ir::{Function, Lane};
use crate::limits::MAX_SHIFT;

/// The least and the greatest value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Bounds {
    pub(super) low: i128,
    pub(super) high: i128,
}

impl Bounds {
    /// Those of no value.
    pub(super) const EMPTY: Self = Self { low: i128::MAX, high: i128::MIN };
    pub(super) const CONDITION: Self = Self { low: 0, high: 1 };

    pub(super) fn new((low, high): (i128, i128)) -> Self {
        Self { low, high }
    }

    pub(super) fn point(value: i128) -> Self {
        Self { low: value, high: value }
    }

    pub(super) fn is_empty(self) -> bool {
        self.low > self.high
    }

    /// Whether a value may be beyond `i128`.
    pub(super) fn is_saturated(self) -> bool {
        self.low == i128::MIN || self.high == i128::MAX
    }

    pub(super) fn has(self, value: i128) -> bool {
        self.low <= value && value <= self.high
    }

    pub(super) fn is_within(self, other: Self) -> bool {
        self.is_empty() || other.has(self.low) && other.has(self.high)
    }

    pub(super) fn magnitude(self) -> i128 {
        if self.is_empty() { 0 } else { self.high.max(self.low.saturating_neg()) }
    }

    pub(super) fn lane(self) -> Lane {
        Lane::holding(self.low.min(0), self.high.max(0))
    }

    pub(super) fn union(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    pub(super) fn intersection(self, other: Self) -> Self {
        let both = Self { low: self.low.max(other.low), high: self.high.min(other.high) };
        if both.is_empty() { Self::EMPTY } else { both }
    }

    /// Those of the values after each is limited to a range.
    pub(super) fn clamped(self, (low, high): (i128, i128)) -> Self {
        if self.is_empty() {
            return self;
        }
        Self { low: self.low.clamp(low, high), high: self.high.clamp(low, high) }
    }

    /// The results of an operation that is monotonic in each argument.
    fn at_corners(self, other: Self, operation: impl Fn(i128, i128) -> i128) -> Self {
        if self.is_empty() || other.is_empty() {
            return Self::EMPTY;
        }
        let corners =
            [self.low, self.high].map(|a| [other.low, other.high].map(|b| operation(a, b)));
        corners.as_flattened().iter().copied().map(Self::point).fold(Self::EMPTY, Self::union)
    }

    /// Those of every number that takes no more bits than these do.
    fn of_same_width(self) -> Self {
        let widest = self.high.max(!self.low);
        let ones = i128::MAX.checked_shr(widest.leading_zeros() - 1).unwrap_or(0);
        Self { low: if self.low < 0 { !ones } else { 0 }, high: ones }
    }

    pub(super) fn of_unary(function: Function, a: Self) -> Self {
        match function {
            _ if a.is_empty() => Self::EMPTY,
            Function::Neg => Self::point(0).at_corners(a, i128::saturating_sub),
            Function::Abs => {
                Self { low: a.low.max(a.high.saturating_neg()).max(0), high: a.magnitude() }
            }
            Function::CountOnes => {
                Self { low: 0, high: a.of_same_width().high.count_ones().into() }
            }
            _ => unreachable!("{function:?} is not a function of one whole number"),
        }
    }

    pub(super) fn of_binary(function: Function, a: Self, b: Self) -> Self {
        let count = b.clamped((0, MAX_SHIFT.into()));
        match function {
            _ if a.is_empty() || b.is_empty() => Self::EMPTY,
            Function::Add => a.at_corners(b, i128::saturating_add),
            Function::Sub => a.at_corners(b, i128::saturating_sub),
            Function::Mul => a.at_corners(b, i128::saturating_mul),
            Function::Min => a.at_corners(b, i128::min),
            Function::Max => a.at_corners(b, i128::max),
            Function::ShiftLeft => a.at_corners(count, |a, count| a.saturating_mul(1 << count)),
            Function::ShiftRight => a.at_corners(count, |a, count| a >> count),
            Function::BitAnd if a.low >= 0 || b.low >= 0 => {
                let masks = [a, b].into_iter().filter(|side| side.low >= 0);
                Self { low: 0, high: masks.map(|mask| mask.high).min().unwrap_or(0) }
            }
            Function::BitAnd | Function::BitOr | Function::BitXor => a.union(b).of_same_width(),
            Function::Remainder => {
                let most = (b.magnitude() - 1).max(0);
                a.union(Self::point(0)).clamped((-most, most))
            }
            Function::FloorDiv => {
                let divisors =
                    [(i128::MIN, -1), (1, i128::MAX)].map(|side| b.intersection(Self::new(side)));
                let [negative, positive] =
                    divisors.map(|divisors| a.at_corners(divisors, floor_div));
                negative.union(positive).union(if b.has(0) { Self::point(0) } else { Self::EMPTY })
            }
            _ => unreachable!("{function:?} is not a function of two whole numbers"),
        }
    }
}

fn floor_div(a: i128, b: i128) -> i128 {
    let is_rounded_up = a.wrapping_rem(b) != 0 && (a < 0) != (b < 0);
    a.saturating_div(b) - i128::from(is_rounded_up)
}

#[cfg(test)]
mod tests {
    use super::{Bounds, Function, floor_div};

    #[test]
    fn bounds_hold_every_result() {
        type Operation = fn(i128, i128) -> i128;
        let operations: [(Function, Operation); 8] = [
            (Function::Mul, |a, b| a * b),
            (Function::ShiftLeft, |a, b| a << b.max(0)),
            (Function::ShiftRight, |a, b| a >> b.max(0)),
            (Function::BitAnd, |a, b| a & b),
            (Function::BitOr, |a, b| a | b),
            (Function::BitXor, |a, b| a ^ b),
            (Function::Remainder, |a, b| a.checked_rem(b).unwrap_or(0)),
            (Function::FloorDiv, |a, b| if b == 0 { 0 } else { floor_div(a, b) }),
        ];
        let ends = [-9, -8, -1, 0, 1, 4, 7];
        let all = ends.iter().flat_map(|&low| ends.map(|high| Bounds { low, high }));
        let all: Vec<_> = all.filter(|bounds| !bounds.is_empty()).collect();
        for (function, operation) in operations {
            for (&a, &b) in all.iter().flat_map(|a| all.iter().map(move |b| (a, b))) {
                let bounds = Bounds::of_binary(function, a, b);
                for (x, y) in (a.low..=a.high).flat_map(|x| (b.low..=b.high).map(move |y| (x, y))) {
                    assert!(bounds.has(operation(x, y)), "{function:?} of {x} and {y}");
                }
            }
        }
    }
}
