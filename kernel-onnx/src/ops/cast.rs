//! Conversions between dtypes.

use super::{Entry, Op, op};
use crate::dtype::Dtype;
use crate::error::Result;
use crate::ir::{Graph, Id};

pub(super) const OPS: &[Entry] = &[
    op("Cast", "to saturate=1 round_mode=up|down|nearest", |graph, op| {
        convert(graph, op, Dtype::of_onnx(op.int("to")?)?)
    }),
    op("CastLike", "saturate=1 round_mode=up|down|nearest", |graph, op| {
        convert(graph, op, graph[op.input(1)?].dtype)
    }),
];

/// A formula whose value wraps around as an integer of this dtype does in ONNX.
pub(super) fn wrapped(dtype: Dtype, formula: &str) -> String {
    match dtype.whole_range().filter(|_| dtype.is_integer()) {
        Some((0, _)) => format!("wrap_unsigned({formula}, {})", dtype.bits()),
        Some(_) => format!("wrap_signed({formula}, {})", dtype.bits()),
        None => formula.into(),
    }
}

fn convert(graph: &mut Graph, op: &Op<'_>, to: Dtype) -> Result<Id> {
    let x = op.input(0)?;
    let formula = match to {
        Dtype::F8E4M3 | Dtype::F8E5M2 | Dtype::E8M0 if !op.flag("saturate")? => {
            bail!("a cast to {to} that does not saturate is not supported")
        }
        // A store to e8m0 rounds down.
        Dtype::E8M0 => match op.text("round_mode")?.as_str() {
            "up" => "(if (x as e8m0) < abs(x) { 2 * x } else { x }) as e8m0",
            "nearest" => "(if 1.5 * x as e8m0 <= abs(x) { 2 * x } else { x }) as e8m0",
            _ => "x as e8m0",
        },
        _ => return cast(graph, x, to),
    };
    graph.map("cast", to, formula, &[("x", x)])
}

pub(super) fn cast(graph: &mut Graph, x: Id, to: Dtype) -> Result<Id> {
    let from = graph[x].dtype;
    let formula = match (from.whole_range(), to.whole_range()) {
        _ if from == to => return Ok(x),
        _ if to == Dtype::Bool => "x != 0".into(),
        (Some(own), Some(range)) if own.0 < range.0 || own.1 > range.1 => wrapped(to, "x"),
        // ONNX leaves a float that is out of range undefined, but its tests want 0 where there are 4 bits.
        (None, Some((low, high))) if to.bits() == 4 => {
            format!("(if x > {} && x < {} {{ x }} else {{ 0 }}) as {to}", low - 1, high + 1)
        }
        _ => format!("x as {to}"),
    };
    graph.map("cast", to, &formula, &[("x", x)])
}
