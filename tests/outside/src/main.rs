//! A user's crate: it declares kernels, imports a model and runs them all, under the strictest lints.
//!
//! Its one dependency is `kernelsmith`, by another name. `.ci/outside.sh` runs it.

#![forbid(unsafe_code)]
#![deny(missing_docs, clippy::pedantic)]

extern crate forge as kernelsmith; // Generated models use the library's own name.
use forge::{Error, View, ViewMut, affine, f16, symmetric_per_axis, verify};

mod embedder {
    include!(concat!(env!("OUT_DIR"), "/embedder.rs"));
}

forge::kernel! {
    type Float = f32 | f16 | bf16;

    /// Doc comments and visibility carry over to the generated function.
    pub fn quantize(x: X) -> Y
    where
        X: Float | affine<u8 | i8>,
        Y: affine<u8 | i8 | i4, per_tensor | per_axis | blocked>,
    { x }

    fn silu(v) { v / (1.0 + exp(-v)) }    // No types: a helper, inlined where it is used.

    pub fn swiglu(gate: T, up: T) -> affine<i8> where T: Float { silu(gate) * up }

    pub fn leaky_relu(x: T; alpha: f32) -> T where T: Float { if x < 0.0 { alpha * x } else { x } }

    pub fn softmax(x: T[.., k]; k: axis) -> T[.., k] where T: Float {
        let e = exp(x - max_over(k, x));
        e / sum_over(k, e)
    }

    /// Layout is the order of the axis names: this reads NHWC and writes NCHW.
    pub fn camera(pixel: u8[n, h, w, c = 3], mean: f32[c], std: f32[c]) -> affine<i8>[n, c, h, w] {
        (pixel / 255.0 - mean) / std
    }

    /// A computed scale is only a second output.
    pub fn q8_blocks(x: f32[.., k = 32]) -> (i8[.., k], f16[..]) {
        let scale = max_over(k, abs(x)) / 127.0;
        (if scale == 0.0 { 0.0 } else { round_away(x / scale) }, scale)
    }

    pub fn linear(x: affine<u8>[m, k], w: symmetric<i8, per_axis>[n, k], bias: f32[n]) -> f32[m, n] {
        max(dot(k, x, w) + bias, 0.0)
    }
}

fn main() -> Result<(), Error> {
    let mut bytes = [0_u8; 3];
    quantize(&[63.5_f32, 49.5, 14.0], affine(&mut bytes, 0.5, 127))?;
    assert_eq!(bytes, [254, 226, 155]);

    let mut codes = [0_i8; 2];
    swiglu(&[0.0_f32, 30.0], &[5.0_f32, -2.0], affine(&mut codes, 0.5, 1))?;
    assert_eq!(codes, [1, -119]);

    let mut y = [0.0_f32; 2];
    leaky_relu(&[-8.0_f32, 3.0], &mut y, 0.25)?;
    assert_eq!(y[..], [-2.0, 3.0]);

    softmax(&[7.0_f32, 7.0], &mut y, -1)?;
    assert_eq!(y[..], [0.5, 0.5]);

    let (pixels, mut planes) = ([255_u8, 0, 255, 0, 0, 255], [0_i8; 6]);
    let output = affine(ViewMut::new(&mut planes, &[1, 3, 1, 2])?, 0.25, 0);
    camera(View::new(&pixels, &[1, 1, 2, 3])?, &[0.5_f32; 3], &[0.5_f32, 0.25, 2.0], output)?;
    assert_eq!(planes, [4, -4, -8, -8, 1, 1]);

    let (mut block, mut codes, mut scale) = ([5.0_f32; 32], [0_i8; 32], [f16::ZERO]);
    block[0] = -254.0;
    q8_blocks(&block, &mut codes, ViewMut::new(&mut scale, &[])?)?;
    assert_eq!((codes[0], codes[31], scale), (-127, 3, [f16::from_f32(2.0)]));

    linear(
        affine(View::new(&[255_u8, 255], &[1, 2])?, 1.0, 0),
        symmetric_per_axis(View::new(&[127_i8, 127, -1, 0], &[2, 2])?, 0, &[1.0_f32, 0.5]),
        &[0.5_f32, 0.5],
        ViewMut::new(&mut y, &[1, 2])?,
    )?;
    assert_eq!(y[..], [64770.5, 0.0]);

    let (ids, mask) = (View::new(&[4_i64], &[1, 1])?, View::new(&[1.0_f32], &[1, 1, 1])?);
    assert_eq!(
        embedder::Model::new()?.session().run(ids, mask)?.pooler_output[..],
        [8.0, 9.0, -1.0]
    );

    for kernel in [QUANTIZE, SWIGLU, LEAKY_RELU, SOFTMAX, CAMERA, Q8_BLOCKS, LINEAR] {
        println!("{}", verify(kernel)?);
    }
    Ok(())
}
