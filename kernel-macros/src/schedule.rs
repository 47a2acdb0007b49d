//! Cuts a body into steps: maps, folds and products.
//!
//! A body is cut only where it must be: after a reduction or a `dot`, whose result exists only once
//! all of its list has been seen. Each cut costs a pass over the row, so reductions that do not
//! depend on each other share a step, and softmax has three: the maximum, the sum, and the output.
//!
//! What a later step needs from before a cut, it computes again: arithmetic in registers is cheaper
//! than a trip through memory. The exception is a fold's term that took a division or a polynomial,
//! which that fold leaves in a temp. Within a step, what is the same along a list is hoisted. If that
//! is costly too, a step of its own computes it first, for a chunk of rows at a time.

use crate::check::Checked;
use crate::guards::{Guard, guards};
use crate::ir::{
    Access, AxisId, AxisSet, Body, FrameId, Function, List, ListId, NodeId, Op, OperandId,
    Reduction, StreamId, TempId,
};
use std::collections::{BTreeMap, BTreeSet};

/// The runtime's `Program` says what each part is.
pub(crate) struct Schedule {
    pub(crate) body: Body,
    pub(crate) lists: Vec<List>,
    pub(crate) frames: Vec<Frame>,
    pub(crate) streams: Vec<Stream>,
    pub(crate) temps: Vec<Temp>,
    pub(crate) steps: Vec<Step>,
    pub(crate) measured: Vec<AxisId>,
    pub(crate) is_simple: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Frame {
    Kept,
    Fold(ListId),
    Product(ListId),
}

#[derive(PartialEq, Eq)]
pub(crate) struct Stream {
    pub(crate) source: Source,
    pub(crate) frame: FrameId,
    pub(crate) is_written: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Source {
    Operand(Access),
    Index(AxisId),
    Temp(TempId),
}

pub(crate) struct Temp {
    pub(crate) writer: StreamId,
    pub(crate) step: usize,
    pub(crate) has_list: bool,
    /// `None` for the working type.
    pub(crate) dtype: Option<&'static str>,
}

pub(crate) struct Step {
    pub(crate) frame: FrameId,
    pub(crate) kind: StepKind,
    /// A temp that is 0 for each row that has no use for this fold.
    pub(crate) guard: Option<TempId>,
    pub(crate) lines: Vec<Line>,
    pub(crate) stores: Vec<(StreamId, NodeId)>,
    /// Whether the step is slow enough to prefetch these for steps that only wait for memory.
    pub(crate) ahead: Vec<StreamId>,
}

pub(crate) enum StepKind {
    Map,
    /// A map that leaves temps.
    Share,
    Fold(Vec<Fold>),
    Product([StreamId; 3]),
}

/// One set of accumulators. A minimum and a maximum of one term share theirs.
pub(crate) struct Fold {
    pub(crate) term: NodeId,
    pub(crate) results: Vec<(Reduction, StreamId)>,
}

/// A node that a step reads or computes.
pub(crate) struct Line {
    pub(crate) id: NodeId,
    pub(crate) input: Option<Input>,
    pub(crate) varies: Varies,
}

#[derive(Clone, Copy)]
pub(crate) enum Input {
    Stream(StreamId),
    /// An attribute, or a length.
    Number(usize),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Varies {
    Never,
    ByRow,
    ByElement,
}

impl Line {
    /// Whether it computes `exp` or one of its kin for each element.
    pub(crate) fn runs_math(&self, body: &Body) -> bool {
        self.varies == Varies::ByElement
            && self.input.is_none()
            && matches!(body.op(self.id), Op::Apply(function, _) if function.is_math())
    }

    pub(crate) fn stream(&self) -> Option<StreamId> {
        if let Some(Input::Stream(stream)) = self.input { Some(stream) } else { None }
    }
}

impl Step {
    pub(crate) fn folds(&self) -> &[Fold] {
        if let StepKind::Fold(folds) = &self.kind { folds } else { &[] }
    }

    /// What it stores, and the terms that it folds.
    pub(crate) fn roots(&self) -> Vec<NodeId> {
        self.stores
            .iter()
            .map(|(_, id)| *id)
            .chain(self.folds().iter().map(|fold| fold.term))
            .collect()
    }

    /// The lines that `roots` need, without looking into those that are `given`.
    pub(crate) fn needed_by(
        &self,
        body: &Body,
        roots: &[NodeId],
        given: impl Fn(&Line) -> bool,
    ) -> Vec<&Line> {
        let given: BTreeSet<_> = self
            .lines
            .iter()
            .filter(|line| line.input.is_some() || given(line))
            .map(|line| line.id)
            .collect();
        let needed = body.needed_by(roots, |id| given.contains(&id));
        self.lines.iter().filter(|line| needed.binary_search(&line.id).is_ok()).collect()
    }

