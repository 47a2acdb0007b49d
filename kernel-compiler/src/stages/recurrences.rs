//! Adds the stages of scans and scatters.
//!
//! A step that is elementwise in its state becomes one serial function, which a loop of the runtime calls on
//! rows of lanes. All else that it needs is stored first, as its *terms*. Any other step of a scan is some
//! tiled stages, which run once for each position.

use super::extract::{self, Role, Use, When, Write, holder, nodes_of};
use super::pipeline::{Block, Builder, Keeps, Order, Stage};
use super::readouts::summed_axis;
use crate::dtype::Granularity;
use crate::ir::{
    Access, AxisId, AxisSet, Body, Constant, Function, Lane, NodeId, Op, Part, ProducerId,
};
use std::collections::{BTreeMap, BTreeSet};
use syn::Result;

/// Those of the nodes under `roots` that depend on the state of a producer.
fn dependents(body: &Body, producer: ProducerId, roots: &[NodeId]) -> BTreeSet<NodeId> {
    let mut dependents = BTreeSet::new();
    for id in body.needed_by(roots, |_| false) {
        let is_loaded =
            body.stored_read_by(id).is_some() && body.states_under(&[id]).contains(&producer);
        if is_loaded || body.op(id).arguments().iter().any(|argument| dependents.contains(argument))
        {
            dependents.insert(id);
        }
    }
    dependents
}

/// Whether each element of a scan's next state needs the present one at only its own position.
pub(super) fn is_elementwise(body: &Body, scan: ProducerId) -> bool {
    let parts = || body.producers[scan].parts.iter().filter(|part| part.carried.is_some());
    let nexts: Vec<_> = parts().map(|part| part.value).collect();
    let axes = body.axes_of_operand(body.producers[scan].parts[0].result);
    let stays_in_place = |&id: &NodeId| match body.op(id) {
        Op::Load(access) => access.picks.is_empty() && body.producer_read_by(id).is_none(),
        op => op.list().is_none(),
    };
    parts().all(|part| body.axes_of_operand(part.result) == axes)
        && dependents(body, scan, &nexts).iter().all(stays_in_place)
}

/// Whether a node only finishes the results of a product, as the addition of a bias does. It then takes no more
/// room than they do.
fn is_epilogue(body: &Body, id: NodeId) -> bool {
    let is_product = |&under: &NodeId| {
        matches!(body.op(under), Op::Dot(..)) && body.axes(under) == body.axes(id)
    };
    body.needed_by(&[id], |under| body.op(under).list().is_some()).iter().any(is_product)
}

impl Builder<'_, '_> {
    fn add_starts(&mut self, block: usize, parts: &[Part]) -> Result<()> {
        let start = |part: &Part| {
            Some(Write::new(
                Use::new(holder(&self.body, part.result), When::Start),
                part.carried?.start,
            ))
        };
        self.add_tiled(block, parts.iter().filter_map(start).collect())
    }

    pub(super) fn add_scan(&mut self, id: ProducerId, axis: AxisId, block: usize) -> Result<()> {
        let parts = self.body.producers[id].parts.clone();
        let axes = self.body.axes_of_operand(parts[0].result);
        let (is_one_loop, summed) = (is_elementwise(&self.body, id), summed_axis(&self.body, id));
        let order = match summed {
            Some(summed) => Order::Outermost(vec![axis, summed, AxisId::REST], axes),
            None if is_one_loop => Order::Like(axes),
            None => Order::Outermost(vec![axis], AxisSet::default()),
        };
        for part in &parts {
            let value = self.add_value(part.result, block, order.clone());
            value.scanned = Some(axis);
            value.keeps = if is_one_loop { Keeps::One } else { Keeps::Two };
        }
        self.add_starts(block, &parts)?;

        let stage = if is_one_loop {
            let lanes = axes - AxisSet::of(&[axis]) - AxisSet::of(summed.as_slice());
            let role = Role::Scan { has_readout: summed.is_some(), are_shared: Vec::new() };
            Stage::Scan {
                axis,
                summed,
                unit: self.add_step(id, block, [lanes, axes], order, role)?,
            }
        } else {
            let fixed = self.blocks[block].fixed | AxisSet::of(&[axis]);
            self.blocks.push(Block { scan: Some(id), fixed, stages: Vec::new() });
            self.add_tiled(
                block + 1,
                parts.iter().map(|part| Write::present(part.result, part.value)).collect(),
            )?;
            Stage::Steps(axis, self.blocks.pop().expect("it was just pushed").stages)
        };
        self.blocks[block].stages.push(stage);
        Ok(())
    }

