//! Reductions, running sums and selections.

use super::cast::wrapped;
use super::op::dimension;
use super::{Entry, Op, op, several};
use crate::dtype::Dtype;
use crate::error::Result;
use crate::ir::{Graph, Id, Length, Spec, axis_names};

const REDUCE: &str = "axes keepdims=1 noop_with_empty_axes=0";
const FIND: &str = "axis=0 keepdims=1 select_last_index=0";
const RUNNING: &str = "exclusive=0 reverse=0";

pub(super) const OPS: &[Entry] = &[
    op("ReduceSum", REDUCE, |graph, op| reduce(graph, op, "sum", "sum_over(AXES, x)")),
    op("ReduceMean", REDUCE, |graph, op| reduce(graph, op, "mean", "mean_over(AXES, x)")),
    op("ReduceMax", REDUCE, |graph, op| reduce(graph, op, "greatest", "max_over(AXES, x)")),
    op("ReduceMin", REDUCE, |graph, op| reduce(graph, op, "least", "min_over(AXES, x)")),
    op("ReduceL1", REDUCE, |graph, op| reduce(graph, op, "norm", "sum_over(AXES, abs(x))")),
    op("ReduceL2", REDUCE, |graph, op| reduce(graph, op, "norm", "sqrt(sum_over(AXES, x * x))")),
    op("ReduceSumSquare", REDUCE, |graph, op| reduce(graph, op, "sum", "sum_over(AXES, x * x)")),
    op("ReduceLogSum", REDUCE, |graph, op| reduce(graph, op, "log_sum", "log(sum_over(AXES, x))")),
    op("ReduceLogSumExp", REDUCE, |graph, op| {
        let shift = "(if abs(max_over(AXES, x)) < INF { max_over(AXES, x) } else { 0 })";
        reduce(graph, op, "log_sum", &format!("log(sum_over(AXES, exp(x - {shift}))) + {shift}"))
    }),
    op("ReduceProd", REDUCE, product),
    op("GlobalAveragePool", "", |graph, op| over_image(graph, op, "mean", "mean_over(AXES, x)")),
    op("GlobalMaxPool", "", |graph, op| over_image(graph, op, "greatest", "max_over(AXES, x)")),
    op("GlobalLpPool", "p=2", |graph, op| {
        over_image(graph, op, "norm", &norm(op.count("p", 1)?, "AXES", "x"))
    }),
    op("ArgMax", FIND, |graph, op| find(graph, op, "argmax_over")),
    op("ArgMin", FIND, |graph, op| find(graph, op, "argmin_over")),
    op("CumSum", RUNNING, |graph, op| running_along_input(graph, op, "0", "total + x")),
    op("CumProd", RUNNING, |graph, op| running_along_input(graph, op, "1", "total * x")),
    op("LogCumSumExp", "axis=0", |graph, op| {
        let step = "if total == x { x + 0.6931471805599453 } else { max(total, x) + log1p(exp(-abs(total - x))) }";
        running(graph, op.input(0)?, op.axis(graph[op.input(0)?].rank())?, "-INF", step)
    }),
    several("TopK", "axis=-1 k largest=1 sorted?", top),
];

/// The p-norm of a term.
pub(super) fn norm(p: usize, axes: &str, term: &str) -> String {
    match p {
        1 => format!("sum_over({axes}, abs({term}))"),
        2 => format!("sqrt(sum_over({axes}, {term} * {term}))"),
        _ => format!("pow(sum_over({axes}, pow(abs({term}), {p})), 1 / {p})"),
    }
}

/// A formula in which `AXES` stands for these dimensions of `x`. They stay in the result, with a length of 1.
pub(super) fn reduced(
    graph: &mut Graph,
    label: &'static str,
    dtype: Dtype,
    formula: &str,
    x: Id,
    dims: &[usize],
) -> Result<Id> {
    let axes = axis_names(graph[x].rank());
    let result: Vec<_> =
        (0..axes.len()).map(|dim| if dims.contains(&dim) { "1" } else { &axes[dim] }).collect();
    // The order of a sum is free, and that of memory is the fastest.
    let listed: Vec<_> = graph[x]
        .order
        .iter()
        .filter(|dim| dims.contains(dim))
        .map(|&dim| axes[dim].as_str())
        .collect();
    // `factor_axes` drops an axis of length 1, and with it a reduction that has no other.
    let formula =
        formula.replace("AXES", &format!("[{}]", [&listed[..], &["one"]].concat().join(", ")));
    Spec::new(label)
        .operand("x", x, &axes.join(" "))
        .axis("one", 1)
        .result(dtype, &result.join(" "))
        .build(graph, &formula)
}

