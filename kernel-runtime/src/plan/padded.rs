//! Frees a window from masks and strides where its lanes run along the lines of an image, as they do in a plane or
//! with few channels.
//!
//! The first and the last chunk of each line would be masked at most taps, and with a stride each tap would be staged.
//! So a tile reads *padded lines*: a copy of the lines that it covers, with the value of the `else` around the image.
//! Each element is copied once for all its taps.
//!
//! With a stride, each line is split into *phases*, such as its even pixels and its odd ones. A tap then reads
//! neighbouring elements of one phase.

use super::array::Array;
use super::budgets::{L1_BYTES, at_most, even_part, gcd};
use super::schedule::TileSize;
use super::{Schedule, Tiling};
use crate::dot::lanewise;
use crate::read::nest::{DimId, DimSet, LoopId};
use crate::read::picking::{Bound, Picking};
use crate::simd::CHUNK;
use crate::types::Dtype;
use crate::types::order::RUN;
use crate::types::program::FrameId;
use crate::types::scratch::IS_SMALL;

/// The bytes of padded lines that a tile aims for. Results and the image itself stream through the rest of the cache.
const PADDED_BYTES: usize = L1_BYTES * 5 / 8;

/// The fewest columns that a tile is cut to, since each of its rows takes as long to start as a chunk or two.
const LEAST_COLS: usize = 4 * CHUNK;

/// The most elements that a tile of one row may copy for each that it reads. Far taps would copy all between them.
const MOST_COPIED_PER_READ: usize = 2;

/// How a window's tiles lie in its image, and so in their padded lines.
#[derive(Clone, Copy)]
pub(crate) struct PaddedLines {
    /// The elements of the operand from one line to the next, and from one pixel to the next.
    pub(crate) line_step: u32,
    pub(crate) pixel_step: u16,
    /// The columns of a tile that each pixel has.
    pub(crate) channels: u16,
    /// The vertical stride.
    pub(crate) lines_per_row: u8,
    /// The horizontal stride, which is also how many phases a line is split into.
    pub(crate) phases: u8,
    /// The *halo*: the lines and the pixels that the last tap is from the first.
    pub(crate) halo_lines: u8,
    pub(crate) halo_pixels: u8,
    /// The dims of the taps that move along a line. The others move from line to line.
    pub(crate) taps_along: DimSet,
    pub(crate) outside: Outside,
}

/// The element that stands for a window's `else`.
#[derive(Clone, Copy)]
pub(crate) enum Outside {
    Bits(u32),
    /// The operand's own, which may differ from call to call.
    ZeroPoint,
}

impl PaddedLines {
    /// The lines that so many rows read.
    pub(crate) fn lines(self, rows: usize) -> usize {
        (rows - 1)
            .saturating_mul(self.lines_per_row.into())
            .saturating_add(usize::from(self.halo_lines) + 1)
    }

    /// The columns that the last tap is further on in its phase than the first.
    pub(crate) fn halo_cols(self) -> usize {
        usize::from(self.halo_pixels / self.phases) * usize::from(self.channels)
    }

    /// The elements from line to line. Each phase has room for whole chunks at each tap, and starts on a vector.
    pub(crate) fn pitch(self, cols: usize) -> usize {
        let phase = cols.next_multiple_of(CHUNK) + self.halo_cols().next_multiple_of(CHUNK / 2);
        phase * usize::from(self.phases)
    }

    /// The elements of the buffer for a tile.
    pub(crate) fn len(self, rows: usize, cols: usize) -> usize {
        self.lines(rows).saturating_mul(self.pitch(cols))
    }

    /// The lines and the pixels that a step along a dim of the taps moves by.
    pub(crate) fn step_of_tap(self, array: &Array, dim: DimId) -> [usize; 2] {
        let stride = array.strides.stride(dim).unsigned_abs();
        match self.taps_along.has(dim) {
            true => [0, stride / usize::from(self.pixel_step)],
            false => [stride / self.line_step as usize, 0],
        }
    }
}

/// The dims of a window's tile.
#[derive(Clone, Copy)]
struct WindowDims<'a> {
    row: Option<DimId>,
    /// The columns are pixels, and perhaps the channels of each.
    pixel: DimId,
    channels: &'a [DimId],
    taps: &'a [DimId],
}

