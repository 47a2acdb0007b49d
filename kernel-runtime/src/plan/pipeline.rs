//! Lays out the stored values of a [pipeline](crate::types::pipeline), and chooses the ranges that it runs in.
//!
//! What stages store for one another should stay in cache. So the axis of a scan is cut into *bands*, and if
//! that is not enough, the whole call is cut into *batches* along an axis that no stage looks across. Threads
//! take batches too. No result depends on either.

use super::Request;
use super::budgets::L2_BYTES;
use crate::simd::CHUNK;
use crate::types::binding::{AXES, Binding};
use crate::types::error::ErrorKind;
use crate::types::layout::{check_rank, resolve_axis};
use crate::types::pipeline::{Keeps, Order, Pipeline, Slot, Stage, StoredValue, each_stage};
use crate::types::program::{AxisId, AxisSet};
use crate::types::ranking::candidate_bytes;
use crate::types::scratch::LINE;
use crate::types::sort::sort_few_by_key;
use crate::types::{Dtype, Error, MAX_RANK, Raw, Shape};
use arrayvec::ArrayVec;
use core::cmp::Reverse;
use kernelsmith_common::limits::MAX_PIPELINE_VALUES;

/// What the stored values should take. The other half of the cache is for the operands that stream past.
const BUDGET: usize = L2_BYTES / 2;

/// A product reads all its weights again for each range. So its ranges stay long until the values are
/// many times the cache.
const BUDGET_WITH_PRODUCTS: usize = 16 * BUDGET;

/// The rows of a product that repay a pass over its weights.
const LEAST_ROWS_OF_PRODUCTS: usize = 64;

/// A range of an innermost axis is at least this long, so that its rows have a few KiB for the prefetcher.
const LEAST_INNERMOST_RANGE: usize = 1024;

/// A band of a selection sorts its results again, so it takes in at least this many elements for each.
const LEAST_RANKED_PER_RANK: usize = 256;

/// Fewer lanes than this do not repay a copy that makes them neighbours.
const LEAST_VECTOR_LANES: usize = CHUNK / 2;

/// Where a stored value lies.
#[derive(Clone, Copy)]
pub(crate) struct Placement {
    /// Whether the input that it copies stands in for it. It then takes no room.
    pub(crate) is_in_place: bool,
    /// Whether the output that copies it stands in for it. It then takes room only for the start of its scan.
    pub(crate) is_in_output: bool,
    pub(crate) dtype: Dtype,
    /// Its axes, the innermost last.
    pub(crate) axes: [AxisId; MAX_RANK],
    pub(crate) rank: usize,
    /// A bit for each axis of `..` that it leaves out, since all its sources are broadcast along that.
    pub(crate) omitted: u32,
    /// Its first byte among those of all the values.
    pub(crate) start: usize,
}

pub(crate) struct Arrangement<'a> {
    request: &'a Request<'a>,
    binding: &'a Binding,
    pipeline: &'static Pipeline,
    pub(crate) values: ArrayVec<Placement, MAX_PIPELINE_VALUES>,
    /// The length of the ranges of each axis: that of a band, of a batch, or of the whole axis.
    pub(crate) extents: [usize; AXES],
    pub(crate) batched: Option<AxisId>,
    /// The first byte of the room for the candidates of a selection, which follows the values.
    pub(crate) candidates: usize,
    pub(crate) bytes: usize,
}

/// The elements from one position of an axis to the next in an operand of a kernel, if it has that axis.
pub(crate) fn stride_along(
    binding: &Binding,
    operand: usize,
    raw: &Raw,
    axis: AxisId,
) -> Option<isize> {
    let dimension = binding.dimension_of(operand, raw.layout.shape.len(), axis)?;
    let further_in =
        binding.axes_of(operand, dimension).iter().skip_while(|&&own| own != axis).skip(1);
    let stride = if raw.layout.shape[dimension] == 1 { 0 } else { raw.layout.strides[dimension] };
    Some(further_in.fold(stride, |stride, &own| stride.wrapping_mul(binding.len(own) as isize)))
}

