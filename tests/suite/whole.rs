//! Whole numbers are exact wherever one is wanted, and keep the working type's bits elsewhere.

use crate::support::{verified, view, view_mut};
use kernelsmith::{Error, ErrorKind, Packed, View, kernel};

kernel! {
    fn accumulate(x: u8[k], w: i8[n, k]) -> i32[n] { dot(k, x, w) }
    fn accumulate_long(x: u8[m, k], w: i8 | u4[n, k]) -> i64[m, n] { dot(k, x, w) }
    fn centered(x: u8[m, k], w: i8[n, k]; zero: i32) -> i32[m, n] { dot(k, x - zero, w) }
    fn count_set(x: u8[i]) -> i32[] { sum_over(i, x == 1) }
    fn product(a: i32, b: i32) -> i64 { a * b }
    fn hamming(query: u8[k], codes: u8[n, k]) -> i32[n] { sum_over(k, count_ones(query ^ codes)) }
    fn rescale(sum: i32[.., n], multiplier: i32[n], shift: u8[n]) -> i8[.., n] {
        (sum * multiplier + (1 << (shift + 30))) >> (shift + 31)
    }
    fn fourth_powers(x: i32[k]) -> i64[] { sum_over(k, x * x * x * x) >> 63 }
}

#[test]
fn a_product_of_bytes_is_exact() -> Result<(), Error> {
    let mut y = [0];
    accumulate(&[255_u8; 519], view(&[127_i8; 519], &[1, 519]), &mut y)?;
    assert_eq!(y, [519 * 255 * 127]);
    Ok(())
}

#[test]
fn a_long_product_is_exact_packed_or_not() -> Result<(), Error> {
    let k = 100_003;
    let (x, w) = (vec![255_u8; k], vec![-127_i8; k]);
    let expected = -255 * 127 * k as i64;
    let mut y = [0_i64];
    accumulate_long(view(&x, &[1, k]), view(&w, &[1, k]), view_mut(&mut y, &[1, 1]))?;
    assert_eq!(y, [expected]);

    let (packed, mut saturated) = (Packed::new(view(&w, &[1, k]), 1)?, [0]);
    accumulate(&x, &packed, &mut saturated)?;
    assert_eq!(saturated, [i32::MIN]);
    centered(view(&x, &[1, k]), &packed, view_mut(&mut saturated, &[1, 1]), 254)?;
    assert_eq!(saturated, [-127 * k as i32]);
    Ok(())
}

#[test]
fn a_count_goes_past_the_digits_of_f32() -> Result<(), Error> {
    let (len, mut y) = ((1 << 24) + 1, [0]);
    count_set(View::new(&[1_u8], &[1])?.broadcast(&[len])?, view_mut(&mut y, &[]))?;
    assert_eq!(y, [len as i32]);
    Ok(())
}

#[test]
fn products_of_i32_have_all_their_bits() -> Result<(), Error> {
    let mut y = [0_i64];
    product(&[i32::MAX], &[i32::MAX], &mut y)?;
    assert_eq!(y, [4_611_686_014_132_420_609]);

    let mut y = [0_i8; 3];
    rescale(&[1000, -1000, i32::MAX], &[1 << 30, 1 << 30, i32::MAX], &[3_u8, 3, 0], &mut y)?;
    assert_eq!(y, [63, -62, 127]);
    Ok(())
}

#[test]
fn lengths_that_could_pass_128_bits_are_refused() -> Result<(), Error> {
    let mut y = [7_i64];
    fourth_powers(&[i32::MIN; 3], view_mut(&mut y, &[]))?;
    assert_eq!(y, [3 << 61]);
    let error = fourth_powers(&[1; 8], view_mut(&mut y, &[])).unwrap_err();
    assert_eq!((error.kind(), y), (ErrorKind::Overflow, [3 << 61]));
    Ok(())
}

#[test]
fn bit_operations_are_those_of_rust() -> Result<(), Error> {
    kernel! {
        fn all(a: i32, b: i32) -> (i32, i64, i32, i32, i32) {
            (a & b | 0x100 ^ a, a << b, a >> b, a % b, count_ones(a & 0xff) + 1 << 1)
        }
    }
    let (a, b) = ([-7, 7, -7, i32::MIN, 5], [2, -2, 70, -1, 0]);
    let (mut mixed, mut left, mut right, mut rest, mut ones) =
        ([0; 5], [0_i64; 5], [0; 5], [0; 5], [0; 5]);
    all(&a, &b, &mut mixed, &mut left, &mut right, &mut rest, &mut ones)?;
    assert_eq!(mixed, std::array::from_fn(|i| a[i] & b[i] | 0x100 ^ a[i]));
    assert_eq!(left, [-28, 7, i64::MIN, i32::MIN.into(), 5]);
    assert_eq!(right, [-2, 7, -1, i32::MIN, 5]);
    assert_eq!(rest, [-1, 1, -7, 0, 0]);
    assert_eq!(ones, [14, 8, 14, 2, 6]);
    Ok(())
}

