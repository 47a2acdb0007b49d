//! Gives windows their lanes along an axis that no pick touches, such as the channels of an image
//! that has them first.
//!
//! Along a line of the image, lanes would be strided, looked up or masked at each tap. So a window
//! reads a *transposed line buffer*: a copy of the lines that its tile covers, with the channels
//! innermost. The buffer slides on from tile to tile.
//!
//! A depthwise filter of 16-bit floats reads such a buffer even if its channels are last, so that each element is
//! widened once and not for each tap.

use super::array::Array;
use super::budgets::{L1_ELEMENTS, at_most, even_part, gcd};
use super::schedule::TileSize;
use super::{Schedule, Tiling};
use crate::dot::lanewise;
use crate::read::nest::{DimId, DimSet, LoopId};
use crate::simd::CHUNK;
use crate::types::Raw;
use crate::types::order::RUN;
use crate::types::program::{FrameId, Source};
use crate::types::scratch::IS_SMALL;

/// The most pixels of a line in a tile. Three lines of so many, by a chunk of `f32`, take 48 KiB.
const MOST_ROWS: usize = 128;
/// The shortest line that a reduction reads faster [padded](super::padded) than transposed, on a Zen 3. A shorter one
/// leaves too many lanes idle, and its plane is too small a tile.
const LEAST_PADDED_LINE: usize = 20;
/// The same for a lanewise product, whose tiles take longer to start.
const LEAST_PADDED_LINE_OF_PRODUCT: usize = 32;
/// The most offsets in a line buffer for each one that a tile reads. The buffer also copies the
/// offsets between the taps, and as a rule of thumb a transpose does not repay more of those.
const MOST_COPIED_PER_READ: usize = 4;
/// The eighths of the scratch that the line buffers of one chunk of lanes may take. It is a rule of
/// thumb, which leaves the rest to results and weights.
const LINE_BUFFER_EIGHTHS: usize = 6;
/// The eighths of the scratch that line buffers, results and weights may take together. The last
/// eighth is a rule of thumb for masks and offsets.
const TILE_EIGHTHS: usize = 7;
/// The bytes for each result and each weight, which take up to two buffers of `f32` each.
const BYTES_PER_RESULT_OR_WEIGHT: usize = 2 * size_of::<f32>();

/// The loops of a tile that reads transposed lines.
#[derive(Clone, Copy)]
pub(super) struct TransposedTile {
    /// The loop along a line of the image.
    pub(super) rows: LoopId,
    /// The loop that gets the lanes, such as the channels.
    pub(super) cols: LoopId,
}

/// The size of all the line buffers of a frame.
struct LineBufferSize {
    /// The rows of the tile that they serve.
    rows: usize,
    /// Their bytes for each chunk of lanes.
    bytes_per_chunk: usize,
}

/// The layout of a transposed line buffer: a row of lanes for each of some evenly spaced offsets in
/// an operand.
#[derive(Clone, Copy)]
pub(crate) struct TransposedLines {
    /// The least and the greatest that the taps, and the lookups of the rows, add to an offset.
    pub(crate) reach: [i32; 2],
    /// The distance between those offsets. It is 1 unless the lanes lie between them, as channels that are last do.
    pub(crate) spacing: u32,
    /// The elements from one row of the copy to the next.
    pub(crate) pitch: u32,
}

impl TransposedLines {
    /// This layout, with room in each row for so many lanes.
    pub(super) fn with_lanes(self, lanes: usize) -> Self {
        Self { pitch: lanes.next_multiple_of(CHUNK) as u32, ..self }
    }

