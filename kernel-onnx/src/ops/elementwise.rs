//! Ops that compute each element from those in its place.

use super::cast::wrapped;
use super::{Entry, Op, op, several};
use crate::dtype::Dtype;
use crate::error::Result;
use crate::ir::{Graph, Id};

pub(super) const OPS: &[Entry] = &[
    op("Identity", "", |_, op| op.input(0)),
    several("Dropout", "ratio? seed?", dropout),
    op("Abs", "", |graph, op| wrapping(graph, op, "abs", "abs(x)")),
    op("Neg", "", |graph, op| wrapping(graph, op, "negate", "-x")),
    op("Add", "", |graph, op| wrapping(graph, op, "add", "a + b")),
    op("Sub", "", |graph, op| wrapping(graph, op, "subtract", "a - b")),
    op("Mul", "", |graph, op| wrapping(graph, op, "multiply", "a * b")),
    op("Div", "", divide),
    op("Mod", "fmod=0", modulo),
    op("Pow", "", power),
    op("Sum", "", |graph, op| fold(graph, op, "add", "a + b")),
    op("Max", "", |graph, op| fold(graph, op, "max", "max(a, b)")),
    op("Min", "", |graph, op| fold(graph, op, "min", "min(a, b)")),
    op("Mean", "", mean),
    op("Clip", "min max", clip),
    op("Where", "", select),
    op("Sign", "", |graph, op| {
        map(graph, op, "sign", "if x > 0 { 1 } else if x < 0 { -1 } else { x }")
    }),
    op("Reciprocal", "", |graph, op| map(graph, op, "reciprocal", "1 / x")),
    op("Sqrt", "", |graph, op| map(graph, op, "sqrt", "sqrt(x)")),
    op("Floor", "", |graph, op| map(graph, op, "floor", "floor(x)")),
    op("Ceil", "", |graph, op| map(graph, op, "ceil", "ceil(x)")),
    op("Round", "", |graph, op| map(graph, op, "round", "round(x)")),
    op("Exp", "", |graph, op| map(graph, op, "exp", "exp(x)")),
    op("Expm1", "", |graph, op| map(graph, op, "expm1", "expm1(x)")),
    op("Log", "", |graph, op| map(graph, op, "log", "log(x)")),
    op("Log1p", "", |graph, op| map(graph, op, "log1p", "log1p(x)")),
    op("Erf", "", |graph, op| map(graph, op, "erf", "erf(x)")),
    op("Sin", "", |graph, op| map(graph, op, "sin", "sin(x)")),
    op("Cos", "", |graph, op| map(graph, op, "cos", "cos(x)")),
    op("Tan", "", |graph, op| map(graph, op, "tan", "sin(x) / cos(x)")),
    op("Asin", "", |graph, op| map(graph, op, "asin", "atan2(x, sqrt((1 - x) * (1 + x)))")),
    op("Acos", "", |graph, op| map(graph, op, "acos", "atan2(sqrt((1 - x) * (1 + x)), x)")),
    op("Atan", "", |graph, op| map(graph, op, "atan", "atan2(x, 1)")),
    op("Sinh", "", |graph, op| map(graph, op, "sinh", "(expm1(x) - expm1(-x)) / 2")),
    op("Cosh", "", |graph, op| map(graph, op, "cosh", "(exp(x) + exp(-x)) / 2")),
    op("Tanh", "", |graph, op| map(graph, op, "tanh", "tanh(x)")),
    op("Asinh", "", |graph, op| map(graph, op, "asinh", ASINH)),
    op("Acosh", "", |graph, op| {
        map(graph, op, "acosh", "log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1))")
    }),
    op("Atanh", "", |graph, op| map(graph, op, "atanh", "(log1p(x) - log1p(-x)) / 2")),
    op("Relu", "", |graph, op| map(graph, op, "relu", "relu(x)")),
    op("Sigmoid", "", |graph, op| map(graph, op, "sigmoid", "sigmoid(x)")),
    op("Softplus", "", |graph, op| map(graph, op, "softplus", "softplus(x)")),
    op("Softsign", "", |graph, op| map(graph, op, "softsign", "x / (1 + abs(x))")),
    op("Mish", "", |graph, op| map(graph, op, "mish", "x * tanh(softplus(x))")),
    op("HardSwish", "", |graph, op| {
        map(graph, op, "hard_swish", "x * clamp(x * (1 / 6) + 0.5, 0, 1)")
    }),
    op("HardSigmoid", "alpha=0.2 beta=0.5", |graph, op| {
        map(graph, op, "hard_sigmoid", "clamp(x * alpha + beta, 0, 1)")
    }),
    op("LeakyRelu", "alpha=0.01", |graph, op| {
        map(graph, op, "leaky_relu", "if x < 0 { alpha * x } else { x }")
    }),
    op("PRelu", "", |graph, op| map(graph, op, "prelu", "if a < 0 { a * b } else { a }")),
    op("ThresholdedRelu", "alpha=1", |graph, op| {
        map(graph, op, "threshold", "if x > alpha { x } else { 0 }")
    }),
    op("Elu", "alpha=1", |graph, op| {
        map(graph, op, "elu", "if x < 0 { alpha * expm1(x) } else { x }")
    }),
    op("Celu", "alpha=1", |graph, op| {
        map(graph, op, "celu", "max(x, 0) + min(alpha * expm1(x / alpha), 0)")
    }),
    op("Selu", "alpha=1.6732632 gamma=1.050701", |graph, op| {
        map(graph, op, "selu", "gamma * if x > 0 { x } else { alpha * expm1(x) }")
    }),
    op("Shrink", "bias=0 lambd=0.5", |graph, op| {
        map(
            graph,
            op,
            "shrink",
            "if x < -lambd { x + bias } else if x > lambd { x - bias } else { 0 }",
        )
    }),
    op("Swish", "alpha=1", |graph, op| map(graph, op, "swish", "x * sigmoid(alpha * x)")),
    op("SwiGLU", "alpha=1", |graph, op| map(graph, op, "swiglu", "a * sigmoid(alpha * a) * b")),
    op("Gelu", "approximate=none|tanh", gelu),
    op("GeGLU", "approximate=none|tanh", |graph, op| {
        let gate = gelu(graph, op)?;
        graph.arithmetic("multiply", "a * b", gate, op.input(1)?)
    }),
    op("IsNaN", "", |graph, op| test(graph, op, "is_nan(x)")),
    op("IsInf", "detect_negative=1 detect_positive=1", |graph, op| {
        let (negative, positive) = (op.flag("detect_negative")?, op.flag("detect_positive")?);
        test(graph, op, &format!("x == -INF && {negative} || x == INF && {positive}"))
    }),
    op("Equal", "", |graph, op| test(graph, op, "a == b")),
    op("Less", "", |graph, op| test(graph, op, "a < b")),
    op("LessOrEqual", "", |graph, op| test(graph, op, "a <= b")),
    op("Greater", "", |graph, op| test(graph, op, "a > b")),
    op("GreaterOrEqual", "", |graph, op| test(graph, op, "a >= b")),
    op("Not", "", |graph, op| test(graph, op, "!x")),
    op("And", "", |graph, op| test(graph, op, "a && b")),
    op("Or", "", |graph, op| test(graph, op, "a || b")),
    op("Xor", "", |graph, op| test(graph, op, "a != b")),
    op("BitwiseAnd", "", |graph, op| map(graph, op, "and", "a & b")),
    op("BitwiseOr", "", |graph, op| map(graph, op, "or", "a | b")),
    op("BitwiseXor", "", |graph, op| map(graph, op, "xor", "a ^ b")),
    op("BitwiseNot", "", |graph, op| wrapping(graph, op, "not", "-1 - x")),
    op("BitShift", "direction=|LEFT|RIGHT", shift),
];

