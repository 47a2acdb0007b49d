//! Which calls allocate. This has a process of its own, for the allocator.

#[path = "support/counting.rs"]
mod counting;

use counting::ALLOCATIONS;
use kernelsmith::{
    Attribute, Backend, Configured, Dtype, Error, I4, Network, Tensor, TensorMut, View, ViewMut,
    affine, in_scratch, ops, symmetric_blocked, symmetric_per_axis,
};
use std::mem::MaybeUninit;

fn allocations(work: impl FnOnce() -> Result<(), Error>) -> usize {
    // The first call of a process copies `KERNELSMITH_BACKEND`, if that is set.
    Backend::selected().unwrap();
    let before = ALLOCATIONS.get();
    work().unwrap();
    ALLOCATIONS.get() - before
}

const SHAPE: [usize; 2] = [70, 300];
const LEN: usize = SHAPE[0] * SHAPE[1];

#[test]
fn the_allocator_counts() {
    let count = allocations(|| {
        std::hint::black_box(Box::new(0));
        Ok(())
    });
    assert_eq!(count, 1);
}

#[test]
fn typed_calls() -> Result<(), Error> {
    let (data, scales) = (vec![1.5_f32; LEN], vec![0.5_f32; 70 * 10]);
    let (mut floats, mut bytes, mut nibbles) =
        (vec![0.0_f32; LEN], vec![0_u8; LEN], vec![I4(0); LEN / 2]);
    let (x, weights) = (View::new(&data, &SHAPE)?, vec![1_i8; LEN]);
    let count = allocations(|| {
        ops::quantize(&data, affine(&mut bytes, 0.5, 3))?;
        ops::sigmoid(affine(&bytes, 0.5, 3), affine(&mut [0_u8; LEN], 0.01, 0))?;
        ops::quantize(x, symmetric_blocked(ViewMut::new(&mut nibbles, &SHAPE)?, 1, 32, &scales))?;
        ops::permute(x, ViewMut::new(&mut floats, &[300, 70])?, &[1, 0])?;
        ops::softmax(x, ViewMut::new(&mut floats, &SHAPE)?, 0)?;
        ops::linear(
            affine(View::new(&bytes, &SHAPE)?, 0.5, 3),
            symmetric_per_axis(View::new(&weights, &SHAPE)?, 0, &scales[..70]),
            &scales[..70],
            ViewMut::new(&mut floats[..70 * 70], &[70, 70])?,
        )
    });
    assert_eq!((count, floats[0]), (0, 225.5));
    Ok(())
}

#[test]
fn configuring_and_a_configured_run() {
    let (x, mut y) = (vec![2.0_f32; LEN], vec![0.0_f32; 70]);
    let count = allocations(|| {
        let floats = [Dtype::F32.into()];
        let sum = ops::REDUCE_SUM.configure(&floats, &floats, &[("axis", Attribute::Int(1))])?;
        let shape = sum.output_shape(0, &[&SHAPE])?;
        sum.run(
            &[Tensor::new(View::new(&x, &SHAPE)?)],
            &mut [TensorMut::new(ViewMut::new(&mut y, &shape)?)],
        )
    });
    assert_eq!((count, y[69]), (0, 600.0));
}

#[test]
fn a_network_run() -> Result<(), Error> {
    let mut network = Network::new();
    let x = network.input(affine(Dtype::U8, 0.5, 3), &SHAPE);
    let [real, rows, y] = [(); 3].map(|()| network.value(Dtype::F32));
    network.node("dequantize", ops::DEQUANTIZE, &[x], &[real], &[]);
    network.node(
        "reshape",
        ops::RESHAPE,
        &[real],
        &[rows],
        &[("shape", Attribute::Ints(&[-1, 4]))],
    );
    network.node("softmax", ops::SOFTMAX, &[rows], &[y], &[("axis", Attribute::Int(1))]);
    network.output(y);
    let mut compiled = network.compile(&[Backend::selected()?])?;
    let (codes, mut result) = (vec![9_u8; LEN], vec![0.0_f32; LEN]);
    let count = allocations(|| {
        compiled.run(&[(x, Tensor::new(&codes))], &mut [(y, TensorMut::new(&mut result))])
    });
    assert_eq!((count, result[LEN - 1]), (0, 0.25));
    Ok(())
}

