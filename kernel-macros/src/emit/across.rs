//! Writes the loops of a tile function in which each lane is a row, and a list runs over taps.
//!
//! A pooling window is the usual case: each lane folds the taps of its own output, so no lanes are
//! ever combined. For each chunk, an *outer* sweep computes what all taps share, and an *inner*
//! sweep then runs once for each tap. Cheap folds take several chunks *side by side* at each tap.

use super::sweep::{Sweep, position, statement, value};
use super::tile::{FoldKind, fold_kinds, has_reduction};
use crate::ir::Reduction;
use crate::schedule::{Line, Schedule, Step, Varies};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};

/// The most lines in a fold that takes several chunks at each tap. A longer body hides the cost of
/// a tap by itself, and is not worth a second copy.
const MOST_CHEAP_LINES: usize = 4;

/// The statements that keep the accumulators of a step's folds.
#[derive(Default)]
struct Folds {
    before_taps: TokenStream,
    after_each_tap: TokenStream,
    /// Stores the results of one chunk.
    after_taps: TokenStream,
}

/// The statements for one row of a tile.
pub(super) fn across(schedule: &Schedule, step: &Step) -> TokenStream {
    let mut outer = Sweep::default();
    let mut inner = Sweep { prefix: "tap_", is_at_taps: true, ..Sweep::default() };
    add_lines(schedule, step, &mut outer, &mut inner);
    let folds = add_folds(schedule, step, &mut outer, &mut inner);

    let tap_position = if has_reduction(step, &[Reduction::Sum]) {
        quote!(taps[tap].position())
    } else {
        quote!(tap)
    };
    let wide_loops = (0..wide_loop_count(schedule, step))
        .map(|halvings| side_by_side(halvings, step, [&outer, &inner], &folds, &tap_position));
    let last_loop = chunk_by_chunk(&outer, &inner, &folds, &tap_position);
    let (outer_row, inner_row) = (&outer.each_row, &inner.each_row);
    quote! {
        let (taps, is_inside) = (tile.taps, false);
        #outer_row
        #inner_row
        #(#wide_loops)*
        #last_loop
    }
}

