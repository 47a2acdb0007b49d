//! The arithmetic of a ResNet, but for Winograd's convolution, which the op library has.
//!
//! Images are `[batch, channels, height, width]`, in any memory order.

kernelsmith::kernel! {
    type Float = f32 | f16 | bf16;
    type Image = f32 | affine<u8>;
    type Filters = f32 | symmetric<i8, per_axis>;

    fn windows(size, taps, stride) { floor((size + 2 * floor(taps / 2) - taps) / stride) + 1 }
    fn window(x, stride, outside) {
        x[h = i * stride + r - floor(len(r) / 2), w = j * stride + s - floor(len(s) / 2), else outside]
    }

    pub fn normalize(pixels: u8[n, h, w, c], mean: f32[c], deviation: f32[c]) -> f32[n, c, h, w] {
        (pixels / 255.0 - mean) / deviation
    }

    pub fn arrange(x: f32[n, c, h, w]) -> Image[n, c, h, w] { x }

    /// A convolution and its bias. A `least` of 0 is a ReLU.
    pub fn convolve(x: Image[n, c, h, w], filters: Filters[o, c, r, s], bias: f32[o]; stride: i32, least: f32)
        -> Image[n, o, i, j]
    where i = windows(len(h), len(r), stride), j = windows(len(w), len(s), stride)
    {
        max(dot([r, s, c], window(x, stride, 0.0), filters) + bias, least)
    }

    pub fn convolve_onto(x: T[n, c, h, w], filters: Filters[o, c, r, s], bias: f32[o], residual: T[n, o, i, j]; stride: i32, least: f32)
        -> T[n, o, i, j]
    where T: Image, i = windows(len(h), len(r), stride), j = windows(len(w), len(s), stride)
    {
        max(dot([r, s, c], window(x, stride, 0.0), filters) + bias + residual, least)
    }

    /// What follows the sums of a Winograd convolution.
    pub fn activate(x: f32; least: f32) -> f32 { max(x, least) }

    pub fn activate_onto(x: f32, residual: f32; least: f32) -> f32 { max(x + residual, least) }

    pub fn max_pool(x: T[n, c, h, w]) -> T[n, c, i, j]
    where T: Image, r = 3, s = 3, i = windows(len(h), 3, 2), j = windows(len(w), 3, 2)
    {
        max_over([r, s], window(x, 2, -INF))
    }

    pub fn average(x: T[n, c, h, w]) -> T[n, c, i, j] where T: Image, i = 1, j = 1 {
        sum_over([h, w], x) / len([h, w])
    }

    pub fn softmax(x: f32[k]) -> f32[k] {
        let e = exp(x - max_over(k, x));
        e / sum_over(k, e)
    }

    pub fn widen(x: Float) -> f32 { x }

    /// Moves a batch norm into the filters before it, and a bias.
    pub fn fold_norm(filters: f32[o, k], gain: f32[o], shift: f32[o], mean: f32[o], variance: f32[o]) -> (f32[o, k], f32[o]) {
        let factor = gain / sqrt(variance + 1e-5);
        (filters * factor, shift - mean * factor)
    }

    pub fn quantize_filters(filters: f32[o, k]) -> (i8[o, k], f32[o]) {
        let scale = max(max_over(k, abs(filters)) / 127.0, 1e-30);
        (round(filters / scale), scale)
    }

    /// The scale and the zero point for `u8` codes that cover these numbers.
    pub fn calibrate(x: f32) -> (f32[], f32[]) {
        let (least, most) = (min(min_over(.., x), 0.0), max(max_over(.., x), 0.0));
        let scale = max((most - least) / 255.0, 1e-30);
        (scale, round(-least / scale))
    }
}
