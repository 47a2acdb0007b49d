//! The compiler of [kernelsmith](https://docs.rs/kernelsmith). Depend on that crate, whose
//! `kernel!` calls this one.

mod check;
mod compile;
mod dtype;
mod emit;
mod format;
mod guards;
mod ir;
mod passes;
mod ranges;
mod schedule;
mod stages;
mod syntax;
#[cfg(test)]
mod tests;
mod variants;
mod whole;

use kernelsmith_common::limits;
use proc_macro2::{TokenStream, TokenTree};

/// Compiles specs. The input is the path of `kernelsmith`, a `;`, and the specs.
#[proc_macro]
pub fn compile(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let mut tokens = TokenStream::from(input).into_iter();
    let is_end = |token: &TokenTree| matches!(token, TokenTree::Punct(p) if p.as_char() == ';');
    let root = tokens.by_ref().take_while(|token| !is_end(token)).collect();
    expand(&root, tokens.collect()).into()
}

/// Declares the formats of GGUF, and gives their names to the macro `all`. The input is the path of `kernelsmith`.
#[proc_macro]
pub fn gguf_formats(root: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let formats = expand(&root.into(), format::GGUF.parse().unwrap_or_default());
    let names = format::FormatName::built_in()
        .map(|format| quote::format_ident!("{}", format.name.to_uppercase()));
    quote::quote!(#formats all!(#(#names)*);).into()
}

fn expand(root: &TokenStream, specs: TokenStream) -> TokenStream {
    let file = syntax::parse(specs);
    let mut scope = check::Scope::new(&file);
    let mut output: TokenStream = scope.errors().map(syn::Error::to_compile_error).collect();
    output.extend(
        file.enums.iter().filter_map(|(name, own)| Some(emit::choices(name, own.as_ref().ok()?))),
    );
    let parent =
        file.formats.first().map(|(heading, _)| quote::format_ident!("__formats_{}", heading.name));
    let mut halves = Vec::new();
    for (place, ((heading, format), parent)) in
        file.formats.iter().zip(parent.iter().cycle()).enumerate()
    {
        if file.formats[..place].iter().all(|(earlier, _)| earlier.name != heading.name) {
            halves.push(emit::format(
                root,
                parent,
                heading,
                scope.check_format(&heading.name, format),
            ));
        }
    }
    for (place, (outline, kernel)) in file.kernels.iter().enumerate() {
        if let Err(error) = scope.check_name(place) {
            output.extend(error.to_compile_error());
            continue;
        }
        let compiled = scope.check(kernel).and_then(|kernel| {
            let variants = variants::expand(&kernel);
            let classes = compile::classes(&kernel, &variants)?;
            Ok(emit::kernel(root, parent.as_ref(), &kernel, &variants, &classes))
        });
        halves.push(
            compiled
                .unwrap_or_else(|error| [emit::stub(root, outline, &error), TokenStream::new()]),
        );
    }
    let (seen, hidden): (TokenStream, TokenStream) =
        halves.into_iter().map(|[seen, hidden]| (seen, hidden)).collect();
    output.extend([seen, emit::hidden(parent.as_ref(), hidden)]);
    output
}
