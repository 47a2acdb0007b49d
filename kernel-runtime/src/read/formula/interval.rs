//! Bounds each node of a formula, and so proves that arithmetic in `f64` gives its exact value.

use crate::simd::tokens::Scalar;
use crate::simd::{Real, Simd};
use crate::types::Dtype;
use crate::types::exact::{Exact, Scope};
use crate::types::program::{AxisId, Function, MAX_FORMULA_NODES, Node, NodeId};
use arrayvec::ArrayVec;
use kernelsmith_common::limits::MAX_SHIFT;

/// Whole numbers below this are exact in `f64`, and so is the floor of their quotient.
const WHOLE_LIMIT: f64 = (1_u64 << 53) as f64;
/// The limit for `f32`, with a bit to spare. Below it, it makes no difference whether a number that
/// happens to be whole is taken as exact or as one of the working type.
const REAL_LIMIT: f64 = (1 << 23) as f64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Whole,
    /// A quotient of whole numbers that is only floored, rounded up or tested for being whole.
    Quotient,
    /// A number of the working type.
    Real,
}

/// What a node's values lie within.
#[derive(Clone, Copy)]
pub(super) struct Interval {
    pub(super) low: f64,
    pub(super) high: f64,
    pub(super) kind: Kind,
}

pub(super) type Intervals = ArrayVec<Interval, MAX_FORMULA_NODES>;

impl Interval {
    pub(super) fn whole(low: f64, high: f64) -> Self {
        Self { low, high, kind: Kind::Whole }
    }

    /// The one value that it has, if it has no other.
    pub(super) fn constant(self) -> Option<f64> {
        (self.low == self.high).then_some(self.low)
    }

    /// Whether each value is a position along an axis of this length.
    pub(super) fn is_inside(self, len: usize) -> bool {
        self.kind == Kind::Whole && self.low >= 0.0 && self.high < len as f64
    }

    /// Whether `f32` gives each value. A further spare bit lets an addition convert those that are whole.
    pub(super) fn fits_f32(self, is_wide: bool) -> bool {
        self.is_below(REAL_LIMIT / 2.0) && !(is_wide && self.kind == Kind::Real)
    }

    /// The interval of a node that has the values of either. It gives up on a quotient, whose
    /// bounds have not been rounded to the working type.
    fn union(self, other: Self) -> Option<Self> {
        let kind = match (self.kind, other.kind) {
            (Kind::Quotient, _) | (_, Kind::Quotient) => return None,
            (Kind::Whole, Kind::Whole) => Kind::Whole,
            _ => Kind::Real,
        };
        Some(Self { low: self.low.min(other.low), high: self.high.max(other.high), kind })
    }

    fn is_below(self, limit: f64) -> bool {
        -limit < self.low && self.high < limit
    }
}

/// The value of a leaf that is the same throughout a call.
pub(super) fn uniform(node: &Node, scope: &Scope<'_>) -> Option<Exact> {
    match *node {
        Node::Constant(narrow, wide) => Some(scope.constant(narrow, wide)),
        Node::Attribute(id) => {
            Some(scope.attribute(id.index(), scope.binding.program.attributes[id].kind))
        }
        Node::Len(axis) => Some(scope.len(axis)),
        _ => None,
    }
}

/// The interval of each node, unless some node may not be exact in `f64`. `positions` gives the
/// first position of an axis, and their number.
pub(super) fn evaluate(
    nodes: &[Node],
    scope: &Scope<'_>,
    positions: &dyn Fn(AxisId) -> (usize, usize),
) -> Option<Intervals> {
    let mut intervals = Intervals::new();
    for node in nodes {
        let interval = match *node {
            Node::Index(axis) => {
                let (first, count) = positions(axis);
                Interval::whole(first as f64, (first + count.checked_sub(1)?) as f64)
            }
            Node::Load(operand, _, otherwise) => {
                let ((low, high), dtype) = scope.extremes_of(operand?)?;
                let kind = if dtype == Dtype::F32 { Kind::Real } else { Kind::Whole };
                let elements = Interval { low, high, kind };
                match otherwise {
                    Some(id) => elements.union(intervals[id.index()])?,
                    None => elements,
                }
            }
            Node::Apply(function, arguments) => {
                let kind = kind_of(function, arguments, nodes, &intervals)?;
                let argument = |place: usize| intervals[arguments[place].index()];
                let (low, high) = apply(function, argument)?;
                let rounded = |value| scope.real(scope.rounded(value));
                match kind {
                    Kind::Real => Interval { low: rounded(low), high: rounded(high), kind },
                    _ => Interval { low, high, kind },
                }
            }
            _ => match uniform(node, scope)? {
                Exact::Whole(whole) => {
                    let value = i64::try_from(whole).ok()? as f64;
                    Interval::whole(value, value)
                }
                number => {
                    let value = scope.real(number);
                    Interval { low: value, high: value, kind: Kind::Real }
                }
            },
        };
        let limit = if interval.kind == Kind::Real { REAL_LIMIT } else { WHOLE_LIMIT };
        interval.is_below(limit).then(|| intervals.push(interval))?;
    }
    (!intervals.is_empty()).then_some(intervals)
}

