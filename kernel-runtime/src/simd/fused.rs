//! Fused multiply-adds for any target, with the bits that hardware gives.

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

#[test]
fn a_product_that_underflows_keeps_its_sign() {
    assert_eq!(wide_fma(-1e-200, 1e-200, 0.0).to_bits(), (-0.0_f64).to_bits());
    assert_eq!(narrow_fma(-1e-30, 1e-30, 0.0).to_bits(), (-0.0_f32).to_bits());
    assert_eq!(wide_fma(-0.0, 1e-200, 0.0).to_bits(), 0);
}
