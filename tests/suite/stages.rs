//! Windows over products and reductions, which run as stages.

use crate::support::{noise, view, view_mut};
use kernelsmith::{
    Blocks, BlocksMut, Dtype, Error, ErrorKind, Kernel, Packed, Tensor, TensorMut, Workers,
    in_pool, in_scratch, kernel, verify,
};
use std::mem::MaybeUninit;

kernel! {
    fn around(v, h, w, r, s) { v[h = h + r - 1, w = w + s - 1, else 0.0] }

    fn expand(x: f32[n, h, w, k], up: f32[c, k]) -> f32[n, h, w, c] { max(dot(k, x, up), 0.0) }
    fn depthwise(x: f32[n, h, w, c], filter: f32[r, s, c]) -> f32[n, h, w, c] { dot([r, s], around(x, h, w, r, s), filter) + x }
    fn project(x: f32[n, h, w, c], down: f32[o, c]) -> f32[n, h, w, o] { dot(c, x, down) }
    fn block(x: f32[n, h, w, k], up: f32[c, k], filter: f32[r, s, c], down: f32[o, c]) -> f32[n, h, w, o] {
        let expanded = max(dot(k, x, up), 0.0);
        dot(c, dot([r, s], around(expanded, h, w, r, s), filter) + expanded, down)
    }

    fn blur(x: T[.., h, w]) -> T[.., h, w] where T: f32 | f64 | affine<u8>, r = 3, s = 5 {
        let across = sum_over(s, x[w = clamp(w + s - 2, 0, len(w) - 1)]);
        sum_over(r, across[h = h + r - 1, else 1.0]) / 15.0
    }
    fn strided_pool(x: affine<i8>[t, k], w: symmetric<i8>[c, k]) -> (f32[j, c], i32[j, c]) where r = 3 {
        let window = dot(k, x, w)[t = 2 * j + r, else -INF];
        (max_over(r, window), argmax_over(r, window))
    }
    fn smoothed_exp(x: f32[t], taps: f32[r]) -> f32[t] { dot(r, exp(x)[t = t - r, else 0.0], taps) }
    fn upsampled(x: f32[t, k], first: f32[c, k], second: f32[o, s, c]) -> f32[j, o] {
        dot([s, c], dot(k, x, first)[t = (j + 1 - s) / 2, else 0.0], second)
    }
    fn labelled(x: f32[m, k], w: f32[n, k], label: i32[m]) -> f32[m] { dot(k, x, w)[n = label] }
    fn shifted_sums(x: f32[t, k]) -> f32[j] where r = 3 { sum_over(r, sum_over(k, x[t = t + 5])[t = j + r]) }
}

