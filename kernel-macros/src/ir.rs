//! A body as a graph. Equal operations are one node, which removes common subexpressions.

use crate::dtype::Dtype;
use std::collections::BTreeMap;

/// A bit for each named axis, and one for `..`.
pub(crate) type AxisSet = u16;
/// The axis number of `..`.
pub(crate) const REST: u8 = crate::limits::NAMED_AXES as u8;

/// A node. Its arguments have lower ids.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Id(pub(crate) usize);

/// A number in both working types, each rounded once from what was written.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Constant(u32, u64);

impl Constant {
    pub(crate) fn new(narrow: f32, wide: f64) -> Self {
        Self(narrow.to_bits(), wide.to_bits())
    }

    pub(crate) fn narrow(self) -> f32 {
        f32::from_bits(self.0)
    }

    pub(crate) fn wide(self) -> f64 {
        f64::from_bits(self.1)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pick {
    pub(crate) axis: u8,
    pub(crate) position: usize,
    pub(crate) mirrored: bool,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Op {
    Constant(Constant),
    Load(u8, Vec<Pick>),
    Attribute(u8),
    Len(u8),
    Index(u8),
    Apply(&'static str, Vec<Id>),
    As(Dtype, Id),
    Reduce(&'static str, Id),
    Dot(u8, u8),
}

/// The functions that are polynomials rather than instructions.
pub(crate) const MATH: [&str; 8] = ["exp", "exp2", "log", "log2", "tanh", "erf", "sin", "cos"];

impl Op {
    pub(crate) fn arguments(&self) -> &[Id] {
        match self {
            Self::Apply(_, arguments) => arguments,
            Self::As(_, argument) | Self::Reduce(_, argument) => std::slice::from_ref(argument),
            _ => &[],
        }
    }

    pub(crate) fn with_arguments(&self, new: impl Fn(Id) -> Id) -> Self {
        match self {
            Self::Apply(name, arguments) => {
                Self::Apply(name, arguments.iter().copied().map(new).collect())
            }
            Self::As(dtype, argument) => Self::As(*dtype, new(*argument)),
            Self::Reduce(name, argument) => Self::Reduce(name, new(*argument)),
            leaf => leaf.clone(),
        }
    }

    /// Whether the value is a position, which is exact as an `i32`.
    pub(crate) fn is_index(&self) -> bool {
        matches!(self, Self::Index(_) | Self::Reduce("argmax" | "argmin", _))
    }
}

#[derive(Clone)]
pub(crate) struct Body {
    /// Each operation, and the axes along which its value varies.
    nodes: Vec<(Op, AxisSet)>,
    ids: BTreeMap<Op, Id>,
    operand_axes: Vec<AxisSet>,
    /// The axes of every reduction and `dot`.
    pub(crate) reduced: AxisSet,
    pub(crate) results: Vec<Id>,
}

impl Body {
    pub(crate) fn new(operand_axes: Vec<AxisSet>) -> Self {
        Self {
            nodes: Vec::new(),
            ids: BTreeMap::new(),
            operand_axes,
            reduced: 0,
            results: Vec::new(),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.nodes.len()
    }

    pub(crate) fn op(&self, id: Id) -> &Op {
        &self.nodes[id.0].0
    }

    pub(crate) fn axes(&self, id: Id) -> AxisSet {
        self.nodes[id.0].1
    }

    pub(crate) fn ops(&self) -> impl Iterator<Item = (Id, &Op)> + Clone {
        self.nodes.iter().enumerate().map(|(id, (op, _))| (Id(id), op))
    }

    pub(crate) fn constant(&self, id: Id) -> Option<Constant> {
        if let Op::Constant(constant) = self.op(id) { Some(*constant) } else { None }
    }

    pub(crate) fn intern(&mut self, op: Op) -> Id {
        if let Some(&id) = self.ids.get(&op) {
            return id;
        }
        let of_operand = |operand: u8| self.operand_axes[usize::from(operand)];
        let of_arguments = op.arguments().iter().fold(0, |axes, &id| axes | self.axes(id));
        let axes = match op {
            Op::Load(operand, ref picks) => picks
                .iter()
                .filter(|pick| !pick.mirrored)
                .fold(of_operand(operand), |axes, pick| axes & !(1 << pick.axis)),
            Op::Index(axis) => 1 << axis,
            Op::Reduce(..) => of_arguments & !self.reduced,
            Op::Dot(a, b) => (of_operand(a) | of_operand(b)) & !self.reduced,
            _ => of_arguments,
        };
        let id = Id(self.nodes.len());
        self.nodes.push((op.clone(), axes));
        self.ids.insert(op, id);
        id
    }

    pub(crate) fn number(&mut self, value: f64) -> Id {
        self.intern(Op::Constant(Constant::new(value as f32, value)))
    }

    pub(crate) fn apply(&mut self, name: &'static str, arguments: &[Id]) -> Id {
        self.intern(Op::Apply(name, arguments.to_vec()))
    }

    /// The nodes that `roots` need, in order, without looking into those that are `given`.
    pub(crate) fn needed_by(&self, roots: &[Id], given: impl Fn(Id) -> bool) -> Vec<Id> {
        let mut needed = vec![false; self.len()];
        roots.iter().for_each(|root| needed[root.0] = true);
        for id in (0..self.len()).rev().map(Id) {
            if needed[id.0] && !given(id) {
                self.op(id).arguments().iter().for_each(|argument| needed[argument.0] = true);
            }
        }
        (0..self.len()).filter(|&id| needed[id]).map(Id).collect()
    }

    /// Copies what the results need, with each operation replaced by what `rule` makes of it.
    pub(crate) fn rewrite(&self, mut rule: impl FnMut(&mut Self, &Op) -> Option<Op>) -> Self {
        let mut out = Self { reduced: self.reduced, ..Self::new(self.operand_axes.clone()) };
        let mut renamed = vec![Id(0); self.len()];
        for id in self.needed_by(&self.results, |_| false) {
            let op = self.op(id).with_arguments(|argument| renamed[argument.0]);
            let op = rule(&mut out, &op).unwrap_or(op);
            renamed[id.0] = out.intern(op);
        }
        out.results = self.results.iter().map(|result| renamed[result.0]).collect();
        out
    }

    pub(crate) fn without_dead_code(&self) -> Self {
        self.rewrite(|_, _| None)
    }
}
