//! Chooses the values that are worth *storing*, where one program would compute them several times.
//!
//! A pick is lowered by moving it down to the loads, so a 3 x 3 window over a `dot` has nine times that
//! `dot`'s work. Here such a value gets a producer instead: a stage of its own writes it, and later stages
//! pick from it as from an input. Each element is the same arithmetic either way, so no bit changes.

use super::lower::BitOperand;
use super::nesting;
use super::pick::{PickedValue, substitute};
use crate::ir::{Access, AxisSet, Body, Function, NodeId, Op, Pick};
use crate::limits;
use proc_macro2::Span;
use std::collections::BTreeMap;

/// A body as it was lowered, which still has the values that were picked from.
pub(crate) struct Draft {
    pub(crate) body: Body,
    pub(super) picked: Vec<PickedValue>,
    pub(crate) bit_operands: Vec<BitOperand>,
    /// Where each producer is written.
    pub(crate) producer_spans: Vec<Span>,
}

/// What is stored beside the values that a pick would compute several times.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Extras {
    /// All [misfits](nesting).
    Misfits,
    /// Products and reductions that are picked more than once, and reductions that misfit. The results of a
    /// product that misfits could be too many, since a pipeline must store them all.
    OfPipeline,
    None,
}

/// The body with its stored values. In a pipeline, a product or a reduction that is picked more than once
/// is stored too, so that it counts once.
///
/// Misfits are left out if they would pass the limit on stored values, since the others would then be lost too.
pub(super) fn with_stored_values(draft: &Draft, is_pipeline: bool) -> Body {
    if is_pipeline {
        return cut(draft, Extras::OfPipeline);
    }
    let body = cut(draft, Extras::Misfits);
    let fits = body.used_producers().len() <= limits::MAX_STORED_VALUES;
    if fits { body } else { cut(draft, Extras::None) }
}

fn cut(draft: &Draft, extras: Extras) -> Body {
    let mut cutter = Cutter { draft, body: draft.body.clone(), extras, done: BTreeMap::new() };
    cutter.body.results = draft.body.results.iter().map(|&result| cutter.staged(result)).collect();
    for (number, producer) in draft.body.producers.iter().enumerate() {
        cutter.body.producers[number] = producer.with_nodes(|id| cutter.staged(id));
    }
    cutter.body.compacted(&mut [])
}

struct Cutter<'a> {
    draft: &'a Draft,
    /// The draft's nodes, and then those that read stored values.
    body: Body,
    extras: Extras,
    done: BTreeMap<NodeId, NodeId>,
}

