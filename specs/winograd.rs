//! Winograd's convolution.
//!
//! It has 3 x 3 filters and a stride of 1. These are the transforms and the product that make it up.
//!
//! Each tile of outputs is the values of two polynomials at some *points*, multiplied and interpolated.
//! F(4 x 4, 3 x 3) has the points 0, 1, -1, 2, -2 and infinity. F(2 x 2, 3 x 3) lacks 2 and -2.

library! {
    fn one_of_three(p, a, b, c) { if p == 0 { a } else if p == 1 { b } else { c } }
    fn one_of_four(p, a, b, c, d) { if p < 3 { one_of_three(p, a, b, c) } else { d } }
    fn one_of_six(p, a, b, c, d, e, f) { if p < 4 { one_of_four(p, a, b, c, d) } else if p == 4 { e } else { f } }

    /// What a point multiplies one of the three taps of a filter by.
    fn filter_factor(p, tap) {
        let point = one_of_six(p, 0, 1, -1, 2, -2, 0);
        let power = if p == len(p) - 1 { tap == 2 } else { one_of_three(tap, 1, point, point * point) };
        power / if len(p) == 6 { one_of_six(p, 4, -6, -6, 24, 24, 1) } else { one_of_four(p, 1, 2, 2, 1) }
    }

    /// The tiles of so many outputs that cover a padded axis.
    fn tiles(size, before, after, tile) { ceil(max(size + before + after - 2, 0) / tile) }

    /// One of the inputs of tile `j`.
    fn input_of_tile(x, tile, before, number) { x[w = tile * j + number - before, else 0.0] }

    /// Transforms 3 x 3 filters for Winograd's convolution, whose tiles have `tile` by `tile` outputs.
    ///
    /// That convolution takes 2.25 multiplications for each 9 of `conv2d` with a `tile` of 4, and 4
    /// with a `tile` of 2, which wastes less on a small image. It pays from about 32 channels on.
    /// Its steps are the two passes of [`winograd4_input`], [`winograd_product`] and the two passes of
    /// [`winograd4_output`], or else the same with `winograd2`. They are fastest if each tensor has
    /// the points outermost in memory, then the batch, the rows, the columns and last the channels.
    ///
    /// It is other arithmetic than `conv2d`, though it too gives the same bits on every CPU. Over the
    /// root mean square of the outputs, that of the difference is under 5e-6 with a `tile` of 4, and
    /// under 2e-6 with 2, for up to 512 channels of uniform numbers. A NaN or an infinity can spread to
    /// the whole tile.
    ///
    /// ```
    /// use kernelsmith::{View, ViewMut, ops};
    ///
    /// let (x, ones) = ([1.0_f32, 2.0, 3.0, 4.0], [1.0_f32; 9]);
    /// let (points, mut filters) = ([4, 4, 1, 1], [0.0_f32; 16]);
    /// ops::winograd_filters(View::new(&ones, &[1, 1, 3, 3])?, ViewMut::new(&mut filters, &points)?, 2)?;
    ///
    /// let (mut lines, mut tiles, mut products, mut y) = ([0.0_f32; 8], [0.0_f32; 16], [0.0_f32; 16], [0.0_f32; 4]);
    /// let (image, half_way, all_tiles) = ([1, 1, 2, 2], [4, 1, 1, 1, 2], [4, 4, 1, 1, 1, 1]);
    /// ops::winograd2_input(View::new(&x, &image)?, ViewMut::new(&mut lines, &half_way)?, [1, 1])?;
    /// ops::winograd2_input(View::new(&lines, &half_way)?, ViewMut::new(&mut tiles, &all_tiles)?, [1, 1])?;
    /// let (tiles, filters) = (View::new(&tiles, &all_tiles)?, View::new(&filters, &points)?);
    /// ops::winograd_product(tiles, filters, &[0.5_f32], ViewMut::new(&mut products, &all_tiles)?)?;
    /// ops::winograd2_output(View::new(&products, &all_tiles)?, ViewMut::new(&mut lines, &half_way)?)?;
    /// ops::winograd2_output(View::new(&lines, &half_way)?, ViewMut::new(&mut y, &image)?)?;
    /// assert_eq!(y, [10.5; 4]);
    /// # Ok::<(), kernelsmith::Error>(())
    /// ```
    pub fn winograd_filters(weights: f32[o, c, r = 3, s = 3]; tile: i32) -> f32[p, q, o, c]
    where p = if tile == 2 || tile == 4 { tile + 2 } else { -1 }, q = tile + 2
    {
        sum_over([r, s], filter_factor(p, r) * filter_factor(q, s) * weights)
    }

    /// Takes the last axis to 6 points for each tile of 4 outputs, and then swaps the last two axes.
    ///
    /// Two calls take an image `[n, c, h, w]` to `[p, q, n, c, i, j]`. The first has the `pads` before
    /// and after the width, and the second those of the height. See [`winograd_filters`].
    pub fn winograd4_input(x: f32[.., h, w]; pads: [i32; 2]) -> f32[p = 6, .., j, h] where j = tiles(len(w), pads[0], pads[1], 4) {
        let (x0, x1, x2) = (input_of_tile(x, 4, pads[0], 0), input_of_tile(x, 4, pads[0], 1), input_of_tile(x, 4, pads[0], 2));
        let (x3, x4, x5) = (input_of_tile(x, 4, pads[0], 3), input_of_tile(x, 4, pads[0], 4), input_of_tile(x, 4, pads[0], 5));
        let (even_at_1, odd_at_1) = (fma(-4, x2, x4), fma(-4, x1, x3));
        let (even_at_2, odd_at_2) = (x4 - x2, x3 - x1);
        one_of_six(p,
            fma(4, x0 - x2, even_at_2),
            even_at_1 + odd_at_1,
            even_at_1 - odd_at_1,
            fma(2, odd_at_2, even_at_2),
            fma(-2, odd_at_2, even_at_2),
            fma(-4, odd_at_2, x5 - x3))
    }

    /// As [`winograd4_input`], with 4 points for each tile of 2 outputs.
    pub fn winograd2_input(x: f32[.., h, w]; pads: [i32; 2]) -> f32[p = 4, .., j, h] where j = tiles(len(w), pads[0], pads[1], 2) {
        let (x0, x1) = (input_of_tile(x, 2, pads[0], 0), input_of_tile(x, 2, pads[0], 1));
        let (x2, x3) = (input_of_tile(x, 2, pads[0], 2), input_of_tile(x, 2, pads[0], 3));
        one_of_four(p, x0 - x2, x1 + x2, x2 - x1, x3 - x1)
    }

    /// Multiplies transformed tiles by transformed `filters` at each point. The `filters` may be packed
    /// along their last axis. See [`winograd_filters`].
    pub fn winograd_product(tiles: f32[p, q, n, c, i, j], filters: f32[p, q, o, c], bias: f32[o]) -> f32[p, q, n, o, i, j] {
        // Each output of a tile takes the product at the point (1, 1) just once.
        dot(c, tiles, filters) + if p == 1 && q == 1 { bias } else { 0.0 }
    }

    /// Takes the 6 points of the first axis to 4 outputs for each tile `i`, and then swaps the last two axes.
    ///
    /// Two calls take products `[p, q, n, o, i, j]` to an image of whole tiles. If the convolution has
    /// fewer rows or columns, they are the first ones. See [`winograd_filters`].
    pub fn winograd4_output(products: f32[p = 6, .., i, j]) -> f32[.., j, (i, r = 4)] {
        let (even_at_1, odd_at_1) = (products[p = 1] + products[p = 2], products[p = 1] - products[p = 2]);
        let (even_at_2, odd_at_2) = (products[p = 3] + products[p = 4], products[p = 3] - products[p = 4]);
        one_of_four(r,
            products[p = 0] + even_at_1 + even_at_2,
            fma(2, odd_at_2, odd_at_1),
            fma(4, even_at_2, even_at_1),
            fma(8, odd_at_2, odd_at_1) + products[p = 5])
    }

    /// As [`winograd4_output`], with 2 outputs from 4 points.
    pub fn winograd2_output(products: f32[p = 4, .., i, j]) -> f32[.., j, (i, r = 2)] {
        if r == 0 { products[p = 0] + products[p = 1] + products[p = 2] } else { products[p = 1] - products[p = 2] + products[p = 3] }
    }
}

pub(super) const KERNELS: &[crate::Kernel] =
    &[WINOGRAD_FILTERS, WINOGRAD4_INPUT, WINOGRAD2_INPUT, WINOGRAD_PRODUCT, WINOGRAD4_OUTPUT, WINOGRAD2_OUTPUT];
