//! Kernels with picks as users write them, over the loops that they would otherwise write.

use crate::compare;
use crate::support::{Call, Data, Random};
use kernelsmith::{Error, kernel};
use std::hint::black_box;

kernel! {
    fn rotate(x: f32[h, w]; c: f32, s: f32) -> f32[i, j] { x[h = floor(c * i - s * j + 100.0), w = floor(s * i + c * j - 50.0), else 0.0] }
    fn interpolate(x: f32[n], table: f32[k]) -> f32[n] {
        let place = x * (len(k) - 2);
        let (low, weight) = (floor(place), place - floor(place));
        table[k = low] * (1.0 - weight) + table[k = low + 1] * weight
    }
    fn resample(x: f32[t], filters: f32[p, r]) -> f32[j] {
        dot(r, x[t = floor(j * 147 / 160) + r, else 0.0], filters[p = j * 147 % 160])
    }
    fn patches(x: f32[h, w], top: i32[p], left: i32[p]) -> f32[p, r, s] { x[h = top + r, w = left + s] }
    fn scores(table: f32[s, c], codes: u8[n, s]) -> f32[n] { sum_over(s, table[c = codes]) }
    fn paged(query: f32[d], keys: f32[b, s, d], pages: i32[n]) -> f32[t] {
        dot(d, query, keys[b = pages[n = floor(t / len(s))], s = t % len(s)])
    }
    fn mix_colours(x: f32[p, c], matrix: f32[o, c]) -> f32[p, o] { sum_over(c, x * matrix) }
    fn rotate_pairs(x: f32[t, h, (p, u = 2)], cos: f32[t, p], sin: f32[t, p]) -> f32[t, h, (p, u)] {
        x * cos + x[u = 1 - u] * sin * (2 * u - 1)
    }
}

