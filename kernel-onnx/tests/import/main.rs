//! What an import says and writes. `tests/onnx-models` builds generated source and runs it.

mod builder;
mod fusion;
mod refusals;
mod source;

use builder::{Builder, floats, int, ints};
use kernelsmith_onnx::__private::Dtype;
use kernelsmith_onnx::{Compiled, Import};
use std::path::{Path, PathBuf};

/// An empty folder for the test that is running.
fn folder() -> PathBuf {
    let test = std::thread::current().name().unwrap().replace("::", "-");
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("import").join(test);
    _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

fn compiled(model: &Builder) -> Compiled {
    Import::new(model.write(&folder())).compile().unwrap()
}

fn weights(model: &mut Builder, shape: &[usize]) -> String {
    let start = model.graph.initializer.len();
    model.initializer(floats(
        shape,
        (start..).take(shape.iter().product()).map(|number| (number % 7) as f32 / 8.0 + 0.1),
    ))
}

/// A convolution with its batch norm, a pool and a classifier.
fn classifier() -> Builder {
    let mut model = Builder::default();
    let x = model.input("image", Dtype::F32, &["batch", "3", "-1", ""]);
    let filters = weights(&mut model, &[8, 3, 3, 3]);
    let x =
        model.node("Conv", &[&x, &filters, ""], [ints("pads", [1; 4]), ints("strides", [2; 2])]);
    let [scale, bias, mean, variance] = [(); 4].map(|()| weights(&mut model, &[8]));
    let x = model.node("BatchNormalization", &[&x, &scale, &bias, &mean, &variance], []);
    let x = model.node("Relu", &[&x], []);
    let x = model.node("MaxPool", &[&x], [ints("kernel_shape", [2; 2])]);
    let x = model.node("GlobalAveragePool", &[&x], []);
    let x = model.node("Flatten", &[&x], []);
    let (matrix, bias) = (weights(&mut model, &[5, 8]), weights(&mut model, &[5]));
    let x = model.node("Gemm", &[&x, &matrix, &bias], [int("transB", 1)]);
    let x = model.node("Softmax", &[&x], []);
    model.output("save_infer_model/scale_0.tmp_1", &x);
    model
}
