//! Random graphs. Each op adds its nodes, and evaluates them plainly for two runs of different lengths.

use crate::builder::{Builder, floats, int, ints, text};
use crate::plain::{Array, Windows, with};
use fastrand::Rng;
use kernelsmith_onnx::__private::{Dtype, proto::Attribute};
use prost::Message;
use std::path::Path;

const OPS_IN_A_GRAPH: usize = 9;
/// The plain evaluation runs in an unoptimized build script.
const MOST_ELEMENTS: usize = 6000;

type Unary = fn(f64) -> f64;
type Binary = fn(f64, f64) -> f64;

#[derive(Clone)]
struct Value {
    name: String,
    runs: [Array; 2],
}

impl Value {
    fn rank(&self) -> usize {
        self.runs[0].shape.len()
    }

    /// The length of an axis, if it is the same in both runs.
    fn len(&self, axis: usize) -> Option<usize> {
        Some(self.runs[0].shape[axis]).filter(|&len| len == self.runs[1].shape[axis])
    }
}

pub struct Graph {
    pub builder: Builder,
    rng: Rng,
    /// The input, and then the result of each op.
    values: Vec<Value>,
    outputs: Vec<Value>,
}

const OPS: [fn(&mut Graph, &Value) -> Option<Value>; 17] = [
    unary,
    with_constant,
    with_earlier,
    with_earlier,
    transpose,
    join_axes,
    split_axis,
    slice,
    concat,
    pad,
    reduce,
    center,
    softmax,
    matmul,
    convolution,
    convolution,
    pool,
];

pub fn graph(seed: u64) -> Graph {
    let (mut rng, mut builder) = (Rng::with_seed(seed), Builder::default());
    let (channels, width) = (rng.choice([1, 3, 4, 6, 40]).unwrap(), rng.usize(1..8));
    let name =
        builder.input("x", Dtype::F32, &["batch", &channels.to_string(), "", &width.to_string()]);
    let runs = [[1, channels, rng.usize(1..5), width], [2, channels, rng.usize(5..9), width]]
        .map(|shape| Array::new(&shape, |_| number(&mut rng)));
    let mut graph = Graph { builder, rng, values: vec![Value { name, runs }], outputs: Vec::new() };
    while graph.values.len() <= OPS_IN_A_GRAPH {
        // Most ops go on from the last, and some start a branch.
        let back =
            if graph.rng.usize(..5) == 0 { graph.rng.usize(..graph.values.len()) } else { 0 };
        let (x, before) =
            (graph.values[graph.values.len() - 1 - back].clone(), graph.builder.clone());
        let suits =
            |y: &Value| y.runs.iter().all(|run| (1..=MOST_ELEMENTS).contains(&run.numbers.len()));
        match graph.rng.choice(OPS).unwrap()(&mut graph, &x).filter(suits) {
            Some(y) => graph.values.push(y),
            None => graph.builder = before,
        }
    }
    for (name, place) in [("last", OPS_IN_A_GRAPH), ("other", graph.rng.usize(..=OPS_IN_A_GRAPH))] {
        graph.builder.output(name, &graph.values[place].name);
        graph.outputs.push(graph.values[place].clone());
    }
    graph
}

/// From -1 to 1, and exact in `f32`.
fn number(rng: &mut Rng) -> f64 {
    f64::from(rng.i32(-1000..=1000)) / 1024.0
}

fn signed(numbers: &[usize]) -> Vec<i64> {
    numbers.iter().map(|&number| number as i64).collect()
}

impl Graph {
    /// For each run a line for the input and for each output, with its shape, a `;` and its numbers.
    pub fn runs(&self) -> String {
        let line = |array: &Array| {
            format!("{:?};{:?}\n", array.shape, array.numbers).replace(['[', ']', ','], "")
        };
        (0..2)
            .flat_map(|run| {
                [&self.values[0]]
                    .into_iter()
                    .chain(&self.outputs)
                    .map(move |value| line(&value.runs[run]))
            })
            .collect()
    }

