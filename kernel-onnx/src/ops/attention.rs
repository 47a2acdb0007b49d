//! Attention, and the other layers of language models. Each is made of the nodes that an exporter would write.

use super::indexing::gather;
use super::pad::{Pads, with_constant};
use super::product::matmul;
use super::reduce::reduced;
use super::{Entry, Op, op, several};
use crate::dtype::Dtype;
use crate::error::Result;
use crate::ir::{Graph, Id, Length, Spec};

pub(super) const OPS: &[Entry] = &[
    several(
        "Attention",
        "q_num_heads kv_num_heads scale softcap=0 is_causal=0 left_window_size=-1 right_window_size=-1 \
         qk_matmul_output_mode=0|1|2|3 softmax_precision?",
        attention,
    ),
    op("RotaryEmbedding", "interleaved=0 num_heads rotary_embedding_dim=0", rotary),
    several("CausalConvWithState", "activation=none|silu|swish dilation=1", causal_convolution),
    op("GroupedMatMul", "transB=0", grouped_product),
];

/// `[batch, heads, steps, size]`, from that or from `[batch, steps, heads * size]`.
fn by_heads(graph: &mut Graph, op: &Op<'_>, x: Id, attribute: &str) -> Result<Id> {
    if graph[x].rank() == 4 {
        return Ok(x);
    }
    let spec = Spec::new("view").operand("x", x, "b t h*d").axis("h", op.count(attribute, 1)?);
    spec.result(graph[x].dtype, "b h t d").build(graph, "x")
}

/// The reverse, if `like` has rank 3.
fn in_form_of(graph: &mut Graph, y: Id, like: Id) -> Result<Id> {
    if graph[like].rank() == 4 {
        Ok(y)
    } else {
        Spec::new("view")
            .operand("x", y, "b h t d")
            .result(graph[y].dtype, "b t h*d")
            .build(graph, "x")
    }
}

fn attention(graph: &mut Graph, op: &Op<'_>) -> Result<Vec<Id>> {
    let (given, mut present) = (op.input(0)?, Vec::new());
    let queries = by_heads(graph, op, given, "q_num_heads")?;
    let mut shared = Vec::new();
    for place in [1, 2] {
        let new = by_heads(graph, op, op.input(place)?, "kv_num_heads")?;
        let all = op.optional(place + 3).map_or(Ok(new), |past| graph.concat(&[past, new], 2))?;
        let spec = Spec::new("view")
            .operand("x", all, "b h t d")
            .axis("g", graph[queries].shape[1].quotient(&graph[all].shape[1]));
        shared.push(
            spec.result(graph[all].dtype, if place == 1 { "b h*g d t" } else { "b h*g t d" })
                .build(graph, "x")?,
        );
        present.push(all);
    }

    let size = graph[queries].shape[3]
        .fixed()
        .ok_or_else(|| error!("the size of its heads must be fixed"))?;
    let scale = graph.scalar(
        Dtype::F32,
        if op.has("scale") { op.float("scale")? } else { 1.0 / (size as f64).sqrt() },
    )?;
    let product = matmul(graph, queries, shared[0])?;
    let raw = graph.arithmetic("multiply", "a * b", product, scale)?;
    let limit = graph.scalar(Dtype::F32, op.float("softcap")?)?;
    let capped = if op.float("softcap")? > 0.0 {
        graph.arithmetic("tanh", "b * tanh(a / b)", raw, limit)?
    } else {
        raw
    };
    let scores = masked(graph, op, capped)?;

    // A query that sees no key gives zeros.
    let dtype = graph[scores].dtype;
    let peak = reduced(graph, "peak", dtype, "max(max_over(AXES, x), -3.4e38)", scores, &[3])?;
    let weight = graph.arithmetic("weight", "exp(a - b)", scores, peak)?;
    let total = reduced(graph, "total", dtype, "max(sum_over(AXES, x), 1e-4)", weight, &[3])?;
    let shares = graph.arithmetic("softmax", "a * (1 / b)", weight, total)?;
    let y = matmul(graph, shares, shared[1])?;
    Ok(vec![
        in_form_of(graph, y, given)?,
        present[0],
        present[1],
        [raw, capped, scores, shares][op.count("qk_matmul_output_mode", 0)?],
    ])
}

