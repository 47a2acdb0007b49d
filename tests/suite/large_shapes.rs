//! Plans calls of every size and layout, without running them. `verify` draws only small shapes, and
//! the planner decides otherwise for large ones. Validation makes any flaw in a plan an error.

use fastrand::Rng;
use kernelsmith::Attribute::{self, Bool, Choice, Float, Int, Ints};
use kernelsmith::{Backend, Dtype, Error, Kernel, Tensor, TensorMut, View, ViewMut, affine, ops};

/// The most elements in an operand. No page of them is ever touched.
const MOST_ELEMENTS: usize = 1 << 24;

/// A length, most often a small one, and often at or beside a power of two.
fn length(random: &mut Rng, most: usize) -> usize {
    let power = 1_usize << random.u32(..=most.ilog2());
    [power, power + 1, power - 1, 3 * power / 2, random.usize(..=power)][random.usize(..5)].max(1)
}

/// The strides of a shape with its axes in some order, and perhaps with gaps between its rows.
fn strides(random: &mut Rng, shape: &[usize], order: usize) -> Vec<isize> {
    let mut axes: Vec<_> = (0..shape.len()).rev().collect();
    match order {
        // Channels last.
        1 if shape.len() > 2 => axes[..shape.len() - 1].rotate_right(1),
        2 => random.shuffle(&mut axes),
        _ => {}
    }
    let (mut strides, mut stride) = (vec![0; shape.len()], 1);
    let mut gap = usize::from(random.usize(..8) == 0);
    for axis in axes {
        strides[axis] = stride as isize;
        stride *= shape[axis] + std::mem::take(&mut gap);
    }
    strides
}

struct Planner {
    random: Rng,
    input: Vec<u8>,
    output: Vec<u8>,
    planned: usize,
}

