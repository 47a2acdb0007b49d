//! Small models whose results the tests work out for themselves.

use crate::builder::{Builder, floats, int, integers, ints, subgraph};
use kernelsmith_onnx::__private::{Dtype, proto::Attribute};

pub fn models() -> [(&'static str, Builder); 6] {
    [
        ("embedder", embedder()),
        ("quantized", quantized()),
        ("branching", branching()),
        ("recurrent", recurrent()),
        ("noisy", noisy()),
        ("tiled", tiled()),
    ]
}

/// `sum over tokens(mask * (table[ids] + places) . matrix)`, and the looked-up rows. It takes up to 4 tokens.
pub fn embedder() -> Builder {
    let mut model = Builder::default();
    let ids = model.input("input_ids", Dtype::I64, &["batch", "tokens"]);
    let mask = model.input("attention_mask", Dtype::F32, &["batch", "tokens", "1"]);
    let table = model.initializer(floats(&[5, 2], (0..10).map(|number| number as f32)));
    let places = model.initializer(floats(&[4, 2], [0.0, 0.0, 10.0, 10.0, 20.0, 20.0, 30.0, 30.0]));
    let matrix = model.initializer(floats(&[2, 3], [1.0, 0.0, 1.0, 0.0, 1.0, -1.0]));
    let (start, count) = (model.list(&[0]), model.node("Shape", &[&ids], [int("start", 1)]));
    let (rows, places) = (
        model.node("Gather", &[&table, &ids], []),
        model.node("Slice", &[&places, &start, &count], []),
    );
    let sums = model.node("Add", &[&rows, &places], []);
    let projected = model.node("MatMul", &[&sums, &matrix], []);
    let (masked, axes) = (model.node("Mul", &[&projected, &mask], []), model.list(&[1]));
    let pooled = model.node("ReduceSum", &[&masked, &axes], [int("keepdims", 0)]);
    model.output("/pooler/Output", &pooled);
    model.output("rows", &rows);
    model
}

/// One product by the codes `[[1, -2], [3, 4]]` with the scales `[0.5, 2]`, in each form that models have.
fn quantized() -> Builder {
    let mut model = Builder::default();
    let x = model.input("x", Dtype::F32, &["rows", "2"]);
    let (matrix, scales) = (
        model.initializer(integers(Dtype::I8, &[2, 2], [1, -2, 3, 4])),
        model.initializer(floats(&[2], [0.5, 2.0])),
    );

    let dynamic = model.dynamic_product(&x, &matrix, &scales);
    model.output("dynamic", &dynamic);

    let (scale, zero_point) = (model.scalar(4.0), model.constant(integers(Dtype::U8, &[], [100])));
    let codes = model.node("QuantizeLinear", &[&x, &scale, &zero_point], []);
    let left = model.node("DequantizeLinear", &[&codes, &scale, &zero_point], []);
    let right = model.node("DequantizeLinear", &[&matrix, &scales], []);
    let product = model.node("MatMul", &[&left, &right], []);
    let paired = model.node("QuantizeLinear", &[&product, &scale, &zero_point], []);
    model.output("paired", &paired);

    // Each row of 16 nibbles is a column of the matrix plus 8, and then padding.
    let rows = [0xb9, 0xc6].into_iter().flat_map(|pair| [pair].into_iter().chain([0x88; 7]));
    let nibbles = model.initializer(integers(Dtype::U8, &[2, 1, 8], rows));
    let attributes = [int("K", 2), int("N", 2), int("bits", 4), int("block_size", 16)];
    let blocked = model.node("com.microsoft.MatMulNBits", &[&x, &nibbles, &scales], attributes);
    model.output("blocked", &blocked);
    model
}

/// The elements of `x` that are not 0, negated, if `sparse`. Otherwise all of them, twice.
fn branching() -> Builder {
    let mut model = Builder::default();
    let (x, sparse) =
        (model.input("x", Dtype::I32, &["n"]), model.input("sparse", Dtype::Bool, &[]));
    let mut yes = Builder { prefix: "then/".into(), ..Builder::default() };
    let (places, first) = (yes.node("NonZero", &[&x], []), yes.list(&[0]));
    let places = yes.node("Squeeze", &[&places, &first], []);
    let kept = yes.node("Gather", &[&x, &places], []);
    let negated = yes.node("Neg", &[&kept], []);
    yes.output("kept", &negated);
    let mut no = Builder { prefix: "else/".into(), ..Builder::default() };
    let twice = no.node("Concat", &[&x, &x], [int("axis", 0)]);
    no.output("twice", &twice);
    let chosen =
        model.node("If", &[&sparse], [subgraph("then_branch", yes), subgraph("else_branch", no)]);
    let doubled = model.node("Add", &[&chosen, &chosen], []);
    model.output("y", &doubled);
    model
}

/// An LSTM of one unit, whose four gates have the weights 1, 2, 3 and 4 for the input, and 0.5 for the state.
fn recurrent() -> Builder {
    let mut model = Builder::default();
    let x = model.input("x", Dtype::F32, &["steps", "1", "1"]);
    let (w, r) = (
        model.initializer(floats(&[1, 4, 1], [1.0, 2.0, 3.0, 4.0])),
        model.initializer(floats(&[1, 4, 1], [0.5; 4])),
    );
    let [hidden, _, cell] = model.several("LSTM", &[&x, &w, &r], []);
    model.output("hidden", &hidden);
    model.output("cell", &cell);
    model
}

fn noisy() -> Builder {
    let mut model = Builder::default();
    let like = model.input("like", Dtype::F32, &["n"]);
    let [first, second] = [(); 2].map(|()| model.node("RandomNormalLike", &[&like], []));
    model.output("first", &first);
    model.output("second", &second);
    model
}

/// A 3 x 3 convolution that is wide enough for Winograd's, with a bias of 1. Each weight is the number of its tap.
fn tiled() -> Builder {
    let mut model = Builder::default();
    let x = model.input("x", Dtype::F32, &["1", "32", "height", "width"]);
    let filters = model
        .initializer(floats(&[32, 32, 3, 3], (0..32 * 32 * 9).map(|number| (number % 9) as f32)));
    let bias = model.initializer(floats(&[32], [1.0; 32]));
    let y = model.node("Conv", &[&x, &filters, &bias], [ints("pads", [1; 4])]);
    model.output("y", &y);
    model
}

/// The spec for the op of [`with_own_op`]: the sums of runs of `width`, and the greatest element, both times `gain`.
pub const OWN_OP: &str = "
fn amplified(v, gain) { v * gain }

fn runs(x: f32[.., t]; width: i32, gain: f32) -> (f32[.., j], f32[..]) where r = width, j = floor(len(t) / width) {
    (amplified(sum_over(r, x[t = j * width + r]), gain), amplified(max_over(t, x), gain))
}";

pub fn with_own_op() -> Builder {
    let mut model = Builder::default();
    let x = model.input("x", Dtype::F32, &["steps", "1"]);
    let x = model.node("Transpose", &[&x], []);
    let gain =
        Attribute { name: "gain".into(), kind: Attribute::FLOAT, f: -2.0, ..Attribute::default() };
    let [sums, peak] = model.several("com.example.Runs", &[&x], [int("width", 2), gain]);
    let sums = model.node("Relu", &[&sums], []);
    model.output("sums", &sums);
    model.output("peak", &peak);
    model
}
