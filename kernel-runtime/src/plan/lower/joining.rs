//! Joins the short rows of an epilogue, so that its lanes run across neighbouring pixels.
//!
//! A chunk idles on rows of 16 or 40 channels, and each row has a cost of its own. Where the rows of
//! each operand follow one another, a tile function can take several as one. An operand that all
//! rows share, as a bias is, gets a staged copy for each of them.
//!
//! A sum over the pixels of an image joins its *taps* instead. The [order](crate::types::order) of a
//! sum gives each of 32 neighbouring taps a lane of its own, so those are one long row.

use super::{Full, Lowering};
use crate::plan::Tiling;
use crate::plan::array::{ArrayId, Lanes};
use crate::plan::budgets::gcd;
use crate::plan::instruction::TileOperands;
use crate::plan::level::Level;
use crate::read::nest::{ArrayKind, LoopId};
use crate::simd::CHUNK;
use crate::types::Dtype;
use crate::types::order::{LANES, RUN};
use crate::types::program::{Fold, Reduction, Step, StreamId};
use crate::types::scratch::{IS_SMALL, Region};
use core::ops::Range;

/// The elements of a row whose own cost is under a tenth of theirs. Shorter rows are joined.
const LONG_ROW: usize = 8 * CHUNK;
/// The most elements in a joined row. A staged bias of `f32` then takes 4 KiB.
const LONGEST_JOINED_ROW: usize = 4 * LONG_ROW;

impl Lowering<'_, '_> {
    /// Whether all of a frame's results at a level are one tile, of whole rows that are worth joining.
    pub(super) fn is_one_tile_of_short_rows(&self, level: &Level<'_>, tiling: &Tiling) -> bool {
        let is_one_tile = |&id: &LoopId| level.extent(self.nest, id) <= tiling.size_along(id);
        let is_over_outputs = |id: &LoopId| self.schedule.outline.output_loops.contains(id);
        tiling.loops.iter().all(|id| is_one_tile(id) && is_over_outputs(id))
            && self.rows_worth_joining(level, tiling).is_some()
    }

    /// How many of a tile's rows make a long one of whole chunks, if it has enough of them.
    fn rows_worth_joining(&self, level: &Level<'_>, tiling: &Tiling) -> Option<usize> {
        let cols = self.nest.loops[tiling.cols].len;
        // A kernel without a list has had its loops flattened instead.
        let suits = !IS_SMALL
            && self.schedule.is_roomy
            && !self.program.lists.is_empty()
            && !self.schedule.outline.transposes_lines
            && (2..LONG_ROW).contains(&cols)
            && level.extent(self.nest, tiling.cols) == cols;
        let rows =
            suits.then(|| LONG_ROW.div_ceil(cols).next_multiple_of(CHUNK / gcd(CHUNK, cols)))?;
        let repays =
            rows * cols <= LONGEST_JOINED_ROW && rows <= level.extent(self.nest, tiling.rows);
        repays.then_some(rows)
    }

    /// How many rows a step's tile function takes as one.
    pub(super) fn rows_to_join(&mut self, level: &Level<'_>, step: &Step) -> Result<u16, Full> {
        let tiling = self.tiling(step.frame);
        let rows = self.rows_worth_joining(level, tiling).filter(|_| tiling.list == LoopId::UNIT);
        let Some(rows) = rows else { return Ok(1) };
        for &stream in step.streams {
            let elements = self.elements_of(level, stream)?;
            let parameters = self.schedule.array_numbers(stream).skip(1);
            let mut arrays = parameters.map(|number| ArrayId(number as u16)).chain([elements]);
            if !arrays.all(|array| self.can_join(level, stream, array)) {
                return Ok(1);
            }
        }
        Ok(rows as u16)
    }

    /// Whether a map of short rows that cannot be joined, since each has a number of its own, can at
    /// least do without masks.
    pub(super) fn can_overrun_rows(
        &self,
        level: &Level<'_>,
        step: &Step,
        operands: TileOperands,
    ) -> bool {
        let tiling = self.tiling(step.frame);
        let cols = self.nest.loops[tiling.cols].len;
        !IS_SMALL
            && tiling.list == LoopId::UNIT
            && (2..CHUNK).contains(&cols)
            && level.extent(self.nest, tiling.cols) == cols
            && level.extent(self.nest, tiling.rows) > CHUNK.div_ceil(cols)
            && self.code.operands[operands.range()].iter().all(|operand| {
                operand.can_overrun_rows(cols, self.array(operand.array), &self.code.positions)
            })
    }

    /// Takes room for the lanes of a sum across rows, if it can join the taps of these operands.
    pub(super) fn room_to_join_taps(
        &mut self,
        level: &Level<'_>,
        step: &Step,
        operands: Range<u16>,
    ) -> Option<Region> {
        let tiling = self.tiling(step.frame);
        let cols = self.nest.loops[tiling.cols].len;
        let mut operands = operands.map(|id| &self.code.operands[usize::from(id)]);
        let suits = !IS_SMALL
            && self.schedule.is_roomy
            && matches!(step.folds(), [Fold { kind: Reduction::Sum, is_whole: false, .. }])
            && self.schedule.request.working_type == Dtype::F32
            && step.guard.is_none()
            && tiling.taps != LoopId::UNIT
            && level.extent(self.nest, tiling.taps) == RUN
            && level.extent(self.nest, tiling.cols) == cols
            && cols < LONG_ROW
            && operands.all(|operand| {
                operand.can_join_taps(cols) && !self.program.streams[operand.stream].is_written
            });
        suits.then(|| self.code.scratch.take_array::<f32>(LANES * cols + CHUNK))
    }

    /// Whether each row of an array continues in the next, or else all of its rows are the same.
    fn can_join(&self, level: &Level<'_>, stream: StreamId, id: ArrayId) -> bool {
        let array = self.array(id);
        let tiling = self.tiling(self.program.streams[stream].frame);
        let class = self.classify(level, stream, id);
        let continues = array.kind == ArrayKind::Elements
            && (class.lanes, class.is_staged) == (Lanes::Each, false)
            && array.step(self.nest, tiling.rows)
                == Some(self.nest.loops[tiling.cols].len as isize);
        let is_shared = !class.moves_by_row
            && !self.program.streams[stream].is_written
            && class.lanes != Lanes::OnePerChunk;
        array.picks.is_none() && class.dtype.bits() > 4 && (continues || is_shared)
    }
}
