//! Turns an integer product that is cast and scaled into one `dot` of quantized operands.
//!
//! That is how a dynamically quantized model is written. The `dot` is the exact sum as an `f32`, times the product
//! of the two scales, so no bit changes.

use super::{Readers, pair};
use crate::dtype::Dtype;
use crate::error::Result;
use crate::ir::formula::{self, Tree};
use crate::ir::{Graph, Id};
use crate::ops::{Parameters, dequantized};

pub(super) fn as_product_of_codes(
    graph: &mut Graph,
    readers: &Readers,
    id: Id,
) -> Result<Option<Id>> {
    let Some([a, b]) = pair(graph, id, "multiply").filter(|_| graph[id].dtype == Dtype::F32) else {
        return Ok(None);
    };
    let product_under = |cast: Id| {
        let product = readers.sole(graph, cast, &["cast"])?.operands[0].source;
        Some((product, readers.sole(graph, product, &["integer_matmul", "integer_conv"])?.clone()))
    };
    let Some(((product, mut compute), scales)) =
        product_under(a).zip(Some(b)).or(product_under(b).zip(Some(a)))
    else {
        return Ok(None);
    };
    let is_matmul = compute.label == "integer_matmul";
    let is_one = |id: Id| graph[id].fixed_elements() == Some(1);
    let suits = |&[of_x, of_weights]: &[Id; 2]| {
        is_one(of_x)
            && graph.bytes(of_weights).is_some()
            && (is_one(of_weights) || is_matmul && graph[of_weights].rank() == 1)
    };
    let scales =
        pair(graph, scales, "multiply").and_then(|[a, b]| [[a, b], [b, a]].into_iter().find(suits));
    let sources: Option<Vec<_>> = ["x", "x_zero_point", "weights", "weights_zero_point"]
        .iter()
        .map(|name| Some(compute.operand(name)?.source))
        .collect();
    let (Some(scales), Some(sources)) = (scales, sources) else { return Ok(None) };
    if !is_one(sources[1])
        || graph[sources[2]].rank() < 2
        || graph[product].shape != graph[id].shape
    {
        return Ok(None);
    }

    compute.operands.retain(|operand| !operand.name.ends_with("zero_point"));
    for ((operand, scale), sources) in
        compute.operands.iter_mut().zip(scales).zip(sources.chunks(2))
    {
        let is_zero = graph.reals(sources[1]).is_some_and(|all| all.iter().all(|&own| own == 0.0));
        let parameters = Parameters {
            scale,
            zero_point: Some(sources[1]).filter(|_| !is_zero),
            axis: if is_matmul { -1 } else { 0 },
            block: 0,
        };
        operand.source = dequantized(graph, sources[0], parameters, Dtype::F32)?;
    }
    formula::rewrite(&mut compute.formula, &mut |node| {
        if let Tree::Binary("-", _, operands) = node
            && matches!(&operands[1], Tree::Name(name) if name.ends_with("zero_point"))
        {
            *node = operands[0].clone();
        }
    });
    compute.label = if is_matmul { "matmul" } else { "conv" };
    compute.results[0].0 = Dtype::F32;
    compute.note_usages();
    graph.add_like(product, Dtype::F32, compute).map(Some)
}
