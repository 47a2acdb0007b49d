//! The tokens of a GGUF file, and which of them are special.

use crate::metadata::{FromValue, Metadata};
use anyhow::{Context, Result, ensure};
use std::cmp::Reverse;
use std::collections::HashMap;

/// Tokens that end a text, a turn of a chat, or a file in a code model's output.
///
/// A file has one EOS token, and most list no others, so the rest are known by name. They are control tokens even
/// where a converter has marked them as normal.
const END_NAMES: &[&str] = &[
    "</s>",
    "<eos>",
    "[EOS]",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<｜end▁of▁sentence｜>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|eot|>",
    "<|im_end|>",
    "<|end|>",
    "<end_of_turn>",
    "<end_of_utterance>",
    "<EOT>",
    "_<EOT>",
    "▁<EOT>",
    "[EOT]",
    "<|fim_pad|>",
    "<fim_pad>",
    "<fim-pad>",
    "<|repo_name|>",
    "<reponame>",
    "<|file_sep|>",
];

/// The keys under which a file may list such tokens, as in `tokenizer.ggml.eot_token_id`.
const END_KEYS: [&str; 5] = ["eot", "eom", "fim_pad", "fim_rep", "fim_sep"];

/// The markers of a fill-in-the-middle prompt, which are also control tokens whatever the file says.
const INFILL_NAMES: &[[&str; 3]] = &[
    ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"],
    ["<fim_prefix>", "<fim_suffix>", "<fim_middle>"],
    ["<fim-prefix>", "<fim-suffix>", "<fim-middle>"],
    ["<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"],
    ["<PRE>", "<SUF>", "<MID>"],
    ["▁<PRE>", "▁<SUF>", "▁<MID>"],
];

#[derive(Clone, Copy, PartialEq)]
pub enum TokenType {
    Normal,
    /// Matched whole in a prompt, and never printed. The unknown token is one too.
    Control,
    /// Matched whole in a prompt, and printed as it is spelled.
    UserDefined,
    Unused,
    /// A token such as `<0x0A>`, for text that has no other.
    Byte(u8),
}

impl TokenType {
    /// Reads an element of `tokenizer.ggml.token_type`, whose numbers are SentencePiece's.
    fn new(number: u32, text: &str) -> Self {
        let byte = || u8::from_str_radix(text.strip_prefix("<0x")?.strip_suffix('>')?, 16).ok();
        match number {
            1 => Self::Normal,
            2 | 3 => Self::Control,
            4 => Self::UserDefined,
            6 => byte().map_or(Self::Normal, Self::Byte),
            _ => Self::Unused,
        }
    }
}

/// A part of a prompt.
pub enum Fragment<'a> {
    Text(&'a str),
    Special(u32),
}

pub struct Vocabulary<'a> {
    texts: Vec<&'a str>,
    types: Vec<TokenType>,
    ids: HashMap<&'a str, u32>,
    ends: Vec<u32>,
    /// Phi-3's chat tokens swallow the white space after them. Only the model's name says so.
    is_phi3: bool,
}

impl<'a> Vocabulary<'a> {
    pub fn new(metadata: Metadata<'a>) -> Result<Self> {
        let texts: Vec<&str> = metadata.required("tokenizer.ggml.tokens")?;
        ensure!(!texts.is_empty(), "its vocabulary is empty");
        let name = metadata.optional("general.name")?.unwrap_or("").to_lowercase();
        let mut vocabulary = Self {
            types: vec![TokenType::Normal; texts.len()],
            ids: texts.iter().enumerate().map(|(id, &text)| (text, id as u32)).collect(),
            texts,
            ends: Vec::new(),
            is_phi3: name.contains("phi-3") || name.contains("phi3"),
        };
        if let Some(numbers) = vocabulary.per_token_array(metadata, "tokenizer.ggml.token_type")? {
            let pairs = numbers.into_iter().zip(&vocabulary.texts);
            vocabulary.types = pairs.map(|(number, text)| TokenType::new(number, text)).collect();
        }
        for name in END_NAMES.iter().chain(INFILL_NAMES.as_flattened()) {
            if let Some(id) = vocabulary.id(name) {
                vocabulary.types[id as usize] = TokenType::Control;
            }
        }
        vocabulary.ends = END_NAMES.iter().filter_map(|name| vocabulary.id(name)).collect();
        for key in END_KEYS {
            let id =
                vocabulary.id_under_key(metadata, &format!("tokenizer.ggml.{key}_token_id"))?;
            vocabulary.ends.extend(id);
        }
        Ok(vocabulary)
    }

