//! The graph that ops are lowered to. It knows no op of ONNX.
//!
//! Nearly every node is a [`Compute`]: a formula of the kernel language over named axes, which is a small
//! spec. Fusion joins those. The other nodes are data, or views that need no kernel. A node whose operands
//! are small and known is folded as it is added.

mod compute;
mod constants;
mod fold;
pub(crate) mod formula;
mod length;
mod scalar;
mod views;

pub(crate) use compute::{Compute, Dims, Role, Sharing, Spec, Usage, axis_names};
pub(crate) use constants::permuted;
pub(crate) use length::{Atom, Form, Length, Operation};
pub(crate) use scalar::Scalar;

use crate::custom::CustomCall;
use crate::dtype::Dtype;
use crate::error::Result;
use prost::bytes::Bytes;
use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::rc::Rc;

/// The axes of a tensor, with those of length 1, which kernels never see.
const MAX_RANK: usize = 16;
/// The atoms of a length. Arithmetic on lengths can double their size at each node.
const MAX_LENGTH_SIZE: usize = 500;
/// The nodes of a graph. Functions that call others can double their number at each level.
pub(crate) const MAX_NODES: usize = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Id(pub(crate) usize);

#[derive(Clone, Debug)]
pub(crate) struct Node {
    /// That of the ONNX node or tensor that it comes from. Several may have the same.
    pub(crate) name: Rc<str>,
    pub(crate) dtype: Dtype,
    pub(crate) shape: Vec<Length>,
    /// Its dimensions as they lie in memory if it is stored, the last fastest.
    pub(crate) order: Vec<usize>,
    pub(crate) kind: Kind,
    /// Its elements, if they are lengths.
    pub(crate) symbolic: Option<Rc<[Scalar]>>,
    /// In a branch of an `If`, what is 1 where that is taken, and 0 elsewhere.
    pub(crate) guard: Option<Length>,
    /// The first stage of a run in which it can be planned.
    pub(crate) stage: usize,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Input,
    /// The session's seed and the number of the run.
    RandomState,
    /// Dense, row-major, little-endian elements.
    Constant(Bytes),
    /// One number, which a call gets as an attribute.
    Length(Length),
    Compute(Box<Compute>),
    Custom(CustomCall),
    /// A later result of a node that has several. These nodes follow that one, in order.
    Result(Id),
    Slice {
        source: Id,
        axis: usize,
        start: Length,
        step: i64,
    },
    /// The source, repeated along those dimensions that a run finds to be 1.
    Broadcast(Id),
    Concat {
        parts: Vec<Id>,
        axis: usize,
    },
    /// The first source where the condition is 1, and the second where it is 0.
    Branch(Length, [Id; 2]),
}

/// What a run's lengths must meet.
#[derive(Clone, Debug)]
pub(crate) struct Requirement {
    pub(crate) node: Rc<str>,
    pub(crate) guard: Option<Length>,
    /// The first is equal to the second, or else at least that.
    pub(crate) sides: [Length; 2],
    pub(crate) is_equality: bool,
    /// What its error says is needed.
    pub(crate) need: String,
}

#[derive(Default)]
pub(crate) struct Graph {
    nodes: Vec<Node>,
    pub(crate) inputs: Vec<Id>,
    pub(crate) outputs: Vec<(String, Id)>,
    pub(crate) requirements: Vec<Requirement>,
    /// The nodes of one `i64` that later stages take as lengths. Each has the name of its symbol.
    pub(crate) read_lengths: Vec<Id>,
    /// The name and the guard that new nodes get.
    pub(crate) name: Rc<str>,
    pub(crate) guard: Option<Length>,
    /// The copy of a node that has a dimension innermost.
    arranged: BTreeMap<(Id, usize, Option<Length>), Id>,
    /// The nodes of a few known elements, by their dtype, their shape and those. Equal ones are one node.
    short: BTreeMap<String, Id>,
    budget: constants::Budget,
}

impl Node {
    pub(crate) fn compute(&self) -> Option<&Compute> {
        if let Kind::Compute(compute) = &self.kind { Some(compute) } else { None }
    }

