//! A bad call is an error that names the operand, returned before anything is written.

use kernelsmith::ErrorKind::{self, *};
use kernelsmith::{
    Backend, Dtype, E8M0, Error, F8E4M3, I4, InPlace, Tensor, TensorMut, View, ViewMut, affine,
    affine_blocked, affine_per_axis, f16, kernel, on_backend, ops, symmetric, symmetric_blocked,
    symmetric_per_axis,
};

kernel! {
    fn sum_and_difference(a: f32, b: f32) -> (f32, f32) { (a + b, a - b) }
    fn tint(pixel: f32[n, c = 3], gain: f32[c]) -> f32[n, c] { pixel * gain }
    fn third(x: f32[.., c]) -> f32[..] { x[c = 2] }
    fn swapped(x: f32[m, n]) -> f32[n, m] { x }
    fn peak(x: f32[.., k]; k: axis) -> f32[..] { max_over(k, x) }
    fn total(x: f32[.., k]; k: axis) -> f32[..] { sum_over(k, x) }
    fn corner_sum(x: f32[.., h, w]; h: axis, w: axis) -> f32[..] { sum_over([h, w], x) }
    fn outer_total(a: f32[m], b: f32[n]) -> f32[] { sum_over([m, n], a * b) }
}

const BLANK: u8 = 0x5a;
static ONES: [f32; 4096] = [1.0; 4096];

fn ones(shape: &[usize]) -> View<'static, f32> {
    View::new(&ONES[..shape.iter().product()], shape).unwrap()
}

