//! Images with few channels, which come last, so that lanes run across neighbouring pixels.
//!
//! Such loops read and write more than a row at a time, so each operand lies against a guard page.

use crate::support::{Guarded, noise};
use fastrand::Rng;
use kernelsmith::Attribute::{self, Bool, Int, Ints};
use kernelsmith::{
    Backend, Dtype, Error, Kernel, Packed, Tensor, TensorMut, View, ViewMut, Workers, affine, f16,
    in_pool, kernel, ops,
};

kernel! {
    fn scale_rows(x: f32[m, k], scale: f32[m]) -> f32[m, k] { x * scale + 1.0 }
    fn sum_pixels(x: f32[n, p, c]) -> f32[n, c] { sum_over(p, x) }

    fn around(x, h, w, r, s) { x[h = h + r - 1, w = w + s - 1, else 0.0] }
    fn filter(x: f32[h, w, c], taps: f32[r, s, c]) -> f32[h, w, c] { dot([r, s], around(x, h, w, r, s), taps) }
    fn filter_and_add(x: f32[h, w, c], taps: f32[r, s, c], skip: f32[h, w, c]) -> f32[h, w, c] {
        dot([r, s], around(x, h, w, r, s), taps) + skip
    }
    fn filter_by_phase(x: affine<u8>[h, w, c], taps: affine<u8>[p, s, c]) -> f32[h, w, c] {
        dot(s, x[w = w + s - 1, else 0.0], taps[p = h % len(p)])
    }
    fn filter_by_image(x: f32[n, h, w, c], taps: f32[n, r, s]) -> f32[n, h, w, c] {
        dot([r, s], around(x, h, w, r, s), taps * 2.0)
    }
    fn filter_by_pixel(x: f32[h, w, c], taps: T[h, w, (r = 3, s)]) -> f32[h, w, c] where T: f32 | f16 {
        dot([r, s], around(x, h, w, r, s), taps) + 0.5
    }
    fn filter_and_gate(x: f32[h, w, c], taps: f32[r, s, c], skip: f32[h, w, c]) -> f32[h, w, c] {
        let sum = dot([r, s], around(x, h, w, r, s), taps);
        sum * abs(sum) - skip
    }
}

const CHANNELS: [usize; 12] = [2, 3, 4, 8, 12, 16, 24, 32, 40, 64, 72, 128];
const CHANNELS_LAST: [isize; 4] = [0, 3, 1, 2];
/// The scale of all codes here. Each code's value is exact in `f32`.
const SCALE: f32 = 1.0 / 128.0;

/// Signed codes have none, as those of most weights do.
fn zero_point(dtype: Dtype) -> i32 {
    if dtype == Dtype::U8 { 120 } else { 0 }
}

/// Random numbers, and their bytes as `f32` or as 8-bit codes.
pub struct Operand {
    dtype: Dtype,
    shape: Vec<usize>,
    pub numbers: Vec<f32>,
    bytes: Guarded,
}

impl Operand {
    pub fn new(random: &mut Rng, dtype: Dtype, shape: &[usize]) -> Self {
        let len = shape.iter().product();
        let bytes: Vec<u8> = match dtype {
            Dtype::U8 => (0..len).map(|_| random.u8(..)).collect(),
            // Without VNNI, weights whose pairs cannot saturate have a microkernel of their own.
            Dtype::I8 if random.bool() => (0..len).map(|_| random.i8(-64..64) as u8).collect(),
            Dtype::I8 => (0..len).map(|_| random.u8(..)).collect(),
            _ => noise(len, random.u64(..)).into_iter().flat_map(f32::to_ne_bytes).collect(),
        };
        let numbers = decode(dtype, &bytes);
        Self { dtype, shape: shape.to_vec(), numbers, bytes: Guarded::new(&bytes, random.bool()) }
    }

    pub fn tensor(&self) -> Result<Tensor<'_>, Error> {
        let view = View::from_dtype(self.dtype, &self.bytes, &self.shape)?;
        let view = if self.shape.len() == 4 { view.permute(&CHANNELS_LAST)? } else { view };
        Ok(match self.dtype {
            Dtype::F32 => Tensor::new(view),
            dtype => Tensor::new(affine(view, SCALE, zero_point(dtype))),
        })
    }
}

