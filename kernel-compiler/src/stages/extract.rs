//! Copies some nodes of a body into a program of their own, whose operands are what those load.

use crate::check::{Atom, Checked, Operand, Target, Term};
use crate::dtype::{Dtype, Storage};
use crate::ir::{
    Access, AxisId, AxisSet, Body, Function, Lane, NodeId, Op, OperandId, Pick, ProducerKind,
    snake_case,
};
use std::collections::{BTreeMap, BTreeSet};

/// Which positions of a scan's results a stage takes. The runtime has the same type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum When {
    /// Those that the stage runs over, as for any other operand.
    Present,
    /// The state before the present step.
    Previous,
    /// The state before the first step.
    Start,
    /// The state after the last step.
    Last,
}

/// An operand of the kernel or a stored value, as an operand of a stage.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Use {
    pub(crate) operand: OperandId,
    pub(crate) when: When,
    /// Those of the axes of the steps around the stage that it picks. It has one position of the others.
    picked: AxisSet,
}

impl Use {
    pub(super) fn new(operand: OperandId, when: When) -> Self {
        Self { operand, when, picked: AxisSet::default() }
    }

    pub(super) fn present(operand: OperandId) -> Self {
        Self::new(operand, When::Present)
    }
}

/// A result of a stage.
#[derive(Clone, Copy)]
pub(super) struct Write {
    pub(super) to: Use,
    pub(super) value: NodeId,
    field: u8,
}

impl Write {
    pub(super) fn new(to: Use, value: NodeId) -> Self {
        Self { to, value, field: 0 }
    }

    pub(super) fn present(operand: OperandId, value: NodeId) -> Self {
        Self::new(Use::present(operand), value)
    }

    /// The results of the kernel.
    pub(super) fn outputs(kernel: &Checked<'_>, body: &Body) -> Vec<Self> {
        let write = |(target, &value): (&Target, _)| Self {
            field: target.field,
            ..Self::present(target.operand, value)
        };
        kernel.targets.iter().zip(&body.results).map(write).collect()
    }
}

/// What runs a stage's tile functions.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Role {
    /// A plan.
    Tiled,
    /// The loop of a scan. Each operand is a row of lanes, and the first few are the state.
    Scan {
        /// Whether the last result is the term of a sum.
        has_readout: bool,
        /// For each operand, whether the lanes of a vector share an element. It is `None` if the operand has only
        /// some of the axes that they could run along.
        are_shared: Vec<Option<bool>>,
    },
    /// The same for a scatter, with the lanes of its place along each axis.
    Scatter(Vec<Lane>),
}

/// The program of a stage.
pub(crate) struct Unit<'a> {
    pub(crate) checked: Checked<'a>,
    /// Its inputs, and then its outputs.
    pub(crate) uses: Vec<Use>,
    pub(crate) role: Role,
}

impl Unit<'_> {
    pub(super) fn reads(&self) -> &[Use] {
        &self.uses[..self.checked.signature.inputs]
    }

    pub(super) fn writes(&self) -> &[Use] {
        &self.uses[self.checked.signature.inputs..]
    }
}

/// The array that holds a stored value. A state is held with its results, and a scatter that is an
/// output is held in that.
pub(super) fn holder(body: &Body, operand: OperandId) -> OperandId {
    let Some(stored) = body.stored(operand) else { return operand };
    let producer = &body.producers[stored.producer];
    let output = producer.scatter().and_then(|scatter| scatter.output);
    output.or(producer.part_of(operand).map(|part| part.result)).unwrap_or(operand)
}

/// The axis of the scan that a stored value is a result of.
pub(super) fn scanned_axis(body: &Body, operand: OperandId) -> Option<AxisId> {
    let ProducerKind::Scan(axis) = body.producers[body.stored(operand)?.producer].kind else {
        return None;
    };
    Some(axis)
}

/// Whether a pick is `axis = len(axis) - 1`.
fn is_of_last(body: &Body, pick: &Pick, axis: AxisId) -> bool {
    let Op::Apply(Function::Sub, sides) = body.op(pick.position) else { return false };
    pick.axis == Some(axis)
        && *body.op(sides[0]) == Op::Len(axis)
        && body.constant(sides[1]).is_some_and(|one| one.wide() == 1.0)
}

/// The operand that an access reads within the steps of some `fixed` axes, and the picks that are left.
pub(super) fn use_of(body: &Body, access: &Access, fixed: AxisSet) -> Option<(Use, Vec<Pick>)> {
    let operand = access.operand?;
    let mut picks = access.picks.clone();
    let mut when = When::Present;
    if body.stored(operand).is_some_and(|stored| stored.is_state) {
        when = When::Previous;
    } else if let Some(axis) = scanned_axis(body, operand).filter(|_| access.otherwise.is_none()) {
        picks.retain(|pick| !is_of_last(body, pick, axis));
        when = if picks.len() < access.picks.len() { When::Last } else { when };
    }
    let picked =
        AxisSet::of(&picks.iter().filter_map(|pick| pick.axis).collect::<Vec<_>>()) & fixed;
    Some((Use { operand: holder(body, operand), when, picked }, picks))
}

