//! The quantized load and store of each dtype that can hold codes.

use super::{Codec, saturate_i32};
use crate::simd::{self, In, Out, Real, Simd, Width};
use crate::types::dtype::{F4E2M1, F8E4M3, F8E5M2, I4, U4, int_range};

/// A dtype of quantized codes.
pub trait Code: Codec {
    /// Reads `f32(code - zero)` for vector number `nth`.
    fn load_centered<S: Simd>(s: S, from: In<Self>, nth: usize, zero: S::I32) -> S::F32;

    /// Writes the codes for a chunk of quotients.
    fn store_quotients<S: Simd>(
        s: S,
        to: Out<Self>,
        quotients: S::Chunk<S::F32>,
        zeros: S::Chunk<S::I32>,
        away: bool,
    );
}

/// `1 / scale` as the sum of two floats: dividing by it takes one multiply and one `fma`.
///
/// The quotient gives the same 8-bit code as true division. The value that the `fma` rounds is
/// within 3 × 2^-48 of `x / scale`, relatively. A code can change only if a rounding boundary next
/// to a tie `k + 1/2`, `|k| < 512`, lies between the two. With `X` and `S` the 24-bit significands
/// and `M` the boundary's 25 bits, the relative distance from `x / scale` to the boundary is at
/// least `|X 2^n - M S| / 2^49`, where `n >= 23`. As `M` is ±1 modulo 2^14, that numerator is `∓S`
/// modulo 2^14, and it is never 0. So it is at least 8, and the boundary is out of reach, unless
/// `S` is within 1 to 7 of a multiple of 2^14. Those scales, one in 1,170, are divided by instead.
#[derive(Clone, Copy)]
pub struct Reciprocal<S: Simd> {
    high: S::F32,
    low: S::F32,
}

impl<S: Simd> Reciprocal<S> {
    /// For a scale that the proof does not cover, every quotient is NaN, and `try_store` fails.
    #[inline(always)]
    pub(crate) fn new(s: S, scale: f32, is_wanted: bool) -> Self {
        let bits = scale.to_bits();
        let near_multiple = (bits & 0x3fff != 0) & (bits.wrapping_add(7) & 0x3fff < 15);
        let moderate = (bits >> 23 & 255).wrapping_sub(127 - 60) <= 120;
        let high = s.f32(
            1.0 / f32::from_bits(if is_wanted & moderate & !near_multiple {
                bits
            } else {
                u32::MAX
            }),
        );
        Self { high, low: high.fnma(s.f32(scale), s.f32(1.0)) * high }
    }

    #[inline(always)]
    pub(crate) fn unusable(s: S) -> Self {
        Self { high: s.f32(f32::NAN), low: s.f32(f32::NAN) }
    }

    /// Writes the codes for a chunk of values, or writes nothing and returns false.
    #[inline(always)]
    pub(crate) fn try_store<D: Codec>(
        &self,
        s: S,
        to: Out<D>,
        mut v: S::Chunk<S::F32>,
        zero: i32,
        away: bool,
    ) -> bool {
        each_vector!(nth of S { v[nth] = v[nth].fma(self.high, v[nth] * self.low) });
        if away {
            simd::rarely();
            each_vector!(nth of S { v[nth] = break_ties(s, v[nth], true) });
        }
        s.try_store_rounded(to, v, zero)
    }
}

/// With `away`, makes a tie below 2^22 round away from zero, and changes no other rounding.
///
/// Such a tie has an even significand, so setting the last bit moves it outward and moves nothing
/// else onto or across one. An infinity becomes NaN.
#[inline(always)]
pub(crate) fn break_ties<S: Simd>(s: S, v: S::F32, away: bool) -> S::F32 {
    v | s.with_bits(s.i32(away as i32))
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Code for $type {
            #[inline(always)]
            fn load_centered<S: Simd>(s: S, from: In<Self>, nth: usize, zero: S::I32) -> S::F32 {
                s.int_to_f32(s.load_ints(from, nth) - zero)
            }

            #[inline(always)]
            fn store_quotients<S: Simd>(s: S, to: Out<Self>, quotients: S::Chunk<S::F32>, mut zeros: S::Chunk<S::I32>, away: bool) {
                let (low, high) = const { int_range(Self::BITS, Self::SIGNED) };
                each_vector!(nth of S {
                    let limited = quotients[nth].saturate(s.f32((low - high) as f32), s.f32((high - low) as f32));
                    zeros[nth] = zeros[nth] + s.round_f32(break_ties(s, limited, away));
                });
                s.store_ints(to, zeros)
            }
        }
    )*};
}
integers!(i16, u16, i8, u8, I4, U4);

/// A code less its zero point needs 33 bits, so the arithmetic is in `f64`.
impl Code for i32 {
    #[inline(always)]
    fn load_centered<S: Simd>(s: S, from: In<Self>, nth: usize, zero: S::I32) -> S::F32 {
        s.narrow(s.int_to_f64(from.vector(nth)) - s.int_to_f64(zero))
    }

    #[inline(always)]
    fn store_quotients<S: Simd>(
        s: S,
        to: Out<Self>,
        quotients: S::Chunk<S::F32>,
        zeros: S::Chunk<S::I32>,
        away: bool,
    ) {
        each_vector!(nth of S {
            let v = S::F32::select(quotients[nth].is_nan(), s.f32(0.0), quotients[nth]);
            let whole = if away { v.round_away() } else { v.round() };
            to.set(nth, saturate_i32(s, s.widen(whole) + s.int_to_f64(zeros[nth])))
        });
    }
}

macro_rules! floats {
    ($($type:ty),*) => {$(
        impl Code for $type {
            #[inline(always)]
            fn load_centered<S: Simd>(s: S, from: In<Self>, nth: usize, _: S::I32) -> S::F32 {
                Self::load::<S, f32>(s, from, nth)
            }

            #[inline(always)]
            fn store_quotients<S: Simd>(s: S, to: Out<Self>, quotients: S::Chunk<S::F32>, _: S::Chunk<S::I32>, _: bool) {
                Self::store::<S, f32>(s, to, quotients)
            }
        }
    )*};
}
floats!(F8E4M3, F8E5M2, F4E2M1);