fn decode(dtype: Dtype, bytes: &[u8]) -> Vec<f32> {
    let number = |code: i32| (code - zero_point(dtype)) as f32 * SCALE;
    match dtype {
        Dtype::U8 => bytes.iter().map(|&code| number(code.into())).collect(),
        Dtype::I8 => bytes.iter().map(|&code| number(code.cast_signed().into())).collect(),
        _ => bytes.as_chunks().0.iter().map(|&bytes| f32::from_ne_bytes(bytes)).collect(),
    }
}

/// A call's output, which must be the same on every backend, with threads and without.
pub fn run_everywhere(
    kernel: Kernel,
    inputs: &[Tensor<'_>],
    attributes: &[(&str, Attribute<'_>)],
    (dtype, shape): (Dtype, &[usize]),
    workers: &Workers,
) -> Result<Vec<f32>, Error> {
    let storages: Vec<_> = inputs.iter().map(Tensor::storage).collect();
    let unwritten = vec![0xff; dtype.bytes_for(shape.iter().product())];
    let mut results = Vec::new();
    for backend in Backend::available() {
        for has_threads in [false, true] {
            let mut bytes = Guarded::new(&unwritten, !has_threads);
            let view = ViewMut::from_dtype(dtype, &mut bytes, shape)?;
            let view = if shape.len() == 4 { view.permute(&CHANNELS_LAST)? } else { view };
            let output = match (dtype, has_threads) {
                (Dtype::U8, true) => {
                    TensorMut::new(in_pool(workers, affine(view, SCALE, zero_point(dtype))))
                }
                (Dtype::U8, false) => TensorMut::new(affine(view, SCALE, zero_point(dtype))),
                (_, true) => TensorMut::new(in_pool(workers, view)),
                (_, false) => TensorMut::new(view),
            };
            let configured = kernel.configure(&storages, &[output.storage()], attributes)?;
            configured.with_backend(backend)?.run(inputs, &mut [output])?;
            results.push(bytes.to_vec());
        }
    }
    assert!(results.iter().all(|bytes| *bytes == results[0]), "{inputs:?} with {attributes:?}");
    Ok(decode(dtype, &results[0]))
}

/// A window over an image of `[n, h, w, c]`.
#[derive(Debug)]
struct Window {
    image: [usize; 4],
    taps: [isize; 2],
    strides: [isize; 2],
    dilations: [isize; 2],
    pads: [isize; 4],
}

impl Window {
    fn draw(random: &mut Rng, channels: usize) -> Self {
        let taps = match random.usize(..6) {
            0 => [random.isize(1..=5), random.isize(1..=7)],
            1 => [2, 2],
            2 => [5, 5],
            _ => [3, 3],
        };
        let stride = [1, 1, 2, 2, 3][random.usize(..5)];
        let dilation = if random.usize(..6) == 0 { 2 } else { 1 };
        // A long line is split into an interior and its ends.
        let longest = if channels < 16 && random.bool() { 200 } else { 40 };
        // The lines between the top and the bottom of a tall image are taken together.
        let tallest = if random.usize(..3) == 0 { 20 } else { 6 };
        let [h, w] = [(0, tallest), (1, longest)]
            .map(|(axis, most)| ((taps[axis] - 1) * dilation + random.isize(1..most)) as usize);
        Self {
            image: [random.usize(1..=2), h, w, channels],
            taps,
            strides: [stride; 2],
            dilations: [dilation; 2],
            pads: [0, 1, 0, 1].map(|axis| random.isize(0..=taps[axis] / 2)),
        }
    }

    fn attributes(&self) -> Vec<(&str, Attribute<'_>)> {
        let lists: [&[isize]; 3] = [&self.strides, &self.dilations, &self.pads];
        ["strides", "dilations", "pads"].into_iter().zip(lists.map(Ints)).collect()
    }

    fn output_shape(&self, channels: usize) -> [usize; 4] {
        let [rows, columns] = [0, 1].map(|axis| {
            let padded = self.image[axis + 1] as isize + self.pads[axis] + self.pads[axis + 2];
            let span = (self.taps[axis] - 1) * self.dilations[axis] + 1;
            ((padded - span) / self.strides[axis] + 1) as usize
        });
        [self.image[0], rows, columns, channels]
    }

    /// Each tap of an output pixel that is inside the image, and the pixel that it reads.
    fn taps_inside(&self, pixel: usize) -> impl Iterator<Item = (usize, usize)> {
        let [_, rows, columns, _] = self.output_shape(1);
        let [_, h, w, _] = self.image;
        let output = [pixel / columns % rows, pixel % columns];
        (0..self.taps[0] * self.taps[1]).filter_map(move |number| {
            let tap = [number / self.taps[1], number % self.taps[1]];
            let [row, column] = [0, 1].map(|axis| {
                let start = output[axis] as isize * self.strides[axis] - self.pads[axis];
                (start + tap[axis] * self.dilations[axis]) as usize
            });
            let read = || (pixel / columns / rows * h + row) * w + column;
            (row < h && column < w).then(|| (number as usize, read()))
        })
    }
}

/// Checks a convolution of an image and filters of these dtypes, with so many inputs and outputs in
/// each of its groups.
fn check_convolution(
    random: &mut Rng,
    dtypes: [Dtype; 2],
    [groups, group_inputs, group_outputs]: [usize; 3],
    workers: &Workers,
) -> Result<(), Error> {
    let window = Window::draw(random, groups * group_inputs);
    check_convolution_over(&window, random, dtypes, [groups, group_inputs, group_outputs], workers)
}

fn check_convolution_over(
    window: &Window,
    random: &mut Rng,
    [dtype, filter_dtype]: [Dtype; 2],
    [groups, group_inputs, group_outputs]: [usize; 3],
    workers: &Workers,
) -> Result<(), Error> {
    let (channels, outputs) = (groups * group_inputs, groups * group_outputs);
    let [r, s] = window.taps.map(|len| len as usize);
    let x = Operand::new(random, dtype, &window.image);
    let filters = Operand::new(random, filter_dtype, &[outputs, r, s, group_inputs]);
    let bias = Operand::new(random, Dtype::F32, &[outputs]);

    let packed = Packed::over(filters.tensor()?, &[2, 3, 1])?;
    let weights = if random.bool() { Tensor::new(&packed) } else { filters.tensor()? };
    let attributes = [window.attributes(), vec![("group", Int(groups as i64))]].concat();
    let output = (Dtype::F32, &window.output_shape(outputs)[..]);
    let inputs = [x.tensor()?, weights, bias.tensor()?];
    let y = run_everywhere(ops::CONV2D, &inputs, &attributes, output, workers)?;

    for (number, &result) in y.iter().enumerate() {
        let (pixel, o) = (number / outputs, number % outputs);
        let mut sum = 0.0_f64;
        for (tap, read) in window.taps_inside(pixel) {
            let inputs = &x.numbers[read * channels + o / group_outputs * group_inputs..];
            let weights = &filters.numbers[(o * r * s + tap) * group_inputs..][..group_inputs];
            for (&input, &weight) in inputs.iter().zip(weights) {
                // A sum of codes is exact, and one of floats is rounded at each step.
                sum = match dtype {
                    Dtype::F32 => input.mul_add(weight, sum as f32).into(),
                    _ => sum + f64::from(input * weight),
                };
            }
        }
        assert_eq!(result, sum as f32 + bias.numbers[o], "{number} of {dtype} {window:?}");
    }
    Ok(())
}

#[test]
fn depthwise_and_grouped_convolutions_equal_a_plain_loop() -> Result<(), Error> {
    let (mut random, workers) = (Rng::with_seed(1), Workers::new(2).unwrap());
    (0..200).try_for_each(|round| {
        let channels = match round % 4 {
            0 | 1 => [CHANNELS[random.usize(..CHANNELS.len())], 1, 1],
            2 => [random.usize(2..9), 2 << random.usize(..4), 2 << random.usize(..4)],
            _ => [1, [3, 8, 20][random.usize(..3)], [1, 3, 8, 16, 24, 40][random.usize(..6)]],
        };
        let dtype = if random.usize(..3) == 0 { Dtype::U8 } else { Dtype::F32 };
        check_convolution(&mut random, [dtype; 2], channels, &workers)
    })
}

#[test]
fn depthwise_filters_past_the_room_for_their_tables_equal_a_plain_loop() -> Result<(), Error> {
    let (mut random, workers) = (Rng::with_seed(8), Workers::new(2).unwrap());
    let cases = [
        // More channels than the padding has, and a last block that moves back into the pass before.
        ([1, 7, 6, 517], [3, 3], 1, [1, 1, 1, 1]),
        // More sets of rows at the edges than there are tables.
        ([1, 6, 44, 24], [1, 41], 1, [0, 20, 0, 20]),
        // Tables that fill the room, of taps that do not slide.
        ([1, 15, 17, 40], [13, 13], 3, [6, 6, 6, 6]),
        // Inputs that no row reads.
        ([1, 12, 19, 32], [3, 1], 2, [1, 0, 1, 0]),
    ];
    for (image, taps, stride, pads) in cases {
        let window = Window { image, taps, strides: [stride; 2], dilations: [1; 2], pads };
        for dtype in [Dtype::F32, Dtype::U8] {
            check_convolution_over(&window, &mut random, [dtype; 2], [image[3], 1, 1], &workers)?;
        }
    }
    Ok(())
}

#[test]
fn each_line_of_a_depthwise_filter_gets_its_own_epilogue() -> Result<(), Error> {
    let (mut random, workers) = (Rng::with_seed(9), Workers::new(2).unwrap());
    for shape @ [_, _, channels] in [[9, 5, 8], [12, 14, 40], [6, 9, 64]] {
        let [x, skip] = [(); 2].map(|()| Operand::new(&mut random, Dtype::F32, &shape));
        let taps = Operand::new(&mut random, Dtype::F32, &[3, 3, channels]);
        let inputs = [x.tensor()?, taps.tensor()?, skip.tensor()?];
        let run =
            |kernel, inputs| run_everywhere(kernel, inputs, &[], (Dtype::F32, &shape), &workers);
        let sums = run(FILTER, &inputs[..2])?;
        let each = || sums.iter().zip(&skip.numbers);
        let added: Vec<_> = each().map(|(sum, skip)| sum + skip).collect();
        let gated: Vec<_> = each().map(|(sum, skip)| sum * sum.abs() - skip).collect();
        assert_eq!(run(FILTER_AND_ADD, &inputs)?, added, "{shape:?}");
        assert_eq!(run(FILTER_AND_GATE, &inputs)?, gated, "{shape:?}");
    }
    Ok(())
}

#[test]
fn each_line_of_a_depthwise_filter_looks_up_its_own_weights() -> Result<(), Error> {
    let (mut random, workers) = (Rng::with_seed(10), Workers::new(2).unwrap());
    let (shape @ [_, width, channels], phases) = ([9, 12, 32], 4);
    let x = Operand::new(&mut random, Dtype::U8, &shape);
    let taps = Operand::new(&mut random, Dtype::U8, &[phases, 3, channels]);
    let inputs = [x.tensor()?, taps.tensor()?];
    let y = run_everywhere(FILTER_BY_PHASE, &inputs, &[], (Dtype::F32, &shape), &workers)?;
    for (number, &result) in y.iter().enumerate() {
        let (line, column, c) =
            (number / channels / width, number / channels % width, number % channels);
        let inside = (0..3).filter(|s| (1..=width).contains(&(column + s)));
        let term = |s: usize| {
            x.numbers[number + s * channels - channels]
                * taps.numbers[(line % phases * 3 + s) * channels + c]
        };
        assert_eq!(result, inside.map(term).sum::<f32>(), "{number}");
    }
    Ok(())
}

#[test]
fn batches_of_small_products_equal_a_plain_loop() -> Result<(), Error> {
    let (mut random, workers) = (Rng::with_seed(12), Workers::new(2).unwrap());
    for n in CHANNELS {
        let (batch, m, k) = (random.usize(8..40), random.usize(1..5), random.usize(1..20));
        let [a, b] = [[batch, m, k], [batch, k, n]]
            .map(|shape| Operand::new(&mut random, Dtype::F32, &shape));
        let inputs = [a.tensor()?, b.tensor()?];
        let y = run_everywhere(ops::MATMUL, &inputs, &[], (Dtype::F32, &[batch, m, n]), &workers)?;
        for (number, &result) in y.iter().enumerate() {
            let (row, col) = (number / n, number % n);
            let add = |sum: f32, i: usize| {
                a.numbers[row * k + i].mul_add(b.numbers[(row / m * k + i) * n + col], sum)
            };
            assert_eq!(result, (0..k).fold(0.0, add), "{number} of {batch} x {m} x {k} x {n}");
        }
    }
    Ok(())
}

#[test]
fn each_pixel_of_a_dynamic_filter_takes_its_own_weights() -> Result<(), Error> {
    let (mut random, workers) = (Rng::with_seed(11), Workers::new(2).unwrap());
    for channels in CHANNELS {
        // The longest windows take several tiles of taps.
        let (height, width, run) =
            (random.usize(1..7), random.usize(1..40), [3, 7, 90][channels % 3]);
        let shape = [height, width, channels];
        let x = Operand::new(&mut random, Dtype::F32, &shape);
        let taps_shape = [height, width, 3 * run];
        let halves: Vec<_> =
            noise(height * width * 3 * run, 1).into_iter().map(f16::from_f32).collect();
        let taps: Vec<_> = halves.iter().map(|half| half.to_f32()).collect();
        let expected = |number: usize| {
            let (pixel, c) = (number / channels, number % channels);
            let add = |sum: f32, tap: usize| {
                let line = (pixel / width + tap / run).wrapping_sub(1);
                let column = (pixel % width + tap % run).wrapping_sub(1);
                let is_inside = line < height && column < width;
                let input =
                    if is_inside { x.numbers[(line * width + column) * channels + c] } else { 0.0 };
                input.mul_add(taps[pixel * 3 * run + tap], sum)
            };
            (0..3 * run).fold(0.0, add) + 0.5
        };
        let expected: Vec<_> = (0..x.numbers.len()).map(expected).collect();
        for taps in [
            Tensor::new(View::new(&taps, &taps_shape)?),
            Tensor::new(View::new(&halves, &taps_shape)?),
        ] {
            let inputs = [x.tensor()?, taps];
            let y = run_everywhere(FILTER_BY_PIXEL, &inputs, &[], (Dtype::F32, &shape), &workers)?;
            assert_eq!(y, expected, "{shape:?} by {run}");
        }
    }
    Ok(())
}

/// The top row of each filter lies outside an image of one line, and zero times infinity is a NaN.
#[test]
fn computed_weights_outside_an_image_touch_only_that_image() -> Result<(), Error> {
    let (shape, image_len) = ([6, 1, 8, 32], 8 * 32);
    let (x, mut y) = (vec![1.0_f32; 6 * image_len], vec![0.0_f32; 6 * image_len]);
    for (backend, spoiled) in Backend::available().flat_map(|backend| [0, 1].map(|n| (backend, n)))
    {
        let mut taps = [1.0_f32; 6 * 9];
        taps[9 * spoiled] = f32::INFINITY;
        let inputs = [View::new(&x, &shape)?, View::new(&taps, &[6, 3, 3])?].map(Tensor::new);
        let output = TensorMut::new(ViewMut::new(&mut y, &shape)?);
        let storages = inputs.each_ref().map(Tensor::storage);
        let configured = FILTER_BY_IMAGE.configure(&storages, &[output.storage()], &[])?;
        configured.with_backend(backend)?.run(&inputs, &mut [output])?;
        for (n, image) in y.chunks(image_len).enumerate() {
            let is_right = |&y: &f32| if n == spoiled { y.is_nan() } else { y == 4.0 || y == 6.0 };
            assert!(image.iter().all(is_right), "image {n} on {backend}, with {spoiled} spoiled");
        }
    }
    Ok(())
}

#[test]
fn groups_that_share_a_vector_equal_a_plain_loop() -> Result<(), Error> {
    let (mut random, workers) = (Rng::with_seed(5), Workers::new(2).unwrap());
    (0..40).try_for_each(|_| {
        let len = 2 << random.usize(..3);
        let groups = [16, 32, 48, 144][random.usize(..4)] / len;
        check_convolution(&mut random, [Dtype::F32; 2], [groups, len, len], &workers)
    })
}

#[test]
fn groups_that_start_anywhere_in_a_panel_equal_a_plain_loop() -> Result<(), Error> {
    let (mut random, workers) = (Rng::with_seed(7), Workers::new(2).unwrap());
    (0..24).try_for_each(|_| {
        let outputs = [12, 17, 28, 34, 40][random.usize(..5)];
        let channels = [random.usize(2..5), random.usize(1..7), outputs];
        check_convolution(&mut random, [Dtype::F32; 2], channels, &workers)
    })
}

#[test]
fn windows_of_codes_by_symmetric_weights_equal_a_plain_loop() -> Result<(), Error> {
    let (mut random, workers) = (Rng::with_seed(6), Workers::new(2).unwrap());
    (0..80).try_for_each(|round| {
        let inputs = [3, 4, 8, 20, 32, 72, 192][random.usize(..7)];
        let outputs = [8, 16, 24, 80][random.usize(..4)];
        let dtypes = [[Dtype::U8, Dtype::I8][round % 2], Dtype::I8];
        check_convolution(&mut random, dtypes, [1, inputs, outputs], &workers)
    })
}

#[test]
fn pools_equal_a_plain_loop() -> Result<(), Error> {
    let (mut random, workers) = (Rng::with_seed(2), Workers::new(2).unwrap());
    for round in 0..200 {
        let channels = CHANNELS[random.usize(..CHANNELS.len())];
        let window = Window::draw(&mut random, channels);
        let dtype = if random.usize(..3) == 0 { Dtype::U8 } else { Dtype::F32 };
        let x = Operand::new(&mut random, dtype, &window.image);
        let (is_max, counts_pads) = (round % 2 == 0, random.bool());
        let mut attributes = window.attributes();
        attributes.extend([("kernel", Ints(&window.taps)), ("ceil_mode", Bool(false))]);
        attributes.extend((!is_max).then_some(("count_include_pad", Bool(counts_pads))));
        let kernel = if is_max { ops::MAX_POOL2D } else { ops::AVG_POOL2D };
        let output = (dtype, &window.output_shape(channels)[..]);
        let y = run_everywhere(kernel, &[x.tensor()?], &attributes, output, &workers)?;

        for (number, &result) in y.iter().enumerate() {
            let reads = window.taps_inside(number / channels);
            let terms: Vec<_> =
                reads.map(|(_, read)| x.numbers[read * channels + number % channels]).collect();
            if is_max {
                assert_eq!(
                    Some(result),
                    terms.into_iter().reduce(f32::max),
                    "{number} of {window:?}"
                );
                continue;
            }
            let all_taps = window.taps[0] * window.taps[1];
            let count = if counts_pads { all_taps as f32 } else { terms.len() as f32 };
            let error = (result - terms.iter().sum::<f32>() / count).abs();
            let rounding = if dtype == Dtype::U8 { SCALE / 2.0 } else { 0.0 };
            assert!(error <= rounding + 1e-6, "{error} at {number} of {dtype} {window:?}");
        }
    }
    Ok(())
}

#[test]
fn a_sum_over_pixels_has_the_bits_of_a_sum_along_a_row() -> Result<(), Error> {
    let (mut random, workers) = (Rng::with_seed(3), Workers::new(2).unwrap());
    for channels in CHANNELS {
        for pixels in [31, 49, 256, 257, 288, 300, 784, 1000] {
            let x = Operand::new(&mut random, Dtype::F32, &[2, pixels, channels]);
            let output = (Dtype::F32, &[2, channels][..]);
            let sums = run_everywhere(SUM_PIXELS, &[x.tensor()?], &[], output, &workers)?;
            for (number, &sum) in sums.iter().enumerate() {
                let terms = &x.numbers[number / channels * pixels * channels + number % channels..];
                let row: Vec<_> = terms.iter().step_by(channels).take(pixels).copied().collect();
                let mut along = [0.0_f32];
                ops::reduce_sum(&row, ViewMut::new(&mut along, &[])?, 0)?;
                assert_eq!([sum], along, "{pixels} pixels of {channels} channels");
            }
        }
    }
    Ok(())
}

/// The exponentials of so long a column wait in the output.
#[test]
fn a_softmax_down_long_columns_has_the_bits_of_one_along_rows() -> Result<(), Error> {
    let (mut random, workers) = (Rng::with_seed(13), Workers::new(2).unwrap());
    for shape @ [rows, cols] in [[300, 17], [1000, 70], [17_000, 33]] {
        let x = Operand::new(&mut random, Dtype::F32, &shape);
        let softmax = |x, axis, shape| {
            run_everywhere(
                ops::SOFTMAX,
                &[x],
                &[("axis", Int(axis))],
                (Dtype::F32, shape),
                &workers,
            )
        };
        let transposed = |numbers: &[f32]| {
            Vec::from_iter((0..rows * cols).map(|i| numbers[i % rows * cols + i / rows]))
        };
        let (lines, shape_of_lines) = (transposed(&x.numbers), [cols, rows]);
        let expected =
            softmax(Tensor::new(View::new(&lines, &shape_of_lines)?), 1, &shape_of_lines)?;
        assert!(transposed(&softmax(x.tensor()?, 0, &shape)?) == expected, "{shape:?}");
    }
    Ok(())
}

#[test]
fn a_group_norm_has_the_same_bits_with_channels_last_as_with_channels_first() -> Result<(), Error> {
    let (mut random, workers) = (Rng::with_seed(11), Workers::new(2).unwrap());
    for [groups, len, side] in [[32, 4, 19], [16, 10, 9], [40, 2, 24], [17, 3, 5], [4, 8, 12]] {
        let (channels, pixels) = (groups * len, side * side);
        let shape = [2, side, side, channels];
        let x = Operand::new(&mut random, Dtype::F32, &shape);
        let [scale, bias] = [(); 2].map(|()| Operand::new(&mut random, Dtype::F32, &[channels]));
        let inputs = [x.tensor()?, scale.tensor()?, bias.tensor()?];
        let attributes = [("groups", Int(groups as i64)), ("epsilon", Attribute::Float(1e-5))];
        let y =
            run_everywhere(ops::GROUP_NORM, &inputs, &attributes, (Dtype::F32, &shape), &workers)?;

        let channels_first = |numbers: &[f32]| -> Vec<f32> {
            let place = |i: usize| {
                let (n, c, pixel) = (i / pixels / channels, i / pixels % channels, i % pixels);
                (n * pixels + pixel) * channels + c
            };
            (0..numbers.len()).map(|i| numbers[place(i)]).collect()
        };
        let (planes, mut expected) = (channels_first(&x.numbers), vec![0.0_f32; y.len()]);
        let shape = [2, channels, pixels];
        let (planes, output) = (View::new(&planes, &shape)?, ViewMut::new(&mut expected, &shape)?);
        ops::group_norm(planes, &scale.numbers, &bias.numbers, output, groups as i32, 1e-5)?;
        assert_eq!(channels_first(&y), expected, "{groups} groups of {len}");
    }
    Ok(())
}

#[test]
fn short_rows_each_take_their_own_scale() -> Result<(), Error> {
    let (mut random, workers) = (Rng::with_seed(4), Workers::new(2).unwrap());
    for cols in (2..34).chain([49]) {
        for rows in [1, 2, 17, 18, 100, 5000] {
            let x = Operand::new(&mut random, Dtype::F32, &[rows, cols]);
            let scales = Operand::new(&mut random, Dtype::F32, &[rows]);
            let (inputs, output) = ([x.tensor()?, scales.tensor()?], (Dtype::F32, &x.shape[..]));
            let scaled = |i: usize| x.numbers[i] * scales.numbers[i / cols] + 1.0;
            let expected: Vec<_> = (0..rows * cols).map(scaled).collect();
            let y = run_everywhere(SCALE_ROWS, &inputs, &[], output, &workers)?;
            assert!(y == expected, "{rows} rows of {cols}");
        }
    }
    Ok(())
}
