//! The functions of the language.

use super::lower::{Lowerer, Value, counted};
use super::suggest::{quoted, unknown};
use crate::dtype::DTYPES;
use crate::ir::{AxisSet, Op, REST};
use crate::syntax::Expr;
use proc_macro2::Span;
use syn::{Error, Ident, Result};

pub(super) const NAMES: [&str; 29] = [
    "abs",
    "min",
    "max",
    "clamp",
    "floor",
    "ceil",
    "trunc",
    "round",
    "round_away",
    "sqrt",
    "fma",
    "copysign",
    "is_nan",
    "exp",
    "exp2",
    "log",
    "log2",
    "tanh",
    "erf",
    "sin",
    "cos",
    "len",
    "index",
    "sum_over",
    "max_over",
    "min_over",
    "argmax_over",
    "argmin_over",
    "dot",
];

pub(super) fn unknown_function(name: &Ident, helpers: impl Iterator<Item = String>) -> Error {
    let instead = match &*name.to_string() {
        "ln" => "log(x)",
        "pow" | "powf" | "powi" => "x * x`, or for a positive `x`, `exp(y * log(x))",
        "sum" => "sum_over(k, x)",
        "mean" | "mean_over" => "sum_over(k, x) / len(k)",
        "argmax" => "argmax_over(k, x)",
        "sigmoid" => "1.0 / (1.0 + exp(-x))",
        "square" => "x * x",
        "clip" => "clamp(x, low, high)",
        "relu" => "max(x, 0.0)",
        "rsqrt" => "1.0 / sqrt(x)",
        "mul_add" => "fma(a, b, c)",
        "select" => "if condition { a } else { b }",
        _ => {
            let known: Vec<_> = helpers.chain(NAMES.map(String::from)).collect();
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
    name: &'static str,
    span: Span,
    arguments: &'a [Expr],
) -> Result<Value> {
    let reduction = name.strip_suffix("_over");
    let count = match name {
        "clamp" | "fma" | "dot" => 3,
        "min" | "max" | "copysign" => 2,
        _ => 1 + usize::from(reduction.is_some()),
    };
    check_count(name, span, arguments.len(), count)?;
    let id = match (name, reduction) {
        ("len", _) => {
            let axes = lowerer.axes(&arguments[0])?;
            let lens: Vec<_> = (0..=REST)
                .filter(|axis| axes >> axis & 1 == 1)
                .map(|axis| lowerer.body.intern(Op::Len(axis)))
                .collect();
            lens[1..]
                .iter()
                .fold(lens[0], |product, &len| lowerer.body.apply("mul", &[product, len]))
        }
        ("index", _) => lowerer.body.intern(Op::Index(one_axis(
            lowerer.axes(&arguments[0])?,
            "`index`",
            arguments[0].span(),
        )?)),
        ("dot", _) => dot(lowerer, arguments)?,
        (_, Some(kind)) => {
            let axes = lowerer.axes(&arguments[0])?;
            let value = lowerer.expression(&arguments[1])?;
            let id = lowerer.number(&value)?;
            if lowerer.body.axes(id) & axes == 0 {
                return Err(Error::new(
                    value.1,
                    format!(
                        "this does not vary along {}, so there is nothing to reduce",
                        quoted(lowerer.signature.axis_names(axes))
                    ),
                ));
            }
            consume(lowerer, axes, arguments[0].span())?;
            lowerer.body.intern(Op::Reduce(kind, id))
        }
        _ => {
            let ids = arguments
                .iter()
                .map(|argument| {
                    lowerer.expression(argument).and_then(|value| lowerer.number(&value))
                })
                .collect::<Result<Vec<_>>>()?;
            if name == "clamp" {
                let raised = lowerer.body.apply("max", &ids[..2]);
                lowerer.body.apply("min", &[raised, ids[2]])
            } else {
                lowerer.body.apply(name, &ids)
            }
        }
    };
    Ok(if name == "is_nan" { Value::Condition(id) } else { Value::Number(id) })
}

pub(super) fn one_axis(axes: AxisSet, user: &str, span: Span) -> Result<u8> {
    let axis = axes.trailing_zeros() as u8;
    if axes != 1 << axis || axis == REST {
        return Err(Error::new(span, format!("{user} takes one named axis")));
    }
    Ok(axis)
}

fn consume(lowerer: &mut Lowerer<'_>, axes: AxisSet, span: Span) -> Result<()> {
    let earlier = std::mem::replace(&mut lowerer.body.reduced, axes);
    if earlier != 0 && earlier != axes {
        let earlier = quoted(lowerer.signature.axis_names(earlier));
        return Err(Error::new(
            span,
            format!(
                "this kernel already reduces over {earlier}, and all its reductions must be over the same axes; reduce over a list such as `[h, w]`, or use two kernels"
            ),
        ));
    }
    Ok(())
}

fn dot<'a>(lowerer: &mut Lowerer<'a>, arguments: &'a [Expr]) -> Result<crate::ir::Id> {
    let axis = one_axis(lowerer.axes(&arguments[0])?, "`dot`", arguments[0].span())?;
    let mut operand = |argument: &'a Expr| {
        let (value, span) = lowerer.expression(argument)?;
        let id = lowerer.number(&(value, span))?;
        let &Op::Load(operand, ref picks) = lowerer.body.op(id) else {
            return Err(Error::new(
                span,
                "`dot` takes whole inputs; for other values write `sum_over(k, a * b)`",
            ));
        };
        if !picks.is_empty() || lowerer.body.axes(id) >> axis & 1 == 0 {
            return Err(Error::new(
                span,
                format!(
                    "`dot` takes whole inputs that have the axis `{}`",
                    lowerer.signature.axis_name(axis)
                ),
            ));
        }
        match lowerer
            .signature
            .storages(operand.into())
            .into_iter()
            .find(|storage| !storage.dtype.suits_dot)
        {
            Some(storage) => {
                let suitable =
                    quoted(DTYPES.iter().filter(|dtype| dtype.suits_dot).map(|dtype| dtype.name));
                Err(Error::new(
                    span,
                    format!(
                        "`dot` cannot take `{storage}`; choose from {suitable}, or write `sum_over(k, a * b)`"
                    ),
                ))
            }
            None => Ok(operand),
        }
    };
    let op = Op::Dot(operand(&arguments[1])?, operand(&arguments[2])?);
    consume(lowerer, 1 << axis, arguments[0].span())?;
    Ok(lowerer.body.intern(op))
}
