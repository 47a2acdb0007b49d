//! What the reference knows of each node before it computes any: its axes, whether it is whole, and the
//! states that it depends on. The compiler decides the same by code of its own.

use super::axes::Axes;
use super::elements::Elements;
use crate::api::kernel::Definition;
use crate::types::program::{
    AttributeKind, Function, List, Node, NodeId, OperandId, Producer, ProducerKind, Reduction,
};
use alloc::{collections::BTreeMap, vec, vec::Vec};

/// Whether a whole number may be `-INF`, and whether it may be `INF`.
type Infinities = [bool; 2];

const FINITE: Option<Infinities> = Some([false; 2]);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Form {
    /// A bit for each axis that it varies along, of those whose length is not 1.
    axes: u32,
    /// `None` unless it is whole.
    whole: Option<Infinities>,
    /// A bit for each producer within whose steps it has a value.
    pub(super) states: u32,
}

impl Form {
    /// What a state is taken to be, until its start or its step shows otherwise.
    const LEAST: Self = Self { axes: 0, whole: FINITE, states: 0 };

    pub(super) fn is_whole(self) -> bool {
        self.whole.is_some()
    }

    /// Its axes, but for some that have a bit.
    pub(super) fn axes_without(self, others: u32) -> Vec<usize> {
        (0..u32::BITS as usize).filter(|axis| (self.axes & !others) >> axis & 1 == 1).collect()
    }

    /// That of a choice between two.
    fn or(self, other: Self) -> Self {
        let whole = self.whole.zip(other.whole).map(|(a, b)| [a[0] || b[0], a[1] || b[1]]);
        Self { axes: self.axes | other.axes, whole, states: self.states | other.states }
    }
}

pub(super) struct Forms<'a> {
    definition: &'static Definition,
    axes: &'a Axes,
    operands: &'a [Elements<'a>],
    nodes: Vec<Form>,
    stored: BTreeMap<u8, Form>,
}

/// The nodes whose numbers a node needs.
pub(super) fn arguments(node: &Node) -> &[NodeId] {
    match node {
        Node::Apply(Function::Checked, ids) => &ids[1..],
        Node::Apply(_, ids) => ids,
        Node::As(_, id) | Node::Reduce(_, _, id) => core::slice::from_ref(id),
        Node::Dot(_, ids) => ids,
        _ => &[],
    }
}

/// The node that one stands for, without any checks around it.
pub(super) fn unchecked(body: &[Node], mut id: NodeId) -> NodeId {
    while let Node::Apply(Function::Checked, &[_, value]) = body[id] {
        id = value;
    }
    id
}

/// The condition of a term, if it has one, and the term.
pub(super) fn masked(body: &[Node], term: NodeId) -> (Option<NodeId>, NodeId) {
    match body[term] {
        Node::Apply(Function::Only, &[condition, term]) => (Some(condition), term),
        _ => (None, term),
    }
}

/// The dividend and the divisor, if a node is `floor(a / b)` or `ceil(a / b)`.
pub(super) fn quotient(body: &[Node], node: &Node) -> Option<[NodeId; 2]> {
    let Node::Apply(Function::Floor | Function::Ceil, &[argument]) = *node else { return None };
    let Node::Apply(Function::Div, &[a, b]) = body[unchecked(body, argument)] else { return None };
    Some([a, b])
}

/// The condition and the places of a scatter.
pub(super) fn places_of(producer: &Producer) -> Vec<NodeId> {
    match producer.kind {
        ProducerKind::Scatter { kept, places, .. } => {
            places.iter().map(|place| place.1).chain(kept).collect()
        }
        _ => Vec::new(),
    }
}

/// All the nodes that a producer needs.
pub(super) fn nodes_of(producer: &Producer) -> Vec<NodeId> {
    let parts = producer
        .parts
        .iter()
        .flat_map(|part| part.carried.map(|own| own.1).into_iter().chain([part.value]));
    parts.chain(places_of(producer)).collect()
}