    pub(super) fn add_scatter(&mut self, id: ProducerId, block: usize) -> Result<()> {
        let places = self.checked_places(id, block)?;
        let parts = self.body.producers[id].parts.clone();
        let list = self.body.producers[id].list().to_vec();
        let axes = self.body.axes_of_operand(parts[0].result);
        let lanes = axes - AxisSet::of(&places.iter().map(|&(axis, _)| axis).collect::<Vec<_>>());
        for part in &parts {
            if holder(&self.body, part.result) == part.result {
                self.add_value(part.result, block, Order::Like(axes));
            }
        }
        let of_places = places.iter().filter_map(|(_, place)| self.values[place].lane).collect();
        let all = lanes | AxisSet::of(&list);
        let unit =
            self.add_step(id, block, [lanes, all], Order::Like(all), Role::Scatter(of_places))?;
        // The start may be an output, so it is written only once the terms have read their inputs.
        self.add_starts(block, &parts)?;
        self.blocks[block].stages.push(Stage::Scatter { list, places, unit });
        Ok(())
    }

    /// Adds the stages of an elementwise step's terms, and gives the number of its own unit. Each term has
    /// the axes of `all` that it varies along, and those of the `lanes` unless the step has outer products or a readout.
    fn add_step(
        &mut self,
        id: ProducerId,
        block: usize,
        [lanes, all]: [AxisSet; 2],
        order: Order,
        role: Role,
    ) -> Result<usize> {
        let parts = self.body.producers[id].parts.clone();
        let nexts: Vec<_> = parts.iter().map(|part| part.value).collect();
        let dependents = dependents(&self.body, id, &nexts);
        let body = &self.body;
        let has_readout = matches!(role, Role::Scan { has_readout: true, .. });
        let named_lanes = lanes - AxisSet::of(&[AxisId::REST]);
        // With a readout or two axes of lanes a step surely fills its vectors, and storing an outer product would only cost.
        let has_many_lanes = has_readout || named_lanes.members().count() > 1;
        let outer_products = match role {
            Role::Scan { .. } if has_many_lanes => outer_products(body, &nexts, all, &dependents),
            _ => BTreeSet::new(),
        };
        let shared_axes =
            if outer_products.is_empty() && !has_readout { lanes } else { AxisSet::default() };
        // A widening is cheaper in the loop than in memory, and no array holds 128 bits.
        let is_in_loop = |id: NodeId| {
            let is_widening = matches!(body.op(id), Op::Apply(Function::Wrap, from) if body.lane(from[0]) < body.lane(id) && body.lane(from[0]) != Some(Lane::Bool));
            dependents.contains(&id)
                || outer_products.contains(&id)
                || is_plain_number(body, id)
                || is_widening
                || body.lane(id) == Some(Lane::I128)
        };
        let mut nodes = body.needed_by(&nexts, |id| !is_in_loop(id));
        let terms: Vec<_> = nodes.extract_if(.., |&mut id| !is_in_loop(id)).collect();

        let numbers = terms
            .iter()
            .map(|&term| (as_number(&mut self.body, term), shared_axes | self.body.axes(term)));
        let numbers: Vec<_> = numbers.collect();
        let stored = self.add_terms(block, &numbers, order)?;
        let mut renamed = BTreeMap::new();
        for (&term, stored) in terms.iter().zip(stored) {
            let loaded = self.body.load(stored);
            renamed.insert(term, like(&mut self.body, term, loaded));
        }
        for id in nodes {
            let op = self.body.op(id).with_arguments(|argument| renamed[&argument]);
            renamed.insert(id, self.body.intern_in(self.body.lane(id), op));
        }

        let holders = parts.iter().map(|part| holder(&self.body, part.result));
        let carried = holders.clone().take(parts.len() - usize::from(has_readout));
        let states: Vec<_> = carried.map(|state| Use::new(state, When::Previous)).collect();
        let writes: Vec<_> = holders
            .zip(&nexts)
            .map(|(result, next)| Write::present(result, renamed[next]))
            .collect();
        let mut unit = extract::unit(
            self.kernel,
            &self.body,
            &states,
            &writes,
            self.blocks[block].fixed,
            role,
        )?;
        if let Role::Scan { are_shared, .. } = &mut unit.role {
            are_shared.extend(unit.uses.iter().map(|used| {
                match self.body.axes_of_operand(used.operand) {
                    axes if lanes.is_within(axes) || has_readout && named_lanes.is_within(axes) => {
                        Some(false)
                    }
                    axes if has_readout && !named_lanes.meets(axes) => Some(true),
                    _ => None,
                }
            }));
        }
        self.units.push(unit);
        Ok(self.units.len() - 1)
    }

