//! Runs the first feed-forward block of all-MiniLM-L6-v2 in f32, i8 and i4, and prints the error
//! and the speed of each.
//!
//! ```sh
//! cargo run --release --example feed_forward -- model.safetensors
//! ```
//!
//! The block's input is what the model makes of a run of words from its vocabulary, with the
//! attention before the block left out. Errors are against the same block computed in `f64`.

use kernelsmith::{
    Backend, Element, I4, Packed, View, ViewMut, kernel, symmetric_blocked, symmetric_per_axis,
};
use safetensors::SafeTensors;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

kernel! {
    type Values = f32 | symmetric<i8, per_axis | blocked>;
    type Weights = f32 | symmetric<i8, per_axis> | symmetric<i4, blocked>;

    fn gelu(v) { 0.5 * v * (1.0 + erf(v * 0.7071067811865476)) }

    fn expand(x: Values[m, k], w: Weights[n, k], bias: f32[n]) -> f32[m, n] {
        gelu(dot(k, x, w) + bias)
    }

    fn contract(x: Values[m, k], w: Weights[n, k], bias: f32[n]) -> f32[m, n] {
        dot(k, x, w) + bias
    }

    /// Either layer in `f64`, without `dot`.
    fn precisely(x: f64[m, k], w: f32[n, k], bias: f32[n]; activate: bool) -> f64[m, n] {
        let y = sum_over(k, x * w) + bias;
        if activate { gelu(y) } else { y }
    }

    fn layer_norm(k, x, gain, shift) {
        let centered = x - sum_over(k, x) / len(k);
        centered / sqrt(sum_over(k, centered * centered) / len(k) + 1e-12) * gain + shift
    }

    /// The embedding's layer norm, then the one that follows attention.
    fn embed(
        word: f32[m, k], position: f32[m, k], segment: f32[k],
        gain: f32[k], shift: f32[k], next_gain: f32[k], next_shift: f32[k],
    ) -> f32[m, k] {
        layer_norm(k, layer_norm(k, word + position + segment, gain, shift), next_gain, next_shift)
    }

    /// Codes from `-limit` to `limit`, and a scale for each run of the last axis.
    fn encode(x: f32[runs, k]; limit: f32) -> (i8 | i4[runs, k], f32[runs]) {
        let scale = max_over(k, abs(x)) / limit;
        (round(x / scale), scale)
    }
}

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const WIDTH: usize = 384;
const HIDDEN: usize = 1536;
const VOCABULARY: usize = 30_522;
/// Tokens before this one are punctuation, single letters, or unused.
const FIRST_WORD: usize = 1996;
const TOKENS: usize = 128;
const BLOCK: usize = 32;

/// A dense matrix that owns its elements.
struct Matrix<T> {
    data: Vec<T>,
    shape: [usize; 2],
}

impl<T: Element + Default> Matrix<T> {
    fn zeros(shape: [usize; 2]) -> Self {
        let len = T::DTYPE.bytes_for(shape[0] * shape[1]) / size_of::<T>();
        Self { data: vec![T::default(); len], shape }
    }

    fn view(&self) -> View<'_, T> {
        View::new(&self.data, &self.shape).expect("the data has the shape")
    }

    fn view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut::new(&mut self.data, &self.shape).expect("the data has the shape")
    }
}

/// Codes, with a scale for each run of `run` along a row.
struct Codes<T> {
    codes: Matrix<T>,
    scales: Vec<f32>,
    runs: [isize; 2],
}

impl<T: Element + Default> Codes<T> {
    fn zeros(shape: [usize; 2], run: usize) -> Self {
        let scales = vec![0.0; shape[0] * shape[1] / run];
        Self { codes: Matrix::zeros(shape), scales, runs: [-1, run as isize] }
    }
}

/// Quantizes a view of `f32` into [`Codes`] of either dtype.
macro_rules! encode {
    ($x:expr, $to:expr, $limit:expr) => {
        encode(
            $x.reshape(&$to.runs)?,
            $to.codes.view_mut().reshape(&$to.runs)?,
            &mut $to.scales,
            $limit,
        )?
    };
}

struct Layer<'a> {
    weights: View<'a, f32>,
    bias: View<'a, f32>,
    shape: [usize; 2],
}

