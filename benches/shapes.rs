//! Times users' kernels on random shapes and layouts, to find the planner's worst choices.
//!
//! Each time is divided by an estimate of the same work on large dense operands, from rates that the same run measures.
//! Arguments pick the groups by name, and the environment variable `SEED` draws other shapes.

mod support;

use fastrand::Rng;
use kernelsmith::{Attribute, Error, Kernel, Tensor, TensorMut, kernel};
use std::time::Instant;
use support::{Data, Random};

kernel! {
    fn add(x: f32[n], y: f32[n]) -> f32[n] { x + y }
    fn product(x: f32[b, m, k], y: f32[b, n, k]) -> f32[b, m, n] { dot(k, x, y) }
    fn nearest(x: f32[b, m, k], y: f32[b, n, k]) -> f32[b, m] { min_over(n, sum_over(k, (x - y) * (x - y))) }
    fn total(x: f32[a, k, b]) -> f32[a, b] { sum_over(k, x) }

    fn window(x, i, j, r, s, stride) {
        x[h = stride * i + r - floor(len(r) / 2), w = stride * j + s - floor(len(s) / 2), else 0.0]
    }
    fn pool(x: f32[c, h, w]; stride: i32, taps: i32) -> f32[c, i, j] where r = taps, s = taps {
        sum_over([r, s], window(x, i, j, r, s, stride))
    }
    fn depthwise(x: f32[c, h, w], filter: f32[c, r, s]; stride: i32) -> f32[c, i, j] {
        dot([r, s], window(x, i, j, r, s, stride), filter)
    }
}

const CASES: usize = 200;
const LENS: [usize; 14] = [1, 2, 3, 4, 6, 8, 12, 16, 24, 49, 64, 200, 1000, 5000];
/// About how long any call takes to start, in nanoseconds.
const START: f64 = 1000.0;

/// An operand's shape, and whether its last two axes change places in memory, or its first axis goes last.
#[derive(Clone, Copy, Debug)]
enum Layout {
    Plain([usize; 3]),
    Transposed([usize; 3]),
    ChannelsLast([usize; 3]),
}

impl Layout {
    /// The shape in memory, and the order of its axes in the view.
    fn in_memory(self) -> ([usize; 3], [isize; 3]) {
        match self {
            Self::Plain(shape) => (shape, [0, 1, 2]),
            Self::Transposed([a, b, c]) => ([a, c, b], [0, 2, 1]),
            Self::ChannelsLast([c, h, w]) => ([h, w, c], [2, 0, 1]),
        }
    }

    fn len(self) -> usize {
        self.in_memory().0.iter().product()
    }
}

struct Case {
    kernel: Kernel,
    inputs: Vec<Layout>,
    /// An output of two axes has a first one of length 1 here.
    output: Layout,
    output_rank: usize,
    attributes: Vec<(&'static str, Attribute<'static>)>,
    /// The multiply-adds, or other operations that take as long.
    operations: usize,
}

impl Case {
    fn new(kernel: Kernel, inputs: &[Layout], output: Layout, operations: usize) -> Self {
        Self {
            kernel,
            inputs: inputs.into(),
            output,
            output_rank: 3,
            attributes: Vec::new(),
            operations,
        }
    }

    fn elements(&self) -> usize {
        self.inputs.iter().chain([&self.output]).map(|layout| layout.len()).sum()
    }

    /// The best time of a few runs, in nanoseconds.
    fn time(&self) -> Result<f64, Error> {
        let data = |layout: &Layout| Random::default().uniform(&layout.in_memory().0, 0.0, 1.0);
        let (inputs, mut output): (Vec<Data<f32>>, _) =
            (self.inputs.iter().map(data).collect(), data(&self.output));
        let views = inputs
            .iter()
            .zip(&self.inputs)
            .map(|(data, layout)| data.view().permute(&layout.in_memory().1));
        let inputs: Vec<_> = views.map(|view| view.map(Tensor::new)).collect::<Result<_, _>>()?;
        let mut output = output.view_mut().permute(&self.output.in_memory().1)?;
        if self.output_rank == 2 {
            let rows = output.shape()[1] as isize;
            output = output.reshape(&[rows, -1])?;
        }
        let mut outputs = [TensorMut::new(output)];
        let storages: Vec<_> = inputs.iter().map(Tensor::storage).collect();
        let configured =
            self.kernel.configure(&storages, &[outputs[0].storage()], &self.attributes)?;
        let prepared = configured.prepare(&inputs, &outputs)?;
        (0..8).try_fold(f64::INFINITY, |best, _| {
            let start = Instant::now();
            prepared.run(&inputs, &mut outputs)?;
            Ok(best.min(start.elapsed().as_secs_f64() * 1e9))
        })
    }
}

