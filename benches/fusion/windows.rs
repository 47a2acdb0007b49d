//! Transposed convolutions over plain ones, and mirrored or clamped edges over `else`.

use crate::support::{Data, Random};
use crate::{compare, image, image_mut};
use kernelsmith::{Error, Packed, View, ViewMut, kernel, ops};

kernel! {
    fn mirror(at, length) { length - 1 - abs(length - 1 - abs(at)) }
    fn padded(x, h, w, r, s) { x[h = h + r - 1, w = w + s - 1, else 0.0] }
    fn mirrored(x, h, w, r, s) { x[h = mirror(h + r - 1, len(h)), w = mirror(w + s - 1, len(w))] }
    fn clamped(x, h, w, r, s) { x[h = clamp(h + r - 1, 0, len(h) - 1), w = clamp(w + s - 1, 0, len(w) - 1)] }

    fn padded_sum(x: f32[h, w, c]) -> f32[h, w, c] where r = 3, s = 3 { sum_over([r, s], padded(x, h, w, r, s)) }
    fn clamped_sum(x: f32[h, w, c]) -> f32[h, w, c] where r = 3, s = 3 { sum_over([r, s], clamped(x, h, w, r, s)) }
    fn padded_filter(x: f32[h, w, c], f: f32[r, s, c]) -> f32[h, w, c] { dot([r, s], padded(x, h, w, r, s), f) }
    fn mirrored_filter(x: f32[h, w, c], f: f32[r, s, c]) -> f32[h, w, c] { dot([r, s], mirrored(x, h, w, r, s), f) }
    fn padded_conv(x: f32[h, w, c], f: f32[o, r, s, c]) -> f32[h, w, o] { dot([r, s, c], padded(x, h, w, r, s), f) }
    fn mirrored_conv(x: f32[h, w, c], f: f32[o, r, s, c]) -> f32[h, w, o] { dot([r, s, c], mirrored(x, h, w, r, s), f) }
}

type Filter<'a> = &'a dyn Fn(View<'_, f32>, ViewMut<'_, f32>) -> Result<(), Error>;

pub fn transposed_convolutions() -> Result<(), Error> {
    let mut random = Random::default();
    // A stride's worth of taps reaches each output along an axis, or twice that.
    for [height, width, inputs, outputs, stride, overlap] in [
        [28, 28, 128, 64, 2, 1],
        [32, 32, 64, 32, 2, 2],
        [8, 8, 256, 128, 2, 2],
        [16, 16, 32, 32, 4, 2],
        [16, 16, 21, 21, 8, 2],
        [1, 200, 256, 128, 8, 2],
        [1, 4000, 64, 32, 2, 2],
    ] {
        let rows = |number: usize| if height == 1 { 1 } else { number };
        let (strides, taps) = ([rows(stride), stride], [rows(overlap * stride), overlap * stride]);
        let pads = [0, 1, 0, 1].map(|axis| (taps[axis] - strides[axis]) as i32 / 2);
        let shape = |channels| [1, height * strides[0], width * stride, channels];
        let (small, large) =
            (random.normal(&[1, height, width, inputs]), random.normal(&shape(inputs)));
        let [mut y, mut z] = [(); 2].map(|()| Data::<f32>::zeros(&shape(outputs)));
        let spread =
            Packed::over(random.normal(&[inputs, outputs, taps[0], taps[1]]).view(), &[2, 3, 0])?;
        let dense = Packed::over(
            random.normal(&[outputs, inputs, rows(overlap), overlap]).view(),
            &[2, 3, 1],
        )?;
        let (bias, strides) = (random.normal(&[outputs]), strides.map(|stride| stride as i32));
        let transposed = &mut || {
            ops::conv_transpose2d(
                image(&small)?,
                &spread,
                bias.view(),
                image_mut(&mut y)?,
                1,
                strides,
                [1; 2],
                pads,
                [0; 2],
            )
        };
        let same = [rows(overlap) as i32 - 1, overlap as i32 - 1, 0, 0];
        let plain = &mut || {
            ops::conv2d(
                image(&large)?,
                &dense,
                bias.view(),
                image_mut(&mut z)?,
                1,
                [1; 2],
                [1; 2],
                same,
            )
        };
        let name = format!(
            "conv_transpose, {height} x {width} x {inputs} to {outputs}, {taps:?} by {stride}, over conv"
        );
        compare(&name, (transposed, 1), (plain, 1))?;
    }
    Ok(())
}

pub fn borders() -> Result<(), Error> {
    let mut random = Random::default();
    for (side, channels, are_first) in [
        (56, 64, false),
        (14, 256, false),
        (512, 1, false),
        (256, 3, false),
        (56, 64, true),
        (14, 256, true),
        (128, 16, true),
    ] {
        let shape = if are_first { [channels, side, side] } else { [side, side, channels] };
        let order = if are_first { [1, 2, 0] } else { [0, 1, 2] };
        let (x, [mut y, mut z]) =
            (random.normal(&shape), [(); 2].map(|()| Data::<f32>::zeros(&shape)));
        let x = x.view().permute(&order)?;
        let mut pair = |name: &str, kernels: [Filter<'_>; 2]| {
            let with_borders = &mut || kernels[0](x, y.view_mut().permute(&order)?);
            let with_else = &mut || kernels[1](x, z.view_mut().permute(&order)?);
            compare(
                &format!("{name} 3 x 3, {shape:?}, over one with else"),
                (with_borders, 1),
                (with_else, 1),
            )
        };
        pair("A clamped sum", [&|x, y| clamped_sum(x, y), &|x, y| padded_sum(x, y)])?;
        let filter = random.normal(&[3, 3, channels]);
        pair(
            "A mirrored filter",
            [&|x, y| mirrored_filter(x, filter.view(), y), &|x, y| {
                padded_filter(x, filter.view(), y)
            }],
        )?;
        let filters = Packed::over(random.normal(&[channels, 3, 3, channels]).view(), &[1, 2, 3])?;
        pair(
            "A mirrored convolution",
            [&|x, y| mirrored_conv(x, &filters, y), &|x, y| padded_conv(x, &filters, y)],
        )?;
    }
    Ok(())
}
