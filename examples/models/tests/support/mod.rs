//! Runs a program on a model in a folder of its own.

use std::process::{Command, Stdio};
use tempfile::TempDir;

pub struct Program {
    path: &'static str,
    folder: TempDir,
}

impl Program {
    pub fn new(path: &'static str, model: &[u8]) -> Self {
        let program = Self { path, folder: tempfile::tempdir().unwrap() };
        program.write("model", model);
        program
    }

    pub fn write(&self, name: &str, bytes: &[u8]) {
        std::fs::write(self.folder.path().join(name), bytes).unwrap();
    }

    /// What it prints, or its message if it fails.
    pub fn run(&self, arguments: &[&str]) -> Result<String, String> {
        self.run_with(&[], arguments, Stdio::piped())
    }

    /// Runs it under a `wrapper` command, with that standard output. `KERNELSMITH_TEST_RUNNER` names an emulator.
    pub fn run_with(
        &self,
        wrapper: &[&str],
        arguments: &[&str],
        output: Stdio,
    ) -> Result<String, String> {
        let runner = std::env::var("KERNELSMITH_TEST_RUNNER").ok();
        let words =
            [wrapper, runner.as_deref().as_slice(), &[self.path, "model"], arguments].concat();
        let mut command = Command::new(words[0]);
        let done =
            command.args(&words[1..]).current_dir(&self.folder).stdout(output).output().unwrap();
        let [printed, message] =
            [done.stdout, done.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        match done.status.code() {
            Some(0) => Ok(printed),
            Some(1) => Err(message),
            _ => panic!("it ended with {}: {message}", done.status),
        }
    }

    #[track_caller]
    pub fn assert_refuses(&self, arguments: &[&str], cause: &str) {
        let message = self.run(arguments).expect_err(cause);
        assert!(message.contains(cause), "{message}");
    }

    /// A closed pipe must end it with status 0, and a full device with a message.
    #[track_caller]
    pub fn assert_handles_lost_output(&self, arguments: &[&str]) {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(self.run_with(&[], arguments, writer.into()), Ok(String::new()));
        if cfg!(target_os = "linux") {
            let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
            let message = self.run_with(&[], arguments, full.into()).unwrap_err();
            assert!(message.contains("cannot write to standard output"), "{message}");
        }
    }

    pub fn logits(&self, arguments: &[&str]) -> Vec<f32> {
        self.run(&[arguments, &["--logits", "logits"]].concat()).unwrap();
        let bytes = std::fs::read(self.folder.path().join("logits")).unwrap();
        bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
    }
}

pub fn checksum(numbers: &[f32]) -> u32 {
    numbers.iter().fold(0, |sum: u32, number| {
        (sum.rotate_left(5) ^ number.to_bits()).wrapping_mul(0x9e37_79b9)
    })
}

pub fn relative_error<T: Into<f64> + Copy>(got: &[f32], want: &[T]) -> f64 {
    assert_eq!(got.len(), want.len());
    let pairs = got.iter().zip(want).map(|(&got, &want)| (f64::from(got), want.into()));
    let (error, size) = pairs.fold((0.0, 0.0), |(error, size), (got, want)| {
        (error + (got - want).powi(2), size + want * want)
    });
    (error / size).sqrt()
}