impl<'a> Arrangement<'a> {
    /// `room` is the most bytes that the values may take, and `parts` the number of threads to find batches for.
    pub(crate) fn new(
        request: &'a Request<'a>,
        binding: &'a Binding,
        pipeline: &'static Pipeline,
        has_products: bool,
        (room, parts): (usize, usize),
    ) -> Result<Self, Error> {
        let mut arrangement = Self {
            request,
            binding,
            pipeline,
            values: ArrayVec::new(),
            extents: binding.lens,
            batched: None,
            candidates: 0,
            bytes: 0,
        };
        for value in pipeline.values {
            let placement = arrangement.place(value)?;
            arrangement.values.push(placement);
        }
        arrangement.omit_broadcast_axes();
        arrangement.check_selections()?;
        arrangement.choose_bands(has_products);
        arrangement.choose_batches(has_products, parts);
        arrangement.fit(room)?;
        Ok(arrangement)
    }

    fn operands(&self) -> impl Iterator<Item = (usize, &'a Raw)> + Clone + use<'a> {
        self.request.operands.iter().enumerate()
    }

    fn stride(&self, operand: usize, axis: AxisId) -> Option<usize> {
        let stride = stride_along(self.binding, operand, &self.request.operands[operand], axis)?;
        Some(stride.unsigned_abs()).filter(|&stride| stride != 0)
    }

    /// Orders a value's axes as the operand that has most of them does. Those that it lacks go innermost,
    /// unless they are shorter than a chunk, and would leave lanes idle there.
    fn place(&self, value: &StoredValue) -> Result<Placement, Error> {
        let binding = self.binding;
        let like = match value.order {
            Order::Like(axes) | Order::Outermost(_, axes) => AxisSet(axes.0 | value.axes.0),
            _ => value.axes,
        };
        let strides_in =
            |operand| binding.members(like).filter_map(move |axis| self.stride(operand, axis));
        let unpacked = self.operands().filter(|(_, raw)| raw.packed.is_none());
        let model =
            unpacked.min_by_key(|&(i, raw)| Reverse((strides_in(i).count(), raw.layout.elements)));
        let stride_in_model = |axis| self.stride(model?.0, axis);
        let innermost = model.and_then(|(model, _)| strides_in(model).min());

        check_rank(binding.members(value.axes).count())?;
        let mut axes: ArrayVec<_, MAX_RANK> = binding.members(value.axes).collect();
        sort_few_by_key(&mut axes, |&axis| {
            let place_in = |list| binding.in_order(list).position(|own| own == axis);
            let group = match value.order {
                Order::Outermost(list, _) => place_in(list).unwrap_or(AXES),
                Order::Innermost(list) => place_in(list).map_or(0, |place| 1 + place),
                Order::Like(_) => 0,
            };
            let is_short = binding.len(axis) < CHUNK;
            let stride = stride_in_model(axis);
            (
                group,
                Reverse(stride.or(innermost.filter(|_| is_short))),
                stride.is_some(),
                binding.len(axis),
                axis.0,
            )
        });
        // An empty value takes no room, but the product of its other lengths must fit too.
        Shape::new(&axes.iter().map(|&axis| binding.len(axis)).collect::<ArrayVec<_, MAX_RANK>>())?;
        let dtype = value.dtype.unwrap_or(self.request.working_type);
        Ok(Placement {
            is_in_place: value
                .copy_of
                .is_some_and(|input| self.suits(value, input.index(), dtype, &axes)),
            is_in_output: value.copied_to.is_some_and(|output| {
                !self.request.operands[output.index()].may_alias
                    && self.suits(value, output.index(), dtype, &axes)
            }),
            dtype,
            axes: core::array::from_fn(|i| axes.get(i).copied().unwrap_or_default()),
            rank: axes.len(),
            omitted: 0,
            start: 0,
        })
    }

    /// Whether an operand can stand in for a value that has the same elements, and these axes in this order.
    fn suits(&self, value: &StoredValue, operand: usize, dtype: Dtype, axes: &[AxisId]) -> bool {
        let raw = &self.request.operands[operand];
        let is_dense = |axis| stride_along(self.binding, operand, raw, axis) == Some(1);
        let mut long = axes.iter().copied().filter(|&axis| self.binding.len(axis) > 1);
        let has_good_order = match value.order {
            Order::Innermost(list) => {
                let mut ranked =
                    self.binding.in_order(list).filter(|&axis| self.binding.len(axis) > 1);
                ranked.next().is_none_or(is_dense) && ranked.next().is_none()
            }
            _ => long
                .next_back()
                .is_none_or(|axis| is_dense(axis) || self.binding.len(axis) < LEAST_VECTOR_LANES),
        };
        has_good_order
            && raw.storage() == dtype.into()
            && raw.packed.is_none()
            && self.request.program.operands[operand].joined == 0
    }

    /// Stores the places of a scatter once for all the positions of `..` that share them. Its updates can then
    /// take those positions as lanes.
    fn omit_broadcast_axes(&mut self) {
        let (pipeline, operands) = (self.pipeline, self.request.operands);
        if !pipeline.independent.has(AxisId::REST) {
            return;
        }
        let mut places = 0_u64;
        each_stage(pipeline.stages, &mut |stage| {
            if let Stage::Check { place: Slot(slot), .. } = stage {
                places |= 1 << slot;
            }
        });
        each_stage(pipeline.stages, &mut |stage| {
            let Stage::Tiled(unit) = stage else { return };
            let slots = || unit.uses.iter().map(|&(Slot(slot), _)| usize::from(slot));
            let is_place = |slot: &usize| places >> slot & 1 == 1;
            let varies = |slot: usize, axis| match operands.get(slot) {
                Some(raw) => raw.arrays().is_some() || self.stride(slot, axis).is_some(),
                None => pipeline.values[slot - operands.len()].axes.has(AxisId::REST),
            };
            let omitted = (self.binding.members(AxisSet::of(&[AxisId::REST])))
                .filter(|&axis| self.binding.len(axis) > 1)
                .filter(|&axis| slots().all(|slot| is_place(&slot) || !varies(slot, axis)))
                .fold(0, |bits, axis| bits | 1 << axis.0);
            for slot in slots().filter(is_place) {
                let value = &mut self.values[slot - operands.len()];
                let kept =
                    value.axes[..value.rank].iter().filter(|axis| omitted >> axis.0 & 1 == 0);
                let kept: ArrayVec<_, MAX_RANK> = kept.copied().collect();
                value.axes[..kept.len()].copy_from_slice(&kept);
                (value.rank, value.omitted) = (kept.len(), omitted);
            }
        });
    }

    fn check_selections(&self) -> Result<(), Error> {
        let (binding, program) = (self.binding, self.request.program);
        let mut result = Ok(());
        each_stage(self.pipeline.stages, &mut |stage| {
            let &Stage::Top { list, rank, .. } = stage else { return };
            let (ranks, len) = (binding.len(rank), binding.volume_of(list));
            if ranks > len {
                let name = &program.axes[rank].name;
                let error = error!(
                    Shape,
                    "axis `{}` has length {}, but there are only {} elements to rank",
                    name,
                    ranks,
                    len
                );
                result = Err(error.of(&program.owner(rank).name));
            } else if len > i32::MAX as usize {
                result = Err(error!(Overflow, "positions among {} elements overflow i32", len)
                    .of(&program.owner(list[0]).name));
            }
        });
        result
    }

    /// Whether each operand has a view of any range of an axis.
    fn can_cut(&self, axis: AxisId) -> bool {
        self.operands().all(|(operand, raw)| {
            let rank = raw.layout.shape.len();
            self.binding.dimension_of(operand, rank, axis).is_none_or(|dimension| {
                let has_same_parameters = raw.arrays().is_none_or(|arrays| {
                    arrays.block.is_none()
                        && resolve_axis(arrays.axis, rank).is_ok_and(|own| own != dimension)
                });
                let is_strided =
                    raw.packed.is_none() && raw.format.is_none() && raw.dtype.bits() >= 8;
                has_same_parameters
                    && is_strided
                    && self.binding.axes_of(operand, dimension).len() == 1
            })
        })
    }

    fn is_innermost(&self, axis: AxisId) -> bool {
        let innermost_of = |value: &Placement| {
            value.axes[..value.rank].iter().rfind(|&&own| self.binding.len(own) > 1).copied()
        };
        self.values.iter().any(|value| innermost_of(value) == Some(axis))
    }

    /// The positions of an axis that a value has room for.
    fn capacity(&self, value: &StoredValue, placement: &Placement, axis: AxisId) -> usize {
        let (len, extent) = (self.binding.len(axis), self.extents[axis.index()]);
        let is_cut = value.banded == Some(axis) || self.batched == Some(axis);
        match value.keeps {
            _ if value.scanned != Some(axis) => {
                if is_cut {
                    extent
                } else {
                    len
                }
            }
            _ if placement.is_in_output => 1,
            Keeps::One => 1,
            Keeps::Two => 2,
            Keeps::All if is_cut && extent < len => extent.max(2),
            Keeps::All => len + 1,
        }
    }

    /// For each axis of a value from the innermost: the axis, its capacity, and its stride. The last stride times its
    /// capacity is the number of elements.
    pub(crate) fn layout_of<'s>(
        &'s self,
        value: &'s StoredValue,
        placement: &'s Placement,
    ) -> impl Iterator<Item = (AxisId, usize, usize)> + 's {
        placement.axes[..placement.rank].iter().rev().scan(1_usize, |elements, &axis| {
            let capacity = self.capacity(value, placement, axis);
            // A readout takes a chunk of lanes at each position of its axis. An odd number of chunks between those
            // keeps them in different sets of the cache.
            let is_summed =
                matches!(value.order, Order::Outermost([_, summed, ..], _) if *summed == axis);
            let is_padded = is_summed && *elements > 0 && elements.is_multiple_of(2 * CHUNK);
            let stride = elements.saturating_add(if is_padded { CHUNK } else { 0 });
            *elements = stride.saturating_mul(capacity);
            Some((axis, capacity, stride))
        })
    }

    /// Gives each value its first byte, and counts the bytes in all.
    fn measure(&mut self) -> usize {
        let mut bytes = 0_usize;
        for (number, value) in self.pipeline.values.iter().enumerate() {
            let placement @ Placement { is_in_place, dtype, .. } = self.values[number];
            let outermost = self.layout_of(value, &placement).last();
            let elements =
                outermost.map_or(1, |(_, capacity, stride)| stride.saturating_mul(capacity));
            self.values[number].start = bytes;
            let own = if is_in_place { 0 } else { dtype.bytes_for(elements) };
            bytes = bytes.saturating_add(own.saturating_add(LINE - 1) / LINE * LINE);
        }
        self.candidates = bytes;
        let mut candidates = 0;
        each_stage(self.pipeline.stages, &mut |stage| {
            if let &Stage::Top { list, rank, operands: [Slot(ranked), ..], .. } = stage {
                let dtype = self.values[usize::from(ranked) - self.request.operands.len()].dtype;
                candidates = candidates.max(candidate_bytes(
                    dtype,
                    self.binding.len(rank),
                    self.binding.volume_of(list),
                ));
            }
        });
        self.bytes = bytes.saturating_add(candidates);
        self.bytes
    }

    /// Shortens the ranges of an axis until the values take at most `budget`, or the ranges are `least` long.
    /// It does nothing that would not save a quarter.
    fn shorten(&mut self, axis: AxisId, budget: usize, least: usize) {
        let (before, extent) = (self.measure(), self.extents[axis.index()]);
        let len = self.binding.len(axis);
        let grain = if self.is_innermost(axis) { CHUNK } else { 1 };
        while self.measure() > budget && self.extents[axis.index()] >= 2 * least.max(grain) {
            let ranges = len.div_ceil(self.extents[axis.index()] / 2);
            self.extents[axis.index()] = len.div_ceil(ranges).next_multiple_of(grain);
        }
        if self.bytes > before / 4 * 3 {
            self.extents[axis.index()] = extent;
        }
    }

    fn banded_axes(&self) -> impl Iterator<Item = (AxisId, &'static [Stage])> + use<'_, 'a> {
        self.pipeline.stages.iter().filter_map(|stage| match *stage {
            Stage::Bands(axis, stages) if self.can_cut(axis) => Some((axis, stages)),
            _ => None,
        })
    }

    fn choose_bands(&mut self, has_products: bool) {
        let bands: ArrayVec<_, MAX_PIPELINE_VALUES> = self.banded_axes().collect();
        // The rows of a product are likely to be the steps of a band, for each member of a batch.
        let batch = self
            .binding
            .members(self.pipeline.independent)
            .fold(1, |all, axis| self.binding.len(axis).saturating_mul(all));
        for (axis, stages) in bands {
            let ranks = stages.iter().find_map(|stage| match *stage {
                Stage::Top { rank, .. } => Some(self.binding.len(rank)),
                _ => None,
            });
            let least = [
                if has_products { LEAST_ROWS_OF_PRODUCTS.div_ceil(batch.max(1)) } else { 1 },
                if self.is_innermost(axis) { LEAST_INNERMOST_RANGE } else { 1 },
                ranks.unwrap_or(0).saturating_mul(LEAST_RANKED_PER_RANK).min(usize::MAX / 2),
            ];
            self.shorten(axis, BUDGET, least.into_iter().max().unwrap_or(1));
        }
    }

    fn choose_batches(&mut self, has_products: bool, parts: usize) {
        let axes = self
            .binding
            .members(self.pipeline.independent)
            .filter(|&axis| self.binding.len(axis) > 1 && self.can_cut(axis));
        let Some(axis) =
            axes.max_by_key(|&axis| (!self.is_innermost(axis), self.binding.len(axis)))
        else {
            return;
        };
        self.batched = Some(axis);
        let is_innermost = self.is_innermost(axis);
        let of_part = self.binding.len(axis).div_ceil(parts).next_multiple_of(if is_innermost {
            CHUNK
        } else {
            1
        });
        self.extents[axis.index()] = self.binding.len(axis).min(of_part);
        let budget = if has_products { BUDGET_WITH_PRODUCTS } else { BUDGET };
        self.shorten(
            axis,
            budget,
            if is_innermost { LEAST_INNERMOST_RANGE / 4 } else { crate::tile::SERIAL_LANES },
        );
    }

    /// Halves the longest range until the values fit.
    fn fit(&mut self, room: usize) -> Result<(), Error> {
        while self.measure() > room {
            let axes = self.banded_axes().map(|(axis, _)| axis).chain(self.batched);
            let Some(axis) = axes
                .filter(|axis| self.extents[axis.index()] > 1)
                .max_by_key(|axis| self.extents[axis.index()])
            else {
                let error = error!(
                    Unsupported,
                    "the call needs {} bytes for the values that it stores, and has {}",
                    self.bytes,
                    room
                );
                return Err(error.with_kind(ErrorKind::Scratch));
            };
            self.extents[axis.index()] /= 2;
        }
        Ok(())
    }

    /// About how many elements of an elementwise kernel take as long as a call.
    pub(crate) fn work(request: &Request<'_>, binding: &Binding, pipeline: &Pipeline) -> usize {
        let elements = |value: &StoredValue| {
            binding.members(value.axes).fold(1, |all, axis| binding.len(axis).saturating_mul(all))
        };
        let operands = request.operands.iter().map(|raw| raw.layout.elements);
        pipeline.values.iter().map(elements).chain(operands).fold(0, usize::saturating_add)
    }
}
