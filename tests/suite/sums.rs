//! The order of sums and of lists of axes, and the positions that `only` leaves out.

use crate::support::{view, view_mut};
use kernelsmith::{kernel, ops, verify};

fn terms(len: usize) -> Vec<f32> {
    (0..len).map(|i| (i as f32 * 0.37).sin() * 10.0_f32.powi(i as i32 % 5)).collect()
}

#[test]
fn a_sum_is_the_same_along_rows_across_them_and_before_zeros() {
    for len in [1, 5, 31, 33, 255, 257, 700, 16_385] {
        let (row, mut along) = (terms(len), [0.0_f32]);
        ops::reduce_sum(&row, view_mut(&mut along, &[]), 0).unwrap();
        for zeros in [0, 1, 40, 300] {
            let padded = row.iter().copied().chain(vec![0.0; zeros]);
            let columns: Vec<_> = padded.flat_map(|term| [term; 40]).collect();
            let (columns, mut sums) = (view(&columns, &[len + zeros, 40]), [0.0_f32; 40]);
            ops::reduce_sum(columns, &mut sums, 0).unwrap();
            assert_eq!(sums, [along[0]; 40], "{len} terms and {zeros} zeros, across");
            ops::reduce_sum(columns.slice(1, ..1).unwrap(), &mut sums[..1], 0).unwrap();
            assert_eq!(sums[0], along[0], "{len} terms and {zeros} zeros, along");
        }
    }
}

#[test]
fn a_list_runs_in_the_order_written() {
    kernel! {
        fn rest_first(x: f32[.., k]) -> (i32[], f32[]) { (argmax_over([.., k], x), sum_over([.., k], x)) }
        fn rest_last(x: f32[.., k]) -> (i32[], f32[]) { (argmax_over([k, ..], x), sum_over([k, ..], x)) }
    }
    let (mut position, mut sum, mut flat) = ([0], [0.0_f32], [0.0_f32]);
    let x = view(&[0.0_f32, 9.0, 0.0, 0.0, 0.0, 0.0], &[2, 3]);
    rest_first(x, view_mut(&mut position, &[]), view_mut(&mut sum, &[])).unwrap();
    assert_eq!(position, [1]);
    rest_last(x, view_mut(&mut position, &[]), view_mut(&mut sum, &[])).unwrap();
    assert_eq!(position, [2]);

    let x = terms(7 * 300);
    rest_first(view(&x, &[7, 300]), view_mut(&mut position, &[]), view_mut(&mut sum, &[])).unwrap();
    ops::reduce_sum(&x, view_mut(&mut flat, &[]), 0).unwrap();
    assert_eq!(sum, flat);
    verify(REST_FIRST).and(verify(REST_LAST)).unwrap();
}

#[test]
fn a_long_float_product_starts_again_every_32768_terms() {
    kernel! { fn product(a: f32[k], b: f32[k]) -> f32[] { dot(k, a, b) } }
    let mut sum = [0.0_f32];
    product(&vec![0.1_f32; 1_000_000], &vec![1.0_f32; 1_000_000], view_mut(&mut sum, &[])).unwrap();
    assert_eq!(sum, [100_025.13]);
}

#[test]
fn what_only_leaves_out_has_no_effect() {
    kernel! {
        fn of_positives(x: f32[m, k]) -> (f32[m], f32[m], f32[m]) {
            let positive = only(k, x > 0.0);
            (sum_over(positive, x), min_over(positive, x), max_over(only(positive, x < 4.0), x))
        }
    }
    let x = view(&[3.0, f32::NAN, 5.0, -1.0, f32::NAN, 0.0], &[2, 3]);
    let [mut sum, mut least, mut greatest] = [[0.0_f32; 2]; 3];
    of_positives(x, &mut sum, &mut least, &mut greatest).unwrap();
    assert_eq!(
        [sum, least, greatest],
        [[8.0, 0.0], [3.0, f32::INFINITY], [3.0, f32::NEG_INFINITY]]
    );
    verify(OF_POSITIVES).unwrap();
}
