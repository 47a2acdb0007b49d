//! The rules about how operands go together. None depends on an address or on an element.
//!
//! The rules for the two sides of a `dot` are in [`product`](super::product).

use super::Request;
use super::bind::bind;
use crate::types::binding::Binding;
use crate::types::layout::resolve_axis;
use crate::types::program::AxisId;
use crate::types::{Dtype, Error};

/// How many more taps a window may have than its operand has elements. So many take about a tenth
/// of a second.
const MOST_TAPS_OUTSIDE: usize = 1 << 24;

/// Whether a check covers the positions of picks. Those that are not linear take some microseconds to prove.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PositionCheck {
    Now,
    /// Each is a position of some stage too, whose plan checks it before any output is written.
    LeftToStages,
}

/// Binds the shapes, and refuses a call that no values could make good.
#[inline(never)]
pub(crate) fn check(request: &Request<'_>, positions: PositionCheck) -> Result<Binding, Error> {
    let &Request { program, operands, attributes, working_type, .. } = request;
    for (i, (raw, spec)) in operands.iter().zip(program.operands).enumerate() {
        raw.check_form()
            .and_then(|()| check_packed(request, i))
            .map_err(|error| error.of(&spec.name))?;
    }
    let shapes = |i: usize| Some(&*operands[i].layout.shape);
    let binding = match request.stage_binding {
        Some(binding) => binding.check_sizes().map(|()| *binding)?,
        None => bind(program, &shapes, attributes, working_type == Dtype::F64)?,
    };
    if let Some((planner, _)) = request.products {
        (planner.check)(request, &binding)?;
    }
    check_extremes(request, &binding)?;
    check_limits(request, &binding)?;
    if !program.picked.is_empty() {
        check_windows(request, &binding)?;
        if positions == PositionCheck::Now {
            request.check_positions(&request.scope(&binding), false)?;
        }
    }
    Ok(Binding { region: request.region, ..binding })
}

/// Refuses a maximum or a minimum over no elements, unless the call has no result to write.
fn check_extremes(request: &Request<'_>, binding: &Binding) -> Result<(), Error> {
    let &Request { program, operands, .. } = request;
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
    Ok(())
}

/// Refuses lengths and attributes with which a whole number might not fit its lanes.
fn check_limits(request: &Request<'_>, binding: &Binding) -> Result<(), Error> {
    for limit in request.program.limits.iter().filter(|_| !request.is_empty()) {
        let scope = request.scope(binding);
        let holds = (limit.function)(&scope).whole() == Some(1);
        ensure!(
            holds && scope.take_fault().is_ok(),
            Overflow,
            "with these lengths and attributes, a whole number could be too large to compute exactly"
        );
    }
    Ok(())
}

/// Refuses a window whose taps are nearly all outside of its operand. Each tap costs time, and a
/// few attributes can ask for 2^62 of them.
fn check_windows(request: &Request<'_>, binding: &Binding) -> Result<(), Error> {
    let program = request.program;
    for step in program.steps.iter().filter(|step| step.only.is_none() && !request.is_empty()) {
        let Some(list) = program.frames[step.frame].list else { continue };
        let streams = program.stream_ids().filter(|&id| program.streams[id].frame == step.frame);
        for access in streams.filter_map(|stream| program.access(stream)) {
            let Some(operand) = access.operand.filter(|_| access.otherwise.is_some()) else {
                continue;
            };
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
                    "a window has {} taps, but may have at most {} more than the {} elements \
                     that it reads from",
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

/// Refuses a packed operand that anything but a microkernel would have to read.
fn check_packed(request: &Request<'_>, operand: usize) -> Result<(), Error> {
    let &Request { program, operands, .. } = request;
    if operands[operand].packed.is_none() {
        return Ok(());
    }
    let is_last = |stream| program.dots().any(|([_, right], _)| right == stream);
    let mut uses = program.streams_of(operand).map(is_last).peekable();
    ensure!(
        (uses.peek().is_some() || program.is_stage || program.pipeline.is_some())
            && uses.all(|is_last| is_last)
            && program.in_positions >> operand & 1 == 0,
        Unsupported,
        "a packed operand can only be the last argument of `dot`, and not of one over `only`"
    );
    Ok(())
}

/// Whether the body only copies an input that is stored as the output is, but for the values of
/// their scales and zero points. If those agree too when the call runs, the bits can move
/// unconverted.
///
/// A `bool` is always converted: its bytes may come from a file, and go to a `&mut [bool]`.
pub(super) fn may_move_bits(request: &Request<'_>, binding: &Binding) -> bool {
    let &Request { program, operands, .. } = request;
    let Some(input) = program.copied() else { return false };
    let Some(access) = program.copy_of.and_then(|stream| program.access(stream)) else {
        return false;
    };
    let storage = |operand: usize| {
        let raw = &operands[operand];
        let axes = &binding.axes[operand][..raw.layout.shape.len()];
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
        && storage(input) == storage(program.inputs)
        && !(is_rearranged && operands[input].arrays().is_some())
}
