//! Calls at the corners of the planner and of the op library, each with the right value.

use crate::support::{view, view_mut};
use kernelsmith::formats::MXFP4;
use kernelsmith::ops::Coordinates::{AlignCorners, Asymmetric, HalfPixel};
use kernelsmith::{
    Backend, Blocks, BlocksMut, Error, ErrorKind, Packed, U4, View, ViewMut, kernel, on_backend,
    ops, symmetric_blocked, symmetric_per_axis, verify_sample,
};

kernel! {
    fn over_the_rest(x: f32[m, .., k], w: symmetric<i8, blocked> | f32[n, .., k]) -> f32[m, n] { dot([.., k], x, w) }
    fn to_nibbles(a: f32[m, k], b: f32[m, k]) -> u4[m] { dot(k, a, b) }
    fn plus_nibbles(a: f32[m, k], b: f32[m, k], c: u4[m]) -> f32[m] { dot(k, a, b) + c }

    fn causal(w, v) { dot(only(j, j <= i), w, v) }
    fn causal_then_dot(w: f32[i, j], v: f32[j, e], p: f32[e]) -> f32[i] { dot(e, causal(w, v), p) }
    fn causal_then_max(w: f32[i, j], v: f32[j, e]) -> f32[i] { max_over(e, causal(w, v)) }
    fn attention_and_peak(q: f32[i, d], k: f32[j, d], v: f32[j, e]) -> (f32[i, e], f32[i]) {
        let (seen, score) = (only(j, j <= i), dot(d, q, k));
        let peak = max_over(seen, score);
        (dot(seen, exp(score - peak), v) / sum_over(seen, exp(score - peak)), peak)
    }

    fn mlp(x: f32[m, k], a: f32 | affine<i4, blocked>[h, k], b: f32 | q4_0[n, h]) -> f32[m, n] {
        dot(h, max(dot(k, x, a), 0.0), b)
    }
    fn transposed(x: f32[(g, c), w], filters: f32 | f16 | affine<u8>[(g, c), o, s]; group: i32) -> f32[(g, o), w] where g = group {
        dot([s, c], x[w = w - s, else 0.0], filters)
    }

    fn from_the_end(x: f32[t]) -> f32[t] { x * (len(t) - t) as f32 }
    fn whole_numbers(x: f32[i, j]; a: i32, b: i32) -> (f32[i, j], f32[i]) {
        (x + (i * a - floor(j * b / 3)) as f32 + (a * b) as i16, sum_over(j, x * (j * j * a) as f32 + (i - 3) as u8))
    }
    fn square_of_attribute(x: f32; a: i32) -> f32 { x + (a * a - 16777216) as f32 }

    format powers[j = 2] { q: u8[j] } => exp2(q);
    format every_function[j = 2] { q: u8[j] }
        => exp(q / 64) + log(q) + log2(q) + tanh(q / 99) + erf(q / 99) + sin(q) + cos(q) + sqrt(q) + fma(q, q, q);
    fn decode(x: powers | every_function) -> f32 { x }
}

#[test]
fn these_kernels_verify_by_every_route() {
    for kernel in [
        OVER_THE_REST,
        TO_NIBBLES,
        PLUS_NIBBLES,
        CAUSAL_THEN_DOT,
        CAUSAL_THEN_MAX,
        ATTENTION_AND_PEAK,
        MLP,
        TRANSPOSED,
        WHOLE_NUMBERS,
        SQUARE_OF_ATTRIBUTE,
        DECODE,
    ] {
        for seed in 0..2 {
            verify_sample(kernel, seed, usize::MAX).unwrap();
        }
    }
}

#[test]
fn packed_blocks_are_read_as_they_were_written_when_the_rest_is_empty() -> Result<(), Error> {
    for (n, k) in [(2, 64), (512, 4096)] {
        let (x, codes, scales) = (vec![1.0_f32; k], vec![1_i8; n * k], vec![0.5_f32; n * k / 32]);
        let weights = Packed::new(symmetric_blocked(view(&codes, &[n, k]), 1, 32, &scales), 1)?;
        let mut y = vec![0.0_f32; n];
        over_the_rest(view(&x, &[1, k]), &weights, view_mut(&mut y, &[1, n]))?;
        assert_eq!(y, vec![k as f32 / 2.0; n]);
    }
    Ok(())
}

