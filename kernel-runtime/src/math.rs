//! The working types, and `exp` and its kin for each.
//!
//! The `f32` functions are minimax polynomials over the SIMD primitives, so they give the same
//! bits on every backend. `tests/math.rs` measures their errors. The `f64` ones are `libm`'s.

#![allow(clippy::approx_constant, reason = "fitted coefficients land near known constants")]

use crate::codec::Codec;
use crate::simd::{Int, Mask, Real, Simd, each_lane, rarely};
use core::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, LN_2, LOG2_E};

macro_rules! working_types {
    ($($function:ident),*) => {
        /// `f32` or `f64`, as the type that a body computes in.
        pub trait Work: Codec + Copy {
            /// A vector of it.
            type Vector<S: Simd>: Real<Lane = Self>;

            /// A constant, given in both widths.
            fn constant<S: Simd>(s: S, narrow: f32, wide: f64) -> Self::Vector<S>;
            /// `self` in each lane.
            fn splat<S: Simd>(self, s: S) -> Self::Vector<S>;
            /// Converts from `f32`.
            fn from_f32<S: Simd>(s: S, v: S::F32) -> Self::Vector<S>;
            /// Converts from `f64`.
            fn from_f64<S: Simd>(s: S, v: S::F64) -> Self::Vector<S>;
            /// Converts from `i32`.
            fn from_int<S: Simd>(s: S, v: S::I32) -> Self::Vector<S>;
            /// Rounds to nearest.
            fn to_f32<S: Simd>(s: S, v: Self::Vector<S>) -> S::F32;
            /// Rounds to odd, so that a second rounding to a narrower type acts as the only one.
            fn to_odd_f32<S: Simd>(s: S, v: Self::Vector<S>) -> S::F32;
            /// Converts exactly.
            fn to_f64<S: Simd>(s: S, v: Self::Vector<S>) -> S::F64;
            $(
                /// The function of this name.
                fn $function<S: Simd>(s: S, v: Self::Vector<S>) -> Self::Vector<S>;
            )*
        }

        impl Work for f32 {
            type Vector<S: Simd> = S::F32;
            inline! { s:
                fn constant(narrow: f32, _wide: f64) -> S::F32 { s.f32(narrow) }
                fn from_f32(v: S::F32) -> S::F32 { v }
                fn from_f64(v: S::F64) -> S::F32 { s.narrow(v) }
                fn from_int(v: S::I32) -> S::F32 { s.int_to_f32(v) }
                fn to_f32(v: S::F32) -> S::F32 { v }
                fn to_odd_f32(v: S::F32) -> S::F32 { v }
                fn to_f64(v: S::F32) -> S::F64 { s.widen(v) }
                $(fn $function(v: S::F32) -> S::F32 { $function(s, v) })*
            }
            #[inline(always)]
            fn splat<S: Simd>(self, s: S) -> S::F32 { s.f32(self) }
        }

        impl Work for f64 {
            type Vector<S: Simd> = S::F64;
            inline! { s:
                fn constant(_narrow: f32, wide: f64) -> S::F64 { s.f64(wide) }
                fn from_f32(v: S::F32) -> S::F64 { s.widen(v) }
                fn from_f64(v: S::F64) -> S::F64 { v }
                fn from_int(v: S::I32) -> S::F64 { s.int_to_f64(v) }
                fn to_f32(v: S::F64) -> S::F32 { s.narrow(v) }
                fn to_odd_f32(v: S::F64) -> S::F32 { round_to_odd(s, v) }
                fn to_f64(v: S::F64) -> S::F64 { v }
                $(fn $function(v: S::F64) -> S::F64 { each_lane(v, libm::$function) })*
            }
            #[inline(always)]
            fn splat<S: Simd>(self, s: S) -> S::F64 { s.f64(self) }
        }
    };
}

