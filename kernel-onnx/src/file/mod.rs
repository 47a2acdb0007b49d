//! Reads an ONNX file, which is not trusted. Nothing here knows what an op means.

mod order;
pub mod proto;
mod tensor;

pub(crate) use order::{in_order, subgraphs};
pub(crate) use tensor::ExternalData;
pub use tensor::Tensor;

use crate::error::Result;
use prost::Message;
use std::path::Path;

pub(crate) fn read_model(path: &Path) -> Result<proto::Model> {
    let bytes = std::fs::read(path).map_err(|error| error!("it cannot be read: {error}"))?;
    ensure!(!bytes.is_empty(), "the file is empty");
    ensure!(
        !bytes.starts_with(b"version https://git-lfs"),
        "it is a Git LFS pointer and not the model; fetch that with `git lfs pull`"
    );
    // Writers put the fields in order, and the first is the number `ir_version`, whose key is this byte.
    let starts_as_a_model = bytes[0] == 0x08;
    let model = match proto::Model::decode(prost::bytes::Bytes::from(bytes)) {
        Ok(model) => model,
        Err(error) if starts_as_a_model => bail!("the file is cut off or damaged ({error})"),
        Err(_) => bail!("it is not an ONNX model"),
    };
    ensure!(model.graph.is_some(), "it has no graph, so it is cut off or is not an ONNX model");
    ensure!(
        !model.opset_import.is_empty(),
        "it names no opset, so it is cut off or is older than opset 1"
    );
    Ok(model)
}
