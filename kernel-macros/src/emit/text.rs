//! Prints a kernel for people: its signature, its documentation and its steps.

use crate::check::{Atom, Checked, Term};
use crate::dtype::{Granularity, Storage};
use crate::ir::{Access, AttributeId, AxisId, ListId, NodeId, Op, StreamId, snake_case};
use crate::schedule::{Input, Schedule, Source, StepKind, Varies};
use crate::variants::Variant;
use std::fmt::Write;

fn joined(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// Groups neighbours that have the same key.
fn grouped<K: PartialEq, V>(pairs: impl IntoIterator<Item = (K, V)>) -> Vec<(K, Vec<V>)> {
    let mut groups: Vec<(K, Vec<V>)> = Vec::new();
    for (key, value) in pairs {
        match groups.last_mut() {
            Some((last, values)) if *last == key => values.push(value),
            _ => groups.push((key, vec![value])),
        }
    }
    groups
}

/// Lists choices, with neighbouring schemes written as one where that means the same.
fn choices(checked: &Checked<'_>, terms: impl IntoIterator<Item = Term>) -> String {
    let name = |term: &Term| match term {
        Term::Variable(variable) => checked.signature.variables[*variable].0.to_string(),
        Term::Atom(Atom::Granularity(granularity)) => granularity.name().into(),
        Term::Atom(Atom::Storage(storage)) => storage.name().into(),
        Term::Scheme(..) => String::new(),
    };
    let parts = terms.into_iter().map(|term| match &term {
        Term::Scheme(is_affine, parts) => ((Some(*is_affine), name(&parts[0])), name(&parts[1])),
        Term::Atom(Atom::Storage(Storage {
            granularity: Some(granularity), is_affine, ..
        })) => ((Some(*is_affine), name(&term)), granularity.name().into()),
        _ => ((None, name(&term)), String::new()),
    });
    let by_dtype = grouped(parts)
        .into_iter()
        .map(|((scheme, dtype), granularities)| ((scheme, joined(granularities, " | ")), dtype));
    let written = grouped(by_dtype).into_iter().map(|((scheme, granularities), dtypes)| {
        let granularities = if granularities == Granularity::PerTensor.name() {
            String::new()
        } else {
            format!(", {granularities}")
        };
        match scheme {
            None => joined(dtypes, " | "),
            Some(is_affine) => format!(
                "{}<{}{granularities}>",
                if is_affine { "affine" } else { "symmetric" },
                joined(dtypes, " | ")
            ),
        }
    });
    joined(written, " | ")
}

pub(super) fn signature(checked: &Checked<'_>) -> String {
    let signature = &checked.signature;
    let mut types = signature.operands.iter().map(|operand| {
        let axis = |&axis: &AxisId| match signature.axes.get(axis.0).and_then(|axis| axis.fixed) {
            Some(len) => format!("{} = {len}", signature.axis_name(axis)),
            None => signature.axis_name(axis),
        };
        let axes = operand.dimensions().map(|axes| {
            if let [one] = axes {
                axis(one)
            } else {
                format!("({})", joined(axes.iter().map(axis), ", "))
            }
        });
        let axes = if operand.axes == [AxisId::REST] {
            String::new()
        } else {
            format!("[{}]", joined(axes, ", "))
        };
        (&operand.name, choices(checked, operand.terms.clone()) + &axes)
    });
    let mut parameters = joined(
        types.by_ref().take(signature.inputs).map(|(name, written)| format!("{name}: {written}")),
        ", ",
    );
    if !signature.attributes.is_empty() {
        let attributes =
            signature.attributes.iter().filter(|own| own.is_first()).map(|own| match own.element {
                Some((_, len)) => format!("{}: [{}; {len}]", own.name, own.kind.name()),
                None => format!(
                    "{}: {}",
                    own.name,
                    own.choices
                        .as_ref()
                        .map_or(own.kind.name().into(), |(name, _)| name.to_string())
                ),
            });
        parameters += &format!("; {}", joined(attributes, ", "));
    }
    let outputs: Vec<_> = types.map(|(_, written)| written).collect();
    let outputs = if outputs.len() == 1 {
        joined(outputs, "")
    } else {
        format!("({})", joined(outputs, ", "))
    };
    let variables = signature.variables.iter().map(|(name, atoms)| {
        format!("{name}: {}", choices(checked, atoms.iter().copied().map(Term::Atom)))
    });
    let clause = joined(
        variables
            .chain(checked.syntax.lengths.iter().map(|own| format!("{} = {}", own.axis, own.text))),
        ", ",
    );
    let clause = if clause.is_empty() { clause } else { format!(" where {clause}") };
    format!("fn {}({parameters}) -> {outputs}{clause}", checked.syntax.name)
}

/// Removes the indentation of the last line from each line after the first.
fn dedented(text: &str) -> String {
    let last = text.lines().last().unwrap_or_default();
    let indent = &last[..last.len() - last.trim_start().len()];
    joined(text.lines().map(|line| line.strip_prefix(indent).unwrap_or(line)), "\n")
}

pub(super) fn documentation(checked: &Checked<'_>, variants: &[Variant]) -> String {
    let helpers = checked.helpers.iter().map(|helper| dedented(helper) + "\n\n");
    let spec = signature(checked).replace(" where ", "\nwhere ");
    let body = dedented(checked.syntax.body.text.as_deref().unwrap_or_default());
    let mut text = format!(
        "\n# Spec\n\n```text\n{}{spec}\n{body}\n```\n\n# Variants\n\n",
        joined(helpers, "")
    );
    let operands = &checked.signature.operands;
    let _ = writeln!(
        text,
        "| {} |\n|{}",
        joined(operands.iter().map(|operand| &operand.name), " | "),
        " --- |".repeat(operands.len())
    );
    let rows = variants
        .iter()
        .filter_map(|variant| variant.storages.split_last())
        .map(|(last, others)| (others, Term::Atom(Atom::Storage(*last))));
    for (others, lasts) in grouped(rows) {
        let cells = others
            .iter()
            .map(Storage::to_string)
            .chain([choices(checked, lasts).replace('|', "\\|")]);
        let _ = writeln!(text, "| `{}` |", joined(cells, "` | `"));
    }
    text + "\n# Errors\n\nIf a shape, an axis, a position or a quantization parameter is wrong, or operands overlap. Nothing has then been written."
}

/// Printing a graph as a tree could take exponential space.
const FORMULA_DEPTH: usize = 5;

fn attribute_name(checked: &Checked<'_>, attribute: AttributeId) -> String {
    let own = &checked.signature.attributes[attribute];
    own.element.map_or(own.name.to_string(), |(place, _)| format!("{}[{place}]", own.name))
}

fn access(checked: &Checked<'_>, access: &Access, depth: usize) -> String {
    let name = access.operand.map_or("inside", |operand| &checked.signature.operands[operand].name);
    let picks = access.picks.iter().map(|pick| {
        format!(
            "{} {}",
            pick.axis.map_or("0 <=".into(), |axis| checked.signature.axis_name(axis) + " ="),
            formula(checked, pick.position, depth)
        )
    });
    let otherwise = access
        .operand
        .and(access.otherwise)
        .map(|id| format!("else {}", formula(checked, id, depth)));
    if access.picks.is_empty() {
        name.into()
    } else {
        format!("{name}[{}]", joined(picks.chain(otherwise), ", "))
    }
}

fn formula(checked: &Checked<'_>, id: NodeId, depth: usize) -> String {
    let op = checked.body.op(checked.body.unchecked(id));
    let arguments = || op.arguments().iter().map(|&argument| formula(checked, argument, depth - 1));
    match op {
        Op::Constant(constant) => constant.wide().to_string(),
        Op::Attribute(attribute) => attribute_name(checked, *attribute),
        Op::Index(axis) => checked.signature.axis_name(*axis),
        Op::Len(axis) => format!("len({})", checked.signature.axis_name(*axis)),
        Op::Load(own) if depth != 0 => access(checked, own, depth - 1),
        Op::Apply(function, _) if depth != 0 => match function.operator() {
            Some(operator) => format!("({})", joined(arguments(), &format!(" {operator} "))),
            None => format!("{}({})", snake_case(function), joined(arguments(), ", ")),
        },
        _ => "...".into(),
    }
}

pub(crate) fn steps(checked: &Checked<'_>, schedule: &Schedule) -> String {
    let (signature, value) = (&checked.signature, |id: &NodeId| format!("v{}", id.0));
    let stream = |stream: StreamId| match &schedule.streams[stream].source {
        Source::Intermediate(intermediate) => format!("intermediate {}", intermediate.0),
        Source::Index(axis) => format!("index({})", signature.axis_name(*axis)),
        Source::Operand(own) => access(checked, own, FORMULA_DEPTH),
    };
    let mut lines = Vec::new();
    for (i, step) in schedule.steps.iter().enumerate() {
        let frame = &schedule.frames[step.frame];
        let list = |list: ListId| {
            format!(
                "[{}]",
                joined(schedule.lists[list].iter().map(|&axis| signature.axis_name(axis)), ", ")
            )
        };
        let over = frame
            .list
            .iter()
            .map(|&own| format!(" over {}", list(own)))
            .chain(frame.context.iter().rev().map(|&own| format!(" within {}", list(own))));
        let over =
            joined(over.chain(step.only.map(|only| format!(", as far as {}", stream(only)))), "");
        let kind = match step.kind {
            StepKind::Map | StepKind::Share => "map",
            StepKind::Fold(_) => "fold",
            StepKind::Product(_) => "product",
        };
        let guard =
            step.guard.map(|intermediate| format!(", unless intermediate {} is 0", intermediate.0));
        let exact = if step.is_exact { " in f64" } else { "" };
        lines.push(format!("step {i}, a {kind}{exact}{over}{}:", guard.unwrap_or_default()));
        for line in &step.lines {
            let op = schedule.body.op(line.id);
            let arguments = joined(op.arguments().iter().map(value), ", ");
            let text = match (op, line.input) {
                (_, Some(Input::Stream(id))) => stream(id),
                (Op::Constant(constant), _) => format!("{:?}", constant.wide()),
                (Op::Attribute(attribute), _) => attribute_name(checked, *attribute),
                (Op::Len(axis), _) => format!("len({})", signature.axis_name(*axis)),
                (Op::Apply(function, _), _) => format!("{}({arguments})", snake_case(function)),
                (Op::As(dtype, _), _) => format!("{arguments} as {}", dtype.name),
                _ => unreachable!("every other operation is read from a stream"),
            };
            lines.push(format!(
                "  {} = {text}{}",
                value(&line.id),
                if line.varies == Varies::ByElement { "" } else { "  (hoisted)" }
            ));
        }
        lines.extend(
            step.stores.iter().map(|(to, id)| format!("  {} = {}", stream(*to), value(id))),
        );
        for fold in step.folds() {
            lines.extend(fold.results.iter().map(|&(kind, to)| {
                format!("  {} = {}_over({})", stream(to), snake_case(kind), value(&fold.term))
            }));
        }
        if let StepKind::Product([left, right, to]) = step.kind {
            let fallback = step
                .fallback
                .map(|intermediate| format!(", or intermediate {} if that is NaN", intermediate.0));
            let [to, left, right] = [to, left, right].map(stream);
            lines.push(format!("  {to} = dot({left}, {right}){}", fallback.unwrap_or_default()));
        }
    }
    lines.join("\n") + "\n"
}