/// Some lengths whose product is in a range.
fn lens<const N: usize>(random: &mut Rng, volume: std::ops::Range<usize>) -> [usize; N] {
    loop {
        let lens = [(); N].map(|()| LENS[random.usize(..LENS.len())]);
        if volume.contains(&lens.iter().product()) {
            return lens;
        }
    }
}

fn draw_product(random: &mut Rng) -> Case {
    let [b, m, n, k] = lens(random, 200_000..3_000_000);
    let inputs = [[b, m, k], [b, n, k]]
        .map(|shape| if random.bool() { Layout::Plain(shape) } else { Layout::Transposed(shape) });
    Case::new(PRODUCT, &inputs, Layout::Plain([b, m, n]), b * m * n * k)
}

fn draw_nearest(random: &mut Rng) -> Case {
    let [b, m, n, k] = lens(random, 200_000..3_000_000);
    let inputs = [[b, m, k], [b, n, k]].map(Layout::Plain);
    // Each term is a subtraction, a multiplication and an addition.
    Case {
        output_rank: 2,
        ..Case::new(NEAREST, &inputs, Layout::Plain([1, b, m]), 3 * b * m * n * k)
    }
}

fn draw_total(random: &mut Rng) -> Case {
    let shape @ [a, k, b] = lens(random, 50_000..400_000);
    Case {
        output_rank: 2,
        ..Case::new(TOTAL, &[Layout::Plain(shape)], Layout::Plain([1, a, b]), a * k * b)
    }
}

fn draw_window(random: &mut Rng, has_weights: bool) -> Case {
    let sizes = [
        [1, 300],
        [2, 150],
        [3, 100],
        [3, 250],
        [4, 64],
        [12, 64],
        [20, 40],
        [32, 30],
        [100, 14],
        [100, 40],
    ];
    let [channels, side] = sizes[random.usize(..sizes.len())];
    let [height, width] = [(); 2].map(|()| random.usize(side / 2..3 * side / 2));
    let (stride, taps) = (random.usize(1..3), [2, 3, 3, 5, 7][random.usize(..5)]);
    let layout = if random.bool() { Layout::Plain } else { Layout::ChannelsLast };
    let output = layout([channels, height.div_ceil(stride), width.div_ceil(stride)]);
    let mut case =
        Case::new(POOL, &[layout([channels, height, width])], output, output.len() * taps * taps);
    case.attributes.push(("stride", Attribute::Int(stride as i64)));
    if has_weights {
        case.kernel = DEPTHWISE;
        case.inputs.push(Layout::ChannelsLast([channels, taps, taps]));
    } else {
        case.attributes.push(("taps", Attribute::Int(taps as i64)));
    }
    case
}

/// The nanoseconds for each multiply-add of a large product, and for each element that a long addition moves.
fn dense_rates() -> Result<[f64; 2], Error> {
    let square = Layout::Plain([1, 256, 256]);
    let product = Case::new(PRODUCT, &[square; 2], square, 256 * 256 * 256);
    let (x, mut y) = (Data::<f32>::zeros(&[1 << 18]), Data::<f32>::zeros(&[1 << 18]));
    let [copy] = support::best([&mut || add(x.slice(), x.slice(), y.slice_mut())])?;
    Ok([product.time()? / product.operations as f64, copy / (2 * x.slice().len()) as f64])
}

/// Prints the geometric mean of a group's ratios, and its worst cases.
fn report(name: &str, draw: fn(&mut Rng) -> Case) -> Result<(), Error> {
    let seed = std::env::var("SEED").ok().and_then(|seed| seed.parse().ok()).unwrap_or(0);
    let (mut random, [per_operation, per_element]) = (Rng::with_seed(seed), dense_rates()?);
    let mut ratios = Vec::new();
    for _ in 0..CASES {
        let case = draw(&mut random);
        let estimate =
            START + per_operation * case.operations as f64 + per_element * case.elements() as f64;
        ratios.push((case.time()? / estimate, case));
    }
    ratios.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mean = (ratios.iter().map(|(ratio, _)| ratio.ln()).sum::<f64>() / CASES as f64).exp();
    println!(
        "{name}: geometric mean {mean:.1}, and nine in ten within {:.1}",
        ratios[CASES / 10].0
    );
    for (ratio, case) in &ratios[..3] {
        println!("{ratio:8.1}  {:?} {:?}", case.inputs, case.attributes);
    }
    Ok(())
}

fn main() -> Result<(), Error> {
    support::run_groups(&[
        ("products", || report("Batches of products", draw_product)),
        ("nearest", || report("Distances to the nearest point", draw_nearest)),
        ("sums", || report("Sums along a middle axis", draw_total)),
        ("pools", || report("Pools", |random| draw_window(random, false))),
        ("depthwise", || report("Depthwise filters", |random| draw_window(random, true))),
    ])
}