/// Beyond 1e9 the 1 under the root is lost to rounding, and further on the square would overflow.
const ASINH: &str = "copysign(if abs(x) > 1e9 { log(abs(x)) + 0.6931471805599453 } else { log1p(abs(x) + x * x / (1 + sqrt(1 + x * x))) }, x)";

/// The inputs as `x`, or as `a` and `b`, and then the attributes that are floats.
fn operands(graph: &mut Graph, op: &Op<'_>) -> Result<Vec<(&'static str, Id)>> {
    let mut all = match op.all()?[..] {
        [x] => vec![("x", x)],
        [a, b] => vec![("a", a), ("b", b)],
        _ => bail!("it has too many inputs"),
    };
    for declared in op.entry.attributes() {
        if ["alpha", "beta", "gamma", "bias", "lambd"].contains(&declared.name) {
            all.push((declared.name, graph.scalar(Dtype::F32, op.float(declared.name)?)?));
        }
    }
    Ok(all)
}

fn map(graph: &mut Graph, op: &Op<'_>, label: &'static str, formula: &str) -> Result<Id> {
    let operands = operands(graph, op)?;
    graph.map(label, graph[operands[0].1].dtype, formula, &operands)
}

/// A formula whose result can leave the range of an integer.
fn wrapping(graph: &mut Graph, op: &Op<'_>, label: &'static str, formula: &str) -> Result<Id> {
    map(graph, op, label, &wrapped(graph[op.input(0)?].dtype, formula))
}

