//! Runs a map's tiles by the strategy that its plan chose.

use super::streaming;
use super::table::Tables;
use crate::plan::MapStrategy;
use crate::simd::CHUNK;
use crate::tile::{Pointer, Tile, TileFn};
use crate::types::Cpu;

/// A strategy, and the tables that it caches from tile to tile.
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
        let cpu = self.cpu;
        let chunks = tile.cols / CHUNK;
        match self.strategy {
            // SAFETY: the caller vouches that the function may run on the tile.
            MapStrategy::Tile => return unsafe { function(pointers, tile) },
            MapStrategy::Tables { input, is_signed, output, count } => {
                let streams = [input.index(), output.index()];
                let first = Tile { rows: count.min(tile.rows), ..*tile };
                // SAFETY: `first` is some rows of the tile. The plan chooses tables only if these
                // two streams are all that move along a row.
                let tables = self.tables.get_or_insert_with(|| unsafe {
                    Tables::new(cpu, function, pointers, &first, streams, is_signed)
                });
                let cursors = streams.map(|stream| pointers[stream].data);
                // SAFETY: both cursors cover the tile, and so its whole chunks.
                unsafe { tables.run(cpu, cursors, tile.rows, chunks) };
            }
            // SAFETY: the plan streams only a map whose one output is this.
            MapStrategy::Streamed(output) => unsafe {
                streaming::run(cpu, function, pointers, tile, output.index())
            },
        }
        // Both strategies take only whole chunks, and leave the tail of each row to the function.
        if !tile.cols.is_multiple_of(CHUNK) {
            pointers.iter_mut().for_each(|pointer| pointer.skip(0, chunks as isize));
            // SAFETY: the pointers now stand at the tail, which is part of the tile.
            unsafe { function(pointers, &Tile { cols: tile.cols % CHUNK, ..*tile }) };
            pointers.iter_mut().for_each(|pointer| pointer.skip(0, -(chunks as isize)));
        }
    }
}
