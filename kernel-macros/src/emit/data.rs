//! Writes the statics that the runtime reads. Their types are in its `program.rs` and `kernel.rs`.

use super::{text, tile, trait_name, word};
use crate::check::Checked;
use crate::dtype::{Granularity, Storage};
use crate::ir::{Op, Pick, REST};
use crate::ranges::{Range, Ranges};
use crate::schedule::{Schedule, Slot};
use crate::variants::Variant;
use proc_macro2::{Literal, TokenStream};
use quote::{ToTokens, format_ident, quote};
use std::collections::BTreeMap;
use std::fmt::Debug;
use syn::ext::IdentExt;

fn number(value: impl Into<usize>) -> Literal {
    Literal::usize_unsuffixed(value.into())
}

fn option(value: Option<impl ToTokens>) -> TokenStream {
    value.map_or(quote!(None), |value| quote!(Some(#value)))
}

/// A variant of an enum that the runtime spells the same way.
fn mirrored(value: impl Debug) -> TokenStream {
    format!("{value:?}").parse().unwrap_or_default()
}

fn picks(picks: &[Pick]) -> TokenStream {
    let picks = picks.iter().map(|&Pick { axis, position, mirrored }| {
        let (axis, position) = (number(axis), number(position));
        quote!(Pick { axis: #axis, position: #position, mirrored: #mirrored })
    });
    quote!(&[#(#picks),*])
}

/// The operand of a stream that is not an index.
fn operand_of(checked: &Checked<'_>, schedule: &Schedule, stream: usize) -> usize {
    match schedule.streams.get(stream) {
        Some(Op::Load(operand, _)) => usize::from(*operand),
        _ => checked.signature.inputs + stream - schedule.streams.len(),
    }
}

/// Whether dense operands of one shape can be run as one row.
pub(super) fn is_simple(checked: &Checked<'_>, schedule: &Schedule) -> bool {
    let (signature, body) = (&checked.signature, &schedule.body);
    checked.inner == 0
        && signature.operands.iter().all(|operand| operand.axes == [REST])
        && !body.ops().any(|(_, op)| matches!(op, Op::Len(_)))
}

pub(super) fn program(checked: &Checked<'_>, schedule: &Schedule) -> TokenStream {
    let (signature, body, name) =
        (&checked.signature, &schedule.body, checked.syntax.name.unraw().to_string());
    let operands = signature.operands.iter().map(|operand| {
        let (name, axes) = (&operand.name, operand.axes.iter().copied().map(number));
        quote!(OperandSpec { name: #name, axes: &[#(#axes),*] })
    });
    let attributes = signature.attributes.iter().map(|(name, kind)| {
        let (name, kind) = (name.unraw().to_string(), mirrored(kind));
        quote!(AttributeSpec { name: #name, kind: AttributeKind::#kind })
    });
    let axes = signature.axes.iter().map(|axis| {
        let (name, fixed, placed_by) = (
            axis.name.unraw().to_string(),
            option(axis.fixed.map(number)),
            option(axis.placed_by.map(number)),
        );
        quote!(AxisSpec { name: #name, fixed: #fixed, placed_by: #placed_by })
    });
    let outputs = (signature.inputs..signature.operands.len())
        .map(|operand| Op::Load(operand as u8, Vec::new()));
    let streams = schedule.streams.iter().cloned().chain(outputs).map(|stream| match stream {
        Op::Load(operand, own) => {
            let own = picks(&own);
            quote!(Stream::Operand(#operand, #own))
        }
        Op::Index(axis) => quote!(Stream::Index(#axis)),
        _ => unreachable!("a stream is a load or an index"),
    });
    let stages = schedule.stages.iter().map(|stage| {
        let (over_rows, needs, ports) = (stage.over_rows, number(stage.needs), stage.ports().into_iter().map(mirrored));
        let folds = stage.folds.iter().map(|fold| {
            let (kind, temp, value) = (mirrored(fold.kind), number(fold.temp), number(fold.value));
            quote!(Fold { kind: FoldKind::#kind, temp: #temp, value: #value })
        });
        let bypass = option(stage.bypass.map(|(stream, kind)| (number(stream), mirrored(kind))).map(|(stream, kind)| quote!((#stream, FoldKind::#kind))));
        quote!(Stage { over_rows: #over_rows, ports: &[#(Slot::#ports),*], needs: #needs, folds: &[#(#folds),*], bypass: #bypass })
    });
    let dots: Vec<_> = body
        .ops()
        .filter_map(|(_, op)| if let Op::Dot(a, b) = op { Some(quote!([#a, #b])) } else { None })
        .collect();
    let indexed = number(body.ops().filter(|(_, op)| op.is_index()).fold(0, |set, (id, op)| {
        set | if let Op::Index(_) = op { body.axes(id) } else { body.reduced }
    }));
    let copy_of = option(
        match checked.body.results.iter().map(|&id| checked.body.op(id)).collect::<Vec<_>>()[..] {
            [Op::Load(operand, picks)] if picks.is_empty() => Some(operand),
            _ => None,
        },
    );
    let is_simple = is_simple(checked, schedule);
    let driver = word(if !dots.is_empty() {
        "dot_driver"
    } else if checked.inner != 0 {
        "reduce_driver"
    } else {
        "map_driver"
    });
    let [inputs, iterated, reduced, temps, values] = [
        signature.inputs,
        checked.iterated.into(),
        checked.inner.into(),
        schedule.temps.len(),
        schedule.values,
    ]
    .map(number);
    quote! {
        pub static PROGRAM: Program = Program {
            name: #name,
            operands: &[#(#operands),*],
            inputs: #inputs,
            attributes: &[#(#attributes),*],
            axes: &[#(#axes),*],
            iterated: #iterated,
            reduced: #reduced,
            indexed: #indexed,
            streams: &[#(#streams),*],
            stages: &[#(#stages),*],
            temps: #temps,
            values: #values,
            dots: &[#(#dots),*],
            copy_of: #copy_of,
            is_simple: #is_simple,
            driver: #driver,
        };
    }
}

pub(super) fn definition(checked: &Checked<'_>, schedule: &Schedule) -> TokenStream {
    let nodes = checked.body.ops().map(|(_, op)| {
        let arguments = op.arguments().iter().map(|id| number(id.0));
        match op {
            Op::Constant(constant) => {
                let constant = tile::constant(*constant);
                quote!(Constant(#constant))
            }
            Op::Load(operand, own) => {
                let own = picks(own);
                quote!(Load(#operand, #own))
            }
            Op::Attribute(attribute) => quote!(Attribute(#attribute)),
            Op::Len(axis) => quote!(Len(#axis)),
            Op::Index(axis) => quote!(Index(#axis)),
            Op::Apply(name, _) => quote!(Apply(#name, &[#(#arguments),*])),
            Op::As(dtype, _) => {
                let dtype = word(dtype.variant);
                quote!(As(Dtype::#dtype, #(#arguments)*))
            }
            Op::Reduce(name, _) => quote!(Reduce(#name, #(#arguments)*)),
            Op::Dot(a, b) => quote!(Dot(#a, #b)),
        }
    });
    let (signature, ir, results) = (
        text::signature(checked),
        text::stages(checked, schedule),
        checked.body.results.iter().map(|id| number(id.0)),
    );
    quote! {
        pub static DEFINITION: Definition = Definition {
            program: &PROGRAM,
            signature: #signature,
            ir: #ir,
            body: &[#(Node::#nodes),*],
            results: &[#(#results),*],
            variants: VARIANTS,
        };
    }
}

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
    let (inputs, outputs) = storages.split_at(checked.signature.inputs);
    let loaded: Vec<_> = inputs.iter().map(|&input| Range::of_storages(&[input])).collect();
    let (body, mut ranges) = (&schedule.body, Ranges::new(&loaded));
    let outputs = (inputs.len()..).zip(outputs.iter().zip(&body.results));
    let is_bounded =
        |output: &Storage| output.granularity.is_none() && output.dtype.bounds.is_some();
    outputs
        .filter(|(_, (output, result))| is_bounded(output) && ranges.of(body, **result).is_tame())
        .map(|(operand, _)| operand)
        .collect()
}

/// The tile functions, and the two ways to them: a trait for the typed call, a table for the
/// dynamic one. Variants that differ only in scheme or granularity share their code.
pub(super) fn code(
    checked: &Checked<'_>,
    variants: &[Variant],
    schedule: &Schedule,
) -> TokenStream {
    let may_vary: std::collections::BTreeSet<_> = variants
        .iter()
        .flat_map(|variant| variant.storages.iter().enumerate())
        .filter(|(_, storage)| storage.granularity > Some(Granularity::PerTensor))
        .map(|(operand, storage)| (operand, storage.dtype))
        .collect();
    let variant_of = trait_name(&checked.syntax.name);
    let (mut items, mut implementations, mut table) = (Items::default(), Vec::new(), Vec::new());
    for Variant { storages, wide } in variants {
        let tame = tame_outputs(checked, schedule, storages);
        let access = |slot: Slot| {
            let Slot::Stream(stream) = slot else { return None };
            let operand =
                tile::is_generic(schedule, slot).then(|| operand_of(checked, schedule, stream))?;
            let (dtype, may_vary) = (
                word(storages[operand].dtype.rust),
                may_vary.contains(&(operand, storages[operand].dtype)),
            );
            Some(if storages[operand].granularity.is_some() {
                quote!(Scaled<#dtype, #may_vary>)
            } else if tame.contains(&operand) {
                quote!(Plain<#dtype, true>)
            } else {
                quote!(Plain<#dtype>)
            })
        };
        let work = word(if *wide { "f64" } else { "f32" });
        let mut tiles = Vec::new();
        for (i, stage) in schedule.stages.iter().enumerate() {
            let (function, accesses) =
                (format_ident!("stage{i}"), stage.ports().into_iter().filter_map(access));
            let value = quote!(self::tiles!(#function[#work #(, #accesses)*]));
            tiles.push(items.name(
                "TILES",
                &value,
                |name| quote!(const #name: [TileFn; BACKENDS] = #value;),
            ));
        }
        let value = quote!(Code { wide: #wide, stages: &[#(#tiles),*] });
        let code = items.name("CODE", &value, |name| quote!(static #name: Code = #value;));

        let any_schemes =
            (0..storages.len()).filter(|&i| storages[i].is_affine).map(|i| format_ident!("S{i}"));
        let types = storages.iter().enumerate().map(|(i, storage)| marker(i, *storage));
        implementations.push(quote! {
            #[diagnostic::do_not_recommend]
            unsafe impl<#(#any_schemes),*> #variant_of for (#(#types,)*) { const CODE: &'static Code = &#code; }
        });
        let storages: Vec<_> = storages
            .iter()
            .map(|storage| storage_value(*storage))
            .map(|value| {
                items.name("STORAGE", &value, |name| quote!(const #name: Storage = #value;))
            })
            .collect();
        table.push(quote!(Compiled(&[#(#storages),*], &#code)));
    }
    let (items, decoys) = (items.tokens, decoys(&variant_of, checked.signature.operands.len()));
    quote! {
        #items
        #(#implementations)*
        #decoys
        const VARIANTS: &[Compiled] = &[#(#table),*];
    }
}

/// Two implementations that no call can use, but that fit any call until its last operand is known.
///
/// Otherwise rustc settles on the one variant that fits the first operands, and reports a wrong
/// later one as a mismatch of hidden types, without the signature.
fn decoys(variant_of: &syn::Ident, operands: usize) -> TokenStream {
    let others: Vec<_> = (1..operands).map(|i| format_ident!("T{i}")).collect();
    let decoy = |last| {
        quote! {
            enum #last {}
            #[diagnostic::do_not_recommend]
            unsafe impl<#(#others),*> #variant_of for (#(#others,)* #last,) { const CODE: &'static Code = ::core::unreachable!(); }
        }
    };
    ["Decoy0", "Decoy1"].map(word).map(decoy).into_iter().collect()
}

fn marker(operand: usize, storage: Storage) -> TokenStream {
    let dtype = word(storage.dtype.rust);
    let Some(granularity) = storage.granularity.map(|granularity| word(granularity.rust())) else {
        return quote!(#dtype);
    };
    let scheme = if storage.is_affine { format_ident!("S{operand}") } else { word("Symmetric") };
    quote!(Quant<#scheme, #dtype, #granularity>)
}

fn storage_value(storage: Storage) -> TokenStream {
    let (dtype, scheme) = (word(storage.dtype.variant), word(storage.scheme()));
    match storage.granularity.map(|granularity| word(granularity.rust())) {
        None => quote!(Storage::plain(Dtype::#dtype)),
        Some(granularity) => quote!(Storage::#scheme(Dtype::#dtype, Granularity::#granularity)),
    }
}
