//! A schedule while it is built, and the ways to number its lists, frames, streams and intermediates.

use super::{Frame, Intermediate, Schedule, Source, Stream, place_of};
use crate::check::Checked;
use crate::dtype::Dtype;
use crate::guards::{Guard, guards};
use crate::ir::{
    AxisSet, Body, FrameId, IntermediateId, List, ListId, NodeId, Op, Reduction, StreamId,
};
use std::collections::BTreeMap;

/// The loops that a value is computed in. One node can have several sites, if reductions over
/// different lists enclose it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Site {
    pub(super) output_axes: AxisSet,
    /// The lists around the value that it varies along, the innermost last.
    pub(super) lists: Vec<ListId>,
}

pub(super) struct Scheduler<'a> {
    pub(super) checked: &'a Checked<'a>,
    /// The schedule so far.
    pub(super) out: Schedule,
    /// For each node, a condition without which no result depends on it.
    pub(super) guards: Vec<Option<Guard>>,
    /// The values that are in an intermediate.
    pub(super) stored: BTreeMap<(NodeId, Site), IntermediateId>,
    /// The costly values that a fold computes anyway, each with the number of its step. The fold
    /// stores one only once a later step asks for it.
    pub(super) offered: BTreeMap<(NodeId, Site), usize>,
}

impl<'a> Scheduler<'a> {
    pub(super) fn new(checked: &'a Checked<'a>, body: Body, is_simple: bool) -> Self {
        let guards = guards(&body);
        let out = Schedule { is_simple, ..Schedule::new(body) };
        Self { checked, out, guards, stored: BTreeMap::new(), offered: BTreeMap::new() }
    }

    /// The number that the step being built will have.
    pub(super) fn next_step(&self) -> usize {
        self.out.steps.len()
    }

    pub(super) fn list(&mut self, axes: &List) -> ListId {
        ListId(place_of(&mut self.out.lists, axes.clone()))
    }

    /// A list of some axes whose order does not matter, as for a maximum or an output. It takes the
    /// order of a reduction over the same axes, best one whose order does, so that both share a frame.
    pub(super) fn list_in_any_order(&mut self, axes: &List) -> ListId {
        let has_same_axes =
            |op: &&Op| op.list().is_some_and(|list| AxisSet::of(list) == AxisSet::of(axes));
        let is_order_free =
            |op: &&Op| matches!(op, Op::Reduce(Reduction::Min | Reduction::Max, ..));
        let reductions = self.out.body.ops().map(|(_, op)| op).filter(has_same_axes);
        let ordered = reductions.min_by_key(is_order_free).and_then(Op::list);
        let chosen = ordered.unwrap_or(axes).clone();
        self.list(&chosen)
    }

    /// The site of a node within some lists. An axis belongs to the innermost list that has it.
    pub(super) fn site(&self, id: NodeId, enclosing: &[ListId]) -> Site {
        let mut output_axes = self.out.body.axes(id);
        let mut lists = Vec::new();
        for &list in enclosing.iter().rev() {
            let list_axes = AxisSet::of(&self.out.lists[list]);
            if output_axes.meets(list_axes) {
                lists.insert(0, list);
                output_axes = output_axes - list_axes;
            }
        }
        Site { output_axes, lists }
    }

    /// The frame of a map or a fold that runs along `list` at each position of a site.
    pub(super) fn frame(&mut self, site: Site, list: Option<ListId>) -> FrameId {
        let frame =
            Frame { output_axes: site.output_axes, context: site.lists, list, is_product: false };
        FrameId(place_of(&mut self.out.frames, frame))
    }

    /// The lists that the values of a frame are within, the innermost last.
    pub(super) fn lists_of(&self, frame: FrameId) -> Vec<ListId> {
        let frame = &self.out.frames[frame];
        frame.context.iter().copied().chain(frame.list).collect()
    }

    pub(super) fn stream(&mut self, source: Source, frame: FrameId, is_written: bool) -> StreamId {
        StreamId(place_of(
            &mut self.out.streams,
            Stream { source, frame, is_written, field: 0, whole: None },
        ))
    }

    /// The stream that a node is read from or written to. Integer lanes have streams of their own.
    pub(super) fn stream_for(&mut self, id: NodeId, mut stream: Stream) -> StreamId {
        if self.out.body.lane(id).is_some() {
            stream.whole = match &stream.source {
                Source::Operand(access) => {
                    access.operand.map(|own| self.checked.signature.storages(own)[0].dtype)
                }
                Source::Index(_) => Dtype::named("i32"),
                Source::Intermediate(_) => None,
            };
        }
        StreamId(place_of(&mut self.out.streams, stream))
    }

    /// Adds an intermediate that a step writes, and the stream for that.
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
}
