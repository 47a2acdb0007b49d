//! Writes the operations on whole numbers, which are methods of the runtime's `Wholes`.

use super::data::debug_tokens;
use super::sweep::value;
use super::tile::Shape;
use super::word;
use crate::ir::{Body, Function, Lane, NodeId, Op, Reduction, snake_case};
use crate::schedule::{Fold, Schedule};
use proc_macro2::TokenStream;
use quote::quote;
use syn::Ident;

/// The Rust type of a node's lanes, if it is a whole number.
pub(super) fn lane(schedule: &Schedule, id: NodeId) -> Option<Ident> {
    schedule.body.lane(id).map(|lane| word(lane.name()))
}

/// Whether a node or one of its arguments is in integer lanes.
pub(super) fn takes_part(body: &Body, id: NodeId) -> bool {
    body.op(id).arguments().iter().chain([&id]).any(|&id| body.lane(id).is_some())
}

/// The expression for such a node, from the [`value`]s of its arguments.
pub(super) fn computation(body: &Body, id: NodeId) -> TokenStream {
    let lane = body.lane(id).map(|lane| word(lane.name()));
    let (function, arguments) = match body.op(id) {
        Op::Apply(function, arguments) => (*function, arguments),
        Op::Constant(constant) => {
            let number = debug_tokens(constant.whole().expect("a constant in lanes is whole"));
            return quote!(Wholes::<S, #lane>::splat(#number));
        }
        _ => unreachable!("the schedule gives every other operation an input"),
    };
    let method = word(&snake_case(function));
    let values = arguments.iter().copied().map(value);
    match function {
        Function::Wrap => quote!(Wholes::wrap::<#lane>(#(#values),*)),
        Function::ToFloat | Function::ToOdd | Function::ToMask => {
            quote!(Wholes::#method::<W>(#(#values),*, s))
        }
        Function::FromFloat | Function::FromMask => {
            quote!(Wholes::<S, #lane>::#method::<W>(s, #(#values),*))
        }
        Function::Masked => quote!(Wholes::select(#(#values),*)),
        Function::FloorDiv | Function::Remainder => {
            let [dividend, divisor] = [arguments[0], arguments[1]].map(value);
            let quotient = match body
                .constant(arguments[1])
                .and_then(|constant| constant.whole())
                .map(debug_tokens)
            {
                Some(number) => quote!(#dividend.quotient_by_constant(#number)),
                None => quote!(#dividend.quotient_by_variable(#divisor, s)),
            };
            quote!(#dividend.#method(#divisor, #quotient))
        }
        _ => quote!(Wholes::#method(#(#values),*)),
    }
}

pub(super) fn result_lane(fold: &Fold) -> Option<Ident> {
    fold.lane.map(|lane| word(lane.name()))
}

/// The method that gives the results of a fold across rows.
pub(super) fn across(fold: &Fold) -> TokenStream {
    let lane = result_lane(fold);
    quote!(across::<#lane>)
}

/// New accumulators for a fold of whole numbers. Those of a sum are as narrow as the terms of one tile
/// allow: 256 taps across, and 16,384 terms in all along a row.
pub(super) fn accumulators(schedule: &Schedule, fold: &Fold, shape: Shape) -> Option<TokenStream> {
    let (result, term) = (fold.lane?, schedule.body.lane(fold.term)?);
    let (kind, lane) = match (fold.results[0].0, term, shape) {
        (Reduction::Sum, Lane::U8, Shape::Across) => (quote!(Sum), result.min(Lane::U16)),
        (Reduction::Sum, Lane::U8, _) => return Some(quote!(ByteSums::<S>::new(s))),
        (Reduction::Sum, Lane::I8, Shape::Across) => (quote!(Sum), result.min(Lane::I16)),
        (Reduction::Sum, ..) if term <= Lane::I16 => (quote!(Sum), result.min(Lane::I32)),
        (Reduction::Sum, ..) => (quote!(Sum), result),
        (Reduction::Min, ..) => (quote!(Least), result),
        _ => (quote!(Greatest), result),
    };
    let lane = word(lane.name());
    Some(quote!(WholeLanes::<S, #lane, #kind>::new(s)))
}
