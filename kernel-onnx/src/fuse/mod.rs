//! Groups the graph's formulas into kernels.
//!
//! It goes from the results back to the inputs. Each node that must be stored is the root of a [`group`], which takes
//! in the nodes before it as far as the rules there allow. What it leaves out must be stored in turn. The kernel compiler
//! then checks each spec, and one that passes a limit is cut in two.

mod axes;
mod group;
mod kernel;
mod storage;
mod template;

pub(crate) use kernel::{Argument, Kernel};
pub(crate) use storage::Quantization;
pub(crate) use template::{Number, check, helpers_of};

use crate::error::{Result, quoted};
use crate::ir::{Graph, Id, Kind, Usage};
use crate::place::Placement;
use group::Group;
use std::collections::{BTreeMap, BTreeSet};

/// What the rules for a group need to know of the whole graph.
struct Context<'a> {
    graph: &'a Graph,
    invariant: &'a BTreeSet<Id>,
    /// The place of each live node in the order of computing.
    positions: Vec<usize>,
    /// The nodes that must be stored whatever reads them.
    stored: BTreeSet<Id>,
    /// How often each node is read, where a view that is not stored counts as often as it is read itself.
    uses: Vec<usize>,
    /// The reductions, and what is computed from nothing but those and constants.
    statistics: BTreeSet<Id>,
    /// The products of two computed matrices, and what is computed from one without another product.
    scores: BTreeSet<Id>,
}

/// The kernel of each compute that is stored.
pub(crate) fn fuse(graph: &Graph, placement: &Placement) -> Result<BTreeMap<Id, Kernel>> {
    let live = graph.live();
    let mut context = Context::new(graph, placement, &live);
    let mut checked = BTreeMap::new();
    // A pass may find that a view must be stored, which changes how often its source is read. Only more nodes are
    // stored each time, so it ends.
    loop {
        let before = context.stored.len();
        let groups = context.pass(&live);
        if context.stored.len() > before {
            continue;
        }
        let mut kernels = BTreeMap::new();
        for group in groups {
            let kernel = Kernel::of(&context, &group);
            let verdict = checked.entry(kernel.template.with_literals(&kernel.numbers));
            if let Err(message) = verdict.or_insert_with_key(|spec| template::check(spec)) {
                let cuts = group.cuts();
                let root = &graph[group.root()];
                ensure!(
                    !cuts.is_empty(),
                    "it cannot be compiled:\n  {message} (at {})",
                    quoted(&root.name)
                );
                context.stored.extend(cuts);
            }
            kernels.insert(group.root(), kernel);
        }
        if context.stored.len() == before {
            return Ok(kernels);
        }
    }
}

impl<'a> Context<'a> {
    fn new(graph: &'a Graph, placement: &'a Placement, live: &[Id]) -> Self {
        let invariant = &placement.invariant;
        let (mut positions, mut stored) = (vec![0; graph.len()], BTreeSet::new());
        let (mut statistics, mut scores) = (BTreeSet::new(), BTreeSet::new());
        stored.extend(graph.results());
        for (position, &id) in live.iter().enumerate() {
            positions[id.0] = position;
            let Some(compute) = graph[id].compute() else {
                stored.extend(graph[id].sources());
                continue;
            };
            let varying = || {
                compute.operands.iter().filter(|own| {
                    !invariant.contains(&own.source)
                        && !matches!(graph[own.source].kind, Kind::Length(_))
                })
            };
            let is_plain = varying().all(|own| own.usage == Usage::Plain);
            if is_plain
                && (compute.has_reduction
                    || varying().count() > 0
                        && varying().all(|own| statistics.contains(&own.source)))
            {
                statistics.insert(id);
            }
            let has_computed_columns = varying().any(|own| matches!(own.usage, Usage::Right(_)));
            if has_computed_columns || is_plain && varying().any(|own| scores.contains(&own.source))
            {
                scores.insert(id);
            }
        }
        Self { graph, invariant, positions, stored, uses: Vec::new(), statistics, scores }
    }

    fn is_open_view(&self, id: Id) -> bool {
        !self.stored.contains(&id)
            && self.graph[id].compute().is_some_and(|compute| compute.is_view())
    }

    fn pass(&mut self, live: &[Id]) -> Vec<Group<'a>> {
        let graph = self.graph;
        self.uses = vec![0; graph.len()];
        for &id in live.iter().rev() {
            let times = if self.is_open_view(id) { self.uses[id.0] } else { 1 };
            for source in graph[id].sources() {
                self.uses[source.0] = self.uses[source.0].saturating_add(times);
            }
        }
        let mut needed: BTreeSet<_> = graph.results().collect();
        let mut groups = Vec::new();
        for &id in live.iter().rev() {
            if !needed.contains(&id) {
                continue;
            }
            if graph[id].compute().is_some() {
                let group = Group::grow(self, id);
                needed.extend(group.stored_sources());
                groups.push(group);
            } else {
                needed.extend(graph[id].sources());
            }
        }
        groups
    }
}
