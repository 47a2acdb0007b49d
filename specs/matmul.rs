//! Matrix products.

library! {
    type Weights = Float | Table;

    /// The matrix product. Leading axes batch, and broadcast.
    ///
    /// Sums of integer codes are exact. `b` may be a `Packed`.
    ///
    /// ```
    /// use kernelsmith::{View, ViewMut, affine, ops, symmetric};
    ///
    /// let a = affine(View::new(&[255_u8, 255], &[1, 2])?, 1.0, 0);
    /// let b = symmetric(View::new(&[127_i8, 127], &[2, 1])?, 1.0);
    /// let mut y = [0.0_f32];
    /// ops::matmul(a, b, ViewMut::new(&mut y, &[1, 1])?)?;
    /// assert_eq!(y, [64_770.0]);
    /// # Ok::<(), kernelsmith::Error>(())
    /// ```
    pub fn matmul(a: Float | Bytes[.., m, k], b: Weights[.., k, n]) -> Float | affine<u8 | i8>[.., m, n] {
        dot(k, a, b)
    }

    /// A fully connected layer, with a row of `weights` for each output. They may be a `Packed`.
    pub fn linear(x: Float | Bytes[.., k], weights: Weights[n, k], bias: f32[n]) -> Float | affine<u8 | i8>[.., n] {
        dot(k, x, weights) + bias
    }

    /// The exact product of plain bytes, each less its zero point: ONNX's `MatMulInteger`.
    ///
    /// A sum that does not fit an `i32` saturates. `b` may be a `Packed`.
    ///
    /// ```
    /// use kernelsmith::{View, ViewMut, ops};
    ///
    /// let (a, b) = (View::new(&[255_u8; 519], &[1, 519])?, View::new(&[127_i8; 519], &[519, 1])?);
    /// let mut y = [0];
    /// ops::matmul_integer(a, b, ViewMut::new(&mut y, &[1, 1])?, 0, 0)?;
    /// assert_eq!(y, [16_807_815]);
    /// # Ok::<(), kernelsmith::Error>(())
    /// ```
    pub fn matmul_integer(a: u8 | i8[.., m, k], b: u8 | i8[.., k, n]; a_zero_point: i32, b_zero_point: i32) -> i32[.., m, n] {
        dot(k, a - a_zero_point, b - b_zero_point)
    }
}

pub(super) const KERNELS: &[crate::Kernel] = &[MATMUL, LINEAR, MATMUL_INTEGER];
