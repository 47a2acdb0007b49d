//! The keys and the values of the tokens that have been read.

use crate::model::Model;
use anyhow::{Context, Result};
use kernelsmith::{View, ViewMut, f16};
use memmap2::MmapMut;

/// A row of keys has one element for each token. Multiples of 32 `f16` start every row on a 64-byte cache line.
const TOKENS_PER_CACHE_LINE: usize = 32;

/// Keys are `[head, element, token]` and values are `[token, head * element]`.
pub struct Cache {
    /// One anonymous map, which the system can refuse as a whole, and whose pages cost nothing until they are used.
    memory: MmapMut,
    keys_shape: [usize; 3],
    values_shape: [usize; 2],
    /// The bytes of one layer's keys, and also of its values.
    tensor_bytes: usize,
}

impl Cache {
    pub fn new(model: &Model<'_>, tokens: usize) -> Result<Self> {
        let (heads, head) = (model.sizes.cached_heads, model.sizes.head);
        let capacity = tokens.next_multiple_of(TOKENS_PER_CACHE_LINE);
        let tensor_bytes = capacity.saturating_mul(heads * head * size_of::<f16>());
        let bytes = tensor_bytes.saturating_mul(2 * model.layers.len());
        let memory = MmapMut::map_anon(bytes).with_context(|| {
            format!("the cache for {tokens} tokens needs {} MiB of memory", bytes >> 20)
        })?;
        Ok(Self {
            memory,
            keys_shape: [heads, head, capacity],
            values_shape: [capacity, heads * head],
            tensor_bytes,
        })
    }

    pub fn layer(&self, layer: usize) -> Result<(View<'_, f16>, View<'_, f16>)> {
        let len = 2 * self.tensor_bytes;
        let (keys, values) = self.memory[layer * len..][..len].split_at(self.tensor_bytes);
        Ok((
            View::from_bytes(keys, &self.keys_shape)?,
            View::from_bytes(values, &self.values_shape)?,
        ))
    }

    pub fn layer_mut(&mut self, layer: usize) -> Result<(ViewMut<'_, f16>, ViewMut<'_, f16>)> {
        let len = 2 * self.tensor_bytes;
        let (keys, values) = self.memory[layer * len..][..len].split_at_mut(self.tensor_bytes);
        Ok((
            ViewMut::from_bytes(keys, &self.keys_shape)?,
            ViewMut::from_bytes(values, &self.values_shape)?,
        ))
    }
}
