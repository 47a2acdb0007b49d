//! Windows whose edges are mirrored, clamped or wrapped, which are strides away from those edges.

use crate::support::{noise, view, view_mut};
use fastrand::Rng;
use kernelsmith::{Error, Packed, U4, ViewMut, Workers, in_pool, kernel, verify};

kernel! {
    enum Edges { Mirrored, Clamped, Wrapped }

    fn folded(at, length, edges) {
        if edges == Mirrored { length - 1 - abs(length - 1 - abs(at)) }
        else if edges == Clamped { clamp(at, 0, length - 1) }
        else { at - length * floor(at / length) }
    }

    fn peak(x: f32[h, w, c]; stride: i32, edges: Edges) -> f32[i, j, c] where r = 3, s = 4 {
        max_over([r, s], x[h = folded(stride * i + r - 1, len(h), edges), w = folded(stride * j + s - 2, len(w), edges)])
    }
    fn filter(x: f32[h, w, c], f: f32[r, s, c]; stride: i32, edges: Edges) -> f32[i, j, c] {
        dot([r, s], x[h = folded(stride * i + r - 1, len(h), edges), w = folded(stride * j + s - 2, len(w), edges)], f)
    }
    fn convolve(x: f32[h, w, c], f: f32[o, r, s, c]; stride: i32, edges: Edges) -> f32[i, j, o] {
        dot([r, s, c], x[h = folded(stride * i + r - 1, len(h), edges), w = folded(stride * j + s - 2, len(w), edges)], f)
    }

    fn gradient(x: T[h, w, c]) -> f32[h, w, c] where T: f32 | affine<u8, per_tensor | per_axis> | u4 {
        x[w = min(w + 1, len(w) - 1)] - x[w = max(w - 1, 0), h = max(h - 2, 0)]
    }
    fn codes(x: affine<u8>[t, c], f: symmetric<i8>[o, s, c]) -> f32[t, o] {
        dot([s, c], x[t = clamp(t + s - 1, 0, len(t) - 1)], f)
    }
    fn coded_peak(x: u8[t, c]) -> u8[t, c] where s = 3 { max_over(s, x[t = clamp(t + s - 1, 0, len(t) - 1)]) }
}

#[test]
fn stencils_and_products_of_codes_verify() -> Result<(), Error> {
    [GRADIENT, CODES, CODED_PEAK, PEAK, FILTER]
        .into_iter()
        .try_for_each(|kernel| verify(kernel).map(drop))
}

#[test]
fn windows_equal_plain_loops_in_each_layout() -> Result<(), Error> {
    let (mut random, workers) = (Rng::with_seed(3), Workers::new(2).unwrap());
    for round in 0..120 {
        let (h, w) = (random.usize(3..24), random.usize(4..150));
        let c = [1, 3, 6, 16, 40, 64][random.usize(..6)];
        let stride = random.usize(1..=2);
        let edges = [Edges::Mirrored, Edges::Clamped, Edges::Wrapped][round % 3];
        let order = if random.bool() { [0, 1, 2] } else { [1, 2, 0] };
        let stored = |[h, w, c]: [usize; 3]| if order[0] == 0 { [h, w, c] } else { [c, h, w] };
        let place = |[h, w, c]: [usize; 3], i: usize, j: usize, k: usize| {
            if order[0] == 0 { (i * w + j) * c + k } else { (k * h + i) * w + j }
        };
        let (numbers, weights) = (noise(h * w * c, round as u64), noise(12 * c * c, 1));
        let folded = |at: isize, len: isize| match edges {
            Edges::Mirrored => len - 1 - (len - 1 - at.abs()).abs(),
            Edges::Clamped => at.clamp(0, len - 1),
            Edges::Wrapped => at.rem_euclid(len),
        };
        let pixel = |i: usize, j: usize, tap: usize, k: usize| {
            let row = folded((stride * i + tap / 4) as isize - 1, h as isize);
            let col = folded((stride * j + tap % 4) as isize - 2, w as isize);
            numbers[place([h, w, c], row as usize, col as usize, k)]
        };

        let shape = [h / stride, w / stride, c];
        let (x, mut y) = (
            view(&numbers, &stored([h, w, c])).permute(&order)?,
            vec![f32::NAN; shape.iter().product()],
        );
        let output = in_pool(&workers, view_mut(&mut y, &stored(shape)).permute(&order)?);
        let kind = random.usize(..3);
        match kind {
            0 => peak(x, output, stride as i32, edges)?,
            1 => filter(x, view(&weights[..12 * c], &[3, 4, c]), output, stride as i32, edges)?,
            _ => convolve(
                x,
                &Packed::over(view(&weights, &[c, 3, 4, c]), &[1, 2, 3])?,
                output,
                stride as i32,
                edges,
            )?,
        }
        for number in 0..y.len() {
            let (i, j, o) = (number / c / shape[1], number / c % shape[1], number % c);
            let expected = match kind {
                0 => (0..12).map(|tap| pixel(i, j, tap, o)).fold(f32::MIN, f32::max),
                1 => (0..12)
                    .fold(0.0, |sum, tap| pixel(i, j, tap, o).mul_add(weights[tap * c + o], sum)),
                _ => (0..12 * c).fold(0.0, |sum, k| {
                    pixel(i, j, k / c, k % c).mul_add(weights[o * 12 * c + k], sum)
                }),
            };
            assert_eq!(y[place(shape, i, j, o)], expected, "round {round}, at {i}, {j}, {o}");
        }
    }
    Ok(())
}

/// An output of nibbles is not split into regions, so its tiles cross the border.
#[test]
fn neighbours_share_no_loads_in_a_border() -> Result<(), Error> {
    kernel! {
        fn restarting(x: f32[n, c], w: f32[r, c]) -> u4[i, c] where i = len(n) {
            dot(r, x[n = if i + r < 2 { r } else { i + r - 2 }], w)
        }
    }
    let x: Vec<_> = (0..32 * 32).map(|place| (place / 32 % 4) as f32).collect();
    let mut bytes = [0_u8; 32 * 16];
    let output = ViewMut::<U4>::from_bytes(&mut bytes, &[32, 32])?;
    restarting(view(&x, &[32, 32]), view(&[1.0_f32; 3 * 32], &[3, 32]), output)?;
    // The first rows are x0 + x1 + x0, x0 + x0 + x1, x0 + x1 + x2 and x1 + x2 + x3.
    assert_eq!([0, 1, 2, 3].map(|row| bytes[16 * row]), [0x11, 0x11, 0x33, 0x66]);
    Ok(())
}
