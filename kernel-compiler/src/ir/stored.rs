//! The values that a body loads as it does its inputs, but that the kernel itself *produces*.
//!
//! A pick is moved down to the loads, and cannot pass through a `scan`, a `scatter` or a `top_over`.
//! So each of those is a producer, and the body loads its results. The state within a step is loaded
//! too, which keeps the graph free of cycles.

use super::{Access, AxisId, AxisSet, Body, Lane, List, NodeId, Op, OperandId, ProducerId};

#[derive(Clone, PartialEq)]
pub(crate) struct StoredValue {
    pub(crate) axes: AxisSet,
    /// `None` for the working type.
    pub(crate) lane: Option<Lane>,
    pub(crate) producer: ProducerId,
    /// Whether it is what a step of its producer starts from, and not a result.
    pub(crate) is_state: bool,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Producer {
    pub(crate) kind: ProducerKind,
    /// The parts of a tuple. All kinds but a scan have one, until a number is too long for one array.
    pub(crate) parts: Vec<Part>,
}

#[derive(Clone, PartialEq)]
pub(crate) enum ProducerKind {
    /// Its value is computed once at each position, and stored.
    Expression,
    Scan(AxisId),
    Scatter(Scatter),
    /// `top_over(list, rank, value)`.
    Top {
        list: List,
        rank: AxisId,
        positions: OperandId,
    },
}

#[derive(Clone, PartialEq)]
pub(crate) struct Scatter {
    /// The axes of the updates.
    pub(crate) list: List,
    /// The condition of an `only`.
    pub(crate) kept: Option<NodeId>,
    pub(crate) places: Vec<(AxisId, NodeId)>,
    /// The output that it is, and that holds its state.
    pub(crate) output: Option<OperandId>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Part {
    pub(crate) result: OperandId,
    /// The expression, the next state, the new element, or what is ranked.
    pub(crate) value: NodeId,
    pub(crate) carried: Option<Carried>,
}

/// What a scan or a scatter carries from step to step.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Carried {
    pub(crate) state: OperandId,
    pub(crate) start: NodeId,
}

impl Producer {
    pub(crate) fn new(kind: ProducerKind) -> Self {
        Self { kind, parts: Vec::new() }
    }

    pub(crate) fn scatter(&self) -> Option<&Scatter> {
        if let ProducerKind::Scatter(scatter) = &self.kind { Some(scatter) } else { None }
    }

    /// The axes that a scan or a scatter takes its steps along, or that a selection ranks.
    pub(crate) fn list(&self) -> &[AxisId] {
        match &self.kind {
            ProducerKind::Expression => &[],
            ProducerKind::Scan(axis) => std::slice::from_ref(axis),
            ProducerKind::Scatter(Scatter { list, .. }) | ProducerKind::Top { list, .. } => list,
        }
    }

    /// The value and any start of each part.
    pub(crate) fn values(&self) -> impl Iterator<Item = NodeId> {
        let starts = self.parts.iter().filter_map(|part| Some(part.carried?.start));
        self.parts.iter().map(|part| part.value).chain(starts)
    }

    /// All the nodes that it needs.
    pub(crate) fn nodes(&self) -> Vec<NodeId> {
        let mut nodes: Vec<_> = self.values().collect();
        if let Some(Scatter { kept, places, .. }) = self.scatter() {
            nodes.extend(places.iter().map(|&(_, place)| place).chain(*kept));
        }
        nodes
    }

    pub(crate) fn with_nodes(&self, mut new: impl FnMut(NodeId) -> NodeId) -> Self {
        let mut renamed = self.clone();
        for Part { value, carried, .. } in &mut renamed.parts {
            *value = new(*value);
            carried.iter_mut().for_each(|carried| carried.start = new(carried.start));
        }
        if let ProducerKind::Scatter(Scatter { kept, places, .. }) = &mut renamed.kind {
            places.iter_mut().map(|(_, place)| place).chain(kept).for_each(|id| *id = new(*id));
        }
        renamed
    }