/// The kind of the node that follows the `earlier` ones, unless it would round an argument.
fn kind_of(
    function: Function,
    arguments: &[NodeId],
    nodes: &[Node],
    earlier: &[Interval],
) -> Option<Kind> {
    use Function::*;
    let arguments = arguments.iter().map(|id| earlier[id.index()]);
    let are_exact = arguments.clone().all(|argument| argument.kind != Kind::Real);
    let is_only_floored = || {
        nodes[earlier.len()..].iter().all(|user| match user {
            Node::Apply(Floor | Ceil, _) => true,
            Node::Apply(_, used) => used.iter().all(|id| id.index() != earlier.len()),
            _ => true,
        })
    };
    let kind = match function {
        Div if are_exact && is_only_floored() => return Some(Kind::Quotient),
        Div => Kind::Real,
        _ if are_exact => return Some(Kind::Whole),
        Add | Sub | Mul | Neg | Abs | Min | Max | Select => Kind::Real,
        _ => Kind::Whole,
    };
    arguments.clone().all(|argument| argument.is_below(REAL_LIMIT)).then_some(kind)
}

/// The least and the greatest result of a function. Conditions are 0 or 1.
fn apply(function: Function, argument: impl Fn(usize) -> Interval) -> Option<(f64, f64)> {
    use Function::*;
    let a = argument(0);
    let monotonic = |function: fn(_) -> <Scalar as Simd>::F64| {
        (function(Scalar.f64(a.low)).first(), function(Scalar.f64(a.high)).first())
    };
    let truth =
        |is_sure: bool, is_possible: bool| (u8::from(is_sure).into(), u8::from(is_possible).into());
    match function {
        Neg => return Some((-a.high, -a.low)),
        Abs => return Some((a.low.max(-a.high).max(0.0), a.high.max(-a.low))),
        Floor => return Some(monotonic(Real::floor)),
        Ceil => return Some(monotonic(Real::ceil)),
        Trunc => return Some(monotonic(Real::trunc)),
        Round => return Some(monotonic(Real::round)),
        Not => return Some((1.0 - a.high, 1.0 - a.low)),
        _ => {}
    }
    let b = argument(1);
    let corners = |function: fn(f64, f64) -> f64| {
        let [first, others @ ..] =
            [(a.low, b.low), (a.low, b.high), (a.high, b.low), (a.high, b.high)]
                .map(|(a, b)| function(a, b));
        others.into_iter().fold((first, first), |(low, high), next| (low.min(next), high.max(next)))
    };
    let are_equal = a.constant().is_some() && a.constant() == b.constant();
    let may_be_equal = a.low <= b.high && b.low <= a.high;
    Some(match function {
        Add => (a.low + b.low, a.high + b.high),
        Sub => (a.low - b.high, a.high - b.low),
        Mul => corners(|a, b| a * b),
        Div if b.low > 0.0 || b.high < 0.0 => corners(|a, b| a / b),
        Min | And => (a.low.min(b.low), a.high.min(b.high)),
        Max | Or => (a.low.max(b.low), a.high.max(b.high)),
        Less => truth(a.high < b.low, a.low < b.high),
        LessEqual => truth(a.high <= b.low, a.low <= b.high),
        Equal => truth(are_equal, may_be_equal),
        NotEqual => truth(!may_be_equal, !are_equal),
        Select => {
            let yes = if a.high == 0.0 { argument(2) } else { b };
            let no = if a.low == 1.0 { b } else { argument(2) };
            (yes.low.min(no.low), yes.high.max(no.high))
        }
        _ => return apply_to_bits(function, a, b),
    })
}

/// The same for a bit operation, if vectors can compute it: a shift by a constant, a remainder by a positive
/// number, or logic within `i32`.
fn apply_to_bits(function: Function, a: Interval, b: Interval) -> Option<(f64, f64)> {
    use Function::*;
    let fits_i32 = |own: Interval| own.is_below(-f64::from(i32::MIN));
    let floor = |value| Scalar.f64(value).floor().first();
    let factor = b.constant().map(shift_factor);
    match function {
        ShiftLeft => factor.map(|factor| (a.low * factor, a.high * factor)),
        ShiftRight => factor.map(|factor| (floor(a.low / factor), floor(a.high / factor))),
        Remainder if b.low > 0.0 => {
            Some((a.low.clamp(1.0 - b.high, 0.0), a.high.clamp(0.0, b.high - 1.0)))
        }
        _ if !fits_i32(a) || !fits_i32(b) => None,
        BitAnd => {
            let not_negative = [a, b].into_iter().filter(|own| own.low >= 0.0);
            not_negative.map(|own| own.high).reduce(f64::min).map(|high| (0.0, high))
        }
        BitOr | BitXor if a.low >= 0.0 && b.low >= 0.0 => {
            Some((0.0, ((a.high.max(b.high) as u32 + 1).next_power_of_two() - 1).into()))
        }
        _ => None,
    }
}

/// What a shift by some count multiplies or divides by.
#[inline(always)]
pub(super) fn shift_factor(count: f64) -> f64 {
    (1_u64 << (count as u32).min(MAX_SHIFT)) as f64
}

/// The argument that a function gives unchanged, for all values within the intervals.
pub(super) fn passed_through(
    function: Function,
    arguments: &[NodeId],
    intervals: &[Interval],
) -> Option<NodeId> {
    use Function::*;
    let is_at_most = |a: NodeId, b: NodeId| intervals[a.index()].high <= intervals[b.index()].low;
    match (function, arguments) {
        (Select, &[condition, yes, no]) => {
            intervals[condition.index()].constant().map(|truth| if truth == 0.0 { no } else { yes })
        }
        (Min, &[a, b]) => is_at_most(a, b).then_some(a).or(is_at_most(b, a).then_some(b)),
        (Max, &[a, b]) => is_at_most(a, b).then_some(b).or(is_at_most(b, a).then_some(a)),
        (Abs, &[a]) => (intervals[a.index()].low >= 0.0).then_some(a),
        _ => None,
    }
}
