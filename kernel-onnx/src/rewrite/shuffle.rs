//! Keeps a shuffle of channels out of the product before it.
//!
//! Fused, the product would write each group's channels one at a time, between those of the other groups. If it
//! stores each group as an image of its own, its rows are dense, and the shuffle interleaves whole images in vectors.

use super::{Readers, with_operand};
use crate::error::Result;
use crate::ir::{Compute, Graph, Id, Role};

/// Stores the groups apart, if the node joins the two innermost dimensions of a product after they were swapped.
pub(super) fn store_groups_apart(
    graph: &mut Graph,
    readers: &Readers,
    id: Id,
) -> Result<Option<Id>> {
    let Some((swap, grouped, groups)) = shuffle_of(graph, readers, id) else { return Ok(None) };
    if !would_fuse_with_product(graph, readers, grouped) {
        return Ok(None);
    }
    let mut order = graph[grouped].order.clone();
    order.sort_by_key(|&dim| dim != groups);
    let apart = graph.copy(grouped, order)?;
    let swapped = with_operand(graph, swap, "x", apart)?;
    let joined = with_operand(graph, id, "x", swapped)?;
    graph.copy(joined, graph[id].order.clone()).map(Some)
}

/// The view that swaps the groups with their channels, its source, and the dimension of the groups in that.
fn shuffle_of(graph: &Graph, readers: &Readers, id: Id) -> Option<(Id, Id, usize)> {
    let join = graph[id].compute().filter(|compute| compute.is_view())?;
    let swap_id = join.operands[0].source;
    let swap = readers.sole(graph, swap_id, &["view"])?;
    let source_dim =
        |view: &Compute, axes: &[String]| view.operands[0].dims.iter().position(|dim| dim == axes);
    let dim_before_swap = |axis: &String| {
        let swapped = source_dim(join, std::slice::from_ref(axis))?;
        source_dim(swap, &swap.results[0].1[swapped])
    };
    let [channels, groups] = &join.results[0].1[*graph[id].long_dims().last()?][..] else {
        return None;
    };
    let (channels, groups) = (dim_before_swap(channels)?, dim_before_swap(groups)?);
    let grouped = swap.operands[0].source;
    graph[grouped].long_dims().ends_with(&[groups, channels]).then_some((swap_id, grouped, groups))
}

/// Whether a node comes from a product by views and elementwise formulas that nothing else reads.
fn would_fuse_with_product(graph: &Graph, readers: &Readers, mut id: Id) -> bool {
    while let Some(compute) = graph[id].compute()
        && readers.of(id).len() == 1
        && compute.role == Role::Plain
    {
        let mut sources = compute.operands.iter().map(|operand| operand.source);
        match sources.find(|&source| graph.bytes(source).is_none()) {
            _ if compute.dots > 0 => return true,
            Some(source) if !compute.has_reduction => id = source,
            _ => return false,
        }
    }
    false
}