    /// The same as ONNX's test folders have it, for the program's `test`.
    pub fn write_data_sets(&self, folder: &Path) {
        let names = ["input_0.pb", "output_0.pb", "output_1.pb"];
        for (value, name) in [&self.values[0]].into_iter().chain(&self.outputs).zip(names) {
            for (run, array) in value.runs.iter().enumerate() {
                let (data_set, numbers) = (
                    folder.join(format!("test_data_set_{run}")),
                    array.numbers.iter().map(|&own| own as f32),
                );
                std::fs::create_dir_all(&data_set).unwrap();
                std::fs::write(data_set.join(name), floats(&array.shape, numbers).encode_to_vec())
                    .unwrap();
            }
        }
    }

    /// A random constant, as an initializer or as a node.
    fn weights(&mut self, shape: &[usize]) -> (String, Array) {
        let array = Array::new(shape, |_| number(&mut self.rng));
        let tensor = floats(shape, array.numbers.iter().map(|&number| number as f32));
        (
            if self.rng.bool() {
                self.builder.initializer(tensor)
            } else {
                self.builder.constant(tensor)
            },
            array,
        )
    }

    /// Adds a node whose first input is `x`. `evaluate` takes that in one run, and the number of the run.
    fn apply(
        &mut self,
        op: &str,
        x: &Value,
        others: &[&str],
        attributes: Vec<Attribute>,
        evaluate: impl Fn(&Array, usize) -> Array,
    ) -> Option<Value> {
        let name = self.builder.node(op, &[&[x.name.as_str()], others].concat(), attributes);
        Some(Value { name, runs: [0, 1].map(|run| evaluate(&x.runs[run], run)) })
    }

    fn axis(&mut self, x: &Value) -> usize {
        self.rng.usize(..x.rank())
    }

    /// A value whose shape is that of `x` in both runs.
    fn alike(&mut self, x: &Value) -> Value {
        let alike = self
            .values
            .iter()
            .filter(|own| (0..2).all(|run| own.runs[run].shape == x.runs[run].shape));
        self.rng.choice(Vec::from_iter(alike)).unwrap().clone()
    }

    fn binary(&mut self, x: &Value, other: &str, arrays: [&Array; 2]) -> Option<Value> {
        let all: [(_, Binary); 4] = [
            ("Add", |a, b| a + b),
            ("Sub", |a, b| a - b),
            ("Mul", |a, b| a * b),
            ("Max", f64::max),
        ];
        let (op, function) = self.rng.choice(all).unwrap();
        self.apply(op, x, &[other], vec![], |x, run| {
            Array::new(&x.shape, |at| function(x.at(at), arrays[run].at(at)))
        })
    }
}

fn unary(graph: &mut Graph, x: &Value) -> Option<Value> {
    let all: [(_, Unary); 4] = [
        ("Relu", |x| x.max(0.0)),
        ("Tanh", f64::tanh),
        ("Neg", |x| -x),
        ("Sigmoid", |x| 1.0 / (1.0 + (-x).exp())),
    ];
    let (op, function) = graph.rng.choice(all).unwrap();
    graph.apply(op, x, &[], vec![], |x, _| Array::new(&x.shape, |at| function(x.at(at))))
}

fn with_constant(graph: &mut Graph, x: &Value) -> Option<Value> {
    let shape: Vec<_> = (graph.rng.usize(..=x.rank())..x.rank())
        .map(|axis| x.len(axis).filter(|_| graph.rng.bool()).unwrap_or(1))
        .collect();
    let (name, constant) = graph.weights(&shape);
    graph.binary(x, &name, [&constant; 2])
}

fn with_earlier(graph: &mut Graph, x: &Value) -> Option<Value> {
    let other = graph.alike(x);
    graph.binary(x, &other.name, other.runs.each_ref())
}

fn transpose(graph: &mut Graph, x: &Value) -> Option<Value> {
    let mut order: Vec<_> = (0..x.rank()).collect();
    graph.rng.shuffle(&mut order);
    let source = |at: &[usize]| {
        Vec::from_iter(
            (0..at.len()).map(|axis| at[order.iter().position(|&own| own == axis).unwrap()]),
        )
    };
    graph.apply("Transpose", x, &[], vec![ints("perm", signed(&order))], |x, _| {
        Array::new(&Vec::from_iter(order.iter().map(|&axis| x.shape[axis])), |at| x.at(&source(at)))
    })
}

