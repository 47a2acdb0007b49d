//! Runs or times cases through the dynamic call: a JSON line in, a JSON line out.
//!
//! `tests/cases/README.md` gives the format.
//!
//! ```sh
//! cargo run --release --features all-ops --example replay -- --backend scalar < tests/cases/faults.jsonl
//! ```

#[path = "support/cases.rs"]
mod cases;

use cases::Task;
use kernelsmith::{Backend, ops};
use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let result = match &arguments[..] {
        [flag] if flag == "--list-backends" => list_backends(),
        [flag, backend] if flag == "--backend" => replay(backend.parse(), Task::Run),
        [flag] if flag == "--time" => replay(Backend::selected(), Task::Time),
        _ => Err("usage: replay --list-backends | --backend NAME < CASES | --time < LAYERS".into()),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("replay: {error}");
    ExitCode::FAILURE
}

fn list_backends() -> Result<(), Box<dyn Error>> {
    Ok(Backend::available().try_for_each(|backend| writeln!(io::stdout(), "{backend}"))?)
}

fn replay(backend: Result<Backend, kernelsmith::Error>, task: Task) -> Result<(), Box<dyn Error>> {
    let (backend, registry) = (backend?, ops::registry());
    if !backend.is_available() {
        return Err(format!("this CPU cannot run {backend}").into());
    }
    let answer = |line: &str| cases::answer(&registry, backend, task, &serde_json::from_str(line)?);
    for (number, line) in (1..).zip(io::stdin().lines()) {
        let line = line?;
        if !line.trim().is_empty() {
            let answer = answer(&line).map_err(|error| format!("line {number}: {error}"))?;
            writeln!(io::stdout(), "{answer}")?;
        }
    }
    Ok(())
}