/// Checks that `call` is refused for `operand`, and leaves an output of this shape as it was.
#[track_caller]
fn refused<T: kernelsmith::Element>(
    (kind, operand): (ErrorKind, &str),
    shape: &[usize],
    call: impl FnOnce(ViewMut<'_, T>) -> Result<(), Error>,
) {
    let mut bytes = vec![BLANK; T::DTYPE.bytes_for(shape.iter().product())];
    let error = call(ViewMut::from_bytes(&mut bytes, shape).unwrap()).unwrap_err();
    assert_eq!((error.kind(), error.operand()), (kind, Some(operand)), "{error}");
    assert!(error.to_string().contains(&format!("`{operand}`")), "{error}");
    assert!(bytes.iter().all(|&byte| byte == BLANK), "it wrote before it gave {error}");
}

#[test]
fn wrong_shapes() {
    refused::<u8>((Shape, "output"), &[5], |y| ops::cast(ones(&[6]), y));
    refused::<u8>((Shape, "output"), &[6], |y| ops::cast(ones(&[2, 3]), y));
    refused::<u8>((Shape, "output"), &[1, 3], |y| ops::cast(ones(&[2, 3]), y));
    refused::<f32>((Shape, "b"), &[4], |y| {
        sum_and_difference(ones(&[4]), ones(&[3]), y, &mut [0.0_f32; 4])
    });
    refused::<f32>((Shape, "output 1"), &[4], |y| {
        sum_and_difference(ones(&[4]), ones(&[4]), y, &mut [0.0_f32; 3])
    });
    refused::<f32>((Shape, "pixel"), &[2, 4], |y| tint(ones(&[2, 4]), ones(&[4]), y));
    refused::<f32>((Shape, "pixel"), &[2, 3], |y| tint(ones(&[1, 2, 3]), ones(&[3]), y));
    refused::<f32>((Shape, "gain"), &[2, 3], |y| tint(ones(&[2, 3]), ones(&[1]), y));
    refused::<f32>((Shape, "x"), &[4], |y| third(ones(&[4, 2]), y));
    refused::<f32>((Shape, "output"), &[2, 3], |y| swapped(ones(&[2, 3]), y));
    refused::<f32>((Shape, "output"), &[7], |y| ops::reshape(ones(&[2, 3]), y));
}

#[test]
fn wrong_axes() {
    for axis in [2, -3] {
        refused::<f32>((Axis, "x"), &[2], |y| total(ones(&[2, 2]), y, axis));
        refused::<i8>((Axis, "output"), &[2, 2], |y| {
            ops::quantize(ones(&[2, 2]), symmetric_per_axis(y, axis, ones(&[2])))
        });
    }
    refused::<f32>((Axis, "x"), &[2], |y| corner_sum(ones(&[2, 2, 2]), y, 2, -1));
    refused::<f32>((Axis, "x"), &[2, 2], |y| ops::permute(ones(&[2, 2]), y, &[0, 0]));
    refused::<i8>((Axis, "output"), &[2], |y| {
        ops::quantize(ones(&[2]), symmetric_per_axis(y, isize::MIN, ones(&[2])))
    });
}

#[test]
fn wrong_numbers_of_parameters() {
    let (x, output) = (ones(&[2, 33]), (Quantization, "output"));
    refused::<i8>(output, &[2, 33], |y| ops::quantize(x, symmetric_per_axis(y, 0, ones(&[33]))));
    refused::<i8>(output, &[2, 33], |y| {
        ops::quantize(x, affine_per_axis(y, 0, ones(&[2]), &[0_i8]))
    });
    refused::<I4>(output, &[2, 33], |y| ops::quantize(x, symmetric_blocked(y, 1, 32, ones(&[2]))));
    refused::<I4>(output, &[2, 33], |y| ops::quantize(x, symmetric_blocked(y, 1, 0, ones(&[4]))));
    refused::<f32>((Quantization, "x"), &[4], |y| {
        ops::dequantize(affine_blocked(&[0_u8; 4], 0, 2, ones(&[2]), &[0_u8; 3]), y)
    });
}

#[test]
fn an_outputs_scale_must_be_finite_and_not_zero() {
    let output = (Quantization, "output");
    for scale in [0.0, -0.0, f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
        refused::<u8>(output, &[64], |y| ops::quantize(ones(&[64]), affine(y, scale, 0)));
        let mut scales = [f16::ONE; 1000];
        scales[999] = f16::from_f32(scale);
        refused::<i8>(output, &[1000, 2], |y| {
            ops::quantize(ones(&[1000, 2]), symmetric_per_axis(y, 0, &scales))
        });
    }
    refused::<i8>(output, &[2], |y| {
        ops::quantize(ones(&[2]), symmetric_per_axis(y, 0, &[E8M0(0), E8M0(255)]))
    });
    refused::<i8>(output, &[2], |y| {
        ops::quantize(ones(&[2]), symmetric_per_axis(y, 0, &[1_i32, 1]))
    });
}

#[test]
fn an_inputs_scale_may_be_anything() {
    let mut y = [0.0_f32; 2];
    ops::dequantize(symmetric_per_axis(&[3_i8, -3], 0, &[0.0, f32::INFINITY]), &mut y).unwrap();
    assert_eq!(y, [0.0, f32::NEG_INFINITY]);
}

#[test]
fn a_zero_point_must_be_a_code() {
    let (x, output) = (ones(&[2]), (Quantization, "output"));
    refused::<u8>(output, &[2], |y| ops::quantize(x, affine(y, 1.0, 256)));
    refused::<u8>(output, &[2], |y| ops::quantize(x, affine(y, 1.0, -1)));
    refused::<I4>(output, &[2], |y| ops::quantize(x, affine(y, 1.0, 8)));
    refused::<F8E4M3>(output, &[2], |y| ops::quantize(x, affine(y, 1.0, 1)));
    refused::<i8>(output, &[2], |y| ops::quantize(x, affine_per_axis(y, 0, x, &[0_u8, 128])));
    refused::<i8>(output, &[2], |y| ops::quantize(x, affine_per_axis(y, 0, x, x)));
    refused::<f32>((Quantization, "x"), &[2], |y| ops::dequantize(affine(&[0_i8; 2], 1.0, 128), y));
}

#[test]
fn partial_overlaps() {
    type Call = fn(InPlace<'_, f32>) -> Result<(), Error>;
    let calls: [(&str, Call); 7] = [
        ("output", |x| ops::neg(x.slice(0, ..3)?, x.slice(0, 1..)?)),
        ("output", |x| ops::neg(x, x.reverse(1)?)),
        ("output", |x| ops::add(x, x.slice(0, ..1)?, x)),
        ("output", |x| swapped(x, x)),
        ("output", |x| ops::permute(x, x, &[1, 0])),
        ("output", |x| total(x, x.slice(0, ..1)?.reshape(&[4])?, 1)),
        ("output 1", |x| sum_and_difference(ones(&[4, 4]), ones(&[4, 4]), x, x)),
    ];
    for (operand, call) in calls {
        let before: Vec<f32> = (1..=16_u8).map(f32::from).collect();
        let mut data = before.clone();
        let error = call(InPlace::new(&mut data, &[4, 4]).unwrap()).unwrap_err();
        assert_eq!((error.kind(), error.operand()), (Overlap, Some(operand)), "{error}");
        assert_eq!(data, before);
    }
}

#[test]
fn views_that_leave_their_data_or_write_twice() {
    let kind = |result: Result<ViewMut<'_, u8>, Error>| result.unwrap_err().kind();
    let data = &mut [0_u8; 6];
    assert_eq!(kind(ViewMut::new(data, &[7])), Shape);
    assert_eq!(kind(ViewMut::new(&mut data[..1], &[1; 9])), Shape);
    assert_eq!(kind(ViewMut::from(&mut data[..]).with_layout(1, &[2, 3], &[3, 1])), Layout);
    assert_eq!(kind(ViewMut::from(&mut data[..]).with_layout(0, &[2], &[-1])), Layout);
    assert_eq!(kind(ViewMut::from(&mut data[..]).with_layout(0, &[3], &[isize::MIN])), Layout);
    assert_eq!(kind(ViewMut::from(&mut data[..]).with_layout(0, &[2, 3], &[2, 1])), Overlap);
    assert_eq!(kind(ViewMut::from(&mut data[..]).with_layout(0, &[2], &[0])), Overlap);
    assert_eq!(kind(ViewMut::from(&mut data[..]).slice(0, 2..=usize::MAX)), Shape);
}

#[test]
fn sizes_that_overflow() {
    let half = 1 << (usize::BITS / 2);
    assert_eq!(View::<u8>::new(&[], &[half, half]).unwrap_err().kind(), Overflow);
    assert_eq!(ones(&[]).broadcast(&[half, half]).unwrap_err().kind(), Overflow);
    assert_eq!(View::<f32>::new(&[], &[1 << (usize::BITS - 2)]).unwrap_err().kind(), Shape);
    let long = ones(&[]).broadcast(&[half]).unwrap();
    refused::<f32>((Overflow, "b"), &[], |y| outer_total(long, long, y));
    let too_long_to_index = ones(&[]).broadcast(&[i32::MAX as usize + 1]);
    if let Ok(x) = too_long_to_index {
        refused::<i32>((Overflow, "x"), &[], |y| ops::argmax(x, y, 0));
    }
}

#[test]
fn empty_tensors_are_valid_but_an_empty_maximum_is_not() {
    ops::quantize(ones(&[0]), symmetric(&mut [0_i8; 0], 1.0)).unwrap();
    peak(ones(&[0, 3]), &mut [0.0_f32; 0], 1).unwrap();
    let mut sums = [f32::NAN; 3];
    total(ones(&[0, 3]), &mut sums, 0).unwrap();
    assert_eq!(sums.map(f32::to_bits), [0; 3]);
    refused::<f32>((Empty, "x"), &[3], |y| peak(ones(&[0, 3]), y, 0));
    refused::<i8>((Quantization, "output"), &[0], |y| ops::quantize(ones(&[0]), symmetric(y, 0.0)));
}

#[test]
fn a_configured_kernel_takes_only_its_own_storages() {
    let cast = ops::CAST.configure(&[Dtype::F32.into()], &[Dtype::U8.into()], &[]).unwrap();
    let x = [Tensor::new(ones(&[2]))];
    refused::<i8>((Unsupported, "output"), &[2], |y| cast.run(&x, &mut [TensorMut::new(y)]));
    refused::<u8>((Unsupported, "x"), &[2], |y| {
        cast.run(&[Tensor::new(&[0_u8; 2])], &mut [TensorMut::new(y)])
    });
    assert_eq!(cast.run(&x, &mut []).unwrap_err().kind(), Unsupported);
}

#[test]
fn a_backend_that_the_cpu_lacks() {
    let missing = *Backend::ALL.iter().find(|backend| !backend.is_available()).unwrap();
    let mut y = [BLANK];
    let error = ops::cast(ones(&[1]), on_backend(missing, &mut y)).unwrap_err();
    assert_eq!((error.kind(), y), (ErrorKind::Backend, [BLANK]));
}

#[test]
fn an_input_that_a_later_stage_reads_cannot_be_overwritten() {
    kernelsmith::kernel! {
        fn both(s: f32[m], x: f32[m, ..]) -> (f32[m, ..], f32[m]) { (x + s, s) }
    }
    let mut data = [1.0_f32, 2.0];
    let s = kernelsmith::InPlace::from(&mut data);
    let error = both(s, &[10.0_f32, 20.0], s, &mut [0.0_f32; 2]).unwrap_err();
    assert_eq!((error.kind(), data), (kernelsmith::ErrorKind::Overlap, [1.0, 2.0]));
}

#[test]
fn a_position_over_several_axes_must_fit_i32() {
    kernelsmith::kernel! { fn peak(x: u8[h, w]) -> i32[] { argmax_over([h, w], x) } }
    let x = kernelsmith::View::new(&[0_u8], &[]).unwrap().broadcast(&[1 << 16, 1 << 15]).unwrap();
    let error = peak(x, kernelsmith::ViewMut::new(&mut [0_i32], &[]).unwrap()).unwrap_err();
    assert_eq!((error.kind(), error.operand()), (kernelsmith::ErrorKind::Overflow, Some("x")));
}