/// Puts each line and store in its sweep. A value that taps share passes from the outer sweep to
/// the inner one in a chunk of its own.
fn add_lines(schedule: &Schedule, step: &Step, outer: &mut Sweep, inner: &mut Sweep) {
    for line in step.lines.iter().filter(|line| line.varies == Varies::ByRow) {
        outer.add(schedule, line);
    }
    // A chunk cannot hold conditions, so each tap finds those again.
    let is_hoisted =
        |line: &Line| line.varies == Varies::ByRow && !schedule.body.op(line.id).is_condition();
    let needed = step.needed_by(&schedule.body, &step.roots(), is_hoisted);
    for line in needed.into_iter().filter(|line| line.varies != Varies::Never) {
        if !is_hoisted(line) {
            inner.add(schedule, line);
            continue;
        }
        let chunk = format_ident!("h{}", line.id.0);
        let (zero, name) = if schedule.body.op(line.id).is_position() {
            (quote!(s.i32(0)), position(line.id))
        } else {
            (quote!(W::constant(s, 0.0, 0.0)), value(line.id))
        };
        outer.before_chunk.extend(quote!(let mut #chunk = s.chunk(#zero);));
        outer.each_vector.extend(quote!(#chunk[nth] = #name;));
        inner.each_vector.extend(statement(schedule, line, Some(quote!(#chunk[nth]))));
    }
    for &store in &step.stores {
        inner.store(schedule, step, store, false);
    }
}

/// Gives each result of each fold its accumulators. The inner sweep adds to them, and the outer one
/// has the places of their results.
fn add_folds(schedule: &Schedule, step: &Step, outer: &mut Sweep, inner: &mut Sweep) -> Folds {
    let mut folds = Folds::default();
    for fold in step.folds() {
        let term = value(fold.term);
        let (reduction, _) = fold.results[0];
        for FoldKind { kind, outputs } in fold_kinds(fold) {
            let (_, first_stream) = outputs[0];
            let lanes = format_ident!("f{}", first_stream.0);
            folds.before_taps.extend(
                quote!(let mut #lanes = [Lanes::<S, W, #kind>::new(s); MOST_SIDE_BY_SIDE];),
            );
            inner
                .each_vector
                .extend(quote!(#lanes[side].add(nth, #term, W::from_int(s, s.i32(at as i32)));));
            if reduction == Reduction::Sum {
                // A sum has a fixed order of additions, so partial sums wait for their turn.
                let waiting = format_ident!("waiting{}", first_stream.0);
                folds.before_taps.extend(quote!(let mut #waiting = Waiting::<S, W>::empty();));
                folds
                    .after_each_tap
                    .extend(quote!(#waiting.follow(taps[tap], &mut #lanes, sides);));
            }
            folds.after_taps.extend(quote!(let results = #lanes[side].across();));
            for (part, stream) in outputs {
                let place = outer.follow(schedule, stream);
                folds.after_taps.extend(quote!(#place.store::<W>(results[#part]);));
            }
        }
    }
    folds
}

/// How many loops take chunks side by side, each half as many as the one before.
///
/// A cheap fold gets one, because a tap's own cost and its cache lines are better spread over
/// several chunks. With picks, a tap costs more still, and a second loop serves shorter rows.
fn wide_loop_count(schedule: &Schedule, step: &Step) -> usize {
    let result_count: usize = step.folds().iter().map(|fold| fold.results.len()).sum();
    let is_lone_fold = step.stores.is_empty() && step.guard.is_none() && result_count == 1;
    let is_cheap =
        |line: &Line| line.varies != Varies::ByRow && !schedule.body.op(line.id).is_costly();
    let lines_at_tap = step.lines.iter().filter(|line| line.varies == Varies::ByElement).count();
    if !is_lone_fold || !step.lines.iter().all(is_cheap) || lines_at_tap > MOST_CHEAP_LINES {
        return 0;
    }
    let has_picks = step
        .streams()
        .into_iter()
        .any(|stream| schedule.access_of(stream).is_some_and(|access| !access.picks.is_empty()));
    if has_picks { 2 } else { 1 }
}

/// A loop that takes several whole chunks at each tap, while the row has so many left.
fn side_by_side(
    halvings: usize,
    step: &Step,
    [outer, inner]: [&Sweep; 2],
    Folds { before_taps, after_each_tap, after_taps }: &Folds,
    tap_position: &TokenStream,
) -> TokenStream {
    let Sweep { each_tap, next_side, next_chunk, all_inside, .. } = inner;
    let outer_next_chunk = &outer.next_chunk;
    let work = inner.chunk();
    let one_tap = quote! {
        let at = #tap_position;
        #each_tap
        let mut side = 0;
        while side < sides { #work #next_side side += 1; }
        #after_each_tap
    };
    let any_taps = quote! {
        let mut tap = 0;
        loop {
            #one_tap
            tap = s.opaque(tap + 1);
            if tap == taps.len() { break; }
        }
    };
    // With the taps as constants, the partial sums that wait for their turn stay in registers.
    let unrolled = step.likely_taps.iter().map(|&len| {
        let each = (0..len).map(|tap| quote!({ let tap = #tap; #one_tap }));
        quote!(if const { S::LANES > 1 } && taps.len() == #len { let taps = const { taps_of::<#len>() }; #(#each)* } else)
    });
    let mut all_taps = quote!(#(#unrolled)* { #any_taps });
    if !all_inside.is_empty() {
        // A row that is wholly inside gets a copy of the loop from which the masks fold away.
        all_taps =
            quote!(if true #all_inside { let is_inside = true; #all_taps } else { #any_taps });
    }
    quote! {
        if const { S::SIDE_BY_SIDE >> #halvings > 1 && W::BITS == 32 } {
            let sides = S::SIDE_BY_SIDE >> #halvings;
            while left >= 32 * sides {
                #before_taps
                #all_taps
                let mut side = 0;
                while side < sides { #after_taps #outer_next_chunk #next_chunk side += 1; }
                left -= 32 * sides;
            }
        }
    }
}

/// The loop that takes the rest of a row a chunk at a time, the last of which may be short.
fn chunk_by_chunk(
    outer: &Sweep,
    inner: &Sweep,
    Folds { before_taps, after_each_tap, after_taps }: &Folds,
    tap_position: &TokenStream,
) -> TokenStream {
    let Sweep { before_short: outer_before_short, next_chunk: outer_next_chunk, .. } = outer;
    let Sweep { each_tap, before_short, after_short, next_chunk, .. } = inner;
    let hoisted = outer.chunk();
    let work = inner.chunk();
    quote! {
        let (side, sides) = (0, 1);
        while left != 0 {
            let (is_short, len) = (left < 32, tile.cols % 32);
            if is_short { #outer_before_short }
            #hoisted
            #before_taps
            let mut tap = 0;
            while tap < taps.len() {
                let at = #tap_position;
                #each_tap
                if is_short { #before_short }
                #work
                #after_each_tap
                if is_short { #after_short }
                tap = s.opaque(tap + 1);
            }
            #after_taps
            left = left.saturating_sub(32);
            #outer_next_chunk
            #next_chunk
        }
    }
}
