//! Chooses the size of a product's tiles, from the scratch and the [budgets](crate::plan::budgets).
//!
//! A tile has up to three buffers: its results, the left operand if that is staged, and the right
//! one likewise. The steps of `k` are chosen first, then the rows, and the columns get what is
//! left. Those steps are a *k block*. A *run* of a window is some neighbours in memory, such as the
//! channels of one tap (see [`Runs`]), whereas [`RUN`] is the 256 terms of a sum.

use crate::dot::{PANEL, Product};
use crate::plan::budgets::{
    COL_GRAIN, K_GRAIN, L1_BYTES, L1_ELEMENTS, L2_BYTES, MOST_UNSTORED_RESULTS, REGISTER_ROWS,
    REUSED_ELEMENTS, ROW_GRAIN, at_most, even_part,
};
use crate::plan::schedule::TileSize;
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
const MOST_PRODUCT_ROWS: usize = 10 * ROW_GRAIN;
/// The multiply-adds in a tile that may have more rows than that. A core takes some microseconds for
/// them, which is about ten times as long as it takes to start the tile and its epilogue.
const LEAST_PRODUCTS: usize = 1 << 19;
/// The most scratch that the tile of a product has a use for. With 64 columns of `f32`, the results
/// of 240 rows take 60 KiB, and 256 steps of a staged right side take 64 KiB.
const MOST_BYTES: usize = L2_BYTES / 4;
/// The scratch that is left for the buffers of an epilogue. It is a rule of thumb.
const RESERVED_BYTES: usize = 4 << 10;
/// The k block of a product of floats, unless staging needs a shorter one. Six rows of the left
/// side then take 12 KiB, and stay in the first-level cache while the panels stream past.
const FLOAT_K_BLOCK: usize = 512;
/// The k block of a product of integers. As a rule of thumb most layers have no longer `k`, and a
/// second block would have to carry its sums through memory.
pub(super) const INTEGER_K_BLOCK: usize = 1536;
/// The bytes in a k block of a left row that is staged again for each tile of columns. With 128 results
/// of `f32`, that lets 48 rows fit the scratch on the stack.
const RESTAGED_ROW_BYTES: usize = 512;
/// The steps of `k` that a block format is unpacked for at a time: one block of the largest in
/// GGUF.
const BLOCKS_K_BLOCK: usize = 256;
/// The k block for a few rows, which read each weight once and so gain nothing from shorter blocks.
const LONG_K_BLOCK: usize = 8192;
/// The most rows for which a block format takes [`LONG_K_BLOCK`]. It is a rule of thumb.
const FEW_ROWS_OF_BLOCKS: usize = 2;
/// The k block of a fallback: a rule of thumb for a product that should take little scratch.
const FALLBACK_K_BLOCK: usize = 2 * K_GRAIN;
/// The least scratch that tiles are sized for. If there is less, `fit` shrinks them afterwards.
const LEAST_BYTES: usize = L1_BYTES / 2;
/// The longest row that a tile takes whole for the sake of its epilogue. With these 256 columns,
/// the results of 32 rows still fit the first-level cache.
const MOST_WHOLE_ROW_COLS: usize = 4 * COL_GRAIN;
/// The rows that a lanewise kernel has in registers at a time.
const LANEWISE_REGISTER_ROWS: usize = 4;
/// The fewest lanes that a lanewise tile aims for when it stages both sides. It is a rule of thumb.
const LEAST_STAGED_LANES: usize = 4 * CHUNK;
/// The most weights that the lanes of a tile read in place. As `f32` they take 25 KiB, and stay in the
/// first-level cache: 256 lanes of 5 x 5 taps, or 704 of 3 x 3.
const MOST_LANE_WEIGHTS: usize = 25 * LEAST_WEIGHTED_LANES;
/// The lanes of such a tile if it has more than 25 taps. It then passes over them a chunk at a time.
const LEAST_WEIGHTED_LANES: usize = 8 * CHUNK;
/// The most bytes of weights for groups that take turns. They must stay in the second-level cache while
/// the rows stream through it.
const MOST_ALTERNATING_WEIGHT_BYTES: usize = L2_BYTES / 4;
/// The most results in a lanewise tile whose left side is in place. They fill the first-level
/// cache, with an eighth more so that a line of 56 pixels by 160 channels is one tile.
const MOST_LANEWISE_RESULTS: usize = L1_ELEMENTS + L1_ELEMENTS / 8;
/// The bytes of scratch that a product takes for each element of a side that it stages.
#[derive(Clone, Copy)]
struct Staging {
    left: usize,
    right: usize,
}

