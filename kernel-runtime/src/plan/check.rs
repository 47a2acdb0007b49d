//! The rules about how operands go together. None depends on an address or on an element.

use super::Request;
use super::bind::bind;
use crate::dot::{Variation, packing};
use crate::types::binding::Binding;
use crate::types::error::{ErrorKind, Listed};
use crate::types::layout::resolve_axis;
use crate::types::program::{Access, AxisId, FrameId, StreamId};
use crate::types::{Dtype, Error, MAX_RANK, Raw};
use arrayvec::ArrayVec;

/// How many more taps a window may have than its operand has elements. So many take about a tenth of
/// a second.
const MOST_TAPS_OUTSIDE: usize = 1 << 24;

/// Binds the shapes, and refuses a call that no values could make good.
#[inline(never)]
pub(crate) fn check(request: &Request<'_>) -> Result<Binding, Error> {
    let &Request { program, operands, attributes, working_type, .. } = request;
    for (i, (raw, spec)) in operands.iter().zip(program.operands).enumerate() {
        raw.check_form()
            .and_then(|()| check_packed(request, i))
            .map_err(|error| error.of(&spec.name))?;
    }
    let shapes = |i: usize| Some(&*operands[i].layout.shape);
    let binding = match request.stage_binding {
        Some(binding) => *binding,
        None => bind(program, &shapes, attributes, working_type == Dtype::F64)?,
    };
    if let Some((products, _)) = request.products {
        (products.check)(request, &binding)?;
    }
    let is_empty = |axis: &AxisId| binding.volume_of(&[*axis]) == 0;
    if let Some(&axis) = program.filled.iter().flat_map(|list| list.0).find(|axis| is_empty(axis))
        && !request.is_empty()
    {
        let empty = operands
            .iter()
            .position(|raw| raw.layout.elements == 0)
            .map_or(program.owner(axis), |i| &program.operands[i]);
        return Err(
            error!(Empty, "a maximum or a minimum needs at least one element").of(&empty.name)
        );
    }
    if !program.picked.is_empty() {
        check_windows(request, &binding)?;
        request.check_positions(&request.scope(&binding), false)?;
    }
    Ok(Binding { region: request.region, ..binding })
}

/// Refuses a window whose taps are nearly all outside of its operand. Each tap costs time, and a few
/// attributes can ask for 2^62 of them.
fn check_windows(request: &Request<'_>, binding: &Binding) -> Result<(), Error> {
    let program = request.program;
    for step in program.steps.iter().filter(|step| step.only.is_none() && !request.is_empty()) {
        let Some(list) = program.frames[step.frame].list else { continue };
        let streams = program.stream_ids().filter(|&id| program.streams[id].frame == step.frame);
        for access in streams.filter_map(|stream| program.access(stream)) {
            let (Some(operand), Some(_)) = (access.operand, access.otherwise) else { continue };
            let is_tap = |axis: &AxisId| {
                program.operands.iter().all(|spec| !spec.axes.contains(axis))
                    && (access.picks.iter())
                        .any(|pick| pick.position.is_linear && pick.position.axes.has(*axis))
            };
            let taps = program.lists[list].0.iter().copied().filter(is_tap);
            let taps = taps.fold(1, |taps, axis| usize::saturating_mul(taps, binding.len(axis)));
            let elements = request.operands[operand.index()].layout.elements;
            if taps.saturating_sub(elements) > MOST_TAPS_OUTSIDE {
                let error = error!(
                    Overflow,
                    "a window has {} taps, but may have at most {} more than the {} elements that it reads from",
                    taps,
                    MOST_TAPS_OUTSIDE,
                    elements
                );
                return Err(error.of(&program.operands[operand].name));
            }
        }
    }
    Ok(())
}

fn check_packed(
    &Request { program, operands, .. }: &Request<'_>,
    operand: usize,
) -> Result<(), Error> {
    if operands[operand].packed.is_none() {
        return Ok(());
    }
    let is_last = |stream| program.dots().any(|([_, right], _)| right == stream);
    let mut uses = program.streams_of(operand).map(is_last).peekable();
    ensure!(
        (uses.peek().is_some() || program.is_stage)
            && uses.all(|is_last| is_last)
            && program.in_positions >> operand & 1 == 0,
        Unsupported,
        "a packed operand can only be the last argument of `dot`, and not of one over `only`"
    );
    Ok(())
}

