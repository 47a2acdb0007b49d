//! The cost of starting a tile, and cases on both sides of a size at which the planner changes its mind.

use crate::support::{Data, Random, best};
use crate::{compare, image, image_mut};
use kernelsmith::formats::Q4_0;
use kernelsmith::{Blocks, Error, Packed, affine, kernel, ops, symmetric_blocked};

kernel! {
    fn project(x: symmetric<i8, blocked>[m, k], w: q4_0[n, k]) -> f32[m, n] { dot(k, x, w) }
}

pub fn starting_a_tile() -> Result<(), Error> {
    // The gaps keep each axis a loop of its own, so a tile is 4 x 32 elements.
    let (x, mut y) = (Random::default().normal(&[8, 9, 5, 33]), Data::<f32>::zeros(&[8, 8, 4, 32]));
    let x = x.view().slice(1, ..8)?.slice(2, ..4)?.slice(3, ..32)?;
    let mut z = Data::<f32>::zeros(&[2, 8, 4, 32]);
    let few = x.slice(0, ..2)?;
    let [of_64, of_16] =
        best([&mut || ops::add(x, x, y.view_mut()), &mut || ops::add(few, few, z.view_mut())])?;
    println!(
        "{:<72} {:6.3}",
        "A tile of 128 additions with its start, in µs",
        (of_64 - of_16) / 48.0 / 1e3
    );
    Ok(())
}

pub fn neighbours() -> Result<(), Error> {
    let mut random = Random::default();
    let x = random.bytes(&[1, 40, 40, 64], |byte| byte);
    let mut depthwise = |taps: usize| {
        let (filters, bias) =
            (random.bytes(&[64, 1, taps, taps], u8::cast_signed), random.normal(&[64]));
        let filters = Packed::over(affine(filters.view(), 0.01, 0), &[2, 3, 1]);
        let (x, mut y) = (&x, Data::<u8>::zeros(&[1, 40, 40, 64]));
        filters.map(|filters| {
            move || {
                let (x, y) = (affine(image(x)?, 0.1, 128), affine(image_mut(&mut y)?, 1.0, 128));
                ops::conv2d(x, &filters, bias.view(), y, 64, [1; 2], [1; 2], [taps as i32 / 2; 4])
            }
        })
    };
    let name = "u8 depthwise 17 x 17, over 15 x 15, for each tap";
    compare(name, (&mut depthwise(17)?, 17 * 17), (&mut depthwise(15)?, 15 * 15))?;

    for shape in [[1, 256, 20, 20], [1, 32, 56, 56]] {
        let x = random.normal(&shape);
        let pool = |taps: i32| {
            let (x, mut y) = (&x, Data::<f32>::zeros(&shape));
            move || {
                ops::max_pool2d(
                    x.view(),
                    y.view_mut(),
                    [taps; 2],
                    [1; 2],
                    [1; 2],
                    [taps / 2; 4],
                    false,
                )
            }
        };
        let name = format!("A pool of 13 x 13 on {shape:?}, over 11 x 11, for each tap");
        compare(&name, (&mut pool(13), 13 * 13), (&mut pool(11), 11 * 11))?;
    }

    let bytes = random.bytes(&[1024 * 1024 / 32 * 18], |byte| byte & 0xbb | 0x08);
    let weights = Blocks::<Q4_0>::new(bytes.slice(), &[1024, 1024])?;
    for rows in [1, 64] {
        let mut product = |block: usize| {
            let codes = random.bytes(&[rows, 1024], u8::cast_signed);
            let scales = random.uniform(&[rows, 1024 / block], 0.01, 0.02);
            let mut y = Data::<f32>::zeros(&[rows, 1024]);
            move || {
                project(
                    symmetric_blocked(codes.view(), 1, block, scales.slice()),
                    weights,
                    y.view_mut(),
                )
            }
        };
        let name = format!("q4_0 by {rows} rows in blocks of 16, over blocks of 32");
        compare(&name, (&mut product(16), 1), (&mut product(32), 1))?;
    }
    Ok(())
}
