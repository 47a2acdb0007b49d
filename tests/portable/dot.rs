//! `dot` against a plain loop, and the calls that it refuses.

use kernelsmith::{
    Backend, Dtype, Element, Error, ErrorKind, I4, Input, Network, Packed, Pool, Tensor, TensorMut,
    View, ViewMut, affine, affine_blocked, affine_per_axis, bf16, f16, in_pool, kernel, on_backend,
    ops, symmetric, symmetric_blocked, symmetric_per_axis, verify, verify_sample,
};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

kernel! {
    type Code = u8 | i8 | u4 | i4;
    type Any = f32 | f16 | bf16 | Code | affine<Code, per_tensor | per_axis | blocked>;

    fn product(a: Any[.., m, k], b: Any[.., n, k]) -> f32[.., m, n] { dot(k, a, b) }

    fn gated(x: f32 | affine<u8>[.., k], gate: W[n, k], up: W[n, k], bias: f32[n])
        -> affine<i8 | i4, per_tensor | per_axis>[.., n]
    where
        W: symmetric<i8, per_axis>,
    {
        max(dot(k, x, gate) + bias, 0.0) * dot(k, x, up)
    }

    fn transposed(a: f32 | i8[m, k], b: i8[k, n]; shift: f64) -> (f64[n, m], i32[m, n]) {
        (dot(k, a, b) + shift, dot(k, a, b) + index(n))
    }

    fn each_row(a: f32 | i8[m, k], b: i8[m, k]) -> f32[m] { dot(k, a, b) }
}

const CODES: [Dtype; 4] = [Dtype::U8, Dtype::I8, Dtype::U4, Dtype::I4];
const FLOATS: [Dtype; 3] = [Dtype::F32, Dtype::F16, Dtype::Bf16];

struct Random(u64);

impl Random {
    fn below(&mut self, end: usize) -> usize {
        self.0 = self.0.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(0x1405_7b7e_f767_814f);
        (self.0 >> 33) as usize % end
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn float(&mut self) -> f32 {
        (self.below(2001) as f32 - 1000.0) / 333.0
    }

    /// Half of them are the least or the greatest.
    fn code(&mut self, dtype: Dtype) -> i32 {
        let count = 1 << dtype.bits();
        let least = if matches!(dtype, Dtype::I8 | Dtype::I4) { -count / 2 } else { 0 };
        let any = [(); 2].map(|()| self.below(count as usize) as i32);
        least + self.pick(&[0, count - 1, any[0], any[1]])
    }
}

/// Runs parts backwards, and counts them.
#[derive(Default)]
struct Backwards(AtomicUsize);

impl Pool for Backwards {
    fn max_parts(&self) -> usize {
        5
    }

