//! A body as a graph. Equal operations are one node, which removes common subexpressions.

mod formulas;
mod lane;
mod stored;
mod types;

use crate::dtype::Dtype;
pub(crate) use lane::Lane;
use std::collections::BTreeMap;
pub(crate) use stored::{Carried, Part, Producer, ProducerKind, Scatter, StoredValue};
pub(crate) use types::*;

/// A number in both working types, each rounded once from what was written.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Constant {
    narrow: u32,
    wide: u64,
    /// A whole number that `f64` would round.
    long: Option<i128>,
}

impl Constant {
    pub(crate) fn new(narrow: f32, wide: f64) -> Self {
        Self { narrow: narrow.to_bits(), wide: wide.to_bits(), long: None }
    }

    /// A literal. `integer` is its value if it is written without a point or an exponent.
    pub(crate) fn written(narrow: f32, wide: f64, integer: Option<i128>) -> Self {
        let rounded = Self::new(narrow, wide);
        Self { long: integer.filter(|_| rounded.whole() != integer), ..rounded }
    }

    pub(crate) fn of_whole(whole: i128) -> Self {
        Self::written(whole as f32, whole as f64, Some(whole))
    }

    pub(crate) fn narrow(self) -> f32 {
        f32::from_bits(self.narrow)
    }

    pub(crate) fn wide(self) -> f64 {
        f64::from_bits(self.wide)
    }

    pub(crate) fn long(self) -> Option<i128> {
        self.long
    }

    /// The number, if it is whole and well within `i128`, which ends near 1.7e38.
    pub(crate) fn whole(self) -> Option<i128> {
        let wide = self.wide();
        self.long.or((wide.fract() == 0.0 && wide.abs() < 1e38).then_some(wide as i128))
    }

    pub(crate) fn negated(self) -> Self {
        Self::written(-self.narrow(), -self.wide(), self.long.map(i128::wrapping_neg))
    }
}

/// The operation of a node, whose arguments have lower ids.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Op {
    Constant(Constant),
    Load(Access),
    Attribute(AttributeId),
    Len(AxisId),
    Index(AxisId),
    Apply(Function, Vec<NodeId>),
    As(Dtype, NodeId),
    Reduce(Reduction, List, NodeId),
    Dot(List, [NodeId; 2]),
    /// The second node. The first is an access whose picks must be inside.
    Checked(NodeId, NodeId),
}

impl Op {
    pub(crate) fn arguments(&self) -> &[NodeId] {
        match self {
            Self::Apply(_, arguments) => arguments,
            Self::As(_, argument) | Self::Reduce(_, _, argument) | Self::Checked(_, argument) => {
                std::slice::from_ref(argument)
            }
            Self::Dot(_, sides) => sides,
            _ => &[],
        }
    }

    pub(crate) fn with_arguments(&self, new: impl Fn(NodeId) -> NodeId) -> Self {
        match self {
            Self::Apply(name, arguments) => {
                Self::Apply(*name, arguments.iter().copied().map(new).collect())
            }
            Self::As(dtype, argument) => Self::As(*dtype, new(*argument)),
            Self::Reduce(kind, list, argument) => Self::Reduce(*kind, list.clone(), new(*argument)),
            Self::Dot(list, sides) => Self::Dot(list.clone(), sides.map(new)),
            Self::Checked(check, argument) => Self::Checked(*check, new(*argument)),
            leaf => leaf.clone(),
        }
    }

    /// The nodes that it refers to, beside its arguments.
    pub(crate) fn formulas(&self) -> Vec<NodeId> {
        match self {
            Self::Load(access) => {
                access.picks.iter().map(|pick| pick.position).chain(access.otherwise).collect()
            }
            Self::Checked(check, _) => vec![*check],
            _ => Vec::new(),
        }
    }

    pub(crate) fn with_formulas(mut self, new: impl Fn(NodeId) -> NodeId) -> Self {
        match &mut self {
            Self::Load(access) => access
                .picks
                .iter_mut()
                .map(|pick| &mut pick.position)
                .chain(&mut access.otherwise)
                .for_each(|id| *id = new(*id)),
            Self::Checked(check, _) => *check = new(*check),
            _ => {}
        }
        self
    }

    pub(crate) fn operand(&self) -> Option<OperandId> {
        if let Self::Load(access) = self { access.operand } else { None }
    }

    pub(crate) fn is_test(&self) -> bool {
        matches!(self, Self::Load(Access { operand: None, .. }))
    }

