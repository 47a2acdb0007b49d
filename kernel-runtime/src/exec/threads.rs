//! Runs a plan in a pool.
//!
//! Usually each thread takes a part of one loop over the outputs. A call with a few long rows runs
//! on the calling thread, which *forks* at each loop along a row: the parts start from copies of
//! its registers and its scratch. The spans of a reduction go to any thread, and are then added in
//! order.

use super::Call;
use super::executor::{Executor, Range, Role};
use super::merge::Total;
use super::pool::{Pool, parts_for, run_parts};
use crate::plan::Plan;
use crate::plan::instruction::{Advance, BodyId, Instruction, MergePhase, Sharing, TotalsId};
use crate::read::nest::LoopId;
use crate::types::order::SPAN;

/// The most totals that the threads leave before they are added. They take 8 KiB of stack.
const TOTALS: usize = 512;

/// A pool, with the code that uses one. A program links that only if it calls `in_pool`.
#[derive(Clone, Copy)]
pub(crate) struct Threads<'a> {
    pub(super) pool: &'a dyn Pool,
    split: fn(&dyn Pool, &Call<'_>, &Plan<'_>),
}

impl<'a> Threads<'a> {
    pub(crate) fn new(pool: &'a dyn Pool) -> Self {
        Self { pool, split }
    }

    pub(super) fn for_in_place(self) -> Option<Self> {
        Some(Self { pool: self.pool.for_in_place()?, ..self })
    }

    pub(super) fn split(self, call: &Call<'_>, plan: &Plan<'_>) {
        (self.split)(self.pool, call, plan);
    }
}

/// Runs a plan in a pool: by forking along its rows if it has too few, and else by cutting one
/// loop.
fn split(pool: &dyn Pool, call: &Call<'_>, plan: &Plan<'_>) {
    let rows = plan.rows();
    let work = plan.work();
    let moves_bits = call.moves_bits(plan);
    let parts_of_row = parts_for(pool, work / rows);
    if plan.is_along_rows() && rows < parts_of_row && !moves_bits {
        let fork = Fork { pool, parts: parts_of_row, share };
        return call.with_executor(
            plan,
            Role { fork: Some(fork), ..Role::WHOLE },
            &mut |executor| executor.run(),
        );
    }
    let parts = parts_for(pool, work);
    if parts == 1 {
        return call.run_part(plan, moves_bits, None);
    }
    let id = plan.loop_to_cut(parts);
    let cuts = plan.cuts(id, parts, None);
    let run = |part: usize| {
        call.run_part(plan, moves_bits, Some((id, (cuts[part], cuts[part + 1] - cuts[part]))));
    };
    // SAFETY: parts have different elements, and the cuts keep their bytes apart.
    unsafe { run_parts(pool, cuts.len() - 1, &run) }
}

/// The operands of a `Loop` instruction.
type Loop = (LoopId, Advance, BodyId);

/// The threads that an executor shares its loops along rows with.
#[derive(Clone, Copy)]
pub(super) struct Fork<'a> {
    pool: &'a dyn Pool,
    parts: usize,
    share: fn(Fork<'_>, &mut Executor<'_>, Loop, Sharing),
}

impl Fork<'_> {
    pub(super) fn share(self, executor: &mut Executor<'_>, shared: Loop, sharing: Sharing) {
        (self.share)(self, executor, shared, sharing);
    }
}

fn share(fork: Fork<'_>, executor: &mut Executor<'_>, shared: Loop, sharing: Sharing) {
    match sharing {
        Sharing::Spans => share_spans(fork, executor, shared),
        _ => share_outputs(fork, executor, shared),
    }
}

/// Runs a loop that writes outputs, with a range of it on each thread.
fn share_outputs(fork: Fork<'_>, parent: &Executor<'_>, (id, advance, body): Loop) {
    let mut loops = parent.plan.outline.output_loops.iter();
    let is_one_row = loops.all(|&id| parent.range(id).len == 1);
    let cuts = parent.plan.cuts(id, fork.parts, is_one_row.then_some(&*parent.indices));
    let run = |part: usize| {
        parent.with_copy(&mut |child| {
            child.move_to(id, (cuts[part], cuts[part + 1] - cuts[part]));
            child.run_loop(id, advance, body);
        });
    };
    // SAFETY: parts have different elements, and the cuts keep their bytes apart. They only read
    // the parent.
    unsafe { run_parts(fork.pool, cuts.len() - 1, &run) }
}

