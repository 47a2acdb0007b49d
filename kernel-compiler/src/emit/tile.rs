//! Writes a step's tile functions, generic over the backend, the working type and the storages.
//!
//! A tile function loops over rows, and along each row over chunks of 32 elements. In the code that
//! it is given, `left` is the number of elements that are left in the row.
//!
//! The short chunk at the end of a row goes through the same statements as the others, with its places
//! moved to spare chunks, so that no body is compiled twice for it. Only along a list, whose rows are
//! often short, does it get its own copy, in which the spare chunks become registers.

use super::across::{across, fused_map};
use super::sweep::{Sweep, place_type, statement, value};
use super::whole;
use crate::ir::{NodeId, Reduction, StreamId};
use crate::schedule::{Fold, Line, Schedule, Step, Varies};
use proc_macro2::{Literal, TokenStream};
use quote::{format_ident, quote};

/// The loops of a tile function.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Shape {
    /// The lanes run along each row. With a node, the loop is [split](super::split): one sweep leaves
    /// that node in a buffer, and a second goes on from there.
    Along(Option<NodeId>),
    /// Each lane is a row of the list, as [`across`] writes it.
    Across,
}

impl Shape {
    /// The same loops, in one sweep.
    pub(super) fn unsplit(self) -> Self {
        if self == Self::Across { self } else { Self::Along(None) }
    }
}

/// The name of the function that all variants share on `scalar`.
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

/// The steps whose work a tile function can do: its own, and perhaps the last.
pub(super) fn steps_of<'a>(schedule: &'a Schedule, step: &'a Step, shape: Shape) -> Vec<&'a Step> {
    let map = fused_map(schedule, step).filter(|_| shape == Shape::Across);
    [step].into_iter().chain(map).collect()
}

/// The tile function of step `number`, after its shared function if it has one.
pub(super) fn function(schedule: &Schedule, number: usize, shape: Shape) -> TokenStream {
    let step = &schedule.steps[number];
    let name = function_name(number, shape);
    let steps = steps_of(schedule, step, shape);
    let operands: Vec<_> = steps.iter().flat_map(|step| schedule.operand_streams(step)).collect();
    let generics = operands.iter().map(|&stream| place_type(schedule, stream));
    let coders = operands.iter().enumerate().map(|(i, stream)| {
        let coder = format_ident!("coder{}", stream.0);
        let i = Literal::usize_unsuffixed(i);
        quote!(let #coder = coders.wrapping_add(#i);)
    });
    let bounds = quote!(where Extremes: Folding<W>, Peak: Folding<W>);
    // The shared function reaches every storage through its coder, so one copy serves all variants.
    let shared = (shape == shape.unsplit()).then(|| {
        let shared = shared_name(number, shape);
        let places = operands.iter().map(|_| quote!(Indirect));
        quote! {
            #[inline(never)]
            unsafe fn #shared<W: Work>(pointers: &[Pointer], tile: &Tile<'_>, coders: *const Coder) #bounds {
                unsafe { #name::<Scalar, W #(, #places)*>(Scalar, pointers, tile, coders) }
            }
        }
    });
    let constants = steps
        .iter()
        .flat_map(|step| &step.lines)
        .filter(|line| line.varies == Varies::Never)
        .map(|line| statement(schedule, line, None));
    let RowLoop { before_rows, each_row, after_rows } = match shape {
        Shape::Along(cut) => along(schedule, step, cut),
        Shape::Across => RowLoop { each_row: across(schedule, step), ..RowLoop::default() },
    };
    // The body is sound if each pointer covers the tile, which validation proves: the loops stay within the tile's
    // rows, columns and taps.
    quote! {
        #shared
        #[inline(always)]
        unsafe fn #name<S: Simd, W: Work, #(#generics: Place<S>),*>(s: S, pointers: &[Pointer], tile: &Tile<'_>, coders: *const Coder) #bounds {
            unsafe {
                let pointers = pointers.as_ptr();
                #(#coders)*
                #(#constants)*
                #before_rows
                let mut row = 0;
                loop {
                    let mut left = tile.cols;
                    #each_row
                    row += 1;
                    if row == tile.rows { break; }
                }
                #after_rows
            }
        }
    }
}

