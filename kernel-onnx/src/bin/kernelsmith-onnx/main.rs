//! The program: it inspects, generates, tests and times ONNX models.

mod bench;
mod build;
mod test;

use kernelsmith_onnx::Import;
use lexopt::prelude::*;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "Compiles ONNX models into kernelsmith kernels.

Usage: kernelsmith-onnx COMMAND [OPTIONS]

  inspect MODEL.onnx           Lists the inputs, the outputs and the kernels, or all that is unsupported
  generate MODEL.onnx FOLDER   Writes the source and the weights
  bench MODEL.onnx | FOLDER    Times a model, and prints where the time goes
  test FOLDER...               Runs models on their test data, and compares the outputs

A FOLDER for `bench` or `test` has model.onnx, and test_data_set_N/input_K.pb and output_K.pb.

Options
  --length NAME=N      Fixes a named length. For `bench`, gives it a value in the made-up inputs
  --shape INPUT=A,B    Gives an input a shape, of numbers and names
  --name NAME          generate: names the files. By default they take the model's name
  --separate-weights   generate: leaves the weights out of the program
  --json               bench: prints only {\"ns\":1234} for each data set
  --save OUT           test: writes the outputs to OUT/NAME/test_data_set_N/output_K.pb
  --threads N          bench, test: runs on so many threads. The default is 1
  --backend NAME       bench, test: runs on this backend
  --version            Prints the version

`bench` and `test` build with Cargo, in KERNELSMITH_ONNX_CACHE or else ~/.cache/kernelsmith-onnx.
KERNELSMITH_ONNX_LIBRARY names a checkout to build against, if the one that this came from is gone.
";

#[derive(Default)]
struct Options {
    paths: Vec<PathBuf>,
    lengths: Vec<(String, usize)>,
    shapes: Vec<(String, String)>,
    name: Option<String>,
    separate_weights: bool,
    json: bool,
    save: Option<PathBuf>,
    threads: Option<std::num::NonZeroUsize>,
    backend: Option<String>,
}

impl Options {
    /// The import of a model, with its shapes but with its lengths left open.
    fn import(&self, path: &Path) -> Import {
        let shaped = |import: Import, (input, shape): &(String, String)| {
            import.input_shape(
                input,
                &Vec::from_iter(shape.split(',').filter(|length| !length.is_empty())),
            )
        };
        self.shapes.iter().fold(Import::new(path), shaped)
    }

    fn fixed_import(&self, path: &Path) -> Import {
        self.lengths
            .iter()
            .fold(self.import(path), |import, (name, length)| import.fix_length(name, *length))
    }
}

fn parse(parser: &mut lexopt::Parser, command: &str) -> Result<Options> {
    let (mut options, runs) = (Options::default(), ["bench", "test"].contains(&command));
    let pair = |parser: &mut lexopt::Parser, form: &str| -> Result<(String, String)> {
        let text = parser.value()?.string()?;
        let (name, value) =
            text.rsplit_once('=').ok_or_else(|| format!("{text:?} must be written as {form}"))?;
        Ok((name.into(), value.into()))
    };
    while let Some(argument) = parser.next()? {
        match argument {
            Value(path) => options.paths.push(path.into()),
            Long("length") => {
                let (name, length) = pair(parser, "NAME=N")?;
                options.lengths.push((
                    name,
                    length.parse().map_err(|_| format!("the length {length:?} is not a number"))?,
                ));
            }
            Long("shape") => options.shapes.push(pair(parser, "INPUT=A,B")?),
            Long("name") if command == "generate" => options.name = Some(parser.value()?.string()?),
            Long("separate-weights") if command == "generate" => options.separate_weights = true,
            Long("json") if command == "bench" => options.json = true,
            Long("save") if command == "test" => options.save = Some(parser.value()?.into()),
            Long("threads") if runs => options.threads = Some(parser.value()?.parse()?),
            Long("backend") if runs => options.backend = Some(parser.value()?.string()?),
            _ => return Err(argument.unexpected().into()),
        }
    }
    Ok(options)
}

/// Whether all went well.
fn run(out: &mut dyn Write) -> Result<bool> {
    if std::env::args_os().skip(1).any(|argument| argument == "--help" || argument == "-h") {
        return Ok(write!(out, "{USAGE}").map(|()| true)?);
    }
    let mut parser = lexopt::Parser::from_env();
    let command = match parser.next()? {
        Some(Value(command)) => command.string()?,
        Some(Long("version")) => {
            return Ok(
                writeln!(out, "kernelsmith-onnx {}", env!("CARGO_PKG_VERSION")).map(|()| true)?
            );
        }
        _ => return Err(format!("a command is missing\n\n{USAGE}").into()),
    };
    let options = parse(&mut parser, &command)?;
    match (command.as_str(), &options.paths[..]) {
        ("inspect", [model]) => write!(out, "{}", options.fixed_import(model).compile()?)?,
        ("generate", [model, folder]) => {
            let import = options.fixed_import(model);
            let import = if options.separate_weights { import.separate_weights() } else { import };
            let stem = model
                .file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .replace(|own: char| !own.is_ascii_alphanumeric(), "_");
            import.compile()?.write(folder, options.name.as_ref().unwrap_or(&stem))?;
        }
        ("bench", [path]) => bench::bench(path, &options, out)?,
        ("test", [_, ..]) => return test::test(&options, out),
        ("inspect" | "generate" | "bench" | "test", _) => {
            return Err(format!("`{command}` takes other arguments\n\n{USAGE}").into());
        }
        _ => return Err(format!("there is no command {command:?}\n\n{USAGE}").into()),
    }
    Ok(true)
}

fn main() -> ExitCode {
    match run(&mut std::io::stdout()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        // The reader has left early, as `head` does.
        Err(error)
            if error.downcast_ref().is_some_and(|own: &std::io::Error| {
                own.kind() == std::io::ErrorKind::BrokenPipe
            }) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
