//! Chooses the loops that the tiles of a product run along. No result depends on the choice.
//!
//! Only the left operand moves along the rows, and only the right one along the columns. Every
//! other loop is a batch. Where that leaves too few columns, as in a depthwise convolution, the
//! product is *lanewise*: its columns are a loop that the left operand moves along too. A convolution
//! with a few channels in each group is *grouped*: its columns are those of all the groups.
//!
//! This module chooses between the shapes that [`panels`](super::panels) and [`lanes`](super::lanes) offer.

use crate::dot::PANEL;
use crate::plan::array::{Array, ArrayId};
use crate::plan::budgets::{FAR_RESULTS_BYTES, ROW_GRAIN};
use crate::plan::{Multiplying, Schedule, Tiling};
use crate::read::nest::LoopId;
use crate::types::program::{FrameId, StreamId};
use crate::types::scratch::IS_SMALL;

/// Fewer columns than this leave a panel mostly padding.
pub(super) const NARROW: usize = PANEL / 2;
/// The most multiply-adds in each product of a batch whose columns are the lanes. Each then takes about 0.07 ns longer than
/// in a microkernel, which takes 0.3 µs to start.
pub(super) const MOST_PRODUCTS_BY_ROW: usize = 4096;
/// Loops that are shorter than this are flattened into the rows, since a part-filled register tile
/// at the end of each would be much of their work. Two grains is a rule of thumb.
pub(super) const FEW_ROWS: usize = 2 * ROW_GRAIN;
/// The shortest list that a product's tiles prefer to a longer loop. A tile of so many rows repays
/// staging the right side.
const LEAST_TILED_LIST: usize = FEW_ROWS;

/// The streams of a product's two operands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Sides {
    pub(super) left: StreamId,
    pub(super) right: StreamId,
}

impl Sides {
    pub(super) fn swapped(self) -> Self {
        Self { left: self.right, right: self.left }
    }
}

/// A way to lay a product on tiles.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) sides: Sides,
    pub(super) rows: LoopId,
    pub(super) cols: LoopId,
    pub(super) is_lanewise: bool,
    /// See [`SideLayout::columns_per_run`](crate::dot::SideLayout::columns_per_run).
    pub(super) columns_per_run: usize,
}

/// The frame of a product, and the frames that have chosen their loops before it.
#[derive(Clone, Copy)]
pub(super) struct Choice<'a> {
    pub(super) frame: FrameId,
    pub(super) earlier: &'a [FrameId],
}

impl Choice<'_> {
    /// Whether the frame is the first to choose. Only then may it flatten loops or transpose lines.
    pub(super) fn is_main(self) -> bool {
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

    /// The shape for microkernels, unless it has too few columns to fill a panel or too little work to repay a tile. Then
    /// the product runs lanewise if it can, or else perhaps with its sides swapped.
    fn choose_shape(&mut self, choice: Choice<'_>, sides: Sides, has_blocks: bool) -> Shape {
        let mut shape = self.microkernel_shape(choice, sides);
        let cols = self.len(shape.cols);
        if let Some(groups) = self.groups_to_join(choice, shape)
            && self.flatten(groups, shape.cols)
        {
            return self.lengthen_for_microkernel(choice, Shape { columns_per_run: cols, ..shape });
        }
        // Packed weights and block formats can only be the right side of a microkernel.
        if !self.is_packed(sides.right) && !has_blocks {
            if !IS_SMALL && let Some(lanewise) = self.shape_of_small_batch(choice, shape) {
                return lanewise;
            }
            // With the lanes along a batch each column is a tile, so a later step must not reduce very many.
            let may_batch =
                !IS_SMALL && (cols <= 4 * PANEL || self.outline.output_loops.contains(&shape.cols));
            let is_narrow = cols < PANEL || may_batch && self.batch_lanes(choice, shape).is_some();
            if is_narrow && let Some(lanewise) = self.lanewise_shape(choice, shape) {
                return lanewise;
            }
            if self.is_better_swapped(choice, shape) {
                shape = self.microkernel_shape(choice, sides.swapped());
            }
        }
        self.lengthen_for_microkernel(choice, shape)
    }

    /// The rows and the columns that a shape would have, if all the loops that can be were flattened into them.
    #[inline(never)]
    pub(super) fn flattened_extent(&self, choice: Choice<'_>, shape: Shape) -> [usize; 2] {
        if IS_SMALL {
            return [self.len(shape.rows), self.len(shape.cols)];
        }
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

    /// The channels that a frame's list ends in, if those are neighbouring elements of one pixel of a window.
    #[inline(never)]
    pub(super) fn dense_channels(&self, window: &Array, frame: FrameId) -> Option<usize> {
        let &Tiling { list, loops, .. } = self.tiling(frame);
        let [_, .., last] = *self.loops[list].dims else { return None };
        let channels = self.lens[last.index()];
        let is_within_pixel = |&id: &LoopId| {
            self.step(window, id).is_some_and(|step| (1..channels).contains(&step.unsigned_abs()))
        };
        (self.is_dense(window, list) && !loops.iter().any(is_within_pixel)).then_some(channels)
    }

    /// The best of a frame's loops that suit: one that has blocks already, then a long list that a later
    /// step reduces, and then the longest. A tile along that list need not be kept for all of its positions.
    #[inline(never)]
    pub(super) fn best_loop(&self, choice: Choice<'_>, suits: impl Fn(LoopId) -> bool) -> LoopId {
        let loops = self.tiling(choice.frame).loops.iter().copied().filter(|&id| suits(id));
        let is_long_list =
            |id| !self.outline.output_loops.contains(&id) && self.len(id) >= LEAST_TILED_LIST;
        let best = loops
            .max_by_key(|&id| (self.is_tiled(id, choice.earlier), is_long_list(id), self.len(id)));
        best.unwrap_or(LoopId::UNIT)
    }

    /// The best loop for the rows, which all share the right side.
    pub(super) fn best_rows(&self, choice: Choice<'_>, right: StreamId, cols: LoopId) -> LoopId {
        self.best_loop(choice, |id| id != cols && !self.moves(right, id))
    }

    /// The multiply-adds of a product with these rows and columns.
    pub(super) fn count_products(&self, choice: Choice<'_>, rows: LoopId, cols: LoopId) -> usize {
        let k = self.len(self.tiling(choice.frame).list);
        self.len(rows).saturating_mul(self.len(cols)).saturating_mul(k)
    }

    /// Whether two loops may become one, all of whose positions share the side `shared`.
    #[inline(never)]
    pub(super) fn can_flatten(
        &self,
        choice: Choice<'_>,
        shared: StreamId,
        outer: LoopId,
        inner: LoopId,
    ) -> bool {
        let suits = |id| self.tiling(choice.frame).has(id) && !self.moves(shared, id);
        choice.is_main() && suits(outer) && suits(inner)
    }

    /// Flattens into a loop each other output loop for which `suits(self, outer, inner)` holds, and
    /// gives the loop that results. The dims stay in the order of the output loops.
    #[inline(never)]
    pub(super) fn lengthen(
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
