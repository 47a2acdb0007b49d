//! Passes over the terms of `only`, and the operands of `dot`.

use crate::dtype::Dtype;
use crate::ir::{Body, Function, List, NodeId, Op, Reduction};

fn only(body: &Body, term: NodeId) -> Option<[NodeId; 2]> {
    if let Op::Apply(Function::Only, arguments) = body.op(term) {
        Some([arguments[0], arguments[1]])
    } else {
        None
    }
}

fn masked(out: &mut Body, condition: NodeId, term: NodeId, neutral: f64) -> NodeId {
    let neutral = out.number(neutral);
    out.apply(Function::Masked, &[condition, term, neutral])
}

/// Puts a number that changes no result in the place of each term that `only` leaves out.
///
/// A sum never holds -0, so adding +0 keeps its bits. A position must be of a term that is kept, even
/// if all those equal that number.
pub(crate) fn neutral_terms(body: &Body) -> Body {
    body.rewrite(|out, op| {
        let Op::Reduce(kind, list, term) = op else { return None };
        let [condition, mut term] = only(out, *term)?;
        let (neutral, extreme) = match kind {
            Reduction::Sum => (0.0, Reduction::Sum),
            Reduction::Max | Reduction::Argmax => (f64::NEG_INFINITY, Reduction::Max),
            Reduction::Min | Reduction::Argmin => (f64::INFINITY, Reduction::Min),
        };
        if out.truth(condition) != Some(true) {
            term = masked(out, condition, term, neutral);
        }
        if op.is_position() {
            let (best, limit, zero) = (
                out.intern(Op::Reduce(extreme, list.clone(), term)),
                out.number(neutral),
                out.number(0.0),
            );
            let (are_all_neutral, first_kept) =
                (out.apply(Function::Equal, &[best, limit]), masked(out, condition, zero, neutral));
            term = out.apply(Function::Select, &[are_all_neutral, first_kept, term]);
        }
        Some(Op::Reduce(*kind, list.clone(), term))
    })
}

/// Marks each operand of a `dot` that is computed with an `as f32`, so that no later pass makes it
/// an input, and masks one operand for `only`.
///
/// A product with 0 is a zero, which changes no more than the sign of a zero sum, unless the other
/// operand is not finite there. Then the sum is NaN, and is taken again with both masked. Whether
/// that happens depends on how much of the list a tile skips, so only the retried result may be read.
pub(crate) fn dot_operands(body: &Body) -> Body {
    let dot = |out: &mut Body, list: &List, sides: [NodeId; 2]| {
        let marked = |side| match (out.op(side).operand(), Dtype::named("f32")) {
            (None, Some(dtype)) => out.intern(Op::As(dtype, side)),
            _ => side,
        };
        Op::Dot(list.clone(), sides.map(marked))
    };
    body.rewrite(|out, op| {
        let Op::Dot(list, [left, right]) = op else { return None };
        let Some([condition, left]) = only(out, *left) else {
            return Some(dot(out, list, [*left, *right]));
        };
        let (sides, mut some) = ([left, *right], [left, *right]);
        let both = sides.map(|side| masked(out, condition, side, 0.0));
        let cost = |&side: &usize| {
            (
                !out.axes(condition).is_within(out.axes(sides[side])),
                out.op(sides[side]).operand().is_some(),
            )
        };
        let side = [0, 1].into_iter().min_by_key(cost)?;
        some[side] = both[side];
        // The schedule orders products by their ids, and a fallback must come before its user.
        let careful = dot(out, list, both);
        let careful = out.intern(careful);
        let quick = dot(out, list, some);
        let quick = out.intern(quick);
        let retried = out.apply(Function::Retried, &[quick, careful]);
        Some(Op::Apply(Function::Add, vec![retried, out.number(0.0)]))
    })
}
