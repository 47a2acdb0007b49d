//! Unrolls a short axis of the outputs, along which a body chooses between formulas.
//!
//! In `if p == 0 { a + b } else { a - b }` each position of `p` would load both inputs and compute both
//! sides. Unrolled, the axis has no loop: one pass loads the inputs once, and stores every position.

use crate::check::{Checked, Target};
use crate::ir::{AxisId, AxisSet, Body, Constant, Function, NodeId, Op};
use std::collections::BTreeMap;

/// The most stores of an unrolled kernel. Each takes a register for its address, and compile time.
const MOST_STORES: usize = 8;

/// Chooses an axis of a map to unroll, if any suits. Each target then has a copy for each position.
pub(crate) fn choose_axis(checked: &mut Checked<'_>) {
    let Some((axis, len)) =
        checked.output_axes.members().find_map(|axis| Some((axis, unrolled_len(checked, axis)?)))
    else {
        return;
    };
    let positions: Vec<_> = (0..len).map(|position| checked.body.number(position as f64)).collect();
    let picks: Vec<_> =
        positions.into_iter().map(|position| checked.body.pick(Some(axis), position)).collect();
    let copies =
        picks.iter().flat_map(|&pick| checked.targets.iter().map(move |&target| target.at(pick)));
    checked.targets = copies.collect::<Vec<Target>>();
    checked.output_axes = checked.output_axes - AxisSet::of(&[axis]);
    checked.unrolled = Some((axis, len));
}

/// The length of an axis, if unrolling it saves both loads and arithmetic.
fn unrolled_len(checked: &Checked<'_>, axis: AxisId) -> Option<usize> {
    let Checked { body, signature, targets, .. } = checked;
    let len = signature.axes.get(axis.0)?.fixed?;
    let computed = body.needed_by(&body.results, |_| false);
    let is_map =
        checked.inner.is_empty() && computed.iter().all(|&id| body.op(id).list().is_none());
    let shares_loads =
        computed.iter().all(|&id| !matches!(body.op(id), Op::Load(_)) || !body.axes(id).has(axis));
    let chooses = computed.iter().any(|&id| match body.op(id) {
        Op::Apply(Function::Select, arguments) => truth(body, arguments[0], (axis, 0)).is_some(),
        _ => false,
    });
    // Different threads could write the two halves of a byte, or the fields of one block.
    let mut storages = targets.iter().flat_map(|target| signature.storages(target.operand));
    let has_own_bytes = storages.all(|storage| storage.format.is_none() && storage.dtype.bits >= 8);
    let is_short = len >= 2 && len * targets.len() <= MOST_STORES;
    (is_map && shares_loads && chooses && has_own_bytes && is_short).then_some(len)
}

/// Whether a condition holds at a position of an axis, if it compares that position with a constant.
fn truth(body: &Body, condition: NodeId, (axis, position): (AxisId, usize)) -> Option<bool> {
    let Op::Apply(function, arguments) = body.op(condition) else { return None };
    let unwrapped = |id: NodeId| match body.op(id) {
        Op::Apply(Function::Wrap, from) => from[0],
        _ => id,
    };
    let number = |id: NodeId| match body.op(unwrapped(id)) {
        Op::Index(index) => (*index == axis).then_some(position as f64),
        _ => body
            .constant(id)
            .filter(|constant| f64::from(constant.narrow()) == constant.wide())
            .map(|constant| constant.wide()),
    };
    let &[a, b] = &arguments[..] else { return None };
    let (a, b) = number(a).zip(number(b)).filter(|_| body.axes(condition).has(axis))?;
    match function {
        Function::Equal => Some(a == b),
        Function::NotEqual => Some(a != b),
        Function::Less => Some(a < b),
        Function::LessEqual => Some(a <= b),
        _ => None,
    }
}

/// A body with all of its results for each position of an axis in turn.
///
/// No bit changes, since a position is the same number as a constant, and a choice only drops a side.
pub(crate) fn results_at_each_position(body: &Body, (axis, len): (AxisId, usize)) -> Body {
    let mut out = body.clone();
    out.results.clear();
    for position in 0..len {
        let mut renamed = BTreeMap::new();
        for id in body.needed_by(&body.results, |_| false) {
            let new = match body.op(id) {
                Op::Index(index) if *index == axis => {
                    out.intern_in(body.lane(id), Op::Constant(Constant::of_whole(position as i128)))
                }
                Op::Apply(Function::Select, arguments)
                    if truth(body, arguments[0], (axis, position)).is_some() =>
                {
                    let holds = truth(body, arguments[0], (axis, position)) == Some(true);
                    renamed[&arguments[if holds { 1 } else { 2 }]]
                }
                op => {
                    out.intern_in(body.lane(id), op.with_arguments(|argument| renamed[&argument]))
                }
            };
            renamed.insert(id, new);
        }
        out.results.extend(body.results.iter().map(|result| renamed[result]));
    }
    out
}
