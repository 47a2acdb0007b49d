//! Bicubic resizing with Pillow's arithmetic, on which timm's models are evaluated.
//!
//! Pillow filters the rows and then the columns, in fixed point, and rounds to bytes after each pass. Doing the same
//! gives the same pixels. Only the pixels that survive the crop are computed, so a long thin picture, which would
//! grow enormous, costs no more than a square one.

use image::RgbImage;

const CHANNELS: usize = 3;
/// The fraction bits of a weight. An `i32` sum then has 8 for the pixel, and 2 for the sign and the overshoot.
const FRACTION_BITS: u32 = 22;
/// How many pixels the cubic reaches on each side, when the picture is not shrunk.
const SUPPORT: f64 = 2.0;

/// Scales the picture to have that shorter side, and returns the `[side, side, 3]` pixels in its middle.
pub fn resize_and_crop(picture: &RgbImage, shorter_side: usize, side: usize) -> Vec<u8> {
    let (width, height) = (picture.width() as usize, picture.height() as usize);
    let [column_filters, row_filters] = [width, height].map(|len| {
        // torchvision rounds the longer side down, and half of an odd margin to even.
        let resized = ((shorter_side as f64 * len as f64) / width.min(height) as f64).floor();
        let margin = ((resized - side as f64) / 2.0).round_ties_even();
        let filter = |position| Filter::new(len, len as f64 / resized, margin + position as f64);
        (0..side).map(filter).collect::<Vec<_>>()
    });

    let first_row = row_filters[0].first;
    let last = &row_filters[side - 1];
    let rows = picture.chunks(width * CHANNELS).take(last.first + last.weights.len());
    let mut narrowed = Vec::new();
    for row in rows.skip(first_row) {
        for filter in &column_filters {
            let pixels = &row[filter.first * CHANNELS..];
            narrowed
                .extend((0..CHANNELS).map(|channel| filter.apply(&pixels[channel..], CHANNELS)));
        }
    }

    let row_len = side * CHANNELS;
    let mut cropped = Vec::with_capacity(side * row_len);
    for filter in &row_filters {
        let rows = &narrowed[(filter.first - first_row) * row_len..];
        cropped.extend((0..row_len).map(|column| filter.apply(&rows[column..], row_len)));
    }
    cropped
}

/// The weights that make one output position from a run of input positions.
struct Filter {
    first: usize,
    weights: Vec<i32>,
}

impl Filter {
    /// `step` is the distance between two output positions, along an input axis of `len` pixels.
    fn new(len: usize, step: f64, position: f64) -> Self {
        let centre = (position + 0.5) * step;
        // The cubic widens as the picture shrinks, which prevents aliasing.
        let stretch = step.max(1.0);
        let first = (centre - SUPPORT * stretch).round() as usize;
        let end = ((centre + SUPPORT * stretch).round() as usize).min(len);
        let weights = (first..end).map(|input| cubic((input as f64 + 0.5 - centre) / stretch));
        let total: f64 = weights.clone().sum();
        let fixed = |weight: f64| (weight / total * f64::from(1 << FRACTION_BITS)).round() as i32;
        Self { first, weights: weights.map(fixed).collect() }
    }

    /// `samples` starts at the position `first`, and has a sample every `stride` bytes.
    fn apply(&self, samples: &[u8], stride: usize) -> u8 {
        let pairs = samples.iter().step_by(stride).zip(&self.weights);
        let sum: i32 = pairs.map(|(&sample, weight)| i32::from(sample) * weight).sum();
        let half = 1 << (FRACTION_BITS - 1);
        ((sum + half) >> FRACTION_BITS).clamp(0, 255) as u8
    }
}

/// The Catmull-Rom spline, which is Keys's cubic with `a = -0.5`.
fn cubic(distance: f64) -> f64 {
    match distance.abs() {
        x @ ..1.0 => (1.5 * x - 2.5) * x * x + 1.0,
        x @ ..SUPPORT => ((2.5 - 0.5 * x) * x - 4.0) * x + 2.0,
        _ => 0.0,
    }
}
