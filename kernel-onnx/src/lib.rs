//! Compiles an ONNX file into Rust source: one `kernel!` of fused specs, and a typed model that calls them.
//!
//! ```no_run
//! // In build.rs, with this crate among the build dependencies and `kernelsmith` among the others.
//! kernelsmith_onnx::Import::new("minilm.onnx").generate("minilm")?;
//! # Ok::<(), kernelsmith_onnx::Error>(())
//! ```
//!
//! The program then includes the source, and nothing of ONNX is left at run time. The page on ONNX models in
//! [kernelsmith's manual](https://docs.rs/kernelsmith) says how to call it, and what is supported.

#![forbid(unsafe_code)]

#[macro_use]
mod error;

// The stages of an import, in order.
mod emit;
mod file;
mod fuse;
mod lower;
mod place;
mod rewrite;

mod custom;
mod dtype;
mod ir;
mod names;
mod ops;
mod report;

pub use error::Error;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

/// An ONNX file, and how to compile it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Import {
    path: PathBuf,
    overrides: lower::Overrides,
    embeds_weights: bool,
}

impl Import {
    /// The model in this file, with its weights embedded in the program.
    pub fn new(path: impl AsRef<Path>) -> Self {
        Self {
            path: path.as_ref().into(),
            overrides: lower::Overrides::default(),
            embeds_weights: true,
        }
    }

    /// Fixes a length of the inputs, such as `batch_size`. More of the model may then be fused. A length that the
    /// file leaves unnamed is called after its input and its axis, as in `x_0`.
    pub fn fix_length(mut self, name: &str, length: usize) -> Self {
        self.overrides.lengths.insert(name.into(), length);
        self
    }

    /// Gives an input a shape in the place of the file's. Each length is a number or a name, as in
    /// `["batch", "3", "224", "224"]`.
    pub fn input_shape(mut self, input: &str, shape: &[&str]) -> Self {
        self.overrides
            .shapes
            .insert(input.into(), shape.iter().map(|&length| length.into()).collect());
        self
    }

    /// Computes the op of this name by a spec of yours. Outside ONNX's own domain the name is `domain.Name`.
    ///
    /// `spec` is the items of a `kernel!` with one kernel, each of whose operands has one plain dtype. It takes the
    /// node's inputs in order, and each of its `f32` and `i32` attributes is the node's of that name.
    ///
    /// ```
    /// let import = kernelsmith_onnx::Import::new("voice.onnx").custom_op(
    ///     "com.example.Snake",
    ///     "fn snake(x: f32; alpha: f32) -> f32 { x + sin(alpha * x) * sin(alpha * x) / alpha }",
    /// );
    /// ```
    pub fn custom_op(mut self, name: &str, spec: &str) -> Self {
        self.overrides.ops.insert(name.into(), spec.into());
        self
    }

    /// Leaves the weights out of the program, which then gives the bytes of their file to `Model::from_bytes`.
    pub fn separate_weights(self) -> Self {
        Self { embeds_weights: false, ..self }
    }

    /// For a build script: writes `NAME.rs` and `NAME.safetensors` to `OUT_DIR`, and has Cargo run the script again
    /// when the model changes.
    ///
    /// # Errors
    /// As [`compile`](Self::compile) and [`Compiled::write`], or if this is no build script.
    pub fn generate(&self, name: &str) -> Result<(), Error> {
        let folder = std::env::var_os("OUT_DIR").ok_or_else(|| {
            error!("OUT_DIR is not set; outside a build script, call `compile` and then `write`")
        })?;
        let compiled = self.compile()?;
        // Cargo reads a line as a command, so a name with a line break is not passed on.
        for path in compiled
            .files
            .iter()
            .filter_map(|path| path.to_str())
            .filter(|path| !path.contains(['\n', '\r']))
        {
            println!("cargo::rerun-if-changed={path}");
        }
        compiled.write(folder, name)
    }

    /// Reads the file, and fuses its graph into kernels.
    ///
    /// # Errors
    /// If the file is no whole ONNX model, or has anything that is not supported. One error lists all of that.
    pub fn compile(&self) -> Result<Compiled, Error> {
        let compile = || {
            let mut external = file::ExternalData::beside(&self.path);
            let mut graph =
                lower::lower(&file::read_model(&self.path)?, &mut external, &self.overrides)?;
            rewrite::rewrite(&mut graph)?;
            let placement = place::place(&mut graph)?;
            let kernels = fuse::fuse(&graph, &placement)?;
            let files = [&self.path].into_iter().chain(external.paths()).cloned().collect();
            Ok(Compiled { graph, placement, kernels, files, embeds_weights: self.embeds_weights })
        };
        compile().map_err(|error: Error| error.within(self.path.display()))
    }
}

