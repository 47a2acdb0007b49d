//! Chooses where a map's loop is cut in two.
//!
//! A quantized store is a long chain of dependent instructions. After another long chain, a chunk
//! no longer fits the window in which a CPU overlaps it with the next, and two short loops are faster.

use crate::ir::{NodeId, StreamId};
use crate::schedule::{Line, Schedule, Step, Varies};

/// The fewest instructions for each vector that repay a pass through memory.
const LEAST_COST: usize = 8;
/// About how many instructions dequantize a vector. Any other read is part of the one that uses it.
const DEQUANTIZE_COST: usize = 4;

/// The node that the first loop computes: the first math function, or else the result. A step that
/// is not worth cutting has none.
pub(super) fn cut(
    schedule: &Schedule,
    step: &Step,
    is_quantized: impl Fn(StreamId) -> bool,
) -> Option<NodeId> {
    let [(output, result)] = step.stores[..] else { return None };
    let is_quantizing_map = is_quantized(output)
        && step.folds().is_empty()
        && step.ahead.is_empty()
        && !schedule.body.is_position(result);
    if !is_quantizing_map {
        return None;
    }
    if let Some(math) = step.lines.iter().find(|line| line.runs_math(&schedule.body)) {
        return Some(math.id);
    }
    let cost_of = |line: &Line| match line.stream() {
        None => 1,
        Some(stream) if is_quantized(stream) => DEQUANTIZE_COST,
        Some(_) => 0,
    };
    let cost: usize =
        step.lines.iter().filter(|line| line.varies == Varies::ByElement).map(cost_of).sum();
    (cost >= LEAST_COST).then_some(result)
}
