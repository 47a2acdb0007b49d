//! The workloads of `benches/peers/workloads.py`: one public call each, on one thread.

#[path = "workloads/products.rs"]
mod products;
mod support;

use criterion::{Bencher, Criterion};
use kernelsmith::{
    Error, F8E4M3, I4, affine, f16, kernel, ops, symmetric, symmetric_blocked, symmetric_per_axis,
};
use support::{Data, Random};

kernel! {
    fn silu(v) { v / (1.0 + exp(-v)) }

    fn swiglu(gate: f32, up: f32) -> affine<i8> { silu(gate) * up }

    fn normalize(pixel: u8[n, h, w, c = 3], mean: f32[c], std: f32[c]) -> affine<i8>[n, c, h, w] {
        (pixel / 255.0 - mean) / std
    }
}

const COLUMNS: usize = 1024;
const BLOCK: usize = 32;

fn time(bencher: &mut Bencher<'_>, mut call: impl FnMut() -> Result<(), Error>) {
    bencher.iter(|| call().unwrap());
}

/// Registers a workload at each size. It builds its data only when it is run.
fn at_each_size(c: &mut Criterion, name: &str, run: fn(&mut Bencher<'_>, &mut Random, &[usize])) {
    for (size, rows) in [("16k", 16), ("1m", 1024), ("32m", 32768)] {
        c.bench_function(&format!("{name}/{size}"), |b| {
            run(b, &mut Random::default(), &[rows, COLUMNS]);
        });
    }
}

fn conversions(c: &mut Criterion) {
    at_each_size(c, "quantize_f32_u8", |b, random, shape| {
        let (x, mut y) = (random.normal(shape), Data::<u8>::zeros(shape));
        time(b, || ops::quantize(x.view(), affine(y.view_mut(), 0.0235, 121)));
    });
    at_each_size(c, "quantize_f16_i8", |b, random, shape| {
        let (mut x, mut y) = (Data::<f16>::zeros(shape), Data::<i8>::zeros(shape));
        ops::cast(random.normal(shape).view(), x.view_mut()).unwrap();
        let scale = f16::from_f32(0.0235).to_f32();
        time(b, || ops::quantize(x.view(), affine(y.view_mut(), scale, -7)));
    });
    at_each_size(c, "dequantize_u8_f32", |b, random, shape| {
        let (x, mut y) = (random.bytes(shape, u8::from), Data::<f32>::zeros(shape));
        time(b, || ops::dequantize(affine(x.view(), 0.0235, 121), y.view_mut()));
    });
    at_each_size(c, "requantize_i8_i8", |b, random, shape| {
        let (x, mut y) = (random.bytes(shape, u8::cast_signed), Data::<i8>::zeros(shape));
        time(b, || ops::quantize(affine(x.view(), 0.0235, -7), affine(y.view_mut(), 0.031, 5)));
    });
    at_each_size(c, "quantize_per_axis_f32_i8", |b, random, shape| {
        let (x, mut y) = (random.normal(shape), Data::<i8>::zeros(shape));
        let scales = random.uniform(&shape[..1], 0.02, 0.04);
        time(b, || ops::quantize(x.view(), symmetric_per_axis(y.view_mut(), 0, scales.slice())));
    });
    at_each_size(c, "quantize_blocked_f32_i4", |b, random, shape| {
        let (x, mut y) = (random.normal(shape), Data::<I4>::zeros(shape));
        let scales = random.uniform(&[shape[0], COLUMNS / BLOCK], 0.3, 0.5);
        time(b, || {
            ops::quantize(x.view(), symmetric_blocked(y.view_mut(), 1, BLOCK, scales.slice()))
        });
    });
    at_each_size(c, "dequantize_blocked_i4_f32", |b, random, shape| {
        let (x, mut y) = (random.bytes(shape, I4), Data::<f32>::zeros(shape));
        let scales = random.uniform(&[shape[0], COLUMNS / BLOCK], 0.3, 0.5);
        time(b, || {
            ops::dequantize(symmetric_blocked(x.view(), 1, BLOCK, scales.slice()), y.view_mut())
        });
    });
    at_each_size(c, "quantize_f32_f8e4m3", |b, random, shape| {
        let (x, mut y) = (random.normal(shape), Data::<F8E4M3>::zeros(shape));
        time(b, || ops::quantize(x.view(), symmetric(y.view_mut(), 0.0235)));
    });
    at_each_size(c, "cast_f32_f16", |b, random, shape| {
        let (x, mut y) = (random.normal(shape), Data::<f16>::zeros(shape));
        time(b, || ops::cast(x.view(), y.view_mut()));
    });
}

fn elementwise(c: &mut Criterion) {
    at_each_size(c, "floor_f32", |b, random, shape| {
        let (x, mut y) = (random.normal(shape), Data::<f32>::zeros(shape));
        time(b, || ops::floor(x.view(), y.view_mut()));
    });
    at_each_size(c, "fill_f32", |b, _, shape| {
        let mut y = Data::<f32>::zeros(shape);
        time(b, || ops::fill(y.view_mut(), 1.5));
    });
    at_each_size(c, "add_q8", |b, random, shape| {
        let [left, right] = [(); 2].map(|()| random.bytes(shape, u8::cast_signed));
        let mut y = Data::<i8>::zeros(shape);
        time(b, || {
            let (left, right) = (affine(left.view(), 0.0235, -7), affine(right.view(), 0.031, 5));
            ops::add(left, right, affine(y.view_mut(), 0.047, 3))
        });
    });
    at_each_size(c, "sigmoid_q8", |b, random, shape| {
        let (x, mut y) = (random.bytes(shape, u8::cast_signed), Data::<i8>::zeros(shape));
        time(b, || {
            ops::sigmoid(affine(x.view(), 0.047, 3), affine(y.view_mut(), 1.0 / 256.0, -128))
        });
    });
    at_each_size(c, "gelu_f32", |b, random, shape| {
        let (x, mut y) = (random.normal(shape), Data::<f32>::zeros(shape));
        time(b, || ops::gelu(x.view(), y.view_mut()));
    });
    at_each_size(c, "swiglu_q8", |b, random, shape| {
        let (gate, up) = (random.normal(shape), random.normal(shape));
        let mut y = Data::<i8>::zeros(shape);
        time(b, || swiglu(gate.view(), up.view(), affine(y.view_mut(), 0.0235, -7)));
    });
}

fn reductions(c: &mut Criterion) {
    at_each_size(c, "softmax_f32", |b, random, shape| {
        let (x, mut y) = (random.normal(shape), Data::<f32>::zeros(shape));
        time(b, || ops::softmax(x.view(), y.view_mut(), -1));
    });
    at_each_size(c, "rms_norm_f32", |b, random, shape| {
        let (x, mut y) = (random.normal(shape), Data::<f32>::zeros(shape));
        let gains = random.uniform(&[COLUMNS], 0.5, 1.5);
        time(b, || ops::rms_norm(x.view(), gains.slice(), y.view_mut(), 1e-5));
    });
    at_each_size(c, "dynamic_quantize_f32_u8", |b, random, shape| {
        let (x, mut y) = (random.normal(shape), Data::<u8>::zeros(shape));
        let (mut scale, mut zero_point) = (Data::<f32>::zeros(&[]), Data::<u8>::zeros(&[]));
        time(b, || {
            ops::dynamic_quantize(x.view(), y.view_mut(), scale.view_mut(), zero_point.view_mut())
        });
    });
}

fn layouts(c: &mut Criterion) {
    c.bench_function("image_normalize/640", |b| {
        let x = Random::default().bytes(&[1, 640, 640, 3], u8::from);
        let mut y = Data::<i8>::zeros(&[1, 3, 640, 640]);
        let (mean, std) = ([0.485_f32, 0.456, 0.406], [0.229_f32, 0.224, 0.225]);
        time(b, || normalize(x.view(), &mean, &std, affine(y.view_mut(), 0.0187, -14)));
    });
    c.bench_function("permute_f32/112", |b| {
        let x = Random::default().normal(&[1, 64, 112, 112]);
        let mut y = Data::<f32>::zeros(&[1, 112, 112, 64]);
        time(b, || ops::permute(x.view(), y.view_mut(), &[0, 2, 3, 1]));
    });
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for group in [conversions, elementwise, reductions, layouts, products::products] {
        group(&mut criterion);
    }
    criterion.final_summary();
}
