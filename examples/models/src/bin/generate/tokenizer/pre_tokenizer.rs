//! Cuts text into the words within which byte-level BPE merges.
//!
//! A file gives only a name, under `tokenizer.ggml.pre`. The name stands for the patterns that the model was trained
//! with, and a wrong pattern gives plausible ids and worse text, so an unknown name is refused.

use anyhow::{Context, Result, bail};
use fancy_regex::Regex;

pub struct PreTokenizer {
    /// Each pattern cuts the words of the one before it again.
    patterns: Vec<Regex>,
    /// Whether a word that is a token stays whole, even if the merges would not reach it.
    pub prefers_whole_words: bool,
    /// Whether a prompt starts with BOS when the file has no `add_bos_token`.
    pub adds_bos_by_default: bool,
}

impl PreTokenizer {
    pub fn new(name: &str) -> Result<Self> {
        let is_llama3_or_tekken = LLAMA3_NAMES.contains(&name) || TEKKEN_NAMES.contains(&name);
        Ok(Self {
            patterns: patterns(name)?
                .iter()
                .map(|text| Regex::new(text))
                .collect::<Result<_, _>>()?,
            prefers_whole_words: is_llama3_or_tekken || matches!(name, "glm4" | "minicpm5"),
            adds_bos_by_default: is_llama3_or_tekken,
        })
    }

    /// The words of `text`, which together are all of it: the text between two matches is a word too.
    pub fn split<'t>(&self, text: &'t str) -> Result<Vec<&'t str>> {
        let mut words = vec![text];
        for pattern in &self.patterns {
            for word in std::mem::take(&mut words) {
                let mut end = 0;
                for found in pattern.find_iter(word) {
                    let found = found.context("cannot split the prompt into words")?;
                    words.extend([&word[end..found.start()], found.as_str()]);
                    end = found.end();
                }
                words.push(&word[end..]);
            }
            words.retain(|word| !word.is_empty());
        }
        Ok(words)
    }
}

const LLAMA3_NAMES: [&str; 7] =
    ["llama3", "llama-v3", "llama-bpe", "falcon3", "falcon-h1", "midm-2.0", "lfm2"];
const TEKKEN_NAMES: [&str; 2] = ["tekken", "pixtral"];

const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)";
const BLOOM: &str = r" ?[^(\s|.,!?…。，、।۔،)]+";
const CONTRACTION: &str = r"'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])";
/// A run of white space leaves its last character to the word after it.
const SPACES: &str = r"\s*[\r\n]+|\s+(?!\S)|\s+";
/// The one character, such as a space, that a word may have before its letters.
const LEAD: &str = r"[^\r\n\p{L}\p{N}]?";
const DIGIT: &str = r"\p{N}";
const UP_TO_3_DIGITS: &str = r"\p{N}{1,3}";

/// DeepSeek's class for Chinese and Korean, which also spans every script from U+0800 on.
/// llama.cpp leaves the white space out of it.
const DEEPSEEK_CJK: &str = r"[\u0800-\u9fa5\uac00-\ud7ff&&\S]+";
/// The letters with a case that DeepSeek LLM lists. They are fewer than Unicode's.
const DEEPSEEK_LETTERS: &str = concat!(
    r"A-Za-z\u00b5\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u01ba\u01bc-\u01bf\u01c4-\u0293\u0295-\u02af",
    r"\u0370-\u0373\u0376\u0377\u037b-\u037d\u037f\u0386\u0388-\u038a\u038c\u038e-\u03a1",
    r"\u03a3-\u03f5\u03f7-\u0481\u048a-\u052f\u0531-\u0556\u10a0-\u10c5\u13a0-\u13f5",
    r"\u13f8-\u13fd\u1c90-\u1cba\u1cbd-\u1cbf\u1d00-\u1d2b\u1d6b-\u1d77\u1d79-\u1d9a",
    r"\u1e00-\u1f15\u1f18-\u1f1d\u1f20-\u1f45\u1f48-\u1f4d\u1f50-\u1f57\u1f59\u1f5b\u1f5d",
    r"\u1f5f-\u1f7d\u1f80-\u1fb4\u1fb6-\u1fbc\u1fbe\u1fc2-\u1fc4\u1fc6-\u1fcc\u1fd0-\u1fd3",
    r"\u1fd6-\u1fdb\u1fe0-\u1fec\u1ff2-\u1ff4\u1ff6-\u1ffc\u2102\u2107\u210a-\u2113\u2115",
    r"\u2119-\u211d\u2124\u2126\u2128\u212a-\u212d\u212f-\u2134\u2139\u213c-\u213f\u2145-\u2149",
    r"\u214e\u2183\u2184\u2c00-\u2c7b\u2c7e-\u2ce4\u2ceb-\u2cee\u2cf2\u2cf3\ua640-\ua66d",
    r"\ua680-\ua69b\ua722-\ua76f\ua771-\ua787\ua78b-\ua78e\uab70-\uabbf\ufb00-\ufb06",
    r"\ufb13-\ufb17\uff21-\uff3a\uff41-\uff5a\x{10400}-\x{1044f}\x{104b0}-\x{104d3}",
    r"\x{104d8}-\x{104fb}\x{10c80}-\x{10cb2}\x{10cc0}-\x{10cf2}\x{118a0}-\x{118df}",
    r"\x{1e900}-\x{1e943}",
);