    pub(crate) fn is_condition(&self) -> bool {
        self.is_test() || matches!(self, Self::Apply(function, _) if function.gives_condition())
    }

    /// Whether the value is a position, which is exact as an `i32`.
    pub(crate) fn is_position(&self) -> bool {
        matches!(self, Self::Index(_) | Self::Reduce(Reduction::Argmax | Reduction::Argmin, ..))
    }

    /// The axes that a reduction or a `dot` consumes.
    pub(crate) fn list(&self) -> Option<&List> {
        if let Self::Reduce(_, list, _) | Self::Dot(list, _) = self { Some(list) } else { None }
    }
}

#[derive(Clone, PartialEq)]
struct Node {
    op: Op,
    /// The integers that hold the value. Without them, it is computed in the working type.
    lane: Option<Lane>,
    /// The axes along which the value varies.
    axes: AxisSet,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Body {
    nodes: Vec<Node>,
    ids: BTreeMap<(Op, Option<Lane>), NodeId>,
    /// Those of the signature's operands.
    operand_axes: Vec<AxisSet>,
    /// The values that are loaded as operands are. Their ids follow those of the signature.
    stored: Vec<StoredValue>,
    pub(crate) producers: Vec<Producer>,
    pub(crate) results: Vec<NodeId>,
}

impl Body {
    pub(crate) fn new(operand_axes: Vec<AxisSet>) -> Self {
        Self {
            nodes: Vec::new(),
            ids: BTreeMap::new(),
            operand_axes,
            stored: Vec::new(),
            producers: Vec::new(),
            results: Vec::new(),
        }
    }

    /// A body with the same operands and stored values, and no nodes or producers.
    fn emptied(&self) -> Self {
        Self { stored: self.stored.clone(), ..Self::new(self.operand_axes.clone()) }
    }

    pub(crate) fn len(&self) -> usize {
        self.nodes.len()
    }

    pub(crate) fn op(&self, id: NodeId) -> &Op {
        &self.nodes[id.0].op
    }

    pub(crate) fn axes(&self, id: NodeId) -> AxisSet {
        self.nodes[id.0].axes
    }

    pub(crate) fn lane(&self, id: NodeId) -> Option<Lane> {
        self.nodes[id.0].lane
    }

    pub(crate) fn ops(&self) -> impl Iterator<Item = (NodeId, &Op)> + Clone {
        self.nodes.iter().enumerate().map(|(id, node)| (NodeId(id), &node.op))
    }

    /// Whether a node is a position in the working type, which a tile function also has as an `i32`.
    pub(crate) fn is_position(&self, id: NodeId) -> bool {
        self.lane(id).is_none() && self.op(id).is_position()
    }

    /// Whether a node takes a division, a polynomial, or a conversion that goes a lane at a time.
    pub(crate) fn is_costly(&self, id: NodeId) -> bool {
        let Op::Apply(function, arguments) = self.op(id) else { return false };
        match function {
            Function::Div | Function::Sqrt | Function::FloorDiv | Function::Remainder => true,
            Function::ToFloat | Function::ToOdd => self.lane(arguments[0]) > Some(Lane::I32),
            _ => function.is_math(),
        }
    }

    pub(crate) fn constant(&self, id: NodeId) -> Option<Constant> {
        if let Op::Constant(constant) = self.op(id) { Some(*constant) } else { None }
    }

    /// The value of a condition that is `true` or `false` as written.
    pub(crate) fn truth(&self, id: NodeId) -> Option<bool> {
        let Op::Apply(Function::NotEqual, sides) = self.op(id) else { return None };
        let [a, b] = [self.constant(sides[0])?, self.constant(sides[1])?];
        Some(a.wide() != b.wide()).filter(|&truth| truth == (a.narrow() != b.narrow()))
    }

    /// The axes of an access's operand that it has no pick of.
    pub(crate) fn unpicked(&self, access: &Access) -> AxisSet {
        let picked: Vec<_> = access.picks.iter().filter_map(|pick| pick.axis).collect();
        access.operand.map_or(AxisSet::default(), |operand| self.axes_of_operand(operand))
            - AxisSet::of(&picked)
    }

    pub(crate) fn pick(&self, axis: Option<AxisId>, position: NodeId) -> Pick {
        Pick { axis, position, axes: self.axes(position) }
    }

    /// The node that one stands for, without any checks around it.
    pub(crate) fn unchecked(&self, mut id: NodeId) -> NodeId {
        while let Op::Checked(_, value) = self.op(id) {
            id = *value;
        }
        id
    }

