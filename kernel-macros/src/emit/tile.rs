//! Writes a step's tile functions, generic over the backend, the working type and the storages.
//!
//! A short chunk goes through the same statements as the others, with its places moved to spare
//! chunks, so that no body is compiled twice for it.

use super::sweep::{Sweep, place_type, position, statement, value};
use crate::ir::{NodeId, Op, Reduction, StreamId};
use crate::schedule::{Fold, Line, Schedule, Step, Varies};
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
    let bounds = quote!(where Extremes: Folding<W>, Peak: Folding<W>);
    let shared = (shape == shape.unsplit()).then(|| {
        let (shared, places) = (shared_name(number, shape), operands.iter().map(|_| quote!(Indirect)));
        quote! {
            #[inline(never)]
            unsafe fn #shared<W: Work>(ports: *const Port, tile: &Tile<'_>, coders: *const Coder) #bounds {
                unsafe { #name::<Scalar, W #(, #places)*>(Scalar, ports, tile, coders) }
            }
        }
    });
    let fixed = step
        .lines
        .iter()
        .filter(|line| line.varies == Varies::Never)
        .map(|line| statement(schedule, line, None));
    let row = match shape {
        Shape::Along(cut) => along(schedule, step, cut),
        Shape::Across => across(schedule, step),
    };
    quote! {
        #shared
        #[inline(always)]
        unsafe fn #name<S: Simd, W: Work, #(#generics: Place<S>),*>(s: S, ports: *const Port, tile: &Tile<'_>, coders: *const Coder) #bounds {
            unsafe {
                #(#coders)*
                #(#fixed)*
                let mut row = 0;
                while row < tile.rows {
                    let mut left = tile.cols;
                    #row
                    row += 1;
                }
            }
        }
    }
}

