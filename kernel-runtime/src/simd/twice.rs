//! Two registers as one vector, so that each operation of a body is issued twice in a row.
//!
//! A polynomial is one long chain of dependent instructions. Zen cores cannot look far enough ahead
//! to overlap one such chain with the next, so tile functions interleave several.

use super::pair::Pair;
use super::{Int, Simd};

/// The backend `S` with vectors of twice its lanes, `PARTS` of them to a chunk.
#[derive(Clone, Copy)]
pub struct Twice<S, const PARTS: usize>(S);

impl<T: Int> Int for Pair<T> {
    primitives! {
        fn shift_left(self, bits: u32) -> Self { Pair(self.0.shift_left(bits), self.1.shift_left(bits)) }
        fn shift_right(self, bits: u32) -> Self { Pair(self.0.shift_right(bits), self.1.shift_right(bits)) }
        fn min(self, other: Self) -> Self { Pair(self.0.min(other.0), self.1.min(other.1)) }
        fn max(self, other: Self) -> Self { Pair(self.0.max(other.0), self.1.max(other.1)) }
        fn any_above(self, limit: i32) -> bool { self.0.max(self.1).any_above(limit) }
    }
}

macro_rules! splats {
    ($($name:ident $vector:ident),*) => {primitives! {$(
        fn $name(self, value: $name) -> Self::$vector { let half = self.0.$name(value); Pair(half, half) }
    )*}};
}

macro_rules! conversions {
    ($($name:ident: $from:ident -> $to:ident,)*) => {primitives! {$(
        fn $name(self, v: Self::$from) -> Self::$to { Pair(self.0.$name(v.0), self.0.$name(v.1)) }
    )*}};
}

impl<S: Simd, const PARTS: usize> Twice<S, PARTS> {
    #[inline(always)]
    fn halves<T: Copy>(chunk: [Pair<T>; PARTS]) -> S::Chunk<T> {
        const { assert!(2 * PARTS == S::PARTS) };
        // SAFETY: both are the same vectors in the same order.
        unsafe { (&raw const chunk).cast::<S::Chunk<T>>().read() }
    }
}

impl<S, const PARTS: usize> super::Sealed for Twice<S, PARTS> {}

impl<S: Simd, const PARTS: usize> Simd for Twice<S, PARTS> {
    const LANES: usize = 2 * S::LANES;
    type F32 = Pair<S::F32>;
    type F64 = Pair<S::F64>;
    type I32 = Pair<S::I32>;
    type Chunk<T: Copy> = [T; PARTS];

    #[inline(always)]
    unsafe fn assume() -> Self {
        // SAFETY: the contract is the same.
        Self(unsafe { S::assume() })
    }

    #[inline(always)]
    fn out_of_line(self, work: impl FnOnce()) {
        self.0.out_of_line(work);
    }

    #[inline(always)]
    fn chunk<T: Copy>(self, part: T) -> [T; PARTS] {
        [part; PARTS]
    }

    splats!(f32 F32, f64 F64, i32 I32);
    conversions! {
        bits: F32 -> I32,
        with_bits: I32 -> F32,
        int_to_f32: I32 -> F32,
        int_to_f64: I32 -> F64,
        widen: F32 -> F64,
        narrow: F64 -> F32,
        round_f32: F32 -> I32,
        truncate_f32: F32 -> I32,
        truncate_f64: F64 -> I32,
    }

    #[inline(always)]
    unsafe fn load_ints<const BITS: u32, const SIGNED: bool>(
        self,
        from: *const u8,
        part: usize,
    ) -> Self::I32 {
        // SAFETY: these are the two halves of the vector.
        unsafe {
            Pair(
                self.0.load_ints::<BITS, SIGNED>(from, 2 * part),
                self.0.load_ints::<BITS, SIGNED>(from, 2 * part + 1),
            )
        }
    }

    #[inline(always)]
    unsafe fn store_ints<const BITS: u32, const SIGNED: bool>(
        self,
        to: *mut u8,
        v: [Self::I32; PARTS],
    ) {
        // SAFETY: the contract is the same.
        unsafe { self.0.store_ints::<BITS, SIGNED>(to, Self::halves(v)) }
    }

    #[inline(always)]
    unsafe fn try_store_rounded<const BITS: u32, const SIGNED: bool>(
        self,
        to: *mut u8,
        v: [Self::F32; PARTS],
        zero: i32,
    ) -> bool {
        // SAFETY: the contract is the same.
        unsafe { self.0.try_store_rounded::<BITS, SIGNED>(to, Self::halves(v), zero) }
    }

    #[inline(always)]
    unsafe fn load_f16(self, from: *const u8) -> Self::F32 {
        // SAFETY: these are the two halves of the vector.
        unsafe { Pair(self.0.load_f16(from), self.0.load_f16(from.add(2 * S::LANES))) }
    }

    #[inline(always)]
    unsafe fn store_f16(self, to: *mut u8, v: Self::F32) {
        // SAFETY: these are the two halves of the vector.
        unsafe {
            self.0.store_f16(to, v.0);
            self.0.store_f16(to.add(2 * S::LANES), v.1);
        }
    }

    primitives! {
        fn prefetch(self, address: *const u8) -> () { self.0.prefetch(address) }
    }
}
