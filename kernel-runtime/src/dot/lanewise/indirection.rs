//! Lists the inputs of a lanewise product whose blocks are wholly inside the operand or wholly outside it.
//!
//! A *set* of neighbouring rows finds its inputs in an *indirection table*, where one that is outside is the address
//! of some padding. So the edges of an image run as fast as its interior, in which one table serves all the sets.

use super::sweep::{Each, MAX_ACCUMULATORS, Sweep, column_stride};
use super::{Lines, Sliding};
use crate::dot::Epilogue;
use crate::simd::CHUNK;
use crate::types::order::RUN;
use arrayvec::ArrayVec;
use core::hint::select_unpredictable;
use core::mem::MaybeUninit;
use core::ops::Range;

/// The rows in a set.
pub(super) const SET_ROWS: usize = MAX_ACCUMULATORS;

/// The most columns that are listed at a time. Their padding takes 2 KiB of stack.
const MOST_COLS: usize = 512;

/// The most tables at a time. The lines of most images need three: for the interior, and for each end.
const MOST_TABLES: usize = 8;

/// The room for all tables, which takes 8 KiB of stack. That of a run of taps which do not slide fills it.
const MOST_INPUTS: usize = SET_ROWS * RUN;

/// Computes some columns of some sets, given the sweep of their line.
type Visit<'a> = &'a dyn Fn(&Sweep<'_>, &Sets, Range<usize>);

/// Some sets of rows that follow one another, and share a table.
#[derive(Clone, Copy)]
pub(super) struct Sets {
    /// Those of the first set. The last row of a tile may be repeated.
    pub(super) rows: Each<usize>,
    pub(super) count: usize,
    /// For the first set and the first column of the tile, the [inputs of each run](Sliding::inputs_of_run) in turn.
    pub(super) table: *const *const u8,
}

impl Sliding {
    /// Windows that share nothing have a run for each tap, with an input for each row.
    pub(super) const APART: Self = Self { run: 1, stride: 1 };

    /// The inputs of a set of rows for one run. Row `i` reads input `stride * i + t` at tap `t`.
    #[inline(always)]
    pub(super) fn inputs_of_run(self) -> usize {
        usize::from(self.stride) * (SET_ROWS - 1) + usize::from(self.run)
    }
}

impl Sweep<'_> {
    /// Calls `visit` with sets and columns that cover the tile, and then perhaps each of the later `lines`.
    /// The tables hold for the chunk before the columns too.
    ///
    /// # Safety
    /// The sweep must be valid in each line, and have no masks for single lanes.
    pub(super) unsafe fn each_set(&self, lines: Option<Lines<'_>>, visit: Visit<'_>) {
        let mut padding = [MaybeUninit::uninit(); CHUNK + MOST_COLS];
        padding[..CHUNK + self.cols.min(MOST_COLS)].fill(MaybeUninit::new(self.outside));
        let padding = padding.as_ptr().wrapping_add(CHUNK).cast::<u8>();
        for first in (0..self.cols).step_by(MOST_COLS) {
            let columns = first..self.cols.min(first + MOST_COLS);
            let padding = padding.wrapping_offset(-column_stride(&self.left) * first as isize);
            let mut row = 0;
            while row < self.rows {
                // SAFETY: the caller vouches for the sweep.
                row = unsafe { self.visit_some_sets(row, columns.clone(), padding, lines, visit) };
            }
        }
    }

    /// Visits as many sets from a row on as there is room for the tables of, and returns the row after them.
    ///
    /// # Safety
    /// As for [`each_set`](Self::each_set). The padding must hold for the columns.
    #[inline(always)]
    unsafe fn visit_some_sets(
        &self,
        first_row: usize,
        columns: Range<usize>,
        padding: *const u8,
        lines: Option<Lines<'_>>,
        visit: Visit<'_>,
    ) -> usize {
        let sliding = self.sliding.unwrap_or(Sliding::APART);
        let table_len = self.taps / usize::from(sliding.run) * sliding.inputs_of_run();
        // No tap of these rows is outside the operand, and they are evenly spaced.
        let plain = match (self.picked.row_offsets.is_null(), self.picked.interior.whole_rows) {
            (true, (start, end)) => start..end.min(self.rows),
            (false, _) => 0..0,
        };
        let mut inputs = ArrayVec::<_, MOST_INPUTS>::new();
        let mut listed = ArrayVec::<_, MOST_TABLES>::new();
        let mut row = first_row;
        assert!(table_len <= MOST_INPUTS);
        while row < self.rows && !listed.is_full() && table_len <= inputs.remaining_capacity() {
            // Inputs slide only between true neighbours, so the last set moves back to be whole.
            let first = if self.sliding.is_some() { row.min(self.rows - SET_ROWS) } else { row };
            let rows = core::array::from_fn(|i| (first + i).min(self.rows - 1));
            let count =
                if plain.contains(&first) { ((plain.end - first) / SET_ROWS).max(1) } else { 1 };
            let start = inputs.len();
            inputs.extend(core::iter::repeat_n(padding, table_len));
            // SAFETY: the rows have been clamped to the sweep.
            unsafe { self.list_inputs(rows, padding, &mut inputs[start..]) };
            listed.push((rows, count));
            row = first + count * SET_ROWS;
        }

        let visit_line = |sweep: &Sweep<'_>, inputs: &[*const u8]| {
            for columns in self.passes(columns.clone()) {
                for (place, &(rows, count)) in listed.iter().enumerate() {
                    let table = inputs.as_ptr().wrapping_add(place * table_len);
                    visit(sweep, &Sets { rows, count, table }, columns.clone());
                }
            }
        };
        visit_line(self, &inputs);
        let is_whole_line = first_row == 0 && row >= self.rows && columns.len() == self.cols;
        let Some(lines) = lines.filter(|_| is_whole_line) else { return row };
        let mut epilogue = self.epilogue.copied();
        for _ in 0..lines.later {
            (lines.start_next)();
            for input in &mut inputs {
                *input =
                    input.wrapping_offset(if *input == padding { 0 } else { lines.left_bytes });
            }
            if let Some(Epilogue { output, .. }) = &mut epilogue {
                output.at = output.at.wrapping_offset(lines.output_bytes);
            }
            visit_line(&Sweep { epilogue: epilogue.as_ref(), ..*self }, &inputs);
        }
        row
    }

    /// Writes the table of a set of rows.
    ///
    /// # Safety
    /// The sweep must be valid, and have the rows.
    #[inline(always)]
    unsafe fn list_inputs(&self, rows: Each<usize>, padding: *const u8, table: &mut [*const u8]) {
        let sliding = self.sliding.unwrap_or(Sliding::APART);
        let (run, stride) = (usize::from(sliding.run), usize::from(sliding.stride));
        let [_, mask_tap_stride, _] = self.picked.steps;
        let (taps, tap_offsets) = (self.taps, self.left.taps);
        // Each later row adds only the inputs of its last taps.
        let mut first_new = 0;
        for (i, row) in rows.into_iter().enumerate() {
            // SAFETY: the caller vouches for the row.
            let start = unsafe { self.row_start(row) };
            for t in first_new..run {
                let (mut tap, mut input) = (t, stride * i + t);
                while tap < taps {
                    // SAFETY: each row has a mask for each tap, and the cursor has an offset.
                    let (mask, offset) =
                        unsafe { (*start.masks.add(tap * mask_tap_stride), *tap_offsets.add(tap)) };
                    table[input] = select_unpredictable(
                        mask == 0,
                        padding,
                        start.left.wrapping_offset(offset),
                    );
                    tap += run;
                    input += sliding.inputs_of_run();
                }
            }
            first_new = run.saturating_sub(stride);
        }
    }
}