    /// Rewrites some nodes for a stage within the steps of a scan. It has one position of that scan's axis,
    /// and of those around it, so it reads its operands there. What it cannot read so is stored beforehand,
    /// and so is the work that many steps can share.
    pub(super) fn localize(&mut self, block: usize, roots: &mut [NodeId]) -> Result<()> {
        let Block { scan: Some(scan), fixed, .. } = self.blocks[block] else { return Ok(()) };
        let dependents = dependents(&self.body, scan, roots);
        let steps = AxisSet::of(self.body.producers[scan].list());
        let body = &self.body;
        let is_hoisted = |id: NodeId| {
            let (op, axes) = (body.op(id), body.axes(id));
            let can_store = !op.is_condition()
                && !matches!(op, Op::Apply(Function::Only | Function::Masked, _) | Op::Checked(..))
                && !matches!(body.lane(id), Some(Lane::Bool | Lane::I128));
            let must_or_should = match op {
                Op::Load(access) => !self.can_slice(access, fixed),
                Op::Index(axis) => fixed.has(*axis),
                _ if op.list().is_some() => true,
                _ => !axes.is_empty() && !axes.meets(steps) || is_epilogue(body, id),
            };
            !dependents.contains(&id) && can_store && must_or_should
        };
        let nodes = body.needed_by(roots, is_hoisted);
        let hoisted: BTreeSet<_> = nodes.iter().copied().filter(|&id| is_hoisted(id)).collect();

        let mut renamed = BTreeMap::new();
        for id in nodes {
            let (op, lane) = (self.body.op(id).clone(), self.body.lane(id));
            let new = match op {
                _ if hoisted.contains(&id) => self.body.store(id),
                Op::Dot(_, sides)
                    if lane.is_some() && sides.iter().any(|side| hoisted.contains(side)) =>
                {
                    return Err(self.unsupported(
                        "an exact `dot` of a state, by integers that each step picks or unpacks",
                    ));
                }
                Op::Load(access) => {
                    let local = self.with_local_positions(access, fixed)?;
                    self.body.intern_in(lane, Op::Load(local))
                }
                op => self.body.intern_in(lane, op.with_arguments(|argument| renamed[&argument])),
            };
            renamed.insert(id, new);
        }
        roots.iter_mut().for_each(|root| *root = renamed[root]);
        Ok(())
    }

    /// Whether a stage can read an access through a view of one position of some axes.
    fn can_slice(&self, access: &Access, fixed: AxisSet) -> bool {
        let picks_them = access
            .picks
            .iter()
            .any(|pick| pick.axes.meets(fixed) || pick.axis.is_some_and(|axis| fixed.has(axis)));
        !picks_them && self.has_views(access, fixed)
    }

