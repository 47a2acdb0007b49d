//! Quantizers that compute their own scales. Each gives plain codes and their parameters.

library! {
    fn reciprocal_or_zero(v) { if v == 0.0 { 0.0 } else { 1.0 / v } }

    /// ONNX's DynamicQuantizeLinear: `u8` codes, then their scale and their zero point.
    ///
    /// The range is widened to include 0. An input of zeros gets the scale 1.
    pub fn dynamic_quantize(x: Float) -> (u8, f32[], u8[]) {
        let low = min(min_over(.., x), 0.0);
        let high = max(max_over(.., x), 0.0);
        let scale = if high == low { 1.0 } else { (high - low) / 255.0 };
        let zero_point = round(-low / scale) as u8;
        (round(x / scale) + zero_point, scale, zero_point)
    }

    /// Symmetric `i8` codes, and a scale for each row of the last axis. A row of zeros gets the scale 1.
    ///
    /// ```
    /// use kernelsmith::{View, ViewMut, ops};
    ///
    /// let x = View::new(&[254.0_f32, -10.0, 1.0, -63.5], &[2, 2])?;
    /// let (mut codes, mut scales) = ([0_i8; 4], [0.0_f32; 2]);
    /// ops::quantize_rows(x, ViewMut::new(&mut codes, &[2, 2])?, &mut scales)?;
    /// assert_eq!((codes, scales), ([127, -5, 2, -127], [2.0, 0.5]));
    /// # Ok::<(), kernelsmith::Error>(())
    /// ```
    pub fn quantize_rows(x: Float[.., k]) -> (i8[.., k], f32[..]) {
        let step = max_over(k, abs(x)) / 127.0;
        let scale = if step == 0.0 { 1.0 } else { step };
        (round(x / scale), scale)
    }

    /// GGUF's Q8_0: the codes and the scale of each block of 32. A value is `code * scale`.
    pub fn q8_0(x: Float[.., k = 32]) -> (i8[.., k], f16[..]) {
        let scale = max_over(k, abs(x)) / 127.0;
        (round_away(x * reciprocal_or_zero(scale)), scale)
    }

    /// GGUF's Q4_0: the codes and the scale of each block of 32. A value is `(code - 8) * scale`.
    ///
    /// The codes come in order. A GGUF file puts codes `i` and `i + 16` of a block in one byte.
    pub fn q4_0(x: Float[.., k = 32]) -> (u4[.., k], f16[..]) {
        let peak = max_over(k, if index(k) == argmax_over(k, abs(x)) { x } else { -INF });
        let scale = peak / -8.0;
        (x * reciprocal_or_zero(scale) + 8.5, scale)
    }

    /// OCP's MXFP4: the elements and the shared scale of each block of 32. A value is
    /// `element * scale`.
    pub fn mxfp4(x: Float[.., k = 32]) -> (f4e2m1[.., k], e8m0[..]) {
        let scale = (max_over(k, abs(x)) as e8m0 / 4.0) as e8m0;
        (x * (1.0 / scale), scale)
    }
}

pub(super) const KERNELS: &[crate::Kernel] = &[DYNAMIC_QUANTIZE, QUANTIZE_ROWS, Q8_0, Q4_0, MXFP4];
