//! Cuts a kernel into *stages*, where one program would compute a value again for each tap of a window.
//!
//! A pick is lowered by moving it down to the loads, so a 3 x 3 window over a `dot` has nine times that
//! `dot`'s work. Here such a value is *stored* instead: a stage of its own writes it, and later stages
//! pick from it as from an input. Each element is the same arithmetic either way, so no bit changes. The
//! runtime has both forms, and chooses by the lengths of a call and its scratch.

use super::lower::{Lowered, Target};
use super::pick::{PickedValue, substitute};
use super::{Atom, Checked, Operand, Signature, Term};
use crate::dtype::{Dtype, Storage};
use crate::ir::{Access, AxisSet, Body, Function, NodeId, Op, OperandId, Pick};
use crate::limits;
use std::collections::BTreeMap;

/// A body as it was lowered, which still has the values that were picked from.
pub(crate) struct Draft {
    pub(super) body: Body,
    pub(super) picked: Vec<PickedValue>,
}

/// The stages of a kernel in their order. There are none if it stores nothing, or if they break a limit.
pub(crate) fn stages<'a>(kernel: &Checked<'a>) -> Vec<Checked<'a>> {
    let Some(draft) = &kernel.draft else { return Vec::new() };
    let mut body = draft.body.clone();
    body.forget_operands_from(kernel.signature.inputs);
    let mut cutter = Cutter {
        draft,
        body,
        inputs: kernel.signature.inputs,
        stored: Vec::new(),
        done: BTreeMap::new(),
    };
    let results: Vec<_> = draft.body.results.iter().map(|&result| cutter.staged(result)).collect();
    let count = cutter.stored.len();
    if !(1..=limits::MAX_STORED_VALUES).contains(&count)
        || kernel.signature.operands.len() + count > limits::MAX_OPERANDS
    {
        return Vec::new();
    }
    let stages = (0..=count).map(|number| cutter.stage(kernel, number, &results));
    stages.collect::<syn::Result<_>>().unwrap_or_default()
}

struct Cutter<'a> {
    draft: &'a Draft,
    /// The draft's nodes, and then those that read stored values. Those are the operands after the inputs.
    body: Body,
    inputs: usize,
    stored: Vec<NodeId>,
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
            value = self.store(value);
        }
        substitute(&mut self.body, value, &picked.picks, picked.otherwise).unwrap_or(picked.result)
    }

    /// An operand of a `dot` that comes from a window is stored too. Both products then get the tiles
    /// that suit them, as a depthwise filter and the 1 x 1 convolution after it need.
    fn staged_operation(&mut self, id: NodeId) -> NodeId {
        let op = match self.draft.body.op(id).with_arguments(|argument| self.done[&argument]) {
            Op::Dot(list, sides) => Op::Dot(
                list,
                sides.map(|side| match self.comes_from_window(side) {
                    true => self.store(side),
                    false => side,
                }),
            ),
            op => op,
        };
        self.body.intern(op)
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
        let varying =
            body.needed_by(&[value], |_| false).into_iter().filter(|&id| body.axes(id).meets(axes));
        let ops: Vec<_> = varying.map(|id| body.op(id)).collect();
        let most_axes = picked.picks.iter().map(|pick| body.axes(pick.1).members().count()).max();

        let has_product = body.ops().any(|(_, op)| matches!(op, Op::Dot(..)));
        let saves_work = match most_axes.unwrap_or(0) {
            0 => false,
            _ if ops.iter().any(|op| op.list().is_some()) => true,
            1 => self.repeats_lookups(picked, &ops),
            // Arithmetic is cheap to repeat in registers, but a product would stage it for each tap.
            _ => has_product || ops.iter().any(|op| op.is_costly()),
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
        self.draft.picked.iter().filter(|other| other.value == picked.value).count() > 1
            && ops.iter().any(has_lookup)
    }

    /// The load of a stored value.
    fn store(&mut self, value: NodeId) -> NodeId {
        let number = self.stored.iter().position(|&stored| stored == value).unwrap_or_else(|| {
            self.body.add_operand(self.body.axes(value));
            self.stored.push(value);
            self.stored.len() - 1
        });
        self.body.intern(Op::Load(Access::whole(self.inputs + number)))
    }

    /// The stage that writes a stored value, or after the last of those the kernel's `results`.
    fn stage<'a>(
        &self,
        kernel: &Checked<'a>,
        number: usize,
        results: &[NodeId],
    ) -> syn::Result<Checked<'a>> {
        let is_last = number == self.stored.len();
        let (inputs, outputs) = kernel.signature.operands.split_at(self.inputs);
        let values = self
            .stored
            .iter()
            .enumerate()
            .take(number + 1)
            .map(|(i, &value)| stored_operand(i, self.body.axes(value)));
        let outputs = outputs.iter().filter(|_| is_last).cloned();
        let operands = inputs.iter().cloned().chain(values).chain(outputs).collect();
        let mut signature =
            Signature { operands, inputs: self.inputs + number, ..kernel.signature.clone() };
        // A stage has no formulas for lengths, but the constant ones say which taps to unroll.
        for (axis, length) in signature.axes.iter_mut().zip(&kernel.lengths) {
            let constant = length.and_then(|length| kernel.body.constant(length));
            axis.fixed = axis.fixed.or(constant.map(|constant| constant.wide() as usize));
        }

        let moved =
            |target: &Target| Target { operand: OperandId(target.operand.0 + number), ..*target };
        let (roots, targets) = match is_last {
            true => (results, kernel.targets.iter().map(moved).collect()),
            false => {
                let target =
                    Target { operand: OperandId(signature.inputs), field: 0, ..kernel.targets[0] };
                (&self.stored[number..=number], vec![target])
            }
        };
        let lowered = Lowered {
            body: self.reading_stored_values(roots, number),
            lengths: vec![None; signature.axes.len()],
            targets,
            helpers: Vec::new(),
            shadowings: Vec::new(),
            draft: None,
        };
        Ok(Checked { is_stage: true, ..Checked::new(kernel.syntax, signature, lowered)? })
    }

    /// A body with some results, which loads the first `count` stored values where it is not picking too.
    fn reading_stored_values(&self, results: &[NodeId], count: usize) -> Body {
        let mut body = self.body.clone();
        let stored = &self.stored[..count];
        let mut renamed = BTreeMap::new();
        for id in self.body.needed_by(results, |id| stored.contains(&id)) {
            let op = match stored.iter().position(|&value| value == id) {
                Some(number) => Op::Load(Access::whole(self.inputs + number)),
                None => self.body.op(id).with_arguments(|argument| renamed[&argument]),
            };
            renamed.insert(id, body.intern(op));
        }
        body.results = results.iter().map(|result| renamed[result]).collect();
        body.compacted(&mut [])
    }
}

/// A stored value is of the working type, whichever that is in a variant.
fn stored_operand(number: usize, axes: AxisSet) -> Operand {
    let working_types = ["f32", "f64"].into_iter().filter_map(Dtype::named);
    Operand {
        name: format!("stored value {number}"),
        terms: working_types
            .map(|dtype| Term::Atom(Atom::Storage(Storage::plain(dtype))))
            .collect(),
        axes: axes.members().collect(),
        joined: 0,
    }
}
