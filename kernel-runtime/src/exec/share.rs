//! Shares each step of a few long rows among threads. The spans of a fold go to any thread, and are
//! then added in order.

use super::Call;
use super::merge::Total;
use super::pool::{Pool, run_parts};
use super::runner::Runner;
use crate::plan::Plan;
use crate::read::nest::{LoopId, MAX_DIMS};
use crate::words::order::SPAN;
use crate::words::program::{Fold, StepKind};
use arrayvec::ArrayVec;

/// The most totals that the threads leave before they are added.
const TOTALS: usize = 512;
/// The most folds in a program.
const FOLDS: usize = 32;

/// One position of the kept loops, and the results of its folds so far, each with its step.
struct Row<'a> {
    call: &'a Call<'a>,
    plan: &'a Plan<'a>,
    number: usize,
    results: ArrayVec<(usize, &'static Fold, f64), FOLDS>,
}

#[inline(never)]
pub(super) fn run(pool: &dyn Pool, call: &Call<'_>, plan: &Plan<'_>, parts: usize) {
    let program = call.request.program;
    for number in 0..plan.rows() {
        let mut row = Row { call, plan, number, results: ArrayVec::new() };
        for (i, step) in program.steps.iter().enumerate() {
            let list = plan.geometry(step.frame).list;
            if let StepKind::Fold(folds) = step.kind
                && plan.nest.loops[list].len > SPAN
            {
                let mut is_wanted = false;
                row.with_runner(&mut |runner| is_wanted = runner.is_wanted(step));
                row.fold(
                    pool,
                    i,
                    folds,
                    if is_wanted { plan.nest.loops[list].len } else { 0 },
                    parts,
                );
            }
            if !matches!(step.kind, StepKind::Map) {
                continue;
            }
            let mut digits = [0; MAX_DIMS];
            row.positions().for_each(|(id, position)| {
                plan.nest.digits(id, position).for_each(|(dim, digit)| digits[dim.index()] = digit)
            });
            let cuts = plan.cuts(list, parts, Some(&digits[..plan.nest.lens.len()]));
            let map = |part: usize| {
                row.with_runner(&mut |runner| {
                    runner.move_to(list, (cuts[part], cuts[part + 1] - cuts[part]));
                    runner.map(i, false);
                })
            };
            // SAFETY: parts have different elements, and the cuts keep their bytes apart.
            unsafe { run_parts(pool, cuts.len() - 1, &map) }
        }
    }
}

impl Row<'_> {
    fn positions(&self) -> impl Iterator<Item = (LoopId, usize)> {
        self.plan.outline.kept.iter().scan(self.number, |rest, &id| {
            let len = self.plan.nest.loops[id].len;
            Some((id, core::mem::replace(rest, *rest / len) % len))
        })
    }

    fn list_of(&self, step: usize) -> LoopId {
        self.plan.geometry(self.call.request.program.steps[step].frame).list
    }

    fn with_runner(&self, work: &mut dyn FnMut(&mut Runner<'_>)) {
        Runner::with(self.call, self.plan, true, &mut |runner| {
            self.positions().for_each(|(id, position)| runner.move_to(id, (position, 1)));
            for &(step, fold, result) in &self.results {
                let list = self.list_of(step);
                runner.move_to(list, (0, self.plan.nest.loops[list].len));
                runner.open_shelves(step, true);
                runner.store_results(fold, |_, _| result);
                runner.close_shelf(2 * step);
                if self.plan.shelves[2 * step + 1].is_in_output {
                    runner.close_shelf(2 * step + 1);
                }
            }
            work(runner);
        });
    }

    fn fold(
        &mut self,
        pool: &dyn Pool,
        step: usize,
        folds: &'static [Fold],
        len: usize,
        parts: usize,
    ) {
        let mut totals: ArrayVec<_, FOLDS> =
            folds.iter().map(|fold| Total::new(fold.kind)).collect();
        let (mut of_spans, most) = ([totals[0]; TOTALS], TOTALS / folds.len());
        for first in (0..len.div_ceil(SPAN)).step_by(most) {
            let (spans, shared) = (most.min(len.div_ceil(SPAN) - first), of_spans.as_mut_ptr());
            let parts = parts.min(spans);
            let task = |part: usize| {
                self.with_runner(&mut |runner| {
                    for span in spans * part / parts..spans * (part + 1) / parts {
                        let start = (first + span) * SPAN;
                        runner.move_to(self.list_of(step), (start, SPAN.min(len - start)));
                        let holds_all = runner.open_shelves(step, true);
                        runner.total(step, folds, holds_all);
                        for (i, fold) in folds.iter().enumerate() {
                            // SAFETY: each span has places of its own in the array.
                            unsafe {
                                shared.add(span * folds.len() + i).write(runner.first_total(fold))
                            }
                        }
                    }
                });
            };
            // SAFETY: parts have different spans, and a temp that is kept in an output has whole bytes.
            unsafe { run_parts(pool, parts, &task) };
            for (i, &next) in of_spans[..spans * folds.len()].iter().enumerate() {
                totals[i % folds.len()].extend(folds[i % folds.len()].kind, next);
            }
        }
        self.results.extend(
            folds.iter().zip(totals).map(|(fold, total)| (step, fold, total.result(fold.kind))),
        );
    }
}
