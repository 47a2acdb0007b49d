//! Which nodes become one kernel.

use crate::builder::{Builder, int, integers, ints};
use crate::{classifier, compiled, weights};
use kernelsmith_onnx::__private::Dtype;

/// The names of the specs, each with its number of calls.
fn calls(model: &Builder) -> Vec<String> {
    let report = compiled(model).to_string();
    let describe = |spec: &str| {
        let name = spec.split("pub fn ").nth(1).unwrap().split('(').next().unwrap();
        format!("{} {name}", spec.split(' ').next().unwrap())
    };
    report.split("// ").skip(1).map(describe).collect()
}

#[test]
fn a_batch_norm_and_an_activation_join_their_convolution() {
    assert_eq!(
        calls(&classifier()),
        ["1 copy", "1 conv_relu", "1 max_pool_mean", "1 matmul_softmax"]
    );
    assert!(compiled(&classifier()).to_string().contains("relu(product + bias)"));
}

#[test]
fn a_transformer_layer_is_three_kernels_and_its_layers_share_them() {
    let mut model = Builder::default();
    let mut x = model.input("x", Dtype::F32, &["batch", "tokens", "16"]);
    for _ in 0..3 {
        let linear = |model: &mut Builder, x: &str| {
            let (matrix, bias) = (weights(model, &[16, 16]), weights(model, &[16]));
            let product = model.node("MatMul", &[x, &matrix], []);
            model.node("Add", &[&bias, &product], [])
        };
        let [queries, keys, values] = [[0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]].map(|order| {
            let (all, shape) = (linear(&mut model, &x), model.list(&[0, 0, 2, -1]));
            let heads = model.node("Reshape", &[&all, &shape], []);
            model.node("Transpose", &[&heads], [ints("perm", order)])
        });
        let scores = model.node("MatMul", &[&queries, &keys], []);
        let shares = model.node("Softmax", &[&scores], []);
        let mixed = model.node("MatMul", &[&shares, &values], []);
        let (mixed, shape) = (
            model.node("Transpose", &[&mixed], [ints("perm", [0, 2, 1, 3])]),
            model.list(&[0, 0, 16]),
        );
        let mixed = model.node("Reshape", &[&mixed, &shape], []);
        let (projected, scale) = (linear(&mut model, &mixed), weights(&mut model, &[16]));
        let sum = model.node("Add", &[&projected, &x], []);
        x = model.node("LayerNormalization", &[&sum, &scale], []);
    }
    model.output("y", &x);
    assert_eq!(calls(&model), ["3 matmul", "3 attention", "3 matmul_norm"]);
}

#[test]
fn the_parts_of_a_concatenation_are_written_in_place() {
    let mut model = Builder::default();
    let x = model.input("x", Dtype::F32, &["rows", "4"]);
    let parts = ["Relu", "Tanh"].map(|op| model.node(op, &[&x], []));
    let whole = model.node("Concat", &[&parts[0], &parts[1]], [int("axis", 1)]);
    model.output("y", &whole);
    assert_eq!(calls(&model), ["1 apply_relu", "1 apply_tanh"]);
}

#[test]
fn both_forms_of_int8_become_products_of_codes() {
    let mut model = Builder::default();
    let x = model.input("x", Dtype::F32, &["rows", "4"]);
    let (matrix, scales) =
        (model.initializer(integers(Dtype::I8, &[4, 4], -8..8)), weights(&mut model, &[4]));

    let dynamic = model.dynamic_product(&x, &matrix, &scales);
    model.output("dynamic", &dynamic);

    let scale = model.scalar(0.5);
    let codes = model.node("QuantizeLinear", &[&x, &scale], []);
    let (left, right) = (
        model.node("DequantizeLinear", &[&codes, &scale], []),
        model.node("DequantizeLinear", &[&matrix, &scales], []),
    );
    let paired = model.node("MatMul", &[&left, &right], []);
    model.output("paired", &paired);

    assert_eq!(calls(&model), ["1 calibrate", "2 quantize", "2 matmul"]);
    assert!(
        compiled(&model)
            .to_string()
            .contains("x: affine<u8>[m, k], weights: symmetric<i8, per_axis>[k, n]")
    );
}

#[test]
fn a_chain_that_passes_a_limit_of_one_kernel_is_cut() {
    let mut model = Builder::default();
    let mut sum = model.input("x", Dtype::F32, &["n"]);
    for number in 0..40 {
        let term = model.input(&format!("term {number}"), Dtype::F32, &["n"]);
        sum = model.node("Add", &[&sum, &term], []);
    }
    model.output("y", &sum);
    assert!((3..=6).contains(&compiled(&model).call_count()), "{}", compiled(&model));
}
