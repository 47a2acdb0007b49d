//! Compiles the model, which `download.sh` fetches.

fn main() -> Result<(), kernelsmith_onnx::Error> {
    kernelsmith_onnx::Import::new("model/model.onnx").generate("minilm")
}
