//! Decides which values go through an intermediate, rather than being computed again by each step.

use super::scheduler::{Scheduler, Site};
use super::{Step, StepKind, Varies};
use crate::ir::{FrameId, IntermediateId, ListId, NodeId};
use std::collections::BTreeMap;

/// The most values that earlier maps compute for one step. Its tile function hoists any others.
const MOST_SHARED: usize = 4;

impl Scheduler<'_> {
    /// Whether a node within some lists is in an intermediate, or a fold has offered to put it in one.
    pub(super) fn is_available(&self, id: NodeId, lists: &[ListId]) -> bool {
        let value = (id, self.site(id, lists));
        self.stored.contains_key(&value) || self.offered.contains_key(&value)
    }

    /// The intermediate of an available node. If the node was only offered, its fold now stores it.
    pub(super) fn intermediate_for(
        &mut self,
        id: NodeId,
        lists: &[ListId],
    ) -> Option<IntermediateId> {
        let value = (id, self.site(id, lists));
        if let Some(fold) = self.offered.remove(&value) {
            let frame = self.out.steps[fold].frame;
            let (intermediate, writer) = self.intermediate(fold, frame, true, None);
            self.out.steps[fold].stores.push((writer, id));
            self.stored.insert(value.clone(), intermediate);
        }
        self.stored.get(&value).copied()
    }

    /// Offers later steps the costly values that a fold computes for each element, as the sum of a
    /// softmax does its `exp`. The fold must be the next step to be added.
    pub(super) fn offer_terms(&mut self, fold: &Step) {
        let body = &self.out.body;
        let output_axes = self.out.frames[fold.frame].output_axes;
        let site = Site { output_axes, lists: self.lists_of(fold.frame) };
        let mut is_costly = vec![false; body.len()];
        for line in &fold.lines {
            if line.varies != Varies::ByElement || line.input.is_some() {
                continue;
            }
            let op = body.op(line.id);
            is_costly[line.id.0] = body.is_costly(line.id)
                || op.arguments().iter().any(|argument| is_costly[argument.0]);
            let fills_frame = self.site(line.id, &site.lists) == site;
            if is_costly[line.id.0]
                && !op.is_condition()
                && body.lane(line.id).is_none()
                && fills_frame
            {
                self.offered.insert((line.id, site.clone()), self.next_step());
            }
        }
    }

    /// Adds the maps that must run before a step that computes `roots` in a frame: for the
    /// costly values that its positions share, and for its guard.
    pub(super) fn add_shared_steps(
        &mut self,
        frame: FrameId,
        roots: &[NodeId],
        guard: Option<NodeId>,
    ) {
        let lists = self.lists_of(frame);
        let mut values = self.worth_sharing(frame, roots);
        if let Some(guard) = guard
            && !self.is_available(guard, &lists)
            && !values.contains(&guard)
        {
            values.push(guard);
        }

        let mut by_site = BTreeMap::<Site, Vec<NodeId>>::new();
        for id in values {
            by_site.entry(self.site(id, &lists)).or_default().push(id);
        }
        for (site, values) in by_site {
            self.add_map_of(site, &values);
        }
    }

    /// The costly values under `roots` that are the same for many positions of a frame, such as the
    /// `1 / sqrt(variance)` of a normalization.
    fn worth_sharing(&self, frame: FrameId, roots: &[NodeId]) -> Vec<NodeId> {
        let body = &self.out.body;
        let lists = self.lists_of(frame);
        let frame = &self.out.frames[frame];
        let row_site = Site { output_axes: frame.output_axes, lists: frame.context.clone() };

        let is_available = |id: NodeId| self.is_available(id, &lists);
        let lacks_axes = |id: NodeId| self.site(id, &lists) != row_site;
        let is_invariant = |id: NodeId| match frame.list {
            _ if body.op(id).is_condition() || body.lane(id).is_some() => false,
            Some(list) => !self.site(id, &lists).lists.contains(&list),
            None => lacks_axes(id),
        };
        let is_worth_a_step = |id: NodeId| {
            let needed = body.needed_by(&[id], is_available);
            let is_costly = needed.iter().any(|&id| !is_available(id) && body.is_costly(id));
            // With neither of these, the tile function hoists the value just as well.
            let reads_intermediate = needed.iter().any(|&id| is_available(id));
            let repeats_across_rows = lacks_axes(id) && !body.axes(id).is_empty();
            is_costly && (reads_intermediate || repeats_across_rows)
        };

        let needed = body.needed_by(roots, |id| is_invariant(id) || is_available(id));
        let worthwhile = needed.into_iter().filter(|&id| is_invariant(id) && is_worth_a_step(id));
        worthwhile.take(MOST_SHARED).collect()
    }

    /// Adds a map that writes some values of one site to intermediates.
    fn add_map_of(&mut self, site: Site, values: &[NodeId]) {
        let frame = self.frame(site.clone(), None);
        self.add_shared_steps(frame, values, None);
        let mut step = Step::new(frame, StepKind::Share, self.lines(frame, values));
        for &id in values {
            let (intermediate, writer) = self.intermediate(self.next_step(), frame, false, None);
            self.stored.insert((id, site.clone()), intermediate);
            step.stores.push((writer, id));
        }
        self.out.steps.push(step);
    }
}