    fn run(&self, parts: usize, task: &(dyn Fn(usize) + Sync)) {
        self.0.fetch_add(parts, Relaxed);
        (0..parts).rev().for_each(task);
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Sharing {
    Plain,
    Whole,
    Axis(usize),
    Blocks(usize, usize),
}

/// A tensor `[batch, line, k]`, as numbers and as bytes in a random layout.
struct Operand {
    dtype: Dtype,
    shape: [usize; 3],
    sharing: Sharing,
    /// The floats or the codes, in row-major order.
    numbers: Vec<f32>,
    scales: Vec<f32>,
    zeros: Option<Vec<i32>>,
    bytes: Vec<u8>,
    offset: usize,
    strides: [isize; 3],
}

fn positions([batch, lines, depth]: [usize; 3]) -> impl Iterator<Item = [usize; 3]> {
    (0..batch * lines * depth).map(move |i| [i / depth / lines, i / depth % lines, i % depth])
}

impl Operand {
    fn new(random: &mut Random, dtype: Dtype, shape: [usize; 3], sharing: Sharing) -> Self {
        let (mut strides, mut offset) = ([0; 3], random.pick(&[0, 0, 1, 8]));
        let mut span = random.pick(&[1, 1, 1, 1, 2]);
        for axis in random.pick(&[[2, 1, 0], [2, 1, 0], [1, 2, 0], [1, 2, 0], [2, 0, 1]]) {
            strides[axis] = span as isize;
            if random.below(8) == 0 {
                strides[axis] = -strides[axis];
                offset += span * shape[axis].saturating_sub(1);
            }
            span = (span * shape[axis].max(1)).next_multiple_of(random.pick(&[1, 8]));
        }
        let mut bytes = vec![0; dtype.bytes_for(span + 8)];
        let mut write = |at: [usize; 3]| {
            let reach: isize = (0..3).map(|axis| at[axis] as isize * strides[axis]).sum();
            let (number, bits) = match (dtype, random.float()) {
                (Dtype::F32, v) => (v, v.to_bits()),
                (Dtype::F16, v) => (f16::from_f32(v).into(), f16::from_f32(v).to_bits().into()),
                (Dtype::Bf16, v) => (bf16::from_f32(v).into(), bf16::from_f32(v).to_bits().into()),
                _ => {
                    let code = random.code(dtype);
                    (code as f32, code as u32 % (1 << dtype.bits()))
                }
            };
            let first = (offset as isize + reach) as usize * dtype.bits();
            let shifted = (bits << (first % 8)).to_le_bytes();
            (0..dtype.bytes_for(1)).for_each(|i| bytes[first / 8 + i] |= shifted[i]);
            number
        };
        let numbers = positions(shape).map(&mut write).collect();
        let count = match sharing {
            Sharing::Plain | Sharing::Whole => 1,
            Sharing::Axis(axis) => shape[axis],
            Sharing::Blocks(along, len) => (0..3)
                .map(|axis| shape[axis].div_ceil(if axis == along { len } else { 1 }))
                .product(),
        };
        let is_plain = sharing == Sharing::Plain;
        let scales = (0..count).map(|_| if is_plain { 1.0 } else { random.float() }).collect();
        let is_affine = !is_plain && random.below(3) != 0;
        let zeros = is_affine.then(|| (0..count).map(|_| random.code(dtype)).collect());
        Self { dtype, shape, sharing, numbers, scales, zeros, bytes, offset, strides }
    }

    /// The number less its zero point, and its scale. The batch broadcasts.
    fn read(&self, [batch, line, k]: [usize; 3]) -> (f32, f32) {
        let at = [batch % self.shape[0], line, k];
        let number = |along: usize, len: usize| {
            (0..3).fold(0, |number, axis| {
                let len = if axis == along { len } else { 1 };
                number * self.shape[axis].div_ceil(len) + at[axis] / len
            })
        };
        let own = match self.sharing {
            Sharing::Plain | Sharing::Whole => 0,
            Sharing::Axis(axis) => at[axis],
            Sharing::Blocks(along, len) => number(along, len),
        };
        let zero = self.zeros.as_ref().map_or(0, |zeros| zeros[own]);
        (self.numbers[number(0, 1)] - zero as f32, self.scales[own])
    }

    fn with<R>(&self, is_packed: bool, run: &mut dyn FnMut(Tensor<'_>) -> R) -> R {
        fn pass<R>(input: impl Input, pack: bool, run: &mut dyn FnMut(Tensor<'_>) -> R) -> R {
            match pack {
                true => run(Tensor::new(&Packed::new(input, -1).unwrap())),
                false => run(Tensor::new(input)),
            }
        }
        let all = [self.bytes.len() * 8 / self.dtype.bits()];
        let view = View::from_dtype(self.dtype, &self.bytes, &all).unwrap();
        let view = view.with_layout(self.offset, &self.shape, &self.strides).unwrap();
        let (scales, pack) = (&self.scales, is_packed);
        match (self.sharing, &self.zeros) {
            (Sharing::Plain, _) => pass(view, pack, run),
            (Sharing::Whole, None) => pass(symmetric(view, scales[0]), pack, run),
            (Sharing::Whole, Some(zeros)) => pass(affine(view, scales[0], zeros[0]), pack, run),
            (Sharing::Axis(axis), None) => {
                pass(symmetric_per_axis(view, axis as isize, scales), pack, run)
            }
            (Sharing::Axis(axis), Some(zeros)) => {
                pass(affine_per_axis(view, axis as isize, scales, zeros), pack, run)
            }
            (Sharing::Blocks(axis, len), None) => {
                pass(symmetric_blocked(view, axis as isize, len, scales), pack, run)
            }
            (Sharing::Blocks(axis, len), Some(zeros)) => {
                pass(affine_blocked(view, axis as isize, len, scales, zeros), pack, run)
            }
        }
    }
}

fn plain_loop(a: &Operand, b: &Operand, [batch, row, col]: [usize; 3]) -> f32 {
    let (depth, pair) = (a.shape[2], |k| (a.read([batch, row, k]), b.read([batch, col, k])));
    if depth == 0 || FLOATS.contains(&a.dtype) || FLOATS.contains(&b.dtype) {
        return (0..depth).map(pair).fold(0.0, |sum, (a, b)| (a.0 * a.1).mul_add(b.0 * b.1, sum));
    }
    let group = match (a.sharing, b.sharing) {
        (Sharing::Blocks(_, len), _) | (_, Sharing::Blocks(_, len)) => len.min(depth),
        _ => depth,
    };
    (0..depth).step_by(group).fold(-0.0, |sum, first| {
        let products = (first..depth.min(first + group)).map(pair).map(|(a, b)| (a.0 * b.0) as i64);
        let ((_, a_scale), (_, b_scale)) = pair(first);
        sum + products.sum::<i64>() as f32 * (a_scale * b_scale)
    })
}

fn result_shape(a: &Operand, b: &Operand) -> [usize; 3] {
    [a.shape[0].max(b.shape[0]), a.shape[1], b.shape[1]]
}

fn multiply(
    a: &Operand,
    b: &Operand,
    is_packed: bool,
    backend: Backend,
    pool: Option<&dyn Pool>,
) -> Result<Vec<f32>, Error> {
    let shape = result_shape(a, b);
    let mut y = vec![f32::NAN; shape.iter().product()];
    a.with(false, &mut |a| {
        b.with(is_packed, &mut |b| {
            let kernel =
                PRODUCT.configure(&[a.storage(), b.storage()], &[Dtype::F32.into()], &[])?;
            let y = on_backend(backend, ViewMut::new(&mut y, &shape)?);
            let y = match pool {
                Some(pool) => TensorMut::new(in_pool(pool, y)),
                None => TensorMut::new(y),
            };
            kernel.run(&[a, b], &mut [y])
        })
    })?;
    Ok(y)
}

/// Checks every backend, packed and not, and with and without threads.
fn check(a: &Operand, b: &Operand, pool: &dyn Pool) {
    let expected: Vec<f32> = positions(result_shape(a, b)).map(|at| plain_loop(a, b, at)).collect();
    let describe =
        |x: &Operand| (x.dtype, x.shape, x.sharing, x.zeros.is_some(), x.offset, x.strides);
    for (i, backend) in Backend::available().enumerate() {
        for is_packed in [false, true] {
            let pool = (is_packed == (i % 2 == 0)).then_some(pool);
            let y = multiply(a, b, is_packed, backend, pool).unwrap();
            let wrong =
                y.iter().zip(&expected).enumerate().find(|(_, (y, e))| y.to_bits() != e.to_bits());
            assert_eq!(
                wrong,
                None,
                "{:?} by {:?}, {backend}, packed: {is_packed}",
                describe(a),
                describe(b)
            );
        }
    }
}

/// Two operands that `dot` takes, in any way that their dtypes can be quantized.
fn random_pair(
    random: &mut Random,
    dtypes: [Dtype; 2],
    [m, n, k]: [usize; 3],
    batch: usize,
) -> [Operand; 2] {
    let block = random.pick(&[1, 3, 8, 20, 32, 32, 128, 1027, 2048, usize::MAX]);
    let blocks = Sharing::Blocks(2, block);
    let mut sharings =
        vec![Sharing::Plain, Sharing::Whole, Sharing::Axis(0), Sharing::Axis(1), blocks, blocks];
    if dtypes.iter().any(|dtype| FLOATS.contains(dtype)) {
        sharings.extend([Sharing::Axis(2), Sharing::Blocks(1, 5), Sharing::Blocks(0, 2)]);
    }
    [(dtypes[0], m), (dtypes[1], n)].map(|(dtype, lines)| {
        let sharing = if FLOATS.contains(&dtype) { Sharing::Plain } else { random.pick(&sharings) };
        let shape = [random.pick(&[1, batch]), lines, k];
        Operand::new(random, dtype, shape, sharing)
    })
}

#[test]
fn every_pair_of_dtypes_matches_a_plain_loop() {
    let (mut random, dtypes) = (Random(1), [&CODES[..], &FLOATS].concat());
    for dtypes in dtypes.iter().flat_map(|&a| dtypes.iter().map(move |&b| [a, b])) {
        for _ in 0..5 {
            let m = random.pick(&[0, 1, 1, 1, 2, 3, 5, 7, 15]);
            let n = random.pick(&[1, 2, 17, 31, 32, 33, 64, 70]);
            let k = random.pick(&[0, 1, 3, 4, 7, 8, 31, 32, 45, 64, 130]);
            let [a, b] = random_pair(&mut random, dtypes, [m, n, k], 3);
            check(&a, &b, &Backwards::default());
        }
    }
}

/// One row reads columns that lie along `k` in place, in lines of the cache and in chunks of columns.
#[test]
fn every_pair_with_a_lone_row_matches_a_plain_loop() {
    let (mut random, lefts) = (Random(5), [&CODES[..], &[Dtype::F32]].concat());
    for right in [&CODES[..2], &FLOATS].concat() {
        for (&left, [n, k]) in lefts
            .iter()
            .flat_map(|left| [[17, 33], [48, 200], [70, 1031], [33, 4200]].map(|size| (left, size)))
        {
            let mut pairs =
                std::iter::repeat_with(|| random_pair(&mut random, [left, right], [1, n, k], 2));
            let [a, b] = pairs.find(|[_, b]| b.strides[2] == 1).expect("there is no end of pairs");
            check(&a, &b, &Backwards::default());
        }
    }
}

#[test]
fn a_lone_row_meets_weights_that_are_picked_or_computed() -> Result<(), Error> {
    kernel! {
        fn expert(x: T[k], w: T[e, n, k], chosen: i32[]) -> f32[n] where T: f32 | i8 { dot(k, x, w[e = chosen]) }
        fn shifted(x: T[k], w: T[n, j]) -> f32[n] where T: f32 | i8 { dot(k, x, w[j = k + 3]) }
        fn sliding(x: T[k], w: T[j]) -> f32[n] where T: f32 | i8 { dot(k, x, w[j = 2 * n + k]) }
        fn doubled(x: f32[k], w: f32[n, k]) -> f32[n] { dot(k, x, w + w) }
    }
    let (n, k) = (40, 70);
    let codes: Vec<_> = (0..3 * n * k).map(|i| (i * i % 251) as i8).collect();
    let floats: Vec<_> = codes.iter().map(|&code| f32::from(code)).collect();
    let sums = |start_of: &dyn Fn(usize) -> usize| -> Vec<f32> {
        (0..n)
            .map(|column| {
                floats[..k].iter().zip(&floats[start_of(column)..]).map(|(x, w)| x * w).sum()
            })
            .collect()
    };
    let mut y = vec![0.0_f32; n];
    macro_rules! check {
        ($all:ident) => {
            expert(&$all[..k], View::new(&$all, &[3, n, k])?, View::new(&[2], &[])?, &mut y)?;
            assert_eq!(y, sums(&|column| (2 * n + column) * k));
            shifted(&$all[..k], View::new(&$all[..2 * n * k], &[n, 2 * k])?, &mut y)?;
            assert_eq!(y, sums(&|column| 2 * k * column + 3));
            sliding(&$all[..k], &$all, &mut y)?;
            assert_eq!(y, sums(&|column| 2 * column));
        };
    }
    check!(codes);
    check!(floats);
    doubled(&floats[..k], View::new(&floats[..n * k], &[n, k])?, &mut y)?;
    assert_eq!(y.iter().map(|y| y / 2.0).collect::<Vec<_>>(), sums(&|column| column * k));
    Ok(())
}

/// Without VNNI, packed weights like these are summed in pairs, and the few steps at which a pair could
/// saturate are taken twice.
#[test]
fn every_pair_of_weights_is_exact_where_few_could_saturate() -> Result<(), Error> {
    let mut random = Random(3);
    let large = [[127, 127], [-128, -128], [127, 2], [-128, -1], [127, 1], [-128, 127]];
    for [m, n, k] in [[1, 40, 256], [4, 16, 64], [13, 33, 130], [50, 70, 2101]] {
        let mut weights: Vec<_> =
            (0..n * k).map(|_| (random.below(128) as i32 - 64) as i8).collect();
        for _ in 0..weights.len() / 300 {
            let place = random.below(weights.len() - 1);
            weights[place..place + 2].copy_from_slice(&random.pick(&large));
        }
        let codes: Vec<_> = (0..m * k).map(|_| random.code(Dtype::U8) as u8).collect();
        let sum = |i: usize| {
            let terms = codes[i / n * k..].iter().zip(&weights[i % n * k..][..k]);
            terms.map(|(&a, &b)| (i32::from(a) - 7) * i32::from(b)).sum::<i32>() as f32
        };
        let expected: Vec<_> = (0..m * n).map(sum).collect();

        let signed: Vec<_> = codes.iter().map(|&code| (code ^ 0x80) as i8).collect();
        let packed = Packed::new(View::new(&weights, &[n, k])?, 1)?;
        for backend in Backend::available() {
            let mut y = [vec![0.0_f32; m * n], vec![0.0; m * n]];
            let [of_unsigned, of_signed] = &mut y;
            let output = on_backend(backend, ViewMut::new(of_unsigned, &[m, n])?);
            product(affine(View::new(&codes, &[m, k])?, 1.0, 7), &packed, output)?;
            let output = on_backend(backend, ViewMut::new(of_signed, &[m, n])?);
            product(affine(View::new(&signed, &[m, k])?, 1.0, 7 - 128), &packed, output)?;
            assert!(y.iter().all(|y| *y == expected), "{m} x {n} x {k} on {backend}");
        }
    }
    Ok(())
}

/// Two steps of such weights are summed together where the codes are small enough for that. Each group of four
/// here is just within a limit or just past it, and so is each largest code.
#[test]
fn every_pair_of_steps_is_exact_at_the_limits_of_an_i16() -> Result<(), Error> {
    let mut random = Random(4);
    let groups = [[32, 32, 32, 32], [32, 32, 32, 33], [64, 64, 65, 65], [64, 65, 65, 65], [127; 4]];
    let [m, n, k] = [5, 40, 132];
    for (group, sign) in groups.into_iter().flat_map(|group| [(group, 1), (group, -1)]) {
        let mut weights = vec![0_i8; n * k];
        for column in weights.chunks_mut(k).step_by(3) {
            // The same half of two neighbouring words of four weights.
            let first = 2 * random.below(k / 2 - 2);
            for (place, weight) in [0, 1, 4, 5].into_iter().zip(group) {
                column[first + place] = sign * weight;
            }
        }
        let packed = Packed::new(View::new(&weights, &[n, k])?, 1)?;
        for largest in [63, 64, 127, 128, 255] {
            let large_row = random.below(m);
            let codes: Vec<u8> =
                (0..m * k).map(|i| if i / k == large_row { largest } else { 1 }).collect();
            let sum = |i: usize| {
                let total: i32 =
                    weights[i % n * k..][..k].iter().map(|&weight| i32::from(weight)).sum();
                (i32::from(codes[i / n * k]) * total) as f32
            };
            let expected: Vec<_> = (0..m * n).map(sum).collect();
            for backend in Backend::available() {
                let mut y = vec![0.0_f32; m * n];
                let output = on_backend(backend, ViewMut::new(&mut y, &[m, n])?);
                product(affine(View::new(&codes, &[m, k])?, 1.0, 0), &packed, output)?;
                assert!(y == expected, "{sign} times {group:?} by {largest} on {backend}");
            }
        }
    }
    Ok(())
}

#[test]
fn tiles_slabs_and_threads_change_no_bit() {
    let (mut random, pool) = (Random(2), Backwards::default());
    let dtypes = [&CODES[..], &CODES, &FLOATS].concat();
    let sizes = [
        [1, 1030, 130],
        [1, 33, 17_000],
        [101, 130, 20],
        [3, 34, 2100],
        [60, 3, 1100],
        [13, 33, 1100],
    ];
    for size in sizes {
        for _ in 0..3 {
            let dtypes = [(); 2].map(|()| random.pick(&dtypes));
            let [a, b] = random_pair(&mut random, dtypes, size, 2);
            check(&a, &b, &pool);
        }
    }
    assert!(pool.0.into_inner() > 0, "no call was split");
}

#[test]
fn a_last_half_panel_goes_on_from_piece_to_piece() {
    let mut random = Random(9);
    for size in [[3, 17, 5], [7, 24, 1102], [9, 37, 1101], [5, 25, 7]] {
        let [a, b] = random_pair(&mut random, [Dtype::F32; 2], size, 1);
        check(&a, &b, &Backwards::default());
    }
}

#[test]
fn sums_beyond_i32_are_exact() {
    const K: usize = 140_001;
    let (a, b) = (vec![255_u8; 2 * K], vec![-128_i8; 3 * K]);
    let (a, b) =
        (View::new(&a, &[2, K]).unwrap(), affine(View::new(&b, &[3, K]).unwrap(), 1.0, 127));
    let packed = Packed::new(b, 1).unwrap();
    for backend in Backend::available() {
        let mut y = [[0.0_f32; 6]; 2];
        let [first, second] =
            y.each_mut().map(|y| on_backend(backend, ViewMut::new(y, &[2, 3]).unwrap()));
        product(a, b, first).unwrap();
        product(a, &packed, second).unwrap();
        assert_eq!(y, [[(-255 * 255 * K as i64) as f32; 6]; 2]);
    }
    let mut random = Random(3);
    for (dtype, sharing) in [(Dtype::I8, Sharing::Axis(1)), (Dtype::U4, Sharing::Blocks(2, 70_003))]
    {
        let a = Operand::new(&mut random, Dtype::U8, [1, 2, 75_000], Sharing::Whole);
        check(
            &a,
            &Operand::new(&mut random, dtype, [1, 3, 75_000], sharing),
            &Backwards::default(),
        );
    }
}

#[test]
fn one_row_splits_along_columns_even_into_nibbles() {
    let (mut random, n, k) = (Random(4), 1001, 2100);
    let x: Vec<u8> = (0..k).map(|_| random.code(Dtype::U8) as u8).collect();
    let w: Vec<i8> = (0..n * k).map(|_| random.code(Dtype::I8) as i8).collect();
    let bias: Vec<f32> = (0..n).map(|_| random.float()).collect();
    let (x, w) = (affine(&x, 0.01, 128), View::new(&w, &[n, k]).unwrap());
    let scales = vec![1e-3_f32; n];
    let [gate, up] = [w, w.reverse(0).unwrap()].map(|w| symmetric_per_axis(w, 0, &scales));
    let (mut alone, mut split, pool) = (vec![I4(0); 501], vec![I4(0); 501], Backwards::default());
    gated(x, gate, up, &bias, symmetric(ViewMut::new(&mut alone, &[n]).unwrap(), 4.0)).unwrap();
    let y = symmetric(ViewMut::new(&mut split, &[n]).unwrap(), 4.0);
    gated(x, &Packed::new(gate, 1).unwrap(), up, &bias, in_pool(&pool, y)).unwrap();
    assert!(pool.0.into_inner() > 1 && alone.iter().any(|&pair| pair != alone[0]));
    assert_eq!(alone, split);
}

#[test]
fn epilogues_match_the_reference() {
    for kernel in [GATED, TRANSPOSED, EACH_ROW] {
        verify(kernel).unwrap();
    }
    verify_sample(PRODUCT, 5, 12).unwrap();
}

#[test]
fn packed_lines_can_be_a_batch() {
    let codes: Vec<i8> = (0..40 * 5).map(|i| (i / 5) as i8).collect();
    let (codes, mut y) = (View::new(&codes, &[40, 5]).unwrap(), [0.0_f32; 40]);
    each_row(codes, &Packed::new(codes, 1).unwrap(), &mut y).unwrap();
    assert_eq!(y, std::array::from_fn(|row| (5 * row * row) as f32));
}

#[test]
fn a_network_takes_packed_weights_that_outlive_their_source() {
    let weights = {
        let (codes, scales) =
            (vec![1_i8, 2, 3, 4, 5, 6], vec![f16::ONE, f16::NEG_ONE, f16::from(2_u8)]);
        Packed::new(symmetric_per_axis(View::new(&codes, &[2, 3]).unwrap(), 1, &scales), 0).unwrap()
    };
    let weights = std::thread::spawn(|| weights).join().unwrap();
    assert_eq!(weights.shape(), [2, 3]);
    assert_eq!(weights.storage().to_string(), "symmetric<i8, per_axis>");
    let mut network = Network::new();
    let (x, w, y) =
        (network.input(Dtype::F32, &[1, 2]), network.constant(&weights), network.value(Dtype::F32));
    network.node("project", ops::MATMUL, &[x, w], &[y], &[]);
    network.output(y);
    let mut result = [0.0_f32; 3];
    let input = Tensor::new(View::new(&[1.0_f32, 10.0], &[1, 2]).unwrap());
    let output = TensorMut::new(ViewMut::new(&mut result, &[1, 3]).unwrap());
    network.compile(Backend::ALL).unwrap().run(&[(x, input)], &mut [(y, output)]).unwrap();
    assert_eq!(result, [41.0, -52.0, 126.0]);
}

#[test]
fn scales_that_vary_inside_an_integer_sum_are_refused() {
    for (a, b, culprit) in [
        (Sharing::Axis(2), Sharing::Whole, "a"),
        (Sharing::Plain, Sharing::Axis(2), "b"),
        (Sharing::Whole, Sharing::Blocks(1, 2), "b"),
        (Sharing::Blocks(2, 4), Sharing::Blocks(2, 8), "b"),
    ] {
        let [a, b] =
            [a, b].map(|sharing| Operand::new(&mut Random(6), Dtype::I8, [1, 4, 16], sharing));
        for is_packed in [false, true] {
            let error = multiply(&a, &b, is_packed, Backend::Scalar, None).unwrap_err();
            assert_eq!((error.kind(), error.operand()), (ErrorKind::Quantization, Some(culprit)));
        }
    }
}

#[test]
fn misuses_of_packing_are_refused() {
    let codes = View::new(&[1_i8, 2, 3, 4], &[2, 2]).unwrap();
    let (along_k, along_n) = (Packed::new(codes, 1).unwrap(), Packed::new(codes, 0).unwrap());
    let mut y = [7.0_f32; 4];
    let mut view = ViewMut::new(&mut y, &[2, 2]).unwrap();
    let huge = View::new(&[0.0_f32], &[1]).unwrap().broadcast(&[1, isize::MAX as usize]).unwrap();
    for (error, kind) in [
        (product(codes, &along_n, view.reborrow()).err(), ErrorKind::Axis),
        (product(&along_k, codes, view.reborrow()).err(), ErrorKind::Unsupported),
        (product(codes, symmetric(&along_k, 2.0), view.reborrow()).err(), ErrorKind::Quantization),
        (Packed::new(&along_k, 1).err(), ErrorKind::Unsupported),
        (Packed::new(codes, 2).err(), ErrorKind::Axis),
        (Packed::new(&[1_i32], 0).err(), ErrorKind::Unsupported),
        (Packed::new(symmetric_per_axis(codes, 0, &[1.0_f32]), 1).err(), ErrorKind::Quantization),
        (Packed::new(huge, 1).err(), ErrorKind::Overflow),
    ] {
        assert_eq!(error.map(|error| error.kind()), Some(kind));
    }
    assert_eq!(y, [7.0; 4]);
}

#[test]
fn one_row_by_weights_in_place_has_the_bits_of_packed_ones() -> Result<(), Error> {
    kernel! {
        fn lone(x: f32 | i8[k], w: f32 | f16 | bf16 | u8 | i8[n, k]) -> f32[n] { dot(k, x, w) }
    }
    fn check<X: Element, W: Element>(x: fn(u8) -> X, w: fn(u8) -> W) -> Result<(), Error> {
        let byte = |i: usize| (i * i / 7) as u8;
        for [n, k] in [[32, 8], [64, 20], [100, 37], [96, 404], [32, 1300]] {
            let (x, w): (Vec<_>, Vec<_>) =
                ((0..k).map(byte).map(x).collect(), (0..n * k).map(byte).map(w).collect());
            let (x, w) = (Tensor::new(&x), Tensor::new(View::new(&w, &[n, k])?));
            let (call, packed) = (
                LONE.configure(&[x.storage(), w.storage()], &[Dtype::F32.into()], &[])?,
                Packed::new(w, 1)?,
            );
            for backend in Backend::available() {
                let [in_place, expected] = [w, Tensor::new(&packed)].map(|w| {
                    let mut y = vec![0.0_f32; n];
                    let output = TensorMut::new(ViewMut::new(&mut y, &[n])?);
                    call.clone().with_backend(backend)?.run(&[x, w], &mut [output]).map(|()| y)
                });
                assert_eq!(in_place?, expected?, "{n} x {k} on {backend}");
            }
        }
        Ok(())
    }
    let real = |byte: u8| f32::from(byte) / 77.0 - 1.5;
    check(real, real)?;
    check(real, |byte| f16::from_f32(f32::from(byte) / 9.0))?;
    check(real, |byte| bf16::from_f32(f32::from(byte) / 9.0))?;
    check(u8::cast_signed, u8::cast_signed)?;
    check(u8::cast_signed, |byte| byte)
}
