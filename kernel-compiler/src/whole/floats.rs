//! Decides where the working type can stand in for integer lanes.
//!
//! Small whole numbers are exact in floats. A kernel of floats that counts or compares a few of them then
//! needs no conversions, and its variants share one program.

use super::analysis::Analysis;
use crate::ir::{Function, NodeId, Op};

#[derive(Clone, Copy)]
struct Fit {
    /// Whether the working type computes the node exactly, but for the sign of a zero.
    is_exact: bool,
    /// Whether it reads integers, which would have to be converted.
    reads_integers: bool,
    /// Whether it has a product or a division, which floats do as fast as integers or faster.
    favours_floats: bool,
}

pub(super) struct Floats<'a> {
    analysis: &'a Analysis<'a>,
    nodes: Vec<Fit>,
    reads_data: Vec<bool>,
}

impl<'a> Floats<'a> {
    pub(super) fn new(analysis: &'a Analysis<'a>) -> Self {
        let mut floats = Self { analysis, nodes: Vec::new(), reads_data: Vec::new() };
        for (id, op) in analysis.body.ops() {
            floats.nodes.push(floats.infer(id, op));
            let through_arguments = op.arguments().iter().any(|&id| floats.reads_data(id));
            floats.reads_data.push(op.operand().is_some() || through_arguments);
        }
        floats
    }

    /// Whether a node depends on the elements of an input or of a stored value.
    pub(super) fn reads_data(&self, id: NodeId) -> bool {
        self.reads_data[id.0]
    }

    pub(super) fn is_exact(&self, id: NodeId) -> bool {
        self.nodes[id.0].is_exact
    }

    /// Whether a whole node that goes to an output is better computed in floats.
    pub(super) fn are_better_for(&self, id: NodeId) -> bool {
        let Fit { is_exact, reads_integers, favours_floats } = self.nodes[id.0];
        is_exact && (!reads_integers || favours_floats || self.is_leaf(id))
    }

    /// Whether a node is read and not computed. The working type then rounds it once, and has no -0.
    pub(super) fn is_leaf(&self, id: NodeId) -> bool {
        let body = self.analysis.body;
        match body.op(body.unchecked(id)) {
            Op::Load(access) => {
                access.otherwise.is_none()
                    && access.operand.is_some_and(|own| body.stored(own).is_none())
            }
            op => matches!(op, Op::Attribute(_) | Op::Len(_)) || op.is_position(),
        }
    }

    /// Whether floats compare two whole nodes rightly. A number that is rounded once stays on its side of
    /// any that is exact.
    pub(super) fn compare_exactly(&self, [a, b]: [NodeId; 2]) -> bool {
        let is_fair =
            |own, other| self.is_exact(own) && (self.is_exact(other) || self.is_leaf(other));
        is_fair(a, b) || is_fair(b, a)
    }

    fn infer(&self, id: NodeId, op: &Op) -> Fit {
        let Analysis { body, operands, .. } = *self.analysis;
        let Some(whole) = self.analysis.of(id) else {
            return Fit { is_exact: false, reads_integers: false, favours_floats: false };
        };
        let digits = if operands.wide { f64::MANTISSA_DIGITS } else { f32::MANTISSA_DIGITS };
        let mut fit = Fit {
            is_exact: whole.bounds.magnitude() < 1 << digits,
            reads_integers: false,
            favours_floats: false,
        };
        let mut parts = op.arguments().to_vec();
        match op {
            Op::Load(access) => {
                fit.reads_integers = access.operand.is_some();
                parts.extend(access.otherwise);
                // A stored value has the same digits as the node that it holds. A state may have fewer.
                if let Some(stored) = body.stored_read_by(id) {
                    let held = body.producers[stored.producer].parts.first();
                    fit.is_exact &= held.is_some_and(|part| {
                        part.carried.is_none() && part.value < id && self.is_exact(part.value)
                    });
                }
            }
            Op::Dot(_, sides) => {
                // A product is in `f32`, whatever the working type.
                let is_small = |&id: &NodeId| {
                    self.analysis
                        .of(id)
                        .is_some_and(|own| own.bounds.magnitude() < 1 << f32::MANTISSA_DIGITS)
                };
                fit.is_exact &= sides.iter().chain([&id]).all(is_small);
                fit.favours_floats = true;
            }
            Op::Apply(Function::Floor | Function::Ceil, arguments) => {
                if let Some(sides @ [_, divisor]) = self.analysis.quotient(arguments[0]) {
                    parts = sides.into();
                    fit.favours_floats = body.constant(divisor).is_none();
                }
            }
            _ => {}
        }

        // These are exact by themselves, so only their results must fit.
        let is_cut = op.is_condition()
            || op.is_position()
            || matches!(op, Op::As(..))
            || matches!(op, Op::Apply(function, _) if function.is_bit_operation());
        for part in parts.into_iter().map(|part| self.nodes[part.0]) {
            fit.is_exact &= is_cut || part.is_exact;
            fit.reads_integers |= part.reads_integers;
            fit.favours_floats |= part.favours_floats && !is_cut;
        }
        fit
    }
}
