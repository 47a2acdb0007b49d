//! Picks that are copied or followed many at a time, beside plain loops.
//!
//! Such copies read and write more than they keep, so each operand lies against a guard page.

use crate::support::{Guarded, noise};
use fastrand::Rng;
use kernelsmith::Attribute::{self, Float, Int};
use kernelsmith::{Backend, Dtype, Error, Kernel, Tensor, TensorMut, View, ViewMut, kernel};

/// A dense tensor, whose numbers its dtype holds exactly.
struct Operand {
    dtype: Dtype,
    shape: Vec<usize>,
    numbers: Vec<f64>,
}

impl Operand {
    fn from_fn(dtype: Dtype, shape: &[usize], mut number: impl FnMut(&[usize]) -> f64) -> Self {
        let at = |flat: usize| {
            let index =
                |axis: usize| flat / shape[axis + 1..].iter().product::<usize>() % shape[axis];
            number(&Vec::from_iter((0..shape.len()).map(index)))
        };
        Self {
            dtype,
            shape: shape.to_vec(),
            numbers: (0..shape.iter().product()).map(at).collect(),
        }
    }

    /// Whole numbers in a range. Their sums and products are exact, in any order.
    fn random(
        random: &mut Rng,
        dtype: Dtype,
        shape: &[usize],
        range: std::ops::Range<i32>,
    ) -> Self {
        Self::from_fn(dtype, shape, |_| random.i32(range.clone()).into())
    }

    /// The element at some positions, unless one is outside.
    fn get(&self, at: &[f64]) -> Option<f64> {
        let flat = at.iter().zip(&self.shape).try_fold(0, |flat, (&at, &len)| {
            (at >= 0.0 && at < len as f64 && at.fract() == 0.0).then(|| flat * len + at as usize)
        });
        flat.map(|flat| self.numbers[flat])
    }

    fn at(&self, at: &[usize]) -> f64 {
        self.get(&Vec::from_iter(at.iter().map(|&at| at as f64))).unwrap()
    }

    fn bytes(&self) -> Vec<u8> {
        let encode = |&number: &f64| match self.dtype {
            Dtype::U8 => vec![number as u8],
            Dtype::I16 => (number as i16).to_ne_bytes().to_vec(),
            Dtype::I32 => (number as i32).to_ne_bytes().to_vec(),
            Dtype::F32 => (number as f32).to_ne_bytes().to_vec(),
            _ => number.to_ne_bytes().to_vec(),
        };
        self.numbers.iter().flat_map(encode).collect()
    }
}