#[test]
fn a_quotient_by_zero_is_as_in_floats() -> Result<(), Error> {
    kernel! { fn divide(a: i64, b: i64) -> (i64, i64) { (floor(a / b) - 1, ceil(a / b)) } }
    let (mut down, mut up) = ([0_i64; 4], [0_i64; 4]);
    divide(&[i64::MAX, 3, -3, 0], &[-10_i64, 0, 0, 0], &mut down, &mut up)?;
    assert_eq!(down, [-922_337_203_685_477_582, i64::MAX, i64::MIN, 0]);
    assert_eq!(up, [-922_337_203_685_477_580, i64::MAX, i64::MIN, 0]);
    Ok(())
}

#[test]
fn comparisons_and_extremes_see_the_last_bit() -> Result<(), Error> {
    kernel! {
        fn peak(x: i64[k]) -> (i64[], i32[], i32[]) {
            (max_over(k, x), argmax_over(k, x), sum_over(k, x == 9_007_199_254_740_993))
        }
    }
    let (mut best, mut place, mut count) = ([0_i64], [0], [0]);
    let x = [1_i64 << 53, (1 << 53) + 1, 5];
    peak(&x, view_mut(&mut best, &[]), view_mut(&mut place, &[]), view_mut(&mut count, &[]))?;
    assert_eq!((best, place, count), ([x[1]], [1], [1]));
    Ok(())
}

#[test]
fn other_uses_keep_the_bits_of_the_working_type() -> Result<(), Error> {
    kernel! {
        fn both(a: u16, b: u16) -> (f32, f32) { (a * b - b * (a - 1), (a * b - b * (a - 1)) as f32) }
    }
    let (mut inexact, mut exact) = ([0.0_f32], [0.0_f32]);
    both(&[65_535_u16], &[65_533_u16], &mut inexact, &mut exact)?;
    assert_eq!((inexact, exact), ([65_535.0_f32 * 65_533.0 - 65_533.0 * 65_534.0], [65_533.0]));
    assert_ne!(inexact, exact);
    Ok(())
}

#[test]
fn each_byte_of_a_row_of_any_length_counts_once() -> Result<(), Error> {
    for len in [5, 32, 33, 48, 63, 97, 20_001] {
        let (query, codes): (_, Vec<_>) =
            (vec![0x0f_u8; len], (0..3 * len).map(|i| (i * i / 3) as u8).collect());
        let distance = |row: &[u8]| row.iter().map(|byte| (byte ^ 0x0f).count_ones() as i32).sum();
        let mut y = [0; 3];
        hamming(&query, view(&codes, &[3, len]), &mut y)?;
        assert_eq!(y[..], codes.chunks(len).map(distance).collect::<Vec<i32>>(), "{len}");
    }
    Ok(())
}

#[test]
fn remainders_that_are_written_out_do_not_pile_up_their_bounds() -> Result<(), Error> {
    kernel! {
        fn rest(a, b) { a - b * floor(a / b) }
        fn stirred(x: u8[t]) -> i32[t] { rest(rest(rest(rest(t * t, len(t)) * t, len(t)) * t, len(t)) * t, len(t)) }
    }
    let len = 100_003;
    let mut y = vec![0; len];
    stirred(&vec![0_u8; len], &mut y)?;
    assert!(y.iter().zip(0_u128..).all(|(&y, t)| y as u128 == t.pow(5) % len as u128));
    Ok(())
}

#[test]
fn products_verify() {
    kernel! {
        fn both_centered(x: u8[m, k], w: u8[n, k], zero: u8[n]) -> i32[m, n] { dot(k, x - 128, w - zero) }
        fn of_squares(x: i8[m, k], w: i8[n, k]) -> i64[m, n] { dot(k, x * x, w) }
        fn causal(x: i8[m, k], w: i8[n, k]) -> i32[m, n] { dot(only(k, k <= m), x, w) }
        fn filter(x: u8[t, c], taps: i8[r, c]) -> i32[t, c] { dot(r, x[t = t + r - 1, else 0], taps) }
    }
    verified(&[ACCUMULATE, ACCUMULATE_LONG, CENTERED, BOTH_CENTERED, OF_SQUARES, CAUSAL, FILTER]);
}