fn reduced_dims(graph: &Graph, op: &Op<'_>) -> Result<Vec<usize>> {
    let rank = graph[op.input(0)?].rank();
    let listed = op.axes(graph, 1, rank)?.unwrap_or_default();
    Ok(if listed.is_empty() && !op.flag("noop_with_empty_axes")? {
        (0..rank).collect()
    } else {
        listed
    })
}

fn unless_kept(graph: &mut Graph, op: &Op<'_>, y: Id, dims: &[usize]) -> Result<Id> {
    if op.flag("keepdims")? { Ok(y) } else { graph.squeeze(y, dims) }
}

fn reduce(graph: &mut Graph, op: &Op<'_>, label: &'static str, formula: &str) -> Result<Id> {
    let (x, dims) = (op.input(0)?, reduced_dims(graph, op)?);
    let (dtype, is_empty) = (graph[x].dtype, dims.iter().any(|&dim| graph[x].shape[dim].is(0)));
    let mut formula = formula.to_string();
    if is_empty {
        // ONNX's extremes of nothing are infinite, where ours are an error.
        formula = formula
            .replace("max_over(AXES, x)", "(sum_over(AXES, x) - INF)")
            .replace("min_over(AXES, x)", "(sum_over(AXES, x) + INF)");
    }
    formula = match (dtype, label) {
        (Dtype::Bool, _) => format!("{formula} > 0"),
        (_, "sum") => wrapped(dtype, &formula),
        _ if dtype.is_integer() => format!("({formula}) as {dtype}"),
        _ => formula,
    };
    let y = reduced(graph, label, dtype, &formula, x, &dims)?;
    unless_kept(graph, op, y, &dims)
}

/// The most elements that are multiplied one by one, as those of a shape are, so that the product folds.
const MOST_UNROLLED_FACTORS: usize = 8;

fn product(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let (mut y, dims) = (op.input(0)?, reduced_dims(graph, op)?);
    let dtype = graph[y].dtype;
    for &dim in &dims {
        let mut shape = graph[y].shape.clone();
        let len = std::mem::replace(&mut shape[dim], 1.into());
        y = if let Some(len) = len.fixed().filter(|&len| len <= MOST_UNROLLED_FACTORS) {
            let one = graph.scalar(dtype, 1.0)?;
            (0..len).try_fold(graph.expand(one, &shape)?, |product, place| {
                let factor = graph.slice(y, dim, place.into(), 1.into(), 1)?;
                graph.arithmetic("multiply", &wrapped(dtype, "a * b"), product, factor)
            })?
        } else {
            graph.require_at_least(&len, &1.into())?;
            let all = running(graph, y, dim, "1", "total * x")?;
            graph.slice(all, dim, len - 1, 1.into(), 1)?
        };
    }
    unless_kept(graph, op, y, &dims)
}

fn over_image(graph: &mut Graph, op: &Op<'_>, label: &'static str, formula: &str) -> Result<Id> {
    let x = op.input(0)?;
    reduced(graph, label, graph[x].dtype, formula, x, &Vec::from_iter(2..graph[x].rank()))
}

fn find(graph: &mut Graph, op: &Op<'_>, function: &str) -> Result<Id> {
    let x = op.input(0)?;
    let dim = op.axis(graph[x].rank())?;
    let y = first_extreme(graph, function, x, dim, op.flag("select_last_index")?)?;
    unless_kept(graph, op, y, &[dim])
}