/// A fold's lanes, the type of those, and the stream that each of their results goes to.
fn accumulators(number: usize, fold: &Fold) -> (syn::Ident, TokenStream, Vec<(usize, StreamId)>) {
    let (kind, results) = match fold.results[..] {
        [(Reduction::Sum, sum)] => (quote!(Sum), vec![(0, sum)]),
        [(Reduction::Argmax | Reduction::Argmin, position)] => {
            (quote!(Peak), vec![(0, position), (1, StreamId(position.0 + 1))])
        }
        _ => (
            quote!(Extremes),
            fold.results
                .iter()
                .map(|&(kind, stream)| (usize::from(kind == Reduction::Max), stream))
                .collect(),
        ),
    };
    (format_ident!("f{number}"), quote!(Lanes::<S, W, #kind>), results)
}

fn has(step: &Step, kinds: &[Reduction]) -> bool {
    step.folds().iter().any(|fold| kinds.contains(&fold.results[0].0))
}

/// Whether some lane needs a guarded step.
fn is_wanted(step: &Step) -> Option<TokenStream> {
    let (condition, truth) = step.guard?;
    let (condition, not) = (value(condition), (!truth).then(|| quote!(!)));
    Some(quote!(Mask::any(#not #condition)))
}

fn along(schedule: &Schedule, step: &Step, cut: Option<NodeId>) -> TokenStream {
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
    let roots: Vec<_> =
        step.roots().into_iter().chain(step.guard.map(|(condition, _)| condition)).collect();
    let lines = step.needed_by(&schedule.body, &roots, |line| Some(line.id) == cut);
    lines
        .into_iter()
        .filter(|line| Some(line.id) != cut)
        .for_each(|line| last.add_along(schedule, line));
    step.stores.iter().for_each(|&store| last.store(schedule, step, store, cut.is_none()));

    let (mut save, mut skip_run, mut skip_row, mut end_run, mut end_row, mut at) =
        (quote!(), quote!(), quote!(), quote!(), quote!(), quote!(W::constant(s, 0.0, 0.0)));
    if has(step, &[Reduction::Argmax, Reduction::Argmin]) {
        last.each_row.extend(quote!(let mut first = #at;));
        last.next_chunk.extend(quote!(first = first + W::constant(s, 32.0, 32.0);));
        at = quote!(first + lane_numbers::<S, W>(s, nth));
    }
    for (i, fold) in step.folds().iter().enumerate() {
        let ((lanes, kind, results), term, before) =
            (accumulators(i, fold), value(fold.term), format_ident!("before{i}"));
        last.each_row.extend(quote!(let mut #lanes = #kind::new(s);));
        last.each_vector.extend(quote!(#lanes.add(nth, #term, #at);));
        last.after_short.extend(quote!(#lanes.keep_only(left, &#before);));
        save.extend(quote!(let #before = #lanes.copy();));
        let stores = results.into_iter().map(|(result, stream)| {
            match (
                last.open(schedule, stream, false),
                schedule.temp_of(stream).and_then(|temp| temp.dtype),
            ) {
                (place, Some(_)) => quote!(#place.push_single(results[#result].as_position());),
                (place, None) => quote!(#place.push_single(results[#result]);),
            }
        });
        let stores: TokenStream = stores.collect();
        let (finish, skip) = (
            quote!(let results = #lanes.along(); #stores),
            quote!(let results = [W::ZERO; 2]; #stores),
        );
        // A sum gives a result for each run. The last run, and any other fold, ends with the row.
        let is_sum = fold.results[0].0 == Reduction::Sum;
        if is_sum { &mut end_run } else { &mut end_row }.extend(finish);
        if is_sum { &mut skip_run } else { &mut skip_row }.extend(skip);
    }
    sweeps.push(last);

    let most = match (cut, end_run.is_empty()) {
        (Some(_), _) => quote!(STRIP),
        (None, false) => quote!(RUN / 32),
        (None, true) => quote!(usize::MAX),
    };
    let (each_row, before_short, after_short) = (
        sweeps.iter().map(|own| &own.each_row),
        sweeps.iter().map(|own| &own.before_short),
        sweeps.iter().map(|own| &own.after_short),
    );
    let (chunks, next_chunks) =
        (sweeps.iter().map(Sweep::chunk), sweeps.iter().map(|own| &own.next_chunk));
    let skip = is_wanted(step).map(|is_wanted| {
        quote! {
            if !#is_wanted {
                while left != 0 { #skip_run left = left.saturating_sub(RUN); }
                #skip_row
                row += 1;
                continue;
            }
        }
    });
    quote! {
        #(#each_row)*
        #skip
        while left != 0 {
            let is_short = left < 32;
            let count = if is_short { #(#before_short)* 1 } else if left / 32 < #most { left / 32 } else { #most };
            #save
            #(
                let mut chunk = 0;
                loop {
                    #chunks
                    #next_chunks
                    chunk += 1;
                    if chunk == count { break; }
                }
            )*
            left = if is_short { #(#after_short)* 0 } else { left - 32 * count };
            if left == 0 || count == #most { #end_run }
        }
        #end_row
    }
}

fn across(schedule: &Schedule, step: &Step) -> TokenStream {
    let (mut outer, mut inner) = (Sweep::default(), Sweep { is_at_taps: true, ..Sweep::default() });
    // A chunk cannot hold conditions, so each tap finds those again.
    let is_held = |line: &Line| {
        line.varies == Varies::ByRow
            && (line.input.is_some()
                || !matches!(schedule.body.op(line.id), Op::Apply(function, _) if function.gives_condition()))
    };
    step.lines
        .iter()
        .filter(|line| line.varies == Varies::ByRow)
        .for_each(|line| outer.add(schedule, line));
    for line in step
        .needed_by(&schedule.body, &step.roots(), is_held)
        .into_iter()
        .filter(|line| line.varies != Varies::Never)
    {
        if !is_held(line) {
            inner.add(schedule, line);
            continue;
        }
        let held = format_ident!("h{}", line.id.0);
        let (blank, name) = if schedule.body.op(line.id).is_position() {
            (quote!(s.i32(0)), position(line.id))
        } else {
            (quote!(W::constant(s, 0.0, 0.0)), value(line.id))
        };
        outer.before_chunk.extend(quote!(let mut #held = s.chunk(#blank);));
        outer.each_vector.extend(quote!(#held[nth] = #name;));
        inner.each_vector.extend(statement(schedule, line, Some(quote!(#held[nth]))));
    }
    step.stores.iter().for_each(|&store| inner.store(schedule, step, store, false));

    let mut finish = quote!();
    for (i, fold) in step.folds().iter().enumerate() {
        let ((lanes, kind, results), term, waiting) =
            (accumulators(i, fold), value(fold.term), format_ident!("waiting{i}"));
        outer.after_chunk.extend(quote!(let mut #lanes = #kind::new(s);));
        inner.each_vector.extend(quote!(#lanes.add(nth, #term, W::from_int(s, s.i32(at as i32)));));
        if fold.results[0].0 == Reduction::Sum {
            outer.after_chunk.extend(quote!(let mut #waiting = Waiting::<S, W>::empty();));
            inner.after_chunk.extend(quote!(#waiting.follow(taps[tap], &mut #lanes);));
        }
        let (results, places): (Vec<_>, Vec<_>) = results
            .into_iter()
            .map(|(result, stream)| (result, outer.follow(schedule, stream)))
            .unzip();
        finish.extend(
            quote!(let results = #lanes.across(); #(#places.store::<W>(results[#results]);)*),
        );
    }
    let at = if has(step, &[Reduction::Sum]) { quote!(taps[tap].position()) } else { quote!(tap) };
    let taps = is_wanted(step).map_or(quote!(tile.taps), |is_wanted| {
        outer.before_chunk.extend(quote!(let mut is_wanted = false;));
        outer.each_vector.extend(quote!(is_wanted |= #is_wanted;));
        quote!(if is_wanted { tile.taps } else { &[] })
    });
    let (hoisted, work) = (outer.chunk(), inner.chunk());
    let Sweep { each_row: outer_row, before_short: outer_short, next_chunk: outer_next, .. } =
        outer;
    let Sweep { each_row, each_tap, before_short, after_short, next_chunk, .. } = inner;
    quote! {
        #outer_row
        #each_row
        loop {
            let is_short = left < 32;
            if is_short { #outer_short }
            #hoisted
            let taps: &[_] = #taps;
            let mut tap = 0;
            while tap < taps.len() {
                let at = #at;
                #each_tap
                if is_short { #before_short }
                #work
                if is_short { #after_short }
                tap += 1;
            }
            #finish
            if left <= 32 { break; }
            left -= 32;
            #outer_next
            #next_chunk
        }
    }
}
