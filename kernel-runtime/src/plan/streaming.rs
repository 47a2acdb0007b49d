//! Writes a dense output that is far larger than the caches without first reading it into them.
//!
//! The tile function fills a small buffer, and streaming stores move that out a line at a time.

use super::scratch::LINE;
use crate::program::TileFn;
use crate::simd::RoutineSimd;
use crate::tile::Port;
use core::mem::MaybeUninit;

/// A smaller output may still be in a cache when it is next read.
pub(super) const WORTH_IT: usize = 48 << 20;
const BUFFER: usize = 1024;

dispatch! {
    /// Does what `tile` would for one row. Its one output must be the last port, with dense chunks.
    pub(super) unsafe fn run(tile: TileFn, ports: &mut [Port], chunks: usize) = run_with[];
}

#[inline(always)]
unsafe fn run_with<S: RoutineSimd>(s: S, tile: TileFn, ports: &mut [Port], chunks: usize) {
    let output = ports.len() - 1;
    let (mut to, chunk_bytes) = (ports[output].data.at, ports[output].data.chunk as usize);
    let mut buffer = MaybeUninit::<[u8; LINE + BUFFER]>::uninit();
    let (buffer, mut waiting) = (buffer.as_mut_ptr().cast::<u8>(), 0);
    // SAFETY: the buffer holds less than a line that is still to go, and then the new chunks. In
    // all, exactly the output's bytes are written.
    unsafe {
        for first in (0..chunks).step_by(BUFFER / chunk_bytes) {
            let count = (chunks - first).min(BUFFER / chunk_bytes);
            ports[output].data.at = buffer.add(waiting);
            tile(ports, 1, count);
            for port in &mut ports[..output] {
                port.data.at = port.data.at.wrapping_offset(port.data.chunk * count as isize);
            }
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
    s.end_streaming();
}
