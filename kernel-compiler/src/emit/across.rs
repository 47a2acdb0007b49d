//! Writes the loops of a tile function in which each lane is a row, and a list runs over taps.
//!
//! A pooling window is the usual case: each lane folds the taps of its own output, so no lanes are
//! ever combined. For each chunk, an *outer* sweep computes what all taps share, and an *inner*
//! sweep then runs once for each tap. Cheap folds take several chunks *side by side* at each tap.
//! Those are of one row, or of neighbouring rows where a window is inside its image.
//!
//! A cheap fold can also [run the last map](fused_map) on results that are still in registers.

use super::sweep::{Sweep, statement, value, zero_and_name};
use super::tile::{FoldKind, Shape, fold_kinds, has_reduction};
use super::whole;
use crate::ir::{Function, Op, Reduction};
use crate::schedule::{Line, Schedule, Step, StepKind, Varies};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};

/// The most lines in a fold that takes several chunks at each tap. A longer body hides the cost of
/// a tap by itself, and is not worth a second copy.
const MOST_CHEAP_LINES: usize = 4;

/// The most lines in a map that a fold runs. Each of its loops gets a copy of them.
const MOST_FUSED_LINES: usize = 6;

/// The statements that keep the accumulators of a step's folds.
#[derive(Default)]
struct Folds {
    before_taps: TokenStream,
    /// Starts each loop over the taps. Only if no two share it can one keep this state in registers.
    start_taps: TokenStream,
    after_each_tap: TokenStream,
    /// Stores the results of one chunk.
    after_taps: TokenStream,
}

/// The last step, if it is a short map that alone reads the results of this fold, at the same positions.
///
/// The division of an average pool is one. Without a pass of its own, its stores overlap the loads of
/// the next windows.
pub(super) fn fused_map<'a>(schedule: &'a Schedule, fold: &Step) -> Option<&'a Step> {
    let (map, earlier) = schedule.steps.split_last()?;
    let [(reduction, _)] = fold.folds().first()?.results[..] else { return None };
    let reads_results = |step: &Step| step.lines.iter().any(|line| reads(schedule, line, fold));
    let [from, to] = [fold, map].map(|step| &schedule.frames[step.frame]);
    let has_same_positions = to.runs_over_results_of(from) && matches!(map.kind, StepKind::Map);
    let is_short = map.lines.iter().filter(|line| !is_free(schedule, line)).count()
        <= MOST_FUSED_LINES
        && map.stores.len() == 1
        && !map.lines.iter().any(|line| line.runs_math(&schedule.body))
        && !has_picks(schedule, map);
    let has_plain_results = !reduction.gives_position();
    let is_lone_reader = reads_results(map)
        && !earlier.iter().any(reads_results)
        && earlier.iter().all(|step| step.guard.is_none());
    let suits = has_same_positions && is_short && has_plain_results && is_lone_reader;
    (suits && is_cheap_fold(schedule, fold)).then_some(map)
}

/// Whether a line reads the first results of a fold.
fn reads(schedule: &Schedule, line: &Line, fold: &Step) -> bool {
    let (_, results) = fold.folds()[0].results[0];
    let intermediate = line.stream().and_then(|stream| schedule.intermediate_of(stream));
    intermediate.is_some_and(|intermediate| intermediate.writer == results)
}

