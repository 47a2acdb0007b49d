//! One sequence of tokens: its cache, and the forward pass.

use crate::activations::{Activations, Rows};
use crate::cache::Cache;
use crate::calls::Calls;
use crate::kernels::{EMBED, PROJECT, PROJECT_GATED, PROJECT_ONTO, ROTATE, turns};
use crate::model::{Layer, Matrix, Model, Sizes};
use anyhow::{Result, ensure};
use kernelsmith::Attribute::{Float, Int};
use kernelsmith::{Output, Tensor, TensorMut, View, ViewMut, ops};
use kernelsmith_models::Device;

/// The most tokens in one pass, which bounds the memory of its activations.
const BATCH: usize = 256;
/// The most tokens in a sequence. Rotary angles are computed in `f32`, which cannot tell later positions apart.
const MAX_TOKENS: usize = 1 << f32::MANTISSA_DIGITS;

pub struct Session<'a> {
    model: &'a Model<'a>,
    calls: Calls<'a>,
    /// Its plan serves the layers of one pass, since the cache then grows.
    attention: Calls<'a>,
    /// The tokens that have been read.
    len: usize,
    cache: Cache,
    turns: [Rows; 2],
    stream: Rows,
    spare: Rows,
    queries: Rows,
    normal: Activations,
    inner: Activations,
}

impl<'a> Session<'a> {
    pub fn new(model: &'a Model<'a>, device: &'a Device, tokens: usize) -> Result<Self> {
        let context = model.sizes.context;
        ensure!(tokens <= context, "{tokens} tokens do not fit the model's context of {context}");
        ensure!(tokens <= MAX_TOKENS, "{tokens} tokens are more than the limit of {MAX_TOKENS}");
        Ok(Self {
            model,
            calls: Calls::new(device),
            attention: Calls::new(device),
            len: 0,
            cache: Cache::new(model, tokens)?,
            turns: Default::default(),
            stream: Rows::default(),
            spare: Rows::default(),
            queries: Rows::default(),
            normal: Activations::default(),
            inner: Activations::default(),
        })
    }

    pub fn forget(&mut self) {
        self.len = 0;
    }

    /// Reads tokens, and fills `logits` with those after as many of the last ones as it has room for.
    pub fn read(&mut self, ids: &[u32], logits: &mut [f32]) -> Result<()> {
        let vocabulary = self.model.sizes.vocabulary;
        if let Some(id) = ids.iter().find(|&&id| id as usize >= vocabulary) {
            anyhow::bail!("the id {id} is not among the model's {vocabulary} tokens");
        }
        let (mut unwanted, mut written) = (ids.len() - logits.len() / vocabulary, 0);
        for ids in ids.chunks(BATCH) {
            let wanted = ids.len().saturating_sub(unwanted);
            self.pass(ids, &mut logits[written..][..wanted * vocabulary])?;
            (unwanted, written) =
                (unwanted.saturating_sub(ids.len()), written + wanted * vocabulary);
        }
        // Unlike `all`, a fold has no early exit, and so is vectorized.
        let are_finite = logits.iter().fold(true, |so_far, logit| so_far & logit.is_finite());
        ensure!(are_finite, "the model gives logits that are NaN or infinite");
        Ok(())
    }

    fn pass(&mut self, ids: &[u32], logits: &mut [f32]) -> Result<()> {
        let (model, device, tokens) = (self.model, self.calls.device, ids.len());
        let Sizes { vocabulary, hidden, head, .. } = model.sizes;
        let wanted = logits.len() / vocabulary;
        self.calls.start([tokens, wanted]);
        self.calls.run(
            EMBED,
            &[model.embedding, Tensor::new(ids)],
            self.stream.write(tokens, hidden)?,
        )?;
        let [own, other] = self.turns.each_mut().map(|turns| turns.write(tokens, head));
        turns(model.rotary_slowing, device.to(own?), other?, self.len as i32, model.rotary_base)?;
        self.len += tokens;

        for (number, layer) in model.layers.iter().enumerate() {
            self.remember(layer, number, tokens)?;
            // Later tokens need only the keys and the values of the last layer.
            let kept = if number + 1 == model.layers.len() { wanted } else { tokens };
            self.attend(layer, number, tokens, kept)?;
            self.feed_forward(layer, kept)?;
        }
        self.normal.normalize(
            &mut self.calls,
            &self.stream,
            model.final_gain,
            model.epsilon,
            &[&model.output],
        )?;
        project(
            &mut self.calls,
            &self.normal,
            &model.output,
            ViewMut::new(logits, &[wanted, vocabulary])?,
        )
    }

