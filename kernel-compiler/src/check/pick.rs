//! Lowers `value[axis = position, else otherwise]` by moving the picks down to the loads.

use super::builtins::one_axis;
use super::lower::{Lowerer, Spanned, Value};
use crate::ir::{Access, AxisId, AxisSet, Body, Constant, Function, NodeId, Op};
use crate::syntax::Expr;
use proc_macro2::Span;
use std::collections::BTreeMap;
use syn::{Error, Ident, Result};

/// A pick as it was written, and the node that it has been lowered to.
#[derive(Clone)]
pub(super) struct PickedValue {
    pub(super) value: NodeId,
    pub(super) picks: Vec<(AxisId, NodeId)>,
    pub(super) otherwise: Option<NodeId>,
    pub(super) result: NodeId,
}

pub(super) fn pick<'a>(
    lowerer: &mut Lowerer<'a>,
    value: &Spanned,
    written: &'a [(Ident, Expr)],
    otherwise: Option<&'a Expr>,
) -> Result<Value> {
    lowerer.check_is_kernel(value.1, "picks")?;
    let otherwise = otherwise.map(|expr| lowerer.expression(expr)).transpose()?;
    let is_condition =
        otherwise.iter().chain([value]).all(|(value, _)| matches!(value, Value::Condition(_)));
    let id = match (&value.0, &otherwise) {
        (Value::Condition(id), None) => *id,
        _ => lowerer.number(value)?,
    };
    let mut picks = Vec::new();
    for (name, position) in written {
        let axis = one_axis(&lowerer.axes_named(name)?, "a pick", name.span())?;
        if picks.iter().any(|&(other, _)| other == axis) {
            return Err(Error::new(name.span(), format!("`{name}` is picked twice")));
        }
        if !lowerer.body.axes(id).has(axis) && !lowerer.is_finding_axes {
            return Err(Error::new(
                name.span(),
                format!("this value does not vary along `{name}`, so there is nothing to pick"),
            ));
        }
        let position = lowerer.expression(position)?;
        let position_id = lowerer.number(&position)?;
        check_formula(lowerer, position_id, position.1)?;
        check_literal(lowerer, name, axis, position_id, otherwise.is_some())?;
        lowerer.check_lacks_states(&[id], &[axis], name.span(), None)?;
        picks.push((axis, position_id));
    }
    let otherwise = otherwise.map(|otherwise| self::otherwise(lowerer, &otherwise)).transpose()?;
    let picked = substitute(&mut lowerer.body, id, &picks, otherwise).map_err(|axis| {
        let name = lowerer.signature.axis_name(axis);
        Error::new(written[0].0.span(), format!("this value reduces over `{name}`, which the position varies along too; pick from the inputs, inside the reduction"))
    })?;
    // A result that the body had before its value is not made from that.
    if picked > id && lowerer.body.op(id).operand().is_none() {
        lowerer.picked.push(PickedValue { value: id, picks, otherwise, result: picked });
    }
    Ok(match otherwise {
        _ if !is_condition => Value::Number(picked),
        None => Value::Condition(picked),
        Some(_) => {
            let zero = lowerer.body.number(0.0);
            Value::Condition(lowerer.body.apply(Function::NotEqual, &[picked, zero]))
        }
    })
}

/// A number as written, with its sign.
pub(super) fn literal(body: &Body, id: NodeId) -> Option<Constant> {
    match body.op(id) {
        Op::Apply(Function::Neg, arguments) => body.constant(arguments[0]).map(Constant::negated),
        _ => body.constant(id),
    }
}

/// Refuses a position that is a literal, and plainly outside.
pub(super) fn check_literal(
    lowerer: &Lowerer<'_>,
    name: &Ident,
    axis: AxisId,
    id: NodeId,
    has_else: bool,
) -> Result<()> {
    let message = match (
        literal(&lowerer.body, id).map(Constant::wide),
        lowerer.signature.axes[axis].fixed,
    ) {
        (Some(position), Some(len)) if position >= len as f64 => {
            format!("`{name}` has length {len}, so it has no position {position}")
        }
        (Some(position), _) if !has_else && (position < 0.0 || position.fract() != 0.0) => {
            format!(
                "no axis has a position {position}; they are whole numbers from 0, and the last is `len({name}) - 1`"
            )
        }
        _ => return Ok(()),
    };
    Err(Error::new(name.span(), message))
}

/// Refuses what cannot be computed one number at a time.
pub(super) fn check_formula(lowerer: &Lowerer<'_>, id: NodeId, span: Span) -> Result<()> {
    for op in lowerer.body.reached_from(&[id]).into_iter().map(|id| lowerer.body.op(id)) {
        if let Op::Dot(..) = op {
            return Err(Error::new(
                span,
                "a position cannot depend on a `dot`; write `sum_over(k, a * b)`, or use two kernels",
            ));
        }
        if op.operand().is_some_and(|operand| lowerer.body.stored(operand).is_some()) {
            return Err(Error::new(
                span,
                "a position cannot depend on a `scan`, a `scatter` or a `top_over`; select with `if` under a `sum_over`, or use two kernels",
            ));
        }
        let mut storages =
            op.operand().into_iter().flat_map(|operand| lowerer.signature.storages(operand));
        if let Some(storage) = storages.find(|storage| {
            storage.granularity.is_some()
                || storage.format.is_some()
                || !storage.dtype.suits_positions()
        }) {
            return Err(Error::new(
                span,
                format!(
                    "a position cannot depend on an input of `{storage}`; use plain integers, such as `i32`"
                ),
            ));
        }
    }
    Ok(())
}

