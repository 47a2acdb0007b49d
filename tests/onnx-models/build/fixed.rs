//! Small models whose results the tests work out for themselves.

use crate::builder::{Builder, floats, int, integers, ints, subgraph};
use kernelsmith_onnx::__private::Dtype;
use kernelsmith_onnx::__private::proto::{self, Attribute};

pub fn models() -> [(&'static str, Builder); 9] {
    [
        ("embedder", embedder()),
        ("quantized", quantized()),
        ("branching", branching()),
        ("recurrent", recurrent()),
        ("noisy", noisy()),
        ("tiled", tiled()),
        ("shuffled", shuffled()),
        ("reshaping", reshaping()),
        ("nested", nested()),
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

/// A 1 x 1 convolution in 3 groups of 2 inputs and 4 outputs, whose channels are then shuffled. Each weight is its
/// own number.
fn shuffled() -> Builder {
    let mut model = Builder::default();
    let x = model.input("x", Dtype::F32, &["1", "6", "5", "7"]);
    let filters = model.initializer(floats(&[12, 2, 1, 1], (0..24).map(|number| number as f32)));
    let product = model.node("Conv", &[&x, &filters], [int("group", 3)]);
    let (split, joined) = (model.list(&[1, 3, 4, 5, 7]), model.list(&[1, 12, 5, 7]));
    let grouped = model.node("Reshape", &[&product, &split], []);
    let swapped = model.node("Transpose", &[&grouped], [ints("perm", [0, 2, 1, 3, 4])]);
    let y = model.node("Reshape", &[&swapped, &joined], []);
    model.output("y", &y);
    model
}

/// `x` under shapes that data gives, and a concatenation whose part is read once data has decided a length.
fn reshaping() -> Builder {
    let mut model = Builder::default();
    let (x, shape) =
        (model.input("x", Dtype::I32, &["n", "4"]), model.input("shape", Dtype::I64, &["3"]));
    let negated = model.node("Neg", &[&x], []);
    let reshaped = model.node("Reshape", &[&negated, &shape], []);
    // Neither of these changes it, but each makes the formulas of its lengths longer.
    let again = model.node("Reshape", &[&reshaped, &shape], []);
    let own_shape = model.node("Shape", &[&again], []);
    let reshaped = model.node("Reshape", &[&reshaped, &own_shape], []);
    model.output("reshaped", &reshaped);

    let (second, open) = (model.list(&[1]), model.list(&[-1]));
    let rows = model.node("Gather", &[&shape, &second], []);
    let joined_shape = model.node("Concat", &[&rows, &open], [int("axis", 0)]);
    let matrix = model.node("Reshape", &[&x, &joined_shape], []);
    model.output("matrix", &matrix);

    let joined = model.node("Concat", &[&negated, &x], [int("axis", 0)]);
    model.output("joined", &joined);
    model
}

/// Long chains of views, a function with an old opset, and blocks of codes that are computed from a transpose.
fn nested() -> Builder {
    let mut model = Builder::default();
    let x = model.input("x", Dtype::F32, &["1", "2", "n"]);
    let (start, end, last_axis) = (model.list(&[1]), model.list(&[1000]), model.list(&[2]));
    let long =
        (0..70).fold(x.clone(), |joined, _| model.node("Concat", &[&joined, &x], [int("axis", 2)]));
    model.output("long", &long);
    let fixed = model.input("fixed", Dtype::F32, &["1", "1", "80"]);
    let short =
        (0..78).fold(fixed, |rest, _| model.node("Slice", &[&rest, &start, &end, &last_axis], []));
    model.output("short", &short);

    // Before opset 13, `Softmax` takes all the axes from the second on as one.
    let mut body = Builder::default();
    let output = vec![body.node("Softmax", &["logits"], [])];
    model.functions.push(proto::Function {
        name: "Old".into(),
        domain: "local".into(),
        input: vec!["logits".into()],
        output,
        node: body.graph.node,
        opset_import: vec![proto::Opset { domain: String::new(), version: 11 }],
        ..Default::default()
    });
    let shares = model.node("local.Old", &[&x], []);
    model.output("shares", &shares);

    // The weight at `[k, column]` is `(1 + column % 3) * (1 + k / 64)`, which is also its block's scale.
    let weight = |k: usize, column: usize| ((1 + column % 3) * (1 + k / 64)) as f32;
    let stored =
        model.initializer(floats(&[256, 128], (0..256 * 128).map(|at| weight(at % 128, at / 128))));
    let scales =
        model.initializer(floats(&[2, 256], (0..512).map(|at| weight(at / 256 * 64, at % 256))));
    let blocks = || [int("axis", 0), int("block_size", 64)];
    let transposed = model.node("Transpose", &[&stored], []);
    let codes = model.node("QuantizeLinear", &[&transposed, &scales], blocks());
    let weights = model.node("DequantizeLinear", &[&codes, &scales], blocks());
    let row = model.input("row", Dtype::F32, &["1", "128"]);
    let product = model.node("MatMul", &[&row, &weights], []);
    model.output("product", &product);
    model
}

/// The spec for the op of [`with_own_op`]: the sums of runs of `width`, and the greatest element, both times `gain`.
pub const OWN_OP: &str = "
fn amplified(v, gain) { v * gain }

fn kernel(x: f32[.., t]; width: i32, gain: f32) -> (f32[.., j], f32[..]) where r = width, j = floor(len(t) / width) {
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