    /// The part that a stored value is the result or the state of.
    pub(crate) fn part_of(&self, operand: OperandId) -> Option<&Part> {
        let is_state = |part: &Part| part.carried.is_some_and(|carried| carried.state == operand);
        self.parts.iter().find(|part| part.result == operand || is_state(part))
    }
}

impl Body {
    /// The stored value that an id stands for, unless it is an operand of the signature.
    pub(crate) fn stored(&self, operand: OperandId) -> Option<&StoredValue> {
        self.stored.get(operand.0.checked_sub(self.operand_axes.len())?)
    }

    pub(crate) fn stored_values(&self) -> impl Iterator<Item = (OperandId, &StoredValue)> {
        (self.operand_axes.len()..).map(OperandId).zip(&self.stored)
    }

    pub(crate) fn axes_of_operand(&self, operand: OperandId) -> AxisSet {
        self.stored(operand).map_or_else(|| self.operand_axes[operand.0], |stored| stored.axes)
    }

    pub(crate) fn add_producer(&mut self, kind: ProducerKind) -> ProducerId {
        self.producers.push(Producer::new(kind));
        ProducerId(self.producers.len() - 1)
    }

    pub(crate) fn add_stored(&mut self, value: StoredValue) -> OperandId {
        self.stored.push(value);
        OperandId(self.operand_axes.len() + self.stored.len() - 1)
    }

    /// The stored value that has a node at each position of some axes, which include its own.
    pub(crate) fn store_along(&mut self, value: NodeId, axes: AxisSet) -> OperandId {
        let is_same = |producer: &Producer| match (&producer.kind, &producer.parts[..]) {
            (ProducerKind::Expression, &[part]) if part.value == value => {
                Some(part.result).filter(|&result| self.axes_of_operand(result) == axes)
            }
            _ => None,
        };
        self.producers.iter().find_map(is_same).unwrap_or_else(|| self.store_anew(value, axes))
    }

    /// The same, even if another stored value has the node.
    pub(crate) fn store_anew(&mut self, value: NodeId, axes: AxisSet) -> OperandId {
        let producer = self.add_producer(ProducerKind::Expression);
        let result = self.add_stored(StoredValue {
            axes,
            lane: self.lane(value),
            producer,
            is_state: false,
        });
        self.producers[producer.0].parts.push(Part { result, value, carried: None });
        result
    }

    /// A load that gives the value of a node, which is then computed only once.
    pub(crate) fn store(&mut self, value: NodeId) -> NodeId {
        let stored = self.store_along(value, self.axes(value));
        self.load(stored)
    }

    /// The load of a stored value, with no picks.
    pub(crate) fn load(&mut self, operand: OperandId) -> NodeId {
        let lane = self.stored(operand).and_then(|stored| stored.lane);
        self.intern_in(lane, Op::Load(Access::whole(operand.0)))
    }

    /// The stored value that a node loads.
    pub(crate) fn stored_read_by(&self, id: NodeId) -> Option<&StoredValue> {
        self.stored(self.op(id).operand()?)
    }

    /// The producer whose result a node loads.
    pub(crate) fn producer_read_by(&self, id: NodeId) -> Option<ProducerId> {
        self.stored_read_by(id).filter(|stored| !stored.is_state).map(|stored| stored.producer)
    }

    /// The producers that the results need, in the order in which they were added.
    pub(crate) fn used_producers(&self) -> Vec<ProducerId> {
        let reached = self.reached_from(&self.results).into_iter();
        let mut used: Vec<_> = reached.filter_map(|id| self.producer_read_by(id)).collect();
        used.sort();
        used.dedup();
        used
    }

    /// The scans and scatters whose present state some nodes depend on. Those have a value only within
    /// a step of each.
    pub(crate) fn states_under(&self, roots: &[NodeId]) -> Vec<ProducerId> {
        if self.stored.iter().all(|stored| !stored.is_state) {
            return Vec::new();
        }
        let reached = self.reached_from(roots);
        let loaded = || reached.iter().filter_map(|&id| self.stored_read_by(id));
        // A step cannot load its own results, so a state is complete wherever those are loaded.
        let is_complete =
            |producer| loaded().any(|stored| stored.producer == producer && !stored.is_state);
        let mut open: Vec<_> = loaded().map(|stored| stored.producer).collect();
        open.sort();
        open.dedup();
        open.retain(|&producer| !is_complete(producer));
        open
    }
}
