//! Folds of whole numbers. They are exact, so their terms may be taken in any order.

use super::Pointer;
use super::fold::{Greatest, Least, Sum};
use super::whole::{Arithmetic, Integer, Wholes};
use crate::simd::{self, CHUNK, Int, Simd};
use core::marker::PhantomData;

/// A kind of fold, as whole numbers have it.
pub trait WholeFolding {
    /// The result of no terms.
    fn neutral<T: Arithmetic>() -> T;
    /// The result of the terms of both.
    fn merge<T: Arithmetic>(a: T, b: T) -> T;
}

macro_rules! foldings {
    ($($kind:ident: $neutral:ident, $merge:path;)*) => {$(
        impl WholeFolding for $kind {
            #[inline(always)]
            fn neutral<T: Arithmetic>() -> T {
                T::$neutral
            }

            #[inline(always)]
            fn merge<T: Arithmetic>(a: T, b: T) -> T {
                $merge(a, b)
            }
        }
    )*};
}

foldings! {
    Sum: ZERO, Arithmetic::add;
    Least: MAX, Ord::min;
    Greatest: MIN, Ord::max;
}

/// Some lanes of a chunk, as the top bit of a byte for each.
#[derive(Clone, Copy)]
pub struct KeptLanes([u8; CHUNK]);

impl KeptLanes {
    /// The first `count`.
    #[inline(always)]
    pub fn first(count: usize) -> Self {
        // A chunk of this has ones up to any lane. A mask that is computed would be built a byte at a time.
        const FALLING: &[u8] = [[u8::MAX; CHUNK], [0; CHUNK]].as_flattened();
        let mut bytes = [0; CHUNK];
        bytes.copy_from_slice(&FALLING[CHUNK - count..][..CHUNK]);
        Self(bytes)
    }

    /// Those with a bit, on a backend that has vectors. The optimizer would test the bits one at a time.
    #[inline(always)]
    pub(super) fn of_bits<S: Simd>(s: S, bits: u32) -> Self {
        /// For each word of four lanes, the factor that moves their bits to the top.
        const TO_TOP: [i32; CHUNK] = {
            let mut factors = [0; CHUNK];
            each!(word < CHUNK / 4 => factors[word] = 1 << (28 - 4 * word));
            factors
        };
        /// The factor that moves each of four bits to the top of a byte of its own, with no carry.
        const TO_BYTES: i32 = 1 << 7 | 1 << 14 | 1 << 21 | 1 << 28;
        let mut words = s.chunk(s.i32(0));
        each!(nth < (CHUNK / 4).div_ceil(S::LANES) => {
            // SAFETY: the factors are a chunk.
            let to_top: S::I32 = unsafe { simd::load(s, TO_TOP.as_ptr().cast(), nth) };
            words[nth] = (s.i32(bits as i32) * to_top).shift_right(28) * s.i32(TO_BYTES);
        });
        // SAFETY: a chunk of words has four times as many bytes.
        Self(unsafe { core::mem::transmute_copy(&words) })
    }

    /// Those of one vector, as a condition.
    #[inline(always)]
    pub(super) fn vector<S: Simd>(&self, nth: usize) -> Wholes<S, bool> {
        Wholes::from_fn(
            #[inline(always)]
            |i| (self.0[nth * S::LANES + i] as i8) < 0,
        )
    }
}

/// The accumulators of such a fold, for a chunk.
pub struct WholeLanes<S: Simd, T: Copy, F>(S::Chunk<Wholes<S, T>>, S, PhantomData<F>);

impl<S: Simd, T: Copy, F> Clone for WholeLanes<S, T, F> {
    #[inline(always)]
    fn clone(&self) -> Self {
        *self
    }
}

impl<S: Simd, T: Copy, F> Copy for WholeLanes<S, T, F> {}

impl<S: Simd, T: Arithmetic, F: WholeFolding> WholeLanes<S, T, F> {
    /// The lanes before any number.
    #[inline(always)]
    pub fn new(s: S) -> Self {
        Self(s.chunk(Wholes::splat(F::neutral())), s, PhantomData)
    }

    /// Takes in a vector of a chunk.
    #[inline(always)]
    pub fn add(&mut self, nth: usize, terms: Wholes<S, T>) {
        let before = self.0[nth];
        self.0[nth] = Wholes::from_fn(
            #[inline(always)]
            |i| F::merge(before.lane(i), terms.lane(i)),
        );
    }

    /// Undoes all since `before` in the lanes of a chunk that are not kept.
    #[inline(always)]
    pub fn keep_only(&mut self, kept: &KeptLanes, before: &Self) {
        each_vector!(nth of S {
            self.0[nth] = Wholes::select(kept.vector(nth), self.0[nth], before.0[nth]);
        });
    }

    /// The results of each lane.
    #[inline(always)]
    pub fn across<R: Integer>(self) -> S::Chunk<Wholes<S, R>> {
        let mut results = self.1.chunk(Wholes::splat(R::ZERO));
        each_vector!(nth of S { results[nth] = self.0[nth].wrap() });
        results
    }

    /// Merges the lanes, and writes that as the result of a row.
    ///
    /// # Safety
    /// The pointer must have room for an `R` for each row up to this one, side by side.
    #[inline(always)]
    pub unsafe fn store_along<R: Integer>(self, results: &Pointer, row: usize) {
        let mut result = F::neutral::<T>();
        each!(nth < S::VECTORS, i < S::LANES => result = F::merge(result, self.0[nth].lane(i)));
        // SAFETY: the caller vouches for the pointer.
        unsafe { results.data.at.cast::<R>().add(row).write_unaligned(R::wrapped(result.widen())) }
    }
}

/// The sum of a row of bytes. It adds neighbours first, which is cheaper than widening each.
#[derive(Clone, Copy)]
pub struct ByteSums<S: Simd> {
    s: S,
    chunk: [u8; CHUNK],
    sums: [u64; CHUNK / 8],
}

impl<S: Simd> ByteSums<S> {
    /// The sum of no bytes.
    #[inline(always)]
    pub fn new(s: S) -> Self {
        Self { s, chunk: [0; CHUNK], sums: [0; CHUNK / 8] }
    }

    /// Takes in a vector of a chunk. They must come in order.
    #[inline(always)]
    pub fn add(&mut self, nth: usize, terms: Wholes<S, u8>) {
        each!(i < S::LANES => self.chunk[nth * S::LANES + i] = terms.lane(i));
        if nth == S::VECTORS - 1 {
            self.sums = self.s.add_bytes_by_eights(self.sums, self.chunk);
        }
    }

    /// Undoes the bytes of the last chunk that are not kept. It is all that came since `before`.
    #[inline(always)]
    pub fn keep_only(&mut self, kept: &KeptLanes, before: &Self) {
        let mut chunk = self.chunk;
        each!(i < CHUNK => chunk[i] &= kept.0[i]);
        self.sums = self.s.add_bytes_by_eights(before.sums, chunk);
    }

    /// Writes the sum as the result of a row.
    ///
    /// # Safety
    /// As for [`WholeLanes::store_along`].
    #[inline(always)]
    pub unsafe fn store_along<R: Integer>(self, results: &Pointer, row: usize) {
        let [a, b, c, d] = self.sums;
        let sum = R::wrapped(a.wrapping_add(c).wrapping_add(b.wrapping_add(d)).into());
        // SAFETY: the caller vouches for the pointer.
        unsafe { results.data.at.cast::<R>().add(row).write_unaligned(sum) }
    }
}
