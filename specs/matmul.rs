//! Matrix products.

library! {
    type Bytes = affine<u8 | i8, per_tensor | per_axis | blocked>;
    type Weights = Float | affine<u8 | i8 | u4 | i4, per_tensor | per_axis | blocked>;

    /// The matrix product. Leading axes batch, and broadcast.
    pub fn matmul(a: Float | Bytes[.., m, k], b: Weights[.., k, n]) -> Float | affine<u8 | i8>[.., m, n] {
        dot(k, a, b)
    }

    /// A fully connected layer, with a row of `weights` for each output.
    pub fn linear(x: Float | Bytes[.., k], weights: Weights[n, k], bias: f32[n]) -> Float | affine<u8 | i8>[.., n] {
        dot(k, x, weights) + bias
    }
}

pub(super) const KERNELS: &[crate::Kernel] = &[MATMUL, LINEAR];
