//! Compiles the steps for each variant, and writes the two ways to find a variant's code.

use super::data::option;
use super::tile::{self, Shape};
use super::{Stage, data, split, word};
use crate::check::Checked;
use crate::dtype::{Granularity, Storage};
use crate::format::FormatName;
use crate::ir::{Op, StreamId};
use crate::ranges::{Range, Ranges};
use crate::schedule::{Schedule, Step, StepKind};
use crate::variants::Variant;
use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use std::collections::{BTreeMap, BTreeSet};

/// Names each distinct item once, in the order first met.
#[derive(Default)]
struct Items {
    names: BTreeMap<String, syn::Ident>,
    tokens: TokenStream,
}

impl Items {
    fn name(
        &mut self,
        prefix: &str,
        value: &TokenStream,
        item: impl FnOnce(&syn::Ident) -> TokenStream,
    ) -> syn::Ident {
        let fresh = format_ident!("{prefix}{}", self.names.len());
        let name = self.names.entry(value.to_string()).or_insert_with(|| {
            self.tokens.extend(item(&fresh));
            fresh
        });
        name.clone()
    }
}

/// The operands of a variant that are plain integers, and need no clamp or check for NaN.
fn tame_outputs(checked: &Checked<'_>, schedule: &Schedule, storages: &[Storage]) -> Vec<usize> {
    let loaded: Vec<_> = storages[..checked.signature.inputs]
        .iter()
        .map(|&input| Range::of_storages(&[input]))
        .collect();
    let (body, mut ranges) = (&schedule.body, Ranges::new(&loaded));
    let outputs = checked
        .targets
        .iter()
        .zip(&body.results)
        .map(|(own, result)| (own.operand.0, (&storages[own.operand.0], result)));
    let is_bounded =
        |output: &Storage| output.granularity.is_none() && output.dtype.bounds.is_some();
    outputs
        .filter(|(_, (output, result))| is_bounded(output) && ranges.of(body, **result).is_tame())
        .map(|(operand, _)| operand)
        .collect()
}

