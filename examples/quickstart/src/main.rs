//! Shows a spec, its variants, their check, and their speed beside two loops that are written by hand.

mod by_hand;

use kernelsmith::{Backend, affine, kernel, on_backend, verify};
use std::error::Error;
use std::hint::black_box;
use std::io::{ErrorKind, Write};
use std::process::ExitCode;
use std::time::Instant;

kernel! {
    fn swiglu(gate: T, up: T) -> affine<i8 | u8> where T: f32 | f16 | bf16 {
        gate / (1.0 + exp(-gate)) * up
    }
}

/// Four tokens of a model with a hidden size of 8,192. The operands fit the second-level cache, so the
/// arithmetic is timed and not the memory.
const ELEMENTS: usize = 4 * 8192;
/// It takes the results, which lie within about 12 of 0, to most of the codes of an `i8`.
const SCALE: f32 = 0.1;
/// The best of so many runs counts, since other programs can only slow one down.
const RUNS: usize = 200;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

struct Timing {
    /// Billions of elements a second.
    speed: f64,
    codes: Vec<i8>,
}

fn time(mut compute: impl FnMut(&mut [i8]) -> Result<()>) -> Result<Timing> {
    let (mut codes, mut best) = (vec![0; ELEMENTS], f64::INFINITY);
    for _ in 0..RUNS {
        let start = Instant::now();
        compute(black_box(&mut codes))?;
        best = best.min(start.elapsed().as_secs_f64());
    }
    Ok(Timing { speed: ELEMENTS as f64 / best / 1e9, codes })
}

fn show_speed(out: &mut impl Write) -> Result<()> {
    let wave = |step: f32| Vec::from_iter((0..ELEMENTS).map(|i| 3.5 * (i as f32 * step).sin()));
    let (gate, up) = (wave(0.37), wave(1.13));
    let time_loop = |compute: by_hand::Loop| {
        time(|codes| {
            compute(&gate, &up, SCALE, codes);
            Ok(())
        })
    };
    let (tuned, instructions) = by_hand::tuned();
    let mut rows = vec![
        ("a plain loop".to_string(), time_loop(by_hand::plain)?),
        (format!("a tuned loop, on {instructions}"), time_loop(tuned)?),
    ];
    let tuned_speed = rows[1].1.speed;
    for backend in Backend::available() {
        let call = |codes: &mut [i8]| {
            Ok(swiglu(&gate, &up, on_backend(backend, affine(codes, SCALE, 0)))?)
        };
        rows.push((format!("the kernel, on {backend}"), time(call)?));
    }

    writeln!(out, "\nThe speed of its first variant, for {ELEMENTS} elements on one thread:\n")?;
    writeln!(out, "{:28}G elements/s   Over the tuned loop   Codes that differ", "")?;
    let exact = &rows[rows.len() - 1].1.codes;
    for (name, Timing { speed, codes }) in &rows {
        let differences = codes.iter().zip(exact).filter(|(a, b)| a != b).count();
        writeln!(out, "  {name:26}{speed:12.2}{:22.2}{differences:20}", speed / tuned_speed)?;
    }
    writeln!(out, "\n{}", by_hand::DESCRIPTION)?;
    writeln!(
        out,
        "\nA call takes the fastest backend. `scalar` is for CPUs that have no other, so on x86-64"
    )?;
    writeln!(out, "it computes each fused multiply-add in software.")?;
    Ok(())
}

fn run(out: &mut impl Write) -> Result<()> {
    if std::env::args_os().len() > 1 {
        return Err("it takes no arguments. To quantize a model, run `cargo run --release --example quantize_model -- FILE`".into());
    }
    writeln!(out, "This spec gates two tensors and quantizes the result, in one pass:\n")?;
    writeln!(out, "  {}\n      gate / (1.0 + exp(-gate)) * up\n", SWIGLU.signature())?;
    writeln!(out, "The compiler has made a variant for each combination of types:\n")?;
    for variant in SWIGLU.variants() {
        writeln!(out, "  {variant}")?;
    }
    writeln!(out, "\n`verify` compares each with an interpreter of the spec, bit for bit:\n")?;
    writeln!(out, "  {}", verify(SWIGLU)?)?;
    show_speed(out)
}

fn main() -> ExitCode {
    let Err(error) = run(&mut std::io::stdout()) else { return ExitCode::SUCCESS };
    // The reader has left early, as `head` does.
    if error
        .downcast_ref()
        .is_some_and(|error: &std::io::Error| error.kind() == ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    eprintln!("quickstart: {error}");
    ExitCode::FAILURE
}

/// A loop that computed something else would make the comparison worthless.
#[test]
fn the_loops_are_within_a_code_of_the_kernel() -> Result<()> {
    let gate = Vec::from_iter((-2000..2000).map(|i| (i as f32 / 400.0).powi(3)));
    let (up, mut exact) =
        (Vec::from_iter(gate.iter().map(|gate| 5.0 * gate.cos())), vec![0_i8; 4000]);
    swiglu(&gate, &up, affine(&mut exact, SCALE, 0))?;
    for compute in [by_hand::plain, by_hand::tuned().0] {
        let mut codes = vec![0; 4000];
        compute(&gate, &up, SCALE, &mut codes);
        assert!(codes.iter().zip(&exact).all(|(code, exact)| code.abs_diff(*exact) <= 1));
    }
    Ok(())
}
