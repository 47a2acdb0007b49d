//! Linearizes a piecewise affine formula around one position.
//!
//! `clamp(j + s - 1, 0, n - 1)` is `j + s - 1` away from the edges. Each `min`, `max`, `abs`,
//! comparison and floor takes the side that it takes at the position, and gives a *constraint*
//! under which it goes on doing so.

use super::interval::uniform;
use crate::types::exact::{Exact, Scope};
use crate::types::program::{AxisId, Function, MAX_FORMULA_NODES, Node, NodeId};

/// The most axes that slopes are found along.
pub(crate) const MOST_AXES: usize = 4;

/// A whole number at the present position, and what each step along some axes adds to it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Affine {
    pub(crate) value: i64,
    pub(crate) slopes: [i64; MOST_AXES],
}

impl Affine {
    fn constant(value: i64) -> Self {
        Self { value, slopes: [0; MOST_AXES] }
    }

    /// Its value, if it has no slopes.
    pub(crate) fn as_constant(self) -> Option<i64> {
        (self.slopes == [0; MOST_AXES]).then_some(self.value)
    }

    /// `self + factor * other`, unless that overflows.
    fn plus(mut self, factor: i64, other: Self) -> Option<Self> {
        self.value = self.value.checked_add(other.value.checked_mul(factor)?)?;
        for (slope, other) in self.slopes.iter_mut().zip(other.slopes) {
            *slope = slope.checked_add(other.checked_mul(factor)?)?;
        }
        Some(self)
    }

    fn times(self, factor: i64) -> Option<Self> {
        Self::constant(0).plus(factor, self)
    }

    /// The floor of a quotient by a positive number, if that divides each slope.
    fn divided(self, divisor: i64) -> Option<Self> {
        let is_affine = self.slopes.iter().all(|slope| slope % divisor == 0);
        let slopes = self.slopes.map(|slope| slope / divisor);
        is_affine.then_some(Self { value: self.value.div_euclid(divisor), slopes })
    }
}

/// The affine function that a node follows at the position that the scope is at. It holds wherever
/// each number that `constrain` is given is at least 0.
pub(crate) fn piece_at(
    nodes: &[Node],
    node: NodeId,
    scope: &Scope<'_>,
    axes: &[AxisId],
    constrain: &mut dyn FnMut(Affine),
) -> Option<Affine> {
    let known = [None; MAX_FORMULA_NODES];
    (axes.len() <= MOST_AXES)
        .then(|| Finder { nodes, scope, axes, constrain, known }.affine_of(node))?
}

/// The number of the node that is a formula's value.
pub(crate) fn root(nodes: &[Node]) -> Option<NodeId> {
    nodes.len().checked_sub(1).map(|last| NodeId(last as u16))
}

struct Finder<'a, 's> {
    nodes: &'a [Node],
    scope: &'a Scope<'s>,
    axes: &'a [AxisId],
    constrain: &'a mut dyn FnMut(Affine),
    known: [Option<Affine>; MAX_FORMULA_NODES],
}

impl Finder<'_, '_> {
    /// The affine function of a node. Only the side of an `if` that is taken is looked at, so the
    /// other gives no constraints.
    fn affine_of(&mut self, id: NodeId) -> Option<Affine> {
        if self.known[id.index()].is_none() {
            self.known[id.index()] = Some(match self.nodes[id] {
                Node::Index(axis) => self.index(axis),
                Node::Apply(function, arguments) => self.apply(function, arguments)?,
                ref leaf => match uniform(leaf, self.scope)? {
                    Exact::Whole(whole) => Affine::constant(whole.try_into().ok()?),
                    _ => return None,
                },
            });
        }
        self.known[id.index()]
    }

    fn index(&self, axis: AxisId) -> Affine {
        let mut index = Affine::constant(self.scope.at[axis.index()].get() as i64);
        if let Some(place) = self.axes.iter().position(|&other| other == axis) {
            index.slopes[place] = self.scope.binding.positions(axis).step as i64;
        }
        index
    }