    /// The conditions that one joins with `&&`.
    pub(crate) fn conjuncts(&self, condition: NodeId) -> Vec<NodeId> {
        let is_and = |id| matches!(self.op(id), Op::Apply(Function::And, _));
        self.needed_by(&[condition], |id| !is_and(id))
            .into_iter()
            .filter(|&id| !is_and(id))
            .collect()
    }

    /// The node of an operation in the working type.
    pub(crate) fn intern(&mut self, op: Op) -> NodeId {
        self.intern_in(None, op)
    }

    pub(crate) fn intern_in(&mut self, lane: Option<Lane>, op: Op) -> NodeId {
        if let Some(&id) = self.ids.get(&(op.clone(), lane)) {
            return id;
        }
        let of_arguments =
            op.arguments().iter().fold(AxisSet::default(), |axes, &id| axes | self.axes(id));
        let axes = match &op {
            Op::Load(access) => {
                access.picks.iter().fold(self.unpicked(access), |axes, pick| axes | pick.axes)
            }
            Op::Index(axis) => AxisSet::of(&[*axis]),
            op => of_arguments - AxisSet::of(op.list().map_or(&[], |list| list)),
        };
        let id = NodeId(self.nodes.len());
        self.nodes.push(Node { op: op.clone(), lane, axes });
        self.ids.insert((op, lane), id);
        id
    }

    pub(crate) fn number(&mut self, value: f64) -> NodeId {
        self.intern(Op::Constant(Constant::new(value as f32, value)))
    }

    pub(crate) fn apply(&mut self, function: Function, arguments: &[NodeId]) -> NodeId {
        self.intern(Op::Apply(function, arguments.to_vec()))
    }

    /// The nodes that `roots` need, in order, without looking into those that are `given`.
    pub(crate) fn needed_by(
        &self,
        roots: &[NodeId],
        given: impl Fn(NodeId) -> bool,
    ) -> Vec<NodeId> {
        let mut needed = vec![false; self.len()];
        roots.iter().for_each(|root| needed[root.0] = true);
        for id in (0..self.len()).rev().map(NodeId) {
            if needed[id.0] && !given(id) {
                self.op(id).arguments().iter().for_each(|argument| needed[argument.0] = true);
            }
        }
        (0..self.len()).filter(|&id| needed[id]).map(NodeId).collect()
    }

    /// Copies what the results need, with each operation in the working type replaced by what `rule`
    /// makes of it. The body must have no producers.
    pub(crate) fn rewrite(&self, mut rule: impl FnMut(&mut Self, &Op) -> Option<Op>) -> Self {
        let mut out = self.emptied();
        let mut renamed = vec![NodeId(0); self.len()];
        for id in self.needed_by(&self.results, |_| false) {
            let op = self.op(id).with_arguments(|argument| renamed[argument.0]);
            let lane = self.lane(id);
            let replacement = if lane.is_none() { rule(&mut out, &op) } else { None };
            renamed[id.0] = match replacement.unwrap_or(op) {
                Op::Checked(_, value) => value,
                op => out.intern_in(lane, op),
            };
        }
        out.results = self.results.iter().map(|result| renamed[result.0]).collect();
        out
    }

    /// Copies what the results and some other roots need, with their formulas and producers, and
    /// renames the roots. A producer that nothing needs is left with no parts.
    pub(crate) fn compacted(&self, others: &mut [&mut NodeId]) -> Self {
        let mut out = self.emptied();
        let mut renamed = vec![NodeId(0); self.len()];
        let roots: Vec<_> =
            self.results.iter().copied().chain(others.iter().map(|id| **id)).collect();
        let reached = self.reached_from(&roots);
        for &id in &reached {
            let op = self.op(id).with_arguments(|id| renamed[id.0]);
            renamed[id.0] = out.intern_in(self.lane(id), op.with_formulas(|id| renamed[id.0]));
        }
        let used: Vec<_> = reached.iter().filter_map(|&id| self.producer_read_by(id)).collect();
        for (id, producer) in (0..).map(ProducerId).zip(&self.producers) {
            out.producers.push(match used.contains(&id) {
                true => producer.with_nodes(|id| renamed[id.0]),
                false => Producer::new(ProducerKind::Expression),
            });
        }
        out.results = self.results.iter().map(|result| renamed[result.0]).collect();
        others.iter_mut().for_each(|id| **id = renamed[id.0]);
        out
    }

    pub(crate) fn without_dead_code(&self) -> Self {
        self.rewrite(|_, _| None)
    }
}
