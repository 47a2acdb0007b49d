//! SentencePiece's BPE, which GGUF calls `llama`. Two symbols merge if together they spell a token.

use super::merge::merge_symbols;
use super::vocabulary::Vocabulary;
use crate::metadata::Metadata;
use anyhow::Result;

/// How tokens spell a space.
const SPACE: &str = "▁";

pub struct SentencePiece {
    /// For each token, how many tokens have a higher score. Equal scores thus have equal ranks.
    ranks: Vec<usize>,
    /// Whether a text gets a space before it, so that its first word is spelled like the others.
    adds_space_prefix: bool,
}

impl SentencePiece {
    pub fn new<'a>(metadata: Metadata<'a>, vocabulary: &Vocabulary<'a>) -> Result<Self> {
        let scores = vocabulary.per_token_array(metadata, "tokenizer.ggml.scores")?;
        let scores: Vec<f32> = scores.unwrap_or_else(|| vec![0.0; vocabulary.len()]);
        let mut descending = scores.clone();
        descending.sort_by(|a, b| b.total_cmp(a));
        let rank = |score| descending.partition_point(|other| other > score);
        Ok(Self {
            ranks: scores.iter().map(rank).collect(),
            adds_space_prefix: metadata
                .optional("tokenizer.ggml.add_space_prefix")?
                .unwrap_or(true),
        })
    }

    pub fn encode(&self, vocabulary: &Vocabulary<'_>, text: &str) -> Result<Vec<u32>> {
        let prefix = if self.adds_space_prefix { " " } else { "" };
        let text = format!("{prefix}{text}").replace(' ', SPACE);
        let rank = |pair: &str, _| Some(self.ranks[vocabulary.id(pair)? as usize]);
        let mut ids = Vec::new();
        for symbol in merge_symbols(&text, rank) {
            if let Some(id) = vocabulary.id(symbol) {
                ids.push(id);
                continue;
            }
            for byte in symbol.bytes() {
                ids.push(vocabulary.needed_id(&format!("<0x{byte:02X}>"), symbol)?);
            }
        }
        Ok(ids)
    }
}

pub fn decode(token: &str) -> Vec<u8> {
    token.replace(SPACE, " ").into_bytes()
}
