//! The reference's positions and lengths: one number at a time, and exact on whole numbers.

use super::axes::{Axes, Position};
use super::elements::Elements;
use super::forms::{arguments, masked};
use super::functions::{function, reduce, rounded};
use super::numbers::{decode, encode, whole_of};
use super::whole;
use crate::api::kernel::Definition;
use crate::types::program::{AttributeKind, AxisId, Function, Node, NodeId, OperandId, Reduction};
use alloc::vec::Vec;
use arrayvec::ArrayVec;
use core::cell::Cell;

#[derive(Clone, Copy)]
pub(super) enum Number {
    Whole(i128),
    /// Of whole numbers, with a divisor above 1 that leaves a remainder.
    Quotient(i128, i128),
    Real(f64),
}

use Number::{Quotient, Real, Whole};

impl Number {
    fn whole_if_it_is(real: f64) -> Self {
        if real == libm::trunc(real) && real.abs() < 1e38 {
            Whole(real as i128)
        } else {
            Real(real)
        }
    }

    /// The number, if it is whole and not negative.
    pub(super) fn count(self) -> Option<u128> {
        match if let Real(real) = self { Self::whole_if_it_is(real) } else { self } {
            Whole(whole) => whole.try_into().ok(),
            _ => None,
        }
    }
}

pub(super) struct Formulas<'a> {
    definition: &'static Definition,
    attributes: &'a [f64],
    wide: bool,
    axes: &'a Axes,
    /// Empty for lengths, which read none.
    operands: &'a [Elements<'a>],
    /// For each node, a bit for each axis that it may vary along, and its last value with the place of that.
    memos: Vec<(u32, Memo)>,
}

type Memo = Cell<Option<(usize, Number)>>;

