//! The error of each `f32` math function, in units in the last place of the exact result.
//!
//! `cargo test --release --all-features --test suite math -- --ignored --nocapture` sweeps every input.

use kernelsmith::{Backend, Dtype, Kernel, Tensor, TensorMut, kernel, on_backend};

kernel! {
    fn exp_of(x: f32) -> f32 { exp(x) }
    fn exp2_of(x: f32) -> f32 { exp2(x) }
    fn log_of(x: f32) -> f32 { log(x) }
    fn log2_of(x: f32) -> f32 { log2(x) }
    fn tanh_of(x: f32) -> f32 { tanh(x) }
    fn erf_of(x: f32) -> f32 { erf(x) }
    fn sin_of(x: f32) -> f32 { sin(x) }
    fn cos_of(x: f32) -> f32 { cos(x) }
}

type Exact = fn(f64) -> f64;

const FUNCTIONS: [(Kernel, Exact); 8] = [
    (EXP_OF, f64::exp),
    (EXP2_OF, f64::exp2),
    (LOG_OF, f64::ln),
    (LOG2_OF, f64::log2),
    (TANH_OF, f64::tanh),
    (ERF_OF, libm::erf),
    (SIN_OF, f64::sin),
    (COS_OF, f64::cos),
];
const DOCUMENTED_ULPS: f64 = 4.0;

fn run(kernel: Kernel, backend: Backend, x: &[f32]) -> Vec<f32> {
    let (mut y, storage) = (vec![0.0; x.len()], [Dtype::F32.into()]);
    let configured = kernel.configure(&storage, &storage, &[]).unwrap();
    configured.run(&[Tensor::new(x)], &mut [TensorMut::new(on_backend(backend, &mut y))]).unwrap();
    y
}

/// Infinity counts as the value after the greatest. A wrong NaN or sign is infinitely wrong.
fn ulps(result: f32, exact: f64) -> f64 {
    if result.is_nan() || exact.is_nan() {
        return if result.is_nan() == exact.is_nan() { 0.0 } else { f64::INFINITY };
    }
    if result.is_sign_negative() != exact.is_sign_negative() {
        return f64::INFINITY;
    }
    let beyond = f64::from(f32::MAX) + f64::from(f32::MAX - f32::MAX.next_down());
    let [result, exact] = [result.into(), exact].map(|v: f64| v.abs().min(beyond));
    let normal = exact.clamp(f32::MIN_POSITIVE.into(), f32::MAX.into());
    let binade = f64::from_bits(normal.to_bits() & f64::INFINITY.to_bits());
    (result - exact).abs() / (binade * f64::from(f32::EPSILON))
}

/// The worst error, and its input.
fn worst(x: &[f32], y: &[f32], exact: Exact) -> (f64, f32) {
    let errors = x.iter().zip(y).map(|(&x, &y)| (ulps(y, exact(x.into())), x));
    errors.fold((0.0, 0.0), worse)
}

fn worse(a: (f64, f32), b: (f64, f32)) -> (f64, f32) {
    if b.0 > a.0 { b } else { a }
}

#[test]
fn a_sample_is_within_the_documented_error_and_the_same_on_every_backend() {
    let anywhere = (0..=u32::MAX).step_by(65_521).map(f32::from_bits);
    let ordinary = (0..50_000).map(|i| i as f32 * 0.002_113);
    let near_roots = (1..20_000).map(|i| (f64::from(i * 9) * std::f64::consts::FRAC_PI_2) as f32);
    let edges = [0.0, 1.0, 88.722_84, 128.0, 149.5, f32::MIN_POSITIVE, f32::MAX, f32::INFINITY];
    let edges = edges.into_iter().flat_map(|x| [x.next_down(), x, x.next_up()]);
    let signed = ordinary.chain(near_roots).chain(edges).flat_map(|x| [x, -x]);
    let x: Vec<f32> = anywhere.chain(signed).collect();
    for (kernel, exact) in FUNCTIONS {
        let y = run(kernel, Backend::Scalar, &x);
        let (error, at) = worst(&x, &y, exact);
        assert!(error <= DOCUMENTED_ULPS, "{kernel:?} is {error} ULP off at {at:e}");
        for backend in Backend::available().filter(|&backend| backend != Backend::Scalar) {
            let other = run(kernel, backend, &x);
            let differs = |&i: &usize| {
                y[i].to_bits() != other[i].to_bits() && !(y[i].is_nan() && other[i].is_nan())
            };
            assert_eq!((0..x.len()).find(differs).map(|i| x[i]), None, "{kernel:?} on {backend}");
        }
    }
}

#[test]
#[ignore = "takes minutes"]
fn every_input_is_within_the_documented_error() {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let backend = Backend::selected().unwrap();
    let errors = FUNCTIONS.map(|(kernel, exact)| {
        let block = move |high: u32| {
            let x: Vec<f32> = (0..1 << 16).map(|low| f32::from_bits(high << 16 | low)).collect();
            worst(&x, &run(kernel, backend, &x), exact)
        };
        let share =
            move |first| (first..1 << 16).step_by(threads).map(block).fold((0.0, 0.0), worse);
        let shares: Vec<_> =
            (0..threads as u32).map(|i| std::thread::spawn(move || share(i))).collect();
        let (error, at) =
            shares.into_iter().map(|share| share.join().unwrap()).fold((0.0, 0.0), worse);
        println!("{}: {error:.3} ULP, at {at:e}", kernel.name());
        error
    });
    assert!(errors.iter().all(|&error| error <= DOCUMENTED_ULPS));
}
