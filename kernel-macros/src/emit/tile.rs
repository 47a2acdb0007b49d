//! Writes a step's tile functions, generic over the backend, the working type and the storages.
//!
//! A short chunk goes through the same statements as the others, with its places moved to spare
//! chunks, so that no body is compiled twice for it. Only along a list, whose rows are often short,
//! does it get its own copy, in which the spare chunks become registers.

use super::across::across;
use super::sweep::{Sweep, place_type, statement, value, working_type};
use super::word;
use crate::ir::{NodeId, Reduction, StreamId};
use crate::schedule::{Fold, Schedule, Step, Varies};
use proc_macro2::{Literal, TokenStream};
use quote::{format_ident, quote};

/// The loops of a tile function.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Shape {
    /// With a node, one sweep leaves that in a strip, and a second goes on from there.
    Along(Option<NodeId>),
    Across,
}

impl Shape {
    pub(super) fn unsplit(self) -> Self {
        if self == Self::Across { self } else { Self::Along(None) }
    }
}

/// The function that all variants share on `scalar`.
pub(super) fn shared_name(step: usize, shape: Shape) -> syn::Ident {
    format_ident!("{}_shared", function_name(step, shape.unsplit()))
}

pub(super) fn function_name(step: usize, shape: Shape) -> syn::Ident {
    match shape {
        Shape::Along(None) => format_ident!("step{step}"),
        Shape::Along(Some(_)) => format_ident!("step{step}_split"),
        Shape::Across => format_ident!("step{step}_across"),
    }
}

