//! Writes an output that is far larger than the caches without first reading it into them.
//!
//! The tile function fills a small buffer, and streaming stores move that out a line at a time.

use crate::simd::{CHUNK, RoutineSimd};
use crate::tile::{Port, Tile, TileFn};
use crate::words::Cpu;
use crate::words::scratch::LINE;
use core::mem::MaybeUninit;

const BUFFER: usize = 1024;

/// A tile that its function can be run on.
struct Work<'a>(TileFn, &'a mut [Port], &'a Tile<'a>, usize);

/// Does what `function` would for the whole chunks of a tile, and leaves the ports where they were.
///
/// # Safety
/// As for the function, which must write only to the port `output`.
pub(super) unsafe fn run(
    cpu: Cpu,
    function: TileFn,
    ports: &mut [Port],
    tile: &Tile<'_>,
    output: usize,
) {
    dispatch!(fn run_on(work: Work<'_>) = run_with[];);
    run_on(cpu, Work(function, ports, tile, output));
}

#[inline(always)]
fn run_with<S: RoutineSimd>(s: S, Work(function, ports, tile, output): Work<'_>) {
    let (own, chunks) = (ports[output].data, tile.cols / CHUNK);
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
                ports[output].data.at = buffer.add(waiting);
                function(ports, &Tile { rows: 1, cols: count * CHUNK, ..*tile });
                ports.iter_mut().for_each(|port| port.skip(0, count as isize));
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
        ports.iter_mut().for_each(|port| port.skip(1, -(chunks as isize)));
    }
    s.end_streaming();
    ports.iter_mut().for_each(|port| port.skip(-(tile.rows as isize), 0));
    ports[output].data = own;
}