#[test]
fn packed_floats_broadcast_along_the_sum_and_packed_codes_say_that_they_cannot() -> Result<(), Error>
{
    let (x, mut y) = (view(&[1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0], &[1, 3, 2]), [0.0_f32]);
    let floats = Packed::over(view(&[10.0_f32, 100.0], &[1, 1, 2]), &[1, 2])?;
    over_the_rest(x, &floats, view_mut(&mut y, &[1, 1]))?;
    assert_eq!(y, [1290.0]);

    let codes = symmetric_blocked(view(&[1_i8, 2], &[1, 1, 2]), 2, 2, &[1.0_f32]);
    let error = over_the_rest(x, &Packed::over(codes, &[1, 2])?, view_mut(&mut y, &[1, 1]));
    assert_eq!(error.unwrap_err().kind(), ErrorKind::Axis);
    Ok(())
}

#[test]
fn nibbles_beside_a_batch_of_products_keep_their_places() -> Result<(), Error> {
    let a = view(&[1.0_f32, 0.0, 2.0, 0.0, 3.0, 0.0, 4.0, 0.0], &[4, 2]);
    let ones = view(&[1.0_f32; 8], &[4, 2]);
    for backend in Backend::available() {
        let (mut nibbles, mut sums) = ([U4(0xff); 2], [0.0_f32; 4]);
        to_nibbles(a, ones, on_backend(backend, &mut nibbles))?;
        assert_eq!(nibbles, [U4(0x21), U4(0x43)], "{backend}");
        plus_nibbles(a, ones, &[U4(0x65), U4(0x87)], on_backend(backend, &mut sums))?;
        assert_eq!(sums, [6.0, 8.0, 10.0, 12.0], "{backend}");
    }
    Ok(())
}

#[test]
fn each_group_of_a_convolution_with_one_position_gets_its_own_bias() -> Result<(), Error> {
    for groups in [32, 64] {
        let (ones, codes) = (vec![1.0_f32; 4 * 20 * groups], vec![2_i32; groups]);
        let scales: Vec<f32> = (0..groups).map(|group| group as f32).collect();
        let (x, w) = (view(&ones, &[1, 4 * groups, 20]), view(&ones, &[groups, 4, 20]));
        let (bias, mut y) = (symmetric_per_axis(&codes, 0, &scales), vec![0.0_f32; groups]);
        let output = view_mut(&mut y, &[1, groups, 1]);
        ops::conv1d(x, w, bias, output, groups as i32, [1], [1], [0, 0])?;
        assert_eq!(y, Vec::from_iter(scales.iter().map(|scale| 80.0 + 2.0 * scale)));
    }
    Ok(())
}

#[test]
fn a_hidden_nan_has_no_effect_on_what_follows_a_product() -> Result<(), Error> {
    let (ones, v) = (view(&[1.0_f32; 4], &[2, 2]), view(&[1.0, 2.0, f32::NAN, f32::NAN], &[2, 2]));
    for backend in Backend::available() {
        let (mut rows, mut y) = ([0.0_f32; 2], [0.0_f32; 4]);
        causal_then_dot(ones, v, &[1.0_f32; 2], on_backend(backend, &mut rows))?;
        assert!(rows[0] == 3.0 && rows[1].is_nan(), "{rows:?} on {backend}");
        causal_then_max(ones, v, on_backend(backend, &mut rows))?;
        assert!(rows[0] == 2.0 && rows[1].is_nan(), "{rows:?} on {backend}");
        attention_and_peak(
            ones,
            ones,
            v,
            view_mut(&mut y, &[2, 2]),
            on_backend(backend, &mut rows),
        )?;
        assert_eq!((&y[..2], rows), (&[1.0, 2.0][..], [2.0; 2]), "{backend}");
    }
    Ok(())
}

#[test]
fn attention_of_any_small_shape_finds_its_scratch() -> Result<(), Error> {
    let (zeros, threes) = (vec![0.0_f32; 1 << 18], vec![3.0_f32; 1 << 18]);
    let mut random = fastrand::Rng::with_seed(1);
    let mut draw = |choices: &[usize]| choices[random.usize(..choices.len())];
    for _ in 0..300 {
        let (heads, queries) = (draw(&[1, 8, 12, 32]), draw(&[1, 2, 4, 7, 20]));
        let (keys, width) = (draw(&[8, 128, 224, 256, 512]), draw(&[1, 2, 4, 8, 16]));
        let (of_queries, of_keys) = ([1, heads, queries, width], [1, heads, keys, width]);
        let mut y = vec![0.0_f32; heads * queries * width];
        let q = view(&zeros[..y.len()], &of_queries);
        let [k, v] = [&zeros, &threes].map(|all| view(&all[..heads * keys * width], &of_keys));
        ops::attention(q, k, v, view_mut(&mut y, &of_queries), 1.0, 0.0, i32::MAX)?;
        assert!(y.iter().all(|&mean| mean == 3.0), "{of_queries:?} over {keys} keys");
    }
    Ok(())
}

