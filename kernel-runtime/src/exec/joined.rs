//! Calls a tile function with several short rows or taps as one long row. `plan/lower/joining.rs`
//! decides where that is possible.

use crate::simd::Simd;
use crate::tile::{Cursor, Pointer, Tile, TileFn};
use crate::types::Cpu;
use crate::types::order::{LANES, TAPS_OF_FIRST_LANE};
use crate::types::program::Step;
use crate::types::scratch::Buffer;

/// Calls a map's function with each `joined` rows of a tile as one, and then with those that are left.
///
/// # Safety
/// As for the function. Each of the step's pointers must continue from row to row, or else stay at
/// one row that has room for `joined`.
pub(super) unsafe fn map_rows(function: TileFn, pointers: &mut [Pointer], step: &Step, tile: &Tile<'_>, joined: usize) {
    let long_rows = tile.rows / joined;
    let rows_left = tile.rows % joined;
    for stream in step.streams {
        pointers[stream.index()].data.row *= joined as isize;
    }
    if long_rows != 0 {
        // SAFETY: these are the first rows of the tile.
        unsafe { function(pointers, &Tile { rows: long_rows, cols: joined * tile.cols, ..*tile }) }
    }
    if rows_left != 0 {
        step.streams.iter().for_each(|stream| pointers[stream.index()].skip(long_rows as isize, 0));
        // SAFETY: the pointers now stand at the other rows.
        unsafe { function(pointers, &Tile { rows: 1, cols: rows_left * tile.cols, ..*tile }) }
    }
}

/// Sums a run across rows. The function sums each lane of the run, and this then adds up the lanes.
///
/// # Safety
/// As for the function, which must be that of one sum in `f32`, over a whole run. Each pointer that
/// it reads must continue from tap to tap, or else stay at one number.
pub(super) unsafe fn sum_taps(
    cpu: Cpu,
    function: TileFn,
    pointers: &mut [Pointer],
    step: &Step,
    tile: &Tile<'_>,
    lanes: Buffer<'_>,
) {
    let results = step.folds()[0].result.index();
    let sums = pointers[results].data;
    let len = LANES * tile.cols;
    let lanes = lanes.items::<f32>(len);
    pointers[results].data = Cursor { chunk: sums.chunk, ..Cursor::fixed(lanes) };
    let long_row = Tile { rows: 1, cols: len, taps: &TAPS_OF_FIRST_LANE, plain_rows: (0, 0), ..*tile };
    for row in 0..tile.rows {
        // SAFETY: the long row has the taps of one row of the tile. The function writes all the lanes,
        // and the results have room for a row.
        unsafe {
            function(pointers, &long_row);
            add_lanes(cpu, core::slice::from_raw_parts_mut(lanes, len));
            sums.in_row(row).at.copy_from_nonoverlapping(lanes.cast(), tile.cols * size_of::<f32>());
        }
        step.streams.iter().for_each(|stream| pointers[stream.index()].skip(1, 0));
    }
}

dispatch!(fn add_lanes(sums: &mut [f32]) = add_lanes_with[];);

/// Adds the upper half of the lanes to the lower half, until one is left.
#[inline(always)]
fn add_lanes_with<S: Simd>(_: S, mut sums: &mut [f32]) {
    for _ in 0..LANES.ilog2() {
        let (lower, upper) = sums.split_at_mut(sums.len() / 2);
        lower.iter_mut().zip(upper).for_each(|(lower, upper)| *lower += *upper);
        sums = lower;
    }
}
