//! Fills the [padded lines](crate::plan::padded) of a window.

use super::executor::Executor;
use crate::plan::instruction::TileOperand;
use crate::plan::padded::{Outside, PaddedLines, slopes};
use crate::read::convert;
use crate::read::copy::{Grid, Move};
use crate::simd::Simd;
use crate::types::scratch::Buffer;
use core::ops::Range;

impl Executor<'_> {
    /// Writes the bytes from the first tap to each tap, in the padded lines.
    pub(super) fn list_padded_taps(&self, operand: &TileOperand, padded: PaddedLines) {
        let (nest, array) = (self.plan.nest, self.plan.array(operand.array));
        let taps = self.plan.tiling_of(operand.stream).taps;
        let (pitch, phases) = (pitch_of(operand, padded), usize::from(padded.phases));
        self.scratch.region(operand.tap_offsets).fill_with(nest.loops[taps].len, |tap| {
            let [line, pixel] =
                nest.indices(taps, tap).fold([0, 0], |[line, pixel], (dim, index)| {
                    let [lines, pixels] = padded.step_of_tap(array, dim);
                    [line + lines * index, pixel + pixels * index]
                });
            assert!(line <= padded.halo_lines.into() && pixel <= padded.halo_pixels.into());
            let in_line =
                pixel % phases * (pitch / phases) + pixel / phases * usize::from(padded.channels);
            operand.bytes_for((line * pitch + in_line) as isize)
        });
    }

    /// Those of some lines and pixels that are inside the image. They count from the indices of a tile's first tap.
    fn inside_image(
        &self,
        operand: &TileOperand,
        padded: PaddedLines,
        first_tap: &[usize],
        extent: [usize; 2],
    ) -> [Range<usize>; 2] {
        let tiling = self.plan.tiling_of(operand.stream);
        let picks = self.plan.picks_of(self.plan.array(operand.array)).expect("a window has picks");
        let row = self.plan.nest.loops[tiling.rows].dims.first().copied();
        let pixel = self.plan.nest.loops[tiling.cols].dims[0];
        let mut inside = extent.map(|len| 0..len);
        for bound in picks.picking.bounds.iter() {
            let first = bound.position.at(first_tap);
            let [per_line, per_pixel] = slopes(bound, padded, row, pixel);
            let steps = &mut inside[usize::from(per_pixel != 0)];
            let (start, end) = match per_line + per_pixel {
                0 => (0, if (0..bound.len).contains(&first) { steps.end } else { 0 }),
                // This needs no division.
                1 => bound.steps_inside((first, first), 1, steps.end),
                slope => bound.steps_inside((first, first), slope, steps.end),
            };
            *steps = steps.start.max(start)..end;
        }
        inside
    }

    /// Copies what the present tile reads of a window, and pads it.
    #[inline(never)]
    pub(super) fn pad_lines(&self, operand: &TileOperand, buffer: Buffer<'_>, padded: PaddedLines) {
        let array = self.plan.array(operand.array);
        let raw = self.call.request.operand_of(array).expect("a window is of an operand");
        let [rows, cols, taps] =
            self.plan.tiling_of(operand.stream).sides().map(|id| self.range(id));
        let (pitch, phases, channels) =
            (pitch_of(operand, padded), usize::from(padded.phases), usize::from(padded.channels));
        let all_lines = padded.lines(rows.len);
        let bytes = operand.dtype.bytes_for(all_lines * pitch);
        // Filling all of the buffer takes no longer than finding its margins does.
        let outside = match padded.outside {
            Outside::Bits(bits) => bits,
            Outside::ZeroPoint => raw.quant.map_or(0, |quant| quant.zero as u32),
        };
        let word = repeated(outside, operand.dtype.bits() as u32);
        fill_words(self.call.cpu, buffer, bytes / size_of::<u32>(), word);

        let first_tap = self.reader(operand.array).indices_at([(taps.id, 0)]);
        let all_pixels = (cols.len / channels - 1) * phases + usize::from(padded.halo_pixels) + 1;
        let [lines, pixels] =
            self.inside_image(operand, padded, &first_tap, [all_lines, all_pixels]);
        if lines.is_empty() || pixels.is_empty() {
            return;
        }
        let offset = array.strides.offset_at(&first_tap);
        let (row, col) = (padded.line_step as isize, padded.pixel_step as isize);
        let image = Grid { base: self.bases[operand.array.index()], offset, row, col };
        let start = image.from(lines.start, pixels.start).offset;
        let end = image.from(lines.end - 1, pixels.end - 1).offset + channels as isize;
        assert!(0 <= start && end <= raw.layout.elements as isize);
        assert!(all_pixels.div_ceil(phases) * channels <= pitch / phases);

        let copy = |from: Grid, to: Grid, rows: usize, cols: usize| {
            // SAFETY: these are some of the lines and the pixels. The operand has no gaps, so it has each offset from
            // `start` to `end`. A stored value holds all the lines between those that its reader's bounds allow.
            // Each phase of the buffer has room for its share of the pixels.
            let elements = unsafe { Move::new(from, to, rows, cols) };
            convert(self.call.cpu, [array.strides.dtype, operand.dtype], elements);
        };
        for first in pixels.clone().take(phases) {
            let count = (pixels.end - first).div_ceil(phases);
            let from = Grid { col: col * phases as isize, ..image.from(lines.start, first) };
            let place = first % phases * (pitch / phases) + first / phases * channels;
            let to = Grid::rows(buffer.at(0, bytes), pitch).from(lines.start, place);
            if channels == 1 {
                copy(from, to, lines.len(), count);
            } else if from.col == channels as isize {
                copy(Grid { col: 1, ..from }, to, lines.len(), count * channels);
            } else {
                for line in 0..lines.len() {
                    let pixels_from = Grid { row: from.col, col: 1, ..from.from(line, 0) };
                    copy(
                        pixels_from,
                        Grid { row: channels as isize, ..to.from(line, 0) },
                        count,
                        channels,
                    );
                }
            }
        }
    }
}

/// The elements from one padded line of an operand to the next.
fn pitch_of(operand: &TileOperand, padded: PaddedLines) -> usize {
    operand.row_step as usize / usize::from(padded.lines_per_row)
}

/// A word of copies of an element, which has so many of the low bits of `element`.
fn repeated(element: u32, bits: u32) -> u32 {
    let ones = u32::MAX >> (u32::BITS - bits);
    (element & ones) * (u32::MAX / ones)
}

dispatch!(fn fill_words(to: Buffer<'_>, len: usize, word: u32) = fill_words_with[];);

#[inline(always)]
fn fill_words_with<S: Simd>(_: S, to: Buffer<'_>, len: usize, word: u32) {
    to.fill(len, word);
}
