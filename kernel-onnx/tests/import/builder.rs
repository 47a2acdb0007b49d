//! Writes small ONNX files. The build script of `tests/onnx-models` uses it too.

#![allow(dead_code, reason = "each of its users needs only a part")]

use kernelsmith_onnx::__private::proto::{self, Attribute};
use kernelsmith_onnx::__private::{Dtype, Tensor};
use prost::Message;
use std::path::{Path, PathBuf};

pub fn floats(shape: &[usize], numbers: impl IntoIterator<Item = f32>) -> proto::Tensor {
    Tensor {
        dtype: Dtype::F32,
        shape: shape.into(),
        bytes: numbers.into_iter().flat_map(f32::to_le_bytes).collect(),
    }
    .to_proto()
}

/// It keeps the low bytes of each number.
pub fn integers(
    dtype: Dtype,
    shape: &[usize],
    numbers: impl IntoIterator<Item = i64>,
) -> proto::Tensor {
    let bytes = numbers
        .into_iter()
        .flat_map(|number| number.to_le_bytes().into_iter().take(dtype.bytes_for(1)))
        .collect();
    Tensor { dtype, shape: shape.into(), bytes }.to_proto()
}

pub fn int(name: &str, i: i64) -> Attribute {
    Attribute { name: name.into(), kind: Attribute::INT, i, ..Attribute::default() }
}

pub fn ints(name: &str, all: impl IntoIterator<Item = i64>) -> Attribute {
    Attribute {
        name: name.into(),
        kind: Attribute::INTS,
        ints: all.into_iter().collect(),
        ..Attribute::default()
    }
}

pub fn text(name: &str, text: &str) -> Attribute {
    Attribute { name: name.into(), kind: Attribute::STRING, s: text.into(), ..Attribute::default() }
}

pub fn subgraph(name: &str, body: Builder) -> Attribute {
    Attribute {
        name: name.into(),
        kind: Attribute::GRAPH,
        g: Some(body.graph.into()),
        ..Attribute::default()
    }
}

#[derive(Clone, Default)]
pub struct Builder {
    pub graph: proto::Graph,
    pub functions: Vec<proto::Function>,
    /// What the names of its values start with.
    pub prefix: String,
}

impl Builder {
    /// Each length is a number or a name. An empty one has neither.
    pub fn input(&mut self, name: &str, dtype: Dtype, shape: &[&str]) -> String {
        let dimension = |length: &&str| match length.parse() {
            Ok(number) => proto::Dimension { dim_value: Some(number), dim_param: String::new() },
            Err(_) => proto::Dimension { dim_value: None, dim_param: length.to_string() },
        };
        let elem_type = integers(dtype, &[], []).data_type;
        let tensor_type = Some(proto::TensorType {
            elem_type,
            shape: Some(proto::Shape { dim: shape.iter().map(dimension).collect() }),
        });
        self.graph
            .input
            .push(proto::ValueInfo { name: name.into(), kind: Some(proto::Type { tensor_type }) });
        name.into()
    }

    pub fn initializer(&mut self, tensor: proto::Tensor) -> String {
        let name = format!("{}onnx::Weight_{}", self.prefix, self.graph.initializer.len());
        self.graph.initializer.push(proto::Tensor { name: name.clone(), ..tensor });
        name
    }

    /// A `Constant` node.
    pub fn constant(&mut self, tensor: proto::Tensor) -> String {
        let value = Attribute {
            name: "value".into(),
            kind: Attribute::TENSOR,
            t: Some(tensor.into()),
            ..Attribute::default()
        };
        self.node("Constant", &[], [value])
    }

    pub fn list(&mut self, numbers: &[i64]) -> String {
        self.constant(integers(Dtype::I64, &[numbers.len()], numbers.iter().copied()))
    }

    pub fn scalar(&mut self, number: f32) -> String {
        self.constant(floats(&[], [number]))
    }

    pub fn node(
        &mut self,
        op: &str,
        inputs: &[&str],
        attributes: impl IntoIterator<Item = Attribute>,
    ) -> String {
        let [output] = self.several(op, inputs, attributes);
        output
    }

    /// A node with `N` outputs. An op outside ONNX's own domain is written as `domain.Name`.
    pub fn several<const N: usize>(
        &mut self,
        op: &str,
        inputs: &[&str],
        attributes: impl IntoIterator<Item = Attribute>,
    ) -> [String; N] {
        let (domain, op) = op.rsplit_once('.').unwrap_or(("", op));
        let name = format!("/{}layer.{}/{op}", self.prefix, self.graph.node.len());
        let outputs = std::array::from_fn(|place| format!("{name}_output_{place}"));
        self.graph.node.push(proto::Node {
            input: inputs.iter().map(|&input| input.into()).collect(),
            output: outputs.to_vec(),
            name,
            op_type: op.into(),
            attribute: attributes.into_iter().collect(),
            domain: domain.into(),
            overload: String::new(),
        });
        outputs
    }

    /// Floats by a matrix of codes, as a dynamically quantized model writes it.
    pub fn dynamic_product(&mut self, x: &str, matrix: &str, scales: &str) -> String {
        let [codes, scale, zero_point] = self.several("DynamicQuantizeLinear", &[x], []);
        let sums = self.node("MatMulInteger", &[&codes, matrix, &zero_point], []);
        let sums = self.node("Cast", &[&sums], [int("to", 1)]);
        let factors = self.node("Mul", &[&scale, scales], []);
        self.node("Mul", &[&sums, &factors], [])
    }

    /// Makes a value an output of this name.
    pub fn output(&mut self, name: &str, value: &str) {
        self.node("Identity", &[value], []);
        self.graph.node.last_mut().unwrap().output = vec![name.into()];
        self.graph.output.push(proto::ValueInfo { name: name.into(), kind: None });
    }

    pub fn model(&self) -> proto::Model {
        let opset_import = vec![proto::Opset { domain: String::new(), version: 21 }];
        proto::Model {
            ir_version: 10,
            graph: Some(self.graph.clone()),
            opset_import,
            functions: self.functions.clone(),
        }
    }

    /// Writes `model.onnx` to a folder.
    pub fn write(&self, folder: &Path) -> PathBuf {
        std::fs::create_dir_all(folder).unwrap();
        std::fs::write(folder.join("model.onnx"), self.model().encode_to_vec()).unwrap();
        folder.join("model.onnx")
    }
}