fn otherwise(lowerer: &mut Lowerer<'_>, value: &Spanned) -> Result<NodeId> {
    let id = lowerer.number(value)?;
    if !lowerer.body.is_uniform(id) {
        return Err(Error::new(
            value.1,
            "`else` takes a constant or an attribute; to choose by element, use `if`",
        ));
    }
    Ok(literal(&lowerer.body, id)
        .map_or(id, |constant| lowerer.body.intern(Op::Constant(constant))))
}

/// It fails with an axis that a reduction in the value would capture.
pub(super) fn substitute(
    body: &mut Body,
    value: NodeId,
    picks: &[(AxisId, NodeId)],
    otherwise: Option<NodeId>,
) -> std::result::Result<NodeId, AxisId> {
    let (axes, zero) =
        (AxisSet::of(&picks.iter().map(|pick| pick.0).collect::<Vec<_>>()), body.number(0.0));
    // A load can take the `else` itself. Anything else is chosen by a test, around loads that give 0.
    let is_load = matches!(body.op(value), Op::Load(access) if access.otherwise.is_none() && axes.is_within(body.unpicked(access)));
    let outside = otherwise.map(|otherwise| if is_load { otherwise } else { zero });
    let mut substitution = Substitution {
        body,
        picks,
        outside,
        done: BTreeMap::new(),
        checks: Vec::new(),
        enforced: AxisSet::default(),
    };
    let mut picked = substitution.apply(value, axes)?;
    let Substitution { mut checks, enforced, .. } = substitution;
    let mut test = |otherwise: Option<NodeId>, but: AxisSet| {
        let picks = picks
            .iter()
            .filter(|pick| !but.has(pick.0))
            .map(|&(axis, position)| body.pick(Some(axis), position))
            .collect();
        body.intern(Op::Load(Access { operand: None, picks, otherwise }))
    };
    match otherwise {
        Some(otherwise) if !is_load => {
            let is_inside = test(Some(zero), AxisSet::default());
            picked = body.apply(Function::Select, &[is_inside, picked, otherwise]);
        }
        None if enforced != axes => checks.push(test(None, enforced)),
        _ => {}
    }
    Ok(checks.into_iter().fold(picked, |value, check| body.intern(Op::Checked(check, value))))
}

struct Substitution<'a> {
    body: &'a mut Body,
    picks: &'a [(AxisId, NodeId)],
    /// What a load with no `else` of its own gives outside, if the picks have one.
    outside: Option<NodeId>,
    done: BTreeMap<(NodeId, AxisSet), NodeId>,
    /// Loads whose own picks must be inside, though they have been given that.
    checks: Vec<NodeId>,
    /// The axes whose picks have reached a load that refuses a position outside.
    enforced: AxisSet,
}

impl Substitution<'_> {
    fn apply(&mut self, id: NodeId, axes: AxisSet) -> std::result::Result<NodeId, AxisId> {
        let axes = axes & self.body.axes(id);
        if let Some(done) =
            if axes.is_empty() { Some(id) } else { self.done.get(&(id, axes)).copied() }
        {
            return Ok(done);
        }
        let picks = self.picks.iter().filter(move |pick| axes.has(pick.0));
        let new = match self.body.op(id).clone() {
            Op::Index(_) => picks.fold(id, |_, pick| pick.1),
            Op::Load(mut access) => {
                let (open, had_picks) =
                    (self.body.unpicked(&access) & axes, !access.picks.is_empty());
                for pick in &mut access.picks {
                    let position = self.apply(pick.position, axes)?;
                    *pick = self.body.pick(pick.axis, position);
                }
                access.picks.extend(
                    picks
                        .filter(|pick| open.has(pick.0))
                        .map(|&(axis, position)| self.body.pick(Some(axis), position)),
                );
                access.picks.sort();
                match (access.otherwise, self.outside) {
                    (None, None) => self.enforced = self.enforced | open,
                    (None, Some(_)) => self.checks.extend(had_picks.then_some(id)),
                    _ => {}
                }
                self.body.intern(Op::Load(Access {
                    otherwise: access.otherwise.or(self.outside),
                    ..access
                }))
            }
            op => {
                let varying =
                    picks.fold(AxisSet::default(), |all, pick| all | self.body.axes(pick.1));
                if let Some(&captured) =
                    op.list().into_iter().flatten().find(|&&axis| varying.has(axis))
                {
                    return Err(captured);
                }
                let arguments = op
                    .arguments()
                    .iter()
                    .map(|&old| Ok((old, self.apply(old, axes)?)))
                    .collect::<std::result::Result<BTreeMap<_, _>, _>>()?;
                self.body.intern(op.with_arguments(|old| arguments[&old]))
            }
        };
        self.done.insert((id, axes), new);
        Ok(new)
    }
}
