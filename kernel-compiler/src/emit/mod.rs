//! Writes the Rust for a kernel: a function, a constant, and a hidden module that serves both.

mod across;
mod call;
mod code;
mod data;
mod epilogue;
mod format;
mod formula;
mod hygiene;
mod pipeline;
mod serial;
mod split;
mod sweep;
pub(crate) mod text;
mod tile;
mod whole;

pub(crate) use format::format;

use crate::check::Kernel;
use crate::compile::Class;
use crate::syntax::{Enum, Outline};
use crate::variants::Variant;
use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::Ident;
use syn::ext::IdentExt;

/// The most parameters of a stub. A call with more arguments gets a second error, from rustc.
const MOST_ARGUMENTS: usize = 256;

fn word(name: &str) -> Ident {
    Ident::new(name, Span::call_site())
}

fn constant_name(function: &Ident) -> Ident {
    Ident::new(&function.unraw().to_string().to_uppercase(), function.span())
}

/// `LayerNormVariant` for `layer_norm`, and `Q4_0Variant` for `q4_0`.
fn trait_name(function: &Ident) -> Ident {
    let mut name = String::new();
    for part in function.unraw().to_string().split('_') {
        // An underscore keeps two numbers apart, and keeps a digit from starting the name.
        let needs_underscore = name.is_empty() || name.ends_with(char::is_numeric);
        if needs_underscore && part.starts_with(char::is_numeric) {
            name.push('_');
        }
        let mut letters = part.chars();
        name.extend(letters.next().into_iter().flat_map(char::to_uppercase));
        name.extend(letters);
    }
    format_ident!("{name}Variant", span = Span::call_site())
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

/// The items of a kernel that its user sees, and its hidden module, which goes in `parent` if there is one.
pub(crate) fn kernel(
    root: &TokenStream,
    parent: Option<&Ident>,
    kernel: &Kernel<'_>,
    variants: &[Variant],
    classes: &[Class<'_>],
) -> [TokenStream; 2] {
    let syntax = kernel.as_written.syntax;
    let module_name = format_ident!("__kernel_{}", syntax.name.unraw(), span = Span::call_site());
    let module_path = parent.map_or(quote!(#module_name), |parent| quote!(#parent::#module_name));
    let conditions = syntax.attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    let conditions = quote!(#(#conditions)*);

    let may_be_simple = classes.iter().any(|class| class.tiers[0].main.schedule.is_simple);
    let declared = &variants[..variants.partition_point(|variant| !variant.is_hidden)];
    let function = call::function(root, &module_path, kernel, declared, may_be_simple);
    let visibility = &syntax.visibility;
    let constant = constant_name(&syntax.name);
    let constant_documentation = format!(
        "`{}` with all its variants, for the dynamic call and `verify`.",
        syntax.name.unraw()
    );
    let seen = quote! {
        #function

        #conditions
        #[doc = #constant_documentation]
        #visibility const #constant: #root::Kernel = #root::Kernel::__new(&#module_path::DEFINITION);

        // A glob, so that an item of the user's can have the same name.
        #conditions
        #[allow(unused_imports, unreachable_pub, clippy::all, clippy::pedantic)]
        #visibility use #module_path::bound::*;
    };

    let allowances = allowances();
    let module_visibility = parent.map(|_| quote!(pub(super)));
    let variant_trait = variant_trait(&syntax.name);
    let definition = data::definition(kernel, variants, classes);
    let code = code::code(root, variants, classes);
    let hygiene = hygiene::checks(root, &kernel.shadowings);
    let hidden = quote! {
        #conditions
        #[doc(hidden)]
        #allowances
        #module_visibility mod #module_name {
            use #root::__private::prelude::*;

            #variant_trait
            #definition
            #code
            #hygiene
        }
    };
    [seen, hidden]
}

/// The type that stands for a kernel in trait bounds. It has the kernel's name, which rustc's errors show.
fn marker_name(kernel: &Ident) -> Ident {
    Ident::new_raw(&kernel.unraw().to_string(), Span::call_site())
}

/// A kernel's marker type, and the trait that a generic caller names as its bound.
fn variant_trait(kernel: &Ident) -> TokenStream {
    let marker = marker_name(kernel);
    let variant_of = trait_name(kernel);
    let documentation = format!(
        "The tuples of storages, of inputs and then outputs, that `{}` takes. As a bound, it lets a generic function call that kernel.",
        kernel.unraw()
    );
    quote! {
        pub mod bound {
            pub use super::#variant_of;
        }

        pub mod kernel {
            pub enum #marker {}
        }
        use kernel::#marker as Marker;

        #[doc = #documentation]
        pub trait #variant_of: VariantOf<Marker> {}
        impl<T: VariantOf<Marker>> #variant_of for T {}
    }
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
    let Outline { name, conditions, .. } = outline;
    let error = error.to_compile_error();
    let parameters =
        (0..outline.arguments.min(MOST_ARGUMENTS)).map(|_| quote!(_: impl ::core::marker::Sized));
    let constant = constant_name(name);
    // The mistake may be a name in capitals, which the function and the constant cannot both have.
    let constant = (constant != name.unraw()).then(|| {
        quote! {
            #(#conditions)*
            #[allow(missing_docs, unreachable_pub)]
            pub const #constant: #root::Kernel = { #error };
        }
    });
    let variant_of = trait_name(name);
    let module = format_ident!("__stub_{}", name.unraw(), span = Span::call_site());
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
