//! Runs the stages of a pipeline in order, for one batch at a time.
//!
//! There is a present *range* of each axis, which a batch, a band or a step narrows. A stage gets views of
//! those ranges, and is then an ordinary call.

use super::lanes::Array;
use crate::exec::perform::Task;
use crate::exec::{Call, Machine};
use crate::plan::pipeline::{Arrangement, Placement, stride_along};
use crate::types::binding::{AXES, Binding};
use crate::types::pipeline::{Slot, Stage, StoredValue, Unit, When};
use crate::types::program::{AxisId, AxisSet, MAX_OPERANDS};
use crate::types::scratch::Buffer;
use crate::types::{Error, Layout, MAX_RANK, Raw, Shape};
use arrayvec::ArrayVec;
use core::ops::Range;

pub(super) struct Runner<'a> {
    pub(super) call: &'a Call<'a>,
    pub(super) binding: &'a Binding,
    pub(super) arrangement: &'a Arrangement<'a>,
    /// The memory of the stored values, unless the stages are only planned.
    pub(super) memory: Option<Buffer<'a>>,
    /// What is left of a caller's scratch for the stages.
    spare: Option<Buffer<'a>>,
    pub(super) ranges: [Range<usize>; AXES],
    /// The axes whose range is the present step of a scan.
    pub(super) stepping: AxisSet,
    /// Whether the innermost of those is at an odd position.
    pub(super) is_odd_step: bool,
}

/// A tiled stage, with its views of the present ranges.
pub(super) struct StageViews {
    machine: &'static Machine,
    binding: Binding,
    pub(super) operands: ArrayVec<Raw, MAX_OPERANDS>,
}

/// What a slot stands for.
pub(super) enum Held<'a> {
    Operand(usize, &'a Raw),
    Stored(&'static StoredValue, &'a Placement),
}

impl<'a> Runner<'a> {
    pub(super) fn new(
        call: &'a Call<'a>,
        binding: &'a Binding,
        arrangement: &'a Arrangement<'a>,
        memory: Option<Buffer<'a>>,
        spare: Option<Buffer<'a>>,
    ) -> Self {
        Self {
            call,
            binding,
            arrangement,
            memory,
            spare,
            ranges: binding.lens.map(|len| 0..len),
            stepping: AxisSet(0),
            is_odd_step: false,
        }
    }

    pub(super) fn perform_batch(
        &mut self,
        batch: usize,
        stages: &'static [Stage],
        task: &mut Task<'_>,
    ) -> Result<(), Error> {
        if let Some(axis) = self.arrangement.batched {
            self.ranges[axis.index()] = self.nth_range(axis, batch);
        }
        self.perform(stages, task)
    }

    fn nth_range(&self, axis: AxisId, number: usize) -> Range<usize> {
        let extent = self.arrangement.extents[axis.index()];
        number * extent..self.binding.len(axis).min((number + 1) * extent)
    }

