//! The loops of a lanewise product whose blocks are wholly inside the operand or wholly outside it.
//!
//! The accumulators are the same block of neighbouring rows, and usually share their weights. They find their inputs by
//! [indirection](super::indirection).

use super::indirection::{SET_ROWS, Sets};
use super::sweep::{Blocks, Chunks, Each, Places, Sweep, add_product, column_stride, load_input};
use super::{MOST_CACHED_TAPS, Sliding, is_integer};
use crate::simd::{self, RoutineSimd, Width};
use core::ops::Range;

/// Blocks of the [usual lanes](block_lanes), or of [half as many](narrow_lanes).
enum Whole<const ARE_NARROW: bool> {}

impl<S: RoutineSimd, const ARE_NARROW: bool> Blocks<S> for Whole<ARE_NARROW> {
    const ACCUMULATORS: usize = SET_ROWS;
    const VECTORS: usize =
        if ARE_NARROW { narrow_lanes::<S>() } else { block_lanes::<S>() } / S::LANES;
    const ARE_WHOLE: bool = true;
}

/// The columns in a block.
///
/// Four accumulators of two vectors keep both multipliers of a core busy, and leave half of 16
/// registers to the weights of three taps and an input. NEON has room for twice that.
const fn block_lanes<S: RoutineSimd>() -> usize {
    if S::LANES == 4 && S::REGISTERS == 32 { 4 * S::LANES } else { 2 * S::LANES }
}

/// The columns in a narrow block, which ends a row of 24, 40 or 80 channels with little waste.
pub(crate) const fn narrow_lanes<S: RoutineSimd>() -> usize {
    block_lanes::<S>() / 2
}

/// Whether the registers hold the weights of so many taps, beside the accumulators and an input.
const fn has_room_for<S: RoutineSimd, B: Blocks<S>>(taps: usize) -> bool {
    (SET_ROWS + taps + 1) * B::VECTORS <= S::REGISTERS
}

/// A tap, and where a set's inputs for it start in the table.
#[derive(Clone, Copy)]
struct Tap {
    index: usize,
    inputs: *const *const u8,
}

/// One block of a set of rows.
#[derive(Clone, Copy)]
struct Block {
    weights: *const u8,
    /// The bytes from each address in the table to the block.
    offset: isize,
}

/// A kind of window. Each is compiled apart.
trait Window {
    /// Adds all the taps to a block of some rows.
    ///
    /// # Safety
    /// The sweep must be valid, be of this kind and have the block, whose inputs the table must list.
    unsafe fn add_all<S: RoutineSimd, D: Width, B: Blocks<S>>(
        s: S,
        sweep: &Sweep<'_>,
        block: Block,
        rows_and_table: (&Each<usize>, *const *const u8),
        sums: &mut Chunks<S>,
    );
}

/// Rows that share their weights, and slide by `STRIDE`. Unless `SQUARE` is 0, they have so many runs of so many taps.
enum Sharing<const SQUARE: usize, const STRIDE: usize> {}

impl<const SQUARE: usize, const STRIDE: usize> Window for Sharing<SQUARE, STRIDE> {
    #[inline(always)]
    unsafe fn add_all<S: RoutineSimd, D: Width, B: Blocks<S>>(
        s: S,
        sweep: &Sweep<'_>,
        block: Block,
        (_, table): (&Each<usize>, *const *const u8),
        sums: &mut Chunks<S>,
    ) {
        if const { SQUARE == 0 } {
            // SAFETY: the contract is the same.
            return unsafe { sweep.add_runs::<S, D, B, STRIDE>(s, block, table, sums) };
        }
        let inputs_of_run = Sliding { run: SQUARE as u8, stride: STRIDE as u8 }.inputs_of_run();
        // With a load of its own for each line, a CPU's stride prefetcher follows them all.
        each!(line < SQUARE => {
            let first = Tap { index: s.opaque(line * SQUARE), inputs: table.wrapping_add(line * inputs_of_run) };
            // SAFETY: these taps are one run.
            unsafe { sweep.add_taps::<S, D, B, SQUARE, STRIDE>(s, block, first, sums) };
        });
    }
}

/// Rows that do not slide, and have weights of their own.
enum RowWeights {}

impl Window for RowWeights {
    #[inline(always)]
    unsafe fn add_all<S: RoutineSimd, D: Width, B: Blocks<S>>(
        s: S,
        sweep: &Sweep<'_>,
        block: Block,
        (rows, table): (&Each<usize>, *const *const u8),
        sums: &mut Chunks<S>,
    ) {
        let mut weights = [block.weights; SET_ROWS];
        each!(i < SET_ROWS => weights[i] = sweep.weights.in_row(rows[i]).at);
        let mut tap = 0;
        while tap < sweep.taps {
            // SAFETY: the sweep has the tap, for which each row has one weight and one input in the table.
            each!(i < SET_ROWS => unsafe {
                let weight = weights[i].offset(sweep.offset_of_weights::<D>(tap)).cast::<i32>().read_unaligned();
                let at = (*table.add(tap * SET_ROWS + i)).wrapping_offset(block.offset);
                each!(nth < B::VECTORS => {
                    sums[i][nth] = add_product::<S, D>(s, sums[i][nth], load_input::<S, D>(s, at, nth), s.i32(weight));
                });
            });
            tap = s.opaque(tap + 1);
        }
    }
}

