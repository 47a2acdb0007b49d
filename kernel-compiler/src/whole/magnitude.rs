//! Bounds that depend on the lengths and attributes of a call, as formulas.
//!
//! The compiler chooses lanes by what such a formula gives for likely lengths. The runtime computes it
//! when a call is planned, to see that those lanes are wide enough.

use super::analysis::Analysis;
use super::bounds::Bounds;
use crate::ir::{AxisId, Body, Constant, Function, NodeId, Op, OperandId, Producer, ProducerId};
use crate::limits::MAX_SHIFT;
use std::collections::BTreeMap;

/// A state whose bounds are beyond this has been widened to an end of `i128`, and grows with each step.
const ENDLESS: i128 = i128::MAX / 4 * 3;

/// A node that is below this, whatever its states hold, has been cut down by a mask, a remainder or a clamp.
const CUT_DOWN: i128 = 1 << 64;

/// A node that is below this gains nothing from a tighter bound.
const SMALL: i128 = 1 << 16;

/// The first node of the formulas.
const ZERO: NodeId = NodeId(0);

/// The length of every axis, and the size of every attribute, for which a formula is tried.
#[derive(Clone, Copy)]
pub(super) struct Assumption {
    pub(super) len: i128,
    pub(super) attribute: i128,
}

/// A node is at most `gain * state + rest`, where `state` is the largest of the growing states that it
/// depends on.
#[derive(Clone, Copy)]
struct Magnitude {
    gain: f64,
    rest: NodeId,
    /// The bound in all.
    total: NodeId,
}

pub(super) struct Magnitudes<'a> {
    analysis: &'a Analysis<'a>,
    /// The formulas, which have only constants, lengths and attributes.
    pub(super) formulas: Body,
    nodes: BTreeMap<NodeId, Magnitude>,
    /// The bound on the growing states of each producer.
    states: BTreeMap<ProducerId, NodeId>,
}

impl<'a> Magnitudes<'a> {
    pub(super) fn new(analysis: &'a Analysis<'a>) -> Self {
        let mut formulas = Body::new(Vec::new());
        assert_eq!(formulas.number(0.0), ZERO);
        Self { analysis, formulas, nodes: BTreeMap::new(), states: BTreeMap::new() }
    }

    /// A formula for the most that a whole node can be in size.
    pub(super) fn of(&mut self, id: NodeId) -> NodeId {
        self.infer_all();
        self.nodes[&id].total
    }

    /// The same for the state of a part that [grows](Self::grows), unless a step can make it grow by
    /// more than a bounded amount.
    pub(super) fn of_state(&mut self, producer: ProducerId) -> Option<NodeId> {
        self.infer_all();
        let is_bounded = self.growing(producer).all(|[_, next]| self.get(next).gain <= 1.0);
        is_bounded.then(|| self.states[&producer])
    }

    /// A state's bound comes from its step, which reads it. So each round settles the states of one more
    /// level of nesting, or of one more producer in a chain.
    fn infer_all(&mut self) {
        let body = self.analysis.body;
        if !self.nodes.is_empty() {
            return;
        }
        for _ in 0..=2 * body.producers.len() {
            for (id, _) in body.ops() {
                let magnitude = self.infer(id);
                self.nodes.insert(id, magnitude);
            }
            for producer in (0..body.producers.len()).map(ProducerId) {
                let [_, total] = self.of_steps(producer);
                self.states.insert(producer, total);
            }
        }
    }

    /// A formula for the positions of a list.
    pub(super) fn count(&mut self, list: &[AxisId]) -> NodeId {
        let mut count = self.constant(1);
        for &axis in list {
            let len = match self.analysis.kernel.fixed_len(axis) {
                Some(len) => self.constant(len as i128),
                None => self.formulas.intern(Op::Len(axis)),
            };
            count = self.apply(Function::Mul, count, len);
        }
        count
    }

