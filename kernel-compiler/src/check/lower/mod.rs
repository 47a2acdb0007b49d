//! Turns a body's syntax into the IR, inlining helpers and checking each expression.

mod names;
mod operators;
mod producers;

use super::pick::PickedValue;
use super::signature::{AttributeKind, Signature};
use super::storing::Draft;
use crate::format::{FormatName, fields::Field};
use crate::ir::{
    Access, AttributeId, AxisId, Body, Constant, Function, List, NodeId, Op, OperandId, Pick,
    ProducerId,
};
use crate::limits;
use crate::syntax::{Block, Expr, File, Format, Helper, Kernel, Pattern};
use proc_macro2::Span;
use std::collections::BTreeMap;
use syn::{Error, Ident, Result};

pub(super) struct Lowered {
    pub(super) body: Body,
    pub(super) lengths: Vec<Option<NodeId>>,
    pub(super) helpers: Vec<String>,
    pub(super) targets: Vec<Target>,
    pub(super) shadowings: Vec<Shadowing>,
    pub(super) draft: Draft,
}

/// An operand of a bit operation. Whether it is whole depends on the variant.
#[derive(Clone, Copy)]
pub(crate) struct BitOperand {
    pub(crate) function: Function,
    pub(crate) value: NodeId,
    pub(crate) span: Span,
}

/// Where a result goes: an output, and if that is in a format, one of its fields.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub(crate) operand: OperandId,
    pub(crate) field: u8,
    /// The position along an unrolled axis.
    pub(crate) pick: Option<Pick>,
    pub(crate) span: Span,
}

impl Target {
    pub(crate) fn at(self, pick: Pick) -> Self {
        Self { pick: Some(pick), ..self }
    }
}

/// A use of a name that several bindings have, of which it is taken to mean the last.
pub(crate) struct Shadowing {
    pub(crate) bindings: Vec<Ident>,
    pub(crate) name: Ident,
}

#[derive(Clone)]
pub(super) enum Value {
    Number(NodeId),
    Condition(NodeId),
    Tuple(Vec<Spanned>),
    /// An attribute that is an array.
    Array(Vec<NodeId>),
    /// A value of the `enum` of this name.
    Choice(String, NodeId),
    Axes(List),
    /// Axes, without the positions where a condition fails.
    Only(List, Kept),
    /// The fields of a format, to write.
    Fields(FormatName, Vec<NodeId>),
}

/// The condition of an `only`.
#[derive(Clone, Copy)]
pub(super) struct Kept {
    pub(super) as_written: NodeId,
    /// The same with [tests](super::only), which let a reduction skip work.
    pub(super) with_tests: NodeId,
}

pub(super) type Spanned = (Value, Span);

/// The first mistake found in each helper. Other kernels repeat it, however it would show in them.
pub(super) type Mistakes = BTreeMap<String, Error>;

pub(super) struct Lowerer<'a> {
    file: &'a File,
    mistakes: &'a mut Mistakes,
    pub(super) signature: &'a Signature,
    pub(super) body: Body,
    /// The picks of values that are computed.
    pub(super) picked: Vec<PickedValue>,
    bit_operands: Vec<BitOperand>,
    /// Where each producer is written.
    producer_spans: Vec<Span>,
    /// The scans and scatters whose steps are being lowered.
    open: Vec<ProducerId>,
    /// Whether a step is lowered only to find the axes of its state, which may still lack some.
    pub(super) is_finding_axes: bool,
    /// Whether a helper of the prelude is being inlined, which sees none of the user's names.
    is_in_prelude: bool,
    /// The names in scope, the innermost last.
    names: Vec<(&'a Ident, Value)>,
    /// The helpers being inlined.
    calls: Vec<&'a Ident>,
    helpers: Vec<(&'a Ident, &'a Helper)>,
    shadowings: Vec<Shadowing>,
    depth: usize,
    steps: usize,
    kernel: Span,
    /// In the formula of a format, its fields and the lengths of its axes.
    block: Option<(&'a [Field], &'a [usize])>,
}

