//! Padding and cropping.

use super::op::dimensions;
use super::{Entry, Op, op};
use crate::error::Result;
use crate::ir::{Graph, Id, Length, Role, Spec, axis_names};

pub(super) const OPS: &[Entry] = &[
    op("Pad", "mode=constant|edge|reflect|wrap pads value=0", pad),
    op("CenterCropPad", "axes", center),
];

/// What goes before and after each dimension. A negative amount crops.
pub(super) type Pads = Vec<[Length; 2]>;

fn pad(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let x = op.input(0)?;
    let rank = graph[x].rank();
    let amounts = op.list(graph, "pads", 1)?.ok_or_else(|| error!("its `pads` are missing"))?;
    let dims = op.axes(graph, 3, rank)?.unwrap_or((0..rank).collect());
    ensure!(
        amounts.len() == 2 * dims.len(),
        "it has {} pads for {} axes",
        amounts.len(),
        dims.len()
    );
    let mut pads = vec![<[Length; 2]>::default(); rank];
    for (place, &dim) in dims.iter().enumerate() {
        pads[dim] = [amounts[place].clone(), amounts[dims.len() + place].clone()];
    }
    let mode = op.text("mode")?;
    if mode != "constant" {
        return with_elements(graph, x, pads, &mode);
    }
    let value = match op.optional(2).filter(|&value| graph[value].fixed_elements() != Some(0)) {
        Some(value) => graph.reshape(value, Vec::new())?,
        None => graph.scalar(graph[x].dtype, op.float("value")?)?,
    };
    with_constant(graph, x, pads, value)
}

/// A spec that reads `x` through pads, and for each dimension that has any, its axis and the position along that.
fn padding(graph: &Graph, x: Id, pads: &Pads) -> (Spec, Vec<(usize, String, String)>) {
    let (mut spec, inner) = (Spec::new("pad"), axis_names(pads.len()));
    let (mut outer, mut picks) = (inner.clone(), Vec::new());
    for (dim, [before, after]) in
        pads.iter().enumerate().filter(|(_, own)| !own.iter().all(|amount| amount.is(0)))
    {
        outer[dim] = format!("d{}", pads.len() + dim);
        spec = spec
            .axis(&outer[dim], &graph[x].shape[dim] + before + after)
            .number(&format!("before_{dim}"), before);
        picks.push((dim, inner[dim].clone(), format!("{} - before_{dim}", outer[dim])));
    }
    (spec.operand("x", x, &inner.join(" ")).result(graph[x].dtype, &outer.join(" ")), picks)
}

pub(super) fn with_constant(graph: &mut Graph, x: Id, pads: Pads, value: Id) -> Result<Id> {
    let (spec, picks) = padding(graph, x, &pads);
    if picks.is_empty() {
        return Ok(x);
    }
    let positions =
        Vec::from_iter(picks.iter().map(|(_, axis, at)| format!("{axis} = {at}"))).join(", ");
    let inside = Vec::from_iter(
        picks.iter().map(|(_, axis, at)| format!("{at} >= 0 && {at} < len({axis})")),
    )
    .join(" && ");
    let spec = spec.operand("value", value, "");
    match graph.lone_real(value) {
        Some(0.0) => {
            spec.role(Role::ZeroPad(pads)).build(graph, &format!("x[{positions}, else value]"))
        }
        Some(_) => spec.build(graph, &format!("x[{positions}, else value]")),
        // An `else` must be a constant.
        None => {
            let spec = spec.operand("zero", graph.scalar(graph[x].dtype, 0.0)?, "");
            spec.build(
                graph,
                &format!("if {inside} {{ x[{positions}, else zero] }} else {{ value }}"),
            )
        }
    }
}

/// Pads with elements of `x` itself. Cropping comes first, so that it is the cropped tensor that they come from.
fn with_elements(graph: &mut Graph, mut x: Id, mut pads: Pads, mode: &str) -> Result<Id> {
    for (dim, amounts) in pads.iter_mut().enumerate() {
        let [before, after] = amounts.clone().map(|amount| (amount * -1).greatest(0));
        let len = &graph[x].shape[dim] - &before - after;
        graph.require_at_least(&len, &0.into())?;
        x = graph.slice(x, dim, before, len, 1)?;
        *amounts = amounts.clone().map(|amount| amount.greatest(0));
    }
    let (spec, picks) = padding(graph, x, &pads);
    let mut positions = Vec::new();
    for (dim, axis, at) in picks {
        let (len, longest) = (graph[x].shape[dim].clone(), pads[dim][0].greatest(&pads[dim][1]));
        let last = format!("(len({axis}) - 1)");
        let position = match mode {
            "wrap" => format!("(({at}) % len({axis}) + len({axis})) % len({axis})"),
            "reflect" if len.fixed().is_some() && len.is_at_most(&longest) => {
                format!("{last} - abs({last} - abs({at}) % (2 * {last}))")
            }
            "reflect" => {
                graph.require_at_least(&len, &(longest + 1))?;
                format!("if {at} < len({axis}) {{ abs({at}) }} else {{ 2 * {last} - ({at}) }}")
            }
            _ => format!("clamp({at}, 0, {last})"),
        };
        positions.push(format!("{axis} = {position}"));
    }
    if positions.is_empty() {
        Ok(x)
    } else {
        spec.build(graph, &format!("x[{}]", positions.join(", ")))
    }
}

fn center(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let (x, sizes) = (op.input(0)?, graph.lengths(op.input(1)?)?);
    let rank = graph[x].rank();
    let dims = op.ints("axes")?.map_or(Ok((0..rank).collect()), |axes| dimensions(&axes, rank))?;
    ensure!(dims.len() == sizes.len(), "it has {} lengths for {} axes", sizes.len(), dims.len());
    let mut pads = vec![<[Length; 2]>::default(); rank];
    for (dim, size) in dims.into_iter().zip(sizes) {
        let growth = size - &graph[x].shape[dim];
        let before = growth.greatest(0).quotient(2) - (&growth * -1).greatest(0).quotient(2);
        pads[dim] = [before.clone(), growth - before];
    }
    let zero = graph.scalar(graph[x].dtype, 0.0)?;
    with_constant(graph, x, pads, zero)
}