    /// A formula for `first`, plus `each` for each position of a list.
    pub(super) fn of_repeated_sum(&mut self, first: i128, each: i128, list: &[AxisId]) -> NodeId {
        let [first, each, count] = [self.constant(first), self.constant(each), self.count(list)];
        let growth = self.apply(Function::Mul, count, each);
        self.apply(Function::Add, first, growth)
    }

    pub(super) fn constant(&mut self, value: i128) -> NodeId {
        self.formulas.intern(Op::Constant(Constant::of_whole(value)))
    }

    fn as_constant(&self, formula: NodeId) -> Option<i128> {
        self.formulas.constant(formula)?.whole().or(Some(i128::MAX))
    }

    fn apply(&mut self, function: Function, a: NodeId, b: NodeId) -> NodeId {
        match (function, self.as_constant(a), self.as_constant(b)) {
            (_, Some(a), Some(b)) => self.constant(evaluated(function, a, b)),
            (Function::Mul, Some(1), _) | (Function::Add | Function::Max, Some(0), _) => b,
            (Function::Mul, _, Some(1)) | (Function::Add | Function::Max, _, Some(0)) => a,
            _ => self.formulas.apply(function, &[a, b]),
        }
    }

    /// The value of a formula, which saturates.
    pub(super) fn evaluate(&self, formula: NodeId, assumption: Assumption) -> i128 {
        let mut values = BTreeMap::new();
        for id in self.formulas.needed_by(&[formula], |_| false) {
            let value = match self.formulas.op(id) {
                Op::Len(_) => assumption.len,
                Op::Attribute(_) | Op::Apply(Function::Abs, _) => assumption.attribute,
                Op::Apply(function, sides) => {
                    evaluated(*function, values[&sides[0]], values[&sides[1]])
                }
                _ => self.as_constant(id).unwrap_or(i128::MAX),
            };
            values.insert(id, value);
        }
        values[&formula]
    }

    /// Whether a stored value is of a part whose bounds depend on the number of steps.
    pub(super) fn grows(&self, operand: OperandId) -> bool {
        let body = self.analysis.body;
        let part =
            body.stored(operand).and_then(|own| body.producers[own.producer].part_of(operand));
        let state = part.and_then(|part| self.analysis.of_stored(part.carried?.state));
        state.is_some_and(|state| state.bounds.magnitude() > ENDLESS)
    }

    /// The start and the next value of each growing part of a producer.
    fn growing(&self, producer: ProducerId) -> impl Iterator<Item = [NodeId; 2]> {
        let parts = self.analysis.body.producers[producer].parts.iter();
        parts
            .filter(|part| self.grows(part.result))
            .filter_map(|part| Some([part.carried?.start, part.value]))
    }

    /// What an earlier round found. Before the first, a node is taken to be 0.
    fn get(&self, id: NodeId) -> Magnitude {
        self.nodes.get(&id).copied().unwrap_or(Self::of_formula(ZERO))
    }

    /// The `rest` and the `total` of a producer's growing states, after all of its steps.
    fn of_steps(&mut self, id: ProducerId) -> [NodeId; 2] {
        let body = self.analysis.body;
        let producer: &Producer = &body.producers[id];
        let [mut rest, mut total, mut step] = [ZERO; 3];
        for [start, next] in self.growing(id).collect::<Vec<_>>() {
            rest = self.apply(Function::Max, rest, self.get(start).rest);
            total = self.apply(Function::Max, total, self.get(start).total);
            step = self.apply(Function::Max, step, self.get(next).rest);
        }
        for outer in body.states_under(&producer.nodes()).into_iter().filter(|&own| own != id) {
            let of_outer = self.states.get(&outer).copied().unwrap_or(total);
            total = self.apply(Function::Max, total, of_outer);
        }
        let steps = self.count(producer.list());
        let growth = self.apply(Function::Mul, steps, step);
        [rest, total].map(|first| self.apply(Function::Add, first, growth))
    }

    fn fixed(&mut self, value: i128) -> Magnitude {
        let formula = self.constant(value);
        Self::of_formula(formula)
    }

    fn of_formula(formula: NodeId) -> Magnitude {
        Magnitude { gain: 0.0, rest: formula, total: formula }
    }

