//! LSTM, GRU and the plain RNN. Each direction is one product for all the steps, and then a `scan`.

use super::product::matmul;
use super::reduce::reversed;
use super::{Entry, Op, several};
use crate::error::Result;
use crate::ir::{Graph, Id, Spec};

pub(super) const OPS: &[Entry] = &[
    several(
        "LSTM",
        "direction=forward|reverse|bidirectional layout=0|1 hidden_size activations clip input_forget=0|",
        |graph, op| recurrence(graph, op, &LSTM),
    ),
    several(
        "GRU",
        "direction=forward|reverse|bidirectional layout=0|1 hidden_size activations clip linear_before_reset=0",
        |graph, op| recurrence(graph, op, &GRU),
    ),
    several(
        "RNN",
        "direction=forward|reverse|bidirectional layout=0|1 hidden_size activations clip",
        |graph, op| recurrence(graph, op, &RNN),
    ),
];

struct Cell {
    label: &'static str,
    gates: usize,
    /// The parts of its state. They are its inputs from the sixth on, and its outputs from the second.
    states: &'static [&'static str],
    activations: &'static [&'static str],
}

const LSTM: Cell = Cell {
    label: "lstm",
    gates: 4,
    states: &["hidden", "cell"],
    activations: &["Sigmoid", "Tanh", "Tanh"],
};
const GRU: Cell =
    Cell { label: "gru", gates: 3, states: &["hidden"], activations: &["Sigmoid", "Tanh"] };
const RNN: Cell = Cell { label: "rnn", gates: 1, states: &["hidden"], activations: &["Tanh"] };

fn recurrence(graph: &mut Graph, op: &Op<'_>, cell: &Cell) -> Result<Vec<Id>> {
    let (direction, is_batch_first) = (op.text("direction")?, op.flag("layout")?);
    let mut sides = Vec::new();
    for side in 0..if direction == "bidirectional" { 2 } else { 1 } {
        sides.push(one_direction(graph, op, cell, side, side == 1 || direction == "reverse")?);
    }
    let mut results = Vec::new();
    for place in 0..=cell.states.len() {
        // The axis of the directions comes before that of the batch.
        let dim = usize::from(place == 0);
        let all = sides
            .iter()
            .map(|side| graph.unsqueeze(side[place], &[dim]))
            .collect::<Result<Vec<_>>>()?;
        let joined = graph.concat(&all, dim)?;
        results.push(if is_batch_first {
            graph.permute(joined, if place == 0 { &[2, 0, 1, 3] } else { &[1, 0, 2] })?
        } else {
            joined
        });
    }
    Ok(results)
}

/// The hidden state at each step, and then each part of the last state.
fn one_direction(
    graph: &mut Graph,
    op: &Op<'_>,
    cell: &Cell,
    side: usize,
    is_reversed: bool,
) -> Result<Vec<Id>> {
    let is_batch_first = op.flag("layout")?;
    let step_first = |graph: &mut Graph, x: Id| {
        ensure!(graph[x].rank() == 3, "its input and its states must have rank 3");
        if is_batch_first { graph.permute(x, &[1, 0, 2]) } else { Ok(x) }
    };
    let of_side = |graph: &mut Graph, x: Id, rank: usize| {
        ensure!(
            graph[x].rank() == rank && graph[x].shape[0].fixed() > Some(side),
            "its weights or its states lack a direction"
        );
        let own = graph.slice(x, 0, side.into(), 1.into(), 1)?;
        graph.squeeze(own, &[0])
    };
    let (x, w, r) = (
        step_first(graph, op.input(0)?)?,
        of_side(graph, op.input(1)?, 3)?,
        of_side(graph, op.input(2)?, 3)?,
    );
    let (dtype, units) = (graph[x].dtype, graph[r].shape[1].clone());
    ensure!(dtype.is_float() && dtype.suits_dot(), "it does not take {dtype}");
    ensure!(
        !op.has("hidden_size") || units.is(op.int("hidden_size")?.into()),
        "its `hidden_size` is not that of its weights"
    );
    graph.require_at_least(&graph[x].shape[0].clone(), &1.into())?;

    let (all_units, zero) = (&units * cell.gates, graph.scalar(dtype, 0.0)?);
    let (columns, mut of_state) =
        (graph.permute(w, &[1, 0])?, graph.expand(zero, std::slice::from_ref(&all_units))?);
    let mut gates = matmul(graph, x, columns)?;
    if let Some(biases) = op.optional(3) {
        let biases = of_side(graph, biases, 2)?;
        graph.require_equal(&graph[biases].shape[0].clone(), &(&all_units * 2))?;
        let mut bias = graph.slice(biases, 0, 0.into(), all_units.clone(), 1)?;
        of_state = graph.slice(biases, 0, all_units.clone(), all_units.clone(), 1)?;
        // Only a GRU does anything between the two biases.
        if cell.label != "gru" {
            bias = graph.arithmetic("add", "a + b", bias, of_state)?;
        }
        gates = graph.arithmetic("add", "a + b", gates, bias)?;
    }
    let gates = if is_reversed { reversed(graph, gates, 0)? } else { gates };

    let mut spec = Spec::new(cell.label)
        .axis("n", &units)
        .unrolled_axis("g", cell.gates)
        .operand("gates", gates, "t b g*n");
    spec =
        spec.operand("weights", r, "g*n k").operand("bias", of_state, "g*n").result(dtype, "t b n");
    for (place, name) in cell.states.iter().enumerate() {
        let first = match op.optional(5 + place) {
            Some(given) => step_first(graph, given).and_then(|given| of_side(graph, given, 3))?,
            None => {
                let zeros = graph.expand(zero, &[graph[x].shape[1].clone(), units.clone()])?;
                graph.copy(zeros, vec![0, 1])?
            }
        };
        spec = spec.operand(&format!("first_{name}"), first, "b n").result(dtype, "b n");
    }
    if cell.label == "gru" && !op.flag("linear_before_reset")? {
        spec =
            spec.operand("hidden_weights", graph.slice(r, 0, &units * 2, units.clone(), 1)?, "n u");
    }
    if let Some(peepholes) = op.optional(7) {
        spec = spec.operand("peepholes", of_side(graph, peepholes, 2)?, "p*n");
    }
    if let Some(lens) = op.optional(4) {
        let steps = Spec::new("test")
            .operand("lens", lens, "b")
            .axis("t", &graph[x].shape[0])
            .result(crate::dtype::Dtype::Bool, "t b");
        spec = spec.operand(
            "is_live",
            steps.build(graph, if is_reversed { "len(t) - 1 - t < lens" } else { "t < lens" })?,
            "t b",
        );
    }
    let mut results =
        spec.build_unfolded(graph, &formula(op, cell, side, op.optional(4).is_some())?)?;
    if is_reversed {
        results[0] = reversed(graph, results[0], 0)?;
    }
    Ok(results)
}

