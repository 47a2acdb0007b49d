//! Runs the parts of a plan in a pool.

use super::pool::{Pool, parts_for, run_parts};
use super::{Call, share};
use crate::plan::Plan;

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

fn split(pool: &dyn Pool, call: &Call<'_>, plan: &Plan<'_>) {
    let (rows, work) = (plan.rows(), plan.work());
    if plan.is_along_rows() && rows < parts_for(pool, work / rows) {
        return share::run(pool, call, plan, parts_for(pool, work / rows));
    }
    let (parts, moves_bits) = (parts_for(pool, work), call.moves_bits(plan));
    if parts == 1 {
        return call.run_part(plan, moves_bits, None);
    }
    let id = plan.loop_to_cut(parts);
    let cuts = plan.cuts(id, parts, None);
    let run = |part: usize| call.run_part(plan, moves_bits, Some((id, cuts[part], cuts[part + 1])));
    // SAFETY: parts have different elements, and the cuts keep their bytes apart.
    unsafe { run_parts(pool, cuts.len() - 1, &run) }
}
