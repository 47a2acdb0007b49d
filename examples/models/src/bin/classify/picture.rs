//! Turns a file into the image that the network takes.

use crate::decode::decode;
use crate::kernels::normalize;
use crate::resize::resize_and_crop;
use crate::resnet::{IMAGE_LEN, SIDE};
use anyhow::{Result, ensure};
use kernelsmith::{View, ViewMut};
use std::path::Path;

/// How much of the shorter side is kept, and ImageNet's statistics, as timm's configuration gives them.
const CROP: f64 = 0.95;
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

/// Prepares a picture as timm does for evaluation: its shorter side is resized to 235, and the middle is kept.
pub fn from_picture(path: &Path) -> Result<Vec<f32>> {
    let shorter_side = (SIDE as f64 / CROP).floor() as usize;
    let pixels = resize_and_crop(&decode(path)?, shorter_side, SIDE);
    let mut image = vec![0.0; IMAGE_LEN];
    let planes = ViewMut::new(&mut image, &[1, 3, SIDE, SIDE])?;
    normalize(View::new(&pixels, &[1, SIDE, SIDE, 3])?, &MEAN, &DEVIATION, planes)?;
    Ok(image)
}

pub fn from_numbers(path: &Path) -> Result<Vec<f32>> {
    let bytes = std::fs::read(path)?;
    ensure!(
        bytes.len() == 4 * IMAGE_LEN,
        "it has {} bytes, not those of [1, 3, {SIDE}, {SIDE}] f32",
        bytes.len()
    );
    let image: Vec<_> = bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
    ensure!(image.iter().all(|number| number.is_finite()), "it holds NaN or infinity");
    Ok(image)
}
