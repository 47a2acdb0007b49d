//! The ids of a prompt, through `--print-ids`.

use crate::generate;
use crate::support::Program;
use crate::vocabulary::{Keys, array, file_of, sentencepiece, text, vocabulary};
use gguf_rs_lib::format::metadata::MetadataValue as Value;

fn print_ids(program: &Program, prompt: &str) -> Vec<usize> {
    let printed = program.run(&["--print-ids", "--prompt", prompt]).unwrap();
    printed.trim_end().split_terminator(',').map(|id| id.parse().unwrap()).collect()
}

/// The tokens of a prompt, with spaces between them.
fn tokens(keys: &Keys, prompt: &str) -> String {
    let Value::Array(all) = &keys["tokenizer.ggml.tokens"] else { unreachable!() };
    let ids = print_ids(&generate(&file_of(keys)), prompt);
    let tokens: Vec<_> = ids.iter().map(|&id| all.values[id].as_str().unwrap()).collect();
    tokens.join(" ")
}

fn with(mut keys: Keys, key: &'static str, value: Value) -> Keys {
    keys.insert(key, value);
    keys
}

fn with_bos(pre_tokenizer: &str, tokens: &str, merges: &[&str]) -> Keys {
    let keys = vocabulary(pre_tokenizer, &format!("control:BOS {tokens}"), merges);
    with(keys, "tokenizer.ggml.bos_token_id", Value::U32(0))
}

#[test]
fn the_pre_tokenizer_decides_on_bos_unless_the_file_does() {
    for (name, by_default) in
        [("llama-bpe", "BOS a"), ("tekken", "BOS a"), ("falcon3", "BOS a"), ("smollm", "a")]
    {
        let keys = with_bos(name, "a", &[]);
        assert_eq!(tokens(&keys, "a"), by_default, "{name}");
        for (is_added, want) in [(true, "BOS a"), (false, "a")] {
            let keys = with(keys.clone(), "tokenizer.ggml.add_bos_token", Value::Bool(is_added));
            assert_eq!(tokens(&keys, "a"), want, "{name}");
        }
    }
}

#[test]
fn special_tokens_in_a_prompt_stay_whole() {
    let keys =
        vocabulary("smollm", "a b < > control:<|im_start|> user:<a> user:a>bb <|eot_id|>", &[]);
    assert_eq!(tokens(&keys, "<|im_start|>a<a><|im_start|>"), "<|im_start|> a <a> <|im_start|>");
    assert_eq!(tokens(&keys, "<a>bb"), "< a>bb", "the longer of two that overlap");
    assert_eq!(tokens(&keys, "a<|eot_id|>b"), "a <|eot_id|> b", "though its type is normal");
}

#[test]
fn merges_go_by_rank_and_then_from_the_left() {
    let keys = vocabulary("gpt-2", "a b c ab bc aa abc", &["b c", "a b", "a a"]);
    assert_eq!(tokens(&keys, "abc"), "a bc");
    assert_eq!(tokens(&keys, "aaaaab"), "aa aa ab");
    assert_eq!(tokens(&keys, "aaa"), "aa a");
    let keys = with_bos("llama-bpe", "a b c bc abc", &["b c"]);
    assert_eq!(tokens(&keys, "abc"), "BOS abc", "Llama 3 keeps a word that is a token");
}

#[test]
fn every_byte_of_a_prompt_is_encoded() {
    let keys = vocabulary("gpt-2", "a b Ċ Ġ ĉ Ã © Ń", &[]);
    assert_eq!(tokens(&keys, "a\nb"), "a Ċ b");
    assert_eq!(tokens(&keys, " \téí \n"), "Ġ ĉ Ã © Ã Ń Ġ Ċ");
}

/// Every pair here has a merge, so only the boundary of a word keeps two symbols apart.
#[test]
fn each_pre_tokenizer_cuts_its_own_words() {
    let merges = ["1 2", "12 3", "123 4", "a B", "' S", ". Ċ"];
    for (name, want) in [
        ("gpt-2", "1234 aB ' S . Ċ"),
        ("smollm", "1 2 3 4 aB ' S . Ċ"),
        ("default", "123 4 aB ' S . Ċ"),
        ("deepseek-coder", "1 2 3 4 aB ' S . Ċ"),
        ("deepseek-llm", "1234 aB ' S . Ċ"),
        ("deepseek-v3", "123 4 aB 'S .Ċ"),
        ("qwen2", "1 2 3 4 aB 'S .Ċ"),
        ("llama-bpe", "BOS 123 4 aB 'S .Ċ"),
        ("tekken", "BOS 1 2 3 4 a B 'S .Ċ"),
        ("gpt-4o", "123 4 a B 'S .Ċ"),
    ] {
        let keys = with_bos(name, "1 2 3 4 a B ' S . Ċ 12 123 1234 aB 'S .Ċ", &merges);
        assert_eq!(tokens(&keys, "1234aB'S.\n"), want, "{name}");
    }
}

