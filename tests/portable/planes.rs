//! Windows whose lanes run along the lines of an image, which are read from padded lines or else with masks.

use crate::narrow::{Operand, run_everywhere};
use crate::support::{Guarded, noise};
use fastrand::Rng;
use kernelsmith::Attribute::Ints;
use kernelsmith::{Dtype, Error, Tensor, View, Workers, f16, kernel};

kernel! {
    fn greatest(x: f32[h, w, c]; taps: [i32; 2], stride: [i32; 2], step: [i32; 2], pad: [i32; 2]) -> f32[i, j, c] where r = taps[0], s = taps[1] {
        max_over([r, s], x[h = i * stride[0] + r * step[0] - pad[0], w = j * stride[1] + s * step[1] - pad[1], else -0.25])
    }
    fn sum_of_bytes(x: u8[h, w, c]; taps: [i32; 2], stride: [i32; 2], step: [i32; 2], pad: [i32; 2]) -> f32[i, j, c] where r = taps[0], s = taps[1] {
        sum_over([s, r], x[h = i * stride[0] + r * step[0] - pad[0], w = j * stride[1] + s * step[1] - pad[1], else 7]) as i32
    }
    fn sum_with_masks(x: u8[h, w, c]; taps: [i32; 2], stride: [i32; 2], step: [i32; 2], pad: [i32; 2]) -> f32[i, j, c] where r = taps[0], s = taps[1] {
        sum_over([r, s], x[h = i * stride[0] + r * step[0] - pad[0], w = j * stride[1] + s * step[1] - pad[1], else 300]) as i32
    }
    fn depthwise(x: f16[h, w, c], weights: f32[r, s, c]; stride: [i32; 2], step: [i32; 2], pad: [i32; 2]) -> f32[i, j, c] {
        dot([r, s], x[h = i * stride[0] + r * step[0] - pad[0], w = j * stride[1] + s * step[1] - pad[1], else 0.5], weights)
    }
    fn filter(x: T[h, w, c], weights: T[r, s]; stride: [i32; 2], step: [i32; 2], pad: [i32; 2]) -> f32[i, j, c] where T: f32 | affine<u8> {
        dot([r, s], x[h = i * stride[0] + r * step[0] - pad[0], w = j * stride[1] + s * step[1] - pad[1], else 0.0], weights)
    }
    fn sum_of_stored(x: f32[h, w, c]; taps: [i32; 2], stride: [i32; 2], step: [i32; 2], pad: [i32; 2]) -> f32[i, j, c] where r = taps[0], s = taps[1] {
        sum_over([r, s], floor(8.0 * exp(x))[h = i * stride[0] + r * step[0] - pad[0], w = j * stride[1] + s * step[1] - pad[1], else 0.0])
    }
    fn whole_exponentials(x: f32[..]) -> f32[..] { floor(8.0 * exp(x)) }
    fn cross(x: u8[h, w]) -> f32[h, w] {
        (x[w = w - 1, else 1] ^ x[w = w + 1, else 2] ^ x[h = h - 1, else 4] ^ x[h = h + 1, else 8]) as i32
    }
}

/// A window over an image, whose output may be larger or smaller than that.
#[derive(Debug)]
struct Case {
    image: [usize; 3],
    output: [usize; 3],
    taps: [isize; 2],
    stride: [isize; 2],
    step: [isize; 2],
    pad: [isize; 2],
}

impl Case {
    /// The widest images take several tiles for each line, which then start within a pixel.
    fn draw(random: &mut Rng) -> Self {
        let channels = [1, 1, 2, 3, 5][random.usize(..5)];
        let (height, width) = match random.usize(..6) {
            0 => (random.usize(1..12), random.usize(500..900)),
            1 => (random.usize(60..90), random.usize(30..70)),
            _ => (random.usize(1..12), random.usize(1..70)),
        };
        let stride = [(); 2].map(|()| [1, 1, 2, 2, 3][random.usize(..5)]);
        let mut near = |len: usize| len.saturating_add_signed(random.isize(-2..5)).max(1);
        Self {
            image: [height, width, channels],
            output: [near(height / stride[0]), near(width / stride[1]), channels],
            stride: stride.map(|stride| stride as isize),
            taps: [random.isize(1..6), random.isize(2..6)],
            step: [random.isize(1..3), random.isize(1..3)],
            pad: [random.isize(-1..5), random.isize(-1..5)],
        }
    }

