//! Files that cannot be compiled get their cause, and none gets a panic.

use crate::builder::{Builder, floats, int, ints, subgraph, text};
use crate::{classifier, folder};
use kernelsmith_onnx::__private::{Dtype, proto};
use kernelsmith_onnx::Import;
use prost::Message;
use std::path::Path;

fn refusal_of(path: &Path) -> String {
    let message = Import::new(path).compile().unwrap_err().to_string();
    message.strip_prefix(&format!("{}: ", path.display())).unwrap().into()
}

fn refusal(model: &Builder) -> String {
    refusal_of(&model.write(&folder()))
}

#[test]
fn one_message_lists_all_that_is_unsupported() {
    let mut model = Builder::default();
    let x = model.input("x", Dtype::F32, &["1", "1", "4", "4"]);
    let x = model.node("Det", &[&x], []);
    let x = model.node("Det", &[&x], []);
    let x = model.node("Relu", &[&x], [int("leak", 1)]);
    let x = model.node("Resize", &[&x], [text("mode", "lanczos")]);
    let mut body = Builder { prefix: "then/".into(), ..Builder::default() };
    let inner = body.node("ai.onnx.ml.Scaler", &[&x], []);
    body.output("inner", &inner);
    let x = model.node("If", &[&x], [subgraph("then_branch", body)]);
    model.output("y", &x);
    assert_eq!(
        refusal(&model),
        "it cannot be compiled:
  Relu: the attribute `leak` is not supported (at `/layer.2/Relu`)
  Resize: `mode` = `lanczos` is not supported (at `/layer.3/Resize`)
  the op Det is not supported (2 times, first at `/layer.0/Det`)
  the op ai.onnx.ml.Scaler is not supported (at `/then/layer.0/Scaler`)"
    );
}

#[test]
fn a_dtype_that_we_lack_is_named() {
    let mut model = Builder::default();
    let x = model.input("x", Dtype::F32, &["2"]);
    let x = model.node("Cast", &[&x], [int("to", 8)]);
    model.output("y", &x);
    assert!(refusal(&model).contains("Cast: the dtype STRING is not supported"));
}

#[test]
fn a_file_that_is_no_whole_model_gets_its_cause() {
    let (whole, path) = (classifier().model().encode_to_vec(), folder().join("model.onnx"));
    assert!(refusal_of(&path).starts_with("it cannot be read"));
    for (bytes, cause) in [
        (&[][..], "the file is empty"),
        (&whole[..whole.len() / 2], "cut off"),
        (&whole[..whole.len() - 4], "cut off"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 90\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><html></html>", "not an ONNX model"),
    ] {
        std::fs::write(&path, bytes).unwrap();
        assert!(refusal_of(&path).contains(cause), "{}", refusal_of(&path));
    }
}

#[test]
fn a_graph_that_is_no_graph_gets_its_cause() {
    let mut cyclic = Builder::default();
    let first = cyclic.node("Relu", &["y"], []);
    cyclic.output("y", &first);
    assert!(refusal(&cyclic).starts_with("the graph has a cycle"));

    let mut dangling = Builder::default();
    dangling.output("y", "nothing");
    assert_eq!(refusal(&dangling), "no node, input or initializer gives `nothing`");

    let mut endless = Builder::default();
    let x = endless.input("x", Dtype::F32, &["2"]);
    let y = endless.node("own.Again", &[&x], []);
    let (name, domain, node) = ("Again".into(), "own".into(), endless.graph.node.clone());
    endless.functions.push(proto::Function {
        name,
        domain,
        node,
        input: vec![x],
        output: vec![y.clone()],
        ..Default::default()
    });
    endless.output("y", &y);
    assert!(refusal(&endless).contains("`Again` calls itself"));
}

fn with_external_data(location: &str) -> Builder {
    let mut model = Builder::default();
    let entries = [("location", location), ("offset", "4")]
        .map(|(key, value)| proto::Entry { key: key.into(), value: value.into() });
    let table = model.initializer(proto::Tensor {
        external_data: entries.into(),
        data_location: 1,
        ..floats(&[2], [])
    });
    let x = model.input("x", Dtype::F32, &["2"]);
    let sum = model.node("Add", &[&x, &table], []);
    model.output("y", &sum);
    model
}

#[test]
fn external_data_is_read_only_from_the_models_folder() {
    let outer = folder();
    let (inner, secret) = (outer.join("model"), outer.join("secret"));
    let numbers = [0.0_f32, 1.5, 2.5].map(f32::to_le_bytes).concat();
    std::fs::write(&secret, &numbers).unwrap();
    let path = with_external_data("./data").write(&inner);
    assert!(refusal_of(&path).contains("its external data `./data`: it cannot be read"));
    std::fs::write(inner.join("data"), &numbers[..8]).unwrap();
    assert!(refusal_of(&path).contains("is cut off"));
    std::fs::write(inner.join("data"), &numbers).unwrap();
    Import::new(&path).compile().unwrap().write(&outer, "out").unwrap();
    assert!(std::fs::read(outer.join("out.safetensors")).unwrap().ends_with(&numbers[4..]));

    for location in ["../secret", secret.to_str().unwrap()] {
        assert!(
            refusal_of(&with_external_data(location).write(&inner))
                .contains("outside the model's folder")
        );
    }
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&secret, inner.join("link")).unwrap();
        assert!(
            refusal_of(&with_external_data("link").write(&inner))
                .contains("a link that leaves the model's folder")
        );
    }
}