fn explain(kernel: Kernel, inputs: &[Tensor<'_>], output: TensorMut<'_>) -> Result<String, Error> {
    let storages: Vec<_> = inputs.iter().map(Tensor::storage).collect();
    let configured = kernel.configure(&storages, &[Dtype::F32.into()], &[])?;
    Ok(configured.prepare(inputs, &[output])?.explain().to_string())
}

#[test]
fn stages_give_the_bits_of_the_body_as_written() -> Result<(), Error> {
    [BLOCK, BLUR, STRIDED_POOL, SMOOTHED_EXP, UPSAMPLED, LABELLED]
        .into_iter()
        .try_for_each(|kernel| verify(kernel).map(drop))
}

#[test]
fn a_block_equals_its_parts_in_bands_in_a_pool_and_in_any_scratch() -> Result<(), Error> {
    let workers = Workers::new(2).unwrap();
    for [n, h, w, k, c] in
        [[1, 50, 37, 8, 72], [3, 21, 30, 5, 70], [1, 1, 2500, 4, 40], [1, 6, 5, 3, 9]]
    {
        let (x, up, filter) = (noise(n * h * w * k, 1), noise(c * k, 2), noise(9 * c, 3));
        let (x, filter, down) =
            (view(&x, &[n, h, w, k]), view(&filter, &[3, 3, c]), view(&up, &[k, c]));
        let up = Packed::new(view(&up, &[c, k]), 1)?;
        let (hidden, shape) = ([n, h, w, c], [n, h, w, k]);
        let [mut a, mut b] = [(); 2].map(|()| vec![0.0_f32; n * h * w * c]);
        let mut expected = vec![0.0_f32; n * h * w * k];
        expand(x, &up, view_mut(&mut a, &hidden))?;
        depthwise(view(&a, &hidden), filter, view_mut(&mut b, &hidden))?;
        project(view(&b, &hidden), down, view_mut(&mut expected, &shape))?;

        let blank = || vec![f32::NAN; expected.len()];
        let (mut alone, mut shared) = (blank(), blank());
        block(x, &up, filter, down, view_mut(&mut alone, &shape))?;
        block(x, &up, filter, down, in_pool(&workers, view_mut(&mut shared, &shape)))?;
        assert!(alone == expected && shared == expected, "{hidden:?}");
        for kib in [24, 100, 200, 2000] {
            let (mut y, mut scratch) = (blank(), vec![MaybeUninit::uninit(); kib << 10]);
            block(x, &up, filter, down, in_scratch(&mut scratch, view_mut(&mut y, &shape)))?;
            assert!(y == expected, "{hidden:?} in {kib} KiB");
        }
    }
    Ok(())
}

#[test]
fn a_large_image_takes_only_a_few_lines_of_scratch() -> Result<(), Error> {
    let (x, weights, shape) =
        (vec![1.0_f32; 400 * 100 * 4], vec![1.0_f32; 9 * 64], [1, 400, 100, 4]);
    let inputs = [
        view(&x, &shape),
        view(&weights[..256], &[64, 4]),
        view(&weights, &[3, 3, 64]),
        view(&weights[..256], &[4, 64]),
    ];
    let mut y = x.clone();
    let configured = BLOCK.configure(&[Dtype::F32.into(); 4], &[Dtype::F32.into()], &[])?;
    let bytes = configured
        .scratch_bytes(&inputs.map(Tensor::new), &[TensorMut::new(view_mut(&mut y, &shape))])?;
    // Each of the two stored values has 10 MB, and a line of it 25,600 bytes. Both together hold under 32 lines.
    assert!((100_000..32 * 25_600).contains(&bytes), "{bytes}");
    let text = explain(BLOCK, &inputs.map(Tensor::new), TensorMut::new(view_mut(&mut y, &shape)))?;
    assert!(
        text.contains("the stage that writes stored value 1") && !text.contains("each computed"),
        "{text}"
    );
    Ok(())
}

#[test]
fn a_product_of_which_few_results_are_picked_is_not_stored() -> Result<(), Error> {
    let (ones, labels, mut y) = (vec![1.0_f32; 16_000], [7_i32; 10], [0.0_f32; 10]);
    let inputs = [
        Tensor::new(view(&ones[..160], &[10, 16])),
        Tensor::new(view(&ones, &[1000, 16])),
        Tensor::new(&labels),
    ];
    assert!(!explain(LABELLED, &inputs, TensorMut::new(&mut y))?.contains("the stage that"));
    Ok(())
}

#[test]
fn only_the_positions_that_are_picked_must_be_inside() {
    let (x, mut y) = (vec![1.0_f32; 100 * 4], [0.0_f32; 94]);
    shifted_sums(view(&x, &[100, 4]), &mut y[..93]).unwrap();
    assert_eq!(y[..93], [12.0; 93]);
    assert_eq!(shifted_sums(view(&x, &[100, 4]), &mut y).unwrap_err().kind(), ErrorKind::Shape);
}

#[test]
fn stages_round_as_the_one_program_does() -> Result<(), Error> {
    kernel! {
        fn differences(x: i64[t], y: i64[t]) -> f32[j] where r = 2 { sum_over(r, ((x - y) / 4.0)[t = j + r]) }
        fn framed(x: f32[h, w]; n: i32, m: i32) -> f32[i, j] where r = 2 {
            sum_over(r, exp(x)[h = i + r][w = j - 1, else n - m])
        }
    }
    // An `i64` is rounded to odd, so 2^53 + 1 is 2^53 + 2.
    let mut y = [0.0_f32; 99];
    differences(&[(1_i64 << 53) + 1; 100], &[1_i64 << 53; 100], &mut y)?;
    assert_eq!(y, [1.0; 99]);
    // In the body, 2^24 + 1 is 2^24.
    framed(view(&[0.0_f32; 100], &[100, 1]), view_mut(&mut y, &[99, 1]), (1 << 24) + 1, 1 << 24)?;
    assert_eq!(y, [0.0; 99]);
    Ok(())
}

#[test]
fn a_last_stage_may_have_nothing_to_write() {
    let ones = vec![1.0_f32; 100 * 100 * 4];
    let (up, filter) = (view(&ones[..256], &[64, 4]), view(&ones[..9 * 64], &[3, 3, 64]));
    let output = view_mut::<f32>(&mut [], &[1, 100, 100, 0]);
    assert!(
        block(view(&ones, &[1, 100, 100, 4]), up, filter, view(&ones[..0], &[0, 64]), output)
            .is_ok()
    );
}

#[test]
fn threads_that_take_bands_share_no_block_of_a_format() -> Result<(), Error> {
    kernel! {
        format wide[h = 4, j = 64] { d: f16, q: u2[j, h] } => d * q;

        fn pairs(x: f32[n, c]) -> wide[i] where i = len(n) - 1 {
            let sums = sum_over(c, x);
            wide(1.0, sums[n = i] + sums[n = i + 1])
        }
        fn unpack(x: wide) -> f32 { x }
    }
    // Four bands of a quarter each would meet in the middle of a block.
    let (blocks, len) = (1001, 1001 * 256);
    let x = Vec::from_iter((0..4 * (len + 1)).map(|i| f32::from(i % 12 == 0)));
    let (mut bytes, mut y) = (vec![0; 66 * blocks], vec![0.0_f32; len]);
    let pool = Workers::new(2).unwrap();
    pairs(view(&x, &[len + 1, 4]), in_pool(&pool, BlocksMut::<WIDE>::new(&mut bytes, &[len])?))?;
    unpack(Blocks::<WIDE>::new(&bytes, &[len])?, &mut y)?;
    assert!(y.iter().enumerate().all(|(i, &y)| y == f32::from(i % 3 != 1)));
    Ok(())
}

#[test]
fn stages_refuse_a_position_that_no_load_follows() {
    kernel! {
        fn of_padded(x: f32[t], w: f32[r]) -> f32[t] {
            sum_over(r, exp(x[t = t + 1, else 0.0][t = t + 5])[t = t + r, else 0.0] * w)
        }
        fn under_else(x: f32[t], w: f32[r]) -> f32[t] {
            sum_over(r, exp((x[t = t + 1] * 2.0)[t = t - 1, else 0.0])[t = t + r, else 0.0] * w)
        }
        fn of_stored(x: f32[t], w: f32[r]) -> f32[t] { sum_over(r, exp(x)[t = t + r] * w) }
    }
    let (x, w, mut y) = (noise(1000, 1), noise(5, 2), vec![9.0_f32; 1000]);
    assert_eq!(of_padded(&x, &w, &mut y).unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(under_else(&x, &w, &mut y).unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(of_stored(&x, &w, &mut y).unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(y, [9.0; 1000]);
}