    pub(crate) fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The shape, if no run can change it.
    pub(crate) fn fixed_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(Length::fixed).collect()
    }

    pub(crate) fn fixed_elements(&self) -> Option<usize> {
        Some(self.fixed_shape()?.iter().product())
    }

    /// The dimensions whose length is not 1, as they lie in memory.
    pub(crate) fn long_dims(&self) -> Vec<usize> {
        self.order.iter().copied().filter(|&dim| !self.shape[dim].is(1)).collect()
    }

    /// Whether it lies in memory as it would with its dimensions in this order.
    pub(crate) fn lies_in(&self, order: &[usize]) -> bool {
        order.iter().copied().filter(|&dim| !self.shape[dim].is(1)).eq(self.long_dims())
    }

    /// The nodes that it reads, once for each time.
    pub(crate) fn sources(&self) -> Vec<Id> {
        match &self.kind {
            Kind::Input | Kind::RandomState | Kind::Constant(_) | Kind::Length(_) => Vec::new(),
            Kind::Compute(compute) => {
                compute.operands.iter().map(|operand| operand.source).collect()
            }
            Kind::Result(source) | Kind::Slice { source, .. } | Kind::Broadcast(source) => {
                vec![*source]
            }
            Kind::Concat { parts: all, .. } | Kind::Custom(CustomCall { inputs: all, .. }) => {
                all.clone()
            }
            Kind::Branch(_, sources) => sources.into(),
        }
    }

    /// All the lengths that planning it takes.
    pub(crate) fn lengths(&self) -> Vec<&Length> {
        let own: Vec<&Length> = match &self.kind {
            Kind::Length(length) | Kind::Slice { start: length, .. } | Kind::Branch(length, _) => {
                vec![length]
            }
            Kind::Compute(compute) => compute.axes.values().collect(),
            _ => Vec::new(),
        };
        self.shape.iter().chain(&self.guard).chain(own).collect()
    }
}

impl Graph {
    pub(crate) fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Adds a row-major node with the present name and guard.
    pub(crate) fn add(&mut self, dtype: Dtype, shape: Vec<Length>, kind: Kind) -> Result<Id> {
        ensure!(self.len() < MAX_NODES, "the graph has over {MAX_NODES} operations");
        ensure!(
            shape.len() <= MAX_RANK,
            "a tensor has rank {}, and the limit is {MAX_RANK}",
            shape.len()
        );
        let long = shape.iter().filter(|length| !length.is(1)).count();
        let most = kernelsmith_common::limits::MAX_RANK;
        ensure!(
            long <= most,
            "a tensor has {long} axes that are not of length 1, and the limit is {most}"
        );
        ensure!(
            shape.iter().all(|length| length.bounds().1 >= 0),
            "a tensor would have the shape {}",
            shape_text(&shape)
        );
        let least_elements =
            shape.iter().fold(1_i128, |least, own| least.saturating_mul(own.bounds().0.max(1)));
        ensure!(
            least_elements <= (isize::MAX / 8) as i128,
            "a tensor of {} is too large for any memory",
            shape_text(&shape)
        );

        let guard =
            self.guard.clone().filter(|_| !matches!(kind, Kind::Constant(_) | Kind::Length(_)));
        let order = (0..shape.len()).collect();
        let mut node = Node {
            name: self.name.clone(),
            dtype,
            shape,
            order,
            kind,
            symbolic: None,
            guard,
            stage: 0,
        };
        ensure!(
            node.lengths().iter().all(|length| length.size() <= MAX_LENGTH_SIZE),
            "the formula of a length is too long"
        );
        let stages = node.sources().into_iter().map(|source| self[source].stage);
        node.stage = stages.chain(node.lengths().into_iter().map(Length::stage)).max().unwrap_or(0);
        self.nodes.push(node);
        Ok(Id(self.len() - 1))
    }

    /// Adds a compute of one result, with the shape and the order of a node.
    pub(crate) fn add_like(&mut self, like: Id, dtype: Dtype, compute: Compute) -> Result<Id> {
        let id = self.add(dtype, self[like].shape.clone(), Kind::Compute(compute.into()))?;
        self[id].order = self[like].order.clone();
        Ok(id)
    }

    /// Gives new nodes the name and the guard of a node.
    pub(crate) fn continue_at(&mut self, id: Id) {
        (self.name, self.guard) = (self[id].name.clone(), self[id].guard.clone());
    }

    /// Makes whatever reads `old` get what `new` computes.
    pub(crate) fn replace(&mut self, old: Id, new: Id) {
        self[old] = Node { name: self[old].name.clone(), ..self[new].clone() };
    }