fn test(graph: &mut Graph, op: &Op<'_>, formula: &str) -> Result<Id> {
    let operands = operands(graph, op)?;
    graph.map("test", Dtype::Bool, formula, &operands)
}

fn fold(graph: &mut Graph, op: &Op<'_>, label: &'static str, formula: &str) -> Result<Id> {
    let all = op.all()?;
    all[1..].iter().try_fold(all[0], |a, &b| graph.arithmetic(label, formula, a, b))
}

fn mean(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let sum = fold(graph, op, "add", "a + b")?;
    let count = graph.scalar(Dtype::F32, op.inputs.len() as f64)?;
    graph.arithmetic("divide", "a / b", sum, count)
}

fn dropout(graph: &mut Graph, op: &Op<'_>) -> Result<Vec<Id>> {
    let is_training = op.optional(2).is_some_and(|mode| graph.lone_real(mode) != Some(0.0));
    ensure!(!is_training, "training is not supported");
    let (x, kept) = (op.input(0)?, graph.scalar(Dtype::Bool, 1.0)?);
    Ok(vec![x, graph.expand(kept, &graph[x].shape.clone())?])
}

fn divide(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    if graph[op.input(0)?].dtype.is_float() {
        return map(graph, op, "divide", "a / b");
    }
    map(graph, op, "quotient", "if (a < 0) != (b < 0) { ceil(a / b) } else { floor(a / b) }")
}

fn modulo(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let [a, b] = op.first()?;
    let dtype = graph[a].dtype;
    let rest = if dtype.is_float() {
        // In `f64` this is exact for narrower floats, unless the quotient passes 2^29.
        let [a, b] =
            [super::cast::cast(graph, a, Dtype::F64)?, super::cast::cast(graph, b, Dtype::F64)?];
        let formula = format!(
            "copysign(if abs(a) < abs(b) {{ a }} else {{ fma(-trunc(a / b), b, a) }}, a) as {dtype}"
        );
        graph.map("remainder", dtype, &formula, &[("a", a), ("b", b)])?
    } else {
        graph.arithmetic("remainder", "a % b", a, b)?
    };
    if op.flag("fmod")? {
        return Ok(rest);
    }
    let zero = if dtype.is_float() { "copysign(0, b)" } else { "0" };
    graph.arithmetic(
        "remainder",
        &format!("if a == 0 {{ {zero} }} else if (a < 0) != (b < 0) {{ a + b }} else {{ a }}"),
        rest,
        b,
    )
}

