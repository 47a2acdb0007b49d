//! A tensor of a case, with memory of its own that starts on a cache line.

#[path = "../../benches/support/mod.rs"]
mod support;

use super::{Result, integer, list};
use kernelsmith::{
    Blocks, BlocksMut, Dtype, Format, Tensor, TensorMut, View, ViewMut, affine, affine_blocked,
    affine_per_axis, formats, kernel, symmetric, symmetric_blocked, symmetric_per_axis,
};
use serde_json::{Value, json};
use support::{Data, Random};

kernel! { fn cast(x: f32) -> f64 | f32 | f16 | bf16 { x } }

/// The bits of an element of `data`, in two's complement if it is negative.
pub fn bits(element: &Value) -> Option<u64> {
    element.as_u64().or(element.as_i64().map(i64::cast_unsigned))
}

pub(super) struct Operand {
    pub(super) dtype: Dtype,
    /// With one, the dtype is that of its bytes.
    format: Option<Format>,
    pub(super) quant: Option<Quant>,
    pub(super) is_constant: bool,
    /// The shape that an input is repeated to fill.
    pub(super) broadcast: Option<Vec<usize>>,
    /// The lengths in the order of memory.
    stored: Vec<usize>,
    /// The place in that order of each axis.
    order: Vec<isize>,
    bytes: Data<u8>,
}

pub(super) struct Quant {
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
    pub(super) fn scalar(dtype: Dtype) -> Self {
        let bytes = Data::zeros(&[dtype.bytes_for(1)]);
        Self {
            dtype,
            format: None,
            quant: None,
            is_constant: false,
            broadcast: None,
            stored: vec![],
            order: vec![],
            bytes,
        }
    }

    pub(super) fn parse(tensor: &Value) -> Result<Self> {
        let name = tensor["dtype"].as_str().ok_or("`dtype` must be a string")?;
        let format = formats::find(name);
        let dtype = format.map_or_else(|| name.parse(), |_| Ok(Dtype::U8))?;
        let mut stored: Vec<usize> = list(tensor, "shape", integer)?;
        let mut order: Vec<_> = (0..).take(stored.len()).collect();
        if tensor["channels_last"] == true && stored.len() > 1 {
            stored[1..].rotate_left(1);
            order[1..].rotate_right(1);
        }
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
                stored.iter().fold(1, |product, &len| usize::saturating_mul(product, len));
            let (mut bytes, len) = (
                Vec::new(),
                format.map_or(dtype.bytes_for(elements), |format| format.bytes_for(elements)),
            );
            bytes.try_reserve_exact(len)?;
            // Not zeros, which an element that was never written would often get right.
            bytes.resize(len, 0xa5);
            bytes
        };
        let mut aligned = Data::zeros(&[bytes.len()]);
        aligned.slice_mut().copy_from_slice(&bytes);
        let is_constant = tensor["constant"] == true;
        Ok(Self {
            dtype,
            format,
            quant: quant.transpose()?,
            is_constant,
            broadcast: None,
            stored,
            order,
            bytes: aligned,
        })
    }

    /// Fills it with normal floats, or uniform codes.
    pub(super) fn make_up(&mut self) -> Result<()> {
        let (mut random, len) = (Random::default(), self.bytes().len());
        if !matches!(self.dtype, Dtype::F64 | Dtype::F32 | Dtype::F16 | Dtype::Bf16) {
            self.bytes = random.bytes(&[len], u8::from);
            return Ok(());
        }
        let (normal, cast) = (
            random.normal(&self.stored),
            CAST.configure(&[Dtype::F32.into()], &[self.dtype.into()], &[])?,
        );
        let floats = ViewMut::from_dtype(self.dtype, self.bytes.slice_mut(), &self.stored)?;
        Ok(cast.run(&[Tensor::new(normal.view())], &mut [TensorMut::new(floats)])?)
    }

    /// Fills it with positions along an axis of this length.
    pub(super) fn make_up_positions(&mut self, len: usize) {
        let width = self.dtype.bytes_for(1);
        for element in self.bytes.slice_mut().chunks_mut(width) {
            let any = element.iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            element.copy_from_slice(&(any % len.max(1) as u64).to_le_bytes()[..width]);
        }
    }

    pub(super) fn shape(&self) -> Vec<usize> {
        self.order.iter().map(|&place| self.stored[place as usize]).collect()
    }

    pub(super) fn bytes(&self) -> &[u8] {
        self.bytes.slice()
    }

    pub(super) fn tensor(&self) -> Result<Tensor<'_>> {
        if let Some(format) = self.format {
            return Ok(Tensor::new(Blocks::from_format(format, self.bytes(), &self.stored)?));
        }
        let view = View::from_dtype(self.dtype, self.bytes(), &self.stored)?;
        let view = view.permute(&self.order)?;
        tensor!(
            Tensor,
            self.broadcast.as_ref().map_or(Ok(view), |shape| view.broadcast(shape))?,
            &self.quant
        )
    }

    pub(super) fn tensor_mut(&mut self) -> Result<TensorMut<'_>> {
        if let Some(format) = self.format {
            return Ok(TensorMut::new(BlocksMut::from_format(
                format,
                self.bytes.slice_mut(),
                &self.stored,
            )?));
        }
        let view = ViewMut::from_dtype(self.dtype, self.bytes.slice_mut(), &self.stored)?;
        tensor!(TensorMut, view.permute(&self.order)?, &self.quant)
    }

    /// The elements, in the order of memory.
    pub(super) fn data(&self) -> Vec<Value> {
        let width = self.dtype.bits();
        let is_signed =
            matches!(self.dtype, Dtype::I64 | Dtype::I32 | Dtype::I16 | Dtype::I8 | Dtype::I4);
        let element = |i: usize| {
            let bytes = &self.bytes()[i * width / 8..][..width.div_ceil(8)];
            let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
            let top = word >> (i * width % 8) << (64 - width);
            if is_signed {
                json!(top.cast_signed() >> (64 - width))
            } else {
                json!(top >> (64 - width))
            }
        };
        (0..self.format.map_or(self.stored.iter().product(), |_| self.bytes().len()))
            .map(element)
            .collect()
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
