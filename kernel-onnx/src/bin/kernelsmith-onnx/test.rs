//! `test`: runs models on the data in their folders, and compares the outputs with those there.

use crate::build::{Cache, Runner, Workspace};
use crate::{Options, Result};
use kernelsmith_onnx::__private::{Dtype, Tensor};
use prost::Message;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

/// A folder with fewer bytes than this is built without optimization, which takes a fraction of the time.
const OPTIMIZED_FROM: u64 = 1 << 19;
/// How far an element may be from the expected one, as ONNX's own tests allow: this share of its size...
const RELATIVE_TOLERANCE: f64 = 1e-3;
/// ...this share of the output's root mean square, since the error of a sum does not shrink with its value...
const SHARED_TOLERANCE: f64 = 1e-3;
/// ...and this much.
const ABSOLUTE_TOLERANCE: f64 = 1e-6;

/// The files `PREFIX0SUFFIX`, `PREFIX1SUFFIX` and so on of a folder, as far as they exist.
fn numbered(folder: &Path, prefix: &str, suffix: &str) -> Vec<PathBuf> {
    (0..)
        .map(|number| folder.join(format!("{prefix}{number}{suffix}")))
        .take_while(|path| path.exists())
        .collect()
}

pub fn data_sets(folder: &Path) -> Result<Vec<PathBuf>> {
    Some(numbered(folder, "test_data_set_", ""))
        .filter(|all| !all.is_empty())
        .ok_or_else(|| format!("{} has no test_data_set_0", folder.display()).into())
}

pub fn tensors(data_set: &Path, prefix: &str) -> Result<Vec<Tensor>> {
    numbered(data_set, prefix, ".pb").iter().map(|path| Ok(Tensor::read(path)?)).collect()
}

