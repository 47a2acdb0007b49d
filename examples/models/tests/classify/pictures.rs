//! How a picture's file becomes the network's input.

#[path = "../../src/bin/classify/resize.rs"]
mod resize;

use crate::support::{Program, checksum};
use crate::{classify, weights};
use image::codecs::{jpeg::JpegEncoder, png::PngEncoder, webp::WebPEncoder};
use image::{DynamicImage, ImageEncoder, ImageFormat, Rgb, RgbImage, Rgba, RgbaImage};
use std::io::Cursor;

/// Curves, ramps and hard edges, the last of which make the cubic overshoot.
pub fn pattern(width: u32, height: u32) -> RgbImage {
    RgbImage::from_fn(width, height, |x, y| {
        Rgb([x * x / 200 + y * x / 90, x * 7 + y * 3, (x / 5 + y / 3) % 2 * 255].map(|v| v as u8))
    })
}

pub fn encoded(picture: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    picture.into().write_to(&mut file, format).unwrap();
    file.into_inner()
}

/// The name says JPEG whatever the file is, since the contents decide.
fn logits(program: &Program, file: &[u8]) -> Vec<f32> {
    program.write("picture.jpg", file);
    program.logits(&["picture.jpg"])
}

fn png_logits(program: &Program, picture: impl Into<DynamicImage>) -> Vec<f32> {
    logits(program, &encoded(picture, ImageFormat::Png))
}

/// The checksums are of the pixels that timm's evaluation transform, on Pillow, gives for these patterns.
#[test]
fn pictures_are_resized_and_cropped_as_timm_does() {
    let program = classify(&weights());
    for (width, height, timms_checksum) in [
        (300, 240, 3_235_275_587),
        (97, 150, 2_131_576_642),
        (237, 235, 1_020_495_236),
        (1001, 640, 1_440_613_056),
        (2, 900, 1_684_650_471),
    ] {
        let picture = pattern(width, height);
        let pixels: Vec<_> =
            resize::resize_and_crop(&picture, 235, 224).into_iter().map(f32::from).collect();
        assert_eq!(checksum(&pixels), timms_checksum, "{width} x {height}");

        let statistics = [(0.485, 0.229), (0.456, 0.224), (0.406, 0.225)];
        let planes = statistics.iter().enumerate().flat_map(|(channel, (mean, deviation))| {
            pixels[channel..].iter().step_by(3).map(move |v| (v / 255.0 - mean) / deviation)
        });
        program.write("numbers", &planes.flat_map(f32::to_le_bytes).collect::<Vec<_>>());
        assert_eq!(png_logits(&program, picture), program.logits(&["--input", "numbers"]));
    }
}

/// Resized whole, it would have 55 billion pixels.
#[test]
fn a_long_thin_picture_is_resized_only_where_it_is_kept() {
    let program = classify(&weights());
    let [thin, square] =
        [1_000_000, 1].map(|width| RgbImage::from_pixel(width, 1, Rgb([9, 80, 200])));
    assert_eq!(png_logits(&program, thin), png_logits(&program, square));
}

#[test]
fn every_layout_of_a_grey_picture_gives_the_same_logits() {
    let program = classify(&weights());
    let grey = DynamicImage::from(pattern(90, 70)).grayscale();
    let want = png_logits(&program, grey.to_rgb8());
    for picture in [
        grey.to_luma16().into(),
        grey.to_luma_alpha8().into(),
        grey.to_rgba16().into(),
        grey.clone(),
    ] {
        assert_eq!(png_logits(&program, picture.clone()), want, "{:?}", picture.color());
    }
    let jpeg = encoded(grey, ImageFormat::Jpeg);
    let decoded = image::load_from_memory(&jpeg).unwrap();
    assert_eq!(logits(&program, &jpeg), png_logits(&program, decoded.to_rgb8()));
}

#[test]
fn a_picture_is_turned_upright() {
    fn with_exif(mut encoder: impl ImageEncoder) {
        let turn_clockwise = b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
        encoder.set_exif_metadata(turn_clockwise.into()).unwrap();
        pattern(90, 70).write_with_encoder(encoder).unwrap();
    }
    let program = classify(&weights());
    let [mut png, mut jpeg, mut webp] = [const { Vec::new() }; 3];
    with_exif(PngEncoder::new(&mut png));
    with_exif(JpegEncoder::new(&mut jpeg));
    with_exif(WebPEncoder::new_lossless(&mut webp));
    for file in [png, jpeg, webp] {
        let upright = image::load_from_memory(&file).unwrap().rotate90();
        assert_eq!(logits(&program, &file), png_logits(&program, upright));
    }
}

#[test]
fn transparent_pixels_show_white() {
    let program = classify(&weights());
    let stored = [[200, 0, 50, 0], [0, 100, 255, 51], [10, 20, 30, 255]];
    let shown = [[255, 255, 255], [204, 224, 255], [10, 20, 30]];
    let stored = RgbaImage::from_fn(90, 70, |x, _| Rgba(stored[x as usize / 30]));
    let shown = RgbImage::from_fn(90, 70, |x, _| Rgb(shown[x as usize / 30]));
    let want = png_logits(&program, shown);
    assert_eq!(logits(&program, &encoded(stored.clone(), ImageFormat::WebP)), want);
    assert_eq!(png_logits(&program, stored), want);
}

#[test]
fn a_cut_off_picture_is_refused() {
    let program = classify(&weights());
    for format in [ImageFormat::Jpeg, ImageFormat::Png, ImageFormat::WebP] {
        let file = encoded(pattern(300, 240), format);
        for len in [30, file.len() / 10, file.len() - 50] {
            program.write("part", &file[..len]);
            program.assert_refuses(&["part"], "cut off or damaged");
        }
    }
    let jpeg = encoded(pattern(300, 240), ImageFormat::Jpeg);
    program.write("part", &[&jpeg[..jpeg.len() / 2], b"\xff\xd9"].concat());
    program.assert_refuses(&["part"], "cut off or damaged");
}

#[test]
fn stray_bytes_outside_a_jpegs_pixels_change_nothing() {
    let program = classify(&weights());
    let jpeg = encoded(pattern(90, 70), ImageFormat::Jpeg);
    let (first_segment, rest) = jpeg.split_at(4 + usize::from(jpeg[5]));
    let untidy = [first_segment, b"stray bytes", rest, b"a phone's video"].concat();
    assert_eq!(logits(&program, &untidy), logits(&program, &jpeg));
}

/// These files only declare their size, so a refusal that came after decoding would call them cut off.
#[test]
fn a_huge_picture_is_refused_from_its_header() {
    let program = classify(&weights());
    let mut png = Vec::new();
    let mut writer = png::Encoder::new(&mut png, 20_000, 20_000).write_header().unwrap();
    writer.write_chunk(png::chunk::IDAT, &[]).unwrap();
    drop(writer);
    let mut jpeg = encoded(pattern(8, 8), ImageFormat::Jpeg);
    let frame = jpeg.windows(2).position(|marker| marker == b"\xff\xc0").unwrap();
    jpeg[frame + 5..][..4].copy_from_slice([20_000_u16.to_be_bytes(); 2].as_flattened());
    for file in [png, jpeg] {
        program.write("huge", &file);
        program.assert_refuses(&["huge"], "20000 x 20000 pixels, and the limit is 67108864");
    }
}