    pub(crate) fn require_equal(&mut self, a: &Length, b: &Length) -> Result<()> {
        ensure!(!a.equals(b).is(0), "lengths of {a} and {b} must be equal");
        if a != b {
            self.require([a, b], true, format!("{a} == {b}"));
        }
        Ok(())
    }

    pub(crate) fn require_at_least(&mut self, length: &Length, least: &Length) -> Result<()> {
        ensure!(!(length + 1).is_at_most(least), "a length of {length} must be at least {least}");
        if !least.is_at_most(length) {
            self.require([length, least], false, format!("{length} >= {least}"));
        }
        Ok(())
    }

    /// Requires that a length is 1 or else `other`.
    fn require_broadcast(&mut self, length: &Length, other: &Length) -> Result<()> {
        let holds = length.equals(1).greatest(length.equals(other));
        ensure!(!holds.is(0), "a length of {length} does not broadcast to {other}");
        if !holds.is(1) {
            self.require([&holds, &1.into()], true, format!("{length} to be 1 or {other}"));
        }
        Ok(())
    }

    fn require(&mut self, sides: [&Length; 2], is_equality: bool, need: String) {
        let (sides, guard) = (sides.map(Length::clone), self.guard.clone());
        if !self
            .requirements
            .iter()
            .any(|own| (&own.sides, own.is_equality, &own.guard) == (&sides, is_equality, &guard))
        {
            self.requirements.push(Requirement {
                node: self.name.clone(),
                guard,
                sides,
                is_equality,
                need,
            });
        }
    }

    /// The nodes that a run needs, each after those that it reads.
    pub(crate) fn live(&self) -> Vec<Id> {
        let sources =
            |place: usize| self.nodes[place].sources().iter().map(|source| source.0).collect();
        let order = post_order(self.len(), self.results().map(|id| id.0), sources)
            .expect("a node reads only what existed before it");
        order.into_iter().map(Id).collect()
    }

    /// For each node, the live ones that read it, once for each time.
    pub(crate) fn readers(&self) -> Vec<Vec<Id>> {
        let mut readers = vec![Vec::new(); self.len()];
        for id in self.live() {
            self[id].sources().iter().for_each(|source| readers[source.0].push(id));
        }
        readers
    }

    /// The nodes whose values a run hands on, to the caller or to the planning of a later stage.
    pub(crate) fn results(&self) -> impl Iterator<Item = Id> {
        self.outputs.iter().map(|output| output.1).chain(self.read_lengths.iter().copied())
    }

    pub(crate) fn is_result(&self, id: Id) -> bool {
        self.results().any(|result| result == id)
    }
}

impl Index<Id> for Graph {
    type Output = Node;

    fn index(&self, id: Id) -> &Node {
        &self.nodes[id.0]
    }
}

impl IndexMut<Id> for Graph {
    fn index_mut(&mut self, id: Id) -> &mut Node {
        &mut self.nodes[id.0]
    }
}

pub(crate) fn shape_text(shape: &[Length]) -> String {
    format!("[{}]", shape.iter().map(Length::to_string).collect::<Vec<_>>().join(", "))
}

/// The places that `roots` reach, each after its sources and otherwise in order. The error is one on a cycle.
///
/// It does not recurse, since a graph may be a chain of any length.
pub(crate) fn post_order(
    len: usize,
    roots: impl Iterator<Item = usize>,
    sources: impl Fn(usize) -> Vec<usize>,
) -> std::result::Result<Vec<usize>, usize> {
    #[derive(Clone, Copy, PartialEq)]
    enum State {
        Unreached,
        Reached,
        Open,
        Done,
    }
    let (mut states, mut stack): (_, Vec<_>) = (vec![State::Unreached; len], roots.collect());
    while let Some(place) = stack.pop() {
        if std::mem::replace(&mut states[place], State::Reached) == State::Unreached {
            stack.extend(sources(place));
        }
    }
    let mut order = Vec::new();
    let mut stack: Vec<_> = (0..len)
        .rev()
        .filter(|&place| states[place] == State::Reached)
        .map(|place| (place, false))
        .collect();
    while let Some((place, has_sources)) = stack.pop() {
        match states[place] {
            State::Open if has_sources => {
                states[place] = State::Done;
                order.push(place);
            }
            State::Open => return Err(place),
            State::Reached => {
                states[place] = State::Open;
                stack.push((place, true));
                stack.extend(sources(place).into_iter().rev().map(|source| (source, false)));
            }
            State::Done | State::Unreached => {}
        }
    }
    Ok(order)
}
