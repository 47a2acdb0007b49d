//! Cuts a plan into parts for threads. No two parts write to the same byte.

use super::array::Array;
use super::budgets::{ROW_GRAIN, gcd};
use super::{Outline, Plan, Schedule};
use crate::read::nest::{Loop, LoopId};
use crate::simd::CHUNK;
use crate::types::layout::span;
use arrayvec::ArrayVec;

/// The most parts that a call splits into.
pub(crate) const MAX_PARTS: usize = 64;
/// The multiply-adds that take about as long as one element of an elementwise kernel. It is a rule
/// of thumb.
pub(super) const PRODUCTS_PER_ELEMENT: usize = 8;

/// The positions where parts start, and where the last one ends.
pub(crate) type Cuts = ArrayVec<usize, { MAX_PARTS + 1 }>;

/// Cuts along a row are this far apart at least, so that parts start on chunks and on panels, and
/// write different cache lines even of bytes.
const COL_CUT: usize = 2 * CHUNK;

/// The grains for each part beyond which a loop counts as no better to cut. With four, no part is
/// over a quarter longer than another. It is a rule of thumb.
const ENOUGH_GRAINS_PER_PART: usize = 4;

impl Outline {
    /// What the cuts of a list are multiples of, where threads share the outputs along it.
    pub(super) fn list_grain(&self) -> usize {
        if self.is_cut_anywhere { 1 } else { COL_CUT }
    }
}

impl Schedule<'_> {
    /// Says where threads may cut each loop over the outputs. Lowering relies on that.
    pub(super) fn choose_part_grains(&mut self) {
        let main = *self.tiling(self.outline.main);
        let has_nibble_output =
            self.arrays.iter().any(|array| array.is_output() && array.strides.dtype.bits() == 4);
        for id in self.outline.output_loops.iter().copied() {
            let Loop { block, len, .. } = self.loops[id];
            let has_whole_chunks = block.is_multiple_of(CHUNK) || block >= len;
            let is_cols = self.arrays.iter().any(|array| {
                array.operand().is_some() && self.tiling(array.stream.frame).cols == id
            });
            self.loops[id].part_grain = match id {
                _ if self.outline.is_cut_anywhere => 1,
                _ if is_cols && (has_whole_chunks || has_nibble_output) => {
                    let repeating =
                        if main.has_microkernel() { 1 } else { self.repeating_grain(id) };
                    repeating / gcd(repeating, COL_CUT) * COL_CUT
                }
                _ if id == main.rows && main.has_microkernel() => ROW_GRAIN,
                _ => 1,
            };
        }
    }
}

