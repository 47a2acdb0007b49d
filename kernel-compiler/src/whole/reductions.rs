//! Translates exact sums, extremes and products.
//!
//! The runtime's accumulators have at most 64 bits, and its products take bytes. Longer numbers are cut
//! into *limbs*, which are reduced apart and then put together.

use super::bounds::Bounds;
use super::lanes::Width;
use super::translate::{Stop, Translated, Translator};
use crate::ir::{AxisSet, Function, Lane, List, NodeId, Op, Reduction};

/// The bits in a limb of a sum. Fewer than 2^31 of them fit an `i64`.
const SUM_LIMB_BITS: i128 = 32;

/// The most products of bytes whose sum surely fits an `i32`.
const MOST_BYTE_PRODUCTS: i128 = i32::MAX as i128 / (255 * 255);

/// The most products of bytes that stand for one `dot`. With more, a sum in integer lanes is as fast.
const MOST_PRODUCTS: usize = 4;

/// A multiple of some bytes, which is one term of a side of a `dot`.
#[derive(Clone, Copy)]
struct ByteTerm {
    /// The same along the list. `None` for 1.
    factor: Option<NodeId>,
    bytes: Bytes,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Bytes {
    Ones,
    /// A load of an input, which the product reads where it is.
    Input(NodeId),
    /// A node that must be stored first.
    Computed(NodeId),
}

impl Translator<'_> {
    pub(super) fn exact_reduction(
        &mut self,
        id: NodeId,
        kind: Reduction,
        list: &List,
        term: NodeId,
        infinities: [i128; 2],
    ) -> Translated {
        if kind.gives_position() {
            let op = self.position_of_extreme(kind, list, term)?;
            return Ok(self.node(Lane::I32, op, self.whole(id).bounds));
        }
        let (condition, term) = self.analysis.masked(term);
        let condition =
            condition.map(|condition| self.condition_of_floats(condition)).transpose()?;
        let term = self.exact(term, infinities)?;
        if kind == Reduction::Sum {
            let (lane, bounds) = self.lanes_for(id, self.whole(id).bounds)?;
            return Ok(self.sum(list, condition, term, lane, bounds));
        }
        let Some(condition) = condition else { return Ok(self.extreme(kind, list, term)) };
        let (function, neutral) = match kind {
            Reduction::Min => (Function::Min, self.constant(infinities[1])),
            _ => (Function::Max, self.constant(infinities[0])),
        };
        let term = self.choose(Function::Masked, condition, term, neutral);
        let extreme = self.extreme(kind, list, term);
        // Where all terms are skipped, the runtime gives the end of the lanes.
        Ok(self.apply_in(self.lane(extreme), function, &[extreme, neutral], self.bounds[&term]))
    }

    fn sum(
        &mut self,
        list: &List,
        condition: Option<NodeId>,
        term: NodeId,
        lane: Lane,
        bounds: Bounds,
    ) -> NodeId {
        let reduce = |this: &mut Self, term, lane, bounds| {
            let zero = this.constant(0);
            let term =
                condition.map_or(term, |kept| this.choose(Function::Masked, kept, term, zero));
            this.node(lane, Op::Reduce(Reduction::Sum, list.clone(), term), bounds)
        };
        if lane != Lane::I128 {
            return reduce(self, term, lane, bounds);
        }
        let count = self.magnitudes.count(list);
        self.require_at_most(count, i32::MAX.into());
        let mut total = self.constant(0);
        for (shift, limb) in self.limbs(term, SUM_LIMB_BITS) {
            let sum = reduce(self, limb, Lane::I64, Bounds::new(Lane::I64.range()));
            let shift = self.constant(shift);
            let shifted = self.wrapping(lane, Function::ShiftLeft, &[sum, shift]);
            total = self.wrapping(lane, Function::Add, &[total, shifted]);
        }
        self.bounds.insert(total, bounds);
        total
    }

    /// The limbs of a number, each with the shift that puts it back. Only the last has a sign.
    fn limbs(&mut self, mut rest: NodeId, bits: i128) -> Vec<(i128, NodeId)> {
        let [mask, step] = [(1_i128 << bits) - 1, bits].map(|value| self.constant(value));
        let ranges =
            [(0, (1 << bits) - 1), (-1 << (bits - 1), (1 << (bits - 1)) - 1)].map(Bounds::new);
        let mut limbs = Vec::new();
        loop {
            let is_last = ranges.iter().any(|&range| self.bounds[&rest].is_within(range));
            let limb = if is_last { rest } else { self.binary(Function::BitAnd, rest, mask) };
            limbs.push((bits * limbs.len() as i128, self.wrap(limb, self.bounds[&limb].lane())));
            if is_last {
                return limbs;
            }
            rest = self.binary(Function::ShiftRight, rest, step);
        }
    }

