//! What the test programs share.

mod guarded;

pub(crate) use guarded::Guarded;
use kernelsmith::{Element, Kernel, View, ViewMut, verify};

pub(crate) fn view<'a, T: Element>(data: &'a [T], shape: &[usize]) -> View<'a, T> {
    View::new(data, shape).unwrap()
}

pub(crate) fn view_mut<'a, T: Element>(data: &'a mut [T], shape: &[usize]) -> ViewMut<'a, T> {
    ViewMut::new(data, shape).unwrap()
}

#[track_caller]
pub(crate) fn verified(kernels: &[Kernel]) {
    for &kernel in kernels {
        verify(kernel).unwrap();
    }
}

/// Numbers between -1 and 1 that a seed fixes.
pub(crate) fn noise(len: usize, seed: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| 2.0 * random.f32() - 1.0).collect()
}

pub(crate) fn bits(numbers: &[f32]) -> Vec<u32> {
    numbers.iter().map(|number| number.to_bits()).collect()
}
