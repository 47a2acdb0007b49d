//! Writes the Rust for a kernel: a function, a constant, and a hidden module that serves both.

mod code;
mod data;
mod split;
mod sweep;
pub(crate) mod text;
mod tile;

use crate::check::{AttributeKind, Checked};
use crate::schedule::Schedule;
use crate::syntax::Outline;
use crate::variants::Variant;
use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::Ident;
use syn::ext::IdentExt;

fn word(name: &str) -> Ident {
    Ident::new(name, Span::call_site())
}

fn constant_name(function: &Ident) -> Ident {
    Ident::new(&function.unraw().to_string().to_uppercase(), function.span())
}

/// `LayerNormVariant` for `layer_norm`.
fn trait_name(function: &Ident) -> Ident {
    let name = function.unraw().to_string();
    let capital = |word: &str| {
        word.chars()
            .take(1)
            .flat_map(char::to_uppercase)
            .chain(word.chars().skip(1))
            .collect::<String>()
    };
    let words: String = name.split('_').map(capital).collect();
    format_ident!(
        "{}{words}Variant",
        if words.starts_with(char::is_numeric) { "_" } else { "" },
        span = Span::call_site()
    )
}

pub(crate) fn kernel(
    root: &TokenStream,
    checked: &Checked<'_>,
    variants: &[Variant],
    schedule: &Schedule,
) -> TokenStream {
    let (syntax, signature) = (checked.syntax, &checked.signature);
    let (name, visibility, attributes) = (&syntax.name, &syntax.visibility, &syntax.attributes);
    let conditions: Vec<_> =
        attributes.iter().filter(|attribute| attribute.path().is_ident("cfg")).collect();
    let (module, constant, name_text) = (
        format_ident!("__kernel_{}", name.unraw(), span = Span::call_site()),
        constant_name(name),
        name.unraw().to_string(),
    );

    let code = code::code(checked, variants, schedule);
    let (program, definition) =
        (data::program(checked, schedule), data::definition(checked, schedule));
    let documentation = text::documentation(checked, variants);
    let constant_documentation =
        format!("`{name_text}` with all its variants, for the dynamic call and `verify`.");
    let variant_of = trait_name(name);
    let trait_documentation = format!(
        "The tuples of storages, of inputs and then outputs, that `{name_text}` takes. As a bound, it lets a generic function call that kernel.\n\n# Safety\n\nOnly `kernel!` may implement it."
    );
    let message = format!("`{name_text}` has no variant for the operands `{{Self}}`");
    let note = format!("the spec is `{}`", text::signature(checked));

    let inputs: Vec<_> = syntax.inputs.iter().map(|(name, _)| name).collect();
    let input_types: Vec<_> = (0..inputs.len()).map(|i| format_ident!("X{i}")).collect();
    let output_types: Vec<_> = (0..syntax.outputs.len()).map(|i| format_ident!("Y{i}")).collect();
    let outputs: Vec<_> = signature.operands[inputs.len()..]
        .iter()
        .map(|output| Ident::new(&output.name.replace(' ', "_"), Span::mixed_site()))
        .collect();
    let (first_output, other_outputs) = (&outputs[0], &outputs[1..]);
    let settings = signature.attributes.iter().map(|(name, kind)| {
        let kind = word(if *kind == AttributeKind::Axis { "isize" } else { kind.name() });
        quote!(#name: ::core::primitive::#kind)
    });
    let numbers = signature.attributes.iter().map(|(name, kind)| match kind {
        AttributeKind::Axis => quote!(#name as ::core::primitive::f64),
        _ => quote!(::core::primitive::f64::from(#name)),
    });
    let storages = quote!((#(#input_types::Storage,)* #(#output_types::Storage,)*));
    let short_way = schedule.is_simple.then(|| {
        let dense: Vec<_> = (0..inputs.len()).map(|i| format_ident!("dense{i}")).collect();
        quote! {
            if let (#(::core::option::Option::Some(#dense),)* #(::core::option::Option::Some(#outputs),)*) =
                (#(Readable::__dense(&#inputs),)* #(Writable::__dense_mut(&mut #outputs),)*)
            {
                let options = #first_output.1 #(.or(#other_outputs.1))*;
                if #root::__private::try_dense(machine, &[#(#dense,)* #(#outputs.0),*], &attributes, options) {
                    return ::core::result::Result::Ok(());
                }
            }
        }
    });

    quote! {
        #(#attributes)*
        #[doc = #documentation]
        #[inline]
        #[allow(dead_code, clippy::all, clippy::pedantic, clippy::undocumented_unsafe_blocks)]
        #visibility fn #name<#(#input_types: #root::Input,)* #(#output_types: #root::Output),*>(
            #(#inputs: #input_types,)* #(mut #outputs: #output_types,)* #(#settings),*
        ) -> ::core::result::Result<(), #root::Error>
        where
            #storages: #module::#variant_of,
        {
            use #root::__private::{Readable, Writable};
            let machine = const { <#storages as #module::#variant_of>::__VARIANT.machine() };
            let attributes = [#(#numbers),*];
            // The trait has picked the code that was compiled for these types.
            unsafe {
                #short_way
                #root::__private::call(
                    machine,
                    &[#(Readable::__raw(&#inputs),)* #(Writable::__raw_mut(&mut #outputs)),*],
                    &attributes,
                    Writable::__options(&#first_output) #(.or(Writable::__options(&#other_outputs)))*,
                )
            }
        }

        #(#conditions)*
        #[doc = #constant_documentation]
        #[allow(dead_code)]
        #visibility const #constant: #root::Kernel = #root::Kernel::__new(&#module::DEFINITION);

        // A glob, so that an item of the user's can have the same name.
        #(#conditions)*
        #[allow(unused_imports, unreachable_pub, clippy::all, clippy::pedantic)]
        #visibility use #module::bound::*;

        #(#conditions)*
        #[doc(hidden)]
        #[allow(unused, unreachable_pub, non_snake_case, non_camel_case_types, clippy::all, clippy::pedantic, clippy::undocumented_unsafe_blocks)]
        mod #module {
            use #root::__private::prelude::*;

            pub mod bound {
                pub use super::#variant_of;
            }

            #[doc = #trait_documentation]
            #[diagnostic::on_unimplemented(message = #message, label = "this operand or a later one does not fit the spec", note = #note)]
            pub unsafe trait #variant_of {
                #[doc(hidden)]
                const __VARIANT: Compiled;
            }

            #program
            #definition
            #code
        }
    }
}

/// Stands in for a kernel that has a mistake, so that its uses raise no further errors.
pub(crate) fn stub(root: &TokenStream, outline: &Outline, error: &syn::Error) -> TokenStream {
    let (name, constant, error) =
        (&outline.name, constant_name(&outline.name), error.to_compile_error());
    let conditions = &outline.conditions;
    let parameters = (0..outline.arguments).map(|_| quote!(_: impl ::core::marker::Sized));
    let constant = (constant != name.unraw()).then(|| quote!(#(#conditions)* #[allow(dead_code, missing_docs, unreachable_pub)] pub const #constant: #root::Kernel = { #error };));
    quote! {
        #(#conditions)*
        #[allow(dead_code, missing_docs, non_snake_case, unreachable_pub)]
        pub fn #name(#(#parameters),*) -> ::core::result::Result<(), #root::Error> { #error }
        #constant
    }
}
