//! What the first loop of a split stage leaves for the second.

use crate::math::Work;
use crate::simd::Simd;
use core::mem::MaybeUninit;

/// The chunks in a [`Strip`].
pub const STRIP: usize = 32;

/// Room for [`STRIP`] chunks of numbers. A chunk and a part must lie within it.
pub struct Strip<S: Simd, W: Work>(MaybeUninit<[S::Chunk<W::Vector<S>>; STRIP]>);

impl<S: Simd, W: Work> Strip<S, W> {
    /// A strip that holds nothing yet.
    #[inline(always)]
    pub fn empty() -> Self {
        Self(MaybeUninit::uninit())
    }

    /// Writes a vector.
    #[inline(always)]
    pub unsafe fn set(&mut self, chunk: usize, part: usize, v: W::Vector<S>) {
        // SAFETY: the caller vouches for the place.
        unsafe { self.0.as_mut_ptr().cast::<W::Vector<S>>().add(chunk * S::PARTS + part).write(v) }
    }

    /// Reads a vector that was written.
    #[inline(always)]
    pub unsafe fn get(&self, chunk: usize, part: usize) -> W::Vector<S> {
        // SAFETY: the caller vouches for the place.
        unsafe { self.0.as_ptr().cast::<W::Vector<S>>().add(chunk * S::PARTS + part).read() }
    }
}
