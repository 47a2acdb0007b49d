//! Moves factors to where they cost least: into a product's weights, or behind the product.

use super::{Readers, pair, with_constant, with_operand};
use crate::dtype::Dtype;
use crate::error::Result;
use crate::file::Tensor;
use crate::ir::{Graph, Id};

const PRODUCTS: &[&str] = &["matmul", "conv", "pointwise", "depthwise", "conv_transpose"];

/// Folds the constant factors and terms that follow a product, as those of a batch norm do, into its weights and
/// one bias.
pub(super) fn fold_into_weights(
    graph: &mut Graph,
    readers: &Readers,
    id: Id,
) -> Result<Option<Id>> {
    let (factor, term) = (with_constant(graph, id, "multiply"), with_constant(graph, id, "add"));
    let Some([x, constant]) = factor.or(term).filter(|_| graph[id].dtype == Dtype::F32) else {
        return Ok(None);
    };
    let biased = readers.sole(graph, x, &["add"]).and(with_constant(graph, x, "add"));
    let (product, bias) = biased.map_or((x, None), |[product, bias]| (product, Some(bias)));
    if readers.sole(graph, product, PRODUCTS).is_none() {
        return Ok(None);
    }
    let (label, formula) = if factor.is_some() { ("multiply", "a * b") } else { ("add", "a + b") };
    let bias = bias.map(|bias| graph.arithmetic(label, formula, bias, constant)).transpose()?;
    let product = match factor {
        _ if bias.is_some_and(|bias| graph.bytes(bias).is_none()) => None,
        Some(_) => scaled(graph, product, constant)?,
        None => bias.and(Some(product)),
    };
    product
        .map(|product| {
            bias.map_or(Ok(product), |bias| graph.arithmetic("add", "a + b", product, bias))
        })
        .transpose()
}

/// A product whose weights have been multiplied by factors, if those vary only along its columns.
fn scaled(graph: &mut Graph, product: Id, factors: Id) -> Result<Option<Id>> {
    let compute = graph[product].compute().expect("a product is a compute");
    let Some(weights) =
        compute.operand("weights").filter(|weights| graph[weights.source].dtype == Dtype::F32)
    else {
        return Ok(None);
    };
    let (Some(bytes), Some(shape)) =
        (graph.bytes(weights.source).cloned(), graph[weights.source].fixed_shape())
    else {
        return Ok(None);
    };
    // The elements of the weights that follow one another with the same factor.
    let run = match graph[factors].long_dims()[..] {
        [] => Some(bytes.len()),
        [dim] => {
            let axes = &compute.results[0].1[dim + graph[product].rank() - graph[factors].rank()];
            weights
                .dims
                .iter()
                .position(|own| own == axes)
                .map(|dim| shape[dim + 1..].iter().product())
        }
        _ => None,
    };
    let (name, factors) = (
        graph[weights.source].name.clone(),
        graph.reals(factors).filter(|all| all.iter().all(|own| own.is_finite())),
    );
    let (Some(run @ 1..), Some(factors), true) = (run, factors, graph.may_allocate(bytes.len()))
    else {
        return Ok(None);
    };
    let mut scaled = bytes.to_vec();
    for (elements, &factor) in scaled.as_chunks_mut().0.chunks_mut(run).zip(factors.iter().cycle())
    {
        for element in elements {
            *element = (f32::from_le_bytes(*element) * factor as f32).to_le_bytes();
        }
    }
    let weights = graph.constant(Tensor { dtype: Dtype::F32, shape, bytes: scaled.into() })?;
    graph[weights].name = name;
    with_operand(graph, product, "weights", weights).map(Some)
}

/// Takes a factor out of a product of two computed matrices, if it is the same along the sum. In attention those are
/// the scales of the queries and the keys, and the division of the softmax, which then costs less than a pass.
pub(super) fn move_past_product(
    graph: &mut Graph,
    readers: &Readers,
    id: Id,
) -> Result<Option<Id>> {
    let Some(sides) = pair(graph, id, "matmul")
        .filter(|all| all.iter().all(|&own| graph[own].rank() >= 2 && graph.bytes(own).is_none()))
    else {
        return Ok(None);
    };
    // A product that is stored without its factor could overflow so narrow a dtype.
    if graph[id].dtype == Dtype::F16 {
        return Ok(None);
    }
    let (mut product, mut moved) = (id, Vec::new());
    for (name, side) in ["x", "weights"].into_iter().zip(sides) {
        let Some(label) =
            readers.sole(graph, side, &["multiply", "divide", "softmax"]).map(|own| own.label)
        else {
            continue;
        };
        let found = match label {
            "softmax" => pair(graph, side, label).filter(|&[_, total]| {
                name == "x" && graph[total].shape.last().is_some_and(|len| len.is(1))
            }),
            _ => with_constant(graph, side, label)
                .filter(|&[_, factor]| graph.lone_real(factor).is_some()),
        };
        if let Some([x, factor]) = found.filter(|&[x, _]| graph[x].dtype == graph[side].dtype) {
            product = with_operand(graph, product, name, x)?;
            moved.push((label, factor));
        }
    }
    for &(label, factor) in &moved {
        let formula = match label {
            "softmax" => "a * (1 / b)",
            "divide" => "a / b",
            _ => "a * b",
        };
        product = graph.arithmetic(label, formula, product, factor)?;
    }
    Ok((product != id).then_some(product))
}