    /// Computes the queries of the new tokens, and puts their keys and values in the cache.
    fn remember(&mut self, layer: &Layer<'_>, number: usize, tokens: usize) -> Result<()> {
        let &mut Self { model, len, .. } = self;
        let Sizes { heads, cached_heads, head, .. } = model.sizes;
        let new = len - tokens..len;
        let (keys, values) = self.cache.layer_mut(number)?;
        let (own, other) = (Tensor::new(self.turns[0].read()?), Tensor::new(self.turns[1].read()?));
        let weights = [&layer.query, &layer.key, &layer.value];
        self.normal.normalize(
            &mut self.calls,
            &self.stream,
            layer.attention_gain,
            model.epsilon,
            &weights,
        )?;

        project(
            &mut self.calls,
            &self.normal,
            &layer.query,
            self.spare.write(tokens, heads * head)?,
        )?;
        let queries = by_head(self.queries.write(tokens, heads * head)?, heads, head)?;
        self.calls.run(ROTATE, &[Tensor::new(self.spare.read()?), own, other], queries)?;

        project(
            &mut self.calls,
            &self.normal,
            &layer.key,
            self.spare.write(tokens, cached_heads * head)?,
        )?;
        let keys = keys.permute(&[0, 2, 1])?;
        self.calls.run(
            ROTATE,
            &[Tensor::new(self.spare.read()?), own, other],
            keys.slice(1, new.clone())?,
        )?;

        let is_first = new.start == 0;
        project(&mut self.calls, &self.normal, &layer.value, values.slice(0, new)?)?;
        // Every token attends to the first, whose few huge activations leave the rest of their blocks no bits.
        if is_first {
            let inputs =
                [Tensor::new(self.normal.floats.read()?.slice(0, ..1)?), Tensor::new(&layer.value)];
            let (_, values) = self.cache.layer_mut(number)?;
            self.calls.run_once(PROJECT, &inputs, values.slice(0, ..1)?)?;
        }
        Ok(())
    }

    /// Adds attention to the stream, of which only the last `kept` tokens stay.
    fn attend(
        &mut self,
        layer: &Layer<'_>,
        number: usize,
        tokens: usize,
        kept: usize,
    ) -> Result<()> {
        let &mut Self { model, len, .. } = self;
        let Sizes { heads, cached_heads, head, .. } = model.sizes;
        let (keys, values) = self.cache.layer(number)?;
        let queries = View::new(self.queries.elements(), &[1, tokens, heads, head])?
            .slice(1, tokens - kept..)?;
        let keys = keys.reshape(&[1, cached_heads as isize, head as isize, -1])?.slice(3, ..len)?;
        let values =
            values.reshape(&[1, -1, cached_heads as isize, head as isize])?.slice(1, ..len)?;
        let mixed = self.inner.floats.write(kept, heads * head)?;
        let mixed = mixed.reshape(&[1, kept as isize, heads as isize, head as isize])?;
        let inputs = [
            Tensor::new(queries.permute(&[0, 2, 1, 3])?),
            Tensor::new(keys.permute(&[0, 1, 3, 2])?),
            Tensor::new(values.permute(&[0, 2, 1, 3])?),
        ];
        let outputs = &mut [TensorMut::new(self.calls.device.to(mixed.permute(&[0, 2, 1, 3])?))];
        let attributes = [
            ("scale", Float(model.attention_scale)),
            ("softcap", Float(0.0)),
            ("causal_offset", Int((len - kept) as i64)),
        ];
        self.attention.start([len, kept]);
        self.attention.run_with(ops::ATTENTION, &inputs, outputs, &attributes)?;
        self.stream.keep_last(kept);
        self.add_projection(&layer.mix)
    }

    fn feed_forward(&mut self, layer: &Layer<'_>, tokens: usize) -> Result<()> {
        let model = self.model;
        let inner = model.sizes.inner;
        self.normal.normalize(
            &mut self.calls,
            &self.stream,
            layer.feed_gain,
            model.epsilon,
            &[&layer.gate, &layer.up],
        )?;
        project(&mut self.calls, &self.normal, &layer.gate, self.spare.write(tokens, inner)?)?;
        let inputs = [
            self.normal.meeting(&layer.up)?,
            Tensor::new(&layer.up),
            Tensor::new(self.spare.read()?),
        ];
        self.calls.run(PROJECT_GATED, &inputs, self.inner.floats.write(tokens, inner)?)?;
        self.add_projection(&layer.down)
    }

    /// Adds the product of the inner activations and `weights` to the stream.
    fn add_projection(&mut self, weights: &Matrix) -> Result<()> {
        self.inner.quantize(&mut self.calls, &[weights])?;
        let stream = self.stream.update()?;
        let inputs = [self.inner.meeting(weights)?, Tensor::new(weights), Tensor::new(stream)];
        self.calls.run(PROJECT_ONTO, &inputs, stream)
    }
}

fn project(calls: &mut Calls<'_>, x: &Activations, weights: &Matrix, y: impl Output) -> Result<()> {
    calls.run(PROJECT, &[x.meeting(weights)?, Tensor::new(weights)], y)
}

fn by_head(rows: ViewMut<'_, f32>, heads: usize, head: usize) -> Result<ViewMut<'_, f32>> {
    Ok(rows.reshape(&[-1, heads as isize, head as isize])?.permute(&[1, 0, 2])?)
}
