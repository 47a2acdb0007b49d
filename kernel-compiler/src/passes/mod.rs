//! Rewrites that change no bit. Common subexpressions go as nodes are interned, dead code with each
//! rewrite, and what a row or a call shares is hoisted by the schedule.

pub(crate) mod constants;
pub(crate) mod limits;
pub(crate) mod masks;
pub(crate) mod positions;
pub(crate) mod unroll;

use crate::check::Checked;
use crate::ir::{Body, OperandId};
use crate::ranges::Range;

/// Only nodes in the working type are rewritten. Masks come first, since they go by the body as written. Folding is next, since it is what turns
/// `2.0 * 4.0` into a constant for the others.
pub(crate) fn optimize(checked: &Checked<'_>) -> Body {
    let inputs = &input_ranges(checked);
    let body = match checked.unrolled {
        Some(axis) => unroll::results_at_each_position(&checked.body, axis),
        None => checked.body.clone(),
    };
    let body = masks::dot_operands(&masks::neutral_terms(&body));
    let body = constants::exact_reciprocals(&constants::fold(&body));
    let body = limits::one_sided_limits(&limits::idle_limits(&body, inputs), inputs);
    positions::argmin_as_argmax(&body).without_dead_code()
}

/// What each input can hold in any variant, since they share the body.
pub(crate) fn input_ranges(checked: &Checked<'_>) -> Vec<Range> {
    let signature = &checked.signature;
    (0..signature.inputs)
        .map(|input| Range::of_storages(&signature.storages(OperandId(input))))
        .collect()
}
