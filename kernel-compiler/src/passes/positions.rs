//! Passes over the reductions that give positions.

use crate::ir::{Body, Function, Op, Reduction};

/// Rewrites `argmin_over(k, x)` as `argmax_over(k, -x)`, so that one kind of fold serves both.
///
/// Negation reverses the order of all numbers, the zeros included, and a NaN wins either way.
pub(crate) fn argmin_as_argmax(body: &Body) -> Body {
    body.rewrite(|out, op| {
        let Op::Reduce(Reduction::Argmin, list, term) = op else { return None };
        Some(Op::Reduce(Reduction::Argmax, list.clone(), out.apply(Function::Neg, &[*term])))
    })
}
