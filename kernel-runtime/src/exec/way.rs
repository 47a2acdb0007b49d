//! Runs a map's tiles in the way that its plan chose.

use super::streaming;
use super::table::Tables;
use crate::plan::Way;
use crate::simd::CHUNK;
use crate::tile::{Port, Tile, TileFn};
use crate::words::Cpu;

/// A way, and what it keeps from tile to tile.
pub(super) struct Shortcut {
    cpu: Cpu,
    way: Way,
    tables: Option<Tables>,
}

impl Shortcut {
    #[inline]
    pub(super) fn new(cpu: Cpu, way: Way) -> Self {
        Self { cpu, way, tables: None }
    }

    /// Does what `function` would. It leaves the ports where they were.
    ///
    /// # Safety
    /// As for the function. The first tile must have each row that needs a table of its own.
    #[inline(never)]
    pub(super) unsafe fn run(&mut self, function: TileFn, ports: &mut [Port], tile: &Tile<'_>) {
        let (cpu, chunks) = (self.cpu, tile.cols / CHUNK);
        // SAFETY: each takes whole chunks of the tile, and the function takes the rest.
        unsafe {
            match self.way {
                Way::Tile => return function(ports, tile),
                Way::Tables { input, is_signed, output, count } => {
                    let streams = [input.index(), output.index()];
                    let first = Tile { rows: count.min(tile.rows), ..*tile };
                    let tables = self.tables.get_or_insert_with(|| {
                        Tables::new(cpu, function, ports, &first, streams, is_signed)
                    });
                    tables.run(cpu, streams.map(|stream| ports[stream].data), tile.rows, chunks);
                }
                Way::Streamed(output) => streaming::run(cpu, function, ports, tile, output.index()),
            }
            if !tile.cols.is_multiple_of(CHUNK) {
                ports.iter_mut().for_each(|port| port.skip(0, chunks as isize));
                function(ports, &Tile { cols: tile.cols % CHUNK, ..*tile });
                ports.iter_mut().for_each(|port| port.skip(0, -(chunks as isize)));
            }
        }
    }
}
