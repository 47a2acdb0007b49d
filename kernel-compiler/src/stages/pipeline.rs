//! Orders the stages of a kernel that no one program can compute.
//!
//! Each producer's stages come before the first stage that loads its results. They go within the steps of
//! the innermost scan whose state they depend on, and no further in. So what does not depend on a state is
//! computed for many steps at once.

use super::extract::{self, Role, Unit, Use, Write, holder, nodes_of};
use super::{bands, readouts, recurrences, sharing};
use crate::check::{Checked, at_most};
use crate::ir::{
    Access, AxisId, AxisSet, Body, Lane, List, NodeId, Op, OperandId, ProducerId, ProducerKind,
};
use crate::limits;
use std::collections::{BTreeMap, BTreeSet};
use syn::{Error, Result};

/// It becomes the runtime's `Pipeline`, whose documentation gives the fields.
pub(crate) struct Pipeline<'a> {
    pub(crate) units: Vec<Unit<'a>>,
    pub(crate) values: BTreeMap<OperandId, Value>,
    pub(crate) stages: Vec<Stage>,
    pub(crate) checking_stages: usize,
    pub(crate) independent: AxisSet,
    pub(crate) replaceable: Vec<u16>,
}

pub(crate) struct Value {
    pub(crate) axes: AxisSet,
    pub(crate) lane: Option<Lane>,
    pub(crate) scanned: Option<AxisId>,
    pub(crate) keeps: Keeps,
    pub(crate) banded: Option<AxisId>,
    pub(crate) order: Order,
    pub(crate) copy_of: Option<OperandId>,
    pub(crate) copied_to: Option<OperandId>,
}

/// How many steps of a scan a value holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Keeps {
    /// All that a stage may read: those of one band, if the scan runs in bands.
    All,
    Two,
    One,
}

/// How a value's axes lie in memory.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Order {
    Like(AxisSet),
    Outermost(List, AxisSet),
    Innermost(List),
}

/// The numbers in these are those of units.
#[derive(Clone)]
pub(crate) enum Stage {
    Tiled(usize),
    Scan { axis: AxisId, summed: Option<AxisId>, unit: usize },
    Check { place: OperandId, axis: AxisId, may_drop: bool },
    Scatter { list: List, places: Vec<(AxisId, OperandId)>, unit: usize },
    Top { list: List, rank: AxisId, operands: [OperandId; 3] },
    Steps(AxisId, Vec<Stage>),
    Bands(AxisId, Vec<Stage>),
}

/// The stages of the whole call, or of a step of one scan.
pub(super) struct Block {
    pub(super) scan: Option<ProducerId>,
    /// The axes of that scan and of those around it.
    pub(super) fixed: AxisSet,
    pub(super) stages: Vec<Stage>,
}

pub(super) struct Builder<'a, 'k> {
    pub(super) kernel: &'k Checked<'a>,
    pub(super) body: Body,
    pub(super) units: Vec<Unit<'a>>,
    pub(super) values: BTreeMap<OperandId, Value>,
    /// The blocks that are being built, the outermost first.
    pub(super) blocks: Vec<Block>,
    produced: BTreeSet<ProducerId>,
    /// The stored places of each scatter whose check has been added.
    places: BTreeMap<ProducerId, Vec<(AxisId, OperandId)>>,
}

pub(crate) fn build<'a>(kernel: &Checked<'a>, body: &Body) -> Result<Pipeline<'a>> {
    let body = sharing::with_shared_reductions(kernel, body);
    // A readout gives its step more operands, which may pass their limit.
    build_stages(kernel, readouts::with_readouts(body.clone()))
        .or_else(|_| build_stages(kernel, body))
}

fn build_stages<'a>(kernel: &Checked<'a>, body: Body) -> Result<Pipeline<'a>> {
    let mut builder = Builder {
        kernel,
        body,
        units: Vec::new(),
        values: BTreeMap::new(),
        blocks: vec![Block { scan: None, fixed: AxisSet::default(), stages: Vec::new() }],
        produced: BTreeSet::new(),
        places: BTreeMap::new(),
    };
    for id in builder.body.used_producers() {
        if builder.body.producers[id].scatter().is_some() && builder.scans_around(id).is_empty() {
            builder.checked_places(id, 0)?;
        }
    }
    let checking = std::mem::take(&mut builder.blocks[0].stages);
    builder.add_outputs()?;

    let Builder { units, mut values, mut blocks, .. } = builder;
    at_most(
        values.len(),
        limits::MAX_PIPELINE_VALUES,
        "values to store",
        kernel.syntax.name.span(),
    )?;
    let rest = blocks.remove(0).stages;
    let (stages, checking_stages) = bands::group(&units, &mut values, [checking, rest]);
    for unit in
        units.iter().filter(|unit| matches!(unit.role, Role::Scan { has_readout: true, .. }))
    {
        let (_, states) = unit.writes().split_last().expect("the step has a readout");
        let is_replaced = |state: &Use| values[&state.operand].keeps == Keeps::One;
        assert!(
            states.iter().all(is_replaced),
            "a step with a readout reads its state where it writes it"
        );
    }
    Ok(Pipeline {
        independent: bands::independent_axes(kernel, &units, &stages),
        replaceable: bands::replaceable_inputs(kernel, &units, &values, &stages),
        units,
        values,
        stages,
        checking_stages,
    })
}

