//! Rewrites that change no bit. Common subexpressions go as nodes are interned, dead code with each
//! rewrite, and what a row or a call shares is hoisted by the schedule.

pub(crate) mod constants;
pub(crate) mod extremes;

use crate::ir::Body;

/// Folding comes first, since it is what turns `2.0 * 4.0` into a constant for the others.
pub(crate) fn optimize(body: &Body) -> Body {
    let passes = [
        constants::fold,
        constants::exact_reciprocals,
        extremes::one_sided_limits,
        extremes::magnitude_from_extremes,
    ];
    passes.iter().fold(body.clone(), |body, pass| pass(&body)).without_dead_code()
}
