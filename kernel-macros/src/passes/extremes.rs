//! Passes over reductions.

use crate::ir::{Body, Op};

/// Rewrites `max_over(k, abs(x))` with the extremes of an input `x`, which need no stage.
///
/// The greatest magnitude is that of one of the two, and a NaN wins either way.
pub(crate) fn magnitude_from_extremes(body: &Body) -> Body {
    body.rewrite(|out, op| {
        let &Op::Reduce("max", magnitude) = op else { return None };
        let Op::Apply("abs", arguments) = out.op(magnitude).clone() else { return None };
        let Op::Load(..) = out.op(arguments[0]) else { return None };
        let sizes = ["min", "max"].map(|kind| {
            let extreme = out.intern(Op::Reduce(kind, arguments[0]));
            out.apply("abs", &[extreme])
        });
        Some(Op::Apply("max", sizes.to_vec()))
    })
}
