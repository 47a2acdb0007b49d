//! Finds which nodes are whole numbers in a variant, and bounds on them that hold in every call.

use super::bounds::Bounds;
use crate::check::{AttributeKind, Checked};
use crate::dtype::Dtype;
use crate::ir::{AxisId, Body, Function, NodeId, Op, OperandId, Producer, ProducerKind, Reduction};
use std::collections::BTreeMap;

/// The rounds for which the bounds of a state may keep growing before they are taken to be endless. An
/// average that loses an eighth in each step settles in fewer, even on 32-bit inputs.
const PATIENT_ROUNDS: usize = 256;

/// What is known of a node that is whole.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Whole {
    /// Those of its finite values.
    pub(super) bounds: Bounds,
    /// Whether it may be `-INF`, and whether it may be `INF`.
    pub(super) infinities: [bool; 2],
    /// Whether it may come from a division by 0. The working type then gives its value.
    pub(super) may_be_undefined: bool,
}

impl Whole {
    const NOTHING: Self = Self::within(Bounds::EMPTY);

    const fn within(bounds: Bounds) -> Self {
        Self { bounds, infinities: [false; 2], may_be_undefined: false }
    }

    pub(super) fn is_finite(self) -> bool {
        self.infinities == [false; 2]
    }

    fn union(self, other: Self) -> Self {
        Self {
            bounds: self.bounds.union(other.bounds),
            infinities: [0, 1].map(|side| self.infinities[side] || other.infinities[side]),
            may_be_undefined: self.may_be_undefined || other.may_be_undefined,
        }
    }

    /// The same where a quotient by 0 counts as 0.
    fn defined(self) -> Self {
        Self { may_be_undefined: false, ..self }
    }

    /// Its bounds with the ends of `i128` in the place of the infinities.
    fn extended(self) -> Bounds {
        let ends = [i128::MIN, i128::MAX].into_iter().zip(self.infinities);
        ends.filter(|&(_, is_possible)| is_possible)
            .fold(self.bounds, |bounds, (end, _)| bounds.union(Bounds::point(end)))
    }

    /// Numbers beyond all of its finite values, which can stand for the infinities.
    pub(super) fn sentinels(self) -> [i128; 2] {
        let Bounds { low, high } = self.bounds.union(Bounds::point(0));
        [low.saturating_sub(1), high.saturating_add(1)]
    }
}

/// What decides the whole numbers of a variant.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WholeOperands {
    /// The dtype of each operand that is a plain integer or `bool`.
    pub(crate) dtypes: Vec<Option<Dtype>>,
    /// Whether the working type is `f64`.
    pub(crate) wide: bool,
}

pub(super) struct Analysis<'a> {
    pub(super) kernel: &'a Checked<'a>,
    pub(super) body: &'a Body,
    pub(super) operands: &'a WholeOperands,
    nodes: Vec<Option<Whole>>,
    stored: BTreeMap<OperandId, Option<Whole>>,
}

impl<'a> Analysis<'a> {
    /// A state starts out whole and with no values, and takes in those of its steps until nothing
    /// changes. Bounds that still move are then widened to the ends of `i128`, and narrowed again to what
    /// a step can give.
    pub(super) fn new(
        kernel: &'a Checked<'a>,
        body: &'a Body,
        operands: &'a WholeOperands,
    ) -> Self {
        let stored = body.stored_values().map(|(id, _)| (id, Some(Whole::NOTHING))).collect();
        let mut analysis = Self { kernel, body, operands, nodes: Vec::new(), stored };
        for round in 0.. {
            let mut found = analysis.round();
            for (id, whole) in &mut found {
                let before = analysis.stored[id];
                let is_endless =
                    round > PATIENT_ROUNDS && body.stored(*id).is_some_and(|own| own.is_state);
                *whole = whole.zip(before).map(|(now, before)| match now.union(before) {
                    both if is_endless => widened(before, both),
                    both => both,
                });
            }
            if found == std::mem::replace(&mut analysis.stored, found.clone()) {
                break;
            }
        }
        if !analysis.stored.is_empty() {
            // Each round narrows the values that come one producer later.
            for _ in 0..=body.producers.len() {
                analysis.stored = analysis.round();
            }
            analysis.round();
        }
        analysis
    }

    pub(super) fn of(&self, id: NodeId) -> Option<Whole> {
        self.nodes[id.0]
    }

    pub(super) fn of_stored(&self, operand: OperandId) -> Option<Whole> {
        self.stored[&operand]
    }