fn formula(op: &Op<'_>, cell: &Cell, side: usize, has_lens: bool) -> Result<String> {
    let given = op.texts("activations")?;
    let limit =
        op.has("clip").then(|| op.float("clip")).transpose()?.filter(|limit| limit.is_finite());
    let mut functions = Vec::new();
    for (place, default) in cell.activations.iter().enumerate() {
        let name = given
            .get(side * cell.activations.len() + place)
            .map_or(*default, String::as_str)
            .to_lowercase();
        ensure!(
            ["sigmoid", "tanh", "relu"].contains(&name.as_str()),
            "the activation {name:?} is not supported"
        );
        functions.push(name);
    }
    let activated = |place: usize, sum: &str| match limit {
        Some(limit) => format!("{}(clamp({sum}, -({limit:?}), {limit:?}))", functions[place]),
        None => format!("{}({sum})", functions[place]),
    };
    let product = "dot(k, hidden[n = k], weights)";
    let (bindings, next) = match cell.label {
        "lstm" => {
            let gate = |gate: usize, state: &str| {
                let peephole = if op.optional(7).is_some() {
                    format!(" + peepholes[p = {gate}] * {state}")
                } else {
                    String::new()
                };
                activated(0, &format!("sums[g = {gate}]{peephole}"))
            };
            let next_cell = format!(
                "{} * cell + {} * {}",
                gate(2, "cell"),
                gate(0, "cell"),
                activated(1, "sums[g = 3]")
            );
            let next_hidden = format!("{} * {}(next_cell)", gate(1, "next_cell"), functions[2]);
            (
                format!("let sums = gates + {product}; let next_cell = {next_cell};"),
                format!("({next_hidden}, next_cell)"),
            )
        }
        "gru" => {
            let [update, reset] = [0, 1]
                .map(|gate| activated(0, &format!("gates[g = {gate}] + recurrent[g = {gate}]")));
            let after_reset = match op.flag("linear_before_reset")? {
                true => "reset * recurrent[g = 2]",
                false => "dot(u, (reset * hidden)[n = u], hidden_weights) + bias[g = 2]",
            };
            let candidate = activated(1, &format!("gates[g = 2] + {after_reset}"));
            (
                format!(
                    "let recurrent = {product} + bias; let update = {update}; let reset = {reset};"
                ),
                format!("(1 - update) * {candidate} + update * hidden"),
            )
        }
        _ => (String::new(), activated(0, &format!("gates + {product}"))),
    };
    let each_part = |text: &str| {
        cell.states.iter().map(|name| text.replace("NAME", name)).collect::<Vec<_>>().join(", ")
    };
    let pattern = |text: &str| {
        if cell.states.len() == 1 { each_part(text) } else { format!("({})", each_part(text)) }
    };
    let (next, each) = match has_lens {
        true => (
            format!("if is_live {{ {next} }} else {{ {} }}", pattern("NAME")),
            "if is_live { all_hidden } else { 0 }",
        ),
        false => (next, "all_hidden"),
    };
    let scan = format!(
        "scan(t, {}, |{}| {{ {bindings} {next} }})",
        pattern("first_NAME"),
        pattern("NAME")
    );
    Ok(format!(
        "{{ let {} = {scan}; ({each}, {}) }}",
        pattern("all_NAME"),
        each_part("all_NAME[t = len(t) - 1]")
    ))
}
