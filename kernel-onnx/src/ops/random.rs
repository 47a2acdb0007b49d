//! Random numbers. Each is a hash of the session's seed, the number of the run, the node and the position, so they
//! are the same on every CPU and for any number of threads.

use super::{Entry, Op, op};
use crate::dtype::Dtype;
use crate::error::Result;
use crate::ir::{Graph, Id, Kind, Length, Role, Spec};

pub(super) const OPS: &[Entry] = &[
    op("RandomUniform", "shape dtype=1 seed low=0 high=1", uniform),
    op("RandomUniformLike", "dtype seed low=0 high=1", uniform),
    op("RandomNormal", "shape dtype=1 seed mean=0 scale=1", normal),
    op("RandomNormalLike", "dtype seed mean=0 scale=1", normal),
    op("Bernoulli", "dtype seed", |graph, op| {
        let (dtype, drawn) = (dtype(graph, op)?, fractions(graph, op)?);
        graph.map(
            "draw",
            dtype,
            &format!("(drawn < chance) as {dtype}"),
            &[("drawn", drawn), ("chance", op.input(0)?)],
        )
    }),
];

fn dtype(graph: &Graph, op: &Op<'_>) -> Result<Dtype> {
    op.optional(0)
        .filter(|_| !op.has("dtype"))
        .map_or_else(|| Dtype::of_onnx(op.int("dtype")?), |like| Ok(graph[like].dtype))
}

/// Numbers that are evenly spread between 0 and 1, and are neither.
fn fractions(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let shape: Vec<Length> = match op.optional(0) {
        Some(like) => graph[like].shape.clone(),
        None => op
            .ints("shape")?
            .ok_or_else(|| error!("its `shape` is missing"))?
            .into_iter()
            .map(Length::from)
            .collect(),
    };
    let seed = if op.has("seed") { (op.float("seed")? as f32).to_bits() } else { 0 };
    let (stream, state) = (
        (seed as usize ^ graph.len()) & i32::MAX as usize,
        graph.add(Dtype::U32, vec![2.into()], Kind::RandomState)?,
    );
    let spec = Spec::new("random")
        .operand("state", state, "u")
        .number("stream", stream)
        .axis("i", Length::product(&shape))
        .role(Role::Stored);
    // The top 23 bits and a half make an exact `f32`.
    let formula = "{ let key = mix(mix(mix(state[u = 0]) ^ state[u = 1]) ^ stream); ((mix(mix(i & 0xffffffff) ^ key) >> 9) as f32 + 0.5) / 8388608 }";
    let flat = spec.result(Dtype::F32, "i").build(graph, formula)?;
    graph.reshape(flat, shape)
}

fn scaled(
    graph: &mut Graph,
    op: &Op<'_>,
    formula: &str,
    mut operands: Vec<(&str, Id)>,
    attributes: [&'static str; 2],
) -> Result<Id> {
    for name in attributes {
        operands.push((name, graph.scalar(Dtype::F32, op.float(name)?)?));
    }
    graph.map("draw", dtype(graph, op)?, formula, &operands)
}

fn uniform(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let drawn = fractions(graph, op)?;
    scaled(graph, op, "low + (high - low) * drawn", vec![("drawn", drawn)], ["low", "high"])
}

/// By the transform of Box and Muller.
fn normal(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let drawn = vec![("radius", fractions(graph, op)?), ("angle", fractions(graph, op)?)];
    scaled(
        graph,
        op,
        "mean + scale * sqrt(-2 * log(radius)) * cos(6.283185307179586 * angle)",
        drawn,
        ["mean", "scale"],
    )
}
