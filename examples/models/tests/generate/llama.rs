//! Tiny Llamas, as GGUF files and as plain loops.

use crate::vocabulary::{Keys, text, vocabulary};
use gguf_rs_lib::builder::GGUFBuilder;
use gguf_rs_lib::format::metadata::MetadataValue as Value;
use gguf_rs_lib::tensor::TensorType as Type;
use kernelsmith::{Blocks, Dtype, Tensor, TensorMut, View, ViewMut, f16, formats};

kernelsmith::kernel! {
    type Stored = f32 | f16 | q8_0 | q4_0 | q4_1 | q5_0 | q5_1 | q2_k | q3_k | q4_k | q5_k | q6_k | iq4_nl | iq4_xs | mxfp4;
    fn decode(x: Stored[n, k]) -> f32[n, k] { x }
}

const HIDDEN: usize = 256;
const HEAD: usize = 64;
const CACHED: usize = 128;
pub const VOCABULARY: usize = 70;
pub const IDS: [usize; 37] = {
    let (mut ids, mut i) = ([0; 37], 0);
    while i < ids.len() {
        ids[i] = i * 29 % VOCABULARY;
        i += 1;
    }
    ids
};

/// From a row and some weights to another row.
type Map<'a> = &'a dyn Fn(&[f64], &[f64]) -> Vec<f64>;

pub struct Llama {
    pub metadata: Keys,
    /// Each tensor's name, type, rows and bytes.
    pub tensors: Vec<(String, Type, usize, Vec<u8>)>,
}

/// Random bytes whose floats are small and finite.
fn random_matrix(random: &mut fastrand::Rng, kind: Type, rows: usize) -> Vec<u8> {
    let mut float = || (random.f32() - 0.5) / 4.0;
    let Some(format) = formats::find(kind.name()) else {
        let floats = (0..rows * HIDDEN).map(|_| float());
        return match kind {
            Type::F16 => floats.flat_map(|v| f16::from_f32(v).to_le_bytes()).collect(),
            _ => floats.flat_map(f32::to_le_bytes).collect(),
        };
    };
    let mut block = || loop {
        let mut bytes: Vec<_> = (0..format.block_bytes()).map(|_| random.u8(..)).collect();
        if kind == Type::MXFP4 {
            bytes[0] = 121;
        }
        let numbers = decoded(kind, &bytes, &[1, format.block_len()]);
        if numbers.iter().all(|v| v.abs() < 0.25) && numbers.iter().any(|v| v.abs() > 0.03) {
            break bytes;
        }
    };
    let blocks: Vec<_> = (0..23).map(|_| block()).collect();
    (0..rows * HIDDEN / format.block_len())
        .flat_map(|_| blocks[random.usize(..23)].clone())
        .collect()
}

fn decoded(kind: Type, bytes: &[u8], shape: &[usize]) -> Vec<f32> {
    let stored = match formats::find(kind.name()) {
        Some(format) => Tensor::new(Blocks::from_format(format, bytes, shape).unwrap()),
        None => Tensor::new(
            View::from_dtype(kind.name().to_lowercase().parse().unwrap(), bytes, shape).unwrap(),
        ),
    };
    let mut floats = vec![0.0; shape[0] * shape[1]];
    let configured = DECODE.configure(&[stored.storage()], &[Dtype::F32.into()], &[]).unwrap();
    configured
        .run(&[stored], &mut [TensorMut::new(ViewMut::new(&mut floats, shape).unwrap())])
        .unwrap();
    floats
}

impl Llama {
    pub fn new(kinds: &[Type]) -> Self {
        let (mut random, mut kinds, mut tensors) =
            (fastrand::Rng::with_seed(1), kinds.iter().cycle(), Vec::new());
        let mut add = |name: String, rows| {
            let kind = if rows == 1 { Type::F32 } else { *kinds.next().unwrap() };
            let gains =
                || (0..HIDDEN).flat_map(|i| (0.5 + (i % 7) as f32 / 8.0).to_le_bytes()).collect();
            let bytes = if rows == 1 { gains() } else { random_matrix(&mut random, kind, rows) };
            tensors.push((name + ".weight", kind, rows, bytes));
        };
        add("token_embd".into(), VOCABULARY);
        add("output_norm".into(), 1);
        for layer in 0..2 {
            let parts = [
                "attn_norm",
                "ffn_norm",
                "attn_k",
                "attn_v",
                "attn_q",
                "attn_output",
                "ffn_gate",
                "ffn_up",
                "ffn_down",
            ];
            for (part, rows) in
                parts.into_iter().zip([1, 1, CACHED, CACHED].into_iter().chain([HIDDEN; 5]))
            {
                add(format!("blk.{layer}.{part}"), rows);
            }
        }
        let letters: Vec<_> = ('!'..).take(VOCABULARY).map(String::from).collect();
        let mut metadata = vocabulary("gpt-2", &letters.join(" "), &[]);
        metadata.extend([
            ("general.architecture", text("llama")),
            ("llama.context_length", Value::U32(512)),
            ("llama.embedding_length", Value::U32(HIDDEN as u32)),
            ("llama.feed_forward_length", Value::U32(HIDDEN as u32)),
            ("llama.block_count", Value::U32(2)),
            ("llama.attention.head_count", Value::U32(4)),
            ("llama.attention.head_count_kv", Value::U32(2)),
            ("llama.attention.layer_norm_rms_epsilon", Value::F32(1e-5)),
        ]);
        Self { metadata, tensors }
    }

    pub fn of_every_format() -> Self {
        use Type::*;
        Self::new(&[
            Q6_K, Q8_0, Q4_0, Q4_1, Q5_0, Q2_K, Q3_K, Q5_1, Q4_K, Q5_K, IQ4_XS, IQ4_NL, MXFP4, F16,
            F32,
        ])
    }

