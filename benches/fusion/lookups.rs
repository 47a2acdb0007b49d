//! Positions that are not strides: gathers, mirrored pads and resizing.

use crate::support::{Data, Random};
use crate::{compare, image, image_mut};
use kernelsmith::ops::Coordinates::HalfPixel;
use kernelsmith::{Error, affine, ops};
use std::hint::black_box;

pub fn gathers() -> Result<(), Error> {
    let mut numbers = fastrand::Rng::with_seed(1);
    for [rows, cols] in [[1, 100_000], [512, 512], [8192, 20]] {
        let table = Random::default().normal(&[rows, cols]);
        let positions = Data::new(&[rows, cols], || numbers.i64(0..cols as i64));
        let [mut y, mut z] = [(); 2].map(|()| Data::<f32>::zeros(&[rows, cols]));
        let ours = &mut || match rows {
            1 => ops::gather(table.slice(), positions.slice(), y.slice_mut(), 0),
            _ => ops::gather_elements(table.view(), positions.view(), y.view_mut(), 1),
        };
        let plain = &mut || {
            let inputs = black_box(table.slice()).chunks(cols).zip(positions.slice().chunks(cols));
            for (outputs, (row, positions)) in black_box(z.slice_mut()).chunks_mut(cols).zip(inputs)
            {
                outputs.iter_mut().zip(positions).for_each(|(y, &at)| *y = row[at as usize]);
            }
            Ok(())
        };
        compare(&format!("A gather of {rows} x {cols}, over a plain loop"), (ours, 1), (plain, 1))?;
    }
    Ok(())
}

pub fn pads() -> Result<(), Error> {
    let mut random = Random::default();
    let (picture, mut framed) = (random.normal(&[3, 400, 400]), Data::<f32>::zeros(&[3, 402, 402]));
    let elements = framed.slice().len();
    let constant = &mut || ops::pad(picture.view(), framed.view_mut(), &[0, 1, 1, 0, 1, 1], 0.0);

    let (samples, mut y) = (random.normal(&[480_000]), Data::<f32>::zeros(&[480_400]));
    let reflect = &mut || ops::pad_reflect(samples.view(), y.view_mut(), &[200, 200]);
    compare(
        "pad_reflect of 480,000 samples, over a constant pad of an image",
        (reflect, 480_400),
        (constant, elements),
    )?;
    let (points, mut y) = (random.normal(&[262_144, 3]), Data::<f32>::zeros(&[262_146, 5]));
    let edge = &mut || ops::pad_edge(points.view(), y.view_mut(), &[1; 4]);
    compare("pad_edge of [262144, 3], over the same", (edge, 262_146 * 5), (constant, elements))
}

pub fn resizing() -> Result<(), Error> {
    let mut random = Random::default();
    let (deep, mut doubled) =
        (random.normal(&[1, 64, 64, 64]), Data::<f32>::zeros(&[1, 128, 128, 64]));
    let elements = doubled.slice().len();
    let channels = &mut || ops::resize_linear(image(&deep)?, image_mut(&mut doubled)?, HalfPixel);

    let (frame, mut y) =
        (random.bytes(&[1, 1080, 1920, 3], |byte| byte), Data::<u8>::zeros(&[1, 640, 640, 3]));
    let rgb = &mut || {
        ops::resize_linear(
            affine(image(&frame)?, 1.0, 0),
            affine(image_mut(&mut y)?, 1.0, 0),
            HalfPixel,
        )
    };
    compare(
        "resize_linear of u8 RGB, 1080p to 640 x 640, over 64 channels",
        (rgb, 640 * 640 * 3),
        (channels, elements),
    )?;
    let (samples, mut y) =
        (random.normal(&[1, 1, 1, 100_000]), Data::<f32>::zeros(&[1, 1, 1, 160_000]));
    let line = &mut || ops::resize_linear(samples.view(), y.view_mut(), HalfPixel);
    compare(
        "resize_linear of one line of 100,000, over the same",
        (line, 160_000),
        (channels, elements),
    )
}
