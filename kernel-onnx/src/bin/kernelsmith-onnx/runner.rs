// The start of each program that `bench` and `test` build. The models follow it.
//
// Usage: runner run|time|profile NUMBER THREADS [BACKEND]
// It reads the files `weights` and `inputs`, and writes `outputs`. A tensor there is a line with its dtype and
// its lengths, and then its bytes.

#![allow(warnings)]

use kernelsmith::model::{Destination, Session, Weights};
use kernelsmith::{Dtype, Tensor, TensorMut, View, ViewMut, Workers};
use std::time::{Duration, Instant};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// How long a model is timed for, and in how many runs at least.
const TIMED: Duration = Duration::from_millis(500);
const LEAST_RUNS: usize = 3;

#[derive(Default)]
struct Output {
    heading: String,
    bytes: Vec<u8>,
}

impl Destination for Output {
    fn resize(&mut self, dtype: Dtype, shape: &[usize]) -> std::result::Result<TensorMut<'_>, kernelsmith::Error> {
        if self.heading.is_empty() {
            self.heading = shape.iter().fold(dtype.to_string(), |heading, len| format!("{heading} {len}")) + "\n";
        }
        // The typed `run` of a generated model returns new arrays, so their allocation is timed here too.
        self.bytes = vec![0; dtype.bytes_for(shape.iter().product())];
        Ok(TensorMut::new(ViewMut::from_dtype(dtype, &mut self.bytes, shape)?))
    }
}

fn median(samples: &mut [Duration]) -> u128 {
    samples.sort();
    samples[samples.len() / 2].as_nanos()
}

fn run() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (mode, definition) = (arguments[0].as_str(), MODELS[arguments[1].parse::<usize>()?]);
    let (weights, pool) = (Weights::from_bytes(definition, &std::fs::read("weights")?)?, Workers::new(arguments[2].parse()?)?);
    let mut session = Session::new(&weights);
    if arguments[2] != "1" {
        session = session.in_pool(&pool);
    }
    if let Some(backend) = arguments.get(3) {
        session = session.on_backend(backend.parse()?);
    }

    let (file, mut owned) = (std::fs::read("inputs")?, Vec::new());
    let mut rest = &file[..];
    while let Some(end) = rest.iter().position(|&byte| byte == b'\n') {
        let mut words = std::str::from_utf8(&rest[..end])?.split(' ');
        let dtype: Dtype = words.next().unwrap_or_default().parse()?;
        let shape = words.map(str::parse).collect::<std::result::Result<Vec<usize>, _>>()?;
        let (bytes, after) = rest[end + 1..].split_at(dtype.bytes_for(shape.iter().product()));
        owned.push((dtype, bytes.to_vec(), shape));
        rest = after;
    }
    let mut inputs = Vec::new();
    for (dtype, bytes, shape) in &owned {
        inputs.push(Tensor::new(View::from_dtype(*dtype, bytes, shape)?));
    }
    let mut outputs: Vec<Output> = definition.outputs().iter().map(|_| Output::default()).collect();
    let mut destinations: Vec<&mut dyn Destination> = outputs.iter_mut().map(|output| output as _).collect();

    let mut calls = Vec::new();
    session.run_observed(&inputs, &mut destinations, &mut |node| {
        calls.push((format!("{}\t{}", node.kernel_name(), node.name().escape_debug()), Vec::new()));
    })?;
    let (start, mut samples) = (Instant::now(), Vec::new());
    while mode != "run" && (samples.len() < LEAST_RUNS || start.elapsed() < TIMED) {
        let began = Instant::now();
        if mode == "time" {
            session.run(&inputs, &mut destinations)?;
        } else {
            let (mut last, mut calls) = (began, calls.iter_mut());
            session.run_observed(&inputs, &mut destinations, &mut |_| {
                let before = std::mem::replace(&mut last, Instant::now());
                calls.next().into_iter().for_each(|(_, samples)| samples.push(last - before));
            })?;
        }
        samples.push(began.elapsed());
    }
    if mode != "run" {
        println!("{}", median(&mut samples));
    }
    for (names, samples) in calls.iter_mut().filter(|_| mode == "profile") {
        println!("{}\t{names}", median(samples));
    }
    let parts = outputs.iter().flat_map(|output| [output.heading.as_bytes(), &output.bytes]);
    Ok(std::fs::write("outputs", parts.collect::<Vec<_>>().concat())?)
}

fn main() {
    if let Err(error) = run() {
        eprintln!("{error}");
        std::process::exit(1);
    }
}
