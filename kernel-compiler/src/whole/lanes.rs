//! Builds nodes in integer lanes, and chooses those lanes.

use super::bounds::Bounds;
use super::magnitude::Assumption;
use super::translate::{Stop, Translated, Translator};
use crate::ir::{Constant, Function, Lane, NodeId, Op};
use syn::Error;

/// Which calls a translation serves, where bounds depend on their lengths and attributes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Width {
    /// Those in which data is summed over some thousands of elements, or scaled by small attributes.
    Narrow,
    /// Any whose lengths fit an `i32`.
    Wide,
}

const LIKELY: Assumption = Assumption { len: 4096, attribute: 16 };
const GREATEST: Assumption = Assumption { len: i32::MAX as i128, attribute: 1 << 31 };
const LEAST: Assumption = Assumption { len: 1, attribute: 0 };

impl Translator<'_> {
    /// The lanes for a node of the body as written, and its bounds within them. If only some calls keep
    /// it within them, that becomes a limit of the translation.
    pub(super) fn lanes_for(&mut self, id: NodeId, bounds: Bounds) -> Result<(Lane, Bounds), Stop> {
        if bounds.lane() <= Lane::U32 {
            return Ok((bounds.lane(), bounds));
        }
        let formula = self.magnitudes.of(id);
        self.lanes_by(formula, bounds, self.floats.reads_data(id))
    }

    /// The same for any value, with the formula of its magnitude.
    pub(super) fn lanes_by(
        &mut self,
        formula: NodeId,
        bounds: Bounds,
        reads_data: bool,
    ) -> Result<(Lane, Bounds), Stop> {
        let always = bounds.lane();
        if self.magnitudes.evaluate(formula, LEAST) == i128::MAX {
            let message = "a whole number of this kernel must be exact, but could pass 128 bits; keep it in range with `&`, `%` or `as`";
            return Err(Error::new(self.kernel.as_written.syntax.name.span(), message).into());
        }
        let [likely, greatest] = [LIKELY, GREATEST].map(|assumption| {
            let assumed = self.magnitudes.evaluate(formula, assumption);
            Bounds::new((-assumed, assumed)).lane()
        });
        let lane = match self.width {
            Width::Narrow if reads_data => likely.max(Lane::I32),
            // Arithmetic on axes alone is worth a second copy of the kernel's code only to avoid 128 bits.
            Width::Narrow => likely.max(Lane::I64),
            Width::Wide => greatest.max(Lane::I64),
        };
        if always <= lane && !bounds.is_saturated() {
            return Ok((always, bounds));
        }
        // One less than the greatest leaves room for a number that stands for `INF`.
        let most = lane.range().1 - 1;
        self.require_at_most(formula, most);
        Ok((lane, bounds.clamped((-most, most))))
    }

    /// Limits the translation to calls in which a formula of [`Magnitudes`](super::magnitude) is at most `most`.
    pub(super) fn require_at_most(&mut self, formula: NodeId, most: i128) {
        let most = self.magnitudes.constant(most);
        let condition = self.magnitudes.formulas.apply(Function::LessEqual, &[formula, most]);
        if !self.limits.contains(&condition) {
            self.limits.push(condition);
        }
    }

    /// Adds such a limit and gives `true`, unless the translation is the wide one or likely calls would break it.
    pub(super) fn limit_if_likely(&mut self, formula: NodeId, most: i128) -> bool {
        let is_likely =
            self.width == Width::Narrow && self.magnitudes.evaluate(formula, LIKELY) <= most;
        if is_likely {
            self.require_at_most(formula, most);
        }
        is_likely
    }

    /// A node in some lanes. If its bounds do not fit them, it wraps.
    pub(super) fn node(&mut self, lane: Lane, op: Op, bounds: Bounds) -> NodeId {
        let range = Bounds::new(lane.range());
        let id = self.out.intern_in(Some(lane), op);
        let known = self.bounds.entry(id).or_insert(range);
        if bounds.is_within(range) && !bounds.is_empty() {
            *known = known.intersection(bounds);
        }
        id
    }

    pub(super) fn lane(&self, id: NodeId) -> Lane {
        self.out.lane(id).expect("the node is in integer lanes")
    }

    pub(super) fn constant(&mut self, value: i128) -> NodeId {
        let bounds = Bounds::point(value);
        self.node(bounds.lane(), Op::Constant(Constant::of_whole(value)), bounds)
    }

    /// The same number in other lanes, or its low bits.
    pub(super) fn wrap(&mut self, id: NodeId, lane: Lane) -> NodeId {
        let bounds = self.bounds[&id];
        match self.out.op(id).clone() {
            _ if self.lane(id) == lane => id,
            op @ Op::Constant(_) if bounds.is_within(Bounds::new(lane.range())) => {
                self.node(lane, op, bounds)
            }
            _ => self.node(lane, Op::Apply(Function::Wrap, vec![id]), bounds),
        }
    }

    /// An operation on numbers that are all moved to some lanes first.
    pub(super) fn apply_in(
        &mut self,
        lane: Lane,
        function: Function,
        arguments: &[NodeId],
        bounds: Bounds,
    ) -> NodeId {
        let arguments = arguments.iter().map(|&id| self.wrap(id, lane)).collect();
        self.node(lane, Op::Apply(function, arguments), bounds)
    }

    /// An operation whose result is right modulo the size of its lanes, whatever its arguments' bounds.
    pub(super) fn wrapping(
        &mut self,
        lane: Lane,
        function: Function,
        arguments: &[NodeId],
    ) -> NodeId {
        self.apply_in(lane, function, arguments, Bounds::new(lane.range()))
    }

    /// The lanes that hold all of some nodes, and any `more`.
    pub(super) fn common_lane(&self, ids: &[NodeId], more: Bounds) -> Lane {
        ids.iter().fold(more, |all, id| all.union(self.bounds[id])).lane()
    }

    /// An operation in lanes that hold its arguments and its result, whose bounds follow from theirs.
    pub(super) fn binary(&mut self, function: Function, a: NodeId, b: NodeId) -> NodeId {
        let bounds = Bounds::of_binary(function, self.bounds[&a], self.bounds[&b]);
        self.apply_in(self.common_lane(&[a, b], bounds), function, &[a, b], bounds)
    }

    /// A number limited to a range, in the lanes of that.
    pub(super) fn clamp(&mut self, mut id: NodeId, (low, high): (i128, i128)) -> NodeId {
        for (function, limit, is_needed) in [
            (Function::Max, low, self.bounds[&id].low < low),
            (Function::Min, high, self.bounds[&id].high > high),
        ] {
            if is_needed {
                let limit = self.constant(limit);
                id = self.binary(function, id, limit);
            }
        }
        self.wrap(id, Lane::holding(low, high))
    }

    pub(super) fn logic(&mut self, function: Function, arguments: &[NodeId]) -> NodeId {
        self.node(Lane::Bool, Op::Apply(function, arguments.to_vec()), Bounds::CONDITION)
    }

    pub(super) fn compare(&mut self, function: Function, a: NodeId, b: NodeId) -> NodeId {
        let lane = self.common_lane(&[a, b], Bounds::EMPTY);
        let sides = [a, b].map(|side| self.wrap(side, lane));
        self.logic(function, &sides)
    }

    pub(super) fn equals(&mut self, id: NodeId, value: i128) -> NodeId {
        let value = self.constant(value);
        self.compare(Function::Equal, id, value)
    }

    /// `function` is `Select` or `Masked`.
    pub(super) fn choose(
        &mut self,
        function: Function,
        condition: NodeId,
        yes: NodeId,
        no: NodeId,
    ) -> NodeId {
        let bounds = self.bounds[&yes].union(self.bounds[&no]);
        let [yes, no] = [yes, no].map(|side| self.wrap(side, bounds.lane()));
        self.node(bounds.lane(), Op::Apply(function, vec![condition, yes, no]), bounds)
    }

    pub(super) fn select(&mut self, condition: NodeId, yes: NodeId, no: NodeId) -> NodeId {
        self.choose(Function::Select, condition, yes, no)
    }

    /// A number of the working type, truncated and saturated to a range.
    pub(super) fn truncated(&mut self, float: NodeId, range: (i128, i128)) -> NodeId {
        let lane = Lane::holding(range.0, range.1);
        let whole =
            self.node(lane, Op::Apply(Function::FromFloat, vec![float]), Bounds::new(lane.range()));
        self.clamp(whole, range)
    }

    /// The low 64 bits of a number as an `i64`, and then the rest. Comparing both, the latter first,
    /// orders the numbers.
    pub(super) fn halves(&mut self, id: NodeId) -> [NodeId; 2] {
        let [half, sign] = [64, i64::MIN.into()].map(|value| self.constant(value));
        let low = self.wrapping(Lane::I64, Function::BitXor, &[id, sign]);
        let high = self.wrapping(Lane::I128, Function::ShiftRight, &[id, half]);
        [low, self.wrap(high, Lane::I64)]
    }

    /// The number that has these [halves](Self::halves).
    pub(super) fn joined(&mut self, [low, high]: [NodeId; 2], bounds: Bounds) -> NodeId {
        let [half, offset] = [64, 1 << 63].map(|value| self.constant(value));
        let low = self.wrapping(Lane::I128, Function::Add, &[low, offset]);
        let high = self.wrapping(Lane::I128, Function::ShiftLeft, &[high, half]);
        self.apply_in(Lane::I128, Function::BitOr, &[high, low], bounds)
    }

    /// A node of the body as written that is not infinite, in integer lanes.
    pub(super) fn finite(&mut self, id: NodeId) -> Translated {
        self.exact(id, [0; 2])
    }
}
