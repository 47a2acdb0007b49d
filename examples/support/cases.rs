//! Turns a case, in the format of `tests/cases/README.md`, into a dynamic call.
//!
//! It only translates: all arithmetic and all checks of the call are the library's.

use kernelsmith::{
    Attribute, Backend, Dtype, ErrorKind, Registry, Tensor, TensorMut, View, ViewMut, affine,
    affine_blocked, affine_per_axis, symmetric, symmetric_blocked, symmetric_per_axis,
};
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The answer to a case: its `name`, and one of `outputs`, `error` and `unsupported`.
///
/// Fails if the case is not in the format.
pub fn answer(registry: &Registry, backend: Backend, case: &Value) -> Result<Value> {
    let name = &case["name"];
    match run(registry, backend, case) {
        Ok(outputs) => Ok(json!({ "name": name, "outputs": outputs })),
        Err(error) => {
            let refusal = error.downcast::<kernelsmith::Error>()?;
            let is_missing = matches!(refusal.kind(), ErrorKind::Name | ErrorKind::Unsupported);
            let key = if is_missing { "unsupported" } else { "error" };
            Ok(json!({ "name": name, key: refusal.to_string() }))
        }
    }
}

fn run(registry: &Registry, backend: Backend, case: &Value) -> Result<Vec<Value>> {
    let op = case["op"].as_str().ok_or("`op` must be a string")?;
    let operands = |key| list(case, key, Some)?.into_iter().map(Operand::parse).collect();
    let (inputs, outputs): (Result<Vec<_>>, Result<Vec<_>>) =
        (operands("inputs"), operands("outputs"));
    let (inputs, mut outputs) = (inputs?, outputs?);

    // The format puts computed parameters in `quant`. To a kernel they are further outputs.
    let computes_parameters = op == "dynamic_quantize" && outputs.len() == 1;
    if computes_parameters {
        outputs[0].quant = None;
        outputs.extend([Dtype::F32, outputs[0].dtype].map(Operand::scalar));
    }

    let attrs = case["attrs"].as_object().ok_or("`attrs` must be an object")?;
    let lists: Vec<_> = attrs.keys().map(|key| list(&case["attrs"], key, integer).ok()).collect();
    let attributes = attrs.iter().zip(&lists).map(|((name, value), list)| {
        let attribute = (list.as_deref().map(Attribute::Ints))
            .or(value.as_bool().map(Attribute::Bool))
            .or(value.as_i64().map(Attribute::Int))
            .or(value.as_f64().map(Attribute::Float));
        Ok((name.as_str(), attribute.ok_or(format!("attribute `{name}` has no usable value"))?))
    });
    let attributes = attributes.collect::<Result<Vec<_>>>()?;

    let read = inputs.iter().map(Operand::tensor).collect::<Result<Vec<_>>>()?;
    let mut written = outputs.iter_mut().map(Operand::tensor_mut).collect::<Result<Vec<_>>>()?;
    let from: Vec<_> = read.iter().map(Tensor::storage).collect();
    let to: Vec<_> = written.iter().map(TensorMut::storage).collect();
    let configured = registry.find(op)?.configure(&from, &to, &attributes)?;
    configured.with_backend(backend)?.run(&read, &mut written)?;

    Ok(match &outputs[..] {
        [codes, scale, zero_point] if computes_parameters => {
            let scale = f32::from_ne_bytes(scale.bytes[..].try_into()?);
            let quant = json!({ "scale": [scale], "zero_point": zero_point.data() });
            vec![json!({ "data": codes.data(), "quant": quant })]
        }
        outputs => outputs.iter().map(|output| json!({ "data": output.data() })).collect(),
    })
}

fn list<'a, T>(object: &'a Value, key: &str, item: fn(&'a Value) -> Option<T>) -> Result<Vec<T>> {
    let items = object[key].as_array().and_then(|items| items.iter().map(item).collect());
    Ok(items.ok_or(format!("`{key}` is missing, or holds something that it cannot"))?)
}

fn integer<T: TryFrom<i64>>(value: &Value) -> Option<T> {
    value.as_i64()?.try_into().ok()
}

/// The bits of an element of `data`, in two's complement if it is negative.
pub fn bits(element: &Value) -> Option<u64> {
    element.as_u64().or(element.as_i64().map(i64::cast_unsigned))
}

struct Operand {
    dtype: Dtype,
    shape: Vec<usize>,
    quant: Option<Quant>,
    bytes: Vec<u8>,
}

