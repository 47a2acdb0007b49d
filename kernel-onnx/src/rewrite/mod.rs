//! Changes to a model's arithmetic and layouts that make it faster. They are made at import, so they are the same on every CPU.
//!
//! Each keeps the real numbers that a model means, and may change how they are rounded.

mod activations;
mod factors;
mod integers;
mod join;
mod shuffle;
mod winograd;

use crate::error::Result;
use crate::ir::{Compute, Graph, Id};

pub(crate) fn rewrite(graph: &mut Graph) -> Result<()> {
    // This comes first, since the next would take the 0.5 of a GELU for a factor.
    each_node(graph, activations::gelu)?;
    each_node(graph, activations::hard_sigmoid)?;
    each_node(graph, integers::as_product_of_codes)?;
    each_node(graph, factors::fold_into_weights)?;
    each_node(graph, factors::move_past_product)?;
    join::join_products(graph)?;
    each_node(graph, shuffle::store_groups_apart)?;
    each_node(graph, winograd::transform)
}

/// Who read each node when a pass began.
struct Readers(Vec<Vec<Id>>);

impl Readers {
    /// A node that the pass has added has none here.
    fn of(&self, id: Id) -> &[Id] {
        self.0.get(id.0).map_or(&[], Vec::as_slice)
    }

    /// The compute of a node with this label, if it has just one reader. Then rewriting that reader repeats no work.
    fn sole<'g>(&self, graph: &'g Graph, id: Id, labels: &[&str]) -> Option<&'g Compute> {
        let is_sole = self.of(id).len() <= 1 && !graph.is_result(id);
        graph[id].compute().filter(|compute| is_sole && labels.contains(&compute.label))
    }
}

/// Offers each node to a rule, which may give one to take its place.
fn each_node(
    graph: &mut Graph,
    rule: fn(&mut Graph, &Readers, Id) -> Result<Option<Id>>,
) -> Result<()> {
    let readers = Readers(graph.readers());
    for id in graph.live() {
        graph.continue_at(id);
        if let Some(new) = rule(graph, &readers, id)? {
            graph.replace(id, new);
        }
    }
    Ok(())
}

/// The two sources of a node that has this label.
fn pair(graph: &Graph, id: Id, label: &str) -> Option<[Id; 2]> {
    let compute = graph[id]
        .compute()
        .filter(|compute| compute.label == label && graph[id].dtype.is_float())?;
    let [a, b] = &compute.operands[..] else { return None };
    Some([a.source, b.source])
}

/// The sources of a sum or a product of which one is constant, with that one last. The other has the result's shape.
fn with_constant(graph: &Graph, id: Id, label: &str) -> Option<[Id; 2]> {
    let [a, b] = pair(graph, id, label)?;
    let [x, constant] = if graph.bytes(a).is_some() && label != "divide" { [b, a] } else { [a, b] };
    (graph.bytes(constant).is_some() && graph[x].shape == graph[id].shape).then_some([x, constant])
}

/// A copy of a compute in which an operand has another source of the same shape.
fn with_operand(graph: &mut Graph, id: Id, name: &str, source: Id) -> Result<Id> {
    let mut compute = graph[id].compute().expect("only a compute has operands").clone();
    compute
        .operands
        .iter_mut()
        .filter(|operand| operand.name == name)
        .for_each(|operand| operand.source = source);
    graph.add_like(id, graph[id].dtype, compute)
}
