//! Checks that the results fit the outputs' axes, and that the body fits the runtime's limits.

use super::at_most;
use super::lower::Target;
use super::signature::Signature;
use super::suggest::quoted;
use crate::ir::{AxisId, AxisSet, Body, Op};
use crate::limits;
use crate::syntax::Kernel;
use proc_macro2::Span;
use syn::{Error, Result};

/// Refuses more reductions or `dot`s than a kernel may have.
pub(super) fn check_reductions(body: &Body, span: Span) -> Result<()> {
    let count = |is: fn(&Op) -> bool| body.ops().filter(|(_, op)| is(op)).count();
    at_most(count(|op| matches!(op, Op::Reduce(..))), limits::MAX_REDUCTIONS, "reductions", span)?;
    at_most(count(|op| matches!(op, Op::Dot(..))), limits::MAX_DOTS, "`dot`s", span)
}

/// Refuses more streams than the tile functions of one program may have.
pub(super) fn check_reads(signature: &Signature, body: &Body, span: Span) -> Result<()> {
    let elementwise = body.needed_by(&body.results, |id| matches!(body.op(id), Op::Dot(..)));
    let reads =
        elementwise.iter().filter(|&&id| matches!(body.op(id), Op::Load(..) | Op::Index(_)));
    let outputs = signature.operands.len() - signature.inputs;
    at_most(reads.count() + outputs, limits::MAX_OPERANDS, "operands, picks and indices", span)
}

/// Refuses a result that varies along an axis that its output lacks.
pub(super) fn check_results(
    kernel: &Kernel,
    signature: &Signature,
    body: &Body,
    targets: &[Target],
) -> Result<()> {
    let names = |axes| quoted(signature.axis_names(axes));
    for (&result, &Target { operand, span, .. }) in body.results.iter().zip(targets) {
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
    Ok(())
}

/// The axes that every output has, and the others that some output has. One program can write the
/// outputs only if each has all of those others or none.
pub(super) fn of_outputs(signature: &Signature, body: &Body) -> Option<(AxisSet, AxisSet)> {
    let outputs: Vec<_> =
        signature.operands[signature.inputs..].iter().map(|output| output.axis_set()).collect();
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
    let suits = outputs.iter().all(|&axes| axes == iterated || iterated - axes == inner);
    suits.then_some((iterated - inner, inner))
}
