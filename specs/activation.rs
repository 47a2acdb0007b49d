//! Activation functions.

library! {
    /// `v / 6`, without dividing.
    fn sixth(v) { fma(v, 0.16666666, v * 9.934108e-9) }

    /// Negative values become 0.
    pub fn relu(x: T) -> T where T: Real { relu(x) }

    /// Negative values are scaled by `alpha`.
    pub fn leaky_relu(x: T; alpha: f32) -> T where T: Real { if x < 0.0 { alpha * x } else { x } }

    /// Negative values are scaled by `slope`, which broadcasts.
    pub fn prelu(x: T, slope: T) -> T where T: Float | affine<u8 | i8> { if x < 0.0 { x * slope } else { x } }

    /// Negative values become `alpha * (exp(x) - 1)`.
    pub fn elu(x: T; alpha: f32) -> T where T: Float { if x < 0.0 { alpha * expm1(x) } else { x } }

    /// `log(1 + exp(x))`, which does not overflow.
    pub fn softplus(x: T) -> T where T: Float { softplus(x) }

    /// `x * tanh(softplus(x))`, computed with one exponential.
    pub fn mish(x: T) -> T where T: Float {
        let e = exp(min(x, 20.0));
        max(x, -3.4e38) * (e * (e + 2.0) / (e * (e + 2.0) + 2.0))
    }

    /// Limits values to `min..=max`.
    ///
    /// ```
    /// let mut y = [0.0_f32; 3];
    /// kernelsmith::ops::clip(&[-1.0_f32, 2.0, 9.0], &mut y, 0.0, 6.0)?;
    /// assert_eq!(y, [0.0, 2.0, 6.0]);
    /// # Ok::<(), kernelsmith::Error>(())
    /// ```
    pub fn clip(x: T; min: f32, max: f32) -> T where T: Real { clamp(x, min, max) }

    /// The logistic function.
    pub fn sigmoid(x: T) -> T where T: Real { sigmoid(x) }

    /// `x` times its sigmoid.
    pub fn silu(x: T) -> T where T: Real { silu(x) }

    /// A piecewise-linear `silu`.
    pub fn hard_swish(x: T) -> T where T: Real {
        let raised = max(x, -3.0);
        if x >= 3.0 { x } else { sixth(raised * (raised + 3.0)) }
    }

    /// GELU in its exact form, `x * (1 + erf(x / sqrt(2))) / 2`, to within `3.5e-7 * abs(x)`.
    pub fn gelu(x: T) -> T where T: Real { gelu(x) }

    /// GELU in its tanh form, computed as the equal sigmoid, which does not cancel.
    pub fn gelu_tanh(x: T) -> T where T: Real {
        max(x, -3.4e38) / (1.0 + exp(-(x * fma(x * x, 0.07135481627260025, 1.5957691216057308))))
    }

    /// `silu(gate) * up`.
    pub fn swiglu(gate: T, up: T) -> T where T: Real { silu(gate) * up }
}

pub(super) const KERNELS: &[crate::Kernel] = &[RELU, LEAKY_RELU, PRELU, ELU, SOFTPLUS, MISH, CLIP, SIGMOID, SILU, HARD_SWISH, GELU, GELU_TANH, SWIGLU];
