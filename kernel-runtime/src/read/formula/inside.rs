//! Proves that a position stays inside its axis, without computing each of its values.

use super::interval::{self, Interval, Leaves};
use super::lanes::{BLOCK, Block, Evaluator};
use crate::types::Cpu;
use crate::types::exact::Scope;
use crate::types::program::{AxisId, Node};
use arrayvec::ArrayVec;

/// The most axes of a formula that a proof is tried for.
const MOST_AXES: usize = 8;

/// Whether a formula overflows nowhere along its `axes`, and is a position below any `len` that is
/// given. `false` only says that there is no proof. The scope is left at any position.
pub(crate) fn is_surely_inside(
    cpu: Cpu,
    nodes: &[Node],
    scope: &Scope<'_>,
    axes: &[AxisId],
    len: Option<usize>,
) -> bool {
    if nodes.is_empty() || !(1..=MOST_AXES).contains(&axes.len()) {
        return false;
    }
    let sides = axes.iter().map(|&axis| (axis, 0, scope.binding.len(axis))).collect();
    let mut prover = Prover { nodes, scope, len, sides };
    prover.proves_by_intervals() || prover.proves_with_lanes(cpu)
}

struct Prover<'a, 's> {
    nodes: &'a [Node],
    scope: &'a Scope<'s>,
    len: Option<usize>,
    /// The box that is left to prove: each axis, with its first position and their number.
    sides: ArrayVec<(AxisId, usize, usize), MOST_AXES>,
}

impl Leaves for Prover<'_, '_> {
    fn index(&mut self, axis: AxisId) -> Interval {
        let side = self.sides.iter().find(|side| side.0 == axis);
        side.map_or(Interval::whole(0.0, 0.0), |&(_, first, len)| {
            Interval::whole(first as f64, (first + len - 1) as f64)
        })
    }

    /// A load may be anything that its dtype holds, which is enough for a table of 256 entries.
    fn load(&mut self, node: &Node, _: &[Interval]) -> Option<Interval> {
        let &Node::Load(Some(operand), [], None) = node else { return None };
        let (low, high) = self.scope.dtype_of(operand).int_range()?;
        Some(Interval::whole(low.into(), high.into()))
    }
}

impl Prover<'_, '_> {
    fn proves_by_intervals(&mut self) -> bool {
        let intervals = interval::evaluate(self.nodes, self.scope, self);
        let value = intervals.and_then(|intervals| intervals.last().copied());
        value.is_some_and(|value| self.len.is_none_or(|len| value.is_inside(len)))
    }

    /// It has a frame of its own, so that a proof by intervals takes no stack for the registers.
    #[inline(never)]
    fn proves_with_lanes(&mut self, cpu: Cpu) -> bool {
        let evaluator = &mut Evaluator::new(cpu);
        let reads_data = self.nodes.iter().any(|node| matches!(node, Node::Load(..)));
        if reads_data { self.proves_each_block(evaluator) } else { self.bisect(evaluator) }
    }

    /// Halves the longest side until intervals prove each part, as they do all but the edges of a mirror.
    fn bisect(&mut self, evaluator: &mut Evaluator) -> bool {
        let longest = (0..self.sides.len()).max_by_key(|&place| self.sides[place].2).unwrap_or(0);
        let whole @ (axis, first, len) = self.sides[longest];
        if len <= BLOCK {
            return self.proves_each_block(evaluator);
        }
        let halves = [(axis, first, len / 2), (axis, first + len / 2, len - len / 2)];
        let is_proved = halves.into_iter().all(|half| {
            self.sides[longest] = half;
            self.proves_by_intervals() || self.bisect(evaluator)
        });
        self.sides[longest] = whole;
        is_proved
    }

    /// Takes blocks along the last axis that is long, which is usually dense in an input.
    fn proves_each_block(&self, evaluator: &mut Evaluator) -> bool {
        let mut sides = self.sides.clone();
        let lanes = (0..sides.len()).max_by_key(|&place| sides[place].2.min(BLOCK / 4));
        let lanes = sides.remove(lanes.unwrap_or(0));
        self.proves_each_line(evaluator, &sides, lanes)
    }

    fn proves_each_line(
        &self,
        evaluator: &mut Evaluator,
        outer: &[(AxisId, usize, usize)],
        lanes: (AxisId, usize, usize),
    ) -> bool {
        let &(axis, first, len) = outer.first().unwrap_or(&lanes);
        let step = if outer.is_empty() { BLOCK } else { 1 };
        (0..len).step_by(step).all(|start| {
            self.scope.at[axis.index()].set(first + start);
            if let Some(inner) = outer.get(1..) {
                return self.proves_each_line(evaluator, inner, lanes);
            }
            let block = Block { axis, len: BLOCK.min(len - start) };
            evaluator.is_inside(self.nodes, self.scope, block, self.len) == Some(true)
        })
    }
}
