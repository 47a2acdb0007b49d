//! Makes a scan sum its own states, where nothing else needs them.
//!
//! A state-space model or linear attention has a large state, and gives only a sum over one of its axes at each step.
//! That sum is the scan's *readout*. It becomes a part that is not carried, and the states are then never stored.

use super::extract::{When, use_of};
use super::recurrences::is_elementwise;
use super::sharing::loading;
use crate::ir::{
    AxisId, AxisSet, Body, Function, NodeId, Op, Part, ProducerId, ProducerKind, Reduction,
    StoredValue,
};
use std::collections::BTreeMap;

/// The same body, in which each scan that can have a readout has one.
pub(super) fn with_readouts(mut body: Body) -> Body {
    for scan in body.used_producers() {
        let sums = body.reached_from(&body.results);
        if let Some(rewritten) = sums.into_iter().find_map(|sum| with_readout(&body, scan, sum)) {
            body = rewritten;
        }
    }
    body
}

/// The axis that the readout of a scan sums over.
pub(super) fn summed_axis(body: &Body, scan: ProducerId) -> Option<AxisId> {
    let parts = &body.producers[scan].parts;
    let readout = parts.iter().find(|part| part.carried.is_none())?;
    (body.axes_of_operand(parts[0].result) - body.axes_of_operand(readout.result)).members().next()
}

fn with_readout(body: &Body, scan: ProducerId, sum: NodeId) -> Option<Body> {
    let producer = &body.producers[scan];
    let (&ProducerKind::Scan(steps), Op::Reduce(Reduction::Sum, list, term)) =
        (&producer.kind, body.op(sum))
    else {
        return None;
    };
    let [summed] = list[..] else { return None };
    let axes = body.axes_of_operand(producer.parts[0].result);
    // The lanes run along the other axes of the state. Only a named one is likely to fill vectors.
    let lanes = axes - AxisSet::of(&[steps, summed, AxisId::REST]);
    let suits = ![steps, AxisId::REST].contains(&summed)
        && axes.has(summed)
        && !lanes.is_empty()
        && body.axes(*term) == axes
        && body.lane(sum).is_none()
        && body.states_under(&[sum]).is_empty()
        && is_elementwise(body, scan);
    if !suits {
        return None;
    }

    let mut out = body.clone();
    let value = of_next_state(&mut out, scan, *term)?;
    let axes = axes - AxisSet::of(list);
    let result = out.add_stored(StoredValue { axes, lane: None, producer: scan, is_state: false });
    out.producers[scan.0].parts.push(Part { result, value, carried: None });
    let out = loading(&out, &BTreeMap::from([(sum, result)]));
    let needs_all_states = |id: NodeId| match out.op(id) {
        Op::Load(access) if out.producer_read_by(id) == Some(scan) => {
            use_of(&out, access, AxisSet::default())
                .is_some_and(|(used, _)| used.operand != result && used.when == When::Present)
        }
        _ => false,
    };
    (!out.reached_from(&out.results).into_iter().any(needs_all_states)).then_some(out)
}

/// A term that loads the results of a scan, as a value within its step. It must use them by arithmetic alone.
fn of_next_state(body: &mut Body, scan: ProducerId, term: NodeId) -> Option<NodeId> {
    let loads_results = |body: &Body, id: NodeId| {
        body.reached_from(&[id]).into_iter().any(|id| body.producer_read_by(id) == Some(scan))
    };
    let mut renamed = BTreeMap::new();
    for id in body.needed_by(&[term], |id| !loads_results(body, id)) {
        let new = match body.op(id) {
            _ if !loads_results(body, id) => id,
            Op::Load(access) if access.picks.is_empty() => {
                body.producers[scan].part_of(access.operand?)?.value
            }
            Op::Apply(Function::Only | Function::Masked, _) => return None,
            op @ (Op::Apply(..) | Op::As(..)) => {
                let op = op.with_arguments(|argument| renamed[&argument]);
                body.intern_in(body.lane(id), op)
            }
            _ => return None,
        };
        renamed.insert(id, new);
    }
    Some(renamed[&term]).filter(|&new| new != term)
}
