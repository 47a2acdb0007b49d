//! Checks that the results fit the outputs' axes, and that the body fits the runtime's limits.

use super::at_most;
use super::lower::Lowered;
use super::signature::Signature;
use super::suggest::quoted;
use crate::ir::{AxisSet, Op, REST};
use crate::limits;
use crate::syntax::Kernel;
use syn::{Error, Result};

/// The axes that the body runs over, and those among them that lie within a row.
pub(super) fn check(
    kernel: &Kernel,
    signature: &Signature,
    lowered: &Lowered,
) -> Result<(AxisSet, AxisSet)> {
    let (body, span) = (&lowered.body, kernel.name.span());
    let count = |is: fn(&Op) -> bool| body.ops().filter(|(_, op)| is(op)).count();
    let (reductions, dots) =
        (count(|op| matches!(op, Op::Reduce(..))), count(|op| matches!(op, Op::Dot(..))));
    at_most(
        count(|op| matches!(op, Op::Load(..) | Op::Index(_))) + kernel.outputs.len(),
        limits::STREAMS,
        "operands, picks and indices",
        span,
    )?;
    at_most(reductions, limits::REDUCTIONS, "reductions", span)?;
    at_most(dots, limits::DOTS, "`dot`s", span)?;
    if reductions > 0 && dots > 0 {
        return Err(Error::new(
            span,
            "a kernel with `dot` cannot also have a reduction; use two kernels",
        ));
    }

    let names = |axes| quoted(signature.axis_names(axes));
    let outputs: Vec<_> =
        signature.operands[signature.inputs..].iter().map(|output| output.axis_set()).collect();
    for ((&result, &span), axes) in body.results.iter().zip(&lowered.spans).zip(&outputs) {
        let extra = body.axes(result) & !axes;
        let bare = kernel.inputs.iter().find(|(_, written)| written.dimensions.is_none());
        if let Some((name, _)) = bare.filter(|_| extra == 1 << REST && *axes != 0) {
            return Err(Error::new(
                name.span(),
                format!(
                    "with no brackets `{name}` may have any axes, which the output lacks; name its axes, write `[]` for one number, or make it an attribute with a `;` before it"
                ),
            ));
        }
        if extra != 0 {
            return Err(Error::new(
                span,
                format!(
                    "this varies along {}, which its output lacks; add that to the output's axes, or reduce over it",
                    names(extra)
                ),
            ));
        }
    }
    let reduced = if reductions + dots > 0 { body.reduced } else { 0 };
    let iterated = outputs.iter().fold(reduced, |all, axes| all | axes);
    let first_lack = outputs.iter().map(|axes| iterated & !axes).find(|&lack| lack != 0);
    let inner = if reduced != 0 { reduced } else { first_lack.unwrap_or(0) };
    for (axes, written) in outputs.iter().zip(&kernel.outputs) {
        let (lack, span) = (iterated & !axes, written.choices[0].name.span());
        if dots > 0 && axes & reduced != 0 {
            return Err(Error::new(
                span,
                format!("`dot` consumes {}, so no output can have it", names(reduced)),
            ));
        }
        if lack != 0 && lack != inner {
            return Err(Error::new(
                span,
                format!(
                    "this output lacks {}, but an output has either every axis or all but {}",
                    names(lack),
                    names(inner)
                ),
            ));
        }
    }
    Ok((iterated, inner))
}
