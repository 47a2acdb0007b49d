//! Passes over the terms of `only`.

use crate::ir::{Body, Function, Op, Reduction};

/// Puts a number that changes no result in the place of each term that `only` leaves out.
///
/// A sum never holds -0, so adding +0 keeps its bits.
pub(crate) fn neutral_terms(body: &Body) -> Body {
    body.rewrite(|out, op| {
        let Op::Reduce(kind, list, term) = op else { return None };
        let Op::Apply(Function::Only, arguments) = out.op(*term).clone() else { return None };
        let neutral = out.number(match kind {
            Reduction::Sum => 0.0,
            Reduction::Max | Reduction::Argmax => f64::NEG_INFINITY,
            Reduction::Min | Reduction::Argmin => f64::INFINITY,
        });
        let term = match out.truth(arguments[0]) {
            Some(true) => arguments[1],
            _ => out.apply(Function::Select, &[arguments[0], arguments[1], neutral]),
        };
        Some(Op::Reduce(*kind, list.clone(), term))
    })
}