/// Compares a kernel with a loop that fills an output of the same shape.
fn beside_loop(
    name: &str,
    shape: &[usize],
    ours: impl Fn(kernelsmith::ViewMut<'_, f32>) -> Result<(), Error>,
    plain: impl Fn(&mut [f32]),
) -> Result<(), Error> {
    let [mut y, mut z] = [(); 2].map(|()| Data::<f32>::zeros(shape));
    let ours: Call<'_> = &mut || ours(y.view_mut());
    let plain: Call<'_> = &mut || {
        plain(black_box(z.slice_mut()));
        Ok(())
    };
    compare(&format!("{name}, over a plain loop"), (ours, 1), (plain, 1))
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

pub fn computed_positions() -> Result<(), Error> {
    let mut random = Random::default();
    let (image, (c, s)) = (random.normal(&[512, 512]), black_box((0.9_f32, 0.43_f32)));
    let plain = |y: &mut [f32]| {
        for (i, row) in y.chunks_exact_mut(512).enumerate() {
            for (j, y) in row.iter_mut().enumerate() {
                let (i, j) = (i as f32, j as f32);
                let at = [c * i - s * j + 100.0, s * i + c * j - 50.0];
                let is_inside = at.iter().all(|at| (0.0..512.0).contains(at));
                *y = if is_inside {
                    image.slice()[at[0] as usize * 512 + at[1] as usize]
                } else {
                    0.0
                };
            }
        }
    };
    beside_loop(
        "An image rotated by nearest pixel",
        &[512, 512],
        |y| rotate(image.view(), y, c, s),
        plain,
    )?;

    let (x, table) = (random.uniform(&[100_000], 0.0, 1.0), random.normal(&[256]));
    let plain = |y: &mut [f32]| {
        for (y, x) in y.iter_mut().zip(x.slice()) {
            let low = (x * 254.0) as usize;
            let weight = x * 254.0 - low as f32;
            *y = table.slice()[low] * (1.0 - weight) + table.slice()[low + 1] * weight;
        }
    };
    beside_loop(
        "Interpolation in a table",
        &[100_000],
        |y| interpolate(x.view(), table.view(), y),
        plain,
    )?;

    let (samples, filters) = (random.normal(&[44_100]), random.normal(&[160, 16]));
    let plain = |y: &mut [f32]| {
        for (j, y) in y.iter_mut().enumerate() {
            *y = dot(
                &samples.slice()[j * 147 / 160..],
                &filters.slice()[j * 147 % 160 * 16..][..16],
            );
        }
    };
    beside_loop(
        "A polyphase filter of 16 taps",
        &[48_000],
        |y| resample(samples.view(), filters.view(), y),
        plain,
    )
}

pub fn positions_from_data() -> Result<(), Error> {
    let (mut random, mut numbers) = (Random::default(), fastrand::Rng::with_seed(1));
    let image = random.normal(&[480, 640]);
    let [top, left] = [472, 632].map(|limit| Data::new(&[2000], || numbers.i32(0..limit)));
    let plain = |y: &mut [f32]| {
        for (row, y) in y.chunks_exact_mut(8).enumerate() {
            let [top, left] = [&top, &left].map(|corners| corners.slice()[row / 8] as usize);
            y.copy_from_slice(&image.slice()[(top + row % 8) * 640 + left..][..8]);
        }
    };
    beside_loop(
        "Patches of 8 x 8",
        &[2000, 8, 8],
        |y| patches(image.view(), top.view(), left.view(), y),
        plain,
    )?;

    let (table, codes) = (random.normal(&[16, 256]), random.bytes(&[20_000, 16], |byte| byte));
    let plain = |y: &mut [f32]| {
        for (y, codes) in y.iter_mut().zip(codes.slice().chunks_exact(16)) {
            let rows = table.slice().chunks_exact(256);
            *y = rows.zip(codes).map(|(row, &code)| row[usize::from(code)]).sum();
        }
    };
    beside_loop(
        "Scores of product quantization",
        &[20_000],
        |y| scores(table.view(), codes.view(), y),
        plain,
    )?;

    let (query, keys) = (random.normal(&[64]), random.normal(&[256, 16, 64]));
    let pages = Data::new(&[128], || numbers.i32(0..256));
    let plain = |y: &mut [f32]| {
        for (t, y) in y.iter_mut().enumerate() {
            let key = pages.slice()[t / 16] as usize * 16 + t % 16;
            *y = dot(query.slice(), &keys.slice()[key * 64..]);
        }
    };
    beside_loop(
        "A query by paged keys",
        &[2048],
        |y| paged(query.view(), keys.view(), pages.view(), y),
        plain,
    )
}

pub fn short_axes() -> Result<(), Error> {
    let mut random = Random::default();
    let (pixels, matrix) = (random.normal(&[100_000, 3]), random.normal(&[3, 3]));
    let plain = |y: &mut [f32]| {
        let rows: [[f32; 3]; 3] = std::array::from_fn(|o| matrix.slice().as_chunks().0[o]);
        for (y, pixel) in y.as_chunks_mut().0.iter_mut().zip(pixels.slice().as_chunks::<3>().0) {
            *y = rows.map(|row| dot(&row, pixel));
        }
    };
    beside_loop(
        "A 3 x 3 colour matrix",
        &[100_000, 3],
        |y| mix_colours(pixels.view(), matrix.view(), y),
        plain,
    )?;

    let (x, [cos, sin]) =
        (random.normal(&[64, 32, 128]), [(); 2].map(|()| random.normal(&[64, 64])));
    let plain = |y: &mut [f32]| {
        for (head, (y, x)) in y.chunks_exact_mut(128).zip(x.slice().chunks_exact(128)).enumerate() {
            let [cos, sin] = [&cos, &sin].map(|table| &table.slice()[head / 32 * 64..][..64]);
            let pairs = y.as_chunks_mut().0.iter_mut().zip(x.as_chunks().0);
            for ((y, [a, b]), (cos, sin)) in pairs.zip(cos.iter().zip(sin)) {
                *y = [a * cos - b * sin, b * cos + a * sin];
            }
        }
    };
    beside_loop(
        "A rotary embedding of neighbouring pairs",
        &[64, 32, 128],
        |y| rotate_pairs(x.view(), cos.view(), sin.view(), y),
        plain,
    )
}
