//! Builds models into programs that run them, in a cached package of its own, and calls those.

use crate::{Options, Result};
use kernelsmith_common::checksum;
use kernelsmith_onnx::__private::{Bundle, Dtype, Tensor, json_string};
use kernelsmith_onnx::Compiled;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// The specs and the models of one program. Smaller ones build side by side, and larger ones share more specs.
const SPECS_IN_A_PROGRAM: usize = 80;
const MODELS_IN_A_PROGRAM: usize = 200;

/// A model in a program that has been built.
pub struct Runner {
    program: PathBuf,
    number: usize,
    weights: Vec<u8>,
}

pub struct Cache {
    package: PathBuf,
}

impl Cache {
    /// Finds or makes the package whose programs are built against this program's own version of the library.
    pub fn open() -> Result<Self> {
        let default = || env::home_dir().map(|home| home.join(".cache").join("kernelsmith-onnx"));
        let root = env::var_os("KERNELSMITH_ONNX_CACHE").map(PathBuf::from).or_else(default);
        let root = std::path::absolute(
            root.ok_or("there is no home folder, so set KERNELSMITH_ONNX_CACHE")?,
        )?;

        let checkout = checkout()?;
        let manifest = format!(
            "[package]\nname = \"runners\"\nedition = \"2024\"\n\n[workspace]\n\n\
             [profile.dev]\ndebug = false\nincremental = false\n\n{}",
            dependencies(checkout.as_deref())
        );
        let package = root.join(format!("{:016x}", checksum(manifest.as_bytes())));
        let blame = |error| format!("the cache {} cannot be written: {error}", package.display());
        fs::create_dir_all(package.join("src/bin")).map_err(blame)?;
        write_if_new(&package.join("Cargo.toml"), manifest.as_bytes())?;
        if let Some(Ok(lock)) = checkout.map(|checkout| fs::read(checkout.join("Cargo.lock"))) {
            write_if_new(&package.join("Cargo.lock"), &lock)?;
        }
        Ok(Self { package })
    }

    /// A runner for each model, or why it could not be built.
    pub fn build(
        &self,
        models: &[&Compiled],
        is_optimized: bool,
    ) -> Result<Vec<std::result::Result<Runner, String>>> {
        let mut runners: Vec<_> = models.iter().map(|_| Err(String::new())).collect();
        let mut shards = shards(models);
        // A program that does not build is halved, until the model that spoils it is alone.
        while !shards.is_empty() {
            let mut programs = Vec::new();
            for shard in &shards {
                let bundle = Bundle::of(&Vec::from_iter(shard.iter().map(|&place| models[place])));
                let source = format!("{}\n{}", include_str!("runner.rs"), bundle.source);
                let name = format!("runner_{:016x}", checksum(source.as_bytes()));
                write_if_new(&self.package.join(format!("src/bin/{name}.rs")), source.as_bytes())?;
                programs.push((name, bundle.weights));
            }
            let errors =
                self.cargo_build(programs.iter().map(|(name, _)| name.as_str()), is_optimized)?;
            for (shard, (name, weights)) in std::mem::take(&mut shards).into_iter().zip(programs) {
                let error =
                    errors.lines().find(|line| line.contains(&name) && line.contains("error"));
                let folder = self.package.join("target").join(if is_optimized {
                    "release"
                } else {
                    "debug"
                });
                let program = folder.join(&name).with_extension(env::consts::EXE_EXTENSION);
                match (error, &shard[..]) {
                    (None, _) => {
                        for (number, (&place, weights)) in shard.iter().zip(weights).enumerate() {
                            runners[place] =
                                Ok(Runner { program: program.clone(), number, weights });
                        }
                    }
                    (Some(error), &[place]) => {
                        runners[place] = Err(format!("its source does not compile: {error}"))
                    }
                    (Some(_), _) => {
                        shards.extend(shard.chunks(shard.len().div_ceil(2)).map(Vec::from))
                    }
                }
            }
        }
        Ok(runners)
    }

    /// Builds some programs, and returns what Cargo said of those that failed.
    fn cargo_build<'a>(
        &self,
        programs: impl Iterator<Item = &'a str>,
        is_optimized: bool,
    ) -> Result<String> {
        let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
        command.current_dir(&self.package).args([
            "build",
            "--quiet",
            "--keep-going",
            "--color=never",
            "--message-format=short",
        ]);
        command
            .args(["--target-dir", "target"])
            .args(is_optimized.then_some("--release"))
            .args(programs.flat_map(|name| ["--bin", name]));
        let output = command
            .env_remove("CARGO_BUILD_TARGET")
            .output()
            .map_err(|error| format!("Cargo cannot be run: {error}"))?;
        let errors = String::from_utf8_lossy(&output.stderr);
        match output.status.success() {
            true => Ok(String::new()),
            false if errors.contains("(bin \"runner_") => Ok(errors.into()),
            false => Err(format!("the library does not build. If it was not found, set KERNELSMITH_ONNX_LIBRARY to a checkout.\n{errors}").into()),
        }
    }

    /// A folder for the files that this process and its runners exchange. It is removed when it is dropped.
    pub fn workspace(&self) -> Result<Workspace> {
        let folder = self.package.join(format!("run-{}", std::process::id()));
        fs::create_dir_all(&folder)?;
        Ok(Workspace(folder))
    }
}

