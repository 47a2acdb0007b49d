//! What `--prompt` prints and where it stops, with models that recite a script.

use crate::generate;
use crate::llama::Llama;
use crate::vocabulary::{sentencepiece, vocabulary};
use gguf_rs_lib::format::metadata::MetadataValue as Value;

fn continuation(llama: &Llama, tokens: &str) -> String {
    generate(&llama.bytes()).run(&["--prompt", "a", "--tokens", tokens]).unwrap()
}

#[test]
fn every_token_but_a_control_token_is_printed() {
    let keys = vocabulary("gpt-2", "! a Ċ Ġb control:<tool> user:<thinkĠ> 中", &[]);
    let llama = Llama::reciting(keys, &[1, 0, 2, 3, 4, 5, 6]);
    assert_eq!(continuation(&llama, "6"), "!\n b<thinkĠ>中\n");
}

#[test]
fn sentencepiece_prints_leading_spaces_and_bytes() {
    let llama = Llama::reciting(sentencepiece("▁a ▁Hello <0x0A> ▁▁b"), &[3, 4, 5, 6, 2]);
    assert_eq!(continuation(&llama, "9"), " Hello\n  b\n");
}

#[test]
fn a_character_is_printed_only_when_it_is_whole() {
    let keys = sentencepiece("▁a <0xE2> <0x82> <0xAC> <0xFF> b");
    let llama = Llama::reciting(keys, &[3, 4, 5, 6, 7, 8]);
    assert_eq!(continuation(&llama, "2"), "\n");
    assert_eq!(continuation(&llama, "5"), "€\u{fffd}b\n");
}

#[test]
fn it_stops_at_any_token_that_ends_a_turn() {
    let stopping_at = |token: &str| {
        let keys = vocabulary("gpt-2", &format!("a b {token} c control:EOS"), &[]);
        Llama::reciting(keys, &[0, 1, 2, 3, 4, 0])
            .with("tokenizer.ggml.eos_token_id", Value::U32(4))
    };
    assert_eq!(continuation(&stopping_at("control:<other>"), "9"), "bc\n");
    for token in ["control:<|eot_id|>", "control:<|eom_id|>", "user:<|im_end|>", "<end_of_turn>"] {
        assert_eq!(continuation(&stopping_at(token), "9"), "b\n", "{token}");
    }
    for key in ["tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id"] {
        let llama = stopping_at("control:<other>").with(key, Value::U32(2));
        assert_eq!(continuation(&llama, "9"), "b\n", "{key}");
    }
}

#[test]
fn a_closed_output_ends_it_quietly_and_a_full_one_with_a_message() {
    let program = generate(&Llama::reciting(vocabulary("gpt-2", "a b", &[]), &[0, 1]).bytes());
    program.assert_handles_lost_output(&["--prompt", "a"]);
    program.assert_handles_lost_output(&["--prompt", "a", "--print-ids"]);
    program.assert_handles_lost_output(&["--time"]);
}
