//! Gives windows their lanes along an axis that no pick touches, such as the channels of an image
//! that has them first.
//!
//! Along a line of the image, lanes would be strided, looked up or masked at each tap. So a window
//! reads a *transposed line buffer*: a copy of the lines that its tile covers, which slides on from tile to tile.

use super::array::Array;
use super::budgets::{at_most, even_part};
use super::{Schedule, Tiling};
use crate::dot::lanewise;
use crate::read::nest::LoopId;
use crate::simd::CHUNK;
use crate::types::Raw;
use crate::types::order::RUN;
use crate::types::program::{FrameId, Source};
use crate::types::scratch::IS_SMALL;

/// The most pixels of a line in a tile. Three lines of so many, by a chunk of `f32`, take 48 KiB.
const MOST_ROWS: usize = 128;
/// The results of a tile fill the first-level cache at most.
const MOST_RESULTS: usize = super::budgets::L1_BYTES / size_of::<f32>();
/// The most offsets in a copy for each that a tile reads.
const MOST_UNUSED: usize = 4;

/// A copy with a row of lanes for each of some neighbouring offsets in an operand.
#[derive(Clone, Copy)]
pub(crate) struct TransposedLines {
    /// The least and the greatest that the taps, and the lookups of the rows, add to an offset.
    pub(crate) reach: [i32; 2],
    /// The elements from one row of the copy to the next.
    pub(crate) pitch: u32,
}

impl TransposedLines {
    /// The same, with room in each row for so many lanes.
    pub(super) fn with_lanes(self, lanes: usize) -> Self {
        Self { pitch: lanes.next_multiple_of(CHUNK) as u32, ..self }
    }

    /// The offsets that some rows cover, which are `step` apart.
    pub(super) fn count(self, rows: usize, step: isize) -> usize {
        let across = (rows - 1).saturating_mul(step.unsigned_abs());
        across.saturating_add(self.reach[1].abs_diff(self.reach[0]) as usize + 1)
    }
}

