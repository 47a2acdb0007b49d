//! Checks that each position of a pick can be computed, and is inside its operand or has an `else`.

use super::linear::LinearPosition;
use crate::plan::Request;
use crate::read::formula::is_surely_inside;
use crate::types::Error;
use crate::types::binding::Binding;
use crate::types::error::ErrorKind;
use crate::types::exact::Scope;
use crate::types::program::{Access, AxisId, Pick};
use crate::types::scratch::IS_SMALL;

impl Request<'_> {
    /// Refuses a position that overflows, or is outside and has no `else`.
    ///
    /// With `from_data` it checks the positions that depend on an input's elements, and otherwise
    /// all the rest. A call that writes nothing follows no position, and so passes.
    pub(crate) fn check_positions(&self, scope: &Scope<'_>, from_data: bool) -> Result<(), Error> {
        if self.is_empty() {
            return Ok(());
        }
        for access in self.program.picked {
            for pick in access.picks {
                if (pick.position.inputs != 0) == from_data {
                    self.check_pick(scope, access, pick)?;
                }
            }
        }
        Ok(())
    }

    /// Checks one pick in the cheapest way that is certain. Trying every position is the last
    /// resort.
    fn check_pick(&self, scope: &Scope<'_>, access: &Access, pick: &Pick) -> Result<(), Error> {
        let binding = scope.binding;
        let position = pick.position;
        let axes = self.axes_of(binding, position);
        let linear = position.is_linear.then(|| LinearPosition::of_linear(scope, position, &axes));
        if axes.iter().any(|&axis| binding.len(axis) == 0) {
            return Ok(());
        }
        if let Some(linear) = linear.flatten() {
            // A linear position is inside everywhere if it is at its lowest and at its highest.
            for is_highest in [false, true] {
                for &(axis, slope) in linear.slopes.iter() {
                    let index = if (slope > 0) == is_highest { binding.len(axis) - 1 } else { 0 };
                    scope.at[axis.index()].set(index);
                }
                check_here(scope, access, pick);
            }
        } else {
            // If nothing is read, the other axes may be of any length, since no memory backs them.
            if is_never_read(access, binding) {
                return Ok(());
            }
            let len = pick.axis.map_or(usize::MAX, |axis| binding.len(axis));
            let limit = access.otherwise.is_none().then_some(len);
            if !IS_SMALL && is_surely_inside(self.cpu, position.nodes, scope, &axes, limit) {
                return Ok(());
            }
            scope.each_position(axes.iter().copied(), &mut || check_here(scope, access, pick));
        }
        scope.take_fault().map_err(|error| self.blame_pick(error, access, pick))
    }

    /// Names in an error the operand that is picked from, and any input that the position came
    /// from.
    fn blame_pick(&self, mut error: Error, access: &Access, pick: &Pick) -> Error {
        let operands = self.program.operands;
        if let Some(input) = pick.position.inputs.checked_ilog2()
            && error.kind() == ErrorKind::Shape
        {
            let source = operands[input as usize].name;
            error = error.with_kind(ErrorKind::Position).adding(format_args!(", from `{source}`"));
        }
        let blamed = access.operand.map_or(self.program.inputs, |operand| operand.index());
        error.of(&operands[blamed].name)
    }
}

/// Computes a pick at the scope's present indices, and leaves any fault in the scope.
fn check_here(scope: &Scope<'_>, access: &Access, pick: &Pick) {
    // Even with an `else` the position is computed, since that may overflow.
    let at = (pick.position.function)(scope);
    if access.otherwise.is_some() {
        return;
    }
    match access.operand.zip(pick.axis) {
        Some((operand, axis)) if at.inside(scope.binding.len(axis)).is_none() => {
            _ = scope.outside(operand, axis, at)
        }
        Some(_) => {}
        None => _ = scope.test(pick.axis, at, true),
    }
}

/// Whether an access has an empty axis that it does not pick, so that no step has a position for
/// it.
fn is_never_read(access: &Access, binding: &Binding) -> bool {
    let axes = access.operand.map_or(&[][..], |operand| binding.program.operands[operand].axes);
    let is_picked = |axis: AxisId| access.picks.iter().any(|pick| pick.axis == Some(axis));
    axes.iter().any(|&axis| !is_picked(axis) && binding.volume_of(&[axis]) == 0)
}
