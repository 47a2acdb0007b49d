//! Ops that read at positions which come from data.

use super::{Entry, Op, op};
use crate::error::Result;
use crate::ir::{Graph, Id, Length, Spec, axis_names};

pub(super) const OPS: &[Entry] = &[
    op("Gather", "axis=0", |graph, op| {
        gather(graph, op.input(0)?, op.input(1)?, op.axis(graph[op.input(0)?].rank())?)
    }),
    op("GatherElements", "axis=0", |graph, op| {
        gather_elements(graph, op.input(0)?, op.input(1)?, op.axis(graph[op.input(0)?].rank())?)
    }),
    op("GatherND", "batch_dims=0", gather_tuples),
    op("OneHot", "axis=-1", one_hot),
    op("ReverseSequence", "batch_axis=1|0 time_axis=0|1", |graph, op| {
        let ([x, lens], is_time_first) = (op.first()?, op.int("time_axis")? == 0);
        let [from, to] = if is_time_first { ["v b ..", "t b .."] } else { ["b v ..", "b t .."] };
        let steps = graph[x].shape.get(usize::from(!is_time_first)).cloned().unwrap_or_default();
        let spec = Spec::new("reverse")
            .operand("x", x, from)
            .operand("positions", lens, "b")
            .axis("t", steps);
        spec.result(graph[x].dtype, to)
            .build(graph, "x[v = if t < positions { positions - 1 - t } else { t }]")
    }),
    op("Trilu", "upper=1", triangle),
];

/// Axes for the dimensions of positions, whose names differ from those of a tensor of this rank.
pub(super) fn further_axes(rank: usize, count: usize) -> Vec<String> {
    axis_names(rank + count).split_off(rank)
}

pub(super) fn gather(graph: &mut Graph, table: Id, positions: Id, dim: usize) -> Result<Id> {
    ensure!(graph[positions].dtype.is_integer(), "its positions are not integers");
    let (shape, len) = (graph[table].shape.clone(), graph[table].shape[dim].clone());
    // One position that is known makes a view.
    if let Some(at) = graph.lone_real(positions) {
        let at = Length::from(at as i64) + if at < 0.0 { len.clone() } else { 0.into() };
        graph.require_at_least(&at, &0.into())?;
        graph.require_at_least(&len, &(&at + 1))?;
        let row = graph.slice(table, dim, at, 1.into(), 1)?;
        return graph
            .reshape(row, [&shape[..dim], &graph[positions].shape, &shape[dim + 1..]].concat());
    }
    let (mut axes, listed) =
        (axis_names(shape.len()), further_axes(shape.len(), graph[positions].rank()).join(" "));
    axes[dim] = "v".into();
    let spec = Spec::new("gather").operand("table", table, &axes.join(" ")).operand(
        "positions",
        positions,
        &listed,
    );
    axes[dim] = listed;
    spec.result(graph[table].dtype, &axes.join(" "))
        .build(graph, "table[v = from_end(len(v), positions)]")
}

/// Cuts each dimension of `x` but one to the length that it has in `like`, which may be shorter.
fn cropped_like(graph: &mut Graph, mut x: Id, like: Id, except: usize) -> Result<Id> {
    ensure!(graph[x].rank() == graph[like].rank(), "its inputs differ in rank");
    for (dim, len) in
        graph[like].shape.clone().into_iter().enumerate().filter(|&(dim, _)| dim != except)
    {
        graph.require_at_least(&graph[x].shape[dim].clone(), &len)?;
        x = graph.slice(x, dim, 0.into(), len, 1)?;
    }
    Ok(x)
}

pub(super) fn gather_elements(
    graph: &mut Graph,
    table: Id,
    positions: Id,
    dim: usize,
) -> Result<Id> {
    let table = cropped_like(graph, table, positions, dim)?;
    let mut axes = axis_names(graph[table].rank());
    let spec = Spec::new("gather")
        .operand("positions", positions, &axes.join(" "))
        .result(graph[table].dtype, &axes.join(" "));
    axes[dim] = "v".into();
    spec.operand("table", table, &axes.join(" "))
        .build(graph, "table[v = from_end(len(v), positions)]")
}

/// The number of coordinates in each tuple of `positions`, which are along its last axis.
pub(super) fn tuple_len(graph: &Graph, positions: Id, most: usize) -> Result<usize> {
    let len = graph[positions]
        .shape
        .last()
        .and_then(Length::fixed)
        .filter(|len| (1..=most).contains(len));
    len.ok_or_else(|| {
        error!("the last axis of its positions must have a fixed length from 1 to {most}")
    })
}

/// Each of these axes at its coordinate in a tuple along the axis `u`.
pub(super) fn coordinates(axes: &[String]) -> String {
    let place = |(number, axis): (usize, &String)| {
        format!("{axis} = from_end(len({axis}), positions[u = {number}])")
    };
    axes.iter().enumerate().map(place).collect::<Vec<_>>().join(", ")
}

fn gather_tuples(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let ([table, positions], batch) = (op.first()?, op.count("batch_dims", 0)?);
    let axes = axis_names(graph[table].rank());
    ensure!(batch < axes.len().min(graph[positions].rank()), "its `batch_dims` is too large");
    let (picked, rest) = axes[batch..].split_at(tuple_len(graph, positions, axes.len() - batch)?);
    let listed = [&axes[..batch], &further_axes(axes.len(), graph[positions].rank() - batch - 1)]
        .concat()
        .join(" ");
    let spec = Spec::new("gather").operand("table", table, &axes.join(" ")).operand(
        "positions",
        positions,
        &format!("{listed} u"),
    );
    spec.result(graph[table].dtype, &format!("{listed} {}", rest.join(" ")))
        .build(graph, &format!("table[{}]", coordinates(picked)))
}

fn one_hot(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let [positions, depth, values] = op.first()?;
    let [positions, depth] = [
        super::cast::cast(graph, positions, crate::dtype::Dtype::I64)?,
        super::cast::cast(graph, depth, crate::dtype::Dtype::I64)?,
    ];
    let depth = graph.lengths(depth)?.pop().ok_or_else(|| error!("its `depth` is empty"))?;
    let mut axes = axis_names(graph[positions].rank());
    let spec = Spec::new("test").operand("positions", positions, &axes.join(" ")).axis("v", depth);
    axes.insert(op.axis(axes.len() + 1)?, "v".into());
    let is_hot = spec
        .result(crate::dtype::Dtype::Bool, &axes.join(" "))
        .build(graph, "from_end(len(v), positions) == v")?;
    let values = graph.reshape(values, vec![2.into()])?;
    let [off, on] = [
        graph.slice(values, 0, 0.into(), 1.into(), 1)?,
        graph.slice(values, 0, 1.into(), 1.into(), 1)?,
    ];
    graph.map(
        "one_hot",
        graph[values].dtype,
        "if is_hot { on } else { off }",
        &[("is_hot", is_hot), ("on", on), ("off", off)],
    )
}

fn triangle(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let x = op.input(0)?;
    let offset = match op.optional(1) {
        Some(offset) => graph.reshape(offset, Vec::new())?,
        None => graph.length_value(crate::dtype::Dtype::I64, 0.into())?,
    };
    let (dtype, comparison) = (graph[x].dtype, if op.flag("upper")? { ">=" } else { "<=" });
    let zero = graph.scalar(dtype, 0.0)?;
    let spec = Spec::new("triangle")
        .operand("x", x, ".. i j")
        .operand("offset", offset, "")
        .operand("zero", zero, "");
    spec.result(dtype, ".. i j")
        .build(graph, &format!("if j {comparison} i + offset {{ x }} else {{ zero }}"))
}