/// A model that has been fused into kernels. It prints as its inputs, its outputs and its specs.
pub struct Compiled {
    graph: ir::Graph,
    placement: place::Placement,
    kernels: BTreeMap<ir::Id, fuse::Kernel>,
    /// The model's file, and those of its external data.
    files: Vec<PathBuf>,
    embeds_weights: bool,
}

impl Compiled {
    /// Writes `NAME.rs` and `NAME.safetensors` to a folder, which is made if it is missing. One model always gives
    /// the same bytes.
    ///
    /// # Errors
    /// If the name has anything but ASCII letters, digits, `_` and `-`, or a file cannot be written. It replaces only
    /// files that an import wrote, so a model's original `model.safetensors` is safe.
    pub fn write(&self, folder: impl AsRef<Path>, name: &str) -> Result<(), Error> {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "_-".contains(letter);
        ensure!(
            !name.is_empty() && name.chars().all(is_plain),
            "the name {name:?} must be of ASCII letters, digits, `_` and `-`"
        );
        let (specs, weights_file) = (emit::Specs::of(&[self]), format!("{name}.safetensors"));
        let definition = emit::definition(self, &specs);
        let interface =
            emit::typed_model(&self.graph, self.embeds_weights.then_some(&weights_file));
        let items = [interface, specs.print(), definition.source].join("\n");
        let source = format!(
            "{SOURCE_MARK} Its weights are in {weights_file}.\n\n{}\n{items}",
            emit::imports(&items)
        );
        let folder = folder.as_ref();
        let files = [
            (folder.join(weights_file), &definition.weights[..], emit::WEIGHTS_MARK),
            (folder.join(format!("{name}.rs")), source.as_bytes(), SOURCE_MARK),
        ];
        for (path, _, mark) in &files {
            ensure!(
                !is_foreign(path, mark),
                "{} exists, and no import wrote it; choose another folder or name",
                path.display()
            );
        }
        for (path, bytes, _) in files {
            let written =
                std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, bytes));
            written.map_err(|error| error!("{} cannot be written: {error}", path.display()))?;
        }
        Ok(())
    }

    /// The kernel calls of a run. Those of both branches of an `If` count.
    #[must_use]
    pub fn call_count(&self) -> usize {
        self.calls_in_order().iter().filter(|id| !self.placement.invariant.contains(id)).count()
    }

    /// The distinct specs that the calls share.
    #[must_use]
    pub fn spec_count(&self) -> usize {
        emit::Specs::of(&[self]).all.len()
    }

    /// The nodes that a call computes.
    fn calls_in_order(&self) -> Vec<ir::Id> {
        let mut all = self.graph.live();
        all.retain(|id| {
            self.kernels.contains_key(id) || matches!(self.graph[*id].kind, ir::Kind::Custom(_))
        });
        all.sort_by_key(|&id| self.graph[id].stage);
        all
    }
}

/// What generated source starts with.
const SOURCE_MARK: &str = "// Generated by kernelsmith-onnx.";

/// Whether something is at a path that is neither empty nor known to start with `mark`. The length of a header
/// may come first.
fn is_foreign(path: &Path, mark: &str) -> bool {
    let (mut start, len) = (Vec::new(), size_of::<u64>() + mark.len());
    match File::open(path).and_then(|file| file.take(len as u64).read_to_end(&mut start)) {
        Ok(len) => len > 0 && !String::from_utf8_lossy(&start).contains(mark),
        Err(_) => path.exists(),
    }
}

impl std::fmt::Debug for Compiled {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Compiled").field("files", &self.files).finish_non_exhaustive()
    }
}

/// What only this package's program and its tests need. None of it is stable.
#[doc(hidden)]
pub mod __private {
    pub use crate::dtype::Dtype;
    pub use crate::emit::json_string;
    pub use crate::file::{Tensor, proto};
    pub use crate::report::{Bundle, Port, op_table, ops};
}
