//! Floats with fewer exponent bits than `f32`, converted with integer and float arithmetic.

use crate::simd::{Int, Real, Simd};

/// What a format does with the top of its range.
#[derive(Clone, Copy)]
enum Top {
    /// Every code is a number, and NaN is stored as zero.
    Finite,
    /// The last code is NaN.
    Nan,
    /// The code after the greatest number is infinity, and later ones are NaN.
    Infinity,
}

/// A format: a sign, an exponent and a fraction.
#[derive(Clone, Copy)]
pub(crate) struct Minifloat {
    exponent_bits: u32,
    fraction_bits: u32,
    top: Top,
    /// Greater magnitudes are stored as this one is.
    limit: f32,
}

pub(crate) const HALF: Minifloat =
    Minifloat { exponent_bits: 5, fraction_bits: 10, top: Top::Infinity, limit: 65_536.0 };
pub(crate) const E5M2: Minifloat =
    Minifloat { exponent_bits: 5, fraction_bits: 2, top: Top::Infinity, limit: 57_344.0 };
pub(crate) const E4M3: Minifloat =
    Minifloat { exponent_bits: 4, fraction_bits: 3, top: Top::Nan, limit: 448.0 };
pub(crate) const E2M1: Minifloat =
    Minifloat { exponent_bits: 2, fraction_bits: 1, top: Top::Finite, limit: 6.0 };

impl Minifloat {
    #[inline(always)]
    const fn sign_bit(self) -> u32 {
        self.exponent_bits + self.fraction_bits
    }

    /// The bits of the least normal number, as an `f32`.
    #[inline(always)]
    const fn least_normal(self) -> i32 {
        (129 - (1 << (self.exponent_bits - 1))) << 23
    }

    #[inline(always)]
    pub(crate) fn decode<S: Simd>(self, s: S, code: S::I32) -> S::F32 {
        let all_ones = (1 << self.sign_bit()) - 1;
        let magnitude = code & s.i32(all_ones);
        let least = s.with_bits(s.i32(self.least_normal()));
        let rebiased =
            magnitude.shift_left(23 - self.fraction_bits) + s.i32(self.least_normal() - (1 << 23));
        let normal = s.with_bits(rebiased);
        // A subnormal was read as half of the least normal number plus half of its own value.
        let finite = S::F32::select(normal.less(least), normal + normal - least, normal);
        let size = match self.top {
            Top::Finite => finite,
            Top::Nan => S::F32::select(s.f32(self.limit).less(normal), s.f32(f32::NAN), finite),
            Top::Infinity => {
                S::F32::select(normal.less(s.f32(65_536.0)), finite, normal | s.f32(f32::INFINITY))
            }
        };
        size | s.with_bits(code.shift_right(self.sign_bit()).shift_left(31))
    }

    /// Adding a power of two whose last place is the format's rounds the value, and leaves its
    /// significand in the low bits of the sum.
    #[inline(always)]
    pub(crate) fn encode<S: Simd>(self, s: S, v: S::F32) -> S::I32 {
        let shift = 23 - self.fraction_bits;
        let size = v.abs().at_most(s.f32(self.limit));
        let binade = s.bits(size & s.f32(f32::INFINITY)).max(s.i32(self.least_normal()));
        let rounder = binade + s.i32((shift as i32) << 23);
        let significand = s.bits(size + s.with_bits(rounder)) - rounder;
        let magnitude = significand + (binade - s.i32(self.least_normal())).shift_right(shift);
        let code = magnitude | s.bits(v).shift_right(31).shift_left(self.sign_bit());
        let nan = if matches!(self.top, Top::Finite) { 0 } else { (1 << self.sign_bit()) - 1 };
        s.bits(S::F32::select(v.equal(v), s.with_bits(code), s.with_bits(s.i32(nan))))
    }
}
