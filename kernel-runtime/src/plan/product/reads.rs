//! Chooses how the microkernels read each side of a product: in place, by the address of each run of a
//! window, or staged.

use super::sizes::INTEGER_K_BLOCK;
use crate::dot::{BYTE_STEP, LAP, PANEL, Product, lone_row};
use crate::plan::array::Array;
use crate::plan::budgets::{COL_GRAIN, L1_BYTES, REGISTER_ROWS, ROW_GRAIN};
use crate::plan::{Schedule, Tiling};
use crate::read::nest::LoopId;
use crate::read::runs::{LEAST_LEN, Runs};
use crate::read::span::Reach;
use crate::types::Dtype;
use crate::types::program::{FrameId, StreamId};
use crate::types::scratch::{IS_SMALL, LINE};

/// The longest stride along `k`, in elements, at which the left side is read in place. Steps that
/// are far apart share few cache sets, and evict each other. The limit is a rule of thumb.
const MOST_LEFT_K_STRIDE: usize = COL_GRAIN;
/// The same rule of thumb for the right side, of which each step reads whole cache lines.
const MOST_RIGHT_K_STRIDE: usize = 4 * COL_GRAIN;
/// The least scratch that is worth a table with the address of each run of a window. It is a rule
/// of thumb.
const LEAST_ROOM_FOR_RUNS: usize = L1_BYTES;
/// The most elements in a run of a window. A run that is partly outside its operand is copied to
/// scratch, where so many `f32` take 8 KiB.
const LONGEST_RUN: usize = 2048;
/// The fewest bytes in a run that is worth its address: three steps, as three taps of four channels are.
const LEAST_RUN_BYTES: usize = 3 * BYTE_STEP;
/// A gathered run of so many bytes takes in no more taps, so that a k block can be whole runs.
const LONG_GATHERED_RUN: usize = 2 * LINE;