/// Folding each constant here would take more memory than any machine has.
#[test]
fn folding_stays_within_its_limits() {
    let mut model = Builder::default();
    let shape = model.list(&[1 << 20, 1 << 20]);
    let huge = model.node("ConstantOfShape", &[&shape], []);
    let sum = model.node("ReduceSum", &[&huge], []);
    model.output("sum", &sum);
    assert!(Import::new(model.write(&folder())).compile().is_ok());

    let x = model.input("x", Dtype::F32, &["n"]);
    let mut length = model.node("Shape", &[&x], []);
    for _ in 0..100 {
        let (square, three) = (model.node("Mul", &[&length, &length], []), model.list(&[3]));
        length = model.node("Add", &[&square, &three], []);
    }
    model.output("length", &length);
    assert!(refusal(&model).contains("the formula of a length is too long"));
}

#[test]
fn lengths_that_cannot_fit_are_refused_at_import() {
    let mut model = Builder::default();
    let (a, b) =
        (model.input("a", Dtype::F32, &["n", "3"]), model.input("b", Dtype::F32, &["4", "2"]));
    let product = model.node("MatMul", &[&a, &b], []);
    model.output("y", &product);
    assert!(
        refusal(&model).contains("MatMul: lengths of 4 and 3 must be equal (at `/layer.0/MatMul`)")
    );

    let path = classifier().write(&folder());
    assert!(
        Import::new(&path)
            .fix_length("rows", 2)
            .compile()
            .unwrap_err()
            .to_string()
            .ends_with("no input has a length named `rows`")
    );
    let fixed = Import::new(&path)
        .fix_length("batch", 2)
        .input_shape("image", &["batch", "3", "side", "side"])
        .compile()
        .unwrap();
    assert!(fixed.to_string().contains("image: f32[2, 3, side, side]"));
    let unnamed = Import::new(&path).fix_length("image_2", 9).compile().unwrap();
    assert!(unnamed.to_string().contains("image: f32[batch, 3, 9, image_3]"));
    let misspelled = Import::new(&path).custom_op("Rellu", "fn own(x: f32) -> f32 { x }").compile();
    assert!(misspelled.unwrap_err().to_string().ends_with("no node has the op `Rellu`"));
}

/// Each op meets inputs of any rank and dtype, and attributes of any value. `ONNX_FUZZ_ROUNDS` makes it longer.
#[test]
fn no_node_makes_the_import_panic() {
    const NUMBERS: [i64; 12] = [0, 1, 1, 2, 2, 3, 4, -1, -2, 1 << 31, i64::MAX, i64::MIN];
    let rounds = std::env::var("ONNX_FUZZ_ROUNDS").map_or(12, |rounds| rounds.parse().unwrap());
    let (folder, mut accepted) = (folder(), 0);
    for (seed, (op, attributes)) in
        std::iter::repeat_n(kernelsmith_onnx::__private::ops(), rounds).flatten().enumerate()
    {
        let (mut rng, mut model) = (fastrand::Rng::with_seed(seed as u64), Builder::default());
        let usual_rank = rng.usize(..5);
        let mut inputs = Vec::new();
        for number in 0..[1, 1, 2, 2, 3, 3, 4, 5, 9][rng.usize(..9)] {
            let rank = if rng.bool() { usual_rank } else { rng.usize(..4) };
            let dtype = rng
                .choice([Dtype::F32, Dtype::F32, Dtype::F32, Dtype::I64, Dtype::U8, Dtype::Bool])
                .unwrap();
            inputs.push(match rng.usize(..if number == 0 { 3 } else { 6 }) {
                0 | 1 => model.input(
                    &format!("x{number}"),
                    dtype,
                    &Vec::from_iter(
                        (0..rank).map(|_| rng.choice(["0", "1", "2", "2", "4", "n", ""]).unwrap()),
                    ),
                ),
                2 => model.constant(floats(
                    &vec![2; rank],
                    std::iter::repeat_n(rng.f32() * 3.0, 1 << rank),
                )),
                3 | 4 => {
                    model.list(&Vec::from_iter((0..rank).map(|_| rng.choice(NUMBERS).unwrap())))
                }
                _ => String::new(),
            });
        }
        let mut given = Vec::new();
        for name in attributes {
            let is_list = name.ends_with('s') && !name.ends_with("_dims") && !name.contains("axis")
                || name.ends_with("shape")
                || name == "perm";
            let list = ints(name, (0..rng.usize(..5)).map(|_| rng.choice(NUMBERS).unwrap()));
            given.extend(
                (rng.usize(..3) == 0)
                    .then(|| if is_list { list } else { int(name, rng.choice(NUMBERS).unwrap()) }),
            );
        }
        let y = model.node(op, &Vec::from_iter(inputs.iter().map(String::as_str)), given);
        model.output("y", &y);
        let import = Import::new(model.write(&folder));
        let outcome = std::panic::catch_unwind(|| {
            import.compile().and_then(|compiled| compiled.write(&folder, "out"))
        });
        accepted +=
            usize::from(outcome.unwrap_or_else(|_| panic!("{op} with the seed {seed}")).is_ok());
    }
    assert!(accepted > 10 * rounds, "only {accepted} nodes were valid");
}