pub(super) fn function(schedule: &Schedule, number: usize, shape: Shape) -> TokenStream {
    let (step, name) = (&schedule.steps[number], function_name(number, shape));
    let operands = schedule.operand_streams(step);
    let generics = operands.iter().map(|&stream| place_type(schedule, stream));
    let coders = operands.iter().enumerate().map(|(i, stream)| {
        let (coder, i) = (format_ident!("coder{}", stream.0), Literal::usize_unsuffixed(i));
        quote!(let #coder = coders.wrapping_add(#i);)
    });
    let work = word(working_type(step));
    let exact_type = step.is_exact.then(|| {
        quote!(
            type W = f64;
        )
    });
    let bounds = quote!(where Extremes: Folding<#work>, Peak: Folding<#work>);
    let shared = (shape == shape.unsplit()).then(|| {
        let (shared, places) = (shared_name(number, shape), operands.iter().map(|_| quote!(Indirect)));
        quote! {
            #[inline(never)]
            unsafe fn #shared<#work: Work>(pointers: &[Pointer], tile: &Tile<'_>, coders: *const Coder) #bounds {
                unsafe { #name::<Scalar, #work #(, #places)*>(Scalar, pointers, tile, coders) }
            }
        }
    });
    let fixed = step
        .lines
        .iter()
        .filter(|line| line.varies == Varies::Never)
        .map(|line| statement(schedule, line, None));
    let [before, row, after] = match shape {
        Shape::Along(cut) => along(schedule, step, cut),
        Shape::Across => [quote!(), across(schedule, step), quote!()],
    };
    quote! {
        #shared
        #[inline(always)]
        unsafe fn #name<S: Simd, #work: Work, #(#generics: Place<S>),*>(s: S, pointers: &[Pointer], tile: &Tile<'_>, coders: *const Coder) #bounds {
            #exact_type
            unsafe {
                let pointers = pointers.as_ptr();
                #(#coders)*
                #(#fixed)*
                #before
                let mut row = 0;
                loop {
                    let mut left = tile.cols;
                    #row
                    row += 1;
                    if row == tile.rows { break; }
                }
                #after
            }
        }
    }
}

/// A kind of the runtime's `Folding`, and the stream that each part of its result goes to.
type Kind = (TokenStream, Vec<(usize, StreamId)>);

/// Each result of a fold, as a kind of its own.
pub(super) fn kinds(fold: &Fold) -> impl Iterator<Item = Kind> + Clone {
    fold.results.iter().map(|&(kind, stream)| match kind {
        Reduction::Sum => (quote!(Sum), vec![(0, stream)]),
        Reduction::Min => (quote!(Least), vec![(0, stream)]),
        Reduction::Max => (quote!(Greatest), vec![(1, stream)]),
        Reduction::Argmax | Reduction::Argmin => {
            (quote!(Peak), vec![(0, stream), (1, StreamId(stream.0 + 1))])
        }
    })
}

pub(super) fn has(step: &Step, kinds: &[Reduction]) -> bool {
    step.folds().iter().any(|fold| kinds.contains(&fold.results[0].0))
}

/// What comes before the rows, for each, and after them.
fn along(schedule: &Schedule, step: &Step, cut: Option<NodeId>) -> [TokenStream; 3] {
    let (mut sweeps, mut last) = (Vec::new(), Sweep::default());
    if let Some(cut) = cut {
        let (mut first, name) = (Sweep { prefix: "first_", ..Sweep::default() }, value(cut));
        step.needed_by(&schedule.body, &[cut], |_| false)
            .into_iter()
            .for_each(|line| first.add_along(schedule, line));
        first.each_row.extend(quote!(let mut strip = Strip::<S, W>::empty();));
        first.each_vector.extend(quote!(strip.at(chunk, nth).write(#name);));
        last.each_vector.extend(quote!(let #name = strip.at(chunk, nth).read();));
        sweeps.push(first);
    }
    last.look_ahead(schedule, step);
    let lines = step.needed_by(&schedule.body, &step.roots(), |line| Some(line.id) == cut);
    lines
        .into_iter()
        .filter(|line| Some(line.id) != cut)
        .for_each(|line| last.add_along(schedule, line));
    step.stores.iter().for_each(|&store| last.store(schedule, step, store, cut.is_none()));

    let [mut start, mut save, mut end_run, mut end_row, mut end] = <[TokenStream; 5]>::default();
    let mut at = quote!(W::constant(s, 0.0, 0.0));
    if has(step, &[Reduction::Argmax, Reduction::Argmin]) {
        last.each_row.extend(quote!(let mut first = #at;));
        last.next_chunk.extend(quote!(first = first + W::constant(s, 32.0, 32.0);));
        at = quote!(first + lane_numbers::<S, W>(s, nth));
    }
    for (i, fold) in step.folds().iter().enumerate() {
        let (lanes, before, term) =
            (format_ident!("f{i}"), format_ident!("before{i}"), value(fold.term));
        let own: TokenStream = kinds(fold).map(|(kind, _)| kind).collect();
        let kind = match fold.results[..] {
            [(Reduction::Min | Reduction::Max, _)] => quote!(Lone<#own>),
            [_] => own,
            _ => quote!(Extremes),
        };
        last.each_row.extend(quote!(let mut #lanes = Lanes::<S, W, #kind>::new(s);));
        last.each_vector.extend(quote!(#lanes.add(nth, #term, #at);));
        last.after_short.extend(quote!(#lanes.keep_only(len, &#before);));
        save.extend(quote!(let #before = #lanes;));
        let mut finish = quote!(let state = #lanes.along(););
        for (kind, results) in kinds(fold) {
            let (batch, count) = (format_ident!("batch{}", results[0].1.0), results.len());
            let (parts, pointers): (Vec<_>, Vec<_>) =
                results.into_iter().map(|(part, stream)| (part, stream.0)).unzip();
            start.extend(quote! {
                let mut #batch = ::core::mem::MaybeUninit::uninit();
                let mut #batch = Batch::<_, W, #kind, #count>::new(s.native(), &mut #batch, [#(&*pointers.add(#pointers)),*]);
            });
            finish.extend(quote!(#batch.push([#(state[#parts]),*]);));
            end.extend(quote!(#batch.flush();));
        }
        // A sum gives a result for each run. The last run, and any other fold, ends with the row.
        if fold.results[0].0 == Reduction::Sum { &mut end_run } else { &mut end_row }
            .extend(finish);
    }
    sweeps.push(last);

    let most = match (cut, end_run.is_empty()) {
        (Some(_), _) => quote!(STRIP),
        (None, false) => quote!(RUN / 32),
        (None, true) => quote!(usize::MAX),
    };
    let each_row: TokenStream = sweeps.iter().map(|own| own.each_row.clone()).collect();
    let before_short: TokenStream = sweeps.iter().map(|own| own.before_short.clone()).collect();
    let after_short: TokenStream = sweeps.iter().map(|own| own.after_short.clone()).collect();
    let chunks: Vec<_> = sweeps.iter().map(Sweep::chunk).collect();
    let next_chunks = sweeps.iter().map(|own| &own.next_chunk);
    let whole_chunks = quote! {#(
        let mut chunk = 0;
        loop {
            #chunks
            #next_chunks
            chunk = s.opaque(chunk + 1);
            if chunk == count { break; }
        }
    )*};
    let count = quote!(if left / 32 < #most { left / 32 } else { #most });
    let has_short_rows = schedule.has_list(step) && cut.is_none() && step.guard.is_none();
    let chunks = if has_short_rows {
        quote! {
            loop {
                let count = #count;
                if count != 0 { #whole_chunks }
                left -= 32 * count;
                if count < #most || left == 0 { break; }
                #end_run
            }
            if left != 0 {
                let len = tile.cols % 32;
                #before_short #save #(#chunks)* #after_short
            }
            #end_run
        }
    } else {
        let back = sweeps.iter().map(|own| &own.back);
        let (before_short, after_short) = match schedule.has_list(step) {
            false => (
                quote!(if S::LANES > 1 && tile.may_overlap { #(#back)* } else { #before_short }),
                quote!(if S::LANES == 1 || !tile.may_overlap { #after_short }),
            ),
            true => (before_short, after_short),
        };
        quote! {
            loop {
                let (is_short, len) = (left < 32, tile.cols % 32);
                let count = if is_short { #before_short 1 } else { #count };
                #save
                #whole_chunks
                left = if is_short { #after_short 0 } else { left - 32 * count };
                if left == 0 || count == #most { #end_run }
                if left == 0 { break; }
            }
        }
    };
    [start, quote!(#each_row #chunks #end_row), end]
}
