//! What the program prints of a model, and the source in which it builds many at once.

use crate::dtype::Dtype;
use crate::emit::{self, Specs};
use crate::ir::formula::indented;
use crate::ir::{Id, shape_text};
use crate::{Compiled, ops};
use std::fmt;

impl fmt::Display for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let graph = &self.graph;
        let line = |name: &str, id: Id| {
            format!(
                "  {}: {}{}\n",
                name.escape_debug(),
                graph[id].dtype,
                shape_text(&graph[id].shape)
            )
        };
        writeln!(
            f,
            "Inputs\n{}",
            graph.inputs.iter().map(|&id| line(&graph[id].name, id)).collect::<String>()
        )?;
        writeln!(
            f,
            "Outputs\n{}",
            graph.outputs.iter().map(|(name, id)| line(name, *id)).collect::<String>()
        )?;
        let specs = Specs::of(&[self]);
        let calls =
            |count: usize| if count == 1 { "1 call".into() } else { format!("{count} calls") };
        writeln!(
            f,
            "Kernels: {}, counting those of every branch, of {} distinct specs",
            calls(self.call_count()),
            specs.all.len()
        )?;
        specs.all.iter().try_for_each(|spec| {
            writeln!(f, "\n{}", indented(&format!("// {}\n{}", calls(spec.calls), spec.text)))
        })
    }
}

/// An input of a model.
pub struct Port {
    /// Its name in the file.
    pub name: String,
    /// The type of its elements.
    pub dtype: Dtype,
    /// Each length, or else its name.
    pub shape: Vec<Result<usize, String>>,
}

impl Port {
    /// The inputs of a model, in order.
    pub fn all_of(model: &Compiled) -> Vec<Self> {
        let port = |&id: &Id| {
            let node = &model.graph[id];
            let shape = node.shape.iter().map(|length| {
                length.fixed().ok_or_else(|| length.name().unwrap_or_default().into())
            });
            Self { name: node.name.to_string(), dtype: node.dtype, shape: shape.collect() }
        };
        model.graph.inputs.iter().map(port).collect()
    }
}

/// The definitions of several models, which share their specs.
pub struct Bundle {
    /// It declares `MODELS`, a slice of the definitions.
    pub source: String,
    /// The file of each model's weights.
    pub weights: Vec<Vec<u8>>,
}

impl Bundle {
    /// The bundle of these models.
    pub fn of(models: &[&Compiled]) -> Self {
        let specs = Specs::of(models);
        let (mut source, mut listed, mut weights) = (specs.print(), String::new(), Vec::new());
        for (number, model) in models.iter().enumerate() {
            let definition = emit::definition(model, &specs);
            let items = format!(
                "use super::kernels;\n{}\n{}",
                emit::imports(&definition.source),
                definition.source
            );
            source += &format!("\nmod model_{number} {{\n{}\n}}\n", indented(&items));
            listed += &format!("&model_{number}::DEFINITION, ");
            weights.push(definition.weights);
        }
        Self {
            source: format!(
                "{source}\nstatic MODELS: &[&kernelsmith::model::Definition] = &[{listed}];\n"
            ),
            weights,
        }
    }

    /// What tells the specs of a model apart. Models that have one of these in common mostly share that spec.
    pub fn spec_keys(model: &Compiled) -> impl Iterator<Item = &str> {
        model.kernels.values().map(|kernel| kernel.template.key.as_str())
    }
}

/// The supported ops as a table in Markdown, with the attributes of which only some values are.
pub fn op_table() -> String {
    let mut entries: Vec<_> = ops::entries().collect();
    entries.sort_by_key(|entry| entry.name);
    let names: Vec<_> = entries.iter().map(|entry| format!("`{}`", entry.name)).collect();
    let mut text = names.chunks(8).map(|line| line.join(", ")).collect::<Vec<_>>().join(",\n")
        + ".\n\n| Op | Attribute | Supported values |\n| --- | --- | --- |\n";
    for entry in entries {
        for declared in entry.attributes() {
            text.extend(declared.choices.map(|choices| {
                format!("| `{}` | `{}` | {} |\n", entry.name, declared.name, choices.join(", "))
            }));
        }
    }
    text
}

/// The name of each op, and those of its attributes.
pub fn ops() -> Vec<(&'static str, Vec<&'static str>)> {
    ops::entries()
        .map(|entry| (entry.name, entry.attributes().map(|declared| declared.name).collect()))
        .collect()
}
