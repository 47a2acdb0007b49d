//! Frees a window from masks where its lanes run along the lines of an image, as they do in a plane or with few channels.
//!
//! The first and the last chunk of each line would be masked at most taps. So a tile reads *padded lines*: a copy of
//! the lines that it covers, with the value of the `else` around the image. Each element is copied once for all its taps.

use super::array::Array;
use super::budgets::{L1_BYTES, at_most, even_part};
use super::schedule::TileSize;
use super::{Schedule, Tiling};
use crate::dot::lanewise;
use crate::read::nest::{DimId, LoopId};
use crate::read::picking::Bound;
use crate::simd::CHUNK;
use crate::types::Dtype;
use crate::types::order::RUN;
use crate::types::program::FrameId;
use crate::types::scratch::IS_SMALL;

/// The bytes of padded lines that a tile aims for. Results and the image itself stream through the rest of the cache.
const PADDED_BYTES: usize = L1_BYTES * 5 / 8;

/// The most elements of a buffer for each one that a tile of a single row reads. Far taps would copy what lies between.
const MOST_COPIED_PER_READ: usize = 2;

/// The layout of padded lines: those of a tile's rows and columns, and the *halo* that its later taps add to each.
#[derive(Clone, Copy)]
pub(crate) struct PaddedLines {
    pub(crate) halo_lines: u16,
    pub(crate) halo_cols: u16,
    /// The bits of each element outside, unless those are the operand's zero point.
    pub(crate) outside: Option<u32>,
}

impl PaddedLines {
    /// The elements from line to line, which have room for whole chunks at each tap.
    pub(crate) fn pitch(self, cols: usize) -> usize {
        cols.next_multiple_of(CHUNK) + usize::from(self.halo_cols).next_multiple_of(CHUNK / 2)
    }

    /// The elements of the buffer for a tile.
    pub(crate) fn len(self, rows: usize, cols: usize) -> usize {
        (rows + usize::from(self.halo_lines)).saturating_mul(self.pitch(cols))
    }
}

/// The lines and the columns that a step along a dim of the taps moves by, if rows are `row_step` elements apart.
pub(crate) fn step_of_tap(
    array: &Array,
    along_lines: &Bound,
    row_step: isize,
    dim: DimId,
) -> Option<[usize; 2]> {
    let stride = array.strides.stride(dim);
    let [lines, cols] = match along_lines.position.slope(dim) {
        0 => [stride.checked_div(row_step)?, 0],
        _ => [0, stride],
    };
    Some([lines.try_into().ok()?, cols.try_into().ok()?])
}

