//! Calls whose buffers are in memory of the caller's.

use crate::support::{view, view_mut};
use kernelsmith::formats::Q4_0;
use kernelsmith::{
    Attribute, Backend, Blocks, Directed, Dtype, Error, ErrorKind, Packed, Tensor, TensorMut,
    ViewMut, Workers, affine, in_pool, in_scratch, on_backend, ops,
};
use std::mem::MaybeUninit;

const GUARD: u8 = 0xa5;
const UNWRITTEN: f32 = -7.25;

type Output<'a> = Directed<'a, ViewMut<'a, f32>>;

fn floats(len: usize) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| 4.0 * random.f32() - 2.0).collect()
}

fn codes(len: usize) -> Vec<u8> {
    floats(len).iter().map(|v| v.to_bits() as u8).collect()
}

/// The call must fit `enough` bytes, and with any fewer give the same bits or write nothing.
fn check(
    shape: &[usize],
    enough: usize,
    call: impl Fn(Directed<'_, Output<'_>>) -> Result<(), Error>,
) {
    let blank = vec![UNWRITTEN; shape.iter().product()];
    let mut expected = blank.clone();
    call(on_backend(Backend::Scalar, on_backend(Backend::Scalar, view_mut(&mut expected, shape))))
        .unwrap();
    assert_ne!(expected, blank);
    let lens = [
        0,
        100,
        1000,
        1100,
        1200,
        1300,
        1400,
        3000,
        5000,
        7000,
        enough,
        enough + 1234,
        50_000,
        300_000,
    ];
    for (backend, len) in Backend::available().flat_map(|backend| lens.map(|len| (backend, len))) {
        let (mut y, mut memory) = (blank.clone(), vec![MaybeUninit::new(GUARD); len + 256]);
        let scratch = &mut memory[1 + len % 61..][..len];
        match call(on_backend(backend, in_scratch(scratch, view_mut(&mut y, shape)))) {
            Ok(()) => assert!(
                y.iter().zip(&expected).all(|(a, b)| a.to_bits() == b.to_bits()),
                "{len} on {backend}"
            ),
            Err(error) => {
                assert!(len < enough && y == blank, "{error} on {backend}");
                assert_eq!(error.kind(), ErrorKind::Scratch);
                assert!(
                    error.to_string().ends_with(&format!("needs more than {len} bytes of scratch")),
                    "{error}"
                );
            }
        }
        let mut outside = memory[..1 + len % 61].iter().chain(&memory[1 + len % 61 + len..]);
        // SAFETY: these bytes were initialized, and not lent.
        assert!(outside.all(|byte| unsafe { byte.assume_init() } == GUARD));
    }
}

#[test]
fn reductions_fit_what_the_manual_says() {
    let x = floats(120_000);
    for (shape, axis, kib) in [([3, 40_000], 1, 8), ([400, 300], 0, 10), ([12_000, 10], 1, 8)] {
        check(&shape, kib << 10, |y| ops::softmax(view(&x, &shape), y, axis));
    }
    check(&[120, 1000], 8 << 10, |y| ops::rms_norm(view(&x, &[120, 1000]), &x[..1000], y, 1e-5));
    check(&[120, 1000], 20 << 10, |y| {
        ops::layer_norm(view(&x, &[120, 1000]), &x[..1000], &x[1000..2000], y, 1e-5)
    });
}

#[test]
fn convolutions_pools_and_resizing_fit_8_kib() {
    let (x, w, bias) = (floats(20 * 15 * 15), floats(40 * 20 * 9), floats(40));
    let (image, filters) = ([1, 20, 15, 15], [40, 20, 3, 3]);
    check(&[1, 40, 15, 15], 8 << 10, |y| {
        ops::conv2d(view(&x, &image), view(&w, &filters), &bias, y, 1, [1; 2], [1; 2], [1; 4])
    });
    check(&image, 8 << 10, |y| {
        let depthwise = view(&w[..20 * 7 * 7], &[20, 1, 7, 7]);
        ops::conv2d(view(&x, &image), depthwise, &bias[..20], y, 20, [1; 2], [1; 2], [3; 4])
    });
    check(&[1, 20, 8, 8], 8 << 10, |y| {
        ops::max_pool2d(view(&x, &image), y, [3; 2], [2; 2], [1; 2], [1; 4], false)
    });
    check(&[1, 3, 20, 64], 8 << 10, |y| {
        ops::resize_linear(view(&x[..3 * 15 * 15], &[1, 3, 15, 15]), y, ops::Coordinates::HalfPixel)
    });
    let (x, w) = (codes(x.len()), codes(w.len()));
    let (x, w) = (affine(view(&x, &image), 0.1, 100), affine(view(&w, &filters), 0.02, 128));
    check(&[1, 40, 15, 15], 8 << 10, |y| ops::conv2d(x, w, &bias, y, 1, [1; 2], [1; 2], [1; 4]));
    let packed = Packed::over(w, &[2, 3, 1]).unwrap();
    check(&[1, 40, 15, 15], 8 << 10, |y| {
        ops::conv2d(x, &packed, &bias, y, 1, [1; 2], [1; 2], [1; 4])
    });
}

#[test]
fn attention_and_formats_need_more() {
    let (x, shape) = (floats(2 * 70 * 16), [1, 2, 70, 16]);
    let heads = view(&x, &shape);
    check(&shape, 32 << 10, |y| ops::attention(heads, heads, heads, y, 0.25, 0.0, 0));
    let (x, bytes) =
        (codes(5 * 64), codes(20 * 2 * 18).iter().map(|byte| byte & 0x3f).collect::<Vec<_>>());
    let weights = Blocks::<Q4_0>::new(&bytes, &[20, 64]).unwrap();
    check(&[5, 20], 40 << 10, |y| {
        ops::linear_blocks(affine(view(&x, &[5, 64]), 0.1, 3), weights, &[0.5_f32; 20], y)
    });
}

#[test]
fn a_kept_plan_serves_only_its_own_scratch_and_a_pool_shares_none() {
    let (x, shape, storages) = (floats(1 << 18), [256, 1024], [Dtype::F32.into()]);
    let configured =
        ops::SOFTMAX.configure(&storages, &storages, &[("axis", Attribute::Int(1))]).unwrap();
    let (inputs, mut y) = ([Tensor::new(view(&x, &shape))], vec![0.0_f32; x.len()]);
    let prepared =
        configured.prepare(&inputs, &[TensorMut::new(view_mut(&mut y, &shape))]).unwrap();
    let workers = Workers::new(2).unwrap();
    check(&shape, 8 << 10, |y| prepared.run(&inputs, &mut [TensorMut::new(in_pool(&workers, y))]));
}

#[test]
fn concat_writes_no_part_unless_all_fit() {
    let x = floats(1600);
    let parts = [view(&x, &[40, 40]), view(&x, &[40, 40]).permute(&[1, 0]).unwrap()];
    check(&[80, 40], 8 << 10, |y| ops::concat(&parts, y, 0));
}