    /// For each output, the fold of its taps in order. Each comes as its number and its channel, and its element if that is inside.
    fn fold(
        &self,
        x: &[f32],
        start: f32,
        add: impl Fn(f32, [usize; 2], Option<f32>) -> f32,
    ) -> Vec<f32> {
        let ([height, width, channels], [rows, cols, _]) = (self.image, self.output);
        let position = |axis: usize, output: usize, tap: isize, len: usize| {
            usize::try_from(
                output as isize * self.stride[axis] + tap * self.step[axis] - self.pad[axis],
            )
            .ok()
            .filter(|&at| at < len)
        };
        let result = |number: usize| {
            let (i, j, c) = (number / channels / cols, number / channels % cols, number % channels);
            (0..self.taps[0] * self.taps[1]).fold(start, |folded, tap| {
                let pixel = position(0, i, tap / self.taps[1], height).zip(position(
                    1,
                    j,
                    tap % self.taps[1],
                    width,
                ));
                add(
                    folded,
                    [tap as usize, c],
                    pixel.map(|(h, w)| x[(h * width + w) * channels + c]),
                )
            })
        };
        (0..rows * cols * channels).map(result).collect()
    }
}

#[test]
fn reductions_along_lines_equal_a_plain_loop() -> Result<(), Error> {
    let (mut random, workers) = (Rng::with_seed(1), Workers::new(2).unwrap());
    for _ in 0..60 {
        let case = Case::draw(&mut random);
        let attributes = [
            ("taps", Ints(&case.taps)),
            ("stride", Ints(&case.stride)),
            ("step", Ints(&case.step)),
            ("pad", Ints(&case.pad)),
        ];
        let run = |kernel, x| {
            run_everywhere(kernel, &[x], &attributes, (Dtype::F32, &case.output), &workers)
        };

        let x = Operand::new(&mut random, Dtype::F32, &case.image);
        let maxima = case.fold(&x.numbers, f32::MIN, |most, _, x| most.max(x.unwrap_or(-0.25)));
        assert_eq!(run(GREATEST, x.tensor()?)?, maxima, "{case:?}");

        let terms = run_everywhere(
            WHOLE_EXPONENTIALS,
            &[x.tensor()?],
            &[],
            (Dtype::F32, &case.image),
            &workers,
        )?;
        let sums = case.fold(&terms, 0.0, |sum, _, term| sum + term.unwrap_or(0.0));
        assert_eq!(run(SUM_OF_STORED, x.tensor()?)?, sums, "{case:?}");

        let bytes: Vec<_> = x.numbers.iter().map(|_| random.u8(..)).collect();
        let numbers: Vec<_> = bytes.iter().copied().map(f32::from).collect();
        let bytes = Guarded::new(&bytes, random.bool());
        for (kernel, outside) in [(SUM_OF_BYTES, 7.0), (SUM_WITH_MASKS, 300.0)] {
            let sums = case.fold(&numbers, 0.0, |sum, _, x| sum + x.unwrap_or(outside));
            assert_eq!(
                run(kernel, Tensor::new(View::new(&bytes, &case.image)?))?,
                sums,
                "{case:?}"
            );
        }
    }
    Ok(())
}

