//! The files that an import writes, and the program's commands that build nothing.

use crate::builder::{Builder, floats};
use crate::{classifier, folder};
use kernelsmith_onnx::__private::{Dtype, op_table};
use kernelsmith_onnx::Import;
use std::path::Path;
use std::process::Command;

fn generated(model: &Builder, folder: &Path) -> (String, Vec<u8>) {
    Import::new(model.write(folder)).compile().unwrap().write(folder, "out").unwrap();
    (
        std::fs::read_to_string(folder.join("out.rs")).unwrap(),
        std::fs::read(folder.join("out.safetensors")).unwrap(),
    )
}

#[test]
fn the_same_model_gives_the_same_bytes_however_it_is_listed() {
    let (folder, mut untidy) = (folder(), classifier());
    untidy.graph.node.reverse();
    for name in Vec::from_iter(untidy.graph.initializer.iter().map(|tensor| tensor.name.clone())) {
        untidy.input(&name, Dtype::F32, &[]);
    }
    let tidy = generated(&classifier(), &folder.join("first"));
    assert!(tidy == generated(&classifier(), &folder.join("second")));
    assert!(tidy == generated(&untidy, &folder.join("third")));
    assert!(!tidy.0.contains("unsafe"));
}

#[test]
fn the_weights_are_a_safetensors_file() {
    let (_, file) = generated(&classifier(), &folder());
    let tensors = safetensors::SafeTensors::deserialize(&file).unwrap();
    let bias = tensors.tensor("onnx::Weight_6").unwrap();
    assert_eq!(
        (bias.shape(), bias.data()),
        (&[5][..], &classifier().graph.initializer[6].raw_data[..])
    );
}

#[test]
fn only_what_an_import_wrote_is_replaced() {
    let folder = folder();
    assert!(generated(&classifier(), &folder) == generated(&classifier(), &folder));
    let compiled = Import::new(folder.join("model.onnx")).compile().unwrap();
    for (name, file) in [("model", "model.safetensors"), ("main", "main.rs")] {
        std::fs::write(folder.join(file), "the user's own").unwrap();
        let message = compiled.write(&folder, name).unwrap_err().to_string();
        assert!(message.contains(&format!("{file} exists, and no import wrote it")), "{message}");
        assert_eq!(std::fs::read(folder.join(file)).unwrap(), b"the user's own");
    }
}

#[test]
fn a_models_names_stay_text() {
    const HOSTILE: &str =
        "\"); } fn planted() {} /* \n */ fn planted() {} \\ `RUN` \r\u{202e}    CONSTRUCTOR";
    let mut model = Builder { prefix: HOSTILE.into(), ..Builder::default() };
    let x = model.input(HOSTILE, Dtype::F32, &[HOSTILE, "2"]);
    let other = model.input("self", Dtype::F32, &["type", "2"]);
    let bias = model.initializer(floats(&[2], [1.0, 2.0]));
    let sum = model.node("Sum", &[&x, &other, &bias], []);
    model.output(&format!("{HOSTILE} 1"), &sum);
    model.output(&format!("{HOSTILE} 2"), &x);

    let (source, file) = generated(&model, &folder());
    let names = syn::parse_file(&source).unwrap().items.into_iter().filter_map(|item| match item {
        syn::Item::Fn(function) => Some(function.sig.ident.to_string()),
        _ => None,
    });
    assert_eq!(Vec::from_iter(names), ["plan", "plan_checks", "plan_part_1", "plan_results"]);
    assert!(!source.contains(['\r', '\u{202e}']) && source.matches("pub fn new()").count() == 1);
    assert_eq!(safetensors::SafeTensors::deserialize(&file).unwrap().names(), [&bias]);
}

#[test]
fn the_program_inspects_and_generates() {
    let folder = folder();
    classifier().write(&folder);
    let run = |arguments: &[&str]| {
        let output = Command::new(env!("CARGO_BIN_EXE_kernelsmith-onnx"))
            .current_dir(&folder)
            .args(arguments)
            .output()
            .unwrap();
        (
            output.status.success(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    };
    let (succeeds, printed) = run(&["inspect", "model.onnx", "--length", "batch=4"]);
    assert!(succeeds && printed.contains("save_infer_model/scale_0.tmp_1: f32[4, 5]"), "{printed}");

    assert_eq!(
        run(&["generate", "model.onnx", "out", "--name", "net", "--separate-weights"]),
        (true, String::new())
    );
    assert!(
        std::fs::read_to_string(folder.join("out/net.rs")).unwrap().contains("pub fn from_bytes(")
    );

    for (arguments, cause) in [
        (&["inspect", "absent.onnx"][..], "absent.onnx: it cannot be read"),
        (&["inspect", "model.onnx", "--json"], "invalid option '--json'"),
        (&["generate", "model.onnx", "out", "--name", "../net"], "must be of ASCII letters"),
        (&["bench", "model.onnx", "--threads", "0"], "cannot parse"),
        (&["test", "out", "--save", "."], "would write over the expected outputs"),
        (&["test", "a/net", "b/net", "--save", "out"], "the outputs of two models"),
        (&["compile"], "there is no command \"compile\""),
    ] {
        let (succeeds, printed) = run(arguments);
        assert!(!succeeds && printed.contains(cause), "{printed}");
    }
}

#[test]
fn the_manual_lists_the_supported_ops() {
    const START: &str = "<!-- The importer's table. `UPDATE_DOCS=1 cargo test -p kernelsmith-onnx` refreshes it. -->\n";
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/onnx_ops.md");
    let page = std::fs::read_to_string(&path).unwrap();
    let fresh = format!("{}{START}\n{}", page.split_once(START).unwrap().0, op_table());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &fresh).unwrap();
    }
    assert_eq!(std::fs::read_to_string(&path).unwrap(), fresh);
}
