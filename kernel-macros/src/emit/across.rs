//! Writes the loops of a tile function in which each lane is a row, and a list runs over taps.

use super::sweep::{Sweep, position, statement, value};
use super::tile::{has, kinds};
use crate::ir::Reduction;
use crate::schedule::{Line, Schedule, Step, Varies};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};

/// The most lines in a fold that takes several chunks at each tap.
const CHEAP: usize = 4;

pub(super) fn across(schedule: &Schedule, step: &Step) -> TokenStream {
    let (mut outer, mut inner) =
        (Sweep::default(), Sweep { prefix: "tap_", is_at_taps: true, ..Sweep::default() });
    // A chunk cannot hold conditions, so each tap finds those again.
    let is_held =
        |line: &Line| line.varies == Varies::ByRow && !schedule.body.op(line.id).is_condition();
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

    let [mut start, mut follow, mut finish] = <[TokenStream; 3]>::default();
    let folds = step.folds().iter().flat_map(|fold| kinds(fold).map(move |kind| (fold, kind)));
    for (fold, (kind, results)) in folds.clone() {
        let (lanes, term) = (format_ident!("f{}", results[0].1.0), value(fold.term));
        start.extend(quote!(let mut #lanes = [Lanes::<S, W, #kind>::new(s); MOST_SIDE_BY_SIDE];));
        inner
            .each_vector
            .extend(quote!(#lanes[side].add(nth, #term, W::from_int(s, s.i32(at as i32)));));
        if fold.results[0].0 == Reduction::Sum {
            let waiting = format_ident!("waiting{}", results[0].1.0);
            start.extend(quote!(let mut #waiting = Waiting::<S, W>::empty();));
            follow.extend(quote!(#waiting.follow(taps[tap], &mut #lanes, sides);));
        }
        finish.extend(quote!(let results = #lanes[side].across();));
        for (part, stream) in results {
            let place = outer.follow(schedule, stream);
            finish.extend(quote!(#place.store::<W>(results[#part]);));
        }
    }
    let at = if has(step, &[Reduction::Sum]) { quote!(taps[tap].position()) } else { quote!(tap) };
    let (hoisted, work) = (outer.chunk(), inner.chunk());
    let Sweep { each_row: outer_row, before_short: outer_short, next_chunk: outer_next, .. } =
        outer;
    let Sweep {
        each_row,
        each_tap,
        before_short,
        after_short,
        next_side,
        next_chunk,
        all_inside,
        ..
    } = inner;
    let all_taps = quote! {
        let mut tap = 0;
        loop {
            let at = #at;
            #each_tap
            let mut side = 0;
            while side < sides { #work #next_side side += 1; }
            #follow
            tap = s.opaque(tap + 1);
            if tap == taps.len() { break; }
        }
    };
    let all_taps = if all_inside.is_empty() {
        all_taps
    } else {
        quote!(if true #all_inside { let is_inside = true; #all_taps } else { #all_taps })
    };

    // A tap's own cost, and its cache lines, are better spread over several chunks.
    let is_cheap = step.stores.is_empty()
        && step.guard.is_none()
        && folds.count() == 1
        && step
            .lines
            .iter()
            .all(|line| line.varies != Varies::ByRow && !schedule.body.op(line.id).is_costly())
        && step.lines.iter().filter(|line| line.varies == Varies::ByElement).count() <= CHEAP;
    let has_picks = step
        .streams()
        .into_iter()
        .any(|stream| schedule.access_of(stream).is_some_and(|access| !access.picks.is_empty()));
    let halvings = 0..usize::from(is_cheap) << usize::from(has_picks);
    let side_by_side = halvings.map(|halvings| {
        quote! {
            if const { S::SIDE_BY_SIDE >> #halvings > 1 && W::BITS == 32 } {
                let sides = S::SIDE_BY_SIDE >> #halvings;
                while left >= 32 * sides {
                    #start
                    #all_taps
                    let mut side = 0;
                    while side < sides { #finish #outer_next #next_chunk side += 1; }
                    left -= 32 * sides;
                }
            }
        }
    });
    quote! {
        let (taps, is_inside) = (tile.taps, false);
        #outer_row
        #each_row
        #(#side_by_side)*
        let (side, sides) = (0, 1);
        while left != 0 {
            let (is_short, len) = (left < 32, tile.cols % 32);
            if is_short { #outer_short }
            #hoisted
            #start
            let mut tap = 0;
            while tap < taps.len() {
                let at = #at;
                #each_tap
                if is_short { #before_short }
                #work
                #follow
                if is_short { #after_short }
                tap = s.opaque(tap + 1);
            }
            #finish
            left = left.saturating_sub(32);
            #outer_next
            #next_chunk
        }
    }
}
