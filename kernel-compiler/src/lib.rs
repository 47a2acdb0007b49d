//! The compiler of [kernelsmith](https://docs.rs/kernelsmith). Depend on that crate, whose
//! `kernel!` calls this one: nothing here is stable.
//!
//! It is an ordinary library so that the model compiler can call it too. That one reads formulas as
//! a [`tree`], and asks [`check`] whether a fused spec fits the limits.

mod check;
mod compile;
mod dtype;
mod emit;
mod format;
mod guards;
mod ir;
mod on_codes;
mod passes;
mod ranges;
mod schedule;
mod stages;
mod syntax;
#[cfg(test)]
mod tests;
pub mod tree;
mod variants;
mod whole;

use kernelsmith_common::limits;
use proc_macro2::TokenStream;

/// Declares the formats of GGUF, and gives their names to the macro `all`. `root` is the path of `kernelsmith`.
pub fn gguf_formats(root: &TokenStream) -> TokenStream {
    let formats = expand(root, format::GGUF.parse().unwrap_or_default());
    let names = format::FormatName::built_in()
        .map(|format| quote::format_ident!("{}", format.name.to_uppercase()));
    quote::quote!(#formats all!(#(#names)*);)
}

/// Compiles the kernels of a `kernel!` without writing their code.
///
/// ```
/// use kernelsmith_compiler::check;
///
/// assert_eq!(check("fn total(x: f32[k]) -> f32[] { sum_over(k, x) }"), Ok(()));
/// assert!(check("fn total(x: f32[k]) -> f32[] { sum_over(j, x) }").is_err());
/// ```
///
/// # Errors
/// The first message that `kernel!` would give.
pub fn check(specs: &str) -> Result<(), String> {
    let file = syntax::parse(specs.parse().map_err(|_| "the brackets do not match")?);
    let mut scope = check::Scope::new(&file);
    if let Some(error) = scope.errors().next() {
        return Err(error.to_string());
    }
    file.kernels.iter().try_for_each(|(_, kernel)| {
        let compiled = scope
            .check(kernel)
            .and_then(|kernel| compile::classes(&kernel, &variants::expand(&kernel)).map(drop));
        compiled.map_err(|error| error.to_string())
    })
}

/// The code for the items of a `kernel!`. `root` is the path of `kernelsmith`.
pub fn expand(root: &TokenStream, specs: TokenStream) -> TokenStream {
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
