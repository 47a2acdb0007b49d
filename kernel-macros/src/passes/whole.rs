//! Finds the arithmetic on whole numbers that an `as` makes exact.

use crate::check::{AttributeKind, Signature};
use crate::ir::{Body, Function, NodeId, Op};
use std::collections::BTreeSet;

/// Whether a node is arithmetic on axes, lengths and integer attributes that gives a whole number.
pub(crate) fn is_whole_arithmetic(body: &Body, signature: &Signature, root: NodeId) -> bool {
    use Function::*;
    let nodes = body.needed_by(&[root], |_| false);
    let mut whole = BTreeSet::new();
    for &id in &nodes {
        let has_whole_arguments =
            |id: NodeId| body.op(id).arguments().iter().all(|own| whole.contains(own));
        let is_whole = match body.op(id) {
            Op::Constant(constant) => constant.wide().fract() == 0.0,
            Op::Index(_) | Op::Len(_) => true,
            Op::Attribute(attribute) => matches!(
                signature.attributes[*attribute].kind,
                AttributeKind::I32 | AttributeKind::Bool
            ),
            Op::Apply(Floor | Ceil, arguments)
                if matches!(body.op(body.unchecked(arguments[0])), Op::Apply(Div, _)) =>
            {
                has_whole_arguments(body.unchecked(arguments[0]))
            }
            Op::Checked(..)
            | Op::Apply(
                Add | Sub | Mul | Neg | Abs | Min | Max | Floor | Ceil | Select | Less | LessEqual
                | Equal | NotEqual | And | Or | Not,
                _,
            ) => has_whole_arguments(id),
            _ => false,
        };
        if is_whole {
            whole.insert(id);
        }
    }
    let is_variable =
        |id: &NodeId| matches!(body.op(*id), Op::Index(_) | Op::Len(_) | Op::Attribute(_));
    whole.contains(&root)
        && matches!(body.op(body.unchecked(root)), Op::Apply(..))
        && nodes.iter().any(is_variable)
}

/// Marks such arithmetic under each `as`, so that the schedule gives it a step in `f64`.
///
/// This states what the body means, so it runs before the passes that must keep that. Adding +0
/// removes the -0 that floats have and whole numbers do not.
pub(crate) fn mark_exact_arithmetic(body: &Body, signature: &Signature) -> Body {
    body.rewrite(|out, op| {
        let &Op::As(dtype, value) = op else { return None };
        is_whole_arithmetic(out, signature, value).then(|| {
            let zero = out.number(0.0);
            let unsigned_zero = out.apply(Function::Add, &[value, zero]);
            Op::As(dtype, out.apply(Function::Exact, &[unsigned_zero]))
        })
    })
}
