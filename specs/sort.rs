//! Selection and sorting along the last axis. For another axis, pass permuted views.

library! {
    type Ranked = Float | i32 | i64;

    /// The `k` greatest elements in order, and their positions. NaN comes first, and of equals the earlier.
    ///
    /// ```
    /// let (mut values, mut positions) = ([0.0_f32; 2], [0; 2]);
    /// kernelsmith::ops::top_k(&[1.0_f32, 7.0, 3.0, 7.0], &mut values, &mut positions, 2)?;
    /// assert_eq!((values, positions), ([7.0, 7.0], [1, 3]));
    /// # Ok::<(), kernelsmith::Error>(())
    /// ```
    pub fn top_k(x: T[.., v]; k: i32) -> (T[.., j], i32[.., j]) where T: Ranked, j = k { top_over(v, j, x) }

    /// All the elements in order, and their positions. NaN counts as the greatest, and equals keep their order.
    ///
    /// ```
    /// let (mut values, mut positions) = ([0; 4], [0; 4]);
    /// kernelsmith::ops::sort(&[7, 1, 7, 3], &mut values, &mut positions, false)?;
    /// assert_eq!((values, positions), ([1, 3, 7, 7], [1, 3, 0, 2]));
    /// # Ok::<(), kernelsmith::Error>(())
    /// ```
    pub fn sort(x: T[.., v]; descending: bool) -> (T[.., v], i32[.., v]) where T: Ranked, j = len(v) {
        // An ascending order is the reverse of the descending order of the reversed row.
        let (first, step) = if descending { (0, 1) } else { (len(v) - 1, -1) };
        let (values, positions) = top_over(v, j, x[v = first + step * v]);
        (values[j = first + step * v], first + step * positions[j = first + step * v])
    }
}

pub(super) const KERNELS: &[crate::Kernel] = &[TOP_K, SORT];
