//! Softmax and the norms. Each is several nodes, which fusion joins again with whatever is around them.

use super::op::dimensions;
use super::reduce::{first_extreme, norm, reduced};
use super::{Entry, Op, op, several};
use crate::dtype::Dtype;
use crate::error::Result;
use crate::ir::{Graph, Id, Length, Spec, axis_names};

pub(super) const OPS: &[Entry] = &[
    op("Softmax", "axis", |graph, op| along_axis(graph, op, softmax)),
    op("LogSoftmax", "axis", |graph, op| along_axis(graph, op, log_softmax)),
    op("Hardmax", "axis", |graph, op| along_axis(graph, op, hardmax)),
    op("BatchNormalization", "epsilon=1e-5 momentum? training_mode=0| spatial=1|", batch_norm),
    several("LayerNormalization", "axis=-1 epsilon=1e-5 stash_type=1", layer_norm),
    op("RMSNormalization", "axis=-1 epsilon=1e-5 stash_type?", rms_norm),
    op("InstanceNormalization", "epsilon=1e-5", instance_norm),
    op("GroupNormalization", "num_groups epsilon=1e-5 stash_type?", group_norm),
    op("MeanVarianceNormalization", "axes epsilon=1e-9", mean_variance_norm),
    op("LpNormalization", "axis=-1 p=2|1", lp_norm),
    op("LRN", "size alpha=0.0001 beta=0.75 bias=1", local_response_norm),
];

/// Before opset 13 the op runs over all the axes from `axis` on.
fn along_axis(
    graph: &mut Graph,
    op: &Op<'_>,
    lower: fn(&mut Graph, Id, usize) -> Result<Id>,
) -> Result<Id> {
    let x = op.input(0)?;
    let (shape, default) = (graph[x].shape.clone(), if op.opset < 13 { 1 } else { -1 });
    let dim =
        super::op::dimension(if op.has("axis") { op.int("axis")? } else { default }, shape.len())?;
    if op.opset >= 13 {
        return lower(graph, x, dim);
    }
    let rows = graph.reshape(x, [&shape[..dim], &[Length::product(&shape[dim..])]].concat())?;
    let y = lower(graph, rows, dim)?;
    graph.reshape(y, shape)
}

fn statistic(
    graph: &mut Graph,
    label: &'static str,
    formula: &str,
    x: Id,
    dims: &[usize],
) -> Result<Id> {
    reduced(graph, label, graph[x].dtype, formula, x, dims)
}

pub(super) fn softmax(graph: &mut Graph, x: Id, dim: usize) -> Result<Id> {
    let peak = statistic(graph, "peak", "max_over(AXES, x)", x, &[dim])?;
    let weight = graph.arithmetic("weight", "exp(a - b)", x, peak)?;
    let total = statistic(graph, "total", "sum_over(AXES, x)", weight, &[dim])?;
    graph.arithmetic("softmax", "a * (1 / b)", weight, total)
}

pub(super) fn log_softmax(graph: &mut Graph, x: Id, dim: usize) -> Result<Id> {
    let peak = statistic(graph, "peak", "max_over(AXES, x)", x, &[dim])?;
    let shifted = graph.arithmetic("subtract", "a - b", x, peak)?;
    let total = statistic(graph, "total", "log(sum_over(AXES, exp(x)))", shifted, &[dim])?;
    graph.arithmetic("log_softmax", "a - b", shifted, total)
}

fn hardmax(graph: &mut Graph, x: Id, dim: usize) -> Result<Id> {
    let found = first_extreme(graph, "argmax_over", x, dim, false)?;
    let mut axes = axis_names(graph[x].rank());
    let (dims, axis) = (axes.join(" "), std::mem::replace(&mut axes[dim], "1".into()));
    let spec = Spec::new("one_hot")
        .operand("found", found, &axes.join(" "))
        .axis(&axis, &graph[x].shape[dim]);
    spec.result(graph[x].dtype, &dims)
        .build(graph, &format!("if found == {axis} {{ 1 }} else {{ 0 }}"))
}

/// A vector as something that broadcasts along the channels of an image of this rank.
pub(super) fn per_channel(graph: &mut Graph, vector: Id, rank: usize) -> Result<Id> {
    ensure!(
        rank >= 2 && graph[vector].rank() == 1,
        "it takes channels on axis 1, and a vector for them"
    );
    graph.unsqueeze(vector, &Vec::from_iter(1..rank - 1))
}

fn scaled_and_shifted(graph: &mut Graph, x: Id, scale: Id, bias: Id) -> Result<Id> {
    let rank = graph[x].rank();
    let (scale, bias) = (per_channel(graph, scale, rank)?, per_channel(graph, bias, rank)?);
    let scaled = graph.arithmetic("multiply", "a * b", x, scale)?;
    graph.arithmetic("add", "a + b", scaled, bias)
}

fn batch_norm(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let [x, scale, bias, mean, variance] = op.first()?;
    let epsilon = graph.scalar(Dtype::F32, op.float("epsilon")?)?;
    let dtype = graph[x].dtype.at_least_f32();
    let operands = [("scale", scale), ("variance", variance), ("epsilon", epsilon)];
    let factor = graph.map("factor", dtype, "scale / sqrt(variance + epsilon)", &operands)?;
    let shift = graph.map(
        "shift",
        dtype,
        "bias - mean * factor",
        &[("bias", bias), ("mean", mean), ("factor", factor)],
    )?;
    scaled_and_shifted(graph, x, factor, shift)
}

