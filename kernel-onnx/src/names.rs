//! Distinct names for what is generated.

use std::collections::{BTreeMap, BTreeSet};

const RUST_KEYWORDS: &str = "abstract as async await become box break const continue crate do dyn else enum extern false final fn \
    for gen if impl in let loop macro match mod move mut override priv pub ref return self static struct super trait true try \
    type typeof union unsafe unsized use virtual where while yield";
/// The further words that mean something in a spec's signature.
const SPEC_KEYWORDS: &str = "format output";
/// The characters of an identifier. Names in models can be whole paths, of which the end says most.
const MAX_IDENTIFIER_LEN: usize = 40;

#[derive(Default)]
pub(crate) struct Names {
    taken: BTreeSet<String>,
    /// The last number that each wish was given.
    numbers: BTreeMap<String, usize>,
}

impl Names {
    /// Names that are good in Rust and in a spec.
    pub(crate) fn of_identifiers() -> Self {
        Self::without(&[RUST_KEYWORDS, SPEC_KEYWORDS])
    }

    fn without(lists: &[&str]) -> Self {
        let taken = lists.iter().flat_map(|list| list.split_whitespace()).map(String::from);
        Self { taken: taken.collect(), ..Self::default() }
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

/// A Rust identifier for each of a model's inputs or outputs, which is none of the words in `reserved`.
///
/// No port gets a name that is another's own, so the numbers that tell equal ones apart come last.
pub(crate) fn port_identifiers(ports: &[&str], reserved: &str) -> Vec<String> {
    let mut names = Names::without(&[RUST_KEYWORDS, reserved]);
    let mut all: Vec<_> = ports.iter().map(|port| identifier(port)).collect();
    let mut waiting: Vec<_> = (0..ports.len()).collect();
    waiting.sort_by_key(|&place| all[place] != ports[place]);
    waiting.retain(|&place| !names.try_to_take(&all[place]));
    for place in waiting {
        all[place] = names.unique(&all[place]);
    }
    all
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
    fn a_port_keeps_its_own_name() {
        assert_eq!(
            port_identifiers(&["Output", "output", "output_2", "type", "result"], "result"),
            ["output_3", "output", "output_2", "type_2", "result_2"]
        );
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
