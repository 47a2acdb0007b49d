//! Checks that the results fit the outputs' axes, and that the body fits the runtime's limits.

use super::at_most;
use super::lower::{Lowered, Target};
use super::signature::Signature;
use super::suggest::quoted;
use crate::ir::{AxisId, AxisSet, Op};
use crate::limits;
use crate::syntax::Kernel;
use syn::{Error, Result};

/// The axes that every output has, and the others that some output has.
pub(super) fn check(
    kernel: &Kernel,
    signature: &Signature,
    lowered: &Lowered,
) -> Result<(AxisSet, AxisSet)> {
    let (body, span) = (&lowered.body, kernel.name.span());
    let count = |is: fn(&Op) -> bool| body.ops().filter(|(_, op)| is(op)).count();
    let (reductions, dots) =
        (count(|op| matches!(op, Op::Reduce(..))), count(|op| matches!(op, Op::Dot(..))));
    let elementwise = body.needed_by(&body.results, |id| matches!(body.op(id), Op::Dot(..)));
    let reads =
        elementwise.iter().filter(|&&id| matches!(body.op(id), Op::Load(..) | Op::Index(_)));
    at_most(
        reads.count() + kernel.outputs.len(),
        limits::MAX_OPERANDS,
        "operands, picks and indices",
        span,
    )?;
    at_most(reductions, limits::MAX_REDUCTIONS, "reductions", span)?;
    at_most(dots, limits::MAX_DOTS, "`dot`s", span)?;

    let names = |axes| quoted(signature.axis_names(axes));
    let outputs: Vec<_> =
        signature.operands[signature.inputs..].iter().map(|output| output.axis_set()).collect();
    for (&result, &Target { operand, span, .. }) in body.results.iter().zip(&lowered.targets) {
        let axes = signature.operands[operand].axis_set();
        let extra = body.axes(result) - axes;
        let bare = kernel.inputs.iter().find(|(_, written)| written.dimensions.is_none());
        if let Some((name, _)) =
            bare.filter(|_| extra == AxisSet::of(&[AxisId::REST]) && !axes.is_empty())
        {
            return Err(Error::new(
                name.span(),
                format!(
                    "with no brackets `{name}` may have any axes, which the output lacks; name its axes, write `[]` for one number, or make it an attribute with a `;` before it"
                ),
            ));
        }
        if !extra.is_empty() {
            return Err(Error::new(
                span,
                format!(
                    "this varies along {}, which its output lacks; add that to the output's axes, or reduce over it",
                    names(extra)
                ),
            ));
        }
    }
    // Where the outputs have the axes of a reduction, each row is written while it is in cache.
    let iterated = outputs.iter().fold(AxisSet::default(), |all, &axes| all | axes);
    let computed = body.needed_by(&body.results, |_| false);
    let reduced = computed.iter().rev().filter_map(|&id| {
        if let Op::Reduce(_, list, _) = body.op(id) { Some(AxisSet::of(list)) } else { None }
    });
    let mut lacks = outputs
        .iter()
        .map(|&axes| iterated - axes)
        .chain(reduced.filter(|axes| axes.is_within(iterated)));
    let inner = lacks.find(|lack| !lack.is_empty()).unwrap_or_default();
    for (&axes, written) in outputs.iter().zip(&kernel.outputs) {
        let (lack, span) = (iterated - axes, written.choices[0].name.span());
        if !lack.is_empty() && lack != inner {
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
    Ok((iterated - inner, inner))
}
