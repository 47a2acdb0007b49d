//! The `kernel!` of some models, with one spec for all the calls that can share it.

use crate::Compiled;
use crate::custom::Custom;
use crate::error::quoted;
use crate::fuse::{Kernel, Number, check, helpers_of};
use crate::ir::Kind;
use crate::ir::formula::{Tree, indented};
use crate::names::Names;
use kernelsmith_common::limits::{MAX_DECLARED_ATTRIBUTES, MAX_ITEMS};
use std::collections::BTreeMap;
use std::rc::Rc;

/// The words of a spec's name, beside any number.
const MAX_WORDS: usize = 3;
/// The specs of one `kernel!`, which leaves room for its helpers.
const SPECS_IN_A_MACRO: usize = MAX_ITEMS - 24;

#[derive(Default)]
pub(crate) struct Specs {
    pub(crate) all: Vec<Spec>,
    /// The places of the specs that have each key.
    by_key: BTreeMap<String, Vec<usize>>,
    /// The user's specs, whose texts are distinct.
    customs: Vec<Rc<Custom>>,
}

pub(crate) struct Spec {
    pub(crate) name: String,
    pub(crate) text: String,
    pub(crate) calls: usize,
    /// The name of each number that is an attribute.
    pub(super) attributes: Vec<Option<String>>,
    /// The value of each other number.
    literals: Vec<Option<Tree>>,
    first_node: String,
}

fn literals(kernel: &Kernel) -> Vec<Option<Tree>> {
    kernel.numbers.iter().map(Number::literal).collect()
}

/// Trees print -0 and +0 apart, though they compare as equal.
fn are_same(a: &Option<Tree>, b: &Option<Tree>) -> bool {
    format!("{a:?}") == format!("{b:?}")
}

impl Specs {
    pub(crate) fn of(models: &[&Compiled]) -> Self {
        let (mut specs, mut firsts) = (Self::default(), Vec::new());
        for (model, id) in models
            .iter()
            .flat_map(|model| model.calls_in_order().into_iter().map(move |id| (model, id)))
        {
            if let Kind::Custom(call) = &model.graph[id].kind {
                let is_new = specs.customs.iter().all(|own| own.text != call.custom.text);
                specs.customs.extend(is_new.then(|| call.custom.clone()));
                continue;
            }
            let kernel = &model.kernels[&id];
            let places = specs.by_key.entry(kernel.template.key.clone()).or_default();
            let shared = places.iter().find_map(|&place| {
                let known = &specs.all[place].literals;
                let common: Vec<_> = known
                    .iter()
                    .zip(literals(kernel))
                    .map(|(a, b)| a.clone().filter(|_| are_same(a, &b)))
                    .collect();
                let fits = || {
                    common.iter().filter(|own| own.is_none()).count() <= MAX_DECLARED_ATTRIBUTES
                        && check(&kernel.template.print("shared", &common).0).is_ok()
                };
                (common == *known || fits()).then_some((place, common))
            });
            if let Some((place, common)) = shared {
                specs.all[place].literals = common;
                specs.all[place].calls += 1;
                continue;
            }
            places.push(specs.all.len());
            firsts.push(kernel);
            let first_node = model.graph[id].name.to_string();
            specs.all.push(Spec {
                name: String::new(),
                text: String::new(),
                calls: 1,
                attributes: Vec::new(),
                literals: literals(kernel),
                first_node,
            });
        }
        let mut names = Names::of_identifiers();
        for (spec, kernel) in specs.all.iter_mut().zip(firsts) {
            spec.name = names.unique(&name_of(&kernel.template.labels));
            (spec.text, spec.attributes) = kernel.template.print(&spec.name, &spec.literals);
        }
        specs
    }

    /// The spec for a call of one of the models that these were made for.
    pub(crate) fn find(&self, kernel: &Kernel) -> &Spec {
        let own = literals(kernel);
        let serves = |spec: &&Spec| {
            spec.literals
                .iter()
                .zip(&own)
                .all(|(known, own)| known.is_none() || are_same(known, own))
        };
        self.by_key[&kernel.template.key]
            .iter()
            .map(|&place| &self.all[place])
            .find(serves)
            .expect("every call has a spec")
    }

    /// The path of the constant of one of the user's kernels.
    pub(super) fn path_of(&self, custom: &Custom) -> String {
        let place = self
            .customs
            .iter()
            .position(|own| own.text == custom.text)
            .expect("every call has a spec");
        format!("kernels::given_{}::GIVEN_{}", place + 1, custom.signature.name.to_uppercase())
    }

    /// The module `kernels`.
    pub(crate) fn print(&self) -> String {
        let documented = |spec: &Spec| match spec.calls {
            1 => format!("/// It computes {}.\n{}", quoted(&spec.first_node), spec.text),
            calls => format!(
                "/// It has {calls} calls, of which the first computes {}.\n{}",
                quoted(&spec.first_node),
                spec.text
            ),
        };
        let invocation = |specs: &[Spec]| {
            let helpers =
                helpers_of(&specs.iter().map(|spec| spec.text.as_str()).collect::<String>());
            let items: Vec<_> = helpers.into_iter().chain(specs.iter().map(documented)).collect();
            format!("kernelsmith::kernel! {{\n{}\n}}", indented(&items.join("\n\n")))
        };
        // Each of the user's has a module of its own, so that no name of its helpers meets another.
        let given = |(place, custom): (usize, &Rc<Custom>)| {
            let name = custom.signature.name.to_uppercase();
            let items = format!(
                "kernelsmith::kernel! {{\n{}\n}}\n\npub const GIVEN_{name}: kernelsmith::Kernel = {name};",
                indented(&custom.text)
            );
            format!("pub mod given_{} {{\n{}\n}}", place + 1, indented(&items))
        };
        let all: Vec<_> = self
            .all
            .chunks(SPECS_IN_A_MACRO)
            .map(invocation)
            .chain(self.customs.iter().enumerate().map(given))
            .collect();
        format!(
            "/// The fused kernels.\n#[allow(dead_code, reason = \"calls take only their constants\")]\nmod kernels {{\n{}\n}}\n",
            indented(&all.join("\n\n"))
        )
    }
}

/// A name from the labels of a kernel's nodes. Plain arithmetic counts only where there is nothing else.
fn name_of(labels: &[&'static str]) -> String {
    const MINOR: &[&str] = &[
        "add",
        "subtract",
        "multiply",
        "divide",
        "power",
        "view",
        "copy",
        "cast",
        "dequantize",
        "peak",
        "weight",
        "total",
        "factor",
    ];
    let count = |label: &str| labels.iter().filter(|own| **own == label).count();
    if count("matmul") + count("einsum") == 2 && count("weight") == 1 {
        return "attention".into();
    }
    let is_norm = count("variance") + count("mean").min(count("sqrt")) > 0;
    let mut words = Vec::new();
    for &label in labels {
        let word = match label {
            "mean" | "variance" | "sqrt" | "normalize" if is_norm => "norm",
            _ => label,
        };
        if !MINOR.contains(&word) && !words.contains(&word) {
            words.push(word);
        }
    }
    if words.is_empty() {
        words =
            labels.iter().map(|&label| if label == "view" { "arrange" } else { label }).collect();
        words.dedup();
    }
    words.truncate(MAX_WORDS);
    // A kernel with the name of a function would hide that from the other specs.
    let name = words.join("_");
    if check(&format!("fn probe(x: f32) -> f32 {{ {name}(x) }}"))
        .err()
        .is_none_or(|message| !message.contains("no function"))
    {
        format!("apply_{name}")
    } else {
        name
    }
}
