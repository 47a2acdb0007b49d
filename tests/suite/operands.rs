//! Operands of any storage and layout, full of finite numbers, against unreadable pages.

use crate::support::Guarded;
use kernelsmith::marker::Dyn;
use kernelsmith::{
    Dtype, Granularity, InPlace, Pool, Scheme, Storage, Tensor, TensorMut, View, ViewMut, affine,
    affine_blocked, affine_per_axis, bf16, f16, in_pool, symmetric, symmetric_blocked,
    symmetric_per_axis,
};

/// How an operand lies in memory. The default is dense and row-major.
#[derive(Clone, Debug, Default)]
pub struct Placement {
    /// For each dimension. Those with lower ranks are denser, and of equals the later one.
    pub ranks: [u8; 8],
    /// For each dimension, the elements added to the least stride that it could have.
    pub gaps: [usize; 8],
    pub reversed: [bool; 8],
    /// The elements before the first.
    pub offset: usize,
    pub at_end: bool,
    /// Which dimension the scales follow, modulo the rank.
    pub axis: usize,
    /// One less than the length of a block.
    pub block: usize,
    /// Picks the data, and the dtype of the scales.
    pub seed: u32,
}

pub struct Operand {
    storage: Storage,
    shape: Vec<usize>,
    strides: Vec<isize>,
    offset: usize,
    /// The elements that `bytes` has room for.
    capacity: usize,
    pub bytes: Guarded,
    axis: isize,
    block: usize,
    parameters: usize,
    scales: (Dtype, Guarded),
    zeros: (Dtype, Guarded),
}

fn hash(seed: u32, i: usize) -> u32 {
    let mixed = (seed ^ (i as u32).wrapping_mul(0x9e37_79b1)).wrapping_mul(0x85eb_ca6b);
    (mixed ^ mixed >> 15).wrapping_mul(0xc2b2_ae35)
}

/// The bytes of `count` elements. Floats of 16 bits or more are `number` of a hash.
fn elements(dtype: Dtype, count: usize, seed: u32, number: fn(u32) -> f32) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(dtype.bytes_for(count));
    while bytes.len() < dtype.bytes_for(count) {
        let hash = hash(seed, bytes.len());
        let byte = (hash >> 24) as u8;
        match dtype {
            Dtype::F64 => bytes.extend(f64::from(number(hash)).to_ne_bytes()),
            Dtype::F32 => bytes.extend(number(hash).to_ne_bytes()),
            Dtype::F16 => bytes.extend(f16::from_f32(number(hash)).to_ne_bytes()),
            Dtype::Bf16 => bytes.extend(bf16::from_f32(number(hash)).to_ne_bytes()),
            Dtype::I32 => bytes.extend((hash as i32 >> 22).to_ne_bytes()),
            Dtype::E8M0 => bytes.push(122 + byte % 8),
            Dtype::F8E4M3 | Dtype::F8E5M2 => bytes.push(byte & 0xdf),
            Dtype::Bool => bytes.push(byte & 1),
            _ => bytes.push(byte),
        }
    }
    bytes
}

/// Gives a view the operand's layout and quantization, and then `$tensor`'s type.
macro_rules! dress {
    ($self:ident, $view:expr, $tensor:path) => {{
        fn list((dtype, bytes): &(Dtype, Guarded), count: usize) -> View<'_, Dyn> {
            View::from_dtype(*dtype, bytes, &[count]).unwrap()
        }
        let (axis, block, count) = ($self.axis, $self.block, $self.parameters);
        let (view, scales, zeros) = ($view, list(&$self.scales, count), list(&$self.zeros, count));
        let zero = i32::from($self.zeros.0 == $self.storage.dtype()) * 3;
        match $self.storage.quantization() {
            None => $tensor(view),
            Some((Scheme::Affine, Granularity::PerTensor)) => $tensor(affine(view, 0.3, zero)),
            Some((Scheme::Affine, Granularity::PerAxis)) => {
                $tensor(affine_per_axis(view, axis, scales, zeros))
            }
            Some((Scheme::Affine, _)) => $tensor(affine_blocked(view, axis, block, scales, zeros)),
            Some((_, Granularity::PerTensor)) => $tensor(symmetric(view, 0.7)),
            Some((_, Granularity::PerAxis)) => $tensor(symmetric_per_axis(view, axis, scales)),
            Some(_) => $tensor(symmetric_blocked(view, axis, block, scales)),
        }
    }};
}