fn power(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let [x, exponent] = op.first()?;
    let dtype = graph[x].dtype;
    let simple =
        match graph.lone_real(exponent).filter(|_| graph[exponent].rank() <= graph[x].rank()) {
            Some(1.0) => return Ok(x),
            Some(2.0) => Some("x * x"),
            Some(3.0) if dtype.is_float() => Some("x * x * x"),
            Some(0.5) if dtype.is_float() => Some("sqrt(x)"),
            Some(-0.5) if dtype.is_float() => Some("1 / sqrt(x)"),
            Some(-1.0) if dtype.is_float() => Some("1 / x"),
            _ => None,
        };
    match simple {
        Some(formula) => graph.map("power", dtype, &wrapped(dtype, formula), &[("x", x)]),
        None if dtype.is_float() => map(graph, op, "power", "pow(a, b)"),
        None if graph[exponent].dtype.is_float() => map(
            graph,
            op,
            "power",
            &format!(
                "(if b == floor(b) && b >= 0 {{ round(pow(a, b)) }} else {{ pow(a, b) }}) as {dtype}"
            ),
        ),
        None => whole_power(graph, x, exponent),
    }
}

/// An exact power, by squaring. Beyond an exponent of 63 only 0, 1 and -1 have powers that fit.
fn whole_power(graph: &mut Graph, x: Id, exponent: Id) -> Result<Id> {
    let dtype = graph[x].dtype;
    let (mut square, mut power) = (x, graph.scalar(dtype, 1.0)?);
    for bit in 0..6 {
        let formula =
            wrapped(dtype, &format!("a * if (exponent >> {bit}) & 1 == 1 {{ b }} else {{ 1 }}"));
        power = graph.map(
            "power",
            dtype,
            &formula,
            &[("a", power), ("b", square), ("exponent", exponent)],
        )?;
        square = graph.map("power", dtype, &wrapped(dtype, "x * x"), &[("x", square)])?;
    }
    let formula = "if x == 0 && exponent > 0 || abs(x) > 1 && exponent < 0 { 0 } else { power }";
    graph.map("power", dtype, formula, &[("x", x), ("exponent", exponent), ("power", power)])
}

fn clip(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let x = op.input(0)?;
    let mut operands = vec![("x", x)];
    for (name, attribute, place) in [("low", "min", 1), ("high", "max", 2)] {
        let given = op
            .has(attribute)
            .then(|| graph.scalar(Dtype::F32, op.float(attribute)?))
            .transpose()?;
        operands.extend(op.optional(place).or(given).map(|limit| (name, limit)));
    }
    let formula = match operands[1..] {
        [] => return Ok(x),
        [("low", _)] => "max(x, low)",
        [_] => "min(x, high)",
        _ => "clamp(x, low, high)",
    };
    graph.map("clamp", graph[x].dtype, formula, &operands)
}

fn select(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let [condition, a, b] = op.first()?;
    graph.map(
        "select",
        graph[a].dtype,
        "if mask { a } else { b }",
        &[("mask", condition), ("a", a), ("b", b)],
    )
}

fn gelu(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let x = op.input(0)?;
    // The first factor is twice the root of 2 / pi, since (1 + tanh(v)) / 2 is sigmoid(2 * v).
    let approximate = "x * sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x))";
    graph.map(
        "gelu",
        graph[x].dtype,
        if op.text("approximate")? == "tanh" { approximate } else { "gelu(x)" },
        &[("x", x)],
    )
}

fn shift(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    ensure!(op.has("direction"), "its attribute `direction` is missing");
    let (dtype, is_left) = (graph[op.input(0)?].dtype, op.text("direction")? == "LEFT");
    let (shifted, emptied) =
        if is_left { (wrapped(dtype, "a << b"), "0") } else { ("a >> b".into(), "a >> 63") };
    map(
        graph,
        op,
        "shift",
        &format!("if b < 0 || b >= {} {{ {emptied} }} else {{ {shifted} }}", dtype.bits()),
    )
}
