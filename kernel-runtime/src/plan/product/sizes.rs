//! Chooses the size of a product's tiles, from the scratch and the [budgets](crate::plan::budgets).
//!
//! A tile has up to three buffers: its results, the left operand if that is staged, and the right one
//! likewise. The steps of `k` are chosen first, then the rows, and the columns get what is left.

use crate::dot::{LAP, PANEL, Product};
use crate::plan::array::Array;
use crate::plan::budgets::{
    COL_GRAIN, L1_BYTES, L2_BYTES, REGISTER_ROWS, REUSED_ELEMENTS, ROW_GRAIN, at_most, even_part,
};
use crate::plan::{Multiplying, Schedule, Tiling};
use crate::read::nest::{InlineList, LoopId};
use crate::read::runs::{MOST_RUNS, Runs};
use crate::simd::CHUNK;
use crate::types::Dtype;
use crate::types::order::RUN;
use crate::types::program::{FrameId, StreamId};
use crate::types::scratch::Budget;

/// The most rows in a tile. Staging the right side then takes under a tenth of the time of
/// multiplying by it, and more rows would only crowd the second-level cache.
const MOST_ROWS: usize = 10 * ROW_GRAIN;
/// The most scratch that the tile of a product has a use for: those rows, with 256 steps of `k`.
const MOST_BYTES: usize = L2_BYTES / 4;
/// The scratch that is left for the buffers of an epilogue.
const RESERVED_BYTES: usize = 4 << 10;
/// The steps of a product of floats that are read in place. Six rows of the left side then take 12
/// KiB, and stay in the first-level cache while the panels stream past.
const FLOAT_K_BLOCK: usize = 512;
/// The steps of a product of integers. It is the longest row that most layers have, since a second
/// range of `k` must carry its sums through memory.
const INTEGER_K_BLOCK: usize = 1536;
/// The steps of `k` that a block format is unpacked for at a time: one block of the largest in GGUF.
const BLOCKS_K_BLOCK: usize = 256;
/// The steps for a few rows, which read each weight once and so gain nothing from shorter ranges.
const LONG_K_BLOCK: usize = 8192;
/// The fewest steps in a range of `k`: one word of 4-bit codes.
const K_GRAIN: usize = 8;
/// The least scratch that is worth listing the address of each run of a window.
const LEAST_ROOM_FOR_RUNS: usize = L1_BYTES;
/// The longest such run that can be written out where it is partly outside.
const LONGEST_RUN: usize = 2048;

/// The bytes of scratch that a product takes for each element of a side that it stages.
#[derive(Clone, Copy)]
struct Staging {
    left: usize,
    right: usize,
}

impl Staging {
    fn of(product: &Product, rows: usize) -> Self {
        let Product { left, right, .. } = product;
        let stages_right = right.packing.is_none() && !right.is_direct;
        if product.is_integer() {
            return Self {
                left: 1 + usize::from(product.spreads_left()),
                right: usize::from(stages_right && right.format.is_none()),
            };
        }
        let stages_left = !left.is_direct && left.runs.is_none_or(|runs| runs.crossed.is_some());
        // One row multiplies narrow weights as it decodes them.
        let decodes_right = right.format.is_some() || right.dtype != Dtype::F32 && rows > 1;
        let bytes = |is_staged: bool| if is_staged { size_of::<f32>() } else { 0 };
        Self { left: bytes(stages_left), right: bytes(stages_right || decodes_right) }
    }
}

/// The most steps of `k` that a product of so many rows takes at a time, within so many bytes.
fn k_limit(product: &Product, staging: Staging, rows: usize, bytes: usize) -> usize {
    let by_cache = match product.block_kernels {
        Some(_) if rows <= 2 => LONG_K_BLOCK,
        Some(_) => BLOCKS_K_BLOCK,
        None if rows <= REGISTER_ROWS => LONG_K_BLOCK,
        None if product.is_integer() => INTEGER_K_BLOCK,
        None => FLOAT_K_BLOCK,
    };
    // The right side of one register tile gets two fifths of the scratch. The left side of enough
    // rows to repay reading that gets three fifths, and the results what those two leave.
    let least_rows = if product.is_integer() { ROW_GRAIN / staging.left } else { 2 * ROW_GRAIN };
    let of_right = (bytes * 2 / 5).checked_div(staging.right * COL_GRAIN);
    let of_left = (bytes * 2 / 3).checked_div(staging.left * rows.min(least_rows));
    [of_left, of_right].into_iter().flatten().fold(by_cache, usize::min).max(CHUNK) / CHUNK * CHUNK
}

