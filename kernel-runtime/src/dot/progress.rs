//! Where a k block stands in the sums of its tile: whether it starts or ends a lap or a group.

use super::microkernel::DENSE_GRAIN;
use super::{LAP, PANEL, Product, ProductTile, WORD_BYTES};
use crate::types::scratch::Buffer;

/// The results of a tile, widened to whole panels, and what a k block must do with them.
pub(super) struct Progress {
    pub(super) rows: usize,
    pub(super) panels: usize,
    /// The columns of the panels, without any padding at their end.
    pub(super) columns: usize,
    /// The most columns that microkernels write: all those of the panels, or else half a panel fewer.
    pub(super) written_columns: usize,
    /// See [`Job::lone_half`](super::microkernel::Job::lone_half).
    pub(super) lone_half: Option<usize>,
    /// See [`Job::ends_in_half`](super::microkernel::Job::ends_in_half).
    pub(super) ends_in_half: bool,
    /// The elements from the first result to past the last.
    pub(super) extent: usize,
    /// The start of the first panel. The buffer has `extent` elements from here, and the spare rows.
    pub(super) results: *mut f32,
    pub(super) opens_lap: bool,
    closes_lap: bool,
    pub(super) closes_group: bool,
    /// The index of the lap, if a group has several.
    pub(super) lap: Option<usize>,
}

impl Progress {
    #[inline]
    pub(super) fn of(product: &Product, tile: &ProductTile<'_>) -> Self {
        // A tile may start inside a panel of packed weights. The lanes before it are computed too.
        let lead = tile.packed_start.column % PANEL;
        let rows = tile.rows.len;
        let columns = lead + tile.cols.len;
        let panels = columns.div_ceil(PANEL);
        // A later k block reads the results in whole vectors, so an earlier one may not write a part of one.
        let is_written_once = tile.k.len == product.k_len && product.group() == product.k_len;
        let may_end_early = is_written_once || tile.epilogue.is_some();
        let written_columns =
            columns.next_multiple_of(if may_end_early { DENSE_GRAIN } else { PANEL });
        let extent = (rows - 1) * product.pitch + panels * PANEL;
        let results = tile.results.skip(WORD_BYTES * (tile.first_result - lead));

        let group = product.group().max(1);
        let in_group = tile.k.start % group;
        let end = tile.k.start + tile.k.len;
        let closes_group = end.is_multiple_of(group) || end == tile.summed.start + tile.summed.len;
        Self {
            rows,
            panels,
            columns,
            written_columns,
            lone_half: Some(lead / DENSE_GRAIN * DENSE_GRAIN)
                .filter(|first| columns.min(PANEL) <= first + DENSE_GRAIN && product.k_len <= LAP),
            ends_in_half: columns + DENSE_GRAIN <= panels * PANEL,
            extent,
            results: results.items(extent + product.spare_rows() * product.pitch),
            opens_lap: in_group.is_multiple_of(LAP) || tile.k.start == tile.summed.start,
            closes_lap: closes_group || (in_group + tile.k.len).is_multiple_of(LAP),
            closes_group,
            lap: (group > LAP).then_some(in_group / LAP - tile.summed.start / LAP),
        }
    }

    /// If the k block ends one of several laps, adds the lap's `sums` to the totals. If it ends their
    /// group too, calls `finish` with the row, the column and the total of each result.
    ///
    /// # Safety
    /// `sums` must be laid out as the results are, and a microkernel must have written them.
    pub(super) unsafe fn end_lap<T: Copy + Into<f64>>(
        &self,
        product: &Product,
        scratch: Buffer<'_>,
        sums: *const T,
        finish: impl Fn(usize, usize, f64),
    ) {
        let Some(lap) = self.lap.filter(|_| self.closes_lap) else { return };
        let totals = scratch.region(product.buffers.totals).items::<f64>(self.extent);
        for row in 0..self.rows {
            for col in 0..self.columns {
                let i = row * product.pitch + col;
                // SAFETY: the caller vouches for the sum. The totals have `extent` elements, which
                // the first lap writes.
                let total = unsafe {
                    let sum = sums.add(i).read().into();
                    let total = if lap == 0 { sum } else { totals.add(i).read() + sum };
                    totals.add(i).write(total);
                    total
                };
                if self.closes_group {
                    finish(row, col, total);
                }
            }
        }
    }
}