impl Plan<'_> {
    /// The number of positions of the output loops.
    pub(crate) fn rows(&self) -> usize {
        self.outline.output_loops.iter().map(|&id| self.nest.loops[id].len).product()
    }

    /// About how many elements of an elementwise kernel take as long as the call.
    pub(crate) fn work(&self) -> usize {
        let main = self.tiling(self.outline.main);
        let positions: usize = main
            .loops
            .iter()
            .chain([&main.list])
            .fold(1, |all, &id| self.nest.loops[id].len.saturating_mul(all));
        // With few rows, the time goes into reading the right side.
        let shared = self.nest.loops[main.rows].len.clamp(2, PRODUCTS_PER_ELEMENT);
        self.rows().max(if main.has_microkernel() { positions / shared } else { positions })
    }

    /// Whether each list runs along the rows of all the output loops, so that threads can share a
    /// row.
    pub(crate) fn is_along_rows(&self) -> bool {
        let program = self.binding.program;
        self.tilings.iter().all(|tiling| tiling.taps == LoopId::UNIT)
            && !program.lists.is_empty()
            && program.frames.iter().all(|frame| frame.context.is_empty())
            && program.steps.iter().all(|step| step.only.is_none())
            && self.block_outputs().next().is_none()
    }

    fn block_outputs(&self) -> impl Iterator<Item = (&Array, usize)> {
        self.arrays.iter().filter_map(|array| {
            Some((array, array.strides.format.filter(|_| array.is_output())?.block_len()))
        })
    }

    /// Whether each block of an output lies on one side of a cut. Such an output is row-major.
    pub(crate) fn cuts_between_blocks(&self, id: LoopId, at: usize) -> bool {
        self.block_outputs().all(|(array, block)| {
            let is_whole = |step: isize| {
                [at, self.nest.loops[id].len]
                    .iter()
                    .all(|&count| (count * step as usize).is_multiple_of(block))
            };
            array.strides.step(self.nest, id).is_some_and(is_whole)
        })
    }

    /// The least multiple of a loop's grain whose cuts all lie between the blocks of the outputs.
    pub(super) fn grain_between_blocks(&self, id: LoopId) -> Option<usize> {
        let enough: usize = self.block_outputs().map(|(_, block)| block).max().unwrap_or(1);
        (1..=enough)
            .map(|count| count * self.grain(id))
            .find(|&at| self.cuts_between_blocks(id, at))
    }

    fn nibble_outputs(&self) -> impl Iterator<Item = &Array> {
        self.arrays.iter().filter(|array| array.is_output() && array.strides.dtype.bits() == 4)
    }

    /// What cuts of a loop are multiples of.
    pub(super) fn grain(&self, id: LoopId) -> usize {
        match self.nest.loops[id].part_grain {
            0 => self.outline.list_grain(),
            grain => grain,
        }
    }

    /// The output loop to cut into up to `parts` parts.
    pub(crate) fn loop_to_cut(&self, parts: usize) -> LoopId {
        let loops = self.outline.output_loops.iter().copied().rev();
        let chosen = match self.nibble_outputs().next().filter(|_| self.outline.is_cut_anywhere) {
            Some(array) => {
                loops.max_by_key(|&id| array.strides.stride(self.nest.loops[id].dims[0]).abs())
            }
            // Each part of a loop that the main frame lacks would repeat its work.
            None => loops.max_by_key(|&id| {
                let (len, enough) = (self.nest.loops[id].len, ENOUGH_GRAINS_PER_PART * parts);
                // Equal parts are as good as any. The outermost such loop wins, which is most often the one that the
                // call before was cut along, so each thread finds its inputs in its own cache.
                let is_even = self.grain(id) == 1 && len.is_multiple_of(parts);
                let grains =
                    if is_even { enough } else { len.div_ceil(self.grain(id)).min(enough) };
                (
                    self.cuts_between_blocks(id, self.grain(id)),
                    grains > 1 && self.tiling(self.outline.main).has(id),
                    grains,
                )
            }),
        };
        chosen.unwrap_or(LoopId::UNIT)
    }

    /// Cuts a loop into up to `parts` parts, which run all of each other loop or stay at `indices`.
    pub(crate) fn cuts(&self, id: LoopId, parts: usize, indices: Option<&[usize]>) -> Cuts {
        let len = self.nest.loops[id].len;
        let grain = self.grain(id);
        let mut cuts = Cuts::from_iter([0]);
        for part in 1..parts {
            let even =
                (len.div_ceil(grain) as u128 * part as u128 / parts as u128) as usize * grain;
            let is_new = |at: usize| at > cuts[cuts.len() - 1] && at < len;
            let cuts_between_bytes = |at: usize| {
                !self.outline.is_cut_anywhere
                    || self
                        .nibble_outputs()
                        .all(|array| self.cuts_between_bytes(array, id, at, indices))
            };
            // If the even cut would fall within a byte, the next position may not.
            let found =
                [even, even + 1].into_iter().take(1 + usize::from(grain == 1)).find(|&at| {
                    is_new(at) && cuts_between_bytes(at) && self.cuts_between_blocks(id, at)
                });
            cuts.extend(found);
        }
        cuts.push(len);
        cuts
    }

    /// Whether no byte of a 4-bit output has elements on both sides of a cut. With `indices`, the
    /// other loops stay there.
    fn cuts_between_bytes(
        &self,
        Array { strides, .. }: &Array,
        id: LoopId,
        at: usize,
        indices: Option<&[usize]>,
    ) -> bool {
        let Some(step) = strides.step(self.nest, id) else { return false };
        let len = self.nest.loops[id].len;
        let whole = match indices {
            Some(indices) => span(strides.offset_at(indices), &[len], &[step]),
            None => span(strides.offset, self.nest.lens, &strides.by_dim),
        };
        let before = at as isize * step.abs();
        let after = (len - at) as isize * step.abs();
        let (below, above) = if step > 0 { (before, after) } else { (after, before) };
        indices.is_some() && step == 0 || (whole.end - 1 - above) >> 1 < (whole.start + below) >> 1
    }
}
