//! Writes the generic function that a user calls. It finds the variant's code by the operands' types,
//! and hands that to the runtime.

use super::{marker_name, text, word};
use crate::check::{Attribute, AttributeKind, Kernel};
use crate::variants::Variant;
use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote};
use syn::Ident;
use syn::ext::IdentExt;

/// The function of a kernel whose hidden module has the path `module`.
pub(super) fn function(
    root: &TokenStream,
    module: &TokenStream,
    kernel: &Kernel<'_>,
    variants: &[Variant],
    may_be_simple: bool,
) -> TokenStream {
    let checked = &kernel.as_written;
    let crate::syntax::Kernel { name, visibility, attributes: rust_attributes, .. } =
        checked.syntax;
    let signature = &checked.signature;
    let documentation = text::documentation(kernel, variants);

    let mut parameters = Vec::new();
    let mut inputs = Vec::new();
    let mut input_types = Vec::new();
    for (number, (shown, _)) in checked.syntax.inputs.iter().enumerate() {
        let input = local(shown);
        let input_type = format_ident!("X{number}");
        parameters.push(parameter(shown, &input, &input_type));
        inputs.push(input);
        input_types.push(input_type);
    }
    let mut outputs = Vec::new();
    let mut output_types = Vec::new();
    for (number, operand) in signature.operands[signature.inputs..].iter().enumerate() {
        let shown = Ident::new(&operand.name.replace(' ', "_"), Span::mixed_site());
        let output = format_ident!("__{shown}", span = Span::mixed_site());
        let output_type = format_ident!("Y{number}");
        parameters.push(parameter(&shown, quote!(mut #output), &output_type));
        outputs.push(output);
        output_types.push(output_type);
    }
    let declared = signature.attributes.iter().filter(|attribute| attribute.is_first());
    let attribute_parameters = declared.map(attribute_parameter);
    let numbers = signature.attributes.iter().map(attribute_as_f64);

    let storages = quote!((#(#input_types::Storage,)* #(#output_types::Storage,)*));
    let bound = variant_bound(root, module, name);
    let dense_call = may_be_simple.then(|| dense_call(root, &inputs, &outputs));
    let planned_call = planned_call(root, &inputs, &outputs);
    quote! {
        #(#rust_attributes)*
        #[doc = #documentation]
        #[inline]
        #[allow(non_snake_case, clippy::all, clippy::pedantic, clippy::undocumented_unsafe_blocks)]
        #visibility fn #name<#(#input_types: #root::Input,)* #(#output_types: #root::Output),*>(
            #(#parameters,)* #(#attribute_parameters),*
        ) -> ::core::result::Result<(), #root::Error>
        where
            #storages: #bound,
        {
            use #root::__private::{Readable, Writable};
            let __machine = const { <#storages as #bound>::__VARIANT.machine() };
            let __attributes = [#(#numbers),*];
            // The trait has picked the code that was compiled for these types.
            unsafe {
                #dense_call
                #planned_call
            }
        }
    }
}

/// A name for a parameter that no constant in scope has, or it would be a pattern.
fn local(name: &Ident) -> Ident {
    format_ident!("___{}", name.unraw(), span = Span::mixed_site())
}

/// A parameter that rustdoc shows by the name in the spec.
fn parameter(shown: &Ident, pattern: impl ToTokens, kind: impl ToTokens) -> TokenStream {
    quote!(#[cfg(doc)] #shown: #kind, #[cfg(not(doc))] #pattern: #kind)
}

fn attribute_parameter(attribute: &Attribute) -> TokenStream {
    let primitive = match attribute.kind {
        AttributeKind::Axis => word("isize"),
        kind => word(kind.name()),
    };
    let rust_type = match (&attribute.choices, attribute.element) {
        (Some((enum_name, _)), _) => quote!(#enum_name),
        (None, Some((_, len))) => quote!([::core::primitive::#primitive; #len]),
        (None, None) => quote!(::core::primitive::#primitive),
    };
    parameter(&attribute.name, local(&attribute.name), rust_type)
}

/// The runtime takes each number of the attributes as an `f64`.
fn attribute_as_f64(attribute: &Attribute) -> TokenStream {
    let name = local(&attribute.name);
    let index = attribute.element.map(|(place, _)| quote!([#place]));
    // Rust casts neither a `bool` nor an `enum` straight to a float.
    let needs_integer = attribute.kind == AttributeKind::Bool || attribute.choices.is_some();
    let to_integer = needs_integer.then(|| quote!(as ::core::primitive::u32));
    quote!(#name #index #to_integer as ::core::primitive::f64)
}

/// The bound on the operands' storages. It has the span of the kernel's name, so that rustc shows the
/// signature beside a call that does not fit.
fn variant_bound(root: &TokenStream, module: &TokenStream, kernel: &Ident) -> TokenStream {
    let marker = marker_name(kernel);
    let relocate = |mut token: TokenTree| {
        token.set_span(token.span().located_at(kernel.span()));
        token
    };
    quote!(#root::__private::VariantOf<#module::kernel::#marker>)
        .into_iter()
        .map(relocate)
        .collect()
}

/// The fast path of a simple kernel, which returns early if all of the operands are dense.
fn dense_call(root: &TokenStream, inputs: &[Ident], outputs: &[Ident]) -> TokenStream {
    let dense: Vec<_> = (0..inputs.len()).map(|i| format_ident!("__dense{i}")).collect();
    let first_output = &outputs[0];
    let other_outputs = &outputs[1..];
    quote! {
        if let (#(::core::option::Option::Some(#dense),)* #(::core::option::Option::Some(#outputs),)*) =
            (#(Readable::__dense(&#inputs),)* #(Writable::__dense_mut(&mut #outputs),)*)
        {
            let __options = #first_output.1 #(.or(#other_outputs.1))*;
            if __machine.program.is_simple && #root::__private::try_dense(__machine, &[#(#dense,)* #(#outputs.0),*], &__attributes, __options) {
                return ::core::result::Result::Ok(());
            }
        }
    }
}

/// The general path, through the planner.
fn planned_call(root: &TokenStream, inputs: &[Ident], outputs: &[Ident]) -> TokenStream {
    let first_output = &outputs[0];
    let other_outputs = &outputs[1..];
    quote! {
        #root::__private::call(
            __machine,
            &[#(Readable::__raw(&#inputs),)* #(Writable::__raw_mut(&mut #outputs)),*],
            &__attributes,
            Writable::__options(&#first_output) #(.or(Writable::__options(&#other_outputs)))*,
        )
    }
}