/// Makes a fold run a map in the place of storing `results`, in tiles that ask for that. The places of
/// the map move with those of the outer sweep.
fn add_map(schedule: &Schedule, [fold, map]: [&Step; 2], outer: &mut Sweep, folds: &mut Folds) {
    let [FoldKind { outputs, .. }] = &Vec::from_iter(fold_kinds(&fold.folds()[0]))[..] else {
        unreachable!("a cheap fold has one result");
    };
    let (part, stream) = outputs[0];
    let results =
        if fold.folds()[0].lane.is_some() { quote!(results) } else { quote!(results[#part]) };
    let mut sweep = Sweep { prefix: "map_", is_of_fused_map: true, ..Sweep::default() };
    for line in map.lines.iter().filter(|line| line.varies != Varies::Never) {
        if reads(schedule, line, fold) {
            sweep.each_vector.extend(statement(schedule, line, Some(quote!(#results[nth]))));
        } else {
            sweep.add(schedule, line);
        }
    }
    sweep.store(schedule, map, map.stores[0], false);

    let chunk = sweep.chunk();
    let Sweep {
        each_row,
        next_chunk,
        move_aside,
        start_earlier,
        next_row,
        rows_as_chunks,
        before_short,
        after_short,
        ..
    } = sweep;
    outer.each_row.extend(each_row);
    outer.next_chunk.extend(next_chunk);
    outer.move_aside.extend(move_aside);
    outer.start_earlier.extend(start_earlier);
    outer.next_row.extend(next_row);
    outer.rows_as_chunks.extend(rows_as_chunks);
    outer.before_short.extend(quote!(if tile.runs_map() { #before_short }));
    outer.after_short.extend(quote!(if tile.runs_map() { #after_short }));
    let lanes = format_ident!("f{}", stream.0);
    let across = match fold.folds()[0].lane {
        Some(_) => whole::across(&fold.folds()[0]),
        None => quote!(across),
    };
    let store_results = &folds.after_taps;
    folds.after_taps = quote! {
        if tile.runs_map() {
            let results = #lanes[side].#across();
            #chunk
        } else {
            #store_results
        }
    };
}

/// The statements for one row of a tile.
pub(super) fn across(schedule: &Schedule, step: &Step) -> TokenStream {
    let mut outer = Sweep::default();
    let mut inner = Sweep { prefix: "tap_", is_at_taps: true, ..Sweep::default() };
    add_lines(schedule, step, &mut outer, &mut inner);
    let mut folds = add_folds(schedule, step, &mut outer, &mut inner);
    if let Some(map) = fused_map(schedule, step) {
        add_map(schedule, [step, map], &mut outer, &mut folds);
    }

    let tap_position = if has_reduction(step, &[Reduction::Sum]) {
        quote!(taps[tap].position())
    } else {
        quote!(tap)
    };
    let sweeps = [&outer, &inner];
    let is_cheap = is_cheap_fold(schedule, step);
    let is_window = is_cheap && has_picks(schedule, step);
    let wide_loop = is_cheap.then(|| chunks_side_by_side(sweeps, &folds, &tap_position));
    let last_loop = chunk_by_chunk(sweeps, &folds, &tap_position, is_window);
    let (outer_row, inner_row) = (&outer.each_row, &inner.each_row);
    let without_masks = is_window.then(|| {
        let rows = plain_rows(step, sweeps, &folds, &tap_position);
        quote!(if const { S::LANES > 1 } && row < tile.plain_rows.overreadable { left = 32; } #rows else)
    });
    quote! {
        let (taps, is_inside) = (tile.taps, false);
        #without_masks {
            #outer_row
            #inner_row
            #wide_loop
            #last_loop
        }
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
        let (zero, name) = zero_and_name(schedule, line.id);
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
        let (reduction, results) = fold.results[0];
        if let Some(accumulators) = whole::accumulators(schedule, fold, Shape::Across) {
            let lanes = format_ident!("f{}", results.0);
            let across = whole::across(fold);
            let place = outer.follow(schedule, results);
            folds.before_taps.extend(quote!(let mut #lanes = [#accumulators; MOST_SIDE_BY_SIDE];));
            inner.each_vector.extend(quote!(#lanes[side].add(nth, #term.wrap());));
            folds.after_taps.extend(quote!(#place.store_wholes(#lanes[side].#across());));
            continue;
        }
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
                folds.start_taps.extend(quote!(let mut #waiting = Waiting::<S, W>::empty();));
                folds
                    .after_each_tap
                    .extend(quote!(#waiting.follow((taps[tap], is_unrolled), &mut #lanes, sides);));
            }
            folds.after_taps.extend(quote!(let results = #lanes[side].across();));
            for (part, stream) in outputs {
                let place = outer.follow(schedule, stream);
                if can_resume(schedule, step) {
                    folds.before_taps.extend(quote! {
                        if const { S::LANES > 1 } && tile.resumes {
                            let (mut side, mut earlier) = (0, #place.at_tap::<true>(0));
                            while side < sides { #lanes[side].resume(&earlier); earlier.advance(1); side += 1; }
                        }
                    });
                }
                folds.after_taps.extend(quote!(#place.store::<W>(results[#part]);));
            }
        }
    }
    folds
}

/// Whether a step is a fold that takes chunks side by side, because a tap's own cost and its cache
/// lines are better spread over several.
fn is_cheap_fold(schedule: &Schedule, step: &Step) -> bool {
    let result_count: usize = step.folds().iter().map(|fold| fold.results.len()).sum();
    let is_lone_fold = step.stores.is_empty() && step.guard.is_none() && result_count == 1;
    let is_cheap = |line: &Line| line.varies != Varies::ByRow && !schedule.body.is_costly(line.id);
    let lines_at_tap = step
        .lines
        .iter()
        .filter(|line| line.varies == Varies::ByElement && !is_free(schedule, line))
        .count();
    is_lone_fold && step.lines.iter().all(is_cheap) && lines_at_tap <= MOST_CHEAP_LINES
}

/// Whether a line is a constant in integer lanes or a change of lanes, which take next to no code.
fn is_free(schedule: &Schedule, line: &Line) -> bool {
    let is_whole = schedule.body.lane(line.id).is_some();
    is_whole && matches!(schedule.body.op(line.id), Op::Constant(_) | Op::Apply(Function::Wrap, _))
}

/// Whether a step is a sum that the runtime may take a few taps at a time, because its speed is that
/// of memory.
pub(super) fn can_resume(schedule: &Schedule, step: &Step) -> bool {
    is_cheap_fold(schedule, step)
        && has_reduction(step, &[Reduction::Sum])
        && step.folds()[0].lane.is_none()
        && !has_picks(schedule, step)
}

fn has_picks(schedule: &Schedule, step: &Step) -> bool {
    let mut accesses = step.streams().into_iter().filter_map(|stream| schedule.access_of(stream));
    accesses.any(|access| !access.picks.is_empty())
}

/// A loop over any number of taps.
fn any_taps(start_taps: &TokenStream, one_tap: &TokenStream) -> TokenStream {
    quote! {
        #start_taps
        let (mut tap, is_unrolled) = (0, false);
        loop {
            #one_tap
            tap = s.opaque(tap + 1);
            if tap == taps.len() { break; }
        }
    }
}

/// The same, after an unrolled copy for each likely number. With the taps as constants, the partial
/// sums that wait for their turn stay in registers.
fn likely_taps(step: &Step, start_taps: &TokenStream, one_tap: &TokenStream) -> TokenStream {
    let unrolled = step.likely_taps.iter().map(|&len| {
        let each = (0..len).map(|tap| quote!({ let tap = #tap; #one_tap }));
        quote! {
            if const { S::LANES > 1 } && taps.len() == #len {
                let (taps, is_unrolled) = (const { taps_of::<#len>() }, true);
                #start_taps
                #(#each)*
            } else
        }
    });
    let any_taps = any_taps(start_taps, one_tap);
    quote!(#(#unrolled)* { #any_taps })
}

/// An `if` for the tile's plain rows, which need no masks. The sides are chunks of one row if they
/// cover it exactly. Otherwise they are rows, which may have any length: the last chunk of each
/// overlaps the one before, or else is its only one. Rows that are joined go as one, and so do rows of one chunk.
fn plain_rows(
    step: &Step,
    [outer, inner]: [&Sweep; 2],
    Folds { before_taps, start_taps, after_each_tap, after_taps }: &Folds,
    tap_position: &TokenStream,
) -> TokenStream {
    let Sweep {
        each_row,
        each_tap_aside,
        before_short,
        start_earlier,
        next_chunk,
        next_row,
        prefetch,
        ..
    } = inner;
    let Sweep {
        each_row: outer_row,
        move_aside: move_results,
        start_earlier: outer_start_earlier,
        next_chunk: outer_next_chunk,
        next_row: outer_next_row,
        ..
    } = outer;
    let work = inner.chunk();
    let rows_as_chunks = [&outer.rows_as_chunks, &inner.rows_as_chunks];
    let each_side = |rows_ahead: TokenStream, statements: TokenStream| {
        quote! {
            let mut side = 0;
            while side < sides {
                let (rows, chunks) = (#rows_ahead + side as isize * row_step, side as isize * chunk_step);
                #each_tap_aside #statements
                side += 1;
            }
        }
    };
    let one_tap = |before_work: &TokenStream| {
        let sides = each_side(quote!(0), quote!(#before_work #work));
        quote!(let at = #tap_position; #sides #after_each_tap)
    };
    let taps_of_short_chunks = any_taps(start_taps, &one_tap(before_short));
    let taps_of_whole_chunks = likely_taps(step, start_taps, &one_tap(&TokenStream::new()));
    // The last tap of the next rows is the one that no row has read yet.
    let prefetch_next_rows = each_side(quote!(set_rows as isize), prefetch.clone());
    let store_results = quote! {
        let (mut side, rows, chunks) = (0, row_step, chunk_step);
        while side < sides { #after_taps #move_results side += 1; }
        let (rows, chunks) = (-(sides as isize) * row_step, -(sides as isize) * chunk_step);
        #move_results
    };
    quote! {
        if const { S::LANES > 1 && W::BITS == 32 } && tile.plain_rows.has(row, left, S::WINDOWS_SIDE_BY_SIDE) {
            let (sides, is_inside) = (S::WINDOWS_SIDE_BY_SIDE, true);
            let (row_step, chunk_step, mut set_rows) = if sides == 1 { (0, 0, 1) } else if left % (32 * sides) == 0 { (0, 1, 1) } else { (1, 0, sides) };
            let are_joined = sides == 1 && tile.plain_rows.are_joined;
            let are_chunks = sides == 1 && !are_joined && left == 32;
            if are_joined || are_chunks {
                set_rows = tile.plain_rows.end - row;
                left = if are_joined { tile.cols } else { 32 } * set_rows;
            }
            let (cols, len) = (left, left % 32);
            // The last rows move back to be a whole set.
            if row + set_rows > tile.plain_rows.end { row = tile.plain_rows.end - set_rows; }
            #outer_row
            #each_row
            if are_chunks { #(#rows_as_chunks)* }
            if left < 32 {
                #before_taps
                #taps_of_short_chunks
                #store_results
            } else {
                loop {
                    if left < 32 { #outer_start_earlier #start_earlier }
                    if sides > 1 { let at = taps.len() - 1; #prefetch_next_rows }
                    #before_taps
                    #taps_of_whole_chunks
                    #store_results
                    let mut chunks_done = 0;
                    while chunks_done < if row_step == 0 { sides } else { 1 } {
                        #outer_next_chunk
                        #next_chunk
                        left = left.saturating_sub(32);
                        chunks_done += 1;
                    }
                    if left != 0 { continue; }
                    // The next set of rows keeps these places, since opening them takes as long as a short row does.
                    if row + 2 * set_rows > tile.plain_rows.end { break; }
                    let rows = set_rows as isize;
                    #outer_next_row
                    #next_row
                    (row, left) = (row + set_rows, cols);
                }
            }
            row += set_rows - 1;
        }
    }
}

/// A loop that takes several whole chunks of one row at each tap, while it has so many left.
fn chunks_side_by_side(
    [outer, inner]: [&Sweep; 2],
    Folds { before_taps, start_taps, after_each_tap, after_taps }: &Folds,
    tap_position: &TokenStream,
) -> TokenStream {
    let Sweep { each_tap, unmasked_if, next_side, next_chunk, .. } = inner;
    let outer_next_chunk = &outer.next_chunk;
    let work = inner.chunk();
    let each_side = quote! {
        let mut side = 0;
        while side < sides { #work #next_side side += 1; }
    };
    // At the edge of an image most taps are still inside, and one test then serves all the sides.
    let unmasked = (!unmasked_if.is_empty())
        .then(|| quote!(if #(#unmasked_if)&&* { let is_inside = true; #each_side } else));
    let all_taps = any_taps(
        start_taps,
        &quote! {
            let at = #tap_position;
            #each_tap
            #unmasked { #each_side }
            #after_each_tap
        },
    );
    quote! {
        if const { S::SIDE_BY_SIDE > 1 && W::BITS == 32 } {
            let sides = S::SIDE_BY_SIDE;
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

/// The loop that takes the rest of a row a chunk at a time, the last of which may be short. With `may_overlap`,
/// that one overlaps the one before if the tile allows it.
fn chunk_by_chunk(
    [outer, inner]: [&Sweep; 2],
    Folds { before_taps, start_taps, after_each_tap, after_taps }: &Folds,
    tap_position: &TokenStream,
    may_overlap: bool,
) -> TokenStream {
    let Sweep {
        before_short: outer_before_short,
        after_short: outer_after_short,
        next_chunk: outer_next_chunk,
        ..
    } = outer;
    let Sweep { each_tap, before_short, after_short, next_chunk, .. } = inner;
    let go_back = [&outer.start_earlier, &inner.start_earlier];
    let overlap = may_overlap.then(|| {
        quote!(if const { S::LANES > 1 } && left < 32 && tile.may_overlap { let len = left; #(#go_back)* left = 32; })
    });
    let hoisted = outer.chunk();
    let work = inner.chunk();
    quote! {
        let (side, sides) = (0, 1);
        while left != 0 {
            #overlap
            let (is_short, len) = (left < 32, tile.cols % 32);
            if is_short { #outer_before_short }
            #hoisted
            #before_taps
            #start_taps
            let (mut tap, is_unrolled) = (0, false);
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
            if is_short { #outer_after_short }
            left = left.saturating_sub(32);
            #outer_next_chunk
            #next_chunk
        }
    }
}
