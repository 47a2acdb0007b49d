//! The functions of the language.

use super::lower::{Kept, Lowerer, Value, counted};
use super::only::with_tests;
use super::suggest::{is_slip_for, quoted, unknown};
use crate::dtype::DTYPES;
use crate::ir::{AxisId, Function, NodeId, Op, Reduction, snake_case};
use crate::syntax::Expr;
use proc_macro2::Span;
use syn::{Error, Ident, Result};

#[derive(Clone, Copy)]
pub(super) enum Builtin {
    Apply(Function),
    Clamp,
    Len,
    Index,
    Reduce(Reduction),
    Dot,
    Only,
    Scan,
    Scatter,
    Top,
}

impl Builtin {
    pub(super) fn all() -> impl Iterator<Item = Self> {
        use {Function::*, Reduction as R};
        let functions =
            [Abs, Min, Max, Floor, Ceil, Trunc, Round, RoundAway, Sqrt, Fma, Copysign, IsNan];
        let applied = functions
            .into_iter()
            .chain([Exp, Exp2, Log, Log2, Tanh, Erf, Sin, Cos, CountOnes])
            .map(Self::Apply);
        let reductions = [R::Sum, R::Max, R::Min, R::Argmax, R::Argmin].map(Self::Reduce);
        applied.chain([Self::Clamp, Self::Len, Self::Index]).chain(reductions).chain([
            Self::Dot,
            Self::Only,
            Self::Scan,
            Self::Scatter,
            Self::Top,
        ])
    }

    pub(super) fn named(name: &Ident) -> Option<Self> {
        Self::all().find(|builtin| *name == builtin.name())
    }

    fn name(self) -> String {
        match self {
            Self::Apply(function) => snake_case(function),
            Self::Reduce(kind) => snake_case(kind) + "_over",
            Self::Clamp => "clamp".into(),
            Self::Len => "len".into(),
            Self::Index => "index".into(),
            Self::Dot => "dot".into(),
            Self::Only => "only".into(),
            Self::Scan => "scan".into(),
            Self::Scatter => "scatter".into(),
            Self::Top => "top_over".into(),
        }
    }

    fn arguments(self) -> usize {
        match self {
            Self::Scatter => 4,
            Self::Clamp | Self::Apply(Function::Fma) | Self::Dot | Self::Scan | Self::Top => 3,
            Self::Apply(Function::Min | Function::Max | Function::Copysign)
            | Self::Reduce(_)
            | Self::Only => 2,
            _ => 1,
        }
    }
}

/// The error for a call of an unknown name. `own` and `prelude` are the names of the helpers.
pub(super) fn unknown_function(name: &Ident, own: Vec<String>, prelude: Vec<String>) -> Error {
    let instead = match &*name.to_string() {
        "ln" => "log(x)",
        "powf" | "powi" | "power" => "pow(x, y)",
        "sum" => "sum_over(k, x)",
        "mean" => "mean_over(k, x)",
        "argmax" => "argmax_over(k, x)",
        "argmin" => "argmin_over(k, x)",
        "cumsum" => "scan(t, 0.0, |sum| sum + x)",
        "sort" | "argsort" | "topk" | "top_k" => "top_over(v, j, x)",
        "popcount" | "popcnt" => "count_ones(x)",
        "square" => "x * x",
        "clip" => "clamp(x, low, high)",
        "rsqrt" => "1.0 / sqrt(x)",
        "tan" => "sin(x) / cos(x)",
        "atan" => "atan2(x, 1.0)",
        "mul_add" => "fma(a, b, c)",
        "select" => "if condition { a } else { b }",
        _ => {
            // A name that is one letter off is often another function, as `sinh` and `selu` are.
            let mut known: Vec<_> =
                prelude.into_iter().chain(Builtin::all().map(Builtin::name)).collect();
            known.retain(|known| is_slip_for(&name.to_string(), known));
            known.extend(own);
            return unknown(
                name,
                &format!("there is no function `{name}`"),
                &known,
                &format!("define a helper, as in `fn {name}(v) {{ ... }}`"),
            );
        }
    };
    Error::new(name.span(), format!("there is no function `{name}`; write `{instead}`"))
}

