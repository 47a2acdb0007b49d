//! Finds the linear form of a position, so that strides can take the place of its formula.
//!
//! `2 * i + r - 1` is linear as written. `max(i + r - 1, 0)` is not, but it is linear in its
//! *interior*, which is where `i + r - 1` is at least 0.

use super::FAR;
use crate::plan::Request;
use crate::read::formula::affine::{self, Affine, MOST_AXES};
use crate::read::nest::InlineList;
use crate::types::binding::Binding;
use crate::types::exact::{Exact, Scope};
use crate::types::program::{AxisId, Formula};
use crate::types::scratch::IS_SMALL;
use core::ops::RangeInclusive;

/// The most constraints on an interior that can fail somewhere. A mirror has up to three, and the
/// rest is a rule of thumb for nested formulas. A formula with more is looked up.
const MOST_CONSTRAINTS: usize = 8;

/// A position that is linear in the indices of its axes.
pub(super) struct LinearPosition {
    /// Its value where each index is 0.
    pub(super) offset: isize,
    /// What a step along each axis adds. No slope is 0.
    pub(super) slopes: InlineList<(AxisId, isize), MOST_AXES>,
    /// If the formula has this form only in part: the values of the form at which it does.
    pub(super) interior: Option<RangeInclusive<isize>>,
}

impl LinearPosition {
    /// The least and the greatest value.
    pub(super) fn span(&self, binding: &Binding) -> (isize, isize) {
        self.slopes.iter().fold((self.offset, self.offset), |(least, most), &(axis, slope)| {
            let reach = slope * binding.positions(axis).count.saturating_sub(1) as isize;
            (least + reach.min(0), most + reach.max(0))
        })
    }

    /// The form of a formula that is linear as written, from its values at 0 and at 1 along each
    /// axis.
    pub(super) fn of_linear(scope: &Scope<'_>, formula: &Formula, axes: &[AxisId]) -> Option<Self> {
        let value = || match (formula.function)(scope) {
            Exact::Whole(whole) if scope.take_fault().is_ok() && (-FAR..FAR).contains(&whole) => {
                Some(whole)
            }
            _ => None,
        };
        axes.iter().for_each(|&axis| scope.move_to(axis, 0));
        let offset = value()?;
        let mut linear =
            Self { offset: offset as isize, slopes: InlineList::default(), interior: None };
        for &axis in axes {
            scope.move_to(axis, 1);
            let next = value();
            scope.move_to(axis, 0);
            linear.add_slope(scope.binding, axis, next? - offset)?;
        }
        Some(linear)
    }

    /// Records the slope along an axis. It fails if the position could then pass [`FAR`].
    fn add_slope(&mut self, binding: &Binding, axis: AxisId, slope: i128) -> Option<()> {
        if slope.abs().checked_mul(binding.len(axis) as i128)? > FAR {
            return None;
        }
        if slope == 0 { Some(()) } else { self.slopes.try_push((axis, slope as isize)) }
    }

    /// The form that any other formula has in the middle of its axes, provided that it leaves that
    /// form only below one value or above another, as a clamp or a mirror does.
    fn of_middle(scope: &Scope<'_>, formula: &Formula, axes: &[AxisId]) -> Option<Self> {
        let binding = scope.binding;
        let middle_of = |axis: AxisId| binding.positions(axis).count as i128 / 2;
        let last_of = |axis: AxisId| (binding.positions(axis).count as i128 - 1).max(0);
        axes.iter().for_each(|&axis| scope.move_to(axis, middle_of(axis) as usize));

        // A constraint holds where it is at least 0. Only those that fail somewhere are collected,
        // and the list becomes `None` if they are too many.
        let mut constraints = Some(InlineList::<Affine, MOST_CONSTRAINTS>::default());
        let constrain = &mut |limit: Affine| {
            let least_change = |(&axis, slope): (_, i64)| {
                let to_first = -middle_of(axis) * i128::from(slope);
                let to_last = (last_of(axis) - middle_of(axis)) * i128::from(slope);
                to_first.min(to_last)
            };
            let changes = axes.iter().zip(limit.slopes).map(least_change);
            if changes.fold(limit.value.into(), i128::saturating_add) < 0 {
                constraints.take_if(|constraints| constraints.try_push(limit).is_none());
            }
        };
        let middle =
            affine::piece_at(formula.nodes, affine::root(formula.nodes)?, scope, axes, constrain)?;

        let mut linear = Self { offset: 0, slopes: InlineList::default(), interior: None };
        let mut offset = i128::from(middle.value);
        for (&axis, slope) in axes.iter().zip(middle.slopes) {
            linear.add_slope(binding, axis, slope.into())?;
            offset -= middle_of(axis) * i128::from(slope);
        }
        linear.offset = (offset.abs() < FAR).then_some(offset as isize)?;
        for &limit in constraints?.iter() {
            let allowed = values_allowed_by(limit, middle)?;
            let earlier = linear.interior.unwrap_or(allowed.clone());
            linear.interior =
                Some(*earlier.start().max(allowed.start())..=*earlier.end().min(allowed.end()));
        }
        Some(linear)
    }
}

/// The values of a position at which a constraint holds, if the two vary together.
fn values_allowed_by(constraint: Affine, position: Affine) -> Option<RangeInclusive<isize>> {
    let slopes = constraint.slopes.map(i128::from).into_iter().zip(position.slopes.map(i128::from));
    // The constraint changes by `rise` for each `run` of the position.
    let (rise, run) = slopes.clone().find(|&(rise, run)| rise != 0 && run != 0)?;
    if !slopes.clone().all(|(a, b)| a * run == b * rise) {
        return None;
    }
    let slack = i128::from(constraint.value) * run.abs() / rise.abs();
    let middle = i128::from(position.value);
    let far = FAR as isize;
    let limited = |value: i128| value.clamp(-FAR, FAR) as isize;
    Some(if (rise > 0) == (run > 0) {
        limited(middle - slack)..=far
    } else {
        -far..=limited(middle + slack)
    })
}

impl Request<'_> {
    /// The axes along which a formula varies in this call. Those of `..` come from its inputs.
    pub(super) fn axes_of(&self, binding: &Binding, formula: &Formula) -> InlineList<AxisId> {
        let has = |input: usize, axis: AxisId| {
            formula.inputs >> input & 1 == 1
                && binding.axes[input]
                    .iter()
                    .zip(&*self.operands[input].layout.shape)
                    .any(|(&input_axis, &len)| input_axis == axis && len != 1)
        };
        let varies = |&axis: &AxisId| {
            binding.positions(axis).count != 1
                && (axis.is_named() || (0..self.program.inputs).any(|input| has(input, axis)))
        };
        binding.members(formula.axes).filter(varies).collect()
    }

    /// The linear form of a formula, everywhere or in an interior, if it has one.
    pub(super) fn linear_position(
        &self,
        scope: &Scope<'_>,
        formula: &Formula,
    ) -> Option<LinearPosition> {
        let axes = self.axes_of(scope.binding, formula);
        match formula.is_linear {
            true => LinearPosition::of_linear(scope, formula, &axes),
            false if IS_SMALL || formula.inputs != 0 => None,
            false => LinearPosition::of_middle(scope, formula, &axes),
        }
    }
}
