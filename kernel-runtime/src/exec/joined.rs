//! Calls a tile function with several short rows or taps as one long row. `plan/lower/joining.rs`
//! decides where that is possible.

use crate::simd::{CHUNK, Simd};
use crate::tile::{Cursor, Picked, Pointer, Tile, TileFn};
use crate::types::order::{LANES, TAPS_OF_FIRST_LANE};
use crate::types::program::Step;
use crate::types::scratch::Buffer;
use crate::types::{Backend, Cpu};
use arrayvec::ArrayVec;

/// The joined taps that a cheap sum takes at a time. Each pass stores and loads the sums, which counts most on a Zen 3.
/// But each tap is a stream of its own, and a Zen 5 prefetches two nearly twice as fast as all eight.
/// Four is the compromise.
const TAPS_PER_PASS: usize = 4;

/// The most operands with looked-up rows that a map overruns: the corners of a bilinear filter.
const MOST_LOOKED_UP: usize = 4;

/// Calls a map's function with each `joined` rows of a tile as one, and then with those that are left.
///
/// # Safety
/// As for the function. Each of the step's pointers must continue from row to row, or else stay at
/// one row that has room for `joined`.
pub(super) unsafe fn map_rows(
    function: TileFn,
    pointers: &mut [Pointer],
    step: &Step,
    tile: &Tile<'_>,
    joined: usize,
) {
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

/// Calls a map's function with a whole chunk in the place of each short row, as long as that lies in
/// the tile. Each row puts right what those before it have written to it.
///
/// # Safety
/// As for the function. Each of the step's pointers must continue from row to row, or have one number for
/// each, or else have rows that are looked up, with no masks and no gaps between them.
pub(super) unsafe fn overrun_rows(
    function: TileFn,
    pointers: &mut [Pointer],
    step: &Step,
    tile: &Tile<'_>,
) {
    let mut overrun_rows = tile.rows.saturating_sub((CHUNK.div_ceil(tile.cols) - 1).max(1));
    let mut looked_up = ArrayVec::<_, MOST_LOOKED_UP>::new();
    for stream in step.streams {
        let Pointer { data, picked, .. } = &pointers[stream.index()];
        // SAFETY: a pointer that is in use always has its picks.
        let picked = unsafe { **picked };
        if !picked.row_offsets.is_null() {
            // SAFETY: the picks have an offset for each row of the tile.
            let offsets = unsafe { core::slice::from_raw_parts(picked.row_offsets, tile.rows) };
            let has_room = looked_up.try_push((stream, picked)).is_ok();
            let rows = if has_room { rows_before_last(data, offsets, tile.cols) } else { 0 };
            overrun_rows = overrun_rows.min(rows);
        }
    }
    if overrun_rows != 0 {
        // SAFETY: the chunk of each of these rows ends before the tile's last row does.
        unsafe { function(pointers, &Tile { rows: overrun_rows, cols: CHUNK, ..*tile }) }
    }
    step.streams.iter().for_each(|stream| pointers[stream.index()].skip(overrun_rows as isize, 0));
    for (stream, picked) in &mut looked_up {
        picked.row_offsets = picked.row_offsets.wrapping_add(overrun_rows);
        pointers[stream.index()].picked = picked;
    }
    // SAFETY: the pointers now stand at the other rows.
    unsafe { function(pointers, &Tile { rows: tile.rows - overrun_rows, ..*tile }) }
    looked_up.iter().for_each(|(stream, _)| pointers[stream.index()].picked = &Picked::INSIDE);
}

/// How many of the first rows that are looked up have a whole chunk that ends no later than the last row.
fn rows_before_last(data: &Cursor, offsets: &[isize], cols: usize) -> usize {
    let start_of = |row: usize| offsets[row] + data.row * row as isize;
    let spill = data.chunk / CHUNK as isize * (CHUNK - cols) as isize;
    let last_start = start_of(offsets.len() - 1) - spill;
    (0..offsets.len()).take_while(|&row| start_of(row) <= last_start).count()
}

/// Sums a run across rows. The function sums each lane of the run, and this then adds up the lanes.
///
/// # Safety
/// As for the function, which must be that of one sum in `f32`, over a tap or more for each lane.
/// Each pointer that it reads must continue from tap to tap, or else stay at one number.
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
    let lanes = lanes.items::<f32>(len + CHUNK);
    pointers[results].data = Cursor { chunk: sums.chunk, ..Cursor::fixed(lanes) };
    // In a short run, the first lanes have one tap more than the others.
    let fewest_taps = tile.taps.len() / LANES;
    let longer_cols = tile.taps.len() % LANES * tile.cols;
    let can_resume = step.can_resume && cpu.backend() != Backend::Scalar;
    let taps_per_pass = if can_resume { TAPS_PER_PASS } else { TAPS_OF_FIRST_LANE.len() };
    let passes = |cols: usize, taps: usize| {
        let passes = TAPS_OF_FIRST_LANE[..taps].chunks(taps_per_pass).enumerate();
        passes.filter(move |_| cols != 0).map(move |(pass, taps)| Tile {
            taps,
            resumes: pass != 0,
            ..Tile::of_map(1, cols, tile.numbers)
        })
    };
    let skip_cols = |pointers: &mut [Pointer], cols: isize| {
        for stream in step.streams.iter().map(|stream| stream.index()).chain([results]) {
            let data = &mut pointers[stream].data;
            data.at = data.at.wrapping_offset(data.chunk / CHUNK as isize * cols);
        }
    };
    for row in 0..tile.rows {
        // SAFETY: the two parts have the taps of one row of the tile. The function writes all the
        // lanes and less than a chunk more, and the results have room for a row.
        unsafe {
            let most_taps = tile.taps.len().div_ceil(LANES);
            passes(longer_cols, most_taps).for_each(|pass| function(pointers, &pass));
            skip_cols(pointers, longer_cols as isize);
            passes(len - longer_cols, fewest_taps).for_each(|pass| function(pointers, &pass));
            skip_cols(pointers, -(longer_cols as isize));
            add_lanes(cpu, core::slice::from_raw_parts_mut(lanes, len));
            sums.in_row(row)
                .at
                .copy_from_nonoverlapping(lanes.cast(), tile.cols * size_of::<f32>());
        }
        step.streams.iter().for_each(|stream| pointers[stream.index()].skip(1, 0));
    }
}

dispatch!(fn add_lanes(sums: &mut [f32]) = add_lanes_with[];);

/// Adds the upper half of the lanes to the lower half, until one is left. Each pass does that twice.
#[inline(always)]
fn add_lanes_with<S: Simd>(_: S, mut sums: &mut [f32]) {
    const { assert!(LANES.ilog2() % 2 == 1, "one halving must be left after the passes") };
    for _ in 0..LANES.ilog2() / 2 {
        let quarter = sums.len() / 4;
        let (first, rest) = sums.split_at_mut(quarter);
        let [second, third, fourth] = [0, 1, 2].map(|i| &rest[i * quarter..][..quarter]);
        for i in 0..quarter {
            first[i] = (first[i] + third[i]) + (second[i] + fourth[i]);
        }
        sums = first;
    }
    let (lower, upper) = sums.split_at_mut(sums.len() / 2);
    lower.iter_mut().zip(upper).for_each(|(lower, upper)| *lower += *upper);
}
