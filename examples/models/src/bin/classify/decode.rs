//! Reads a picture as a viewer shows it: upright, in 8-bit RGB, and over white where it is transparent.

use anyhow::{Context, Result, bail, ensure};
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Rgb, RgbImage, Rgba};
use std::io::{BufRead, Seek};
use std::path::Path;
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::{colorspace::ColorSpace, options::DecoderOptions};

/// Enough for a 64-megapixel camera. A small file can declare any size, and this many pixels take 200 MB as RGB.
const MAX_PIXELS: u64 = 8192 * 8192;

const DAMAGED: &str = "it is cut off or damaged";

pub fn decode(path: &Path) -> Result<RgbImage> {
    // The format comes from the contents alone, since suffixes are often wrong.
    let file = std::io::BufReader::new(std::fs::File::open(path)?);
    let reader = ImageReader::new(file).with_guessed_format()?;
    let (picture, orientation) = match reader.format() {
        Some(ImageFormat::Jpeg) => decode_jpeg(reader.into_inner())?,
        Some(ImageFormat::Png | ImageFormat::WebP) => decode_png_or_webp(reader)?,
        _ => bail!("it is not a JPEG, PNG or WebP picture"),
    };
    let mut picture = DynamicImage::from(picture);
    picture.apply_orientation(orientation);
    Ok(picture.into_rgb8())
}

fn check_size(width: u32, height: u32) -> Result<()> {
    let pixels = u64::from(width) * u64::from(height);
    ensure!(pixels > 0, "it has no pixels");
    ensure!(
        pixels <= MAX_PIXELS,
        "it has {width} x {height} pixels, and the limit is {MAX_PIXELS} in all"
    );
    Ok(())
}

/// Calls the JPEG decoder directly, because `image` has it fill in whatever a file lacks.
fn decode_jpeg(file: impl BufRead + Seek) -> Result<(RgbImage, Orientation)> {
    let options = DecoderOptions::default()
        .jpeg_set_out_colorspace(ColorSpace::RGB)
        .set_max_width(usize::MAX)
        .set_max_height(usize::MAX);
    // Stray bytes between headers are common and harmless. A fault after the headers loses pixels.
    let mut decoder = JpegDecoder::new_with_options(file, options.set_strict_mode(false));
    decoder.decode_headers().context(DAMAGED)?;
    decoder.set_options(options.set_strict_mode(true));

    let info = decoder.info().context(DAMAGED)?;
    let (width, height) = (info.width.into(), info.height.into());
    check_size(width, height)?;
    let mut picture = RgbImage::new(width, height);
    decoder.decode_into(&mut picture).context(DAMAGED)?;
    let orientation = decoder.exif().and_then(|exif| Orientation::from_exif_chunk(exif));
    Ok((picture, orientation.unwrap_or(Orientation::NoTransforms)))
}

fn decode_png_or_webp(reader: ImageReader<impl BufRead + Seek>) -> Result<(RgbImage, Orientation)> {
    let mut decoder = reader.into_decoder().context(DAMAGED)?;
    let (width, height) = decoder.dimensions();
    check_size(width, height)?;
    let orientation = decoder.orientation().context(DAMAGED)?;
    let picture = DynamicImage::from_decoder(decoder).context(DAMAGED)?;
    if !picture.has_alpha() {
        return Ok((picture.into_rgb8(), orientation));
    }
    let picture = picture.into_rgba8();
    Ok((RgbImage::from_fn(width, height, |x, y| over_white(picture[(x, y)])), orientation))
}

fn over_white(Rgba([red, green, blue, alpha]): Rgba<u8>) -> Rgb<u8> {
    Rgb([red, green, blue].map(|colour| {
        let ink = u16::from(255 - colour) * u16::from(alpha);
        255 - ((ink + 127) / 255) as u8
    }))
}
