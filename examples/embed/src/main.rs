//! Ranks sentences by their likeness to a query: `embed QUERY SENTENCE...`.

use kernelsmith::{View, ViewMut};
use std::io::Write;
use tokenizers::{Encoding, PaddingParams, Tokenizer};

mod minilm {
    include!(concat!(env!("OUT_DIR"), "/minilm.rs"));
}

kernelsmith::kernel! {
    /// The cosine between the first sentence and each. A sentence is the sum of its tokens' states.
    fn likeness(states: f32[sentence, token, d], is_token: bool[sentence, token]) -> f32[sentence] {
        let sum = sum_over(only(token, is_token), states);
        let unit = sum / sqrt(sum_over(d, sum * sum));
        sum_over(d, unit * unit[sentence = 0])
    }
}

/// The model has a position for so many tokens.
const MAX_TOKENS: usize = 512;

fn main() -> tokenizers::Result<()> {
    let sentences: Vec<String> = std::env::args().skip(1).collect();
    if sentences.len() < 2 {
        return Err("usage: embed QUERY SENTENCE...".into());
    }
    let mut tokenizer = Tokenizer::from_bytes(include_bytes!("../model/tokenizer.json"))?;
    tokenizer.with_padding(Some(PaddingParams::default())).with_truncation(None)?;
    let encodings = tokenizer.encode_batch(sentences.clone(), true)?;
    let shape = [encodings.len(), encodings[0].len()];
    if shape[1] > MAX_TOKENS {
        return Err(
            format!("a sentence has {} tokens, and the limit is {MAX_TOKENS}", shape[1]).into()
        );
    }
    let all = |field: fn(&Encoding) -> &[u32]| {
        Vec::from_iter(encodings.iter().flat_map(field).map(|&number| i64::from(number)))
    };
    let (ids, mask, segments) =
        (all(Encoding::get_ids), all(Encoding::get_attention_mask), all(Encoding::get_type_ids));

    let model = minilm::Model::new()?;
    let states = model.session().run(
        View::new(&ids, &shape)?,
        View::new(&mask, &shape)?,
        View::new(&segments, &shape)?,
    )?;

    let (is_token, mut cosines) =
        (Vec::from_iter(mask.iter().map(|&bit| bit == 1)), vec![0.0_f32; shape[0]]);
    likeness(&states, View::new(&is_token, &shape)?, ViewMut::from(&mut cosines))?;
    let mut ranked: Vec<_> = cosines.into_iter().zip(&sentences).skip(1).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    for (cosine, sentence) in ranked {
        writeln!(std::io::stdout(), "{cosine:6.3}  {sentence}")?;
    }
    Ok(())
}