fn resized(x: &[f32], len: usize, coordinates: ops::Coordinates) -> Vec<f32> {
    let mut y = vec![0.0; len];
    let (x, output) = (view(x, &[1, 1, 1, x.len()]), view_mut(&mut y, &[1, 1, 1, len]));
    ops::resize_linear(x, output, coordinates).unwrap();
    y
}

#[test]
fn resizing_keeps_infinities_and_does_not_overflow() {
    let low = f32::NEG_INFINITY;
    assert_eq!(resized(&[0.0, 0.0, low, low], 8, HalfPixel), [0., 0., 0., low, low, low, low, low]);
    assert_eq!(resized(&[1.0, low, 2.0], 5, AlignCorners), [1.0, low, low, low, 2.0]);
    assert_eq!(resized(&[3e38, -3e38], 3, AlignCorners), [3e38, 0.0, -3e38]);
    let near_the_top = resized(&[f32::MAX, f32::MAX.next_down()], 1001, AlignCorners);
    assert!(near_the_top.iter().all(|pixel| pixel.is_finite()));
}

#[test]
fn resizing_a_long_line_places_each_pixel_exactly() {
    let stripes: Vec<f32> = (0..70_001).map(|i| (i % 2 * 255) as f32).collect();
    for coordinates in [HalfPixel, Asymmetric, AlignCorners] {
        assert!(resized(&stripes[..5000], 5000, coordinates) == stripes[..5000]);
    }
    let (n, m) = (stripes.len(), 99_991);
    for (o, pixel) in resized(&stripes, m, Asymmetric).into_iter().enumerate() {
        let (left, weight) = (o * n / m, (o * n % m) as f32 / m as f32);
        let expected = stripes[left] * (1.0 - weight) + stripes[(left + 1).min(n - 1)] * weight;
        assert!((pixel - expected).abs() < 1e-4, "pixel {o} is {pixel}, not {expected}");
    }
}

#[test]
fn whole_numbers_are_exact_under_as() -> Result<(), Error> {
    let len = (1 << 24) + 3;
    let mut y = vec![0.0_f32; len];
    from_the_end(View::from(&[1.0_f32][..]).broadcast(&[len])?, &mut y)?;
    assert_eq!(y[len - 4..], [4.0, 3.0, 2.0, 1.0]);
    square_of_attribute(&[0.0_f32], &mut y[..1], 4097)?;
    assert_eq!(y[0], 8193.0);
    Ok(())
}

#[test]
fn an_average_counts_its_taps_exactly() -> Result<(), Error> {
    let len = (1 << 24) + 1;
    let ones = View::from(&[1.0_f32][..]).broadcast(&[1, 1, len])?;
    let mut y = [0.0_f32; 2];
    let stride = [len as i32 - 2];
    ops::avg_pool1d(ones, view_mut(&mut y, &[1, 1, 2]), [2], stride, [1], [0, 0], false, false)?;
    assert_eq!(y, [1.0; 2]);

    let (x, mut y) = (view(&[5.0_f32], &[1, 1, 1, 1]), [7.0_f32; 4]);
    let output = view_mut(&mut y, &[1, 1, 2, 2]);
    ops::avg_pool2d(x, output, [1; 2], [1; 2], [1; 2], [1, 1, 0, 0], false, false)?;
    assert_eq!(y, [0.0, 0.0, 0.0, 5.0]);
    Ok(())
}

#[test]
fn a_window_that_is_nearly_all_padding_is_refused() {
    let (x, mut y) = (view(&[1.0_f32, 2.0, 3.0, 4.0], &[1, 1, 2, 2]), [0.0_f32]);
    let mut pool = |kernel: i32| {
        let (output, pads) = (view_mut(&mut y, &[1; 4]), [kernel - 2, kernel - 2, 0, 0]);
        ops::max_pool2d(x, output, [kernel; 2], [1; 2], [1; 2], pads, false)
    };
    let error = pool(i32::MAX).unwrap_err();
    assert_eq!((error.kind(), error.operand()), (ErrorKind::Overflow, Some("x")), "{error}");
    pool(300).unwrap();
    assert_eq!(y, [4.0]);
}

#[test]
#[cfg(target_pointer_width = "64")]
fn an_empty_sum_with_a_huge_axis_is_quick() -> Result<(), Error> {
    let taps = 1 << 30;
    let (x, w) = (View::<f32>::new(&[], &[1, 0, 1])?, View::<f32>::new(&[], &[0, 1, taps])?);
    let (mut y, pads) = ([0.0_f32; 2], [taps as i32 - 2, 0]);
    ops::conv_transpose1d(x, w, &[7.0_f32], view_mut(&mut y, &[1, 1, 2]), 1, [1], [1], pads, [0])?;
    assert_eq!(y, [7.0; 2]);
    Ok(())
}

