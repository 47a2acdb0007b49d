//! `generate` on tiny files that the tests build. This file checks the logits.

mod files;
mod llama;
mod sampling;
#[path = "../support/mod.rs"]
mod support;
mod text;
mod tokenizer;
mod vocabulary;

use gguf_rs_lib::format::metadata::MetadataValue as Value;
use gguf_rs_lib::tensor::TensorType as Type;
use kernelsmith::Backend;
use llama::{IDS, Llama, VOCABULARY};
use support::{Program, checksum};

fn generate(model: &[u8]) -> Program {
    Program::new(env!("CARGO_BIN_EXE_generate"), model)
}

fn ids() -> String {
    IDS.map(|id| id.to_string()).join(",")
}

#[test]
fn logits_are_those_of_a_plain_model() {
    for (llama, tolerance) in
        [(Llama::new(&[Type::F32, Type::F16]), 2e-3), (Llama::of_every_format(), 0.05)]
    {
        let (got, want) =
            (generate(&llama.bytes()).logits(&["--ids", &ids()]), llama.reference(1.0));
        let error = support::relative_error(&got, &want);
        assert!(error < tolerance, "{error}");
    }
}

/// The checksum holds backends of different CPUs to the same bits. It changes with the last bits of sums.
#[test]
fn logits_have_the_same_bits_however_they_are_computed() {
    let program = generate(&Llama::of_every_format().bytes());
    for backend in Backend::available().map(|backend| backend.to_string()) {
        for (batch, threads) in [("37", "1"), ("1", "2"), ("5", "3")] {
            let logits = program.logits(&[
                "--ids",
                &ids(),
                "--batch",
                batch,
                "--threads",
                threads,
                "--backend",
                &backend,
            ]);
            assert_eq!(
                checksum(&logits),
                1_533_511_161,
                "{batch} at a time on {threads} threads of {backend}"
            );
        }
    }
}

#[test]
fn text_is_the_greedy_continuation() {
    let program = generate(&Llama::of_every_format().bytes());
    let text = program.run(&["--prompt", "ABC", "--tokens", "6"]).unwrap();
    let ids: Vec<_> =
        format!("ABC{}", text.trim_end()).bytes().map(|byte| usize::from(byte - b'!')).collect();
    let logits =
        program.logits(&["--ids", &ids.iter().map(usize::to_string).collect::<Vec<_>>().join(",")]);
    let likeliest =
        |row: &[f32]| (0..VOCABULARY).rev().max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap();
    assert_eq!(
        logits.chunks(VOCABULARY).skip(2).take(6).map(likeliest).collect::<Vec<_>>(),
        ids[3..]
    );
}

#[test]
fn the_rotary_attention_factor_scales_queries_and_keys() {
    let llama = Llama::new(&[Type::F32]).with("llama.rope.scaling.attn_factor", Value::F32(1.25));
    let got = generate(&llama.bytes()).logits(&["--ids", &ids()]);
    let [error, error_if_ignored] =
        [1.25, 1.0].map(|gain| support::relative_error(&got, &llama.reference(gain)));
    assert!(error < 3e-3 && error_if_ignored > 0.1, "{error}, {error_if_ignored}");
}