impl Sweep<'_> {
    /// Cuts some columns into those of the usual blocks, and those of a narrow one.
    #[inline(always)]
    fn by_width<S: RoutineSimd>(&self, columns: Range<usize>) -> [Range<usize>; 2] {
        let last_lanes = self.cols % block_lanes::<S>();
        let ends_narrow = last_lanes <= narrow_lanes::<S>() || last_lanes == self.cols;
        let wide_end = columns.end.min(self.cols - if ends_narrow { last_lanes } else { 0 });
        [columns.start..wide_end, wide_end..columns.end]
    }

    /// Computes some columns of some sets of rows.
    ///
    /// # Safety
    /// The sweep must be valid, with `D` on the left, and [need no masks](super::Lanewise::needs_lane_masks)
    /// for single lanes. The sets must have been listed for the columns, which must start on a chunk.
    #[inline(always)]
    pub(super) unsafe fn run_whole<S: RoutineSimd, D: Width>(
        &self,
        s: S,
        sets: &Sets,
        columns: Range<usize>,
    ) {
        // Each kind of loop is a function of its own. In one function, the optimizer would spill the accumulators.
        macro_rules! run {
            (narrow: $narrow:literal, square: $square:literal, stride: $stride:literal, $columns:expr) => {{
                let columns = $columns;
                s.out_of_line(
                    #[inline(always)]
                    // SAFETY: the caller vouches for the columns, and the window has this shape.
                    move || unsafe {
                        self.sum_blocks::<S, D, Whole<$narrow>, Sharing<$square, $stride>>(
                            s, sets, columns,
                        )
                    },
                )
            }};
        }
        let [wide, narrow] = self.by_width::<S>(columns);
        if const { !is_integer::<D>() } && self.has_row_weights::<D>() {
            return s.out_of_line(
                #[inline(always)]
                // SAFETY: the caller vouches for the columns, and such rows do not slide.
                move || unsafe {
                    self.sum_blocks::<S, f32, Whole<false>, RowWeights>(s, sets, wide);
                    self.sum_blocks::<S, f32, Whole<true>, RowWeights>(s, sets, narrow);
                },
            );
        }
        let Sliding { run, stride } = self.sliding.unwrap_or(Sliding::APART);
        match (self.taps, run, stride) {
            _ if wide.is_empty() => {}
            (9, 3, 1) => run!(narrow: false, square: 3, stride: 1, wide),
            (9, 3, _) => run!(narrow: false, square: 3, stride: 2, wide),
            (_, _, 1) => run!(narrow: false, square: 0, stride: 1, wide),
            _ => run!(narrow: false, square: 0, stride: 2, wide),
        }
        match stride {
            _ if narrow.is_empty() => {}
            1 => run!(narrow: true, square: 0, stride: 1, narrow),
            _ => run!(narrow: true, square: 0, stride: 2, narrow),
        }
    }

    /// Computes the blocks that cover some columns of some sets of rows. The last block of a row moves back to end
    /// with it.
    ///
    /// # Safety
    /// As for [`run_whole`](Self::run_whole). A row must have a whole block, and the window must be of the kind `W`.
    #[inline(always)]
    unsafe fn sum_blocks<S: RoutineSimd, D: Width, B: Blocks<S>, W: Window>(
        &self,
        s: S,
        &Sets { mut rows, count, table }: &Sets,
        columns: Range<usize>,
    ) {
        // No store can change a copy, so nothing in it is read twice.
        let sweep = *self;
        let lanes = B::VECTORS * S::LANES;
        let mut set = 0;
        while set < count {
            let to_set = sweep.left.row * (set * SET_ROWS) as isize;
            let mut next_col = columns.start;
            while next_col < columns.end {
                let col = next_col.min(sweep.cols - lanes);
                let weights = sweep.weights_at(col);
                let block =
                    Block { weights, offset: to_set + column_stride(&sweep.left) * col as isize };
                let places =
                    Places { rows: &rows, cols: &[col; SET_ROWS], weights: &[weights; SET_ROWS] };
                let mut sums = [s.chunk(s.i32(0)); SET_ROWS];
                // SAFETY: the block lies in the sweep, and the table lists its inputs.
                unsafe {
                    sweep.start_sums::<S, D, B>(s, places, &mut sums);
                    W::add_all::<S, D, B>(s, &sweep, block, (&rows, table), &mut sums);
                    sweep.store_sums::<S, D, B>(s, places, sums);
                }
                next_col = s.opaque(next_col + lanes);
            }
            each!(i < SET_ROWS => rows[i] += SET_ROWS);
            set = s.opaque(set + 1);
        }
    }

    /// Adds all the taps of a window of any size to a block.
    ///
    /// # Safety
    /// The sweep must be valid, slide by `STRIDE` and have the block, whose inputs the table must list.
    #[inline(always)]
    unsafe fn add_runs<S: RoutineSimd, D: Width, B: Blocks<S>, const STRIDE: usize>(
        &self,
        s: S,
        block: Block,
        table: *const *const u8,
        sums: &mut Chunks<S>,
    ) {
        let run = usize::from(self.sliding.unwrap_or(Sliding::APART).run);
        let mut tap = Tap { index: 0, inputs: table };
        // Adds so many taps together.
        macro_rules! add {
            ($taps:literal) => {{
                // SAFETY: the loops below leave so many taps in the run.
                unsafe { self.add_taps::<S, D, B, $taps, STRIDE>(s, block, tap, sums) };
                tap = Tap {
                    index: s.opaque(tap.index + $taps),
                    inputs: tap.inputs.wrapping_add($taps),
                };
            }};
        }
        loop {
            let run_end = tap.index + run;
            if self.taps > MOST_CACHED_TAPS && run > 1 {
                // One load takes all the lines of a large window in turn, which no prefetcher follows. The next set
                // will first read the pixels that lie as far beyond this line's last tap.
                let ahead = block.offset + self.left.row * SET_ROWS as isize;
                // SAFETY: each row has an input for the last tap of the run.
                each!(i < SET_ROWS => s.prefetch(unsafe { *tap.inputs.add(STRIDE * i + run - 1) }.wrapping_offset(ahead)));
            }
            match run {
                5 if const { has_room_for::<S, B>(5) } => add!(5),
                7 if const { has_room_for::<S, B>(7) && STRIDE == 1 } => add!(7),
                1 => add!(1),
                _ => {
                    while matches!(run_end - tap.index, 3 | 5..) {
                        add!(3);
                    }
                    while tap.index < run_end {
                        add!(2);
                    }
                }
            }
            if tap.index == self.taps {
                return;
            }
            // Only the later rows had these inputs.
            tap.inputs = tap.inputs.wrapping_add(STRIDE * (SET_ROWS - 1));
        }
    }

    /// Adds `TAPS` taps to a block.
    ///
    /// Each input is loaded once for all the rows that read it. Each row still takes its taps in order.
    ///
    /// # Safety
    /// As for [`add_runs`](Self::add_runs). The taps must be of one run.
    #[inline(always)]
    unsafe fn add_taps<
        S: RoutineSimd,
        D: Width,
        B: Blocks<S>,
        const TAPS: usize,
        const STRIDE: usize,
    >(
        &self,
        s: S,
        block: Block,
        first: Tap,
        sums: &mut Chunks<S>,
    ) {
        let mut weights = [s.chunk(s.i32(0)); TAPS];
        // SAFETY: the caller vouches for the taps, whose weights are whole blocks.
        each!(t < TAPS => unsafe {
            let at = block.weights.offset(self.offset_of_weights::<D>(first.index + t));
            each!(nth < B::VECTORS => weights[t][nth] = simd::load(s, at, nth));
        });
        // The optimizer would not unroll so long a loop, and is slow to drop what a constant rules out. So the
        // inputs and the rows are spelled out, and the conditions on them are settled before it runs.
        macro_rules! inputs {
            ($($input:literal)*) => {$(if const { is_read($input, STRIDE, TAPS) } {
                // SAFETY: the table lists each input that a row reads.
                let at = unsafe { *first.inputs.add($input) }.wrapping_offset(block.offset);
                each!(nth < B::VECTORS => {
                    // SAFETY: this is a whole block of the operand, or of the padding.
                    let input = unsafe { load_input::<S, D>(s, at, nth) };
                    readers!($input, input, nth, [0 1 2 3]);
                });
            })*};
        }
        macro_rules! readers {
            ($input:literal, $vector:ident, $nth:ident, [$($row:literal)*]) => {$(
                if const { tap_at($input, STRIDE, $row) < TAPS } {
                    let weight = weights[const { tap_at($input, STRIDE, $row) }][$nth];
                    let sum = add_product::<S, D>(s, sums[$row][$nth], $vector, weight);
                    // In any other order, the inputs and the weights would not fit the registers.
                    sums[$row][$nth] = s.ints_in_turn(sum);
                }
            )*};
        }
        inputs!(0 1 2 3 4 5 6 7 8 9 10);
    }
}

/// The tap at which a row reads an input of a sliding window. It is very large if the row starts after the input.
const fn tap_at(input: usize, stride: usize, row: usize) -> usize {
    input.wrapping_sub(stride * row)
}

/// Whether some row of a set reads an input, among so many taps. The last row that starts no later is enough to ask.
const fn is_read(input: usize, stride: usize, taps: usize) -> bool {
    let row = if input / stride < SET_ROWS { input / stride } else { SET_ROWS - 1 };
    tap_at(input, stride, row) < taps
}