/// The number of the producer whose result an operand is.
pub(super) fn producer_of(definition: &Definition, operand: OperandId) -> Option<usize> {
    definition.producers.iter().position(|producer| {
        matches!(producer.kind, ProducerKind::Top { positions, .. } if positions == operand)
            || producer.parts.iter().any(|part| part.result == operand)
    })
}

/// For each node, whether some roots need its number, and not just as a position.
pub(super) fn needed_by(definition: &Definition, roots: &[NodeId]) -> Vec<bool> {
    let mut is_needed = vec![false; definition.body.len()];
    let mut pending = roots.to_vec();
    while let Some(id) = pending.pop() {
        if !core::mem::replace(&mut is_needed[id.index()], true) {
            pending.extend(arguments(&definition.body[id]));
            if let Node::Load(Some(operand), ..) = definition.body[id] {
                pending.extend(
                    producer_of(definition, operand)
                        .iter()
                        .flat_map(|&own| nodes_of(&definition.producers[own])),
                );
            }
        }
    }
    is_needed
}

impl<'a> Forms<'a> {
    /// A state's form comes from its step, which reads it. So this goes round until nothing changes.
    pub(super) fn new(
        definition: &'static Definition,
        axes: &'a Axes,
        operands: &'a [Elements<'a>],
    ) -> Self {
        let mut forms =
            Self { definition, axes, operands, nodes: Vec::new(), stored: BTreeMap::new() };
        loop {
            forms.nodes.clear();
            for node in definition.body {
                forms.nodes.push(forms.infer(node));
            }
            let producers = definition.producers.iter().enumerate();
            let stored =
                producers.flat_map(|(number, producer)| forms.produced(number, producer)).collect();
            if forms.stored == stored {
                return forms;
            }
            forms.stored = stored;
        }
    }

    pub(super) fn of(&self, id: NodeId) -> Form {
        self.nodes[id.index()]
    }

    pub(super) fn of_operand(&self, operand: OperandId) -> Form {
        let Some(elements) = self.operands.get(operand.index()) else {
            return self.stored.get(&operand.0).copied().unwrap_or(Form::LEAST);
        };
        let long = elements
            .dimensions
            .iter()
            .zip(&*elements.raw.layout.shape)
            .filter(|&(_, &len)| len != 1);
        let axes = self.bits(long.flat_map(|(axes, _)| axes.iter().copied()));
        Form { axes, whole: FINITE.filter(|_| elements.is_whole()), states: 0 }
    }

    fn bits(&self, axes: impl IntoIterator<Item = usize>) -> u32 {
        axes.into_iter()
            .filter(|&axis| self.axes.lens[axis] != 1)
            .fold(0, |bits, axis| bits | 1 << axis)
    }

    pub(super) fn bits_of(&self, list: List) -> u32 {
        self.bits(self.axes.members(list.0))
    }

    fn produced(&self, number: usize, producer: &Producer) -> Vec<(u8, Form)> {
        let all = nodes_of(producer).into_iter().fold(Form::LEAST, |all, id| all.or(self.of(id)));
        let states = all.states & !(1 << number);
        let mut stored = Vec::new();
        for part in producer.parts {
            let value = self.of(part.value);
            let start = part.carried.map_or(value, |(_, start)| self.of(start));
            let either = value.or(start);
            let (state_axes, result) = match producer.kind {
                ProducerKind::Scan(axis) => {
                    let steps = self.bits([axis.index()]);
                    (
                        either.axes & !steps,
                        Form {
                            axes: either.axes | steps,
                            whole: either.whole.and(value.whole),
                            states,
                        },
                    )
                }
                ProducerKind::Scatter { output: Some(output), .. } => {
                    (0, Form { states, ..self.of_operand(output) })
                }
                ProducerKind::Scatter { list, places, .. } => {
                    let picked = self.bits(places.iter().map(|place| place.0.index()));
                    (
                        0,
                        Form {
                            axes: start.axes | picked | all.axes & !self.bits_of(list),
                            states,
                            ..either
                        },
                    )
                }
                ProducerKind::Top { list, rank, positions } => {
                    let axes = value.axes & !self.bits_of(list) | self.bits([rank.index()]);
                    stored.push((positions.0, Form { axes, whole: FINITE, states }));
                    (0, Form { axes, ..value })
                }
                ProducerKind::Unused => unreachable!("it has no parts"),
            };
            stored.push((part.result.0, result));
            let whole = if matches!(producer.kind, ProducerKind::Scan(_)) {
                either.whole
            } else {
                result.whole
            };
            stored.extend(part.carried.map(|(state, _)| {
                (state.0, Form { axes: state_axes, whole, states: states | 1 << number })
            }));
        }
        stored
    }

    fn infer(&self, node: &Node) -> Form {
        let all = arguments(node).iter().fold(Form::LEAST, |all, &id| all.or(self.of(id)));
        let mut form = Form { whole: self.wholeness(node, all.whole), ..all };
        match *node {
            Node::Index(axis) => form.axes = self.bits([axis.index()]),
            Node::Load(operand, picks, otherwise) => {
                form = operand.map_or(Form::LEAST, |operand| self.of_operand(operand));
                form.axes &= !self.bits(picks.iter().filter_map(|pick| Some(pick.0?.index())));
                form.axes = picks.iter().fold(form.axes, |axes, pick| axes | self.of(pick.1).axes);
                form.whole = otherwise.map_or(form, |id| form.or(self.of(id))).whole;
            }
            Node::Reduce(_, list, _) | Node::Dot(list, _) => form.axes &= !self.bits_of(list),
            _ => {}
        }
        form
    }

    /// `of_all` is that of a choice among the node's arguments.
    fn wholeness(&self, node: &Node, of_all: Option<Infinities>) -> Option<Infinities> {
        use Function::*;
        let body = self.definition.body;
        let if_finite = FINITE.filter(|_| of_all == FINITE);
        if let Some(sides) = quotient(body, node) {
            return FINITE.filter(|_| sides.iter().all(|&side| self.of(side).whole == FINITE));
        }
        match *node {
            Node::Constant(_, wide) if wide.is_infinite() => Some([wide < 0.0, wide > 0.0]),
            Node::Constant(_, wide) => {
                FINITE.filter(|_| wide == libm::trunc(wide) && wide.abs() < 1e38)
            }
            Node::Attribute(id) => FINITE.filter(|_| {
                matches!(
                    self.definition.program.attributes[id].kind,
                    AttributeKind::I32 | AttributeKind::Bool
                )
            }),
            Node::Integer(_) | Node::Len(_) | Node::Index(_) | Node::Load(..) => FINITE,
            Node::As(dtype, _) => FINITE.filter(|_| super::numbers::whole_of(dtype, 0).is_some()),
            Node::Reduce(Reduction::Argmax | Reduction::Argmin, ..) => FINITE,
            Node::Reduce(Reduction::Sum, ..) | Node::Dot(..) => if_finite,
            Node::Reduce(kind, _, term) => {
                let mut infinities = of_all?;
                infinities[usize::from(kind == Reduction::Min)] |= masked(body, term).0.is_some();
                Some(infinities)
            }
            Node::Apply(function, _) if function.gives_condition() => FINITE,
            Node::Apply(Select | Only | Checked, _) => of_all,
            Node::Apply(Neg, _) => of_all.map(|[below, above]| [above, below]),
            Node::Apply(function @ (Min | Max), &[a, b]) => {
                let (mut infinities, losing) = (of_all?, usize::from(function == Min));
                infinities[losing] = self.of(a).whole?[losing] && self.of(b).whole?[losing];
                Some(infinities)
            }
            Node::Apply(Add | Sub | Mul | Abs | Floor | Ceil | Trunc | Round | RoundAway, _) => {
                if_finite
            }
            Node::Apply(function, _) => if_finite.filter(|_| function.is_bit_operation()),
        }
    }
}