/// The statements in and around a tile function's loop over rows.
#[derive(Default)]
struct RowLoop {
    before_rows: TokenStream,
    each_row: TokenStream,
    after_rows: TokenStream,
}

/// One result of a fold, as the runtime computes it.
pub(super) struct FoldKind {
    /// The type that implements the runtime's `Folding`.
    pub(super) kind: TokenStream,
    /// The index of each part of that type's state that is stored, and the stream that it goes to.
    pub(super) outputs: Vec<(usize, StreamId)>,
}

/// The kind of each result of a fold.
pub(super) fn fold_kinds(fold: &Fold) -> impl Iterator<Item = FoldKind> {
    fold.results.iter().map(|&(reduction, stream)| {
        let (kind, outputs) = match reduction {
            Reduction::Sum => (quote!(Sum), vec![(0, stream)]),
            Reduction::Min => (quote!(Least), vec![(0, stream)]),
            Reduction::Max => (quote!(Greatest), vec![(1, stream)]),
            // A peak is a value and a position, in streams that follow one another.
            Reduction::Argmax | Reduction::Argmin => {
                (quote!(Peak), vec![(0, stream), (1, StreamId(stream.0 + 1))])
            }
        };
        FoldKind { kind, outputs }
    })
}

/// Whether any fold of a step is one of these reductions.
pub(super) fn has_reduction(step: &Step, reductions: &[Reduction]) -> bool {
    step.folds().iter().any(|fold| reductions.contains(&fold.results[0].0))
}

