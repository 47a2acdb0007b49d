//! Writes the type of a block format, with its declaration and the code that reads it.

mod lanes;

use super::data::{nodes, option, same};
use super::{constant_name, word};
use crate::format::terms::{self, Term, Terms};
use crate::format::{Block, wholes::wholes};
use crate::syntax::{Format, Heading};
use lanes::Lanes;
use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use std::hash::{DefaultHasher, Hash, Hasher};
use syn::ext::IdentExt;

/// The type's `use`, and what goes in `parent`, which is the module of all that a `kernel!` hides.
pub(crate) fn format(
    root: &TokenStream,
    parent: &syn::Ident,
    heading: &Heading,
    checked: syn::Result<(&Format, Block)>,
) -> [TokenStream; 2] {
    let Heading { attributes, visibility, name } = heading;
    let (kind, module) = (constant_name(name), format_ident!("__format_{}", name.unraw()));
    let conditions: Vec<_> =
        attributes.iter().filter(|attribute| attribute.path().is_ident("cfg")).collect();
    let (text, items) = match checked {
        Ok((format, block)) => (&*format.text, implementations(&name.unraw().to_string(), block)),
        Err(error) => {
            let error = error.to_compile_error();
            ("", quote!(impl BlockFormat for Own { const FORMAT: Format = { #error }; }))
        }
    };
    let documentation = format!("\n# Declaration\n\n```text\nformat {name}{text};\n```");
    [
        quote!(#(#conditions)* #[allow(unused_imports)] #visibility use #parent::#kind;),
        quote! {
            #(#attributes)*
            #[doc = #documentation]
            #[derive(::core::clone::Clone, ::core::marker::Copy, ::core::fmt::Debug)]
            pub enum #kind {}

            #(#conditions)*
            mod #module {
                use #root::__private::prelude::*;
                use super::#kind as Own;
                type W = f32;
                #items
            }
        },
    ]
}

fn implementations(name: &str, mut block: Block) -> TokenStream {
    let found = terms::find(&mut block);
    let Terms { terms, run, part } =
        found.unwrap_or(Terms { terms: Vec::new(), run: 1, part: None });
    let wholes = wholes(&block.body, &block.fields, &block.lens);
    let lanes = || Lanes::new(&block, &wholes);

    let (lens, len, line) = (same(&block.lens), block.len(), block.lens[block.last_axis().0]);
    let bytes: usize = block.segments.iter().map(|segment| segment.bytes).sum();
    let fields = block.fields.iter().map(|field| {
        let (dtype, bits, offset, strides) =
            (word(field.dtype.variant), field.bits, field.offset, same(&field.strides));
        quote!(Field { dtype: Dtype::#dtype, bits: #bits, offset: #offset, strides: &#strides })
    });
    let (body, value) = (nodes(&block.body, |_| false), same(block.value));
    let said = quote!(name: #name, lens: &#lens, len: #len, bytes: #bytes, fields: &[#(#fields),*], body: #body, value: #value);
    let mut hasher = DefaultHasher::new();
    said.to_string().hash(&mut hasher);
    let (fingerprint, segments, pairs, range) = (
        hasher.finish(),
        same(Vec::from_iter(block.segments.iter().map(|segment| (segment.bytes, segment.unit)))),
        same(Vec::from_iter(terms.iter().map(|term| [term.factor, term.integer]))),
        same(terms.first().and_then(|term| wholes[term.integer.0]).unwrap_or_default()),
    );

    let code = terms.first().and_then(|term| term.code).filter(|_| part.is_some());
    let range_of_code = code.and_then(|code| wholes[code.0]);
    // A mask takes every other nibble of a word, where its neighbours would need shifts of their own.
    let has_evens_first = block.fields.iter().map(|field| field.strides[block.last_axis().0]).max()
        == Some(4)
        && part.is_some_and(|part| part % 8 == 0 && line % 8 == 0)
        && range_of_code.is_some_and(|(low, high)| high - low < 128);
    let parts = option(range_of_code.map(|(low, high)| {
        let (len, bias, greatest, has_multiplier, has_second) = (part, -low as i32, (high - low) as i32, terms[0].multiplier.is_some(), terms.len() > 1);
        quote!(Parts { len: #len, bias: #bias, greatest: #greatest, has_multiplier: #has_multiplier, has_second: #has_second, has_evens_first: #has_evens_first })
    }));
    let by_parts = code.map(|code| {
        let factors = lanes().block(|lanes| {
            let pair = |term: Option<&Term>| match term {
                Some(term) => {
                    let (factor, multiplier) = (lanes.float(term.factor), term.multiplier.map_or(quote!(s.i32(1)), |id| lanes.int(id)));
                    quote!((#factor, #multiplier))
                }
                None => quote!((s.f32(0.0), s.i32(0))),
            };
            let pairs = [terms.first(), terms.get(1)].map(pair);
            quote!([#(#pairs),*])
        });
        let bytes = lanes().bytes(code, has_evens_first);
        quote! {
            #[inline(always)]
            fn factors<S: RoutineSimd>(lanes: BlockLanes<S>, element: usize) -> [(S::F32, S::I32); 2] #factors
            #[inline(always)]
            fn bytes<S: RoutineSimd>(lanes: BlockLanes<S>, element: usize) -> S::I32 #bytes
        }
    });
    let split = lanes().block(|lanes| {
        let put = |(number, term): (usize, &Term)| {
            let (factor, integer) = (lanes.float(term.factor), lanes.int(term.integer));
            quote!(put(#number, #factor, #integer);)
        };
        terms.iter().enumerate().map(put).collect()
    });
    let decode = lanes().line(block.value);
    quote! {
        impl BlockFormat for Own {
            const FORMAT: Format = unsafe {
                Format::__new(&const { Declaration {
                    #said, fingerprint: #fingerprint, segments: &#segments, terms: &#pairs, run: #run, range: #range,
                    parts: #parts, routines: Routines::of::<Own>(),
                } })
            };
        }

        unsafe impl Layout for Own {
            const LENS: [usize; 2] = [#len, #line];
            const BYTES: usize = #bytes;
            const RUN: usize = #run;
            const PARTS: Option<Parts> = #parts;

            #[inline(always)]
            fn decode<S: RoutineSimd>(lanes: BlockLanes<S>, element: usize, positions: ::core::ops::Range<usize>, put: impl ::core::ops::Fn(usize, S::F32)) #decode
            #[inline(always)]
            fn split<S: RoutineSimd>(lanes: BlockLanes<S>, element: usize, put: impl ::core::ops::Fn(usize, S::F32, S::I32)) #split
            #by_parts
        }
    }
}
