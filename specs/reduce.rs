//! Reductions over one axis, which the output lacks.

library! {
    /// The sum.
    pub fn reduce_sum(x: T[.., axis]; axis: axis) -> T[..] where T: Real { sum_over(axis, x) }

    /// The mean.
    pub fn reduce_mean(x: T[.., axis]; axis: axis) -> T[..] where T: Real { sum_over(axis, x) / len(axis) }

    /// The maximum. NaN wins.
    pub fn reduce_max(x: T[.., axis]; axis: axis) -> T[..] where T: Real { max_over(axis, x) }

    /// The minimum. NaN wins.
    pub fn reduce_min(x: T[.., axis]; axis: axis) -> T[..] where T: Real { min_over(axis, x) }

    /// The position of the first NaN, or else of the first maximum.
    pub fn argmax(x: T[.., axis]; axis: axis) -> i32[..] where T: Real { argmax_over(axis, x) }

    /// The position of the first NaN, or else of the first minimum.
    pub fn argmin(x: T[.., axis]; axis: axis) -> i32[..] where T: Real { argmin_over(axis, x) }
}

pub(super) const KERNELS: &[crate::Kernel] = &[REDUCE_SUM, REDUCE_MEAN, REDUCE_MAX, REDUCE_MIN, ARGMAX, ARGMIN];
