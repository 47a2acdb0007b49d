//! Checks the declaration of a block format, and the calls that only formats have.

use super::builtins::check_count;
use super::lower::{self, Lowerer, Mistakes, Value};
use super::suggest::{quoted, unknown};
use super::{Atom, Axis, Operand, Signature, Term, distinct, pick};
use crate::dtype::{DTYPES, Dtype, Storage};
use crate::format::fields::{Field, field_type, segments};
use crate::format::wholes::wholes;
use crate::format::{Block, FormatName};
use crate::ir::{AxisId, Function, Op};
use crate::limits;
use crate::syntax::{Expr, File, Format};
use proc_macro2::Span;
use syn::ext::IdentExt;
use syn::{Error, Ident, Result};

fn at_most(count: usize, limit: usize, what: &str, span: Span) -> Result<()> {
    let message = || format!("this takes a block to {count} {what}, and the limit is {limit}");
    if count > limit { Err(Error::new(span, message())) } else { Ok(()) }
}

pub(super) fn check(
    file: &File,
    mistakes: &mut Mistakes,
    name: &Ident,
    format: &Format,
) -> Result<Block> {
    let text = name.unraw().to_string();
    if Dtype::named(&text).is_some() || text == "affine" || text == "symmetric" {
        return Err(Error::new(
            name.span(),
            format!("`{name}` is a type already; choose another name"),
        ));
    }
    distinct(format.axes.iter().map(|(axis, ..)| axis).chain(format.fields()), "field or an axis")?;
    let mut signature = Signature::default();
    let mut lens = Vec::new();
    for (axis, len, span) in &format.axes {
        lens.push(*len);
        at_most(lens.len(), limits::MAX_NAMED_AXES, "axes", axis.span())?;
        at_most(lens.iter().product(), limits::MAX_BLOCK_LEN, "elements", *span)?;
        signature.axes.push(Axis { name: axis.clone(), fixed: Some(*len), placed_by: None });
    }
    let (mut fields, mut ends, mut last) = (Vec::<Field>::new(), Vec::new(), name);
    for turns in &format.turns {
        distinct(&turns.axes, "place for the axis")?;
        let axes = turns
            .axes
            .iter()
            .map(|axis| find_axis(&signature, axis))
            .collect::<Result<Vec<_>>>()?;
        let (start, first) = (ends.last().copied().unwrap_or(0), fields.len());
        let mut width = 0;
        for (name, kind) in &turns.fields {
            let (dtype, bits) = field_type(&kind.to_string()).ok_or_else(|| unknown_type(kind))?;
            fields.push(Field { dtype, bits, offset: start + width, strides: vec![0; lens.len()] });
            at_most(fields.len(), limits::MAX_OPERANDS, "fields", name.span())?;
            let terms = vec![Term::Atom(Atom::Storage(Storage::plain(dtype)))];
            signature.operands.push(Operand {
                name: name.to_string(),
                terms,
                axes: axes.clone(),
                joined: 0,
            });
            (width, last) = (width + bits, name);
        }
        for axis in axes.iter().rev() {
            fields[first..].iter_mut().for_each(|field| field.strides[axis.0] = width);
            width *= lens[axis.0];
        }
        at_most((start + width).div_ceil(8), limits::MAX_BLOCK_BYTES, "bytes", last.span())?;
        ends.push(start + width);
    }
    if let Some(bits) = ends.last().filter(|&bits| bits % 8 != 0) {
        let message = format!(
            "the fields end after {bits} bits, which is not a whole number of bytes; add one of `u{}` to fill the last",
            8 - bits % 8
        );
        return Err(Error::new(last.span(), message));
    }
    signature.inputs = fields.len();
    let (body, value) = lower::formula(file, mistakes, name, format, &signature, (&fields, &lens))?;
    if body.ops().filter(|(_, op)| !matches!(op, Op::Constant(_))).count()
        > limits::MAX_FORMAT_OPERATIONS
    {
        return Err(Error::new(
            name.span(),
            format!("this formula has more than {} operations", limits::MAX_FORMAT_OPERATIONS),
        ));
    }
    Ok(Block { segments: segments(ends), lens, fields, body, value })
}

fn find_axis(signature: &Signature, name: &Ident) -> Result<AxisId> {
    let known: Vec<_> = signature.axes.iter().map(|axis| axis.name.to_string()).collect();
    signature.find_axis(name).map_err(|_| {
        Error::new(
            name.span(),
            format!("the block has no axis `{name}`; choose from {}", quoted(known)),
        )
    })
}

fn unknown_type(kind: &Ident) -> Error {
    let known = DTYPES.map(|dtype| dtype.name.to_string());
    unknown(
        kind,
        &format!("a field cannot be `{kind}`"),
        &[],
        &format!("choose from `u1` to `u7`, {}", quoted(known)),
    )
}

/// `table(place, entries...)`, whose first entry is for the least place.
pub(super) fn table<'a>(
    lowerer: &mut Lowerer<'a>,
    (fields, lens): (&[Field], &[usize]),
    span: Span,
    arguments: &'a [Expr],
) -> Result<Value> {
    let Some((place, entries)) = arguments.split_first() else {
        return Err(Error::new(span, "`table` takes a field, and a number for each value of that"));
    };
    let place = lowerer.expression(place)?;
    let mut id = lowerer.number(&place)?;
    let (low, high) = wholes(&lowerer.body, fields, lens)[id.0].ok_or_else(|| {
        Error::new(place.1, "a table is read at a small whole number, such as a field of `u4`")
    })?;
    if entries.len() as i64 != high - low + 1 {
        let message = format!(
            "this table has {} entries, but needs {}: one for each number from {low} to {high}",
            entries.len(),
            high - low + 1
        );
        return Err(Error::new(span, message));
    }
    if low != 0 {
        let low = lowerer.body.number(low as f64);
        id = lowerer.body.apply(Function::Sub, &[id, low]);
    }
    let mut ids = vec![id];
    for entry in entries {
        let entry = lowerer.expression(entry)?;
        let id = lowerer.number(&entry)?;
        let literal = pick::literal(&lowerer.body, id).ok_or_else(|| {
            Error::new(entry.1, "an entry of a table is a number, such as `-0.5`")
        })?;
        ids.push(lowerer.body.intern(Op::Constant(literal)));
    }
    Ok(Value::Number(lowerer.body.apply(Function::Table, &ids)))
}

/// A format's name as a call, which gives its fields in order.
pub(super) fn fields<'a>(
    lowerer: &mut Lowerer<'a>,
    name: &Ident,
    own: FormatName,
    format: &Format,
    arguments: &'a [Expr],
) -> Result<Value> {
    check_count(name, name.span(), arguments.len(), format.fields().count()).map_err(|error| {
        Error::new(name.span(), format!("{error}: its fields are {}", quoted(format.fields())))
    })?;
    let numbers = arguments
        .iter()
        .map(|argument| lowerer.expression(argument).and_then(|value| lowerer.number(&value)));
    Ok(Value::Fields(own, numbers.collect::<Result<_>>()?))
}