    fn infer(&mut self, id: NodeId) -> Magnitude {
        let Some(whole) = self.analysis.of(id) else { return Self::of_formula(ZERO) };
        let always = whole.bounds.magnitude();
        let Some(own) = self.of_operation(id).filter(|_| always > SMALL) else {
            return self.fixed(always);
        };
        if own.gain > 0.0 && always >= CUT_DOWN {
            return own;
        }
        if own.gain > 0.0 || self.as_constant(own.total).is_some() {
            return self.fixed(always);
        }
        let limit = self.constant(always);
        let is_bounded = always < CUT_DOWN;
        Self::of_formula(if is_bounded {
            self.apply(Function::Min, own.total, limit)
        } else {
            own.total
        })
    }

    /// The magnitude that follows from those of a node's arguments, unless its bounds say as much.
    fn of_operation(&mut self, id: NodeId) -> Option<Magnitude> {
        let op = self.analysis.body.op(id);
        Some(match op {
            Op::Len(axis) | Op::Index(axis) => Self::of_formula(self.count(&[*axis])),
            Op::Attribute(_) => {
                let attribute = self.formulas.intern(op.clone());
                Self::of_formula(self.formulas.apply(Function::Abs, &[attribute]))
            }
            Op::Load(access) => {
                let inside = self.of_load(id, access.operand?)?;
                access
                    .otherwise
                    .map_or(inside, |id| self.combine(Function::Max, inside, self.get(id)))
            }
            Op::Reduce(kind, list, _) if kind.gives_position() => {
                Self::of_formula(self.count(list))
            }
            Op::Reduce(kind, _, term) if kind.gives_extreme() => self.get(*term),
            Op::Reduce(_, list, term) => self.sum(list, self.get(*term)),
            Op::Dot(list, [a, b]) => {
                let product = self.product(*a, *b);
                self.sum(list, product)
            }
            Op::Checked(_, value) => self.get(*value),
            Op::Apply(function, arguments) => self.of_function(*function, arguments)?,
            Op::Constant(_) | Op::As(..) => return None,
        })
    }

    fn of_load(&mut self, id: NodeId, operand: OperandId) -> Option<Magnitude> {
        let body = self.analysis.body;
        let stored = body.stored(operand)?;
        let part = body.producers[stored.producer].part_of(operand)?;
        if part.carried.is_none() {
            return Some(self.get(part.value));
        }
        if !self.grows(operand) {
            return None;
        }
        if stored.is_state {
            let total = self.states.get(&stored.producer).copied().unwrap_or(ZERO);
            return Some(Magnitude { gain: 1.0, rest: ZERO, total });
        }
        let [rest, total] = self.of_steps(stored.producer);
        let mut outer = body.states_under(&[id]).into_iter();
        Some(match outer.any(|producer| self.growing(producer).next().is_some()) {
            true => {
                let starts = self.growing(stored.producer).map(|[start, _]| self.get(start).gain);
                Magnitude { gain: starts.fold(1.0, f64::max), rest, total }
            }
            false => Self::of_formula(total),
        })
    }

