//! Quantizes every float tensor of a model in four ways, and compares size, error and speed.
//!
//! ```sh
//! cargo run --release --example quantize_model -- model.safetensors
//! ```
//!
//! Without a file it uses generated weights.

use kernelsmith::{
    Backend, Dtype, Error, F8E4M3, I4, Tensor, TensorMut, View, ViewMut, bf16, kernel, ops,
    symmetric, symmetric_blocked, symmetric_per_axis,
};
use safetensors::SafeTensors;
use std::hint::black_box;
use std::io::IsTerminal;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

kernel! {
    fn widen(x: f64 | f32 | f16 | bf16 | f8e4m3 | f8e5m2) -> f32 { x }

    /// The scale that takes the largest magnitude of each row to `top`. It is never zero,
    /// and rounds up where it has few digits.
    fn row_scales(x: f32[.., k]; top: f32) -> bf16[..] { max_over(k, abs(x)) / top + 9.2e-41 }

    fn count_unusable(x: f64 | f32 | f16 | bf16 | f8e4m3 | f8e5m2) -> f64[] { sum_over(.., !(abs(x) < INF)) }

    fn to_fp8(x: f32) -> symmetric<f8e4m3> { x }

    fn from_fp8(x: symmetric<f8e4m3>) -> f32 { x }

    fn squared_distance(a: f32[k], b: f32[k]) -> f64[] { sum_over(k, (a - b) * (a - b)) }
}

const BLOCK: usize = 32;

#[derive(Clone, Copy)]
enum Scheme {
    I8PerTensor,
    I8PerChannel,
    I4Blocked,
    Fp8,
}

const SCHEMES: [(Scheme, &str); 4] = [
    (Scheme::I8PerTensor, "i8 per tensor"),
    (Scheme::I8PerChannel, "i8 per channel"),
    (Scheme::I4Blocked, "i4, blocks of 32"),
    (Scheme::Fp8, "fp8 per tensor"),
];

impl Scheme {
    /// The dtype of a code, and its largest value.
    fn codes(self) -> (Dtype, f32) {
        match self {
            Self::I8PerTensor | Self::I8PerChannel => (Dtype::I8, 127.0),
            Self::I4Blocked => (Dtype::I4, 7.0),
            Self::Fp8 => (Dtype::F8E4M3, 448.0),
        }
    }

    /// The weights as rows, and the length of the runs along a row that share a scale.
    fn groups(self, [rows, columns]: [usize; 2]) -> ([usize; 2], usize) {
        match self {
            Self::I8PerTensor | Self::Fp8 => ([1, rows * columns], rows * columns),
            Self::I8PerChannel => ([rows, columns], columns),
            Self::I4Blocked => ([rows, columns], BLOCK),
        }
    }

    fn quantize(self, x: View<'_, f32>, scales: &[bf16], codes: &mut [u8]) -> Result<(), Error> {
        let (shape, scale) = (x.shape(), scales[0].to_f32());
        match self {
            Self::I8PerTensor => {
                ops::quantize(x, symmetric(ViewMut::<i8>::from_bytes(codes, shape)?, scale))
            }
            Self::I8PerChannel => ops::quantize(
                x,
                symmetric_per_axis(ViewMut::<i8>::from_bytes(codes, shape)?, 0, scales),
            ),
            Self::I4Blocked => {
                let codes = ViewMut::<I4>::from_bytes(codes, shape)?;
                ops::quantize(x, symmetric_blocked(codes, 1, BLOCK, scales))
            }
            Self::Fp8 => to_fp8(x, symmetric(ViewMut::<F8E4M3>::from_bytes(codes, shape)?, scale)),
        }
    }

    fn read_back(self, codes: &[u8], scales: &[bf16], y: ViewMut<'_, f32>) -> Result<(), Error> {
        let (shape, scale) = (y.shape(), scales[0].to_f32());
        match self {
            Self::I8PerTensor => {
                ops::dequantize(symmetric(View::<i8>::from_bytes(codes, shape)?, scale), y)
            }
            Self::I8PerChannel => ops::dequantize(
                symmetric_per_axis(View::<i8>::from_bytes(codes, shape)?, 0, scales),
                y,
            ),
            Self::I4Blocked => {
                let codes = View::<I4>::from_bytes(codes, shape)?;
                ops::dequantize(symmetric_blocked(codes, 1, BLOCK, scales), y)
            }
            Self::Fp8 => from_fp8(symmetric(View::<F8E4M3>::from_bytes(codes, shape)?, scale), y),
        }
    }
}

