//! Writes the data that the runtime reads. Its types are in that crate's `program.rs` and `kernel.rs`.

use super::{sweep, text, word};
use crate::check::Checked;
use crate::dtype::Dtype;
use crate::ir::{Access, AxisSet, Function, Op, Reduction};
use crate::schedule::{Line, Schedule, Source, Step, StepKind};
use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use std::fmt::Debug;
use syn::ext::IdentExt;

/// A value of a type that the runtime spells the same way.
fn same(value: impl Debug) -> TokenStream {
    format!("{value:?}").parse().unwrap_or_default()
}

fn option(value: Option<impl ToTokens>) -> TokenStream {
    value.map_or(quote!(None), |value| quote!(Some(#value)))
}

fn access(Access { operand, picks }: &Access) -> TokenStream {
    let (operand, picks) = (same(operand), same(picks));
    quote!(Access { operand: #operand, picks: &#picks })
}

fn step(schedule: &Schedule, step: &Step) -> TokenStream {
    let read =
        step.lines.iter().filter_map(Line::stream).filter_map(|stream| schedule.temp_of(stream));
    let needs =
        read.fold(0_u64, |set, temp| set | 1 << (2 * temp.step + usize::from(!temp.has_list)));
    let kind = match &step.kind {
        StepKind::Map => quote!(Map),
        StepKind::Share => quote!(Share),
        StepKind::Product(streams) => same(format_args!("Product({streams:?})")),
        StepKind::Fold(folds) => {
            let (kinds, results): (Vec<_>, Vec<_>) = folds
                .iter()
                .flat_map(|fold| &fold.results)
                .map(|(kind, result)| (same(kind), same(result)))
                .unzip();
            quote!(Fold(&[#(Fold { kind: Reduction::#kinds, result: #results }),*]))
        }
    };
    let guard = option(step.guard.map(|temp| {
        let (set, temp) = (2_u64 << (2 * schedule.temps[temp].step), same(temp));
        quote!((#temp, TempSet(#set)))
    }));
    let (frame, streams, ahead) = (same(step.frame), same(step.streams()), same(&step.ahead));
    quote!(Step { frame: #frame, streams: &#streams, ahead: &#ahead, needs: TempSet(#needs), guard: #guard, kind: StepKind::#kind })
}

pub(super) fn program(checked: &Checked<'_>, schedule: &Schedule) -> TokenStream {
    let (signature, name) = (&checked.signature, checked.syntax.name.unraw().to_string());
    let operands = signature.operands.iter().map(|operand| {
        let (name, axes) = (&operand.name, same(&operand.axes));
        quote!(OperandSpec { name: #name, axes: &#axes })
    });
    let attributes = signature.attributes.iter().map(|(name, kind)| {
        let (name, kind) = (name.unraw().to_string(), same(kind));
        quote!(AttributeSpec { name: #name, kind: AttributeKind::#kind })
    });
    let axes = signature.axes.iter().map(|axis| {
        let (name, fixed, placed_by) =
            (axis.name.unraw().to_string(), same(axis.fixed), same(axis.placed_by));
        quote!(AxisSpec { name: #name, fixed: #fixed, placed_by: #placed_by })
    });
    let streams = schedule.streams.iter().map(|stream| {
        let source = match &stream.source {
            Source::Operand(own) => {
                let own = access(own);
                quote!(Operand(#own))
            }
            Source::Index(axis) => same(format_args!("Index({axis:?})")),
            Source::Temp(temp) => same(format_args!("Temp({temp:?})")),
        };
        let (frame, is_written) = (same(stream.frame), stream.is_written);
        quote!(Stream { source: Source::#source, frame: #frame, is_written: #is_written })
    });
    let temps = schedule.temps.iter().map(|temp| {
        let dtype = temp.dtype.and_then(Dtype::named).map(|dtype| word(dtype.variant));
        let (writer, has_list, dtype) =
            (same(temp.writer), temp.has_list, option(dtype.map(|dtype| quote!(Dtype::#dtype))));
        quote!(Temp { writer: #writer, has_list: #has_list, dtype: #dtype })
    });
    let indexed: Vec<_> = schedule
        .streams
        .iter()
        .filter_map(
            |stream| if let Source::Index(axis) = stream.source { Some(axis) } else { None },
        )
        .collect();
    let copy_of =
        match checked.body.results.iter().map(|&id| checked.body.op(id)).collect::<Vec<_>>()[..] {
            [Op::Load(access)] if access.picks.is_empty() => Some(access.operand),
            _ => None,
        };
    let (inputs, kept, indexed, measured, copy_of) = (
        same(signature.inputs),
        same(checked.kept),
        same(AxisSet::of(&indexed)),
        same(&schedule.measured),
        same(copy_of),
    );
    let (lists, frames, is_simple) =
        (schedule.lists.iter().map(same), schedule.frames.iter().map(same), schedule.is_simple);
    let is_masked = |id| matches!(checked.body.op(id), Op::Apply(Function::Only, _));
    let filled = checked.body.ops().filter_map(|(_, op)| match op {
        Op::Reduce(kind, list, term) if *kind != Reduction::Sum && !is_masked(*term) => {
            Some(same(list))
        }
        _ => None,
    });
    let steps = schedule.steps.iter().map(|own| step(schedule, own));
    quote! {
        const PROGRAM: &Program = &Program {
            name: #name,
            operands: &[#(#operands),*],
            inputs: #inputs,
            attributes: &[#(#attributes),*],
            axes: &[#(#axes),*],
            kept: #kept,
            indexed: #indexed,
            measured: &#measured,
            filled: &[#(List(&#filled)),*],
            lists: &[#(List(&#lists)),*],
            frames: &[#(Frame::#frames),*],
            streams: &[#(#streams),*],
            temps: &[#(#temps),*],
            steps: &[#(#steps),*],
            copy_of: #copy_of,
            is_simple: #is_simple,
        };
    }
}

pub(super) fn definition(checked: &Checked<'_>, schedule: &Schedule) -> TokenStream {
    let nodes = checked.body.ops().map(|(_, op)| match op {
        Op::Constant(constant) => {
            let constant = sweep::constant(*constant);
            quote!(Constant(#constant))
        }
        Op::Load(own) => {
            let own = access(own);
            quote!(Load(#own))
        }
        Op::Attribute(attribute) => same(format_args!("Attribute({attribute:?})")),
        Op::Len(axis) => same(format_args!("Len({axis:?})")),
        Op::Index(axis) => same(format_args!("Index({axis:?})")),
        Op::Apply(function, arguments) => {
            same(format_args!("Apply(Function::{function:?}, &{arguments:?})"))
        }
        Op::As(dtype, argument) => same(format_args!("As(Dtype::{}, {argument:?})", dtype.variant)),
        Op::Reduce(kind, list, term) => {
            same(format_args!("Reduce(Reduction::{kind:?}, List(&{list:?}), {term:?})"))
        }
        Op::Dot(list, sides) => same(format_args!("Dot(List(&{list:?}), {sides:?})")),
    });
    let (signature, ir, results) =
        (text::signature(checked), text::steps(checked, schedule), same(&checked.body.results));
    quote! {
        pub static DEFINITION: Definition = Definition {
            program: PROGRAM,
            signature: #signature,
            ir: #ir,
            body: &[#(Node::#nodes),*],
            results: &#results,
            variants: VARIANTS,
        };
    }
}
