//! Cuts a body with stored values into *stages*, each of which is a program of its own.
//!
//! A kernel that one program can compute may also have [`in_turn`] stages, and the runtime chooses between
//! the two. Any other kernel is a [`pipeline`].

mod bands;
mod extract;
pub(crate) mod pipeline;
mod readouts;
mod recurrences;
mod sharing;

pub(crate) use extract::{Role, Unit, Use, stored_name};

use crate::check::Checked;
use crate::ir::{AxisSet, Body, OperandId};
use crate::limits;
use extract::Write;

/// A stage for each stored value, and then one for the outputs. Each takes all the kernel's inputs and
/// the earlier values. There are none if nothing is stored, or if they break a limit.
pub(crate) fn in_turn<'a>(kernel: &Checked<'a>, body: &Body) -> Vec<Unit<'a>> {
    let body = sharing::reading_stored_values(body);
    let mut parts: Vec<_> =
        body.used_producers().into_iter().map(|id| body.producers[id].parts[0]).collect();
    if !(1..=limits::MAX_STORED_VALUES).contains(&parts.len()) {
        return Vec::new();
    }
    // A value reaches all the nodes of those that it loads, and more.
    parts.sort_by_cached_key(|part| body.reached_from(&[part.value]).len());

    let mut operands: Vec<_> =
        (0..kernel.signature.inputs).map(OperandId).map(Use::present).collect();
    let stages = parts.iter().map(|part| vec![Write::present(part.result, part.value)]);
    let mut units = Vec::new();
    for writes in stages.chain([Write::outputs(kernel, &body)]) {
        let Ok(unit) = extract::tiled(kernel, &body, &operands, &writes, AxisSet::default()) else {
            return Vec::new();
        };
        units.push(unit);
        operands.push(writes[0].to);
    }
    units
}
