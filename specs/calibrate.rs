//! Quantizers that compute their own scales. Each gives plain codes and their parameters.

library! {
    fn reciprocal_or_zero(v) { if v == 0.0 { 0.0 } else { 1.0 / v } }

    /// The greatest number in `v`, but at least 0 and finite. That is `quick`, unless a NaN has won.
    fn top(k, v, quick, has_nan) {
        let greatest = if has_nan { max_over(k, if is_nan(v) { 0.0 } else { v }) } else { quick };
        clamp(greatest, 0.0, 3.4028235e38)
    }

    /// The scale at which `steps` reach `range`. It is not rounded down so far that they fall short.
    fn scale_for(range, steps) {
        let scale = range / steps;
        if range == 0.0 { 1.0 } else if fma(scale, steps + 0.5, -range) < 0.0 { scale + 1e-45 } else { scale }
    }

    /// ONNX's DynamicQuantizeLinear: `u8` codes, then their scale and their zero point.
    ///
    /// The range is widened to include 0. An input of zeros, or an empty one, gets the scale 1. The
    /// scale is always finite: NaN takes no part in it, and an infinity counts as the greatest `f32`.
    pub fn dynamic_quantize(x: Float) -> (u8, f32[], u8[]) {
        let all = only(.., true);
        // Asking both extremes puts them in one pass.
        let has_nan = is_nan(max_over(all, x)) || is_nan(min_over(all, x));
        let (below, high) = (top(all, -x, -min_over(all, x), has_nan), top(all, x, max_over(all, x), has_nan));
        let scale = if is_finite(high + below) { scale_for(high + below, 255.0) } else { high / 255.0 + below / 255.0 };
        let zero_point = round(below / scale) as u8;
        (round(x / scale) + zero_point, scale, zero_point)
    }

    /// Symmetric `i8` codes, and a scale for each row of the last axis. Scales are chosen as by
    /// [`dynamic_quantize`].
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
        let peak = max_over(k, abs(x));
        let scale = scale_for(top(k, abs(x), peak, is_nan(peak)), 127.0);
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