/// `x` over its root mean square along some dimensions, and the factor that it was multiplied by.
fn with_unit_squares(graph: &mut Graph, x: Id, dims: &[usize], epsilon: f64) -> Result<[Id; 2]> {
    // The squares of `f16` overflow it.
    let dtype = graph[x].dtype.at_least_f32();
    let (variance, epsilon) = (
        reduced(graph, "variance", dtype, "mean_over(AXES, x * x)", x, dims)?,
        graph.scalar(Dtype::F32, epsilon)?,
    );
    let factor = graph.map(
        "factor",
        dtype,
        "1 / sqrt(variance + epsilon)",
        &[("variance", variance), ("epsilon", epsilon)],
    )?;
    Ok([graph.arithmetic("normalize", "a * b", x, factor)?, factor])
}

/// `x` with mean 0 and variance 1 along some dimensions, its mean, and the reciprocal of its deviation.
fn standardized(graph: &mut Graph, x: Id, dims: &[usize], epsilon: f64) -> Result<[Id; 3]> {
    let mean = statistic(graph, "mean", "mean_over(AXES, x)", x, dims)?;
    let centered = graph.arithmetic("subtract", "a - b", x, mean)?;
    let [y, factor] = with_unit_squares(graph, centered, dims, epsilon)?;
    Ok([y, mean, factor])
}

fn layer_norm(graph: &mut Graph, op: &Op<'_>) -> Result<Vec<Id>> {
    let [x, scale] = op.first()?;
    let rank = graph[x].rank();
    let [y, mean, factor] =
        standardized(graph, x, &Vec::from_iter(op.axis(rank)?..rank), op.float("epsilon")?)?;
    let scaled = graph.arithmetic("multiply", "a * b", y, scale)?;
    let y =
        op.optional(2).map_or(Ok(scaled), |bias| graph.arithmetic("add", "a + b", scaled, bias))?;
    let stash = Dtype::of_onnx(op.int("stash_type")?)?;
    Ok(vec![y, super::cast::cast(graph, mean, stash)?, super::cast::cast(graph, factor, stash)?])
}

fn rms_norm(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let [x, scale] = op.first()?;
    let rank = graph[x].rank();
    let [y, _] =
        with_unit_squares(graph, x, &Vec::from_iter(op.axis(rank)?..rank), op.float("epsilon")?)?;
    graph.map("multiply", graph[scale].dtype, "a * b", &[("a", y), ("b", scale)])
}

fn instance_norm(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let [x, scale, bias] = op.first()?;
    let [y, ..] =
        standardized(graph, x, &Vec::from_iter(2..graph[x].rank()), op.float("epsilon")?)?;
    scaled_and_shifted(graph, y, scale, bias)
}

fn group_norm(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let [x, scale, bias] = op.first()?;
    let (shape, groups) = (graph[x].shape.clone(), op.count("num_groups", 1)?);
    ensure!(shape.len() >= 2, "its input has no channels");
    let split =
        [&[shape[0].clone(), groups.into(), shape[1].quotient(groups)], &shape[2..]].concat();
    let grouped = graph.reshape(x, split)?;
    let [y, ..] =
        standardized(graph, grouped, &Vec::from_iter(2..=shape.len()), op.float("epsilon")?)?;
    // Opset 18 has a scale for each group, and opset 21 one for each channel.
    if op.opset < 21 {
        let y = scaled_and_shifted(graph, y, scale, bias)?;
        return graph.reshape(y, shape);
    }
    let y = graph.reshape(y, shape)?;
    scaled_and_shifted(graph, y, scale, bias)
}

fn mean_variance_norm(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let x = op.input(0)?;
    let dims = dimensions(&op.ints("axes")?.unwrap_or(vec![0, 2, 3]), graph[x].rank())?;
    let mean = statistic(graph, "mean", "mean_over(AXES, x)", x, &dims)?;
    let centered = graph.arithmetic("subtract", "a - b", x, mean)?;
    let deviation = statistic(graph, "deviation", "sqrt(mean_over(AXES, x * x))", centered, &dims)?;
    let epsilon = graph.scalar(Dtype::F32, op.float("epsilon")?)?;
    graph.map(
        "normalize",
        graph[x].dtype,
        "a / (b + epsilon)",
        &[("a", centered), ("b", deviation), ("epsilon", epsilon)],
    )
}

fn lp_norm(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let x = op.input(0)?;
    let length = statistic(
        graph,
        "norm",
        &norm(op.count("p", 1)?, "AXES", "x"),
        x,
        &[op.axis(graph[x].rank())?],
    )?;
    graph.arithmetic("normalize", "if b == 0 { 0 } else { a / b }", x, length)
}

fn local_response_norm(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let (x, size) = (op.input(0)?, op.count("size", 1)?);
    ensure!(graph[x].rank() >= 2, "its input has no channels");
    let spec = Spec::new("sum")
        .operand("x", x, "n c ..")
        .axis("o", &graph[x].shape[1])
        .axis("r", size)
        .number("before", (size - 1) / 2);
    let squares = spec
        .result(graph[x].dtype, "n o ..")
        .build(graph, "mean_over(r, (x * x)[c = o + r - before, else 0])")?;
    let mut operands = vec![("x", x), ("squares", squares)];
    for name in ["alpha", "beta", "bias"] {
        operands.push((name, graph.scalar(Dtype::F32, op.float(name)?)?));
    }
    graph.map("normalize", graph[x].dtype, "x * pow(bias + alpha * squares, -beta)", &operands)
}