/// Runs a loop that reduces, with whole spans on each thread. The parent adds the spans' totals in
/// order, so no bit depends on the threads.
fn share_spans(fork: Fork<'_>, parent: &mut Executor<'_>, (id, advance, body): Loop) {
    let reductions =
        parent.plan.body(body).iter().filter_map(|statement| match statement.instruction {
            Instruction::Merge { totals, .. } => Some(totals),
            _ => None,
        });
    let rows = reductions.clone().next().map_or(0, |totals| parent.count_results(totals));
    let results = || reductions.clone().flat_map(|totals| (0..rows).map(move |row| (totals, row)));
    let per_span = results().count();
    let len = parent.range(id).len;
    let spans_at_once = TOTALS / per_span.max(1);
    if spans_at_once < fork.parts {
        return parent.run_loop(id, advance, body);
    }

    let mut of_spans = [Total::default(); TOTALS];
    for first in (0..len.div_ceil(SPAN)).step_by(spans_at_once) {
        let spans = spans_at_once.min(len.div_ceil(SPAN) - first);
        let parts = fork.parts.min(spans);
        let shared = of_spans.as_mut_ptr();
        let reduce_span = |child: &mut Executor<'_>, span: usize| {
            let start = (first + span) * SPAN;
            child.reduce_afresh(
                reductions.clone(),
                (id, advance, body),
                (start, SPAN.min(len - start)),
            );
            for (place, (totals, row)) in results().enumerate() {
                // SAFETY: each span has places of its own in the array.
                unsafe { shared.add(span * per_span + place).write(child.total(totals, row)) }
            }
        };
        let run = |part: usize| {
            let spans_of_part = spans * part / parts..spans * (part + 1) / parts;
            parent.with_copy(&mut |child| {
                spans_of_part.clone().for_each(|span| reduce_span(child, span))
            });
        };
        // SAFETY: parts have different spans, and terms that are stored in an output have whole
        // bytes.
        unsafe { run_parts(fork.pool, parts, &run) };
        for span in of_spans[..spans * per_span].chunks(per_span) {
            results()
                .zip(span)
                .for_each(|((totals, row), &next)| parent.extend_total(totals, row, next));
        }
    }
}

impl Executor<'_> {
    /// Calls `work` with an executor in the same state, which has scratch of its own. Until it locates a tile
    /// anew, it reads the masks in the scratch of this one, which stays borrowed meanwhile.
    fn with_copy(&self, work: &mut dyn FnMut(&mut Executor<'_>)) {
        self.call.with_executor(self.plan, Role::WHOLE, &mut |child| {
            child.set_parameters();
            child.take_position_of(self);
            child.located.copy_from_slice(self.located);
            let bytes = self.scratch.len();
            let from = self.scratch.at(0, bytes);
            let to = child.scratch.at(0, bytes);
            // SAFETY: these are the two scratches, and nothing writes to the parent's meanwhile.
            unsafe { to.copy_from_nonoverlapping(from, bytes) };
            // An intermediate's base must move along with the scratch that it points into.
            for ((base, array), child_base) in
                self.bases.iter().zip(self.plan.all_arrays()).zip(&mut *child.bases)
            {
                if array.buffer.is_some() {
                    *child_base = to.wrapping_add(base.addr().wrapping_sub(from.addr()));
                }
            }
            work(child);
        });
    }

    /// Leaves the totals of some reductions for just one range of their list.
    fn reduce_afresh(
        &mut self,
        reductions: impl Iterator<Item = TotalsId>,
        (id, advance, body): Loop,
        range: Range,
    ) {
        reductions.for_each(|totals| self.merge(totals, MergePhase::Start));
        self.move_to(id, range);
        self.run_loop(id, advance, body);
    }
}
