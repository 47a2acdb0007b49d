//! Prints a kernel for people: its signature, its documentation and its steps.

use crate::check::{Atom, Checked, Kernel, Term};
use crate::compile::{Class, Program, Tier};
use crate::dtype::{Granularity, Storage};
use crate::ir::{Access, AttributeId, AxisId, ListId, NodeId, Op, StreamId, snake_case};
use crate::schedule::{Input, Line, Schedule, Source, Step, StepKind, Varies};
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

/// One choice of a storage, in the parts that are printed.
struct Choice {
    /// `affine` or `symmetric`, if the choice is quantized.
    scheme: Option<&'static str>,
    dtype: String,
    granularity: String,
}

impl Choice {
    fn of(checked: &Checked<'_>, term: &Term) -> Self {
        let name = |term: &Term| match term {
            Term::Variable(variable) => checked.signature.variables[*variable].0.to_string(),
            Term::Atom(Atom::Granularity(granularity)) => granularity.name().into(),
            Term::Atom(Atom::Storage(storage)) => storage.name().into(),
            Term::Scheme(..) => String::new(),
        };
        let quantized = |is_affine: bool, dtype, granularity| Self {
            scheme: Some(if is_affine { "affine" } else { "symmetric" }),
            dtype,
            granularity,
        };
        match term {
            Term::Scheme(is_affine, parts) => {
                quantized(*is_affine, name(&parts[0]), name(&parts[1]))
            }
            Term::Atom(Atom::Storage(Storage {
                granularity: Some(granularity),
                is_affine,
                ..
            })) => quantized(*is_affine, name(term), granularity.name().into()),
            _ => Self { scheme: None, dtype: name(term), granularity: String::new() },
        }
    }
}

/// Lists choices, with neighbouring schemes written as one where that means the same. For example,
/// `affine<u8> | affine<i8>` becomes `affine<u8 | i8>`.
fn choices(checked: &Checked<'_>, terms: impl IntoIterator<Item = Term>) -> String {
    // First the granularities of each dtype are merged, and then the dtypes that have the same ones.
    let by_dtype = grouped(terms.into_iter().map(|term| {
        let Choice { scheme, dtype, granularity } = Choice::of(checked, &term);
        ((scheme, dtype), granularity)
    }));
    let by_granularities =
        grouped(by_dtype.into_iter().map(|((scheme, dtype), granularities)| {
            ((scheme, joined(granularities, " | ")), dtype)
        }));
    let written = by_granularities.into_iter().map(|((scheme, granularities), dtypes)| {
        let dtypes = joined(dtypes, " | ");
        match scheme {
            None => dtypes,
            Some(scheme) if granularities == Granularity::PerTensor.name() => {
                format!("{scheme}<{dtypes}>")
            }
            Some(scheme) => format!("{scheme}<{dtypes}, {granularities}>"),
        }
    });
    joined(written, " | ")
}

/// A kernel's signature on one line, with its sets of types spelled out.
pub(super) fn signature(checked: &Checked<'_>) -> String {
    let signature = &checked.signature;
    let mut types = operand_types(checked);
    let outputs = types.split_off(signature.inputs);
    let inputs = signature.operands.iter().zip(types);
    let mut parameters =
        joined(inputs.map(|(operand, written)| format!("{}: {written}", operand.name)), ", ");
    if !signature.attributes.is_empty() {
        parameters += &format!("; {}", attributes(checked));
    }
    let outputs = match &outputs[..] {
        [output] => output.clone(),
        _ => format!("({})", joined(outputs, ", ")),
    };
    format!("fn {}({parameters}) -> {outputs}{}", checked.syntax.name, where_clause(checked))
}

/// The storages and the axes of each operand, as in `f32 | f16[(g, c), h = 3]`.
fn operand_types(checked: &Checked<'_>) -> Vec<String> {
    let signature = &checked.signature;
    let axis = |&axis: &AxisId| match signature.axes.get(axis.0).and_then(|axis| axis.fixed) {
        Some(len) => format!("{} = {len}", signature.axis_name(axis)),
        None => signature.axis_name(axis),
    };
    let types = signature.operands.iter().map(|operand| {
        let storages = choices(checked, operand.terms.clone());
        if operand.axes == [AxisId::REST] {
            return storages;
        }
        let dimensions = operand.dimensions().map(|axes| match axes {
            [one] => axis(one),
            _ => format!("({})", joined(axes.iter().map(axis), ", ")),
        });
        format!("{storages}[{}]", joined(dimensions, ", "))
    });
    types.collect()
}