impl Builder<'_, '_> {
    fn add_outputs(&mut self) -> Result<()> {
        let mut writes = Write::outputs(self.kernel, &self.body);
        let for_places: Vec<_> = self.values.keys().copied().collect();
        self.produce_for(&writes.iter().map(|write| write.value).collect::<Vec<_>>())?;
        writes.retain(|write| match self.body.op(write.value) {
            Op::Load(access) if access.picks.is_empty() => {
                access.operand.is_none_or(|operand| holder(&self.body, operand) != write.to.operand)
            }
            _ => true,
        });
        // No output may be written until all the places of scatters have been checked.
        let may_write_early = !bands::checks_late(&self.blocks[0].stages);
        let (mut copies, mut others) = (Vec::new(), Vec::new());
        for write in writes {
            match self
                .copied_scan(&write)
                .filter(|results| may_write_early && !for_places.contains(results))
            {
                Some(results) => {
                    self.values
                        .entry(results)
                        .and_modify(|value| value.copied_to = Some(write.to.operand));
                    copies.push(write);
                }
                None => others.push(write),
            }
        }
        // A copy reads no input. It comes last, since its output may take the place of one that the others read.
        self.add_tiled(0, others)?;
        copies.into_iter().try_for_each(|copy| self.add_tiled(0, vec![copy]))
    }

    /// The results of an elementwise scan, if an output is the first to be only a copy of them.
    fn copied_scan(&self, write: &Write) -> Option<OperandId> {
        let Op::Load(Access { operand: Some(results), picks, .. }) = self.body.op(write.value)
        else {
            return None;
        };
        let value = self.values.get(results)?;
        let output = write.to.operand;
        let is_copy = picks.is_empty()
            && value.axes == self.body.axes_of_operand(output)
            && self.kernel.targets.iter().filter(|target| target.operand == output).count() == 1;
        let is_elementwise = value.scanned.is_some()
            && recurrences::is_elementwise(&self.body, self.body.stored(*results)?.producer);
        (is_copy && is_elementwise && value.copied_to.is_none()).then_some(*results)
    }

    /// The scans whose states a producer depends on.
    pub(super) fn scans_around(&self, id: ProducerId) -> Vec<ProducerId> {
        let mut states = self.body.states_under(&self.body.producers[id].nodes());
        states.retain(|&other| other != id);
        states
    }

    /// Adds the stages of each producer whose results some nodes load, unless they have been added.
    pub(super) fn produce_for(&mut self, roots: &[NodeId]) -> Result<()> {
        let loads = nodes_of(&self.body, roots).into_iter();
        let producers: Vec<_> = loads.filter_map(|id| self.body.producer_read_by(id)).collect();
        producers.into_iter().try_for_each(|id| self.produce(id))
    }

    fn produce(&mut self, id: ProducerId) -> Result<()> {
        if !self.produced.insert(id) {
            return Ok(());
        }
        let scans = self.scans_around(id);
        let is_open = |scan: &ProducerId| self.blocks.iter().any(|block| block.scan == Some(*scan));
        if !scans.iter().all(is_open) {
            return Err(self.unsupported("a window over the old value of a `scatter`"));
        }
        let is_around = |block: &Block| block.scan.is_none_or(|scan| scans.contains(&scan));
        let block = self.blocks.iter().rposition(is_around).expect("the call is around all");
        // The steps that are further in are set aside, so that the new stages' own can follow theirs.
        let further_in = self.blocks.split_off(block + 1);
        let producer = self.body.producers[id].clone();
        match producer.kind {
            ProducerKind::Expression => {
                let part = producer.parts[0];
                self.add_value(
                    part.result,
                    block,
                    Order::Like(self.body.axes_of_operand(part.result)),
                );
                self.add_tiled(block, vec![Write::present(part.result, part.value)])?;
            }
            ProducerKind::Scan(axis) => self.add_scan(id, axis, block)?,
            ProducerKind::Scatter(_) => self.add_scatter(id, block)?,
            ProducerKind::Top { list, rank, positions } => {
                let part = producer.parts[0];
                let axes = self.body.axes(part.value) | AxisSet::of(&list);
                let [ranked] = self.add_terms(
                    block,
                    &[(part.value, axes)],
                    Order::Innermost(list.clone()),
                )?[..] else {
                    unreachable!("there is one term")
                };
                for result in [part.result, positions] {
                    self.add_value(result, block, Order::Innermost(vec![rank]));
                }
                self.blocks[block].stages.push(Stage::Top {
                    list,
                    rank,
                    operands: [ranked, part.result, positions],
                });
            }
        }
        self.blocks.extend(further_in);
        Ok(())
    }

    pub(super) fn unsupported(&self, what: &str) -> Error {
        Error::new(
            self.kernel.syntax.name.span(),
            format!("this kernel has {what}, which is not supported; use two kernels"),
        )
    }

