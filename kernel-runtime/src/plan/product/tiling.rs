//! Chooses the loops that the tiles of a product run along. No result depends on the choice.
//!
//! Only the left operand moves along the rows, and only the right one along the columns. Every
//! other loop is a batch. Where that leaves too few columns, as in a depthwise convolution, the
//! product is *lanewise*: its columns are a loop that the left operand moves along too. A convolution
//! with a few channels in each group is *grouped*: its columns are those of all the groups.

use crate::dot::lanewise::{self, Sliding};
use crate::dot::{LAP, PANEL};
use crate::plan::array::{Array, ArrayId};
use crate::plan::budgets::{FAR_RESULTS_BYTES, MOST_ROWS, ROW_GRAIN};
use crate::plan::transposed::TransposedTile;
use crate::plan::{Multiplying, Schedule, Tiling};
use crate::read::nest::{ArrayKind, LoopId};
use crate::read::picking::Picking;
use crate::read::runs::Runs;
use crate::simd::CHUNK;
use crate::types::order::RUN;
use crate::types::program::{FrameId, StreamId};
use crate::types::scratch::IS_SMALL;

/// Fewer columns than this leave a panel mostly padding.
const NARROW: usize = PANEL / 2;
/// A product with no more results than this (12 by 12), and a short `k`, takes longer to start than
/// to compute. It is a rule of thumb.
const FEW_RESULTS: usize = 144;
/// The same for the multiply-adds of a product of any shape.
const FEW_PRODUCTS: usize = 1024;
/// The most multiply-adds in each product of a batch whose columns are the lanes. Each then takes about 0.07 ns longer than
/// in a microkernel, which takes 0.3 µs to start.
const MOST_PRODUCTS_BY_ROW: usize = 4096;
/// The fewest lanes for a lanewise product whose left side is read in place. It is a rule of thumb.
const LEAST_DENSE_LANES: usize = NARROW / 2;
/// The fewest lanes for a batch of small products. This rule of thumb is higher than
/// [`LEAST_DENSE_LANES`], since both sides may have to be transposed.
const LEAST_BATCH_LANES: usize = NARROW;
/// Loops that are shorter than this are flattened into the rows, since a part-filled register tile
/// at the end of each would be much of their work. Two grains is a rule of thumb.
const FEW_ROWS: usize = 2 * ROW_GRAIN;
/// The fewest columns and multiply-adds in each product of a batch that is not flattened into one. So many take as long as
/// starting a microkernel does.
const LEAST_WIDE_COLS: usize = 2 * PANEL;
const LEAST_WIDE_PRODUCTS: usize = 3 * MOST_PRODUCTS_BY_ROW;
/// The most taps of a window with channels last that are faster to gather as columns, by a rule of thumb, than to read in
/// place for a panel that is mostly padding.
const MOST_SWAPPED_TAPS: usize = 4;
/// The shortest list that a product's tiles prefer to a longer loop. A tile of so many rows repays
/// staging the right side.
const LEAST_TILED_LIST: usize = FEW_ROWS;
/// The greatest stride of a window whose lines are copied whole.
const MOST_STRIDE: usize = 4;
/// The most taps in a sliding window. So many are never cut into k blocks, even for integer
/// weights.
const MOST_SLIDING_TAPS: usize = RUN / 2;

/// The streams of a product's two operands.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Sides {
    left: StreamId,
    right: StreamId,
}

impl Sides {
    fn swapped(self) -> Self {
        Self { left: self.right, right: self.left }
    }
}

/// A way to lay a product on tiles.
#[derive(Clone, Copy)]
struct Shape {
    sides: Sides,
    rows: LoopId,
    cols: LoopId,
    is_lanewise: bool,
    /// See [`SideLayout::columns_per_run`](crate::dot::SideLayout::columns_per_run).
    columns_per_run: usize,
}

/// The frame of a product, and the frames that have chosen their loops before it.
#[derive(Clone, Copy)]
struct Choice<'a> {
    frame: FrameId,
    earlier: &'a [FrameId],
}