pub(super) fn check_count(
    name: impl std::fmt::Display,
    span: Span,
    given: usize,
    taken: usize,
) -> Result<()> {
    if given == taken {
        return Ok(());
    }
    let advice = match &*name.to_string() {
        "dot" => ", as in `dot(k, a, b)`".into(),
        "scan" => ", as in `scan(t, 0.0, |sum| sum + x)`".into(),
        "scatter" => ", as in `scatter(i, bin = x, 0, |count| count + 1)`".into(),
        "top_over" => ", as in `top_over(v, j, x)`".into(),
        name @ ("min" | "max") if given == 1 => format!("; `{name}_over(k, x)` reduces an axis"),
        name if name.ends_with("_over") => format!(", as in `{name}(k, x)`"),
        _ => String::new(),
    };
    Err(Error::new(
        span,
        format!("`{name}` takes {}, not {given}{advice}", counted(taken, "argument")),
    ))
}

pub(super) fn call<'a>(
    lowerer: &mut Lowerer<'a>,
    builtin: Builtin,
    span: Span,
    arguments: &'a [Expr],
) -> Result<Value> {
    check_count(builtin.name(), span, arguments.len(), builtin.arguments())?;
    if !matches!(builtin, Builtin::Apply(_) | Builtin::Clamp | Builtin::Len | Builtin::Index) {
        lowerer.check_is_kernel(span, &format!("`{}`", builtin.name()))?;
    }
    let mut numbers = || -> Result<Vec<_>> {
        arguments
            .iter()
            .map(|argument| lowerer.expression(argument).and_then(|value| lowerer.number(&value)))
            .collect()
    };
    Ok(Value::Number(match builtin {
        Builtin::Scan => return lowerer.scan(span, arguments),
        Builtin::Scatter => return lowerer.scatter(span, arguments),
        Builtin::Top => return lowerer.top(span, arguments),
        Builtin::Apply(Function::CountOnes) => {
            let value = lowerer.expression(&arguments[0])?;
            lowerer.bit_operation(Function::CountOnes, &[&value])?
        }
        Builtin::Apply(function) => {
            let ids = numbers()?;
            let id = lowerer.body.apply(function, &ids);
            return Ok(if function.gives_condition() {
                Value::Condition(id)
            } else {
                Value::Number(id)
            });
        }
        Builtin::Clamp => {
            let ids = numbers()?;
            let raised = lowerer.body.apply(Function::Max, &ids[..2]);
            lowerer.body.apply(Function::Min, &[raised, ids[2]])
        }
        Builtin::Len => {
            let lens: Vec<_> = lowerer
                .axes(&arguments[0])?
                .into_iter()
                .map(|axis| lowerer.body.intern(Op::Len(axis)))
                .collect();
            lens[1..]
                .iter()
                .fold(lens[0], |product, &len| lowerer.body.apply(Function::Mul, &[product, len]))
        }
        Builtin::Index => {
            let axis = one_axis(&lowerer.axes(&arguments[0])?, "`index`", arguments[0].span())?;
            lowerer.body.intern(Op::Index(axis))
        }
        Builtin::Dot => dot(lowerer, arguments)?,
        Builtin::Only => {
            let (list, earlier) = lowerer.reduced_axes(&arguments[0])?;
            let condition =
                lowerer.expression(&arguments[1]).and_then(|value| lowerer.condition(&value))?;
            let mut and = |earlier: Option<NodeId>| {
                earlier.map_or(condition, |earlier| {
                    lowerer.body.apply(Function::And, &[earlier, condition])
                })
            };
            let as_written = and(earlier.map(|kept| kept.as_written));
            let both = and(earlier.map(|kept| kept.with_tests));
            let with_tests = with_tests(&mut lowerer.body, lowerer.signature, both);
            return Ok(Value::Only(list, Kept { as_written, with_tests }));
        }
        Builtin::Reduce(kind) => {
            let (list, condition) = lowerer.reduced_axes(&arguments[0])?;
            if condition.is_some() && matches!(kind, Reduction::Argmax | Reduction::Argmin) {
                let message = "`only` may keep no position to give; select instead, as in `if seen { x } else { -INF }`";
                return Err(Error::new(arguments[0].span(), message));
            }
            let value = lowerer.expression(&arguments[1])?;
            let id = lowerer.number(&value)?;
            let id = condition
                .map_or(id, |kept| lowerer.body.apply(Function::Only, &[kept.with_tests, id]));
            lowerer.check_varies(id, &list, value.1, "so there is nothing to reduce")?;
            lowerer.check_lacks_states(&[id], &list, span, None)?;
            lowerer.body.intern(Op::Reduce(kind, list, id))
        }
    }))
}

