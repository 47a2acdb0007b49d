//! What both programs share: where kernels run, and how results are written.

use anyhow::{Context, Result, ensure};
use kernelsmith::{Backend, Directed, Output, Workers, in_pool, on_backend};
use std::fs::File;
use std::io::{BufWriter, ErrorKind, Write};
use std::num::NonZeroUsize;
use std::path::Path;
use std::time::Instant;

/// The flags that say where kernels run. They change the speed, and never the result.
#[derive(clap::Args)]
pub struct Placement {
    /// How many threads compute.
    #[arg(long, default_value = "1")]
    threads: NonZeroUsize,
    /// scalar, avx2, avx512, neon or simd128. By default, the fastest that this CPU has.
    #[arg(long)]
    backend: Option<Backend>,
}

/// A backend and its threads.
pub struct Device {
    pub backend: Backend,
    workers: Workers,
}

impl Device {
    pub fn new(placement: &Placement) -> Result<Self> {
        let backend = placement.backend.map_or_else(Backend::selected, Ok)?;
        ensure!(backend.is_available(), "this CPU cannot run the backend `{backend}`");
        let workers = Workers::new(placement.threads.get()).context("cannot start the threads")?;
        Ok(Self { backend, workers })
    }

    /// Makes the call that writes `output` run here.
    pub fn to<Y: Output>(&self, output: Y) -> Directed<'_, Directed<'static, Y>> {
        in_pool(&self.workers, on_backend(self.backend, output))
    }
}

/// Writes little-endian `f32`.
pub fn write_numbers(path: &Path, numbers: &[f32]) -> Result<()> {
    let write = || {
        let mut file = BufWriter::new(File::create(path)?);
        numbers.iter().try_for_each(|number| file.write_all(&number.to_le_bytes()))?;
        file.flush()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Writes to standard output at once.
///
/// If the reader has left, as `head` does when it has enough, nothing more is wanted: the program ends with status 0.
pub fn print(text: &str) -> Result<()> {
    let mut output = std::io::stdout().lock();
    match output.write_all(text.as_bytes()).and_then(|()| output.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => std::process::exit(0),
        result => result.context("cannot write to standard output"),
    }
}

/// How many times a second `work` runs, in the best of some rounds.
pub fn best_rate(rounds: usize, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    (0..rounds).try_fold(0.0, |best: f64, _| {
        let start = Instant::now();
        work()?;
        Ok(best.max(start.elapsed().as_secs_f64().recip()))
    })
}
