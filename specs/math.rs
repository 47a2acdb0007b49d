//! Rounding and elementary functions.

library! {
    /// Rounds down.
    pub fn floor(x: T) -> T where T: Real { floor(x) }

    /// Rounds up.
    pub fn ceil(x: T) -> T where T: Real { ceil(x) }

    /// Rounds to nearest, ties to even.
    pub fn round(x: T) -> T where T: Real { round(x) }

    /// The square root.
    pub fn sqrt(x: T) -> T where T: Real { sqrt(x) }

    /// The reciprocal of the square root.
    pub fn rsqrt(x: T) -> T where T: Real { 1.0 / sqrt(x) }

    /// The exponential.
    pub fn exp(x: T) -> T where T: Real { exp(x) }

    /// The natural logarithm.
    pub fn log(x: T) -> T where T: Real { log(x) }

    /// The hyperbolic tangent.
    pub fn tanh(x: T) -> T where T: Real { tanh(x) }

    /// The error function.
    pub fn erf(x: T) -> T where T: Real { erf(x) }

    /// `log(1 + x)`, accurate near 0.
    pub fn log1p(x: T) -> T where T: Float { log1p(x) }

    /// `exp(x) - 1`, accurate near 0.
    pub fn expm1(x: T) -> T where T: Float { expm1(x) }

    /// `x` to the power `y`, with the special cases of C's `pow`.
    pub fn pow(x: T, y: T) -> T where T: Float { pow(x, y) }
}

pub(super) const KERNELS: &[crate::Kernel] = &[FLOOR, CEIL, ROUND, SQRT, RSQRT, EXP, LOG, TANH, ERF, LOG1P, EXPM1, POW];