    /// Infers each node from the present stored values, and gives the stored values that follow.
    fn round(&mut self) -> BTreeMap<OperandId, Option<Whole>> {
        self.nodes.clear();
        for (_, op) in self.body.ops() {
            self.nodes.push(self.infer(op));
        }
        let of = |id, producer| (id, self.produced(producer, id));
        self.body
            .stored_values()
            .map(|(id, own)| of(id, &self.body.producers[own.producer]))
            .collect()
    }

    fn produced(&self, producer: &Producer, operand: OperandId) -> Option<Whole> {
        if let Some(output) = producer.scatter().and_then(|scatter| scatter.output) {
            return self.of_operand(output);
        }
        if matches!(producer.kind, ProducerKind::Top { positions, .. } if positions == operand) {
            return Some(POSITION);
        }
        let part = producer.part_of(operand)?;
        let value = self.of(part.value)?;
        let Some(carried) = part.carried else {
            let is_expression = producer.kind == ProducerKind::Expression;
            return Some(if is_expression { value } else { value.defined() });
        };
        let state = value.union(self.of(carried.start)?);
        let is_after_a_step = operand == part.result && producer.scatter().is_none();
        Some(if is_after_a_step { value } else { state }.defined())
    }

    fn of_operand(&self, operand: OperandId) -> Option<Whole> {
        match self.operands.dtypes.get(operand.0) {
            Some(dtype) => Some(Whole::within(Bounds::new((*dtype)?.whole_range()?))),
            None => self.of_stored(operand),
        }
    }

    /// The lengths that an axis can have. One that no operand has is at most `i32::MAX`.
    pub(super) fn len(&self, axis: AxisId) -> Bounds {
        let mut operands = self.kernel.signature.operands.iter();
        match self.kernel.fixed_len(axis) {
            Some(len) => Bounds::point(len as i128),
            None if operands.any(|own| own.axes.contains(&axis)) => {
                Bounds::new((0, i64::MAX.into()))
            }
            None => Bounds::new((0, i32::MAX.into())),
        }
    }

    /// The numbers of positions that a list can have.
    pub(super) fn count(&self, list: &[AxisId]) -> Bounds {
        let times = |count, &axis| Bounds::of_binary(Function::Mul, count, self.len(axis));
        list.iter().fold(Bounds::point(1), times).clamped((0, i64::MAX.into()))
    }

    /// The dividend and the divisor of `floor(a / b)` or `ceil(a / b)`, given its argument.
    pub(super) fn quotient(&self, argument: NodeId) -> Option<[NodeId; 2]> {
        match self.body.op(self.body.unchecked(argument)) {
            Op::Apply(Function::Div, sides) => Some([sides[0], sides[1]]),
            _ => None,
        }
    }

    /// The condition of a term that is under an `only`, and the term itself.
    pub(super) fn masked(&self, term: NodeId) -> (Option<NodeId>, NodeId) {
        match self.body.op(term) {
            Op::Apply(Function::Only, arguments) => (Some(arguments[0]), arguments[1]),
            _ => (None, term),
        }
    }

    fn infer(&self, op: &Op) -> Option<Whole> {
        if op.is_condition() {
            return Some(Whole::within(Bounds::CONDITION));
        }
        let within = |bounds| Some(Whole::within(bounds));
        match op {
            Op::Constant(constant) if constant.wide().is_infinite() => {
                let is_negative = constant.wide() < 0.0;
                Some(Whole { infinities: [is_negative, !is_negative], ..Whole::NOTHING })
            }
            Op::Constant(constant) => within(Bounds::point(constant.whole()?)),
            Op::Load(access) => {
                let inside = self.of_operand(access.operand?)?;
                access.otherwise.map_or(Some(inside), |id| Some(inside.union(self.of(id)?)))
            }
            Op::Attribute(attribute) => match self.kernel.signature.attributes[*attribute].kind {
                AttributeKind::I32 => within(Bounds::new((i32::MIN.into(), i32::MAX.into()))),
                AttributeKind::Bool => within(Bounds::CONDITION),
                _ => None,
            },
            Op::Len(axis) => within(self.len(*axis)),
            Op::Index(axis) => {
                let last = (self.len(*axis).high - 1).clamp(0, POSITION.bounds.high);
                within(Bounds::new((0, last)))
            }
            Op::Checked(_, value) => self.of(*value),
            Op::As(dtype, value) => {
                let range = dtype.whole_range()?;
                let exact =
                    self.of(*value).filter(|own| !own.may_be_undefined && dtype.is_integer());
                within(exact.map_or(Bounds::new(range), |own| own.extended().clamped(range)))
            }
            Op::Reduce(Reduction::Argmax | Reduction::Argmin, ..) => Some(POSITION),
            Op::Reduce(Reduction::Sum, list, term) => self.sum(list, *term, self.of(*term)?),
            Op::Reduce(kind, _, term) => {
                let mut extreme = self.of(*term)?;
                extreme.infinities[usize::from(*kind == Reduction::Min)] |=
                    self.masked(*term).0.is_some();
                Some(extreme)
            }
            Op::Dot(list, sides) => {
                self.sum(list, sides[0], self.arithmetic(Function::Mul, sides)?)
            }
            Op::Apply(function, arguments) => self.apply(*function, arguments),
        }
    }

