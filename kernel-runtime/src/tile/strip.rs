//! What the first loop of a split step leaves for the second.

use crate::math::Work;
use crate::simd::Simd;
use core::mem::MaybeUninit;

/// The chunks in a [`Strip`].
pub const STRIP: usize = 32;

/// Room for [`STRIP`] chunks of numbers.
pub struct Strip<S: Simd, W: Work>(MaybeUninit<[S::Chunk<W::Vector<S>>; STRIP]>);

impl<S: Simd, W: Work> Strip<S, W> {
    /// A strip that holds nothing yet.
    #[inline(always)]
    pub fn empty() -> Self {
        Self(MaybeUninit::uninit())
    }

    /// The address of a vector.
    #[inline(always)]
    pub fn at(&mut self, chunk: usize, nth: usize) -> *mut W::Vector<S> {
        self.0.as_mut_ptr().cast::<W::Vector<S>>().wrapping_add(chunk * S::VECTORS + nth)
    }
}
