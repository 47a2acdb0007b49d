//! Decides what a step computes, what it reads from an intermediate, and what is hoisted from its loops.

use super::cut::{Scheduler, Site};
use super::{Input, Line, Source, Step, StepKind, Varies, place_of};
use crate::ir::{AxisSet, FrameId, Function, IntermediateId, ListId, NodeId, Op};
use std::collections::BTreeMap;
use std::mem::take;

/// The most numbers that are left for one step by those that share. Any more are hoisted.
const MOST_SHARED: usize = 4;

impl Scheduler<'_> {
    /// Whether an intermediate has a node within some lists, or could.
    fn is_given(&self, id: NodeId, lists: &[ListId]) -> bool {
        let key = (id, self.site(id, lists));
        self.results.contains_key(&key) || self.terms.contains_key(&key)
    }

    pub(super) fn intermediate_for(
        &mut self,
        id: NodeId,
        lists: &[ListId],
    ) -> Option<IntermediateId> {
        let key = (id, self.site(id, lists));
        if let Some(step) = self.terms.remove(&key) {
            let (intermediate, writer) =
                self.intermediate(step, self.out.steps[step].frame, true, None);
            self.out.steps[step].stores.push((writer, id));
            self.results.insert(key.clone(), intermediate);
        }
        self.results.get(&key).copied()
    }

    /// Lets later steps read what the next one computes for each element, if that is costly.
    pub(super) fn offer_terms(&mut self, step: &Step) {
        let (body, own) =
            (&self.out.body, (self.out.frames[step.frame].kept, self.lists_of(step.frame)));
        let mut is_costly = vec![false; body.len()];
        for line in step
            .lines
            .iter()
            .filter(|line| line.varies == Varies::ByElement && line.input.is_none())
        {
            let op = body.op(line.id);
            is_costly[line.id.0] =
                op.is_costly() || op.arguments().iter().any(|argument| is_costly[argument.0]);
            if is_costly[line.id.0] && !op.is_condition() && self.site(line.id, &own.1) == own {
                self.terms.insert((line.id, own.clone()), self.out.steps.len());
            }
        }
    }

    /// Adds a step in `f64` for each exact number that `roots` need.
    fn add_exact_steps(&mut self, frame: FrameId, roots: &[NodeId]) {
        let lists = self.lists_of(frame);
        for id in self.out.body.needed_by(roots, |id| self.is_given(id, &lists)) {
            let (Op::Apply(Function::Exact, arguments), false) =
                (self.out.body.op(id), self.is_given(id, &lists))
            else {
                continue;
            };
            let value = arguments[0];
            let site = self.site(id, &lists);
            let frame = self.frame(site.clone(), None);
            // The step must not read what others have left, which is in the working type.
            let given = (take(&mut self.results), take(&mut self.terms));
            let mut step = Step::new(frame, StepKind::Share, self.lines(frame, &[value]));
            (self.results, self.terms) = given;
            let (intermediate, writer) =
                self.intermediate(self.out.steps.len(), frame, false, None);
            self.results.insert((id, site), intermediate);
            step.stores.push((writer, value));
            step.is_exact = true;
            self.out.steps.push(step);
        }
    }

    /// Adds steps for a guard, and for the costly numbers that `roots` need and positions of a frame share.
    pub(super) fn share(&mut self, frame: FrameId, roots: &[NodeId], guard: Option<NodeId>) {
        self.add_exact_steps(frame, roots);
        let (body, own, lists) = (&self.out.body, &self.out.frames[frame], self.lists_of(frame));
        let is_known = |id: NodeId| self.is_given(id, &lists);
        let is_narrower = |id: NodeId| self.site(id, &lists) != (own.kept, own.context.clone());
        let is_shared = |id: NodeId| {
            !body.op(id).is_condition()
                && own.list.map_or(is_narrower(id), |list| !self.site(id, &lists).1.contains(&list))
        };
        // Otherwise the tile function hoists it as well.
        let is_worth_it = |&id: &NodeId| {
            let needed = body.needed_by(&[id], is_known);
            (needed.iter().any(|&id| is_known(id)) || is_narrower(id) && !body.axes(id).is_empty())
                && needed.iter().any(|&id| !is_known(id) && body.op(id).is_costly())
        };
        let shared = body
            .needed_by(roots, |id| is_shared(id) || is_known(id))
            .into_iter()
            .filter(|&id| is_shared(id));
        let mut by_site = BTreeMap::<Site, Vec<_>>::new();
        for id in
            shared.filter(is_worth_it).take(MOST_SHARED).chain(guard.filter(|&id| !is_known(id)))
        {
            place_of(by_site.entry(self.site(id, &lists)).or_default(), id);
        }
        for (site, roots) in by_site {
            let frame = self.frame(site.clone(), None);
            self.share(frame, &roots, None);
            let mut step = Step::new(frame, StepKind::Share, self.lines(frame, &roots));
            for id in roots {
                let (intermediate, writer) =
                    self.intermediate(self.out.steps.len(), frame, false, None);
                self.results.insert((id, site.clone()), intermediate);
                step.stores.push((writer, id));
            }
            self.out.steps.push(step);
        }
    }

    pub(super) fn lines(&mut self, frame: FrameId, roots: &[NodeId]) -> Vec<Line> {
        let (lists, list) = (self.lists_of(frame), self.out.frames[frame].list);
        let (mut lines, mut variations) = (Vec::new(), vec![None; self.out.body.len()]);
        for id in self.out.body.needed_by(roots, |id| self.is_given(id, &lists)) {
            let (op, intermediate) =
                (self.out.body.op(id).clone(), self.intermediate_for(id, &lists));
            let input = match (intermediate, &op) {
                (Some(intermediate), _) => Some(Input::Stream(self.stream(
                    Source::Intermediate(intermediate),
                    frame,
                    false,
                ))),
                (_, Op::Load(access)) => {
                    Some(Input::Stream(self.stream(Source::Operand(access.clone()), frame, false)))
                }
                (_, Op::Index(axis)) => {
                    Some(Input::Stream(self.stream(Source::Index(*axis), frame, false)))
                }
                (_, Op::Attribute(attribute)) => Some(Input::Number(attribute.0)),
                (_, Op::Len(axis)) => Some(Input::Number(
                    self.checked.signature.attributes.len()
                        + place_of(&mut self.out.measured, *axis),
                )),
                _ => None,
            };
            let axes = self.out.body.axes(id);
            let varies = match (input, list) {
                (Some(Input::Stream(_)), Some(list))
                    if !axes.meets(AxisSet::of(&self.out.lists[list])) =>
                {
                    Varies::ByRow
                }
                (Some(Input::Stream(_)), None) if axes.is_empty() && intermediate.is_none() => {
                    Varies::ByRow
                }
                (Some(Input::Stream(_)), _) => Varies::ByElement,
                _ => op
                    .arguments()
                    .iter()
                    .filter_map(|argument| variations[argument.0])
                    .max()
                    .unwrap_or(Varies::Never),
            };
            variations[id.0] = Some(varies);
            lines.push(Line { id, input, varies, when: None });
        }
        for line in lines.iter_mut().filter(|line| {
            line.varies != Varies::Never
                && line.input.is_none()
                && self.out.body.op(line.id).is_costly()
        }) {
            line.when = self
                .guards
                .get(line.id.0)
                .copied()
                .flatten()
                .filter(|guard| variations[guard.0.0] == Some(Varies::Never));
        }
        // Where such a condition takes a branch anyway, a choice by it needs no blend.
        let branching: Vec<_> = lines.iter().filter_map(|line| Some(line.when?.0)).collect();
        for line in lines.iter_mut().filter(|line| line.input.is_none()) {
            if let Op::Apply(Function::Select, arguments) = self.out.body.op(line.id) {
                line.when = branching.contains(&arguments[0]).then_some((arguments[0], true));
            }
        }
        lines
    }
}
