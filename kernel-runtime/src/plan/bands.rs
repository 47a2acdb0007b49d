//! Cuts a kernel's [stages](super::stages) into *bands*, so that stored values stay in cache.
//!
//! The last stage takes its outputs a band at a time. Each earlier one first computes the lines of
//! its value that are missing for that, into a *line buffer* that slides along the value. This is
//! Halide's `store_root` with a `compute_at`: no element is computed twice.

use super::Plan;
use super::budgets::{L2_BYTES, ROW_GRAIN};
use super::validate::offsets_reached;
use crate::read::nest::{DimId, LoopId};
use crate::types::Raw;
use crate::types::program::MAX_STORED_VALUES;
use arrayvec::ArrayVec;
use core::ops::Range;

/// The bytes of all the line buffers. The rest of the second-level cache is for weights and
/// scratch.
const LINE_BUFFER_BYTES: usize = L2_BYTES / 2;

/// The fewest rows of a product in a band. Each band reads all of the product's weights again, and
/// as a rule of thumb 192 rows repay that.
const LEAST_ROWS: usize = 8 * ROW_GRAIN;

/// The fewest lines that a band computes of a value for each one that it moves to the front of the buffer. Moving a
/// line takes a fifth as long as a depthwise filter of it, so this keeps that to a twentieth.
const FRESH_PER_REUSED: usize = 4;

/// Something for each stored value.
pub(crate) type EachValue<T> = ArrayVec<T, MAX_STORED_VALUES>;

/// The plans of some stages, and how they are cut.
pub(crate) struct Bands<'a> {
    plans: &'a [&'a Plan<'a>],
    values: &'a [Raw],
    /// The loop of each earlier stage that is outermost in its value, and the elements in a *line*:
    /// one position of that loop.
    pub(crate) lines: EachValue<(LoopId, usize)>,
    /// The loop of the last stage that is cut, and the positions in a band.
    pub(crate) along: LoopId,
    len: usize,
    /// The lines that each buffer has room for.
    pub(crate) capacities: EachValue<usize>,
}

/// How a line buffer moves on for a band.
#[derive(Clone, Default)]
pub(crate) struct Slide {
    /// The lines that it has had, which must move to its front.
    pub(crate) reused: Range<usize>,
    /// The lines that must be computed, and go after those.
    pub(crate) fresh: Range<usize>,
}

impl Slide {
    /// The lines that the buffer then holds.
    pub(crate) fn held(&self) -> Range<usize> {
        self.reused.start..self.fresh.end
    }
}

impl<'a> Bands<'a> {
    /// Whether some stored values are too large to stay in cache or to fit so many bytes.
    pub(crate) fn are_wanted(values: &[Raw], room: usize) -> bool {
        values.iter().map(Raw::bytes).sum::<usize>() > LINE_BUFFER_BYTES.min(room)
    }

    /// Bands whose buffers stay in cache and take at most `room` bytes, if any are smaller than the
    /// values.
    pub(crate) fn new(plans: &'a [&'a Plan<'a>], values: &'a [Raw], room: usize) -> Option<Self> {
        if plans.iter().any(|plan| plan.crosses_borders()) {
            return None;
        }
        // A transposed line buffer copies offsets that no tap reads, which a band may not hold.
        if plans[1..].iter().any(|plan| plan.outline.transposed != 0) {
            return None;
        }
        let lines = plans.iter().zip(values).map(|(plan, value)| plan.outermost_loop(value));
        let lines: EachValue<_> = lines.collect::<Option<_>>()?;
        let whole_bytes: usize = values.iter().map(Raw::bytes).sum();
        let last = plans[values.len()];
        let mut count = Self::first_count(plans, whole_bytes, room);
        if count <= 1 || last.outline.is_cut_anywhere {
            return None;
        }

        let cut = |(along, grain): (LoopId, usize), count: usize| {
            let len = last.nest.loops[along].len.div_ceil(count).next_multiple_of(grain);
            let capacities = values.iter().map(|_| 0).collect();
            Self { plans, values, lines: lines.clone(), along, len, capacities }
        };
        let bytes_in_middle = |&choice: &(LoopId, usize)| {
            let mut bands = cut(choice, count);
            bands.make_room_for(bands.count() / 2);
            bands.bytes()
        };
        // Threads take bands, so no block of an output in a format may lie in two.
        let choices = last
            .outline
            .output_loops
            .iter()
            .filter_map(|&id| Some((id, last.grain_between_blocks(id)?)));
        let (along, grain) = choices.min_by_key(bytes_in_middle)?;
        while count > 2 && cut((along, grain), count).moves_many_lines() {
            count -= count.div_ceil(4);
        }
        loop {
            let mut bands = cut((along, grain), count);
            (0..bands.count()).for_each(|band| bands.make_room_for(band));
            if bands.bytes() <= room {
                return (bands.bytes() < whole_bytes).then_some(bands);
            }
            if bands.len <= grain {
                return None;
            }
            count *= 2;
        }
    }

