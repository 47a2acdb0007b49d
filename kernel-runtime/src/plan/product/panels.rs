//! Chooses the loops of a product that runs on microkernels, whose columns are panels of the right side.

use super::tiling::{Choice, FEW_ROWS, MOST_PRODUCTS_BY_ROW, NARROW, Shape, Sides};
use crate::dot::PANEL;
use crate::plan::array::Array;
use crate::plan::budgets::MOST_ROWS;
use crate::plan::{Schedule, Tiling};
use crate::read::nest::LoopId;
use crate::read::runs::Runs;
use crate::types::program::StreamId;
use crate::types::scratch::IS_SMALL;

/// The fewest columns and multiply-adds in each product of a batch that is not flattened into one. So many take as long as
/// starting a microkernel does.
const LEAST_WIDE_COLS: usize = 2 * PANEL;
const LEAST_WIDE_PRODUCTS: usize = 3 * MOST_PRODUCTS_BY_ROW;
/// The most taps of a window with channels last that are faster to gather as columns, by a rule of thumb, than to read in
/// place for a panel that is mostly padding.
const MOST_SWAPPED_TAPS: usize = 4;

impl Schedule<'_> {
    /// The shape in which all columns share the left side, and all rows the right side.
    #[inline(never)]
    pub(super) fn microkernel_shape(&self, choice: Choice<'_>, sides: Sides) -> Shape {
        let Sides { left, right } = sides;
        let follows_panels =
            |id| !self.is_packed(right) || self.step(&self.arrays_of(right)[0], id) == Some(1);
        let cols = self.best_loop(choice, |id| !self.moves(left, id) && follows_panels(id));
        let rows = self.best_rows(choice, right, cols);
        // One matrix by a batch of wide ones reads each in place, however long the batch is.
        let is_wide = |id| {
            !self.moves(left, id)
                && self.has_dense_columns(right, id)
                && self.is_wide(choice, rows, id)
        };
        let is_batch = !IS_SMALL && choice.is_main() && self.outline.output_loops.contains(&cols);
        let cols = match self.best_loop(choice, |id| is_batch && id != rows && is_wide(id)) {
            LoopId::UNIT => cols,
            wide => wide,
        };
        Shape { sides, rows, cols, is_lanewise: false, columns_per_run: 1 }
    }

    /// Whether a right side is plain neighbouring elements along a loop.
    fn has_dense_columns(&self, right: StreamId, id: LoopId) -> bool {
        let array = &self.arrays_of(right)[0];
        !IS_SMALL
            && !self.is_packed(right)
            && array.strides.format.is_none()
            && self.is_dense(array, id)
    }

    /// Whether a product along these loops repays the start of a tile of its own.
    fn is_wide(&self, choice: Choice<'_>, rows: LoopId, cols: LoopId) -> bool {
        self.len(cols) >= LEAST_WIDE_COLS
            && self.count_products(choice, rows, cols) >= LEAST_WIDE_PRODUCTS
    }

    /// The loop of the groups of a convolution, if each has as many outputs as inputs, and so few that
    /// a panel holds several groups.
    pub(super) fn groups_to_join(&self, choice: Choice<'_>, shape: Shape) -> Option<LoopId> {
        let [left, right] =
            [shape.sides.left, shape.sides.right].map(|side| &self.arrays_of(side)[0]);
        let len = self.len(shape.cols);
        let is_floats = |array: &Array| array.is_plain_f32() && array.is_data();
        // A 4-bit output could make a thread's columns start within a panel.
        let suits = !IS_SMALL
            && (2..PANEL).contains(&len)
            && len.is_power_of_two()
            && self.is_roomy
            && choice.is_main()
            && self.chooses_its_k_blocks(choice.frame)
            && is_floats(left)
            && is_floats(right)
            && !left.has_borders()
            && right.picks.is_none()
            && right.strides.offset == 0
            && self.arrays.iter().all(|array| !array.is_output() || array.strides.dtype.bits() > 4);
        let picking = &self.picks_of(left).filter(|_| suits)?.picking;
        let list = self.tiling(choice.frame).list;
        let runs = Runs::of(&left.strides, picking, (self.nest(), [shape.rows, list]), len)?;
        let col_step = self.step(right, shape.cols)?;
        let follows_columns = |&id: &LoopId| {
            self.step(left, id) == Some(len as isize)
                && !picking.dims().meets(&self.loops[id])
                && self.step(right, id) == col_step.checked_mul(len as isize)
                && (self.len(id) * len).is_multiple_of(PANEL)
        };
        let groups = self.tiling(choice.frame).loops.iter().copied().find(follows_columns);
        let has_whole_weights = self.products[0].packed_run >= self.len(list);
        groups.filter(|_| (runs.len, runs.crossed) == (len, None) && has_whole_weights)
    }

    /// Whether the sides of a microkernel should change places.
    ///
    /// Any window is best read along its dense loop. With channels last those are runs of the left side, which are read
    /// in place. With channels first they are the columns. Otherwise a few columns are better as rows.
    pub(super) fn is_better_swapped(&self, choice: Choice<'_>, shape: Shape) -> bool {
        let [rows, cols] = self.flattened_extent(choice, shape);
        let left = &self.arrays_of(shape.sides.left)[0];
        let &Tiling { list, loops, .. } = self.tiling(choice.frame);
        let has_channels_last =
            self.arrays.iter().any(|array| array.is_output() && self.is_dense(array, shape.cols));
        let least_cols = match self.dense_channels(left, choice.frame) {
            _ if IS_SMALL || !self.is_window(shape.sides.left) => NARROW,
            Some(channels) if self.len(list) > MOST_SWAPPED_TAPS * channels => 0,
            None if loops.iter().any(|&id| self.is_dense(left, id)) && !has_channels_last => {
                LEAST_WIDE_COLS
            }
            _ => NARROW,
        };
        // Flattening scatters the outputs, which only a whole panel repays.
        let cols = if cols < PANEL { self.len(shape.cols) } else { cols };
        cols < least_cols.min(rows)
    }

    /// Flattens more loops into the rows and the columns. A window gains from that since it is
    /// gathered in any case, and short rows gain since they fill more register tiles. One matrix by a batch of
    /// narrow ones has the columns of all those, which are then staged by whole runs and not transposed.
    #[inline(never)]
    pub(super) fn lengthen_for_microkernel(&mut self, choice: Choice<'_>, shape: Shape) -> Shape {
        let Sides { left, right } = shape.sides;
        let rows = self.lengthen(shape.rows, |schedule, outer, inner| {
            let are_short = schedule.len(outer).max(schedule.len(inner)) < FEW_ROWS;
            ![outer, inner].contains(&shape.cols)
                && schedule.can_flatten(choice, right, outer, inner)
                && (schedule.is_window(left) || are_short)
                && !schedule.spoils_output(outer, inner)
        });
        let cols = self.lengthen(shape.cols, |schedule, outer, inner| {
            let is_plain =
                !schedule.is_packed(right) && schedule.arrays_of(right)[0].strides.format.is_none();
            let are_short =
                !IS_SMALL && is_plain && schedule.len(outer).max(schedule.len(inner)) < PANEL;
            let is_narrow =
                schedule.has_dense_columns(right, inner) && !schedule.is_wide(choice, rows, inner);
            ![outer, inner].contains(&rows)
                && schedule.can_flatten(choice, left, outer, inner)
                && (schedule.is_window(right) || is_narrow || are_short)
                && !schedule.spoils_output(outer, inner)
        });
        Shape { rows, cols, ..shape }
    }

    /// Whether a long loop along which an output is dense would get uneven steps in that, as the pixels of an image with
    /// channels first do if the batch joins them.
    #[inline(never)]
    fn spoils_output(&self, outer: LoopId, inner: LoopId) -> bool {
        let is_spoiled = |array: &Array| {
            array.is_output()
                && self.step(array, inner) == Some(1)
                && self.step(array, outer) != Some(self.len(inner) as isize)
        };
        !IS_SMALL && self.len(inner) >= MOST_ROWS && self.arrays.iter().any(is_spoiled)
    }
}