/// The folder that held this program's package when it was built.
fn origin() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("")
}

/// The checkout that the user names, or the one that this program was built in. That may be Cargo's copy of a repository.
fn checkout() -> Result<Option<PathBuf>> {
    let is_checkout = |folder: &PathBuf| folder.join("kernel-runtime/Cargo.toml").is_file();
    let Some(named) = env::var_os("KERNELSMITH_ONNX_LIBRARY") else {
        return Ok(Some(origin()).filter(is_checkout));
    };
    let named = std::path::absolute(named)?;
    if !is_checkout(&named) {
        return Err(format!(
            "KERNELSMITH_ONNX_LIBRARY is {}, which is no checkout of kernelsmith",
            named.display()
        )
        .into());
    }
    Ok(Some(named))
}

/// The part of a manifest that depends on the library.
///
/// Without a checkout it asks for the packages of this version. Those that were unpacked beside this program's
/// take the place of the registry's.
fn dependencies(checkout: Option<&Path>) -> String {
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    let path = |folder: &Path| format!("path = {}", json_string(&folder.to_string_lossy()));
    let source = checkout.map_or(format!("version = \"={VERSION}\""), path);
    let unpacked = ["", "-common", "-compiler", "-macros", "-runtime"].map(|part| {
        let folder = origin().join(format!("kernelsmith{part}-{VERSION}"));
        let is_wanted = checkout.is_none() && folder.is_dir();
        if is_wanted {
            format!("kernelsmith{part} = {{ {} }}\n", path(&folder))
        } else {
            String::new()
        }
    });
    format!(
        "[dependencies]\nkernelsmith = {{ {source}, default-features = false, features = [\"std\"] }}\n\n\
         [patch.crates-io]\n{}",
        unpacked.concat()
    )
}

/// Cargo would build a file again if it were only touched. The rename lets no other process see half of it.
fn write_if_new(path: &Path, bytes: &[u8]) -> Result<()> {
    if !path.exists() {
        let partial = path.with_extension(format!("{}", std::process::id()));
        fs::write(&partial, bytes).and_then(|()| fs::rename(&partial, path))?;
    }
    Ok(())
}

/// Cuts the models into runs. Neighbours are often tests of one op, and so share specs.
fn shards(models: &[&Compiled]) -> Vec<Vec<usize>> {
    let (mut shards, mut keys) = (Vec::<Vec<usize>>::new(), BTreeSet::new());
    for (place, model) in models.iter().enumerate() {
        keys.extend(Bundle::spec_keys(model));
        match shards
            .last_mut()
            .filter(|last| keys.len() <= SPECS_IN_A_PROGRAM && last.len() < MODELS_IN_A_PROGRAM)
        {
            Some(last) => last.push(place),
            None => {
                keys = Bundle::spec_keys(model).collect();
                shards.push(vec![place]);
            }
        }
    }
    shards
}

pub struct Workspace(PathBuf);

impl Drop for Workspace {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.0);
    }
}

impl Workspace {
    /// Runs a model on some inputs. It gives what the runner printed, and the outputs.
    pub fn run(
        &self,
        runner: &Runner,
        mode: &str,
        inputs: &[Tensor],
        options: &Options,
    ) -> Result<(String, Vec<Tensor>)> {
        let mut file = Vec::new();
        for tensor in inputs {
            let shape: String = tensor.shape.iter().map(|len| format!(" {len}")).collect();
            file.extend_from_slice(format!("{}{shape}\n", tensor.dtype).as_bytes());
            file.extend_from_slice(&tensor.bytes);
        }
        fs::write(self.0.join("inputs"), file)?;
        fs::write(self.0.join("weights"), &runner.weights)?;
        let mut command = Command::new(&runner.program);
        command.current_dir(&self.0).args([
            mode,
            &runner.number.to_string(),
            &options.threads.map_or(1, usize::from).to_string(),
        ]);
        let output = command.args(&options.backend).output().map_err(|error| {
            format!(
                "{} cannot be run, as when Cargo's `build.target` is set: {error}",
                runner.program.display()
            )
        })?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr).trim().replace('\n', " ");
            return Err(if output.status.code() == Some(1) {
                said
            } else {
                format!("it crashed ({}) {said}", output.status)
            }
            .into());
        }

        let (file, mut outputs) = (fs::read(self.0.join("outputs"))?, Vec::new());
        let mut rest = &file[..];
        while let Some(end) = rest.iter().position(|&byte| byte == b'\n') {
            let mut words = str::from_utf8(&rest[..end])?.split(' ');
            let dtype = words.next().and_then(Dtype::named).ok_or("an output has no dtype")?;
            let shape = words.map(str::parse).collect::<std::result::Result<Vec<usize>, _>>()?;
            let (bytes, after) = rest[end + 1..]
                .split_at_checked(dtype.bytes_for(shape.iter().product()))
                .ok_or("an output is cut off")?;
            outputs.push(Tensor { dtype, shape, bytes: bytes.to_vec().into() });
            rest = after;
        }
        Ok((String::from_utf8(output.stdout)?, outputs))
    }
}