/// Scores `[batch, heads, queries, keys]` with any mask added, and -infinity where a key is hidden.
fn masked(graph: &mut Graph, op: &Op<'_>, mut scores: Id) -> Result<Id> {
    let (dtype, shape) = (graph[scores].dtype, graph[scores].shape.clone());
    let hide = |graph: &mut Graph, scores, is_seen| {
        graph.map(
            "select",
            dtype,
            "if is_seen { x } else { -INF }",
            &[("x", scores), ("is_seen", is_seen)],
        )
    };
    if let Some(mask) = op.optional(3) {
        let (is_bool, last) = (
            graph[mask].dtype == Dtype::Bool,
            graph[mask].rank().checked_sub(1).ok_or_else(|| error!("its mask has no axes"))?,
        );
        let mut pads: Pads = vec![Default::default(); last + 1];
        pads[last][1] = (&shape[3] - &graph[mask].shape[last]).greatest(0);
        let hidden =
            graph.scalar(graph[mask].dtype, if is_bool { 0.0 } else { f64::NEG_INFINITY })?;
        let mask = with_constant(graph, mask, pads, hidden)?;
        scores = if is_bool {
            hide(graph, scores, mask)?
        } else {
            graph.arithmetic("add", "a + b", scores, mask)?
        };
    }
    // The queries are the last steps of the keys that count.
    let spec = Spec::new("test").axis("b", 1).axis("i", &shape[2]).axis("j", &shape[3]);
    let (spec, position, mut conditions) = match op.optional(6) {
        Some(counts) => (
            spec.axis("b", &shape[0]).operand("count", counts, "b"),
            "i + count - len(i)",
            vec!["j < count".to_string()],
        ),
        None => (
            spec.number(
                "past",
                op.optional(4).map_or(Length::default(), |past| graph[past].shape[2].clone()),
            ),
            "i + past",
            Vec::new(),
        ),
    };
    conditions.extend(op.flag("is_causal")?.then(|| format!("j <= {position}")));
    let (left, right) = (op.int("left_window_size")?, op.int("right_window_size")?);
    conditions.extend((left >= 0).then(|| format!("j >= {position} - {left}")));
    conditions.extend((right >= 0).then(|| format!("j <= {position} + {right}")));
    if conditions.is_empty() {
        return Ok(scores);
    }
    let is_seen = spec.result(Dtype::Bool, "b 1 i j").build(graph, &conditions.join(" && "))?;
    hide(graph, scores, is_seen)
}

fn rotary(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let [given, mut cos, mut sin] = op.first()?;
    let x = by_heads(graph, op, given, "num_heads")?;
    if let Some(positions) = op.optional(3) {
        ensure!(
            graph[cos].rank() == 2 && graph[sin].rank() == 2,
            "with positions, its tables must be matrices"
        );
        (cos, sin) = (gather(graph, cos, positions, 0)?, gather(graph, sin, positions, 0)?);
    }
    let size = graph[x].shape[3].clone();
    let turned = Some(op.count("rotary_embedding_dim", 0)?)
        .filter(|&len| len > 0)
        .map_or(size.clone(), Length::from);
    graph.require_at_least(&size, &turned)?;
    let (front, rest) = (
        graph.slice(x, 3, 0.into(), turned.clone(), 1)?,
        graph.slice(x, 3, turned.clone(), size - turned, 1)?,
    );
    let dims = if op.flag("interleaved")? { "b h t k*p" } else { "b h t p*k" };
    let spec = Spec::new("rotary")
        .operand("x", front, dims)
        .unrolled_axis("p", 2)
        .operand("cosine", cos, "b t k")
        .operand("sine", sin, "b t k");
    let front = spec
        .result(graph[x].dtype, dims)
        .build(graph, "x * cosine + x[p = 1 - p] * if p == 0 { -sine } else { sine }")?;
    let y = graph.concat(&[front, rest], 3)?;
    in_form_of(graph, y, given)
}

fn causal_convolution(graph: &mut Graph, op: &Op<'_>) -> Result<Vec<Id>> {
    let ([x, weights], dilation) = (op.first()?, op.count("dilation", 1)?);
    let ([batch, channels, steps], [_, _, taps]) =
        (&graph[x].shape.clone()[..], &graph[weights].shape.clone()[..])
    else {
        bail!("its inputs must have rank 3")
    };
    let (history, zero) = ((taps - 1) * dilation, graph.scalar(graph[x].dtype, 0.0)?);
    let past = op.optional(3).map_or_else(
        || graph.expand(zero, &[batch.clone(), channels.clone(), history.clone()]),
        Ok,
    )?;
    let all = graph.concat(&[past, x], 2)?;
    graph.require_equal(&graph[all].shape[2].clone(), &(steps + &history))?;
    let spec = Spec::new("depthwise")
        .operand("x", all, "b c w")
        .operand("weights", weights, "c 1 s")
        .axis("t", steps)
        .number("dilation", dilation);
    let sums = spec.result(graph[x].dtype, "b c t").build(
        graph,
        &super::product::sum_of_products(graph[x].dtype, "s", "x[w = t + s * dilation]"),
    )?;
    let mut y = super::window::with_bias(graph, sums, op.optional(2))?;
    if op.text("activation")? != "none" {
        y = graph.map("silu", graph[y].dtype, "silu(x)", &[("x", y)])?;
    }
    Ok(vec![y, graph.slice(all, 2, steps.clone(), history, 1)?])
}

fn grouped_product(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let [x, weights, groups] = op.first()?;
    let spec = Spec::new("experts").operand("x", x, "m k").operand(
        "weights",
        weights,
        if op.flag("transB")? { "g n k" } else { "g k n" },
    );
    let formula = super::product::sum_of_products(graph[x].dtype, "k", "x")
        .replace("weights", "weights[g = positions]");
    let y = spec
        .operand("positions", groups, "m s")
        .result(graph[x].dtype, "m s n")
        .innermost("n")
        .build(graph, &formula)?;
    let Some(bias) = op.optional(3).filter(|&bias| graph[bias].rank() > 0) else { return Ok(y) };
    let bias = gather(graph, bias, groups, 0)?;
    graph.arithmetic("add", "a + b", y, bias)
}