/// Puts `lens` in the place of so many axes. The other lengths come from `Shape`, as exporters write it.
fn reshape(graph: &mut Graph, x: &Value, axis: usize, count: usize, lens: &[i64]) -> Option<Value> {
    let before = graph.builder.node("Shape", &[&x.name], [int("end", axis as i64)]);
    let after = graph.builder.node("Shape", &[&x.name], [int("start", (axis + count) as i64)]);
    let middle = graph.builder.list(lens);
    let shape = graph.builder.node("Concat", &[&before, &middle, &after], [int("axis", 0)]);
    graph.apply("Reshape", x, &[&shape], vec![], |x, _| {
        let open = x.shape[axis..][..count].iter().product::<usize>()
            / lens.iter().product::<i64>().unsigned_abs() as usize;
        let middle = Vec::from_iter(lens.iter().map(|&len| usize::try_from(len).unwrap_or(open)));
        Array {
            shape: [&x.shape[..axis], &middle, &x.shape[axis + count..]].concat(),
            numbers: x.numbers.clone(),
        }
    })
}

fn join_axes(graph: &mut Graph, x: &Value) -> Option<Value> {
    let axis = Some(graph.axis(x)).filter(|axis| axis + 1 < x.rank())?;
    reshape(graph, x, axis, 2, &[-1])
}

fn split_axis(graph: &mut Graph, x: &Value) -> Option<Value> {
    let (axis, factor) = (graph.axis(x), graph.rng.usize(1..4));
    x.len(axis).filter(|len| len.is_multiple_of(factor) && x.rank() < 5)?;
    let lens = if graph.rng.bool() { [-1, factor as i64] } else { [factor as i64, -1] };
    reshape(graph, x, axis, 1, &lens)
}

fn slice(graph: &mut Graph, x: &Value) -> Option<Value> {
    let (axis, step, skipped) =
        (graph.axis(x), graph.rng.choice([1, 1, 2, -1, -2, 3_i64]).unwrap(), graph.rng.usize(..2));
    let [start, end] =
        if step > 0 { [skipped as i64, i64::MAX] } else { [-1 - skipped as i64, i64::MIN] };
    let lists = [start, end, axis as i64, step].map(|number| graph.builder.list(&[number]));
    graph.apply("Slice", x, &lists.each_ref().map(String::as_str), vec![], |x, _| {
        let mut kept: Vec<_> = (0..x.shape[axis]).collect();
        if step < 0 {
            kept.reverse();
        }
        let kept: Vec<_> =
            kept.into_iter().skip(skipped).step_by(step.unsigned_abs() as usize).collect();
        Array::new(&with(&x.shape, axis, kept.len()), |at| x.at(&with(at, axis, kept[at[axis]])))
    })
}

fn concat(graph: &mut Graph, x: &Value) -> Option<Value> {
    let (axis, other) = (graph.axis(x), graph.alike(x));
    graph.apply("Concat", x, &[&other.name], vec![int("axis", axis as i64)], |x, run| {
        let len = x.shape[axis];
        Array::new(&with(&x.shape, axis, 2 * len), |at| {
            [x, &other.runs[run]][at[axis] / len].at(&with(at, axis, at[axis] % len))
        })
    })
}

fn pad(graph: &mut Graph, x: &Value) -> Option<Value> {
    let (axis, before, after, repeats_edges) =
        (graph.axis(x), graph.rng.usize(..3), graph.rng.usize(..2), graph.rng.bool());
    let (pads, axes) =
        (graph.builder.list(&signed(&[before, after])), graph.builder.list(&[axis as i64]));
    graph.apply(
        "Pad",
        x,
        &[&pads, "", &axes],
        vec![text("mode", if repeats_edges { "edge" } else { "constant" })],
        |x, _| {
            Array::new(&with(&x.shape, axis, x.shape[axis] + before + after), |at| {
                let nearest = at[axis].saturating_sub(before).min(x.shape[axis] - 1);
                if repeats_edges || nearest + before == at[axis] {
                    x.at(&with(at, axis, nearest))
                } else {
                    0.0
                }
            })
        },
    )
}

fn reduced(graph: &mut Graph, x: &Value, keeps_axis: bool) -> Option<Value> {
    let (axis, is_mean) = (graph.axis(x), graph.rng.bool());
    let axes = graph.builder.list(&[axis as i64 - x.rank() as i64]);
    graph.apply(
        if is_mean { "ReduceMean" } else { "ReduceMax" },
        x,
        &[&axes],
        vec![int("keepdims", keeps_axis.into())],
        |x, _| {
            let mean = |at: &[usize]| x.line(at, axis).sum::<f64>() / x.shape[axis] as f64;
            let mut y = Array::new(&with(&x.shape, axis, 1), |at| {
                if is_mean { mean(at) } else { x.line(at, axis).fold(f64::MIN, f64::max) }
            });
            if !keeps_axis {
                y.shape.remove(axis);
            }
            y
        },
    )
}