/// A scale for each run along the rows of `x`. The last run of a row may be short.
fn find_scales(x: View<'_, f32>, run: usize, top: f32) -> Result<Vec<bf16>, Error> {
    let (rows, columns) = (x.shape()[0], x.shape()[1]);
    let (whole, runs) = (columns / run, columns.div_ceil(run));
    let mut scales = vec![bf16::ZERO; rows * runs];
    for (first, count, len) in [(0, whole, run), (whole, runs - whole, columns % run)] {
        if count > 0 {
            let part = x.slice(1, first * run..first * run + count * len)?;
            let y = ViewMut::new(&mut scales, &[rows, runs])?.slice(1, first..first + count)?;
            row_scales(part.reshape(&[-1, count as isize, len as isize])?, y, top)?;
        }
    }
    Ok(scales)
}

fn distance(a: &[f32], b: View<'_, f32>) -> Result<f64, Error> {
    let mut sum = [0.0_f64];
    squared_distance(a, b, ViewMut::new(&mut sum, &[])?)?;
    Ok(sum[0])
}

/// The better of two tries, since the first pays for fresh memory.
fn timed<T>(mut work: impl FnMut() -> T) -> (T, Duration) {
    let [(_, first), (result, second)] = [(); 2].map(|()| {
        let start = Instant::now();
        (black_box(work()), start.elapsed())
    });
    (result, first.min(second))
}

#[derive(Default)]
struct Score {
    bytes: usize,
    /// The sum over the weights of their tensor's squared relative error.
    squared_error: f64,
    time: Duration,
}

#[derive(Default)]
struct Report {
    tensors: usize,
    weights: usize,
    bytes: usize,
    scores: [Score; SCHEMES.len()],
}

impl Report {
    /// Quantizes a tensor in each way, or says why it cannot. Its first axis is the channel.
    fn add(
        &mut self,
        dtype: Dtype,
        shape: &[usize],
        bytes: &[u8],
    ) -> Result<Option<String>, Error> {
        let len: usize = shape.iter().product();
        if len == 0 {
            return Ok(Some("no elements".into()));
        }
        let mut weights = vec![0.0_f32; len];
        let stored = [Tensor::new(View::from_dtype(dtype, bytes, &[len])?)];
        WIDEN
            .configure(&[dtype.into()], &[Dtype::F32.into()], &[])?
            .run(&stored, &mut [TensorMut::new(&mut weights)])?;
        let squared_weights = distance(&weights, View::new(&[0.0], &[])?.broadcast(&[len])?)?;
        if !squared_weights.is_finite() {
            let mut count = [0.0_f64];
            COUNT_UNUSABLE
                .configure(&[dtype.into()], &[Dtype::F64.into()], &[])?
                .run(&stored, &mut [TensorMut::new(ViewMut::new(&mut count, &[])?)])?;
            return Ok(Some(
                if count[0] > 0.0 { "NaN or infinity" } else { "numbers too large for f32" }.into(),
            ));
        }
        self.tensors += 1;
        self.weights += len;
        self.bytes += bytes.len();

        let rows = if shape.len() > 1 { shape[0] } else { 1 };
        let mut restored = vec![0.0_f32; len];
        for ((scheme, _), score) in SCHEMES.into_iter().zip(&mut self.scores) {
            let ((shape, run), (dtype, top)) = (scheme.groups([rows, len / rows]), scheme.codes());
            let x = View::new(&weights, &shape)?;
            let (scales, mut codes) = (find_scales(x, run, top)?, vec![0; dtype.bytes_for(len)]);
            let (result, time) = timed(|| scheme.quantize(x, &scales, &mut codes));
            result?;
            scheme.read_back(&codes, &scales, ViewMut::new(&mut restored, &shape)?)?;

            score.bytes += codes.len() + size_of_val(&scales[..]);
            let squared_error = distance(&weights, View::from(&restored[..]))?;
            score.squared_error +=
                len as f64 * squared_error / squared_weights.max(f64::MIN_POSITIVE);
            score.time += time;
        }
        Ok(None)
    }

