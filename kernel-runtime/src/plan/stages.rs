//! Gives the *stages* of a kernel their operands, and decides whether they are worth it.
//!
//! A window over a product would compute each result once for each tap. So the compiler also cuts
//! such a kernel into stages. Each but the last leaves a *stored value*, which later ones read as
//! an input. A stage's operands are the kernel's inputs, the values of the earlier stages, and what
//! it writes.

use super::Request;
use super::budgets::COL_GRAIN;
use super::split::PRODUCTS_PER_ELEMENT;
use crate::simd::CHUNK;
use crate::types::binding::Binding;
use crate::types::program::{Access, AxisId, AxisSet, Frame, ListId, Program, Step};
use crate::types::sort::sort_few_by_key;
use crate::types::{Layout, MAX_RANK, Raw, Shape};
use arrayvec::ArrayVec;
use core::cmp::Reverse;

/// The most work that stages may have, as a multiple of that of one program. They have more if few
/// stored values are picked. Stages read their windows by strides, where one program would compute
/// them element by element, so as a rule of thumb they are allowed a quarter more.
const MOST_EXTRA_WORK: f64 = 1.25;

/// The same for stages that save only lookups of long rows. They must then repay a trip through memory, as they do
/// for a bilinear filter that enlarges an image by half or more.
const MOST_WORK_ON_LONG_ROWS: f64 = 0.85;

/// An axis that is shorter leaves over three quarters of a chunk idle.
const LEAST_INNERMOST_LEN: usize = CHUNK / 4;

/// Whether some stages are likely to be faster than the program that a binding is of.
pub(crate) fn are_worth_it(
    kernel: &Request<'_>,
    binding: &Binding,
    stages: impl Iterator<Item = &'static Program>,
) -> bool {
    // Without a list, stages save only lookups, which cost little where each finds a long row.
    let saves_much = !binding.program.lists.is_empty() || picks_short_rows(kernel, binding);
    let of_stages: f64 = stages.map(|stage| work(stage, binding)).sum();
    let most_share = if saves_much { MOST_EXTRA_WORK } else { MOST_WORK_ON_LONG_ROWS };
    of_stages <= most_share * work(binding.program, binding)
}

/// Whether some pick moves through its operand by less than a chunk.
fn picks_short_rows(kernel: &Request<'_>, binding: &Binding) -> bool {
    accesses(binding.program).any(|(access, operand)| {
        let layout = &kernel.operands[operand].layout;
        let is_picked = |axis: &AxisId| access.picks.iter().any(|pick| pick.axis == Some(*axis));
        (0..layout.shape.len()).any(|dimension| {
            layout.strides[dimension].unsigned_abs() < CHUNK
                && binding.axes_of(operand, dimension).iter().any(is_picked)
        })
    })
}

/// About how many elements of an elementwise kernel take as long as a program.
fn work(program: &Program, binding: &Binding) -> f64 {
    let work_of = |step: &Step| {
        let frame = &program.frames[step.frame];
        let outputs = binding.members(frame.output_axes).map(|axis| binding.len(axis) as f64);
        let len = |&list: &ListId| binding.volume_of(program.lists[list].0) as f64;
        let positions: f64 =
            outputs.chain(frame.context.iter().chain(&frame.list).map(len)).product();
        let accesses = step.streams.iter().filter_map(|&stream| program.access(stream));
        let picks = accesses.filter(|access| !access.picks.is_empty()).count();
        let positions = positions * repeats(program, frame, binding);
        if frame.is_product {
            positions / PRODUCTS_PER_ELEMENT as f64
        } else {
            positions * picks.max(1) as f64
        }
    };
    // A product applies a simple epilogue to its registers, which takes next to no time.
    let steps = &program.steps[..program.steps.len() - usize::from(program.epilogue.is_some())];
    steps.iter().filter(|step| !step.is_fallback).map(work_of).sum()
}

/// About how often a frame within another's list is computed: once for each block of an output axis that it
/// lacks because it is reduced. That is the case where a matrix is reduced along both of its axes.
fn repeats(program: &Program, frame: &Frame, binding: &Binding) -> f64 {
    let is_reduced = |axis: &AxisId| program.lists.iter().any(|list| list.0.contains(axis));
    let is_lacked = |axis: &AxisId| !frame.context.is_empty() && !frame.output_axes.has(*axis);
    let lacked = binding.members(program.output_axes).filter(is_reduced).filter(is_lacked);
    lacked.map(|axis| binding.len(axis).div_ceil(COL_GRAIN) as f64).product()
}

