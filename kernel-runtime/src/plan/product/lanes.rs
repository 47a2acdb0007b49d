//! Chooses the loops of a *lanewise* product, in which each lane has a product of its own.
//!
//! The lanes are the channels of a depthwise filter, the pixels of a line, or a batch of small products.

use super::tiling::{Choice, MOST_PRODUCTS_BY_ROW, NARROW, Shape, Sides};
use crate::dot::lanewise::{self, Sliding};
use crate::dot::{LAP, PANEL};
use crate::plan::Schedule;
use crate::plan::array::Array;
use crate::plan::transposed::TransposedTile;
use crate::read::nest::{ArrayKind, LoopId};
use crate::read::picking::Picking;
use crate::simd::CHUNK;
use crate::types::order::RUN;
use crate::types::program::{FrameId, StreamId};
use crate::types::scratch::IS_SMALL;

/// A product with no more results than this (12 by 12), and a short `k`, takes longer to start than
/// to compute. It is a rule of thumb.
const FEW_RESULTS: usize = 144;
/// The same for the multiply-adds of a product of any shape.
const FEW_PRODUCTS: usize = 1024;
/// The fewest lanes for a lanewise product whose left side is read in place. It is a rule of thumb.
const LEAST_DENSE_LANES: usize = NARROW / 2;
/// The fewest lanes for a batch of small products. This rule of thumb is higher than
/// [`LEAST_DENSE_LANES`], since both sides may have to be transposed.
const LEAST_BATCH_LANES: usize = NARROW;
/// The greatest stride of a window whose lines are copied whole.
const MOST_STRIDE: usize = 4;
/// The most taps in a sliding window. So many are never cut into k blocks, even for integer
/// weights.
const MOST_SLIDING_TAPS: usize = RUN / 2;

