//! Normalizations along an axis.

library! {
    fn mean(k, v) { sum_over(k, v) / len(k) }

    /// Exponentials that sum to 1 along `axis`.
    ///
    /// ```
    /// let mut y = [0.0_f32; 3];
    /// kernelsmith::ops::softmax(&[7.0, f32::NEG_INFINITY, 7.0], &mut y, -1)?;
    /// assert_eq!(y, [0.5, 0.0, 0.5]);
    /// # Ok::<(), kernelsmith::Error>(())
    /// ```
    pub fn softmax(x: T[.., axis]; axis: axis) -> T[.., axis] where T: Real {
        let e = exp(x - max_over(axis, x));
        e * (1.0 / sum_over(axis, e))
    }

    /// The logarithm of [`softmax`].
    pub fn log_softmax(x: T[.., axis]; axis: axis) -> T[.., axis] where T: Real {
        let shifted = x - max_over(axis, x);
        shifted - log(sum_over(axis, exp(shifted)))
    }

    /// Gives the last axis mean 0 and variance 1, then scales and shifts it.
    pub fn layer_norm(x: T[.., k], gamma: T[k], beta: T[k]; epsilon: f32) -> T[.., k] where T: Real {
        let centered = x - mean(k, x);
        centered * (1.0 / sqrt(mean(k, centered * centered) + epsilon)) * gamma + beta
    }

    /// Divides the last axis by its root mean square, then scales it.
    pub fn rms_norm(x: T[.., k], gamma: T[k]; epsilon: f32) -> T[.., k] where T: Real {
        x * (1.0 / sqrt(mean(k, x * x) + epsilon)) * gamma
    }
}

pub(super) const KERNELS: &[crate::Kernel] = &[SOFTMAX, LOG_SOFTMAX, LAYER_NORM, RMS_NORM];