/// How the scales of a `dot`'s operands vary along its list. Integers are summed a group at a time,
/// so the scales of both must allow that.
pub(super) fn variations(
    request: &Request<'_>,
    binding: &Binding,
    sides: [StreamId; 2],
    frame: FrameId,
) -> Result<[Variation; 2], Error> {
    let program = request.program;
    let list = program.frames[frame].list.map_or(&[][..], |list| program.lists[list].0);
    let operand_of =
        |side: usize| program.streams[sides[side]].source.operand().map(|operand| operand.index());
    let are_integers =
        (0..2).all(|side| operand_of(side).is_some_and(|i| request.operands[i].is_integer()));
    let has_format =
        |side: usize| operand_of(side).is_some_and(|i| request.operands[i].format.is_some());
    let of_side = |side: usize, other: Variation| {
        let (Some(operand), Some(access)) = (operand_of(side), program.access(sides[side])) else {
            return Ok(Variation::Constant);
        };
        let summed = Summed { raw: &request.operands[operand], operand, access, list, binding };
        let checked = summed.check_packing().and_then(|()| match (summed.variation()?, other) {
            (own, _) if !are_integers => Ok(own),
            _ if summed.raw.packed.is_some() && has_format(0) && !has_format(1) => {
                bail!(Unsupported, "packed integers cannot be multiplied by a format; make the format the last argument of `dot`")
            }
            _ if access.otherwise.is_some() && (summed.raw.arrays().is_some() || summed.raw.format.is_some()) => {
                bail!(Quantization, "in a `dot` of two integer operands, one with `else` can have only one scale")
            }
            (Variation::Elements, _) => {
                bail!(Quantization, "in a `dot` of two integer operands, scales can vary along the summed axis only in blocks")
            }
            (Variation::Blocks(own), Variation::Blocks(other)) if has_format(0) || has_format(1) => {
                let template = "its blocks have length {} and those of the other operand of `dot` {}, but one must divide the other";
                (own.max(other).is_multiple_of(own.min(other))).then_some(Variation::Blocks(own)).ok_or_else(|| Error::new(ErrorKind::Quantization, template, &[own.into(), other.into()]))
            }
            (Variation::Blocks(own), Variation::Blocks(other)) if own != other => {
                bail!(Quantization, "its blocks have length {}, but those of the other operand of `dot` have {}", own, other)
            }
            (own, _) => Ok(own),
        });
        checked.map_err(|error| error.of(&program.operands[operand].name))
    };
    let left = of_side(0, Variation::Constant)?;
    Ok([left, of_side(1, left)?])
}

/// An operand of a `dot`, and the list of that.
struct Summed<'a> {
    raw: &'a Raw,
    operand: usize,
    access: Access,
    list: &'a [AxisId],
    binding: &'a Binding,
}