    /// To inspect, it takes each range of a different length once.
    pub(super) fn perform(
        &mut self,
        stages: &'static [Stage],
        task: &mut Task<'_>,
    ) -> Result<(), Error> {
        let is_run = matches!(task, Task::Run);
        for stage in stages {
            match *stage {
                Stage::Tiled(unit) => self.perform_once_along_omitted(unit, task)?,
                Stage::Bands(axis, stages) => {
                    let (len, extent) =
                        (self.binding.len(axis), self.arrangement.extents[axis.index()].max(1));
                    let count = len.div_ceil(extent);
                    let unlike_first =
                        (count > 1 && !len.is_multiple_of(extent)).then(|| count - 1);
                    let bands = if is_run { 0..count } else { 0..count.min(1) };
                    for band in bands.chain(unlike_first.filter(|_| !is_run)) {
                        self.ranges[axis.index()] = self.nth_range(axis, band);
                        self.perform(stages, task)?;
                    }
                    self.ranges[axis.index()] = 0..len;
                }
                Stage::Steps(axis, stages) => self.perform_steps(axis, stages, task)?,
                _ if !is_run => {}
                Stage::Scan { axis, summed, unit } => self.scan(axis, summed, unit),
                Stage::Check { place, axis, may_drop } => {
                    self.check_places(place, axis, may_drop)?
                }
                Stage::Scatter { list, places, unit } => self.scatter(list, places, unit),
                Stage::Top { list, rank, operands, select } => {
                    self.top(list, rank, operands, select)
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn held(&self, Slot(slot): Slot) -> Held<'a> {
        let operands = self.call.request.operands;
        let Some(number) = usize::from(slot).checked_sub(operands.len()) else {
            return Held::Operand(slot.into(), &operands[usize::from(slot)]);
        };
        let value =
            &self.call.machine.program.pipeline.expect("the kernel is a pipeline").values[number];
        let placement = &self.arrangement.values[number];
        match value.copy_of.filter(|_| placement.is_in_place) {
            Some(input) => Held::Operand(input.index(), &operands[input.index()]),
            None => Held::Stored(value, placement),
        }
    }

    /// The position along an axis that a use starts at, from -1.
    pub(super) fn first_position(&self, axis: AxisId, when: When) -> isize {
        let start = self.ranges[axis.index()].start as isize;
        match when {
            When::Present => start,
            When::Previous => start - 1,
            When::Start => -1,
            When::Last => self.binding.len(axis) as isize - 1,
        }
    }

    /// The elements of an operand from the start of the present ranges on. It has all of the axes in `whole`.
    fn array_of_operand(&self, operand: usize, whole: AxisSet) -> Array {
        let raw = &self.call.request.operands[operand];
        let mut array = Array::new(*raw);
        for dimension in 0..raw.layout.shape.len() {
            for &axis in self.binding.axes_of(operand, dimension) {
                let stride = stride_along(self.binding, operand, raw, axis).unwrap_or(0);
                let is_whole = axis.is_named() && whole.has(axis);
                let first = if is_whole { 0 } else { self.ranges[axis.index()].start };
                array.offset += first as isize * stride;
                array.axes |= 1 << axis.0;
                array.strides[axis.index()] = stride;
            }
        }
        array
    }

    /// The elements of a slot from the start of the present ranges on. It has all of the axes in `whole`.
    pub(super) fn array(&self, slot: Slot, when: When, whole: AxisSet) -> Array {
        let is_whole = |axis: AxisId| axis.is_named() && whole.has(axis);
        match self.held(slot) {
            Held::Operand(operand, _) => self.array_of_operand(operand, whole),
            Held::Stored(
                &StoredValue { scanned: Some(axis), copied_to: Some(output), .. },
                placement,
            ) if placement.is_in_output && self.first_position(axis, when) >= 0 => {
                let mut array = self.array_of_operand(output.index(), whole);
                let later =
                    self.first_position(axis, when) - self.first_position(axis, When::Present);
                array.offset += later * array.stride(Some(axis));
                array
            }
            Held::Stored(value, placement @ &Placement { dtype, start, .. }) => {
                let mut array = Array::new(Raw::new(core::ptr::null_mut(), dtype, Layout::line(0)));
                let mut elements = 1;
                for (axis, capacity, stride) in self.arrangement.layout_of(value, placement) {
                    let first = match value.scanned == Some(axis) {
                        true => {
                            assert!(!is_whole(axis), "a step sees one position of its own scan");
                            self.first_position(axis, when)
                        }
                        false if is_whole(axis) || self.arrangement.batched == Some(axis) => 0,
                        false => self.first_position(axis, When::Present),
                    };
                    array.offset += first.rem_euclid(capacity.max(1) as isize) * stride as isize;
                    array.axes |= 1 << axis.0;
                    array.strides[axis.index()] = if capacity > 1 { stride as isize } else { 0 };
                    elements = stride * capacity;
                }
                array.raw.base = self
                    .memory
                    .map_or(array.raw.base, |memory| memory.at(start, dtype.bytes_for(elements)));
                array
            }
        }
    }

    /// A slot as an operand with some axes of a signature, and the first axis of each of its dimensions. An
    /// axis of a step that it has is whole.
    #[inline(always)]
    fn view(&self, (slot, when): (Slot, When), axes: AxisSet) -> (Raw, [AxisId; MAX_RANK]) {
        let whole = AxisSet(self.stepping.0 & axes.0);
        let Array { raw, offset, strides, .. } = &mut self.array(slot, when, whole);
        let len_of = |axis: AxisId| match axis.is_named() && whole.has(axis) {
            true => self.binding.len(axis),
            false => self.ranges[axis.index()].len(),
        };
        let mut dimensions = ArrayVec::<(AxisId, usize, isize), MAX_RANK>::new();
        match self.held(slot) {
            Held::Operand(operand, raw) => {
                let all = self.binding.axes[operand]
                    .iter()
                    .zip(raw.layout.shape.iter().zip(raw.layout.strides));
                for (dimension, (&axis, (&len, stride))) in
                    all.enumerate().filter(|(_, own)| axes.has(*own.0))
                {
                    let is_one_axis = self.binding.axes_of(operand, dimension).len() == 1
                        && len == self.binding.len(axis);
                    dimensions.push((axis, if is_one_axis { len_of(axis) } else { len }, stride));
                }
            }
            Held::Stored(..) => {
                dimensions.extend(
                    self.binding
                        .members(axes)
                        .map(|axis| (axis, len_of(axis), strides[axis.index()])),
                );
            }
        }
        let (mut firsts, mut lens, mut strides) =
            ([AxisId(0); MAX_RANK], [0; MAX_RANK], [0; MAX_RANK]);
        for (i, &dimension) in dimensions.iter().enumerate() {
            (firsts[i], lens[i], strides[i]) = dimension;
        }
        let shape =
            Shape::new(&lens[..dimensions.len()]).expect("a part of an array has a good shape");
        // An operand that is whole keeps its layout, which for packed weights is more than strides.
        if *offset != 0 || matches!(self.held(slot), Held::Stored(..)) || shape != raw.layout.shape
        {
            raw.layout =
                Layout::strided(shape, &strides[..dimensions.len()], raw.layout.offset + *offset);
        }
        (*raw, firsts)
    }

    /// The present ranges of a slot, as an operand.
    pub(super) fn present_view(&self, slot: Slot) -> Raw {
        let axes = self.array(slot, When::Present, AxisSet(0)).axes & !self.stepping.0;
        let rest = if axes >> AxisId::REST.0 != 0 { 1 << AxisId::REST.0 } else { 0 };
        self.view((slot, When::Present), AxisSet((axes % (1 << AxisId::REST.0)) | rest)).0
    }

    /// A bit for each axis that the results of a stage leave out.
    pub(super) fn omitted_by(&self, unit: Unit) -> u32 {
        match unit.uses.last().map(|&(slot, _)| self.held(slot)) {
            Some(Held::Stored(_, placement)) => placement.omitted,
            _ => 0,
        }
    }

    /// Performs a stage at only one position of the axes that its results leave out.
    fn perform_once_along_omitted(&mut self, unit: Unit, task: &mut Task<'_>) -> Result<(), Error> {
        let omitted @ 1.. = self.omitted_by(unit) else { return self.perform_tiled(unit, task) };
        let ranges = self.ranges.clone();
        for (_, range) in
            self.ranges.iter_mut().enumerate().filter(|(axis, _)| omitted >> axis & 1 == 1)
        {
            range.end = range.start + 1;
        }
        let result = self.perform_tiled(unit, task);
        self.ranges = ranges;
        result
    }

    /// Whether the first slot that a stage reads and the first that it writes are one array.
    pub(super) fn is_needless_copy(&self, unit: Unit) -> bool {
        let inputs = self.call.machine.stages[unit.machine].program.inputs;
        let (read, written) = (unit.uses[0].0, unit.uses[inputs].0);
        match (self.held(read), self.held(written)) {
            (_, Held::Operand(input, _)) if input < self.call.request.program.inputs => true,
            (Held::Stored(value, placement), Held::Operand(output, _)) => {
                placement.is_in_output && value.copied_to.is_some_and(|own| own.index() == output)
            }
            _ => false,
        }
    }

    #[inline(never)]
    fn perform_tiled(&self, unit: Unit, task: &mut Task<'_>) -> Result<(), Error> {
        if self.is_needless_copy(unit) {
            return Ok(());
        }
        self.perform_on(&self.views_of(unit)?, task)
    }

    #[inline(always)]
    pub(super) fn views_of(&self, unit: Unit) -> Result<StageViews, Error> {
        let machine = self.call.machine.stages[unit.machine];
        let program = machine.program;
        let mut binding = Binding { program, ..*self.binding };
        for (axis, len) in (0..).map(AxisId).zip(&mut binding.lens) {
            if !(axis.is_named() && self.stepping.has(axis)) {
                *len = self.ranges[axis.index()].len();
            }
        }
        let mut operands = ArrayVec::<_, MAX_OPERANDS>::new();
        for (&used, spec) in unit.uses.iter().zip(program.operands) {
            let (raw, axes) = self.view(used, AxisSet::of(spec.axes));
            self.check_packed(used.0, &raw)?;
            binding.axes[operands.len()] = axes;
            operands.push(raw);
        }
        Ok(StageViews { machine, binding, operands })
    }

    pub(super) fn perform_on(&self, views: &StageViews, task: &mut Task<'_>) -> Result<(), Error> {
        let StageViews { machine, binding, operands } = views;
        let mut call =
            Call { extremes: &[], ..self.call.of_stage(machine, operands, binding, self.spare) };
        call.runs_backward = self.is_odd_step;
        if matches!(task, Task::Run) && call.copies_onto_itself() {
            Ok(())
        } else {
            call.perform(task)
        }
    }

    /// Refuses packed weights of which a stage would take one step.
    fn check_packed(&self, slot: Slot, view: &Raw) -> Result<(), Error> {
        match self.held(slot) {
            Held::Operand(operand, raw)
                if raw.packed.is_some() && raw.layout.shape != view.layout.shape =>
            {
                let error = error!(
                    Unsupported,
                    "packed weights cannot vary along the axis of a `scan` that multiplies its state by them"
                );
                Err(error.of(&self.call.request.program.operands[operand].name))
            }
            _ => Ok(()),
        }
    }
}