#[test]
fn sentencepiece_keeps_spaces_and_falls_back_to_bytes() {
    let keys = sentencepiece("Hi ▁Hi ii ▁ H i <0xC3> <0xA9>");
    assert_eq!(tokens(&keys, "Hi"), "<s> ▁Hi");
    assert_eq!(tokens(&keys, " Hi"), "<s> ▁ ▁Hi");
    assert_eq!(tokens(&keys, "Hiiiié"), "<s> ▁Hi ii i <0xC3> <0xA9>");
    assert_eq!(tokens(&keys, "Hi</s>Hi"), "<s> ▁Hi </s> ▁Hi");
    assert_eq!(tokens(&keys, ""), "<s>");
    for (key, value, want) in [
        ("tokenizer.ggml.add_space_prefix", Value::Bool(false), "<s> Hi </s> ▁Hi"),
        ("tokenizer.ggml.add_eos_token", Value::Bool(true), "<s> ▁Hi </s> ▁ ▁Hi </s>"),
        ("general.name", text("Phi-3-mini"), "<s> ▁Hi </s> ▁Hi"),
    ] {
        assert_eq!(tokens(&with(keys.clone(), key, value), "Hi</s> Hi"), want, "{key}");
    }
}

#[test]
fn a_key_need_not_be_in_snake_case() {
    let keys = with(vocabulary("gpt-2", "a", &[]), "command-r.Context", Value::U32(1));
    assert_eq!(tokens(&keys, "a"), "a");
}

#[test]
fn a_bad_vocabulary_gets_its_cause() {
    let changed = |key, value| with(vocabulary("gpt-2", "a b", &[]), key, value);
    for (keys, cause) in [
        (vocabulary("novel", "a", &[]), "pre-tokenizer `novel` is not supported"),
        (vocabulary("gpt-2", "", &[]), "vocabulary is empty"),
        (vocabulary("gpt-2", "b", &[]), "no tokens for \"a\""),
        (sentencepiece("▁"), "no tokens for \"a\""),
        (vocabulary("gpt-2", "a", &["aa"]), "merge \"aa\" is not a pair"),
        (vocabulary("llama-bpe", "a", &[]), "no `tokenizer.ggml.bos_token_id`"),
        (changed("tokenizer.ggml.model", text("bert")), "tokenizer is `bert`"),
        (changed("tokenizer.ggml.model", text("none")), "no tokenizer"),
        (
            changed("tokenizer.ggml.bos_token_id", Value::U32(2)),
            "bos_token_id` is 2, but it has only 2",
        ),
        (changed("tokenizer.ggml.eot_token_id", Value::U32(9)), "eot_token_id` is 9"),
        (changed("tokenizer.ggml.token_type", array([1], Value::I32)), "1 elements for 2 tokens"),
        (
            changed("tokenizer.ggml.add_bos_token", text("yes")),
            "add_bos_token` has an unusable value",
        ),
    ] {
        generate(&file_of(&keys)).assert_refuses(&["--print-ids", "--prompt", "a"], cause);
    }
}

/// Each `.inp` file holds test strings, and its `.out` file their ids without BOS, one string to a line.
#[test]
#[ignore = "needs LLAMA_CPP_VOCABULARIES to name the `models` folder of llama.cpp's source"]
fn ids_are_those_of_llama_cpp() {
    let folder = std::env::var("LLAMA_CPP_VOCABULARIES").unwrap();
    let names = "command-r deepseek-coder deepseek-llm falcon gpt-2 llama-bpe llama-spm mpt phi-3 \
                 qwen2 qwen35 refact starcoder";
    for name in names.split(' ') {
        let path = format!("{folder}/ggml-vocab-{name}.gguf");
        let program = generate(&std::fs::read(&path).unwrap());
        let [prompts, lines] = ["inp", "out"]
            .map(|suffix| std::fs::read_to_string(format!("{path}.{suffix}")).unwrap());
        let prompts: Vec<_> = prompts.split_terminator("\n__ggml_vocab_test__\n").collect();
        assert_eq!(prompts.len(), lines.lines().count(), "{name}");
        let bos = print_ids(&program, "");
        for (prompt, line) in prompts.iter().zip(lines.lines()) {
            let ids = line.split_whitespace().map(|id| id.parse().unwrap());
            let want: Vec<_> = bos.iter().copied().chain(ids).collect();
            assert_eq!(print_ids(&program, prompt), want, "{name}: {prompt:?}");
        }
        println!("{name}: {} strings", prompts.len());
    }
}
