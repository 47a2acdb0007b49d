//! What specs expand to.

use super::{SPECS, errors, expand, tokens};
use insta::assert_snapshot;

fn pretty(specs: &str) -> String {
    prettyplease::unparse(&syn::parse2(expand(tokens(specs))).unwrap())
}

#[test]
fn elementwise() {
    assert_snapshot!(pretty(
        "pub fn leaky(x: f32 | affine<u8>; alpha: f32) -> f16 { if x < 0.0 { alpha * x } else { x } }"
    ));
}

#[test]
fn reduction() {
    assert_snapshot!(pretty(
        "fn rows(x: f32[.., k]; k: axis) -> (i8[.., k], f32[..]) { let top = max_over(k, x); (x / top, top) }"
    ));
}

#[test]
fn stub() {
    assert_snapshot!(pretty("#[cfg(unix)] fn add(a: f32, b: f32; c: f32) -> (f32, f32) { a + d }"));
}

#[test]
fn documentation() {
    let file: syn::File = syn::parse2(expand(tokens(SPECS))).unwrap();
    let functions = file.items.iter().filter_map(|item| match item {
        syn::Item::Fn(function) => Some(&function.attrs),
        _ => None,
    });
    let lines = functions.take(2).flatten().filter_map(|attribute| {
        match &attribute.meta.require_name_value().ok()?.value {
            syn::Expr::Lit(syn::ExprLit { lit: syn::Lit::Str(text), .. }) => Some(text.value()),
            _ => None,
        }
    });
    assert_snapshot!(lines.collect::<Vec<_>>().join("\n"));
}

#[test]
fn one_spec_always_gives_the_same_tokens() {
    assert_eq!(errors(expand(tokens(SPECS))), [""; 0]);
    let on_a_new_thread = || std::thread::spawn(|| expand(tokens(SPECS)).to_string()).join();
    assert_eq!(on_a_new_thread().unwrap(), on_a_new_thread().unwrap());
}

#[test]
fn a_mistake_spoils_only_its_own_kernel() {
    let text = pretty("fn bad(x: f32) -> f32 { x + } fn good(x: f32) -> f32 { x }");
    assert!(text.contains("mod __kernel_good") && text.contains("mod __stub_bad"));
    assert!(!text.contains("mod __stub_good") && !text.contains("mod __kernel_bad"));
}
