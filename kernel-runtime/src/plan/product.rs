//! Chooses the loops and the size of the tiles of products. No result depends on the choice.
//!
//! Only the left operand moves along the rows, and only the right one along the columns. Every other
//! kept loop is a batch.

use super::bind::Binding;
use super::check::variations;
use super::feed::Feed;
use super::{Geometry, Planner, loop_of};
use crate::dot::{Form, Microkernels, PANEL, Product};
use crate::read::nest::LoopId;
use crate::simd::CHUNK;
use crate::words::program::{Frame, ListId, StepKind, StreamId};
use crate::words::scratch::Scratch;
use crate::words::{Dtype, Error};

/// The rows of a piece are a multiple of this, as are those of most microkernels.
pub(super) const ROW_GRAIN: usize = 24;
const MOST_ROWS: usize = 10 * ROW_GRAIN;
/// The columns that the widest microkernel takes.
const COL_GRAIN: usize = 4 * PANEL;
/// The most results in a piece. Small pieces would stay in the first-level cache, but that gains
/// less than each costs to set up.
const MOST_RESULTS: usize = MOST_ROWS * COL_GRAIN;
/// The most bytes of either operand that are staged at a time.
const STAGED_BYTES: usize = 48 << 10;

/// The length of equal pieces of at most `most` that cover `len`, in whole `grain`s.
fn even_piece(len: usize, most: usize, grain: usize) -> usize {
    len.div_ceil(len.div_ceil(most.max(grain)).max(1)).next_multiple_of(grain)
}