impl Schedule<'_> {
    /// The padded lines that an array is read from, if it has any.
    pub(super) fn padded_lines(&self, array: &Array) -> Option<PaddedLines> {
        let tiling = self.tiling(array.stream.frame);
        let suits = !IS_SMALL && !self.outline.transposes_lines && !tiling.has_microkernel();
        suits.then(|| self.padded_lines_for(array, tiling.sides()))?
    }

    /// The padded lines from which tiles along some loops would read an array, if it is a window that can have them.
    pub(super) fn padded_lines_for(
        &self,
        array: &Array,
        [rows, cols, taps]: [LoopId; 3],
    ) -> Option<PaddedLines> {
        let picking = &self.picks_of(array).filter(|_| self.is_roomy && array.is_data())?.picking;
        // The copy takes in what lies between far taps, so that must be elements too.
        let is_plain = array.strides.has_no_gaps
            && array.strides.block.is_none()
            && picking.lookups.is_empty()
            && !array.has_borders()
            && self.arrays_of(array.id).len() == 1;
        if !is_plain || !(2..=RUN).contains(&self.len(taps)) || self.step(array, cols) != Some(1) {
            return None;
        }
        let mut crossed =
            picking.bounds.iter().filter(|bound| bound.position.dims().meets(&self.loops[cols]));
        let along_lines = crossed.next().filter(|_| crossed.next().is_none())?;
        let (&pixel, channels) = self.loops[cols].dims.split_first()?;
        let row = match *self.loops[rows].dims {
            [] => None,
            [row] if array.strides.stride(row) != 0 => Some(row),
            _ => return None,
        };
        let row_step = row.map_or(0, |row| array.strides.stride(row));
        let slope_of_rows = |bound: &Bound| row.map_or(0, |row| bound.position.slope(row));
        let follows_pixels = along_lines.position.slope(pixel) == 1
            && along_lines.stride == array.strides.stride(pixel)
            && channels.iter().all(|&dim| along_lines.position.slope(dim) == 0)
            && slope_of_rows(along_lines) == 0;

        let mut halo = [0_usize; 2];
        for &dim in self.loops[taps].dims.iter() {
            let step @ [lines, cols] = step_of_tap(array, along_lines, row_step, dim)?;
            // The offset and each position must move as they do along so many rows and columns.
            let moves_alike = |bound: &Bound| {
                let pixels = if bound == along_lines { cols as isize / bound.stride } else { 0 };
                Some(bound.position.slope(dim) - pixels)
                    == slope_of_rows(bound).checked_mul(lines as isize)
            };
            let is_whole = lines as isize * row_step + cols as isize == array.strides.stride(dim)
                && cols as isize
                    == along_lines.position.slope(dim).checked_mul(along_lines.stride)?;
            if !follows_pixels || !is_whole || !picking.bounds.iter().all(moves_alike) {
                return None;
            }
            for (halo, step) in halo.iter_mut().zip(step) {
                *halo = halo.checked_add(step.checked_mul(self.lens[dim.index()] - 1)?)?;
            }
        }
        let [halo_lines, halo_cols] = [halo[0].try_into().ok()?, halo[1].try_into().ok()?];
        let lines = PaddedLines { halo_lines, halo_cols, outside: self.bits_outside(array)? };
        let least_cols = self.len(cols).min(4 * CHUNK);
        let is_dense = lines.len(1, least_cols)
            <= MOST_COPIED_PER_READ * self.len(taps) * least_cols.max(CHUNK);
        let fits = self.padded_dtype(array).bytes_for(lines.len(1, least_cols)) <= PADDED_BYTES;
        (is_dense && fits).then_some(lines)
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

    /// What [`PaddedLines::outside`] is, if some element loads as the value of an array's `else`.
    fn bits_outside(&self, array: &Array) -> Option<Option<u32>> {
        let picks = self.picks_of(array)?;
        if !self.request.program.frames[array.stream.frame].is_product {
            return picks.outside.map(Some);
        }
        let otherwise = picks.otherwise.filter(|_| array.strides.format.is_none())?;
        match self.padded_dtype(array) {
            Dtype::F32 => Some(Some((otherwise as f32).to_bits())),
            _ => (otherwise == 0.0).then_some(None),
        }
    }

    /// Shrinks a tile until its padded lines stay in the first-level cache. It keeps more rows than the halo has, if
    /// shorter ones allow that, since each tile copies its halo again.
    pub(super) fn limit_to_padded_lines(&self, frame: FrameId, tile: &mut TileSize) {
        let &Tiling { rows, cols, .. } = self.tiling(frame);
        for array in self.arrays_in(frame) {
            let Some(lines) = self.padded_lines(array) else { continue };
            let room = PADDED_BYTES / self.padded_dtype(array).bytes_for(1);
            let halo_lines = usize::from(lines.halo_lines);
            let least_rows = self.len(rows).min(2 * halo_lines).max(1);
            let most_cols =
                (room / (least_rows + halo_lines)).saturating_sub(lines.pitch(0)).max(4 * CHUNK);
            if tile.cols > most_cols {
                tile.cols = self.cols_within(cols, even_part(self.len(cols), most_cols, CHUNK));
            }
            let most_rows = (room / lines.pitch(tile.cols)).saturating_sub(halo_lines);
            tile.rows = at_most(self.len(rows), even_part(self.len(rows), most_rows.max(1), 1), 1)
                .min(tile.rows.max(least_rows));
        }
    }
}
