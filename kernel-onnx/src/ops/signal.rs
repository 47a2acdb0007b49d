//! Windows and Fourier transforms. A transform is a product with a matrix, which takes time n^2 for n samples.

use super::cast::cast;
use super::op::dimension;
use super::{Entry, Op, op};
use crate::dtype::Dtype;
use crate::error::Result;
use crate::ir::{Graph, Id, Length, Role, Spec, axis_names};

pub(super) const OPS: &[Entry] = &[
    op("HannWindow", "periodic=1 output_datatype=1", |graph, op| {
        cosine_window(graph, op, [0.5, 0.5, 0.0])
    }),
    op("BlackmanWindow", "periodic=1 output_datatype=1", |graph, op| {
        cosine_window(graph, op, [0.42, 0.5, 0.08])
    }),
    op("HammingWindow", "periodic=1 output_datatype=1 alpha=0.54 beta=0.46", |graph, op| {
        let [alpha, beta] = if op.opset < 29 {
            [25.0 / 46.0, 21.0 / 46.0]
        } else {
            [op.float("alpha")?, op.float("beta")?]
        };
        cosine_window(graph, op, [alpha, beta, 0.0])
    }),
    op("DFT", "axis=1 inverse=0 onesided=0", transform),
    op("STFT", "onesided=1", short_time_transform),
];

fn one_length(graph: &mut Graph, id: Id) -> Result<Length> {
    graph.lengths(id)?.pop().ok_or_else(|| error!("a length is an empty list"))
}

/// A spec with a whole turn as an `f64`, so that its angles are computed in those.
fn with_turn(graph: &mut Graph, label: &'static str) -> Result<Spec> {
    Ok(Spec::new(label)
        .operand("turn", graph.scalar(Dtype::F64, std::f64::consts::TAU)?, "")
        .role(Role::Stored))
}

fn cosine_window(graph: &mut Graph, op: &Op<'_>, coefficients: [f64; 3]) -> Result<Id> {
    let size = one_length(graph, op.input(0)?)?;
    let mut spec = with_turn(graph, "window")?
        .number("period", &size - i64::from(!op.flag("periodic")?))
        .axis("i", size);
    for (name, coefficient) in ["mean", "first", "second"].into_iter().zip(coefficients) {
        spec = spec.operand(name, graph.scalar(Dtype::F64, coefficient)?, "");
    }
    let formula = "mean - first * cos(turn * i / period) + second * cos(2 * turn * i / period)";
    spec.result(Dtype::of_onnx(op.int("output_datatype")?)?, "i").build(graph, formula)
}

/// What part `v` of sample `t` adds to part `u` of frequency `f`, as `[f, u, t, v]`. The parts are the real and the
/// imaginary one.
fn basis(
    graph: &mut Graph,
    dtype: Dtype,
    period: &Length,
    [frequencies, samples, parts]: [&Length; 3],
    is_inverse: bool,
) -> Result<Id> {
    ensure!(parts.is(1) || parts.is(2), "the last axis of its input must have a length of 1 or 2");
    let spec = with_turn(graph, "fourier_basis")?
        .axis("f", frequencies)
        .axis("u", 2)
        .axis("t", samples)
        .axis("v", parts)
        .number("period", period);
    // Each part is a cosine, a quarter of a turn apart. Whole quarters keep its zeros exact.
    let quarters = format!(
        "(4 * (f * t % period) + period * (4 {} (u - v))) % (4 * period)",
        if is_inverse { "-" } else { "+" }
    );
    let cosine = "(if quarters == period || quarters == 3 * period { 0 } else { cos(turn * quarters / (4 * period)) })";
    let formula = format!(
        "{{ let quarters = {quarters}; {cosine}{} }}",
        if is_inverse { " / period" } else { "" }
    );
    spec.result(dtype, "f u t v").build(graph, &formula)
}

fn transform(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let (x, is_inverse) = (op.input(0)?, op.flag("inverse")?);
    let (dtype, shape) = (graph[x].dtype, graph[x].shape.clone());
    ensure!(!(is_inverse && op.flag("onesided")?), "a one-sided inverse is not supported");
    let axis = match op.optional(2) {
        Some(axis) => {
            graph.lone_real(axis).ok_or_else(|| error!("its `axis` must be one constant"))? as i64
        }
        None if op.opset < 20 => op.int("axis")?,
        None => -2,
    };
    let dim = dimension(axis, shape.len())?;
    ensure!(dim + 1 < shape.len(), "its `axis` cannot be the last");
    let period = op.optional(1).map_or(Ok(shape[dim].clone()), |len| one_length(graph, len))?;
    let (samples, frequencies) = (
        shape[dim].least(&period),
        if op.flag("onesided")? { period.quotient(2) + 1 } else { period.clone() },
    );
    let x = graph.slice(x, dim, 0.into(), samples.clone(), 1)?;
    let weights = basis(
        graph,
        dtype,
        &period,
        [&frequencies, &samples, &shape[shape.len() - 1]],
        is_inverse,
    )?;
    let dims = |along: &str, last: &str| {
        let mut axes = axis_names(shape.len() - 1);
        axes[dim] = along.into();
        format!("{} {last}", axes.join(" "))
    };
    let spec = Spec::new("fourier")
        .operand("x", x, &dims("t", "v"))
        .operand("weights", weights, "f u t v");
    spec.result(dtype, &dims("f", "u"))
        .build(graph, &super::product::sum_of_products(dtype, "[t, v]", "x"))
}

fn short_time_transform(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let [mut x, step] = op.first()?;
    if graph[x].rank() == 2 {
        x = graph.unsqueeze(x, &[2])?;
    }
    let (dtype, [_, samples, parts]) = (graph[x].dtype, &graph[x].shape.clone()[..]) else {
        bail!("its signal must have rank 3")
    };
    let of_window = op.optional(2).and_then(|window| graph[window].shape.first().cloned());
    let period = op
        .optional(3)
        .map_or(Ok(of_window.unwrap_or(samples.clone())), |len| one_length(graph, len))?;
    let (step, frequencies) = (
        one_length(graph, step)?,
        if op.flag("onesided")? { period.quotient(2) + 1 } else { period.clone() },
    );
    graph.require_at_least(&step, &1.into())?;
    graph.require_at_least(samples, &period)?;
    let mut weights = basis(graph, dtype, &period, [&frequencies, &period, parts], false)?;
    if let Some(window) = op.optional(2) {
        let window = graph.unsqueeze(window, &[1]).and_then(|window| cast(graph, window, dtype))?;
        weights = graph.arithmetic("multiply", "a * b", weights, window)?;
    }
    let spec = Spec::new("fourier")
        .operand("x", x, "b w v")
        .operand("weights", weights, "f u t v")
        .axis("j", (samples - period).quotient(&step) + 1);
    spec.number("step", step)
        .result(dtype, "b j f u")
        .innermost("u")
        .build(graph, &super::product::sum_of_products(dtype, "[t, v]", "x[w = j * step + t]"))
}
