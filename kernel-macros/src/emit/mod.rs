//! Writes the Rust for a kernel: a function, a constant, and a hidden module that serves both.

mod across;
mod code;
mod data;
mod format;
mod formula;
mod hygiene;
mod split;
mod sweep;
pub(crate) mod text;
mod tile;

pub(crate) use format::format;

use crate::check::{AttributeKind, Checked};
use crate::schedule::Schedule;
use crate::syntax::{Enum, Outline};
use crate::variants::Variant;
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::Ident;
use syn::ext::IdentExt;

/// Beyond this, a stub's callers get an error of their own.
const MOST_ARGUMENTS: usize = 256;

/// One of the programs that a kernel is also cut into.
pub(crate) struct Stage<'a> {
    pub(crate) checked: Checked<'a>,
    pub(crate) schedule: Schedule,
}

fn word(name: &str) -> Ident {
    Ident::new(name, Span::call_site())
}

/// A name for a parameter that no constant in scope has, or it would be a pattern.
fn local(name: &Ident) -> Ident {
    format_ident!("___{}", name.unraw(), span = Span::mixed_site())
}

/// A parameter that has its own name in documentation.
fn parameter(shown: &Ident, pattern: impl ToTokens, kind: impl ToTokens) -> TokenStream {
    quote!(#[cfg(doc)] #shown: #kind, #[cfg(not(doc))] #pattern: #kind)
}

fn constant_name(function: &Ident) -> Ident {
    Ident::new(&function.unraw().to_string().to_uppercase(), function.span())
}

/// `LayerNormVariant` for `layer_norm`, and `Q4_0Variant` for `q4_0`.
fn trait_name(function: &Ident) -> Ident {
    let name = function.unraw().to_string();
    let capital = |word: &str| {
        word.chars()
            .take(1)
            .flat_map(char::to_uppercase)
            .chain(word.chars().skip(1))
            .collect::<String>()
    };
    let words = name.split('_').map(capital).fold(String::new(), |words, word| {
        let parts_digits = words.ends_with(char::is_numeric) && word.starts_with(char::is_numeric);
        words + if parts_digits { "_" } else { "" } + &word
    });
    format_ident!(
        "{}{words}Variant",
        if words.starts_with(char::is_numeric) { "_" } else { "" },
        span = Span::call_site()
    )
}

/// The lints that generated code need not heed.
fn allowances() -> TokenStream {
    quote!(#[allow(unused_mut, unused_variables, unused_assignments, unused_imports, unused_unsafe, unreachable_pub, non_snake_case, non_camel_case_types, clippy::all, clippy::pedantic, clippy::undocumented_unsafe_blocks)])
}

/// A module cannot name the items of a function, so kernels share one with the formats that they use.
pub(crate) fn hidden(parent: Option<&Ident>, items: TokenStream) -> TokenStream {
    let allowances = allowances();
    parent.map_or(items.clone(), |parent| quote!(#allowances mod #parent { #items }))
}

/// What is seen of a kernel, and its module, which goes in `parent` if there is one.
pub(crate) fn kernel(
    root: &TokenStream,
    parent: Option<&Ident>,
    checked: &Checked<'_>,
    variants: &[Variant],
    schedule: &Schedule,
    stages: &[Stage<'_>],
) -> [TokenStream; 2] {
    let (syntax, signature) = (checked.syntax, &checked.signature);
    let (name, visibility, attributes) = (&syntax.name, &syntax.visibility, &syntax.attributes);
    let conditions: Vec<_> =
        attributes.iter().filter(|attribute| attribute.path().is_ident("cfg")).collect();
    let (module_name, constant, name_text) = (
        format_ident!("__kernel_{}", name.unraw(), span = Span::call_site()),
        constant_name(name),
        name.unraw().to_string(),
    );

    let module = parent.map_or(quote!(#module_name), |parent| quote!(#parent::#module_name));
    let (allowances, reach) = (allowances(), parent.map(|_| quote!(pub(super))));

    let code = code::code(root, checked, variants, schedule, stages);
    let (program, definition) =
        (data::program(checked, schedule), data::definition(checked, schedule, stages));
    let hygiene = hygiene::checks(root, &checked.shadowings);
    let documentation = text::documentation(checked, variants);
    let constant_documentation =
        format!("`{name_text}` with all its variants, for the dynamic call and `verify`.");
    let variant_of = trait_name(name);
    let trait_documentation = format!(
        "The tuples of storages, of inputs and then outputs, that `{name_text}` takes. As a bound, it lets a generic function call that kernel."
    );
    let marker = Ident::new_raw(&name_text, Span::call_site());
    // With the name's span, rustc shows the signature beside a call that does not fit it.
    let bound = quote!(#root::__private::VariantOf<#module::kernel::#marker>).into_iter().map(
        |mut token| {
            token.set_span(token.span().located_at(name.span()));
            token
        },
    );
    let bound: TokenStream = bound.collect();

    let inputs: Vec<_> = syntax.inputs.iter().map(|(name, _)| local(name)).collect();
    let input_types: Vec<_> = (0..inputs.len()).map(|i| format_ident!("X{i}")).collect();
    let output_types: Vec<_> = (0..syntax.outputs.len()).map(|i| format_ident!("Y{i}")).collect();
    let outputs: Vec<_> = signature.operands[inputs.len()..]
        .iter()
        .map(|output| {
            format_ident!("__{}", output.name.replace(' ', "_"), span = Span::mixed_site())
        })
        .collect();
    let (first_output, other_outputs) = (&outputs[0], &outputs[1..]);
    let read = syntax
        .inputs
        .iter()
        .zip(&input_types)
        .map(|((name, _), kind)| parameter(name, local(name), kind));
    let written = outputs.iter().zip(&output_types).map(|(own, kind)| {
        parameter(&Ident::new(&own.to_string()[2..], Span::mixed_site()), quote!(mut #own), kind)
    });
    let settings = signature.attributes.iter().filter(|own| own.is_first()).map(|own| {
        let kind = word(if own.kind == AttributeKind::Axis { "isize" } else { own.kind.name() });
        let kind = own.element.map_or(
            quote!(::core::primitive::#kind),
            |(_, len)| quote!([::core::primitive::#kind; #len]),
        );
        parameter(
            &own.name,
            local(&own.name),
            own.choices.as_ref().map_or(kind, |(name, _)| quote!(#name)),
        )
    });
    let numbers = signature.attributes.iter().map(|own| {
        let (name, place) = (local(&own.name), own.element.map(|(place, _)| quote!([#place])));
        let whole = (own.kind == AttributeKind::Bool || own.choices.is_some())
            .then(|| quote!(as ::core::primitive::u32));
        quote!(#name #place #whole as ::core::primitive::f64)
    });
    let storages = quote!((#(#input_types::Storage,)* #(#output_types::Storage,)*));
    let short_way = schedule.is_simple.then(|| {
        let dense: Vec<_> = (0..inputs.len()).map(|i| format_ident!("__dense{i}")).collect();
        quote! {
            if let (#(::core::option::Option::Some(#dense),)* #(::core::option::Option::Some(#outputs),)*) =
                (#(Readable::__dense(&#inputs),)* #(Writable::__dense_mut(&mut #outputs),)*)
            {
                let __options = #first_output.1 #(.or(#other_outputs.1))*;
                if #root::__private::try_dense(__machine, &[#(#dense,)* #(#outputs.0),*], &__attributes, __options) {
                    return ::core::result::Result::Ok(());
                }
            }
        }
    });

    let seen = quote! {
        #(#attributes)*
        #[doc = #documentation]
        #[inline]
        #[allow(non_snake_case, clippy::all, clippy::pedantic, clippy::undocumented_unsafe_blocks)]
        #visibility fn #name<#(#input_types: #root::Input,)* #(#output_types: #root::Output),*>(
            #(#read,)* #(#written,)* #(#settings),*
        ) -> ::core::result::Result<(), #root::Error>
        where
            #storages: #bound,
        {
            use #root::__private::{Readable, Writable};
            let __machine = const { <#storages as #bound>::__VARIANT.machine() };
            let __attributes = [#(#numbers),*];
            // The trait has picked the code that was compiled for these types.
            unsafe {
                #short_way
                #root::__private::call(
                    __machine,
                    &[#(Readable::__raw(&#inputs),)* #(Writable::__raw_mut(&mut #outputs)),*],
                    &__attributes,
                    Writable::__options(&#first_output) #(.or(Writable::__options(&#other_outputs)))*,
                )
            }
        }

        #(#conditions)*
        #[doc = #constant_documentation]
        #visibility const #constant: #root::Kernel = #root::Kernel::__new(&#module::DEFINITION);

        // A glob, so that an item of the user's can have the same name.
        #(#conditions)*
        #[allow(unused_imports, unreachable_pub, clippy::all, clippy::pedantic)]
        #visibility use #module::bound::*;
    };
    let hidden = quote! {
        #(#conditions)*
        #[doc(hidden)]
        #allowances
        #reach mod #module_name {
            use #root::__private::prelude::*;

            pub mod bound {
                pub use super::#variant_of;
            }

            pub mod kernel {
                pub enum #marker {}
            }
            use kernel::#marker as Marker;

            #[doc = #trait_documentation]
            pub trait #variant_of: VariantOf<Marker> {}
            impl<T: VariantOf<Marker>> #variant_of for T {}

            #program
            #definition
            #code
            #hygiene
        }
    };
    [seen, hidden]
}

/// The Rust type of an `enum`.
pub(crate) fn choices(
    name: &Ident,
    Enum { attributes, visibility, variants }: &Enum,
) -> TokenStream {
    let variants = variants.iter().map(|(attributes, choice)| quote!(#(#attributes)* #choice));
    quote! {
        #(#attributes)*
        #[derive(::core::clone::Clone, ::core::marker::Copy, ::core::fmt::Debug, ::core::cmp::PartialEq, ::core::cmp::Eq, ::core::hash::Hash)]
        #visibility enum #name { #(#variants),* }
    }
}

/// Stands in for a kernel that has a mistake, so that its uses raise no further errors.
pub(crate) fn stub(root: &TokenStream, outline: &Outline, error: &syn::Error) -> TokenStream {
    let (name, constant, error) =
        (&outline.name, constant_name(&outline.name), error.to_compile_error());
    let conditions = &outline.conditions;
    let parameters =
        (0..outline.arguments.min(MOST_ARGUMENTS)).map(|_| quote!(_: impl ::core::marker::Sized));
    let constant = (constant != name.unraw()).then(|| quote!(#(#conditions)* #[allow(missing_docs, unreachable_pub)] pub const #constant: #root::Kernel = { #error };));
    let (variant_of, module) =
        (trait_name(name), format_ident!("__stub_{}", name.unraw(), span = Span::call_site()));
    quote! {
        #(#conditions)*
        #[allow(missing_docs, non_snake_case, non_camel_case_types, unreachable_pub)]
        mod #module {
            pub trait #variant_of {}
            impl<T> #variant_of for T {}
        }
        #(#conditions)*
        #[allow(unused_imports, unreachable_pub)]
        pub use #module::*;
        #(#conditions)*
        #[allow(missing_docs, non_snake_case, unreachable_pub)]
        pub fn #name(#(#parameters),*) -> ::core::result::Result<(), #root::Error> { #error }
        #constant
    }
}
