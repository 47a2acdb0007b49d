//! Finds the calls that only move bits.

use super::Call;
use super::bind::Binding;
use super::check::BLOCK;
use crate::operand::Raw;
use crate::operand::quantized::{Parameters, Quant};
use crate::{Backend, Dtype, Granularity};

fn same_parameters(backend: Backend, a: Option<Parameters>, b: Option<Parameters>) -> bool {
    match (a, b) {
        (None, None) => true,
        (Some(only), None) | (None, Some(only)) => only.find(backend, |zero| zero != 0).is_none(),
        (Some(a), Some(b)) => {
            let (mut left, mut right) = ([0; BLOCK], [0; BLOCK]);
            a.len == b.len
                && (0..a.len).step_by(BLOCK).all(|first| {
                    a.read(backend, first, &mut left) == b.read(backend, first, &mut right)
                })
        }
    }
}

/// Whether the body is one operand, stored as the output is, so that its bits move unchanged.
///
/// A `bool` is always converted: its bytes may come from a file, and go to a `&mut [bool]`.
pub(crate) fn moves_bits(call: &Call<'_>, binding: &Binding) -> bool {
    let Some(input) = call.program.copy_of.map(usize::from) else { return false };
    let (x, y) = (&call.operands[input], &call.operands[call.program.inputs]);
    let axes = |i: usize, raw: &Raw| &binding.axes[i][..raw.layout.shape.len()];
    let (x_axes, y_axes) = (axes(input, x), axes(call.program.inputs, y));
    let varying_axis = |quant: &Quant, axes: &[u8]| {
        crate::layout::resolve_axis(quant.axis, axes.len()).ok().map(|place| axes[place])
    };
    let same_quantization = match (&x.quant, &y.quant) {
        (None, None) => true,
        (Some(a), Some(b)) if a.granularity != b.granularity => false,
        (Some(a), Some(b)) if a.granularity == Granularity::PerTensor => {
            (a.scale, a.zero) == (b.scale, b.zero)
        }
        (Some(a), Some(b)) => {
            (varying_axis(a, x_axes), a.block) == (varying_axis(b, y_axes), b.block)
                && (a.granularity == Granularity::PerAxis || x_axes == y_axes)
                && same_parameters(call.backend, a.scales, b.scales)
                && same_parameters(call.backend, a.zeros, b.zeros)
        }
        _ => false,
    };
    x.dtype == y.dtype && x.dtype != Dtype::Bool && same_quantization
}
