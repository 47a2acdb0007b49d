//! The sizes and the weights of a Llama.

use crate::file::Gguf;
use crate::metadata::Metadata;
use anyhow::{Context, Result, ensure};
use kernelsmith::marker::Dyn;
use kernelsmith::{Packed, Tensor, View};

pub type Matrix = Packed<Dyn>;

pub struct Model<'a> {
    pub sizes: Sizes,
    pub epsilon: f32,
    /// What multiplies the product of a query and a key.
    pub attention_scale: f64,
    pub rotary_base: f32,
    /// What divides the frequency of each pair of a head.
    pub rotary_slowing: View<'a, f32>,
    pub embedding: Tensor<'a>,
    pub layers: Vec<Layer<'a>>,
    pub final_gain: View<'a, f32>,
    pub output: Matrix,
}

#[derive(Clone, Copy)]
pub struct Sizes {
    pub vocabulary: usize,
    pub context: usize,
    pub hidden: usize,
    pub inner: usize,
    pub heads: usize,
    pub cached_heads: usize,
    pub head: usize,
}

pub struct Layer<'a> {
    pub attention_gain: View<'a, f32>,
    pub query: Matrix,
    pub key: Matrix,
    pub value: Matrix,
    pub mix: Matrix,
    pub feed_gain: View<'a, f32>,
    pub gate: Matrix,
    pub up: Matrix,
    pub down: Matrix,
}

impl<'a> Model<'a> {
    pub fn load(file: &Gguf<'a>) -> Result<Self> {
        let metadata = file.metadata();
        let architecture = metadata.optional("general.architecture")?.unwrap_or("not given");
        ensure!(architecture == "llama", "its architecture is `{architecture}`, not `llama`");
        let size = |key, default| read_size(metadata, key, default);

        let hidden = size("llama.embedding_length", None)?;
        let heads = size("llama.attention.head_count", None)?;
        let sizes @ Sizes { vocabulary, inner, cached_heads, head, .. } = Sizes {
            vocabulary: *file.shape("token_embd.weight")?.first().unwrap_or(&0),
            context: size("llama.context_length", None)?,
            hidden,
            inner: size("llama.feed_forward_length", None)?,
            heads,
            cached_heads: size("llama.attention.head_count_kv", Some(heads))?,
            head: size("llama.attention.key_length", Some(hidden / heads))?,
        };
        ensure!(vocabulary > 0, "its `token_embd.weight` has no tokens");
        ensure!(heads % cached_heads == 0, "{heads} heads cannot share {cached_heads} cached ones");
        refuse_other_variants(metadata, head)?;
        // This factor multiplies the sines and cosines that rotate both the queries and the keys.
        let rotary_gain: f32 = metadata.optional("llama.rope.scaling.attn_factor")?.unwrap_or(1.0);

        let layer = |number| {
            let name = |part| format!("blk.{number}.{part}.weight");
            Ok(Layer {
                attention_gain: file.vector(&name("attn_norm"), hidden)?,
                query: file.matrix(&name("attn_q"), heads * head, hidden)?,
                key: file.matrix(&name("attn_k"), cached_heads * head, hidden)?,
                value: file.matrix(&name("attn_v"), cached_heads * head, hidden)?,
                mix: file.matrix(&name("attn_output"), hidden, heads * head)?,
                feed_gain: file.vector(&name("ffn_norm"), hidden)?,
                gate: file.matrix(&name("ffn_gate"), inner, hidden)?,
                up: file.matrix(&name("ffn_up"), inner, hidden)?,
                down: file.matrix(&name("ffn_down"), hidden, inner)?,
            })
        };
        let output = if file.has("output.weight") { "output.weight" } else { "token_embd.weight" };
        let model = Self {
            sizes,
            epsilon: metadata.required("llama.attention.layer_norm_rms_epsilon")?,
            attention_scale: f64::from(rotary_gain).powi(2) / (head as f64).sqrt(),
            rotary_base: metadata.optional("llama.rope.freq_base")?.unwrap_or(10_000.0),
            rotary_slowing: if file.has("rope_freqs.weight") {
                file.vector("rope_freqs.weight", head / 2)?
            } else {
                View::new(&[1.0_f32], &[1])?.broadcast(&[head / 2])?
            },
            embedding: file.tensor("token_embd.weight", &[vocabulary, hidden])?,
            // The largest matrix comes first, since packing has it in memory twice.
            output: file.matrix(output, vocabulary, hidden)?,
            layers: (0..size("llama.block_count", None)?).map(layer).collect::<Result<_>>()?,
            final_gain: file.vector("output_norm.weight", hidden)?,
        };
        file.check_all_used()?;
        Ok(model)
    }
}

/// A length or a count, which is never 0.
fn read_size(metadata: Metadata<'_>, key: &str, default: Option<usize>) -> Result<usize> {
    let size = metadata.optional::<u32>(key)?.map(|size| size as usize).or(default);
    size.filter(|&size| size > 0).with_context(|| format!("it has no usable `{key}`"))
}

/// Refuses the keys that ask for other arithmetic than a plain Llama's.
fn refuse_other_variants(metadata: Metadata<'_>, head: usize) -> Result<()> {
    let experts: u32 = metadata.optional("llama.expert_count")?.unwrap_or(0);
    ensure!(experts == 0, "mixtures of experts are not supported");
    let is_causal = metadata.optional("llama.attention.causal")?.unwrap_or(true);
    ensure!(is_causal, "attention that is not causal is not supported");
    let rotated = read_size(metadata, "llama.rope.dimension_count", Some(head))?;
    ensure!(head.is_multiple_of(2) && rotated == head, "rotating part of a head is not supported");

    let scaling = metadata.optional("llama.rope.scaling.type")?.unwrap_or("linear");
    let factor: Option<f32> = metadata.optional("llama.rope.scaling.factor")?;
    let factor = factor.or(metadata.optional("llama.rope.scale_linear")?);
    // Converters write a factor of 0 to mean that there is none.
    let is_scaled =
        scaling != "none" && factor.is_some_and(|factor| factor != 0.0 && factor != 1.0);
    ensure!(!is_scaled, "`{scaling}` rotary scaling is not supported");
    Ok(())
}
