//! Cuts a plan into parts for threads. No two parts write to the same byte.

use super::Plan;
use super::feed::Feed;
use super::product::ROW_GRAIN;
use crate::read::nest::LoopId;
use crate::simd::CHUNK;
use crate::words::layout::span;
use arrayvec::ArrayVec;

/// The most parts that a call splits into.
pub(crate) const MAX_PARTS: usize = 64;
/// The multiply-adds that take about as long as one element of an elementwise kernel.
const PRODUCTS_PER_ELEMENT: usize = 8;

/// The positions where parts start, and where the last one ends.
pub(crate) type Cuts = ArrayVec<usize, { MAX_PARTS + 1 }>;

impl Plan<'_> {
    /// The number of positions of the kept loops.
    pub(crate) fn rows(&self) -> usize {
        self.outline.kept.iter().map(|&id| self.nest.loops[id].len).product()
    }

    /// About how many elements of an elementwise kernel take as long as the call.
    pub(crate) fn work(&self) -> usize {
        let main = self.geometry(self.outline.main);
        let positions: usize = main
            .loops
            .iter()
            .chain([&main.list])
            .fold(1, |all, &id| self.nest.loops[id].len.saturating_mul(all));
        // With few rows, the time goes into reading the right side.
        let shared = self.nest.loops[main.rows].len.clamp(2, PRODUCTS_PER_ELEMENT);
        self.rows().max(if main.has_ports() { positions } else { positions / shared })
    }

    /// Whether each list runs along the rows of all the kept loops, so that threads can share a row.
    pub(crate) fn is_along_rows(&self) -> bool {
        let program = self.binding.program;
        self.geometries.iter().all(|geometry| geometry.taps == LoopId::UNIT)
            && program.frames.iter().all(|frame| frame.context.is_empty())
            && program.steps.iter().all(|step| step.only.is_none())
            && self.block_outputs().next().is_none()
    }

    fn block_outputs(&self) -> impl Iterator<Item = (&Feed, usize)> {
        self.feeds.iter().filter_map(|feed| {
            Some((feed, feed.walk.format.filter(|_| feed.is_output())?.block_len()))
        })
    }

    /// Whether each block of an output lies on one side of a cut. Such an output is row-major.
    fn parts_blocks(&self, id: LoopId, at: usize) -> bool {
        self.block_outputs().all(|(feed, block)| {
            let is_whole = |step: isize| {
                [at, self.nest.loops[id].len]
                    .iter()
                    .all(|&count| (count * step as usize).is_multiple_of(block))
            };
            feed.walk.step(self.nest, id).is_some_and(is_whole)
        })
    }

    fn nibble_outputs(&self) -> impl Iterator<Item = &Feed> {
        self.feeds.iter().filter(|feed| feed.is_output() && feed.walk.dtype.bits() == 4)
    }

    /// What cuts of a loop are multiples of, so that pieces start on chunks and on panels.
    fn grain(&self, id: LoopId) -> usize {
        let main = self.geometry(self.outline.main);
        match id {
            _ if self.outline.is_cut_anywhere => 1,
            _ if self.outline.aligned.contains(&id) => 2 * CHUNK,
            _ if id == main.rows && !main.has_ports() => ROW_GRAIN,
            _ => 1,
        }
    }

    /// The kept loop to cut into up to `parts` parts.
    pub(crate) fn loop_to_cut(&self, parts: usize) -> LoopId {
        let loops = self.outline.kept.iter().copied().rev();
        let chosen = match self.nibble_outputs().next().filter(|_| self.outline.is_cut_anywhere) {
            Some(feed) => {
                loops.max_by_key(|&id| feed.walk.stride(self.nest.loops[id].dims[0]).abs())
            }
            // Each part of a loop that the main frame lacks would repeat its work.
            None => loops.max_by_key(|&id| {
                let grains = self.nest.loops[id].len.div_ceil(self.grain(id)).min(4 * parts);
                (
                    self.parts_blocks(id, self.grain(id)),
                    grains > 1 && self.geometry(self.outline.main).has(id),
                    grains,
                )
            }),
        };
        chosen.unwrap_or(LoopId::UNIT)
    }

    /// Cuts a loop into up to `parts` parts, which run all of each other loop or stay at `digits`.
    pub(crate) fn cuts(&self, id: LoopId, parts: usize, digits: Option<&[usize]>) -> Cuts {
        let (len, grain) = (self.nest.loops[id].len, self.grain(id));
        let mut cuts = Cuts::from_iter([0]);
        for part in 1..parts {
            let even =
                (len.div_ceil(grain) as u128 * part as u128 / parts as u128) as usize * grain;
            let is_new = |at: usize| at > cuts[cuts.len() - 1] && at < len;
            let parts_bytes = |at: usize| {
                !self.outline.is_cut_anywhere
                    || self.nibble_outputs().all(|feed| self.parts_bytes(feed, id, at, digits))
            };
            let found = [even, even + 1]
                .into_iter()
                .take(1 + usize::from(grain == 1))
                .find(|&at| is_new(at) && parts_bytes(at) && self.parts_blocks(id, at));
            cuts.extend(found);
        }
        cuts.push(len);
        cuts
    }

    /// Whether no byte of a 4-bit output has elements on both sides of a cut. With `digits`, the
    /// other loops stay there.
    fn parts_bytes(
        &self,
        Feed { walk, .. }: &Feed,
        id: LoopId,
        at: usize,
        digits: Option<&[usize]>,
    ) -> bool {
        let (Some(step), len) = (walk.step(self.nest, id), self.nest.loops[id].len) else {
            return false;
        };
        let whole = match digits {
            Some(digits) => span(walk.offset_at(digits), &[len], &[step]),
            None => span(walk.offset, self.nest.lens, &walk.strides),
        };
        let (before, after) = (at as isize * step.abs(), (len - at) as isize * step.abs());
        let (below, above) = if step > 0 { (before, after) } else { (after, before) };
        digits.is_some() && step == 0 || (whole.end - 1 - above) >> 1 < (whole.start + below) >> 1
    }
}
