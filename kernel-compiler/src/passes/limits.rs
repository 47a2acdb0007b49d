//! Passes that drop the limits and the checks for NaN that a value's range makes needless.

use crate::ir::{Body, Function, NodeId, Op};
use crate::ranges::{Range, Ranges};

/// Drops a `min` or a `max` with a constant that can never win, and a choice of a constant for a
/// value that can never be NaN.
///
/// Only constants go, so the same inputs are read and the same reductions run. A position keeps
/// its operation, which is what makes it pass through the working type.
pub(crate) fn idle_limits(body: &Body, inputs: &[Range]) -> Body {
    let mut ranges = Ranges::new(inputs);
    body.rewrite(|out, op| {
        let mut range = |id: NodeId| ranges.of(out, id);
        let kept = match (op, op.arguments()) {
            (Op::Apply(name @ (Function::Min | Function::Max), _), &[a, b]) => {
                let (kept, limit) = if out.constant(b).is_some() { (a, b) } else { (b, a) };
                let (below, above) =
                    if *name == Function::Min { (kept, limit) } else { (limit, kept) };
                out.constant(limit).filter(|_| range(below).is_below(range(above)))?;
                kept
            }
            (Op::Apply(Function::Select, _), &[condition, yes, no]) => {
                let Op::Apply(Function::IsNan, tested) = out.op(condition) else { return None };
                let is_still_read = out.needed_by(&[no], |_| false).contains(&tested[0]);
                out.constant(yes).filter(|_| is_still_read && !range(tested[0]).may_be_nan)?;
                no
            }
            _ => return None,
        };
        Some(out.op(kept).clone()).filter(|op| !op.is_position())
    })
}

/// Rewrites `min` and `max` as one instruction.
///
/// The full forms differ only when the limit is NaN or both sides are zeros. Adding +0 settles
/// that for a maximum with +0.
pub(crate) fn one_sided_limits(body: &Body, inputs: &[Range]) -> Body {
    let mut ranges = Ranges::new(inputs);
    body.rewrite(|out, op| {
        let Op::Apply(name @ (Function::Min | Function::Max), arguments) = op else { return None };
        let sides = [0, 1].map(|place| ranges.of(out, arguments[place]));
        let limit = [1, 0].into_iter().find(|&place| !sides[place].may_be_nan)?;
        let name = if *name == Function::Min { Function::AtMost } else { Function::AtLeast };
        let limited = Op::Apply(name, vec![arguments[1 - limit], arguments[limit]]);
        if !sides.iter().all(|side| side.may_be_zero()) {
            return Some(limited);
        }
        let zero = out.number(0.0);
        (name == Function::AtLeast && arguments[limit] == zero)
            .then(|| Op::Apply(Function::Add, vec![out.intern(limited), zero]))
    })
}
