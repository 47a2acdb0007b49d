//! Makes up a whole call of one variant: its attributes, parameters, layouts and data.

use super::buffer::Buffer;
use super::numbers::{decode, encode, limits, power_of_two};
use super::shapes::{Request, Shapes};
use super::values::{self, Values};
use crate::api::kernel::Compiled;
use crate::words::program::{AttributeKind, AxisId, OperandId, Program};
use crate::words::random::Random;
use crate::{
    Attribute, Configured, Dtype, Error, Granularity, Kernel, Scheme, Storage, Tensor, TensorMut,
    affine, affine_blocked, affine_per_axis, symmetric, symmetric_blocked, symmetric_per_axis,
};
use alloc::{vec, vec::Vec};

const BLOCKS: &[usize] = &[1, 2, 3, 7, 16, 32, 32, 32, 33, 64, 128];

pub(super) struct Case {
    pub(super) configured: Configured,
    inputs: Vec<Buffer>,
    /// The outputs before a call.
    blanks: Vec<Buffer>,
    quantizations: Vec<Option<Quantization>>,
}

struct Quantization {
    granularity: Granularity,
    axis: isize,
    block: usize,
    /// The scale of the tensor, or one that the others are near.
    scale: f32,
    scales: Buffer,
    /// That of the tensor, and the list.
    zeros: Option<(i32, Buffer)>,
    ties_away: bool,
}

/// Gives `$finish` the view with its quantization, whose type depends on the scheme.
macro_rules! quantized {
    ($view:expr, $quantization:expr, $finish:path) => {{
        let view = $view;
        macro_rules! finish {
            ($q:ident, $operand:expr) => {
                if $q.ties_away { $finish($operand.ties_away()) } else { $finish($operand) }
            };
        }
        match $quantization {
            None => $finish(view),
            Some(q) => match (q.granularity, &q.zeros, q.scales.view()?) {
                (Granularity::PerTensor, None, _) => finish!(q, symmetric(view, q.scale)),
                (Granularity::PerTensor, Some(zeros), _) => {
                    finish!(q, affine(view, q.scale, zeros.0))
                }
                (Granularity::PerAxis, None, scales) => {
                    finish!(q, symmetric_per_axis(view, q.axis, scales))
                }
                (Granularity::PerAxis, Some(zeros), scales) => {
                    finish!(q, affine_per_axis(view, q.axis, scales, zeros.1.view()?))
                }
                (Granularity::Blocked, None, scales) => {
                    finish!(q, symmetric_blocked(view, q.axis, q.block, scales))
                }
                (Granularity::Blocked, Some(zeros), scales) => {
                    finish!(q, affine_blocked(view, q.axis, q.block, scales, zeros.1.view()?))
                }
            },
        }
    }};
}

impl Case {
    pub(super) fn new(
        kernel: Kernel,
        variant: Compiled,
        request: &Request,
        random: &mut Random,
    ) -> Result<Self, Error> {
        let (program, storages) = (kernel.program(), variant.storages());
        let shapes = Shapes::new(program, kernel.definition.body, request, random);
        let mut configured =
            Configured::__new(variant, None, &attributes(program, &shapes, random))?;
        configured.definition = Some(kernel.definition);

        // Operands that draw from one seed get the same parameters, if their storages allow it.
        let (common_seed, dot_block) =
            (random.one_in(5).then(|| random.bits()), random.pick(BLOCKS));
        let mut quantizations = Vec::new();
        for (i, (&storage, shape)) in storages.iter().zip(&shapes.operands).enumerate() {
            let random = &mut Random(common_seed.unwrap_or_else(|| random.bits()));
            let sharing = choose_sharing(program, storages, i, shape, dot_block, random);
            let is_output = i >= program.inputs;
            quantizations.push(Quantization::new(storage, shape, sharing, is_output, random));
        }

        let target = random.within(program.inputs..=storages.len() - 1);
        let scale = quantizations[target].as_ref().map_or(1.0, |target| target.scale.into());
        let values = Values::new((storages[target].dtype(), scale), shapes.row_len, random);
        let (mut inputs, mut blanks) = (Vec::new(), Vec::new());
        for (i, (storage, shape)) in storages.iter().zip(&shapes.operands).enumerate() {
            let (lens, is_dense) = (shape.iter().map(|&(_, len)| len).collect(), request.is_dense);
            let mut buffer = Buffer::new(storage.dtype(), lens, is_dense, random);
            if i >= program.inputs {
                blanks.push(buffer);
                continue;
            }
            buffer.fill(&mut || values.next(storage.dtype(), random));
            if !is_dense && !shape.is_empty() && random.one_in(10) {
                buffer.repeat_along(random.below(shape.len()));
            }
            inputs.push(buffer);
        }
        Ok(Self { configured, inputs, blanks, quantizations })
    }

    pub(super) fn blank_outputs(&self) -> Vec<Buffer> {
        self.blanks.clone()
    }

