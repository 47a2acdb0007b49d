//! Writes the statics that the runtime reads. Their types are in its `program.rs` and `kernel.rs`.

use super::{text, tile, word};
use crate::check::Checked;
use crate::ir::{Op, Pick, REST};
use crate::schedule::Schedule;
use proc_macro2::{Literal, TokenStream};
use quote::{ToTokens, quote};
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