impl Schedule<'_> {
    /// Decides how the microkernels read each side, and gives the product with that recorded.
    pub(super) fn choose_reads(
        &mut self,
        frame: FrameId,
        number: u8,
        sides: [StreamId; 2],
    ) -> Product {
        let [left, right] = sides.map(|stream| &self.arrays_of(stream)[0]);
        let mut product = self.products[usize::from(number)];
        product.left.is_direct = self.is_left_direct(frame, left);
        product.right.is_direct = self.is_right_direct(frame, right);
        product.left.gathered_runs = self.runs_of_codes(frame, left);
        (product.left.runs, product.left.spans) = match product.left.columns_per_run {
            _ if IS_SMALL => (None, None),
            len @ 2.. => (Some(self.runs_of_groups(frame, len)), None),
            _ if product.left.is_direct => (None, None),
            _ if product.is_integer() => {
                let (runs, spans) = self.runs_of_bytes(frame, &product, left).unzip();
                (runs, spans.flatten())
            }
            _ => (self.runs_of_window(frame, number, sides), None),
        };
        product.left.is_direct &= product.left.runs.is_none();
        product.right.meets_lone_row =
            self.len(self.tiling(frame).rows) == 1 && self.suits_lone_row(frame, &product, right);
        self.products[usize::from(number)] = product;
        product
    }

    /// Whether one row can read the right side where it lies. It must be packed blocks, or else columns that lie
    /// along `k`, and are large enough for the code that takes those.
    fn suits_lone_row(&self, frame: FrameId, product: &Product, right: &Array) -> bool {
        let &Tiling { cols, list, .. } = self.tiling(frame);
        let (layout, dtype) = (&product.right, right.strides.dtype);
        if layout.format.is_some() || layout.packing.is_some() {
            let is_packed_blocks = layout.format.is_some() && layout.packing.is_some();
            return is_packed_blocks && !product.is_integer() && self.chooses_its_k_blocks(frame);
        }
        let suits_dtype = match dtype {
            Dtype::U8 | Dtype::I8 => {
                product.is_integer()
                    && product.block_kernels.is_none()
                    && product.group() >= lone_row::LEAST_GROUP
                    && self.chooses_its_k_blocks(frame)
            }
            Dtype::F32 | Dtype::F16 | Dtype::Bf16 => {
                product.microkernels.float_lanes > 1
                    && self.len(cols) > PANEL
                    && dtype.bytes_for(self.len(list)) >= lone_row::LEAST_COLUMN_BYTES
            }
            _ => false,
        };
        !IS_SMALL
            && suits_dtype
            && dtype == layout.dtype
            && product.left.runs.is_none()
            && !layout.may_leave
            && !right.is_intermediate()
            && self.picks_of(right).is_none_or(|picks| picks.picking.bounds.is_empty())
            && !right.has_borders()
            && self.step(right, list) == Some(1)
            && self.step(right, cols).is_some()
    }

    /// Whether an array is plain `f32`, with one stride along `lines` and one along `k`.
    fn is_strided_f32(&self, array: &Array, lines: LoopId, k: LoopId) -> bool {
        array.is_plain_f32()
            && !self.may_leave(array.id)
            && !array.has_borders()
            && self.step(array, lines).is_some()
            && self.step(array, k).is_some()
    }

    fn has_stride_within(&self, array: &Array, id: LoopId, most: usize) -> bool {
        self.step(array, id).is_some_and(|step| step.unsigned_abs() <= most)
    }

    /// Whether microkernels can read the left side where it lies.
    fn is_left_direct(&self, frame: FrameId, left: &Array) -> bool {
        let &Tiling { rows, list, .. } = self.tiling(frame);
        self.is_strided_f32(left, rows, list)
            && self.has_stride_within(left, list, MOST_LEFT_K_STRIDE)
    }

    /// Whether microkernels can read the right side where it lies, if tiles start on panels.
    fn is_right_direct(&self, frame: FrameId, right: &Array) -> bool {
        let &Tiling { rows, cols, list, loops, .. } = self.tiling(frame);
        if self.is_packed(right.id) {
            let mut batch_steps =
                loops.iter().filter(|&&id| id != cols).map(|&id| self.step(right, id));
            return right.strides.offset == 0
                && right.picks.is_none()
                && batch_steps.all(|step| step.is_some_and(|step| step % PANEL as isize == 0));
        }
        // One register tile of rows reads each weight once, so evictions cost it nothing.
        let is_read_once = self.len(rows) <= REGISTER_ROWS;
        !right.is_intermediate()
            && self.is_strided_f32(right, cols, list)
            && self.step(right, cols) == Some(1)
            && self.len(cols).is_multiple_of(PANEL)
            && (self.has_stride_within(right, list, MOST_RIGHT_K_STRIDE) || is_read_once)
    }

    /// Whether a product's `k` is cut only into its own k blocks: by no other frame, `only` or lap.
    pub(super) fn chooses_its_k_blocks(&self, frame: FrameId) -> bool {
        let program = self.request.program;
        let with_lists =
            program.frames.iter().filter(|other| other.list.is_some() || !other.context.is_empty());
        with_lists.count() == 1
            && program.steps_in(frame).all(|step| step.only.is_none())
            && self.len(self.tiling(frame).list) <= LAP
    }

    /// The runs by which microkernels can read a window of the left side where it lies, as an
    /// indirect convolution does. Each k block must then be whole runs.
    fn runs_of_window(
        &self,
        frame: FrameId,
        number: u8,
        [left, right]: [StreamId; 2],
    ) -> Option<Runs> {
        let &Tiling { rows, list, .. } = self.tiling(frame);
        let array = &self.arrays_of(left)[0];
        let suits = self.chooses_its_k_blocks(frame)
            && array.is_plain_f32()
            && self.products[usize::from(number)].right.dtype == Dtype::F32
            && self.room.usual >= LEAST_ROOM_FOR_RUNS
            && self.len(rows) > 1;
        let packed_run = self.products[usize::from(number)].packed_run;
        // A table of runs counts the steps of the weights from those of its first.
        let weights = &self.arrays_of(right)[0].strides;
        let strides = self.loops[list].dims.iter().map(|&dim| weights.stride(dim));
        let is_in_order = strides.is_sorted_by(|outer, inner| outer > inner)
            && weights.by_dim.iter().all(|&stride| stride >= 0);
        let picks = self.picks_of(array).filter(|_| suits)?;
        Runs::of(&array.strides, &picks.picking, (self.nest(), [rows, list]), LEAST_LEN)
            .map(|runs| {
                match self.loop_of_groups(frame, array).filter(|_| runs.crossed.is_none()) {
                    Some((_, slack)) => Runs::whole(runs.len, slack),
                    None => runs,
                }
            })
            .filter(|runs| (runs.len >= LEAST_LEN || runs.slack != 0) && runs.len <= LONGEST_RUN)
            .filter(|runs| {
                packed_run >= self.len(list) || packed_run.is_multiple_of(runs.len) && is_in_order
            })
    }

    /// A batch loop that only shifts a window a short way, as the groups of a convolution do, and the
    /// elements from its first position to its last.
    pub(super) fn loop_of_groups(&self, frame: FrameId, window: &Array) -> Option<(LoopId, usize)> {
        let tiling = self.tiling(frame);
        let batch = tiling.loops.iter().filter(|id| !tiling.sides().contains(id));
        batch.copied().find_map(|id| {
            let step = usize::try_from(self.step(window, id)?).ok()?;
            let reach = step.checked_mul(self.len(id).checked_sub(1)?)?;
            let is_short = (1..=LONGEST_RUN).contains(&reach);
            (is_short && !window.bounded.meets(&self.loops[id])).then_some((id, reach))
        })
    }

    /// The runs of a grouped product, which are the channels of one group.
    fn runs_of_groups(&self, frame: FrameId, len: usize) -> Runs {
        Runs::whole(len, self.len(self.tiling(frame).cols) - len)
    }

    /// The runs by which microkernels can read a window of bytes, and its spans if those are staged.
    /// Such rows have no sums, so the weights must have no zero points.
    fn runs_of_bytes(
        &self,
        frame: FrameId,
        product: &Product,
        left: &Array,
    ) -> Option<(Runs, Option<[Reach; 2]>)> {
        let &Tiling { rows, list, .. } = self.tiling(frame);
        let k = self.len(list);
        let suits = self.is_roomy
            && self.room.usual >= LEAST_ROOM_FOR_RUNS
            && self.chooses_its_k_blocks(frame)
            && self.len(rows) > 1
            && product.right.is_centered
            && product.group() == k
            && product.packed_run >= k
            && product.left.arrays == [false; 2]
            && self.runs_of_codes(frame, left).is_some();
        let picking = &self.picks_of(left).filter(|_| suits)?.picking;
        let runs =
            Runs::of(&left.strides, picking, (self.nest(), [rows, list]), LEAST_LEN * BYTE_STEP)
                .filter(|runs| runs.len.is_multiple_of(BYTE_STEP) && runs.len < k)
                .filter(|runs| (LEAST_RUN_BYTES..=LONGEST_RUN).contains(&runs.len))?;
        if !product.converts_left() {
            return Some((runs, None));
        }
        let [along_rows, along_k] =
            [rows, list].map(|id| Reach::of(&left.strides, self.nest(), id));
        let spans @ [along_rows, along_k] = [along_rows?, along_k?];
        // The span of a small tile must fit, and that of a usual one be less than its gathered rows.
        let k_block = k.min(INTEGER_K_BLOCK);
        let [small, usual] = [2, 4].map(|grains| self.len(rows).min(grains * ROW_GRAIN));
        let span = |rows: usize| along_rows.across(rows).saturating_add(along_k.across(k_block));
        let most = (self.room.usual / 3 * 2) >> u32::from(product.spreads_left());
        let repays = span(small) <= most && span(usual) <= usual * k_block;
        (repays && left.strides.has_no_gaps).then_some((runs, Some(spans)))
    }

    /// The runs by which a window of bytes is gathered.
    fn runs_of_codes(&self, frame: FrameId, left: &Array) -> Option<Runs> {
        let suits = !IS_SMALL
            && matches!(left.strides.dtype, Dtype::U8 | Dtype::I8)
            && left.strides.format.is_none()
            && !left.has_borders();
        let picks = self.picks_of(left).filter(|_| suits)?;
        let &Tiling { rows, list, .. } = self.tiling(frame);
        Runs::of(&left.strides, &picks.picking, (self.nest(), [rows, list]), LONG_GATHERED_RUN)
    }
}
