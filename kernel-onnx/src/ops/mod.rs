//! ONNX's ops, each as a few lines that add formulas to the graph. The tables here are all that knows them.

mod attention;
mod cast;
mod elementwise;
mod indexing;
mod loss;
mod normalize;
mod op;
mod pad;
mod product;
mod quantize;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod sample;
mod scatter;
mod shape;
mod signal;
mod window;

pub(crate) use op::Op;
pub(crate) use product::matmul;
pub(crate) use quantize::{Parameters, dequantized};

use crate::error::Result;
use crate::ir::{Graph, Id};

/// An op of ONNX's own domain, or else one named as `domain.Name`.
pub(crate) struct Entry {
    pub(crate) name: &'static str,
    /// The attributes that it takes, such as `perm alpha=0.5 mode=nearest|linear`. After `=` comes the default,
    /// and with any `|` the only values that are supported. `ratio?` is one that has no effect on inference.
    attributes: &'static str,
    lowering: Lowering,
}

#[derive(Clone, Copy)]
enum Lowering {
    One(fn(&mut Graph, &Op<'_>) -> Result<Id>),
    /// It gives at least as many results as the node has outputs, or else refuses it.
    Several(fn(&mut Graph, &Op<'_>) -> Result<Vec<Id>>),
    /// It has subgraphs or is the user's, so the code that walks graphs lowers it.
    Control,
}

const fn op(
    name: &'static str,
    attributes: &'static str,
    lower: fn(&mut Graph, &Op<'_>) -> Result<Id>,
) -> Entry {
    Entry { name, attributes, lowering: Lowering::One(lower) }
}

const fn several(
    name: &'static str,
    attributes: &'static str,
    lower: fn(&mut Graph, &Op<'_>) -> Result<Vec<Id>>,
) -> Entry {
    Entry { name, attributes, lowering: Lowering::Several(lower) }
}

const CONTROL: &[Entry] =
    &[Entry { name: "If", attributes: "then_branch else_branch", lowering: Lowering::Control }];

/// What stands for an op of the user's. Its attributes are those of its spec.
pub(crate) static CUSTOM: Entry = Entry { name: "", attributes: "", lowering: Lowering::Control };

pub(crate) fn entries() -> impl Iterator<Item = &'static Entry> {
    let families = [
        attention::OPS,
        cast::OPS,
        elementwise::OPS,
        indexing::OPS,
        loss::OPS,
        normalize::OPS,
        pad::OPS,
        product::OPS,
        quantize::OPS,
        random::OPS,
        recurrent::OPS,
        reduce::OPS,
        resize::OPS,
        sample::OPS,
        scatter::OPS,
        shape::OPS,
        signal::OPS,
        window::OPS,
        CONTROL,
    ];
    families.into_iter().flatten()
}

/// What an entry says of an attribute.
pub(crate) struct Declared {
    pub(crate) name: &'static str,
    default: Option<&'static str>,
    /// The only values that are supported, if not all are.
    pub(crate) choices: Option<Vec<&'static str>>,
}

impl Entry {
    pub(crate) fn attributes(&self) -> impl Iterator<Item = Declared> {
        self.attributes.split_whitespace().map(|text| {
            let (name, values) = text.split_once('=').unwrap_or((text.trim_end_matches('?'), ""));
            let all: Vec<_> = values.split('|').filter(|value| !value.is_empty()).collect();
            Declared {
                name,
                default: all.first().copied(),
                choices: values.contains('|').then_some(all),
            }
        })
    }

    /// Whether two nodes with the same inputs and attributes always give the same.
    pub(crate) fn is_pure(&self) -> bool {
        !matches!(self.lowering, Lowering::Control)
            && random::OPS.iter().all(|own| own.name != self.name)
    }

    /// Adds a node's results to the graph, unless it has subgraphs.
    pub(crate) fn lower(&self, graph: &mut Graph, op: &Op<'_>) -> Option<Result<Vec<Id>>> {
        match self.lowering {
            Lowering::One(lower) => Some(lower(graph, op).map(|id| vec![id])),
            Lowering::Several(lower) => Some(lower(graph, op)),
            Lowering::Control => None,
        }
    }
}
