//! Chooses the largest tile whose buffers fit the scratch. No result depends on the choice.

use super::factor::Product;
use super::panel::PANEL;
use super::{float, integer};
use crate::plan::Call;
use crate::plan::nest::Nest;
use crate::plan::scratch::{LINE, MAX_SCRATCH};
use crate::plan::stager::Stager;

/// The most rows in a tile. It and its halves are multiples of the microkernels' rows.
pub(super) const MAX_ROWS: usize = 96;
/// The most columns in a tile, and the most elements in a piece of the epilogue.
const MAX_COLS: usize = 1024;
/// The most results in a tile of more than one panel.
const MAX_RESULTS: usize = 12 << 10;

pub(super) struct Tiling {
    pub(super) rows: usize,
    /// Whole panels.
    pub(super) cols: usize,
    /// The elements from one row of results to the next.
    pub(super) pitch: usize,
    /// The elements that a buffer of the stager holds: at least a row of the tile.
    pub(super) staged: usize,
    /// The bytes that the products take turns to use.
    pub(super) workspace: usize,
    /// All the scratch.
    pub(super) bytes: usize,
}

impl Tiling {
    /// `epilogue` is `nest` without the walks of the products.
    pub(super) fn new(
        call: &Call<'_>,
        products: &[Product<'_>],
        nest: &Nest,
        epilogue: &Nest,
    ) -> Self {
        // A tile that starts inside a packed panel reaches into one panel more.
        let starts_inside = products.iter().any(|Product { weights, .. }| {
            let walk = &nest.walks[weights.walks.start];
            let mut starts = walk.strides[..nest.inner].iter().chain([&walk.offset]);
            weights.matrix.packed.is_some() && starts.any(|start| start % PANEL as isize != 0)
        });
        let mut rows = nest.lens[nest.inner - 1].min(MAX_ROWS);
        let mut panels =
            nest.lens[nest.inner].min(MAX_COLS).min(MAX_RESULTS / rows).div_ceil(PANEL);
        loop {
            let cols = panels * PANEL;
            let pitch = if starts_inside { cols + PANEL } else { cols };
            let staged = (rows * cols).min(MAX_COLS / 2).max(cols);
            let mut tiling = Self { rows, cols, pitch, staged, workspace: 0, bytes: 0 };
            let needs = products.iter().map(|product| tiling.workspace_for(product));
            tiling.workspace = needs.max().unwrap_or(0);
            tiling.bytes = products.len() * tiling.result_bytes()
                + tiling.workspace
                + Stager::bytes_for(call, epilogue, staged);
            if tiling.bytes <= MAX_SCRATCH || (rows, panels) == (1, 1) {
                return tiling;
            } else if panels > 2 || rows == 1 {
                panels = panels.div_ceil(2);
            } else {
                rows = if rows > MAX_ROWS / 2 { MAX_ROWS / 2 } else { rows / 2 };
            }
        }
    }

    /// The bytes for the results of one `dot`.
    pub(super) fn result_bytes(&self) -> usize {
        4 * self.rows * self.pitch
    }

    fn workspace_for(&self, product: &Product<'_>) -> usize {
        let (values, weights) = (&product.values.matrix, &product.weights.matrix);
        Arena::measure(|arena| match product.is_integer() {
            true => _ = integer::Workspace::new(values, weights, self, arena),
            false => _ = float::Workspace::new(values, weights, self, arena),
        })
    }
}

/// Hands out addresses. The same requests first measure a workspace, and then lay it out.
pub(super) struct Arena {
    base: *mut u8,
    used: usize,
}

impl Arena {
    pub(super) fn at(base: *mut u8) -> Self {
        Self { base, used: 0 }
    }

    /// The bytes that `requests` takes.
    pub(super) fn measure(requests: impl FnOnce(&mut Self)) -> usize {
        let mut arena = Self::at(core::ptr::null_mut());
        requests(&mut arena);
        arena.used
    }

    pub(super) fn take<T>(&mut self, len: usize) -> *mut T {
        let taken = self.base.wrapping_add(self.used);
        self.used += (len * size_of::<T>()).next_multiple_of(LINE);
        taken.cast()
    }

    /// Room for [`Matrix::planes`](super::factor::Matrix::planes).
    pub(super) fn take_planes(&mut self, rows: [usize; 2], pitch: usize) -> (*mut f32, *mut i32) {
        (self.take(rows[0] * pitch), self.take(rows[1] * pitch))
    }
}