impl Staging {
    fn of(product: &Product, rows: usize) -> Self {
        let Product { left, right, .. } = product;
        let stages_right = right.packing.is_none() && !right.is_direct && !right.meets_lone_row;
        let is_in_runs = left.runs.is_some_and(|runs| runs.crossed.is_none());
        if product.is_integer() {
            return Self {
                left: if is_in_runs { 0 } else { 1 + usize::from(product.spreads_left()) },
                right: usize::from(stages_right && right.format.is_none()),
            };
        }
        let stages_left = !left.is_direct && !is_in_runs;
        // One row multiplies narrow weights as it decodes them.
        let decodes_right = right.format.is_some() && !right.meets_lone_row
            || right.dtype != Dtype::F32 && rows > 1;
        let bytes = |is_staged: bool| if is_staged { size_of::<f32>() } else { 0 };
        Self { left: bytes(stages_left), right: bytes(stages_right || decodes_right) }
    }
}

/// The most steps of `k` that a product of so many rows and columns takes at a time, within so many bytes.
fn k_limit(product: &Product, staging: Staging, [rows, cols]: [usize; 2], bytes: usize) -> usize {
    let by_cache = match product.block_kernels {
        Some(_) if rows <= FEW_ROWS_OF_BLOCKS => LONG_K_BLOCK,
        Some(_) => BLOCKS_K_BLOCK,
        None if rows <= REGISTER_ROWS => LONG_K_BLOCK,
        None if product.is_integer() => INTEGER_K_BLOCK,
        None => FLOAT_K_BLOCK,
    };
    // The staged right side of one register tile may take half of the scratch, and the staged
    // left side of enough rows to repay reading it two thirds. The shares are rules of thumb, and
    // each is a separate limit: the rows and columns are fitted to the real total afterwards.
    let least_rows =
        if product.is_integer() { ROW_GRAIN / staging.left.max(1) } else { 2 * ROW_GRAIN };
    // A tile with few rows and few columns needs a long block to repay its start.
    let staged_cols = if rows <= REGISTER_ROWS {
        cols.clamp(1, COL_GRAIN).next_multiple_of(PANEL)
    } else {
        COL_GRAIN
    };
    let of_right = (bytes / 2).checked_div(staging.right * staged_cols);
    let of_left = (bytes * 2 / 3).checked_div(staging.left * rows.min(least_rows));
    let limit = [of_left, of_right].into_iter().flatten().fold(by_cache, usize::min);
    limit.max(CHUNK) / CHUNK * CHUNK
}

/// The scratch that a tile of so many rows, columns and steps takes, with its results.
fn scratch_of_tile(mut product: Product, rows: usize, cols: usize, k_block: usize) -> usize {
    let mut budget = Budget::default();
    product.lay_out([rows, cols, k_block], cols, &mut budget);
    budget.take_array::<f32>((rows + product.spare_rows()) * cols);
    budget.0
}

/// The greatest length whose `scratch` is within so many bytes. The scratch grows linearly with the
/// length, so two samples of it are enough.
fn most_within(bytes: usize, scratch: impl Fn(usize) -> usize) -> usize {
    let once = scratch(COL_GRAIN);
    let twice = scratch(2 * COL_GRAIN);
    let per_grain = (twice - once).max(1);
    (bytes + per_grain).saturating_sub(once) * COL_GRAIN / per_grain
}