impl Schedule<'_> {
    /// The padded lines that an array is read from, if it has any.
    #[inline(never)]
    pub(super) fn padded_lines(&self, array: &Array) -> Option<PaddedLines> {
        let tiling = self.tiling(array.stream.frame);
        let is_left =
            |product: super::Multiplying| product.is_lanewise && product.sides[0] == array.id;
        let suits =
            !IS_SMALL && !self.outline.transposes_lines && tiling.multiplying.is_none_or(is_left);
        suits.then(|| self.padded_lines_for(array, tiling.sides()))?
    }

    /// The padded lines from which tiles along some loops would read an array, if it is a window that gains from them.
    #[inline(never)]
    pub(super) fn padded_lines_for(
        &self,
        array: &Array,
        [rows, cols, taps]: [LoopId; 3],
    ) -> Option<PaddedLines> {
        let picking = &self
            .picks_of(array)
            .filter(|_| !IS_SMALL && self.is_roomy && array.is_data())?
            .picking;
        // The copy takes in what lies between far taps, so that must be elements too.
        let is_plain = array.strides.has_no_gaps
            && array.strides.block.is_none()
            && array.strides.format.is_none()
            && (8..=32).contains(&array.strides.dtype.bits())
            && picking.lookups.is_empty()
            && !array.has_borders()
            && self.arrays_of(array.id).len() == 1;
        let (&pixel, channels) = self.loops[cols].dims.split_first()?;
        let row_dims = &*self.loops[rows].dims;
        if !is_plain
            || !(2..=RUN).contains(&self.len(taps))
            || row_dims.len().max(channels.len()) > 1
        {
            return None;
        }
        let dims = WindowDims {
            row: row_dims.first().copied(),
            pixel,
            channels,
            taps: &self.loops[taps].dims,
        };
        let lines = self.lay_out_lines(array, picking, dims)?;

        let needs_masks = array.bounded.has(pixel);
        let copies_per_result = usize::from(lines.phases) * usize::from(lines.lines_per_row);
        let is_staged = self.step(array, cols) != Some(1) || self.is_widened(array);
        let saves_copies = is_staged && self.len(taps) > copies_per_result;
        // Several copies for each result beat masks only with over twice as many taps.
        let saves_masks = needs_masks
            && self.step(array, cols) == Some(1)
            && (copies_per_result == 1 || self.len(taps) > 2 * copies_per_result);
        let least_cols = self.len(cols).clamp(CHUNK, LEAST_COLS);
        let least_len = lines.len(1, least_cols);
        let suits = (saves_masks || saves_copies)
            && least_len <= MOST_COPIED_PER_READ * self.len(taps) * least_cols
            && self.padded_dtype(array).bytes_for(least_len) <= PADDED_BYTES
            && picking.bounds.iter().all(|bound| follows_lines(array, bound, lines, dims));
        suits.then_some(lines)
    }

    /// Finds the lines and the pixels that a window's strides are all multiples of. Those must be positive.
    #[inline(never)]
    fn lay_out_lines(
        &self,
        array: &Array,
        picking: &Picking,
        dims: WindowDims<'_>,
    ) -> Option<PaddedLines> {
        let stride = |dim: DimId| array.strides.stride(dim).max(0) as usize;
        let mut all = dims.taps.iter().chain(dims.channels).chain(&dims.row).chain([&dims.pixel]);
        if all.any(|&dim| stride(dim) == 0) || dims.channels.iter().any(|&dim| stride(dim) != 1) {
            return None;
        }
        let end_of_line = picking.bounds.iter().find(|bound| bound.position.slope(dims.pixel) != 0);
        let pixels = self.lens[dims.pixel.index()];
        let is_along = |&dim: &DimId| match end_of_line {
            Some(bound) => bound.position.slope(dim) != 0,
            None => stride(dim) < stride(dims.pixel).saturating_mul(pixels),
        };
        let along = dims.taps.iter().copied().filter(is_along);
        let across = dims.taps.iter().copied().filter(|dim| !is_along(dim));
        let pixel_step = along.clone().map(stride).fold(stride(dims.pixel), gcd);
        let row_step = dims.row.map_or(0, stride);
        let line_step = across.clone().map(stride).fold(row_step, gcd).max(1);
        let reach = |dim: DimId| stride(dim).saturating_mul(self.lens[dim.index()] - 1);
        Some(PaddedLines {
            line_step: line_step.try_into().ok()?,
            pixel_step: pixel_step.try_into().ok()?,
            channels: dims
                .channels
                .first()
                .map_or(1, |dim| self.lens[dim.index()])
                .try_into()
                .ok()?,
            lines_per_row: (row_step / line_step).max(1).try_into().ok()?,
            phases: (stride(dims.pixel) / pixel_step).try_into().ok()?,
            halo_lines: (across.map(reach).fold(0, usize::saturating_add) / line_step)
                .try_into()
                .ok()?,
            halo_pixels: (along.clone().map(reach).fold(0, usize::saturating_add) / pixel_step)
                .try_into()
                .ok()?,
            taps_along: DimSet::of(along),
            outside: self.element_outside(array)?,
        })
    }

    /// The dtype of an array's padded lines.
    fn padded_dtype(&self, array: &Array) -> Dtype {
        let is_product = self.request.program.frames[array.stream.frame].is_product;
        if is_product {
            lanewise::dtype_read(array.strides.dtype, true)
        } else {
            array.strides.dtype
        }
    }

    /// Whether an array is the left side of a lanewise product that must convert it.
    pub(super) fn is_widened(&self, array: &Array) -> bool {
        self.padded_dtype(array) != array.strides.dtype
    }

    /// The element that loads as the value of an array's `else`, if there is one.
    fn element_outside(&self, array: &Array) -> Option<Outside> {
        let picks = self.picks_of(array)?;
        let Some(otherwise) = picks.otherwise.filter(|_| !picks.picking.bounds.is_empty()) else {
            // Only the lanes past the end of a row get it.
            return Some(Outside::Bits(0));
        };
        if !self.request.program.frames[array.stream.frame].is_product {
            return picks.outside.map(Outside::Bits);
        }
        match self.padded_dtype(array) {
            Dtype::F32 => Some(Outside::Bits((otherwise as f32).to_bits())),
            _ => (otherwise == 0.0).then_some(Outside::ZeroPoint),
        }
    }

    /// Shrinks a tile until its padded lines stay in the first-level cache. It keeps twice as many lines as the halo has,
    /// if shorter rows allow that, since each tile copies its halo again.
    #[inline(never)]
    pub(super) fn limit_to_padded_lines(&self, frame: FrameId, tile: &mut TileSize) {
        let &Tiling { rows, cols, .. } = self.tiling(frame);
        for array in self.arrays_in(frame) {
            let Some(padded) = self.padded_lines(array) else { continue };
            let room = PADDED_BYTES / self.padded_dtype(array).bytes_for(1);
            let [lines_per_row, phases, halo_lines] =
                [padded.lines_per_row, padded.phases, padded.halo_lines].map(usize::from);
            let least_rows = (2 * halo_lines / lines_per_row).clamp(1, self.len(rows));
            let most_pitch = room / padded.lines(least_rows);
            let most_cols = (most_pitch.saturating_sub(padded.pitch(0)) / phases).max(LEAST_COLS);
            if tile.cols > most_cols {
                tile.cols = self.cols_within(cols, even_part(self.len(cols), most_cols, CHUNK));
            }
            // Only a tile of whole pixels can be padded, and only one of whole chunks is known to start on those.
            if tile.cols < self.len(cols) && !tile.cols.is_multiple_of(padded.channels.into()) {
                tile.cols =
                    tile.cols.next_multiple_of(self.repeating_grain(cols)).min(self.len(cols));
            }
            let most_rows =
                (room / padded.pitch(tile.cols)).saturating_sub(halo_lines + 1) / lines_per_row + 1;
            let most_rows = most_rows.min(tile.rows.max(least_rows));
            tile.rows = at_most(self.len(rows), even_part(self.len(rows), most_rows, 1), 1);
        }
    }
}

