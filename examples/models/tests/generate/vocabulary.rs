//! Tiny vocabularies, as the keys of a GGUF file.

use gguf_rs_lib::format::{GGUFHeader, MetadataArray, MetadataValue as Value};
use std::collections::BTreeMap;

pub type Keys = BTreeMap<&'static str, Value>;

/// Numbers in `tokenizer.ggml.token_type`.
const NORMAL: i32 = 1;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;
const BYTE: i32 = 6;

pub fn text(text: &str) -> Value {
    Value::String(text.into())
}

pub fn array<T: Default>(items: impl IntoIterator<Item = T>, value: impl Fn(T) -> Value) -> Value {
    let element_type = value(T::default()).value_type();
    let values = items.into_iter().map(value).collect();
    Value::Array(MetadataArray::new(element_type, values).unwrap().into())
}

/// A byte-level BPE vocabulary. Spaces separate the `tokens`, which may start with `control:` or `user:`.
pub fn vocabulary(pre_tokenizer: &str, tokens: &str, merges: &[&str]) -> Keys {
    let typed = tokens.split_whitespace().map(|token| match token.split_once(':') {
        Some(("control", token)) => (token, CONTROL),
        Some(("user", token)) => (token, USER_DEFINED),
        _ if token.starts_with("<0x") => (token, BYTE),
        _ => (token, NORMAL),
    });
    let (tokens, types): (Vec<_>, Vec<_>) = typed.unzip();
    Keys::from([
        ("tokenizer.ggml.model", text("gpt2")),
        ("tokenizer.ggml.pre", text(pre_tokenizer)),
        ("tokenizer.ggml.tokens", array(tokens, text)),
        ("tokenizer.ggml.token_type", array(types, Value::I32)),
        ("tokenizer.ggml.merges", array(merges.iter().copied(), text)),
    ])
}

/// A SentencePiece vocabulary whose `tokens` get the ids from 3 on. The later a token, the lower its score.
pub fn sentencepiece(tokens: &str) -> Keys {
    let tokens = format!("control:<unk> control:<s> control:</s> {tokens}");
    let scores = (0..tokens.split_whitespace().count()).map(|id| -(id as f32));
    let mut keys = vocabulary("default", &tokens, &[]);
    keys.insert("tokenizer.ggml.model", text("llama"));
    keys.insert("tokenizer.ggml.scores", array(scores, Value::F32));
    keys
}

/// A file without tensors. Like llama.cpp's vocabulary files, it has no padding after its header.
pub fn file_of(keys: &Keys) -> Vec<u8> {
    let mut file = Vec::new();
    GGUFHeader::new(0, keys.len() as u64).write_to(&mut file).unwrap();
    for (key, value) in keys {
        text(key).write_to(&mut file).unwrap();
        file.extend((value.value_type() as u32).to_le_bytes());
        value.write_to(&mut file).unwrap();
    }
    file
}
