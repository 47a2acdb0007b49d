//! Files and requests that are unusual or bad.

use crate::generate;
use crate::llama::{Llama, VOCABULARY};
use crate::vocabulary::{array, text, vocabulary};
use gguf_rs_lib::format::metadata::MetadataValue as Value;
use gguf_rs_lib::tensor::TensorType as Type;

fn plain() -> Llama {
    Llama::new(&[Type::Q8_0])
}

fn changed(change: impl FnOnce(&mut Llama)) -> Vec<u8> {
    let mut llama = plain();
    change(&mut llama);
    llama.bytes()
}

fn with_key(key: &'static str, value: Value) -> Vec<u8> {
    plain().with(key, value).bytes()
}

fn with_version(version: [u8; 4]) -> Vec<u8> {
    let mut file = plain().bytes();
    file[4..8].copy_from_slice(&version);
    file
}

#[test]
fn other_spellings_of_a_model_give_the_same_logits() {
    let logits = |file: &[u8]| generate(file).logits(&["--ids", "3,1,4"]);
    let want = logits(&plain().bytes());
    for (spelling, file) in [
        ("version 2", with_version(2_u32.to_le_bytes())),
        ("a scaling factor of 0", with_key("llama.rope.scaling.factor", Value::F32(0.0))),
        ("a linear scale of 0", with_key("llama.rope.scale_linear", Value::F32(0.0))),
        ("joined from a split model", with_key("split.count", Value::U16(0))),
        ("split into one file", with_key("split.count", Value::U16(1))),
        ("a signed size", with_key("llama.attention.head_count_kv", Value::I32(2))),
        ("wider alignment", with_key("general.alignment", Value::U32(4096))),
    ] {
        assert_eq!(logits(&file), want, "{spelling}");
    }
}

#[test]
fn a_bad_file_gets_its_cause() {
    let whole = plain().bytes();
    let later_part = changed(|llama| llama.metadata = [("split.count", Value::U16(3))].into());
    let bias = ("blk.0.attn_q.bias".into(), Type::F32, 1, vec![0; 1024]);
    let embedding = |kind, rows, bytes| {
        changed(|llama| llama.tensors[0] = ("token_embd.weight".into(), kind, rows, bytes))
    };
    for (model, cause) in [
        (b"PK".to_vec(), "not a GGUF file"),
        (whole[..300].to_vec(), "header is cut off"),
        (whole[..whole.len() - 100].to_vec(), "cut off within `blk.1.ffn_down.weight`"),
        (with_version(1_u32.to_le_bytes()), "GGUF version 1"),
        (with_version(3_u32.to_be_bytes()), "big-endian"),
        (with_key("split.count", Value::U16(2)), "2 files of a split model"),
        (later_part, "3 files of a split model"),
        (with_key("general.architecture", text("qwen2")), "architecture is `qwen2`"),
        (with_key("llama.embedding_length", Value::U32(512)), "shape [70, 256], not [70, 512]"),
        (
            with_key("llama.attention.head_count", Value::U32(0)),
            "no usable `llama.attention.head_count`",
        ),
        (
            with_key("llama.attention.head_count_kv", array([2, 2], Value::U32)),
            "kv` has an unusable value",
        ),
        (with_key("llama.attention.causal", Value::Bool(false)), "not causal"),
        (with_key("llama.expert_count", Value::U32(8)), "experts"),
        (with_key("llama.rope.dimension_count", Value::U32(32)), "part of a head"),
        (with_key("llama.rope.scaling.factor", Value::F32(4.0)), "`linear` rotary scaling"),
        (changed(|llama| drop(llama.tensors.pop())), "no `blk.1.ffn_down.weight`"),
        (changed(|llama| llama.tensors.push(bias)), "`blk.0.attn_q.bias` is not supported"),
        (embedding(Type::IQ2_XXS, VOCABULARY, vec![0; 66 * VOCABULARY]), "format IQ2_XXS"),
        (embedding(Type::F32, 0, vec![]), "has no tokens"),
    ] {
        generate(&model).assert_refuses(&["--time"], cause);
    }
}

#[test]
fn a_vocabulary_must_have_the_size_of_the_model() {
    for (tokens, cause) in [
        ("", "vocabulary is empty"),
        ("A B", "has 2 tokens, but its weights have 70"),
        (&"A ".repeat(71), "has 71 tokens, but its weights have 70"),
    ] {
        let model = changed(|llama| llama.metadata.extend(vocabulary("gpt-2", tokens, &[])));
        generate(&model).assert_refuses(&["--prompt", "A"], cause);
    }
}

/// The gains come before activations are quantized, which must not hide them.
#[test]
fn logits_that_are_not_finite_are_refused() {
    for name in ["output_norm.weight", "blk.0.attn_norm.weight", "blk.1.ffn_norm.weight"] {
        for gain in [f32::NAN, f32::INFINITY] {
            let program = generate(&changed(|llama| {
                let tensor = llama.tensors.iter_mut().find(|tensor| tensor.0 == name).unwrap();
                tensor.3[..4].copy_from_slice(&gain.to_le_bytes());
            }));
            program.assert_refuses(&["--prompt", "AB"], "NaN or infinite");
            program.assert_refuses(&["--ids", "1", "--logits", "logits"], "NaN or infinite");
        }
    }
}

#[test]
fn a_bad_request_gets_its_cause() {
    let program = generate(&plain().bytes());
    program.assert_refuses(&["--prompt", "A", "--tokens", "600"], "context of 512");
    program.assert_refuses(&["--prompt", ""], "empty");
    program.assert_refuses(&["--ids", "1,70", "--logits", "unused"], "id 70");
    let program = generate(&with_key("llama.context_length", Value::U32(u32::MAX)));
    program.assert_refuses(&["--prompt", "A", "--tokens", "1000000000"], "limit of 16777216");
}

#[test]
#[cfg(target_os = "linux")]
fn a_cache_that_does_not_fit_in_memory_is_refused() {
    let program = generate(&with_key("llama.context_length", Value::U32(u32::MAX)));
    let within_4_gb = ["sh", "-c", "ulimit -v 4000000 && exec \"$@\"", "sh"];
    let arguments = ["--prompt", "A", "--tokens", "16777215"];
    let message =
        program.run_with(&within_4_gb, &arguments, std::process::Stdio::null()).unwrap_err();
    assert!(message.contains("needs 16384 MiB"), "{message}");
}