    fn extreme(&mut self, kind: Reduction, list: &List, term: NodeId) -> NodeId {
        let reduce = |this: &mut Self, term: NodeId| {
            this.node(this.lane(term), Op::Reduce(kind, list.clone(), term), this.bounds[&term])
        };
        if self.lane(term) != Lane::I128 {
            return reduce(self, term);
        }
        // The extreme of the high halves comes first, and then that of the low ones that go with it.
        let [low, high] = self.halves(term);
        let neutral =
            self.constant(if kind == Reduction::Min { i64::MAX } else { i64::MIN }.into());
        let best_high = reduce(self, high);
        let is_candidate = self.compare(Function::Equal, high, best_high);
        let low = self.select(is_candidate, low, neutral);
        let best_low = reduce(self, low);
        self.joined([best_low, best_high], Bounds::new(Lane::I128.range()))
    }

    /// An `argmax_over` of floats that gives the position of the extreme of any term.
    pub(super) fn position_of_extreme(
        &mut self,
        kind: Reduction,
        list: &List,
        term: NodeId,
    ) -> Result<Op, Stop> {
        let of_floats = |this: &mut Self, float| match kind {
            Reduction::Argmin => this.out.apply(Function::Neg, &[float]),
            _ => float,
        };
        let ranked = match self.analysis.of(term) {
            None => self.float(term).map(|float| of_floats(self, float))?,
            Some(_) if self.floats.is_exact(term) => {
                self.with_unsigned_zero(term).map(|float| of_floats(self, float))?
            }
            Some(whole) => {
                let exact = self.exact(term, whole.sentinels())?;
                let extreme =
                    if kind == Reduction::Argmin { Reduction::Min } else { Reduction::Max };
                let best = self.extreme(extreme, list, exact);
                let is_best = self.compare(Function::Equal, exact, best);
                let mut ranked = self.out.apply(Function::ToFloat, &[is_best]);
                if whole.may_be_undefined {
                    let is_undefined = self.undefined_along(list, &[term])?;
                    let inexact =
                        self.with_unsigned_zero(term).map(|float| of_floats(self, float))?;
                    ranked = self.select_float(is_undefined, inexact, ranked);
                }
                ranked
            }
        };
        Ok(Op::Reduce(Reduction::Argmax, list.clone(), ranked))
    }

    /// The condition that some term of a reduction or a `dot` comes from a division by 0.
    pub(super) fn undefined_along(&mut self, list: &List, terms: &[NodeId]) -> Translated {
        let (condition, first) = self.analysis.masked(terms[0]);
        let condition =
            condition.map(|condition| self.condition_of_floats(condition)).transpose()?;
        let any = self
            .any_undefined(&[&[first], &terms[1..]].concat())?
            .expect("some term may be undefined");
        let any = self.wrap(any, Lane::U8);
        let count = self.sum(list, condition, any, Lane::I64, Bounds::new((0, i64::MAX.into())));
        let is_defined = self.equals(count, 0);
        Ok(self.logic(Function::Not, &[is_defined]))
    }

