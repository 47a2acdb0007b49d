//! What the nodes of a position or a length are like. The body must be one that no pass has copied.

use super::{Access, AxisId, AxisSet, Body, Function, NodeId, Op};
use std::collections::BTreeMap;

impl Body {
    /// The nodes that `roots` need, in order, with those of their formulas and producers.
    pub(crate) fn reached_from(&self, roots: &[NodeId]) -> Vec<NodeId> {
        let mut reached = vec![false; self.len()];
        let mut pending = roots.to_vec();
        while let Some(id) = pending.pop() {
            if !std::mem::replace(&mut reached[id.0], true) {
                pending.extend(self.op(id).arguments().iter().chain(&self.op(id).formulas()));
                pending.extend(
                    self.producer_read_by(id).iter().flat_map(|&id| self.producers[id].nodes()),
                );
            }
        }
        (0..self.len()).filter(|&id| reached[id]).map(NodeId).collect()
    }

    fn bits_of(&self, roots: &[NodeId], bit: impl Fn(&Op) -> Option<usize>) -> u64 {
        self.reached_from(roots)
            .into_iter()
            .filter_map(|id| bit(self.op(id)))
            .fold(0, |set, bit| set | 1 << bit)
    }

    /// A bit for each input that some nodes read.
    pub(crate) fn inputs_of(&self, roots: &[NodeId]) -> u16 {
        let input = |op: &Op| op.operand().filter(|&operand| self.stored(operand).is_none());
        self.bits_of(roots, |op| input(op).map(|operand| operand.0)) as u16
    }

    pub(crate) fn attributes_of(&self, root: NodeId) -> u64 {
        self.bits_of(&[root], |op| {
            if let Op::Attribute(attribute) = op { Some(attribute.0) } else { None }
        })
    }

    /// The axes whose lengths a node depends on.
    pub(crate) fn lens_of(&self, root: NodeId) -> AxisSet {
        self.reached_from(&[root]).into_iter().fold(AxisSet::default(), |lens, id| {
            match self.op(id) {
                Op::Len(axis) => lens | AxisSet::of(&[*axis]),
                Op::Load(access) => {
                    lens | AxisSet::of(
                        &access.picks.iter().filter_map(|pick| pick.axis).collect::<Vec<_>>(),
                    )
                }
                op => lens | AxisSet::of(op.list().map_or(&[], |list| list)),
            }
        })
    }

    /// Whether a rule holds for a node, given for which earlier ones it does.
    pub(crate) fn holds_for(
        &self,
        root: NodeId,
        rule: impl Fn(NodeId, &dyn Fn(&NodeId) -> bool) -> bool,
    ) -> bool {
        let mut holds = vec![false; root.0 + 1];
        for id in self.reached_from(&[root]) {
            holds[id.0] = rule(id, &|other| holds[other.0]);
        }
        holds[root.0]
    }

    /// Whether it is the same number throughout a call, whatever the data.
    pub(crate) fn is_uniform(&self, id: NodeId) -> bool {
        self.axes(id).is_empty()
            && self.reached_from(&[id]).into_iter().all(|id| self.op(id).operand().is_none())
    }

    /// Whether an operation is a load with `else`, at a quotient that varies along a list, as in a
    /// transposed convolution. Most such positions are not whole.
    pub(crate) fn is_strided_window(&self, op: &Op, list: &[AxisId]) -> bool {
        let Op::Load(Access { picks, otherwise: Some(_), .. }) = op else { return false };
        picks.iter().any(|pick| {
            pick.axes.meets(AxisSet::of(list))
                && matches!(self.op(self.unchecked(pick.position)), Op::Apply(Function::Div, _))
        })
    }

    /// A body of just one formula, whose value is its last node, if the runtime can compute all of its
    /// operations in vectors.
    pub(crate) fn formula_alone(&self, root: NodeId) -> Option<Self> {
        use Function::*;
        let mut alone = Self::new(self.operand_axes.clone());
        let mut renamed = BTreeMap::new();
        for id in self.reached_from(&[root]) {
            let op = match self.op(id) {
                Op::Constant(constant) if constant.long().is_some() => return None,
                Op::Constant(_) | Op::Attribute(_) | Op::Len(_) | Op::Index(_) => {
                    self.op(id).clone()
                }
                op @ Op::Load(Access { operand: Some(_), otherwise: None, .. }) => {
                    op.clone().with_formulas(|id| renamed[&id])
                }
                op @ Op::Apply(
                    Add | Sub | Mul | Div | Neg | Abs | Min | Max | Floor | Ceil | Trunc | Round
                    | Less | LessEqual | Equal | NotEqual | And | Or | Not | Select | Remainder
                    | ShiftLeft | ShiftRight | BitAnd | BitOr | BitXor,
                    _,
                ) => op.with_arguments(|id| renamed[&id]),
                _ => return None,
            };
            renamed.insert(id, alone.intern(op));
        }
        Some(alone)
    }

    /// Whether it is a uniform number, plus a uniform multiple of each of its axes.
    pub(crate) fn is_linear(&self, root: NodeId) -> bool {
        let is_uniform = |id: &NodeId| self.axes(*id).is_empty();
        self.inputs_of(&[root]) == 0
            && self.holds_for(root, |id, is_linear| match self.op(id) {
                _ if is_uniform(&id) => true,
                Op::Index(_) => true,
                Op::Checked(_, value) => is_linear(value),
                Op::Apply(Function::Add | Function::Sub | Function::Neg, terms) => {
                    terms.iter().all(is_linear)
                }
                Op::Apply(Function::Mul, factors) => {
                    factors.iter().any(is_uniform) && factors.iter().all(is_linear)
                }
                Op::Apply(Function::Select, arguments) => {
                    is_uniform(&arguments[0]) && arguments.iter().all(is_linear)
                }
                _ => false,
            })
    }
}