    /// The number of bands to try first: enough to stay in cache if the products have the rows for
    /// that, and in any case enough to fit the room.
    fn first_count(plans: &[&Plan<'_>], whole_bytes: usize, room: usize) -> usize {
        let rows = plans.iter().filter_map(|plan| plan.rows_of_product());
        let most_bands = rows.map(|rows| rows / LEAST_ROWS).min().unwrap_or(usize::MAX).max(1);
        let for_cache = whole_bytes.div_ceil(LINE_BUFFER_BYTES).min(most_bands);
        for_cache.max(whole_bytes.div_ceil(room.max(1)))
    }

    /// Whether the bands are so short that much of their time would go to sliding the buffers.
    fn moves_many_lines(&self) -> bool {
        let middle = (self.count() / 2).max(1);
        let before = self.slides(middle - 1, &self.empty_buffers());
        let moves_many = |(slide, before): (&Slide, &Slide)| {
            slide.reused.start != before.held().start
                && FRESH_PER_REUSED * slide.reused.len() > slide.fresh.len()
        };
        self.count() > 1 && self.slides(middle, &before).iter().zip(&before).any(moves_many)
    }

    /// The state of the buffers before any band.
    pub(crate) fn empty_buffers(&self) -> EachValue<Slide> {
        self.values.iter().map(|_| Slide::default()).collect()
    }

    /// The bytes of all the line buffers.
    pub(crate) fn bytes(&self) -> usize {
        (0..self.values.len()).map(|value| self.capacities[value] * self.bytes_of_line(value)).sum()
    }

    pub(crate) fn bytes_of_line(&self, value: usize) -> usize {
        self.values[value].dtype.bytes_for(self.lines[value].1)
    }

    pub(crate) fn count(&self) -> usize {
        self.plans[self.values.len()].nest.loops[self.along].len.div_ceil(self.len)
    }

    /// The positions of the last stage's loop in a band.
    pub(crate) fn positions(&self, band: usize) -> Range<usize> {
        let end = self.plans[self.values.len()].nest.loops[self.along].len;
        band * self.len..end.min((band + 1) * self.len)
    }

    /// A thread may start at any band with empty buffers, which is when the most lines are needed.
    fn make_room_for(&mut self, band: usize) {
        for (value, slide) in self.slides(band, &self.empty_buffers()).iter().enumerate() {
            self.capacities[value] = self.capacities[value].max(slide.held().len());
        }
    }

    /// How each buffer must move on for a band, after it has moved as `before` says.
    pub(crate) fn slides(&self, band: usize, before: &[Slide]) -> EachValue<Slide> {
        let mut slides: EachValue<_> = before.iter().cloned().collect();
        let first_value = self.plans[0].binding.program.inputs;
        for value in (0..self.values.len()).rev() {
            let earlier_parts = (value + 1..self.values.len())
                .map(|i| (i, self.lines[i].0, slides[i].fresh.clone()));
            let parts =
                earlier_parts.chain([(self.values.len(), self.along, self.positions(band))]);
            let read = parts.filter_map(|(stage, id, positions)| {
                self.plans[stage].offsets_read(
                    first_value + value,
                    &self.values[value],
                    id,
                    positions,
                )
            });
            let offsets =
                read.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0);

            let plan = self.plans[value];
            let (id, line_len) = self.lines[value];
            let start = offsets.start / line_len / plan.grain(id) * plan.grain(id);
            let end = offsets.end.div_ceil(line_len).next_multiple_of(plan.grain(id));
            let end = end.min(plan.nest.loops[id].len);
            let held = before[value].held();
            let middle = if held.contains(&start) { held.end.min(end) } else { start };
            slides[value] = Slide { reused: start..middle, fresh: middle..end };
        }
        slides
    }
}

impl Plan<'_> {
    /// The rows of all the batches of its main product, if that has microkernels.
    fn rows_of_product(&self) -> Option<usize> {
        let main = self.tiling(self.outline.main);
        // A product with few channels has those as its rows, and its pixels as columns.
        let channels =
            [main.cols, main.rows].into_iter().min_by_key(|&id| self.nest.loops[id].len)?;
        let loops = main.loops.iter().filter(|&&id| id != channels);
        main.has_microkernel().then(|| loops.map(|&id| self.nest.loops[id].len).product())
    }

    /// The loop whose positions each write some neighbouring elements of a dense output, in order,
    /// and the number of those.
    fn outermost_loop(&self, output: &Raw) -> Option<(LoopId, usize)> {
        let array = self.arrays.iter().find(|array| array.is_output())?;
        self.outline.output_loops.iter().find_map(|&id| {
            let step = usize::try_from(array.step(self.nest, id)?).ok()?;
            (step * self.nest.loops[id].len == output.layout.elements).then_some((id, step))
        })
    }

    /// The offsets that a part of the plan may read in a dense input, unless it reads none.
    fn offsets_read(
        &self,
        operand: usize,
        raw: &Raw,
        id: LoopId,
        part: Range<usize>,
    ) -> Option<Range<usize>> {
        let indices = |dim: DimId| match self.nest.loops[id].dims.contains(&dim) {
            true => self.nest.range_along(dim, id, (part.start, part.len())),
            false => (0, self.nest.lens[dim.index()].saturating_sub(1)),
        };
        let is_read = |array: &&super::Array| {
            !part.is_empty() && array.operand().is_some_and(|read| read.index() == operand)
        };
        let reached = self
            .arrays
            .iter()
            .filter(is_read)
            .filter_map(|array| offsets_reached(self, array, raw, &indices));
        let (lowest, highest) = reached.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))?;
        Some(lowest as usize..highest as usize + 1)
    }
}
