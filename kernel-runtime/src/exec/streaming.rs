//! Writes an output that is far larger than the caches without first reading it into them.
//!
//! The tile function fills a small buffer, and streaming stores move that out a line at a time.

use crate::simd::{CHUNK, RoutineSimd};
use crate::tile::{Pointer, Tile, TileFn};
use crate::types::Cpu;
use crate::types::scratch::LINE;
use core::mem::MaybeUninit;

const BUFFER: usize = 1024;

/// A tile that its function can be run on.
struct Work<'a>(TileFn, &'a mut [Pointer], &'a Tile<'a>, usize);

/// Does what `function` would for the whole chunks of a tile, and leaves the pointers where they were.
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
    run_on(cpu, Work(function, pointers, tile, output));
}

#[inline(always)]
fn run_with<S: RoutineSimd>(s: S, Work(function, pointers, tile, output): Work<'_>) {
    let (own, chunks) = (pointers[output].data, tile.cols / CHUNK);
    let (chunk_bytes, mut buffer) =
        (own.chunk as usize, MaybeUninit::<[u8; LINE + BUFFER]>::uninit());
    let buffer = buffer.as_mut_ptr().cast::<u8>();
    for row in 0..tile.rows {
        let (mut to, mut waiting) = (own.in_row(row).at, 0);
        // SAFETY: the buffer holds less than a line that is still to go, and then the new chunks. In
        // all, exactly the bytes of the row's whole chunks are written.
        unsafe {
            for first in (0..chunks).step_by(BUFFER / chunk_bytes) {
                let count = (chunks - first).min(BUFFER / chunk_bytes);
                pointers[output].data.at = buffer.add(waiting);
                function(pointers, &Tile { rows: 1, cols: count * CHUNK, ..*tile });
                pointers.iter_mut().for_each(|pointer| pointer.skip(0, count as isize));
                let filled = waiting + count * chunk_bytes;
                let mut done = (to.addr().wrapping_neg() % LINE).min(filled);
                if done != 0 {
                    s.copy_short(buffer, to, done);
                }
                while done + LINE <= filled {
                    s.stream_line(buffer.add(done), to.add(done));
                    done += LINE;
                }
                (to, waiting) = (to.add(done), filled - done);
                if waiting != 0 {
                    s.copy_short(buffer.add(done), buffer, waiting);
                }
            }
            s.copy_short(buffer, to, waiting);
        }
        pointers.iter_mut().for_each(|pointer| pointer.skip(1, -(chunks as isize)));
    }
    s.end_streaming();
    pointers.iter_mut().for_each(|pointer| pointer.skip(-(tile.rows as isize), 0));
    pointers[output].data = own;
}
