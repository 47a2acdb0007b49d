//! `.ci/outside.sh` puts `embedder` of `tests/onnx-models` beside this file.

fn main() -> Result<(), kernelsmith_onnx::Error> {
    kernelsmith_onnx::Import::new("model.onnx").generate("embedder")
}
