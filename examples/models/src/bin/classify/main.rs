//! Classifies a picture with ResNet-18, in `f32` or in 8 bits.

mod decode;
mod kernels;
mod picture;
mod resize;
mod resnet;
mod weights;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Parser};
use kernelsmith_models::{Device, Placement, best_rate, print, write_numbers};
use resnet::{Calibration, Precision, ResNet};
use std::path::{Path, PathBuf};
use weights::Weights;

/// Prints the five likeliest ImageNet classes of a picture, by number.
#[derive(Parser)]
#[command(group(ArgGroup::new("image").required(true).args(["picture", "input"])))]
struct Arguments {
    /// The model.safetensors of timm/resnet18.a1_in1k.
    weights: PathBuf,
    /// A JPEG, PNG or WebP file, of at most 67 million pixels (8192 x 8192).
    picture: Option<PathBuf>,
    /// Instead, a normalized [1, 3, 224, 224] image of little-endian f32.
    #[arg(long)]
    input: Option<PathBuf>,
    /// Uses 8-bit weights and activations.
    #[arg(long)]
    int8: bool,
    /// The pictures that choose the activations' scales. By default, the image itself.
    #[arg(long, num_args = 1..=64, requires = "int8")]
    calibrate: Vec<PathBuf>,
    /// Writes the logits to this file, as little-endian f32.
    #[arg(long)]
    logits: Option<PathBuf>,
    /// Prints runs a second, the best of 30.
    #[arg(long)]
    time: bool,
    #[command(flatten)]
    placement: Placement,
}

fn read<T>(path: &Path, read: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    read(path).with_context(|| format!("cannot use {}", path.display()))
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let device = Device::new(&arguments.placement)?;
    let image = match (&arguments.picture, &arguments.input) {
        (Some(path), _) => read(path, picture::from_picture)?,
        (_, path) => read(path.as_ref().context("no image")?, picture::from_numbers)?,
    };
    let load =
        |in_int8| read(&arguments.weights, |path| Weights::load(&std::fs::read(path)?, in_int8));
    let calibrate = || {
        let others = arguments.calibrate.iter().map(|path| read(path, picture::from_picture));
        let others = others.collect::<Result<Vec<_>>>()?.concat();
        Calibration::new(&load(false)?, if others.is_empty() { &image } else { &others }, &device)
    };
    let (calibration, weights) =
        (arguments.int8.then(calibrate).transpose()?, load(arguments.int8)?);
    let precision = calibration.as_ref().map_or(Precision::Float, Precision::Int8);
    let mut network = ResNet::new(&weights, precision, 1, &device)?;

    let mut logits = network.new_logits();
    let rate = best_rate(if arguments.time { 30 } else { 1 }, || network.run(&image, &mut logits))?;
    ensure!(logits.iter().all(|logit| logit.is_finite()), "the weights give NaN or infinity");
    if let Some(path) = &arguments.logits {
        write_numbers(path, &logits)?;
    }
    if arguments.time {
        print(&format!("{{\"images\":{rate:.2}}}\n"))?;
    } else if arguments.logits.is_none() {
        let mut chances = logits.clone();
        kernels::softmax(&logits, device.to(&mut chances))?;
        let mut classes: Vec<_> = chances.into_iter().enumerate().collect();
        classes.sort_by(|a, b| b.1.total_cmp(&a.1));
        for (class, chance) in classes.iter().take(5) {
            print(&format!("class {class:<4} {:5.1}%\n", 100.0 * chance))?;
        }
    }
    Ok(())
}
