//! Normalizations along an axis.

library! {
    /// A rough mean, what its rounding left out, and the variance.
    fn moments(k, v) {
        let rough = mean_over(k, v);
        let rest = mean_over(k, v - rough);
        (rough, rest, mean_over(k, (v - rough) * (v - rough)) - rest * rest)
    }

    /// `v` with mean 0 and variance 1 along `k`. A row whose squares overflow is shrunk first.
    fn standardized(k, v, epsilon) {
        let (_, _, quick) = moments(k, v);
        let by = if is_finite(quick) { 1.0 } else { shrink() };
        let (rough, rest, variance) = if is_finite(quick) { moments(k, v) } else { moments(k, v * shrink()) };
        let spread = max(variance, 0.0) + epsilon * by * by;
        (fma(v, by, -rough) - rest) * (1.0 / sqrt(if spread == 0.0 { 1.0 } else { spread }))
    }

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

    /// Gives the last axis mean 0 and variance 1, then scales and shifts it. A constant row gives `beta`.
    pub fn layer_norm(x: T[.., k], gamma: T[k], beta: T[k]; epsilon: f32) -> T[.., k] where T: Real {
        standardized(k, x, epsilon) * gamma + beta
    }

    /// Divides the last axis by its root mean square, then scales it.
    pub fn rms_norm(x: T[.., k], gamma: T[k]; epsilon: f32) -> T[.., k] where T: Real {
        let (square, small) = (mean_over(k, x * x), x * shrink());
        let (by, square) = if square < INF { (1.0, square + epsilon) } else { (shrink(), mean_over(k, small * small)) };
        x * (by / sqrt(square)) * gamma
    }

    /// Normalizes each channel of `[batch, channels, ...]` with a mean and a variance that are given.
    pub fn batch_norm(x: T[n, c, ..], scale: T[c], bias: T[c], mean: T[c], variance: T[c]; epsilon: f32) -> T[n, c, ..] where T: Float {
        fma(x - mean, scale / sqrt(variance + epsilon), bias)
    }

    /// As [`layer_norm`], over each of `groups` runs of channels and all the later axes.
    pub fn group_norm(x: T[n, (g, c), ..], scale: T[(g, c)], bias: T[(g, c)]; groups: i32, epsilon: f32) -> T[n, (g, c), ..]
    where T: Float, g = groups
    {
        standardized([c, ..], x, epsilon) * scale + bias
    }

    /// As [`group_norm`], with a group for each channel.
    pub fn instance_norm(x: T[n, c, ..], scale: T[c], bias: T[c]; epsilon: f32) -> T[n, c, ..] where T: Float {
        standardized(.., x, epsilon) * scale + bias
    }
}

pub(super) const KERNELS: &[crate::Kernel] = &[SOFTMAX, LOG_SOFTMAX, LAYER_NORM, RMS_NORM, BATCH_NORM, GROUP_NORM, INSTANCE_NORM];
