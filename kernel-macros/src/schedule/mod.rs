//! Cuts a body into steps: maps, folds and products.
//!
//! A body is cut only where it must be: after a reduction or a `dot`, whose result exists only once
//! all of its list has been seen. Each cut costs a pass over the row, so reductions that do not
//! depend on each other share a step, and softmax has three: the maximum, the sum, and the output.
//! A result that varies along the list of a later step is computed in that list's *context*.
//!
//! What a later step needs from before a cut, it computes again: arithmetic in registers is cheaper
//! than a trip through memory. The exception is what took a division or a polynomial, which a fold
//! leaves in an intermediate. Within a step, what is the same along a list is hoisted. If that is costly too,
//! or lacks other axes of the step, a step of its own computes it first.

mod cut;
mod lines;

use crate::guards::Guard;
use crate::ir::{
    Access, AxisId, AxisSet, Body, FrameId, Function, IntermediateId, List, ListId, NodeId, Op,
    OperandId, Reduction, StreamId,
};
pub(crate) use cut::schedule;
use std::collections::BTreeSet;

/// The runtime's `Program` says what each part is.
pub(crate) struct Schedule {
    pub(crate) body: Body,
    pub(crate) lists: Vec<List>,
    pub(crate) frames: Vec<Frame>,
    pub(crate) streams: Vec<Stream>,
    pub(crate) intermediates: Vec<Intermediate>,
    pub(crate) steps: Vec<Step>,
    pub(crate) measured: Vec<AxisId>,
    pub(crate) is_simple: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Frame {
    pub(crate) kept: AxisSet,
    pub(crate) context: Vec<ListId>,
    pub(crate) list: Option<ListId>,
    pub(crate) is_product: bool,
}

#[derive(PartialEq, Eq)]
pub(crate) struct Stream {
    pub(crate) source: Source,
    pub(crate) frame: FrameId,
    pub(crate) is_written: bool,
    pub(crate) field: u8,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Source {
    Operand(Access),
    Index(AxisId),
    Intermediate(IntermediateId),
}

pub(crate) struct Intermediate {
    pub(crate) writer: StreamId,
    pub(crate) step: usize,
    pub(crate) has_list: bool,
    /// `None` for the working type.
    pub(crate) dtype: Option<&'static str>,
}

pub(crate) struct Step {
    pub(crate) frame: FrameId,
    pub(crate) kind: StepKind,
    /// An intermediate that is 0 for each row that has no use for this fold.
    pub(crate) guard: Option<IntermediateId>,
    /// A test, outside of which the positions of its list have no effect.
    pub(crate) only: Option<StreamId>,
    /// For a product, the intermediate of an earlier one, whose results replace any NaN among its own.
    pub(crate) fallback: Option<IntermediateId>,
    /// Whether it computes in `f64`, whatever the working type.
    pub(crate) is_exact: bool,
    pub(crate) lines: Vec<Line>,
    pub(crate) stores: Vec<(StreamId, NodeId)>,
    /// What it prefetches for other steps.
    pub(crate) ahead: Vec<StreamId>,
    /// For a window, the lengths of its list that are worth a loop with no tests.
    pub(crate) likely_taps: Vec<usize>,
}

pub(crate) enum StepKind {
    Map,
    /// A map that leaves intermediates.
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
    /// A condition that never varies, without which it is not worth computing, or by which it selects.
    pub(crate) when: Option<Guard>,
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
    fn new(frame: FrameId, kind: StepKind, lines: Vec<Line>) -> Self {
        Self {
            frame,
            kind,
            guard: None,
            only: None,
            fallback: None,
            is_exact: false,
            lines,
            stores: Vec::new(),
            ahead: Vec::new(),
            likely_taps: Vec::new(),
        }
    }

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
        self.access_of(stream)?.operand
    }

    pub(crate) fn access_of(&self, stream: StreamId) -> Option<&Access> {
        if let Source::Operand(access) = &self.streams[stream].source { Some(access) } else { None }
    }

    pub(crate) fn has_list(&self, step: &Step) -> bool {
        self.frames[step.frame].list.is_some()
    }

    /// The streams of a step whose storages differ from variant to variant.
    pub(crate) fn operand_streams(&self, step: &Step) -> Vec<StreamId> {
        step.streams().into_iter().filter(|&stream| self.operand_of(stream).is_some()).collect()
    }

    pub(crate) fn intermediate_of(&self, stream: StreamId) -> Option<&Intermediate> {
        if let Source::Intermediate(intermediate) = self.streams[stream].source {
            Some(&self.intermediates[intermediate])
        } else {
            None
        }
    }
}

/// The place of an item in a list, to which it is added if it is new.
fn place_of<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|other| *other == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

/// The test that `only` has made a term or an operand 0, or otherwise of no effect, outside of.
fn test_of(body: &Body, term: NodeId) -> Option<NodeId> {
    let Op::Apply(Function::Masked, arguments) = body.op(term) else { return None };
    body.conjuncts(arguments[0]).into_iter().find(|&id| body.op(id).is_test())
}