/// The attributes of a signature. Each element of an array is an attribute, and the first names it.
fn attributes(checked: &Checked<'_>) -> String {
    let declared = checked.signature.attributes.iter().filter(|attribute| attribute.is_first());
    let written = declared.map(|attribute| {
        let name = &attribute.name;
        let kind = attribute.kind.name();
        match (attribute.element, &attribute.choices) {
            (Some((_, len)), _) => format!("{name}: [{kind}; {len}]"),
            (None, Some((enum_name, _))) => format!("{name}: {enum_name}"),
            (None, None) => format!("{name}: {kind}"),
        }
    });
    joined(written, ", ")
}

/// The type variables and the computed lengths after ` where`, or nothing if there are none.
fn where_clause(checked: &Checked<'_>) -> String {
    let variables = checked.signature.variables.iter().map(|(name, atoms)| {
        format!("{name}: {}", choices(checked, atoms.iter().copied().map(Term::Atom)))
    });
    let lengths =
        checked.syntax.lengths.iter().map(|length| format!("{} = {}", length.axis, length.text));
    let clause = joined(variables.chain(lengths), ", ");
    if clause.is_empty() { clause } else { format!(" where {clause}") }
}

/// Removes the indentation of the last line from each line after the first.
fn dedented(text: &str) -> String {
    let last = text.lines().last().unwrap_or_default();
    let indent = &last[..last.len() - last.trim_start().len()];
    joined(text.lines().map(|line| line.strip_prefix(indent).unwrap_or(line)), "\n")
}

