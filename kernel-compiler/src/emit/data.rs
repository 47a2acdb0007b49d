//! Writes the data that the runtime reads. Its types are in that crate's `program.rs` and `kernel.rs`.

use super::{formula, pipeline, sweep, text, word};
use crate::check::{Attribute, Axis, Kernel, Signature};
use crate::compile::{Class, Program, Tier};
use crate::dtype::Dtype;
use crate::ir::{
    Access, AxisSet, Body, Function, IntermediateId, List, NodeId, Op, OperandId, Part, Producer,
    ProducerKind, Reduction, Scatter, StreamId, snake_case,
};
use crate::schedule::{Fold, Frame, Intermediate, Line, Schedule, Source, Step, StepKind, Stream};
use crate::variants::Variant;
use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use std::cmp::Reverse;
use std::fmt::Debug;
use syn::ext::IdentExt;

/// The `Debug` text of a value as tokens, for a type that the runtime spells the same way.
pub(super) fn debug_tokens(value: impl Debug) -> TokenStream {
    format!("{value:?}").parse().unwrap_or_default()
}

pub(super) fn option(value: Option<impl ToTokens>) -> TokenStream {
    value.map_or(quote!(None), |value| quote!(Some(#value)))
}

/// The constant `PROGRAM`, and the formulas that it refers to. A stage has no `tier` of its own.
pub(super) fn program(
    Program { checked, schedule }: &Program<'_>,
    tier: Option<&Tier<'_>>,
) -> TokenStream {
    let signature = &checked.signature;
    let formulas = formula::formulas(checked);
    let name = checked.syntax.name.unraw().to_string();
    let operands =
        (0..signature.operands.len()).map(|number| operand_spec(signature, OperandId(number)));
    let inputs = debug_tokens(signature.inputs);
    let attributes = signature.attributes.iter().map(attribute_spec);
    let axes = signature.axes.iter().zip(&checked.lengths);
    let axes = axes.map(|(axis, &length)| axis_spec(axis, length));

    let output_axes = debug_tokens(checked.output_axes);
    let indexed = debug_tokens(indexed_axes(schedule));
    let measured = debug_tokens(&schedule.measured);
    let filled = lists_that_need_an_element(&checked.body).map(debug_tokens);
    let picked = accesses_with_picks(&checked.body);
    let picked = picked.iter().map(access);
    let in_positions = checked.in_positions();
    let limits =
        tier.iter().flat_map(|tier| &tier.limits).map(|limit| formula::limit(signature, limit));
    let pipeline = option(tier.and_then(pipeline::pipeline));

    let lists = schedule.lists.iter().map(debug_tokens);
    let frames = schedule.frames.iter().map(frame);
    let streams = schedule.streams.iter().map(stream);
    let intermediates = schedule.intermediates.iter().map(intermediate);
    let steps = (0..schedule.steps.len()).map(|number| step(schedule, number));
    let copy_of =
        debug_tokens(copied_stream(&checked.body, schedule).filter(|_| checked.may_move_bits));
    let epilogue = option(super::epilogue::simple_epilogue(schedule));
    let runs_map = |step: &Step| super::across::fused_map(schedule, step).is_some();
    let fold_with_map = schedule.steps.iter().position(runs_map).map(|number| number as u8);
    let fold_with_map = option(fold_with_map.map(|number| quote!(StepId(#number))));
    let is_simple = schedule.is_simple;
    let is_stage = checked.is_stage;
    quote! {
        #formulas
        const PROGRAM: &Program = &Program {
            name: #name,
            operands: &[#(#operands),*],
            inputs: #inputs,
            attributes: &[#(#attributes),*],
            axes: &[#(#axes),*],
            output_axes: #output_axes,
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
            epilogue: #epilogue,
            fold_with_map: #fold_with_map,
            is_simple: #is_simple,
            is_stage: #is_stage,
            limits: &[#(#limits),*],
            pipeline: #pipeline,
        };
    }
}

/// The axes whose positions some step reads as numbers.
fn indexed_axes(schedule: &Schedule) -> AxisSet {
    let axes = schedule.streams.iter().filter_map(|stream| match stream.source {
        Source::Index(axis) => Some(axis),
        _ => None,
    });
    AxisSet::of(&axes.collect::<Vec<_>>())
}

/// The lists of the reductions that have no result without a term: all but sums and those with `only`.
fn lists_that_need_an_element(body: &Body) -> impl Iterator<Item = &List> {
    let has_only = |term: NodeId| matches!(body.op(term), Op::Apply(Function::Only, _));
    // A reduction in integer lanes stands for one that the body has as written.
    body.ops().filter(|&(id, _)| body.lane(id).is_none()).filter_map(move |(_, op)| match op {
        Op::Reduce(kind, list, term) if *kind != Reduction::Sum && !has_only(*term) => Some(list),
        _ => None,
    })
}

/// Of a stored value, only whether the picks are inside counts.
fn accesses_with_picks(body: &Body) -> Vec<Access> {
    let mut accesses = Vec::new();
    for (id, op) in body.ops() {
        if let Op::Load(access) = op {
            let access = Access {
                operand: access.operand.filter(|_| body.stored_read_by(id).is_none()),
                ..access.clone()
            };
            if !access.picks.is_empty() && !accesses.contains(&access) {
                accesses.push(access);
            }
        }
    }
    accesses
}

/// The stream that a whole body is, if the body is one load with no `else`.
fn copied_stream(body: &Body, schedule: &Schedule) -> Option<StreamId> {
    let [result] = body.results[..] else { return None };
    let Op::Load(access @ Access { otherwise: None, .. }) = body.op(result) else { return None };
    let mut streams = (0..schedule.streams.len()).map(StreamId);
    streams.find(|&stream| schedule.access_of(stream) == Some(access))
}

pub(super) fn dtype(dtype: Option<Dtype>) -> TokenStream {
    option(dtype.map(|dtype| word(dtype.variant)).map(|variant| quote!(Dtype::#variant)))
}

fn operand_spec(signature: &Signature, id: OperandId) -> TokenStream {
    let operand = &signature.operands[id];
    let (name, joined) = (&operand.name, operand.joined);
    let axes = debug_tokens(&operand.axes);
    let whole = match signature.storages(id)[..] {
        [only] => dtype(only.whole_dtype()),
        _ => dtype(None),
    };
    quote!(OperandSpec { name: #name, axes: &#axes, joined: #joined, whole: #whole })
}

fn attribute_spec(attribute: &Attribute) -> TokenStream {
    let name = attribute.name.unraw().to_string();
    let kind = debug_tokens(attribute.kind);
    let element = debug_tokens(attribute.element);
    let choices = attribute.choices.iter().flat_map(|(_, choices)| choices);
    let choices = choices.map(|choice| snake_case(format_args!("{}", choice.unraw())));
    quote! {
        AttributeSpec {
            name: #name,
            kind: AttributeKind::#kind,
            element: #element,
            choices: &[#(#choices),*]
        }
    }
}

fn axis_spec(axis: &Axis, length: Option<NodeId>) -> TokenStream {
    let name = axis.name.unraw().to_string();
    let fixed = debug_tokens(axis.fixed);
    let placed_by = debug_tokens(axis.placed_by);
    let length = option(length.map(formula::name));
    quote!(AxisSpec { name: #name, fixed: #fixed, placed_by: #placed_by, length: #length })
}

fn frame(frame: &Frame) -> TokenStream {
    let output_axes = debug_tokens(frame.output_axes);
    let context = debug_tokens(&frame.context);
    let list = debug_tokens(frame.list);
    let is_product = frame.is_product;
    quote! {
        Frame { output_axes: #output_axes, context: &#context, list: #list, is_product: #is_product }
    }
}

fn access(access: &Access) -> TokenStream {
    let operand = debug_tokens(access.operand);
    let axes = access.picks.iter().map(|pick| debug_tokens(pick.axis));
    let positions = access.picks.iter().map(|pick| formula::name(pick.position));
    let otherwise = option(access.otherwise.map(formula::name));
    quote! {
        Access {
            operand: #operand,
            picks: &[#(Pick { axis: #axes, position: #positions }),*],
            otherwise: #otherwise
        }
    }
}

fn stream(stream: &Stream) -> TokenStream {
    let source = match &stream.source {
        Source::Operand(operand) => {
            let access = access(operand);
            quote!(Operand(#access))
        }
        Source::Index(axis) => debug_tokens(format_args!("Index({axis:?})")),
        Source::Intermediate(id) => debug_tokens(format_args!("Intermediate({id:?})")),
    };
    let frame = debug_tokens(stream.frame);
    let Stream { is_written, field, .. } = stream;
    quote!(Stream { source: Source::#source, frame: #frame, is_written: #is_written, field: #field })
}

fn intermediate(intermediate: &Intermediate) -> TokenStream {
    let step = debug_tokens(intermediate.step);
    let writer = debug_tokens(intermediate.writer);
    let has_list = intermediate.has_list;
    let dtype = dtype(intermediate.dtype.and_then(Dtype::named));
    quote!(Intermediate { step: StepId(#step), writer: #writer, has_list: #has_list, dtype: #dtype })
}

fn step(schedule: &Schedule, number: usize) -> TokenStream {
    let step = &schedule.steps[number];
    let frame = debug_tokens(step.frame);
    let streams = debug_tokens(step.streams());
    let ahead = debug_tokens(&step.ahead);
    let needs = debug_tokens(intermediates_read(schedule, step));
    let guard = debug_tokens(step.guard);
    let only = debug_tokens(step.only);
    let fallback = debug_tokens(step.fallback);
    let mut fallbacks = schedule.steps.iter().filter_map(|other| other.fallback);
    let can_resume = super::across::can_resume(schedule, step);
    let is_fallback = fallbacks.any(|id| schedule.intermediates[id].step == number);
    let kind = match &step.kind {
        StepKind::Map => quote!(Map),
        StepKind::Share => quote!(Share),
        StepKind::Product(streams) => debug_tokens(format_args!("Product({streams:?})")),
        StepKind::Fold(folds) => {
            let results = folds.iter().flat_map(fold_results);
            quote!(Fold(&[#(#results),*]))
        }
    };
    quote! {
        Step {
            frame: #frame,
            streams: &#streams,
            ahead: &#ahead,
            needs: &#needs,
            guard: #guard,
            only: #only,
            fallback: #fallback,
            is_fallback: #is_fallback,
            can_resume: #can_resume,
            kind: StepKind::#kind
        }
    }
}

/// The intermediates that a step reads, in the order in which the runtime must compute them.
///
/// Computing one can overwrite those of earlier steps, so the latest comes first. Computing the
/// results of a fold can overwrite the terms that it stores, so those with a list come last.
fn intermediates_read(schedule: &Schedule, step: &Step) -> Vec<IntermediateId> {
    let mut streams: Vec<_> = step.lines.iter().filter_map(Line::stream).collect();
    if let StepKind::Product([left, right, _]) = step.kind {
        streams.extend([left, right]);
    }
    let read = streams.into_iter().filter_map(|stream| match schedule.streams[stream].source {
        Source::Intermediate(id) => Some(id),
        _ => None,
    });
    let mut read: Vec<_> = read.collect();
    read.sort_by_key(|&id| {
        let intermediate = &schedule.intermediates[id];
        (Reverse(intermediate.step), intermediate.has_list, id)
    });
    read.dedup();
    read
}

/// One of the runtime's `Fold`s for each result of a set of accumulators.
fn fold_results(fold: &Fold) -> Vec<TokenStream> {
    let fold_result = |&(kind, result): &(Reduction, StreamId)| {
        let is_whole = fold.lane.is_some();
        let kind = debug_tokens(kind);
        let result = debug_tokens(result);
        quote!(Fold { kind: Reduction::#kind, result: #result, is_whole: #is_whole })
    };
    fold.results.iter().map(fold_result).collect()
}

/// A body as written, for `verify`.
pub(super) fn nodes(body: &Body) -> TokenStream {
    let nodes = body.ops().map(|(_, op)| node(op));
    quote!(&[#(Node::#nodes),*])
}

/// The variant of the runtime's `Node` for an operation.
fn node(op: &Op) -> TokenStream {
    let text = match op {
        Op::Constant(constant) if constant.long().is_some() => {
            format!("Integer(&{})", constant.whole().unwrap_or_default())
        }
        Op::Constant(constant) => {
            let constant = sweep::constant(*constant);
            return quote!(Constant(#constant));
        }
        Op::Load(Access { operand, picks, otherwise }) => {
            let picks: Vec<_> = picks.iter().map(|pick| (pick.axis, pick.position)).collect();
            format!("Load({operand:?}, &{picks:?}, {otherwise:?})")
        }
        Op::Checked(check, value) => format!("Apply(Function::Checked, &{:?})", [check, value]),
        Op::Attribute(attribute) => format!("Attribute({attribute:?})"),
        Op::Len(axis) => format!("Len({axis:?})"),
        Op::Index(axis) => format!("Index({axis:?})"),
        Op::Apply(function, arguments) => format!("Apply(Function::{function:?}, &{arguments:?})"),
        Op::As(dtype, value) => format!("As(Dtype::{}, {value:?})", dtype.variant),
        Op::Reduce(kind, list, term) => {
            format!("Reduce(Reduction::{kind:?}, List(&{list:?}), {term:?})")
        }
        Op::Dot(list, sides) => format!("Dot(List(&{list:?}), {sides:?})"),
    };
    debug_tokens(format_args!("{text}"))
}

/// The runtime's `Producer`, for `verify`.
fn producer(producer: &Producer) -> TokenStream {
    let kind = match &producer.kind {
        ProducerKind::Expression => "Unused".into(),
        ProducerKind::Scan(axis) => format!("Scan({axis:?})"),
        ProducerKind::Scatter(Scatter { list, kept, places, output }) => {
            format!(
                "Scatter {{ list: List(&{list:?}), kept: {kept:?}, places: &{places:?}, output: {output:?} }}"
            )
        }
        ProducerKind::Top { list, rank, positions } => {
            format!("Top {{ list: List(&{list:?}), rank: {rank:?}, positions: {positions:?} }}")
        }
    };
    let parts = producer.parts.iter().map(|Part { result, value, carried }| {
        let carried = carried.map(|carried| (carried.state, carried.start));
        debug_tokens(format_args!(
            "Part {{ result: {result:?}, value: {value:?}, carried: {carried:?} }}"
        ))
    });
    let kind = debug_tokens(format_args!("{kind}"));
    quote!(Producer { kind: ProducerKind::#kind, parts: &[#(#parts),*] })
}

/// The static `DEFINITION`, which the dynamic call and `verify` start from.
pub(super) fn definition(
    kernel: &Kernel<'_>,
    variants: &[Variant],
    classes: &[Class<'_>],
) -> TokenStream {
    let checked = &kernel.as_written;
    let signature = text::signature(checked);
    let ir = text::classes(variants, classes);
    let body = nodes(&checked.body);
    let producers = checked.body.producers.iter().map(producer);
    let results = debug_tokens(&checked.body.results);
    let lengths = debug_tokens(&checked.lengths);
    quote! {
        pub static DEFINITION: Definition = Definition {
            program: PROGRAM,
            signature: #signature,
            ir: #ir,
            body: #body,
            producers: &[#(#producers),*],
            results: &#results,
            lengths: &#lengths,
            variants: VARIANTS,
        };
    }
}
