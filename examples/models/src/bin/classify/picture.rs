//! Turns a file into the image that the network takes.

use crate::kernels::normalize;
use crate::resnet::{IMAGE_LEN, SIDE};
use anyhow::{Result, ensure};
use image::{DynamicImage, ImageDecoder, ImageReader, imageops};
use kernelsmith::{View, ViewMut};
use std::path::Path;

/// How much of the shorter side is kept, and ImageNet's statistics, as timm's configuration gives them.
const CROP: f64 = 0.95;
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

pub fn from_picture(path: &Path) -> Result<Vec<f32>> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    image::Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);

    let (width, height) = (picture.width(), picture.height());
    let side = (f64::from(width.min(height)) * CROP).ceil() as u32;
    let middle = picture.crop_imm((width - side) / 2, (height - side) / 2, side, side).into_rgb8();
    let pixels = imageops::resize(&middle, SIDE as u32, SIDE as u32, imageops::CatmullRom);
    let mut image = vec![0.0; IMAGE_LEN];
    let planes = ViewMut::new(&mut image, &[1, 3, SIDE, SIDE])?;
    normalize(View::new(pixels.as_raw(), &[1, SIDE, SIDE, 3])?, &MEAN, &DEVIATION, planes)?;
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