    /// The streams that its tile functions read, and then those that they store to.
    pub(crate) fn streams(&self) -> Vec<StreamId> {
        self.lines
            .iter()
            .filter_map(Line::stream)
            .chain(self.stores.iter().map(|(stream, _)| *stream))
            .collect()
    }
}

impl Schedule {
    pub(crate) fn operand_of(&self, stream: StreamId) -> Option<OperandId> {
        if let Source::Operand(access) = &self.streams[stream].source {
            Some(access.operand)
        } else {
            None
        }
    }

    /// The streams of a step whose storages differ from variant to variant.
    pub(crate) fn operand_streams(&self, step: &Step) -> Vec<StreamId> {
        step.streams().into_iter().filter(|&stream| self.operand_of(stream).is_some()).collect()
    }

    pub(crate) fn temp_of(&self, stream: StreamId) -> Option<&Temp> {
        if let Source::Temp(temp) = self.streams[stream].source {
            Some(&self.temps[temp])
        } else {
            None
        }
    }
}

/// The most numbers that one step leaves for each row. Any more are hoisted.
const MOST_SHARED: usize = 4;

/// The place of an item in a list, to which it is added if it is new.
fn place_of<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|other| *other == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

struct Scheduler<'a> {
    checked: &'a Checked<'a>,
    out: Schedule,
    /// The results of reductions and products so far.
    results: BTreeMap<NodeId, TempId>,
    /// The costly terms of each frame, with the step that folds each and its temp once it has one.
    terms: BTreeMap<(FrameId, NodeId), (usize, Option<TempId>)>,
}

pub(crate) fn schedule(checked: &Checked<'_>, body: Body) -> Schedule {
    let measured: Vec<_> = body
        .ops()
        .filter_map(|(_, op)| if let Op::Len(axis) = op { Some(*axis) } else { None })
        .collect();
    let (signature, outputs) =
        (&checked.signature, &checked.signature.operands[checked.signature.inputs..]);
    let is_simple = checked.inner.is_empty()
        && measured.is_empty()
        && signature.operands.iter().all(|operand| operand.axes == [AxisId::REST]);
    let out = Schedule {
        body,
        lists: vec![],
        frames: vec![],
        streams: vec![],
        temps: vec![],
        steps: vec![],
        measured,
        is_simple,
    };
    let mut scheduler =
        Scheduler { checked, out, results: BTreeMap::new(), terms: BTreeMap::new() };
    for operand in (0..signature.operands.len()).filter(|_| is_simple) {
        scheduler.stream(
            Source::Operand(Access::whole(operand)),
            FrameId(0),
            operand >= signature.inputs,
        );
    }
    scheduler.add_reductions();

    // The outputs of elements come first: one of rows may take the place of an input that they need.
    for has_list in [true, false] {
        let own: Vec<_> = (0..outputs.len())
            .filter(|&i| has_list == (outputs[i].axis_set() != checked.kept))
            .collect();
        let Some(&first) = own.first() else { continue };
        let of_output =
            outputs[first].axes.iter().copied().filter(|&axis| checked.inner.has(axis)).collect();
        let list = has_list.then(|| scheduler.out.lists.last().cloned().unwrap_or(of_output));
        let frame = scheduler.frame(list.as_ref());
        let roots: Vec<_> = own.iter().map(|&i| scheduler.out.body.results[i]).collect();
        if has_list {
            scheduler.share(&roots, None);
        }
        let lines = scheduler.lines(frame, &roots);
        let streams = own.iter().map(|i| {
            scheduler.stream(Source::Operand(Access::whole(signature.inputs + i)), frame, true)
        });
        let stores = streams.zip(roots).collect();
        scheduler.out.steps.push(Step {
            frame,
            kind: StepKind::Map,
            guard: None,
            lines,
            stores,
            ahead: vec![],
        });
    }
    scheduler.look_ahead();
    scheduler.out
}

impl Scheduler<'_> {
    fn frame(&mut self, list: Option<&List>) -> FrameId {
        let frame = list.map_or(Frame::Kept, |list| {
            Frame::Fold(ListId(place_of(&mut self.out.lists, list.clone())))
        });
        FrameId(place_of(&mut self.out.frames, frame))
    }

    fn stream(&mut self, source: Source, frame: FrameId, is_written: bool) -> StreamId {
        StreamId(place_of(&mut self.out.streams, Stream { source, frame, is_written }))
    }

