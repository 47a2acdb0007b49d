//! Finds the rows of a reduction's tile that need no masks, at the edges of an image or at their own ends.

use super::executor::Executor;
use super::lines::LaterLines;
use crate::plan::instruction::{Route, TileCall, TileOperand};
use crate::read::nest::ArrayKind;
use crate::simd::CHUNK;
use crate::tile::{Picked, PlainRows, Pointer};

impl Executor<'_> {
    /// The [plain rows](crate::tile::Tile::plain_rows) of the present tile, once its operands have been pointed.
    /// They hold for any later `lines` too. If the rows are short, the loop must have one more line after those.
    pub(super) fn plain_rows(
        &self,
        reduction: &TileCall,
        map: Option<&TileCall>,
        extent: [usize; 3],
        lines: Option<&LaterLines<'_>>,
    ) -> PlainRows {
        let [rows, cols, _] = extent;
        let overreadable = if cols < CHUNK { rows } else { 0 };
        let mut plain = PlainRows { start: 0, end: rows, are_joined: true, overreadable };
        let operands_of = |call: &TileCall| &self.plan.operands[call.operands.range()];
        let results = operands_of(reduction).last().map(|results| results.array);
        for operand in operands_of(reduction).iter().chain(map.map_or(&[][..], operands_of)) {
            let pointer = &self.pointers[operand.stream.index()];
            // SAFETY: a pointer that is in use always has its picks, if only `Picked::INSIDE`.
            let picked = unsafe { &*pointer.picked };
            let is_plain = operand.kind == ArrayKind::Elements
                && operand.dtype.bits() > 4
                && picked.row_offsets.is_null();
            if !is_plain {
                return PlainRows::default();
            }
            plain.start = plain.start.max(picked.interior.whole_rows.0);
            plain.end = plain.end.min(picked.interior.whole_rows.1);
            plain.are_joined &=
                pointer.data.row == pointer.data.chunk / CHUNK as isize * cols as isize;
            // A buffer of results has room for whole chunks, and so has one with copies of a number.
            if plain.overreadable != 0 && Some(operand.array) != results && pointer.data.chunk != 0
            {
                plain.overreadable = plain
                    .overreadable
                    .min(self.overreadable_rows(operand, pointer, picked, extent, lines));
            }
        }
        // A map stores whole chunks in plain rows, so it has no others.
        if plain.overreadable > plain.start || map.is_some() && cols < CHUNK {
            plain.end = plain.end.min(plain.overreadable);
        }
        plain.start = plain.start.min(plain.end);
        plain
    }

    /// How many of the first rows of an input have a whole chunk of it at each tap that is inside. For an output, they
    /// are those whose chunk ends within the tile or the next line, so that later rows replace what it spills.
    fn overreadable_rows(
        &self,
        operand: &TileOperand,
        Pointer { data, .. }: &Pointer,
        picked: &Picked,
        [rows, cols, taps]: [usize; 3],
        lines: Option<&LaterLines<'_>>,
    ) -> usize {
        if let Route::Padded { .. } = operand.route {
            return rows;
        }
        let array = self.plan.array(operand.array);
        let Some(raw) = self.call.request.operand_of(array) else {
            return 0;
        };
        let (line_bytes, later_lines) =
            lines.map_or((0, 0), |lines| (lines.step_of(operand.stream), lines.count));
        if array.is_output() {
            let is_dense =
                matches!(operand.route, Route::InPlace) && operand.row_step == cols as isize;
            let has_next_line = line_bytes == data.row * rows as isize && rows * cols >= CHUNK;
            let spilling = if has_next_line { 0 } else { (CHUNK - 1) / cols };
            return if is_dense { rows.saturating_sub(spilling) } else { 0 };
        }
        let [_, _, mask_chunk_step] = picked.steps;
        if !array.strides.has_no_gaps
            || !matches!(operand.route, Route::InPlace)
            || data.row <= 0
            || mask_chunk_step != 0
        {
            return 0;
        }
        if self.call.request.program.is_stage {
            // A stored value may have only some of its lines, so only what lies between two rows is sure to exist.
            let (whole_start, whole_end) =
                (picked.interior.whole_rows.0, picked.interior.whole_rows.1.min(rows));
            let overrun = (CHUNK - cols).div_ceil(operand.row_step as usize);
            return if whole_start < whole_end { whole_end.saturating_sub(overrun) } else { 0 };
        }
        let end = raw.address(raw.layout.offset + raw.layout.elements as isize);
        // The line that is nearest to the end stands for all.
        let start = data.at.wrapping_offset(line_bytes.max(0) * later_lines as isize);
        let chunk_bytes = operand.bytes_for(CHUNK as isize);
        // SAFETY: a cursor has an offset for each tap. One that does not move by tap has a whole run of zeros.
        let tap_offsets = unsafe { core::slice::from_raw_parts(data.taps, taps) };
        tap_offsets.iter().fold(rows, |count, &offset| {
            let to_end = end.addr().wrapping_sub(start.wrapping_offset(offset).addr()) as isize;
            let room = to_end.saturating_sub(chunk_bytes);
            // A tap that starts at the end or past it is outside, and is not read. In an earlier line it may be inside.
            if to_end <= 0 && later_lines == 0 || room >= data.row.saturating_mul(rows as isize - 1)
            {
                return count;
            }
            count.min(if room < 0 { 0 } else { (room / data.row) as usize + 1 })
        })
    }
}
