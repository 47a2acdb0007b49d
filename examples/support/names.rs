//! Picks the library's op for a case, whose one name may stand for several.

use kernelsmith::formats;
use serde_json::{Map, Value};

/// The name of the op, with the attributes changed to those that it takes.
pub(super) fn choose(op: &str, case: &Value, attributes: &mut Map<String, Value>) -> String {
    let (inputs, output) = (&case["inputs"], &case["outputs"][0]["dtype"]);
    let rank = inputs[0]["shape"].as_array().map_or(0, Vec::len);
    let is_in_blocks = |i: usize| inputs[i]["dtype"].as_str().and_then(formats::find).is_some();
    match op {
        "dequantize" | "gather" | "linear" if is_in_blocks(0) || is_in_blocks(1) => {
            attributes.retain(|name, value| name != "axis" || *value != 0);
            format!("{op}_blocks")
        }
        "conv" | "conv_transpose" | "max_pool" | "avg_pool" => {
            format!("{op}{}d", rank.saturating_sub(2))
        }
        "resize" | "pad" => match attributes.remove("mode").as_ref().and_then(Value::as_str) {
            None | Some("constant") => op.into(),
            Some(mode) => {
                attributes.remove("value");
                format!("{op}_{mode}")
            }
        },
        "gather" if inputs[0]["dtype"] != *output => "gather_f32".into(),
        "quantize" => output
            .as_str()
            .and_then(formats::find)
            .map_or(op.into(), |format| format!("{op}_{format}")),
        "argmax" if output == "i64" => "argmax_i64".into(),
        "rotary" if attributes.remove("interleaved") == Some(true.into()) => {
            "rotary_interleaved".into()
        }
        "attention" => {
            attributes.entry("causal_offset").or_insert(i32::MAX.into());
            match inputs[3]["dtype"].as_str() {
                None => op.into(),
                Some("bool") => "attention_masked".into(),
                Some(_) => "attention_biased".into(),
            }
        }
        _ => op.into(),
    }
}

/// The axes that an op sums its second input over, in order.
pub(super) fn summed_axes(op: &str) -> Option<&'static [isize]> {
    match op {
        "linear" | "linear_blocks" => Some(&[-1]),
        "matmul" => Some(&[-2]),
        "conv1d" => Some(&[2, 1]),
        "conv2d" => Some(&[2, 3, 1]),
        "conv_transpose1d" => Some(&[2, 0]),
        "conv_transpose2d" => Some(&[2, 3, 0]),
        _ => None,
    }
}
