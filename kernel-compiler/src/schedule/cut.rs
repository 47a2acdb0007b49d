//! Adds the steps of a schedule in their order: the folds and products, and then the outputs' maps.

use super::groups::Group;
use super::scheduler::{Scheduler, Site};
use super::{Fold, Frame, Schedule, Source, Step, StepKind, Stream};
use crate::check::{Checked, Target, at_most};
use crate::guards::Guard;
use crate::ir::{
    Access, AxisId, AxisSet, Body, FrameId, Function, IntermediateId, Lane, List, ListId, NodeId,
    Op, OperandId, StreamId,
};
use crate::limits;
use std::collections::BTreeSet;

/// The most taps that are unrolled, which are those of a 5 x 5 window. Each costs compile time.
const MOST_UNROLLED_TAPS: usize = 25;

/// The outputs that one map writes.
struct Outputs {
    /// The axes that they have beside the kernel's output axes. With none, they have a number a row.
    list: Option<ListId>,
    results: Vec<(Target, NodeId)>,
}

/// Cuts the optimized `body` of a kernel into steps. It fails only if they break a limit.
pub(crate) fn schedule(checked: &Checked<'_>, body: Body) -> syn::Result<Schedule> {
    let span = checked.syntax.name.span();
    let is_simple = is_simple(checked, &body);
    let mut scheduler = Scheduler::new(checked, body, is_simple);
    if is_simple {
        scheduler.add_stream_for_each_operand();
    }

    let maps = scheduler.group_outputs();
    let mut roots = Vec::new();
    for outputs in &maps {
        roots.extend(outputs.results.iter().map(|&(_, id)| (id, Vec::from_iter(outputs.list))));
    }
    for (group, reductions) in scheduler.group_reductions(roots) {
        at_most(scheduler.out.steps.len(), limits::MAX_STEPS, "steps or more", span)?;
        scheduler.add_reductions(&group, &reductions);
    }
    for outputs in &maps {
        scheduler.add_outputs(outputs);
    }

    let mut schedule = scheduler.out;
    add_prefetches(&mut schedule);
    at_most(schedule.steps.len(), limits::MAX_STEPS, "steps", span)?;
    let streams = schedule.streams.len();
    at_most(streams, limits::MAX_STREAMS, "arrays to read and write in its steps", span)?;
    Ok(schedule)
}

/// Whether a kernel is one elementwise map over operands with only `..`, which needs no planning if
/// they are dense.
fn is_simple(checked: &Checked<'_>, optimized: &Body) -> bool {
    let signature = &checked.signature;
    let has_only_rest = signature.axes.is_empty()
        && signature.operands.iter().all(|operand| operand.axes == [AxisId::REST]);
    let is_in_format = |target: &Target| signature.storages(target.operand)[0].format.is_some();
    let is_elementwise = checked.body.ops().all(|(_, op)| op.list().is_none() && !op.is_test());
    let loads =
        optimized.ops().filter_map(|(id, op)| Some((op.operand()?, optimized.lane(id).is_some())));
    let loads: BTreeSet<_> = loads.collect();
    let has_one_stream_each =
        loads.iter().all(|&(operand, is_whole)| !loads.contains(&(operand, !is_whole)));
    has_only_rest
        && is_elementwise
        && has_one_stream_each
        && !checked.is_limited
        && !checked.targets.iter().any(is_in_format)
        && !optimized.ops().any(|(_, op)| matches!(op, Op::Len(_)))
}