#[test]
fn filters_along_lines_equal_a_plain_loop() -> Result<(), Error> {
    let (mut random, workers) = (Rng::with_seed(2), Workers::new(2).unwrap());
    for dtype in [Dtype::F32, Dtype::U8].repeat(30) {
        let case = Case::draw(&mut random);
        let x = Operand::new(&mut random, dtype, &case.image);
        let weights = Operand::new(&mut random, dtype, &case.taps.map(|taps| taps as usize));
        let attributes =
            [("stride", Ints(&case.stride)), ("step", Ints(&case.step)), ("pad", Ints(&case.pad))];
        let inputs = [x.tensor()?, weights.tensor()?];
        let y = run_everywhere(FILTER, &inputs, &attributes, (Dtype::F32, &case.output), &workers)?;
        let add = |sum, [tap, _]: [usize; 2], x: Option<f32>| {
            x.unwrap_or(0.0).mul_add(weights.numbers[tap], sum)
        };
        assert_eq!(y, case.fold(&x.numbers, 0.0, add), "{case:?} of {dtype}");
    }
    Ok(())
}

/// With many channels the lines are widened into a sliding buffer, and with few they are padded.
#[test]
fn depthwise_filters_of_halves_equal_a_plain_loop() -> Result<(), Error> {
    let (mut random, workers) = (Rng::with_seed(4), Workers::new(2).unwrap());
    for channels in [1, 3, 12, 20, 64, 200].repeat(6) {
        let mut case = Case::draw(&mut random);
        case.image = [case.image[0].min(9), case.image[1].min(40), channels];
        case.output = [case.output[0].min(9), case.output[1].min(40), channels];
        let halves =
            noise(case.image.iter().product(), random.u64(..)).into_iter().map(f16::from_f32);
        let numbers: Vec<_> = halves.clone().map(f16::to_f32).collect();
        let bytes =
            Guarded::new(&halves.flat_map(f16::to_ne_bytes).collect::<Vec<_>>(), random.bool());
        let [rows, cols] = case.taps.map(|taps| taps as usize);
        let weights = Operand::new(&mut random, Dtype::F32, &[rows, cols, channels]);
        let attributes =
            [("stride", Ints(&case.stride)), ("step", Ints(&case.step)), ("pad", Ints(&case.pad))];
        let inputs =
            [Tensor::new(View::from_dtype(Dtype::F16, &bytes, &case.image)?), weights.tensor()?];
        let y =
            run_everywhere(DEPTHWISE, &inputs, &attributes, (Dtype::F32, &case.output), &workers)?;
        let add = |sum, [tap, c]: [usize; 2], x: Option<f32>| {
            x.unwrap_or(0.5).mul_add(weights.numbers[tap * channels + c], sum)
        };
        assert_eq!(y, case.fold(&numbers, 0.0, add), "{case:?}");
    }
    Ok(())
}

/// Only the first and the last chunk of the image may not be loaded whole.
#[test]
fn a_stencil_of_bytes_reads_nothing_beyond_its_image() -> Result<(), Error> {
    let (mut random, workers) = (Rng::with_seed(3), Workers::new(2).unwrap());
    for (width, is_at_end) in
        [1, 17, 31, 32, 33, 70].into_iter().flat_map(|width| [(width, false), (width, true)])
    {
        let shape = [5, width];
        let bytes: Vec<_> = (0..5 * width).map(|_| random.u8(..)).collect();
        let guarded = Guarded::new(&bytes, is_at_end);
        let x = Tensor::new(View::new(&guarded, &shape)?);
        let y = run_everywhere(CROSS, &[x], &[], (Dtype::F32, &shape), &workers)?;
        for (at, &result) in y.iter().enumerate() {
            let left = if at % width == 0 { 1 } else { bytes[at - 1] };
            let right = if at % width == width - 1 { 2 } else { bytes[at + 1] };
            let above = at.checked_sub(width).map_or(4, |above| bytes[above]);
            let below = bytes.get(at + width).copied().unwrap_or(8);
            assert_eq!(result, f32::from(left ^ right ^ above ^ below), "{at} of 5 x {width}");
        }
    }
    Ok(())
}
