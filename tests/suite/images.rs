//! Windows and lookups on images with channels first, which have ways of their own to be read.

use crate::support::{Guarded, noise, view, view_mut};
use fastrand::Rng;
use kernelsmith::Attribute::{self, Bool, Choice, Int, Ints};
use kernelsmith::{
    Backend, Dtype, Error, Kernel, Tensor, TensorMut, View, ViewMut, Workers, affine, f16, in_pool,
    kernel, ops,
};

kernel! {
    fn mirrored(x: T[n, c, h, w]) -> T[n, c, h, w] where T: f32 | f16 | affine<u8>, r = 2, s = 3 {
        sum_over([r, s], x[h = len(h) - h - 3 * r, w = len(w) - w - s, else 0.5])
    }

    fn shuffled(x: f32[n, r, k], order: i32[n, j]; times: f32) -> f32[n, r, j] { x[k = order] * times }
    fn reordered(x: f32[n, r, k], order: i32[n, j]) -> f32[n, r, j] { x[k = order] }
}

fn bytes_of(dtype: Dtype, numbers: &[f32]) -> Vec<u8> {
    let bytes = |&number: &f32| match dtype {
        Dtype::F32 => number.to_ne_bytes().to_vec(),
        Dtype::F16 => f16::from_f32(number).to_ne_bytes().to_vec(),
        _ => vec![(number * 127.0 + 128.0) as u8],
    };
    numbers.iter().flat_map(bytes).collect()
}

