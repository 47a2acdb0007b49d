//! Faults that users have met in other libraries, each with the right value.

use kernelsmith::{
    Backend, ErrorKind, I4, InPlace, View, ViewMut, affine, affine_per_axis, on_backend, ops,
    symmetric,
};

#[test]
fn an_offset_and_strides_are_followed() {
    let buffer: Vec<f32> = (0..12_u8).map(f32::from).collect();
    let x = View::from(&buffer[..]).with_layout(1, &[2, 3], &[6, 2]).unwrap();
    for backend in Backend::available() {
        let mut y = [0_i8; 6];
        let codes = ViewMut::new(&mut y, &[2, 3]).unwrap();
        ops::quantize(x, on_backend(backend, affine(codes, 0.5, -1))).unwrap();
        assert_eq!(y, [1, 5, 9, 13, 17, 21], "{backend}");
    }
}

#[test]
fn a_negative_axis_counts_from_the_end_and_no_further() {
    let codes = View::new(&[12_u8, 21, 14, 23], &[2, 2]).unwrap();
    for backend in Backend::available() {
        let mut y = [0.0_f32; 4];
        let mut along = |axis| {
            let x = affine_per_axis(codes, axis, &[0.5_f32, 4.0], &[10_u8, 20]);
            ops::dequantize(x, on_backend(backend, ViewMut::new(&mut y, &[2, 2]).unwrap()))
        };
        along(-1).unwrap();
        assert_eq!(along(-3).unwrap_err().kind(), ErrorKind::Axis);
        assert_eq!(y, [1.0, 4.0, 2.0, 12.0], "{backend}");
    }
}

#[test]
fn an_odd_count_of_nibbles_leaves_the_last_one_alone() {
    for backend in Backend::available() {
        let mut y = [I4(0xcc); 3];
        let codes = symmetric(ViewMut::new(&mut y, &[5]).unwrap(), 1.0);
        ops::quantize(&[1.0_f32, -2.0, 7.0, -8.0, 3.0], on_backend(backend, codes)).unwrap();
        assert_eq!(y, [I4(0xe1), I4(0x87), I4(0xc3)], "{backend}");
    }
}

#[test]
#[cfg(target_endian = "little")]
fn bytes_at_an_odd_address_are_read() {
    #[repr(align(2))]
    struct Even([u8; 7]);
    let file = Even([0, 0x02, 0x01, 0xfe, 0xff, 0x00, 0x80]);
    let codes = View::<i16>::from_bytes(&file.0[1..], &[3]).unwrap();
    for backend in Backend::available() {
        let mut y = [0.0_f32; 3];
        ops::dequantize(symmetric(codes, 0.5), on_backend(backend, &mut y)).unwrap();
        assert_eq!(y, [129.0, -1.0, -16384.0], "{backend}");
    }
}

#[test]
fn adding_in_place_doubles_each_element_once() {
    for (backend, len) in Backend::available().flat_map(|backend| [(backend, 19), (backend, 83)]) {
        let other: Vec<f32> = (1..=len).map(|v: u8| v.into()).collect();
        let mut data = other.clone();
        let x = InPlace::from(&mut data[..]);
        ops::add(x, &other, on_backend(backend, x)).unwrap();
        assert!(data.iter().zip(&other).all(|(sum, v)| *sum == 2.0 * v), "{backend}: {data:?}");
    }
}

#[test]
#[cfg(target_pointer_width = "64")]
#[ignore = "needs 4 GiB"]
fn more_elements_than_an_i32_counts_are_requantized_to_the_last() {
    // The period is prime, so that an offset which wraps reads another code.
    let period: Vec<u8> = (0..251).collect();
    let expected: Vec<u8> =
        period.iter().map(|&code| code / 3 + u8::from(code % 3 == 2) + 7).collect();
    let len = (1_usize << 31) + 5;
    let mut x = period.repeat(len.div_ceil(period.len()));
    x.truncate(len);
    let mut y = vec![0_u8; len];
    for backend in Backend::available() {
        y.fill(0);
        ops::quantize(affine(&x, 1.0, 0), on_backend(backend, affine(&mut y, 3.0, 7))).unwrap();
        assert!(y.chunks(period.len()).all(|run| run == &expected[..run.len()]), "{backend}");
    }
}