fn patterns(name: &str) -> Result<Vec<String>> {
    let owned = |patterns: &[&str]| patterns.iter().map(|&pattern| pattern.into()).collect();
    Ok(match name {
        _ if LLAMA3_NAMES.contains(&name) => vec![gpt4_pattern(UP_TO_3_DIGITS)],
        _ if TEKKEN_NAMES.contains(&name) => vec![camel_case_pattern("", DIGIT)],
        "dbrx" | "smaug-bpe" | "glm4" | "chatglm-bpe" => vec![gpt4_pattern(UP_TO_3_DIGITS)],
        "qwen2" | "deepseek-r1-qwen" | "stablelm2" | "megrez" | "hunyuan" | "kormo" | "grok-2" => {
            vec![gpt4_pattern(DIGIT)]
        }
        "minicpm5" => owned(&[UP_TO_3_DIGITS, &gpt4_pattern(r"\p{N}+")]),
        "qwen35" => vec![format!(
            r"{CONTRACTION}|{LEAD}[\p{{L}}\p{{M}}]+|{DIGIT}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{SPACES}"
        )],
        "seed-coder" => {
            vec![format!(r"{CONTRACTION}|{LEAD}\p{{L}}+|{DIGIT}| ?[^\s\p{{L}}\p{{N}}]+|{SPACES}")]
        }
        "gpt-4o" | "llama4" | "kanana2" => {
            vec![camel_case_pattern(&format!("(?:{CONTRACTION})?"), UP_TO_3_DIGITS)]
        }
        "gpt-2" | "phi-2" | "mpt" | "olmo" | "jais" | "trillion" | "granite-docling"
        | "gigachat" | "mellum" | "a.x-4.0" | "exaone4" => owned(&[GPT2]),
        "smollm" | "starcoder" | "refact" | "command-r" | "codeshell" | "exaone" | "minerva-7b" => {
            owned(&[DIGIT, GPT2])
        }
        "default" => owned(&[r"[\p{P}$+<=>^~|]+", GPT2, r"\p{N}+", "[0-9]{3}"]),
        "falcon" => owned(&[r"[\p{P}$+<=>^~|`]+", GPT2, "[0-9]{3}"]),
        "bloom" | "poro-chat" | "gpt3-finnish" => owned(&[BLOOM]),
        "viking" => owned(&[BLOOM, DIGIT]),
        "deepseek-coder" => owned(&[r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", DEEPSEEK_CJK, DIGIT]),
        "deepseek-llm" => owned(&[
            r"[\r\n]",
            &format!(r"\s?[{DEEPSEEK_LETTERS}]+"),
            r"\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3001\u3002]+",
            r"\s+$",
            DEEPSEEK_CJK,
            r"\p{N}+",
        ]),
        "deepseek-v3" | "hunyuan-dense" => owned(&[
            UP_TO_3_DIGITS,
            r"[\u4e00-\u9fa5\u3040-\u30ff]+",
            &format!(
                r"[!-/:-@\[-`{{-~][A-Za-z]+|[^\r\n\p{{L}}\p{{P}}\p{{S}}]?[\p{{L}}\p{{M}}]+| ?[\p{{P}}\p{{S}}]+[\r\n]*|{SPACES}"
            ),
        ]),
        _ => bail!("its pre-tokenizer `{name}` is not supported"),
    })
}

/// GPT-4's pattern, which other models vary only in how they group digits.
fn gpt4_pattern(number: &str) -> String {
    format!(r"{CONTRACTION}|{LEAD}\p{{L}}+|{number}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}")
}

/// The pattern of GPT-4o and Tekken, in which a capital after a small letter starts a new word.
///
/// As in llama.cpp, only ASCII letters have a case here. Any other letter counts as both.
fn camel_case_pattern(suffix: &str, number: &str) -> String {
    let upper = r"[\p{L}\p{M}&&[^a-z]]";
    let lower = r"[\p{L}\p{M}&&[^A-Z]]";
    let word = format!("{LEAD}{upper}*{lower}+{suffix}|{LEAD}{upper}+{lower}*{suffix}");
    format!(r"{word}|{number}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}")
}
