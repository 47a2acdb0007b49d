//! Cuts a body into steps: maps, folds and products.
//!
//! A body is cut only where it must be: after a reduction or a `dot`, whose result exists only once
//! all of its list has been seen. Each cut costs a pass over the row, so reductions that do not
//! depend on each other share a step, and softmax has three: the maximum, the sum, and the output.
//! A result that varies along the list of a later step is computed in that list's *context*.
//!
//! A later step computes again what it needs from before a cut: arithmetic in registers is cheaper
//! than a trip through memory. The exception is a value that took a division or a polynomial, which a
//! fold writes to an intermediate. Within a step, a value that is the same along the list is hoisted.
//! If that value is costly too, or lacks other axes of the step, an earlier map computes it.
//!
//! `cut` drives the work. It has `groups` find the reductions of each step, `share` add the maps that
//! must come before that step, and `lines` list what the step itself computes.

mod cut;
mod groups;
mod lines;
mod scheduler;
mod share;

use crate::dtype::Dtype;
use crate::guards::Guard;
use crate::ir::{
    Access, AxisId, AxisSet, Body, FrameId, IntermediateId, Lane, List, ListId, NodeId, Op,
    OperandId, Reduction, StreamId,
};
pub(crate) use cut::schedule;
use std::collections::BTreeSet;

/// The steps of a kernel, and the tables that they refer to. It becomes the runtime's `Program`.
pub(crate) struct Schedule {
    /// The body after the passes.
    pub(crate) body: Body,
    pub(crate) lists: Vec<List>,
    pub(crate) frames: Vec<Frame>,
    pub(crate) streams: Vec<Stream>,
    pub(crate) intermediates: Vec<Intermediate>,
    pub(crate) steps: Vec<Step>,
    /// The axes whose lengths the body uses as numbers.
    pub(crate) measured: Vec<AxisId>,
    /// Whether there is one map, whose streams are the operands, in order, with only `..`.
    pub(crate) is_simple: bool,
}

/// The loop nest that some steps run in: the output axes, then the context, then the list.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Frame {
    /// Those of the kernel's output axes that the steps vary along.
    pub(crate) output_axes: AxisSet,
    /// The lists of later steps that the results vary along.
    pub(crate) context: Vec<ListId>,
    /// The axes that the steps reduce, or write a row along.
    pub(crate) list: Option<ListId>,
    pub(crate) is_product: bool,
}

impl Frame {
    /// Whether it has one position for each result of an `earlier` frame, and no other.
    pub(crate) fn runs_over_results_of(&self, earlier: &Self) -> bool {
        self.output_axes == earlier.output_axes && earlier.context.is_empty() && self.list.is_none()
    }
}

/// What the steps of one frame read or write through one pointer.
#[derive(PartialEq, Eq)]
pub(crate) struct Stream {
    pub(crate) source: Source,
    pub(crate) frame: FrameId,
    pub(crate) is_written: bool,
    /// For an output in a format, the field that the stream writes.
    pub(crate) field: u8,
    /// For an operand or an index that is read or written in integer lanes, its dtype.
    pub(crate) whole: Option<Dtype>,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Source {
    Operand(Access),
    /// The position along an axis.
    Index(AxisId),
    Intermediate(IntermediateId),
}

/// A value that one step writes to scratch for later ones.
pub(crate) struct Intermediate {
    pub(crate) writer: StreamId,
    pub(crate) step: usize,
    /// Whether there is a number for each position of the step's list, rather than one for each row.
    pub(crate) has_list: bool,
    /// `None` for the working type.
    pub(crate) dtype: Option<&'static str>,
}

/// One pass over a frame.
pub(crate) struct Step {
    pub(crate) frame: FrameId,
    pub(crate) kind: StepKind,
    /// An intermediate that is 0 for each row that has no use for this fold.
    pub(crate) guard: Option<IntermediateId>,
    /// A test, outside of which the positions of the step's list have no effect.
    pub(crate) only: Option<StreamId>,
    /// For a product, an earlier product's intermediate, which replaces each result that is NaN.
    pub(crate) fallback: Option<IntermediateId>,
    pub(crate) lines: Vec<Line>,
    /// Each stream that the step writes, with the node that goes there.
    pub(crate) stores: Vec<(StreamId, NodeId)>,
    /// The streams that this step prefetches for other steps.
    pub(crate) ahead: Vec<StreamId>,
    /// For a window, the lengths of its list that are worth a loop with no tests.
    pub(crate) likely_taps: Vec<usize>,
}

pub(crate) type StepKind = kernelsmith_common::StepKind<Vec<Fold>, StreamId>;

/// One set of accumulators. A minimum and a maximum of one term share theirs.
pub(crate) struct Fold {
    pub(crate) term: NodeId,
    /// The lanes of its result, if it folds whole numbers.
    pub(crate) lane: Option<Lane>,
    pub(crate) results: Vec<(Reduction, StreamId)>,
}

/// A node that a step reads or computes.
pub(crate) struct Line {
    pub(crate) id: NodeId,
    /// `None` if the step computes the node.
    pub(crate) input: Option<Input>,
    pub(crate) varies: Varies,
    /// A condition that never varies, to branch on: the node matters only under it, or selects by it.
    pub(crate) when: Option<Guard>,
}

#[derive(Clone, Copy)]
pub(crate) enum Input {
    Stream(StreamId),
    /// An attribute or a length, by its place among the numbers of a call.
    Number(usize),
}

/// How often a line's value changes within a tile, which says how far it is hoisted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Varies {
    Never,
    ByRow,
    ByElement,
}

impl Line {
    /// Whether the line computes a polynomial, such as `exp`, for each element.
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
            lines,
            stores: Vec::new(),
            ahead: Vec::new(),
            likely_taps: Vec::new(),
        }
    }

    pub(crate) fn folds(&self) -> &[Fold] {
        if let StepKind::Fold(folds) = &self.kind { folds } else { &[] }
    }

    /// The nodes that the step stores, and the terms that it folds.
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

    /// The streams that the step's tile functions read, and then those that they store to.
    pub(crate) fn streams(&self) -> Vec<StreamId> {
        self.lines
            .iter()
            .filter_map(Line::stream)
            .chain(self.stores.iter().map(|(stream, _)| *stream))
            .collect()
    }
}

impl Schedule {
    pub(crate) fn new(body: Body) -> Self {
        let measured = body.ops().filter_map(|(_, op)| match op {
            Op::Len(axis) => Some(*axis),
            _ => None,
        });
        Self {
            measured: measured.fold(Vec::new(), |mut all, axis| {
                place_of(&mut all, axis);
                all
            }),
            body,
            lists: Vec::new(),
            frames: Vec::new(),
            streams: Vec::new(),
            intermediates: Vec::new(),
            steps: Vec::new(),
            is_simple: false,
        }
    }

    pub(crate) fn without_steps() -> Self {
        Self::new(Body::new(Vec::new()))
    }

    /// Whether the storage of a stream differs from variant to variant.
    pub(crate) fn is_generic(&self, stream: StreamId) -> bool {
        self.operand_of(stream).is_some() && self.streams[stream].whole.is_none()
    }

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
        step.streams().into_iter().filter(|&stream| self.is_generic(stream)).collect()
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
