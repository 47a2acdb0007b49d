//! Constant, huge, tiny, infinite and empty inputs, each with the right value on every backend.

use crate::support::{view, view_mut};
use kernelsmith::{Backend, ErrorKind, kernel, on_backend, ops, verify};

const INF: f32 = f32::INFINITY;

/// What a call writes, which must be the same on every backend.
fn output(len: usize, call: impl Fn(Backend, &mut [f32])) -> Vec<f32> {
    let outputs = Backend::available().map(|backend| {
        let mut y = vec![f32::NAN; len];
        call(backend, &mut y);
        y
    });
    outputs.reduce(|a, b| if a == b { a } else { panic!("{a:?} is not {b:?}") }).unwrap()
}

macro_rules! run {
    ($op:path, $len:expr, [$($input:expr),*] $(, $attribute:expr)*) => {
        output($len, |backend, y| $op($($input,)* on_backend(backend, y) $(, $attribute)*).unwrap())
    };
}

#[track_caller]
fn assert_near(actual: &[f32], expected: &[f32]) {
    let is_near = |(a, b): (&f32, &f32)| (a - b).abs() <= 1e-6 * b.abs();
    assert!(actual.iter().zip(expected).all(is_near), "{actual:?} is not {expected:?}");
}

#[test]
fn a_constant_row_normalizes_to_its_bias() {
    for len in [1, 3, 768, 1000, 70_001] {
        let (gamma, beta) = (vec![2.0_f32; len], vec![0.25_f32; len]);
        for value in [12.9, -0.1, 1e-30, 7.7e19, 3.3e38_f32] {
            for epsilon in [1e-12, 0.0] {
                let y = run!(ops::layer_norm, len, [&vec![value; len], &gamma, &beta], epsilon);
                assert!(y == beta, "{len} copies of {value} give {}", y[0]);
            }
        }
    }
}

#[test]
fn norms_and_means_survive_squares_and_sums_that_overflow() {
    let (ones, zeros) = (&[1.0_f32; 4], &[0.0_f32; 4]);
    for size in [1.0, 3e19, 3e38_f32] {
        let (x, root) = (&[size, size, size, -size], 3.0_f32.sqrt());
        let third = 1.0 / root;
        assert_near(
            &run!(ops::layer_norm, 4, [x, ones, zeros], 0.0),
            &[third, third, third, -root],
        );
        assert_near(&run!(ops::rms_norm, 4, [x, ones], 0.0), &[1.0, 1.0, 1.0, -1.0]);
        assert_near(&run!(ops::reduce_mean, 1, [view(x, &[1, 4])], 1), &[size / 2.0]);
    }
    let columns: Vec<_> = (0..80).map(|i| if i % 40 == 33 { 3e38_f32 } else { 2.0 }).collect();
    assert_eq!(run!(ops::reduce_mean, 40, [view(&columns, &[2, 40])], 0), columns[..40]);
}

#[test]
fn activations_reach_their_limits() {
    let x = &[-INF, -3e38, 3.1e1, 7e37, 3.4e38, INF];
    let expected = x.map(|x| x.max(0.0));
    assert_eq!(run!(ops::gelu, 6, [x]), expected);
    assert_eq!(run!(ops::gelu_tanh, 6, [x]), expected);
    assert_eq!(run!(ops::silu, 6, [x]), expected);
    assert_eq!(run!(ops::swiglu, 6, [x, &[1.0_f32]]), expected);
    assert_eq!(run!(ops::hard_swish, 6, [x]), expected);
}

#[test]
fn hard_swish_and_gelu_keep_their_bounds() {
    let x: Vec<_> = (-100_000..100_000).map(|i| i as f32 * 1.3e-4).collect();
    let (hard, smooth) = (run!(ops::hard_swish, x.len(), [&x]), run!(ops::gelu, x.len(), [&x]));
    for ((&x, hard), smooth) in x.iter().zip(hard).zip(smooth) {
        assert_eq!(hard, if x >= 3.0 { x } else { x * (x + 3.0).max(0.0) / 6.0 });
        let exact = f64::from(x) * libm::erfc(f64::from(-x) / 2.0_f64.sqrt()) / 2.0;
        assert!((f64::from(smooth) - exact).abs() <= 3.5e-7 * f64::from(x.abs()), "gelu({x})");
    }
}

#[test]
fn a_chosen_scale_is_usable_and_reaches_every_finite_element() {
    let tiny = |units: u32| f32::from_bits(units);
    let rows = [
        [-2e38, 1e38, 2e38],
        [0.0, 4e-44, 1e-43],
        [0.0, tiny(1), tiny(380)],
        [-tiny(188), 0.0, tiny(9)],
        [f32::NAN, -1.0, 50.0],
        [INF, -INF, 1e38],
    ];
    for (x, backend) in
        rows.iter().flat_map(|x| Backend::available().map(move |backend| (x, backend)))
    {
        let check = |codes: [f64; 3], scale: f32| {
            assert!(scale.is_finite() && scale > 0.0, "{x:?} gets the scale {scale}");
            let is_near = |(&x, code): (&f32, f64)| {
                !x.is_finite() || (f64::from(x) / f64::from(scale) - code).abs() <= 1.0
            };
            assert!(x.iter().zip(codes).all(is_near), "{x:?} gives {codes:?} at {scale}");
        };
        let (mut codes, mut scale, mut zero) = ([0_u8; 3], [0.0_f32], [0_u8]);
        ops::dynamic_quantize(
            x,
            on_backend(backend, &mut codes),
            view_mut(&mut scale, &[]),
            view_mut(&mut zero, &[]),
        )
        .unwrap();
        check(codes.map(|code| f64::from(code) - f64::from(zero[0])), scale[0]);
        let mut codes = [0_i8; 3];
        ops::quantize_rows(x, on_backend(backend, &mut codes), view_mut(&mut scale, &[])).unwrap();
        check(codes.map(f64::from), scale[0]);
    }
}

#[test]
fn a_fused_multiply_add_rounds_a_subnormal_once() {
    kernel! {
        fn fused(a: f32, b: f32, c: f32) -> f32 { fma(a, b, c) }
        fn product(a: f32[k], b: f32[k]) -> f32[n] { dot(k, a, b) }
    }
    let [a, b, c, right] = [0x9700_0800, 0x1cff_f001, 0x0001_0002, 0x0001_0001].map(f32::from_bits);
    assert_eq!(run!(fused, 1, [&[a], &[b], &[c]]), [right]);
    assert_eq!(run!(product, 1, [&[c, a], &[1.0, b]]), [right]);
    verify(FUSED).unwrap();
}

#[test]
fn verify_bounds_its_work_on_long_fixed_axes() {
    kernel! {
        fn picture(x: u8[n, h = 270, w = 480, c = 3]) -> f32[n, h, w, c] { x / 255.0 }
        fn vast(x: u8[a = 16, b = 16, c = 16, d = 16, e = 16, f = 16, g = 16, h = 16]) -> u8[a, b, c, d, e, f, g, h] { x }
    }
    assert!(verify(PICTURE).unwrap().call_count() <= 43 * (Backend::available().count() + 2));
    assert_eq!(verify(VAST).unwrap_err().kind(), ErrorKind::Overflow);
}
