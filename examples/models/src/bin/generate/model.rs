//! The sizes and the weights of a Llama.

use crate::file::Gguf;
use anyhow::{Context, Result, ensure};
use kernelsmith::marker::Dyn;
use kernelsmith::{Packed, Tensor, View};

pub type Matrix = Packed<Dyn>;

pub struct Model<'a> {
    pub sizes: Sizes,
    pub epsilon: f32,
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
        let architecture = metadata.get_string("general.architecture").unwrap_or("not given");
        ensure!(architecture == "llama", "its architecture is `{architecture}`, not `llama`");
        let size = |key: &str| {
            let size =
                metadata.get_u64(&format!("llama.{key}")).and_then(|size| size.try_into().ok());
            size.filter(|size: &usize| (1..1 << 30).contains(size))
                .with_context(|| format!("it has no usable `llama.{key}`"))
        };
        let number =
            |key: &str| metadata.get_f64(&format!("llama.{key}")).map(|number| number as f32);

        let (hidden, heads) = (size("embedding_length")?, size("attention.head_count")?);
        let sizes @ Sizes { vocabulary, inner, cached_heads, head, .. } = Sizes {
            vocabulary: *file.shape("token_embd.weight")?.first().unwrap_or(&0),
            context: size("context_length")?,
            hidden,
            inner: size("feed_forward_length")?,
            heads,
            cached_heads: size("attention.head_count_kv").unwrap_or(heads),
            head: size("attention.key_length").unwrap_or(hidden / heads),
        };
        ensure!(size("expert_count").is_err(), "mixtures of experts are not supported");
        ensure!(heads % cached_heads == 0, "{heads} heads cannot share {cached_heads} cached ones");
        ensure!(
            head % 2 == 0 && size("rope.dimension_count").unwrap_or(head) == head,
            "rotating part of a head is not supported"
        );
        let scaling = metadata.get_string("llama.rope.scaling.type").unwrap_or("linear");
        let factor = number("rope.scaling.factor").or(number("rope.scale_linear")).unwrap_or(1.0);
        ensure!(scaling == "none" || factor == 1.0, "`{scaling}` rotary scaling is not supported");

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
            epsilon: number("attention.layer_norm_rms_epsilon")
                .context("it has no epsilon for its norms")?,
            rotary_base: number("rope.freq_base").unwrap_or(10_000.0),
            rotary_slowing: if file.has("rope_freqs.weight") {
                file.vector("rope_freqs.weight", head / 2)?
            } else {
                View::new(&[1.0_f32], &[1])?.broadcast(&[head / 2])?
            },
            embedding: file.tensor("token_embd.weight", &[vocabulary, hidden])?,
            // The largest matrix comes first, since packing has it in memory twice.
            output: file.matrix(output, vocabulary, hidden)?,
            layers: (0..size("block_count")?).map(layer).collect::<Result<_>>()?,
            final_gain: file.vector("output_norm.weight", hidden)?,
        };
        file.check_all_used()?;
        Ok(model)
    }
}