impl Schedule<'_> {
    /// The most rows, columns and steps of `k` in a tile.
    pub(super) fn size_product(&mut self, frame: FrameId, multiplying: Multiplying) -> TileSize {
        let Multiplying { number, sides, is_lanewise, .. } = multiplying;
        if is_lanewise {
            return self.size_lanewise(frame, sides);
        }
        let product = self.choose_reads(frame, number, sides);
        let &Tiling { rows: row_loop, cols: col_loop, list, .. } = self.tiling(frame);
        let [rows, cols, k] = [row_loop, col_loop, list].map(|id| self.len(id));
        // A fallback seldom runs, so its tiles are as small as they can be, to save scratch.
        if self.request.program.steps_in(frame).all(|step| step.is_fallback) {
            return TileSize {
                rows: at_most(rows, REGISTER_ROWS, 1),
                cols: at_most(cols, CHUNK, CHUNK),
                taps: at_most(k, FALLBACK_K_BLOCK, K_GRAIN),
            };
        }

        let staging = Staging::of(&product, rows);
        let bytes = self.bytes_for_product();
        let bytes_to_stage = bytes.saturating_sub(product.fixed_bytes(rows)).max(LEAST_BYTES);
        let mut limit = k_limit(&product, staging, [rows, cols], bytes_to_stage);
        // Unless `k` is one block, the left side is staged again for each tile of columns. Shorter
        // blocks then leave room for tiles that are twice as wide.
        let restages_left =
            staging.left != 0 && product.left.runs.is_none() && k > limit && cols > COL_GRAIN;
        if restages_left && rows > REGISTER_ROWS {
            limit = limit.min(RESTAGED_ROW_BYTES / staging.left);
        }
        let k_block = self.k_block(&product, list, limit);

        // An epilogue is faster on whole rows, and with a short `k` it takes much of the time.
        let is_epilogue_costly = k_block < RUN || product.left.may_leave;
        let fits_whole_rows =
            cols <= MOST_WHOLE_ROW_COLS && staging.right * k_block * cols <= bytes / 2;
        let scratch = |rows: usize, cols: usize| scratch_of_tile(product, rows, cols, k_block);
        let least_cols = if is_epilogue_costly && fits_whole_rows {
            if cols == PANEL { PANEL } else { cols.next_multiple_of(CHUNK) }
        } else if restages_left && scratch(rows.min(2 * ROW_GRAIN), 2 * COL_GRAIN) <= bytes {
            2 * COL_GRAIN
        } else {
            COL_GRAIN
        };
        let most_rows = most_within(bytes, |rows| scratch(rows, least_cols));
        // A costly epilogue should find the results still in the first-level cache.
        let most_results = match is_epilogue_costly {
            true if self.may_finish_in_registers(product.is_integer()) => MOST_UNSTORED_RESULTS,
            true => L1_ELEMENTS,
            false => MOST_PRODUCT_ROWS * COL_GRAIN,
        };
        // A tile with few columns gets more rows, so that it still repays its start.
        let by_results = most_results / least_cols.min(cols.next_multiple_of(PANEL)).max(PANEL);
        let by_work = MOST_PRODUCT_ROWS.max(LEAST_PRODUCTS / cols.saturating_mul(k_block).max(1));
        let tile_rows =
            self.tile_rows(&product, row_loop, most_rows.min(by_results).min(by_work), k_block);
        let most_cols =
            most_within(bytes, |cols| scratch(tile_rows, cols)).min(most_results / tile_rows);
        // With the rows innermost, one staged right side serves all their tiles, if `k` is one
        // block.
        if staging.right != 0 {
            self.tilings[frame.index()].loops.make_last(row_loop);
        }
        if staging.right == 0
            && let Some(groups) = self.groups_to_run_innermost(frame, &product, sides)
        {
            self.tilings[frame.index()].loops.make_last(groups);
            self.tilings[frame.index()].loops.make_last(col_loop);
        }
        // A few rows read a staged right side only once, which should find it in the nearest cache.
        let bytes_per_col = if rows <= REGISTER_ROWS { staging.right * k_block } else { 0 };
        let most_cols =
            L1_BYTES.checked_div(bytes_per_col).map_or(most_cols, |cols| cols.min(most_cols));
        let tile_cols = at_most(cols, most_cols.max(least_cols), COL_GRAIN);
        TileSize { rows: tile_rows, cols: tile_cols, taps: k_block }
    }

    /// The loop of a convolution's groups, if they should take turns on each tile of rows. One table of runs
    /// then serves them all. If there is no table, each row is at least fetched just once for all of its groups.
    fn groups_to_run_innermost(
        &self,
        frame: FrameId,
        product: &Product,
        [left, right]: [StreamId; 2],
    ) -> Option<LoopId> {
        let left = &self.arrays_of(left)[0];
        let (groups, reach) = self.loop_of_groups(frame, left)?;
        if let Some(runs) = product.left.runs {
            return (runs.slack != 0 && !product.left.is_grouped()).then_some(groups);
        }
        let weights = self.request.operand_of(&self.arrays_of(right)[0])?;
        let row_step = self.step(left, self.tiling(frame).rows)?;
        let are_in_each_row = reach < row_step.unsigned_abs();
        let is_alone =
            self.request.program.frames.iter().filter(|frame| frame.list.is_some()).count() == 1;
        (is_alone && are_in_each_row && weights.bytes() <= MOST_ALTERNATING_WEIGHT_BYTES)
            .then_some(groups)
    }

    fn may_finish_in_registers(&self, is_integer: bool) -> bool {
        !is_integer && self.request.program.epilogue.is_some()
    }

    /// The scratch for the three buffers of a product's tile.
    fn bytes_for_product(&self) -> usize {
        let is_in_chain = !self.lists_worth_storing().is_empty();
        let room = if is_in_chain { self.room.to_save_work } else { self.room.usual };
        room.min(MOST_BYTES).saturating_sub(RESERVED_BYTES).max(LEAST_BYTES)
    }

    /// The length of equal k blocks, of at most about `limit` steps.
    fn k_block(&self, product: &Product, list: LoopId, limit: usize) -> usize {
        let k = self.len(list);
        if let Some(Runs { len, .. }) = product.left.runs {
            // As a rule of thumb, a quarter more steps cost less than another block, which loads
            // and stores all the results.
            return even_part(k, (limit + limit / 4).min(MOST_RUNS * len) / len * len, len);
        }
        // A window is best cut between its lines.
        let line_lens = self.loops[list].dims.iter().rev().scan(1, |len, dim| {
            *len *= self.lens[dim.index()];
            Some(*len)
        });
        let suits =
            |len: &usize| product.left.may_leave && *len <= limit && len.is_multiple_of(K_GRAIN);
        let grain = line_lens.filter(suits).last().unwrap_or(CHUNK).max(K_GRAIN);
        let steps = if k <= limit { limit } else { even_part(k, limit / grain * grain, grain) };
        at_most(k, steps.next_multiple_of(product.grain()), product.grain())
    }

    /// The rows in each of some equal tiles, of at most about `limit`.
    fn tile_rows(&self, product: &Product, id: LoopId, limit: usize, k_block: usize) -> usize {
        let rows = self.len(id);
        let limit = limit.max(REGISTER_ROWS);
        if rows <= limit {
            return rows.max(1);
        }
        // A window is gathered in fewer boxes from whole lines of its image.
        let line = self.loops[id].dims.last().map_or(1, |dim| self.lens[dim.index()]);
        let is_gathered = product.left.may_leave && product.left.runs.is_none() && k_block < RUN;
        // Otherwise a coarser grain suits more register tiles, but rounds more off a low limit.
        // The thresholds are rules of thumb.
        let grain = match limit {
            _ if is_gathered && (ROW_GRAIN..=limit).contains(&line) => line,
            _ if limit >= 4 * ROW_GRAIN => ROW_GRAIN,
            _ if limit >= ROW_GRAIN / 2 => ROW_GRAIN / 2,
            _ => REGISTER_ROWS,
        };
        even_part(rows, limit / grain * grain, grain)
    }

    /// The tile of a lanewise product. Its budget goes to what it stages, or else to its results. A
    /// long `k` is cut into blocks, whose weights leave most of the scratch to the results.
    fn size_lanewise(&mut self, frame: FrameId, sides: [StreamId; 2]) -> TileSize {
        let &Tiling { rows, cols, taps, .. } = self.tiling(frame);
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
            (true, true) => {
                (staged_lanes / self.len(rows)).max(LEAST_STAGED_LANES).min(staged_lanes)
            }
            (true, false) | (false, true) => staged_lanes,
            (false, false) if has_weights_per_lane => {
                (MOST_LANE_WEIGHTS / taps).max(LEAST_WEIGHTED_LANES)
            }
            (false, false) => REUSED_ELEMENTS,
        };
        let tile_cols = self.cols_within(cols, most_cols);
        let results = match (stages_left, stages_weights) {
            (true, true) => 2 * staged_lanes,
            (true, false) => staged_lanes,
            (false, _) if self.may_finish_in_registers(is_integer) => MOST_UNSTORED_RESULTS,
            (false, _) => MOST_LANEWISE_RESULTS,
        };
        let most_rows = results / tile_cols.next_multiple_of(CHUNK);
        if stages_weights {
            self.order_loops_for_staged_weights(frame, right, stages_left);
        }
        let tile_rows = even_part(self.len(rows), most_rows, LANEWISE_REGISTER_ROWS);
        TileSize { rows: at_most(self.len(rows), tile_rows, 1), cols: tile_cols, taps }
    }

    /// Moves the loops that the weights do not vary along innermost, so that one staged copy of the
    /// weights serves all of their tiles.
    fn order_loops_for_staged_weights(
        &mut self,
        frame: FrameId,
        weights: StreamId,
        stages_left: bool,
    ) {
        let &Tiling { cols, loops, .. } = self.tiling(frame);
        let others = loops.iter().copied().filter(|&id| id != cols);
        let of_weights = others.clone().filter(|&id| stages_left && self.moves(weights, id));
        let of_image = others.filter(|&id| !self.moves(weights, id));
        let inner: InlineList<_> = of_weights.chain(of_image).collect();
        for &id in inner.iter() {
            self.tilings[frame.index()].loops.make_last(id);
        }
    }
}