/// Runs the block on its input, into its hidden values and its output.
type Run<'a> = Box<dyn FnMut(&Matrix<f32>, &mut Matrix<f32>, &mut Matrix<f32>) -> Result + 'a>;

fn in_f32<'a>([up, down]: &'a [Layer<'_>; 2]) -> Result<(usize, Run<'a>)> {
    let packed = [Packed::new(up.weights, 1)?, Packed::new(down.weights, 1)?];
    let bytes = packed.iter().map(Packed::size_in_bytes).sum();
    let run: Run<'a> = Box::new(move |x, hidden, y| {
        expand(x.view(), &packed[0], up.bias, hidden.view_mut())?;
        Ok(contract(hidden.view(), &packed[1], down.bias, y.view_mut())?)
    });
    Ok((bytes, run))
}

/// A scale for each row of the weights, and one for each token.
fn in_i8<'a>([up, down]: &'a [Layer<'_>; 2], tokens: usize) -> Result<(usize, Run<'a>)> {
    let pack = |layer: &Layer<'_>| -> Result<_> {
        let mut w = Codes::<i8>::zeros(layer.shape, layer.shape[1]);
        encode!(layer.weights, w, 127.0);
        Ok(Packed::new(symmetric_per_axis(w.codes.view(), 0, &w.scales), 1)?)
    };
    let packed = [pack(up)?, pack(down)?];
    let bytes = packed.iter().map(Packed::size_in_bytes).sum();
    let [mut a, mut b] = [WIDTH, HIDDEN].map(|k| Codes::<i8>::zeros([tokens, k], k));
    let run: Run<'a> = Box::new(move |x, hidden, y| {
        encode!(x.view(), a, 127.0);
        let x = symmetric_per_axis(a.codes.view(), 0, &a.scales);
        expand(x, &packed[0], up.bias, hidden.view_mut())?;
        encode!(hidden.view(), b, 127.0);
        let hidden = symmetric_per_axis(b.codes.view(), 0, &b.scales);
        Ok(contract(hidden, &packed[1], down.bias, y.view_mut())?)
    });
    Ok((bytes, run))
}

/// Blocks of i4 weights against blocks of i8 values.
fn in_i4<'a>([up, down]: &'a [Layer<'_>; 2], tokens: usize) -> Result<(usize, Run<'a>)> {
    let pack = |layer: &Layer<'_>| -> Result<_> {
        let mut w = Codes::<I4>::zeros(layer.shape, BLOCK);
        encode!(layer.weights, w, 7.0);
        Ok(Packed::new(symmetric_blocked(w.codes.view(), 1, BLOCK, &w.scales), 1)?)
    };
    let packed = [pack(up)?, pack(down)?];
    let bytes = packed.iter().map(Packed::size_in_bytes).sum();
    let [mut a, mut b] = [WIDTH, HIDDEN].map(|k| Codes::<i8>::zeros([tokens, k], BLOCK));
    let run: Run<'a> = Box::new(move |x, hidden, y| {
        encode!(x.view(), a, 127.0);
        let x = symmetric_blocked(a.codes.view(), 1, BLOCK, &a.scales);
        expand(x, &packed[0], up.bias, hidden.view_mut())?;
        encode!(hidden.view(), b, 127.0);
        let hidden = symmetric_blocked(b.codes.view(), 1, BLOCK, &b.scales);
        Ok(contract(hidden, &packed[1], down.bias, y.view_mut())?)
    });
    Ok((bytes, run))
}

