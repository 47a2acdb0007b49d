//! Writes the data that the runtime reads. Its types are in that crate's `program.rs` and `kernel.rs`.

use super::{Stage, formula, sweep, text, word};
use crate::check::Checked;
use crate::dtype::Dtype;
use crate::ir::{Access, AxisSet, Body, Function, NodeId, Op, Reduction, StreamId, snake_case};
use crate::passes::whole::is_whole_arithmetic;
use crate::schedule::{Fold, Line, Schedule, Source, Step, StepKind};
use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt::Debug;
use syn::ext::IdentExt;

/// A value of a type that the runtime spells the same way.
pub(super) fn same(value: impl Debug) -> TokenStream {
    format!("{value:?}").parse().unwrap_or_default()
}

pub(super) fn option(value: Option<impl ToTokens>) -> TokenStream {
    value.map_or(quote!(None), |value| quote!(Some(#value)))
}

fn access(Access { operand, picks, otherwise }: &Access) -> TokenStream {
    let (axes, positions) = (
        picks.iter().map(|pick| same(pick.axis)),
        picks.iter().map(|pick| formula::name(pick.position)),
    );
    let (operand, otherwise) = (same(operand), option(otherwise.map(formula::name)));
    quote!(Access { operand: #operand, picks: &[#(Pick { axis: #axes, position: #positions }),*], otherwise: #otherwise })
}

fn folds(checked: &Checked<'_>, schedule: &Schedule, step: &Step, fold: &Fold) -> Vec<TokenStream> {
    let read = step.lines.iter().find(|line| line.id == fold.term).and_then(Line::stream);
    let of = |&(kind, result): &(Reduction, _)| {
        let neutral = if kind == Reduction::Min { f64::INFINITY } else { f64::NEG_INFINITY };
        let is_neutral =
            |id| checked.body.constant(id).is_some_and(|constant| constant.wide() == neutral);
        let terms = read.filter(|&stream| {
            schedule.access_of(stream).is_some_and(|access| access.otherwise.is_none_or(is_neutral))
        });
        let (kind, result, terms) = (
            same(kind),
            same(result),
            same(terms.filter(|_| matches!(kind, Reduction::Min | Reduction::Max))),
        );
        quote!(Fold { kind: Reduction::#kind, result: #result, terms: #terms })
    };
    fold.results.iter().map(of).collect()
}

fn step(checked: &Checked<'_>, schedule: &Schedule, step: &Step) -> TokenStream {
    let mut read: Vec<_> = step.lines.iter().filter_map(Line::stream).collect();
    let kind = match &step.kind {
        StepKind::Map => quote!(Map),
        StepKind::Share => quote!(Share),
        StepKind::Product(streams) => {
            read.extend(&streams[..2]);
            same(format_args!("Product({streams:?})"))
        }
        StepKind::Fold(own) => {
            let all = own.iter().flat_map(|fold| folds(checked, schedule, step, fold));
            quote!(Fold(&[#(#all),*]))
        }
    };
    // Providing an intermediate can disturb those of earlier steps, and results those with a list.
    let intermediates = read.into_iter().filter_map(|stream| {
        if let Source::Intermediate(intermediate) = schedule.streams[stream].source {
            Some(intermediate)
        } else {
            None
        }
    });
    let intermediates: BTreeSet<_> = intermediates
        .map(|intermediate| {
            (
                Reverse(schedule.intermediates[intermediate].step),
                schedule.intermediates[intermediate].has_list,
                intermediate,
            )
        })
        .collect();
    let needs =
        same(intermediates.into_iter().map(|(.., intermediate)| intermediate).collect::<Vec<_>>());
    let (frame, streams, ahead, guard, only) = (
        same(step.frame),
        same(step.streams()),
        same(&step.ahead),
        same(step.guard),
        same(step.only),
    );
    let fallback = same(step.fallback);
    let is_fallback =
        schedule.steps.iter().filter_map(|other| other.fallback).any(|intermediate| {
            std::ptr::eq(&schedule.steps[schedule.intermediates[intermediate].step], step)
        });
    quote!(Step { frame: #frame, streams: &#streams, ahead: &#ahead, needs: &#needs, guard: #guard, only: #only, fallback: #fallback, is_fallback: #is_fallback, kind: StepKind::#kind })
}

pub(super) fn program(checked: &Checked<'_>, schedule: &Schedule) -> TokenStream {
    let (signature, name) = (&checked.signature, checked.syntax.name.unraw().to_string());
    let operands = signature.operands.iter().map(|operand| {
        let (name, axes, joined) = (&operand.name, same(&operand.axes), operand.joined);
        quote!(OperandSpec { name: #name, axes: &#axes, joined: #joined })
    });
    let attributes = signature.attributes.iter().map(|own| {
        let (name, kind, element) = (own.name.unraw().to_string(), same(own.kind), same(own.element));
        let choices = own.choices.iter().flat_map(|(_, choices)| choices).map(|choice| snake_case(format_args!("{}", choice.unraw())));
        quote!(AttributeSpec { name: #name, kind: AttributeKind::#kind, element: #element, choices: &[#(#choices),*] })
    });
    let axes = signature.axes.iter().zip(&checked.lengths).map(|(axis, length)| {
        let (name, fixed, placed_by, length) = (
            axis.name.unraw().to_string(),
            same(axis.fixed),
            same(axis.placed_by),
            option(length.map(formula::name)),
        );
        quote!(AxisSpec { name: #name, fixed: #fixed, placed_by: #placed_by, length: #length })
    });
    let frames = schedule.frames.iter().map(|frame| {
        let (kept, context, list, is_product) =
            (same(frame.kept), same(&frame.context), same(frame.list), frame.is_product);
        quote!(Frame { output_axes: #kept, context: &#context, list: #list, is_product: #is_product })
    });
    let picked = checked
        .body
        .ops()
        .filter_map(|(_, op)| if let Op::Load(own) = op { Some(own) } else { None });
    let (picked, formulas, in_positions) = (
        picked.filter(|own| !own.picks.is_empty()).map(access),
        formula::formulas(checked),
        checked.in_positions,
    );
    let streams = schedule.streams.iter().map(|stream| {
        let source = match &stream.source {
            Source::Operand(own) => {
                let own = access(own);
                quote!(Operand(#own))
            }
            Source::Index(axis) => same(format_args!("Index({axis:?})")),
            Source::Intermediate(intermediate) => same(format_args!("Intermediate({intermediate:?})")),
        };
        let (frame, is_written, field) = (same(stream.frame), stream.is_written, stream.field);
        quote!(Stream { source: Source::#source, frame: #frame, is_written: #is_written, field: #field })
    });
    let intermediates = schedule.intermediates.iter().map(|intermediate| {
        let dtype = intermediate.dtype.and_then(Dtype::named).map(|dtype| word(dtype.variant));
        let (step, writer, has_list, dtype) = (
            same(intermediate.step),
            same(intermediate.writer),
            intermediate.has_list,
            option(dtype.map(|dtype| quote!(Dtype::#dtype))),
        );
        quote!(Intermediate { step: StepId(#step), writer: #writer, has_list: #has_list, dtype: #dtype })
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
            [Op::Load(access)] if access.otherwise.is_none() => (0..schedule.streams.len())
                .map(StreamId)
                .find(|&stream| schedule.access_of(stream) == Some(access)),
            _ => None,
        };
    let (inputs, kept, indexed, measured, copy_of) = (
        same(signature.inputs),
        same(checked.kept),
        same(AxisSet::of(&indexed)),
        same(&schedule.measured),
        same(copy_of),
    );
    let (lists, is_simple) = (schedule.lists.iter().map(same), schedule.is_simple);
    let is_stage = checked.is_stage;
    let is_masked = |id| matches!(checked.body.op(id), Op::Apply(Function::Only, _));
    let filled = checked.body.ops().filter_map(|(_, op)| match op {
        Op::Reduce(kind, list, term) if *kind != Reduction::Sum && !is_masked(*term) => {
            Some(same(list))
        }
        _ => None,
    });
    let steps = schedule.steps.iter().map(|own| step(checked, schedule, own));
    quote! {
        #formulas
        const PROGRAM: &Program = &Program {
            name: #name,
            operands: &[#(#operands),*],
            inputs: #inputs,
            attributes: &[#(#attributes),*],
            axes: &[#(#axes),*],
            output_axes: #kept,
            indexed: #indexed,
            measured: &#measured,
            filled: &[#(List(&#filled)),*],
            picked: &[#(#picked),*],
            in_positions: #in_positions,
            lists: &[#(List(&#lists)),*],
            frames: &[#(#frames),*],
            streams: &[#(#streams),*],
            intermediates: &[#(#intermediates),*],
            steps: &[#(#steps),*],
            copy_of: #copy_of,
            is_simple: #is_simple,
            is_stage: #is_stage,
        };
    }
}

/// A body as written, for `verify`. `is_exact` says of which nodes an `as` takes the exact value.
pub(super) fn nodes(body: &Body, is_exact: impl Fn(NodeId) -> bool) -> TokenStream {
    let nodes = body.ops().map(|(_, op)| match op {
        Op::Constant(constant) => {
            let constant = sweep::constant(*constant);
            quote!(Constant(#constant))
        }
        Op::Load(Access { operand, picks, otherwise }) => {
            let picks: Vec<_> = picks.iter().map(|pick| (pick.axis, pick.position)).collect();
            same(format_args!("Load({operand:?}, &{picks:?}, {otherwise:?})"))
        }
        Op::Checked(check, value) => {
            same(format_args!("Apply(Function::Checked, &{:?})", [check, value]))
        }
        Op::Attribute(attribute) => same(format_args!("Attribute({attribute:?})")),
        Op::Len(axis) => same(format_args!("Len({axis:?})")),
        Op::Index(axis) => same(format_args!("Index({axis:?})")),
        Op::Apply(function, arguments) => {
            same(format_args!("Apply(Function::{function:?}, &{arguments:?})"))
        }
        Op::As(dtype, argument) => {
            let (dtype, is_exact) = (dtype.variant, is_exact(*argument));
            same(format_args!(
                "As {{ dtype: Dtype::{dtype}, value: {argument:?}, is_exact: {is_exact} }}"
            ))
        }
        Op::Reduce(kind, list, term) => {
            same(format_args!("Reduce(Reduction::{kind:?}, List(&{list:?}), {term:?})"))
        }
        Op::Dot(list, sides) => same(format_args!("Dot(List(&{list:?}), {sides:?})")),
    });
    quote!(&[#(Node::#nodes),*])
}

pub(super) fn definition(
    checked: &Checked<'_>,
    schedule: &Schedule,
    stages: &[Stage<'_>],
) -> TokenStream {
    let of_stages = stages.iter().map(|Stage { checked, schedule }| {
        let written = &checked.signature.operands[checked.signature.inputs].name;
        format!("or in stages, for {written}:\n{}", text::steps(checked, schedule))
    });
    let steps = [text::steps(checked, schedule)].into_iter().chain(of_stages);
    let (body, signature, ir, results, lengths) = (
        nodes(&checked.body, |id| is_whole_arithmetic(&checked.body, &checked.signature, id)),
        text::signature(checked),
        steps.collect::<Vec<_>>().join("\n"),
        same(&checked.body.results),
        same(&checked.lengths),
    );
    quote! {
        pub static DEFINITION: Definition = Definition {
            program: PROGRAM,
            signature: #signature,
            ir: #ir,
            body: #body,
            results: &#results,
            lengths: &#lengths,
            variants: VARIANTS,
        };
    }
}
