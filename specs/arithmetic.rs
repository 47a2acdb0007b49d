//! Elementwise arithmetic, with broadcasting. Plain `i32` is exact, and saturates.

library! {
    /// The sum.
    ///
    /// ```
    /// use kernelsmith::{affine, ops};
    ///
    /// let mut y = [0_u8; 2];
    /// ops::add(affine(&[12_u8, 16], 0.5, 10), affine(&[2_u8], 2.0, 0), affine(&mut y, 0.25, 0))?;
    /// assert_eq!(y, [20, 28]);
    /// # Ok::<(), kernelsmith::Error>(())
    /// ```
    pub fn add(a: T, b: T) -> T where T: Real | i32 { a + b }

    /// The difference.
    pub fn sub(a: T, b: T) -> T where T: Real | i32 { a - b }

    /// The product.
    pub fn mul(a: T, b: T) -> T where T: Real | i32 { a * b }

    /// The quotient.
    pub fn div(a: T, b: T) -> T where T: Real { a / b }

    /// The greater. NaN wins, and -0 is less than +0.
    pub fn maximum(a: T, b: T) -> T where T: Real | i32 { max(a, b) }

    /// The lesser. NaN wins, and -0 is less than +0.
    pub fn minimum(a: T, b: T) -> T where T: Real | i32 { min(a, b) }

    /// The magnitude.
    pub fn abs(x: T) -> T where T: Real | i32 { abs(x) }

    /// The negation.
    pub fn neg(x: T) -> T where T: Real | i32 { -x }
}

pub(super) const KERNELS: &[crate::Kernel] = &[ADD, SUB, MUL, DIV, MAXIMUM, MINIMUM, ABS, NEG];