#[test]
fn argmax_gives_the_first_nan_or_else_the_first_maximum() {
    for backend in Backend::available() {
        for (x, expected) in [
            ([f32::NAN, 5.0, f32::NAN, 9.0], 0),
            ([f32::INFINITY, 5.0, -f32::NAN, f32::NAN], 2),
            ([1.0, 9.0, 9.0, 2.0], 1),
            ([-1.0, -0.0, 0.0, 0.0], 2),
        ] {
            let mut index = [-1_i32];
            ops::argmax(&x, on_backend(backend, ViewMut::new(&mut index, &[]).unwrap()), 0)
                .unwrap();
            assert_eq!(index, [expected], "{backend}: {x:?}");
        }
    }
}

/// The sums along the last axis of a matrix.
fn row_sums(backend: Backend, x: View<'_, f32>) -> Vec<u32> {
    let mut sums = vec![0.0_f32; x.shape()[0]];
    ops::reduce_sum(x, on_backend(backend, &mut sums), -1).unwrap();
    sums.into_iter().map(f32::to_bits).collect()
}

/// Numbers of many sizes, whose sum depends on its order.
fn uneven(len: usize) -> Vec<f32> {
    let hash = |i: usize| (i as u32 + 1).wrapping_mul(0x9e37_79b1);
    (0..len).map(|i| hash(i) as i32 as f32 / (1_u64 << (hash(i * 7) >> 27)) as f32).collect()
}

#[test]
fn a_row_has_one_sum_in_any_batch_and_any_layout() {
    for len in [5, 33, 300, 5000, 20_000] {
        let batch = uneven(17 * len);
        let transposed: Vec<f32> = (0..17 * len).map(|i| batch[i % 17 * len + i / 17]).collect();
        let alone = |row| row_sums(Backend::Scalar, View::new(row, &[1, len]).unwrap());
        let expected: Vec<u32> = batch.chunks(len).flat_map(alone).collect();
        for backend in Backend::available() {
            let columns = View::new(&transposed, &[len, 17]).unwrap().permute(&[1, 0]).unwrap();
            assert_eq!(row_sums(backend, View::new(&batch, &[17, len]).unwrap()), expected);
            assert_eq!(row_sums(backend, columns), expected, "{backend}, {len}");
        }
    }
}

#[test]
fn two_to_the_28_ones_sum_exactly() {
    let ones = [1.0_f32; 1 << 12];
    let x = View::from(&ones[..]).broadcast(&[1 << 16, 1 << 12]).unwrap();
    kernelsmith::kernel! { fn total(x: f32[..]) -> f32[] { sum_over(.., x) } }
    let mut sum = [0.0_f32];
    total(x, ViewMut::new(&mut sum, &[]).unwrap()).unwrap();
    assert_eq!(sum, [268_435_456.0]);
}

/// The documented order, with its own numbers.
fn documented_sum(row: &[f32]) -> f32 {
    /// The lanes `first`, `first + step` and so on, added as a tree.
    fn tree(run: &[f32], first: usize, step: usize) -> f32 {
        if step == 32 {
            return run.iter().skip(first).step_by(32).fold(0.0, |sum, v| sum + v);
        }
        tree(run, first, 2 * step) + tree(run, first + step, 2 * step)
    }
    let of_span = |span: &[f32]| span.chunks(256).map(|s| f64::from(tree(s, 0, 1))).sum::<f64>();
    row.chunks(16_384).map(of_span).sum::<f64>() as f32
}

#[test]
fn sums_go_in_the_documented_order() {
    for len in (1..70).chain([255, 256, 257, 4097, 16_384, 16_385, 50_000, (1 << 20) + 4321]) {
        let mut row = uneven(len);
        // With these, even the additions in `f64` round.
        if len > 1000 {
            (row[300], row[len - 1]) = (1e24, -1e24);
        }
        for backend in Backend::available() {
            let sums = row_sums(backend, View::new(&row, &[1, len]).unwrap());
            assert_eq!(sums, [documented_sum(&row).to_bits()], "{backend}, {len}");
        }
    }
}

/// Half of these scales have a reciprocal whose small part is negative, and overflows first.
#[test]
fn an_overflowing_quotient_keeps_its_sign() {
    for backend in Backend::available() {
        for step in 0..32 {
            let scale = 2.375e-10 * (1.0 + step as f32 / 37.0);
            for (x, expected) in [(3e38_f32, i8::MAX), (-3e38, i8::MIN)] {
                let mut y = [0_i8; 32];
                let output =
                    kernelsmith::on_backend(backend, kernelsmith::affine(&mut y, scale, 2));
                kernelsmith::ops::quantize(&[x; 32], output).unwrap();
                assert_eq!(y, [expected; 32], "scale {scale} on {backend}");
            }
        }
    }
}
