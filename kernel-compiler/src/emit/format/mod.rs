//! Writes the type of a block format, with its declaration and the code that reads it.

mod lanes;

use super::data::{debug_tokens, nodes, option};
use super::{constant_name, word};
use crate::format::Block;
use crate::format::terms::{self, Term, Terms};
use crate::format::wholes::{Bounds, wholes};
use crate::ir::NodeId;
use crate::syntax::{Format, Heading};
use lanes::Lanes;
use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use std::hash::{DefaultHasher, Hash, Hasher};
use syn::ext::IdentExt;

/// Returns the `use` that names a format's type for the user, and the items that define it. Those go
/// in `parent`, the module of all that a `kernel!` hides. A format with an error still gets a type, so
/// that its uses give no further errors.
pub(crate) fn format(
    root: &TokenStream,
    parent: &syn::Ident,
    heading: &Heading,
    checked: syn::Result<(&Format, Block)>,
) -> [TokenStream; 2] {
    let Heading { attributes, visibility, name } = heading;
    let kind = constant_name(name);
    let module = format_ident!("__format_{}", name.unraw());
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

/// The `impl`s of a format: its declaration as data, and the code that reads its blocks.
fn implementations(name: &str, mut block: Block) -> TokenStream {
    // A format whose formula does not split into terms counts as a float.
    let Terms { terms, run, part } =
        terms::find(&mut block).unwrap_or(Terms { terms: Vec::new(), run: 1, part: None });
    let bounds = wholes(&block.body, &block.fields, &block.lens);
    let lanes = || Lanes::new(&block, &bounds);

    let len = block.len();
    let line_len = block.lens[block.last_axis().0];
    let bytes: usize = block.segments.iter().map(|segment| segment.bytes).sum();
    let declared = declared_fields(name, &block, bytes);
    let mut hasher = DefaultHasher::new();
    declared.to_string().hash(&mut hasher);
    let fingerprint = hasher.finish();
    let segments = debug_tokens(Vec::from_iter(
        block.segments.iter().map(|segment| (segment.bytes, segment.unit)),
    ));
    let term_nodes =
        debug_tokens(Vec::from_iter(terms.iter().map(|term| [term.factor, term.integer])));
    let range =
        debug_tokens(terms.first().and_then(|term| bounds[term.integer.0]).unwrap_or_default());

    // The node that microkernels take as bytes, if the format has parts.
    let code = terms.first().and_then(|term| term.code).filter(|_| part.is_some());
    let code_bounds = code.and_then(|code| bounds[code.0]);
    let has_evens_first =
        part.zip(code_bounds).is_some_and(|(part, code)| puts_evens_first(&block, part, code));
    let parts = option(code_bounds.map(|(least, greatest)| {
        let bias = -least as i32;
        let greatest = (greatest - least) as i32;
        let has_multiplier = terms[0].multiplier.is_some();
        let has_second = terms.len() > 1;
        quote!(Parts { len: #part, bias: #bias, greatest: #greatest, has_multiplier: #has_multiplier, has_second: #has_second, has_evens_first: #has_evens_first })
    }));
    let methods_for_parts =
        code.map(|code| methods_for_parts(&block, &bounds, &terms, code, has_evens_first));
    let split = lanes().body(|lanes| {
        let put = |(number, term): (usize, &Term)| {
            let factor = lanes.float(term.factor);
            let integer = lanes.int(term.integer);
            quote!(put(#number, #factor, #integer);)
        };
        terms.iter().enumerate().map(put).collect()
    });
    let decode = lanes().decode_body(block.value);
    quote! {
        impl BlockFormat for Own {
            const FORMAT: Format = unsafe {
                Format::__new(&const { Declaration {
                    #declared, fingerprint: #fingerprint, segments: &#segments, terms: &#term_nodes, run: #run, range: #range,
                    parts: #parts, routines: Routines::of::<Own>(),
                } })
            };
        }

        #[doc(hidden)]
        unsafe impl Layout for Own {
            const LENS: [usize; 2] = [#len, #line_len];
            const BYTES: usize = #bytes;
            const RUN: usize = #run;
            const PARTS: Option<Parts> = #parts;

            #[inline(always)]
            fn decode<S: RoutineSimd>(lanes: BlockLanes<S>, element: usize, positions: ::core::ops::Range<usize>, put: impl ::core::ops::Fn(usize, S::F32)) #decode
            #[inline(always)]
            fn split<S: RoutineSimd>(lanes: BlockLanes<S>, element: usize, put: impl ::core::ops::Fn(usize, S::F32, S::I32)) #split
            #methods_for_parts
        }
    }
}

/// The fields of a `Declaration` that repeat what the user wrote. The fingerprint is their hash.
fn declared_fields(name: &str, block: &Block, bytes: usize) -> TokenStream {
    let lens = debug_tokens(&block.lens);
    let len = block.len();
    let fields = block.fields.iter().map(|field| {
        let dtype = word(field.dtype.variant);
        let (bits, offset) = (field.bits, field.offset);
        let strides = debug_tokens(&field.strides);
        quote!(Field { dtype: Dtype::#dtype, bits: #bits, offset: #offset, strides: &#strides })
    });
    let body = nodes(&block.body);
    let value = debug_tokens(block.value);
    quote!(name: #name, lens: &#lens, len: #len, bytes: #bytes, fields: &[#(#fields),*], body: #body, value: #value)
}

/// Whether to unpack the four even elements of each eight before the four odd ones.
///
/// That suits a format whose neighbours are nibbles: a mask takes every other nibble of a word, where
/// neighbours would need a shift each. The runtime pairs this order only with codes below 128.
fn puts_evens_first(block: &Block, part_len: usize, (least, greatest): Bounds) -> bool {
    const NIBBLE_BITS: usize = 4;
    const NIBBLES_IN_WORD: usize = 8;
    let last_axis = block.last_axis().0;
    let widest_stride = block.fields.iter().map(|field| field.strides[last_axis]).max();
    widest_stride == Some(NIBBLE_BITS)
        && part_len.is_multiple_of(NIBBLES_IN_WORD)
        && block.lens[last_axis].is_multiple_of(NIBBLES_IN_WORD)
        && greatest - least < 128
}

/// `Layout::factors` and `Layout::bytes`, through which microkernels read a format that has parts.
fn methods_for_parts(
    block: &Block,
    bounds: &[Option<Bounds>],
    terms: &[Term],
    code: NodeId,
    has_evens_first: bool,
) -> TokenStream {
    let factors = Lanes::new(block, bounds).body(|lanes| {
        let pairs = [terms.first(), terms.get(1)].map(|term| {
            let Some(term) = term else { return quote!((s.f32(0.0), s.i32(0))) };
            let factor = lanes.float(term.factor);
            let multiplier = term.multiplier.map_or(quote!(s.i32(1)), |id| lanes.int(id));
            quote!((#factor, #multiplier))
        });
        quote!([#(#pairs),*])
    });
    let bytes = Lanes::new(block, bounds).bytes_body(code, has_evens_first);
    quote! {
        #[inline(always)]
        fn factors<S: RoutineSimd>(lanes: BlockLanes<S>, element: usize) -> [(S::F32, S::I32); 2] #factors
        #[inline(always)]
        fn bytes<S: RoutineSimd>(lanes: BlockLanes<S>, element: usize) -> S::I32 #bytes
    }
}