/// The nodes of one stage: those that `roots` need, with their formulas but without checks or producers.
pub(super) fn nodes_of(body: &Body, roots: &[NodeId]) -> BTreeSet<NodeId> {
    let mut nodes = BTreeSet::new();
    let mut pending = roots.to_vec();
    while let Some(id) = pending.pop() {
        if nodes.insert(id) {
            let op = body.op(id);
            pending.extend(op.arguments());
            pending.extend(if matches!(op, Op::Load(_)) { op.formulas() } else { Vec::new() });
        }
    }
    nodes
}

/// What `explain` calls a stored value.
pub(crate) fn stored_name(kernel: &Checked<'_>, operand: OperandId) -> String {
    format!("stored value {}", operand.0 - kernel.signature.operands.len())
}

/// An operand of a stage, which lacks the axes that it has only one position of.
fn operand_of(kernel: &Checked<'_>, body: &Body, used: Use, fixed: AxisSet) -> Operand {
    let signature = &kernel.signature;
    let mut operand = match body.stored(used.operand) {
        None => signature.operands[used.operand].clone(),
        Some(stored) => {
            // A value of the working type is of whichever that is in a variant.
            let names = stored.lane.map_or(vec!["f32", "f64"], |lane| vec![lane.name()]);
            let plain = |dtype| Term::Atom(Atom::Storage(Storage::plain(dtype)));
            let terms = names.into_iter().filter_map(Dtype::named).map(plain).collect();
            let name = match used.when {
                When::Present => stored_name(kernel, used.operand),
                when => format!("{} of {}", snake_case(when), stored_name(kernel, used.operand)),
            };
            Operand { name, terms, axes: stored.axes.members().collect(), joined: 0 }
        }
    };
    let scanned = scanned_axis(body, used.operand).filter(|_| used.when != When::Present);
    let dropped = (fixed - used.picked) | AxisSet::of(scanned.as_slice());
    let joined = operand.joined;
    let kept = operand.axes.iter().enumerate().filter(|&(_, &axis)| !dropped.has(axis));
    operand.joined =
        kept.enumerate().fold(0, |bits, (new, (old, _))| bits | (joined >> old & 1) << new);
    operand.axes.retain(|&axis| !dropped.has(axis));
    operand
}

/// The unit that computes `writes` by a plan, within the steps of some `fixed` axes. Its inputs start
/// with `first`.
pub(super) fn tiled<'a>(
    kernel: &Checked<'a>,
    body: &Body,
    first: &[Use],
    writes: &[Write],
    fixed: AxisSet,
) -> syn::Result<Unit<'a>> {
    unit(kernel, body, first, writes, fixed, Role::Tiled)
}

pub(super) fn unit<'a>(
    kernel: &Checked<'a>,
    body: &Body,
    first: &[Use],
    writes: &[Write],
    fixed: AxisSet,
    role: Role,
) -> syn::Result<Unit<'a>> {
    let nodes = nodes_of(body, &writes.iter().map(|write| write.value).collect::<Vec<_>>());
    let access_of = |id: NodeId| {
        if let Op::Load(access) = body.op(id) { use_of(body, access, fixed) } else { None }
    };
    let mut uses = first.to_vec();
    for (used, _) in nodes.iter().filter_map(|&id| access_of(id)) {
        if !uses.contains(&used) {
            uses.push(used);
        }
    }
    let inputs = uses.len();
    let mut targets = Vec::new();
    for write in writes {
        uses.extend((write.field == 0).then_some(write.to));
        targets.push(Target {
            operand: OperandId(uses.len() - 1),
            field: write.field,
            ..kernel.targets[0]
        });
    }
    let mut operands: Vec<_> =
        uses.iter().map(|&used| operand_of(kernel, body, used, fixed)).collect();
    if role != Role::Tiled {
        operands
            .iter_mut()
            .for_each(|operand| (operand.axes, operand.joined) = (vec![AxisId::REST], 0));
    }

    let mut out = Body::new(operands.iter().map(Operand::axis_set).collect());
    let mut renamed = BTreeMap::new();
    for &id in &nodes {
        let op = match body.op(id).with_arguments(|argument| renamed[&argument]) {
            Op::Checked(_, value) => {
                renamed.insert(id, value);
                continue;
            }
            Op::Load(access) => {
                let (used, picks) = access_of(id).unzip();
                let picks = picks.unwrap_or(access.picks).into_iter();
                Op::Load(Access {
                    operand: uses.iter().position(|own| Some(*own) == used).map(OperandId),
                    picks: picks.map(|pick| out.pick(pick.axis, renamed[&pick.position])).collect(),
                    otherwise: access.otherwise.map(|id| renamed[&id]),
                })
            }
            op => op,
        };
        renamed.insert(id, out.intern_in(body.lane(id), op));
    }
    out.results = writes.iter().map(|write| renamed[&write.value]).collect();
    let mut checked = kernel.stage(operands, inputs, out.compacted(&mut []), targets)?;
    let is_plain =
        checked.signature.storages(OperandId(inputs)).iter().all(|own| own.granularity.is_none());
    checked.may_move_bits = is_plain || writes[0].to.when == When::Start;
    Ok(Unit { checked, uses, role })
}