    pub(super) fn exact_dot(
        &mut self,
        id: NodeId,
        list: &List,
        [left, right]: [NodeId; 2],
    ) -> Translated {
        let (condition, left) = self.analysis.masked(left);
        let condition =
            condition.map(|condition| self.condition_of_floats(condition)).transpose()?;
        let (lane, bounds) = self.lanes_for(id, self.whole(id).bounds)?;
        let [left_terms, right_terms] =
            [self.byte_terms(list, left)?, self.byte_terms(list, right)?];
        // Weights may be packed, and then only a product can read them.
        let may_be_packed =
            matches!(right_terms[..], [ByteTerm { factor: None, bytes: Bytes::Input(_) }]);
        if condition.is_some()
            || left_terms.len() * right_terms.len() > MOST_PRODUCTS && !may_be_packed
        {
            let sides = [self.finite(left)?, self.finite(right)?];
            let product =
                Bounds::of_binary(Function::Mul, self.bounds[&sides[0]], self.bounds[&sides[1]]);
            let term = self.apply_in(product.lane(), Function::Mul, &sides, product);
            return Ok(self.sum(list, condition, term, lane, bounds));
        }

        let mut total = None;
        for (a, b) in left_terms.iter().flat_map(|a| right_terms.iter().map(move |b| (a, b))) {
            let mut term = self.byte_product(list, [a.bytes, b.bytes], lane);
            for factor in a.factor.into_iter().chain(b.factor) {
                term = self.wrapping(lane, Function::Mul, &[term, factor]);
            }
            total = Some(
                total.map_or(term, |total| self.wrapping(lane, Function::Add, &[total, term])),
            );
        }
        let total = self.wrap(total.expect("each side has a term"), lane);
        self.bounds.insert(total, bounds);
        Ok(total)
    }

    /// One side of a `dot` as a sum of multiples of bytes. A zero point is a multiple of ones, so that
    /// the codes are read where they are.
    fn byte_terms(&mut self, list: &List, side: NodeId) -> Result<Vec<ByteTerm>, Stop> {
        let body = self.analysis.body;
        let side = body.unchecked(side);
        if let Some(input) = self.byte_input(side) {
            return Ok(vec![ByteTerm { factor: None, bytes: input }]);
        }
        if let Op::Apply(function @ (Function::Add | Function::Sub), sides) = body.op(side)
            && !body.axes(sides[1]).meets(AxisSet::of(list))
            && let Some(input) = self.byte_input(body.unchecked(sides[0]))
        {
            let [zero, offset] = [self.constant(0), self.finite(sides[1])?];
            let offset =
                ByteTerm { factor: Some(self.binary(*function, zero, offset)), bytes: Bytes::Ones };
            return Ok(vec![ByteTerm { factor: None, bytes: input }, offset]);
        }
        let exact = self.finite(side)?;
        let limbs = self.limbs(exact, u8::BITS.into()).into_iter();
        let term = |(shift, limb): (i128, _)| ByteTerm {
            factor: (shift != 0).then(|| self.constant(1_i128 << shift)),
            bytes: Bytes::Computed(limb),
        };
        Ok(limbs.map(term).collect())
    }

    fn byte_input(&mut self, id: NodeId) -> Option<Bytes> {
        let body = self.analysis.body;
        let Op::Load(access) = body.op(id) else { return None };
        let pads_with_zero = access
            .otherwise
            .is_none_or(|id| body.constant(id).is_some_and(|own| own.wide() == 0.0));
        let operand = access.operand.filter(|&operand| body.stored(operand).is_none())?;
        (self.whole_dtype(operand)?.suits_dot && pads_with_zero).then_some(Bytes::Input(id))
    }

    /// A `dot` of bytes that is right modulo the size of some lanes.
    fn byte_product(&mut self, list: &List, sides: [Bytes; 2], lane: Lane) -> NodeId {
        let sides = sides.map(|side| {
            let stored = match side {
                Bytes::Input(load) => return load,
                Bytes::Computed(value) => self.out.store_along(value, self.out.axes(value)),
                Bytes::Ones => {
                    let one = self.constant(1);
                    self.out.store_along(one, AxisSet::of(list))
                }
            };
            self.out.intern(Op::Load(crate::ir::Access::whole(stored.0)))
        });
        let dot = Op::Dot(list.clone(), sides);
        let low_bits = self.node(Lane::I32, dot.clone(), Bounds::new(Lane::I32.range()));
        if lane <= Lane::U32 || self.analysis.count(list).high <= MOST_BYTE_PRODUCTS {
            return low_bits;
        }
        if self.width == Width::Narrow {
            let count = self.magnitudes.count(list);
            self.require_at_most(count, MOST_BYTE_PRODUCTS);
            return low_bits;
        }
        // The same product in `f32` is rounded once. Below 2^54 it is off by less than the low bits can tell.
        let count = self.magnitudes.count(list);
        self.require_at_most(count, (1 << 54) / (255 * 255));
        let rounded = self.out.intern(dot);
        let rounded = self.truncated(rounded, Lane::I64.range());
        let error = self.wrapping(Lane::I32, Function::Sub, &[low_bits, rounded]);
        self.wrapping(Lane::I64, Function::Add, &[rounded, error])
    }
}
