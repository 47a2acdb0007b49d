//! Finds bounds on each value of a body, and whether it can be NaN.
//!
//! Rounding is monotonic, so an operation on the bounds of its arguments bounds its result. That is
//! done in both working types. Bounds are ordered as `min` and `max` order them, with -0 below +0.

use crate::dtype::{Dtype, Storage};
use crate::ir::{Access, Body, Function, NodeId, Op, Reduction};

#[derive(Clone, Copy)]
pub(crate) struct Range {
    low: f64,
    high: f64,
    pub(crate) may_be_nan: bool,
}

/// The ends of `$operation` over the corners of some ranges, in both working types.
macro_rules! at_corners {
    (|$a:ident, $b:ident| $operation:expr) => {{
        let corners = [$a.low, $a.high].into_iter().flat_map(|a| [(a, $b.low), (a, $b.high)]);
        let wide = |$a: f64, $b: f64| $operation;
        let narrow = |$a: f32, $b: f32| $operation;
        let results = corners.flat_map(|(a, b)| [wide(a, b), narrow(a as f32, b as f32).into()]);
        Range::of(results).or_nan($a.may_be_nan || $b.may_be_nan)
    }};
}

impl Range {
    const ANY: Self = Self { low: f64::NEG_INFINITY, high: f64::INFINITY, may_be_nan: true };

    fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let point = |v: f64| {
            if v.is_nan() { Self::ANY } else { Self { low: v, high: v, may_be_nan: false } }
        };
        values.into_iter().map(point).reduce(Self::union).unwrap_or(Self::ANY)
    }

    fn of_dtype(dtype: Dtype) -> Self {
        let ends = |(low, high): (i32, i32)| [low.into(), high.into(), (high as f32).into()];
        dtype.bounds.map_or(Self::ANY, |bounds| Self::of(ends(bounds)))
    }

    /// What a load from any of these can give. A scale can be any number.
    pub(crate) fn of_storages(storages: &[Storage]) -> Self {
        let of = |storage: &Storage| match storage.granularity {
            None => Self::of_dtype(storage.dtype),
            Some(_) => Self::ANY,
        };
        storages.iter().map(of).reduce(Self::union).unwrap_or(Self::ANY)
    }

    fn union(self, other: Self) -> Self {
        Self {
            low: least(self.low, other.low),
            high: greatest(self.high, other.high),
            may_be_nan: self.may_be_nan || other.may_be_nan,
        }
    }

    fn or_nan(self, may_be_nan: bool) -> Self {
        Self { may_be_nan: self.may_be_nan || may_be_nan, ..self }
    }

    /// The result of a function that never falls.
    fn rising(self, function: impl Fn(f64) -> f64) -> Self {
        Self::of([self.low, self.high].map(function)).or_nan(self.may_be_nan)
    }

    fn is_finite(self) -> bool {
        (self.low as f32).is_finite() && (self.high as f32).is_finite()
    }

    /// Whether a zero of either sign is possible, in either working type.
    pub(crate) fn may_be_zero(self) -> bool {
        self.low as f32 <= 0.0 && self.high as f32 >= 0.0
    }

    /// Whether no number in this range is above one in `other`.
    pub(crate) fn is_below(self, other: Self) -> bool {
        self.high.total_cmp(&other.low).is_le()
    }

    /// Whether each value is a number that fits `i32`.
    pub(crate) fn is_tame(self) -> bool {
        !self.may_be_nan && self.low > -2e9 && self.high < 2e9
    }
}

fn least(a: f64, b: f64) -> f64 {
    std::cmp::min_by(a, b, f64::total_cmp)
}

fn greatest(a: f64, b: f64) -> f64 {
    std::cmp::max_by(a, b, f64::total_cmp)
}

/// The ranges of the nodes of one body, which may still be growing.
pub(crate) struct Ranges<'a> {
    inputs: &'a [Range],
    nodes: Vec<Range>,
}

impl<'a> Ranges<'a> {
    pub(crate) fn new(inputs: &'a [Range]) -> Self {
        Self { inputs, nodes: Vec::new() }
    }

    pub(crate) fn of(&mut self, body: &Body, id: NodeId) -> Range {
        while self.nodes.len() <= id.0 {
            let next = NodeId(self.nodes.len());
            let is_float = body.lane(next).is_none();
            self.nodes.push(if is_float { self.infer(body.op(next)) } else { Range::ANY });
        }
        self.nodes[id.0]
    }

    fn infer(&self, op: &Op) -> Range {
        let arguments: Vec<_> = op.arguments().iter().map(|id| self.nodes[id.0]).collect();
        match (op, &arguments[..]) {
            (Op::Constant(constant), _) => Range::of([constant.narrow().into(), constant.wide()]),
            (&Op::Load(Access { operand: Some(operand), otherwise: None, .. }), _) => {
                self.inputs[operand.0]
            }
            (Op::Len(_) | Op::Index(_), _) => Range::of([0.0, u64::MAX as f64]),
            (Op::As(dtype, _), _) => Range::of_dtype(*dtype),
            (Op::Reduce(Reduction::Min | Reduction::Max, ..), &[a]) => a,
            (Op::Apply(Function::Select | Function::Masked, _), &[_, yes, no]) => yes.union(no),
            (&Op::Apply(function, _), &[a]) => unary(function, a),
            (&Op::Apply(function, _), &[a, b]) => binary(function, a, b),
            _ => Range::ANY,
        }
    }
}

fn unary(function: Function, a: Range) -> Range {
    match function {
        Function::Neg => Range { low: -a.high, high: -a.low, ..a },
        Function::Abs => Range { low: 0.0, high: a.high.max(-a.low).abs(), ..a },
        Function::Floor => a.rising(f64::floor),
        Function::Ceil => a.rising(f64::ceil),
        Function::Trunc => a.rising(f64::trunc),
        Function::Round => a.rising(f64::round_ties_even),
        Function::RoundAway => a.rising(f64::round),
        Function::Exp | Function::Exp2 => Range { low: 0.0, high: f64::INFINITY, ..a },
        Function::Tanh | Function::Erf => Range { low: -1.0, high: 1.0, ..a },
        _ => Range::ANY,
    }
}

/// A product with an infinity, or a quotient by zero, can be NaN away from the corners.
fn binary(function: Function, a: Range, b: Range) -> Range {
    let each_end = |pick: fn(f64, f64) -> f64| Range {
        low: pick(a.low, b.low),
        high: pick(a.high, b.high),
        ..a.union(b)
    };
    match function {
        Function::Min | Function::AtMost => each_end(least),
        Function::Max | Function::AtLeast => each_end(greatest),
        Function::Add => at_corners!(|a, b| a + b),
        Function::Sub => at_corners!(|a, b| a - b),
        Function::Mul if a.is_finite() && b.is_finite() => at_corners!(|a, b| a * b),
        Function::Div if !b.may_be_zero() => at_corners!(|a, b| a / b),
        _ => Range::ANY,
    }
}