    /// The number of offsets that a tile covers, if it has so many rows that are `step` apart.
    pub(super) fn count(self, rows: usize, step: isize) -> usize {
        let across = (rows - 1).saturating_mul(step.unsigned_abs());
        across.saturating_add(self.reach[1].abs_diff(self.reach[0]) as usize)
            / self.spacing as usize
            + 1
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

    /// The arrays of a frame that read an operand with picks, each with that operand.
    fn windows(&self, frame: FrameId) -> impl Iterator<Item = (&Array, &Raw)> {
        self.arrays_in(frame).filter_map(|array| Some((array, self.window_of(array)?)))
    }

    /// The line buffer from which a tile would read a window, if the window can have one.
    #[inline(never)]
    fn lines_for(
        &self,
        array: &Array,
        raw: &Raw,
        tile: TransposedTile,
        taps: LoopId,
    ) -> Option<TransposedLines> {
        if !self.can_transpose(array, raw, tile, taps) {
            return None;
        }
        let dims = self.loops[taps].dims.iter().chain(self.loops[tile.rows].dims.iter());
        let spacing = match self.step(array, tile.cols) {
            Some(1) => {
                dims.map(|&dim| array.strides.stride(dim).unsigned_abs()).fold(0, gcd).max(1)
            }
            _ => 1,
        };
        Some(TransposedLines {
            reach: self.reach_of_window(array, raw, tile.rows, taps)?,
            spacing: spacing.try_into().ok()?,
            pitch: 0,
        })
    }

    /// Whether a plain strided copy can fill a window's line buffer.
    fn can_transpose(&self, array: &Array, raw: &Raw, tile: TransposedTile, taps: LoopId) -> bool {
        let strides = &array.strides;
        // The copy takes in the offsets between those that it needs, so they must all be elements.
        let has_no_gaps = raw.layout.has_no_gaps();
        let has_plain_elements = raw.packed.is_none()
            && strides.format.is_none()
            && strides.block.is_none()
            && strides.dtype.bits() >= 8;
        let only_widens = self.is_widened(array) && array.looked_up == DimSet::default();
        has_no_gaps
            && has_plain_elements
            && !array.has_borders()
            && strides.step(self.nest(), tile.rows).is_some()
            && self.step(array, tile.cols).is_some_and(|step| step > 1 || step == 1 && only_widens)
            && !array.bounded.meets(&self.loops[tile.cols])
            && !array.looked_up.meets(&self.loops[taps])
    }

    /// The [reach](TransposedLines::reach) of a window, unless it overflows. A lookup along the
    /// rows may land anywhere in the dimension that it finds.
    fn reach_of_window(
        &self,
        array: &Array,
        raw: &Raw,
        rows: LoopId,
        taps: LoopId,
    ) -> Option<[i32; 2]> {
        let layout = &raw.layout;
        let tap_dims = self.loops[taps].dims.iter();
        let of_taps = tap_dims.map(|&dim| (self.lens[dim.index()], array.strides.stride(dim)));

        let picks = self.picks_of(array).into_iter();
        let found_dimensions = picks
            .flat_map(|picks| picks.picking.lookups.iter())
            .filter(|lookup| lookup.dims.meets(&self.loops[rows]))
            .fold(0, |found, lookup| found | lookup.finds);
        let of_lookups = (0..layout.shape.len())
            .filter(|dimension| found_dimensions >> dimension & 1 == 1)
            .map(|dimension| (layout.shape[dimension], layout.strides[dimension]));

        let mut least = 0_i32;
        let mut most = 0_i32;
        for (len, stride) in of_taps.chain(of_lookups) {
            let last_offset = stride.checked_mul(len.checked_sub(1)? as isize)?;
            let last_offset = i32::try_from(last_offset).ok()?;
            least = least.checked_add(last_offset.min(0))?;
            most = most.checked_add(last_offset.max(0))?;
        }
        Some([least, most])
    }

    /// The size of a frame's line buffers, if each of its windows can have one and repays it.
    #[inline(never)]
    fn size_line_buffers(
        &self,
        frame: FrameId,
        tile: TransposedTile,
        taps: LoopId,
    ) -> Option<LineBufferSize> {
        let rows = even_part(self.len(tile.rows), MOST_ROWS, 1);
        let is_product = self.request.program.frames[frame].is_product;
        let mut bytes_per_chunk = 0_usize;
        for (array, raw) in self.windows(frame) {
            let lines = self.lines_for(array, raw, tile, taps)?;
            let offsets = lines.count(rows, array.strides.step(self.nest(), tile.rows)?);
            if offsets > self.len(taps).saturating_mul(MOST_COPIED_PER_READ * rows) {
                return None;
            }
            let stored = array.strides.dtype;
            let dtype = if is_product { lanewise::dtype_read(stored, true) } else { stored };
            let bytes = offsets.checked_mul(dtype.bytes_for(CHUNK))?;
            bytes_per_chunk = bytes_per_chunk.checked_add(bytes)?;
        }
        Some(LineBufferSize { rows, bytes_per_chunk })
    }

    /// Whether an array is a window along `rows` that no loop of its frame can read with plain
    /// loads.
    fn lacks_dense_lanes(&self, frame: FrameId, array: &Array, rows: LoopId) -> bool {
        let Tiling { list, loops, .. } = self.tiling(frame);
        let is_window = match *list {
            LoopId::UNIT => array.looked_up.meets(&self.loops[rows]),
            _ => self.has_taps_along(array, *list, rows) && self.has_short_list(frame),
        };
        // A short line would leave most of a chunk idle.
        let is_plain = |id| {
            self.is_dense(array, id)
                && !array.bounded.meets(&self.loops[id])
                && (id != rows || self.len(id) >= CHUNK)
        };
        is_window && !loops.iter().copied().any(is_plain)
    }

    /// Whether some taps of a window lie within a line along `rows`. They do not within the channels of a pixel.
    fn has_taps_along(&self, array: &Array, taps: LoopId, rows: LoopId) -> bool {
        let distance = |&dim: &DimId| array.strides.stride(dim).unsigned_abs();
        let nearest_tap = self.loops[taps].dims.iter().map(distance).min().unwrap_or(0);
        let line = self.loops[rows].dims.last().map_or(0, distance).saturating_mul(self.len(rows));
        self.moves(array.id, rows)
            && (nearest_tap < line || array.looked_up.meets(&self.loops[rows]))
    }

    /// The fewest lanes that repay transposing a window, or `None` if no number does. These are
    /// rules of thumb: the cheaper a line is to read in place, the more lanes a transpose must
    /// offer.
    fn least_transposed_lanes(&self, frame: FrameId, array: &Array, rows: LoopId) -> Option<usize> {
        if !self.is_dense(array, rows) {
            return Some(CHUNK / 2);
        }
        // A dense line only needs masks, and a reduction of floats needs them only at a line's
        // ends.
        let are_masks_costly = self.len(rows) <= MOST_ROWS
            || array.strides.dtype.bits() == 8
            || self.request.program.frames[frame].is_product;
        are_masks_costly.then_some(CHUNK)
    }

    /// The loops of the main frame's tile, if its windows are best transposed.
    pub(super) fn choose_transposed_lines(&self, frame: FrameId) -> Option<TransposedTile> {
        if IS_SMALL || !self.is_roomy || self.outline.may_move_bits {
            return None;
        }
        let &Tiling { list, loops, .. } = self.tiling(frame);
        let (&rows, others) = loops.split_last()?;
        let mut windows = self.windows(frame).map(|(array, _)| array);
        let window = windows.find(|array| self.lacks_dense_lanes(frame, array, rows))?;
        let can_pad =
            |&lines: &LoopId| self.padded_lines_for(window, [lines, rows, list]).is_some();
        let is_product = self.request.program.frames[frame].is_product;
        let least_padded =
            if is_product { LEAST_PADDED_LINE_OF_PRODUCT } else { LEAST_PADDED_LINE };
        if self.is_dense(window, rows)
            && self.len(rows) >= least_padded
            && others.iter().any(can_pad)
        {
            return None;
        }
        let least_lanes = self.least_transposed_lanes(frame, window, rows)?;
        let suits = |&cols: &LoopId| {
            self.len(cols) >= least_lanes
                && self.can_buffer_lines(frame, TransposedTile { rows, cols })
        };
        let cols = others.iter().copied().filter(suits).max_by_key(|&id| self.len(id))?;
        Some(TransposedTile { rows, cols })
    }

    /// Whether each window of a frame can have a line buffer for a tile, and those fit the scratch.
    pub(super) fn can_buffer_lines(&self, frame: FrameId, tile: TransposedTile) -> bool {
        let most_bytes = self.room.usual / 8 * LINE_BUFFER_EIGHTHS;
        let size = self.size_line_buffers(frame, tile, self.tiling(frame).list);
        size.is_some_and(|size| size.bytes_per_chunk <= most_bytes)
    }

    /// The line buffer that an array is read from, if it has one.
    pub(super) fn transposed_lines(&self, array: &Array) -> Option<TransposedLines> {
        let main = self.outline.main;
        if IS_SMALL || !self.outline.transposes_lines || array.stream.frame != main {
            return None;
        }
        let &Tiling { rows, cols, taps, .. } = self.tiling(main);
        self.lines_for(array, self.window_of(array)?, TransposedTile { rows, cols }, taps)
    }

    /// Gives a tile the rows of its line buffers, and as many lanes as fit the scratch while its
    /// results fit the first-level cache.
    pub(super) fn size_for_transposed_lines(&self, frame: FrameId, tile: &mut TileSize) {
        let &Tiling { rows, cols, taps, .. } = self.tiling(frame);
        let Some(buffers) = self.size_line_buffers(frame, TransposedTile { rows, cols }, taps)
        else {
            return;
        };
        let results_and_weights = buffers.rows + self.len(taps).min(RUN);
        let bytes_per_chunk =
            buffers.bytes_per_chunk + BYTES_PER_RESULT_OR_WEIGHT * CHUNK * results_and_weights;
        let chunks_in_scratch = self.room.usual / 8 * TILE_EIGHTHS / bytes_per_chunk;
        let chunks_in_cache = L1_ELEMENTS / CHUNK / buffers.rows;
        let most_cols = chunks_in_scratch.min(chunks_in_cache) * CHUNK;
        tile.rows = buffers.rows;
        tile.cols = at_most(self.len(cols), even_part(self.len(cols), most_cols, CHUNK), CHUNK);
    }

    /// Moves the loops along which a line buffer slides inside the loop of its lanes, so that each
    /// tile finds most of its lines copied already.
    pub(super) fn order_loops_for_transposed_lines(&mut self) {
        let &Tiling { rows, cols, .. } = self.tiling(self.outline.main);
        let Some(&array) = self.arrays.iter().find(|array| self.transposed_lines(array).is_some())
        else {
            return;
        };
        let output_loops = self.outline.output_loops;
        for &id in output_loops.iter().filter(|&&id| id != rows) {
            let has_dense_lanes = self.step(&array, cols) == Some(1) && id != cols;
            if has_dense_lanes || self.step(&array, id).map(isize::abs) < self.step(&array, cols) {
                self.outline.output_loops.make_last(id);
            }
        }
    }
}
