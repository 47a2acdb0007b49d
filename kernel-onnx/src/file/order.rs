//! Puts a graph's nodes in an order in which each value is computed before it is read.

use super::proto::{Graph, Node};
use crate::error::{Result, quoted};
use std::collections::{BTreeMap, BTreeSet};

pub(crate) fn subgraphs(node: &Node) -> impl Iterator<Item = &Graph> {
    node.attribute.iter().filter_map(|attribute| attribute.g.as_deref())
}

/// The names that a node reads, with all that its subgraphs read.
fn names_read<'a>(node: &'a Node, names: &mut BTreeSet<&'a str>) {
    names.extend(node.input.iter().map(String::as_str));
    for graph in subgraphs(node) {
        let mut inner: BTreeSet<_> =
            graph.output.iter().map(|output| output.name.as_str()).collect();
        graph.node.iter().for_each(|node| names_read(node, &mut inner));
        for own in graph.node.iter().flat_map(|node| &node.output) {
            inner.remove(own.as_str());
        }
        names.append(&mut inner);
    }
}

/// The nodes that `results` need, as near to the file's order as that allows.
pub(crate) fn in_order<'a>(nodes: &'a [Node], results: &[&str]) -> Result<Vec<&'a Node>> {
    let mut writers = BTreeMap::new();
    for (place, node) in nodes.iter().enumerate() {
        for name in node.output.iter().filter(|name| !name.is_empty()) {
            ensure!(
                writers.insert(name.as_str(), place).is_none(),
                "two nodes write {}",
                quoted(name)
            );
        }
    }
    let sources_of = |node| {
        let mut names = BTreeSet::new();
        names_read(node, &mut names);
        names.into_iter().filter_map(|name| writers.get(name).copied()).collect()
    };
    let sources: Vec<Vec<usize>> = nodes.iter().map(sources_of).collect();
    let roots = results.iter().filter_map(|name| writers.get(name).copied());
    match crate::ir::post_order(nodes.len(), roots, |place| sources[place].clone()) {
        Ok(order) => Ok(order.into_iter().map(|place| &nodes[place]).collect()),
        Err(place) => {
            let name = nodes[place].output.iter().find(|name| !name.is_empty());
            bail!(
                "the graph has a cycle: {} depends on itself",
                quoted(name.map_or("", String::as_str))
            )
        }
    }
}
