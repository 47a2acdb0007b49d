//! Runs a program on a model in a folder of its own.

use std::process::Command;
use tempfile::TempDir;

pub struct Program {
    path: &'static str,
    pub folder: TempDir,
}

impl Program {
    pub fn new(path: &'static str, model: &[u8]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("model"), model).unwrap();
        Self { path, folder }
    }

    /// What it prints, or its message if it fails. `KERNELSMITH_TEST_RUNNER` names an emulator.
    pub fn run(&self, arguments: &[&str]) -> Result<String, String> {
        let runner = std::env::var("KERNELSMITH_TEST_RUNNER").ok();
        let words: Vec<_> = runner.as_deref().into_iter().chain([self.path, "model"]).collect();
        let done = Command::new(words[0])
            .args(&words[1..])
            .args(arguments)
            .current_dir(&self.folder)
            .output()
            .unwrap();
        let [printed, message] =
            [done.stdout, done.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(!message.contains("panicked"), "{message}");
        if done.status.success() { Ok(printed) } else { Err(message) }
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