impl Operand {
    pub fn new(storage: Storage, shape: &[usize], placement: &Placement) -> Self {
        let Placement { at_end, seed, .. } = *placement;
        let mut order: Vec<usize> = (0..shape.len()).rev().collect();
        order.sort_by_key(|&dimension| placement.ranks[dimension]);
        let (mut strides, mut offset, mut span) = (vec![0; shape.len()], placement.offset, 1);
        for dimension in order {
            let stride = span + placement.gaps[dimension];
            let (reach, reversed) =
                (stride * shape[dimension].saturating_sub(1), placement.reversed[dimension]);
            strides[dimension] = if reversed { -(stride as isize) } else { stride as isize };
            offset += if reversed { reach } else { 0 };
            span += reach;
        }
        let capacity = if shape.contains(&0) { 0 } else { placement.offset + span };
        let dtype = storage.dtype();
        let data = elements(dtype, capacity, seed, |hash| hash as i32 as f32 / 1e8);

        let (axis, block) = (placement.axis % shape.len().max(1), placement.block + 1);
        let parameters = match storage.quantization() {
            Some((_, Granularity::PerAxis)) => shape[axis],
            Some((_, Granularity::Blocked)) => {
                let count =
                    |(i, &len): (usize, &usize)| if i == axis { len.div_ceil(block) } else { len };
                shape.iter().enumerate().map(count).product()
            }
            _ => 0,
        };
        let scale_dtype =
            [Dtype::F32, Dtype::F16, Dtype::F32, Dtype::Bf16, Dtype::E8M0][seed as usize % 5];
        let scales = elements(scale_dtype, parameters, !seed, |hash| 0.05 + hash as f32 / 4e9);
        let (zero_dtype, zeros) = if dtype.name().starts_with('f') {
            (Dtype::U8, vec![0; parameters])
        } else {
            (dtype, elements(dtype, parameters, seed / 2, |_| 0.0))
        };
        Self {
            storage,
            shape: shape.to_vec(),
            strides,
            offset,
            capacity,
            bytes: Guarded::new(&data, at_end),
            axis: axis as isize,
            block,
            parameters,
            scales: (scale_dtype, Guarded::new(&scales, at_end)),
            zeros: (zero_dtype, Guarded::new(&zeros, at_end)),
        }
    }

    pub fn input(&self) -> Tensor<'_> {
        let all = View::from_dtype(self.storage.dtype(), &self.bytes, &[self.capacity]).unwrap();
        dress!(self, all.with_layout(self.offset, &self.shape, &self.strides).unwrap(), Tensor::new)
    }

    pub fn output(&mut self) -> TensorMut<'_> {
        self.output_in(None)
    }

    pub fn output_in<'a>(&'a mut self, pool: Option<&'a dyn Pool>) -> TensorMut<'a> {
        let all = ViewMut::from_dtype(self.storage.dtype(), &mut self.bytes, &[self.capacity]);
        let view = all.unwrap().with_layout(self.offset, &self.shape, &self.strides).unwrap();
        match pool {
            Some(pool) => dress!(self, in_pool(pool, view), TensorMut::new),
            None => dress!(self, view, TensorMut::new),
        }
    }

    pub fn in_place(&mut self) -> (Tensor<'_>, TensorMut<'_>) {
        let all = InPlace::from_dtype(self.storage.dtype(), &mut self.bytes, &[self.capacity]);
        let view = all.unwrap().with_layout(self.offset, &self.shape, &self.strides).unwrap();
        (dress!(self, view, Tensor::new), dress!(self, view, TensorMut::new))
    }
}
