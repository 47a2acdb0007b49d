//! Which positions of a stream with picks are inside.

use super::Port;
use crate::math::Work;
use crate::simd::{Real, Simd};

/// What picks add to a port.
#[derive(Clone, Copy)]
pub(crate) struct Picked {
    /// A word for each chunk, with a bit for each lane that is inside.
    pub(crate) words: *const u32,
    /// The words to the next row, tap and chunk.
    pub(crate) steps: [usize; 3],
    /// Unless it is null, the bytes to add to the address of each row.
    pub(crate) row_offsets: *const isize,
    /// The value outside.
    pub(crate) otherwise: f64,
}

impl Picked {
    pub(crate) const INSIDE: Self =
        Self { words: &u32::MAX, steps: [0; 3], row_offsets: core::ptr::null(), otherwise: 0.0 };
}

/// A place among the words of a port.
#[derive(Clone, Copy)]
pub struct Inside {
    at: *const u32,
    tap: usize,
    chunk: usize,
    otherwise: f64,
}

impl Inside {
    /// The start of a row.
    ///
    /// # Safety
    /// The port must stay as it is, and the place be used only at chunks and taps of the tile.
    #[inline(always)]
    pub unsafe fn open(port: *const Port, row: usize) -> Self {
        // SAFETY: the caller vouches for the port.
        let Picked { words, steps: [rows, tap, chunk], otherwise, .. } = unsafe { *(*port).picked };
        Self { at: words.wrapping_add(row * rows), tap, chunk, otherwise }
    }

    /// Moves on by some chunks.
    #[inline(always)]
    pub fn advance(&mut self, chunks: usize) {
        self.at = self.at.wrapping_add(chunks * self.chunk);
    }

    /// The same chunk at a tap.
    #[inline(always)]
    pub fn at_tap(&self, position: usize) -> Self {
        Self { at: self.at.wrapping_add(position * self.tap), ..*self }
    }

    /// A bit for each lane of the chunk that is inside.
    #[inline(always)]
    pub fn bits(&self) -> u32 {
        // SAFETY: whoever opened the place vouches for the chunk.
        unsafe { *self.at }
    }

    /// Whether every lane of this chunk and of the next few, `chunks` in all, is inside.
    #[inline(always)]
    pub fn are_inside(&self, chunks: usize) -> bool {
        let (mut all, mut next) = (u32::MAX, *self);
        each!(_chunk < chunks => { all &= next.bits(); next.advance(1) });
        all == u32::MAX
    }

    /// Whether every lane of the row is known to be inside at each of the first `taps`.
    #[inline(always)]
    pub fn is_row_inside<S: Simd>(&self, s: S, taps: usize) -> bool {
        let (mut all, mut tap) = (if self.chunk == 0 { u32::MAX } else { 0 }, 0);
        while tap < taps && all == u32::MAX {
            (all, tap) = (self.at_tap(tap).bits(), s.opaque(tap + 1));
        }
        all == u32::MAX
    }

    /// Those bits for a vector, as a condition.
    #[inline(always)]
    pub fn mask<S: Simd, W: Work>(s: S, bits: u32, nth: usize) -> <W::Vector<S> as Real>::Mask {
        W::constant(s, 0.0, 0.0).lanes_in(bits >> (nth * S::LANES))
    }

    /// `v` in the lanes with a bit, and the value outside in the others.
    #[inline(always)]
    pub fn or<S: Simd, W: Work>(
        &self,
        s: S,
        bits: u32,
        nth: usize,
        v: W::Vector<S>,
    ) -> W::Vector<S> {
        if S::LANES > 1 && bits == u32::MAX {
            return v;
        }
        Real::select(
            Self::mask::<S, W>(s, s.opaque(bits as usize) as u32, nth),
            v,
            W::constant(s, self.otherwise as f32, self.otherwise),
        )
    }
}
