//! Ops that write at positions which come from data, or whose length the data decides.

use super::cast::{cast, wrapped};
use super::indexing::{coordinates, further_axes, gather, tuple_len};
use super::reduce::running;
use super::{Entry, Op, op};
use crate::dtype::Dtype;
use crate::error::Result;
use crate::ir::{Graph, Id, Length, Spec, axis_names};

pub(super) const OPS: &[Entry] = &[
    op("Scatter", "axis=0", scatter_elements),
    op("ScatterElements", "axis=0 reduction=none|add|mul|max|min", scatter_elements),
    op("ScatterND", "reduction=none|add|mul|max|min", scatter_tuples),
    op("TensorScatter", "axis=-2 mode=linear|circular", update_cache),
    op("NonZero", "", non_zero),
    op("Compress", "axis", compress),
];

/// The step of a scatter.
fn update(op: &Op<'_>, dtype: Dtype) -> Result<String> {
    Ok(match if op.has("reduction") { op.text("reduction")? } else { "none".into() }.as_str() {
        "none" => "|_| updates".into(),
        "add" => format!("|old| {}", wrapped(dtype, "old + updates")),
        "mul" => format!("|old| {}", wrapped(dtype, "old * updates")),
        extreme => format!("|old| {extreme}(old, updates)"),
    })
}

fn scatter_elements(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let [x, positions, updates] = op.first()?;
    let (dtype, axes) = (graph[x].dtype, axis_names(graph[x].rank()));
    ensure!(graph[positions].rank() == axes.len(), "its inputs differ in rank");
    let (dim, mut listed, mut places) = (op.axis(axes.len())?, Vec::new(), Vec::new());
    // Along any other axis an update stays in its place, so that is a batch if the lengths agree.
    let mut own = axes.clone();
    for (place, further) in further_axes(axes.len(), axes.len()).into_iter().enumerate() {
        if place == dim || graph[x].shape[place] != graph[positions].shape[place] {
            let at = if place == dim {
                format!("from_end(len({}), positions)", axes[dim])
            } else {
                further.clone()
            };
            places.push(format!("{} = {at}", axes[place]));
            listed.push(further.clone());
            own[place] = further;
        }
    }
    let spec = Spec::new("scatter")
        .operand("x", x, &axes.join(" "))
        .operand("positions", positions, &own.join(" "))
        .operand("updates", updates, &own.join(" "));
    spec.result(dtype, &axes.join(" ")).build(
        graph,
        &format!(
            "scatter([{}], [{}], x, {})",
            listed.join(", "),
            places.join(", "),
            update(op, dtype)?
        ),
    )
}

fn scatter_tuples(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let [x, mut positions, mut updates] = op.first()?;
    let (dtype, axes) = (graph[x].dtype, axis_names(graph[x].rank()));
    let (picked, rest) = axes.split_at(tuple_len(graph, positions, axes.len())?);
    if graph[positions].rank() == 1 {
        (positions, updates) = (graph.unsqueeze(positions, &[0])?, graph.unsqueeze(updates, &[0])?);
    }
    let listed = further_axes(axes.len(), graph[positions].rank() - 1);
    let spec = Spec::new("scatter").operand("x", x, &axes.join(" ")).operand(
        "positions",
        positions,
        &format!("{} u", listed.join(" ")),
    );
    let spec = spec
        .operand("updates", updates, &[&listed, rest].concat().join(" "))
        .result(dtype, &axes.join(" "));
    spec.build(
        graph,
        &format!(
            "scatter([{}], [{}], x, {})",
            listed.join(", "),
            coordinates(picked),
            update(op, dtype)?
        ),
    )
}

fn update_cache(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let [cache, updates] = op.first()?;
    let mut axes = axis_names(graph[cache].rank());
    let dim = op.axis(axes.len())?;
    ensure!(dim > 0, "its `axis` cannot be that of the batch");
    let spec = match op.optional(2) {
        Some(starts) => Spec::new("scatter").operand("positions", starts, "d0"),
        None => Spec::new("scatter").number("positions", 0),
    };
    axes[dim] = "t".into();
    let spec = spec.operand("updates", updates, &axes.join(" "));
    axes[dim] = "j".into();
    let place =
        if op.text("mode")? == "circular" { "(positions + t) % len(j)" } else { "positions + t" };
    let spec =
        spec.operand("cache", cache, &axes.join(" ")).result(graph[cache].dtype, &axes.join(" "));
    spec.build(graph, &format!("scatter(t, j = {place}, cache, |_| updates)"))
}

/// The row-major positions of the elements that are not zero. A run reads their number between two stages.
fn places_of_non_zeros(graph: &mut Graph, x: Id) -> Result<Id> {
    let flat = graph.reshape(x, vec![Length::product(&graph[x].shape)])?;
    let is_set = cast(graph, flat, Dtype::Bool)?;
    let ones = cast(graph, is_set, Dtype::I64)?;
    let count = Spec::new("count")
        .operand("x", is_set, "i")
        .result(Dtype::I64, "")
        .build(graph, "sum_over(i, x) as i64")?;
    let (count, counts) =
        (graph.lengths(count)?.remove(0), running(graph, ones, 0, "0", "total + x")?);
    let spec = Spec::new("non_zero")
        .operand("is_set", is_set, "i")
        .operand("counts", counts, "i")
        .axis("j", count);
    spec.result(Dtype::I64, "j").build(graph, "scatter(only(i, is_set), j = counts - 1, 0, |_| i)")
}

fn non_zero(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let x = op.input(0)?;
    ensure!(graph[x].rank() > 0, "an input with no axes is not supported");
    let (shape, places) = (graph[x].shape.clone(), places_of_non_zeros(graph, x)?);
    let (strides, lens): (Vec<_>, Vec<_>) = (0..shape.len())
        .map(|dim| (Length::product(&shape[dim + 1..]), shape[dim].clone()))
        .unzip();
    let spec = Spec::new("coordinates").operand("place", places, "j").operand(
        "stride",
        graph.length_list(&strides)?,
        "u",
    );
    spec.operand("size", graph.length_list(&lens)?, "u")
        .result(Dtype::I64, "u j")
        .build(graph, "floor(place / stride) % size")
}

fn compress(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let [mut x, condition] = op.first()?;
    if !op.has("axis") {
        x = graph.reshape(x, vec![Length::product(&graph[x].shape)])?;
    }
    let (dim, places) = (
        if op.has("axis") { op.axis(graph[x].rank())? } else { 0 },
        places_of_non_zeros(graph, condition)?,
    );
    gather(graph, x, places, dim)
}
