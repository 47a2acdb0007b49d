//! Two registers as one vector, so that each operation of a body is issued twice in a row.
//!
//! A polynomial is one long chain of dependent instructions. Zen cores cannot look far enough ahead
//! to overlap one such chain with the next, so tile functions interleave several.

use super::pair::Pair;
use super::{In, Int, Out, Real, Simd, Tail, Width};
use half::f16;

/// The backend `S` with vectors of twice its lanes, `VECTORS` of them to a chunk.
#[derive(Clone, Copy)]
pub struct Twice<S, const VECTORS: usize>(S);

impl<T: Int> Int for Pair<T> {
    primitives! {
        fn shift_left(self, bits: u32) -> Self { Pair(self.0.shift_left(bits), self.1.shift_left(bits)) }
        fn shift_right(self, bits: u32) -> Self { Pair(self.0.shift_right(bits), self.1.shift_right(bits)) }
        fn min(self, other: Self) -> Self { Pair(self.0.min(other.0), self.1.min(other.1)) }
        fn max(self, other: Self) -> Self { Pair(self.0.max(other.0), self.1.max(other.1)) }
        fn max_unsigned(self, other: Self) -> Self { Pair(self.0.max_unsigned(other.0), self.1.max_unsigned(other.1)) }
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

impl<S: Simd, const VECTORS: usize> Twice<S, VECTORS> {
    #[inline(always)]
    fn halves<T: Copy>(chunk: [Pair<T>; VECTORS]) -> S::Chunk<T> {
        const { assert!(2 * VECTORS == S::VECTORS) };
        // SAFETY: both are the same vectors in the same order.
        unsafe { (&raw const chunk).cast::<S::Chunk<T>>().read() }
    }
}

impl<S, const VECTORS: usize> super::Sealed for Twice<S, VECTORS> {}

impl<S: Simd, const VECTORS: usize> Simd for Twice<S, VECTORS> {
    const LANES: usize = 2 * S::LANES;
    const SIDE_BY_SIDE: usize = S::SIDE_BY_SIDE;
    const WINDOWS_SIDE_BY_SIDE: usize = S::WINDOWS_SIDE_BY_SIDE;
    type Native = S::Native;
    type F32 = Pair<S::F32>;
    type F64 = Pair<S::F64>;
    type I32 = Pair<S::I32>;
    type Array<T: Copy> = [S::Array<T>; 2];
    type Chunk<T: Copy> = [T; VECTORS];

    #[inline(always)]
    fn out_of_line<T>(self, work: impl FnOnce() -> T) -> T {
        self.0.out_of_line(work)
    }

    #[inline(always)]
    fn chunk<T: Copy>(self, vector: T) -> [T; VECTORS] {
        [vector; VECTORS]
    }

    splats!(f32 F32, f64 F64, i32 I32);
    conversions! {
        bits: F32 -> I32,
        with_bits: I32 -> F32,
        int_to_f32: I32 -> F32,
        int_to_f64: I32 -> F64,
        widen: F32 -> F64,
        narrow: F64 -> F32,
        in_turn: F32 -> F32,
        round_f32: F32 -> I32,
        truncate_f32: F32 -> I32,
        truncate_f64: F64 -> I32,
    }

    #[inline(always)]
    fn load_ints<D: Width>(self, from: In<D>, nth: usize) -> Self::I32 {
        Pair(self.0.load_ints(from, 2 * nth), self.0.load_ints(from, 2 * nth + 1))
    }

    #[inline(always)]
    fn store_ints<D: Width>(self, to: Out<D>, v: [Self::I32; VECTORS]) {
        self.0.store_ints(to, Self::halves(v));
    }

    #[inline(always)]
    fn try_store_rounded<D: Width>(self, to: Out<D>, v: [Self::F32; VECTORS], zero: i32) -> bool {
        self.0.try_store_rounded(to, Self::halves(v), zero)
    }

    #[inline(always)]
    fn load_tail<D: Width>(self, tail: Tail<D>) {
        self.0.load_tail(tail);
    }

    #[inline(always)]
    fn store_tail<D: Width>(self, tail: Tail<D>) {
        self.0.store_tail(tail);
    }

    primitives! {
        fn try_scale(self, v: Self::F32, n: Self::F32) -> Option<Self::F32> { Some(Pair(self.0.try_scale(v.0, n.0)?, self.0.try_scale(v.1, n.1)?)) }
        fn int_less(self, a: Self::I32, b: Self::I32) -> <Self::F32 as Real>::Mask { Pair(self.0.int_less(a.0, b.0), self.0.int_less(a.1, b.1)) }
        fn load_f16(self, from: In<f16>, nth: usize) -> Self::F32 { Pair(self.0.load_f16(from, 2 * nth), self.0.load_f16(from, 2 * nth + 1)) }
        fn store_f16(self, to: Out<f16>, nth: usize, v: Self::F32) -> () { self.0.store_f16(to, 2 * nth, v.0); self.0.store_f16(to, 2 * nth + 1, v.1) }
        fn add_bytes_by_eights(self, sums: [u64; 4], bytes: [u8; 32]) -> [u64; 4] { self.0.add_bytes_by_eights(sums, bytes) }
        fn prefetch(self, address: *const u8) -> () { self.0.prefetch(address) }
        fn prefetch_far(self, address: *const u8) -> () { self.0.prefetch_far(address) }
    }
}