impl Choice<'_> {
    /// Whether the frame is the first to choose. Only then may it flatten loops or transpose lines.
    fn is_main(self) -> bool {
        self.earlier.is_empty()
    }
}

impl Schedule<'_> {
    /// Chooses the sides and the loops of a frame's product, and records them in its tiling.
    pub(super) fn shape_product(&mut self, frame: FrameId, earlier: &[FrameId]) {
        let mut dots = self.request.program.dots().enumerate();
        let Some((number, ([left, right], _))) = dots.find(|(_, dot)| dot.1 == frame) else {
            return;
        };
        let as_written = Sides { left, right };
        let has_blocks = self.products[number].block_kernels.is_some();
        let sides = self.choose_sides(as_written, has_blocks);
        let Shape { sides, rows, cols, is_lanewise, columns_per_run } =
            self.choose_shape(Choice { frame, earlier }, sides, has_blocks);

        // An earlier attempt to fit the scratch may have swapped the product already.
        let product = &mut self.products[number];
        if product.is_swapped != (sides != as_written) {
            core::mem::swap(&mut product.left, &mut product.right);
            product.is_swapped = !product.is_swapped;
        }
        product.left.columns_per_run = columns_per_run;
        let k = self.tiling(frame).list;
        let sliding = if is_lanewise { self.sliding_taps(sides.left, rows, k) } else { None };
        let destination = self.output_to_prefetch(rows, cols);
        self.set_tile_loops(frame, rows, cols, k);
        self.tilings[frame.index()].multiplying = Some(Multiplying {
            number: number as u8,
            sides: [sides.left, sides.right],
            is_lanewise,
            sliding,
            has_row_weights: !IS_SMALL && is_lanewise && self.moves(sides.right, rows),
            destination,
        });
    }

    /// Puts a block format on the right, where the block kernels read it, and a window on the left,
    /// where it is cheapest to gather. Swapping the sides changes no bit of a result.
    fn choose_sides(&self, as_written: Sides, has_blocks: bool) -> Sides {
        let Sides { left, right } = as_written;
        let has_format_on_left = has_blocks && self.arrays_of(right)[0].strides.format.is_none();
        let has_window_on_right = self.is_window(right) && !self.is_window(left);
        if has_format_on_left || has_window_on_right { as_written.swapped() } else { as_written }
    }

    /// The shape for microkernels, unless it has too few columns to fill a panel. Then the product
    /// runs lanewise if it can, or else with its sides swapped if it has more rows than columns.
    fn choose_shape(&mut self, choice: Choice<'_>, sides: Sides, has_blocks: bool) -> Shape {
        let mut shape = self.microkernel_shape(choice, sides);
        let cols = self.len(shape.cols);
        if let Some(groups) = self.groups_to_join(choice, shape)
            && self.flatten(groups, shape.cols)
        {
            return self.lengthen_for_microkernel(choice, Shape { columns_per_run: cols, ..shape });
        }
        if let Some(lanewise) = self.shape_of_small_batch(choice, shape) {
            return lanewise;
        }
        // Packed weights and block formats can only be the right side of a microkernel.
        if !self.is_packed(sides.right) && !has_blocks {
            let is_narrow = cols < PANEL || self.batch_lanes(choice, shape).is_some();
            if let Some(lanewise) = is_narrow.then(|| self.lanewise_shape(choice, shape)).flatten()
            {
                return lanewise;
            }
            if self.is_better_swapped(choice, shape) {
                shape = self.microkernel_shape(choice, sides.swapped());
            }
        }
        self.lengthen_for_microkernel(choice, shape)
    }

    /// The rows and the columns that a shape would have, if all the loops that can be were flattened into them.
    fn flattened_extent(&self, choice: Choice<'_>, shape: Shape) -> [usize; 2] {
        let Sides { left, right } = shape.sides;
        [(shape.rows, right), (shape.cols, left)].map(|(id, shared)| {
            let others = self.tiling(choice.frame).loops.iter().filter(|&&other| {
                ![shape.rows, shape.cols].contains(&other)
                    && self.outline.output_loops.contains(&other)
                    && self.can_flatten(choice, shared, other, id)
            });
            others.fold(self.len(id), |len, &other| len.saturating_mul(self.len(other)))
        })
    }

    /// Whether the sides of a microkernel should change places.
    ///
    /// Any window is best read along its dense loop. With channels last those are runs of the left side, which are read
    /// in place. With channels first they are the columns. Otherwise a few columns are better as rows.
    fn is_better_swapped(&self, choice: Choice<'_>, shape: Shape) -> bool {
        let [rows, cols] = self.flattened_extent(choice, shape);
        let left = &self.arrays_of(shape.sides.left)[0];
        let &Tiling { list, loops, .. } = self.tiling(choice.frame);
        let has_channels_last =
            self.arrays.iter().any(|array| array.is_output() && self.is_dense(array, shape.cols));
        let least_cols = match self.dense_channels(left, choice.frame) {
            _ if !self.is_window(shape.sides.left) => NARROW,
            Some(channels) if self.len(list) > MOST_SWAPPED_TAPS * channels => 0,
            None if loops.iter().any(|&id| self.is_dense(left, id)) && !has_channels_last => {
                LEAST_WIDE_COLS
            }
            _ => NARROW,
        };
        let cols = if cols < PANEL { self.len(shape.cols) } else { cols };
        cols < least_cols.min(rows)
    }

    /// The channels that a frame's list ends in, if those are neighbouring elements of one pixel of a window.
    fn dense_channels(&self, window: &Array, frame: FrameId) -> Option<usize> {
        let &Tiling { list, loops, .. } = self.tiling(frame);
        let [_, .., last] = *self.loops[list].dims else { return None };
        let channels = self.lens[last.index()];
        let is_within_pixel = |&id: &LoopId| {
            self.step(window, id).is_some_and(|step| (1..channels).contains(&step.unsigned_abs()))
        };
        (self.is_dense(window, list) && !loops.iter().any(is_within_pixel)).then_some(channels)
    }

    /// A lanewise shape for a batch of float products that each take less time than starting a microkernel does.
    ///
    /// The sides change places. The lanes are the dense columns, and each row of a tile is of another product, whose
    /// weights are a row of what was the left side.
    fn shape_of_small_batch(&self, choice: Choice<'_>, shape: Shape) -> Option<Shape> {
        let sides = shape.sides.swapped();
        let work = [shape.rows, shape.cols, self.tiling(choice.frame).list].map(|id| self.len(id));
        let batch = self.best_loop(choice, |id| {
            id != shape.cols && self.moves(sides.left, id) && self.moves(sides.right, id)
        });
        let suits = work.into_iter().fold(1, usize::saturating_mul) <= MOST_PRODUCTS_BY_ROW
            && choice.is_main()
            && self.len(shape.cols) >= NARROW
            && self.len(batch) >= LEAST_BATCH_LANES
            && !self.is_packed(sides.left)
            && self.arrays_of(sides.left)[0].is_plain_f32()
            && self.is_dense(&self.arrays_of(sides.left)[0], shape.cols)
            && self.can_have_row_weights(sides.right)
            && self.can_run_lanewise(choice.frame, sides);
        suits.then_some(Shape { sides, rows: batch, is_lanewise: true, ..shape })
    }

    /// The loop of the groups of a convolution, if each has as many outputs as inputs, and so few that
    /// a panel holds several groups.
    fn groups_to_join(&self, choice: Choice<'_>, shape: Shape) -> Option<LoopId> {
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

    /// The best of a frame's loops that suit: one that has blocks already, then a long list that a later
    /// step reduces, and then the longest. A tile along that list need not be kept for all of its positions.
    #[inline(never)]
    fn best_loop(&self, choice: Choice<'_>, suits: impl Fn(LoopId) -> bool) -> LoopId {
        let loops = self.tiling(choice.frame).loops.iter().copied().filter(|&id| suits(id));
        let is_long_list =
            |id| !self.outline.output_loops.contains(&id) && self.len(id) >= LEAST_TILED_LIST;
        let best = loops
            .max_by_key(|&id| (self.is_tiled(id, choice.earlier), is_long_list(id), self.len(id)));
        best.unwrap_or(LoopId::UNIT)
    }

    /// The best loop for the rows, which all share the right side.
    fn best_rows(&self, choice: Choice<'_>, right: StreamId, cols: LoopId) -> LoopId {
        self.best_loop(choice, |id| id != cols && !self.moves(right, id))
    }

    /// The shape in which all columns share the left side, and all rows the right side.
    fn microkernel_shape(&self, choice: Choice<'_>, sides: Sides) -> Shape {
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
        let is_batch = choice.is_main() && self.outline.output_loops.contains(&cols);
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
        let k = self.tiling(choice.frame).list;
        let products =
            [rows, cols, k].into_iter().fold(1_usize, |all, id| all.saturating_mul(self.len(id)));
        self.len(cols) >= LEAST_WIDE_COLS && products >= LEAST_WIDE_PRODUCTS
    }

    /// A lanewise shape to take the place of a `narrow` one, if there is any. If it finds one, it
    /// also flattens the loops or notes the transposed lines that the shape needs.
    fn lanewise_shape(&mut self, choice: Choice<'_>, narrow: Shape) -> Option<Shape> {
        let sides = narrow.sides;
        if !self.can_run_lanewise(choice.frame, sides) {
            return None;
        }
        if choice.is_main()
            && self.len(narrow.cols) < NARROW
            && let Some(tile) = self.choose_transposed_lines(choice.frame)
            && !self.moves(sides.right, tile.rows)
        {
            self.outline.transposes_lines = true;
            return Some(Shape { rows: tile.rows, cols: tile.cols, is_lanewise: true, ..narrow });
        }
        // This comes first, since the loops of `narrow` may be flattened next.
        let batch = self.batch_lanes(choice, narrow);
        let lanes = match self.dense_lanes(choice, narrow) {
            LoopId::UNIT => self.padded_lanes(choice, narrow),
            dense => dense,
        };
        let mut cols = self.lengthen_lanes(choice, sides, lanes);
        if self.len(cols) < LEAST_DENSE_LANES {
            cols = self.lengthen_lanes(choice, sides, batch?);
        } else if self.best_rows(choice, sides.right, cols) == LoopId::UNIT
            && !self.moves(sides.right, cols)
        {
            // A tile whose rows share their weights would be one short row.
            if self.can_have_row_weights(sides.right)
                && (self.len(cols) >= NARROW || batch.is_none())
            {
                let rows = self.best_loop(choice, |id| id != cols);
                return Some(Shape { rows, cols, is_lanewise: true, ..narrow });
            }
            cols = batch.unwrap_or(cols);
        }
        let rows = self.rows_of_lanes(choice, sides, cols);
        Some(Shape { rows, cols, is_lanewise: true, ..narrow })
    }

    /// The rows of a lanewise product that share their weights. They are those along which a window can be padded, or
    /// else be widened into a line buffer, which this then notes.
    fn rows_of_lanes(&mut self, choice: Choice<'_>, sides: Sides, cols: LoopId) -> LoopId {
        let (window, k) = (&self.arrays_of(sides.left)[0], self.tiling(choice.frame).list);
        let best_if = |suits: &dyn Fn(LoopId) -> bool| {
            let rows = self.best_loop(choice, |id| {
                !IS_SMALL && id != cols && !self.moves(sides.right, id) && suits(id)
            });
            Some(rows).filter(|&rows| rows != LoopId::UNIT)
        };
        if let Some(rows) =
            best_if(&|rows| self.padded_lines_for(window, [rows, cols, k]).is_some())
        {
            return rows;
        }
        let is_line = |rows| {
            self.step(window, rows)
                .is_some_and(|step| step.unsigned_abs() <= MOST_STRIDE * self.len(cols))
        };
        // Two taps share too little to repay the buffer.
        let widens = choice.is_main()
            && self.len(k) > 2
            && self.is_window(sides.left)
            && self.is_widened(window)
            && self.step(window, cols) == Some(1);
        let buffered = best_if(&|rows| {
            widens
                && is_line(rows)
                && self.can_buffer_lines(choice.frame, TransposedTile { rows, cols })
        });
        self.outline.transposes_lines |= buffered.is_some();
        buffered.unwrap_or_else(|| self.best_rows(choice, sides.right, cols))
    }

    /// Whether each row of a lanewise product can read [weights of its own](lanewise::Lanewise::has_row_weights).
    fn can_have_row_weights(&self, weights: StreamId) -> bool {
        let array = &self.arrays_of(weights)[0];
        !IS_SMALL && array.strides.dtype.int_range().is_none() && array.picks.is_none()
    }

    /// Flattens into the lanes the loops along which the left side continues, and the weights stay.
    ///
    /// The lanes of a window with few channels then run across neighbouring pixels too. Its weights are
    /// staged with a copy for each pixel.
    fn lengthen_lanes(&mut self, choice: Choice<'_>, sides: Sides, lanes: LoopId) -> LoopId {
        self.lengthen(lanes, |schedule, outer, inner| {
            let has_few_channels = schedule.is_window(sides.left) && schedule.len(inner) < PANEL;
            let constant = if has_few_channels && inner == lanes { outer } else { inner };
            // Enough channels are faster with masks for whole pixels than with masks for single lanes.
            let adds_masks =
                schedule.arrays_of(sides.left)[0].bounded.meets(&schedule.loops[outer]);
            // A line that is long enough, or that must be widened, is better padded than joined to the next.
            let image = &schedule.arrays_of(sides.left)[0];
            let is_padded_line = image.bounded.meets(&schedule.loops[inner])
                && (schedule.len(inner) >= CHUNK || schedule.is_widened(image));
            (has_few_channels || !adds_masks)
                && !is_padded_line
                && schedule.can_flatten(choice, sides.right, outer, constant)
                && (schedule.continues_in_place(sides.left, outer, inner)
                    || has_few_channels
                        && inner == lanes
                        && schedule.skips_pixels(sides.left, outer, inner))
        })
    }

    /// Whether the lanewise kernels can take these operands. They sum one lap at most, and have no
    /// scales but those of the right side, which must be constant along `k`. Only the left side has masks.
    fn can_run_lanewise(&self, frame: FrameId, sides: Sides) -> bool {
        let left = self.arrays_of(sides.left);
        let right = self.arrays_of(sides.right);
        let k = self.tiling(frame).list;
        let is_elements_or_constant = |array: &Array| {
            array.kind == ArrayKind::Elements
                || self.step(array, k) == Some(0) && array.picks.is_none()
        };
        self.is_roomy
            && lanewise::takes([left[0].strides.dtype, right[0].strides.dtype])
            && (1..=LAP).contains(&self.len(k))
            && left.len() == 1
            && right.iter().all(is_elements_or_constant)
            && !self.may_leave(sides.right)
            && !right[0].has_borders()
    }

    /// Lanes along which the left side is dense, such as the channels of a depthwise convolution.
    fn dense_lanes(&self, choice: Choice<'_>, narrow: Shape) -> LoopId {
        let Sides { left, right } = narrow.sides;
        self.best_loop(choice, |id| {
            self.len(narrow.cols) < NARROW
                && self.is_dense(&self.arrays_of(left)[0], id)
                && (self.moves(right, id) || self.is_window(left))
        })
    }

    /// Lanes along the lines of a window with a stride, which are dense once they are [padded](crate::plan::padded).
    fn padded_lanes(&self, choice: Choice<'_>, narrow: Shape) -> LoopId {
        let (window, tiling) = (&self.arrays_of(narrow.sides.left)[0], self.tiling(choice.frame));
        let is_line = |cols: LoopId| {
            let mut rows =
                tiling.loops.iter().copied().chain([LoopId::UNIT]).filter(|&rows| rows != cols);
            let lines =
                rows.find_map(|rows| self.padded_lines_for(window, [rows, cols, tiling.list]));
            lines.is_some_and(|lines| lines.pixel_step == 1)
        };
        let suits = !IS_SMALL
            && self.len(narrow.cols) < NARROW
            && self.dense_channels(window, choice.frame).is_none();
        self.best_loop(choice, |id| suits && is_line(id))
    }

    /// Lanes along a batch of products that are each too small for a microkernel. They must be staged, which
    /// does not repay itself for a long window unless each product is one line of an image.
    fn batch_lanes(&self, choice: Choice<'_>, narrow: Shape) -> Option<LoopId> {
        let [rows, cols] = match self.is_window(narrow.sides.left) {
            true => [narrow.rows, narrow.cols].map(|id| self.len(id)),
            false => self.flattened_extent(choice, narrow),
        };
        let k = self.len(self.tiling(choice.frame).list);
        let is_one_line = self.best_rows(choice, narrow.sides.right, narrow.rows) == LoopId::UNIT;
        let is_long_window = self.is_window(narrow.sides.left) && rows >= PANEL && !is_one_line;
        let has_little_work = rows.saturating_mul(cols) <= FEW_RESULTS && k <= PANEL;
        let has_few_products = rows.saturating_mul(cols).saturating_mul(k) <= FEW_PRODUCTS;
        let is_small =
            (has_little_work || has_few_products) && !is_long_window || rows.max(cols) < NARROW;
        let is_batch = |id| is_small && self.moves(narrow.sides.right, id);
        // Of the loops that fill a chunk, the one with the nearest elements is the cheapest to stage.
        let left = &self.arrays_of(narrow.sides.left)[0];
        let distance = |id| self.step(left, id).map(isize::unsigned_abs);
        let long = self
            .tiling(choice.frame)
            .loops
            .iter()
            .filter(|&&id| is_batch(id) && self.len(id) >= CHUNK);
        let nearest = long.filter_map(|&id| distance(id)).filter(|&step| step != 0).min();
        let lanes = self
            .best_loop(choice, |id| is_batch(id) && (nearest.is_none() || distance(id) == nearest));
        (self.len(lanes) >= LEAST_BATCH_LANES).then_some(lanes)
    }

    /// Flattens more loops into the rows and the columns. A window gains from that since it is
    /// gathered in any case, and short rows gain since they fill more register tiles. One matrix by a batch of
    /// narrow ones has the columns of all those, which are then staged by whole runs and not transposed.
    fn lengthen_for_microkernel(&mut self, choice: Choice<'_>, shape: Shape) -> Shape {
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
            let are_short = is_plain && schedule.len(outer).max(schedule.len(inner)) < PANEL;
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
    fn spoils_output(&self, outer: LoopId, inner: LoopId) -> bool {
        let is_spoiled = |array: &Array| {
            array.is_output()
                && self.step(array, inner) == Some(1)
                && self.step(array, outer) != Some(self.len(inner) as isize)
        };
        self.len(inner) >= MOST_ROWS && self.arrays.iter().any(is_spoiled)
    }

    /// Whether two loops may become one, all of whose positions share the side `shared`.
    fn can_flatten(
        &self,
        choice: Choice<'_>,
        shared: StreamId,
        outer: LoopId,
        inner: LoopId,
    ) -> bool {
        let suits = |id| self.tiling(choice.frame).has(id) && !self.moves(shared, id);
        choice.is_main() && suits(outer) && suits(inner)
    }

    /// Whether an operand steps evenly from the end of `inner` into the next position of `outer`.
    fn continues_in_place(&self, stream: StreamId, outer: LoopId, inner: LoopId) -> bool {
        let array = &self.arrays_of(stream)[0];
        let inner_dim = self.loops[inner].dims[0];
        !array.is_intermediate()
            && !self.has_borders(inner)
            && self.loops[outer].dims.last().is_some_and(|&outer_dim| {
                array.strides.continues(outer_dim, inner_dim, self.lens[inner_dim.index()])
            })
    }

    /// Whether a loop skips pixels of a window whose channels are too few for a vector.
    /// [Padded lines](crate::plan::padded) make those pixels neighbours.
    fn skips_pixels(&self, window: StreamId, pixels: LoopId, channels: LoopId) -> bool {
        let (array, channels) = (&self.arrays_of(window)[0], self.len(channels) as isize);
        let is_near =
            |step: isize| (2..=MOST_STRIDE as isize).any(|stride| step == stride * channels);
        // Eight channels fill a narrow block, if they can be read in place.
        !IS_SMALL
            && (channels < NARROW as isize || self.is_widened(array))
            && !array.has_borders()
            && self.step(array, pixels).is_some_and(is_near)
    }

    /// Flattens into a loop each other output loop for which `suits(self, outer, inner)` holds, and
    /// gives the loop that results. The dims stay in the order of the output loops.
    #[inline(never)]
    fn lengthen(
        &mut self,
        mut id: LoopId,
        suits: impl Fn(&Self, LoopId, LoopId) -> bool,
    ) -> LoopId {
        let output_loops = self.outline.output_loops;
        let Some(place) = output_loops.iter().position(|&other| other == id) else { return id };
        for &inner in &output_loops[place + 1..] {
            if suits(self, id, inner) && self.flatten(id, inner) {
                id = inner;
            }
        }
        for &outer in output_loops[..place].iter().rev() {
            if suits(self, outer, id) {
                self.flatten(outer, id);
            }
        }
        id
    }

    /// The last dim of the taps, if a step along the rows is one or two steps along it. That holds for
    /// a convolution with such a stride, whose neighbouring rows can then share their loads.
    fn sliding_taps(&self, stream: StreamId, rows: LoopId, taps: LoopId) -> Option<Sliding> {
        let array = &self.arrays_of(stream)[0];
        let &[row] = &*self.loops[rows].dims else { return None };
        let &tap = self.loops[taps].dims.last()?;
        let has_stride = |&stride: &u8| {
            let is_multiple =
                |of_row: isize, of_tap: isize| of_row == of_tap.wrapping_mul(stride.into());
            let has_such_slopes = |picking: &Picking| {
                let mut positions = picking.bounds.iter().map(|bound| &bound.position);
                picking.lookups.is_empty()
                    && positions
                        .all(|position| is_multiple(position.slope(row), position.slope(tap)))
            };
            is_multiple(array.strides.stride(row), array.strides.stride(tap))
                && self.picks_of(array).is_none_or(|picks| has_such_slopes(&picks.picking))
        };
        let is_one_k_block = self.len(taps) <= MOST_SLIDING_TAPS
            && self.request.program.steps_in(array.stream.frame).all(|step| step.only.is_none());
        let stride = [1, 2].into_iter().find(has_stride);
        // In a border, the position may depend on the row and the tap in any way.
        let is_linear = !array.is_intermediate() && !array.bordered.has(row);
        let stride = stride.filter(|_| is_one_k_block && is_linear)?;
        Some(Sliding { run: self.lens[tap.index()].try_into().ok()?, stride })
    }

    /// The first output that is too large to be in cache, and whose rows are those of the product.
    fn output_to_prefetch(&self, rows: LoopId, cols: LoopId) -> Option<ArrayId> {
        let is_far = |array: &Array| {
            self.request.operand_of(array).is_some_and(|raw| raw.bytes() >= FAR_RESULTS_BYTES)
        };
        let suits = |array: &Array| {
            array.is_output()
                && array.strides.format.is_none()
                && is_far(array)
                && self.step(array, cols) == Some(1)
                && self.step(array, rows).is_some()
        };
        self.arrays.iter().position(suits).map(|place| ArrayId(place as u16))
    }
}