fn reduce(graph: &mut Graph, x: &Value) -> Option<Value> {
    let keeps_axis = x.rank() == 1 || graph.rng.bool();
    reduced(graph, x, keeps_axis)
}

/// Combines `x` with a reduction of itself, as a norm does.
fn center(graph: &mut Graph, x: &Value) -> Option<Value> {
    let statistic = reduced(graph, x, true)?;
    graph.binary(x, &statistic.name, statistic.runs.each_ref())
}

fn softmax(graph: &mut Graph, x: &Value) -> Option<Value> {
    let axis = graph.axis(x);
    graph.apply("Softmax", x, &[], vec![int("axis", axis as i64)], |x, _| {
        Array::new(&x.shape, |at| {
            1.0 / x.line(at, axis).map(|other| (other - x.at(at)).exp()).sum::<f64>()
        })
    })
}

fn matmul(graph: &mut Graph, x: &Value) -> Option<Value> {
    let (last, columns) = (x.rank() - 1, graph.rng.choice([1, 2, 5, 18]).unwrap());
    let (name, matrix) = graph.weights(&[x.len(last)?, columns]);
    graph.apply("MatMul", x, &[&name], vec![], |x, _| {
        Array::new(&with(&x.shape, last, columns), |at| {
            x.line(at, last).enumerate().map(|(k, own)| own * matrix.at(&[k, at[last]])).sum()
        })
    })
}

fn windows(graph: &mut Graph) -> (Windows, Vec<Attribute>) {
    let taps = graph.rng.choice([1, 2, 3, 3, 5]).unwrap();
    let windows = Windows {
        taps,
        stride: graph.rng.choice([1, 1, 2]).unwrap(),
        pad: graph.rng.usize(..=taps / 2),
    };
    let lists =
        [("kernel_shape", taps, 2), ("strides", windows.stride, 2), ("pads", windows.pad, 4)];
    (windows, lists.map(|(name, number, count)| ints(name, vec![number as i64; count])).into())
}

fn convolution(graph: &mut Graph, x: &Value) -> Option<Value> {
    let channels = (x.rank() == 4).then(|| x.len(1))??;
    let groups =
        graph.rng.choice([1, 1, 2, channels]).filter(|groups| channels.is_multiple_of(*groups))?;
    let (inputs, outputs) = (
        channels / groups,
        if groups == 1 { graph.rng.choice([1, 4, 36]).unwrap() } else { graph.rng.usize(1..3) },
    );
    let (windows, mut attributes) = windows(graph);
    attributes.push(int("group", groups as i64));
    let ((name, filters), (bias_name, bias)) = (
        graph.weights(&[groups * outputs, inputs, windows.taps, windows.taps]),
        graph.weights(&[groups * outputs]),
    );
    graph.apply("Conv", x, &[&name, &bias_name], attributes, |x, _| {
        Array::new(&windows.shape(&x.shape, groups * outputs), |at| {
            let of_input = |input: usize| {
                let taps = windows.inside(x, at, at[1] / outputs * inputs + input).into_iter();
                taps.map(|(tap, own)| own * filters.at(&[at[1], input, tap[0], tap[1]]))
                    .sum::<f64>()
            };
            bias.at(&[at[1]]) + (0..inputs).map(of_input).sum::<f64>()
        })
    })
}

fn pool(graph: &mut Graph, x: &Value) -> Option<Value> {
    let ((windows, attributes), is_average) =
        ((x.rank() == 4).then(|| windows(graph))?, graph.rng.bool());
    graph.apply(if is_average { "AveragePool" } else { "MaxPool" }, x, &[], attributes, |x, _| {
        Array::new(&windows.shape(&x.shape, x.shape[1]), |at| {
            let inside = windows.inside(x, at, at[1]);
            let numbers = inside.iter().map(|tap| tap.1);
            if is_average {
                numbers.sum::<f64>() / inside.len() as f64
            } else {
                numbers.fold(f64::MIN, f64::max)
            }
        })
    })
}
