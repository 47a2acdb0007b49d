//! Has rustc check that each name of a body means the binding that the compiler took it for.
//!
//! A `let` in a `macro_rules!` macro does not bind the names in its caller's expression, but the two
//! look the same to a procedural macro. Written out as Rust, with their own spans, they do not.

use crate::check::Shadowing;
use proc_macro2::TokenStream;
use quote::quote;

/// A module that fails to compile if a name means any of its bindings but the last. Each earlier
/// binding gets a type that `last_binding` refuses.
pub(super) fn checks(root: &TokenStream, shadowings: &[Shadowing]) -> Option<TokenStream> {
    let checks = shadowings.iter().filter_map(|Shadowing { bindings, name }| {
        let (last, earlier) = bindings.split_last()?;
        // A use that sees no binding finds the function, and is left to mean the last.
        Some(quote! {{
            fn #name() {}
            #(let #earlier = #root::__private::EarlierBinding;)*
            let #last = || ();
            #root::__private::last_binding(#name);
        }})
    });
    (!shadowings.is_empty()).then(|| {
        quote! {
            #[no_implicit_prelude]
            #[allow(unused_variables, non_snake_case)]
            mod hygiene { const _: fn() = || { #(#checks)* }; }
        }
    })
}
