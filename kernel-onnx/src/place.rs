//! Decides which nodes are written straight into an output or into a part of a concatenation, and which are
//! computed once, when the model loads.

use crate::error::Result;
use crate::ir::{Graph, Id, Kind};
use std::collections::{BTreeMap, BTreeSet};

/// The longest chain of nodes that is computed when the model loads. The code that writes them recurses.
const MAX_PREPARED_DEPTH: usize = 64;
/// How deeply concatenations lie in others. Each is a view of the next, and they may take half of the depth
/// that a `Network` allows.
const MAX_NESTING: usize = kernelsmith_common::limits::MAX_VIEW_DEPTH / 2;

pub(crate) struct Placement {
    /// The concatenation that each of its parts lies in.
    pub(crate) wholes: BTreeMap<Id, Id>,
    /// The nodes that are the same in every run, as constants are.
    pub(crate) invariant: BTreeSet<Id>,
}

/// Adds a copy wherever a node cannot be written where it is wanted. Fusion usually joins that to the node.
pub(crate) fn place(graph: &mut Graph) -> Result<Placement> {
    let (readers, mut taken) = (graph.readers(), BTreeSet::new());
    let is_written = |graph: &Graph, id: Id| {
        matches!(
            graph[id].kind,
            Kind::Compute(_) | Kind::Custom(_) | Kind::Result(..) | Kind::Concat { .. }
        )
    };
    taken.extend(graph.read_lengths.iter().copied());
    for place in 0..graph.outputs.len() {
        let id = graph.outputs[place].1;
        // A later stage cannot read what has gone to the caller.
        let is_read_later = !graph.read_lengths.is_empty() && has_other_reader(graph, &readers, id);
        if !(is_written(graph, id)
            && graph[id].long_dims().is_sorted()
            && !is_read_later
            && taken.insert(id))
        {
            (graph.name, graph.guard) = (graph.outputs[place].0.as_str().into(), None);
            graph.outputs[place].1 = graph.copy(id, (0..graph[id].rank()).collect())?;
        }
    }

    let (mut wholes, mut nesting) = (BTreeMap::new(), BTreeMap::new());
    for whole in graph.live() {
        let Kind::Concat { mut parts, axis } = graph[whole].kind.clone() else { continue };
        graph.continue_at(whole);
        for part in &mut parts {
            let (own, all) = (&graph[*part], &graph[whole]);
            let has_order = own.lies_in(&all.order);
            let runs_with_it = (own.stage, &own.guard) == (all.stage, &all.guard);
            let is_shallow = nesting.get(part).is_none_or(|&depth| depth < MAX_NESTING);
            if !(is_written(graph, *part)
                && has_order
                && runs_with_it
                && is_shallow
                && taken.insert(*part))
            {
                *part = graph.copy(*part, graph[whole].order.clone())?;
                graph[*part].stage = graph[whole].stage;
            }
            wholes.insert(*part, whole);
        }
        let deepest = parts.iter().filter_map(|part| nesting.get(part)).max();
        nesting.insert(whole, deepest.map_or(1, |depth| depth + 1));
        graph[whole].kind = Kind::Concat { parts, axis };
    }

    let mut depths = BTreeMap::new();
    for id in graph.live() {
        let node = &graph[id];
        let can_be = match &node.kind {
            Kind::Constant(_) | Kind::Slice { .. } | Kind::Broadcast(_) => true,
            Kind::Compute(compute) => {
                compute.results.len() == 1 && !graph.is_result(id) && !wholes.contains_key(&id)
            }
            _ => false,
        };
        // A guard does not count: computing a node of a branch that is never taken does no harm.
        let is_fixed = node
            .lengths()
            .into_iter()
            .all(|length| length.constant().is_some() || node.guard.as_ref() == Some(length));
        let depth = node
            .sources()
            .iter()
            .try_fold(0, |most: usize, source| Some(most.max(depths.get(source)? + 1)));
        depths.extend(
            depth
                .filter(|&depth| can_be && is_fixed && depth <= MAX_PREPARED_DEPTH)
                .map(|depth| (id, depth)),
        );
    }
    Ok(Placement { wholes, invariant: depths.into_keys().collect() })
}

/// Whether any node reads an output, or a part that may be written into it.
fn has_other_reader(graph: &Graph, readers: &[Vec<Id>], output: Id) -> bool {
    let mut waiting = vec![(output, 0)];
    while let Some((id, own_readers)) = waiting.pop() {
        if readers[id.0].len() > own_readers {
            return true;
        }
        if let Kind::Concat { parts, .. } = &graph[id].kind {
            waiting.extend(parts.iter().map(|&part| (part, 1)));
        }
    }
    false
}
