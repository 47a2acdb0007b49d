//! Passes over minima and maxima.

use crate::ir::{Body, Op};

/// Rewrites `min` and `max` with a constant as one instruction.
///
/// The full forms differ only when the constant is NaN or a zero, and those are left alone.
pub(crate) fn one_sided_limits(body: &Body) -> Body {
    body.rewrite(|out, op| {
        let Op::Apply(name @ ("min" | "max"), arguments) = op else { return None };
        let is_limit = |&place: &usize| {
            out.constant(arguments[place])
                .is_some_and(|limit| limit.narrow().abs() > 0.0 && limit.wide().abs() > 0.0)
        };
        let limit = [1, 0].into_iter().find(is_limit)?;
        Some(Op::Apply(
            if *name == "min" { "at_most" } else { "at_least" },
            vec![arguments[1 - limit], arguments[limit]],
        ))
    })
}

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
