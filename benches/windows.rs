//! Prints how many times longer windows take with channels first than with channels last, and a
//! user's own window than the library's convolution for each multiply-add.

mod support;

use kernelsmith::{Backend, Error, Packed, View, ViewMut, kernel, ops};
use support::{Data, Random, best};

kernel! {
    fn conv3d(x: f32[d, h, w, c], f: f32[o, q, r, s, c], bias: f32[o]) -> f32[d, h, w, o] {
        dot([q, r, s, c], x[d = d + q - 1, h = h + r - 1, w = w + s - 1, else 0.0], f) + bias
    }
}

/// The shapes of the input and of the output, as channels and the length of a side.
type Sizes = [[usize; 2]; 2];

type Op<'a> = &'a dyn Fn(View<'_, f32>, ViewMut<'_, f32>) -> Result<(), Error>;

fn channels_last(
    op: Op<'_>,
    [[c, i], [o, j]]: Sizes,
    x: &[f32],
    y: &mut [f32],
) -> Result<(), Error> {
    let (x, y) = (View::new(x, &[1, i, i, c])?, ViewMut::new(y, &[1, j, j, o])?);
    op(x.permute(&[0, 3, 1, 2])?, y.permute(&[0, 3, 1, 2])?)
}

fn layouts(name: &str, sizes @ [[c, i], [o, j]]: Sizes, op: Op<'_>) -> Result<(), Error> {
    let x = Random::default().normal(&[1, c, i, i]);
    let [mut y, mut z] = [(); 2].map(|()| Data::<f32>::zeros(&[1, o, j, j]));
    let [first, last] = best([&mut || op(x.view(), y.view_mut()), &mut || {
        channels_last(op, sizes, x.slice(), z.slice_mut())
    }])?;
    println!("{:<68} {:5.2}", format!("{name}, {sizes:?}, channels first"), first / last);
    Ok(())
}

fn main() -> Result<(), Error> {
    println!("Backend: {}", Backend::selected()?);
    let mut random = Random::default();
    for (sizes @ [[c, i], [o, j]], taps, group) in [
        ([[3, 224], [64, 112]], 7, 1),
        ([[64, 56], [64, 56]], 3, 1),
        ([[128, 28], [256, 14]], 3, 1),
        ([[512, 7], [512, 7]], 3, 1),
        ([[144, 56], [24, 56]], 1, 1),
        ([[144, 56], [144, 56]], 3, 144),
        ([[96, 112], [96, 56]], 3, 96),
        ([[192, 28], [192, 28]], 7, 192),
        ([[960, 7], [960, 7]], 3, 960),
        ([[32, 320], [32, 160]], 3, 32),
    ] {
        let filters = random.normal(&[o, c / group, taps, taps]);
        let (filters, bias) = (Packed::over(filters.view(), &[2, 3, 1])?, random.normal(&[o]));
        let (strides, pads) = ([(i / j) as i32; 2], [taps as i32 / 2; 4]);
        layouts(&format!("conv2d, {taps} x {taps}, group {group}"), sizes, &|x, y| {
            ops::conv2d(x, &filters, bias.view(), y, group as i32, strides, [1; 2], pads)
        })?;
    }
    layouts("max_pool2d", [[64, 112], [64, 56]], &|x, y| {
        ops::max_pool2d(x, y, [3; 2], [2; 2], [1; 2], [1; 4], false)
    })?;
    layouts("avg_pool2d", [[192, 35]; 2], &|x, y| {
        ops::avg_pool2d(x, y, [3; 2], [1; 2], [1; 2], [1; 4], false, false)
    })?;
    layouts("resize_linear", [[64, 64], [64, 128]], &|x, y| {
        ops::resize_linear(x, y, ops::Coordinates::HalfPixel)
    })?;
    layouts("resize_nearest", [[64, 64], [64, 128]], &|x, y| {
        ops::resize_nearest(x, y, ops::Coordinates::Asymmetric, ops::Nearest::Floor)
    })?;

    let (c, volume) = (64, [16, 14, 14, 64]);
    let (x, bias) = (random.normal(&volume), random.normal(&[c]));
    let [mut y, mut z] = [(); 2].map(|()| Data::<f32>::zeros(&volume));
    let square = Packed::over(random.normal(&[c, c, 3, 3]).view(), &[2, 3, 1])?;
    let cube = Packed::over(random.normal(&[c, 3, 3, 3, c]).view(), &[1, 2, 3, 4])?;
    let conv2d: Op<'_> = &|x, y| ops::conv2d(x, &square, bias.view(), y, 1, [1; 2], [1; 2], [1; 4]);
    let [own, library] =
        best([&mut || conv3d(x.view(), &cube, bias.view(), y.view_mut()), &mut || {
            channels_last(conv2d, [[c, 56]; 2], x.slice(), z.slice_mut())
        }])?;
    println!("{:<68} {:5.2}", "a user's 3 x 3 x 3 convolution", own / 3.0 / library);
    Ok(())
}