    /// Whether `a <= b` here, with the constraint that this stays so.
    fn is_at_most(&mut self, a: Affine, b: Affine) -> Option<bool> {
        let margin = b.plus(-1, a)?;
        let holds = margin.value >= 0;
        (self.constrain)(if holds { margin } else { Affine::constant(-1).plus(-1, margin)? });
        Some(holds)
    }

    fn are_equal(&mut self, a: Affine, b: Affine) -> Option<bool> {
        let (lesser, greater) = if a.value <= b.value { (a, b) } else { (b, a) };
        Some(self.is_at_most(greater, lesser)? && self.is_at_most(lesser, greater)?)
    }

    fn apply(&mut self, function: Function, arguments: &[NodeId]) -> Option<Affine> {
        use Function::*;
        let truth = |holds: bool| Affine::constant(holds.into());
        if let (Floor | Ceil, Node::Apply(Div, quotient)) = (function, self.nodes[arguments[0]]) {
            // The ceiling of a number is the negated floor of its negation.
            let sign = if function == Floor { 1 } else { -1 };
            let (dividend, divisor) = self.quotient(quotient)?;
            return self.floor(dividend.times(sign)?, divisor)?.times(sign);
        }
        let a = self.affine_of(arguments[0])?;
        match function {
            Floor | Ceil | Trunc | Round => return Some(a),
            Neg => return a.times(-1),
            Abs => return a.times(if self.is_at_most(truth(false), a)? { 1 } else { -1 }),
            Not => return Some(truth(a.value == 0)),
            Select => return self.affine_of(arguments[if a.value != 0 { 1 } else { 2 }]),
            And if a.value == 0 => return Some(a),
            Or if a.value != 0 => return Some(a),
            _ => {}
        }
        let b = self.affine_of(*arguments.get(1)?)?;
        match function {
            Add => a.plus(1, b),
            Sub => a.plus(-1, b),
            Mul => a.as_constant().map_or_else(|| a.times(b.as_constant()?), |a| b.times(a)),
            Div => {
                let (dividend, divisor) = self.quotient(arguments)?;
                dividend.divided(divisor).filter(|_| dividend.value % divisor == 0)
            }
            Min => Some(if self.is_at_most(a, b)? { a } else { b }),
            Max => Some(if self.is_at_most(b, a)? { a } else { b }),
            Less => Some(truth(!self.is_at_most(b, a)?)),
            LessEqual => Some(truth(self.is_at_most(a, b)?)),
            Equal => Some(truth(self.are_equal(a, b)?)),
            NotEqual => Some(truth(!self.are_equal(a, b)?)),
            And | Or => Some(b),
            Remainder => {
                let divisor = b.as_constant().filter(|&divisor| divisor > 0)?;
                let sign = if self.is_at_most(truth(false), a)? { 1 } else { -1 };
                a.plus(-sign * divisor, self.floor(a.times(sign)?, divisor)?)
            }
            _ => None,
        }
    }

    /// The dividend and the divisor of a quotient, with the divisor made positive.
    fn quotient(&mut self, arguments: &[NodeId]) -> Option<(Affine, i64)> {
        let divisor =
            self.affine_of(arguments[1])?.as_constant().filter(|&divisor| divisor != 0)?;
        Some((self.affine_of(arguments[0])?.times(divisor.signum())?, divisor.checked_abs()?))
    }

    /// Unless the divisor divides each slope, the floor is constant up to its next multiple.
    fn floor(&mut self, dividend: Affine, divisor: i64) -> Option<Affine> {
        dividend.divided(divisor).or_else(|| {
            let floor = Affine::constant(dividend.value.div_euclid(divisor));
            let remainder = dividend.plus(-divisor, floor)?;
            (self.constrain)(remainder);
            (self.constrain)(Affine::constant(divisor - 1).plus(-1, remainder)?);
            Some(floor)
        })
    }
}
