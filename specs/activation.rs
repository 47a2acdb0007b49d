//! Activation functions.

library! {
    fn times_sigmoid(v, of) { v / (1.0 + exp(-of)) }

    /// Negative values become 0.
    pub fn relu(x: T) -> T where T: Real { max(x, 0.0) }

    /// Negative values are scaled by `alpha`.
    pub fn leaky_relu(x: T; alpha: f32) -> T where T: Real { if x < 0.0 { alpha * x } else { x } }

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
    pub fn sigmoid(x: T) -> T where T: Real { times_sigmoid(1.0, x) }

    /// `x` times its sigmoid.
    pub fn silu(x: T) -> T where T: Real { times_sigmoid(x, x) }

    /// A piecewise-linear `silu`.
    pub fn hard_swish(x: T) -> T where T: Real { x * clamp(x + 3.0, 0.0, 6.0) / 6.0 }

    /// GELU in its exact form, with `erf`.
    pub fn gelu(x: T) -> T where T: Real {
        let half = 0.5 * x;
        fma(half, erf(x * 0.7071067811865476), half)
    }

    /// GELU in its tanh form, computed as the equal sigmoid, which does not cancel.
    pub fn gelu_tanh(x: T) -> T where T: Real {
        times_sigmoid(x, x * fma(x * x, 0.07135481627260025, 1.5957691216057308))
    }

    /// `silu(gate) * up`.
    pub fn swiglu(gate: T, up: T) -> T where T: Real { times_sigmoid(gate, gate) * up }
}

pub(super) const KERNELS: &[crate::Kernel] = &[RELU, LEAKY_RELU, CLIP, SIGMOID, SILU, HARD_SWISH, GELU, GELU_TANH, SWIGLU];
