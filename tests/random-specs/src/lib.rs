//! Checks the specs that `build.rs` writes.

#![cfg(test)]

use kernelsmith::{Dtype, Kernel, Storage, Tensor, TensorMut, View, ViewMut, affine, verify};

/// A kernel, the same with its inputs reversed, and the axes of the first's inputs and output.
type Twins = (Kernel, Kernel, [&'static [&'static str]; 4]);

include!(concat!(env!("OUT_DIR"), "/specs.rs"));

fn shape(axes: &[&str]) -> Vec<usize> {
    let lens = |axis: &&str| match *axis {
        "i" => vec![3],
        "j" => vec![37],
        "k" => vec![19],
        _ => vec![2, 5],
    };
    axes.iter().flat_map(lens).collect()
}

/// Elements that are finite in any dtype.
fn data(dtype: Dtype, shape: &[usize], seed: usize) -> Vec<u8> {
    let is_float = matches!(dtype, Dtype::F32 | Dtype::F16);
    let byte = |i: usize| {
        let any = ((i + seed) as u64 * (i + 977) as u64 / 13) as u8;
        if is_float && (i + 1).is_multiple_of(dtype.bytes_for(1)) { any & 0x83 | 0x3c } else { any }
    };
    (0..dtype.bytes_for(shape.iter().product())).map(byte).collect()
}

fn run(kernel: Kernel, inputs: &[Tensor<'_>], shape: &[usize]) -> Vec<u8> {
    let variant = kernel.variants().next().unwrap();
    let (storage, configured) =
        (variant.outputs()[0], kernel.configure(variant.inputs(), variant.outputs(), &[]).unwrap());
    let mut bytes = data(storage.dtype(), shape, 0);
    let view = ViewMut::from_dtype(storage.dtype(), &mut bytes, shape).unwrap();
    let output =
        if is_plain(storage) { TensorMut::new(view) } else { TensorMut::new(affine(view, 0.1, 7)) };
    configured.run(inputs, &mut [output]).unwrap();
    bytes
}

fn is_plain(storage: Storage) -> bool {
    storage.quantization().is_none()
}

/// Any NaN may stand for any other.
fn are_same(dtype: Dtype, a: &[u8], b: &[u8]) -> bool {
    let is_nan = |bytes: &[u8]| match dtype {
        Dtype::F32 => f32::from_ne_bytes(bytes.try_into().unwrap()).is_nan(),
        Dtype::F16 => kernelsmith::f16::from_ne_bytes(bytes.try_into().unwrap()).is_nan(),
        _ => false,
    };
    let size = dtype.bytes_for(1);
    a.chunks(size).zip(b.chunks(size)).all(|(a, b)| a == b || is_nan(a) && is_nan(b))
}

#[test]
fn each_spec_matches_the_reference() {
    for (kernel, ..) in TWINS {
        verify(kernel).unwrap_or_else(|error| panic!("{error}\n{}", kernel.explain()));
    }
}

#[test]
fn each_format_matches_the_reference() {
    for &kernel in ON_FORMATS {
        verify(kernel).unwrap_or_else(|error| panic!("{error}\n{}", kernel.explain()));
    }
}

#[test]
fn each_sequence_matches_the_reference() {
    for &kernel in SEQUENCES {
        verify(kernel).unwrap_or_else(|error| panic!("{error}\n{}", kernel.explain()));
    }
}

#[test]
fn the_order_of_inputs_changes_no_bit() {
    for (kernel, twin, axes) in TWINS {
        let (variant, shapes) = (kernel.variants().next().unwrap(), axes.map(shape));
        let storages = variant.inputs();
        let bytes = [0, 1, 2].map(|i| data(storages[i].dtype(), &shapes[i], i));
        let mut inputs = [0, 1, 2].map(|i| {
            let view = View::from_dtype(storages[i].dtype(), &bytes[i], &shapes[i]).unwrap();
            if is_plain(storages[i]) {
                Tensor::new(view)
            } else {
                Tensor::new(affine(view, 0.03, 5))
            }
        });
        let first = run(kernel, &inputs, &shapes[3]);
        inputs.reverse();
        let dtype = variant.outputs()[0].dtype();
        assert!(are_same(dtype, &first, &run(twin, &inputs, &shapes[3])), "{}", kernel.explain());
    }
}

/// What the random specs lack. The sanitizer runs this crate, which builds without the op library.
#[test]
fn products_of_codes_and_blocks_match_the_reference() {
    kernelsmith::kernel! {
        fn convolve(x: T[h, w, c], f: T[o, r, s, c]) -> f32[h, w, o] where T: f32 | affine<u8> {
            dot([r, s, c], x[h = h + r - 1, w = w + s - 1, else 0.0], f)
        }
        fn depthwise(x: affine<u8>[t, c], f: i8[r, c]) -> f32[t, c] { dot(r, x[t = t + r - 1, else 0.0], f) }
        fn project(x: f16 | affine<i8, blocked>[m, k], w: q4_k | affine<u4, blocked>[n, k]) -> f32[m, n] { dot(k, x, w) }
        fn rewrite(x: q5_0[v, k], ids: i32[t]) -> q8_0[t, k] { q8_0(1.0, x[v = ids]) }
    }
    for kernel in [CONVOLVE, DEPTHWISE, PROJECT, REWRITE] {
        verify(kernel).unwrap();
    }
}

#[test]
#[cfg(target_pointer_width = "32")]
fn a_product_may_have_more_terms_than_32_bits_count() {
    kernelsmith::kernel! { fn product(a: i8[m, k], b: i8[n, k]) -> f32[m, n] { dot(k, a, b) } }
    let (ones, mut y) =
        (View::new(&[1_i8; 1 << 13], &[1, 1 << 13]).unwrap(), vec![0.0_f32; 1 << 18]);
    let ones = ones.broadcast(&[512, 1 << 13]).unwrap();
    product(ones, ones, ViewMut::new(&mut y, &[512, 512]).unwrap()).unwrap();
    assert!(y.iter().all(|&sum| sum == 8192.0));
}
