//! Finds each reduction and `dot` at each of its sites, and groups those that can share a step.

use super::scheduler::{Scheduler, Site};
use crate::guards::Guard;
use crate::ir::{Body, Function, ListId, NodeId, Op, Reduction};
use crate::limits;
use std::collections::{BTreeMap, BTreeSet};

/// What the reductions of one step have in common. Groups sort in the order of their steps.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Group {
    /// The longest chain of reductions that ends in these, so each step follows those that it needs.
    depth: usize,
    /// A `dot` has a step of its own, after the folds whose terms it may share.
    pub(super) dot: Option<NodeId>,
    pub(super) list: ListId,
    pub(super) site: Site,
    /// Keeps an `argmax` apart from sums. Across rows a sum takes its terms out of order, which an
    /// `argmax` cannot.
    is_position: bool,
    /// Keeps folds in integer lanes apart from those in the working type, which have more to do.
    is_whole: bool,
    pub(super) guard: Option<Guard>,
    /// A test, outside of which the terms have no effect.
    pub(super) only: Option<NodeId>,
}

impl Scheduler<'_> {
    /// Groups the reductions that some values need. Each value comes with the lists around it.
    pub(super) fn group_reductions(
        &mut self,
        mut pending: Vec<(NodeId, Vec<ListId>)>,
    ) -> BTreeMap<Group, BTreeSet<NodeId>> {
        let body = self.out.body.clone();
        let depths = self.reduction_depths();
        let has_sum = body.ops().any(|(_, op)| matches!(op, Op::Reduce(Reduction::Sum, ..)));
        let mut groups = BTreeMap::<Group, BTreeSet<NodeId>>::new();
        while let Some((root, enclosing)) = pending.pop() {
            // Nesting multiplies the sites, so give up once the kernel is sure to be refused.
            if groups.len() > limits::MAX_STEPS + 1 {
                break;
            }
            for id in body.needed_by(&[root], |id| body.op(id).list().is_some()) {
                let op = body.op(id);
                let Some(list) = self.reduced_list(op) else { continue };
                let site = self.site(id, &enclosing);
                let context = site.lists.clone();
                let guard = self.guard_of(id);
                let group = Group {
                    depth: depths[id.0],
                    dot: matches!(op, Op::Dot(..)).then_some(id),
                    list,
                    site,
                    is_position: has_sum && op.is_position(),
                    is_whole: body.lane(id).is_some() && !op.is_position(),
                    guard,
                    only: only_test(&body, op),
                };
                let is_new = groups.entry(group).or_default().insert(id);
                if is_new {
                    let around_terms = [&context[..], &[list]].concat();
                    pending.extend(op.arguments().iter().map(|&term| (term, around_terms.clone())));
                    pending.extend(guard.map(|(condition, _)| (condition, context)));
                }
            }
        }
        groups
    }

    /// The list that an operation runs along, if it is a reduction or a `dot`.
    fn reduced_list(&mut self, op: &Op) -> Option<ListId> {
        Some(match op {
            Op::Reduce(kind, axes, _) if kind.gives_extreme() => self.list_in_any_order(axes),
            _ => self.list(op.list()?),
        })
    }

    /// For each node, the longest chain of reductions that it needs, with itself and with any guards.
    fn reduction_depths(&self) -> Vec<usize> {
        let mut depths = Vec::<usize>::new();
        for (id, op) in self.out.body.ops() {
            let condition = self.guard_of(id).map(|(condition, _)| condition);
            let needed = op.arguments().iter().copied().chain(condition);
            let deepest = needed.map(|earlier| depths[earlier.0]).max().unwrap_or(0);
            depths.push(deepest + usize::from(op.list().is_some()));
        }
        depths
    }

    /// The guard of a reduction. Its condition must be an earlier node, which cannot need the reduction.
    fn guard_of(&self, id: NodeId) -> Option<Guard> {
        let is_reduction = self.out.body.op(id).list().is_some();
        self.guards[id.0].filter(|&(condition, _)| is_reduction && condition < id)
    }
}

/// The test of an `only`, outside of which a reduction or a `dot` may skip its terms.
fn only_test(body: &Body, op: &Op) -> Option<NodeId> {
    match op {
        Op::Reduce(_, _, term) if !op.is_position() => masking_test(body, *term),
        // A masked operand is computed, so a pass has put it under an `as f32`.
        Op::Dot(_, sides) => {
            sides.iter().find_map(|&side| masking_test(body, *body.op(side).arguments().first()?))
        }
        _ => None,
    }
}

/// The test among the conditions of a masked term.
fn masking_test(body: &Body, term: NodeId) -> Option<NodeId> {
    let Op::Apply(Function::Masked, arguments) = body.op(term) else { return None };
    let condition = match body.op(arguments[0]) {
        Op::Apply(Function::FromMask, mask) => mask[0],
        _ => arguments[0],
    };
    body.conjuncts(condition).into_iter().find(|&id| body.op(id).is_test())
}
