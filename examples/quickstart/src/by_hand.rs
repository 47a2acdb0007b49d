//! One variant of the kernel, as a Rust programmer would write it first and as one would tune it.

use std::f32::consts::{LN_2, LOG2_E};

pub const DESCRIPTION: &str = "\
The plain loop calls `f32::exp`. The tuned one has a polynomial of its own and no branch, multiplies by
the scale's reciprocal, and is vectorized by the compiler for this CPU. Neither promises the same bits
on another CPU. Their source is in examples/quickstart/src/by_hand.rs.";

pub type Loop = fn(gate: &[f32], up: &[f32], scale: f32, codes: &mut [i8]);

pub fn plain(gate: &[f32], up: &[f32], scale: f32, codes: &mut [i8]) {
    for ((code, gate), up) in codes.iter_mut().zip(gate).zip(up) {
        *code = (gate / (1.0 + (-gate).exp()) * up / scale).round_ties_even() as i8;
    }
}

/// The tuned loop for the widest vectors that this CPU has, and their name.
pub fn tuned() -> (Loop, &'static str) {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,fma")]
        fn avx2(gate: &[f32], up: &[f32], scale: f32, codes: &mut [i8]) {
            vectorizable(gate, up, scale, codes, f32::mul_add);
        }

        #[target_feature(enable = "avx512f,avx512bw")]
        fn avx512(gate: &[f32], up: &[f32], scale: f32, codes: &mut [i8]) {
            vectorizable(gate, up, scale, codes, f32::mul_add);
        }

        if is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bw") {
            // SAFETY: the CPU has both features.
            return (|gate, up, scale, codes| unsafe { avx512(gate, up, scale, codes) }, "avx512");
        }
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            // SAFETY: the CPU has both features.
            return (|gate, up, scale, codes| unsafe { avx2(gate, up, scale, codes) }, "avx2");
        }
    }
    // Of the other targets, only 64-bit Arm is sure to have a fused multiply-add.
    if cfg!(target_arch = "aarch64") {
        (|gate, up, scale, codes| vectorizable(gate, up, scale, codes, f32::mul_add), "neon")
    } else {
        (
            |gate, up, scale, codes| vectorizable(gate, up, scale, codes, |a, b, c| a * b + c),
            "baseline",
        )
    }
}

/// Adding this rounds a small number to a whole one, which is then in the low bits of the sum. That
/// vectorizes better than `as`, which must saturate.
const ROUNDER: f32 = (3 << 22) as f32;
/// Within this of 0, `exp` is a normal `f32`.
const EXP_LIMIT: f32 = 87.0;

#[inline(always)]
fn vectorizable(
    gate: &[f32],
    up: &[f32],
    scale: f32,
    codes: &mut [i8],
    mul_add: impl Fn(f32, f32, f32) -> f32,
) {
    // `exp(x)` is `2^n * exp(rest)`, and a Taylor series gives the second factor.
    let exp = |x: f32| {
        let x = x.clamp(-EXP_LIMIT, EXP_LIMIT);
        let rounded = mul_add(x, LOG2_E, ROUNDER);
        let rest = mul_add(rounded - ROUNDER, -LN_2, x);
        let terms = [1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
        let series = terms.iter().fold(1.0 / 120.0, |sum, &term| mul_add(sum, rest, term));
        f32::from_bits(
            series.to_bits().wrapping_add(rounded.to_bits() << (f32::MANTISSA_DIGITS - 1)),
        )
    };
    let reciprocal = 1.0 / scale;
    for ((code, gate), up) in codes.iter_mut().zip(gate).zip(up) {
        let steps = gate / (1.0 + exp(-gate)) * up * reciprocal;
        *code = (steps.clamp(-128.0, 127.0) + ROUNDER).to_bits() as i8;
    }
}
