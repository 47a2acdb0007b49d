//! Runs a map's tiles by the strategy that its plan chose.

use super::streaming;
use super::table::Tables;
use crate::plan::MapStrategy;
use crate::simd::CHUNK;
use crate::tile::{Pointer, Tile, TileFn};
use crate::types::Cpu;

/// A strategy, and what it keeps from tile to tile.
pub(super) struct Shortcut {
    cpu: Cpu,
    strategy: MapStrategy,
    tables: Option<Tables>,
}

impl Shortcut {
    #[inline]
    pub(super) fn new(cpu: Cpu, strategy: MapStrategy) -> Self {
        Self { cpu, strategy, tables: None }
    }

    /// Does what `function` would. It leaves the pointers where they were.
    ///
    /// # Safety
    /// As for the function. The first tile must have each row that needs a table of its own.
    #[inline(never)]
    pub(super) unsafe fn run(
        &mut self,
        function: TileFn,
        pointers: &mut [Pointer],
        tile: &Tile<'_>,
    ) {
        let (cpu, chunks) = (self.cpu, tile.cols / CHUNK);
        // SAFETY: each takes whole chunks of the tile, and the function takes the rest.
        unsafe {
            match self.strategy {
                MapStrategy::Tile => return function(pointers, tile),
                MapStrategy::Tables { input, is_signed, output, count } => {
                    let streams = [input.index(), output.index()];
                    let first = Tile { rows: count.min(tile.rows), ..*tile };
                    let tables = self.tables.get_or_insert_with(|| {
                        Tables::new(cpu, function, pointers, &first, streams, is_signed)
                    });
                    tables.run(cpu, streams.map(|stream| pointers[stream].data), tile.rows, chunks);
                }
                MapStrategy::Streamed(output) => {
                    streaming::run(cpu, function, pointers, tile, output.index())
                }
            }
            if !tile.cols.is_multiple_of(CHUNK) {
                pointers.iter_mut().for_each(|pointer| pointer.skip(0, chunks as isize));
                function(pointers, &Tile { cols: tile.cols % CHUNK, ..*tile });
                pointers.iter_mut().for_each(|pointer| pointer.skip(0, -(chunks as isize)));
            }
        }
    }
}