/// The loops of a step whose lanes run along each row.
fn along(schedule: &Schedule, step: &Step, cut: Option<NodeId>) -> RowLoop {
    let first = cut.map(|cut| sweep_to_cut(schedule, step, cut));
    let mut last = sweep_from_cut(schedule, step, cut);
    let folds = add_folds(schedule, step, &mut last);
    let sweeps: Vec<_> = first.into_iter().chain([last]).collect();

    // A *run* of chunks ends when the buffer between two sweeps is full, or a sum must give a result.
    let run_chunks = match cut {
        Some(_) => quote!(STRIP),
        None if folds.after_run.is_empty() => quote!(usize::MAX),
        None => quote!(RUN / 32),
    };
    let has_list = schedule.has_list(step);
    let chunks = if has_list && cut.is_none() && step.guard.is_none() {
        chunks_then_short_copy(&sweeps, &folds, &run_chunks, may_go_back(schedule, step))
    } else {
        chunks_in_one_body(&sweeps, &folds, &run_chunks, has_list)
    };
    let start_row = concatenated(&sweeps, |sweep| &sweep.each_row);
    let Folds { before_rows, after_row, after_rows, .. } = folds;
    RowLoop { before_rows, each_row: quote!(#start_row #chunks #after_row), after_rows }
}

/// Whether a list's row may start with its short chunk, which is then read as a whole one. That changes the lanes of its terms,
/// which only an exact fold allows.
fn may_go_back(schedule: &Schedule, step: &Step) -> bool {
    let has_plain_bytes = |stream: StreamId| {
        schedule.streams[stream].whole.is_some_and(|dtype| dtype.bits >= 8)
            && schedule.access_of(stream).is_some_and(|access| access.picks.is_empty())
    };
    let by_element = step.lines.iter().filter(|line| line.varies == Varies::ByElement);
    step.stores.is_empty()
        && step.folds().iter().all(|fold| fold.lane.is_some())
        && by_element.filter_map(Line::stream).all(has_plain_bytes)
}

/// The first sweep of a split loop, which leaves the node `cut` in a buffer.
fn sweep_to_cut(schedule: &Schedule, step: &Step, cut: NodeId) -> Sweep {
    let mut sweep = Sweep { prefix: "first_", ..Sweep::default() };
    for line in step.needed_by(&schedule.body, &[cut], |_| false) {
        sweep.add_along(schedule, line);
    }
    let name = value(cut);
    sweep.each_row.extend(quote!(let mut strip = Strip::<S, W>::empty();));
    sweep.each_vector.extend(quote!(strip.at(chunk, nth).write(#name);));
    sweep
}

/// The sweep that has the step's stores. It starts from the node `cut` if there is one.
fn sweep_from_cut(schedule: &Schedule, step: &Step, cut: Option<NodeId>) -> Sweep {
    let mut sweep = Sweep::default();
    if let Some(name) = cut.map(value) {
        sweep.each_vector.extend(quote!(let #name = strip.at(chunk, nth).read();));
    }
    sweep.add_prefetches(schedule, step);
    let is_cut = |line: &Line| Some(line.id) == cut;
    for line in step.needed_by(&schedule.body, &step.roots(), is_cut) {
        if !is_cut(line) {
            sweep.add_along(schedule, line);
        }
    }
    for &store in &step.stores {
        sweep.store(schedule, step, store, cut.is_none());
    }
    sweep
}

/// The statements of a step's folds that go outside its sweeps.
#[derive(Default)]
struct Folds {
    before_rows: TokenStream,
    /// Saves the accumulators, so that the lanes past the end of a short chunk can be put back.
    save: TokenStream,
    /// Puts back the lanes that a first chunk shares with the one after it.
    after_overlap: TokenStream,
    after_run: TokenStream,
    after_row: TokenStream,
    after_rows: TokenStream,
}

/// Gives each fold its accumulators in a sweep. Results go through a batch, which combines the lanes
/// of several rows at once.
fn add_folds(schedule: &Schedule, step: &Step, sweep: &mut Sweep) -> Folds {
    let zero = quote!(W::constant(s, 0.0, 0.0));
    let positions = if has_reduction(step, &[Reduction::Argmax, Reduction::Argmin]) {
        sweep.each_row.extend(quote!(let mut first = #zero;));
        sweep.next_chunk.extend(quote!(first = first + W::constant(s, 32.0, 32.0);));
        quote!(first + lane_numbers::<S, W>(s, nth))
    } else {
        zero
    };

    let mut folds = Folds::default();
    for (i, fold) in step.folds().iter().enumerate() {
        let lanes = format_ident!("f{i}");
        let saved = format_ident!("before{i}");
        let term = value(fold.term);
        folds.save.extend(quote!(let #saved = #lanes;));
        if let Some(accumulators) = whole::accumulators(schedule, fold, Shape::Along(None)) {
            let (pointer, results) = (fold.results[0].1.0, format_ident!("results{i}"));
            folds.before_rows.extend(quote! {
                let short_lanes = KeptLanes::first(tile.cols.wrapping_sub(1) % 32 + 1);
                let #results = *pointers.add(#pointer);
            });
            sweep.after_short.extend(quote!(#lanes.keep_only(&short_lanes, &#saved);));
            folds.after_overlap.extend(quote!(#lanes.keep_only(&short_lanes, &#saved);));
            let result = whole::result_lane(fold);
            sweep.each_row.extend(quote!(let mut #lanes = #accumulators;));
            sweep.each_vector.extend(quote!(#lanes.add(nth, #term.wrap());));
            folds.after_row.extend(quote!(#lanes.store_along::<#result>(&#results, row);));
            continue;
        }
        sweep.after_short.extend(quote!(#lanes.keep_only(len, &#saved);));
        let kind = accumulator_kind(fold);
        sweep.each_row.extend(quote!(let mut #lanes = Lanes::<S, W, #kind>::new(s);));
        sweep.each_vector.extend(quote!(#lanes.add(nth, #term, #positions);));

        let mut finish = quote!(let state = #lanes.along(););
        for FoldKind { kind, outputs } in fold_kinds(fold) {
            let (_, first_stream) = outputs[0];
            let batch = format_ident!("batch{}", first_stream.0);
            let count = outputs.len();
            let parts = outputs.iter().map(|(part, _)| part);
            let pointers = outputs.iter().map(|(_, stream)| stream.0);
            folds.before_rows.extend(quote! {
                let mut #batch = ::core::mem::MaybeUninit::uninit();
                let mut #batch = Batch::<_, W, #kind, #count>::new(s.native(), &mut #batch, [#(&*pointers.add(#pointers)),*]);
            });
            finish.extend(quote!(#batch.push([#(state[#parts]),*]);));
            folds.after_rows.extend(quote!(#batch.flush();));
        }
        // A sum gives a result for each run. Any other fold gives one for the whole row.
        match fold.results[0] {
            (Reduction::Sum, _) => folds.after_run.extend(finish),
            _ => folds.after_row.extend(finish),
        }
    }
    folds
}

/// The `Folding` of a fold's accumulators along a row. A minimum and a maximum share theirs.
fn accumulator_kind(fold: &Fold) -> TokenStream {
    let kind: TokenStream = fold_kinds(fold).map(|result| result.kind).collect();
    match fold.results[..] {
        [(Reduction::Min | Reduction::Max, _)] => quote!(Lone<#kind>),
        [_] => kind,
        _ => quote!(Extremes),
    }
}

/// The same statements of each sweep in turn.
fn concatenated(sweeps: &[Sweep], statements: fn(&Sweep) -> &TokenStream) -> TokenStream {
    sweeps.iter().map(statements).cloned().collect()
}

/// A loop over `count` chunks for each sweep in turn. There must be at least one chunk.
fn chunk_loops(sweeps: &[Sweep]) -> TokenStream {
    let chunks = sweeps.iter().map(Sweep::chunk);
    let next_chunks = sweeps.iter().map(|sweep| &sweep.next_chunk);
    quote! {#(
        let mut chunk = 0;
        loop {
            #chunks
            #next_chunks
            chunk = s.opaque(chunk + 1);
            if chunk == count { break; }
        }
    )*}
}

/// The number of whole chunks in the next run.
fn chunks_in_run(run_chunks: &TokenStream) -> TokenStream {
    quote!(if left / 32 < #run_chunks { left / 32 } else { #run_chunks })
}

/// The loop over a row's whole chunks, and a copy of its body for the short one. That is the last, or
/// with `may_go_back` the first.
fn chunks_then_short_copy(
    sweeps: &[Sweep],
    folds: &Folds,
    run_chunks: &TokenStream,
    may_go_back: bool,
) -> TokenStream {
    let Folds { save, after_overlap, after_run, .. } = folds;
    let count = chunks_in_run(run_chunks);
    let whole_chunks = chunk_loops(sweeps);
    let before_short = concatenated(sweeps, |sweep| &sweep.before_short);
    let after_short = concatenated(sweeps, |sweep| &sweep.after_short);
    let chunk: TokenStream = sweeps.iter().map(Sweep::chunk).collect();
    let short_chunk = quote! {
        if left != 0 {
            let len = tile.cols % 32;
            #before_short #save #chunk #after_short
        }
    };
    let in_order = quote! {
        loop {
            let count = #count;
            if count != 0 { #whole_chunks }
            left -= 32 * count;
            if count < #run_chunks || left == 0 { break; }
            #after_run
        }
        #short_chunk
        #after_run
    };
    if !may_go_back {
        return in_order;
    }
    let next_chunk = concatenated(sweeps, |sweep| &sweep.next_chunk);
    let go_back = concatenated(sweeps, |sweep| &sweep.go_back);
    quote! {
        if const { S::LANES == 1 } {
            #in_order
        } else if left >= 32 {
            let (len, count) = ((left - 1) % 32 + 1, (left - 1) / 32);
            #save #chunk #after_overlap #next_chunk #go_back
            if count != 0 { #whole_chunks }
        } else #short_chunk
    }
}

/// The loop over a row's chunks, in which the short one is a run of its own through the same body.
fn chunks_in_one_body(
    sweeps: &[Sweep],
    folds: &Folds,
    run_chunks: &TokenStream,
    has_list: bool,
) -> TokenStream {
    let Folds { save, after_run, .. } = folds;
    let count = chunks_in_run(run_chunks);
    let chunks = chunk_loops(sweeps);
    let mut before_short = concatenated(sweeps, |sweep| &sweep.before_short);
    let mut after_short = concatenated(sweeps, |sweep| &sweep.after_short);
    if !has_list {
        // Where elements may be computed twice, the last chunk moves back to be a whole one.
        let go_back = concatenated(sweeps, |sweep| &sweep.go_back);
        before_short =
            quote!(if S::LANES > 1 && tile.may_overlap { #go_back } else { #before_short });
        after_short = quote!(if S::LANES == 1 || !tile.may_overlap { #after_short });
    }
    quote! {
        loop {
            let (is_short, len) = (left < 32, tile.cols % 32);
            let count = if is_short { #before_short 1 } else { #count };
            #save
            #chunks
            left = if is_short { #after_short 0 } else { left - 32 * count };
            if left == 0 || count == #run_chunks { #after_run }
            if left == 0 { break; }
        }
    }
}
