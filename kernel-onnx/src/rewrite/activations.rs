//! Finds the activations that exporters write in several ops, for which there are cheaper formulas.

use super::{Readers, pair, with_constant};
use crate::dtype::Dtype;
use crate::error::Result;
use crate::ir::{Graph, Id};
use std::f64::consts::{FRAC_1_SQRT_2, SQRT_2};

/// Exporters round the root of 2 to `f32`, or to `f16` in a model of those.
const TOLERANCE: f64 = 2e-4;

/// `0.5 * x * (1 + erf(x / sqrt(2)))`, with its factors in any order. The helper `gelu` takes half of the
/// operations.
pub(super) fn gelu(graph: &mut Graph, readers: &Readers, id: Id) -> Result<Option<Id>> {
    let Some([a, b]) = pair(graph, id, "multiply").filter(|_| graph[id].dtype != Dtype::F64) else {
        return Ok(None);
    };
    let three = |inner: Id, other: Id| {
        let [first, second] =
            readers.sole(graph, inner, &["multiply"]).and(pair(graph, inner, "multiply"))?;
        Some([first, second, other])
    };
    let found = [three(a, b), three(b, a)].into_iter().flatten().find_map(|factors| {
        let x = factors.into_iter().find_map(|factor| argument_of_erf(graph, factor))?;
        let has_half = factors.iter().any(|&factor| graph.lone_real(factor) == Some(0.5));
        (has_half && factors.contains(&x) && graph[x].shape == graph[id].shape).then_some(x)
    });
    found.map(|x| graph.map("gelu", graph[x].dtype, "gelu(x)", &[("x", x)])).transpose()
}

/// The `x` of `1 + erf(x / sqrt(2))`.
fn argument_of_erf(graph: &Graph, id: Id) -> Option<Id> {
    let with = |id: Id, label: &str, number: f64| {
        let [x, constant] = with_constant(graph, id, label)?;
        ((graph.lone_real(constant)? - number).abs() < TOLERANCE).then_some(x)
    };
    let scaled =
        graph[with(id, "add", 1.0)?].compute().filter(|erf| erf.label == "erf")?.operands[0].source;
    with(scaled, "divide", SQRT_2).or(with(scaled, "multiply", FRAC_1_SQRT_2))
}

/// The division in a hard sigmoid or a hard swish, `clip(x + 3, 0, 6) / 6` with or without a factor `x`. A
/// multiplication takes a tenth of the time, and 6 times its factor still rounds to 1.
pub(super) fn hard_sigmoid(graph: &mut Graph, _: &Readers, id: Id) -> Result<Option<Id>> {
    let Some([x, _]) = with_constant(graph, id, "divide")
        .filter(|&[_, divisor]| graph.lone_real(divisor) == Some(6.0))
    else {
        return Ok(None);
    };
    let is_clamp = |id: &Id| graph[*id].compute().is_some_and(|compute| compute.label == "clamp");
    let is_found = is_clamp(&x)
        || pair(graph, x, "multiply").is_some_and(|factors| factors.iter().any(is_clamp));
    is_found.then(|| graph.map("multiply", graph[x].dtype, "x * (1 / 6)", &[("x", x)])).transpose()
}
