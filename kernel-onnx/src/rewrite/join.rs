//! Joins the products that share an input, as those for queries, keys and values do, into one with more columns.
//!
//! Each result has a lane of its own in a `dot`, so no bit changes.

use super::{Readers, with_constant};
use crate::dtype::Dtype;
use crate::error::Result;
use crate::ir::{Graph, Id, Length, Role};
use crate::ops::{Parameters, dequantized, matmul};
use std::collections::BTreeMap;

/// A product by constant weights, and any bias.
struct Layer {
    result: Id,
    x: Id,
    /// The weights, or their codes and then their scales. The bias comes last.
    constants: Vec<Id>,
    is_quantized: bool,
    has_bias: bool,
}

pub(super) fn join_products(graph: &mut Graph) -> Result<()> {
    let readers = Readers(graph.readers());
    let mut groups = BTreeMap::<_, Vec<Layer>>::new();
    for layer in graph.live().into_iter().filter_map(|id| layer(graph, &readers, id)) {
        // Each product of a dynamically quantized model dequantizes the same codes for itself.
        let input = match graph[layer.x].compute().map(|compute| &compute.role) {
            Some(Role::Dequantize(None)) => graph[layer.x].sources(),
            _ => vec![layer.x],
        };
        let dtypes: Vec<Dtype> = layer.constants.iter().map(|&id| graph[id].dtype).collect();
        groups
            .entry((input, dtypes, layer.is_quantized, graph[layer.result].guard.clone()))
            .or_default()
            .push(layer);
    }
    groups.into_values().filter(|group| group.len() > 1).try_for_each(|group| join(graph, &group))
}

/// A layer that ends at this node, if only views read it. Any other reader could have been its epilogue.
fn layer(graph: &Graph, readers: &Readers, result: Id) -> Option<Layer> {
    let is_view = |&reader: &Id| graph[reader].compute().is_some_and(|compute| compute.is_view());
    let biased = with_constant(graph, result, "add");
    let product = match biased {
        Some([product, _]) => readers.sole(graph, product, &["matmul"])?,
        None => graph[result].compute().filter(|compute| compute.label == "matmul")?,
    };
    let (x, weights) = (product.operand("x")?.source, product.operand("weights")?.source);
    let [_, columns] = &graph[weights].shape[..] else { return None };
    let mut constants = match graph[weights].compute() {
        Some(own) if own.role == Role::Dequantize(Some((1, None))) => {
            graph
                .reals(own.operand("zero_point")?.source)?
                .iter()
                .all(|&zero| zero == 0.0)
                .then_some(())?;
            vec![own.operand("codes")?.source, own.operand("scale")?.source]
        }
        _ => vec![weights],
    };
    let is_quantized = constants.len() > 1;
    constants.extend(biased.map(|[_, bias]| bias));
    let are_vectors = constants[1..].iter().all(|&id| graph[id].shape == [columns.clone()]);
    let suits = are_vectors
        && constants.iter().all(|&id| graph.bytes(id).is_some())
        && graph[x].rank() >= 2;
    let is_only_viewed = readers.of(result).iter().all(is_view) && !graph.is_result(result);
    (suits && is_only_viewed).then_some(Layer {
        result,
        x,
        constants,
        is_quantized,
        has_bias: biased.is_some(),
    })
}

fn join(graph: &mut Graph, group: &[Layer]) -> Result<()> {
    let first = &group[0];
    graph.continue_at(first.result);
    let mut joined = Vec::new();
    for (place, &id) in first.constants.iter().enumerate() {
        let all: Vec<_> = group.iter().map(|layer| layer.constants[place]).collect();
        graph.name = format!("{} (joined)", graph[id].name).into();
        joined.push(graph.concat(&all, graph[id].rank() - 1)?);
    }
    if joined.iter().any(|&id| graph.bytes(id).is_none()) {
        return Ok(());
    }
    graph.name = format!("{} (joined)", graph[first.result].name).into();
    let mut weights = joined[0];
    if first.is_quantized {
        let parameters = Parameters { scale: joined[1], zero_point: None, axis: 1, block: 0 };
        weights = dequantized(graph, weights, parameters, graph[first.result].dtype)?;
    }
    let mut y = matmul(graph, first.x, weights)?;
    if first.has_bias {
        y = graph.arithmetic("add", "a + b", y, joined[joined.len() - 1])?;
    }
    let (last, mut start) = (graph[y].rank() - 1, Length::default());
    for layer in group {
        let len = graph[layer.result].shape[last].clone();
        let part = graph.slice(y, last, start.clone(), len.clone(), 1)?;
        graph.replace(layer.result, part);
        start = start + len;
    }
    Ok(())
}
