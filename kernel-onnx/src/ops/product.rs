//! Matrix products.

use super::cast::cast;
use super::{Entry, Op, op};
use crate::dtype::Dtype;
use crate::error::Result;
use crate::ir::{Graph, Id, Spec};

pub(super) const OPS: &[Entry] = &[
    op("MatMul", "", |graph, op| matmul(graph, op.input(0)?, op.input(1)?)),
    op("Gemm", "alpha=1 beta=1 transA=0 transB=0", gemm),
    op("Einsum", "equation", einsum),
];

/// The sum of `x * weights` over some axes. A `dot` takes only some dtypes, and gives an `f32`.
pub(super) fn sum_of_products(dtype: Dtype, axes: &str, x: &str) -> String {
    match dtype {
        Dtype::F32 | Dtype::F16 | Dtype::Bf16 => format!("dot({axes}, {x}, weights)"),
        _ => super::cast::wrapped(dtype, &format!("sum_over({axes}, {x} * weights)")),
    }
}

/// The dimensions of the two factors and of their product. A vector lacks the rows or the columns.
pub(super) fn matrix_dims(graph: &Graph, a: Id, b: Id) -> [&'static str; 3] {
    match (graph[a].rank(), graph[b].rank()) {
        (1, 1) => ["k", "k", ""],
        (1, _) => ["k", ".. k n", ".. n"],
        (_, 1) => [".. m k", "k", ".. m"],
        _ => [".. m k", ".. k n", ".. m n"],
    }
}

pub(crate) fn matmul(graph: &mut Graph, a: Id, b: Id) -> Result<Id> {
    let (dtype, [left, right, result]) = (graph[a].dtype, matrix_dims(graph, a, b));
    let spec =
        Spec::new("matmul").operand("x", a, left).operand("weights", b, right).innermost("n");
    spec.result(dtype, result).build(graph, &sum_of_products(dtype, "k", "x"))
}

fn gemm(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let mut factors = op.first::<2>()?;
    for (factor, attribute) in factors.iter_mut().zip(["transA", "transB"]) {
        let rank = graph[*factor].rank();
        if op.flag(attribute)? && rank >= 2 {
            *factor = graph
                .permute(*factor, &Vec::from_iter((0..rank - 2).chain([rank - 1, rank - 2])))?;
        }
    }
    let product = matmul(graph, factors[0], factors[1])?;
    let dtype = graph[product].dtype;
    // The factors are floats, so the terms of an integer sum are too.
    let is_mixed = dtype.is_integer() && (op.float("alpha")? != 1.0 || op.float("beta")? != 1.0);
    let scaled = |graph: &mut Graph, x: Id, attribute: &str| {
        let x = if is_mixed { cast(graph, x, Dtype::F64)? } else { x };
        let factor = graph.scalar(Dtype::F32, op.float(attribute)?)?;
        if op.float(attribute)? == 1.0 {
            Ok(x)
        } else {
            graph.arithmetic("multiply", "a * b", x, factor)
        }
    };
    let mut y = scaled(graph, product, "alpha")?;
    if let Some(bias) = op.optional(2).filter(|_| op.float("beta").ok() != Some(0.0)) {
        let bias = scaled(graph, bias, "beta")?;
        y = graph.arithmetic("add", &super::cast::wrapped(graph[y].dtype, "a + b"), y, bias)?;
    }
    cast(graph, y, dtype)
}

/// A term of an equation, as a name for each axis. Its `...` stays one item.
fn subscripts(term: &str) -> Result<Vec<String>> {
    let name = |letter: char| match letter {
        '.' => Ok("..".into()),
        'a'..='z' => Ok(letter.to_string()),
        'A'..='Z' => Ok(format!("{}_upper", letter.to_ascii_lowercase())),
        _ => bail!("its equation has the character {letter:?}"),
    };
    let term = term.replace("...", ".");
    ensure!(term.matches('.').count() <= 1, "its equation has a stray dot");
    term.chars().map(name).collect()
}

fn einsum(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let (inputs, equation) = (op.all()?, op.text("equation")?.replace(' ', ""));
    let (given, result) = equation
        .split_once("->")
        .map_or((equation.as_str(), None), |(given, result)| (given, Some(result)));
    let terms = given.split(',').map(subscripts).collect::<Result<Vec<_>>>()?;
    ensure!(
        terms.len() == inputs.len(),
        "its equation has {} terms for {} inputs",
        terms.len(),
        inputs.len()
    );
    // Without a result, the equation keeps the letters that it has once, in order.
    let mut lone: Vec<_> = given
        .chars()
        .filter(|&letter| letter.is_ascii_alphabetic() && given.matches(letter).count() == 1)
        .collect();
    lone.sort_unstable();
    let implied =
        String::from(if given.contains('.') { "..." } else { "" }) + &String::from_iter(lone);
    let result = subscripts(result.unwrap_or(&implied))?;
    let is_known = |axis: &String| {
        terms.iter().flatten().any(|own| own == axis)
            && result.iter().filter(|own| *own == axis).count() == 1
    };
    ensure!(
        result.iter().all(|axis| axis == ".." || is_known(axis)),
        "its equation's result has a letter twice, or one that no input has"
    );
    ensure!(
        !given.contains('.') || result.iter().any(|axis| axis == ".."),
        "a sum over `...` is not supported"
    );

    let (mut y, mut axes) = diagonal(graph, inputs[0], &terms[0])?;
    for place in 0..inputs.len() {
        let is_needed = |axis: &String| {
            result.contains(axis) || terms[place + 1..].iter().flatten().any(|own| own == axis)
        };
        let mut spec = Spec::new("matmul").operand("x", y, &axes.join(" "));
        if place > 0 {
            let (factor, own) = diagonal(graph, inputs[place], &terms[place])?;
            spec = spec.operand("weights", factor, &own.join(" "));
            axes.extend(own.into_iter().filter(|axis| !axes.contains(axis)).collect::<Vec<_>>());
        }
        let (kept, summed): (Vec<_>, Vec<_>) = axes.into_iter().partition(is_needed);
        axes = if place + 1 == inputs.len() { result.clone() } else { kept };
        let (dtype, list) =
            (graph[y].dtype, format!("[{}]", [&summed[..], &["one".into()]].concat().join(", ")));
        let (label, formula) = match place {
            0 if summed.is_empty() => ("view", "x".into()),
            0 => ("sum", super::cast::wrapped(dtype, &format!("sum_over({list}, x)"))),
            _ => ("einsum", sum_of_products(dtype, &list, "x")),
        };
        y = spec
            .labelled(label)
            .axis("one", 1)
            .result(dtype, &axes.join(" "))
            .build(graph, &formula)?;
    }
    Ok(y)
}

/// The elements of `x` at which its axes of one name agree, and the axes that are left.
fn diagonal(graph: &mut Graph, x: Id, axes: &[String]) -> Result<(Id, Vec<String>)> {
    let Some(second) = (0..axes.len()).find(|&place| axes[..place].contains(&axes[place])) else {
        return Ok((x, axes.into()));
    };
    let (mut from, mut left) = (axes.to_vec(), axes.to_vec());
    from[second] = "again".into();
    let axis = left.remove(second);
    ensure!(
        !(1..left.len()).any(|place| left[..place].contains(&left[place])),
        "only one letter may come twice in a term"
    );
    let spec = Spec::new("diagonal")
        .operand("x", x, &from.join(" "))
        .result(graph[x].dtype, &left.join(" "));
    Ok((spec.build(graph, &format!("x[again = {axis}]"))?, left))
}
