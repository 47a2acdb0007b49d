//! Makes up a whole call of one variant: its attributes, parameters, layouts and data.

use super::axes::Dimensions;
use super::blocks;
use super::buffer::Buffer;
use super::forms::{masked, unchecked};
use super::numbers::{decode, encode, limits, power_of_two};
use super::shapes::{Request, Shapes, inputs_in_positions};
use super::values::{self, Values};
use crate::api::kernel::Compiled;
use crate::types::program::{AxisId, Function, Node, NodeId, OperandId};
use crate::types::random::Random;
use crate::{
    Blocks, BlocksMut, Configured, Dtype, Error, Format, Granularity, Kernel, Scheme, Storage,
    Tensor, TensorMut, affine, affine_blocked, affine_per_axis, symmetric, symmetric_blocked,
    symmetric_per_axis,
};
use alloc::{vec, vec::Vec};

const BLOCKS: &[usize] = &[1, 2, 3, 7, 16, 32, 32, 32, 33, 64, 128, 256];

pub(super) struct Case {
    pub(super) configured: Configured,
    /// The axes of each operand.
    pub(super) dimensions: Vec<Dimensions>,
    inputs: Vec<Buffer>,
    /// The outputs before a call.
    blanks: Vec<Buffer>,
    quantizations: Vec<Option<Quantization>>,
    /// The format and the shape of each operand whose buffer has the bytes of blocks.
    formats: Vec<Option<(Format, Vec<usize>)>>,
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
    /// Positions in its data are as cautious as [`values::position`] says.
    pub(super) fn new(
        kernel: Kernel,
        variant: Compiled,
        (request, shapes): (&Request, &Shapes),
        caution: usize,
        random: &mut Random,
    ) -> Self {
        let (program, storages) = (kernel.program(), variant.storages());
        let in_positions = inputs_in_positions(kernel.definition);
        let mut configured = Configured::with_numbers(variant, &shapes.attributes);
        configured.definition = Some(kernel.definition);

        // Operands that draw from one seed get the same parameters, if their storages allow it.
        let (common_seed, dot_block) =
            (random.one_in(5).then(|| random.bits()), random.pick(BLOCKS));
        let mut quantizations = Vec::new();
        for (i, (&storage, shape)) in storages.iter().zip(&shapes.operands).enumerate() {
            let random = &mut Random(common_seed.unwrap_or_else(|| random.bits()));
            let sharing =
                choose_sharing(kernel.definition.body, storages, i, shape, dot_block, random);
            let is_output = i >= program.inputs;
            quantizations.push(Quantization::new(storage, shape, sharing, is_output, random));
        }

        let target = random.within(program.inputs..=storages.len() - 1);
        let scale = quantizations[target].as_ref().map_or(1.0, |target| target.scale.into());
        let values = Values::new((storages[target].dtype(), scale), shapes.row_len, random);
        // A mask usually hides the end of an axis, where a cache may hold anything.
        let has_mask = |node: &Node| matches!(node, Node::Apply(Function::Only, _));
        let spoiled = (kernel.definition.body.iter().any(has_mask) && !random.one_in(3))
            .then(|| random.below(program.inputs))
            .filter(|input| in_positions >> input & 1 == 0);
        let (mut inputs, mut blanks, mut formats) = (Vec::new(), Vec::new(), Vec::new());
        for (i, (storage, shape)) in storages.iter().zip(&shapes.operands).enumerate() {
            let (lens, is_dense) =
                (Vec::from_iter(shape.iter().map(|&(_, len)| len)), request.is_dense);
            formats.push(storage.format().map(|format| (format, lens.clone())));
            let bytes =
                storage.format().map(|format| vec![format.bytes_for(lens.iter().product())]);
            let mut buffer = Buffer::new(
                storage.dtype(),
                bytes.clone().unwrap_or(lens),
                is_dense || bytes.is_some(),
                random,
            );
            if i >= program.inputs {
                blanks.push(buffer);
                continue;
            }
            if let Some(format) = storage.format() {
                buffer
                    .blocks_mut()
                    .chunks_mut(format.block_bytes())
                    .for_each(|block| blocks::make_up(format, block, &values, random));
                inputs.push(buffer);
                continue;
            }
            buffer.fill(&mut || match in_positions >> i & 1 {
                0 => values.next(storage.dtype(), random),
                _ => values::position(storage.dtype(), shapes.least_picked, caution, random),
            });
            if spoiled == Some(i) && !shape.is_empty() {
                let dimension = random.below(shape.len());
                let first = random.below(shape[dimension].1).max(1);
                let bits =
                    encode(storage.dtype(), random.pick(&[f64::NAN, f64::NAN, f64::INFINITY]));
                buffer.fill_end(dimension, first, bits);
            }
            if !is_dense && !shape.is_empty() && random.one_in(10) {
                buffer.repeat_along(random.below(shape.len()));
            }
            inputs.push(buffer);
        }
        let axes_of =
            |shape: &Vec<(Vec<usize>, usize)>| shape.iter().map(|(axes, _)| axes.clone()).collect();
        let dimensions = shapes.operands.iter().map(axes_of).collect();
        Self { configured, dimensions, inputs, blanks, quantizations, formats }
    }