impl Schedule<'_> {
    /// A lanewise shape for a batch of float products that each take less time than starting a microkernel does.
    ///
    /// The sides change places. The lanes are the dense columns, and each row of a tile is of another product, whose
    /// weights are a row of what was the left side.
    pub(super) fn shape_of_small_batch(&self, choice: Choice<'_>, shape: Shape) -> Option<Shape> {
        let sides = shape.sides.swapped();
        let batch = self.best_loop(choice, |id| {
            id != shape.cols && self.moves(sides.left, id) && self.moves(sides.right, id)
        });
        let suits = self.count_products(choice, shape.rows, shape.cols) <= MOST_PRODUCTS_BY_ROW
            && choice.is_main()
            && self.len(shape.cols) >= NARROW
            && self.len(batch) >= LEAST_BATCH_LANES
            && self.arrays_of(sides.left)[0].is_plain_f32()
            && self.is_dense(&self.arrays_of(sides.left)[0], shape.cols)
            && self.can_have_row_weights(sides.right)
            && self.can_run_lanewise(choice.frame, sides);
        suits.then_some(Shape { sides, rows: batch, is_lanewise: true, ..shape })
    }

    /// A lanewise shape to take the place of a `narrow` one, if there is any. If it finds one, it
    /// also flattens the loops or notes the transposed lines that the shape needs.
    pub(super) fn lanewise_shape(&mut self, choice: Choice<'_>, narrow: Shape) -> Option<Shape> {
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
            LoopId::UNIT if !IS_SMALL => self.padded_lanes(choice, narrow),
            dense => dense,
        };
        let mut cols = self.lengthen_lanes(choice, sides, lanes);
        if self.len(cols) < LEAST_DENSE_LANES {
            cols = self.lengthen_lanes(choice, sides, batch?);
        } else if self.best_rows(choice, sides.right, cols) == LoopId::UNIT
            && !self.moves(sides.right, cols)
        {
            // The weights vary along every other loop, so shared weights would allow only one row. Each row gets
            // its own, or else the lanes run along the batch.
            if self.can_have_row_weights(sides.right)
                && (self.len(cols) >= NARROW || batch.is_none())
            {
                let rows = self.best_loop(choice, |id| id != cols);
                return Some(Shape { rows, cols, is_lanewise: true, ..narrow });
            }
            cols = batch.unwrap_or(cols);
        }
        let rows = if IS_SMALL {
            self.best_rows(choice, sides.right, cols)
        } else {
            self.rows_of_lanes(choice, sides, cols)
        };
        Some(Shape { rows, cols, is_lanewise: true, ..narrow })
    }

    /// Whether the lanewise kernels can take these operands. They sum one lap at most, and have no
    /// scales but those of the right side, which must be constant along `k`. Only the left side has masks.
    #[inline(never)]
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
            lines.is_some_and(|lines| {
                usize::from(lines.pixel_step) * usize::from(lines.phases) <= MOST_STRIDE
            })
        };
        // Each further column would pad the lines again.
        let suits =
            self.len(narrow.cols) == 1 && self.dense_channels(window, choice.frame).is_none();
        self.best_loop(choice, |id| suits && is_line(id))
    }

    /// Lanes along a batch of products that are each too small for a microkernel. They must be staged, which
    /// does not repay itself for a long window unless each product is one line of an image.
    #[inline(never)]
    pub(super) fn batch_lanes(&self, choice: Choice<'_>, narrow: Shape) -> Option<LoopId> {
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
        // An output loop that the main frame has but does not tile goes one position at a time, whatever
        // the frames after it prefer.
        let main = self.outline.main;
        let has_blocks = |id| {
            let deciding =
                if self.outline.output_loops.contains(&id) { &[main] } else { choice.earlier };
            choice.is_main() || self.is_tiled(id, deciding) || !self.tiling(main).has(id)
        };
        let is_batch = |id| is_small && self.moves(narrow.sides.right, id) && has_blocks(id);
        // Of the loops that fill a chunk, the one with the nearest elements is the cheapest to stage.
        let left = &self.arrays_of(narrow.sides.left)[0];
        let distance = |id| self.step(left, id).map(isize::unsigned_abs);
        let long = self
            .tiling(choice.frame)
            .loops
            .iter()
            .filter(|&&id| is_batch(id) && self.len(id) >= CHUNK);
        let nearest =
            long.filter_map(|&id| distance(id)).filter(|&step| !IS_SMALL && step != 0).min();
        let lanes = self
            .best_loop(choice, |id| is_batch(id) && (nearest.is_none() || distance(id) == nearest));
        (self.len(lanes) >= LEAST_BATCH_LANES).then_some(lanes)
    }

    /// Flattens into the lanes the loops along which the left side continues, and the weights stay.
    ///
    /// The lanes of a window with few channels then run across neighbouring pixels too. Its weights are
    /// staged with a copy for each pixel.
    #[inline(never)]
    fn lengthen_lanes(&mut self, choice: Choice<'_>, sides: Sides, lanes: LoopId) -> LoopId {
        self.lengthen(lanes, |schedule, outer, inner| {
            let image = &schedule.arrays_of(sides.left)[0];
            let has_few_channels = schedule.is_window(sides.left) && schedule.len(inner) < PANEL;
            let joins_pixels = has_few_channels && inner == lanes;
            let follows = schedule.continues_in_place(sides.left, outer, inner)
                || joins_pixels && schedule.skips_pixels(sides.left, outer, inner);
            // Enough channels are faster with masks for whole pixels than with masks for single lanes.
            let adds_lane_masks = !has_few_channels && image.bounded.meets(&schedule.loops[outer]);
            // A line that is long enough, or that must be widened, is better padded than joined to the next.
            let is_padded_line = !IS_SMALL
                && image.bounded.meets(&schedule.loops[inner])
                && (schedule.len(inner) >= CHUNK || schedule.is_widened(image));
            follows
                && !adds_lane_masks
                && !is_padded_line
                && schedule.can_flatten(
                    choice,
                    sides.right,
                    outer,
                    if joins_pixels { outer } else { inner },
                )
        })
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

    /// The rows of a lanewise product that share their weights. They are those along which a window can be padded, or
    /// else be widened into a line buffer, which this then notes.
    fn rows_of_lanes(&mut self, choice: Choice<'_>, sides: Sides, cols: LoopId) -> LoopId {
        let (window, k) = (&self.arrays_of(sides.left)[0], self.tiling(choice.frame).list);
        let best_if = |suits: &dyn Fn(LoopId) -> bool| {
            let rows = self
                .best_loop(choice, |id| id != cols && !self.moves(sides.right, id) && suits(id));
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

    /// The last dim of the taps, if a step along the rows is one or two steps along it. That holds for
    /// a convolution with such a stride, whose neighbouring rows can then share their loads.
    pub(super) fn sliding_taps(
        &self,
        stream: StreamId,
        rows: LoopId,
        taps: LoopId,
    ) -> Option<Sliding> {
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
}
