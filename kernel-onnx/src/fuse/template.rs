//! A spec whose names and numbers are still open.
//!
//! Calls that differ only in those share one spec. A number is then a literal if it is the same in all of them, and
//! otherwise an attribute.

use crate::ir::Length;
use crate::ir::formula::{self, HELPERS, Tree};
use crate::names::{Names, identifier};
use std::collections::{BTreeMap, BTreeSet};

/// The width that a signature is broken at, within `mod kernels` and its `kernel!`.
const LINE_WIDTH: usize = 92;
/// A value that is used once is written where it is used, while that stays so short.
const INLINED_WIDTH: usize = 56;
/// The names for axes that have none of their own, or whose own is taken.
const SPARE_AXES: &[&str] = &["b", "t", "c", "i", "j", "d", "e", "u", "v", "f", "l", "a", "z"];

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Number {
    Whole(Length),
    F32(f32),
    F64(f64),
}

impl Number {
    fn dtype(&self) -> &'static str {
        match self {
            Self::Whole(_) => "i32",
            Self::F32(_) => "f32",
            Self::F64(_) => "f64",
        }
    }

    /// It has none if it depends on a run's lengths.
    pub(crate) fn literal(&self) -> Option<Tree> {
        Some(match self {
            Self::Whole(length) => Tree::Whole(length.constant()?),
            Self::F64(real) => Tree::Real(*real),
            // The shortest digits of an `f32` serve, unless they would round otherwise by way of an `f64`.
            Self::F32(real) => Tree::Real(
                real.to_string()
                    .parse()
                    .ok()
                    .filter(|&short: &f64| short as f32 == *real)
                    .unwrap_or((*real).into()),
            ),
        })
    }
}

#[derive(Clone, Debug)]
pub(super) struct Operand {
    pub(super) name: String,
    pub(super) storage: String,
    pub(super) dims: Vec<Vec<String>>,
}

/// The names of a template, such as `%3`, each with a hint of what it should be called.
#[derive(Clone, Default)]
pub(super) struct Placeholders {
    hints: Vec<(Sort, Option<String>)>,
    /// The hints that errors will show, and so that a call which shares the spec must have too.
    shown: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Sort {
    Axis,
    Value,
    Number,
}

impl Placeholders {
    pub(super) fn axis(&mut self, hint: Option<&str>) -> String {
        self.add(Sort::Axis, hint)
    }

    pub(super) fn value(&mut self, hint: &str, is_shown: bool) -> String {
        self.shown.extend(is_shown.then(|| hint.into()));
        self.add(Sort::Value, Some(hint))
    }

    pub(super) fn number(&mut self, hint: &str) -> String {
        self.add(Sort::Number, Some(hint))
    }

    fn add(&mut self, sort: Sort, hint: Option<&str>) -> String {
        self.hints.push((sort, hint.map(identifier)));
        format!("%{}", self.hints.len() - 1)
    }

    fn of(&self, sort: Sort) -> impl Iterator<Item = (String, Option<&str>)> {
        let all = self.hints.iter().enumerate().filter(move |(_, own)| own.0 == sort);
        all.map(|(place, (_, hint))| (format!("%{place}"), hint.as_deref()))
    }
}

#[derive(Clone)]
pub(crate) struct Template {
    /// It is the same for two templates if one spec can serve both.
    pub(crate) key: String,
    /// Those of its nodes, in order.
    pub(crate) labels: Vec<&'static str>,
    placeholders: Placeholders,
    inputs: Vec<Operand>,
    outputs: Vec<Operand>,
    lengths: Vec<(String, Tree)>,
    body: Tree,
    /// The dtype of each number, as an attribute.
    dtypes: Vec<&'static str>,
}

impl Template {
    pub(super) fn new(
        placeholders: Placeholders,
        labels: Vec<&'static str>,
        inputs: Vec<Operand>,
        outputs: Vec<Operand>,
        lengths: Vec<(String, Tree)>,
        body: Tree,
        numbers: &[Number],
    ) -> Self {
        let dtypes: Vec<_> = numbers.iter().map(Number::dtype).collect();
        let key = format!(
            "{inputs:?} {outputs:?} {lengths:?} {dtypes:?} {:?} {}",
            placeholders.shown,
            formula::print(&body)
        );
        Self { key, labels, placeholders, inputs, outputs, lengths, body, dtypes }
    }

