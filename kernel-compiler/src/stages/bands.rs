//! Finds the axes along which the stages of a pipeline can be run a range at a time.
//!
//! A stage is *pointwise* in an axis if its results at one position need its operands at only that one. Such
//! stages around a scan, a scatter or a selection run with it in *bands*, so that what they store for one
//! another stays in cache.

use super::extract::{Unit, When};
use super::pipeline::{Keeps, Stage, Value};
use crate::check::Checked;
use crate::ir::{AxisId, AxisSet, Op, OperandId};
use std::collections::BTreeMap;

/// Whether a tiled unit never looks along an axis, nor at its positions or its length.
fn is_blind_to(unit: &Unit<'_>, axis: AxisId) -> bool {
    unit.checked.body.ops().all(|(_, op)| match op {
        Op::Index(own) | Op::Len(own) => *own != axis,
        Op::Load(access) => access.picks.iter().all(|pick| pick.axis != Some(axis)),
        op => op.list().is_none_or(|list| !list.contains(&axis)),
    })
}

fn writes_along(unit: &Unit<'_>, axis: AxisId) -> bool {
    let signature = &unit.checked.signature;
    signature.operands[signature.inputs..].iter().all(|output| output.axes.contains(&axis))
}

/// The axis that a stage takes in order, and can take a band of at a time.
fn banded_axis(stage: &Stage) -> Option<AxisId> {
    let axis = match stage {
        Stage::Scan { axis, .. } | Stage::Steps(axis, _) => axis,
        Stage::Scatter { list, .. } => list.first()?,
        Stage::Top { list, .. } if list.len() == 1 => &list[0],
        _ => return None,
    };
    Some(*axis).filter(|&axis| axis != AxisId::REST)
}

/// Whether a place is checked within the steps of a scan. Nothing may be written until those have ended.
pub(super) fn checks_late(stages: &[Stage]) -> bool {
    let mut within_steps =
        stages.iter().filter(|stage| !matches!(stage, Stage::Check { .. })).flat_map(Stage::leaves);
    within_steps.any(|leaf| matches!(leaf, Stage::Check { .. }))
}

/// Groups each of two runs of stages into bands, and notes which values hold only a band. It gives all the
/// stages, and the number that the first run has become.
pub(super) fn group(
    units: &[Unit<'_>],
    values: &mut BTreeMap<OperandId, Value>,
    runs: [Vec<Stage>; 2],
) -> (Vec<Stage>, usize) {
    let all = runs.concat();
    for leaf in all.iter().flat_map(Stage::leaves) {
        for read in leaf.reads(units).into_iter().filter(|read| read.when == When::Present) {
            values.entry(read.operand).and_modify(|value| value.keeps = Keeps::All);
        }
    }
    let grouper = Grouper { units, may_follow: !checks_late(&all) };
    let [mut checking, mut rest] = runs;
    grouper.group(&mut checking, &rest, values);
    grouper.group(&mut rest, &checking, values);
    let count = checking.len();
    ([checking, rest].concat(), count)
}

struct Grouper<'a> {
    units: &'a [Unit<'a>],
    /// Whether the stages that read a scan's results may join its bands.
    may_follow: bool,
}

impl Grouper<'_> {
    fn is_pointwise(&self, stage: &Stage, axis: AxisId) -> bool {
        matches!(*stage, Stage::Tiled(unit) if is_blind_to(&self.units[unit], axis) && writes_along(&self.units[unit], axis))
    }

    fn reads_from(&self, reader: &Stage, writer: &Stage) -> bool {
        let written = writer.writes(self.units);
        reader.reads(self.units).iter().any(|read| written.contains(&read.operand))
    }

    fn group(
        &self,
        stages: &mut Vec<Stage>,
        others: &[Stage],
        values: &mut BTreeMap<OperandId, Value>,
    ) {
        let mut number = 0;
        while number < stages.len() {
            let members = banded_axis(&stages[number])
                .map(|axis| (axis, self.members(stages, others, number, axis)));
            let Some((axis, is_member)) =
                members.filter(|(_, all)| all.iter().filter(|&&is| is).count() > 1)
            else {
                number += 1;
                continue;
            };
            let is_result_of_loop = |operand| stages[number].writes(self.units).contains(&operand);
            let outside = || {
                stages.iter().zip(&is_member).filter(|own| !own.1).map(|own| own.0).chain(others)
            };
            let inside = stages.iter().zip(&is_member).filter(|own| *own.1).map(|own| own.0);
            for operand in inside.flat_map(|stage| stage.writes(self.units)) {
                let mut reads = outside().flat_map(|stage| stage.reads(self.units));
                let is_read_outside =
                    reads.any(|read| read.operand == operand && read.when == When::Present);
                let holds_band = |value: &&mut Value| {
                    value.axes.has(axis)
                        && !is_read_outside
                        && (value.scanned == Some(axis) || !is_result_of_loop(operand))
                };
                if let Some(value) = values.get_mut(&operand).filter(holds_band) {
                    value.banded = Some(axis);
                }
            }

            let earlier_members = is_member[..number].iter().filter(|&&is| is).count();
            let mut flags = is_member.into_iter();
            let members = stages.extract_if(.., |_| flags.next() == Some(true)).collect();
            number -= earlier_members;
            stages.insert(number, Stage::Bands(axis, members));
            number += 1;
        }
    }

    /// For each stage, whether it joins the bands of the one with this number.
    fn members(
        &self,
        stages: &[Stage],
        others: &[Stage],
        number: usize,
        axis: AxisId,
    ) -> Vec<bool> {
        let mut is_member = vec![false; stages.len()];
        is_member[number] = true;
        let gives_steps = matches!(stages[number], Stage::Scan { .. } | Stage::Steps(..));
        for later in (number + 1..stages.len()).filter(|_| gives_steps && self.may_follow) {
            let stage = &stages[later];
            let sources: Vec<_> =
                (number..later).filter(|&other| self.reads_from(stage, &stages[other])).collect();
            let of_loop = stages[number].writes(self.units);
            let reads_last = stage
                .reads(self.units)
                .iter()
                .any(|read| read.when != When::Present && of_loop.contains(&read.operand));
            is_member[later] = self.is_pointwise(stage, axis)
                && !sources.is_empty()
                && sources.iter().all(|&source| is_member[source])
                && !reads_last
                && self.writes_present(stage);
        }
        for earlier in (0..number).rev() {
            let stage = &stages[earlier];
            let readers: Vec<_> = (earlier + 1..stages.len())
                .filter(|&other| self.reads_from(&stages[other], stage))
                .collect();
            is_member[earlier] = self.is_pointwise(stage, axis)
                && !readers.is_empty()
                && readers.iter().all(|&reader| is_member[reader])
                && !others.iter().any(|other| self.reads_from(other, stage))
                && self.writes_present(stage);
        }
        is_member
    }

    /// Whether a stage is not the start of a scan or of a scatter.
    fn writes_present(&self, stage: &Stage) -> bool {
        stage.unit().is_some_and(|unit| {
            self.units[unit].writes().iter().all(|own| own.when == When::Present)
        })
    }
}

