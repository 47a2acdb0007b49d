//! The types that a program uses: `Model`, `Session` and `Outputs`.

use crate::dtype::Dtype;
use crate::error::quoted;
use crate::ir::formula::indented;
use crate::ir::{Graph, Id, shape_text};
use crate::names::port_identifiers;

/// The source of the typed model. With `embedded`, the name of the weights' file, the program includes that.
pub(crate) fn typed_model(graph: &Graph, embedded: Option<&str>) -> String {
    let constructor =
        embedded.map_or(FROM_BYTES.into(), |file| EMBEDDED.replace("FILE", &format!("{file:?}")));
    let (outputs, run) = run(graph);
    // The model's own names come in last, so that nothing in them is replaced.
    MODEL.replace("    CONSTRUCTOR", &indented(&constructor)).replace("    RUN", &indented(&run))
        + &outputs
}

fn element_type(dtype: Dtype) -> String {
    let name = dtype.rust_type();
    let is_primitive =
        name.starts_with(char::is_lowercase) && !matches!(dtype, Dtype::F16 | Dtype::Bf16);
    if is_primitive { name.into() } else { format!("kernelsmith::{name}") }
}

/// The struct of the outputs if there are several, and the methods `run` and `run_into`.
fn run(graph: &Graph) -> (String, String) {
    let described = |name: &str, id: Id| {
        format!("{}, of shape `{}`.", quoted(name), shape_text(&graph[id].shape))
    };
    let array = |id: Id| format!("model::Array<{}>", element_type(graph[id].dtype));
    let names = Vec::from_iter(graph.inputs.iter().map(|&id| &*graph[id].name));
    let inputs: Vec<_> = port_identifiers(&names, "result inputs")
        .into_iter()
        .zip(graph.inputs.iter().copied())
        .collect();
    let names = Vec::from_iter(graph.outputs.iter().map(|(name, _)| name.as_str()));
    let fields: Vec<_> = (port_identifiers(&names, "").into_iter().zip(&graph.outputs))
        .map(|(field, (name, id))| (field, name, *id))
        .collect();

    let (declaration, result, summary, destinations) = if let [(_, name, id)] = &fields[..] {
        (
            String::new(),
            array(*id),
            format!("It gives {}", described(name, *id)),
            vec!["result".into()],
        )
    } else {
        let field = |(field, name, id): &(String, &String, Id)| {
            format!("/// {}\npub {field}: {},", described(name, *id), array(*id))
        };
        let lines = indented(&Vec::from_iter(fields.iter().map(field)).join("\n"));
        let declaration = format!(
            "\n/// What a run gives.\n#[derive(Clone, Debug, Default, PartialEq)]\npub struct Outputs {{\n{lines}\n}}\n"
        );
        let destinations =
            fields.iter().map(|(field, ..)| format!("&mut result.{field}")).collect();
        (declaration, "Outputs".into(), "It gives all the outputs.".into(), destinations)
    };
    let lines = |line: &dyn Fn(&str, Id) -> String| {
        inputs.iter().map(|(name, id)| line(name, *id)).collect::<String>()
    };
    let docs = lines(&|name, id| format!("/// - `{name}` is {}\n", described(&graph[id].name, id)));
    let parameters = lines(&|name, id| {
        format!("    {name}: impl Input<Storage = {}>,\n", element_type(graph[id].dtype))
    });
    let tensors =
        super::function::listed(inputs.iter().map(|(name, _)| format!("Tensor::new({name})")));
    let arguments: String = inputs.iter().map(|(name, _)| format!("{name}, ")).collect();
    let run = format!(
        "let mut result = <{result}>::default();\nself.run_into({arguments}&mut result)?;\nOk(result)"
    );
    let run_into = format!(
        "let inputs = {tensors};\nself.0.run(inputs, &mut {})",
        &super::function::listed(destinations)[1..],
    );
    let attributes = "#[rustfmt::skip]\n#[allow(clippy::too_many_arguments)]";
    let method = format!(
        "/// Runs the model on views, ndarrays or the arrays of an earlier run.\n/// {summary}\n///\n{docs}///\n/// # Errors\n\
         /// If an input has the wrong rank or length, or holds a position that is out of range.\n\
         {attributes}\npub fn run(\n    &mut self,\n{parameters}) -> Result<{result}, Error> {{\n{}\n}}\n\n\
         /// As [`run`](Self::run), but it writes over an earlier result and uses its memory again.\n///\n/// # Errors\n\
         /// As for `run`. The result may then be partly written.\n\
         {attributes}\npub fn run_into(\n    &mut self,\n{parameters}    result: &mut {result},\n) -> Result<(), Error> {{\n{}\n}}",
        indented(&run),
        indented(&run_into),
    );
    (declaration, method)
}

const EMBEDDED: &str = "/// Loads and packs the weights, which are part of the program.
///
/// # Errors
/// If there is not enough memory.
pub fn new() -> Result<Self, Error> {
    #[rustfmt::skip]
    static BYTES: &[u8] = include_bytes!(FILE);
    model::Weights::embedded(&DEFINITION, BYTES).map(Self)
}";

const FROM_BYTES: &str = "/// Loads and packs the weights, from the bytes of the safetensors file that was generated with
/// this source. It copies what it keeps.
///
/// # Errors
/// If the bytes are those of any other file.
pub fn from_bytes(file: &[u8]) -> Result<Self, Error> {
    model::Weights::from_bytes(&DEFINITION, file).map(Self)
}";

const MODEL: &str = r#"/// The model, with its weights packed. It is `Send` and `Sync`, so threads can share one.
#[derive(Debug)]
pub struct Model(model::Weights);

#[allow(dead_code, reason = "a program may use only a part of it")]
impl Model {
    CONSTRUCTOR

    /// The memory and the plans with which one thread runs it.
    #[must_use]
    pub fn session(&self) -> Session<'_> {
        Session(model::Session::new(&self.0))
    }
}

/// Runs the model. While lengths repeat, a run allocates nothing but its outputs.
#[derive(Debug)]
pub struct Session<'a>(model::Session<'a>);

#[allow(dead_code, reason = "a program may use only a part of it")]
impl<'a> Session<'a> {
    /// Lets the calls split their work over `pool`. The bits stay the same.
    #[must_use]
    pub fn in_pool(self, pool: &'a (dyn kernelsmith::Pool + Sync)) -> Self {
        Self(self.0.in_pool(pool))
    }

    /// Makes the calls run on `backend`. The bits stay the same.
    #[must_use]
    pub fn on_backend(self, backend: kernelsmith::Backend) -> Self {
        Self(self.0.on_backend(backend))
    }

    /// Seeds any random ops. A seed gives the same runs on every CPU.
    #[must_use]
    pub fn with_seed(self, seed: u32) -> Self {
        Self(self.0.with_seed(seed))
    }

    /// The session without its types, which takes lists of tensors and can time each call.
    pub fn untyped(&mut self) -> &mut model::Session<'a> {
        &mut self.0
    }

    RUN
}
"#;
