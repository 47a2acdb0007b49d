//! The matrix products. Weights are packed beforehand, as an engine does when it loads a model.

use super::support::{Data, Random};
use super::{BLOCK, time};
use criterion::Criterion;
use kernelsmith::{I4, Packed, affine, f16, kernel, ops, symmetric_blocked, symmetric_per_axis};

kernel! {
    fn matmul_q8(x: affine<u8>[m, k], w: symmetric<i8, per_axis>[n, k]) -> f32[m, n] {
        dot(k, x, w)
    }

    fn matmul_q4(x: symmetric<i8, blocked>[m, k], w: symmetric<i4, blocked>[n, k]) -> f32[m, n] {
        dot(k, x, w)
    }
}

pub fn products(c: &mut Criterion) {
    for (m, k, n) in [(1, 4096, 4096), (128, 768, 3072)] {
        c.bench_function(&format!("matmul_q8/{m}x{k}x{n}"), |b| {
            let mut random = Random::default();
            let (x, mut y) = (random.bytes(&[m, k], u8::from), Data::<f32>::zeros(&[m, n]));
            let codes = random.bytes(&[n, k], |byte| byte.cast_signed().max(-127));
            let scales = random.uniform(&[n], 0.0005, 0.001);
            let w = Packed::new(symmetric_per_axis(codes.view(), 0, scales.slice()), 1).unwrap();
            time(b, || matmul_q8(affine(x.view(), 0.0235, 121), &w, y.view_mut()));
        });
    }
    let (m, k, n) = (1, 4096, 4096);
    c.bench_function(&format!("matmul_q4/{m}x{k}x{n}"), |b| {
        let (mut random, blocks) = (Random::default(), m * k / BLOCK);
        let (x, mut y) = (random.normal(&[blocks, BLOCK]), Data::<f32>::zeros(&[m, n]));
        let (codes, scales) =
            (random.bytes(&[n, k], I4), random.uniform(&[n, k / BLOCK], 0.0005, 0.001));
        let w = Packed::new(symmetric_blocked(codes.view(), 1, BLOCK, scales.slice()), 1).unwrap();
        let (mut x_codes, mut x_scales) =
            (Data::<i8>::zeros(&[blocks, BLOCK]), Data::<f16>::zeros(&[blocks]));
        time(b, || {
            ops::q8_0(x.view(), x_codes.view_mut(), x_scales.view_mut())?;
            let rows = x_codes.view().reshape(&[m as isize, -1])?;
            matmul_q4(symmetric_blocked(rows, 1, BLOCK, x_scales.slice()), &w, y.view_mut())
        });
    });
}