#[test]
fn a_transposed_convolution_takes_packed_weights() -> Result<(), Error> {
    for (groups, channels, outputs) in [(1, 5, 20), (3, 4, 17), (6, 1, 1)] {
        let numbers = |len: usize| Vec::from_iter((0..len).map(|i| (i * i % 23) as f32 - 9.5));
        let (inputs, outputs_in_all) = (groups * channels, groups * outputs);
        let (x, w, bias) =
            (numbers(inputs * 6), numbers(inputs * outputs * 3), numbers(outputs_in_all));
        let (x, w) = (view(&x, &[1, inputs, 6]), view(&w, &[inputs, outputs, 3]));
        let (shape, packed) = ([1, outputs_in_all, 13], Packed::over(w, &[2, 0])?);
        let [mut plain, mut y] = [0.0_f32, 1.0].map(|blank| vec![blank; outputs_in_all * 13]);
        let group = groups as i32;
        ops::conv_transpose1d(
            x,
            w,
            &bias,
            view_mut(&mut plain, &shape),
            group,
            [2],
            [1],
            [0; 2],
            [0],
        )?;
        ops::conv_transpose1d(
            x,
            &packed,
            &bias,
            view_mut(&mut y, &shape),
            group,
            [2],
            [1],
            [0; 2],
            [0],
        )?;
        assert_eq!(y, plain);
    }
    Ok(())
}

#[test]
fn a_format_can_use_the_math_functions() -> Result<(), Error> {
    let mut y = [0.0_f32; 2];
    decode(Blocks::<POWERS>::new(&[3, 10], &[2])?, &mut y)?;
    assert_eq!(y, [8.0, 1024.0]);
    Ok(())
}

/// A block of MXFP4 by ggml's rule: the first of the nearest levels, under an exponent that comes
/// from a logarithm in `f32`.
fn mxfp4_block(x: &[f32; 32]) -> Vec<u8> {
    const SIZES: [f32; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];
    let peak = x.iter().fold(0.0_f32, |peak, v| peak.max(v.abs()));
    let exponent = (f64::from(peak).log2() as f32).floor() as i32 - 2;
    let level = |code: u8| SIZES[usize::from(code % 8)] * if code < 8 { 1.0 } else { -1.0 };
    let code = |v: f32| {
        let error = |code: &u8| (level(*code) * 2_f32.powi(exponent) - v).abs();
        (0..16).min_by(|a, b| error(a).total_cmp(&error(b))).unwrap()
    };
    let codes = (0..16).map(|j| code(x[j]) | code(x[j + 16]) << 4);
    [(exponent + 127) as u8].into_iter().chain(codes).collect()
}

#[test]
fn mxfp4_has_the_bytes_of_ggml_on_ties_and_below_powers_of_two() -> Result<(), Error> {
    let ties = [0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0, 0.1];
    for (exponent, below) in
        (-100..100).flat_map(|exponent| (0..70).map(move |ulps| (exponent, ulps)))
    {
        let mut x: [f32; 32] = std::array::from_fn(|i| {
            let tie: f32 = ties[i % 8] * 2_f32.powi(exponent);
            [tie, -tie, tie.next_up(), -tie.next_down()][i / 8]
        });
        x[7] = f32::from_bits(2_f32.powi(exponent + 3).to_bits() - 1 - below);
        let mut bytes = [0; 17];
        ops::quantize_mxfp4(&x, BlocksMut::<MXFP4>::new(&mut bytes, &[32])?)?;
        assert_eq!(bytes[..], mxfp4_block(&x), "{x:?}");
    }
    Ok(())
}

/// The variable is read once in a process, so the test runs itself again in one of its own.
#[test]
fn workers_have_their_stack_whatever_the_environment_says() {
    const NAME: &str = "corners::workers_have_their_stack_whatever_the_environment_says";
    if std::env::var("RUST_MIN_STACK").as_deref() != Ok("32768") {
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        let output = again.args(["--exact", NAME]).env("RUST_MIN_STACK", "32768").output().unwrap();
        return assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
    }
    let multiply = || {
        let workers = kernelsmith::Workers::new(2).unwrap();
        let (ones, mut y) = (vec![1.0_f32; 512 * 512], vec![0.0_f32; 512 * 512]);
        for _ in 0..20 {
            let (ones, output) = (view(&ones, &[512; 2]), ViewMut::new(&mut y, &[512; 2]).unwrap());
            ops::matmul(ones, ones, kernelsmith::in_pool(&workers, output)).unwrap();
        }
        assert!(y.iter().all(|&sum| sum == 512.0));
    };
    std::thread::Builder::new().stack_size(1 << 20).spawn(multiply).unwrap().join().unwrap();
}
