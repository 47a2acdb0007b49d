//! Turns a body's syntax into the IR, inlining helpers and checking each expression.

use super::signature::{AttributeKind, Signature};
use super::suggest::{quoted, unknown};
use super::{builtins, distinct, pick};
use crate::dtype::{DTYPES, Dtype};
use crate::ir::{AxisSet, Body, Constant, Id, Op, REST};
use crate::limits;
use crate::syntax::{Axes, Block, Expr, File, Helper, Kernel, Operator, Pattern, Suffix};
use proc_macro2::Span;
use std::collections::BTreeMap;
use syn::{Error, Ident, Result};

pub(super) struct Lowered {
    pub(super) body: Body,
    pub(super) helpers: Vec<String>,
    /// Where each output's value is written.
    pub(super) spans: Vec<Span>,
}

#[derive(Clone)]
pub(super) enum Value {
    Number(Id),
    Condition(Id),
    Tuple(Vec<Spanned>),
    Axes(AxisSet),
}

pub(super) type Spanned = (Value, Span);

/// The first mistake found in each helper. Other kernels repeat it, however it would show in them.
pub(super) type Mistakes = BTreeMap<String, Error>;

pub(super) struct Lowerer<'a> {
    file: &'a File,
    mistakes: &'a mut Mistakes,
    pub(super) signature: &'a Signature,
    pub(super) body: Body,
    /// The names in scope, the innermost last.
    names: Vec<(&'a Ident, Value)>,
    /// The helpers being inlined.
    calls: Vec<&'a Ident>,
    helpers: Vec<(&'a Ident, &'a Helper)>,
    depth: usize,
    steps: usize,
    kernel: Span,
}

pub(super) fn lower(
    file: &File,
    mistakes: &mut Mistakes,
    kernel: &Kernel,
    signature: &Signature,
) -> Result<Lowered> {
    let body = Body::new(signature.operands.iter().map(|operand| operand.axis_set()).collect());
    let mut lowerer = Lowerer {
        file,
        mistakes,
        signature,
        body,
        names: Vec::new(),
        calls: Vec::new(),
        helpers: Vec::new(),
        depth: 0,
        steps: 0,
        kernel: kernel.name.span(),
    };
    for (i, (name, _)) in kernel.inputs.iter().enumerate() {
        let is_bool = signature.storages(i).iter().all(|storage| storage.is_plain("bool"));
        let value = lowerer.leaf(Op::Load(i as u8, Vec::new()), is_bool);
        lowerer.names.push((name, value));
    }
    for (i, (name, kind)) in signature
        .attributes
        .iter()
        .enumerate()
        .filter(|(_, (_, kind))| *kind != AttributeKind::Axis)
    {
        let value = lowerer.leaf(Op::Attribute(i as u8), *kind == AttributeKind::Bool);
        lowerer.names.push((name, value));
    }
    let span = kernel.body.result.span();
    let results = match lowerer.block(&kernel.body)? {
        Value::Tuple(values) => values,
        value => vec![(value, span)],
    };
    lowerer.check_size()?;
    if results.len() != kernel.outputs.len() {
        return Err(Error::new(
            span,
            format!(
                "the kernel has {}, but this is {}",
                counted(kernel.outputs.len(), "output"),
                counted(results.len(), "value")
            ),
        ));
    }
    lowerer.body.results =
        results.iter().map(|result| lowerer.number(result)).collect::<Result<_>>()?;
    Ok(Lowered {
        body: lowerer.body.without_dead_code(),
        helpers: lowerer.helpers.iter().map(|(name, helper)| as_written(name, helper)).collect(),
        spans: results.iter().map(|(_, span)| *span).collect(),
    })
}

fn as_written(name: &Ident, helper: &Helper) -> String {
    let parameters: Vec<_> = helper.parameters.iter().map(Ident::to_string).collect();
    let body = helper.body.text.as_deref().unwrap_or_default();
    format!("fn {name}({}) {body}", parameters.join(", "))
}

pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl<'a> Lowerer<'a> {
    fn leaf(&mut self, op: Op, is_bool: bool) -> Value {
        let id = self.body.intern(op);
        if !is_bool {
            return Value::Number(id);
        }
        let zero = self.body.number(0.0);
        Value::Condition(self.body.apply("ne", &[id, zero]))
    }

    /// A condition counts as 1 or 0.
    pub(super) fn number(&mut self, (value, span): &Spanned) -> Result<Id> {
        match value {
            Value::Number(id) => Ok(*id),
            Value::Condition(id) => {
                let (one, zero) = (self.body.number(1.0), self.body.number(0.0));
                Ok(self.body.apply("select", &[*id, one, zero]))
            }
            Value::Tuple(_) => Err(Error::new(
                *span,
                "expected a number, but this is a tuple; take it apart with `let (a, b) = ...`",
            )),
            Value::Axes(_) => Err(Error::new(
                *span,
                "expected a number, but this is an axis; `len(k)` is its length, and `index(k)` the position along it",
            )),
        }
    }

    fn condition(&self, (value, span): &Spanned) -> Result<Id> {
        match value {
            Value::Condition(id) => Ok(*id),
            _ => Err(Error::new(
                *span,
                "expected a condition, such as `x != 0.0` or a `bool` operand",
            )),
        }
    }

    fn block(&mut self, block: &'a Block) -> Result<Value> {
        let outer = self.names.len();
        for (pattern, expr) in &block.bindings {
            match (pattern, self.expression(expr)?.0) {
                (Pattern::Name(name), value) => {
                    self.names.extend(name.as_ref().map(|name| (name, value)))
                }
                (Pattern::Tuple(_, names), Value::Tuple(values)) if names.len() == values.len() => {
                    self.names.extend(
                        names
                            .iter()
                            .zip(values)
                            .filter_map(|(name, (value, _))| Some((name.as_ref()?, value))),
                    );
                }
                (Pattern::Tuple(span, names), _) => {
                    return Err(Error::new(
                        *span,
                        format!("the value is not a tuple of {}", names.len()),
                    ));
                }
            }
        }
        let value = self.expression(&block.result)?.0;
        self.names.truncate(outer);
        Ok(value)
    }

    pub(super) fn expression(&mut self, expr: &'a Expr) -> Result<Spanned> {
        self.check_size()?;
        self.depth += 1;
        let value =
            match expr {
                Expr::Number(_, narrow, wide) => {
                    Ok(Value::Number(self.body.intern(Op::Constant(Constant::new(*narrow, *wide)))))
                }
                Expr::Truth(_, truth) => Ok(self
                    .leaf(Op::Constant(Constant::new(f32::from(*truth), f64::from(*truth))), true)),
                Expr::Name(name) => self.name(name),
                Expr::Axes(..) => self.axes(expr).map(Value::Axes),
                Expr::Call(name, arguments) => self.call(name, arguments),
                Expr::Tuple(_, items) => self.tuple(items),
                Expr::Block(block) => self.block(block),
                Expr::If(_, arms, otherwise) => self.conditional(arms, otherwise),
                Expr::Prefixed(operators, inner) => self.prefixed(operators, inner),
                Expr::Suffixed(inner, suffixes) => self.suffixed(inner, suffixes),
                Expr::Chain(first, rest) => self.chain(first, rest),
            };
        self.depth -= 1;
        Ok((value?, expr.span()))
    }

    /// Helpers multiply a body's size and depth, so both are bounded as it grows.
    fn check_size(&mut self) -> Result<()> {
        self.steps += 1;
        if self.depth > 4 * limits::NESTING || self.calls.len() > limits::NESTING {
            return Err(Error::new(
                self.kernel,
                format!(
                    "with its helpers inlined, this kernel is nested more than {} deep",
                    limits::NESTING
                ),
            ));
        }
        if self.body.len().max(self.names.len()) > limits::OPERATIONS
            || self.steps > 64 * limits::OPERATIONS
        {
            return Err(Error::new(
                self.kernel,
                format!(
                    "with its helpers inlined, this kernel has more than {} operations",
                    limits::OPERATIONS
                ),
            ));
        }
        Ok(())
    }

    fn tuple(&mut self, items: &'a [Expr]) -> Result<Value> {
        let values = items.iter().map(|item| self.expression(item)).collect::<Result<Vec<_>>>()?;
        match values.iter().find(|(value, _)| matches!(value, Value::Tuple(_))) {
            Some((_, span)) => Err(Error::new(*span, "tuples do not nest")),
            None => Ok(Value::Tuple(values)),
        }
    }

    fn bound(&self, name: &Ident) -> Option<&Value> {
        self.names.iter().rev().find(|(bound, _)| *bound == name).map(|(_, value)| value)
    }

    fn name(&mut self, name: &Ident) -> Result<Value> {
        if let Some(value) = self.bound(name) {
            return Ok(value.clone());
        }
        if let Ok(axis) = self.signature.find_axis(name) {
            return Ok(Value::Axes(1 << axis));
        }
        if name == "INF" {
            return Ok(Value::Number(self.body.number(f64::INFINITY)));
        }
        let mut known: Vec<_> = self.names.iter().map(|(name, _)| name.to_string()).collect();
        known.extend(self.signature.axes.iter().map(|axis| axis.name.to_string()));
        known.sort();
        known.dedup();
        let otherwise = match () {
            () if builtins::NAMES.contains(&&*name.to_string()) => {
                format!("to call the function, write `{name}(...)`")
            }
            () if self.file.helpers.iter().any(|(helper, _)| helper == name) => {
                format!("to call the helper, write `{name}(...)`")
            }
            () if !self.calls.is_empty() => "a helper sees only what is passed to it".into(),
            () if known.is_empty() => "pass it as a parameter".into(),
            () => format!("the names here are {}", quoted(&known)),
        };
        known.push("INF".into());
        Err(unknown(name, &format!("there is no value `{name}`"), &known, &otherwise))
    }

    /// The axes that a name stands for: a helper's parameter, or else an axis of the kernel.
    pub(super) fn axes_named(&self, name: &Ident) -> Result<AxisSet> {
        match self.bound(name) {
            Some(Value::Axes(axes)) => Ok(*axes),
            Some(_) if self.signature.find_axis(name).is_err() => Err(Error::new(
                name.span(),
                format!(
                    "expected an axis, but `{name}` is a value; the axis comes first, as in `sum_over(k, x)`"
                ),
            )),
            _ => self.signature.find_axis(name).map(|axis| 1 << axis),
        }
    }

    pub(super) fn axes(&self, expr: &Expr) -> Result<AxisSet> {
        match expr {
            Expr::Name(name) => self.axes_named(name),
            Expr::Axes(_, axes) if !axes.is_empty() => {
                axes.iter().try_fold(0, |set, axis| match axis {
                    Axes::Named(name) => Ok(set | self.axes_named(name)?),
                    Axes::Rest(_)
                        if self
                            .signature
                            .operands
                            .iter()
                            .any(|operand| operand.axes.contains(&REST)) =>
                    {
                        Ok(set | 1 << REST)
                    }
                    Axes::Rest(span) => {
                        Err(Error::new(*span, "no operand has `..`; list the axes, as in `[h, w]`"))
                    }
                })
            }
            _ => Err(Error::new(
                expr.span(),
                "expected an axis: a name such as `k`, a list such as `[h, w]`, or `..`",
            )),
        }
    }

    fn call(&mut self, name: &'a Ident, arguments: &'a [Expr]) -> Result<Value> {
        if let Some((_, helper)) = self.file.helpers.iter().find(|(helper, _)| helper == name) {
            return self.inline(name, helper.as_ref().map_err(Clone::clone)?, arguments);
        }
        if let Some(known) = builtins::NAMES.iter().find(|known| name == known) {
            return builtins::call(self, known, name.span(), arguments);
        }
        if let Some((_, kernel)) =
            self.file.kernels.iter().find(|(outline, _)| outline.name == *name)
        {
            kernel.as_ref().map_err(Clone::clone)?;
            return Err(Error::new(
                name.span(),
                format!(
                    "`{name}` is a kernel; a body can call only helpers, which have no types: `fn helper(v) {{ ... }}`"
                ),
            ));
        }
        Err(builtins::unknown_function(
            name,
            self.file.helpers.iter().map(|(name, _)| name.to_string()),
        ))
    }

    fn inline(
        &mut self,
        name: &'a Ident,
        helper: &'a Helper,
        arguments: &'a [Expr],
    ) -> Result<Value> {
        builtins::check_count(name, name.span(), arguments.len(), helper.parameters.len())?;
        distinct(&helper.parameters, "parameter")?;
        let values = arguments
            .iter()
            .map(|argument| Ok(self.expression(argument)?.0))
            .collect::<Result<Vec<_>>>()?;
        if self.calls.contains(&name) {
            return Err(Error::new(
                name.span(),
                format!("`{name}` calls itself; a helper is inlined, so it cannot"),
            ));
        }
        if !self.helpers.iter().any(|(_, used)| std::ptr::eq(*used, helper)) {
            self.helpers.push((name, helper));
        }
        let outer =
            std::mem::replace(&mut self.names, helper.parameters.iter().zip(values).collect());
        self.calls.push(name);
        let value = self
            .block(&helper.body)
            .map_err(|error| self.mistakes.entry(name.to_string()).or_insert(error).clone())?;
        self.calls.pop();
        self.names = outer;
        Ok(value)
    }

    fn conditional(&mut self, arms: &'a [(Expr, Block)], otherwise: &'a Block) -> Result<Value> {
        let mut lowered = Vec::new();
        for (condition, block) in arms {
            let condition = self.expression(condition)?;
            lowered.push((self.condition(&condition)?, (self.block(block)?, block.result.span())));
        }
        let last = (self.block(otherwise)?, otherwise.result.span());
        Ok(lowered
            .into_iter()
            .rev()
            .try_fold(last, |no, (condition, yes)| self.select(condition, &yes, &no))?
            .0)
    }

    fn select(&mut self, condition: Id, yes: &Spanned, no: &Spanned) -> Result<Spanned> {
        let value = match (&yes.0, &no.0) {
            (Value::Tuple(yes), Value::Tuple(no)) if yes.len() == no.len() => Value::Tuple(
                yes.iter()
                    .zip(no)
                    .map(|(yes, no)| self.select(condition, yes, no))
                    .collect::<Result<_>>()?,
            ),
            (Value::Tuple(_), _) | (_, Value::Tuple(_)) => {
                return Err(Error::new(
                    no.1,
                    "the branches of an `if` must give as many values as each other",
                ));
            }
            (&Value::Condition(yes), &Value::Condition(no)) => {
                let opposite = self.body.apply("not", &[condition]);
                let either = [
                    self.body.apply("and", &[condition, yes]),
                    self.body.apply("and", &[opposite, no]),
                ];
                Value::Condition(self.body.apply("or", &either))
            }
            _ => {
                let arguments = [condition, self.number(yes)?, self.number(no)?];
                Value::Number(self.body.apply("select", &arguments))
            }
        };
        Ok((value, yes.1))
    }

    fn prefixed(&mut self, operators: &[Operator], inner: &'a Expr) -> Result<Value> {
        let mut value = self.expression(inner)?;
        for operator in operators.iter().rev() {
            value.0 = if operator.text == "-" {
                let number = self.number(&value)?;
                Value::Number(self.body.apply("neg", &[number]))
            } else {
                Value::Condition(self.body.apply("not", &[self.condition(&value)?]))
            };
            self.check_size()?;
        }
        Ok(value.0)
    }

    fn suffixed(&mut self, inner: &'a Expr, suffixes: &[Suffix]) -> Result<Value> {
        let mut value = self.expression(inner)?;
        for suffix in suffixes {
            value.0 = match (suffix, &value.0) {
                (Suffix::As(name), _) => {
                    let known = DTYPES.map(|dtype| dtype.name.to_string());
                    let dtype = Dtype::named(&name.to_string()).ok_or_else(|| {
                        unknown(
                            name,
                            &format!("`as` takes one dtype, and `{name}` is not one"),
                            &known,
                            &format!("choose from {}", quoted(&known)),
                        )
                    })?;
                    let number = self.number(&value)?;
                    self.leaf(Op::As(dtype, number), dtype.name == "bool")
                }
                (Suffix::Pick { axis, position, mirrored }, &Value::Condition(id)) => {
                    Value::Condition(pick::pick(self, id, axis, *position, *mirrored)?)
                }
                (Suffix::Pick { axis, position, mirrored }, _) => {
                    let id = self.number(&value)?;
                    Value::Number(pick::pick(self, id, axis, *position, *mirrored)?)
                }
            };
            self.check_size()?;
        }
        Ok(value.0)
    }

    /// Applies each operator once the next one binds no tighter.
    fn chain(&mut self, first: &'a Expr, rest: &'a [(Operator, Expr)]) -> Result<Value> {
        let mut waiting: Vec<(Spanned, Operator)> = Vec::new();
        let mut value = self.expression(first)?;
        for next in rest.iter().map(Some).chain([None]) {
            let precedence = next.map_or(0, |(operator, _)| operator.precedence);
            while let Some((left, operator)) =
                waiting.pop_if(|(_, operator)| operator.precedence >= precedence)
            {
                if let Some((second, _)) =
                    next.filter(|_| (operator.precedence, precedence) == (3, 3))
                {
                    return Err(Error::new(
                        second.span,
                        "comparisons do not chain; write `a < b && b < c`",
                    ));
                }
                value = (self.binary(operator.text, &left, &value)?, operator.span);
            }
            if let Some((operator, operand)) = next {
                waiting.push((std::mem::replace(&mut value, self.expression(operand)?), *operator));
            }
        }
        Ok(value.0)
    }

    fn binary(&mut self, operator: &str, left: &Spanned, right: &Spanned) -> Result<Value> {
        if let "&&" | "||" = operator {
            let arguments = [self.condition(left)?, self.condition(right)?];
            return Ok(Value::Condition(
                self.body.apply(if operator == "&&" { "and" } else { "or" }, &arguments),
            ));
        }
        let (a, b) = (self.number(left)?, self.number(right)?);
        let mut apply = |name, a, b| self.body.apply(name, &[a, b]);
        Ok(match operator {
            "+" => Value::Number(apply("add", a, b)),
            "-" => Value::Number(apply("sub", a, b)),
            "*" => Value::Number(apply("mul", a, b)),
            "/" => Value::Number(apply("div", a, b)),
            "<" => Value::Condition(apply("lt", a, b)),
            "<=" => Value::Condition(apply("le", a, b)),
            ">" => Value::Condition(apply("lt", b, a)),
            ">=" => Value::Condition(apply("le", b, a)),
            "==" => Value::Condition(apply("eq", a, b)),
            _ => Value::Condition(apply("ne", a, b)),
        })
    }
}
