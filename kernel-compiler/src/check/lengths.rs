//! Checks that every axis gets a length: from an operand, a formula or the rest of a split axis.

use super::signature::{Operand, Signature};
use super::suggest::quoted;
use crate::ir::{AxisId, AxisSet, Body, NodeId};
use syn::{Error, Result};

pub(super) fn check(signature: &Signature, body: &Body, lengths: &[Option<NodeId>]) -> Result<()> {
    let dimensions = || signature.operands.iter().flat_map(Operand::dimensions).map(AxisSet::of);
    let axes = || (0..signature.axes.len()).map(AxisId);
    let mut known = AxisSet::of(
        &axes()
            .filter(|&axis| signature.axes[axis].fixed.is_some())
            .chain([AxisId::REST])
            .collect::<Vec<_>>(),
    );
    for _ in axes() {
        for own in dimensions() {
            known = if (own - known).members().count() == 1 { known | own } else { known };
        }
        for axis in axes() {
            known = if lengths[axis.0].is_some_and(|formula| body.lens_of(formula).is_within(known))
            {
                known | AxisSet::of(&[axis])
            } else {
                known
            };
        }
    }
    let (span, message) = match (
        dimensions().map(|own| own - known).find(|open| !open.is_empty()),
        axes().find(|&axis| !known.has(axis)),
    ) {
        (_, None) => return Ok(()),
        (Some(open), Some(_)) => {
            let (first, names) = (
                open.members().next().map_or(&signature.axes[0], |axis| &signature.axes[axis]),
                quoted(signature.axis_names(open)),
            );
            (
                first.name.span(),
                format!(
                    "nothing tells the lengths of {names}; all parts of a split axis but one need theirs from elsewhere, as in `where {} = ...`",
                    first.name
                ),
            )
        }
        (None, Some(axis)) => (
            signature.axes[axis].name.span(),
            format!("the length of `{}` depends on itself", signature.axis_name(axis)),
        ),
    };
    Err(Error::new(span, message))
}
