//! One function of generated source: the `let`s that compute its lengths, and its statements.

use crate::ir::formula::indented;
use crate::ir::{Atom, Form, Length, Operation};
use crate::names::{Names, identifier};
use std::collections::BTreeMap;
use std::rc::Rc;

/// The width that a statement is broken at.
const LINE_WIDTH: usize = 112;

/// A slice of items, on one line if it is short and otherwise with a line for each.
pub(super) fn listed(items: impl IntoIterator<Item = String>) -> String {
    let items: Vec<_> = items.into_iter().collect();
    let line = format!("&[{}]", items.join(", "));
    if line.len() <= LINE_WIDTH - 8 {
        line
    } else {
        format!("&[\n{},\n]", indented(&items.join(",\n")))
    }
}

pub(super) struct Function {
    pub(super) calls: usize,
    /// The name of the first node that it computes.
    pub(super) first_node: Option<Rc<str>>,
    names: Names,
    atoms: BTreeMap<Rc<Atom>, String>,
    bindings: Vec<String>,
    /// Each with the condition under which it runs, if it has one.
    statements: Vec<(Option<String>, String)>,
}

impl Default for Function {
    fn default() -> Self {
        let mut names = Names::of_identifiers();
        ["graph", "model", "kernels"].into_iter().for_each(|name| names.reserve(name));
        Self {
            calls: 0,
            first_node: None,
            names,
            atoms: BTreeMap::new(),
            bindings: Vec::new(),
            statements: Vec::new(),
        }
    }
}

impl Function {
    pub(super) fn is_empty(&self) -> bool {
        self.statements.is_empty()
    }

    /// Adds `graph.method(arguments);`.
    pub(super) fn add(&mut self, guard: Option<&Length>, method: &str, arguments: &[String]) {
        let mut statement = format!("graph.{method}({});", arguments.join(", "));
        if statement.len() > LINE_WIDTH || statement.contains('\n') {
            statement = format!("graph.{method}(\n{},\n);", indented(&arguments.join(",\n")));
        }
        let condition = guard.map(|guard| self.holds(guard));
        self.statements.push((condition, statement));
    }

    fn holds(&mut self, guard: &Length) -> String {
        format!("{} != 0", self.length(guard))
    }

    pub(super) fn shape<'a>(&mut self, lengths: impl IntoIterator<Item = &'a Length>) -> String {
        format!(
            "&[{}]",
            lengths.into_iter().map(|length| self.length(length)).collect::<Vec<_>>().join(", ")
        )
    }

    /// A length as an expression of `i64`. Arithmetic that could overflow saturates, and no tensor is so long.
    pub(super) fn length(&mut self, length: &Length) -> String {
        let clamped = |number: i128| number.clamp((-i64::MAX).into(), i64::MAX.into());
        if let Some(constant) = length.constant() {
            return clamped(constant).to_string();
        }
        if length.greatest_partial_sum() <= i64::MAX.into() {
            return length.print(&mut |atom| self.atom(atom));
        }
        let term = |(atoms, coefficient): (&[Rc<Atom>], i128)| {
            let factors = atoms.iter().map(|atom| self.atom(atom)).chain(
                (coefficient != 1 || atoms.is_empty()).then(|| clamped(coefficient).to_string()),
            );
            factors
                .reduce(|product, factor| format!("{product}.saturating_mul({factor})"))
                .unwrap_or_default()
        };
        length
            .terms()
            .map(term)
            .reduce(|sum, term| format!("{sum}.saturating_add({term})"))
            .unwrap_or_default()
    }

    fn atom(&mut self, atom: &Rc<Atom>) -> String {
        if let Some(name) = self.atoms.get(atom) {
            return name.clone();
        }
        let (hint, value) = match &atom.form {
            Form::Symbol(name, None) => (identifier(name), format!("graph.length({name:?})")),
            Form::Symbol(name, Some(guard)) => (
                identifier(name),
                format!("if {} {{ graph.length({name:?}) }} else {{ 0 }}", self.holds(guard)),
            ),
            Form::Binary(operation, a, b) => {
                let (left, right) = (self.length(a), self.length(b));
                let divisor =
                    if b.bounds().0 >= 1 { right.clone() } else { format!("i64::max({right}, 1)") };
                match operation {
                    Operation::Quotient => {
                        ("quotient".into(), format!("i64::div_euclid({left}, {divisor})"))
                    }
                    Operation::Remainder => {
                        ("remainder".into(), format!("i64::rem_euclid({left}, {divisor})"))
                    }
                    Operation::Min => ("least".into(), format!("i64::min({left}, {right})")),
                    Operation::Max => ("greatest".into(), format!("i64::max({left}, {right})")),
                    Operation::Equal => {
                        ("is_equal".into(), format!("i64::from({left} == {right})"))
                    }
                    Operation::Broadcast => {
                        ("common".into(), format!("if {left} == 1 {{ {right} }} else {{ {left} }}"))
                    }
                }
            }
        };
        let name = self.names.unique(&hint);
        self.bindings.push(format!("let {name} = {value};"));
        self.atoms.insert(atom.clone(), name.clone());
        name
    }

    pub(super) fn print(&self, name: &str, doc: &str) -> String {
        let mut lines = self.bindings.clone();
        lines.extend((!lines.is_empty()).then(String::new));
        for run in self.statements.chunk_by(|a, b| a.0 == b.0) {
            let statements =
                Vec::from_iter(run.iter().map(|(_, statement)| statement.as_str())).join("\n");
            lines.push(run[0].0.as_ref().map_or(statements.clone(), |condition| {
                format!("if {condition} {{\n{}\n}}", indented(&statements))
            }));
        }
        format!(
            "/// {doc}\n{ATTRIBUTES}fn {name}(graph: &mut model::Graph<'_>) {{\n{}\n}}\n",
            indented(&lines.join("\n"))
        )
    }
}

/// A function is a table with a line for each call. Its numbers and comparisons are the model's, however they look.
const ATTRIBUTES: &str = "#[rustfmt::skip]\n#[allow(clippy::approx_constant, clippy::int_plus_one, clippy::unreadable_literal)]\n";