    /// `first` is the argument that has any `only`.
    fn sum(&self, list: &[AxisId], first: NodeId, term: Whole) -> Option<Whole> {
        let mut count = self.count(list);
        if self.masked(first).0.is_some() {
            count.low = 0;
        }
        let bounds = Bounds::of_binary(Function::Mul, term.bounds, count);
        term.is_finite().then_some(Whole { bounds, ..term })
    }

    fn apply(&self, function: Function, arguments: &[NodeId]) -> Option<Whole> {
        use Function::*;
        match (function, arguments) {
            (Only, &[_, term]) => self.of(term),
            (Select, &[_, yes, no]) => Some(self.of(yes)?.union(self.of(no)?)),
            (Neg, &[a]) => {
                let a @ Whole { infinities: [below, above], .. } = self.of(a)?;
                Some(Whole {
                    bounds: Bounds::of_unary(Neg, a.bounds),
                    infinities: [above, below],
                    ..a
                })
            }
            (Min | Max, &[a, b]) => {
                let [a, b] = [self.of(a)?, self.of(b)?];
                let mut either = a.union(b);
                let extended = Bounds::of_binary(function, a.extended(), b.extended());
                either.bounds = either.bounds.intersection(extended);
                let losing = usize::from(function == Min);
                either.infinities[losing] = a.infinities[losing] && b.infinities[losing];
                Some(either)
            }
            (Floor | Ceil, &[a]) if self.quotient(a).is_some() => {
                let [a, b] = self.quotient(a)?;
                let (dividend, divisor) = (self.of(a)?.bounds, self.of(b)?.bounds);
                let mut quotient = self.arithmetic(FloorDiv, &[a, b])?;
                if function == Ceil {
                    let down =
                        Bounds::of_binary(FloorDiv, Bounds::of_unary(Neg, dividend), divisor);
                    quotient.bounds = Bounds::of_unary(Neg, down);
                }
                quotient.may_be_undefined |= divisor.has(0);
                Some(quotient)
            }
            (Floor | Ceil | Trunc | Round | RoundAway, &[a]) => {
                self.of(a).filter(|a| a.is_finite())
            }
            (Add | Sub | Mul | Abs, _) => self.arithmetic(function, arguments),
            _ if function.is_bit_operation() => {
                self.arithmetic(function, arguments).map(Whole::defined)
            }
            _ => None,
        }
    }

    /// An operation that takes no infinity.
    fn arithmetic(&self, function: Function, arguments: &[NodeId]) -> Option<Whole> {
        let finite = |&id: &NodeId| self.of(id).filter(|own| own.is_finite());
        let arguments: Vec<_> = arguments.iter().map(finite).collect::<Option<_>>()?;
        let bounds = match arguments[..] {
            [a, b] => Bounds::of_binary(function, a.bounds, b.bounds),
            _ => Bounds::of_unary(function, arguments[0].bounds),
        };
        Some(Whole { bounds, ..arguments.into_iter().fold(Whole::NOTHING, Whole::union) })
    }
}

/// A call is refused if a position that the body uses as a number does not fit an `i32`.
const POSITION: Whole = Whole::within(Bounds { low: 0, high: i32::MAX as i128 - 1 });

/// `now`, with each bound that has moved since `before` at the end of `i128`.
fn widened(before: Whole, now: Whole) -> Whole {
    let low = if now.bounds.low < before.bounds.low { i128::MIN } else { now.bounds.low };
    let high = if now.bounds.high > before.bounds.high { i128::MAX } else { now.bounds.high };
    Whole { bounds: Bounds { low, high }, ..now }
}
