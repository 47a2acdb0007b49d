//! Finds the values that matter only on one side of an `if`.
//!
//! A reduction of that kind can be skipped for each row whose condition goes the other way. So a
//! careful second pass, for the rare row that overflows, costs the other rows almost nothing.

use crate::ir::{Body, Function, NodeId, Op};

/// A condition, and the value that it must have.
pub(crate) type Guard = (NodeId, bool);

/// For each node, a condition without which no result depends on it, and that has no other axes.
pub(crate) fn guards(body: &Body) -> Vec<Option<Guard>> {
    // `None` until a use is met.
    let mut guards: Vec<Option<Option<Guard>>> = vec![None; body.len()];
    body.results.iter().for_each(|result| guards[result.0] = Some(None));
    for id in (0..body.len()).rev() {
        let (op, Some(own)) = (body.op(NodeId(id)), guards[id]) else { continue };
        for (place, &argument) in op.arguments().iter().enumerate() {
            let nearest = match op {
                Op::Apply(Function::Select, arguments)
                    if place != 0 && body.lane(NodeId(id)).is_none() =>
                {
                    Some((arguments[0], place == 1))
                }
                _ => None,
            };
            let guard = nearest
                .into_iter()
                .chain(own)
                .find(|guard| body.axes(guard.0).is_within(body.axes(argument)));
            let agrees = guards[argument.0].is_none_or(|other| other == guard);
            guards[argument.0] = Some(guard.filter(|_| agrees));
        }
    }
    guards.into_iter().map(Option::flatten).collect()
}
