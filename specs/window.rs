//! Convolutions, pools and resizing. An image is `[batch, channels, spatial...]`, with any strides.
//!
//! `pads` lists the beginning of each spatial axis, and then the end of each.

library! {
    type Image = f32 | f16 | affine<u8 | i8>;
    type Filters = f32 | f16 | affine<u8 | i8, per_tensor | per_axis>;
    type Bias = f32 | affine<i32, per_tensor | per_axis>;
    type Pooled = Float | affine<u8 | i8>;

    /// Where the pixels of a resized image lie, if an axis goes from length `n` to `m`.
    #[non_exhaustive]
    pub enum Coordinates {
        /// Pixel `o` is at `(o + 0.5) * n / m - 0.5`.
        HalfPixel,
        /// It is at `o * n / m`.
        Asymmetric,
        /// It is at `o * (n - 1) / (m - 1)`, or at 0 if `m` is 1.
        AlignCorners,
    }

    /// Which pixel is nearest to a place.
    #[non_exhaustive]
    pub enum Nearest {
        /// The one at or before it.
        Floor,
        /// The closer one, or of two the first.
        RoundPreferFloor,
    }

    /// A length, or else -1, which is an error.
    fn checked(length, taps, stride, dilation) { if min(taps, min(stride, dilation)) < 1 { -1 } else { length } }

    fn span(taps, dilation) { (taps - 1) * dilation + 1 }

    /// The windows that fit an axis. `ceil_mode` adds a partial one that starts before the padding.
    fn windows(size, taps, stride, dilation, before, after, ceil_mode) {
        let room = size + before + after - span(taps, dilation);
        let whole = floor(room / stride) + 1;
        checked(whole + (ceil_mode && ceil(room / stride) == whole && whole * stride < size + before), taps, stride, dilation)
    }

    fn spread(size, taps, stride, dilation, before, after, extra) {
        checked((size - 1) * stride + span(taps, dilation) - before - after + extra, taps, stride, dilation)
    }

    /// The position that a tap of a window reads.
    fn tap(window, number, stride, dilation, before) { window * stride + number * dilation - before }

    /// The taps of a window that an average counts, or 1 if there are none. `as` makes the count exact.
    fn counted(window, size, taps, stride, dilation, before, after, with_pads) {
        let start = window * stride - before;
        let (first, end) = if with_pads { (0, size + after) } else { (max(ceil(-start / dilation), 0), size) };
        max(min(ceil((end - start) / dilation), taps) - first, 1) as f32
    }

    /// The place of a pixel, as a numerator and a denominator.
    fn place(o, n, m, coordinates) {
        if coordinates == HalfPixel { ((2 * o + 1) * n - m, 2 * m) }
        else if coordinates == Asymmetric { (o * n, m) }
        else { (o * (n - 1), max(m - 1, 1)) }
    }

    fn nearest_to(o, n, m, coordinates, nearest) {
        let (a, b) = place(o, n, m, coordinates);
        clamp(if nearest == Floor { floor(a / b) } else { ceil((2 * a - b) / (2 * b)) }, 0, n - 1)
    }

    /// A weight is a whole number of 2^-24, so that 1 less it is exact in `f32`.
    fn weight_units() { 16777216 }

    /// The pixels on both sides of a place, which are one pixel if the place is on it, and the weight
    /// of the second.
    fn neighbours(o, n, m, coordinates) {
        let (a, b) = place(o, n, m, coordinates);
        // `a` is negative only before the first pixel, where the two neighbours are the same.
        let fraction = (a % b) as f32 / b as f32;
        let weight = clamp(round(fraction * weight_units()), 1, weight_units() - 1) / weight_units();
        (clamp(floor(a / b), 0, n - 1), clamp(ceil(a / b), 0, n - 1), weight)
    }

    /// A number between `a` and `b`. Neither weight is 0, which would make NaN of an infinity, and
    /// the two add up to exactly 1, so that finite pixels cannot overflow.
    fn blend(a, b, weight) { if a == b { a } else { fma(weight, b, (1 - weight) * a) } }

    /// Convolution along one axis. The `weights` may be packed over the axes `[2, 1]`.
    pub fn conv1d(
        x: Image[n, (g, c), w], weights: Filters[(g, o), c, s], bias: Bias[(g, o)];
        group: i32, strides: [i32; 1], dilations: [i32; 1], pads: [i32; 2],
    ) -> Image[n, (g, o), j]
    where g = group, j = windows(len(w), len(s), strides[0], dilations[0], pads[0], pads[1], false)
    {
        dot([s, c], x[w = tap(j, s, strides[0], dilations[0], pads[0]), else 0.0], weights) + bias
    }

    /// Convolution along two axes, which is depthwise if `group` is the number of channels. The
    /// `weights` may be packed over the axes `[2, 3, 1]`.
    ///
    /// ```
    /// use kernelsmith::{View, ViewMut, ops};
    ///
    /// let x = View::new(&[1.0_f32, 2.0, 3.0, 4.0], &[1, 1, 2, 2])?;
    /// let ones = View::new(&[1.0_f32; 4], &[1, 1, 2, 2])?;
    /// let mut y = [0.0_f32; 4];
    /// ops::conv2d(x, ones, &[0.5_f32], ViewMut::new(&mut y, &[1, 1, 2, 2])?, 1, [1, 1], [1, 1], [1, 1, 0, 0])?;
    /// assert_eq!(y, [1.5, 3.5, 4.5, 10.5]);
    /// # Ok::<(), kernelsmith::Error>(())
    /// ```
    pub fn conv2d(
        x: Image[n, (g, c), h, w], weights: Filters[(g, o), c, r, s], bias: Bias[(g, o)];
        group: i32, strides: [i32; 2], dilations: [i32; 2], pads: [i32; 4],
    ) -> Image[n, (g, o), i, j]
    where
        g = group,
        i = windows(len(h), len(r), strides[0], dilations[0], pads[0], pads[2], false),
        j = windows(len(w), len(s), strides[1], dilations[1], pads[1], pads[3], false),
    {
        let (row, column) = (tap(i, r, strides[0], dilations[0], pads[0]), tap(j, s, strides[1], dilations[1], pads[1]));
        dot([r, s, c], x[h = row, w = column, else 0.0], weights) + bias
    }

    /// Transposed convolution along one axis. The `weights` may be packed over the axes `[2, 0]`.
    pub fn conv_transpose1d(
        x: f32[n, (g, c), w], weights: f32[(g, c), o, s], bias: f32[(g, o)];
        group: i32, strides: [i32; 1], dilations: [i32; 1], pads: [i32; 2], output_padding: [i32; 1],
    ) -> f32[n, (g, o), j]
    where g = group, j = spread(len(w), len(s), strides[0], dilations[0], pads[0], pads[1], output_padding[0])
    {
        dot([s, c], x[w = (j + pads[0] - s * dilations[0]) / strides[0], else 0.0], weights) + bias
    }

    /// Transposed convolution along two axes. The `weights` may be packed over the axes `[2, 3, 0]`.
    pub fn conv_transpose2d(
        x: f32[n, (g, c), h, w], weights: f32[(g, c), o, r, s], bias: f32[(g, o)];
        group: i32, strides: [i32; 2], dilations: [i32; 2], pads: [i32; 4], output_padding: [i32; 2],
    ) -> f32[n, (g, o), i, j]
    where
        g = group,
        i = spread(len(h), len(r), strides[0], dilations[0], pads[0], pads[2], output_padding[0]),
        j = spread(len(w), len(s), strides[1], dilations[1], pads[1], pads[3], output_padding[1]),
    {
        let (row, column) = ((i + pads[0] - r * dilations[0]) / strides[0], (j + pads[1] - s * dilations[1]) / strides[1]);
        dot([r, s, c], x[h = row, w = column, else 0.0], weights) + bias
    }

    /// The maximum of each window along one axis. Padding takes no part, and NaN wins.
    pub fn max_pool1d(x: T[n, c, w]; kernel: [i32; 1], strides: [i32; 1], dilations: [i32; 1], pads: [i32; 2], ceil_mode: bool) -> T[n, c, j]
    where T: Pooled | u8 | i8, s = kernel[0], j = windows(len(w), kernel[0], strides[0], dilations[0], pads[0], pads[1], ceil_mode)
    {
        max_over(s, x[w = tap(j, s, strides[0], dilations[0], pads[0]), else -INF])
    }

    /// As [`max_pool1d`], along two axes.
    pub fn max_pool2d(x: T[n, c, h, w]; kernel: [i32; 2], strides: [i32; 2], dilations: [i32; 2], pads: [i32; 4], ceil_mode: bool) -> T[n, c, i, j]
    where
        T: Pooled | u8 | i8, r = kernel[0], s = kernel[1],
        i = windows(len(h), kernel[0], strides[0], dilations[0], pads[0], pads[2], ceil_mode),
        j = windows(len(w), kernel[1], strides[1], dilations[1], pads[1], pads[3], ceil_mode),
    {
        let (row, column) = (tap(i, r, strides[0], dilations[0], pads[0]), tap(j, s, strides[1], dilations[1], pads[1]));
        max_over([r, s], x[h = row, w = column, else -INF])
    }

    /// The average of each window along one axis. A window that holds only padding gives 0.
    pub fn avg_pool1d(
        x: T[n, c, w]; kernel: [i32; 1], strides: [i32; 1], dilations: [i32; 1], pads: [i32; 2], ceil_mode: bool, count_include_pad: bool,
    ) -> T[n, c, j]
    where T: Pooled, s = kernel[0], j = windows(len(w), kernel[0], strides[0], dilations[0], pads[0], pads[1], ceil_mode)
    {
        let count = counted(j, len(w), kernel[0], strides[0], dilations[0], pads[0], pads[1], count_include_pad);
        sum_over(s, x[w = tap(j, s, strides[0], dilations[0], pads[0]), else 0.0]) * (1.0 / count)
    }

    /// As [`avg_pool1d`], along two axes.
    pub fn avg_pool2d(
        x: T[n, c, h, w]; kernel: [i32; 2], strides: [i32; 2], dilations: [i32; 2], pads: [i32; 4], ceil_mode: bool, count_include_pad: bool,
    ) -> T[n, c, i, j]
    where
        T: Pooled, r = kernel[0], s = kernel[1],
        i = windows(len(h), kernel[0], strides[0], dilations[0], pads[0], pads[2], ceil_mode),
        j = windows(len(w), kernel[1], strides[1], dilations[1], pads[1], pads[3], ceil_mode),
    {
        let (row, column) = (tap(i, r, strides[0], dilations[0], pads[0]), tap(j, s, strides[1], dilations[1], pads[1]));
        let rows = counted(i, len(h), kernel[0], strides[0], dilations[0], pads[0], pads[2], count_include_pad);
        let columns = counted(j, len(w), kernel[1], strides[1], dilations[1], pads[1], pads[3], count_include_pad);
        sum_over([r, s], x[h = row, w = column, else 0.0]) * (1.0 / (rows * columns))
    }

    /// Resizes an image to the output's shape, copying the nearest pixel.
    pub fn resize_nearest(x: T[n, c, h, w]; coordinates: Coordinates, nearest: Nearest) -> T[n, c, i, j] where T: Pooled {
        x[h = nearest_to(i, len(h), len(i), coordinates, nearest), w = nearest_to(j, len(w), len(j), coordinates, nearest)]
    }

    /// Resizes an image to the output's shape, blending the two neighbours along each axis.
    ///
    /// ```
    /// use kernelsmith::{View, ViewMut, ops};
    ///
    /// let (x, mut y) = (View::new(&[0.0_f32, 4.0], &[1, 1, 1, 2])?, [0.0_f32; 4]);
    /// ops::resize_linear(x, ViewMut::new(&mut y, &[1, 1, 1, 4])?, ops::Coordinates::HalfPixel)?;
    /// assert_eq!(y, [0.0, 1.0, 3.0, 4.0]);
    /// # Ok::<(), kernelsmith::Error>(())
    /// ```
    pub fn resize_linear(x: T[n, c, h, w]; coordinates: Coordinates) -> T[n, c, i, j] where T: Pooled {
        let (top, bottom, down) = neighbours(i, len(h), len(i), coordinates);
        let (left, right, across) = neighbours(j, len(w), len(j), coordinates);
        let rows = blend(x[w = left], x[w = right], across);
        blend(rows[h = top], rows[h = bottom], down)
    }
}

pub(super) const KERNELS: &[crate::Kernel] =
    &[CONV1D, CONV2D, CONV_TRANSPOSE1D, CONV_TRANSPOSE2D, MAX_POOL1D, MAX_POOL2D, AVG_POOL1D, AVG_POOL2D, RESIZE_NEAREST, RESIZE_LINEAR];