    /// A model with this vocabulary that follows each id of `script` with the next one.
    ///
    /// Its layers add nothing, each embedding is one-hot, and the output matrix picks the successor.
    pub fn reciting(vocabulary: Keys, script: &[usize]) -> Self {
        let Value::Array(tokens) = &vocabulary["tokenizer.ggml.tokens"] else { unreachable!() };
        let rows = tokens.len();
        let matrix = |name: &str, is_one: &dyn Fn(usize, usize) -> bool| {
            let ones = (0..rows * HIDDEN).map(|i| f32::from(is_one(i / HIDDEN, i % HIDDEN)));
            (name.to_string(), Type::F32, rows, ones.flat_map(f32::to_le_bytes).collect())
        };
        let mut llama = Self::new(&[Type::F32]);
        llama.tensors.iter_mut().filter(|tensor| tensor.2 > 1).for_each(|tensor| tensor.3.fill(0));
        llama.tensors[0] = matrix("token_embd.weight", &|row, column| row == column);
        let follows = |next, id| script.windows(2).any(|pair| pair == [id, next]);
        llama.tensors.push(matrix("output.weight", &follows));
        llama.metadata.extend(vocabulary);
        llama
    }

    pub fn with(mut self, key: &'static str, value: Value) -> Self {
        self.metadata.insert(key, value);
        self
    }

    pub fn bytes(&self) -> Vec<u8> {
        let builder = match self.metadata.get("general.alignment") {
            Some(&Value::U32(alignment)) => {
                GGUFBuilder::new().with_tensor_alignment(alignment as usize)
            }
            _ => GGUFBuilder::new(),
        };
        let builder = self
            .metadata
            .iter()
            .fold(builder, |builder, (key, value)| builder.add_metadata(*key, value.clone()));
        let builder = self.tensors.iter().fold(builder, |builder, (name, kind, rows, bytes)| {
            let shape =
                if *rows == 1 { vec![HIDDEN as u64] } else { vec![HIDDEN as u64, *rows as u64] };
            builder.add_tensor(name, shape, *kind, bytes.clone()).unwrap()
        });
        builder.build_to_bytes().unwrap().0
    }

    /// The logits after each id, by plain loops in `f64`. `rotary_gain` multiplies the sines and cosines.
    pub fn reference(&self, rotary_gain: f64) -> Vec<f64> {
        let tensor = |name: &str| {
            let (_, kind, rows, bytes) =
                self.tensors.iter().find(|own| own.0 == format!("{name}.weight")).unwrap();
            decoded(*kind, bytes, &[*rows, HIDDEN]).into_iter().map(f64::from).collect::<Vec<_>>()
        };
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        let each = |rows: &[f64], name: &str, map: Map<'_>| {
            let weights = tensor(name);
            rows.chunks(HIDDEN).flat_map(|row| map(row, &weights)).collect::<Vec<_>>()
        };
        let project = |rows: &[f64], name: &str| {
            each(rows, name, &|row, all| all.chunks(HIDDEN).map(|own| dot(row, own)).collect())
        };
        let norm = |rows: &[f64], name: &str| {
            each(rows, name, &|row, gains| {
                let size = (dot(row, row) / HIDDEN as f64 + 1e-5).sqrt();
                row.iter().zip(gains).map(|(v, gain)| v / size * gain).collect()
            })
        };
        let rotate = |rows: Vec<f64>, width: usize| -> Vec<f64> {
            let pairs = rows.chunks(2).enumerate().flat_map(|(i, pair)| {
                let (sin, cos) = ((2 * i / width) as f64
                    * 1e4_f64.powf(-((2 * i % HEAD) as f64) / HEAD as f64))
                .sin_cos();
                [pair[0] * cos - pair[1] * sin, pair[0] * sin + pair[1] * cos]
                    .map(|v| v * rotary_gain)
            });
            pairs.collect()
        };
        let table = tensor("token_embd");
        let mut stream: Vec<_> =
            IDS.iter().flat_map(|id| table[id * HIDDEN..][..HIDDEN].to_vec()).collect();
        for layer in 0..2 {
            let name = |part| format!("blk.{layer}.{part}");
            let x = norm(&stream, &name("attn_norm"));
            let [q, k, v] = ["attn_q", "attn_k", "attn_v"].map(|part| project(&x, &name(part)));
            let (q, k, mut mixed) = (rotate(q, HIDDEN), rotate(k, CACHED), Vec::new());
            for (i, query) in q.chunks(HEAD).enumerate() {
                let at = |token: usize| token * CACHED + i % 4 / 2 * HEAD;
                let weights: Vec<_> =
                    (0..=i / 4).map(|token| (dot(query, &k[at(token)..]) / 8.0).exp()).collect();
                let blend = |e: usize| {
                    weights
                        .iter()
                        .enumerate()
                        .map(|(token, weight)| weight * v[at(token) + e])
                        .sum::<f64>()
                };
                mixed.extend((0..HEAD).map(|e| blend(e) / weights.iter().sum::<f64>()));
            }
            stream
                .iter_mut()
                .zip(project(&mixed, &name("attn_output")))
                .for_each(|(own, more)| *own += more);
            let x = norm(&stream, &name("ffn_norm"));
            let gated =
                project(&x, &name("ffn_gate")).into_iter().zip(project(&x, &name("ffn_up")));
            let gated: Vec<_> = gated.map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up).collect();
            stream
                .iter_mut()
                .zip(project(&gated, &name("ffn_down")))
                .for_each(|(own, more)| *own += more);
        }
        project(&norm(&stream, "output_norm"), "token_embd")
    }
}