    pub(super) fn blank_outputs(&self) -> Vec<Buffer> {
        self.blanks.clone()
    }

    /// The inputs, and `outputs` as the outputs.
    pub(super) fn tensors<'a>(
        &'a self,
        outputs: &'a mut [Buffer],
    ) -> Result<(Vec<Tensor<'a>>, Vec<TensorMut<'a>>), Error> {
        let (mut tensors, mut storages) =
            ((Vec::new(), Vec::new()), self.formats.iter().zip(&self.quantizations));
        for (buffer, storage) in self.inputs.iter().zip(&mut storages) {
            tensors.0.push(match storage {
                (Some((format, shape)), _) => {
                    Tensor::new(Blocks::from_format(*format, buffer.blocks(), shape)?)
                }
                (_, quantization) => quantized!(buffer.view()?, quantization, Tensor::new),
            });
        }
        for (buffer, storage) in outputs.iter_mut().zip(storages) {
            tensors.1.push(match storage {
                (Some((format, shape)), _) => {
                    TensorMut::new(BlocksMut::from_format(*format, buffer.blocks_mut(), shape)?)
                }
                (_, quantization) => quantized!(buffer.view_mut()?, quantization, TensorMut::new),
            });
        }
        Ok(tensors)
    }
}

/// The dimension that an operand's scales follow, and their block. An integer `dot` limits both.
fn choose_sharing(
    body: &[Node],
    storages: &[Storage],
    operand: usize,
    shape: &[(Vec<usize>, usize)],
    dot_block: usize,
    random: &mut Random,
) -> (usize, usize) {
    let is_integer = |side: &Option<OperandId>| {
        side.is_some_and(|side| {
            storages[side.index()]
                .format()
                .map_or(limits(storages[side.index()].dtype()).is_some(), Format::is_integer)
        })
    };
    let operand_of = |side: NodeId| match body[unchecked(body, masked(body, side).1)] {
        Node::Load(operand, ..) => operand.filter(|own| own.index() < storages.len()),
        _ => None,
    };
    let dots = body.iter().filter_map(|node| match *node {
        Node::Dot(list, sides) => Some((sides.map(operand_of), list)),
        _ => None,
    });
    let mut dots = dots.filter(|(sides, _)| sides.contains(&Some(OperandId(operand as u8))));
    let list = dots.clone().next().map_or(&[][..], |(_, list)| list.0);
    let (in_dot, in_integer_dot) =
        (!list.is_empty(), dots.any(|(sides, _)| sides.iter().all(is_integer)));
    let is_blocked = matches!(storages[operand].quantization(), Some((_, Granularity::Blocked)));
    let is_limited = in_integer_dot || in_dot && random.one_in(2);
    let is_reduced = |axes: &[usize]| {
        axes.iter().any(|&axis| list.contains(&AxisId((axis as u8).min(AxisId::REST.0))))
    };
    let dimensions: Vec<_> = (0..shape.len())
        .filter(|&i| !is_limited || is_reduced(&shape[i].0) == is_blocked)
        .collect();
    let dimension = dimensions.get(random.below(dimensions.len())).copied().unwrap_or(0);
    let block = if is_limited { dot_block } else { random.pick(BLOCKS) };
    (dimension, if is_blocked { block } else { 1 })
}

impl Quantization {
    fn new(
        storage: Storage,
        shape: &[(Vec<usize>, usize)],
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
