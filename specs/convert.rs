//! Conversions between storages.

library! {
    /// Quantizes floats, or codes that are quantized per tensor.
    ///
    /// ```
    /// use kernelsmith::{affine, ops};
    ///
    /// let mut y = [0_u8; 3];
    /// ops::quantize(&[1.0_f32, -0.75, 900.0], affine(&mut y, 0.5, 10))?;
    /// assert_eq!(y, [12, 8, 255]);
    /// # Ok::<(), kernelsmith::Error>(())
    /// ```
    pub fn quantize(x: AnyFloat | affine<Code>) -> affine<Code, per_tensor | per_axis | blocked> { x }

    /// Gives the real numbers that codes stand for.
    ///
    /// ```
    /// use kernelsmith::{affine, ops};
    ///
    /// let mut y = [0.0_f32; 2];
    /// ops::dequantize(affine(&[12_u8, 8], 0.5, 10), &mut y)?;
    /// assert_eq!(y, [1.0, -1.0]);
    /// # Ok::<(), kernelsmith::Error>(())
    /// ```
    pub fn dequantize(x: affine<Code, per_tensor | per_axis | blocked>) -> AnyFloat { x }

    /// Converts between plain dtypes, rounding once. To an integer it truncates and saturates.
    ///
    /// ```
    /// let mut y = [0_i8; 3];
    /// kernelsmith::ops::cast(&[-1.9_f32, 300.0, f32::NAN], &mut y)?;
    /// assert_eq!(y, [-1, 127, 0]);
    /// # Ok::<(), kernelsmith::Error>(())
    /// ```
    pub fn cast(x: Plain) -> Plain { x }

    /// Arm NN's fake quantization: the `u8` **codes** for the range `min..=max`, held in floats.
    ///
    /// For the values that codes stand for, see [`round_trip`].
    pub fn fake_quantize(x: f32; min: f32, max: f32) -> f32 {
        let scale = (max - min) / 255.0;
        let zero_point = trunc(-min * 255.0 / (max - min));
        let code = round_away(x / scale) + zero_point;
        (if is_nan(code) { zero_point } else { code }) as u8
    }

    /// Quantizes to codes in `min..=max` and dequantizes again: PyTorch's fake quantization, but with
    /// true division. NaN gives 0.
    pub fn round_trip(x: T; scale: f32, zero_point: i32, min: i32, max: i32) -> T where T: Float {
        let steps = if is_nan(x) { 0.0 } else { round(x / scale) };
        (clamp(steps + zero_point, min, max) - zero_point) * scale
    }
}

pub(super) const KERNELS: &[crate::Kernel] = &[QUANTIZE, DEQUANTIZE, CAST, FAKE_QUANTIZE, ROUND_TRIP];