    pub fn len(&self) -> usize {
        self.texts.len()
    }

    pub fn id(&self, text: &str) -> Option<u32> {
        self.ids.get(text).copied()
    }

    pub fn token(&self, id: u32) -> (&'a str, TokenType) {
        (self.texts[id as usize], self.types[id as usize])
    }

    pub fn ends_turn(&self, id: u32) -> bool {
        self.ends.contains(&id)
    }

    /// The id of a token that the prompt needs in order to spell `source`.
    pub fn needed_id(&self, token: &str, source: &str) -> Result<u32> {
        self.id(token).with_context(|| format!("the vocabulary has no tokens for {source:?}"))
    }

    /// The token id that a key gives, if the file has the key.
    pub fn id_under_key(&self, metadata: Metadata<'_>, key: &str) -> Result<Option<u32>> {
        let (id, len) = (metadata.optional::<u32>(key)?, self.len());
        if let Some(id) = id {
            ensure!((id as usize) < len, "its `{key}` is {id}, but it has only {len} tokens");
        }
        Ok(id)
    }

    /// An array with an element for each token, if the file has the key.
    pub fn per_token_array<T: FromValue<'a>>(
        &self,
        metadata: Metadata<'a>,
        key: &str,
    ) -> Result<Option<Vec<T>>> {
        let (array, tokens) = (metadata.optional::<Vec<T>>(key)?, self.len());
        let len = array.as_ref().map_or(tokens, Vec::len);
        ensure!(len >= tokens, "its `{key}` has {len} elements for {tokens} tokens");
        Ok(array)
    }

    /// Cuts a prompt at its special tokens. Where two overlap, the longer one wins. No text fragment is empty.
    pub fn split_at_special_tokens<'p>(&self, prompt: &'p str) -> Vec<Fragment<'p>> {
        let is_in_prompt = |&id: &u32| {
            let (text, token_type) = self.token(id);
            matches!(token_type, TokenType::Control | TokenType::UserDefined)
                && !text.is_empty()
                && prompt.contains(text)
        };
        let mut specials: Vec<_> = (0..self.len() as u32).filter(is_in_prompt).collect();
        specials.sort_by_key(|&id| Reverse(self.token(id).0.len()));

        let mut fragments = vec![Fragment::Text(prompt)];
        for id in specials {
            fragments = fragments.into_iter().flat_map(|part| self.split_at(id, part)).collect();
        }
        fragments.retain(|fragment| !matches!(fragment, Fragment::Text("")));
        fragments
    }

    fn split_at<'p>(&self, id: u32, fragment: Fragment<'p>) -> Vec<Fragment<'p>> {
        let Fragment::Text(mut rest) = fragment else { return vec![fragment] };
        let special = self.token(id).0;
        let swallows_space = self.is_phi3 && !["<unk>", "<s>", "<|endoftext|>"].contains(&special);
        let mut fragments = Vec::new();
        while let Some((before, after)) = rest.split_once(special) {
            fragments.extend([Fragment::Text(before), Fragment::Special(id)]);
            rest = if swallows_space { after.trim_start_matches(is_ascii_space) } else { after };
        }
        fragments.push(Fragment::Text(rest));
        fragments
    }
}

/// C's `isspace`, which differs from `char::is_ascii_whitespace` by the vertical tab.
fn is_ascii_space(character: char) -> bool {
    character.is_ascii() && character.is_whitespace()
}
