//! Chooses where a map's loop is cut in two.
//!
//! A quantized store is a long chain of dependent instructions. After another long chain, a chunk
//! no longer fits the window in which a CPU overlaps it with the next, and two short loops are faster.

use crate::ir::{NodeId, StreamId};
use crate::schedule::{Line, Schedule, Step, Varies};

/// The fewest instructions for each vector that repay a pass through memory.
const WORTH_IT: usize = 8;

/// The node that the first loop computes: the first math function, or else the result.
pub(super) fn cut(
    schedule: &Schedule,
    step: &Step,
    is_quantized: impl Fn(StreamId) -> bool,
) -> Option<NodeId> {
    let [(output, result)] = step.stores[..] else { return None };
    let cost =
        |line: &Line| line.stream().map_or(1, |stream| if is_quantized(stream) { 4 } else { 0 });
    let is_long =
        step.lines.iter().filter(|line| line.varies == Varies::ByElement).map(cost).sum::<usize>()
            >= WORTH_IT;
    let math = step.lines.iter().find(|line| line.runs_math(&schedule.body));
    let cut = math.map(|line| line.id).or(is_long.then_some(result));
    cut.filter(|_| {
        is_quantized(output)
            && step.folds().is_empty()
            && step.ahead.is_empty()
            && !schedule.body.op(result).is_position()
    })
}