fn in_f64([up, down]: &[Layer<'_>; 2], x: &Matrix<f32>) -> Result<Vec<f64>> {
    let x = Matrix { data: x.data.iter().copied().map(f64::from).collect(), shape: x.shape };
    let [mut hidden, mut y] = [HIDDEN, WIDTH].map(|n| Matrix::<f64>::zeros([x.shape[0], n]));
    precisely(x.view(), up.weights, up.bias, hidden.view_mut(), true)?;
    precisely(hidden.view(), down.weights, down.bias, y.view_mut(), false)?;
    Ok(y.data)
}

/// The output, and the best time of many runs.
fn measure(run: &mut Run<'_>, x: &Matrix<f32>) -> Result<(Vec<f32>, Duration)> {
    let [mut hidden, mut y] = [HIDDEN, WIDTH].map(|n| Matrix::zeros([x.shape[0], n]));
    let (began, mut best) = (Instant::now(), Duration::MAX);
    while began.elapsed() < Duration::from_millis(300) {
        let start = Instant::now();
        run(x, &mut hidden, &mut y)?;
        best = best.min(start.elapsed());
    }
    Ok((y.data, best))
}

/// The root mean square of the error, over that of the exact result.
fn relative_error(y: &[f32], exact: &[f64]) -> f64 {
    let error: f64 = y.iter().zip(exact).map(|(&y, exact)| (f64::from(y) - exact).powi(2)).sum();
    (error / exact.iter().map(|exact| exact * exact).sum::<f64>()).sqrt()
}

fn tensor<'a>(model: &SafeTensors<'a>, name: &str, shape: &[usize]) -> Result<View<'a, f32>> {
    let found = model.tensor(name).map_err(|_| format!("it has no tensor `{name}`"))?;
    if found.dtype() != safetensors::Dtype::F32 || found.shape() != shape {
        return Err(format!("`{name}` is not f32 of shape {shape:?}").into());
    }
    Ok(View::from_bytes(found.data(), shape)?)
}

fn report(path: &Path) -> Result {
    let file = std::fs::read(path)?;
    let model = SafeTensors::deserialize(&file)?;
    let first_layer =
        |name: &str, shape: &[usize]| tensor(&model, &format!("encoder.layer.0.{name}"), shape);
    let layer = |name: &str, shape: [usize; 2]| -> Result<_> {
        let weights = first_layer(&format!("{name}.dense.weight"), &shape)?;
        Ok(Layer { weights, bias: first_layer(&format!("{name}.dense.bias"), &shape[..1])?, shape })
    };
    let layers = [layer("intermediate", [HIDDEN, WIDTH])?, layer("output", [WIDTH, HIDDEN])?];
    let words = tensor(&model, "embeddings.word_embeddings.weight", &[VOCABULARY, WIDTH])?;
    let positions = tensor(&model, "embeddings.position_embeddings.weight", &[512, WIDTH])?;
    let segments = tensor(&model, "embeddings.token_type_embeddings.weight", &[2, WIDTH])?;
    let segment = segments.slice(0, ..1)?.reshape(&[-1])?;
    let gain = tensor(&model, "embeddings.LayerNorm.weight", &[WIDTH])?;
    let shift = tensor(&model, "embeddings.LayerNorm.bias", &[WIDTH])?;
    let next_gain = first_layer("attention.output.LayerNorm.weight", &[WIDTH])?;
    let next_shift = first_layer("attention.output.LayerNorm.bias", &[WIDTH])?;

    println!(
        "{WIDTH} -> {HIDDEN} -> {WIDTH} with GELU, on one thread of {}\n",
        Backend::selected()?
    );
    println!("tokens  weights  packed KiB  relative error    µs  speed over f32");
    for tokens in [TOKENS, 1] {
        let mut x = Matrix::zeros([tokens, WIDTH]);
        let (words, positions) =
            (words.slice(0, FIRST_WORD..FIRST_WORD + tokens)?, positions.slice(0, ..tokens)?);
        embed(words, positions, segment, gain, shift, next_gain, next_shift, x.view_mut())?;
        let (exact, mut f32_time) = (in_f64(&layers, &x)?, None);
        for (name, way) in [
            ("f32", in_f32(&layers)),
            ("i8", in_i8(&layers, tokens)),
            ("i4", in_i4(&layers, tokens)),
        ] {
            let (bytes, mut run) = way?;
            let (y, time) = measure(&mut run, &x)?;
            let speed = f32_time.get_or_insert(time).div_duration_f64(time);
            let (size, error, time) = (bytes / 1024, relative_error(&y, &exact), time.as_micros());
            println!("{tokens:6}  {name:7}  {size:10}  {error:14.1e} {time:5}  {speed:14.2}");
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    let Some(path) = std::env::args_os().nth(1) else {
        eprintln!(
            "usage: feed_forward <model.safetensors of sentence-transformers/all-MiniLM-L6-v2>"
        );
        return ExitCode::FAILURE;
    };
    match report(path.as_ref()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{}: {error}", path.display());
            ExitCode::FAILURE
        }
    }
}
