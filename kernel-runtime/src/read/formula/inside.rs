//! Proves that a position stays inside its axis, mostly without computing its values.

use super::interval;
use super::lanes::Spacing;
use super::routine::Routine;
use crate::types::Cpu;
use crate::types::exact::Scope;
use crate::types::program::{AxisId, Node};
use arrayvec::ArrayVec;

/// The most axes of a formula that a proof is tried for.
const MOST_AXES: usize = 8;
/// So many positions take about as long to compute as a few intervals do.
const FEW_POSITIONS: usize = 512;

/// Some positions of an axis: the first, and their number.
type Side = (AxisId, usize, usize);

/// Whether a formula overflows nowhere along its `axes`, and is a position below any `len` that is
/// given. `false` only says that there is no proof. The scope is left at any position.
pub(crate) fn is_surely_inside(
    cpu: Cpu,
    nodes: &'static [Node],
    scope: &Scope<'_>,
    axes: &[AxisId],
    len: Option<usize>,
) -> bool {
    let side = |&axis: &AxisId| (axis, 0, scope.binding.len(axis));
    let mut prover =
        Prover { cpu, nodes, scope, len, sides: axes.iter().take(MOST_AXES).map(side).collect() };
    (1..=MOST_AXES).contains(&axes.len())
        && (prover.proves_by_intervals()
            || Routine::new(nodes, scope).is_some_and(|routine| prover.bisect(&routine)))
}

struct Prover<'a, 's> {
    cpu: Cpu,
    nodes: &'static [Node],
    scope: &'a Scope<'s>,
    len: Option<usize>,
    /// The box that is left to prove.
    sides: ArrayVec<Side, MOST_AXES>,
}

impl Prover<'_, '_> {
    fn proves_by_intervals(&self) -> bool {
        let positions = |axis: AxisId| {
            let side = self.sides.iter().find(|side| side.0 == axis);
            side.map_or((0, 1), |&(_, first, len)| (first, len))
        };
        let intervals = interval::evaluate(self.nodes, self.scope, &positions);
        let value = intervals.as_ref().and_then(|intervals| intervals.last());
        value.is_some_and(|value| self.len.is_none_or(|len| value.is_inside(len)))
    }

    /// Halves the longest side until intervals prove each part, as they do all but the edges of a mirror.
    /// The interval of a load is the same for each part.
    fn bisect(&mut self, routine: &Routine) -> bool {
        let longest = (0..self.sides.len()).max_by_key(|&place| self.sides[place].2).unwrap_or(0);
        let whole @ (axis, first, len) = self.sides[longest];
        if len <= FEW_POSITIONS || self.nodes.iter().any(|node| matches!(node, Node::Load(..))) {
            // The last long axis is usually the one that is dense in an input.
            let mut outer = self.sides.clone();
            let lanes = (0..outer.len()).max_by_key(|&place| outer[place].2.min(FEW_POSITIONS / 8));
            let lanes = outer.remove(lanes.unwrap_or(0));
            return self.computes_inside(routine, &outer, lanes);
        }
        let halves = [(axis, first, len / 2), (axis, first + len / 2, len - len / 2)];
        let is_proved = halves.into_iter().all(|half| {
            self.sides[longest] = half;
            self.proves_by_intervals() || self.bisect(routine)
        });
        self.sides[longest] = whole;
        is_proved
    }

    /// Computes each position of a box, along one of its sides at a time.
    fn computes_inside(&self, routine: &Routine, outer: &[Side], lanes: Side) -> bool {
        let &(axis, first, len) = outer.first().unwrap_or(&lanes);
        let step = if outer.is_empty() { FEW_POSITIONS } else { 1 };
        (0..len).step_by(step).all(|start| {
            self.scope.at[axis.index()].set(first + start);
            match outer.get(1..) {
                Some(inner) => self.computes_inside(routine, inner, lanes),
                None => self.is_line_inside(routine, axis, step.min(len - start)),
            }
        })
    }

    #[inline(never)]
    fn is_line_inside(&self, routine: &Routine, axis: AxisId, count: usize) -> bool {
        let spacing = Spacing {
            len: self.len.and_then(|len| len.try_into().ok()).unwrap_or(i32::MAX),
            stride: 0,
        };
        let offsets = &mut [0; FEW_POSITIONS][..count];
        routine.add_offsets(self.cpu, self.scope, axis, spacing, offsets).is_some()
            && offsets.iter().fold(0, |any, offset| any | offset) == 0
    }
}
