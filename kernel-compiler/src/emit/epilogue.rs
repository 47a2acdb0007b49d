//! Describes an epilogue that is simple enough to run on results that are still in registers.
//!
//! `max(dot(k, x, w) + bias, 0.0)` is one: a chain of operations, each with an input or a constant.
//! The step keeps its tile function too, since only a plan knows the dtypes and the strides.

use super::data::debug_tokens;
use crate::ir::{Function, NodeId, Op};
use crate::limits::MAX_EPILOGUE_OPS;
use crate::schedule::{Line, Schedule, Step, StepKind};
use kernelsmith_common::EpilogueFunction;
use proc_macro2::TokenStream;
use quote::quote;

/// The runtime's `SimpleEpilogue` for the last step, if that is one.
pub(super) fn simple_epilogue(schedule: &Schedule) -> Option<TokenStream> {
    let [earlier @ .., producer, map] = &schedule.steps[..] else { return None };
    let &[(output, mut value)] = &map.stores[..] else { return None };
    let [from, to] = [producer, map].map(|step| &schedule.frames[step.frame]);
    let takes_results = to.runs_over_results_of(from)
        && matches!(producer.kind, StepKind::Product(_))
        && producer.guard.is_none()
        && producer.fallback.is_none()
        && map.lines.iter().all(|line| schedule.body.lane(line.id).is_none());
    if !takes_results {
        return None;
    }

    let is_result = |id: NodeId| {
        let intermediate = line(map, id).stream().and_then(|id| schedule.intermediate_of(id));
        intermediate.is_some_and(|intermediate| intermediate.step == earlier.len())
    };
    let mut ops = Vec::new();
    while !is_result(value) {
        let (before, op) =
            last_op(schedule, map, value).filter(|_| ops.len() < MAX_EPILOGUE_OPS)?;
        ops.insert(0, op);
        value = before;
    }
    let output = debug_tokens(output);
    Some(quote!(SimpleEpilogue { ops: &[#(#ops),*], output: #output }))
}

fn line(map: &Step, id: NodeId) -> &Line {
    map.lines.iter().find(|line| line.id == id).expect("a step has a line for each node it needs")
}

/// The value that a node is computed from, and the operation that does so.
fn last_op(schedule: &Schedule, map: &Step, id: NodeId) -> Option<(NodeId, TokenStream)> {
    let Op::Apply(function, arguments) = schedule.body.op(id) else { return None };
    let (function, commutes) = match function {
        _ if line(map, id).input.is_some() => return None,
        Function::Add => (EpilogueFunction::Add, true),
        Function::Mul => (EpilogueFunction::Mul, true),
        Function::AtLeast => (EpilogueFunction::AtLeast, false),
        Function::AtMost => (EpilogueFunction::AtMost, false),
        _ => return None,
    };
    let (before, argument) = match argument(schedule, map, arguments[1]) {
        Some(argument) => (arguments[0], argument),
        None if commutes => (arguments[1], argument(schedule, map, arguments[0])?),
        None => return None,
    };
    let function = debug_tokens(function);
    Some((before, quote!((EpilogueFunction::#function, EpilogueArgument::#argument))))
}

/// A node as the second argument of an operation: a finite constant, or an input with no picks.
fn argument(schedule: &Schedule, map: &Step, id: NodeId) -> Option<TokenStream> {
    if let Some(constant) = schedule.body.constant(id) {
        let number = Some(constant.narrow()).filter(|number| number.is_finite())?;
        return Some(quote!(Constant(#number)));
    }
    let stream = line(map, id).stream()?;
    let access = schedule.access_of(stream)?;
    let stream = debug_tokens(stream);
    (access.operand.is_some() && access.picks.is_empty()).then(|| quote!(Stream(#stream)))
}