/// Checks a call on each backend, with the guard pages before the operands and then after them.
#[track_caller]
fn check(
    kernel: Kernel,
    inputs: &[&Operand],
    attributes: &[(&str, Attribute<'_>)],
    expected: &Operand,
) -> Result<(), Error> {
    let shapes = Vec::from_iter(inputs.iter().map(|input| &input.shape));
    for (backend, at_end) in Backend::available().flat_map(|own| [(own, false), (own, true)]) {
        let guarded =
            Vec::from_iter(inputs.iter().map(|input| Guarded::new(&input.bytes(), at_end)));
        let mut tensors = Vec::new();
        for (input, bytes) in inputs.iter().zip(&guarded) {
            tensors.push(Tensor::new(View::from_dtype(input.dtype, bytes, &input.shape)?));
        }
        let wanted = expected.bytes();
        let mut written = Guarded::new(&vec![0x55; wanted.len()], at_end);
        let output =
            TensorMut::new(ViewMut::from_dtype(expected.dtype, &mut written, &expected.shape)?);
        let storages = Vec::from_iter(tensors.iter().map(Tensor::storage));
        let configured = kernel.configure(&storages, &[output.storage()], attributes)?;
        configured.with_backend(backend)?.run(&tensors, &mut [output])?;
        let wrong = written.iter().zip(&wanted).position(|(a, b)| a != b);
        assert_eq!(wrong, None, "{} of {shapes:?} with {attributes:?} on {backend}", kernel.name());
    }
    Ok(())
}

#[test]
fn short_rows_are_swapped_repeated_and_reversed() -> Result<(), Error> {
    kernel! {
        fn moved(x: T[p, c]; first_p: i32, by_p: i32, first_c: i32, by_c: i32) -> T[i, j] where T: u8 | i16 | f32 | f64 {
            x[p = first_p + by_p * i, c = first_c + by_c * j]
        }
        fn doubled(x: T[p, c]; first_p: i32, by_p: i32, first_c: i32, by_c: i32) -> T[i, j] where T: u8 | i16 | f32 | f64 {
            2 * x[p = first_p + by_p * i, c = first_c + by_c * j]
        }
    }
    let random = &mut Rng::with_seed(1);
    for round in 0..400 {
        let dtype = [Dtype::U8, Dtype::I16, Dtype::F32, Dtype::F64][round % 4];
        let (rows, cols) = (random.usize(30..90), random.usize(2..=16 / dtype.bytes_for(1)).min(5));
        let (by_p, by_c) = (random.i64(-2..=2), random.i64(-2..=2));
        let reach = |by: i64, len: usize| by.unsigned_abs() as usize * (len - 1);
        let first = |by: i64, len: usize| if by < 0 { reach(by, len) as i64 } else { 0 };
        let (first_p, first_c) = (first(by_p, rows), first(by_c, cols));
        let shape = [reach(by_p, rows) + 1, reach(by_c, cols) + random.usize(1..3)];
        let x = Operand::random(random, dtype, &shape, 0..100);
        let attributes =
            [("first_p", first_p), ("by_p", by_p), ("first_c", first_c), ("by_c", by_c)];
        for (kernel, factor) in [(MOVED, 1.0), (DOUBLED, 2.0)] {
            let expected = Operand::from_fn(dtype, &[rows, cols], |at| {
                let (p, c) = (first_p + by_p * at[0] as i64, first_c + by_c * at[1] as i64);
                factor * x.at(&[p as usize, c as usize])
            });
            check(kernel, &[&x], &attributes.map(|(name, value)| (name, Int(value))), &expected)?;
        }
    }
    Ok(())
}

#[test]
fn patches_at_looked_up_corners_may_cross_any_edge() -> Result<(), Error> {
    kernel! {
        fn patches(x: u8 | f32[h, w], top: i32[p], left: i32[p]; by: i32) -> f32[p, r, s] {
            x[h = top + r, w = left + by * s, else 7.0]
        }
    }
    let random = &mut Rng::with_seed(2);
    for round in 0..60 {
        let (count, by) = ([1, 9, 300][round % 3], random.i64(-2..=2));
        let shape = [random.usize(1..40), random.usize(1..60)];
        let x = Operand::random(random, [Dtype::U8, Dtype::F32][round % 2], &shape, 10..250);
        let [top, left] =
            shape.map(|len| Operand::random(random, Dtype::I32, &[count], -3..len as i32));
        let expected =
            Operand::from_fn(Dtype::F32, &[count, random.usize(1..5), random.usize(1..20)], |at| {
                let (h, w) = (
                    top.at(&at[..1]) + at[1] as f64,
                    left.at(&at[..1]) + (by * at[2] as i64) as f64,
                );
                x.get(&[h, w]).unwrap_or(7.0)
            });
        check(PATCHES, &[&x, &top, &left], &[("by", Int(by))], &expected)?;
    }
    Ok(())
}

#[test]
fn a_polyphase_filter_equals_a_plain_loop() -> Result<(), Error> {
    kernel! {
        fn summed(x: f32[t], f: f32[p, r]; down: i32) -> f32[j] {
            sum_over(r, x[t = floor(j * down / len(p)) + r - 3, else 0.0] * f[p = j * down % len(p)])
        }
        fn multiplied(x: f32[t], f: f32[p, r]; down: i32) -> f32[j] {
            dot(r, x[t = floor(j * down / len(p)) + r - 3, else 0.0], f[p = j * down % len(p)])
        }
    }
    let random = &mut Rng::with_seed(3);
    for (up, down, taps, len) in
        [(160, 147, 16, 1500), (3, 2, 5, 700), (2, 7, 40, 90), (5, 4, 9, 6)]
    {
        let x = Operand::random(random, Dtype::F32, &[len * down / up], 1..9);
        let f = Operand::random(random, Dtype::F32, &[up, taps], 1..9);
        let expected = Operand::from_fn(Dtype::F32, &[len], |at| {
            let (start, phase) = (at[0] * down / up, at[0] * down % up);
            let sample = |r: usize| x.get(&[(start + r) as f64 - 3.0]).unwrap_or(0.0);
            (0..taps).map(|r| sample(r) * f.at(&[phase, r])).sum()
        });
        for kernel in [SUMMED, MULTIPLIED] {
            check(kernel, &[&x, &f], &[("down", Int(down as i64))], &expected)?;
        }
    }
    Ok(())
}

#[test]
fn an_else_need_not_be_a_value_of_its_operand() -> Result<(), Error> {
    kernel! {
        fn gathered(x: u8 | i16 | f32[v], ids: i32[n]; outside: f32) -> f32[n] { x[v = ids, else outside] }
    }
    let random = &mut Rng::with_seed(4);
    let ids = Operand::random(random, Dtype::I32, &[500], -20..60);
    for dtype in [Dtype::U8, Dtype::I16, Dtype::F32] {
        let x = Operand::random(random, dtype, &[50], 1..100);
        for outside in [0.0, -0.0, 0.5, 255.0, 256.0, -1.0, -40_000.0, f64::NEG_INFINITY] {
            let expected =
                Operand::from_fn(Dtype::F32, &[500], |at| x.get(&[ids.at(at)]).unwrap_or(outside));
            check(GATHERED, &[&x, &ids], &[("outside", Float(outside))], &expected)?;
        }
    }
    Ok(())
}

/// The products are below the limit for lanes of `f32`, just above it, and far above.
#[test]
fn positions_are_exact_whatever_lanes_compute_them() -> Result<(), Error> {
    kernel! {
        fn hashed(x: f32[v]; by: i32) -> f32[n] { x[v = (n * by + 1) % len(v)] }
        fn turned(x: f32[h, w]; a: f32, b: f32) -> f32[i, j] { x[h = round(a * i - b * j + 9.5), w = floor(b * i + a * j), else -1.0] }
    }
    let random = &mut Rng::with_seed(5);
    let x = Operand::from_fn(Dtype::F32, &[997], |at| at[0] as f64);
    for by in [2093, 2099, 4201, 8389, 1_000_003] {
        let expected =
            Operand::from_fn(Dtype::F32, &[2000], |at| ((at[0] as i64 * by + 1) % 997) as f64);
        check(HASHED, &[&x], &[("by", Int(by))], &expected)?;
    }
    let image = Operand::random(random, Dtype::F32, &[40, 300], 0..1000);
    for &[a, b] in noise(12, 6).as_chunks().0 {
        let expected = Operand::from_fn(Dtype::F32, &[30, 280], |at| {
            let (i, j) = (at[0] as f32, at[1] as f32);
            let at = [(a * i - b * j + 9.5).round_ties_even(), (b * i + a * j).floor()];
            image.get(&at.map(f64::from)).unwrap_or(-1.0)
        });
        check(TURNED, &[&image], &[("a", Float(a.into())), ("b", Float(b.into()))], &expected)?;
    }
    Ok(())
}

#[test]
fn a_position_may_be_loaded_from_a_computed_place() -> Result<(), Error> {
    kernel! {
        fn paged(q: f32[d], keys: f32[b, s, d], pages: u8 | i32[n]) -> f32[t] {
            dot(d, q, keys[b = pages[n = floor(t / len(s))], s = t % len(s)])
        }
        fn mapped(x: f32[v], map: i32[m, u], ids: u8[m, n]) -> f32[m, n] { x[v = map[u = ids], else -1.0] }
    }
    let random = &mut Rng::with_seed(7);
    for (len, width, dtype) in [(5, 3, Dtype::U8), (70, 8, Dtype::I32), (333, 45, Dtype::U8)] {
        let q = Operand::random(random, Dtype::F32, &[width], 1..9);
        let keys = Operand::random(random, Dtype::F32, &[12, 16, width], 1..9);
        let pages = Operand::random(random, dtype, &[usize::div_ceil(len, 16)], 0..12);
        let expected = Operand::from_fn(Dtype::F32, &[len], |at| {
            let page = pages.at(&[at[0] / 16]) as usize;
            (0..width).map(|d| q.at(&[d]) * keys.at(&[page, at[0] % 16, d])).sum()
        });
        check(PAGED, &[&q, &keys, &pages], &[], &expected)?;

        let x = Operand::random(random, Dtype::F32, &[50], 0..1000);
        let map = Operand::random(random, Dtype::I32, &[width, 20], -5..55);
        let ids = Operand::random(random, Dtype::U8, &[width, len], 0..20);
        let expected = Operand::from_fn(Dtype::F32, &[width, len], |at| {
            x.get(&[map.at(&[at[0], ids.at(at) as usize])]).unwrap_or(-1.0)
        });
        check(MAPPED, &[&x, &map, &ids], &[], &expected)?;
    }
    Ok(())
}

#[test]
fn short_rows_may_be_looked_up_in_any_order() -> Result<(), Error> {
    kernel! {
        fn blended(x: f32[v, c], a: i32[n], b: i32[n], weight: f32[n]) -> f32[n, c] { x[v = a] * weight + x[v = b] }
        fn scored(table: f32[s, c], codes: u8 | i32[n, s]) -> f32[n] { sum_over(s, table[c = codes]) }
    }
    let random = &mut Rng::with_seed(8);
    for cols in 2..34 {
        let (len, x) =
            (random.usize(1..300), Operand::random(random, Dtype::F32, &[20, cols], 1..99));
        let [mut a, mut b, weight] = [Dtype::I32, Dtype::I32, Dtype::F32]
            .map(|dtype| Operand::random(random, dtype, &[len], 0..20));
        if cols % 2 == 0 {
            a.numbers.sort_by(f64::total_cmp);
            b.numbers.sort_by(f64::total_cmp);
        }
        let expected = Operand::from_fn(Dtype::F32, &[len, cols], |at| {
            let picked = |rows: &Operand| x.at(&[rows.at(&at[..1]) as usize, at[1]]);
            picked(&a) * weight.at(&at[..1]) + picked(&b)
        });
        check(BLENDED, &[&x, &a, &b, &weight], &[], &expected)?;

        let codes =
            Operand::random(random, [Dtype::U8, Dtype::I32][cols % 2], &[len, 20], 0..cols as i32);
        let expected = Operand::from_fn(Dtype::F32, &[len], |at| {
            (0..20).map(|s| x.at(&[s, codes.at(&[at[0], s]) as usize])).sum()
        });
        check(SCORED, &[&x, &codes], &[], &expected)?;
    }
    Ok(())
}

#[test]
fn an_exact_sum_takes_rows_of_any_length() -> Result<(), Error> {
    kernel! { fn distance(a: u8[k], b: u8[n, k]) -> i32[n] { sum_over(k, count_ones(a ^ b)) } }
    let random = &mut Rng::with_seed(9);
    for len in 1..100 {
        let (a, b) = (
            Operand::random(random, Dtype::U8, &[len], 0..256),
            Operand::random(random, Dtype::U8, &[3, len], 0..256),
        );
        let expected = Operand::from_fn(Dtype::I32, &[3], |at| {
            (0..len)
                .map(|k| f64::from((a.at(&[k]) as u8 ^ b.at(&[at[0], k]) as u8).count_ones()))
                .sum()
        });
        check(DISTANCE, &[&a, &b], &[], &expected)?;
    }
    Ok(())
}
