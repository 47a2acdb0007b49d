//! Transposed convolutions, which run as a convolution for each remainder of their strides.

use crate::support::{noise, view, view_mut};
use fastrand::Rng;
use kernelsmith::{Error, Packed, Workers, in_pool, kernel, ops, verify};

kernel! {
    fn spread(x: f32[t], w: f32[s]; stride: i32) -> f32[j] { dot(s, x[t = (j - s) / stride, else 0.0], w) }
    fn spread_codes(x: affine<u8>[t, c], w: symmetric<i8, per_axis>[o, s, c], gain: affine<i8, blocked>[j]) -> f32[j, o] {
        dot([s, c], w, x[t = (2 * j + 1 - 3 * s) / 4, else 0.0]) * gain + j
    }
}

#[test]
fn users_kernels_verify() -> Result<(), Error> {
    verify(SPREAD).and(verify(SPREAD_CODES)).map(drop)
}

#[test]
fn layers_equal_a_plain_loop() -> Result<(), Error> {
    let (mut random, workers) = (Rng::with_seed(5), Workers::new(2).unwrap());
    for round in 0..60 {
        let [c, o, h, w] = [1..40, 1..40, 1..7, 1..12].map(|lens| random.usize(lens));
        let [taps, strides, dilations] =
            [5, 4, 2].map(|most| [(); 2].map(|()| random.usize(1..=most)));
        let pad = random.usize(..2).min(taps[0] - 1).min(taps[1] - 1);
        let len = |axis: usize, len: usize| {
            (len - 1) * strides[axis] + (taps[axis] - 1) * dilations[axis] + 1 - pad
        };
        let (height, width) = (len(0, h), len(1, w));
        let (x, weights, bias) =
            (noise(h * w * c, round), noise(c * o * taps[0] * taps[1], 1), noise(o, 2));

        let source = |axis: usize, at: usize, tap: usize, len: usize| {
            let scaled = (at + pad).checked_sub(tap * dilations[axis])?;
            (scaled % strides[axis] == 0 && scaled / strides[axis] < len)
                .then_some(scaled / strides[axis])
        };
        let output = |place: usize| {
            let (i, j, out) = (place / o / width, place / o % width, place % o);
            let mut sum = 0.0_f32;
            for (r, s) in (0..taps[0]).flat_map(|r| (0..taps[1]).map(move |s| (r, s))) {
                let Some((row, col)) = source(0, i, r, h).zip(source(1, j, s, w)) else { continue };
                for k in 0..c {
                    sum = x[(row * w + col) * c + k]
                        .mul_add(weights[((k * o + out) * taps[0] + r) * taps[1] + s], sum);
                }
            }
            sum + bias[out]
        };
        let expected: Vec<_> = (0..height * width * o).map(output).collect();

        let (x, filters) = (
            view(&x, &[1, h, w, c]).permute(&[0, 3, 1, 2])?,
            view(&weights, &[c, o, taps[0], taps[1]]),
        );
        let [strides, dilations] =
            [strides, dilations].map(|pair| pair.map(|number| number as i32));
        let (pads, mut y) = ([pad as i32, pad as i32, 0, 0], vec![f32::NAN; expected.len()]);
        let image = view_mut(&mut y, &[1, height, width, o]).permute(&[0, 3, 1, 2])?;
        match round % 2 {
            0 => ops::conv_transpose2d(
                x, filters, &bias, image, 1, strides, dilations, pads, [0; 2],
            )?,
            _ => {
                let packed = Packed::over(filters, &[2, 3, 0])?;
                ops::conv_transpose2d(
                    x,
                    &packed,
                    &bias,
                    in_pool(&workers, image),
                    1,
                    strides,
                    dilations,
                    pads,
                    [0; 2],
                )?;
            }
        }
        assert!(y == expected, "round {round}");
    }
    Ok(())
}

#[test]
fn an_infinite_weight_still_meets_the_zeros_between_elements() -> Result<(), Error> {
    let (weights, mut y) = ([1.0, f32::INFINITY], [0.0_f32; 4]);
    spread(&[1.0_f32, 2.0], &weights, &mut y, 2)?;
    assert_eq!(y.map(f32::is_nan), [true, false, true, false]);
    spread(&[1.0_f32, 2.0], &Packed::new(&weights, 0)?, &mut y, 2)?;
    assert_eq!(y.map(f32::is_nan), [true, false, true, false]);
    Ok(())
}

#[test]
fn a_sum_that_underflows_is_positive_zero() -> Result<(), Error> {
    let mut y = [1.0_f32; 2];
    spread(&[1e-30_f32], &[-1e-30_f32, -1e-30], &mut y, 2)?;
    assert_eq!(y.map(f32::to_bits), [0; 2]);
    Ok(())
}
