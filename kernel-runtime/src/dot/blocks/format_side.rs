//! Finds the panels of a side that is in a block format, or writes them if the side is not packed.

use crate::dot::packing::Packing;
use crate::dot::{PANEL, Plane, Product, ProductTile, SideReaders};
use crate::read::LoopRange;
use crate::read::blocks::{Lines, write_panels};
use crate::types::Format;
use crate::types::format::{MAX_TERMS, Term};
use crate::types::scratch::Buffer;

/// A side in a format, over the rows or the columns of a tile.
#[derive(Clone, Copy)]
pub(super) struct FormatSide<'a> {
    pub(super) format: Format,
    readers: &'a SideReaders<'a>,
    packing: Option<Packing>,
    pub(super) lines: LoopRange,
    /// Room for one panel, if the side is not packed.
    buffer: Buffer<'a>,
}

impl<'a> FormatSide<'a> {
    #[inline]
    pub(super) fn left(product: &Product, tile: &'a ProductTile<'a>) -> Option<Self> {
        Some(Self {
            format: product.left.format?,
            readers: &tile.left,
            packing: None,
            lines: tile.rows,
            buffer: tile.scratch.region(product.buffers.left_panels),
        })
    }

    #[inline]
    pub(super) fn right(product: &Product, tile: &'a ProductTile<'a>) -> Option<Self> {
        Some(Self {
            format: product.right.format?,
            readers: &tile.right,
            packing: product.right.packing,
            lines: tile.cols,
            buffer: tile.scratch.region(product.buffers.strip),
        })
    }

    /// The lanes of the first panel that come before the tile's lines. Only packed weights have any.
    pub(super) fn lead(&self) -> usize {
        self.packing.map_or(0, |packing| self.readers.packed_position(&packing).column % PANEL)
    }

    /// The blocks of one panel over a range of `k`, where they lie in the operand.
    pub(super) fn lines(&self, panel: usize, lead: usize, k: LoopRange) -> Lines {
        let start = self.lines.start + panel * PANEL - lead;
        let len = PANEL.min(self.lines.len - panel * PANEL);
        self.readers.elements.lines(LoopRange { start, len, ..self.lines }, k)
    }

    /// Writes blocks to the side's buffer as a panel, which lasts until the next is written.
    pub(super) fn stage(&self, lines: &Lines) -> *const u8 {
        write_panels(self.readers.elements.cpu, lines, self.buffer);
        self.buffer.at(0, 0)
    }

    /// The tile's panels from the start of `k`, if the side is packed.
    pub(super) fn packed(&self, k: LoopRange) -> Option<Plane> {
        let packing = self.packing?;
        let first_block = k.start / self.format.block_len();
        let first_panel = self.readers.packed_position(&packing).column / PANEL;
        Some(packing.elements(self.readers.packed).from(first_block, first_panel))
    }

    /// The blocks of one panel over a range of `k`: in the packed weights, or else staged.
    pub(super) fn panel(&self, panel: usize, lead: usize, k: LoopRange) -> *const u8 {
        match self.packed(k) {
            Some(plane) => plane.from(0, panel).at,
            None => self.stage(&self.lines(panel, lead, k)),
        }
    }

    /// Writes the terms of one element, for each lane of a panel.
    ///
    /// # Safety
    /// `blocks` must be what [`panel`](Self::panel) last returned, for a range that has more than
    /// `element` positions.
    pub(super) unsafe fn split(
        &self,
        blocks: *const u8,
        element: usize,
        terms: &mut [Term; MAX_TERMS],
    ) {
        let block_len = self.format.block_len();
        let split = self.format.0.routines.split[self.readers.elements.cpu.slot()];
        // SAFETY: the caller vouches for the element's block, and the reader's CPU for the routine.
        unsafe {
            let block = blocks.add(element / block_len * self.format.panel_bytes());
            split(block, element % block_len, terms);
        }
    }
}