/// Whether the position of a bound moves by a fixed slope with the pixels, or else with the lines, whichever dim
/// moves those.
fn follows_lines(array: &Array, bound: &Bound, padded: PaddedLines, dims: WindowDims<'_>) -> bool {
    let slope = |dim: DimId| bound.position.slope(dim);
    let [per_line, per_pixel] = slopes(bound, padded, dims.row, dims.pixel);
    let moves_so = |dim: DimId, [lines, pixels]: [usize; 2]| {
        slope(dim) as i128 == per_line as i128 * lines as i128 + per_pixel as i128 * pixels as i128
    };
    (per_line == 0 || per_pixel == 0)
        && dims.row.is_none_or(|row| moves_so(row, [padded.lines_per_row.into(), 0]))
        && moves_so(dims.pixel, [0, padded.phases.into()])
        && dims.channels.iter().all(|&dim| slope(dim) == 0)
        && dims.taps.iter().all(|&dim| moves_so(dim, padded.step_of_tap(array, dim)))
}

/// What each line and each pixel add to the position of a bound.
#[inline]
pub(crate) fn slopes(
    bound: &Bound,
    padded: PaddedLines,
    row: Option<DimId>,
    pixel: DimId,
) -> [isize; 2] {
    let per_row = row.map_or(0, |row| bound.position.slope(row));
    [
        per_row / isize::from(padded.lines_per_row),
        bound.position.slope(pixel) / isize::from(padded.phases),
    ]
}
