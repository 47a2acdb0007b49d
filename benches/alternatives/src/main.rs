//! Times kernels beside what a Rust user would write instead, on a million elements.
//!
//! Prints a Markdown table. The contenders alternate, and each keeps its best time.

use half::slice::HalfFloatSliceExt;
use kernelsmith::{Backend, View, ViewMut, affine, f16, kernel, on_backend};
use ndarray::{ArrayView1, ArrayViewMut1, Zip};
use rten_simd::{SimdOp, SimdUnaryOp};
use std::hint::black_box;
use std::mem::MaybeUninit;
use std::time::Instant;

kernel! {
    fn quantize(x: f32) -> affine<u8> { x }
    fn cast(x: f32) -> f16 { x }
    fn gelu(x: f32) -> f32 { 0.5 * x * (1.0 + erf(x * 0.7071067811865476)) }
    fn softmax(x: f32[m, k]) -> f32[m, k] {
        let e = exp(x - max_over(k, x));
        e * (1.0 / sum_over(k, e))
    }
}

const SIDE: usize = 1024;
const LEN: usize = SIDE * SIDE;

/// A name, and a call that writes to initialized or to uninitialized memory.
type Contender<'a, T> = (String, Box<dyn Fn(&mut [T], &mut [MaybeUninit<T>]) + 'a>);

fn named<'a, T>(
    name: &str,
    call: impl Fn(&mut [T], &mut [MaybeUninit<T>]) + 'a,
) -> Contender<'a, T> {
    (name.into(), Box::new(call))
}

/// The same function in a plain loop and through ndarray's `Zip`.
fn loops<'a, T>(x: &'a [f32], each: impl Fn(f32) -> T + Copy + 'a) -> Vec<Contender<'a, T>> {
    vec![
        named("iterator loop", move |y, _| y.iter_mut().zip(x).for_each(|(y, &x)| *y = each(x))),
        named("ndarray `Zip`", move |y, _| {
            Zip::from(ArrayViewMut1::from(y))
                .and(ArrayView1::from(x))
                .for_each(|y, &x| *y = each(x))
        }),
    ]
}

fn compare<T: Copy + Default>(
    title: &str,
    ours: &dyn Fn(Backend, &mut [T]),
    others: Vec<Contender<'_, T>>,
) {
    let moved = std::cell::RefCell::new(vec![1_u8; LEN * (4 + size_of::<T>())]);
    let copy = named("copying as many bytes", |_, _| {
        let mut bytes = moved.borrow_mut();
        let half = bytes.len() / 2;
        black_box(&mut bytes).copy_within(..half, half);
    });
    let mut contenders: Vec<_> = Backend::available()
        .map(|backend| named(&format!("`{backend}`"), move |y, _| ours(backend, y)))
        .collect();
    contenders.extend(others.into_iter().chain([copy]));

    let (mut y, mut spare) = (vec![T::default(); LEN], vec![MaybeUninit::new(T::default()); LEN]);
    let mut best = vec![f64::INFINITY; contenders.len()];
    for _ in 0..15 {
        for ((_, call), best) in contenders.iter().zip(&mut best) {
            for _ in 0..3 {
                let start = Instant::now();
                call(black_box(&mut y), black_box(&mut spare));
                *best = best.min(start.elapsed().as_secs_f64());
            }
        }
    }
    let ratios = contenders
        .iter()
        .zip(&best)
        .skip(1)
        .map(|((name, _), time)| format!("{name} {:.2}", time / best[0]));
    println!("| {title} | {:.0} | {} |", best[0] * 1e6, ratios.collect::<Vec<_>>().join(", "));
}

fn plain_softmax(x: &[f32], y: &mut [f32]) {
    let greatest = x.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    y.iter_mut().zip(x).for_each(|(y, x)| *y = (x - greatest).exp());
    let scale = y.iter().sum::<f32>().recip();
    y.iter_mut().for_each(|y| *y *= scale);
}

fn main() {
    let x: &[f32] = &(0..LEN).map(|i| 3.0 * (i as f32 * 0.37).sin()).collect::<Vec<_>>();
    let scale = black_box(0.0235_f32);
    println!(
        "| Kernel | µs on the best backend | Time of the others, over that |\n| --- | ---: | --- |"
    );

    let mut others = loops(x, |x| ((x / scale).round_ties_even() + 121.0) as u8);
    others.push(named("rten-vecmath", |_, y| {
        _ = rten_vecmath::Quantize::new(x, y, scale.recip(), 121).dispatch()
    }));
    compare(
        "quantize to u8",
        &|backend, y| quantize(x, on_backend(backend, affine(y, scale, 121))).unwrap(),
        others,
    );

    let mut others = loops(x, f16::from_f32);
    others.push(named("`half`'s slice conversion", |y: &mut [f16], _| y.convert_from_f32_slice(x)));
    compare("cast to f16", &|backend, y| cast(x, on_backend(backend, y)).unwrap(), others);

    let mut others =
        loops(x, |x| 0.5 * x * (1.0 + libm::erff(x * std::f32::consts::FRAC_1_SQRT_2)));
    others.push(named("rten-vecmath", |_, y| _ = rten_vecmath::Gelu {}.map(x, y)));
    compare("gelu", &|backend, y| gelu(x, on_backend(backend, y)).unwrap(), others);

    let others = vec![
        named("iterator loop", |y, _| {
            x.chunks(SIDE).zip(y.chunks_mut(SIDE)).for_each(|(x, y)| plain_softmax(x, y))
        }),
        named("rten-vecmath", |_, y| {
            x.chunks(SIDE)
                .zip(y.chunks_mut(SIDE))
                .for_each(|(x, y)| _ = rten_vecmath::Softmax::new(x, y).dispatch())
        }),
    ];
    let ours = |backend, y: &mut [f32]| {
        let (x, y) = (View::new(x, &[SIDE; 2]).unwrap(), ViewMut::new(y, &[SIDE; 2]).unwrap());
        softmax(x, on_backend(backend, y)).unwrap();
    };
    compare("softmax", &ours, others);
}