/// The scratch that a tile of so many rows, columns and steps takes, with its results.
fn scratch_of_tile(mut product: Product, [rows, cols, k_block]: [usize; 3]) -> usize {
    let mut budget = Budget::default();
    product.lay_out([rows, cols, k_block], cols, &mut budget);
    budget.take_array::<f32>((rows + product.spare_rows()) * cols);
    budget.0
}

/// The greatest length whose scratch is within so many bytes. That grows evenly with the length.
fn most_within(bytes: usize, scratch: impl Fn(usize) -> usize) -> usize {
    let (once, twice) = (scratch(COL_GRAIN), scratch(2 * COL_GRAIN));
    let per_grain = (twice - once).max(1);
    (bytes + per_grain).saturating_sub(once) * COL_GRAIN / per_grain
}

impl Schedule<'_> {
    /// The most rows, columns and steps of `k` in a tile.
    pub(super) fn size_product(&mut self, frame: FrameId, multiplying: Multiplying) -> [usize; 3] {
        let Multiplying { number, sides, is_lanewise, .. } = multiplying;
        if is_lanewise {
            return self.size_lanewise(frame, sides);
        }
        let [left_is_direct, right_is_direct] = self.are_direct(frame, sides);
        let runs = self.runs_of_window(frame, number, sides).filter(|_| !left_is_direct);
        let product = &mut self.products[usize::from(number)];
        product.left.is_direct = left_is_direct;
        product.right.is_direct = right_is_direct;
        product.left.runs = runs;
        let product = *product;

        let &Tiling { rows: row_loop, cols: col_loop, list, .. } = self.tiling(frame);
        let [rows, cols, k] = [row_loop, col_loop, list].map(|id| self.len(id));
        // A fallback seldom runs, so its tiles are as small as they can be, to save scratch.
        if self.request.program.steps_in(frame).all(|step| step.is_fallback) {
            let k = at_most(k, 2 * K_GRAIN, K_GRAIN);
            return [at_most(rows, REGISTER_ROWS, 1), at_most(cols, CHUNK, CHUNK), k];
        }

        let staging = Staging::of(&product, rows);
        let bytes = self.bytes_for_product();
        let k_block = self.k_block(
            &product,
            list,
            k_limit(
                &product,
                staging,
                rows,
                bytes.saturating_sub(product.fixed_bytes()).max(L1_BYTES / 2),
            ),
        );
        // An epilogue is faster on whole rows, and with a short `k` it takes much of the time.
        let is_short = k_block < RUN || product.left.may_leave;
        let fits_whole_rows = cols <= 4 * COL_GRAIN && staging.right * k_block * cols <= bytes / 2;
        let least_cols =
            if is_short && fits_whole_rows { cols.next_multiple_of(CHUNK) } else { COL_GRAIN };

        let scratch = |rows: usize, cols: usize| scratch_of_tile(product, [rows, cols, k_block]);
        let most_rows = most_within(bytes, |rows| scratch(rows, least_cols));
        // The epilogue finds the results in the first-level cache, where that takes much of the time.
        let most_results =
            if is_short { L1_BYTES / size_of::<f32>() } else { MOST_ROWS * COL_GRAIN };
        let tile_rows =
            self.tile_rows(&product, row_loop, most_rows.min(most_results / least_cols), k_block);
        let most_cols =
            most_within(bytes, |cols| scratch(tile_rows, cols)).min(most_results / tile_rows);
        // What is staged serves every tile of the innermost loop, if `k` is one range.
        if staging.right != 0 {
            self.tilings[frame.index()].loops.make_last(row_loop);
        }
        [tile_rows, at_most(cols, most_cols.max(least_cols), COL_GRAIN), k_block]
    }

    /// The scratch for the three buffers of a product's tile.
    fn bytes_for_product(&self) -> usize {
        let is_in_chain = !self.lists_worth_storing().is_empty();
        let room = if is_in_chain { self.room.to_save_work } else { self.room.usual };
        // In a small scratch, tiles start too large and are then shrunk.
        room.min(MOST_BYTES).saturating_sub(RESERVED_BYTES).max(L1_BYTES / 2)
    }

    /// The steps in each of some equal ranges of `k`, of at most about `limit`.
    fn k_block(&self, product: &Product, list: LoopId, limit: usize) -> usize {
        let k = self.len(list);
        if let Some(Runs { len, .. }) = product.left.runs {
            // A quarter more is better than another range, which loads and stores all the results.
            return even_part(k, (limit + limit / 4).min(MOST_RUNS * len) / len * len, len);
        }
        // A window is best cut between its lines.
        let line_lens = self.loops[list].dims.iter().rev().scan(1, |len, dim| {
            *len *= self.lens[dim.index()];
            Some(*len)
        });
        let suits = |len: &usize| product.left.may_leave && *len <= limit && len % K_GRAIN == 0;
        let grain = line_lens.filter(suits).last().unwrap_or(CHUNK).max(K_GRAIN);
        let steps = if k <= limit { limit } else { even_part(k, limit / grain * grain, grain) };
        at_most(k, steps.next_multiple_of(product.grain()), product.grain())
    }

    /// The rows in each of some equal tiles, of at most about `limit`.
    fn tile_rows(&self, product: &Product, id: LoopId, limit: usize, k_block: usize) -> usize {
        let rows = self.len(id);
        let limit = limit.clamp(REGISTER_ROWS, MOST_ROWS);
        if rows <= limit {
            return rows.max(1);
        }
        // A window is gathered in fewer boxes from whole lines of its image.
        let line = self.loops[id].dims.last().map_or(1, |dim| self.lens[dim.index()]);
        let is_gathered = product.left.may_leave && product.left.runs.is_none() && k_block < RUN;
        let grain = match limit {
            _ if is_gathered && (ROW_GRAIN..=limit).contains(&line) => line,
            _ if limit >= 4 * ROW_GRAIN => ROW_GRAIN,
            _ if limit >= ROW_GRAIN / 2 => ROW_GRAIN / 2,
            _ => REGISTER_ROWS,
        };
        even_part(rows, limit / grain * grain, grain)
    }

    /// Whether microkernels can read each side where it lies, if tiles of columns start on panels.
    fn are_direct(&self, frame: FrameId, sides: [StreamId; 2]) -> [bool; 2] {
        let &Tiling { rows, cols, list, loops, .. } = self.tiling(frame);
        let [left, right] = sides.map(|stream| &self.arrays_of(stream)[0]);
        let is_even_f32 = |array: &Array, lines| {
            (array.strides.dtype, array.strides.format) == (Dtype::F32, None)
                && !self.may_leave(array.id)
                && !array.has_borders()
                && self.step(array, lines).is_some()
                && self.step(array, list).is_some()
        };
        // Steps of `k` that are far apart would evict each other before they are used again.
        let is_near = |array, most: usize| {
            self.step(array, list).is_some_and(|step| step.unsigned_abs() <= most)
        };
        let right_is_direct = if self.is_packed(right.id) {
            let mut batches =
                loops.iter().filter(|&&id| id != cols).map(|&id| self.step(right, id));
            right.strides.offset == 0
                && right.picks.is_none()
                && batches.all(|step| step.is_some_and(|step| step % PANEL as isize == 0))
        } else {
            !right.is_intermediate()
                && is_even_f32(right, cols)
                && self.step(right, cols) == Some(1)
                && self.len(cols).is_multiple_of(PANEL)
                && (is_near(right, 4 * COL_GRAIN) || self.len(rows) <= REGISTER_ROWS)
        };
        [is_even_f32(left, rows) && is_near(left, COL_GRAIN), right_is_direct]
    }

    /// How microkernels can read a window of the left side where it lies. Ranges of `k` are then whole
    /// runs, so nothing else may cut it.
    fn runs_of_window(
        &self,
        frame: FrameId,
        number: u8,
        [left, right]: [StreamId; 2],
    ) -> Option<Runs> {
        let program = self.request.program;
        let &Tiling { rows, list, .. } = self.tiling(frame);
        let array = &self.arrays_of(left)[0];
        let with_lists =
            program.frames.iter().filter(|own| own.list.is_some() || !own.context.is_empty());
        let suits = with_lists.count() == 1
            && program.steps_in(frame).all(|step| step.only.is_none())
            && (array.strides.dtype, array.strides.format) == (Dtype::F32, None)
            && self.products[usize::from(number)].right.dtype == Dtype::F32
            && self.len(list) <= LAP
            && self.room.usual >= LEAST_ROOM_FOR_RUNS
            && self.len(rows) > 1;
        let packed_run = self.products[usize::from(number)].packed_run;
        // A table of runs counts the steps of the weights from those of its first.
        let weights = &self.arrays_of(right)[0].strides;
        let strides = self.loops[list].dims.iter().map(|&dim| weights.stride(dim));
        let is_in_order = strides.is_sorted_by(|outer, inner| outer > inner)
            && weights.by_dim.iter().all(|&stride| stride >= 0);
        let picks = self.picks_of(array).filter(|_| suits)?;
        Runs::of(&array.strides, &picks.picking, self.nest(), list)
            .filter(|runs| runs.len <= LONGEST_RUN)
            .filter(|runs| {
                packed_run >= self.len(list) || packed_run.is_multiple_of(runs.len) && is_in_order
            })
    }

    /// A lanewise tile has a budget of elements for what it stages, or else for its results. A long list
    /// is taken in parts, whose weights leave most of the scratch to the results.
    fn size_lanewise(&mut self, frame: FrameId, sides: [StreamId; 2]) -> [usize; 3] {
        let &Tiling { rows, cols, taps, loops, .. } = self.tiling(frame);
        let right = sides[1];
        // Integer weights take two buffers: one widened, and one centered.
        let is_integer = self.arrays_of(right)[0].strides.dtype.int_range().is_some();
        let most_taps = if is_integer { RUN / 2 } else { RUN };
        let taps = if self.len(taps) <= most_taps {
            self.len(taps)
        } else {
            even_part(self.len(taps), RUN / 2, CHUNK)
        };
        let [stages_left, stages_right] =
            sides.map(|side| self.expected_class(&self.arrays_of(side)[0]).is_staged);
        let has_weights_per_lane = self.moves(right, cols);
        let stages_weights = stages_right && has_weights_per_lane;
        let staged_lanes = REUSED_ELEMENTS / taps;
        let most_cols = match (stages_left, stages_weights) {
            // A tile with all the rows of its lanes stages the left side once, for every column.
            (true, true) => (staged_lanes / self.len(rows)).max(4 * CHUNK).min(staged_lanes),
            (true, false) | (false, true) => staged_lanes,
            // The weights of 256 lanes, with up to 25 taps, stay in the first-level cache.
            (false, false) if has_weights_per_lane => 8 * CHUNK,
            (false, false) => REUSED_ELEMENTS,
        };
        let tile_cols = at_most(self.len(cols), most_cols, CHUNK);
        let results = match (stages_left, stages_weights) {
            (true, true) => 2 * staged_lanes,
            (true, false) => staged_lanes,
            // The results fill the first-level cache, with an eighth more so that a line of 56
            // pixels by 160 channels is one tile.
            (false, _) => 2 * REUSED_ELEMENTS + REUSED_ELEMENTS / 4,
        };
        let most_rows = results / tile_cols.next_multiple_of(CHUNK);
        // The weights are staged once for each tile of the columns, if those are outermost.
        if stages_weights {
            let others = loops.iter().copied().filter(|&id| id != cols);
            let of_weights = others.clone().filter(|&id| stages_left && self.moves(right, id));
            let of_image = others.filter(|&id| !self.moves(right, id));
            let inner: InlineList<_> = of_weights.chain(of_image).collect();
            inner.iter().for_each(|&id| self.tilings[frame.index()].loops.make_last(id));
        }
        let rows_in_registers = 4;
        let tile_rows = even_part(self.len(rows), most_rows, rows_in_registers);
        [at_most(self.len(rows), tile_rows, 1), tile_cols, taps]
    }
}