/// The binding of a stage, from that of its kernel, unless a stored value has too many axes.
pub(crate) fn bind(kernel: &Binding, stage: &'static Program, is_last: bool) -> Option<Binding> {
    let mut binding = Binding { program: stage, ..*kernel };
    let inputs = kernel.program.inputs;
    let end_of_values = if is_last { stage.inputs } else { stage.operands.len() };
    for (operand, spec) in stage.operands.iter().enumerate().skip(inputs) {
        if operand >= end_of_values {
            binding.axes[operand] = kernel.axes[inputs + operand - end_of_values];
            continue;
        }
        for (dimension, axis) in kernel.in_order(spec.axes).enumerate() {
            *binding.axes[operand].get_mut(dimension)? = axis;
        }
    }
    Some(binding)
}

/// The form of the value that a stage stores, which has no memory yet. `later` are the stages after
/// it.
///
/// It is dense. Its axes lie in the order that they have in the image that it is computed from, and
/// any others go innermost. So the channels that a convolution makes are last. A short one goes just
/// inside the picked axes instead, and leaves the lanes to whatever the image has further in.
pub(crate) fn stored_value(
    kernel: &Request<'_>,
    binding: &Binding,
    earlier: &[Raw],
    later: impl Iterator<Item = &'static Program>,
) -> Option<Raw> {
    let operand = binding.program.inputs;
    let axes: ArrayVec<_, MAX_RANK> =
        binding.in_order(binding.program.operands[operand].axes).collect();
    let reads = later.flat_map(accesses).filter(|(_, read)| *read == operand);
    let picked = reads.flat_map(|(access, _)| access.picks).filter_map(|pick| pick.axis);
    let picked = AxisSet(picked.fold(0, |set, axis| set | 1 << axis.0));

    let stride_along = |(access, read): (Access, usize), axis: AxisId| {
        let layout = &earlier[read].layout;
        let follows =
            |along: &AxisId| match access.picks.iter().find(|pick| pick.axis == Some(*along)) {
                Some(pick) => pick.position.axes.has(axis),
                None => *along == axis,
            };
        let dimension =
            (0..layout.shape.len()).find(|&i| binding.axes_of(read, i).iter().any(follows));
        dimension.map(|dimension| layout.strides[dimension].unsigned_abs())
    };
    let image = accesses(binding.program).filter(|&(_, read)| read < operand).max_by_key(|&read| {
        let shared = axes.iter().filter(|&&axis| stride_along(read, axis).is_some());
        let has_picked_axis = shared.clone().any(|&axis| picked.has(axis));
        (has_picked_axis, !read.0.picks.is_empty(), shared.count(), earlier[read.1].layout.elements)
    });

    let stride_in_image = |axis| image.and_then(|image| stride_along(image, axis));
    let innermost_picked = axes
        .iter()
        .filter(|&&axis| picked.has(axis))
        .filter_map(|&axis| stride_in_image(axis))
        .min();
    let mut order: ArrayVec<_, MAX_RANK> = (0..axes.len()).collect();
    sort_few_by_key(&mut order, |&i| {
        let stride = stride_in_image(axes[i]);
        let is_short = binding.len(axes[i]) < LEAST_INNERMOST_LEN;
        (Reverse(stride.or(innermost_picked.filter(|_| is_short))), stride.is_none(), i)
    });
    let mut strides = [0; MAX_RANK];
    let elements = order.iter().rev().try_fold(1_isize, |elements, &i| {
        strides[i] = elements;
        elements.checked_mul(binding.len(axes[i]) as isize)
    })?;
    // Its bytes must be countable too, and an empty value has no use.
    (1..isize::MAX >> 8).contains(&elements).then_some(())?;
    let lens: ArrayVec<_, MAX_RANK> = axes.iter().map(|&axis| binding.len(axis)).collect();
    let layout = Layout::strided(Shape::new(&lens).ok()?, &strides[..axes.len()], 0);
    let dtype = binding.program.operands[operand].whole.unwrap_or(kernel.working_type);
    Some(Raw::new(core::ptr::null_mut(), dtype, layout))
}

/// Each access of a program to an operand, with the number of that.
pub(crate) fn accesses(program: &'static Program) -> impl Iterator<Item = (Access, usize)> {
    program.stream_ids().filter_map(|stream| {
        let access = program.access(stream)?;
        Some((access, access.operand?.index()))
    })
}