pub(super) fn lower(
    file: &File,
    mistakes: &mut Mistakes,
    kernel: &Kernel,
    signature: &Signature,
) -> Result<Lowered> {
    let mut lowerer = Lowerer::new(
        file,
        mistakes,
        signature,
        &kernel.name,
        kernel.inputs.iter().map(|(name, _)| name),
    );
    for (i, own) in signature
        .attributes
        .iter()
        .enumerate()
        .filter(|(_, own)| own.kind != AttributeKind::Axis && own.is_first())
    {
        let value = match own.element {
            Some((_, len)) => Value::Array(
                (i..i + len).map(|i| lowerer.body.intern(Op::Attribute(AttributeId(i)))).collect(),
            ),
            None => match &own.choices {
                Some((name, _)) => Value::Choice(
                    name.to_string(),
                    lowerer.body.intern(Op::Attribute(AttributeId(i))),
                ),
                None => {
                    lowerer.leaf(Op::Attribute(AttributeId(i)), own.kind == AttributeKind::Bool)
                }
            },
        };
        lowerer.names.push((&own.name, value));
    }
    let mut lengths = vec![None; signature.axes.len()];
    for length in &kernel.lengths {
        let value = lowerer.expression(&length.formula)?;
        let id = lowerer.number(&value)?;
        super::pick::check_formula(&lowerer, id, value.1)?;
        if !lowerer.body.is_uniform(id) {
            return Err(Error::new(
                value.1,
                "a length comes from attributes and other lengths, such as `len(k)`, and not from inputs or positions",
            ));
        }
        lengths[signature.find_axis(&length.axis)?.0] = Some(id);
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
    let mut targets = Vec::new();
    for (operand, result) in (signature.inputs..).map(OperandId).zip(&results) {
        let numbers = lowerer.stored(operand, result)?;
        targets.extend((0..numbers.len() as u8).map(|field| Target {
            pick: None,
            operand,
            field,
            span: result.1,
        }));
        lowerer.note_scatter_to(operand, numbers[0]);
        lowerer.body.results.extend(numbers);
    }
    Ok(Lowered {
        body: lowerer.body.compacted(&mut lengths.iter_mut().flatten().collect::<Vec<_>>()),
        lengths,
        helpers: lowerer.helpers.iter().map(|(name, helper)| as_written(name, helper)).collect(),
        shadowings: lowerer.shadowings,
        targets,
        draft: Draft {
            body: lowerer.body,
            picked: lowerer.picked,
            bit_operands: lowerer.bit_operands,
            producer_spans: lowerer.producer_spans,
        },
    })
}

/// The body of a format, and its value.
pub(super) fn formula(
    file: &File,
    mistakes: &mut Mistakes,
    name: &Ident,
    format: &Format,
    signature: &Signature,
    block: (&[Field], &[usize]),
) -> Result<(Body, NodeId)> {
    let mut lowerer = Lowerer {
        block: Some(block),
        ..Lowerer::new(file, mistakes, signature, name, format.fields())
    };
    let value = lowerer.expression(&format.formula)?;
    let mut value = lowerer.number(&value)?;
    Ok((lowerer.body.compacted(&mut [&mut value]), value))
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
    fn new(
        file: &'a File,
        mistakes: &'a mut Mistakes,
        signature: &'a Signature,
        name: &Ident,
        inputs: impl Iterator<Item = &'a Ident>,
    ) -> Self {
        let body = Body::new(signature.operands.iter().map(|operand| operand.axis_set()).collect());
        let (names, calls, helpers, shadowings) = Default::default();
        let mut lowerer = Self {
            file,
            mistakes,
            signature,
            body,
            picked: Vec::new(),
            bit_operands: Vec::new(),
            producer_spans: Vec::new(),
            open: Vec::new(),
            is_finding_axes: false,
            is_in_prelude: false,
            names,
            calls,
            helpers,
            shadowings,
            depth: 0,
            steps: 0,
            kernel: name.span(),
            block: None,
        };
        for (i, name) in inputs.enumerate() {
            let is_bool =
                signature.storages(OperandId(i)).iter().all(|storage| storage.is_plain("bool"));
            let value = lowerer.leaf(Op::Load(Access::whole(i)), is_bool);
            lowerer.names.push((name, value));
        }
        lowerer
    }

    /// What an output is given: a number, or the fields of its format.
    fn stored(&mut self, output: OperandId, result: &Spanned) -> Result<Vec<NodeId>> {
        let storages = self.signature.storages(output);
        let Some(format) = storages.iter().find_map(|storage| storage.format) else {
            return Ok(vec![self.number(result)?]);
        };
        let message = match (&result.0, self.file.format(format)) {
            _ if storages.iter().any(|storage| storage.format != Some(format)) => {
                format!(
                    "an output of `{}` can have no other choice, since the body gives its fields",
                    format.name
                )
            }
            (Value::Fields(given, fields), _) if *given == format => return Ok(fields.clone()),
            (_, Some(Err(error))) => return Err(error.clone()),
            (_, declared) => {
                let fields: Vec<_> = declared
                    .into_iter()
                    .flatten()
                    .flat_map(Format::fields)
                    .map(Ident::to_string)
                    .collect();
                format!(
                    "a format is written by giving its fields, as in `{}({})`",
                    format.name,
                    fields.join(", ")
                )
            }
        };
        Err(Error::new(result.1, message))
    }

    /// Refuses something in the formula of a format.
    pub(super) fn check_is_kernel(&self, span: Span, what: &str) -> Result<()> {
        let message = || {
            format!(
                "a format's formula is the value of one element, from its fields, and has no {what}"
            )
        };
        self.block.map_or(Ok(()), |_| Err(Error::new(span, message())))
    }

    fn leaf(&mut self, op: Op, is_bool: bool) -> Value {
        let id = self.body.intern(op);
        if !is_bool {
            return Value::Number(id);
        }
        let zero = self.body.number(0.0);
        Value::Condition(self.body.apply(Function::NotEqual, &[id, zero]))
    }

    /// A condition counts as 1 or 0.
    pub(super) fn number(&mut self, (value, span): &Spanned) -> Result<NodeId> {
        match value {
            Value::Number(id) => Ok(*id),
            Value::Condition(id) => {
                let (one, zero) = (self.body.number(1.0), self.body.number(0.0));
                Ok(self.body.apply(Function::Select, &[*id, one, zero]))
            }
            Value::Tuple(_) => Err(Error::new(
                *span,
                "expected a number, but this is a tuple; take it apart with `let (a, b) = ...`",
            )),
            Value::Choice(name, _) => Err(Error::new(
                *span,
                format!(
                    "expected a number, but this is a `{name}`; compare it with one of its choices, by `==` or `!=`"
                ),
            )),
            Value::Fields(format, _) => Err(Error::new(
                *span,
                format!(
                    "expected a number, but these are fields, for an output of `{}`",
                    format.name
                ),
            )),
            Value::Array(_) => Err(Error::new(
                *span,
                "expected a number, but this is an array; read one of its elements, as in `steps[0]`",
            )),
            Value::Axes(axes) if axes.len() == 1 && axes[0] != AxisId::REST => {
                Ok(self.body.intern(Op::Index(axes[0])))
            }
            Value::Axes(_) | Value::Only(..) => Err(Error::new(
                *span,
                "expected a number, but these are axes; only one named axis stands for the position along it",
            )),
        }
    }

    pub(super) fn condition(&self, (value, span): &Spanned) -> Result<NodeId> {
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
            let (value, _) = self.expression(expr)?;
            self.bind(pattern, value)?;
        }
        let value = self.expression(&block.result)?.0;
        self.names.truncate(outer);
        Ok(value)
    }

    /// Brings the names of a pattern into scope.
    fn bind(&mut self, pattern: &'a Pattern, value: Value) -> Result<()> {
        match (pattern, value) {
            (Pattern::Name(name), value) => {
                self.names.extend(name.as_ref().map(|name| (name, value)))
            }
            (Pattern::Tuple(_, names), Value::Tuple(values)) if names.len() == values.len() => {
                let pairs = names.iter().zip(values);
                self.names
                    .extend(pairs.filter_map(|(name, (value, _))| Some((name.as_ref()?, value))));
            }
            (Pattern::Tuple(span, names), _) => {
                return Err(Error::new(
                    *span,
                    format!("the value is not a tuple of {}", names.len()),
                ));
            }
        }
        Ok(())
    }

    pub(super) fn expression(&mut self, expr: &'a Expr) -> Result<Spanned> {
        self.check_size()?;
        self.depth += 1;
        let value = match expr {
            Expr::Number(_, number) => Ok(Value::Number(self.body.intern(Op::Constant(*number)))),
            Expr::Truth(_, truth) => {
                Ok(self
                    .leaf(Op::Constant(Constant::new(f32::from(*truth), f64::from(*truth))), true))
            }
            Expr::Name(name) => self.name(name),
            Expr::Axes(..) => self.axes(expr).map(Value::Axes),
            Expr::Call(name, arguments) => self.call(name, arguments),
            Expr::Tuple(_, items) => self.tuple(items),
            Expr::Block(block) => self.block(block),
            Expr::If(_, arms, otherwise) => self.conditional(arms, otherwise),
            Expr::Prefixed(operators, inner) => self.prefixed(operators, inner),
            Expr::Suffixed(inner, suffixes) => self.suffixed(inner, suffixes),
            Expr::Chain(first, rest) => self.chain(first, rest),
            Expr::Closure(span, ..) => Err(Error::new(
                *span,
                "a closure stands only as the last argument of `scan` or `scatter`; for a function of your own, write a helper",
            )),
            Expr::Place(span, _) => Err(Error::new(
                *span,
                "a place stands only in a `scatter`; a pick follows its value, as in `x[c = 0]`",
            )),
        };
        self.depth -= 1;
        Ok((value?, expr.span()))
    }

    /// Helpers multiply a body's size and depth, so both are bounded as it grows.
    fn check_size(&mut self) -> Result<()> {
        self.steps += 1;
        if self.depth > 4 * limits::MAX_NESTING || self.calls.len() > limits::MAX_NESTING {
            return Err(Error::new(
                self.kernel,
                format!(
                    "with its helpers inlined, this kernel is nested more than {} deep",
                    limits::MAX_NESTING
                ),
            ));
        }
        if self.body.len().max(self.names.len()) > limits::MAX_OPERATIONS
            || self.steps > 64 * limits::MAX_OPERATIONS
        {
            return Err(Error::new(
                self.kernel,
                format!(
                    "with its helpers inlined, this kernel has more than {} operations",
                    limits::MAX_OPERATIONS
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
}
