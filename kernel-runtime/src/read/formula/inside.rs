//! Proves that a position stays inside its axis, mostly without computing its values.

use super::interval;
use super::lanes::PickedAxis;
use super::routine::Routine;
use crate::types::Cpu;
use crate::types::exact::Scope;
use crate::types::program::{AxisId, Node};
use arrayvec::ArrayVec;

/// The most axes of a formula that a proof is tried for.
const MOST_AXES: usize = 8;
/// So many positions take about as long to compute as a few intervals do.
const FEW_POSITIONS: usize = 512;

/// A side of this many positions is long enough to compute in vectors.
const LONG_SIDE: usize = FEW_POSITIONS / 8;

/// One side of a box: some neighbouring positions of an axis.
#[derive(Clone, Copy)]
struct Side {
    axis: AxisId,
    first: usize,
    len: usize,
}

/// Whether a formula overflows nowhere along its `axes`, and is a position below any `len` that is
/// given. `false` only says that there is no proof. The scope is left at any position.
pub(crate) fn is_surely_inside(
    cpu: Cpu,
    nodes: &'static [Node],
    scope: &Scope<'_>,
    axes: &[AxisId],
    len: Option<usize>,
) -> bool {
    let side = |&axis: &AxisId| Side { axis, first: 0, len: scope.binding.len(axis) };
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
    /// Whether intervals alone prove the present box.
    // The intervals must not be part of each frame of a bisection.
    #[inline(never)]
    fn proves_by_intervals(&self) -> bool {
        let positions = |axis: AxisId| {
            let side = self.sides.iter().find(|side| side.axis == axis);
            side.map_or((0, 1), |side| (side.first, side.len))
        };
        let intervals = interval::evaluate(self.nodes, self.scope, &positions);
        let value = intervals.as_ref().and_then(|intervals| intervals.last());
        value.is_some_and(|value| self.len.is_none_or(|len| value.is_inside(len)))
    }

    /// Halves the longest side until intervals prove each part, or it is small enough to compute.
    /// For a mirror, only the parts at the edges are computed. A formula with a load is computed at
    /// once, since halving does not narrow the interval of a load.
    fn bisect(&mut self, routine: &Routine) -> bool {
        let longest = (0..self.sides.len()).max_by_key(|&place| self.sides[place].len).unwrap_or(0);
        let whole = self.sides[longest];
        let Side { axis, first, len } = whole;
        if len <= FEW_POSITIONS || self.nodes.iter().any(|node| matches!(node, Node::Load(..))) {
            // The last long axis is usually the one that is dense in an input.
            let mut outer = self.sides.clone();
            let lanes = (0..outer.len()).max_by_key(|&place| outer[place].len.min(LONG_SIDE));
            let lanes = outer.remove(lanes.unwrap_or(0));
            return self.computes_inside(routine, &outer, lanes);
        }
        let halves = [
            Side { axis, first, len: len / 2 },
            Side { axis, first: first + len / 2, len: len - len / 2 },
        ];
        let is_proved = halves.into_iter().all(|half| {
            self.sides[longest] = half;
            self.proves_by_intervals() || self.bisect(routine)
        });
        self.sides[longest] = whole;
        is_proved
    }

    /// Computes each position of a box, along one of its sides at a time.
    fn computes_inside(&self, routine: &Routine, outer: &[Side], lanes: Side) -> bool {
        let &Side { axis, first, len } = outer.first().unwrap_or(&lanes);
        let step = if outer.is_empty() { FEW_POSITIONS } else { 1 };
        (0..len).step_by(step).all(|start| {
            self.scope.at[axis.index()].set(first + start);
            match outer.get(1..) {
                Some(inner) => self.computes_inside(routine, inner, lanes),
                None => self.is_line_inside(routine, axis, step.min(len - start)),
            }
        })
    }

    /// Whether `count` positions along an axis are inside. With a stride of 0, an offset stays 0
    /// unless its position is outside.
    #[inline(never)]
    fn is_line_inside(&self, routine: &Routine, axis: AxisId, count: usize) -> bool {
        let picked = PickedAxis {
            first: 0,
            len: self.len.and_then(|len| len.try_into().ok()).unwrap_or(i32::MAX),
            stride: 0,
        };
        let offsets = &mut [0; FEW_POSITIONS][..count];
        routine.add_offsets(self.cpu, self.scope, axis, picked, offsets).is_some()
            && offsets.iter().fold(0, |any, offset| any | offset) == 0
    }
}