/// The position that `argmax_over` or `argmin_over` finds along a dimension, from its start or from its end.
pub(super) fn first_extreme(
    graph: &mut Graph,
    function: &str,
    x: Id,
    dim: usize,
    from_end: bool,
) -> Result<Id> {
    let x = if from_end { reversed(graph, x, dim)? } else { x };
    let found = format!("{function}(AXES, {})", with_one_zero(graph[x].dtype));
    reduced(
        graph,
        "find",
        Dtype::I64,
        &if from_end { format!("len(AXES) - 1 - {found}") } else { found },
        x,
        &[dim],
    )
}

/// `x` as it is ranked. ONNX takes -0 and +0 as equal, where the language ranks +0 higher.
fn with_one_zero(dtype: Dtype) -> &'static str {
    if dtype.is_float() { "if x == 0 { 0 } else { x }" } else { "x" }
}

pub(super) fn reversed(graph: &mut Graph, x: Id, dim: usize) -> Result<Id> {
    let len = graph[x].shape[dim].clone();
    if len.is(1) { Ok(x) } else { graph.slice(x, dim, &len - 1, len, -1) }
}

/// A `total` along a dimension, after each element.
pub(super) fn running(graph: &mut Graph, x: Id, dim: usize, start: &str, step: &str) -> Result<Id> {
    let (dtype, mut axes) = (graph[x].dtype, axis_names(graph[x].rank()));
    axes[dim] = "t".into();
    let formula = format!("scan(t, {start}, |total| {})", wrapped(dtype, step));
    Spec::new("running")
        .operand("x", x, &axes.join(" "))
        .result(dtype, &axes.join(" "))
        .build(graph, &formula)
}

fn running_along_input(graph: &mut Graph, op: &Op<'_>, start: &str, step: &str) -> Result<Id> {
    let (mut x, is_reversed) = (op.input(0)?, op.flag("reverse")?);
    let axis =
        graph.lone_real(op.input(1)?).ok_or_else(|| error!("its `axis` must be one constant"))?;
    let dim = dimension(axis as i64, graph[x].rank())?;
    if is_reversed {
        x = reversed(graph, x, dim)?;
    }
    if op.flag("exclusive")? {
        let mut pads = vec![[Length::default(), Length::default()]; graph[x].rank()];
        pads[dim] = [1.into(), (-1).into()];
        let first = graph.scalar(graph[x].dtype, f64::from(start == "1"))?;
        x = super::pad::with_constant(graph, x, pads, first)?;
    }
    let y = running(graph, x, dim, start, step)?;
    if is_reversed { reversed(graph, y, dim) } else { Ok(y) }
}

fn top(graph: &mut Graph, op: &Op<'_>) -> Result<Vec<Id>> {
    let x = op.input(0)?;
    let count = match op.optional(1) {
        Some(count) => graph.lengths(count)?.pop().ok_or_else(|| error!("its `K` is empty"))?,
        None => op.count("k", 0)?.into(),
    };
    greatest(graph, x, op.axis(graph[x].rank())?, count, op.flag("largest")?)
}

/// The `count` greatest elements along a dimension, or else the least, in order, and their positions.
pub(super) fn greatest(
    graph: &mut Graph,
    x: Id,
    dim: usize,
    count: Length,
    is_largest: bool,
) -> Result<Vec<Id>> {
    graph.require_at_least(&graph[x].shape[dim].clone(), &count)?;
    let (dtype, mut axes) = (graph[x].dtype, axis_names(graph[x].rank()));
    axes[dim] = "v".into();
    let from = axes.join(" ");
    axes[dim] = "j".into();
    // The complement of an integer is in its range, where the negative may not be.
    let [ranked, value] = match (is_largest, dtype.is_float()) {
        (true, _) => [with_one_zero(dtype), "value"],
        (false, true) => ["if x == 0 { 0 } else { -x }", "0 - value"],
        (false, false) => ["-1 - x", "-1 - value"],
    };
    let spec = Spec::new("top")
        .operand("x", x, &from)
        .axis("j", count)
        .result(dtype, &axes.join(" "))
        .result(Dtype::I64, &axes.join(" "));
    spec.build_unfolded(
        graph,
        &format!("{{ let (value, place) = top_over(v, j, {ranked}); ({value}, place) }}"),
    )
}