    /// A temp that a step writes, and the stream for that.
    fn temp(
        &mut self,
        step: usize,
        frame: FrameId,
        has_list: bool,
        dtype: Option<&'static str>,
    ) -> (TempId, StreamId) {
        let temp = TempId(self.out.temps.len());
        let writer = self.stream(Source::Temp(temp), frame, true);
        self.out.temps.push(Temp { writer, step, has_list, dtype });
        (temp, writer)
    }

    /// Adds a step for each `dot`, and one for the reductions of each depth that can run together.
    fn add_reductions(&mut self) {
        let (body, mut depths, mut steps) =
            (self.out.body.clone(), Vec::<usize>::new(), BTreeMap::<_, Vec<_>>::new());
        let is_ordered = |op: &&Op| !matches!(op, Op::Reduce(Reduction::Min | Reduction::Max, ..));
        let has_sum = body.ops().any(|(_, op)| matches!(op, Op::Reduce(Reduction::Sum, ..)));
        let guards = guards(&body, self.checked.inner);
        for (id, op) in body.ops() {
            let guard =
                guards[id.0].filter(|&(condition, _)| condition < id && op.list().is_some());
            let needed =
                op.arguments().iter().copied().chain(guard.map(|(condition, _)| condition));
            let depth = needed.map(|argument| depths[argument.0]).max().unwrap_or(0);
            depths.push(depth + usize::from(op.list().is_some()));
            match op {
                Op::Dot(list, sides) => self.add_product(id, list, *sides),
                &Op::Reduce(kind, ref list, term) => {
                    // An extreme is the same in any order, so it takes that of a fold that is not.
                    let mut others = body
                        .ops()
                        .map(|(_, op)| op)
                        .filter(is_ordered)
                        .chain(body.ops().map(|(_, op)| op));
                    let list = if is_ordered(&op) {
                        list
                    } else {
                        others.find_map(Op::list).unwrap_or(list)
                    };
                    // Across rows a sum takes its terms out of order, which a position cannot.
                    steps
                        .entry((depth, list.clone(), has_sum && op.is_position(), guard))
                        .or_default()
                        .push((id, kind, term));
                }
                _ => {}
            }
        }
        steps.into_iter().for_each(|((_, list, _, guard), reductions)| {
            self.add_folds(&list, guard, &reductions)
        });
    }

    fn add_product(&mut self, id: NodeId, list: &List, sides: [NodeId; 2]) {
        let (frame, list) =
            (FrameId(self.out.frames.len()), ListId(place_of(&mut self.out.lists, list.clone())));
        self.out.frames.push(Frame::Product(list));
        let [left, right] = sides.map(|side| match self.out.body.op(side).clone() {
            Op::Load(access) => self.stream(Source::Operand(access), frame, false),
            _ => unreachable!("a `dot` takes inputs"),
        });
        let (temp, result) = self.temp(self.out.steps.len(), frame, false, Some("f32"));
        self.results.insert(id, temp);
        self.out.steps.push(Step {
            frame,
            kind: StepKind::Product([left, right, result]),
            guard: None,
            lines: vec![],
            stores: vec![],
            ahead: vec![],
        });
    }

    fn add_folds(
        &mut self,
        list: &List,
        guard: Option<Guard>,
        reductions: &[(NodeId, Reduction, NodeId)],
    ) {
        let terms: Vec<_> = reductions.iter().map(|(_, _, term)| *term).collect();
        let guard = guard.map(|(condition, truth)| {
            let body = &mut self.out.body;
            let arguments = [condition, body.number(truth.into()), body.number((!truth).into())];
            body.apply(Function::Select, &arguments)
        });
        let frame = self.frame(Some(list));
        self.share(&terms, guard);
        let guard = guard.map(|id| self.results[&id]);
        let (lines, step, mut folds) =
            (self.lines(frame, &terms), self.out.steps.len(), Vec::<Fold>::new());
        for &(id, kind, term) in reductions {
            let is_position = self.out.body.op(id).is_position();
            let (temp, result) = self.temp(step, frame, false, is_position.then_some("i32"));
            if is_position {
                self.temp(step, frame, false, None);
            }
            self.results.insert(id, temp);
            let is_extreme = |kind| matches!(kind, Reduction::Min | Reduction::Max);
            match folds
                .iter_mut()
                .find(|fold| fold.term == term && is_extreme(kind) && is_extreme(fold.results[0].0))
            {
                Some(fold) => fold.results.push((kind, result)),
                None => folds.push(Fold { term, results: vec![(kind, result)] }),
            }
        }
        let new = Step {
            frame,
            kind: StepKind::Fold(folds),
            guard,
            lines,
            stores: vec![],
            ahead: vec![],
        };
        for term in new.roots().into_iter().filter(|_| guard.is_none()) {
            let is_costly = |line: &&Line| {
                line.varies == Varies::ByElement
                    && line.input.is_none()
                    && self.out.body.op(line.id).is_costly()
            };
            if new.needed_by(&self.out.body, &[term], |_| false).iter().any(is_costly) {
                self.terms.insert((frame, term), (step, None));
            }
        }
        self.out.steps.push(new);
    }