/// The axes along which the whole pipeline can be cut. A stage that lacks one runs again for each range,
/// so it may be neither a product nor one that writes an output.
pub(super) fn independent_axes(
    kernel: &Checked<'_>,
    units: &[Unit<'_>],
    stages: &[Stage],
) -> AxisSet {
    fn allows(stage: &Stage, units: &[Unit<'_>], axis: AxisId) -> bool {
        match stage {
            Stage::Tiled(unit) => {
                let unit = &units[*unit];
                let has_product = unit.checked.body.ops().any(|(_, op)| matches!(op, Op::Dot(..)));
                is_blind_to(unit, axis) && (writes_along(unit, axis) || !has_product)
            }
            Stage::Scan { axis: own, summed, .. } => *own != axis && *summed != Some(axis),
            Stage::Check { axis: own, .. } => *own != axis,
            Stage::Scatter { list, .. } => !list.contains(&axis),
            Stage::Top { list, rank, .. } => !list.contains(&axis) && *rank != axis,
            Stage::Steps(own, stages) | Stage::Bands(own, stages) => {
                *own != axis && stages.iter().all(|stage| allows(stage, units, axis))
            }
        }
    }
    let outputs = &kernel.signature.operands[kernel.signature.inputs..];
    let mut axes = outputs[0].axes.clone();
    axes.retain(|axis| outputs.iter().all(|output| output.axes.contains(axis)));
    axes.retain(|&axis| {
        !checks_late(stages) && stages.iter().all(|stage| allows(stage, units, axis))
    });
    AxisSet::of(&axes)
}

/// For each output, a bit for each input whose memory it may take. That input is read before the output is
/// written, or else element by element as it is.
pub(super) fn replaceable_inputs(
    kernel: &Checked<'_>,
    units: &[Unit<'_>],
    values: &BTreeMap<OperandId, Value>,
    stages: &[Stage],
) -> Vec<u16> {
    let leaves: Vec<_> = stages.iter().flat_map(Stage::leaves).collect();
    let reads = |stage: &Stage, input: OperandId| {
        let is_input = |operand| {
            operand == input || values.get(&operand).is_some_and(|own| own.copy_of == Some(input))
        };
        stage.reads(units).iter().any(|read| is_input(read.operand))
    };
    let is_elementwise = |stage: &Stage, input: OperandId| {
        let Stage::Tiled(unit) = *stage else { return false };
        units[unit].checked.body.ops().all(|(_, op)| match op {
            Op::Load(access) => {
                access.picks.is_empty()
                    || access.operand.is_none_or(|own| units[unit].uses[own.0].operand != input)
            }
            op => op.list().is_none(),
        })
    };
    let signature = &kernel.signature;
    let of_output = |output: usize| {
        let first = leaves.iter().position(|leaf| leaf.writes(units).contains(&OperandId(output)));
        let (writer, later) =
            leaves[first.unwrap_or(0)..].split_first().expect("a stage writes each output");
        let is_free = |&input: &usize| {
            let input = OperandId(input);
            !later.iter().any(|leaf| reads(leaf, input))
                && (!reads(writer, input) || is_elementwise(writer, input))
        };
        (0..signature.inputs).filter(is_free).fold(0, |bits, input| bits | 1 << input)
    };
    (signature.inputs..signature.operands.len()).map(of_output).collect()
}