#[test]
fn windows_and_blocks() -> Result<(), Error> {
    let (ones, mut y, bytes) = (vec![1.0_f32; 576], vec![0.0_f32; 512], vec![0_u8; 64 * 144]);
    let (image, filters) =
        (View::new(&ones[..512], &[1, 8, 8, 8])?, View::new(&ones[..576], &[8, 8, 3, 3])?);
    let count = allocations(|| {
        ops::conv2d(
            image,
            filters,
            &ones[..8],
            ViewMut::new(&mut y, &[1, 8, 8, 8])?,
            1,
            [1; 2],
            [1; 2],
            [1; 4],
        )?;
        let weights = kernelsmith::Blocks::<kernelsmith::formats::Q4_K>::new(&bytes, &[64, 256])?;
        ops::linear_blocks(
            symmetric_blocked(&[1_i8; 256], 0, 256, &[1.0_f32]),
            weights,
            &ones[..64],
            &mut y[..64],
        )
    });
    assert_eq!((count, y[0], y[63], y[511]), (0, 1.0, 1.0, 33.0));
    Ok(())
}

/// Checks a call of `f32` operands that wants more scratch than the stack should give.
fn check_large_call(
    configured: &Configured,
    inputs: &[Tensor<'_>],
    shape: &[usize],
    expected: f32,
) -> Result<(), Error> {
    let mut y = vec![0.0_f32; shape.iter().product()];
    let output = [TensorMut::new(ViewMut::new(&mut y, shape)?)];
    let bytes = configured.scratch_bytes(inputs, &output)?;
    let prepared = configured.prepare(inputs, &output)?;
    assert!(bytes > 64 << 10 && prepared.scratch_bytes() == bytes);
    let mut scratch = vec![MaybeUninit::uninit(); bytes];

    let mut count = |run: &mut dyn FnMut(ViewMut<'_, f32>) -> Result<(), Error>| {
        y.fill(0.0);
        let count = allocations(|| run(ViewMut::new(&mut y, shape)?));
        assert!(y.iter().all(|&y| y == expected));
        count
    };
    assert_eq!(count(&mut |y| prepared.run(inputs, &mut [TensorMut::new(y)])), 0);
    assert_eq!(
        count(&mut |y| configured.run(inputs, &mut [TensorMut::new(in_scratch(&mut scratch, y))])),
        0
    );
    let mut plainly = |y: ViewMut<'_, f32>| configured.run(inputs, &mut [TensorMut::new(y)]);
    assert_ne!(count(&mut plainly), 0);
    assert_eq!(count(&mut plainly), 0);
    Ok(())
}

#[test]
fn attention_over_a_long_cache_allocates_once_unless_it_brings_scratch() -> Result<(), Error> {
    let ones = vec![1.0_f32; 100_000 * 8];
    let cache = View::new(&ones, &[1, 1, 100_000, 8])?;
    let attributes = [
        ("scale", Attribute::Float(1.0)),
        ("softcap", Attribute::Float(0.0)),
        ("causal_offset", Attribute::Int(99_997)),
    ];
    let configured =
        ops::ATTENTION.configure(&[Dtype::F32.into(); 3], &[Dtype::F32.into()], &attributes)?;
    check_large_call(
        &configured,
        &[cache.slice(2, ..3)?, cache, cache].map(Tensor::new),
        &[1, 1, 3, 8],
        1.0,
    )
}

#[test]
fn so_does_a_window_over_a_product() -> Result<(), Error> {
    kernelsmith::kernel! {
        fn pooled(x: f32[t, k], w: f32[c, k]) -> f32[j, c] where r = 3 { max_over(r, dot(k, x, w)[t = j + r]) }
    }
    let ones = vec![1.0_f32; 5000 * 8];
    let inputs =
        [View::new(&ones, &[5000, 8])?, View::new(&ones[..256], &[32, 8])?].map(Tensor::new);
    let configured = POOLED.configure(&[Dtype::F32.into(); 2], &[Dtype::F32.into()], &[])?;
    check_large_call(&configured, &inputs, &[4998, 32], 8.0)
}