#[test]
fn reductions_verify() {
    kernel! {
        fn total(x: T[.., k]; k: axis) -> i64[..] where T: bool | i8 | u16 | i32 | i64 { sum_over(k, x) }
        fn range(x: T[m, k]) -> (T[m], i32[m]) where T: u8 | i4 | u32 | i64 { (max_over(k, x) - min_over(k, x), argmin_over(k, -x * 3)) }
        fn widest(x: i64[m, k]) -> i64[m] { max_over(only(k, k < m), x * x) as i64 - 1 }
        fn erode(x: u8 | i64[h, w]) -> u8 | i32[h, w] where r = 3, s = 3 { min_over([r, s], x[h = h + r - 1, w = w + s - 1, else INF]) }
        fn blur(x: u8[h, w]; size: i32) -> u8[h, w] where r = size, s = size {
            floor(sum_over(r, sum_over(s, x[w = w + s, else 255])[h = h + r, else 0]) / len([r, s]))
        }
    }
    verified(&[COUNT_SET, HAMMING, FOURTH_POWERS, TOTAL, RANGE, WIDEST, ERODE, BLUR]);
}

#[test]
fn bit_operations_in_positions_verify() {
    kernel! {
        fn turned(x: f32[m, t]; by: i32) -> f32[m, t] { x[t = (t + by) % len(t), else 2.0] }
        fn ring(x: f32[t, c]) -> f32[t, c] where r = 3 { sum_over(r, x[t = (t + r + len(t) - 1) % len(t)]) }
        fn butterfly(x: f32[t], by: i8[t]; half: i32) -> f32[t] { x[t = t ^ half, else 1.0] + x[t = (by & 15 | t >> 2) << 1, else 3.0] }
    }
    verified(&[TURNED, RING, BUTTERFLY]);
}

#[test]
fn bit_operations_find_the_positions_of_a_long_line() -> Result<(), Error> {
    kernel! {
        fn shuffled(x: f32[t], by: i32[t]) -> (f32[t], f32[t], f32[t]) {
            (x[t = (t - 5 * by) % 777, else -1.0], x[t = (by & 15 | t >> 2) << 1], x[t = t ^ 64, else -1.0])
        }
    }
    let (x, by): (Vec<_>, Vec<_>) = (0..50_001).map(|t| (t as f32, t * 7 % 2001 - 1000)).unzip();
    let [mut turned, mut mixed, mut swapped] = [(); 3].map(|()| vec![0.0_f32; x.len()]);
    shuffled(&x, &by, &mut turned, &mut mixed, &mut swapped)?;
    let at = |position: i32| x.get(position as usize).copied().unwrap_or(-1.0);
    for (i, (t, by)) in (0..).zip(by).enumerate() {
        let expected = [(t - 5 * by) % 777, (by & 15 | t >> 2) << 1, t ^ 64].map(at);
        assert_eq!([turned[i], mixed[i], swapped[i]], expected, "{t}");
    }
    Ok(())
}

#[test]
fn maps_verify() {
    kernel! {
        fn arithmetic(a: T, b: T; c: i32) -> T where T: u8 | i16 | u32 | i64 { max(abs(a - b) * 3, floor(a / b)) - c + a % b }
        fn bits(a: u4 | i8 | i32, b: bool | u16) -> u4 | bool | i32 { (a << 3 ^ b) & 0x7f0 | a >> b }
        fn mixed(x: f32 | f64, n: i16) -> f32 { if (x as i32) * n > 70_000 { (n * n * n) as f16 } else { x + ((x as u8) & 15) } }
        fn hashed(x: f32[t]; seed: i32) -> f32[t] { x + (((t + seed) * 0x9e3779b97f4a7c15 & 0xffffffffffff) >> 24) }
        fn rolled(x: f32[t], by: u8[t]) -> f32[t] { x[t = (t + (by >> 1)) % len(t)] }
        fn bounded(x: i32[t]) -> f32[t] { min(x[t = t + 1, else INF], x[t = t - 1, else -INF] ) as f32 }
    }
    verified(&[PRODUCT, RESCALE, ARITHMETIC, BITS, MIXED, HASHED, ROLLED, BOUNDED]);
}