/// The sections that are added to a kernel's documentation: its spec, its variants and its errors.
pub(super) fn documentation(kernel: &Kernel<'_>, variants: &[Variant]) -> String {
    let checked = &kernel.as_written;
    let helpers = kernel.helpers.iter().map(|helper| dedented(helper) + "\n\n");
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
    // Neighbouring variants that differ only in their last operand share a row.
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

/// The levels of a formula that are printed. A graph that is printed as a tree can grow exponentially.
const FORMULA_DEPTH: usize = 5;

fn attribute_name(checked: &Checked<'_>, id: AttributeId) -> String {
    let attribute = &checked.signature.attributes[id];
    match attribute.element {
        Some((index, _)) => format!("{}[{index}]", attribute.name),
        None => attribute.name.to_string(),
    }
}

/// An operand with its picks, as in `x[h = (i + r), else 0]`. A test of positions is named `inside`.
fn access(checked: &Checked<'_>, access: &Access, depth: usize) -> String {
    let name = access.operand.map_or("inside", |operand| &checked.signature.operands[operand].name);
    if access.picks.is_empty() {
        return name.into();
    }
    let picks = access.picks.iter().map(|pick| {
        let position = formula(checked, pick.position, depth);
        match pick.axis {
            Some(axis) => format!("{} = {position}", checked.signature.axis_name(axis)),
            None => format!("0 <= {position}"),
        }
    });
    let otherwise = access
        .operand
        .and(access.otherwise)
        .map(|id| format!("else {}", formula(checked, id, depth)));
    format!("{name}[{}]", joined(picks.chain(otherwise), ", "))
}

/// A node as an expression, with `...` for all that is more than `depth` levels down.
fn formula(checked: &Checked<'_>, id: NodeId, depth: usize) -> String {
    let op = checked.body.op(checked.body.unchecked(id));
    let arguments = || op.arguments().iter().map(|&argument| formula(checked, argument, depth - 1));
    match op {
        Op::Constant(constant) => constant.wide().to_string(),
        Op::Attribute(attribute) => attribute_name(checked, *attribute),
        Op::Index(axis) => checked.signature.axis_name(*axis),
        Op::Len(axis) => format!("len({})", checked.signature.axis_name(*axis)),
        Op::Load(load) if depth != 0 => access(checked, load, depth - 1),
        Op::Apply(function, _) if depth != 0 => match function.operator() {
            Some(operator) => format!("({})", joined(arguments(), &format!(" {operator} "))),
            None => format!("{}({})", snake_case(function), joined(arguments(), ", ")),
        },
        _ => "...".into(),
    }
}

/// The steps of each class of a kernel, under its first variant if there are several.
pub(super) fn classes(variants: &[Variant], classes: &[Class<'_>]) -> String {
    let printed = classes.iter().map(|class| {
        let storages = joined(&variants[class.variants[0]].storages, ", ");
        let heading = if classes.len() > 1 {
            format!("for ({storages}) and its like:\n")
        } else {
            String::new()
        };
        heading
            + &joined(class.tiers.iter().map(tier), "\nor, for longer axes or larger attributes:\n")
    });
    joined(printed, "\n")
}

fn tier(tier: &Tier<'_>) -> String {
    if let Some(pipeline) = &tier.pipeline {
        return super::pipeline::printed(tier, &pipeline.stages);
    }
    let mut printed = steps(&tier.main.checked, &tier.main.schedule);
    for Program { checked, schedule } in tier.stages.iter().map(|stage| &stage.program) {
        let written = &checked.signature.operands[checked.signature.inputs].name;
        printed += &format!("\nor in stages, for {written}:\n{}", steps(checked, schedule));
    }
    printed
}

/// A schedule as text: a heading for each step, and under it what the step computes and stores.
pub(crate) fn steps(checked: &Checked<'_>, schedule: &Schedule) -> String {
    let printer = StepPrinter { checked, schedule };
    let mut lines = Vec::new();
    for (number, step) in schedule.steps.iter().enumerate() {
        lines.push(printer.heading(number, step));
        lines.extend(step.lines.iter().map(|line| printer.line(line)));
        lines.extend(printer.results(step));
    }
    lines.join("\n") + "\n"
}

fn value_name(id: &NodeId) -> String {
    format!("v{}", id.0)
}

struct StepPrinter<'a> {
    checked: &'a Checked<'a>,
    schedule: &'a Schedule,
}

impl StepPrinter<'_> {
    fn stream(&self, stream: StreamId) -> String {
        match &self.schedule.streams[stream].source {
            Source::Intermediate(intermediate) => format!("intermediate {}", intermediate.0),
            Source::Index(axis) => format!("index({})", self.checked.signature.axis_name(*axis)),
            Source::Operand(operand) => access(self.checked, operand, FORMULA_DEPTH),
        }
    }

    fn list(&self, list: ListId) -> String {
        let axes = self.schedule.lists[list].iter();
        format!("[{}]", joined(axes.map(|&axis| self.checked.signature.axis_name(axis)), ", "))
    }

    /// For example, `step 1, a fold over [k], unless intermediate 0 is 0:`.
    fn heading(&self, number: usize, step: &Step) -> String {
        let kind = match step.kind {
            StepKind::Map | StepKind::Share => "map",
            StepKind::Fold(_) => "fold",
            StepKind::Product(_) => "product",
        };
        let mut text = format!("step {number}, a {kind}");
        let frame = &self.schedule.frames[step.frame];
        if let Some(list) = frame.list {
            text += &format!(" over {}", self.list(list));
        }
        for &list in frame.context.iter().rev() {
            text += &format!(" within {}", self.list(list));
        }
        if let Some(only) = step.only {
            text += &format!(", as far as {}", self.stream(only));
        }
        if let Some(guard) = step.guard {
            text += &format!(", unless intermediate {} is 0", guard.0);
        }
        text + ":"
    }

    fn line(&self, line: &Line) -> String {
        let op = self.schedule.body.op(line.id);
        let arguments = joined(op.arguments().iter().map(value_name), ", ");
        let lane = self.schedule.body.lane(line.id);
        let text = match (op, line.input) {
            (_, Some(Input::Stream(stream))) => self.stream(stream),
            (Op::Constant(constant), _) => match constant.whole().filter(|_| lane.is_some()) {
                Some(whole) => whole.to_string(),
                None => format!("{:?}", constant.wide()),
            },
            (Op::Attribute(attribute), _) => attribute_name(self.checked, *attribute),
            (Op::Len(axis), _) => format!("len({})", self.checked.signature.axis_name(*axis)),
            (Op::Apply(function, _), _) => format!("{}({arguments})", snake_case(function)),
            (Op::As(dtype, _), _) => format!("{arguments} as {}", dtype.name),
            _ => unreachable!("every other operation is read from a stream"),
        };
        let note = if line.varies == Varies::ByElement { "" } else { "  (hoisted)" };
        let lane = lane.map(|lane| format!(": {}", lane.name())).unwrap_or_default();
        format!("  {}{lane} = {text}{note}", value_name(&line.id))
    }

    /// A line for each stream that a step writes.
    fn results(&self, step: &Step) -> Vec<String> {
        let mut lines = Vec::new();
        for (to, id) in &step.stores {
            lines.push(format!("  {} = {}", self.stream(*to), value_name(id)));
        }
        for fold in step.folds() {
            let term = value_name(&fold.term);
            for &(reduction, to) in &fold.results {
                lines.push(format!(
                    "  {} = {}_over({term})",
                    self.stream(to),
                    snake_case(reduction)
                ));
            }
        }
        if let StepKind::Product(streams) = step.kind {
            let [left, right, to] = streams.map(|stream| self.stream(stream));
            let fallback = step
                .fallback
                .map(|intermediate| format!(", or intermediate {} if that is NaN", intermediate.0));
            lines.push(format!("  {to} = dot({left}, {right}){}", fallback.unwrap_or_default()));
        }
        lines
    }
}
