//! Turns text into token ids and back, with the vocabulary in a GGUF file.
//!
//! A GGUF file names its tokenizer and leaves most of the rules to the reader, so the rules here are llama.cpp's.
//! A prompt is first cut at its special tokens, such as `<|im_start|>`. The text between them is then encoded by
//! SentencePiece (Llama 2, Mistral) or by byte-level BPE (Llama 3, SmolLM).

mod byte_level;
mod merge;
mod pre_tokenizer;
mod sentencepiece;
mod vocabulary;

use crate::metadata::Metadata;
use anyhow::{Context, Result, bail};
use byte_level::ByteLevelBpe;
use sentencepiece::SentencePiece;
use vocabulary::{Fragment, TokenType, Vocabulary};

pub struct Tokenizer<'a> {
    vocabulary: Vocabulary<'a>,
    algorithm: Algorithm<'a>,
    /// The tokens that go before and after every prompt, if any.
    added_bos: Option<u32>,
    added_eos: Option<u32>,
    eos: Option<u32>,
}

enum Algorithm<'a> {
    SentencePiece(SentencePiece),
    ByteLevelBpe(ByteLevelBpe<'a>),
}

impl<'a> Tokenizer<'a> {
    pub fn new(metadata: Metadata<'a>) -> Result<Self> {
        let is_sentencepiece = match metadata.optional("tokenizer.ggml.model")? {
            Some("llama") => true,
            Some("gpt2") => false,
            None | Some("none" | "no_vocab") => bail!("it has no tokenizer"),
            Some(other) => bail!("its tokenizer is `{other}`, not `llama` or `gpt2`"),
        };
        let vocabulary = Vocabulary::new(metadata)?;
        let mut bos = vocabulary.id_under_key(metadata, "tokenizer.ggml.bos_token_id")?;
        let mut eos = vocabulary.id_under_key(metadata, "tokenizer.ggml.eos_token_id")?;
        let (algorithm, adds_bos_by_default) = if is_sentencepiece {
            bos = bos.or(vocabulary.id("<s>"));
            eos = eos.or(vocabulary.id("</s>"));
            (Algorithm::SentencePiece(SentencePiece::new(metadata, &vocabulary)?), true)
        } else {
            let bpe = ByteLevelBpe::new(metadata)?;
            let adds_bos = bpe.adds_bos_by_default();
            (Algorithm::ByteLevelBpe(bpe), adds_bos)
        };
        let added = |name: &str, id: Option<u32>, by_default: bool| {
            let is_added = metadata.optional(&format!("tokenizer.ggml.add_{name}_token"))?;
            let missing =
                || format!("it has no `tokenizer.ggml.{name}_token_id` to add to a prompt");
            is_added.unwrap_or(by_default).then(|| id.with_context(missing)).transpose()
        };
        Ok(Self {
            added_bos: added("bos", bos, adds_bos_by_default)?,
            added_eos: added("eos", eos, false)?,
            eos,
            vocabulary,
            algorithm,
        })
    }

    pub fn vocabulary_size(&self) -> usize {
        self.vocabulary.len()
    }

    pub fn encode(&self, prompt: &str) -> Result<Vec<u32>> {
        let mut ids = Vec::from_iter(self.added_bos);
        for fragment in self.vocabulary.split_at_special_tokens(prompt) {
            match (fragment, &self.algorithm) {
                (Fragment::Special(id), _) => ids.push(id),
                (Fragment::Text(text), Algorithm::SentencePiece(algorithm)) => {
                    ids.extend(algorithm.encode(&self.vocabulary, text)?)
                }
                (Fragment::Text(text), Algorithm::ByteLevelBpe(algorithm)) => {
                    ids.extend(algorithm.encode(&self.vocabulary, text)?)
                }
            }
        }
        ids.extend(self.added_eos);
        Ok(ids)
    }

    /// The bytes that a token adds to the text, which may be only a part of a character.
    pub fn decode(&self, id: u32) -> Vec<u8> {
        let (text, token_type) = self.vocabulary.token(id);
        match (token_type, &self.algorithm) {
            (TokenType::Control | TokenType::Unused, _) => Vec::new(),
            (TokenType::UserDefined, _) => text.into(),
            (TokenType::Byte(byte), _) => vec![byte],
            (TokenType::Normal, Algorithm::SentencePiece(_)) => sentencepiece::decode(text),
            (TokenType::Normal, Algorithm::ByteLevelBpe(_)) => byte_level::decode(text),
        }
    }

    /// Whether the token ends the text or a turn of a chat.
    pub fn ends_generation(&self, id: u32) -> bool {
        self.eos == Some(id) || self.vocabulary.ends_turn(id)
    }
}

/// Takes the text from the front of `bytes`, and leaves a last character that the next token may complete.
pub fn take_whole_characters(bytes: &mut Vec<u8>) -> String {
    let unfinished = bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
    let whole = bytes.drain(..bytes.len() - unfinished);
    String::from_utf8_lossy(whole.as_slice()).into_owned()
}
