//! Finds the edges of a picture, from 8-bit codes to 8-bit codes. `index.html` calls it.

#![cfg_attr(target_family = "wasm", no_std)]

#[cfg(target_family = "wasm")]
mod page;

use kernelsmith::{Error, View, ViewMut, affine, kernel};

kernel! {
    /// The size of Sobel's gradient. It leaves alpha opaque.
    fn sobel(x: affine<u8>[h, w, c]) -> affine<u8>[h, w, c] where r = 3, s = 3 {
        let near = x[h = clamp(h + r - 1, 0, len(h) - 1), w = clamp(w + s - 1, 0, len(w) - 1)];
        let across = sum_over([r, s], near * ((s - 1) * (2 - abs(r - 1))));
        let down = sum_over([r, s], near * ((r - 1) * (2 - abs(s - 1))));
        if c == 3 { 1.0 } else { sqrt(fma(across, across, down * down)) }
    }
}

/// Writes the edges of rows of RGBA pixels, and gives their FNV-1a checksum.
pub fn find_edges(
    pixels: &[u8],
    edges: &mut [u8],
    [height, width]: [usize; 2],
) -> Result<u32, Error> {
    let (shape, scale) = ([height, width, 4], 1.0 / 255.0);
    sobel(
        affine(View::new(pixels, &shape)?, scale, 0),
        affine(ViewMut::new(edges, &shape)?, scale, 0),
    )?;
    Ok(edges
        .iter()
        .fold(0x811c_9dc5, |hash, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)))
}