impl<'a> Planner<'a, '_> {
    /// The streams on the left and on the right of each product.
    fn sides(&self, is_swapped: bool) -> impl Iterator<Item = [StreamId; 2]> + use<> {
        self.request.program.steps.iter().filter_map(move |step| match step.kind {
            StepKind::Product([left, right, _]) => {
                Some(if is_swapped { [right, left] } else { [left, right] })
            }
            _ => None,
        })
    }

    fn feeds_of(&self, stream: StreamId) -> &[Feed] {
        &self.feeds[self.view().feeds_of(stream)]
    }

    fn is_packed(&self, stream: StreamId) -> bool {
        self.request
            .program
            .access(stream)
            .is_some_and(|access| self.request.operands[access.operand.index()].packed.is_some())
    }

    /// The loops of the rows and of the columns.
    fn choose_loops(&self, is_swapped: bool) -> (LoopId, LoopId) {
        let is_still =
            |stream, id| self.feeds_of(stream).iter().all(|feed| self.step(feed, id) == Some(0));
        let longest = |suits: &dyn Fn([StreamId; 2], LoopId) -> bool| {
            let loops = self
                .outline
                .kept
                .iter()
                .copied()
                .filter(|&id| self.sides(is_swapped).all(|sides| suits(sides, id)));
            loops.max_by_key(|&id| self.len(id)).unwrap_or(LoopId::UNIT)
        };
        let follows_panels = |right, id| {
            !self.is_packed(right) || self.step(&self.feeds_of(right)[0], id) == Some(1)
        };
        let cols = longest(&|[left, right], id| is_still(left, id) && follows_panels(right, id));
        (longest(&|[_, right], id| id != cols && is_still(right, id)), cols)
    }

    /// Plans a program that has products, and says whether it fits the scratch.
    pub(super) fn tile_products(
        &mut self,
        microkernels: &'static Microkernels,
        binding: &Binding,
        memory: &mut Scratch<'a>,
    ) -> Result<bool, Error> {
        let (program, depth) = (self.request.program, loop_of(ListId(0)));
        let (rows, cols) = self.choose_loops(false);
        // A narrow panel is mostly padding, and neither rule of arithmetic favours a side.
        let is_swapped = self.len(cols) < PANEL / 2
            && self.len(rows) > self.len(cols)
            && !self.sides(false).any(|[_, right]| self.is_packed(right));
        let (rows, cols) = if is_swapped { self.choose_loops(true) } else { (rows, cols) };
        for (geometry, frame) in self.geometries.iter_mut().zip(program.frames) {
            *geometry = Geometry {
                rows,
                cols,
                taps: if let Frame::Product(_) = frame { depth } else { LoopId::UNIT },
            };
        }
        self.classify_feeds();

        let mut products = memory.list(program.dots().count());
        for ((operands, list), streams) in program.dots().zip(self.sides(is_swapped)) {
            let variations = variations(&self.request, binding, operands, list)?;
            let form = |side: usize| {
                Form::of(
                    &self.request.operands[operands[side].index()],
                    variations[side],
                    self.len(depth),
                )
            };
            let mut product = Product::new(
                microkernels,
                [form(is_swapped.into()), form((!is_swapped).into())],
                self.len(depth),
            );
            self.choose_direct(&mut product, streams, [rows, cols, depth]);
            products.push((product, is_swapped));
        }
        self.products = products.finish();
        self.choose_pieces(rows, cols, depth);
        Ok(self.shrink(&[(cols, COL_GRAIN), (depth, 256), (rows, 1), (depth, 8), (cols, CHUNK)]))
    }

    /// Packed weights are direct if each piece starts a panel.
    fn choose_direct(
        &self,
        product: &mut Product,
        streams: [StreamId; 2],
        [rows, cols, depth]: [LoopId; 3],
    ) {
        let [left, right] = streams.map(|stream| &self.feeds_of(stream)[0]);
        let is_even = |feed: &Feed, lines| {
            self.step(feed, lines).is_some() && self.step(feed, depth).is_some()
        };
        product.left.is_direct = is_even(left, rows)
            && left.walk.dtype == Dtype::F32
            && self.step(left, depth).is_some_and(|step| step.abs() <= 64);
        product.right.is_direct = if product.right.packing.is_some() {
            let mut batches =
                self.outline.kept.iter().filter(|&&id| id != cols).map(|&id| self.step(right, id));
            !self.outline.is_cut_anywhere
                && right.walk.offset == 0
                && batches.all(|step| step.is_some_and(|step| step % PANEL as isize == 0))
        } else {
            // Far-apart rows of a panel would evict each other before they are used again.
            let is_compact =
                self.step(right, depth).is_some_and(|step| step.unsigned_abs() <= 2 * COL_GRAIN);
            right.walk.dtype == Dtype::F32
                && is_even(right, cols)
                && self.step(right, cols) == Some(1)
                && self.len(cols).is_multiple_of(PANEL)
                && !self.outline.is_cut_anywhere
                && (is_compact || self.len(rows) <= 6)
        };
    }

    fn choose_pieces(&mut self, rows: LoopId, cols: LoopId, depth: LoopId) {
        let Product { left, right, microkernels, .. } = self.products[0].0;
        let is_integer = self.products[0].0.is_integer();
        let left_bytes = match is_integer {
            true => microkernels.left_bytes(),
            false => {
                if left.is_direct {
                    0
                } else {
                    4
                }
            }
        };
        let stages_right = right.packing.is_none() && !right.is_direct;
        let right_bytes = if is_integer {
            usize::from(stages_right)
        } else if stages_right || right.dtype != Dtype::F32 && self.len(rows) > 1 {
            4
        } else {
            0
        };

        let most_depth = match (right_bytes, self.len(rows)) {
            (1.., _) => STAGED_BYTES / (right_bytes * COL_GRAIN) + 64,
            (0, ..=6) => 8192,
            _ if is_integer => 1536,
            _ => 512,
        };
        let piece = if self.len(depth) <= most_depth {
            most_depth
        } else {
            even_piece(self.len(depth), most_depth, CHUNK)
        };
        self.set_piece(depth, piece, 8);
        let piece = self.loops[depth].piece;
        let most_cols = STAGED_BYTES.checked_div(right_bytes * piece).unwrap_or(1024);
        // An epilogue is faster on whole rows, and with a short depth it takes much of the time.
        let takes_rows = self.len(cols) <= most_cols.min(4 * COL_GRAIN) && piece < 256;
        let least_cols =
            if takes_rows { self.len(cols).next_multiple_of(CHUNK) } else { COL_GRAIN };
        let most_rows = STAGED_BYTES.checked_div(left_bytes * piece).unwrap_or(MOST_ROWS);
        let most_rows =
            most_rows.min(MOST_ROWS).min(MOST_RESULTS / least_cols) / ROW_GRAIN * ROW_GRAIN;
        self.set_piece(rows, even_piece(self.len(rows), most_rows, ROW_GRAIN), 1);
        let most_cols = most_cols.min(MOST_RESULTS / self.loops[rows].piece);
        self.set_piece(cols, most_cols.max(least_cols), COL_GRAIN);

        // What is staged serves every piece of the innermost loop, if the depth is one piece.
        let order = if right_bytes != 0 { [cols, rows] } else { [rows, cols] };
        order.into_iter().for_each(|id| self.make_innermost(id));
    }
}