    fn of_function(&mut self, function: Function, arguments: &[NodeId]) -> Option<Magnitude> {
        use Function::*;
        let bounds = |id| self.analysis.of(id).map_or(Bounds::EMPTY, |whole| whole.bounds);
        Some(match (function, arguments) {
            (Floor | Ceil, &[a]) if self.analysis.quotient(a).is_some() => {
                let [a, b] = self.analysis.quotient(a)?;
                self.divided(self.get(a), Bounds::of_unary(Abs, bounds(b)).low.max(1))
            }
            (Neg | Abs | Floor | Ceil | Trunc | Round | RoundAway, &[a]) | (Only, &[_, a]) => {
                self.get(a)
            }
            (Add | Sub, &[a, b]) => self.combine(Add, self.get(a), self.get(b)),
            (Min | Max, &[a, b]) | (Select, &[_, a, b]) => {
                self.combine(Max, self.get(a), self.get(b))
            }
            (Mul, &[a, b]) => match self.dividend_of(a, b).or(self.dividend_of(b, a)) {
                Some([dividend, divisor]) => {
                    self.combine(Add, self.get(dividend), self.get(divisor))
                }
                None => self.product(a, b),
            },
            (Remainder, &[a, b]) if self.get(a).gain > 0.0 => self.get(b),
            (Remainder, &[a, b]) if self.get(b).gain > 0.0 => self.get(a),
            (Remainder, &[a, b]) => self.combine(Min, self.get(a), self.get(b)),
            (BitAnd, &[a, b]) if bounds(a).low >= 0 || bounds(b).low >= 0 => {
                self.get(if bounds(b).low >= 0 { b } else { a })
            }
            (BitAnd | BitOr | BitXor, &[a, b]) => {
                // Neither has a bit above twice its size.
                let larger = self.combine(Max, self.get(a), self.get(b));
                self.combine(Add, larger, larger)
            }
            (ShiftRight, &[a, b]) => {
                self.divided(self.get(a), 1 << bounds(b).low.clamp(0, MAX_SHIFT.into()))
            }
            (ShiftLeft, &[a, b]) => {
                let most = bounds(b).high.clamp(0, MAX_SHIFT.into());
                let count =
                    if self.get(b).gain > 0.0 { self.constant(most) } else { self.get(b).total };
                let one = self.constant(1);
                let factor = self.apply(ShiftLeft, one, count);
                self.scaled(self.get(a), factor, 1 << most)
            }
            _ => return None,
        })
    }

    /// Both sides of a rounded quotient, if it is by `divisor`. Its product with that is near the dividend,
    /// as in `a - b * floor(a / b)`.
    fn dividend_of(&self, rounded: NodeId, divisor: NodeId) -> Option<[NodeId; 2]> {
        let Op::Apply(Function::Floor | Function::Ceil, quotient) = self.analysis.body.op(rounded)
        else {
            return None;
        };
        self.analysis.quotient(quotient[0]).filter(|&[_, own]| own == divisor)
    }

    /// The bound of a sum with `Add`, or of a choice with `Max`.
    fn combine(&mut self, function: Function, a: Magnitude, b: Magnitude) -> Magnitude {
        Magnitude {
            gain: if function == Function::Add { a.gain + b.gain } else { a.gain.max(b.gain) },
            rest: self.apply(function, a.rest, b.rest),
            total: self.apply(function, a.total, b.total),
        }
    }

    /// `factor` is a formula that is never above `most`.
    fn scaled(&mut self, a: Magnitude, factor: NodeId, most: i128) -> Magnitude {
        let [rest, total] = [a.rest, a.total].map(|own| self.apply(Function::Mul, own, factor));
        Magnitude { gain: a.gain * most as f64, rest, total }
    }

    fn product(&mut self, a: NodeId, b: NodeId) -> Magnitude {
        let (growing, other) = if self.get(a).gain > 0.0 { (a, b) } else { (b, a) };
        let most = self.analysis.of(other).map_or(0, |whole| whole.bounds.magnitude());
        self.scaled(self.get(growing), self.get(other).total, most)
    }

    fn sum(&mut self, list: &[AxisId], term: Magnitude) -> Magnitude {
        let count = self.count(list);
        self.scaled(term, count, self.analysis.count(list).high)
    }

    /// The bound of a quotient by at least `divisor`. Rounding it, and rounding its bound, each add 1.
    fn divided(&mut self, a: Magnitude, divisor: i128) -> Magnitude {
        let [shift, slack] =
            [divisor.ilog2().min(MAX_SHIFT).into(), 2].map(|own| self.constant(own));
        let [rest, total] = [a.rest, a.total].map(|own| {
            let quotient = self.apply(Function::ShiftRight, own, shift);
            self.apply(Function::Add, quotient, slack)
        });
        Magnitude { gain: a.gain / divisor as f64, rest, total }
    }
}

fn evaluated(function: Function, a: i128, b: i128) -> i128 {
    Bounds::of_binary(function, Bounds::point(a), Bounds::point(b)).high
}