impl Summed<'_> {
    fn axes(&self, dimension: usize) -> &[AxisId] {
        self.binding.axes_of(self.operand, dimension)
    }

    fn is_picked(&self, axis: AxisId) -> bool {
        self.access.picks.iter().any(|pick| pick.axis == Some(axis))
    }

    /// Whether the pick of an axis, or of any, varies along the list.
    fn is_picked_along_list(&self, axis: Option<AxisId>) -> bool {
        let mut picks = self.access.picks.iter().filter(|pick| axis.is_none() || pick.axis == axis);
        picks.any(|pick| self.list.iter().any(|&axis| pick.position.axes.has(axis)))
    }

    fn variation(&self) -> Result<Variation, Error> {
        if let Some(summed) = self.raw.packed {
            return Ok(packing::variation(self.raw, summed));
        }
        let (dimension, block) =
            match (self.raw.format.zip(self.raw.blocked_dimension()), self.raw.arrays()) {
                (Some((format, dimension)), _) => (dimension, Some(format.block_len())),
                (_, Some(arrays)) => {
                    (arrays.sharing(&self.raw.layout.shape)?.dimension, arrays.block)
                }
                _ => return Ok(Variation::Constant),
            };
        let axes = self.axes(dimension);
        let varies = |&axis: &AxisId| match self.is_picked(axis) {
            true => self.is_picked_along_list(Some(axis)),
            false => self.binding.in_order(self.list).any(|own| own == axis),
        };
        let is_list = matches!(axes, [axis] if !self.is_picked(*axis))
            && self.binding.in_order(self.list).eq(axes.iter().copied());
        Ok(match block {
            None if !axes.iter().any(varies) => Variation::Constant,
            Some(len) if is_list && !self.is_picked_along_list(None) => Variation::Blocks(len),
            _ => Variation::Elements,
        })
    }

    fn check_packing(&self) -> Result<(), Error> {
        let Some(packed) = self.raw.packed else { return Ok(()) };
        let list = self.binding.in_order(self.list);
        let shape = &self.raw.layout.shape;
        let mut summed = ArrayVec::<usize, MAX_RANK>::new();
        for axis in list.clone() {
            let dimension = self.binding.dimension_of(self.operand, shape.len(), axis);
            summed.extend(dimension.filter(|dimension| !summed.contains(dimension)));
        }
        if !packed.dimensions().eq(summed.iter().copied()) {
            return Err(match (&summed[..], packed.dimensions().count()) {
                (&[summed], 1) => error!(
                    Axis,
                    "it is packed along axis {}, but summed along axis {}",
                    packed.dimensions().sum::<usize>(),
                    summed
                ),
                _ => error!(Axis, "it is not packed over the axes that are summed, in their order")
                    .adding(format_args!(
                        ": [{}] against [{}]",
                        Listed(packed.dimensions()),
                        Listed(&summed)
                    )),
            });
        }
        // Codes are packed in words, with the sum of each whole column.
        let is_long = |axis: &AxisId| self.binding.len(*axis) != 1;
        let packed_axes = summed.iter().flat_map(|&dimension| self.axes(dimension)).copied();
        let depth = summed.iter().fold(1, |len, &own| usize::saturating_mul(len, shape[own]));
        let takes_whole_columns = packed_axes.filter(is_long).eq(list.clone().filter(is_long))
            && depth == self.binding.volume_of(self.list);
        ensure!(
            takes_whole_columns || self.raw.format.is_none() && !self.raw.is_integer(),
            Axis,
            "packed codes must be summed over all of their packed axes, in order and with no broadcast"
        );
        ensure!(
            self.access.otherwise.is_none()
                && !self.is_picked_along_list(None)
                && !list.clone().any(|axis| self.is_picked(axis)),
            Unsupported,
            "a packed operand cannot have `else`, or a pick along the summed axes"
        );
        Ok(())
    }
}

/// A `bool` is always converted: its bytes may come from a file, and go to a `&mut [bool]`.
pub(super) fn may_move_bits(
    &Request { program, operands, .. }: &Request<'_>,
    binding: &Binding,
) -> bool {
    let (Some(input), Some(access)) =
        (program.copied(), program.copy_of.and_then(|stream| program.access(stream)))
    else {
        return false;
    };
    let sharing = |i: usize| {
        let (raw, axes): (&Raw, _) =
            (&operands[i], &binding.axes[i][..operands[i].layout.shape.len()]);
        let arrays = raw.arrays().map(|arrays| {
            let axis = resolve_axis(arrays.axis, axes.len()).ok().map(|place| axes[place]);
            (axis, arrays.block.map(|block| (block, axes)))
        });
        (raw.dtype, raw.quant.is_some(), arrays)
    };
    let is_rearranged = !access.picks.is_empty()
        || [input, program.inputs].iter().any(|&i| program.operands[i].joined != 0);
    operands[input].dtype != Dtype::Bool
        && operands[input].format.or(operands[program.inputs].format).is_none()
        && sharing(input) == sharing(program.inputs)
        && !(is_rearranged && operands[input].arrays().is_some())
}
