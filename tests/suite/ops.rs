//! Values of the ops, and of their edges, that the conformance cases leave out.

use crate::support::{view, view_mut};
use kernelsmith::{E8M0, ErrorKind, F4E2M1, U4, affine, f16, ops, symmetric};
use serde_json::Value;
use std::array::from_fn;

const NAN: f32 = f32::NAN;
const INF: f32 = f32::INFINITY;

/// The output of an op that has one, as `[$type; $len]`.
macro_rules! run {
    ($op:ident($($input:expr),* $(; $($attribute:expr),*)?) -> [$type:ty; $len:expr]) => {{
        let mut output = [<$type>::default(); $len];
        ops::$op($($input,)* &mut output $($(, $attribute)*)?).unwrap();
        output
    }};
}

/// Tells the zeros apart, and takes any NaN for any NaN.
#[track_caller]
fn assert_same<const N: usize>(actual: [f32; N], expected: [f32; N]) {
    assert_eq!(format!("{actual:?}"), format!("{expected:?}"));
}

#[track_caller]
fn assert_near<const N: usize>(actual: [f32; N], expected: [f64; N]) {
    let is_near = |(&a, b): (&f32, f64)| (f64::from(a) - b).abs() <= 1e-5 * b.abs();
    assert!(actual.iter().zip(expected).all(is_near), "{actual:?} is not {expected:?}");
}

#[test]
fn argmax_and_argmin_give_the_first_nan_or_else_the_first_extreme() {
    let rows =
        [[NAN, 5.0, NAN, 9.0], [1.0, 9.0, 9.0, 1.0], [INF, -INF, NAN, 0.0], [-0.0, 0.0, -0.0, 0.0]];
    let x = view(rows.as_flattened(), &[4, 4]);
    assert_eq!(run!(argmax(x; 1) -> [i32; 4]), [0, 1, 2, 1]);
    assert_eq!(run!(argmin(x; -1) -> [i32; 4]), [0, 0, 2, 0]);
    assert_eq!(run!(argmax(x; 0) -> [i32; 4]), [0, 1, 0, 0]);
    let negated = symmetric(view(&[3_i8, -7, 5], &[1, 3]), -0.5);
    assert_eq!(run!(argmax(negated; 1) -> [i32; 1]), [1]);
}

#[test]
fn comparisons() {
    let (a, b) = (&[1.0, 2.0, -0.0, NAN], &[2.0_f32, 1.0, 0.0, NAN]);
    assert_eq!(run!(equal(a, b) -> [bool; 4]), [false, false, true, false]);
    assert_eq!(run!(not_equal(a, b) -> [bool; 4]), [true, true, false, true]);
    assert_eq!(run!(less(a, b) -> [bool; 4]), [true, false, false, false]);
    assert_eq!(run!(less_equal(a, b) -> [bool; 4]), [true, false, true, false]);
    assert_eq!(run!(greater(a, b) -> [bool; 4]), [false, true, false, false]);
    assert_eq!(run!(greater_equal(a, b) -> [bool; 4]), [false, true, true, false]);
    assert_eq!(run!(less(&[i32::MAX - 1, i32::MAX], &[i32::MAX]) -> [bool; 2]), [true, false]);
    let (fine, coarse) = (affine(&[14_u8, 3], 0.5, 10), affine(&[2_u8, 3], 1.0, 0));
    assert_eq!(run!(equal(fine, coarse) -> [bool; 2]), [true, false]);
}

#[test]
fn select_ignores_the_other_side() {
    let keep = &[true, false, true];
    assert_same(run!(select(keep, &[1.0, NAN, -0.0], &[INF]) -> [f32; 3]), [1.0, INF, -0.0]);
    assert_eq!(
        run!(select(keep, &[i32::MAX], &[i32::MIN + 1]) -> [i32; 3]),
        [i32::MAX, i32::MIN + 1, i32::MAX]
    );
}

#[test]
fn gelu_tanh_and_swiglu_follow_their_definitions() {
    let x = [-5.0_f32, -1.0, -1e-3, 0.0, 0.5, 3.0, 100.0];
    let gelu = |x: f64| {
        let inner = (2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3));
        0.5 * x * (1.0 + inner.tanh())
    };
    assert_near(run!(gelu_tanh(&x) -> [f32; 7]), x.map(f64::from).map(gelu));
    let swiglu = |x: f64| -3.0 * x / (1.0 + (-x).exp());
    assert_near(run!(swiglu(&x, &[-3.0_f32]) -> [f32; 7]), x.map(f64::from).map(swiglu));
    assert_same(run!(gelu_tanh(&[-1e30, 1e30, NAN]) -> [f32; 3]), [-0.0, 1e30, NAN]);
}

