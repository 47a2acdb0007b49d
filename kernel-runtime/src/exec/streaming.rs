//! Writes an output that is far larger than the caches without first reading it into them.
//!
//! The tile function fills a small buffer, and streaming stores move that out a line at a time.

use crate::simd::{CHUNK, RoutineSimd};
use crate::tile::{Pointer, Tile, TileFn};
use crate::types::Cpu;
use crate::types::scratch::LINE;
use core::mem::MaybeUninit;

/// The bytes that one call of the tile function produces. So few stay in the first-level cache.
const BUFFER: usize = 1024;

/// The arguments of [`run`], which alone makes one. Its safety contract therefore holds for them.
struct Work<'a> {
    function: TileFn,
    pointers: &'a mut [Pointer],
    tile: &'a Tile<'a>,
    output: usize,
}

/// Does what `function` would for the whole chunks of a tile, and leaves the pointers where they
/// were.
///
/// # Safety
/// As for the function, which must write only to the pointer `output`.
pub(super) unsafe fn run(
    cpu: Cpu,
    function: TileFn,
    pointers: &mut [Pointer],
    tile: &Tile<'_>,
    output: usize,
) {
    dispatch!(fn run_on(work: Work<'_>) = run_with[];);
    run_on(cpu, Work { function, pointers, tile, output });
}

#[inline(always)]
fn run_with<S: RoutineSimd>(s: S, Work { function, pointers, tile, output }: Work<'_>) {
    let destination = pointers[output].data;
    let chunks = tile.cols / CHUNK;
    let chunk_bytes = destination.chunk as usize;
    let mut buffer = MaybeUninit::<[u8; LINE + BUFFER]>::uninit();
    let buffer = buffer.as_mut_ptr().cast::<u8>();
    for row in 0..tile.rows {
        let mut to = destination.in_row(row).at;
        // The bytes at the front of the buffer that are still to go. They are less than a line.
        let mut waiting = 0;
        for first in (0..chunks).step_by(BUFFER / chunk_bytes) {
            let count = (chunks - first).min(BUFFER / chunk_bytes);
            pointers[output].data.at = buffer.wrapping_add(waiting);
            // SAFETY: the inputs have these chunks, and the buffer has room for them after
            // `waiting`.
            unsafe { function(pointers, &Tile { rows: 1, cols: count * CHUNK, ..*tile }) };
            pointers.iter_mut().for_each(|pointer| pointer.skip(0, count as isize));
            let filled = waiting + count * chunk_bytes;
            // SAFETY: the buffer has `filled` bytes, which are the next ones of the row.
            let done = unsafe { write_lines(s, buffer, to, filled) };
            to = to.wrapping_add(done);
            waiting = filled - done;
            if waiting != 0 {
                // SAFETY: both ranges lie in the buffer, and are shorter than a line.
                unsafe { s.copy_short(buffer.add(done), buffer, waiting) };
            }
        }
        // SAFETY: the bytes that wait are the last ones of the row's whole chunks.
        unsafe { s.copy_short(buffer, to, waiting) };
        pointers.iter_mut().for_each(|pointer| pointer.skip(1, -(chunks as isize)));
    }
    s.end_streaming();
    pointers.iter_mut().for_each(|pointer| pointer.skip(-(tile.rows as isize), 0));
    pointers[output].data = destination;
}

/// Copies up to the first line boundary of `to`, and then streams whole lines. It gives the bytes
/// that it has written, which leave less than a line of `bytes`.
///
/// # Safety
/// `from` must be readable and `to` writable for `bytes`, and the two apart.
#[inline(always)]
unsafe fn write_lines<S: RoutineSimd>(s: S, from: *mut u8, to: *mut u8, bytes: usize) -> usize {
    let mut done = (to.addr().wrapping_neg() % LINE).min(bytes);
    if done != 0 {
        // SAFETY: these are some of the bytes, and fewer than a line.
        unsafe { s.copy_short(from, to, done) };
    }
    while done + LINE <= bytes {
        // SAFETY: the line is within the bytes, and starts on a boundary in `to`.
        unsafe { s.stream_line(from.add(done), to.add(done)) };
        done += LINE;
    }
    done
}
