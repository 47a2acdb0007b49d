//! Splits a transposed convolution into a convolution for each remainder of its stride.
//!
//! `(j + pad - s) / stride` is whole at few of its taps. But if `j` and `s` each take only every
//! `stride`th position, from the right ones, it is whole at all of them, and linear. Each such
//! *region* of the outputs is planned as a call of its own. The terms that it leaves out are
//! products with 0.

use super::Request;
use super::budgets::gcd;
use crate::dot::LAP;
use crate::read::formula::affine;
use crate::types::Raw;
use crate::types::binding::{Binding, Positions, Region};
use crate::types::exact::Scope;
use crate::types::program::{Access, AxisId, Formula, Function, Node};
use arrayvec::ArrayVec;

/// The greatest stride that is split. Finding a remainder's first tap tries up to so many taps, and
/// this rule of thumb bounds the time for that.
const MOST_STRIDE: i64 = 4096;

/// The position `(offset + output_slope * output + tap_slope * tap) / divisor`.
#[derive(Clone, Copy)]
struct Quotient {
    output: AxisId,
    tap: AxisId,
    offset: i64,
    output_slope: i64,
    tap_slope: i64,
    divisor: i64,
}

/// How a call's outputs fall into regions.
pub(crate) struct Remainders<'a> {
    binding: &'a Binding,
    quotients: ArrayVec<Quotient, { Region::MOST_AXES / 2 }>,
    /// The other operand of the product, if it is of floats. Its elements must then be finite.
    pub(crate) weights: Option<&'a Raw>,
}

impl<'a> Remainders<'a> {
    /// The regions of a call, if its one list is that of a product whose window divides by a
    /// stride.
    pub(crate) fn of(request: &Request<'a>, binding: &'a Binding) -> Option<Self> {
        let program = request.program;
        let (sides, frame) = program.dots().next()?;
        let list = program.lists[program.frames[frame].list?].0;
        let has_whole_bytes = |raw: &Raw| raw.dtype.bits() >= 8 && raw.format.is_none();
        let suits = program.frames.iter().filter(|frame| frame.list.is_some()).count() == 1
            && program.steps.iter().all(|step| step.only.is_none())
            && list.iter().all(|&axis| !program.output_axes.has(axis))
            // A longer sum starts again after each lap, so its terms must keep their places.
            && binding.volume_of(list) <= LAP
            && request.operands[program.inputs..].iter().all(has_whole_bytes)
            && !request.is_empty();
        let [left, right] = sides.map(|stream| program.access(stream).filter(|_| suits));
        Self::of_sides(request, binding, list, [left?, right?])
            .or_else(|| Self::of_sides(request, binding, list, [right?, left?]))
    }

    /// The same, for one choice of which side is the window. Its `else` must be 0, so that the
    /// terms that are left out add nothing.
    fn of_sides(
        request: &Request<'a>,
        binding: &'a Binding,
        list: &[AxisId],
        [window, other]: [Access; 2],
    ) -> Option<Self> {
        let scope = request.scope(binding);
        (scope.real((window.otherwise?.function)(&scope)) == 0.0).then_some(())?;
        let image = &request.operands[window.operand?.index()];
        let weights = &request.operands[other.operand?.index()];
        // The sums of packed codes are those of whole columns.
        let are_integers = image.is_integer() && weights.is_integer() && weights.packed.is_none();
        let are_floats = !weights.is_integer() && other.otherwise.is_none();
        (weights.format.is_none() && (are_integers || are_floats)).then_some(())?;

        let mut quotients = ArrayVec::<Quotient, _>::new();
        for quotient in
            window.picks.iter().filter_map(|pick| Quotient::of(pick.position, &scope, list))
        {
            let shares_axis =
                |other: &Quotient| other.output == quotient.output || other.tap == quotient.tap;
            if !quotients.iter().any(shares_axis) {
                quotients.try_push(quotient).ok()?;
            }
        }
        let is_strided = quotients.iter().any(|quotient| quotient.divisor > 1);
        // A sum of no integers is not scaled, while a sum of zeros times an infinite scale is NaN.
        let always_has_taps = |quotient: &Quotient| {
            let mut remainders = 0..quotient.period(quotient.output_slope);
            remainders.all(|remainder| quotient.positions(remainder, binding)[1].count != 0)
        };
        let suits = is_strided && (are_floats || quotients.iter().all(always_has_taps));
        suits.then_some(Self { binding, quotients, weights: are_floats.then_some(weights) })
    }

    /// Regions that have each output once.
    pub(crate) fn regions(&self) -> impl Iterator<Item = Region> + Clone {
        let count = |quotient: &Quotient| {
            quotient.period(quotient.output_slope).min(self.binding.len(quotient.output))
        };
        (0..self.quotients.iter().map(count).product()).map(move |mut number: usize| {
            self.quotients.iter().rev().fold(Region::default(), |region, quotient| {
                let remainder = number % count(quotient);
                number /= count(quotient);
                let [outputs, taps] = quotient.positions(remainder, self.binding);
                region.with(quotient.output, outputs).with(quotient.tap, taps)
            })
        })
    }
}

impl Quotient {
    /// A formula as a quotient, if it is one, of an output axis and an axis of the list.
    fn of(formula: &Formula, scope: &Scope<'_>, list: &[AxisId]) -> Option<Self> {
        let &Node::Apply(Function::Div, &[dividend, divisor]) = formula.nodes.last()? else {
            return None;
        };
        let binding = scope.binding;
        let axes = binding.members(formula.axes);
        let tap = axes.clone().find(|axis| list.contains(axis))?;
        let output = axes.clone().find(|&axis| binding.program.output_axes.has(axis))?;
        let mut has_constraints = false;
        let mut linear = |node| {
            let constrain =
                &mut |limit: affine::Affine| has_constraints |= limit.as_constant().is_none();
            affine::piece_at(formula.nodes, node, scope, &[output, tap], constrain)
        };
        let dividend = linear(dividend)?;
        let divisor = linear(divisor)?.as_constant()?;
        let suits = !has_constraints
            && axes.count() == 2
            && (1..=MOST_STRIDE).contains(&divisor)
            && u32::try_from(binding.len(output)).is_ok();
        // Only remainders matter, and those cannot overflow.
        let [offset, output_slope, tap_slope] =
            [dividend.value, dividend.slopes[0], dividend.slopes[1]]
                .map(|number| number.checked_rem_euclid(divisor).unwrap_or(0));
        suits.then_some(Self { output, tap, offset, output_slope, tap_slope, divisor })
    }

    /// After how many steps of a slope the remainder is the same again.
    fn period(&self, slope: i64) -> usize {
        self.divisor as usize / gcd(self.divisor as usize, slope as usize)
    }

    /// The outputs from one of the first on that have its remainder, and the taps at which they are
    /// whole.
    fn positions(&self, first_output: usize, binding: &Binding) -> [Positions; 2] {
        let every = |axis: AxisId, first: usize, step: usize| Positions {
            first,
            step,
            count: binding.len(axis).saturating_sub(first).div_ceil(step),
        };
        let dividend = self.offset + self.output_slope * first_output as i64;
        let is_whole = |&tap: &usize| (dividend + self.tap_slope * tap as i64) % self.divisor == 0;
        let tap_step = self.period(self.tap_slope);
        let first_tap = (0..tap_step).find(is_whole).unwrap_or(binding.len(self.tap));
        [
            every(self.output, first_output, self.period(self.output_slope)),
            every(self.tap, first_tap, tap_step),
        ]
    }
}
