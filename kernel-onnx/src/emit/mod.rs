//! Writes a model as Rust source and a file of weights. It uses only the documented API of `kernelsmith`.

mod function;
mod interface;
mod kernels;
mod stages;
mod weights;

pub(crate) use interface::typed_model;
pub(crate) use kernels::Specs;
pub(crate) use weights::WEIGHTS_MARK;
pub use weights::json_string;

use crate::Compiled;
use crate::ir::Length;
use function::listed;

/// A model's `DEFINITION` with all that it names, and its file of weights.
pub(crate) struct Definition {
    pub(crate) source: String,
    pub(crate) weights: Vec<u8>,
}

pub(crate) fn definition(model: &Compiled, specs: &Specs) -> Definition {
    let graph = &model.graph;
    let written = stages::write(model, specs);
    let (table, file) = written.weights.finish();

    let dim = |length: &Length| {
        length.name().map_or_else(
            || format!("model::Dim::Fixed({length})"),
            |name| format!("model::Dim::Named({name:?})"),
        )
    };
    let port = |&id: &crate::ir::Id| {
        let dims = Vec::from_iter(graph[id].shape.iter().map(dim)).join(", ");
        format!("model::Port::new({:?}, Dtype::{:?}, &[{dims}])", graph[id].name, graph[id].dtype)
    };
    let inputs = listed(graph.inputs.iter().map(port));
    let outputs = listed(graph.outputs.iter().map(|(name, _)| format!("{name:?}")));
    let stages = listed(written.stages);
    let mut chain = String::new();
    if let Some(preparation) = written.preparation {
        chain = format!("\n.with_preparation({preparation})");
    }
    let arguments = crate::ir::formula::indented(&[inputs, outputs, stages].join(",\n"));
    let source = format!(
        "/// The model's inputs, outputs, stages and weights.\n#[rustfmt::skip]\n\
         pub static DEFINITION: model::Definition = model::Definition::new(\n{arguments},\n)\n\
         .with_weights(WEIGHTS_FILE, WEIGHTS){chain};\n\n{}\n{table}",
        written.functions.join("\n"),
    );
    Definition { source, weights: file }
}

/// The `use` lines for some generated source. Each name is imported only if it is used.
pub(crate) fn imports(source: &str) -> String {
    // String literals hold the model's own names, which may be any text.
    let code: String = source
        .replace("\\\\", "")
        .replace("\\\"", "")
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"))
        .flat_map(|line| line.split('"').step_by(2))
        .collect();
    let used: Vec<_> = ["Attribute::", "Dtype::", "Error>", "Input<", "Tensor::"]
        .into_iter()
        .filter(|name| code.contains(name))
        .map(|name| name.trim_end_matches([':', '<', '>']))
        .collect();
    match used[..] {
        [] => "use kernelsmith::model;\n".into(),
        [one] => format!("use kernelsmith::{one};\nuse kernelsmith::model;\n"),
        _ => format!("use kernelsmith::model;\nuse kernelsmith::{{{}}};\n", used.join(", ")),
    }
}