#[test]
fn round_trip_gives_the_value_of_the_nearest_code() {
    let x = &[0.25, 0.75, -1.3, -100.0, INF, NAN];
    assert_same(
        run!(round_trip(x; 0.5, 10, 0, 255) -> [f32; 6]),
        [0.0, 1.0, -1.5, -5.0, 122.5, 0.0],
    );
}

#[test]
fn nan_wins_and_negative_zero_is_the_lesser() {
    let (a, b) = (&[NAN, 1.0, -0.0, 0.0], &[1.0, NAN, 0.0, -0.0]);
    assert_same(run!(maximum(a, b) -> [f32; 4]), [NAN, NAN, 0.0, 0.0]);
    assert_same(run!(minimum(a, b) -> [f32; 4]), [NAN, NAN, -0.0, -0.0]);
    let x = &[NAN, -0.0, -INF, INF];
    assert_same(run!(relu(x) -> [f32; 4]), [NAN, 0.0, 0.0, INF]);
    assert_same(run!(clip(x; -1.0, 6.0) -> [f32; 4]), [NAN, -0.0, -1.0, 6.0]);
    assert_same(run!(clip(x; 0.0, 6.0) -> [f32; 4]), [NAN, 0.0, 0.0, 6.0]);
    let rows = view(&[1.0, NAN, 0.0, -0.0, -0.0, 0.0, INF, -INF], &[4, 2]);
    assert_same(run!(reduce_max(rows; 1) -> [f32; 4]), [NAN, 0.0, 0.0, INF]);
    assert_same(run!(reduce_min(rows; 1) -> [f32; 4]), [NAN, -0.0, -0.0, -INF]);
    assert_same(run!(reduce_sum(rows; 1) -> [f32; 4]), [NAN, 0.0, 0.0, NAN]);
}

#[test]
fn casts_saturate() {
    let x = [NAN, INF, -INF, 3e9, -3e9, 300.7, -0.9];
    assert_eq!(run!(cast(&x) -> [i32; 7]), x.map(|x| x as i32));
    assert_eq!(run!(cast(&x) -> [u8; 7]), x.map(|x| x as u8));
    assert_eq!(run!(cast(&[-129, 128, i32::MIN]) -> [i8; 3]), [-128, 127, -128]);
    assert_eq!(run!(cast(&[65519.0_f32, 65520.0]) -> [f16; 2]), [f16::MAX, f16::INFINITY]);
}

#[test]
fn i32_arithmetic_is_exact_and_saturates() {
    let (max, min) = (i32::MAX, i32::MIN);
    let (a, b) = ([max, min, max - 2, 46_341, 46_339, min], [1, -1, 1, -46_341, 46_341, min]);
    assert_eq!(run!(add(&a, &b) -> [i32; 6]), from_fn(|i| a[i].saturating_add(b[i])));
    assert_eq!(run!(sub(&b, &a) -> [i32; 6]), from_fn(|i| b[i].saturating_sub(a[i])));
    assert_eq!(run!(mul(&a, &b) -> [i32; 6]), from_fn(|i| a[i].saturating_mul(b[i])));
    assert_eq!(run!(abs(&a) -> [i32; 6]), a.map(i32::saturating_abs));
    assert_eq!(run!(neg(&a) -> [i32; 6]), a.map(i32::saturating_neg));
}

#[test]
fn empty_tensors_are_valid_but_have_no_maximum() {
    let (no_columns, no_rows) = (view::<f32>(&[], &[2, 0]), view::<f32>(&[], &[0, 2]));
    ops::add(no_rows, &[1.0_f32, 2.0], view_mut::<f32>(&mut [], &[0, 2])).unwrap();
    ops::softmax(no_columns, view_mut::<f32>(&mut [], &[2, 0]), 1).unwrap();
    ops::reduce_max(no_rows, &mut [0.0_f32; 0], 1).unwrap();
    let mut y = [7.0_f32; 2];
    assert_eq!(ops::reduce_max(no_columns, &mut y, 1).unwrap_err().kind(), ErrorKind::Empty);
    assert_eq!(ops::argmin(no_columns, &mut [0; 2], 1).unwrap_err().kind(), ErrorKind::Empty);
    assert_eq!(y, [7.0; 2]);
    ops::reduce_sum(no_columns, &mut y, 1).unwrap();
    assert_same(y, [0.0; 2]);
    assert_same(run!(reduce_mean(no_columns; 1) -> [f32; 2]), [NAN; 2]);
}

