//! Lists what one step reads and computes, and how far each of those can be hoisted from its loops.

use super::scheduler::Scheduler;
use super::{Input, Line, Source, Stream, Varies, place_of};
use crate::ir::{AxisSet, FrameId, Function, NodeId, Op, StreamId};
use std::collections::BTreeMap;

impl Scheduler<'_> {
    /// The lines of a step that computes `roots` in a frame, each after its arguments.
    pub(super) fn lines(&mut self, frame: FrameId, roots: &[NodeId]) -> Vec<Line> {
        let lists = self.lists_of(frame);
        let mut lines = Vec::new();
        let mut variations = BTreeMap::<NodeId, Varies>::new();
        for id in self.out.body.needed_by(roots, |id| self.is_available(id, &lists)) {
            let input = self.input(id, frame);
            let varies = match input {
                Some(Input::Stream(stream)) => self.variation_of_stream(id, stream),
                Some(Input::Number(_)) => Varies::Never,
                None => {
                    let arguments = self.out.body.op(id).arguments().iter();
                    arguments.map(|argument| variations[argument]).max().unwrap_or(Varies::Never)
                }
            };
            variations.insert(id, varies);
            lines.push(Line { id, input, varies, when: None });
        }
        self.branch_around_costly_lines(&mut lines, &variations);
        self.select_by_branch(&mut lines);
        lines
    }

    /// Where a step in a frame reads a node from, unless it must compute the node.
    fn input(&mut self, id: NodeId, frame: FrameId) -> Option<Input> {
        let intermediate = self.intermediate_for(id, &self.lists_of(frame));
        let source = match (intermediate, self.out.body.op(id)) {
            (Some(intermediate), _) => Source::Intermediate(intermediate),
            (None, Op::Load(access)) => Source::Operand(access.clone()),
            (None, Op::Index(axis)) => Source::Index(*axis),
            (None, Op::Attribute(attribute)) => return Some(Input::Number(attribute.0)),
            (None, Op::Len(axis)) => {
                // The lengths follow the attributes among the numbers of a call.
                let attributes = self.checked.signature.attributes.len();
                return Some(Input::Number(attributes + place_of(&mut self.out.measured, *axis)));
            }
            (None, _) => return None,
        };
        let stream = Stream { source, frame, is_written: false, field: 0, whole: None };
        Some(Input::Stream(self.stream_for(id, stream)))
    }

    /// How often a node changes that a step reads from a stream.
    fn variation_of_stream(&self, id: NodeId, stream: StreamId) -> Varies {
        let axes = self.out.body.axes(id);
        let frame = &self.out.frames[self.out.streams[stream].frame];
        let is_same_along_row = match frame.list {
            Some(list) => !axes.meets(AxisSet::of(&self.out.lists[list])),
            // With no list, the runtime may run a row along any axis.
            None => axes.is_empty() && self.out.intermediate_of(stream).is_none(),
        };
        if is_same_along_row { Varies::ByRow } else { Varies::ByElement }
    }

    /// Puts a costly line under a branch, if it matters only on one side of a condition that never varies.
    fn branch_around_costly_lines(
        &self,
        lines: &mut [Line],
        variations: &BTreeMap<NodeId, Varies>,
    ) {
        for line in lines {
            let is_computed_in_loop = line.varies != Varies::Never && line.input.is_none();
            let body = &self.out.body;
            // The first argument stands in for a result that is skipped, so it must be of the same type.
            let has_stand_in =
                || body.lane(body.op(line.id).arguments()[0]).or(body.lane(line.id)).is_none();
            if is_computed_in_loop && body.is_costly(line.id) && has_stand_in() {
                // The nodes that scheduling has added to the body have no entry.
                let guard = self.guards.get(line.id.0).copied().flatten();
                line.when = guard
                    .filter(|(condition, _)| variations.get(condition) == Some(&Varies::Never));
            }
        }
    }

    /// Where a condition takes a branch anyway, a `Select` by it needs no blend.
    fn select_by_branch(&self, lines: &mut [Line]) {
        let guards = lines.iter().filter_map(|line| line.when);
        let branching: Vec<_> = guards.map(|(condition, _)| condition).collect();
        for line in lines.iter_mut().filter(|line| line.input.is_none()) {
            if let Op::Apply(Function::Select, arguments) = self.out.body.op(line.id) {
                let condition = arguments[0];
                line.when = branching.contains(&condition).then_some((condition, true));
            }
        }
    }
}