    /// The spec for one call.
    pub(super) fn with_literals(&self, numbers: &[Number]) -> String {
        self.print("fused", &Vec::from_iter(numbers.iter().map(Number::literal))).0
    }

    /// The spec, given a literal for each number that is no attribute, and the name of each that is one.
    pub(crate) fn print(
        &self,
        name: &str,
        literals: &[Option<Tree>],
    ) -> (String, Vec<Option<String>>) {
        let numbers: Vec<_> =
            self.placeholders.of(Sort::Number).map(|(number, _)| number).collect();
        let fixed: BTreeMap<_, _> = numbers
            .iter()
            .zip(literals)
            .filter_map(|(number, literal)| Some((number.as_str(), literal.clone()?)))
            .collect();
        let mut body = formula::substitute(&self.body, &|name| fixed.get(name).cloned());
        formula::simplify(&mut body);
        let body = inlined(body);

        let names = self.choose_names(&body, &fixed);
        let resolved = |tree: &Tree| {
            formula::substitute(tree, &|name| {
                names.get(name).map(|own| formula::name(own)).or(fixed.get(name).cloned())
            })
        };
        // The compiler unrolls an axis only if its length stands in an operand's type.
        let mut lengths: BTreeMap<_, _> =
            self.lengths.iter().map(|(axis, length)| (axis, resolved(length))).collect();
        let mut typed = |operand: &Operand| {
            let mut axis = |axis: &String| match lengths.get(axis) {
                Some(Tree::Whole(fixed)) => {
                    (format!("{} = {fixed}", names[axis]), lengths.remove(axis)).0
                }
                _ => names[axis].clone(),
            };
            let mut dim = |dim: &Vec<String>| grouped(dim.iter().map(&mut axis).collect());
            format!(
                "{}[{}]",
                operand.storage,
                operand.dims.iter().map(&mut dim).collect::<Vec<_>>().join(", ")
            )
        };
        let inputs: Vec<_> = self
            .inputs
            .iter()
            .map(|input| format!("{}: {}", names[&input.name], typed(input)))
            .collect();
        let outputs = grouped(self.outputs.iter().map(&mut typed).collect());
        let attributes: Vec<_> = numbers.iter().map(|number| names.get(number).cloned()).collect();
        let declared: Vec<_> = attributes
            .iter()
            .zip(&self.dtypes)
            .filter_map(|(name, dtype)| Some(format!("{}: {dtype}", name.as_ref()?)))
            .collect();
        let clauses: Vec<_> = lengths
            .iter()
            .map(|(axis, length)| format!("{} = {}", names[*axis], formula::print(length)))
            .collect();
        (
            layout(name, &inputs, &declared, &outputs, &clauses, &formula::print(&resolved(&body))),
            attributes,
        )
    }