    /// Gives a stored value room in a block. It has one position of the axes of the steps around that.
    pub(super) fn add_value(
        &mut self,
        operand: OperandId,
        block: usize,
        order: Order,
    ) -> &mut Value {
        let stored = self.body.stored(operand).expect("only stored values take room");
        let axes = stored.axes - self.blocks[block].fixed;
        let value = Value {
            axes,
            lane: stored.lane,
            scanned: None,
            keeps: Keeps::All,
            banded: None,
            order,
            copy_of: None,
            copied_to: None,
        };
        self.values.entry(operand).or_insert(value)
    }

    /// Stores some nodes, each along some axes, for a stage that is not tiled. Each has an array of its
    /// own, in the order that the stage wants, unless it is an input that the runtime can read in place.
    pub(super) fn add_terms(
        &mut self,
        block: usize,
        terms: &[(NodeId, AxisSet)],
        order: Order,
    ) -> Result<Vec<OperandId>> {
        let (mut operands, mut computed) = (Vec::new(), Vec::new());
        for &(value, axes) in terms {
            let operand = self.body.store_anew(value, axes);
            self.produced.extend(self.body.stored(operand).map(|stored| stored.producer));
            let copy_of = match self.body.op(value) {
                Op::Load(access) if access.picks.is_empty() && self.body.axes(value) == axes => {
                    access.operand
                }
                _ => None,
            };
            let copy_of = copy_of.filter(|&input| self.body.stored(input).is_none() && block == 0);
            self.add_value(operand, block, order.clone()).copy_of = copy_of;
            match copy_of {
                Some(_) => self.add_tiled(block, vec![Write::present(operand, value)])?,
                None => computed.push(Write::present(operand, value)),
            }
            operands.push(operand);
        }
        self.add_tiled(block, computed)?;
        Ok(operands)
    }

    /// Adds a stage for each set of axes among some results.
    pub(super) fn add_tiled(&mut self, block: usize, writes: Vec<Write>) -> Result<()> {
        for mut writes in sharing::by_axes(&self.body, writes) {
            let mut roots: Vec<_> = writes.iter().map(|write| write.value).collect();
            self.localize(block, &mut roots)?;
            writes.iter_mut().zip(&roots).for_each(|(write, &root)| write.value = root);
            self.produce_for(&roots)?;
            let unit =
                extract::tiled(self.kernel, &self.body, &[], &writes, self.blocks[block].fixed)?;
            self.units.push(unit);
            self.blocks[block].stages.push(Stage::Tiled(self.units.len() - 1));
        }
        Ok(())
    }

    /// The stored places of a scatter, after the stages that compute and check them.
    pub(super) fn checked_places(
        &mut self,
        id: ProducerId,
        block: usize,
    ) -> Result<Vec<(AxisId, OperandId)>> {
        if !self.places.contains_key(&id) {
            let scatter =
                self.body.producers[id].scatter().expect("only a scatter has places").clone();
            let terms: Vec<_> =
                scatter.places.iter().map(|&(_, place)| (place, self.body.axes(place))).collect();
            let axes = terms.iter().fold(AxisSet::default(), |all, term| all | term.1);
            let stored = self.add_terms(block, &terms, Order::Like(axes))?;
            let places: Vec<_> = scatter.places.iter().map(|&(axis, _)| axis).zip(stored).collect();
            let check =
                |&(axis, place): &_| Stage::Check { place, axis, may_drop: scatter.kept.is_some() };
            self.blocks[block].stages.extend(places.iter().map(check));
            self.places.insert(id, places);
        }
        Ok(self.places[&id].clone())
    }
}

impl Stage {
    /// The stages that do its work: itself, or those within it.
    pub(super) fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::Steps(_, stages) | Self::Bands(_, stages) => {
                stages.iter().flat_map(Self::leaves).collect()
            }
            _ => vec![self],
        }
    }

    pub(super) fn unit(&self) -> Option<usize> {
        match *self {
            Self::Tiled(unit) | Self::Scan { unit, .. } | Self::Scatter { unit, .. } => Some(unit),
            _ => None,
        }
    }

    pub(super) fn reads(&self, units: &[Unit<'_>]) -> Vec<Use> {
        let mut reads = Vec::new();
        for leaf in self.leaves() {
            reads.extend(leaf.unit().into_iter().flat_map(|unit| units[unit].reads()));
            match leaf {
                Self::Check { place, .. } | Self::Top { operands: [place, ..], .. } => {
                    reads.push(Use::present(*place))
                }
                Self::Scatter { places, .. } => {
                    reads.extend(places.iter().map(|&(_, place)| Use::present(place)))
                }
                _ => {}
            }
        }
        reads
    }

    pub(super) fn writes(&self, units: &[Unit<'_>]) -> Vec<OperandId> {
        let of_leaf = |leaf: &Self| match (leaf, leaf.unit()) {
            (Self::Top { operands, .. }, _) => operands[1..].to_vec(),
            (_, unit) => unit
                .into_iter()
                .flat_map(|unit| units[unit].writes())
                .map(|own| own.operand)
                .collect(),
        };
        self.leaves().into_iter().flat_map(of_leaf).collect()
    }
}