#[test]
fn quantize_rows_gives_each_row_its_scale() {
    let x = view(&[-254.0_f32, 5.0, 7.0, 0.0, 0.0, 0.0, 0.3, -1.0, 63.5], &[3, 3]);
    let (mut codes, mut scales) = ([9_i8; 9], [0.0_f32; 3]);
    ops::quantize_rows(x, view_mut(&mut codes, &[3, 3]), &mut scales).unwrap();
    assert_eq!((codes, scales), ([-127, 2, 4, 0, 0, 0, 1, -2, 127], [2.0, 1.0, 0.5]));
}

/// The blocks of `gguf.json` that have a format: their floats, and the bytes of each.
fn gguf(format: &str) -> (Vec<f32>, Vec<Vec<u8>>) {
    let file: Value = serde_json::from_str(include_str!("../cases/gguf.json")).unwrap();
    let blocks = file["blocks"].as_array().unwrap().iter().filter(|block| !block[format].is_null());
    let bits = |block: &Value| serde_json::from_value::<Vec<u32>>(block["x"].clone()).unwrap();
    let bytes: Vec<_> = blocks
        .clone()
        .map(|block| serde_json::from_value(block[format].clone()).unwrap())
        .collect();
    assert!(bytes.len() >= 30);
    (blocks.flat_map(bits).map(f32::from_bits).collect(), bytes)
}

/// GGUF puts codes `i` and `i + 16` in one byte.
fn interleaved(block: &[u8]) -> impl Iterator<Item = u8> {
    let code = |i: usize| block[i / 2] >> (i % 2 * 4) & 15;
    (0..16).map(move |i| code(i) | code(i + 16) << 4)
}

#[test]
fn q8_0_has_the_bytes_of_gguf() {
    let (x, expected) = gguf("q8_0");
    let shape = [expected.len(), 32];
    let (mut codes, mut scales) = (vec![0_i8; x.len()], vec![f16::ZERO; shape[0]]);
    ops::q8_0(view(&x, &shape), view_mut(&mut codes, &shape), &mut scales).unwrap();
    for (i, (codes, expected)) in codes.chunks(32).zip(expected).enumerate() {
        let bytes = scales[i]
            .to_le_bytes()
            .into_iter()
            .chain(codes.iter().map(|code| code.cast_unsigned()));
        assert_eq!(bytes.collect::<Vec<_>>(), expected, "block {i}");
    }
}

#[test]
fn q4_0_has_the_bytes_of_gguf() {
    let (x, expected) = gguf("q4_0");
    let shape = [expected.len(), 32];
    let (mut codes, mut scales) = (vec![U4(0); x.len() / 2], vec![f16::ZERO; shape[0]]);
    ops::q4_0(view(&x, &shape), view_mut(&mut codes, &shape), &mut scales).unwrap();
    let codes: Vec<_> = codes.iter().map(|pair| pair.0).collect();
    for (i, (codes, expected)) in codes.chunks(16).zip(expected).enumerate() {
        let bytes = scales[i].to_le_bytes().into_iter().chain(interleaved(codes));
        assert_eq!(bytes.collect::<Vec<_>>(), expected, "block {i}");
    }
}

fn mxfp4(x: &[f32]) -> (Vec<u8>, Vec<E8M0>) {
    let shape = [x.len() / 32, 32];
    let (mut codes, mut scales) = (vec![F4E2M1(0); x.len() / 2], vec![E8M0(9); shape[0]]);
    ops::mxfp4(view(x, &shape), view_mut(&mut codes, &shape), &mut scales).unwrap();
    (codes.iter().map(|pair| pair.0).collect(), scales)
}

#[test]
fn mxfp4_has_the_bytes_of_gguf_but_for_negative_zero() {
    let (x, expected) = gguf("mxfp4");
    let (codes, scales) = mxfp4(&x);
    let unsigned = |code: u8| if code == 8 { 0 } else { code };
    for (i, (codes, expected)) in codes.chunks(16).zip(expected).enumerate() {
        let codes = interleaved(codes).map(|pair| unsigned(pair & 15) | unsigned(pair >> 4) << 4);
        assert_eq!(
            [scales[i].0].into_iter().chain(codes).collect::<Vec<_>>(),
            expected,
            "block {i}"
        );
    }
}

#[test]
fn mxfp4_sends_ties_to_even_and_saturates() {
    let block = [0.25, 0.75, 1.25, 1.75, 2.5, 3.5, -5.0, 7.9].map(|x: f32| x * 8.0).repeat(4);
    assert_eq!(mxfp4(&block), ([0x20, 0x42, 0x64, 0x7e].repeat(4), vec![E8M0(127 + 3)]));
    assert_eq!(mxfp4(&[f32::MIN_POSITIVE; 32]), (vec![0x44; 16], vec![E8M0(0)]));
}
