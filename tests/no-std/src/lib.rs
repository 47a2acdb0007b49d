//! Kernels without `std` or `alloc`.
//!
//! A static library is a final product. This one has its own panic handler and no allocator, so it
//! stops building if any dependency links `std` or `alloc`.

#![no_std]

use kernelsmith::{Dtype, Error, Tensor, TensorMut, View, ViewMut, affine, kernel, symmetric};

kernel! {
    fn layer(x: affine<u8>[m, k], w: symmetric<i8>[n, k]) -> f32[m, n] { tanh(dot(k, x, w)) }

    fn softmax(x: f32[.., k]) -> f32[.., k] {
        let e = exp(x - max_over(k, x));
        e / sum_over(k, e)
    }
}

fn infer(x: &[u8; 16], weights: &[i8; 64], y: &mut [f32; 4]) -> Result<(), Error> {
    let mut scores = [0.0_f32; 4];
    layer(
        affine(View::new(x, &[1, 16])?, 0.5, 127),
        symmetric(View::new(weights, &[4, 16])?, 0.01),
        ViewMut::new(&mut scores, &[1, 4])?,
    )?;
    let floats = [Dtype::F32.into()];
    SOFTMAX.configure(&floats, &floats, &[])?.run(&[Tensor::new(&scores)], &mut [TensorMut::new(y)])
}

/// Makes a typed and a dynamic call, and says whether both were accepted.
#[unsafe(no_mangle)]
pub extern "C" fn classify(x: &[u8; 16], weights: &[i8; 64], y: &mut [f32; 4]) -> bool {
    infer(x, weights, y).is_ok()
}

#[panic_handler]
fn halt(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {
        core::hint::spin_loop();
    }
}
