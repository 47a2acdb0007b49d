//! Recurrences. Their steps run in order, and reversed views run them backwards.

library! {
    /// The running sum, which includes each element.
    ///
    /// ```
    /// let mut y = [0; 3];
    /// kernelsmith::ops::cumsum(&[1, 2, 3], &mut y, 0)?;
    /// assert_eq!(y, [1, 3, 6]);
    /// # Ok::<(), kernelsmith::Error>(())
    /// ```
    pub fn cumsum(x: T[.., axis]; axis: axis) -> T[.., axis] where T: Float | i32 | i64 { scan(axis, 0, |sum| sum + x) }

    /// An LSTM over `t` steps of a batch `b`. It gives each step's hidden state, and then the last hidden and cell states.
    ///
    /// The gates are in ONNX's order: input, output, forget and cell. `bias` is the sum of ONNX's two. `w` and `r` may be
    /// `Packed`.
    ///
    /// ```
    /// use kernelsmith::{View, ViewMut, ops};
    ///
    /// // With no weights each gate is half open, so one step halves the cell.
    /// let (zero, zeros) = (View::new(&[0.0_f32], &[1, 1])?, View::new(&[0.0_f32; 4], &[4, 1])?);
    /// let (x, c0) = (View::new(&[1.0_f32], &[1, 1, 1])?, View::new(&[3.0_f32], &[1, 1])?);
    /// let [mut steps, mut h, mut c] = [[0.0_f32]; 3];
    /// let (each, last_h) = (ViewMut::new(&mut steps, &[1, 1, 1])?, ViewMut::new(&mut h, &[1, 1])?);
    /// ops::lstm(x, zeros, zeros, &[0.0_f32; 4], zero, c0, each, last_h, ViewMut::new(&mut c, &[1, 1])?)?;
    /// assert!(c == [1.5] && (h[0] - 0.5 * 1.5_f32.tanh()).abs() < 1e-6);
    /// # Ok::<(), kernelsmith::Error>(())
    /// ```
    pub fn lstm(x: f32[t, b, e], w: T[(g = 4, n), e], r: T[(g, n), k], bias: f32[(g, n)], h0: f32[b, n], c0: f32[b, n])
        -> (f32[t, b, n], f32[b, n], f32[b, n]) where T: f32 | f16, k = len(n) {
        let (h, c) = scan(t, (h0, c0), |(h, c)| {
            let z = dot(e, x, w) + bias + dot(k, h[n = k], r);
            let c = sigmoid(z[g = 2]) * c + sigmoid(z[g = 0]) * tanh(z[g = 3]);
            (sigmoid(z[g = 1]) * tanh(c), c)
        });
        (h, h[t = len(t) - 1], c[t = len(t) - 1])
    }

    /// A GRU as PyTorch has it, and ONNX with `linear_before_reset`. It gives each step's state, and then the last.
    ///
    /// The gates are in ONNX's order: update, reset and hidden. `w` and `r` may be `Packed`.
    pub fn gru(x: f32[t, b, e], w: T[(g = 3, n), e], r: T[(g, n), k], w_bias: f32[(g, n)], r_bias: f32[(g, n)], h0: f32[b, n])
        -> (f32[t, b, n], f32[b, n]) where T: f32 | f16, k = len(n) {
        let h = scan(t, h0, |h| {
            let (of_x, of_h) = (dot(e, x, w) + w_bias, dot(k, h[n = k], r) + r_bias);
            let (update, reset) = (sigmoid(of_x[g = 0] + of_h[g = 0]), sigmoid(of_x[g = 1] + of_h[g = 1]));
            (1.0 - update) * tanh(of_x[g = 2] + reset * of_h[g = 2]) + update * h
        });
        (h, h[t = len(t) - 1])
    }

    /// Mamba's selective scan, for `d` channels with `n` states each. It gives each step's output, and the last state.
    pub fn selective_scan(x: f32[.., t, d], delta: f32[.., t, d], a: f32[d, n], b: f32[.., t, n], c: f32[.., t, n], h0: f32[.., d, n])
        -> (f32[.., t, d], f32[.., d, n]) {
        let h = scan(t, h0, |h| fma(exp(delta * a), h, delta * x * b));
        (sum_over(n, h * c), h[t = len(t) - 1])
    }
}

pub(super) const KERNELS: &[crate::Kernel] = &[CUMSUM, LSTM, GRU, SELECTIVE_SCAN];