fn bytes_in(path: &Path) -> u64 {
    match std::fs::read_dir(path) {
        Ok(entries) => entries
            .flatten()
            .filter(|entry| !entry.path().is_symlink() || entry.path().is_file())
            .map(|entry| bytes_in(&entry.path()))
            .sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}

fn name_of(folder: &Path) -> Result<OsString> {
    Ok(std::path::absolute(folder)?.file_name().unwrap_or_default().to_owned())
}

/// Refuses to save outputs over the expected ones, or over those of another model.
fn check_saving(root: &Path, folders: &[PathBuf]) -> Result<()> {
    let tested: BTreeSet<_> = folders.iter().flat_map(|folder| folder.canonicalize()).collect();
    let mut targets = BTreeSet::new();
    for folder in folders {
        let target = root.join(name_of(folder)?);
        if target.canonicalize().is_ok_and(|target| tested.contains(&target)) {
            return Err(format!(
                "--save would write over the expected outputs in {}",
                target.display()
            )
            .into());
        }
        if !targets.insert(target.clone()) {
            return Err(format!(
                "--save would write the outputs of two models to {}",
                target.display()
            )
            .into());
        }
    }
    Ok(())
}

/// Whether all passed.
pub fn test(options: &Options, out: &mut dyn Write) -> Result<bool> {
    let folders = &options.paths;
    options.save.iter().try_for_each(|root| check_saving(root, folders))?;
    let cache = Cache::open()?;
    let models: Vec<_> = folders
        .iter()
        .map(|folder| options.fixed_import(&folder.join("model.onnx")).compile())
        .collect();
    let mut runners: Vec<_> = folders.iter().map(|_| Err(String::new())).collect();
    let is_large = Vec::from_iter(folders.iter().map(|folder| bytes_in(folder) >= OPTIMIZED_FROM));
    for is_optimized in [false, true] {
        let is_wanted = |&place: &usize| is_large[place] == is_optimized;
        let (places, wanted): (Vec<_>, Vec<_>) = (0..folders.len())
            .filter(is_wanted)
            .filter_map(|place| Some((place, models[place].as_ref().ok()?)))
            .unzip();
        places
            .into_iter()
            .zip(cache.build(&wanted, is_optimized)?)
            .for_each(|(place, runner)| runners[place] = runner);
    }

    let (workspace, mut all_passed) = (cache.workspace()?, true);
    for ((folder, model), runner) in folders.iter().zip(&models).zip(runners) {
        let name = name_of(folder)?;
        let saved = options.save.as_ref().map(|root| root.join(&name));
        let verdict = match model {
            Err(error) if !folder.join("model.onnx").is_file() => format!("failed: {error}"),
            Err(error) => format!(
                "unsupported: {}",
                error.to_string().split_whitespace().collect::<Vec<_>>().join(" ")
            ),
            Ok(_) => match runner
                .map_err(Into::into)
                .and_then(|runner| test_one(&workspace, &runner, folder, saved, options))
            {
                Ok(()) => "passed".into(),
                Err(error) => format!("failed: {error}"),
            },
        };
        all_passed &= verdict == "passed";
        // A reader that has left does not make a failure a success.
        if let Err(error) = writeln!(out, "{}: {verdict}", name.display())
            && error.kind() != ErrorKind::BrokenPipe
        {
            return Err(error.into());
        }
    }
    Ok(all_passed)
}

/// Runs every data set, and gives the first difference.
fn test_one(
    workspace: &Workspace,
    runner: &Runner,
    folder: &Path,
    saved: Option<PathBuf>,
    options: &Options,
) -> Result<()> {
    let run = |data_set: &PathBuf| -> Result<()> {
        let (_, outputs) = workspace.run(runner, "run", &tensors(data_set, "input_")?, options)?;
        if let Some(folder) =
            saved.as_ref().zip(data_set.file_name()).map(|(saved, name)| saved.join(name))
        {
            std::fs::create_dir_all(&folder)?;
            for (number, output) in outputs.iter().enumerate() {
                std::fs::write(
                    folder.join(format!("output_{number}.pb")),
                    output.to_proto().encode_to_vec(),
                )?;
            }
        }
        let expected = tensors(data_set, "output_")?;
        if expected.len() != outputs.len() {
            return Err(format!(
                "the model has {} outputs, but there are files for {}",
                outputs.len(),
                expected.len()
            )
            .into());
        }
        let mut pairs = outputs.iter().zip(&expected).enumerate();
        Ok(pairs.try_for_each(|(number, (got, expected))| {
            compare(got, expected).map_err(|difference| format!("output {number} {difference}"))
        })?)
    };
    let blamed = |data_set: &PathBuf| {
        run(data_set).map_err(|error| {
            format!("{}: {error}", data_set.file_name().unwrap_or_default().display())
        })
    };
    let results: Vec<_> = data_sets(folder)?.iter().map(blamed).collect();
    Ok(results.into_iter().collect::<std::result::Result<(), _>>()?)
}

fn compare(got: &Tensor, expected: &Tensor) -> std::result::Result<(), String> {
    if (got.dtype, &got.shape) != (expected.dtype, &expected.shape) {
        return Err(format!(
            "is {}{:?}, not {}{:?}",
            got.dtype, got.shape, expected.dtype, expected.shape
        ));
    }
    let numbers = got.numbers().zip(expected.numbers());
    let Some((numbers, wanted)) = numbers.filter(|_| got.bytes != expected.bytes) else {
        return if got.bytes == expected.bytes {
            Ok(())
        } else {
            Err("has other bits than expected".into())
        };
    };
    let squares: f64 = wanted.iter().filter(|own| own.is_finite()).map(|own| own * own).sum();
    let slack = ABSOLUTE_TOLERANCE + SHARED_TOLERANCE * (squares / wanted.len() as f64).sqrt();
    // Two roundings of `f16` and of `bf16`.
    let share = match got.dtype {
        Dtype::F16 => 2.0 / 1024.0,
        Dtype::Bf16 => 2.0 / 128.0,
        _ => RELATIVE_TOLERANCE,
    };
    let agrees = |a: f64, b: f64| {
        a == b
            || a.is_nan() && b.is_nan()
            || got.dtype.is_float() && b.is_finite() && (a - b).abs() <= share * b.abs() + slack
    };
    let mut wrong = numbers.iter().zip(&wanted).enumerate().filter(|(_, (a, b))| !agrees(**a, **b));
    match wrong.next() {
        Some((place, (a, b))) => Err(format!(
            "differs in {} of {} elements: element {place} is {a}, not {b}",
            wrong.count() + 1,
            wanted.len()
        )),
        // Integers beyond 2^53 can differ though their numbers do not.
        None if got.dtype == Dtype::I64 => Err("has other bits than expected".into()),
        None => Ok(()),
    }
}
