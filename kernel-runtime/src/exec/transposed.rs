//! Keeps the [transposed line buffers](crate::plan::transposed) of windows up to date.
//!
//! Such a buffer has a row for each of a range of offsets in its operand, and in that row the
//! element of each lane. As a window slides on, the rows that it still reads are moved and not
//! transposed again.

use super::executor::Executor;
use crate::plan::instruction::{Route, TileOperand};
use crate::read::convert;
use crate::read::copy::{Grid, Move};

/// What a line buffer holds: a range of rows, for so many lanes. Row `n` has the offset `remainder + n * spacing` of its
/// operand.
#[derive(Clone, Copy, Default)]
pub(super) struct HeldLines {
    start: isize,
    end: isize,
    remainder: isize,
    lanes: usize,
}

impl Executor<'_> {
    /// Makes a line buffer hold what the present tile reads, by transposing only the offsets that
    /// it lacks, and gives the address that the tile has there.
    #[inline(never)]
    pub(super) fn slide_lines(&mut self, operand: &TileOperand, looked_up: isize) -> *mut u8 {
        let array = self.plan.array(operand.array);
        let [rows, cols, taps] =
            self.plan.tiling_of(operand.stream).sides().map(|id| self.range(id));
        let Route::Transposed { buffer, lines, number } = operand.route else {
            unreachable!("the operand has transposed lines");
        };
        let source = array.operand().expect("only an operand is transposed");
        let lane_step = array.strides.step(self.plan.nest, cols.id).expect("lanes are even");

        // The rows of the offsets that the tile reads in its first lane. Any that would take the last lane out of the
        // operand are masked, and so can be left out.
        let spacing = lines.spacing as isize;
        let corner = self.reader(operand.array).offset_outside(&[taps]) + looked_up;
        let remainder = if spacing == 1 { 0 } else { corner.rem_euclid(spacing) };
        let row_of = |offset: isize| {
            if spacing == 1 { offset } else { (offset - remainder).div_euclid(spacing) }
        };
        let elements = self.call.request.operands[source.index()].layout.elements as isize;
        let limit = row_of(elements - 1 - lane_step * (cols.len as isize - 1)) + 1;
        let across = operand.row_step * (rows.len as isize - 1);
        let start = row_of(corner + lines.reach[0] as isize + across.min(0)).clamp(0, limit);
        let end =
            (row_of(corner + lines.reach[1] as isize + across.max(0)) + 1).clamp(start, limit);

        let buffer = self.scratch.region(buffer);
        let row_bytes = operand.dtype.bytes_for(lines.pitch as usize);
        let rows_at = |first: isize, count: isize| {
            buffer.at(first as usize * row_bytes, count as usize * row_bytes)
        };
        let held = &mut self.lines[usize::from(number)];
        let has_lanes = (held.lanes, held.remainder) == (cols.len, remainder);
        if !has_lanes || start < held.start || end > held.end {
            let overlaps = has_lanes && (held.start..held.end).contains(&start);
            let reused = if overlaps { held.end - start } else { 0 };
            if reused != 0 {
                let from = rows_at(start - held.start, reused);
                let to = rows_at(0, reused);
                // SAFETY: `rows_at` has checked that the buffer has both ranges.
                unsafe { to.copy_from(from, reused as usize * row_bytes) }
            }
            let fresh = end - start - reused;
            let base = self.bases[operand.array.index()];
            let from = Grid {
                base,
                offset: remainder + (start + reused) * spacing,
                row: spacing,
                col: lane_step,
            };
            let to = Grid::rows(rows_at(reused, fresh), lines.pitch as usize);
            if fresh != 0 {
                // SAFETY: the operand has each offset below `elements`, and the buffer has the
                // rows.
                let elements = unsafe { Move::new(from, to, fresh as usize, cols.len) };
                convert(self.call.cpu, [array.strides.dtype, operand.dtype], elements);
            }
            *held = HeldLines { start, end, remainder, lanes: cols.len };
        }
        let first =
            array.strides.offset_at(self.indices) + looked_up - remainder - held.start * spacing;
        rows_at(0, 0).wrapping_offset(operand.bytes_for(first))
    }
}