macro_rules! inline {
    ($s:ident: $(fn $name:ident($($parameters:tt)*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        #[allow(unused_variables)]
        fn $name<S: Simd>($s: S, $($parameters)*) -> $result $body
    )*};
}

working_types!(exp, exp2, log, log2, tanh, erf, sin, cos);

/// Adding this rounds a small float to an integer, which the low bits of the sum then hold.
const ROUNDER: f32 = 12_582_912.0;
/// `ln 2 - LN_2`.
const LN_2_REST: f32 = -1.904_654_2e-9;

#[inline(always)]
fn round_to_odd<S: Simd>(s: S, v: S::F64) -> S::F32 {
    let nearest = s.narrow(v);
    let (size, rounded) = (v.abs(), s.widen(nearest).abs());
    let went_up = s.truncate_f64(S::F64::select(size.less(rounded), s.f64(1.0), s.f64(0.0)));
    let went_down = s.truncate_f64(S::F64::select(rounded.less(size), s.f64(1.0), s.f64(0.0)));
    s.with_bits((s.bits(nearest) - went_up) | went_up | went_down)
}

/// Horner's rule, with the coefficients from the highest power down.
macro_rules! polynomial {
    ($s:ident, $x:expr; $first:expr $(, $rest:expr)*) => {{
        let sum = $s.f32($first);
        $(let sum = $s.in_turn(sum.fma($x, $s.f32($rest)));)*
        sum
    }};
}

/// `v * 2^n`, where the low bits of `biased` hold `n + 254`. Two factors reach the subnormals.
#[inline(always)]
fn scale<S: Simd>(s: S, v: S::F32, biased: S::F32) -> S::F32 {
    let half = s.bits(biased).shift_right(1);
    v * s.with_bits(half.shift_left(23)) * s.with_bits((s.bits(biased) - half).shift_left(23))
}

/// Splits `x` as `n ln 2 + r`, giving `rounder + n` and `r`.
#[inline(always)]
fn reduce<S: Simd>(s: S, x: S::F32, rounder: f32) -> (S::F32, S::F32) {
    let biased = x.fma(s.f32(LOG2_E), s.f32(rounder));
    let n = biased - s.f32(rounder);
    (biased, n.fma(s.f32(-LN_2_REST), n.fma(s.f32(-LN_2), x)))
}

/// `exp(r)`, for `|r| <= ln 2 / 2`.
#[inline(always)]
fn exp_near_zero<S: Simd>(s: S, r: S::F32) -> S::F32 {
    polynomial!(s, r; 0.008_289_651, 0.041_898_2, 0.166_676_49, 0.499_991_48, 0.999_999_7, 1.0)
}

/// Whether any lane is NaN, or greater in size than `limit`.
#[inline(always)]
fn any_beyond<S: Simd>(s: S, x: S::F32, limit: f32) -> bool {
    s.bits(x.abs()).any_above(limit.to_bits() as i32)
}

/// Each way multiplies by the power of two with one rounding. Where every result is a normal number,
/// adding to the exponent does that.
#[inline(always)]
fn exp<S: Simd>(s: S, x: S::F32) -> S::F32 {
    let limited = x.at_least(s.f32(-104.0)).at_most(s.f32(89.0));
    if s.try_scale(x, x).is_some() {
        let (biased, r) = reduce(s, limited, ROUNDER);
        return s.try_scale(exp_near_zero(s, r), biased - s.f32(ROUNDER)).unwrap_or(x);
    }
    if S::LANES > 1 && !any_beyond(s, x, 86.0) {
        let (biased, r) = reduce(s, x, ROUNDER);
        return s.with_bits(s.bits(exp_near_zero(s, r)) + s.bits(biased).shift_left(23));
    }
    if S::LANES > 1 {
        rarely();
    }
    let (biased, r) = reduce(s, limited, ROUNDER + 254.0);
    scale(s, exp_near_zero(s, r), biased)
}

#[inline(always)]
fn exp2<S: Simd>(s: S, x: S::F32) -> S::F32 {
    let x = x.at_least(s.f32(-151.0)).at_most(s.f32(129.0));
    let biased = x + s.f32(ROUNDER + 254.0);
    let r = x - (biased - s.f32(ROUNDER + 254.0));
    let power = polynomial!(s, r; 0.000_153_264_73, 0.001_339_080_7, 0.009_618_506, 0.055_503_6, 0.240_226_48, LN_2, 1.0);
    scale(s, power, biased)
}

/// Splits a positive `x` as `2^e m` with `m` near 1, giving `e` and `ln m`.
#[inline(always)]
fn log_parts<S: Simd>(s: S, x: S::F32) -> (S::F32, S::F32) {
    let subnormal = x.less(s.f32(f32::MIN_POSITIVE));
    let normal = S::F32::select(subnormal, x * s.f32(8_388_608.0), x);
    let least = s.bits(s.f32(FRAC_1_SQRT_2));
    let shifted = s.bits(normal) + (s.bits(s.f32(1.0)) - least);
    let e = s.int_to_f32(shifted.shift_right(23))
        - S::F32::select(subnormal, s.f32(150.0), s.f32(127.0));
    let f = s.with_bits((shifted & s.i32(0x7f_ffff)) + least) - s.f32(1.0);
    let rest = polynomial!(s, f; 0.087_397_17, -0.143_101_04, 0.149_171_65, -0.165_700_61, 0.199_621_33, -0.250_017_82, 0.333_339_48, -0.499_999_9);
    (e, rest.fma(f * f, f))
}

/// `logarithm` where `x` is positive and finite, and the special value elsewhere.
#[inline(always)]
fn log_limits<S: Simd>(s: S, x: S::F32, logarithm: S::F32) -> S::F32 {
    let positive = S::F32::select(x.less(s.f32(f32::INFINITY)), logarithm, x);
    let other = S::F32::select(x.equal(s.f32(0.0)), s.f32(f32::NEG_INFINITY), s.f32(f32::NAN));
    S::F32::select(s.f32(0.0).less(x), positive, other)
}

#[inline(always)]
fn log<S: Simd>(s: S, x: S::F32) -> S::F32 {
    let (e, rest) = log_parts(s, x);
    log_limits(s, x, e.fma(s.f32(LN_2), e.fma(s.f32(LN_2_REST), rest)))
}

#[inline(always)]
fn log2<S: Simd>(s: S, x: S::F32) -> S::F32 {
    let (e, rest) = log_parts(s, x);
    log_limits(s, x, rest.fma(s.f32(LOG2_E), e))
}

/// `t / (t + 2)`, where `t = exp(2|x|) - 1` is found without cancellation.
#[inline(always)]
fn tanh<S: Simd>(s: S, x: S::F32) -> S::F32 {
    let size = x.abs().at_most(s.f32(10.0));
    let (biased, r) = reduce(s, size + size, ROUNDER + 127.0);
    let rest = polynomial!(s, r; 0.001_387_067_5, 0.008_366_265, 0.041_667_435, 0.166_665_46, 0.499_999_97);
    let power = s.with_bits(s.bits(biased).shift_left(23));
    let t = rest.fma(r * r, r).fma(power, power - s.f32(1.0));
    (t / (t + s.f32(2.0))).copysign(x)
}

/// An odd polynomial below 1. Above, `1 - p^16`, as the 16th root of `erfc` is nearly straight.
/// In this order, the two need the fewest registers.
#[inline(always)]
fn erf<S: Simd>(s: S, x: S::F32) -> S::F32 {
    let limited = s.with_bits(s.bits(x.abs()).min(s.bits(s.f32(3.92))));
    let root = polynomial!(s, limited; -0.000_278_110_15, 0.002_931_621_2, -0.004_162_728_3, -0.037_151_05, -0.070_474_766, 0.999_966_2);
    let square = root * root;
    let fourth = square * square;
    let eighth = fourth * fourth;
    let far = eighth.fnma(eighth, s.f32(1.0)) | (x & s.f32(-0.0));
    let squared = x * x;
    let near = polynomial!(s, squared; -0.000_563_121_63, 0.004_917_484, -0.026_711_227, 0.112_801_75, -0.376_123_25, 0.128_379_12).fma(x, x);
    S::F32::select(s.f32(1.0).less_equal(squared), far, near)
}

/// `sin(|x| + quarters * pi / 2) ^ sign`, or `far(x)` where three terms of `pi / 2` are too few.
#[inline(always)]
fn sinusoid<S: Simd>(s: S, x: S::F32, quarters: i32, sign: S::F32, far: fn(f32) -> f32) -> S::F32 {
    let size = x.abs();
    let biased = size.fma(s.f32(FRAC_2_PI), s.f32(ROUNDER));
    let n = biased - s.f32(ROUNDER);
    let r =
        n.fma(s.f32(1.715_124_5e-15), n.fma(s.f32(4.371_139e-8), n.fma(s.f32(-FRAC_PI_2), size)));
    let square = r * r;
    let sine =
        polynomial!(s, square; -0.000_194_115_24, 0.008_331_29, -0.166_666_39).fma(square * r, r);
    let cosine = polynomial!(s, square; 2.431_883_1e-5, -0.001_388_618_7, 0.041_666_62, -0.5, 1.0);
    let quadrant = s.bits(biased) + s.i32(quarters);
    let is_even = s.int_to_f32(quadrant & s.i32(1)).equal(s.f32(0.0));
    let near = S::F32::select(is_even, sine, cosine)
        ^ s.with_bits((quadrant & s.i32(2)).shift_left(30))
        ^ sign;
    let is_far = s.f32(262_144.0).less(size);
    if is_far.any() { S::F32::select(is_far, each_lane(x, far), near) } else { near }
}

#[inline(always)]
fn sin<S: Simd>(s: S, x: S::F32) -> S::F32 {
    sinusoid(s, x, 0, x & s.f32(-0.0), libm::sinf)
}

#[inline(always)]
fn cos<S: Simd>(s: S, x: S::F32) -> S::F32 {
    sinusoid(s, x, 1, s.f32(0.0), libm::cosf)
}
