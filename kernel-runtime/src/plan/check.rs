//! The rules about how operands go together. None depends on an address or on a value.

use super::Request;
use super::bind::{Binding, bind};
use crate::dot::Variation;
use crate::words::layout::resolve_axis;
use crate::words::program::{Frame, ListId, OperandId, StepKind};
use crate::words::{Dtype, Error, Raw};

/// Binds the shapes, and refuses a call that no values could make good.
pub(crate) fn check(request: &Request<'_>) -> Result<Binding, Error> {
    let &Request { program, operands, attributes, .. } = request;
    for (i, (raw, spec)) in operands.iter().zip(program.operands).enumerate() {
        raw.check_form()
            .and_then(|()| check_packed(request, i))
            .map_err(|error| error.of(&spec.name))?;
    }
    let binding = bind(program, &|i| Some(&operands[i].layout.shape), attributes)?;
    for (sides, list) in program.dots() {
        variations(request, &binding, sides, list)?;
    }
    if let Some(empty) = operands.iter().position(|raw| raw.layout.elements == 0)
        && operands[program.inputs..].iter().any(|raw| raw.layout.elements != 0)
        && program.filled.iter().any(|list| binding.volume_of(list.0) == 0)
    {
        return Err(error!(Empty, "a maximum or a minimum needs at least one element")
            .of(&program.operands[empty].name));
    }
    Ok(binding)
}

fn check_packed(
    &Request { program, operands, .. }: &Request<'_>,
    operand: usize,
) -> Result<(), Error> {
    if operands[operand].packed.is_none() {
        return Ok(());
    }
    let is_last = |stream| {
        program.steps.iter().any(|step| matches!(step.kind, StepKind::Product([left, right, _]) if right == stream && left != stream))
    };
    let mut uses = program.streams_of(operand).map(|(stream, _)| is_last(stream)).peekable();
    ensure!(
        uses.peek().is_some() && uses.all(|is_last| is_last),
        Unsupported,
        "a packed operand can only be the last argument of `dot`"
    );
    Ok(())
}

/// How the scales of a `dot`'s operands vary along its list. Integers are summed a group at a time,
/// so the scales of both must allow that.
pub(super) fn variations(
    request: &Request<'_>,
    binding: &Binding,
    sides: [OperandId; 2],
    list: ListId,
) -> Result<[Variation; 2], Error> {
    let raws = sides.map(|side| &request.operands[side.index()]);
    let (axis, are_integers) =
        (request.program.lists[list].0[0], raws.iter().all(|raw| raw.dtype.int_range().is_some()));
    let of_side = |side: usize, other: Variation| {
        let raw = raws[side];
        let summed =
            binding.dimension_of(sides[side].index(), raw.layout.shape.len(), axis).unwrap_or(0);
        let packed = raw.packed.map_or(summed, usize::from);
        ensure!(
            packed == summed,
            Axis,
            "it is packed along axis {}, but summed along axis {}",
            packed,
            summed
        );
        match (Variation::of(raw, summed)?, other) {
            (Variation::Elements, _) if are_integers => {
                bail!(
                    Quantization,
                    "in a `dot` of two integer operands, scales can vary along the summed axis only in blocks"
                )
            }
            (Variation::Blocks(own), Variation::Blocks(other)) if are_integers && own != other => {
                bail!(
                    Quantization,
                    "its blocks have length {}, but those of the other operand of `dot` have {}",
                    own,
                    other
                )
            }
            (own, _) => Ok(own),
        }
    };
    let blame =
        |side: usize| move |error: Error| error.of(&request.program.operands[sides[side]].name);
    let left = of_side(0, Variation::Constant).map_err(blame(0))?;
    Ok([left, of_side(1, left).map_err(blame(1))?])
}

/// A `bool` is always converted: its bytes may come from a file, and go to a `&mut [bool]`.
pub(super) fn may_move_bits(
    &Request { program, operands, .. }: &Request<'_>,
    binding: &Binding,
) -> bool {
    let Some(input) = program.copy_of.map(OperandId::index) else { return false };
    let sharing = |i: usize| {
        let (raw, axes): (&Raw, _) =
            (&operands[i], &binding.axes[i][..operands[i].layout.shape.len()]);
        let arrays = raw.arrays().map(|arrays| {
            let axis = resolve_axis(arrays.axis, axes.len()).ok().map(|place| axes[place]);
            (axis, arrays.block.map(|block| (block, axes)))
        });
        (raw.dtype, raw.quant.is_some(), arrays)
    };
    matches!(program.frames, [Frame::Kept])
        && operands[input].dtype != Dtype::Bool
        && sharing(input) == sharing(program.inputs)
}
