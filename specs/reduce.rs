//! Reductions over one axis, which the output lacks.

library! {
    /// The sum.
    ///
    /// ```
    /// use kernelsmith::{View, ops};
    ///
    /// let mut columns = [0.0_f32; 2];
    /// ops::reduce_sum(View::new(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2])?, &mut columns, 0)?;
    /// assert_eq!(columns, [4.0, 6.0]);
    /// # Ok::<(), kernelsmith::Error>(())
    /// ```
    pub fn reduce_sum(x: T[.., axis]; axis: axis) -> T[..] where T: Real { sum_over(axis, x) }

    /// The mean.
    pub fn reduce_mean(x: T[.., axis]; axis: axis) -> T[..] where T: Real {
        if is_finite(mean_over(axis, x)) { mean_over(axis, x) } else { mean_over(axis, x * shrink()) / shrink() }
    }

    /// The maximum. NaN wins.
    pub fn reduce_max(x: T[.., axis]; axis: axis) -> T[..] where T: Real { max_over(axis, x) }

    /// The minimum. NaN wins.
    pub fn reduce_min(x: T[.., axis]; axis: axis) -> T[..] where T: Real { min_over(axis, x) }

    /// The position of the first NaN, or else of the first maximum.
    pub fn argmax(x: T[.., axis]; axis: axis) -> i32[..] where T: Real | i32 { argmax_over(axis, x) }

    /// The position of the first NaN, or else of the first minimum.
    pub fn argmin(x: T[.., axis]; axis: axis) -> i32[..] where T: Real { argmin_over(axis, x) }
}

pub(super) const KERNELS: &[crate::Kernel] = &[REDUCE_SUM, REDUCE_MEAN, REDUCE_MAX, REDUCE_MIN, ARGMAX, ARGMIN];