    /// A name for each placeholder that is left.
    fn choose_names(&self, body: &Tree, fixed: &BTreeMap<&str, Tree>) -> BTreeMap<String, String> {
        let mut names = Names::of_identifiers();
        let mut bound = BTreeSet::from_iter(self.inputs.iter().map(|input| input.name.clone()));
        bound.extend(formula::bound_names(body));
        formula::visit(body, &mut |node| {
            if let Tree::Call(function, _) = node {
                names.reserve(function);
            }
        });
        let mut chosen = BTreeMap::new();
        let values = self.placeholders.of(Sort::Value).filter(|(own, _)| bound.contains(own));
        let attributes =
            self.placeholders.of(Sort::Number).filter(|(own, _)| !fixed.contains_key(own.as_str()));
        chosen.extend(
            values.chain(attributes).map(|(own, hint)| (own, names.unique(hint.unwrap_or("x")))),
        );
        // A named length such as `batch_size` gives its axis the first word.
        let first_word = |hint: &str| hint.split('_').next().unwrap_or(hint).to_string();
        let axes: Vec<_> = self
            .placeholders
            .of(Sort::Axis)
            .map(|(own, hint)| (own, hint.map(first_word).filter(|hint| names.try_to_take(hint))))
            .collect();
        for (own, name) in axes {
            let spare = || {
                SPARE_AXES
                    .iter()
                    .find(|spare| names.try_to_take(spare))
                    .map(|spare| spare.to_string())
            };
            let name = name.or_else(spare).unwrap_or_else(|| names.unique("axis"));
            chosen.insert(own, name);
        }
        chosen
    }
}

fn grouped(items: Vec<String>) -> String {
    if let [one] = &items[..] { one.clone() } else { format!("({})", items.join(", ")) }
}

/// Writes each short value that is used once where it is used. Products and reductions keep their names.
fn inlined(body: Tree) -> Tree {
    let Tree::Block(mut bindings, result) = body else { return body };
    bindings.push((Vec::new(), *result));
    let mut place = 0;
    while place + 1 < bindings.len() {
        let ([name], value) = (&bindings[place].0.clone()[..], bindings[place].1.clone()) else {
            place += 1;
            continue;
        };
        let name = name.clone();
        let mut users = Vec::new();
        for (later, (_, tree)) in bindings.iter().enumerate().skip(place + 1) {
            formula::visit(tree, &mut |node| {
                users.extend((*node == formula::name(&name)).then_some(later))
            });
        }
        let mut is_step = false;
        formula::visit(
            &value,
            &mut |node| is_step |= matches!(node, Tree::Call(function, _) if formula::takes_axes(function) && function != "len"),
        );
        if let [user] = users[..] {
            let joined =
                formula::substitute(&bindings[user].1, &|own| (own == name).then(|| value.clone()));
            if joined == value || !is_step && formula::print(&joined).len() <= INLINED_WIDTH {
                bindings[user].1 = joined;
                bindings.remove(place);
                continue;
            }
        }
        place += 1;
    }
    let (_, result) = bindings.pop().expect("the result was added");
    Tree::Block(bindings, result.into())
}

fn layout(
    name: &str,
    inputs: &[String],
    attributes: &[String],
    outputs: &str,
    clauses: &[String],
    body: &str,
) -> String {
    let semicolon = if attributes.is_empty() { "" } else { ";" };
    let parameters = format!("{}{semicolon} {}", inputs.join(", "), attributes.join(", "));
    let mut signature = format!("pub fn {name}({}) -> {outputs}", parameters.trim());
    if signature.len() > LINE_WIDTH {
        let parameters = format!("{}{semicolon}\n{}", inputs.join(",\n"), attributes.join(", "));
        signature =
            format!("pub fn {name}(\n{},\n) -> {outputs}", formula::indented(parameters.trim()));
    }
    if clauses.is_empty() {
        format!("{signature} {body}")
    } else {
        format!("{signature}\nwhere {}\n{body}", clauses.join(", "))
    }
}

/// The declarations of the helpers that some specs call.
pub(crate) fn helpers_of(specs: &str) -> Vec<String> {
    let called = HELPERS.iter().filter(|[name, ..]| specs.contains(&format!("{name}(")));
    called
        .map(|[name, parameters, doc, body]| {
            format!("/// {doc}\nfn {name}({parameters}) {{\n{}\n}}", formula::indented(body))
        })
        .collect()
}

/// Asks the kernel compiler whether a spec fits its rules and limits.
pub(crate) fn check(spec: &str) -> Result<(), String> {
    kernelsmith_compiler::check(&(helpers_of(spec).concat() + spec))
}
