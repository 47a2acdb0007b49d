//! Keeps stages from computing again what another stage has.

use super::extract::Write;
use crate::check::Checked;
use crate::ir::{AxisSet, Body, NodeId, Op, OperandId, ProducerKind};
use std::collections::BTreeMap;

/// Each node that is stored as it is, with its stored value.
fn stored_nodes(body: &Body) -> BTreeMap<NodeId, OperandId> {
    let producers = body.used_producers().into_iter().map(|id| &body.producers[id]);
    let parts =
        producers.filter(|own| own.kind == ProducerKind::Expression).map(|own| own.parts[0]);
    let is_computed = |id| !matches!(body.op(id), Op::Load(_) | Op::Constant(_));
    parts
        .filter(|part| {
            is_computed(part.value) && body.axes(part.value) == body.axes_of_operand(part.result)
        })
        .map(|part| (part.value, part.result))
        .collect()
}

/// The same body, which loads a stored value also where it does not pick from it.
pub(super) fn reading_stored_values(body: &Body) -> Body {
    loading(body, &stored_nodes(body))
}

/// The same body, which loads each of some nodes from its stored value.
pub(super) fn loading(body: &Body, stored: &BTreeMap<NodeId, OperandId>) -> Body {
    let mut out = body.clone();
    let mut computed = BTreeMap::new();
    let mut read = BTreeMap::new();
    for (id, op) in body.ops() {
        let new = out.intern_in(body.lane(id), op.with_arguments(|argument| read[&argument]));
        computed.insert(id, new);
        read.insert(id, stored.get(&id).map_or(new, |&value| out.load(value)));
    }
    out.results = body.results.iter().map(|result| read[result]).collect();
    for producer in &mut out.producers {
        let is_stored_here =
            |id| producer.parts.first().is_some_and(|part| stored.get(&id) == Some(&part.result));
        *producer =
            producer.with_nodes(|id| if is_stored_here(id) { computed[&id] } else { read[&id] });
    }
    out
}

/// Results that have the same axes, which one stage can write.
pub(super) fn by_axes(body: &Body, writes: Vec<Write>) -> Vec<Vec<Write>> {
    let mut groups: Vec<(AxisSet, Vec<Write>)> = Vec::new();
    for write in writes {
        let axes = body.axes_of_operand(write.to.operand);
        match groups.iter_mut().find(|group| group.0 == axes) {
            Some((_, group)) => group.push(write),
            None => groups.push((axes, vec![write])),
        }
    }
    groups.into_iter().map(|(_, group)| group).collect()
}

/// Stores each reduction and each `dot` that several stages need, the outermost first.
pub(super) fn with_shared_reductions(kernel: &Checked<'_>, body: &Body) -> Body {
    let mut body = reading_stored_values(body);
    loop {
        let mut stages = by_axes(&body, Write::outputs(kernel, &body));
        let mut roots = Vec::new();
        for producer in body.used_producers().into_iter().map(|id| &body.producers[id]) {
            let writes = producer.parts.iter().map(|part| Write::present(part.result, part.value));
            stages.extend(by_axes(&body, writes.collect()));
            roots.push(producer.nodes().split_off(producer.parts.len()));
        }
        roots.extend(stages.iter().map(|writes| writes.iter().map(|write| write.value).collect()));

        let mut readers = BTreeMap::<NodeId, usize>::new();
        for id in roots.iter().flat_map(|roots| body.needed_by(roots, |_| false)) {
            // A position in the working type is exact only while it stays in its program.
            if body.op(id).list().is_some() && !body.is_position(id) {
                *readers.entry(id).or_default() += 1;
            }
        }
        let Some((&shared, _)) = readers.iter().rfind(|&(_, &count)| count > 1) else {
            return body;
        };
        let stored = body.store_along(shared, body.axes(shared));
        body = loading(&body, &BTreeMap::from([(shared, stored)]));
    }
}