    /// Whether the operand of an access has a view of each position of the `fixed` axes that it does not pick.
    fn has_views(&self, access: &Access, fixed: AxisSet) -> bool {
        let signature = &self.kernel.signature;
        let operand = access.operand.map(|operand| holder(&self.body, operand));
        let Some(operand) = operand.filter(|&operand| self.body.stored(operand).is_none()) else {
            return true;
        };
        let sliced = self.body.unpicked(access) & fixed;
        let is_split = signature.operands[operand]
            .dimensions()
            .any(|axes| axes.len() > 1 && AxisSet::of(axes).meets(sliced));
        let is_strided = signature.storages(operand).iter().all(|storage| {
            storage.format.is_none()
                && storage.dtype.bits >= 8
                && storage.granularity <= Some(Granularity::PerTensor)
        });
        sliced.is_empty() || is_strided && !is_split
    }

    /// An access whose positions load the number of the present step, in the place of an index.
    fn with_local_positions(&mut self, mut access: Access, fixed: AxisSet) -> Result<Access> {
        let positions: Vec<_> = access.picks.iter().map(|pick| pick.position).collect();
        let mut renamed = BTreeMap::new();
        for id in nodes_of(&self.body, &positions) {
            let op = match self.body.op(id).with_arguments(|argument| renamed[&argument]) {
                Op::Index(axis) if fixed.has(axis) => {
                    let index = self.body.intern_in(Some(Lane::I32), Op::Index(axis));
                    Op::Load(Access::whole(self.body.store_along(index, AxisSet::of(&[axis])).0))
                }
                Op::Load(mut load) if self.has_views(&load, fixed) => {
                    load.picks.iter_mut().for_each(|pick| {
                        *pick = self.body.pick(pick.axis, renamed[&pick.position])
                    });
                    Op::Load(load)
                }
                op if matches!(op, Op::Load(_))
                    || op.list().is_some_and(|list| AxisSet::of(list).meets(fixed)) =>
                {
                    return Err(self.unsupported("a pick of a state, at a position that reduces or unpacks along the axis of its scan"));
                }
                op => op,
            };
            renamed.insert(id, self.body.intern(op));
        }
        access
            .picks
            .iter_mut()
            .for_each(|pick| *pick = self.body.pick(pick.axis, renamed[&pick.position]));
        Ok(access)
    }
}

/// The nodes under `roots` that vary along `all` the axes of a scan, and come by arithmetic alone from values
/// that each lack one, as `exp(delta[t, d] * a[d, n])` does.
fn outer_products(
    body: &Body,
    roots: &[NodeId],
    all: AxisSet,
    dependents: &BTreeSet<NodeId>,
) -> BTreeSet<NodeId> {
    let has_all = |id: NodeId| all.is_within(body.axes(id));
    let mut found = BTreeSet::new();
    for id in body.needed_by(roots, |id| !has_all(id) && !dependents.contains(&id)) {
        if let Op::Apply(function, arguments) = body.op(id)
            && !matches!(function, Function::Only | Function::Masked)
            && has_all(id)
            && arguments.iter().all(|argument| {
                found.contains(argument) || !has_all(*argument) && !dependents.contains(argument)
            })
        {
            found.insert(id);
        }
    }
    found
}

/// Whether a node follows from constants, attributes and lengths by arithmetic alone.
fn is_plain_number(body: &Body, id: NodeId) -> bool {
    let is_plain =
        |id| !matches!(body.op(id), Op::Load(_) | Op::Index(_)) && body.op(id).list().is_none();
    body.axes(id).is_empty() && body.needed_by(&[id], |_| false).into_iter().all(is_plain)
}

/// A node that an array can hold, which is 1 or 0 for a condition.
fn as_number(body: &mut Body, id: NodeId) -> NodeId {
    match body.lane(id) {
        Some(Lane::Bool) => body.intern_in(Some(Lane::U8), Op::Apply(Function::Wrap, vec![id])),
        None if body.op(body.unchecked(id)).is_condition() => {
            let [one, zero] = [1.0, 0.0].map(|value| body.number(value));
            body.apply(Function::Select, &[id, one, zero])
        }
        _ => id,
    }
}

/// The reverse of [`as_number`] for `model`.
fn like(body: &mut Body, model: NodeId, number: NodeId) -> NodeId {
    if as_number(body, model) == model {
        return number;
    }
    let zero = body.intern_in(body.lane(number), Op::Constant(Constant::of_whole(0)));
    body.intern_in(body.lane(model), Op::Apply(Function::NotEqual, vec![number, zero]))
}