impl Cutter<'_> {
    /// A node of the draft, with loads in the place of the values that are worth storing.
    fn staged(&mut self, root: NodeId) -> NodeId {
        // Nodes are taken in order, since a recursion as deep as the body could overflow the stack.
        let mut pending = vec![root];
        while let Some(&id) = pending.last() {
            let picked = self.draft.picked.iter().find(|picked| picked.result == id);
            let needed = picked.map_or(self.draft.body.op(id).arguments(), |picked| {
                std::slice::from_ref(&picked.value)
            });
            if let Some(&missing) = needed.iter().find(|id| !self.done.contains_key(id)) {
                pending.push(missing);
                continue;
            }
            let staged = match picked {
                Some(picked) => self.staged_pick(picked),
                None => self.staged_operation(id),
            };
            self.done.insert(id, staged);
            pending.pop();
        }
        self.done[&root]
    }

    fn staged_pick(&mut self, picked: &PickedValue) -> NodeId {
        if !self.is_exact_either_way(picked) {
            return picked.result;
        }
        let mut value = self.done[&picked.value];
        if self.is_worth_storing(value, picked) {
            value = self.body.store(value);
        }
        substitute(&mut self.body, value, &picked.picks, picked.otherwise).unwrap_or(picked.result)
    }

    /// An operand of a `dot` that comes from a window is stored too. Both products then get the tiles
    /// that suit them, as a depthwise filter and the 1 x 1 convolution after it need. So is what
    /// [does not fit](nesting) the loop of a list around it.
    fn staged_operation(&mut self, id: NodeId) -> NodeId {
        let body = &self.draft.body;
        let mut op = body.op(id).with_arguments(|argument| self.done[&argument]);
        if let (Op::Dot(list, sides), Op::Dot(_, as_written)) = (&mut op, body.op(id)) {
            let (list, &[left, right]) = (AxisSet::of(list), as_written);
            for (side, [written, other]) in sides.iter_mut().zip([[left, right], [right, left]]) {
                let misfits = self.extras == Extras::Misfits
                    && (nesting::has_misfit(body, written, list)
                        || nesting::has_crossed_product(body, written, list | body.axes(other)));
                if self.comes_from_window(*side) || misfits && self.can_store(*side) {
                    *side = self.body.store(*side);
                }
            }
        }
        let staged = self.body.intern(op);
        let is_wanted = match self.extras {
            Extras::Misfits => true,
            Extras::OfPipeline => matches!(body.op(id), Op::Reduce(..)),
            Extras::None => false,
        };
        let misfits = is_wanted && nesting::misfits_a_reduction(body, id) && self.can_store(staged);
        if misfits { self.body.store(staged) } else { staged }
    }

    /// Whether a number of the working type says all that there is to say about a node.
    fn can_store(&self, value: NodeId) -> bool {
        let op = self.body.op(self.body.unchecked(value));
        !op.is_position()
            && !op.is_condition()
            && !matches!(op, Op::Load(_) | Op::Apply(Function::Only, _))
    }

    fn comes_from_window(&self, value: NodeId) -> bool {
        let body = &self.body;
        let is_window = |id: NodeId| {
            let Some(list) = body.op(id).list().map(|list| AxisSet::of(list)) else { return false };
            let slides = |axes: AxisSet| axes.meets(list) && !axes.is_within(list);
            body.needed_by(body.op(id).arguments(), |_| false).into_iter().any(|read| {
                matches!(body.op(read), Op::Load(Access { operand: Some(_), picks, .. }) if picks.iter().any(|pick| slides(pick.axes)))
            })
        };
        let computed = body.needed_by(&[value], |id| body.op(id).list().is_some());
        self.can_store(value) && computed.into_iter().any(is_window)
    }

    /// Whether a pick gives the same bits from a stored value. An index or an `else` is exact in the pick
    /// of a load, but is rounded to the working type where the pick has been moved into the body.
    fn is_exact_either_way(&self, picked: &PickedValue) -> bool {
        let body = &self.draft.body;
        let is_picked_index = |id| matches!(body.op(id), Op::Index(axis) if picked.picks.iter().any(|pick| pick.0 == *axis));
        !body.needed_by(&[picked.value], |_| false).into_iter().any(is_picked_index)
            && picked.otherwise.is_none_or(|otherwise| body.constant(otherwise).is_some())
    }

    fn is_worth_storing(&self, value: NodeId, picked: &PickedValue) -> bool {
        let body = &self.body;
        let axes = AxisSet::of(&picked.picks.iter().map(|pick| pick.0).collect::<Vec<_>>());
        let mut varying = body.needed_by(&[value], |_| false);
        varying.retain(|&id| body.axes(id).meets(axes));
        let ops: Vec<_> = varying.iter().copied().map(|id| body.op(id)).collect();
        let most_axes = picked.picks.iter().map(|pick| body.axes(pick.1).members().count()).max();

        let has_product = body.ops().any(|(_, op)| matches!(op, Op::Dot(..)));
        let has_list = ops.iter().any(|op| op.list().is_some());
        let saves_work = match most_axes.unwrap_or(0) {
            0 => self.extras == Extras::OfPipeline && has_list && self.is_picked_again(picked),
            _ if has_list => true,
            1 => self.repeats_lookups(picked, &ops),
            // Arithmetic is cheap to repeat in registers, but a product would stage it for each tap.
            _ => has_product || varying.iter().any(|&id| body.is_costly(id)),
        };
        self.can_store(value) && saves_work
    }

    /// Whether a value that is made of lookups is picked again elsewhere, as the lines that a bilinear
    /// filter has blended are. `ops` are those of its operations that the pick changes.
    fn repeats_lookups(&self, picked: &PickedValue, ops: &[&Op]) -> bool {
        let body = &self.body;
        let is_looked_up = |pick: &Pick| {
            let mut ops =
                body.needed_by(&[pick.position], |_| false).into_iter().map(|id| body.op(id));
            ops.any(|op| matches!(op, Op::Load(_) | Op::Apply(Function::Div, _)))
        };
        let has_lookup =
            |op: &&Op| matches!(op, Op::Load(access) if access.picks.iter().any(is_looked_up));
        self.is_picked_again(picked) && ops.iter().any(has_lookup)
    }

    fn is_picked_again(&self, picked: &PickedValue) -> bool {
        self.draft.picked.iter().filter(|other| other.value == picked.value).count() > 1
    }
}
