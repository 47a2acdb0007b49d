//! Byte-level BPE, which GGUF calls `gpt2`. Text is cut into words, whose bytes merge in the order of a list.

use super::merge::merge_symbols;
use super::pre_tokenizer::PreTokenizer;
use super::vocabulary::Vocabulary;
use crate::metadata::Metadata;
use anyhow::{Context, Result};
use std::collections::HashMap;
use std::io::Write;

/// How tokens spell each byte. A visible Latin-1 character stands for itself, and the other bytes take the
/// characters from U+0100 on, in order: a space is `Ġ` and a newline is `Ċ`.
const ALPHABET: [char; 256] = {
    let (mut alphabet, mut byte, mut substitute) = (['\0'; 256], 0, 0x100);
    while byte < alphabet.len() {
        if matches!(byte, 0x21..=0x7e | 0xa1..=0xac | 0xae..=0xff) {
            alphabet[byte] = byte as u8 as char;
        } else {
            alphabet[byte] = char::from_u32(substitute).unwrap();
            substitute += 1;
        }
        byte += 1;
    }
    alphabet
};

pub struct ByteLevelBpe<'a> {
    pre_tokenizer: PreTokenizer,
    /// The place of each pair of symbols in the list of merges.
    ranks: HashMap<(&'a str, &'a str), usize>,
}

impl<'a> ByteLevelBpe<'a> {
    pub fn new(metadata: Metadata<'a>) -> Result<Self> {
        let name = metadata.optional("tokenizer.ggml.pre")?.unwrap_or_else(|| {
            let warning = "the model has no `tokenizer.ggml.pre`, so words may be split otherwise \
                           than in its training; convert it again";
            // The run can go on even if nobody can be warned.
            let _ = writeln!(std::io::stderr(), "Warning: {warning}");
            "default"
        });
        let pre_tokenizer = PreTokenizer::new(name)?;
        let merges: Vec<&str> = metadata.required("tokenizer.ggml.merges")?;
        let mut ranks = HashMap::with_capacity(merges.len());
        for (rank, merge) in merges.into_iter().enumerate() {
            let pair = merge.split_once(' ');
            let pair = pair.with_context(|| format!("its merge {merge:?} is not a pair"))?;
            ranks.entry(pair).or_insert(rank);
        }
        Ok(Self { pre_tokenizer, ranks })
    }

    pub fn adds_bos_by_default(&self) -> bool {
        self.pre_tokenizer.adds_bos_by_default
    }

    pub fn encode(&self, vocabulary: &Vocabulary<'_>, text: &str) -> Result<Vec<u32>> {
        let rank = |pair: &str, middle| self.ranks.get(&pair.split_at(middle)).copied();
        let mut ids = Vec::new();
        for word in self.pre_tokenizer.split(text)? {
            let spelled: String = word.bytes().map(|byte| ALPHABET[usize::from(byte)]).collect();
            if let Some(id) = vocabulary.id(&spelled)
                && self.pre_tokenizer.prefers_whole_words
            {
                ids.push(id);
                continue;
            }
            for symbol in merge_symbols(&spelled, rank) {
                ids.push(vocabulary.needed_id(symbol, word)?);
            }
        }
        Ok(ids)
    }
}

/// The bytes that a token spells. One that was added after training is plain text, and may be outside the alphabet.
pub fn decode(token: &str) -> Vec<u8> {
    let byte = |letter| ALPHABET.iter().position(|&other| other == letter).map(|byte| byte as u8);
    token.chars().map(byte).collect::<Option<_>>().unwrap_or_else(|| token.into())
}
