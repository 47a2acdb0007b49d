//! Finds each reduction and `dot` in each of its contexts, and adds the steps in their order.

use super::{
    Fold, Frame, Intermediate, Schedule, Source, Step, StepKind, Stream, place_of, test_of,
};
use crate::check::{Checked, Target, at_most};
use crate::guards::{Guard, guards};
use crate::ir::{
    Access, AxisId, AxisSet, Body, FrameId, Function, IntermediateId, List, ListId, NodeId, Op,
    Reduction, StreamId,
};
use crate::limits;
use std::collections::{BTreeMap, BTreeSet};

/// The most taps that are unrolled, which are those of a 5 x 5 window. Each costs compile time.
const MOST_UNROLLED_TAPS: usize = 25;

/// The kept axes of a value, and the lists around it that it varies along, the innermost last.
pub(super) type Site = (AxisSet, Vec<ListId>);

pub(super) struct Scheduler<'a> {
    pub(super) checked: &'a Checked<'a>,
    pub(super) out: Schedule,
    pub(super) guards: Vec<Option<Guard>>,
    /// What has an intermediate so far.
    pub(super) results: BTreeMap<(NodeId, Site), IntermediateId>,
    /// The costly values that a fold could leave in an intermediate, each with its step.
    pub(super) terms: BTreeMap<(NodeId, Site), usize>,
}

/// What the reductions of one step have in common, in the order of the steps.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    depth: usize,
    /// A `dot` has a step of its own, after the folds whose terms it may share.
    dot: Option<NodeId>,
    list: ListId,
    site: Site,
    /// Across rows a sum takes its terms out of order, which a position cannot.
    is_position: bool,
    guard: Option<Guard>,
    only: Option<NodeId>,
}

pub(crate) fn schedule(checked: &Checked<'_>, body: Body) -> syn::Result<Schedule> {
    let measured: Vec<_> = body
        .ops()
        .filter_map(|(_, op)| if let Op::Len(axis) = op { Some(*axis) } else { None })
        .collect();
    let (signature, span) = (&checked.signature, checked.syntax.name.span());
    let is_simple = measured.is_empty()
        && signature.axes.is_empty()
        && checked
            .targets
            .iter()
            .all(|target| signature.storages(target.operand)[0].format.is_none())
        && checked.body.ops().all(|(_, op)| op.list().is_none() && !op.is_test())
        && body.ops().all(|(_, op)| !matches!(op, Op::Apply(Function::Exact, _)))
        && signature.operands.iter().all(|operand| operand.axes == [AxisId::REST]);
    let (guards, (lists, frames, streams, intermediates, steps)) =
        (guards(&body), Default::default());
    let out = Schedule { body, lists, frames, streams, intermediates, steps, measured, is_simple };
    let mut scheduler =
        Scheduler { checked, out, guards, results: BTreeMap::new(), terms: BTreeMap::new() };
    for operand in (0..signature.operands.len()).filter(|_| is_simple) {
        scheduler.stream(
            Source::Operand(Access::whole(operand)),
            FrameId(0),
            operand >= signature.inputs,
        );
    }

    // The outputs of elements come first: one of rows may take the place of an input that they need.
    let groups = [true, false].map(|has_list| {
        let outputs =
            checked.targets.iter().copied().zip(scheduler.out.body.results.iter().copied());
        let outputs: Vec<_> = outputs
            .filter(|(own, _)| {
                has_list == (signature.operands[own.operand].axis_set() != checked.kept)
            })
            .collect();
        let inner = |(own, _): &(Target, _)| {
            signature.operands[own.operand]
                .axes
                .iter()
                .copied()
                .filter(|&axis| checked.inner.has(axis))
                .collect()
        };
        (
            outputs.first().filter(|_| has_list).map(|first| scheduler.list_like(&inner(first))),
            outputs,
        )
    });
    let roots = groups.iter().flat_map(|(list, outputs)| {
        outputs.iter().map(move |&(_, id)| (id, Vec::from_iter(*list)))
    });
    for (key, reductions) in scheduler.find_reductions(roots.collect()) {
        at_most(scheduler.out.steps.len(), limits::STEPS, "steps or more", span)?;
        scheduler.add_reductions(&key, &reductions);
    }
    groups
        .into_iter()
        .filter(|(_, outputs)| !outputs.is_empty())
        .for_each(|(list, outputs)| scheduler.add_outputs(list, &outputs));
    scheduler.look_ahead();
    at_most(scheduler.out.steps.len(), limits::STEPS, "steps", span)?;
    at_most(
        scheduler.out.streams.len(),
        limits::STREAMS,
        "arrays to read and write in its steps",
        span,
    )?;
    Ok(scheduler.out)
}