    /// Adds a step for the costly numbers that `roots` need and a row shares, and for a guard.
    fn share(&mut self, roots: &[NodeId], guard: Option<NodeId>) {
        let body = &self.out.body;
        let is_known = |id: NodeId| self.results.contains_key(&id);
        let is_shared = |id: NodeId| {
            let is_condition =
                matches!(body.op(id), Op::Apply(function, _) if function.gives_condition());
            (body.axes(id) & self.checked.inner).is_empty() && !is_condition
        };
        let is_worth_it = |&id: &NodeId| {
            let needed = body.needed_by(&[id], is_known);
            needed.iter().any(|&id| is_known(id))
                && needed.iter().any(|&id| !is_known(id) && body.op(id).is_costly())
        };
        let is_given = |id| is_shared(id) || self.terms.keys().any(|&(_, term)| term == id);
        let shared = body.needed_by(roots, is_given).into_iter().filter(|&id| is_shared(id));
        let mut roots: Vec<_> = shared.filter(is_worth_it).take(MOST_SHARED).collect();
        roots.extend(guard.filter(|id| !is_known(*id) && !roots.contains(id)));
        if roots.is_empty() {
            return;
        }
        let frame = self.frame(None);
        let (lines, mut stores) = (self.lines(frame, &roots), Vec::new());
        for id in roots {
            let (temp, writer) = self.temp(self.out.steps.len(), frame, false, None);
            self.results.insert(id, temp);
            stores.push((writer, id));
        }
        self.out.steps.push(Step {
            frame,
            kind: StepKind::Share,
            guard: None,
            lines,
            stores,
            ahead: vec![],
        });
    }

    /// The temp that holds a node for a frame, if an earlier step leaves it or can.
    fn temp_for(&mut self, frame: FrameId, id: NodeId) -> Option<TempId> {
        let Some(&(step, temp)) = self.terms.get(&(frame, id)) else {
            return self.results.get(&id).copied();
        };
        temp.or_else(|| {
            let (temp, writer) = self.temp(step, frame, true, None);
            self.out.steps[step].stores.push((writer, id));
            self.terms.insert((frame, id), (step, Some(temp)));
            Some(temp)
        })
    }

    fn lines(&mut self, frame: FrameId, roots: &[NodeId]) -> Vec<Line> {
        let is_given = |id| self.results.contains_key(&id) || self.terms.contains_key(&(frame, id));
        let along_row = match self.out.frames[frame] {
            Frame::Kept => self.checked.kept,
            Frame::Fold(list) | Frame::Product(list) => AxisSet::of(&self.out.lists[list]),
        };
        let (mut lines, mut variations) = (Vec::new(), vec![Varies::Never; self.out.body.len()]);
        for id in self.out.body.needed_by(roots, is_given) {
            let (op, temp) = (self.out.body.op(id).clone(), self.temp_for(frame, id));
            let input = match (temp, &op) {
                (Some(temp), _) => {
                    Some(Input::Stream(self.stream(Source::Temp(temp), frame, false)))
                }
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
            let is_shared = (self.out.body.axes(id) & along_row).is_empty()
                && (temp.is_none() || self.out.frames[frame] != Frame::Kept);
            variations[id.0] = match input {
                Some(Input::Stream(_)) if is_shared => Varies::ByRow,
                Some(Input::Stream(_)) => Varies::ByElement,
                _ => op
                    .arguments()
                    .iter()
                    .map(|argument| variations[argument.0])
                    .max()
                    .unwrap_or(Varies::Never),
            };
            lines.push(Line { id, input, varies: variations[id.0] });
        }
        lines
    }

    /// Lets the first fold or map over a list that runs a polynomial prefetch the first input and output.
    fn look_ahead(&mut self) {
        let Schedule { body, steps, streams, frames, .. } = &mut self.out;
        let is_slow = |step: &&mut Step| {
            frames[step.frame] != Frame::Kept && step.lines.iter().any(|line| line.runs_math(body))
        };
        let Some(slow) = steps.iter_mut().find(is_slow) else { return };
        let first = |is_written| {
            streams.iter().position(|own| {
                matches!(own.source, Source::Operand(_))
                    && (own.frame, own.is_written) == (slow.frame, is_written)
            })
        };
        slow.ahead = [false, true].into_iter().filter_map(first).map(StreamId).collect();
    }
}
