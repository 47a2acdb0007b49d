//! Fused multiply-adds for any target, with the bits that hardware gives.

use core::array::from_fn;

/// Whether `mul_add` is an instruction. A library's may round a subnormal `f32` twice.
#[cfg(feature = "std")]
const IS_NATIVE: bool = cfg!(any(
    target_feature = "fma",
    all(target_arch = "aarch64", target_feature = "neon"),
    target_arch = "riscv64"
));

#[inline(always)]
pub(super) fn wide_fma(a: f64, b: f64, c: f64) -> f64 {
    #[cfg(feature = "std")]
    if IS_NATIVE {
        return a.mul_add(b, c);
    }
    // Some libraries add a zero to a product that has underflowed, which loses its sign.
    if c == 0.0 && a != 0.0 && b != 0.0 { a * b } else { libm::fma(a, b, c) }
}

/// The product is exact in `f64`. Its sum is rounded to odd, so that rounding it again to `f32` acts
/// as the only rounding. There is no branch, so a loop of these vectorizes.
#[inline(always)]
pub(crate) fn narrow_fma(a: f32, b: f32, c: f32) -> f32 {
    #[cfg(feature = "std")]
    if IS_NATIVE {
        return a.mul_add(b, c);
    }
    let (product, c) = (f64::from(a) * f64::from(b), f64::from(c));
    let sum = product + c;
    let of_c = sum - product;
    let left_out = (product - (sum - of_c)) + (c - of_c);
    let (is_inexact, went_outward) = (left_out.abs() > 0.0, left_out * sum < 0.0);
    f64::from_bits((sum.to_bits() - u64::from(went_outward)) | u64::from(is_inexact)) as f32
}

/// As [`narrow_fma`] for each. Rounding a sum twice is right unless the first lands half way between
/// two `f32`, which is rare. Among subnormals that is not looked for, but assumed.
#[inline(always)]
pub(super) fn narrow_fmas<const N: usize>(a: f32, b: &[f32; N], c: [f32; N]) -> [f32; N] {
    const SPARE_BITS: u32 = f64::MANTISSA_DIGITS - f32::MANTISSA_DIGITS;
    #[cfg(feature = "std")]
    if IS_NATIVE {
        return from_fn(|i| narrow_fma(a, b[i], c[i]));
    }
    let wide: [f64; N] = from_fn(|i| f64::from(a) * f64::from(b[i]) + f64::from(c[i]));
    let (sums, mut is_in_doubt) = (wide.map(|sum| sum as f32), false);
    for i in 0..N {
        let is_tie = (wide[i].to_bits() as u32) << (32 - SPARE_BITS) == 1 << 31;
        let is_tiny = (sums[i].to_bits() << 1).wrapping_sub(1) < f32::MIN_POSITIVE.to_bits() << 1;
        is_in_doubt |= is_tie | is_tiny;
    }
    if is_in_doubt { one_by_one(a, b, &c) } else { sums }
}

#[cold]
#[inline(never)]
fn one_by_one<const N: usize>(a: f32, b: &[f32; N], c: &[f32; N]) -> [f32; N] {
    from_fn(|i| narrow_fma(a, b[i], c[i]))
}

#[test]
fn a_sum_just_short_of_a_tie_is_rounded_once() {
    let (above, below) = (1.0 + f32::EPSILON, 1.0 - f32::EPSILON);
    let (tiny, odd_subnormal) = (f32::from_bits(52 << 23), f32::from_bits(0x0040_0001));
    // Each product is a little less than half of the last place of an odd sum.
    for (a, b, c) in
        [(above, below * f32::EPSILON / 2.0, above), (above * tiny, below * tiny, odd_subnormal)]
    {
        assert_ne!((f64::from(a) * f64::from(b) + f64::from(c)) as f32, c);
        assert_eq!(narrow_fmas(a, &[0.0, b], [2.0, c]), [2.0, c]);
    }
}

#[test]
fn a_product_that_underflows_keeps_its_sign() {
    assert_eq!(wide_fma(-1e-200, 1e-200, 0.0).to_bits(), (-0.0_f64).to_bits());
    assert_eq!(narrow_fma(-1e-30, 1e-30, 0.0).to_bits(), (-0.0_f32).to_bits());
    assert_eq!(wide_fma(-0.0, 1e-200, 0.0).to_bits(), 0);
}
