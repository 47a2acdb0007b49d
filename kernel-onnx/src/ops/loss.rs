//! The losses of a classifier, which a model may give beside its scores.

use super::indexing::{gather, gather_elements};
use super::normalize::log_softmax;
use super::reduce::reduced;
use super::{Entry, Op, op, several};
use crate::dtype::Dtype;
use crate::error::Result;
use crate::ir::{Graph, Id};

const LOSS: &str = "reduction=mean|sum|none ignore_index";

pub(super) const OPS: &[Entry] = &[
    op("NegativeLogLikelihoodLoss", LOSS, |graph, op| loss(graph, op, op.input(0)?)),
    several("SoftmaxCrossEntropyLoss", LOSS, |graph, op| {
        let dim = super::op::dimension(1, graph[op.input(0)?].rank())?;
        let logarithms = log_softmax(graph, op.input(0)?, dim)?;
        Ok(vec![loss(graph, op, logarithms)?, logarithms])
    }),
];

fn loss(graph: &mut Graph, op: &Op<'_>, logarithms: Id) -> Result<Id> {
    let (labels, dtype) = (op.input(1)?, graph[logarithms].dtype);
    ensure!(graph[labels].rank() >= 1, "its labels have no axes");
    let counts = if op.has("ignore_index") {
        let ignored = graph.length_value(Dtype::I64, op.int("ignore_index")?.into())?;
        graph.map("test", Dtype::Bool, "a != b", &[("a", labels), ("b", ignored)])?
    } else {
        let always = graph.scalar(Dtype::Bool, 1.0)?;
        graph.expand(always, &graph[labels].shape.clone())?
    };
    let if_counted = |graph: &mut Graph, x: Id| {
        graph.map(
            "select",
            graph[x].dtype,
            "if counts { x } else { 0 }",
            &[("x", x), ("counts", counts)],
        )
    };
    let classes = if_counted(graph, labels)?;
    let weights = match op.optional(2).filter(|&weights| graph[weights].rank() > 0) {
        Some(weights) => gather(graph, weights, classes, 0)?,
        None => graph.scalar(dtype, 1.0)?,
    };
    let positions = graph.unsqueeze(classes, &[1])?;
    let picked = gather_elements(graph, logarithms, positions, 1)?;
    let picked = graph.squeeze(picked, &[1])?;
    let terms = graph.arithmetic("loss", "-a * b", picked, weights)?;
    let (terms, weights, reduction) =
        (if_counted(graph, terms)?, if_counted(graph, weights)?, op.text("reduction")?);
    if reduction == "none" {
        return Ok(terms);
    }
    let dims = Vec::from_iter(0..graph[terms].rank());
    let mut total = reduced(graph, "sum", dtype, "sum_over(AXES, x)", terms, &dims)?;
    if reduction == "mean" {
        let weight = reduced(graph, "sum", dtype, "sum_over(AXES, x)", weights, &dims)?;
        total = graph.arithmetic("divide", "a / b", total, weight)?;
    }
    graph.squeeze(total, &dims)
}