/// The tile functions of a program, and the name of the constant that is each variant's `Machine`.
/// Variants that differ only in scheme or granularity share their code.
fn machines(
    checked: &Checked<'_>,
    variants: &[Variant],
    schedule: &Schedule,
    stages: &[Vec<TokenStream>],
) -> (TokenStream, Vec<syn::Ident>) {
    let may_vary: BTreeSet<_> = variants
        .iter()
        .flat_map(|variant| variant.storages.iter().enumerate())
        .filter(|(_, storage)| storage.granularity > Some(Granularity::PerTensor))
        .map(|(operand, storage)| (operand, storage.dtype))
        .collect();
    let mut items = Items::default();
    let mut machines = Vec::new();
    let rewrites = rewrites(checked, schedule, !stages.is_empty());
    let mut functions = BTreeSet::new();
    for (number, Variant { storages, wide }) in variants.iter().enumerate() {
        let (tame, inputs) = (tame_outputs(checked, schedule, storages), checked.signature.inputs);
        let access = |stream: StreamId| {
            let operand = schedule.operand_of(stream)?.0;
            let (dtype, may_vary) = (
                word(storages[operand].dtype.rust),
                may_vary.contains(&(operand, storages[operand].dtype)),
            );
            Some(if storages[operand].granularity.is_some() {
                quote!(Scaled<#dtype, #may_vary>)
            } else if operand < inputs
                && storages[operand].is_plain("i64")
                && !storages[inputs..].iter().any(|output| output.is_plain("f64"))
            {
                quote!(Odd)
            } else if tame.contains(&operand) {
                quote!(Plain<#dtype, true>)
            } else {
                quote!(Plain<#dtype>)
            })
        };
        let work = word(if *wide { "f64" } else { "f32" });
        let mut steps = Vec::new();
        for (i, step) in schedule.steps.iter().enumerate() {
            let is_quantized = |stream| {
                schedule
                    .operand_of(stream)
                    .is_some_and(|operand| storages[operand.0].granularity.is_some())
            };
            let along = Shape::Along(split::cut(schedule, step, is_quantized));
            let shapes = match (schedule.frames[step.frame].is_product, schedule.has_list(step)) {
                (true, _) => vec![],
                (_, true) => vec![along, Shape::Across],
                (_, false) => vec![along],
            };
            let tiles = shapes.into_iter().map(|shape| {
                functions.extend([(i, shape), (i, shape.unsplit())]);
                let (function, shared) =
                    (tile::function_name(i, shape), tile::shared_name(i, shape));
                let places = schedule.operand_streams(step).into_iter().map(|stream| {
                    let (access, coder) = (access(stream), coder(schedule, step, stream));
                    quote!(#access => #coder)
                });
                let value = quote!(self::tiles!(#function #shared #work, [#(#places),*]));
                items.name("TILES", &value, |name| quote!(const #name: TileFns = #value;))
            });
            steps.push(quote!(&[#(#tiles),*]));
        }
        let has_dot = schedule.frames.iter().any(|frame| frame.is_product);
        let has_format = storages[..inputs].iter().any(|storage| storage.format.is_some());
        let (multiplier, block_kernels) = (
            option(multiplier(schedule, storages).map(|name| quote!(self::multiplier!(#name)))),
            option((has_dot && has_format).then(|| quote!(block_kernels))),
        );
        let stages = stages.iter().map(|machines| &machines[number]);
        let value = quote!(&Machine { program: PROGRAM, wide: #wide, steps: &[#(#steps),*], multiplier: #multiplier, block_kernels: #block_kernels, rewrites: #rewrites, stages: &[#(#stages),*] });
        let visibility = checked.is_stage.then(|| quote!(pub(super)));
        machines.push(items.name(
            "MACHINE",
            &value,
            |name| quote!(#visibility const #name: &Machine = #value;),
        ));
    }
    let items = items.tokens;
    let functions =
        functions.into_iter().map(|(step, shape)| tile::function(schedule, step, shape));
    (quote!(#(#functions)* #items), machines)
}

/// The runtime's name for the least code that serves each product of a variant, if it has any.
fn multiplier(schedule: &Schedule, storages: &[Storage]) -> Option<syn::Ident> {
    let names = schedule.steps.iter().filter_map(|step| {
        let StepKind::Product([left, right, _]) = step.kind else { return None };
        let sides =
            [left, right].map(|side| schedule.operand_of(side).map(|operand| storages[operand.0]));
        Some(match sides {
            [Some(a), Some(b)] if a.dtype.is_integer() && b.dtype.is_integer() => {
                if a.dtype.bits.min(b.dtype.bits) == 8 {
                    "BYTE_PRODUCTS"
                } else {
                    "INTEGER_PRODUCTS"
                }
            }
            [Some(a), Some(b)] if a.format.or(b.format).is_some() => "ALL_PRODUCTS",
            _ => "FLOAT_PRODUCTS",
        })
    });
    names.reduce(|a, b| if a == b { a } else { "ALL_PRODUCTS" }).map(word)
}

/// The ways in which the runtime may run a call of a program as several.
fn rewrites(checked: &Checked<'_>, schedule: &Schedule, has_stages: bool) -> TokenStream {
    let is_strided_product = |(_, op): (_, &Op)| match op {
        Op::Dot(list, sides) => {
            sides.iter().any(|&side| checked.body.is_strided_window(schedule.body.op(side), list))
        }
        _ => false,
    };
    let stages = has_stages.then(|| quote!(&STAGES,));
    let remainders = schedule.body.ops().any(is_strided_product).then(|| quote!(&REMAINDERS));
    quote!(&[#stages #remainders])
}

/// A module with the code of a stage, and the path of its `Machine` for each variant of its kernel.
fn stage(
    root: &TokenStream,
    kernel: &Checked<'_>,
    variants: &[Variant],
    Stage { checked, schedule }: &Stage<'_>,
) -> (TokenStream, Vec<TokenStream>) {
    let variants: Vec<_> =
        variants.iter().map(|variant| variant.of_stage(kernel, checked)).collect();
    let name = format_ident!("stage{}", checked.signature.inputs - kernel.signature.inputs);
    let program = data::program(checked, schedule);
    let (code, machines) = machines(checked, &variants, schedule, &[]);
    let module = quote!(mod #name { use #root::__private::prelude::*; #program #code });
    (module, machines.iter().map(|machine| quote!(#name::#machine)).collect())
}

/// The machine code of a kernel, and the two ways to it: a trait for the typed call, and a table for
/// the dynamic one.
pub(super) fn code(
    root: &TokenStream,
    checked: &Checked<'_>,
    variants: &[Variant],
    schedule: &Schedule,
    stages: &[Stage<'_>],
) -> TokenStream {
    let (modules, of_stages): (Vec<_>, Vec<_>) =
        stages.iter().map(|each| stage(root, checked, variants, each)).unzip();
    let (code, machines) = machines(checked, variants, schedule, &of_stages);
    let mut items = Items::default();
    let mut implementations = Vec::new();
    let mut table = Vec::new();
    for (Variant { storages, .. }, machine) in variants.iter().zip(machines) {
        let values = storages.iter().map(|storage| storage_value(root, *storage));
        let values: Vec<_> = values
            .map(|value| {
                items.name("STORAGE", &value, |name| quote!(const #name: Storage = #value;))
            })
            .collect();
        let compiled = quote!(unsafe { Compiled::new(&[#(#values),*], #machine) });

        let any_schemes =
            (0..storages.len()).filter(|&i| storages[i].is_affine).map(|i| format_ident!("S{i}"));
        let types = storages.iter().enumerate().map(|(i, storage)| marker(root, i, *storage));
        implementations.push(quote! {
            unsafe impl<#(#any_schemes),*> Takes<(#(#types,)*)> for Marker { const VARIANT: Compiled = #compiled; }
        });
        table.push(compiled);
    }
    let (items, decoys) = (items.tokens, decoys(checked.signature.operands.len()));
    quote! {
        #(#modules)*
        #code
        #items
        #(#implementations)*
        #decoys
        const VARIANTS: &[Compiled] = &[#(#table),*];
    }
}

/// What moves a stream's chunks on `scalar`.
fn coder(schedule: &Schedule, step: &Step, stream: StreamId) -> syn::Ident {
    word(match step.stores.iter().find(|(own, _)| *own == stream) {
        None => "read_chunk",
        Some(&(_, id)) if schedule.body.op(id).is_position() => "write_positions",
        Some(_) => "write_chunk",
    })
}

/// Two implementations that no call can use, but that fit any call until its last operand is known.
///
/// Otherwise rustc settles on the one variant that fits the first operands, and reports a wrong
/// later one as a mismatch of hidden types, without the signature.
fn decoys(operands: usize) -> TokenStream {
    let others: Vec<_> = (1..operands).map(|i| format_ident!("T{i}")).collect();
    let decoy = |last| {
        quote! {
            pub enum #last {}
            unsafe impl<#(#others),*> Takes<(#(#others,)* #last,)> for Marker { const VARIANT: Compiled = ::core::unreachable!(); }
        }
    };
    ["Decoy0", "Decoy1"].map(word).map(decoy).into_iter().collect()
}

fn format_type(root: &TokenStream, format: FormatName) -> TokenStream {
    let name = word(&format.name.to_uppercase());
    if format.is_own { quote!(super::#name) } else { quote!(#root::formats::#name) }
}

fn marker(root: &TokenStream, operand: usize, storage: Storage) -> TokenStream {
    let dtype = word(storage.dtype.rust);
    let Some(granularity) = storage.granularity.map(|granularity| word(granularity.rust())) else {
        return storage.format.map_or(quote!(#dtype), |format| format_type(root, format));
    };
    let scheme = if storage.is_affine { format_ident!("S{operand}") } else { word("Symmetric") };
    quote!(Quant<#scheme, #dtype, #granularity>)
}

fn storage_value(root: &TokenStream, storage: Storage) -> TokenStream {
    if let Some(format) = storage.format.map(|format| format_type(root, format)) {
        return quote!(Storage::blocks(<#format as BlockFormat>::FORMAT));
    }
    let (dtype, scheme) = (word(storage.dtype.variant), word(storage.scheme()));
    match storage.granularity.map(|granularity| word(granularity.rust())) {
        None => quote!(Storage::plain(Dtype::#dtype)),
        Some(granularity) => quote!(Storage::#scheme(Dtype::#dtype, Granularity::#granularity)),
    }
}