fn input(x: View<'_, kernelsmith::marker::Dyn>) -> Tensor<'_> {
    if x.dtype() == Dtype::U8 { Tensor::new(affine(x, 0.125, 120)) } else { Tensor::new(x) }
}

/// Compares a dense image with one whose lines have gaps, and says whether it was transposed.
fn check_layer(random: &mut Rng, workers: &Workers) -> Result<bool, Error> {
    let [n, c, h, w] = [1..3, 16..80, 7..14, 7..if random.u8(..8) == 0 { 200 } else { 30 }]
        .map(|lens| random.usize(lens));
    let mut draw = |least: isize, most: isize| [(); 2].map(|()| random.isize(least..=most));
    let (taps, strides, dilations, pads) =
        (draw(1, 4), draw(1, 3), draw(1, 2), [draw(0, 2), draw(0, 2)].concat());
    let mut attributes: Vec<(&str, Attribute<'_>)> =
        vec![("strides", Ints(&strides)), ("dilations", Ints(&dilations)), ("pads", Ints(&pads))];
    let (dtype, kind) = ([Dtype::F32, Dtype::F16, Dtype::U8][random.usize(..3)], random.usize(..5));
    let kernel: Kernel =
        [ops::CONV2D, ops::MAX_POOL2D, ops::AVG_POOL2D, ops::RESIZE_LINEAR, MIRRORED][kind];
    match kind {
        0 => attributes.push(("group", Int(c as i64))),
        1 | 2 => attributes.extend([("kernel", Ints(&taps)), ("ceil_mode", Bool(random.bool()))]),
        3 => attributes = vec![("coordinates", Choice("half_pixel"))],
        _ => attributes.clear(),
    }
    if kind == 2 {
        attributes.push(("count_include_pad", Bool(true)));
    }

    let (shape, wide, filters) =
        ([n, c, h, w], [n, c, h, w + 1], [c, 1, taps[0] as usize, taps[1] as usize]);
    let numbers = noise(wide.iter().product(), random.u64(..));
    let lines: Vec<_> = numbers.chunks(w + 1).flat_map(|line| &line[..w]).copied().collect();
    let (dense, with_gaps) =
        (Guarded::new(&bytes_of(dtype, &lines), random.bool()), bytes_of(dtype, &numbers));
    let images = [
        View::from_dtype(dtype, &dense, &shape)?,
        View::from_dtype(dtype, &with_gaps, &wide)?.slice(3, ..w)?,
    ];
    let weights = bytes_of(dtype, &numbers[..filters.iter().product()]);
    let others = [input(View::from_dtype(dtype, &weights, &filters)?), Tensor::new(&numbers[..c])];
    let inputs =
        images.map(|image| [&[input(image)], &others[..if kind == 0 { 2 } else { 0 }]].concat());

    let storages: Vec<_> = inputs[0].iter().map(Tensor::storage).collect();
    let configured = kernel.configure(&storages, &storages[..1], &attributes)?;
    let sizes = match kind {
        3 => vec![n, c, random.usize(4..24), random.usize(w / 3..2 * w)],
        _ => configured.output_shape_for(0, &inputs[0])?.to_vec(),
    };
    let (mut results, mut is_transposed) = (Vec::new(), false);
    for (backend, inputs) in
        Backend::available().flat_map(|backend| inputs.iter().map(move |own| (backend, own)))
    {
        let (configured, mut y) = (
            configured.clone().with_backend(backend)?,
            vec![0; dtype.bytes_for(sizes.iter().product())],
        );
        let output = ViewMut::from_dtype(dtype, &mut y, &sizes)?;
        let mut outputs = [match (dtype, random.bool()) {
            (Dtype::U8, true) => TensorMut::new(in_pool(workers, affine(output, 0.25, 128))),
            (Dtype::U8, false) => TensorMut::new(affine(output, 0.25, 128)),
            (_, true) => TensorMut::new(in_pool(workers, output)),
            (_, false) => TensorMut::new(output),
        }];
        is_transposed |=
            configured.prepare(inputs, &outputs)?.explain().to_string().contains("transposed");
        configured.run(inputs, &mut outputs)?;
        results.push(y);
    }
    assert!(
        results.iter().all(|own| *own == results[0]),
        "{} of {dtype} {shape:?} with {attributes:?}",
        kernel.name()
    );
    Ok(is_transposed)
}

#[test]
fn transposed_lines_give_the_same_bits() -> Result<(), Error> {
    let (mut random, workers, mut transposed) = (Rng::with_seed(1), Workers::new(3).unwrap(), 0);
    for _ in 0..150 {
        transposed += usize::from(check_layer(&mut random, &workers)?);
    }
    assert!(transposed >= 75, "{transposed}");
    Ok(())
}

#[test]
fn a_list_of_offsets_serves_only_the_rows_that_share_it() -> Result<(), Error> {
    let mut random = Rng::with_seed(2);
    for [n, r, k, j] in [[3, 40, 2000, 300], [2, 1, 50, 700], [4, 9, 3000, 256], [2, 33, 40, 70]] {
        let x = noise(n * r * k, 3);
        let order: Vec<_> = (0..n * j).map(|_| random.i32(0..k as i32)).collect();
        let expected: Vec<_> =
            (0..n * r * j).map(|i| x[i / j * k + order[i / j / r * j + i % j] as usize]).collect();
        let (x, order, [mut y, mut z]) = (
            view(&x, &[n, r, k]),
            view(&order, &[n, j]),
            [(); 2].map(|()| vec![0.0_f32; n * r * j]),
        );
        shuffled(x, order, view_mut(&mut y, &[n, r, j]), 1.0)?;
        reordered(x, order, view_mut(&mut z, &[n, r, j]))?;
        assert!(y == expected && z == expected, "{:?}", [n, r, k, j]);
    }
    Ok(())
}

kernel! {
    fn depthwise(x: f32[h, w, c], weights: f32[r, s, c]) -> f32[h, w, c] {
        dot([r, s], x[h = h + r - 2, w = w + s - 2, else 0.0], weights)
    }
}

/// Taps that are outside for a whole line are left out. Their zeros still decide the sign of a sum that underflows,
/// and make NaN of an infinite weight.
#[test]
fn lines_of_padding_keep_their_effect_on_a_depthwise_filter() -> Result<(), Error> {
    let mut random = Rng::with_seed(5);
    for [height, width, channels] in [[1, 9, 8], [2, 13, 24], [3, 6, 43], [6, 20, 64]] {
        let x = Vec::from_iter(
            (0..height * width * channels)
                .map(|place| if place % channels % 3 == 0 { 1e-30 } else { random.f32() }),
        );
        let weight = |place: usize| match (place % channels, place / channels) {
            (1, 0) | (2, 24) => f32::INFINITY,
            (3, _) => -1e-30,
            (channel, tap) if channel % 3 == 0 => {
                if tap == 23 {
                    1e-30
                } else {
                    -1e-30
                }
            }
            _ => random.f32() - 0.5,
        };
        let (weights, shape) =
            (Vec::from_iter((0..25 * channels).map(weight)), [height, width, channels]);
        for backend in kernelsmith::Backend::available() {
            let mut y = vec![0.0_f32; x.len()];
            let output =
                kernelsmith::on_backend(backend, kernelsmith::ViewMut::new(&mut y, &shape)?);
            depthwise(View::new(&x, &shape)?, View::new(&weights, &[5, 5, channels])?, output)?;
            for (place, got) in y.into_iter().enumerate() {
                let (row, column, channel) =
                    (place / channels / width, place / channels % width, place % channels);
                let expected = (0..25).fold(0.0, |sum, tap| {
                    let at = [(row + tap / 5).wrapping_sub(2), (column + tap % 5).wrapping_sub(2)];
                    let input = if at[0] < height && at[1] < width {
                        x[(at[0] * width + at[1]) * channels + channel]
                    } else {
                        0.0
                    };
                    input.mul_add(weights[tap * channels + channel], sum)
                });
                assert!(
                    got.to_bits() == expected.to_bits() || got.is_nan() && expected.is_nan(),
                    "{got} is not {expected} at {place} of {shape:?}"
                );
            }
        }
    }
    Ok(())
}