pub(super) fn one_axis(axes: &[AxisId], user: &str, span: Span) -> Result<AxisId> {
    match axes {
        &[axis] if axis != AxisId::REST => Ok(axis),
        _ => Err(Error::new(span, format!("{user} takes one named axis"))),
    }
}

fn dot<'a>(lowerer: &mut Lowerer<'a>, arguments: &'a [Expr]) -> Result<NodeId> {
    let (list, condition) = lowerer.reduced_axes(&arguments[0])?;
    let mut operand = |argument: &'a Expr| {
        let value = lowerer.expression(argument)?;
        let id = lowerer.number(&value)?;
        lowerer.check_varies(id, &list, value.1, "so multiply by it outside of the `dot`")?;
        let op = lowerer.body.op(lowerer.body.unchecked(id));
        let storages =
            op.operand().map_or(Vec::new(), |operand| lowerer.signature.storages(operand));
        if let Some(storage) = storages.iter().find(|storage| !storage.dtype.suits_dot) {
            let suitable =
                quoted(DTYPES.iter().filter(|dtype| dtype.suits_dot).map(|dtype| dtype.name));
            return Err(Error::new(
                value.1,
                format!(
                    "`dot` cannot take `{storage}`; choose from {suitable}, or write `sum_over(k, a * b)`"
                ),
            ));
        }
        let is_zero = |id| lowerer.body.constant(id).is_some_and(|constant| constant.wide() == 0.0);
        let pads_otherwise =
            matches!(op, Op::Load(access) if !access.otherwise.is_none_or(is_zero));
        Ok((
            id,
            storages.iter().any(|storage| storage.dtype.is_integer()),
            pads_otherwise.then_some(value.1),
        ))
    };
    let [(left, left_has_codes, left_pads), (right, right_has_codes, right_pads)] =
        [operand(&arguments[1])?, operand(&arguments[2])?];
    if let Some(span) = left_pads
        .or(right_pads)
        .filter(|_| left_has_codes && right_has_codes && condition.is_none())
    {
        return Err(Error::new(span, "in a `dot` of two integer operands, `else` must be 0"));
    }
    let left =
        condition.map_or(left, |kept| lowerer.body.apply(Function::Only, &[kept.with_tests, left]));
    lowerer.check_lacks_states(&[left, right], &list, arguments[0].span(), None)?;
    let body = &mut lowerer.body;
    let loads = body.needed_by(&[left, right], |_| false);
    let is_strided = loads.into_iter().any(|id| body.is_strided_window(body.op(id), &list));
    let dot = body.intern(Op::Dot(list, [left, right]));
    // The runtime may leave out the zeros of such a window. They can change only the sign of a zero sum.
    let zero = is_strided.then(|| body.number(0.0));
    Ok(zero.map_or(dot, |zero| body.apply(Function::Add, &[dot, zero])))
}