impl<'a> Formulas<'a> {
    pub(super) fn new(
        definition: &'static Definition,
        attributes: &'a [f64],
        wide: bool,
        axes: &'a Axes,
        operands: &'a [Elements<'a>],
    ) -> Self {
        let mut memos: Vec<(u32, Memo)> = Vec::with_capacity(definition.body.len());
        for node in definition.body {
            let with = |set: u32, id: NodeId| set | memos[id.index()].0;
            let varying = match *node {
                Node::Index(axis) => 1 << axis.index(),
                Node::Load(operand, picks, _) => {
                    let own = operand
                        .iter()
                        .filter_map(|own| axes.of_operands.get(own.index()))
                        .flatten();
                    let own = own.flatten().fold(0, |set, axis| set | 1 << axis);
                    picks.iter().map(|pick| pick.1).fold(own, with)
                }
                _ => arguments(node).iter().copied().fold(0, with),
            };
            memos.push((varying, Cell::new(None)));
        }
        Self { definition, attributes, wide, axes, operands, memos }
    }

    pub(super) fn real(&self, number: Number) -> f64 {
        match number {
            Whole(whole) if self.wide => whole as f64,
            Whole(whole) => (whole as f32).into(),
            Quotient(a, b) => rounded(self.wide, self.real(Whole(a)) / self.real(Whole(b))),
            Real(real) => real,
        }
    }

    /// The position with the picks applied, unless one is outside.
    pub(super) fn picked(
        &self,
        picks: &[(Option<AxisId>, NodeId)],
        at: &Position,
    ) -> Option<Position> {
        picks.iter().try_fold(*at, |mut moved, &(axis, position)| {
            let position = self.value(position, at).count()?;
            if let Some(axis) = axis {
                moved[axis.index()] = usize::try_from(position)
                    .ok()
                    .filter(|&position| position < self.axes.lens[axis.index()])?;
            }
            Some(moved)
        })
    }

    fn element(&self, operand: OperandId, at: &Position) -> Number {
        let operand = &self.operands[operand.index()];
        whole_of(operand.raw.dtype, operand.bits(at))
            .map_or_else(|| Real(rounded(self.wide, operand.load(at))), |whole| Whole(whole.into()))
    }

    pub(super) fn value(&self, id: NodeId, at: &Position) -> Number {
        let (varying, memo) = &self.memos[id.index()];
        let rests = core::iter::successors(Some(*varying), |set| Some(set & set.wrapping_sub(1)));
        let axes = rests.take_while(|&set| set != 0).map(|set| set.trailing_zeros() as usize);
        let place = axes.fold(0, |place, axis| place * self.axes.lens[axis].max(1) + at[axis]);
        let number = memo
            .get()
            .filter(|memo| memo.0 == place)
            .map_or_else(|| self.compute(id, at), |memo| memo.1);
        memo.set(Some((place, number)));
        number
    }

    fn compute(&self, id: NodeId, at: &Position) -> Number {
        match self.definition.body[id] {
            Node::Constant(narrow, wide) => match Number::whole_if_it_is(wide) {
                Whole(whole) if whole != 0 || wide.is_sign_positive() => Whole(whole),
                _ => Real(if self.wide { wide } else { narrow.into() }),
            },
            Node::Integer(&whole) => Whole(whole),
            Node::Attribute(attribute) => match (
                self.definition.program.attributes[attribute].kind,
                self.attributes[attribute.index()],
            ) {
                (AttributeKind::F32 | AttributeKind::F64, real) => Real(real),
                (_, whole) => Whole(whole as i128),
            },
            Node::Len(axis) => Whole(self.axes.volume(&self.axes.members(&[axis])) as i128),
            Node::Index(axis) => Whole(at[axis.index()] as i128),
            Node::Load(operand, picks, otherwise) => match self.picked(picks, at) {
                Some(at) => operand.map_or(Whole(1), |operand| self.element(operand, &at)),
                None => self.value(otherwise.expect("the call has been checked"), at),
            },
            Node::As(dtype, argument) => {
                let bits = match self.value(argument, at) {
                    Whole(own) => whole::Whole::new(own).encode(dtype, self.wide),
                    other => encode(dtype, self.real(other)),
                };
                whole_of(dtype, bits)
                    .map_or(Real(rounded(self.wide, decode(dtype, bits))), |own| Whole(own.into()))
            }
            Node::Apply(Function::Checked, arguments) => self.value(arguments[1], at),
            Node::Apply(own, arguments) => self.apply(
                own,
                &arguments
                    .iter()
                    .map(|&argument| self.value(argument, at))
                    .collect::<ArrayVec<_, 3>>(),
            ),
            Node::Reduce(kind, list, term) => {
                let ((condition, term), mut terms) =
                    (masked(self.definition.body, term), Vec::new());
                self.axes.each(&self.axes.members(list.0), *at, &mut |at| {
                    terms.push(
                        condition
                            .is_none_or(|id| self.real(self.value(id, at)) != 0.0)
                            .then(|| self.value(term, at)),
                    );
                });
                self.reduce(kind, &terms)
            }
            Node::Dot(..) => unreachable!("the compiler refuses a `dot` in a position"),
        }
    }

    /// It is exact if all the terms are whole.
    fn reduce(&self, kind: Reduction, terms: &[Option<Number>]) -> Number {
        let reals: Vec<_> = terms.iter().map(|term| Some(self.real((*term)?))).collect();
        let wholes = terms
            .iter()
            .flatten()
            .map(|&term| if let Whole(own) = term { Some(own) } else { None });
        let Some(wholes) = wholes.collect::<Option<Vec<_>>>() else {
            let result = reduce(kind, self.wide, &reals);
            return if kind.gives_position() { Whole(result as i128) } else { Real(result) };
        };
        let best = match kind {
            Reduction::Sum => {
                Some(wholes.iter().fold(0, |sum: i128, &own| sum.saturating_add(own)))
            }
            Reduction::Min | Reduction::Argmin => wholes.iter().copied().min(),
            Reduction::Max | Reduction::Argmax => wholes.iter().copied().max(),
        };
        match kind.gives_position() {
            true => Whole(wholes.iter().position(|&own| Some(own) == best).unwrap_or(0) as i128),
            false => best.map_or(Real(reduce(kind, self.wide, &reals)), Whole),
        }
    }

    /// The runtime refuses what overflows, so here that only must not panic.
    fn apply(&self, own: Function, arguments: &[Number]) -> Number {
        use Function::*;
        // A quotient lies just above its floor.
        let rank = |number| match number {
            Whole(whole) => (whole, false),
            Quotient(a, b) => (a.div_euclid(b), true),
            Real(_) => unreachable!(),
        };
        match (own, arguments) {
            _ if own.is_bit_operation() => {
                let whole = |&number| match Number::whole_if_it_is(self.real(number)) {
                    _ if matches!(number, Whole(_)) => rank(number).0,
                    Whole(whole) => whole,
                    _ => 0,
                };
                let wholes: ArrayVec<_, 2> =
                    arguments.iter().map(whole).map(whole::Whole::new).collect();
                Whole(whole::Whole::apply(own, &wholes).finite().unwrap_or(0))
            }
            (Add, &[Whole(a), Whole(b)]) => Whole(a.saturating_add(b)),
            (Sub, &[Whole(a), Whole(b)]) => Whole(a.saturating_sub(b)),
            (Mul, &[Whole(a), Whole(b)]) => Whole(a.saturating_mul(b)),
            (Min, &[Whole(a), Whole(b)]) => Whole(a.min(b)),
            (Max, &[Whole(a), Whole(b)]) => Whole(a.max(b)),
            (Neg, &[Whole(a)]) => Whole(a.saturating_neg()),
            (Abs, &[Whole(a)]) => Whole(a.saturating_abs()),
            (Div, &[Whole(a), Whole(b)]) if b != 0 && a.wrapping_rem(b) == 0 => {
                Whole(a.saturating_div(b))
            }
            (Div, &[Whole(a), Whole(b)]) if b != 0 => {
                Quotient(a.saturating_mul(b.signum()), b.saturating_abs())
            }
            (Floor | Ceil | Trunc | Round | RoundAway, &[whole @ Whole(_)]) => whole,
            (Floor | Ceil, &[Quotient(a, b)]) => Whole(a.div_euclid(b) + i128::from(own == Ceil)),
            (
                Less | LessEqual | Equal | NotEqual,
                &[a @ Whole(_), b @ (Whole(_) | Quotient(..))] | &[a @ Quotient(..), b @ Whole(_)],
            ) => Whole(function(own, true)([rank(a).cmp(&rank(b)) as i8 as f64, 0.0, 0.0]) as i128),
            (Select, &[condition, yes, no]) => {
                if self.real(condition) != 0.0 {
                    yes
                } else {
                    no
                }
            }
            _ => {
                let real = rounded(
                    self.wide,
                    function(own, self.wide)(
                        [0, 1, 2]
                            .map(|i| arguments.get(i).map_or(0.0, |&argument| self.real(argument))),
                    ),
                );
                let is_whole = matches!(
                    own,
                    Floor
                        | Ceil
                        | Trunc
                        | Round
                        | RoundAway
                        | Less
                        | LessEqual
                        | Equal
                        | NotEqual
                        | IsNan
                        | And
                        | Or
                        | Not
                );
                if is_whole { Number::whole_if_it_is(real) } else { Real(real) }
            }
        }
    }
}