impl Schedule<'_> {
    /// The operand whose elements an array reads, if it does so with picks.
    fn window_of(&self, array: &Array) -> Option<&Raw> {
        match array.stream.source {
            Source::Operand(access) if array.is_data() && !access.picks.is_empty() => {
                Some(&self.request.operands[access.operand?.index()])
            }
            _ => None,
        }
    }

    fn windows(&self, frame: FrameId) -> impl Iterator<Item = (&Array, &Raw)> {
        self.arrays_in(frame).filter_map(|array| Some((array, self.window_of(array)?)))
    }

    /// A copy takes in the offsets between those that it needs, so the operand must have no gaps.
    fn lines_for(
        &self,
        array: &Array,
        raw: &Raw,
        [rows, cols, taps]: [LoopId; 3],
    ) -> Option<TransposedLines> {
        let (layout, strides) = (&raw.layout, &array.strides);
        let suits = layout.elements != 0
            && layout.is_nested()
            && layout.span() == (layout.offset..layout.offset + layout.elements as isize)
            && raw.packed.is_none()
            && strides.format.is_none()
            && strides.block.is_none()
            && !array.has_borders()
            && strides.dtype.bits() >= 8
            && strides.step(self.nest(), rows).is_some()
            && self.step(array, cols).is_some_and(|step| step > 1)
            && !array.bounded.meets(&self.loops[cols])
            && !array.looked_up.meets(&self.loops[taps]);
        let of_taps =
            self.loops[taps].dims.iter().map(|&dim| (self.lens[dim.index()], strides.stride(dim)));
        let lookups =
            array.picks.iter().flat_map(|&own| self.picks[usize::from(own)].picking.lookups.iter());
        let finds = lookups
            .filter(|own| own.dims.meets(&self.loops[rows]))
            .fold(0, |finds, own| finds | own.finds);
        let of_lookups = (0..layout.shape.len())
            .filter(|i| finds >> i & 1 == 1)
            .map(|i| (layout.shape[i], layout.strides[i]));
        let reach =
            of_taps.chain(of_lookups).try_fold([0_i32; 2], |[least, most], (len, stride)| {
                let own = i32::try_from(stride.checked_mul(len.checked_sub(1)? as isize)?).ok()?;
                Some([least.checked_add(own.min(0))?, most.checked_add(own.max(0))?])
            });
        Some(TransposedLines { reach: reach.filter(|_| suits)?, pitch: 0 })
    }

    /// The most rows in a tile, and the bytes of the copies for a chunk of its lanes.
    fn size_copies(
        &self,
        frame: FrameId,
        sides @ [rows, _, taps]: [LoopId; 3],
    ) -> Option<(usize, usize)> {
        let most_rows = even_part(self.len(rows), MOST_ROWS, 1);
        let is_product = self.request.program.frames[frame].is_product;
        let bytes = self.windows(frame).try_fold(0_usize, |bytes, (array, raw)| {
            let offsets = self
                .lines_for(array, raw, sides)?
                .count(most_rows, array.strides.step(self.nest(), rows)?);
            let is_worth_it = offsets <= self.len(taps).saturating_mul(MOST_UNUSED * most_rows);
            let dtype = if is_product {
                lanewise::dtype_read(array.strides.dtype, true)
            } else {
                array.strides.dtype
            };
            bytes.checked_add(offsets.checked_mul(dtype.bytes_for(CHUNK))?).filter(|_| is_worth_it)
        });
        Some((most_rows, bytes?))
    }

    /// The rows and the columns of the main frame, if its windows are best transposed.
    pub(super) fn choose_transposed_lines(&self, frame: FrameId) -> Option<(LoopId, LoopId)> {
        let &Tiling { list, loops, .. } = self.tiling(frame);
        let (&rows, others) = loops
            .split_last()
            .filter(|_| !IS_SMALL && self.is_roomy && !self.outline.may_move_bits)?;
        let is_awkward = |(array, _): (&Array, &Raw)| {
            let is_whole = |id| self.is_dense(array, id) && !array.bounded.meets(&self.loops[id]);
            let is_window = match list {
                LoopId::UNIT => array.looked_up.meets(&self.loops[rows]),
                _ => self.moves(array.id, rows) && self.has_short_list(frame),
            };
            is_window && !loops.iter().copied().any(is_whole)
        };
        let (array, _) = self.windows(frame).find(|&window| is_awkward(window))?;
        // A dense line only needs masks, and a fold of floats only at its ends.
        let least_lanes = match self.is_dense(array, rows) {
            false => CHUNK / 2,
            true if self.len(rows) <= MOST_ROWS || array.strides.dtype.bits() == 8 => CHUNK,
            true => self.request.program.frames[frame].is_product.then_some(CHUNK)?,
        };
        let suits = |&cols: &LoopId| {
            self.len(cols) >= least_lanes
                && self
                    .size_copies(frame, [rows, cols, list])
                    .is_some_and(|(_, bytes)| bytes <= self.room.usual / 8 * 5)
        };
        Some((rows, others.iter().copied().filter(suits).max_by_key(|&id| self.len(id))?))
    }

    /// The line buffer that an array is read from, if it has one.
    pub(super) fn transposed_lines(&self, array: &Array) -> Option<TransposedLines> {
        let main = self.outline.main;
        let raw = self
            .window_of(array)
            .filter(|_| !IS_SMALL && self.outline.transposes_lines && array.stream.frame == main)?;
        self.lines_for(array, raw, self.tiling(main).sides())
    }

    pub(super) fn size_for_transposed_lines(&self, frame: FrameId, preferred: &mut [usize; 3]) {
        let sides @ [_, cols, taps] = self.tiling(frame).sides();
        if let Some((rows, bytes)) = self.size_copies(frame, sides) {
            // Results and weights take up to two buffers each.
            let others = 8 * CHUNK * (rows + self.len(taps).min(RUN));
            let most = (self.room.usual / 8 * 7 / (bytes + others))
                .min(MOST_RESULTS / CHUNK / rows)
                * CHUNK;
            (preferred[0], preferred[1]) =
                (rows, at_most(self.len(cols), even_part(self.len(cols), most, CHUNK), CHUNK));
        }
    }

    /// The loops along which a copy slides go inside of its lanes.
    pub(super) fn order_loops_for_transposed_lines(&mut self) {
        let (&Tiling { rows, cols, .. }, kept) =
            (self.tiling(self.outline.main), self.outline.output_loops);
        let Some(&array) = self.arrays.iter().find(|array| self.transposed_lines(array).is_some())
        else {
            return;
        };
        for &id in kept.iter().filter(|&&id| id != rows) {
            if array.step(self.nest(), id).map(isize::abs) < self.step(&array, cols) {
                self.outline.output_loops.make_last(id);
            }
        }
    }
}