impl Scheduler<'_> {
    fn list(&mut self, list: &List) -> ListId {
        ListId(place_of(&mut self.out.lists, list.clone()))
    }

    /// A list of the same axes, for what has no order of its own: that of a fold that has, if it can.
    fn list_like(&mut self, own: &List) -> ListId {
        let alike = self
            .out
            .body
            .ops()
            .map(|(_, op)| op)
            .filter(|op| op.list().is_some_and(|list| AxisSet::of(list) == AxisSet::of(own)));
        let chosen = alike
            .min_by_key(|op| matches!(op, Op::Reduce(Reduction::Min | Reduction::Max, ..)))
            .and_then(Op::list)
            .unwrap_or(own)
            .clone();
        self.list(&chosen)
    }

    /// The site of a node within some lists.
    pub(super) fn site(&self, id: NodeId, lists: &[ListId]) -> Site {
        let (mut axes, mut context) = (self.out.body.axes(id), Vec::new());
        for &list in lists.iter().rev() {
            let own = AxisSet::of(&self.out.lists[list]);
            if axes.meets(own) {
                context.insert(0, list);
                axes = axes - own;
            }
        }
        (axes, context)
    }

    pub(super) fn frame(&mut self, (kept, context): Site, list: Option<ListId>) -> FrameId {
        FrameId(place_of(&mut self.out.frames, Frame { kept, context, list, is_product: false }))
    }

    /// The lists that the values of a frame are within.
    pub(super) fn lists_of(&self, frame: FrameId) -> Vec<ListId> {
        self.out.frames[frame].context.iter().copied().chain(self.out.frames[frame].list).collect()
    }

    pub(super) fn stream(&mut self, source: Source, frame: FrameId, is_written: bool) -> StreamId {
        StreamId(place_of(&mut self.out.streams, Stream { source, frame, is_written, field: 0 }))
    }

    /// An intermediate that a step writes, and the stream for that.
    pub(super) fn intermediate(
        &mut self,
        step: usize,
        frame: FrameId,
        has_list: bool,
        dtype: Option<&'static str>,
    ) -> (IntermediateId, StreamId) {
        let intermediate = IntermediateId(self.out.intermediates.len());
        let writer = self.stream(Source::Intermediate(intermediate), frame, true);
        self.out.intermediates.push(Intermediate { writer, step, has_list, dtype });
        (intermediate, writer)
    }

    fn guard_of(&self, id: NodeId) -> Option<Guard> {
        self.guards[id.0]
            .filter(|&(condition, _)| condition < id && self.out.body.op(id).list().is_some())
    }

    /// Groups the reductions that some values need, each within some lists.
    fn find_reductions(
        &mut self,
        mut pending: Vec<(NodeId, Vec<ListId>)>,
    ) -> BTreeMap<Key, BTreeSet<NodeId>> {
        let (body, mut depths, mut found) =
            (self.out.body.clone(), Vec::<usize>::new(), BTreeMap::<_, BTreeSet<_>>::new());
        for (id, op) in body.ops() {
            let needed =
                op.arguments().iter().copied().chain(self.guard_of(id).map(|guard| guard.0));
            depths.push(
                needed.map(|argument| depths[argument.0]).max().unwrap_or(0)
                    + usize::from(op.list().is_some()),
            );
        }
        let has_sum = body.ops().any(|(_, op)| matches!(op, Op::Reduce(Reduction::Sum, ..)));
        while let Some((root, lists)) = pending.pop().filter(|_| found.len() <= limits::STEPS + 1) {
            for id in body.needed_by(&[root], |id| body.op(id).list().is_some()) {
                let (op, site, guard) = (body.op(id), self.site(id, &lists), self.guard_of(id));
                let (list, only) = match op {
                    Op::Reduce(Reduction::Min | Reduction::Max, list, term) => {
                        (self.list_like(list), test_of(&body, *term))
                    }
                    Op::Reduce(_, list, term) => {
                        (self.list(list), test_of(&body, *term).filter(|_| !op.is_position()))
                    }
                    Op::Dot(list, sides) => (
                        self.list(list),
                        sides
                            .iter()
                            .find_map(|&side| test_of(&body, *body.op(side).arguments().first()?)),
                    ),
                    _ => continue,
                };
                let (context, dot) = (site.1.clone(), matches!(op, Op::Dot(..)).then_some(id));
                if found
                    .entry(Key {
                        depth: depths[id.0],
                        dot,
                        list,
                        site,
                        is_position: has_sum && op.is_position(),
                        guard,
                        only,
                    })
                    .or_default()
                    .insert(id)
                {
                    pending.extend(
                        op.arguments()
                            .iter()
                            .map(|&argument| (argument, [&context[..], &[list]].concat())),
                    );
                    pending.extend(guard.map(|guard| (guard.0, context)));
                }
            }
        }
        found
    }

    fn add_reductions(&mut self, key: &Key, reductions: &BTreeSet<NodeId>) {
        let guard = key.guard.map(|(condition, truth)| {
            let body = &mut self.out.body;
            let arguments = [condition, body.number(truth.into()), body.number((!truth).into())];
            body.apply(Function::Select, &arguments)
        });
        let mut step = match key.dot {
            Some(id) => self.product(key, id, guard),
            None => self.folds(key, reductions, guard),
        };
        step.guard = guard.map(|id| self.results[&(id, self.site(id, &key.site.1))]);
        step.only = key
            .only
            .and_then(|id| {
                if let Op::Load(access) = self.out.body.op(id) {
                    Some(access.clone())
                } else {
                    None
                }
            })
            .map(|access| self.stream(Source::Operand(access), step.frame, false));
        if key.dot.is_none() && guard.is_none() {
            self.offer_terms(&step);
        }
        self.out.steps.push(step);
    }

    fn product(&mut self, key: &Key, id: NodeId, guard: Option<NodeId>) -> Step {
        let frame = FrameId(self.out.frames.len());
        self.out.frames.push(Frame {
            kept: key.site.0,
            context: key.site.1.clone(),
            list: Some(key.list),
            is_product: true,
        });
        self.share(frame, &[], guard);
        let [left, right] = [0, 1].map(|side| {
            let side = self.out.body.op(id).arguments()[side];
            let source = match self.out.body.op(side).clone() {
                Op::Load(access) => Source::Operand(access),
                Op::As(_, computed) => Source::Intermediate(self.computed_operand(computed, frame)),
                _ => unreachable!("a pass has marked each operand that is computed"),
            };
            // Each side has a stream of its own, even of the same source.
            self.out.streams.push(Stream { source, frame, is_written: false, field: 0 });
            StreamId(self.out.streams.len() - 1)
        });
        let (intermediate, result) =
            self.intermediate(self.out.steps.len(), frame, false, Some("f32"));
        self.results.insert((id, key.site.clone()), intermediate);
        let mut step = Step::new(frame, StepKind::Product([left, right, result]), Vec::new());
        for (retried, op) in self.out.body.ops() {
            if let Op::Apply(Function::Retried, dots) = op
                && dots[0] == id
            {
                step.fallback = Some(self.results[&(dots[1], key.site.clone())]);
                self.results.insert((retried, key.site.clone()), intermediate);
            }
        }
        step
    }

    /// The intermediate that holds an operand of a `dot`. If no step leaves one, a map is added that does.
    fn computed_operand(&mut self, id: NodeId, product: FrameId) -> IntermediateId {
        let (kept, mut lists) = self.site(id, &self.lists_of(product));
        if let Some(intermediate) =
            self.intermediate_for(id, &lists).filter(|_| !self.out.body.op(id).is_position())
        {
            return intermediate;
        }
        let (site, list) = ((kept, lists.clone()), lists.pop());
        let frame = self.frame((kept, lists), list);
        self.share(frame, &[id], None);
        let mut step = Step::new(frame, StepKind::Share, self.lines(frame, &[id]));
        let (intermediate, writer) = self.intermediate(self.out.steps.len(), frame, true, None);
        step.stores.push((writer, id));
        self.out.steps.push(step);
        if !self.out.body.op(id).is_position() {
            self.results.insert((id, site), intermediate);
        }
        intermediate
    }

    fn folds(&mut self, key: &Key, reductions: &BTreeSet<NodeId>, guard: Option<NodeId>) -> Step {
        let of = |&id: &NodeId| {
            if let Op::Reduce(kind, _, term) = self.out.body.op(id) {
                Some((id, *kind, *term))
            } else {
                None
            }
        };
        let reductions: Vec<_> = reductions.iter().filter_map(of).collect();
        let (terms, frame) = (
            Vec::from_iter(reductions.iter().map(|own| own.2)),
            self.frame(key.site.clone(), Some(key.list)),
        );
        self.share(frame, &terms, guard);
        let (lines, step, mut folds) =
            (self.lines(frame, &terms), self.out.steps.len(), Vec::<Fold>::new());
        for (id, kind, term) in reductions {
            let is_position = self.out.body.op(id).is_position();
            let (intermediate, result) =
                self.intermediate(step, frame, false, is_position.then_some("i32"));
            if is_position {
                self.intermediate(step, frame, false, None);
            }
            self.results.insert((id, key.site.clone()), intermediate);
            let is_extreme = |kind| matches!(kind, Reduction::Min | Reduction::Max);
            match folds
                .iter_mut()
                .find(|fold| fold.term == term && is_extreme(kind) && is_extreme(fold.results[0].0))
            {
                Some(fold) => fold.results.push((kind, result)),
                None => folds.push(Fold { term, results: vec![(kind, result)] }),
            }
        }
        let likely_taps = self.likely_taps(key.list, &terms);
        Step { likely_taps, ..Step::new(frame, StepKind::Fold(folds), lines) }
    }

    /// The length of a window's list if the spec fixes that, or else those of the usual small windows.
    fn likely_taps(&self, list: ListId, terms: &[NodeId]) -> Vec<usize> {
        let (body, axes) = (&self.out.body, &self.out.lists[list]);
        let slides = |op: &Op| {
            let Op::Load(Access { operand: Some(_), picks, .. }) = op else { return false };
            picks.iter().any(|pick| pick.axes.meets(AxisSet::of(axes)))
        };
        if !body.needed_by(terms, |_| false).into_iter().any(|id| slides(body.op(id))) {
            return Vec::new();
        }
        let fixed_len = |axis: &AxisId| {
            let as_written = self.checked.body.constant((*self.checked.lengths.get(axis.0)?)?);
            as_written.map(|len| len.wide() as usize)
        };
        let len = |axis: &AxisId| {
            self.checked.signature.axes.get(axis.0)?.fixed.or_else(|| fixed_len(axis))
        };
        match axes.iter().try_fold(1, |all, axis| usize::checked_mul(all, len(axis)?)) {
            Some(len) => Vec::from_iter((2..=MOST_UNROLLED_TAPS).contains(&len).then_some(len)),
            None if axes.len() == 2 => vec![2 * 2, 3 * 3],
            None => Vec::new(),
        }
    }

    fn add_outputs(&mut self, list: Option<ListId>, outputs: &[(Target, NodeId)]) {
        let (frame, roots) = (
            self.frame((self.checked.kept, Vec::new()), list),
            Vec::from_iter(outputs.iter().map(|own| own.1)),
        );
        self.share(frame, &roots, None);
        let mut step = Step::new(frame, StepKind::Map, self.lines(frame, &roots));
        step.stores = outputs
            .iter()
            .map(|&(Target { operand, field, .. }, id)| {
                let stream = Stream {
                    source: Source::Operand(Access::whole(operand.0)),
                    frame,
                    is_written: true,
                    field,
                };
                (StreamId(place_of(&mut self.out.streams, stream)), id)
            })
            .collect();
        self.out.steps.push(step);
    }

    /// Lets the first step over a list that runs a polynomial prefetch the first input and output.
    /// Other steps wait for memory themselves, and a prefetch only slows them.
    fn look_ahead(&mut self) {
        let Schedule { body, steps, streams, frames, .. } = &mut self.out;
        let is_slow = |step: &&mut Step| {
            frames[step.frame].list.is_some() && step.lines.iter().any(|line| line.runs_math(body))
        };
        let Some(step) = steps.iter_mut().find(is_slow) else { return };
        for is_written in [false, true] {
            let is_whole = |own: &Stream| matches!(&own.source, Source::Operand(access) if access.picks.is_empty());
            let suits = |own: &Stream| {
                is_whole(own) && (own.frame, own.is_written) == (step.frame, is_written)
            };
            step.ahead.extend(streams.iter().position(suits).map(StreamId));
        }
    }
}