    /// The inputs, and `outputs` as the outputs.
    pub(super) fn tensors<'a>(
        &'a self,
        outputs: &'a mut [Buffer],
    ) -> Result<(Vec<Tensor<'a>>, Vec<TensorMut<'a>>), Error> {
        let (of_inputs, of_outputs) = self.quantizations.split_at(self.inputs.len());
        let mut tensors = (Vec::new(), Vec::new());
        for (buffer, quantization) in self.inputs.iter().zip(of_inputs) {
            tensors.0.push(quantized!(buffer.view()?, quantization, Tensor::new));
        }
        for (buffer, quantization) in outputs.iter_mut().zip(of_outputs) {
            tensors.1.push(quantized!(buffer.view_mut()?, quantization, TensorMut::new));
        }
        Ok(tensors)
    }
}

fn attributes(
    program: &Program,
    shapes: &Shapes,
    random: &mut Random,
) -> Vec<(&'static str, Attribute<'static>)> {
    let value = |(spec, &place): (&crate::words::program::AttributeSpec, &i64)| {
        let value = match spec.kind {
            AttributeKind::F32 | AttributeKind::F64 => Attribute::Float(values::attribute(random)),
            AttributeKind::I32 => {
                let limit = random.pick(&[4, 4, 200, i32::MAX / 2]);
                Attribute::Int(random.around_zero(limit).into())
            }
            AttributeKind::Bool => Attribute::Bool(random.one_in(2)),
            AttributeKind::Axis => Attribute::Int(place),
        };
        (spec.name, value)
    };
    program.attributes.iter().zip(&shapes.places).map(value).collect()
}

/// The dimension that an operand's scales follow, and their block. An integer `dot` limits both.
fn choose_sharing(
    program: &Program,
    storages: &[Storage],
    operand: usize,
    shape: &[(usize, usize)],
    dot_block: usize,
    random: &mut Random,
) -> (usize, usize) {
    let is_integer = |side: &OperandId| limits(storages[side.index()].dtype()).is_some();
    let mut dots = program
        .dots()
        .map(|(sides, _)| sides)
        .filter(|sides| sides.contains(&OperandId(operand as u8)));
    let (in_dot, in_integer_dot) =
        (dots.clone().next().is_some(), dots.any(|sides| sides.iter().all(is_integer)));
    let is_blocked = matches!(storages[operand].quantization(), Some((_, Granularity::Blocked)));
    let is_limited = in_integer_dot || in_dot && random.one_in(2);
    let is_reduced = |axis: usize| !program.kept.has(AxisId(axis as u8));
    let dimensions: Vec<_> =
        (0..shape.len()).filter(|&i| !is_limited || is_reduced(shape[i].0) == is_blocked).collect();
    let dimension = dimensions.get(random.below(dimensions.len())).copied().unwrap_or(0);
    let block = if is_limited { dot_block } else { random.pick(BLOCKS) };
    (dimension, if is_blocked { block } else { 1 })
}

impl Quantization {
    fn new(
        storage: Storage,
        shape: &[(usize, usize)],
        (dimension, block): (usize, usize),
        is_output: bool,
        random: &mut Random,
    ) -> Option<Self> {
        let (scheme, granularity) = storage.quantization()?;
        let counts = shape.iter().enumerate().map(|(i, &(_, len))| match granularity {
            Granularity::PerAxis | Granularity::Blocked if i == dimension => len.div_ceil(block),
            Granularity::Blocked => len,
            _ => 1,
        });
        let count = counts.product();
        let list = |dtype, random: &mut Random| {
            let is_dense = !random.one_in(3);
            Buffer::new(dtype, vec![count], is_dense, random)
        };
        let allowed = |dtype: Dtype, scale: f64| {
            let (bits, one) = (encode(dtype, scale), encode(dtype, 1.0));
            let stored = decode(dtype, bits);
            if is_output && (stored == 0.0 || !stored.is_finite()) { one } else { bits }
        };

        let narrow = random.pick(&[Dtype::F16, Dtype::F16, Dtype::Bf16, Dtype::E8M0]);
        let is_narrow = granularity != Granularity::PerTensor && random.one_in(3);
        let dtype = if is_narrow { narrow } else { Dtype::F32 };
        let scale = decode(dtype, allowed(dtype, values::scale(random)));
        // Scales that differ by powers of two have many ties in common.
        let (mut scales, are_related) = (list(dtype, random), !random.one_in(3));
        scales.fill(&mut || {
            let related = scale * power_of_two(random.around_zero(1));
            allowed(dtype, if are_related { related } else { values::scale(random) })
        });

        let codes = storage.dtype();
        let zeros = (scheme == Scheme::Affine && !random.one_in(5)).then(|| {
            let dtype =
                if limits(codes).is_some() && random.one_in(2) { codes } else { Dtype::I32 };
            let mut zeros = list(dtype, random);
            zeros.fill(&mut || encode(dtype, values::zero_point(codes, random)));
            (values::zero_point(codes, random) as i32, zeros)
        });
        let axis = dimension as isize - random.pick(&[0, shape.len() as isize]);
        let ties_away = random.one_in(3);
        Some(Self { granularity, axis, block, scale: scale as f32, scales, zeros, ties_away })
    }
}