    fn print(&self, backend: Backend) {
        let (weights, megabytes) = (self.weights as f64, |bytes: usize| bytes as f64 / 1e6);
        println!(
            "{} tensors, {} weights, {:.1} MB. Backend: {backend}, one thread.\n",
            self.tensors,
            self.weights,
            megabytes(self.bytes)
        );
        println!("scheme                 MB  bits/weight    error   speed");
        for ((_, name), score) in SCHEMES.iter().zip(&self.scores) {
            let speed = weights / score.time.as_secs_f64() / 1e9;
            println!(
                "{name:<17} {:7.1} {:12.2} {:7.2}% {speed:7.2}",
                megabytes(score.bytes),
                8.0 * score.bytes as f64 / weights,
                100.0 * (score.squared_error / weights).sqrt(),
            );
        }
        println!("\nSizes include bf16 scales. Error is RMS, relative to each tensor's own RMS.");
        println!("Speeds are billions of f32 weights quantized a second, given the scales.");
    }
}

fn float_dtype(dtype: safetensors::Dtype) -> Option<Dtype> {
    use safetensors::Dtype::{BF16, F8_E4M3, F8_E5M2, F16, F32, F64};
    Some(match dtype {
        F64 => Dtype::F64,
        F32 => Dtype::F32,
        F16 => Dtype::F16,
        BF16 => Dtype::Bf16,
        F8_E4M3 => Dtype::F8E4M3,
        F8_E5M2 => Dtype::F8E5M2,
        _ => return None,
    })
}

/// Replaces the last line on a terminal.
fn show_progress(line: &str) {
    if std::io::stderr().is_terminal() {
        eprint!("\r\x1b[K{line:.78}");
    }
}

fn from_file(path: &Path) -> Result<Report, Box<dyn std::error::Error>> {
    let file = std::fs::File::open(path)?;
    if !file.metadata()?.is_file() {
        return Err("not a regular file".into());
    }
    // SAFETY: as for any reader of a mapped file, nothing may change it meanwhile.
    let bytes = unsafe { memmap2::Mmap::map(&file) }?;
    let model = SafeTensors::deserialize(&bytes)
        .map_err(|error| format!("damaged, or not a safetensors file ({error})"))?;
    let mut tensors = model.tensors();
    tensors.sort_by(|a, b| a.0.cmp(&b.0));

    let (mut report, mut skipped) =
        (Report::default(), std::collections::BTreeMap::<_, Vec<_>>::new());
    for (i, (name, tensor)) in tensors.iter().enumerate() {
        let name = name.escape_debug();
        show_progress(&format!("{}/{} {name}", i + 1, tensors.len()));
        let reason = match float_dtype(tensor.dtype()) {
            Some(dtype) => report
                .add(dtype, tensor.shape(), tensor.data())
                .map_err(|error| format!("{name}: {error}"))?,
            None => Some(format!("dtype {}", tensor.dtype())),
        };
        reason.into_iter().for_each(|reason| skipped.entry(reason).or_default().push(name.clone()));
    }
    show_progress("");
    for (reason, names) in skipped {
        match names.len() - 1 {
            0 => println!("Skipped {}: {reason}.", names[0]),
            more => println!("Skipped {} and {more} more: {reason}.", names[0]),
        }
    }
    if report.tensors == 0 {
        return Err("no float tensor to quantize".into());
    }
    Ok(report)
}

/// Bell-shaped weights, whose spread differs from channel to channel as in a trained model.
fn generated() -> Result<Report, Error> {
    println!("No file was given, so these are generated weights.");
    let mut state = 0_u32;
    let mut uniform = || {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        state as f32 / u32::MAX as f32
    };
    let mut report = Report::default();
    for shape @ [rows, columns] in [[768, 768], [3072, 768], [768, 3072]] {
        let mut bytes = Vec::new();
        for _ in 0..rows {
            let spread = 0.02 * (3.0 * uniform()).exp2();
            let row =
                (0..columns).map(|_| spread * (uniform() - uniform() + uniform() - uniform()));
            bytes.extend(row.flat_map(f32::to_ne_bytes));
        }
        report.add(Dtype::F32, &shape, &bytes)?;
    }
    Ok(report)
}

fn run() -> Result<(), Box<dyn std::error::Error>> {
    let backend = Backend::selected()?;
    let report = match &std::env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [] => generated()?,
        [path] if !path.to_string_lossy().starts_with('-') => {
            from_file(path.as_ref()).map_err(|error| format!("{}: {error}", path.display()))?
        }
        _ => return Err("usage: quantize_model [MODEL.safetensors]".into()),
    };
    report.print(backend);
    Ok(())
}

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    show_progress("");
    eprintln!("quantize_model: {error}");
    ExitCode::FAILURE
}
