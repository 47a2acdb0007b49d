//! The macros of [kernelsmith](https://docs.rs/kernelsmith), which only forward to its compiler.
//! Depend on that crate, whose `kernel!` calls this one.

use proc_macro::{TokenStream, TokenTree};

/// Compiles specs. The input is the path of `kernelsmith`, a `;`, and the specs.
#[proc_macro]
pub fn compile(input: TokenStream) -> TokenStream {
    let mut tokens = input.into_iter();
    let is_end = |token: &TokenTree| matches!(token, TokenTree::Punct(p) if p.as_char() == ';');
    let root: TokenStream = tokens.by_ref().take_while(|token| !is_end(token)).collect();
    let specs: TokenStream = tokens.collect();
    kernelsmith_compiler::expand(&root.into(), specs.into()).into()
}

/// Declares the formats of GGUF, and gives their names to the macro `all`. The input is the path of `kernelsmith`.
#[proc_macro]
pub fn gguf_formats(root: TokenStream) -> TokenStream {
    kernelsmith_compiler::gguf_formats(&root.into()).into()
}
