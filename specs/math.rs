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
}

pub(super) const KERNELS: &[crate::Kernel] = &[FLOOR, CEIL, ROUND, SQRT, RSQRT, EXP, LOG, TANH, ERF];