impl Planner {
    /// Plans a call on each backend. The operands are of `dtype`, but for the bias of a product.
    fn plan(
        &mut self,
        kernel: Kernel,
        dtype: Dtype,
        shapes: &[&[usize]],
        attributes: &[(&str, Attribute<'_>)],
    ) -> Result<(), Error> {
        if shapes.iter().any(|shape| shape.iter().product::<usize>() > MOST_ELEMENTS) {
            return Ok(());
        }
        let usual_order = self.random.usize(..2);
        let mut layout = |shape: &[usize]| {
            let order = if self.random.usize(..5) == 0 { 2 } else { usual_order };
            strides(&mut self.random, shape, order)
        };
        let (output_shape, input_shapes) = shapes.split_last().unwrap();
        let mut inputs = Vec::new();
        for (number, shape) in input_shapes.iter().enumerate() {
            let dtype = if number == 2 { Dtype::F32 } else { dtype };
            let all = View::from_dtype(dtype, &self.input, &[8 * self.input.len() / dtype.bits()])?;
            let view = all.with_layout(0, shape, &layout(shape))?;
            let is_quantized = dtype == Dtype::I8;
            inputs.push(if is_quantized {
                Tensor::new(affine(view, 1.0, 0))
            } else {
                Tensor::new(view)
            });
        }
        let elements = 8 * self.output.len() / dtype.bits();
        let all = ViewMut::from_dtype(dtype, &mut self.output, &[elements])?;
        let view = all.with_layout(0, output_shape, &layout(output_shape))?;
        let outputs = match dtype {
            Dtype::I8 => [TensorMut::new(affine(view, 1.0, 0))],
            _ => [TensorMut::new(view)],
        };

        let storages: Vec<_> = inputs.iter().map(Tensor::storage).collect();
        let configured = kernel.configure(&storages, &storages[..1], attributes)?;
        for backend in Backend::available() {
            if let Err(error) = configured.clone().with_backend(backend)?.prepare(&inputs, &outputs)
            {
                panic!("{error}, for {shapes:?} of {dtype} with {attributes:?} on {backend}");
            }
        }
        self.planned += 1;
        Ok(())
    }

    fn lengths<const N: usize>(&mut self, most: [usize; N]) -> [usize; N] {
        most.map(|most| length(&mut self.random, most))
    }

    fn rows(&mut self) -> Result<(), Error> {
        let shape @ [n, c, k] = self.lengths([4096; 3]);
        let axis = self.random.usize(..3);
        let reduced: Vec<_> =
            (0..3).filter(|&other| other != axis).map(|other| shape[other]).collect();
        let (axis, epsilon) = (("axis", Int(axis as i64)), ("epsilon", Float(1e-5)));
        self.plan(ops::SOFTMAX, Dtype::F32, &[&shape, &shape], &[axis])?;
        self.plan(ops::LOG_SOFTMAX, Dtype::F32, &[&shape, &shape], &[axis])?;
        self.plan(ops::REDUCE_MEAN, Dtype::F32, &[&shape, &reduced], &[axis])?;
        self.plan(ops::REDUCE_MAX, Dtype::F32, &[&shape, &reduced], &[axis])?;
        self.plan(ops::MUL, Dtype::F32, &[&shape, &[c, 1], &shape], &[])?;
        self.plan(ops::LAYER_NORM, Dtype::F32, &[&shape, &[k], &[k], &shape], &[epsilon])?;
        self.plan(ops::RMS_NORM, Dtype::F32, &[&shape, &[k], &shape], &[epsilon])?;
        let (grouped, groups) = ([n, 4 * c, k], ("groups", Int(4)));
        self.plan(
            ops::GROUP_NORM,
            Dtype::F32,
            &[&grouped, &[4 * c], &[4 * c], &grouped],
            &[groups, epsilon],
        )
    }

    fn products(&mut self, dtype: Dtype) -> Result<(), Error> {
        let [b, m, n, k] = self.lengths([64, 8192, 8192, 65_536]);
        self.plan(ops::LINEAR, dtype, &[&[m, k], &[n, k], &[n], &[m, n]], &[])?;
        self.plan(ops::MATMUL, dtype, &[&[b, m, k], &[b, k, n], &[b, m, n]], &[])?;
        let [heads, group, d] = self.lengths([8, 4, 256]);
        let (q, cache) = ([1, heads * group, m, d], [1, heads, k, d]);
        let offset = if self.random.bool() { i32::MAX.into() } else { k as i64 - m as i64 };
        let attributes =
            [("scale", Float(1.0)), ("softcap", Float(0.0)), ("causal_offset", Int(offset))];
        self.plan(ops::ATTENTION, Dtype::F32, &[&q, &cache, &cache, &q], &attributes)
    }

    fn windows(&mut self, dtype: Dtype) -> Result<(), Error> {
        let [n, groups, c, o, h, w, r, s, stride] =
            self.lengths([2, 512, 64, 64, 512, 1024, 8, 8, 2]);
        let [groups, c, o] =
            [[1, groups, o], [groups, 1, 1], [groups, c, o]][self.random.usize(..3)];
        let [i, j] = [(h, r), (w, s)].map(|(len, taps)| (len + taps / 2 * 2 - taps) / stride + 1);
        let (taps, strides) = ([r as isize, s as isize], [stride as isize; 2]);
        let pads = [r, s, r, s].map(|taps| taps as isize / 2);
        let with = |more: &[(&'static str, _)]| {
            [
                &[("strides", Ints(&strides)), ("dilations", Ints(&[1, 1])), ("pads", Ints(&pads))],
                more,
            ]
            .concat()
        };
        let (x, pooled) = ([n, groups * c, h, w], [n, groups * c, i, j]);
        let shapes: [&[usize]; 4] =
            [&x, &[groups * o, c, r, s], &[groups * o], &[n, groups * o, i, j]];
        self.plan(ops::CONV2D, dtype, &shapes, &with(&[("group", Int(groups as i64))]))?;
        let pool = [
            ("kernel", Ints(&taps)),
            ("ceil_mode", Bool(false)),
            ("count_include_pad", Bool(false)),
        ];
        self.plan(ops::MAX_POOL2D, dtype, &[&x, &pooled], &with(&pool[..2]))?;
        self.plan(ops::AVG_POOL2D, dtype, &[&x, &pooled], &with(&pool))?;
        let resized = [n, groups * c, w, h];
        self.plan(
            ops::RESIZE_LINEAR,
            dtype,
            &[&x, &resized],
            &[("coordinates", Choice("half_pixel"))],
        )
    }
}

#[test]
fn each_valid_call_has_a_valid_plan() -> Result<(), Error> {
    // Gaps can double the span of an operand.
    let [input, output] = [(); 2].map(|()| vec![0; 2 * MOST_ELEMENTS * size_of::<f32>()]);
    let mut planner = Planner { random: Rng::with_seed(1), input, output, planned: 0 };
    for round in 0..2000 {
        let dtype = [Dtype::F32, Dtype::I8][round % 2];
        planner.rows()?;
        planner.products(dtype)?;
        planner.windows(dtype)?;
    }
    assert!(planner.planned > 20_000, "{}", planner.planned);
    Ok(())
}
