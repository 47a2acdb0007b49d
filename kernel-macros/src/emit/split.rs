//! Chooses where a stage's loop is cut in two.
//!
//! A quantized store is a long chain of dependent instructions. After another long chain, a chunk
//! no longer fits the part of a CPU that overlaps it with the next, and two short loops are faster.

use crate::ir::Id;
use crate::schedule::{Schedule, Slot, Stage, Step};

/// The fewest instructions for each vector that repay a pass through memory.
const WORTH_IT: usize = 8;

/// The value that the first loop computes: the first math function, or else the result. It is the
/// same for every variant that is split at all.
pub(super) fn cut(
    schedule: &Schedule,
    stage: &Stage,
    is_quantized: impl Fn(Slot) -> bool,
) -> Option<Id> {
    let [(output, result)] = stage.stores[..] else { return None };
    let steps = stage.steps.iter().filter(|step| !step.is_hoisted);
    let cost = |step: &Step| step.source.map_or(1, |slot| if is_quantized(slot) { 4 } else { 0 });
    let is_long = steps.map(cost).sum::<usize>() >= WORTH_IT;
    let math = stage.steps.iter().find(|step| step.runs_math(&schedule.body));
    let cut = math.map(|step| step.id).or(is_long.then_some(result));
    cut.filter(|_| {
        is_quantized(output) && !stage.looks_ahead && !schedule.body.op(result).is_index()
    })
}
