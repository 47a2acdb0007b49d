//! Lowers `value[axis = position]` by moving the pick down to the loads.

use super::builtins::one_axis;
use super::lower::Lowerer;
use crate::ir::{Function, NodeId, Op, Pick};
use std::collections::BTreeMap;
use syn::{Error, Ident, Result};

pub(super) fn pick(
    lowerer: &mut Lowerer<'_>,
    value: NodeId,
    name: &Ident,
    position: usize,
    mirrored: bool,
) -> Result<NodeId> {
    let refuse = |message: String| Err(Error::new(name.span(), message));
    let axis = one_axis(&lowerer.axes_named(name)?, "a pick", name.span())?;
    let body = &mut lowerer.body;
    if !body.axes(value).has(axis) {
        return refuse(format!(
            "this value does not vary along `{name}`, so there is nothing to pick"
        ));
    }
    match lowerer.signature.axes[axis].fixed {
        Some(len) if mirrored && position + 1 != len => {
            return refuse(format!(
                "`{name}` has length {len}; to reverse it, write `{} - index({name})`",
                len.saturating_sub(1)
            ));
        }
        Some(len) if position >= len => {
            return refuse(format!("`{name}` has length {len}, so it has no position {position}"));
        }
        None if mirrored => {
            return refuse(format!(
                "only an axis of fixed length can be reversed; write `{name} = {}` in the type",
                position + 1
            ));
        }
        _ => {}
    }

    let mut picked = BTreeMap::new();
    for id in body.needed_by(&[value], |id| !body.axes(id).has(axis)) {
        if !body.axes(id).has(axis) {
            continue;
        }
        let new = match body.op(id).clone() {
            Op::Dot(..) => {
                return refuse(
                    "the result of `dot` cannot be picked from; pass a slice of its operand".into(),
                );
            }
            Op::Index(_) if mirrored => {
                let last = body.number(position as f64);
                body.apply(Function::Sub, &[last, id])
            }
            Op::Index(_) => body.number(position as f64),
            Op::Load(mut access) => {
                let earlier = access
                    .picks
                    .iter()
                    .position(|pick| pick.axis == axis)
                    .map(|place| access.picks.remove(place));
                let Pick { offset, slope, .. } =
                    earlier.unwrap_or(Pick { axis, offset: 0, slope: 1 });
                let (offset, slope) = (
                    offset.wrapping_add_signed(slope * position as isize),
                    if mirrored { -slope } else { 0 },
                );
                access.picks.extend((slope != 1).then_some(Pick { axis, offset, slope }));
                access.picks.sort();
                body.intern(Op::Load(access))
            }
            op => body
                .intern(op.with_arguments(|argument| *picked.get(&argument).unwrap_or(&argument))),
        };
        picked.insert(id, new);
    }
    Ok(picked[&value])
}