struct Quant {
    scales: Vec<f32>,
    zero_points: Vec<i32>,
    axis: Option<isize>,
    block: Option<usize>,
    ties_away: bool,
}

/// A `Tensor` or a `TensorMut` of a view under an optional [`Quant`].
macro_rules! tensor {
    ($tensor:ident, $view:expr, $quant:expr) => {{
        let view = $view;
        let Some(Quant { scales, zero_points, axis, block, ties_away }) = $quant else {
            return Ok($tensor::new(view));
        };
        macro_rules! rounded {
            ($codes:expr) => {
                $tensor::new(if *ties_away { $codes.ties_away() } else { $codes })
            };
        }
        let is_symmetric =
            zero_points.len() == scales.len() && zero_points.iter().all(|&zero| zero == 0);
        Ok(match (*axis, *block, is_symmetric) {
            (None, _, true) => rounded!(symmetric(view, only(scales)?)),
            (None, _, false) => rounded!(affine(view, only(scales)?, only(zero_points)?)),
            (Some(axis), None, true) => rounded!(symmetric_per_axis(view, axis, scales)),
            (Some(axis), None, false) => rounded!(affine_per_axis(view, axis, scales, zero_points)),
            (Some(axis), Some(len), true) => rounded!(symmetric_blocked(view, axis, len, scales)),
            (Some(axis), Some(len), false) => {
                rounded!(affine_blocked(view, axis, len, scales, zero_points))
            }
        })
    }};
}

fn only<T: Copy>(parameters: &[T]) -> Result<T> {
    let [parameter] = parameters else {
        return Err("without `axis` there is one scale and one zero point".into());
    };
    Ok(*parameter)
}

impl Operand {
    fn scalar(dtype: Dtype) -> Self {
        Self { dtype, shape: Vec::new(), quant: None, bytes: vec![0; dtype.bytes_for(1)] }
    }

    fn parse(tensor: &Value) -> Result<Self> {
        let dtype: Dtype = tensor["dtype"].as_str().ok_or("`dtype` must be a string")?.parse()?;
        let shape = list(tensor, "shape", integer)?;
        let quant = tensor.get("quant").map(|quant| -> Result<_> {
            Ok(Quant {
                scales: list(quant, "scale", |scale| Some(scale.as_f64()? as f32))?,
                zero_points: list(quant, "zero_point", integer)?,
                axis: integer(&quant["axis"]),
                block: integer(&quant["block"]),
                ties_away: quant["rounding"] == "half_away",
            })
        });
        let bytes = if tensor.get("data").is_some() {
            pack(dtype, &list(tensor, "data", bits)?)
        } else {
            let elements =
                shape.iter().fold(1, |product, &len| usize::saturating_mul(product, len));
            let mut bytes = Vec::new();
            bytes.try_reserve_exact(dtype.bytes_for(elements))?;
            // Not zeros, which an element that was never written would often get right.
            bytes.resize(dtype.bytes_for(elements), 0xa5);
            bytes
        };
        Ok(Self { dtype, shape, quant: quant.transpose()?, bytes })
    }

    fn tensor(&self) -> Result<Tensor<'_>> {
        tensor!(Tensor, View::from_dtype(self.dtype, &self.bytes, &self.shape)?, &self.quant)
    }

    fn tensor_mut(&mut self) -> Result<TensorMut<'_>> {
        let view = ViewMut::from_dtype(self.dtype, &mut self.bytes, &self.shape)?;
        tensor!(TensorMut, view, &self.quant)
    }

    fn data(&self) -> Vec<Value> {
        let width = self.dtype.bits();
        let is_signed = matches!(self.dtype, Dtype::I32 | Dtype::I16 | Dtype::I8 | Dtype::I4);
        let element = |i: usize| {
            let bytes = &self.bytes[i * width / 8..][..width.div_ceil(8)];
            let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
            let top = word >> (i * width % 8) << (64 - width);
            if is_signed {
                json!(top.cast_signed() >> (64 - width))
            } else {
                json!(top >> (64 - width))
            }
        };
        (0..self.shape.iter().product()).map(element).collect()
    }
}

/// Elements as little-endian bytes.
fn pack(dtype: Dtype, elements: &[u64]) -> Vec<u8> {
    if dtype.bits() == 4 {
        let byte = |pair: &[u64]| pair.iter().rev().fold(0, |byte, &e| byte << 4 | e as u8 & 15);
        return elements.chunks(2).map(byte).collect();
    }
    elements.iter().flat_map(|e| e.to_le_bytes().into_iter().take(dtype.bits() / 8)).collect()
}