impl Scheduler<'_> {
    /// Gives each operand the stream of its own number, as the runtime expects of a simple kernel.
    fn add_stream_for_each_operand(&mut self) {
        let signature = &self.checked.signature;
        for operand in 0..signature.operands.len() {
            let source = Source::Operand(Access::whole(operand));
            let body = &self.out.body;
            let node = match operand.checked_sub(signature.inputs) {
                Some(output) => Some(body.results[output]),
                None => body
                    .ops()
                    .find(|(_, op)| op.operand() == Some(OperandId(operand)))
                    .map(|own| own.0),
            };
            let is_written = operand >= signature.inputs;
            match node {
                Some(id) => self.stream_for(
                    id,
                    Stream { source, frame: FrameId(0), is_written, field: 0, whole: None },
                ),
                None => self.stream(source, FrameId(0), is_written),
            };
        }
    }

    /// Sorts the outputs into at most two maps. Those with a number for each element come first,
    /// since an output with a number for each row may take the place of an input that they need.
    fn group_outputs(&mut self) -> Vec<Outputs> {
        let checked = self.checked;
        let operand_of = |target: &Target| &checked.signature.operands[target.operand];
        let results = checked.targets.iter().copied().zip(self.out.body.results.iter().copied());
        let (of_rows, of_elements): (Vec<_>, Vec<_>) =
            results.partition(|(target, _)| !operand_of(target).axis_set().meets(checked.inner));

        let mut maps = Vec::new();
        if let Some((first, _)) = of_elements.first() {
            let axes = operand_of(first).axes.iter().copied();
            let inner_axes: List = axes.filter(|&axis| checked.inner.has(axis)).collect();
            let list = self.list_in_any_order(&inner_axes);
            maps.push(Outputs { list: Some(list), results: of_elements });
        }
        if !of_rows.is_empty() {
            maps.push(Outputs { list: None, results: of_rows });
        }
        maps
    }

    /// Adds the fold or the product for a group, after any maps that it needs.
    fn add_reductions(&mut self, group: &Group, reductions: &BTreeSet<NodeId>) {
        let guard = group.guard.map(|guard| guard_as_number(&mut self.out.body, guard));
        let mut step = match group.dot {
            Some(dot) => self.product_step(group, dot, guard),
            None => self.fold_step(group, reductions, guard),
        };
        step.guard = guard.map(|id| self.stored[&(id, self.site(id, &group.site.lists))]);
        if let Some(test) = group.only
            && let Op::Load(access) = self.out.body.op(test)
        {
            step.only = Some(self.stream(Source::Operand(access.clone()), step.frame, false));
        }
        // A guarded fold skips rows, so later steps could not count on its terms.
        if group.dot.is_none() && guard.is_none() {
            self.offer_terms(&step);
        }
        self.out.steps.push(step);
    }

    fn product_step(&mut self, group: &Group, dot: NodeId, guard: Option<NodeId>) -> Step {
        // No other step shares the frame of a product.
        let frame = FrameId(self.out.frames.len());
        self.out.frames.push(Frame {
            output_axes: group.site.output_axes,
            context: group.site.lists.clone(),
            list: Some(group.list),
            is_product: true,
        });
        self.add_shared_steps(frame, &[], guard);

        let sides = self.out.body.op(dot).arguments().to_vec();
        let left = self.product_operand(sides[0], frame);
        let right = self.product_operand(sides[1], frame);
        let dtype = self.out.body.lane(dot).map_or("f32", Lane::name);
        let (intermediate, result) = self.intermediate(self.next_step(), frame, false, Some(dtype));
        self.stored.insert((dot, group.site.clone()), intermediate);

        let mut step = Step::new(frame, StepKind::Product([left, right, result]), Vec::new());
        for (retried, op) in self.out.body.ops() {
            if let Op::Apply(Function::Retried, dots) = op
                && dots[0] == dot
            {
                step.fallback = Some(self.stored[&(dots[1], group.site.clone())]);
                self.stored.insert((retried, group.site.clone()), intermediate);
            }
        }
        step
    }

    /// The stream of one side of a product. Each side has a new one, even if both have one source.
    fn product_operand(&mut self, side: NodeId, frame: FrameId) -> StreamId {
        let source = match self.out.body.op(side).clone() {
            Op::Load(access) => Source::Operand(access),
            Op::As(_, computed) => Source::Intermediate(self.computed_operand(computed, frame)),
            _ => unreachable!("a pass has marked each operand that is computed"),
        };
        self.out.streams.push(Stream { source, frame, is_written: false, field: 0, whole: None });
        StreamId(self.out.streams.len() - 1)
    }

    /// The intermediate that holds an operand of a `dot`. If no step writes one, this adds a map that does.
    fn computed_operand(&mut self, id: NodeId, product: FrameId) -> IntermediateId {
        let site = self.site(id, &self.lists_of(product));
        // Other steps hold a position as `i32`, and a product needs it in the working type.
        let is_position = self.out.body.is_position(id);
        if let Some(intermediate) = self.intermediate_for(id, &site.lists)
            && !is_position
        {
            return intermediate;
        }

        let mut outer = site.clone();
        let innermost = outer.lists.pop();
        let frame = self.frame(outer, innermost);
        self.add_shared_steps(frame, &[id], None);
        let mut step = Step::new(frame, StepKind::Share, self.lines(frame, &[id]));
        let (intermediate, writer) = self.intermediate(self.next_step(), frame, true, None);
        step.stores.push((writer, id));
        self.out.steps.push(step);
        if !is_position {
            self.stored.insert((id, site), intermediate);
        }
        intermediate
    }

    fn fold_step(
        &mut self,
        group: &Group,
        reductions: &BTreeSet<NodeId>,
        guard: Option<NodeId>,
    ) -> Step {
        let term_of = |&id: &NodeId| self.out.body.op(id).arguments()[0];
        let terms: Vec<_> = reductions.iter().map(term_of).collect();
        let frame = self.frame(group.site.clone(), Some(group.list));
        self.add_shared_steps(frame, &terms, guard);
        let lines = self.lines(frame, &terms);

        let mut folds = Vec::<Fold>::new();
        for &id in reductions {
            let Op::Reduce(kind, _, term) = *self.out.body.op(id) else {
                unreachable!("a `dot` has a group of its own")
            };
            let lane = self.out.body.lane(id).filter(|_| !kind.gives_position());
            let dtype = if kind.gives_position() { Some("i32") } else { lane.map(Lane::name) };
            let (intermediate, result) = self.intermediate(self.next_step(), frame, false, dtype);
            if kind.gives_position() {
                // The runtime finds the extreme itself in the stream after that of its position.
                self.intermediate(self.next_step(), frame, false, None);
            }
            self.stored.insert((id, group.site.clone()), intermediate);

            let shares_accumulators = |fold: &&mut Fold| {
                let (first_kind, _) = fold.results[0];
                fold.term == term
                    && lane.is_none()
                    && kind.gives_extreme()
                    && first_kind.gives_extreme()
            };
            match folds.iter_mut().find(shares_accumulators) {
                Some(fold) => fold.results.push((kind, result)),
                None => folds.push(Fold { term, lane, results: vec![(kind, result)] }),
            }
        }
        let likely_taps = self.likely_taps(group.list, &terms);
        Step { likely_taps, ..Step::new(frame, StepKind::Fold(folds), lines) }
    }

    /// The counts of taps to unroll a fold for, if it is over a window: the count that the spec fixes,
    /// or else those of the usual small windows.
    fn likely_taps(&self, list: ListId, terms: &[NodeId]) -> Vec<usize> {
        let body = &self.out.body;
        let axes = &self.out.lists[list];
        let slides = |id: NodeId| {
            let Op::Load(Access { operand: Some(_), picks, .. }) = body.op(id) else {
                return false;
            };
            picks.iter().any(|pick| pick.axes.meets(AxisSet::of(axes)))
        };
        if !body.needed_by(terms, |_| false).into_iter().any(slides) {
            return Vec::new();
        }
        let fixed_taps = axes
            .iter()
            .try_fold(1_usize, |taps, &axis| taps.checked_mul(self.checked.fixed_len(axis)?));
        match fixed_taps {
            Some(taps @ 2..=MOST_UNROLLED_TAPS) => vec![taps],
            None if axes.len() == 2 => vec![2 * 2, 3 * 3],
            _ => Vec::new(),
        }
    }

    fn add_outputs(&mut self, outputs: &Outputs) {
        let site = Site { output_axes: self.checked.output_axes, lists: Vec::new() };
        let frame = self.frame(site, outputs.list);
        let roots: Vec<_> = outputs.results.iter().map(|&(_, id)| id).collect();
        self.add_shared_steps(frame, &roots, None);
        let mut step = Step::new(frame, StepKind::Map, self.lines(frame, &roots));
        for &(target, id) in &outputs.results {
            let source = Source::Operand(Access {
                picks: Vec::from_iter(target.pick),
                ..Access::whole(target.operand.0)
            });
            let stream =
                Stream { source, frame, is_written: true, field: target.field, whole: None };
            step.stores.push((self.stream_for(id, stream), id));
        }
        self.out.steps.push(step);
    }
}

/// A node that is 1 where a guard holds and 0 elsewhere, which an intermediate can hold.
fn guard_as_number(body: &mut Body, (condition, wanted): Guard) -> NodeId {
    let if_true = body.number(wanted.into());
    let if_false = body.number((!wanted).into());
    body.apply(Function::Select, &[condition, if_true, if_false])
}

/// Lets the first step over a list that runs a polynomial prefetch the first input and output.
/// Other steps wait for memory themselves, and a prefetch only slows them.
fn add_prefetches(schedule: &mut Schedule) {
    let is_compute_bound = |step: &Step| {
        schedule.has_list(step) && step.lines.iter().any(|line| line.runs_math(&schedule.body))
    };
    let Some(number) = schedule.steps.iter().position(is_compute_bound) else { return };
    let step = &mut schedule.steps[number];
    for is_written in [false, true] {
        let first = schedule.streams.iter().position(|stream| {
            let is_whole_operand =
                matches!(&stream.source, Source::Operand(access) if access.picks.is_empty());
            is_whole_operand && stream.frame == step.frame && stream.is_written == is_written
        });
        step.ahead.extend(first.map(StreamId));
    }
}
