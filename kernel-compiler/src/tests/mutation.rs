//! Valid specs, damaged at random: the compiler must not panic, and must write Rust.
//! `MUTATIONS` sets the number of cases.

use super::{SPECS, errors, expand, tokens};
use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};

const EXTRAS: &str = "0 1 4294967295 99999999999999999999 1e999 -1 'a' \"text\" 'life _ r#fn é self
    () [] {} [..] [k] [c = 0] (x, x) [c = 2 - index(c)] len index dot sum_over e8m0 f64 i32 @ $ ? .";

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) as usize % bound
    }
}

/// Every token at any depth, in order.
fn flattened(stream: TokenStream) -> Vec<TokenTree> {
    let with_contents = |token: TokenTree| match &token {
        TokenTree::Group(group) => [vec![token.clone()], flattened(group.stream())].concat(),
        _ => vec![token],
    };
    stream.into_iter().flat_map(with_contents).collect()
}

/// Replaces the token at `place`, counted as `flattened` does.
fn replaced(stream: TokenStream, place: &mut usize, new: &[TokenTree]) -> TokenStream {
    let replace = |token: TokenTree| {
        *place = place.wrapping_sub(1);
        match token {
            _ if *place == usize::MAX => new.to_vec(),
            TokenTree::Group(group) => {
                vec![Group::new(group.delimiter(), replaced(group.stream(), place, new)).into()]
            }
            token => vec![token],
        }
    };
    stream.into_iter().flat_map(replace).collect()
}

fn mutated(spec: TokenStream, donors: &[TokenTree], random: &mut Random) -> TokenStream {
    let own = flattened(spec.clone());
    let mut place = random.below(own.len());
    let (old, donor) = (own[place].clone(), donors[random.below(donors.len())].clone());
    // A token of the same kind often leaves the syntax valid, and so reaches the later stages.
    let same_kind =
        |token: &&TokenTree| std::mem::discriminant(*token) == std::mem::discriminant(&old);
    let kin: Vec<_> = own.iter().filter(same_kind).collect();
    let new = match random.below(8) {
        0 => vec![],
        1 => vec![donor],
        2 => vec![old, donor],
        3 => vec![Group::new(Delimiter::None, old.into()).into()],
        _ => vec![kin[random.below(kin.len())].clone()],
    };
    replaced(spec, &mut place, &new)
}

#[test]
fn damaged_specs_give_rust_and_no_panic() {
    let (shared, kernels) = SPECS.split_once("\n\n").unwrap();
    let kernels: Vec<_> = tokens(kernels).into_iter().collect();
    let is_body = |token: &TokenTree| matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::Brace);
    let kernels: Vec<TokenStream> =
        kernels.split_inclusive(is_body).map(|kernel| kernel.iter().cloned().collect()).collect();
    let donors = flattened(tokens(&format!("{SPECS} {EXTRAS}")));

    let cases = std::env::var("MUTATIONS").map_or(1000, |count| count.parse().unwrap());
    let (mut random, mut accepted) = (Random(4), 0);
    for case in 0..cases {
        let mut parts = [tokens(shared), kernels[case % kernels.len()].clone()];
        for _ in 0..=random.below(2) {
            let part = &mut parts[usize::from(random.below(5) > 0)];
            *part = mutated(part.clone(), &donors, &mut random);
        }
        let spec: TokenStream = parts.into_iter().collect();
        let expansion =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| expand(spec.clone())))
                .unwrap_or_else(|_| panic!("the compiler panics on: {spec}"));
        if let Err(error) = syn::parse2::<syn::File>(expansion.clone()) {
            panic!("{error}, in the expansion of: {spec}");
        }
        accepted += usize::from(errors(expansion).is_empty());
    }
    assert!((cases / 20..cases / 2).contains(&accepted), "{accepted} of {cases} were accepted");
}
