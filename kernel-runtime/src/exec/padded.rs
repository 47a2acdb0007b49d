//! Fills the [padded lines](crate::plan::padded) of a window.

use super::executor::Executor;
use crate::plan::instruction::TileOperand;
use crate::plan::padded::{PaddedLines, step_of_tap};
use crate::read::convert;
use crate::read::copy::{Grid, Move};
use crate::read::picking::Bound;
use crate::simd::Simd;
use crate::types::scratch::Buffer;
use core::ops::Range;

impl Executor<'_> {
    /// The bounds of a window, and the one of them that its lines cross.
    fn bounds_of(&self, operand: &TileOperand) -> (&[Bound], &Bound) {
        let picks = self.plan.picks_of(self.plan.array(operand.array)).expect("a window has picks");
        let cols = &self.plan.nest.loops[self.plan.tiling_of(operand.stream).cols];
        let bounds = &picks.picking.bounds;
        (
            bounds,
            bounds
                .iter()
                .find(|bound| bound.position.dims().meets(cols))
                .expect("its lanes have a bound"),
        )
    }

    /// The elements of a window's operand from one row of its tile to the next.
    fn step_of_lines(&self, operand: &TileOperand) -> isize {
        let rows = self.plan.tiling_of(operand.stream).rows;
        self.plan.array(operand.array).strides.step(self.plan.nest, rows).expect("rows are even")
    }

    /// Writes the bytes from the first tap to each tap, in the padded lines.
    pub(super) fn list_padded_taps(&self, operand: &TileOperand, lines: PaddedLines) {
        let (nest, array) = (self.plan.nest, self.plan.array(operand.array));
        let taps = self.plan.tiling_of(operand.stream).taps;
        let (_, along_lines) = self.bounds_of(operand);
        let row_step = self.step_of_lines(operand);
        self.scratch.region(operand.tap_offsets).fill_with(nest.loops[taps].len, |tap| {
            let [down, across] =
                nest.indices(taps, tap).fold([0, 0], |[down, across], (dim, index)| {
                    let [lines, cols] = step_of_tap(array, along_lines, row_step, dim)
                        .expect("the planner found it");
                    [down + lines * index, across + cols * index]
                });
            assert!(down <= lines.halo_lines.into() && across <= lines.halo_cols.into());
            operand.bytes_for(down as isize * operand.row_step + across as isize)
        });
    }

    /// The lines and the columns of the present tile and its halo that are inside the image.
    fn inside_of_tile(
        &self,
        operand: &TileOperand,
        [lines, cols]: [usize; 2],
        first_tap: &[usize],
    ) -> [Range<usize>; 2] {
        let tiling = self.plan.tiling_of(operand.stream);
        let (bounds, along_lines) = self.bounds_of(operand);
        let row_dim = self.plan.nest.loops[tiling.rows].dims.first();
        let mut lines_inside = 0..lines;
        for bound in bounds.iter().filter(|&bound| !core::ptr::eq(bound, along_lines)) {
            let first = bound.position.at(first_tap);
            let (start, end) = match row_dim.map_or(0, |&dim| bound.position.slope(dim)) {
                0 => (0, if (0..bound.len).contains(&first) { lines } else { 0 }),
                // This needs no division.
                1 => bound.steps_inside((first, first), 1, lines),
                slope => bound.steps_inside((first, first), slope, lines),
            };
            lines_inside = lines_inside.start.max(start)..lines_inside.end.min(end);
        }
        // A tile may start within a pixel.
        let channels = along_lines.stride;
        let first_channel =
            if channels == 1 { 0 } else { self.range(tiling.cols).start as isize % channels };
        let col_of = |pixel: isize| {
            let pixels = pixel.saturating_sub(along_lines.position.at(first_tap));
            pixels.saturating_mul(channels).saturating_sub(first_channel).clamp(0, cols as isize)
                as usize
        };
        [lines_inside, col_of(0)..col_of(along_lines.len)]
    }

    /// Copies what the present tile reads of a window, and pads it.
    #[inline(never)]
    pub(super) fn pad_lines(&self, operand: &TileOperand, buffer: Buffer<'_>, padded: PaddedLines) {
        let array = self.plan.array(operand.array);
        let raw = self.call.request.operand_of(array).expect("a window is of an operand");
        let [rows, cols, taps] =
            self.plan.tiling_of(operand.stream).sides().map(|id| self.range(id));
        let first_tap = self.reader(operand.array).indices_at([(taps.id, 0)]);
        let extent =
            [rows.len + usize::from(padded.halo_lines), cols.len + usize::from(padded.halo_cols)];
        let [lines, inside] = self.inside_of_tile(operand, extent, &first_tap);

        let pitch = operand.row_step as usize;
        let outside =
            padded.outside.unwrap_or_else(|| raw.quant.map_or(0, |quant| quant.zero as u32));
        let bytes = operand.dtype.bytes_for(extent[0] * pitch);
        // Filling all of the buffer takes no longer than finding its margins does.
        let word = repeated(outside, operand.dtype.bits() as u32);
        fill_words(self.call.cpu, buffer, bytes / size_of::<u32>(), word);
        if lines.is_empty() || inside.is_empty() {
            return;
        }

        let offset = array.strides.offset_at(&first_tap);
        let from = Grid {
            base: self.bases[operand.array.index()],
            offset,
            row: self.step_of_lines(operand),
            col: 1,
        };
        let [from, to] = [from, Grid::rows(buffer.at(0, bytes), pitch)]
            .map(|grid| grid.from(lines.start, inside.start));
        let corners = [0, lines.len() - 1].map(|line| from.from(line, 0).offset);
        let room = raw.layout.elements as isize - inside.len() as isize;
        assert!(extent[1] <= pitch && corners.iter().all(|corner| (0..=room).contains(corner)));
        // SAFETY: the operand has no gaps, so it has each offset below its `elements`. A stored value holds all the
        // lines between the first and the last that its reader's bounds allow. The buffer has the lines.
        let elements = unsafe { Move::new(from, to, lines.len(), inside.len()) };
        convert(self.call.cpu, [array.strides.dtype, operand.dtype], elements);
    }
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
