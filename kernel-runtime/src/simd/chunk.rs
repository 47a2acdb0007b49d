//! Addresses that prove what lies behind them, so that loads and stores are safe.
//!
//! None needs any alignment. Each is made where its chunk is used, and dropped there.

use super::CHUNK;
use crate::types::Element;
use core::marker::PhantomData;

/// How the bits of an element are read as an integer.
pub trait Width: Element {
    /// The width of an element.
    const BITS: u32 = Self::DTYPE.bits() as u32;
    /// Whether it is a signed integer.
    const SIGNED: bool = matches!(Self::DTYPE.int_range(), Some((..0, _)));
    /// The bytes in a chunk.
    const CHUNK_BYTES: usize = Self::DTYPE.bytes_for(CHUNK);
}

impl<D: Element> Width for D {}

/// A chunk that can be read.
#[derive(Clone, Copy)]
pub struct In<D>(pub(super) *const u8, PhantomData<D>);

/// A chunk that can be written.
#[derive(Clone, Copy)]
pub struct Out<D>(pub(super) *mut u8, PhantomData<D>);

/// Some elements of a chunk, such as those before the end of a row, and room for a whole chunk elsewhere.
#[derive(Clone, Copy)]
pub struct Tail<D> {
    pub(super) at: *mut u8,
    /// A bit for each of them. Those that are stored are the first.
    pub(super) present: u32,
    pub(super) spare: *mut u8,
    dtype: PhantomData<D>,
}

impl<D: Width> In<D> {
    /// # Safety
    /// A chunk at `at` must be initialized and readable while the result is in use. If that stays with
    /// the caller, only the vectors that it reads need be.
    #[inline(always)]
    pub(crate) unsafe fn new(at: *const u8) -> Self {
        Self(at, PhantomData)
    }

    /// Reads vector number `nth`. `V` must be an array of `D` in all but name.
    #[inline(always)]
    pub(crate) fn vector<V: Copy>(self, nth: usize) -> V {
        // SAFETY: the vector lies in the chunk, and any bits are a valid one.
        unsafe { self.0.add(nth * size_of::<V>() % D::CHUNK_BYTES).cast::<V>().read_unaligned() }
    }
}

impl<D: Width> Out<D> {
    /// # Safety
    /// A chunk at `at` must be writable while the result is in use.
    #[inline(always)]
    pub(crate) unsafe fn new(at: *mut u8) -> Self {
        Self(at, PhantomData)
    }

    /// Writes vector number `nth`. `V` must be an array of `D` in all but name.
    #[inline(always)]
    pub(crate) fn set<V: Copy>(self, nth: usize, v: V) {
        // SAFETY: the vector lies in the chunk.
        unsafe { self.0.add(nth * size_of::<V>() % D::CHUNK_BYTES).cast::<V>().write_unaligned(v) }
    }
}

impl<D: Width> Tail<D> {
    /// # Safety
    /// While the result is in use, the elements at `at` that are `present` must be readable if it is
    /// loaded and writable if it is stored, and `spare` must be a chunk apart from them that can be both.
    #[inline(always)]
    pub(crate) unsafe fn new(at: *mut u8, present: u32, spare: *mut u8) -> Self {
        Self { at, present, spare, dtype: PhantomData }
    }

    /// Loads by copying, for a backend that cannot mask.
    #[inline(never)]
    pub(super) fn copy_in(self) {
        let mut left = self.present;
        // SAFETY: both sides have the bytes of each run of elements.
        unsafe {
            self.spare.write_bytes(0, D::CHUNK_BYTES);
            while left != 0 {
                let first = left.trailing_zeros();
                let end = first + (left >> first).trailing_ones();
                let (from, to) = ((first * D::BITS / 8) as usize, D::DTYPE.bytes_for(end as usize));
                self.spare
                    .add(from)
                    .copy_from_nonoverlapping(self.at.wrapping_add(from), to - from);
                left &= left.wrapping_add(1 << first);
            }
        }
    }

    /// Stores by copying. A last nibble leaves the other half of its byte as it is.
    #[inline(never)]
    pub(super) fn copy_out(self) {
        let len = self.present.trailing_ones() as usize;
        let whole = len * D::BITS as usize / 8;
        // SAFETY: both sides have these bytes, and 4-bit data is always initialized.
        unsafe {
            self.at.copy_from_nonoverlapping(self.spare, whole);
            if D::BITS == 4 && len % 2 == 1 {
                *self.at.add(whole) = *self.at.add(whole) & 0xf0 | *self.spare.add(whole) & 15;
            }
        }
    }
}
