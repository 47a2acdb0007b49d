//! Comparisons of real values, and selection.

library! {
    /// Whether `a == b`.
    pub fn equal(a: T, b: T) -> bool where T: Real | i32 { a == b }

    /// Whether `a != b`.
    pub fn not_equal(a: T, b: T) -> bool where T: Real | i32 { a != b }

    /// Whether `a < b`.
    pub fn less(a: T, b: T) -> bool where T: Real | i32 { a < b }

    /// Whether `a <= b`.
    pub fn less_equal(a: T, b: T) -> bool where T: Real | i32 { a <= b }

    /// Whether `a > b`.
    pub fn greater(a: T, b: T) -> bool where T: Real | i32 { a > b }

    /// Whether `a >= b`.
    pub fn greater_equal(a: T, b: T) -> bool where T: Real | i32 { a >= b }

    /// `a` where `condition` is true, and `b` elsewhere: NumPy's `where`.
    ///
    /// ```
    /// let mut y = [0.0_f32; 2];
    /// kernelsmith::ops::select(&[true, false], &[1.0_f32, 2.0], &[-1.0_f32], &mut y)?;
    /// assert_eq!(y, [1.0, -1.0]);
    /// # Ok::<(), kernelsmith::Error>(())
    /// ```
    pub fn select(condition: bool, a: T, b: T) -> T where T: Real | i32 { if condition { a } else { b } }
}

pub(super) const KERNELS: &[crate::Kernel] = &[EQUAL, NOT_EQUAL, LESS, LESS_EQUAL, GREATER, GREATER_EQUAL, SELECT];
