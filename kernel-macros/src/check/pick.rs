//! Lowers `value[axis = position]` by moving the pick down to the loads.

use super::builtins::one_axis;
use super::lower::Lowerer;
use crate::ir::{Id, Op, Pick};
use std::collections::BTreeMap;
use syn::{Error, Ident, Result};

pub(super) fn pick(
    lowerer: &mut Lowerer<'_>,
    value: Id,
    name: &Ident,
    position: usize,
    mirrored: bool,
) -> Result<Id> {
    let refuse = |message: String| Err(Error::new(name.span(), message));
    let axis = one_axis(lowerer.axes_named(name)?, "a pick", name.span())?;
    let body = &mut lowerer.body;
    if body.axes(value) >> axis & 1 == 0 {
        return refuse(format!(
            "this value does not vary along `{name}`, so there is nothing to pick"
        ));
    }
    match lowerer.signature.axes[usize::from(axis)].fixed {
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
    for id in body.needed_by(&[value], |id| body.axes(id) >> axis & 1 == 0) {
        if body.axes(id) >> axis & 1 == 0 {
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
                body.apply("sub", &[last, id])
            }
            Op::Index(_) => body.number(position as f64),
            Op::Load(operand, mut picks) => {
                match picks
                    .iter()
                    .position(|pick| pick.axis == axis)
                    .map(|place| picks.remove(place))
                {
                    Some(_) if mirrored => {}
                    Some(reversal) => {
                        picks.push(Pick { axis, position: reversal.position - position, mirrored })
                    }
                    None => picks.push(Pick { axis, position, mirrored }),
                }
                picks.sort();
                body.intern(Op::Load(operand, picks))
            }
            op => body
                .intern(op.with_arguments(|argument| *picked.get(&argument).unwrap_or(&argument))),
        };
        picked.insert(id, new);
    }
    Ok(picked[&value])
}
