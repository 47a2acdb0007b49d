//! Distinct names for what is generated.

use std::collections::{BTreeMap, BTreeSet};

/// Rust's keywords, and the words that mean something in a spec's signature.
const RESERVED: &str = "abstract as async await become box break const continue crate do dyn else enum extern false final fn \
    for gen if impl in let loop macro match mod move mut override priv pub ref return self static struct super trait true try \
    type typeof union unsafe unsized use virtual where while yield format output";
/// The characters of an identifier. Names in models can be whole paths, of which the end says most.
const MAX_IDENTIFIER_LEN: usize = 40;

#[derive(Default)]
pub(crate) struct Names {
    taken: BTreeSet<String>,
    /// The last number that each wish was given.
    numbers: BTreeMap<String, usize>,
}

impl Names {
    pub(crate) fn of_identifiers() -> Self {
        Self { taken: RESERVED.split_whitespace().map(String::from).collect(), ..Self::default() }
    }

    pub(crate) fn reserve(&mut self, name: &str) {
        self.taken.insert(name.into());
    }

    pub(crate) fn try_to_take(&mut self, name: &str) -> bool {
        self.taken.insert(name.into())
    }

    /// The wish if that is free, or else with a number after it.
    pub(crate) fn unique(&mut self, wish: &str) -> String {
        let mut name = wish.to_string();
        while !self.taken.insert(name.clone()) {
            let number = self.numbers.entry(wish.into()).or_insert(1);
            *number += 1;
            name = format!("{wish}_{number}");
        }
        name
    }
}

/// Any text as an identifier in snake case, of ASCII letters, digits and single underscores.
pub(crate) fn identifier(text: &str) -> String {
    let mut spaced = String::new();
    for (letter, before) in text.chars().zip(" ".chars().chain(text.chars())) {
        if letter.is_ascii_uppercase() && before.is_ascii_lowercase() {
            spaced.push(' ');
        }
        spaced.push(if letter.is_ascii_alphanumeric() { letter.to_ascii_lowercase() } else { ' ' });
    }
    let joined = spaced.split_whitespace().collect::<Vec<_>>().join("_");
    let end = joined[joined.len().saturating_sub(MAX_IDENTIFIER_LEN)..].trim_start_matches('_');
    if end.starts_with(|first: char| first.is_ascii_lowercase()) {
        end.into()
    } else {
        format!("value_{end}").trim_end_matches('_').into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_becomes_an_identifier() {
        let names = [
            "/encoder/layer.0/Add_1",
            "save_infer_model/scale_0.tmp_1",
            "DynamicDimension.0",
            "683",
            "",
            "\"); é",
        ];
        let expected = [
            "encoder_layer_0_add_1",
            "save_infer_model_scale_0_tmp_1",
            "dynamic_dimension_0",
            "value_683",
            "value",
            "value",
        ];
        assert_eq!(names.map(identifier), expected);
    }

    #[test]
    fn a_name_that_is_taken_gets_a_number() {
        let mut names = Names::of_identifiers();
        assert_eq!(
            ["x_2", "x", "x", "type"].map(|wish| names.unique(wish)),
            ["x_2", "x", "x_3", "type_2"]
        );
    }
}
