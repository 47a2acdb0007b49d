//! Finds the reductions and `dot`s that would be slow inside the loop of another's list.
//!
//! One program runs over a list such as `[i, j]` as a single loop, and computes within it all that the terms
//! need. That does not suit a reduction which varies along `i` alone, since it is repeated for each `j`. Nor
//! does it suit a product whose rows are `i` and whose columns are `j`, since a tile needs two loops. Such a
//! node is a *misfit*, and is better [stored](super::storing).

use crate::ir::{AxisSet, Body, NodeId, Op};

/// Whether a value needs a misfit of a list.
pub(super) fn has_misfit(body: &Body, value: NodeId, list: AxisSet) -> bool {
    body.needed_by(&[value], |_| false).into_iter().any(|id| misfits(body, id, list))
}

/// Whether a side of a `dot` needs a product whose rows and columns would both be that `dot`'s rows, as in the two-sided
/// transform `dot(r, m, dot(s, x, n))`. `beside` has the axes of the list and of the other side.
///
/// A tile of the outer product has just one loop for its rows, so the inner one would be cut into single rows or columns.
pub(super) fn has_crossed_product(body: &Body, side: NodeId, beside: AxisSet) -> bool {
    let is_crossed = |id: NodeId| {
        let Op::Dot(_, [left, right]) = *body.op(id) else { return false };
        let has_own_axis = |one: NodeId, other: NodeId| {
            let mut own = body.axes(one).members().filter(|&axis| body.axes(id).has(axis));
            own.any(|axis| !body.axes(other).has(axis) && !beside.has(axis))
        };
        has_own_axis(left, right) && has_own_axis(right, left)
    };
    body.needed_by(&[side], |_| false).into_iter().any(is_crossed)
}

/// Whether a node is a misfit of some reduction's list, and is needed in the loop of that list.
///
/// That loop computes the reduction's terms, and also writes any output that has all the axes of the list. So in
/// `x - mean_over(i, x) - mean_over(j, x)`, one mean is needed in the loop of the other. It would be repeated for
/// each block of the output's axes that it lacks.
pub(super) fn misfits_a_reduction(body: &Body, id: NodeId) -> bool {
    let axes = body.axes(id);
    let is_needed_by = |root: NodeId| body.needed_by(&[root], |_| false).contains(&id);
    let misfits_loop = |list: AxisSet, term: NodeId| {
        let is_misfit = misfits(body, id, list);
        let is_slow_for = |&output: &NodeId| {
            let is_repeated = !body.axes(output).is_within(axes);
            list.is_within(body.axes(output)) && (is_misfit || is_repeated) && is_needed_by(output)
        };
        is_misfit && is_needed_by(term) || body.results.iter().any(is_slow_for)
    };
    body.op(id).list().is_some()
        && body.ops().any(|(_, op)| match op {
            Op::Reduce(_, list, term) => {
                let list = AxisSet::of(list);
                list.meets(axes) && misfits_loop(list, *term)
            }
            _ => false,
        })
}

fn misfits(body: &Body, id: NodeId, list: AxisSet) -> bool {
    let (op, axes) = (body.op(id), body.axes(id));
    let has_only_part = !list.is_within(axes);
    let splits_product = match op {
        Op::Dot(_, sides) => sides
            .iter()
            .any(|&side| list.meets(body.axes(side)) && !list.is_within(body.axes(side))),
        _ => false,
    };
    op.list().is_some() && list.meets(axes) && (has_only_part || splits_product)
}
