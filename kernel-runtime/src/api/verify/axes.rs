//! The reference's own reading of a good call's shapes: which axis each dimension is, and how long.

use crate::MAX_RANK;
use crate::words::Raw;
use crate::words::program::{AxisId, MAX_NAMED_AXES, Program};
use alloc::vec::Vec;

/// The named axes, and then those of `..`, whose last always has the last number.
pub(super) const AXES: usize = MAX_NAMED_AXES + MAX_RANK;

/// A position along each axis.
pub(super) type Position = [usize; AXES];

pub(super) struct Axes {
    pub(super) lens: [usize; AXES],
    /// The axis of each dimension of each operand.
    pub(super) of_operands: Vec<Vec<usize>>,
}

/// The axes of a signature's list, where `..` is `rest_rank` of them.
pub(super) fn spelled_out(list: &[AxisId], rest_rank: usize) -> Vec<usize> {
    let members = |axis: &AxisId| {
        if axis.is_named() { axis.index()..axis.index() + 1 } else { AXES - rest_rank..AXES }
    };
    list.iter().flat_map(members).collect()
}

/// Moves each of some axes to its distance from the end, where the last is at 1.
pub(super) fn place(axes: &mut Vec<usize>, mut placed: Vec<(usize, usize)>) {
    placed.sort_unstable();
    axes.retain(|axis| placed.iter().all(|(_, other)| other != axis));
    placed.into_iter().for_each(|(from_end, axis)| axes.insert(axes.len() + 1 - from_end, axis));
}

impl Axes {
    pub(super) fn of(program: &Program, operands: &[Raw], attributes: &[f64]) -> Self {
        let (mut lens, ranks) =
            ([1; AXES], || operands.iter().map(|raw| raw.layout.shape.len()).zip(program.operands));
        let from_end = |axis: &AxisId| {
            let given = attributes[program.axes.get(axis.index())?.placed_by?.index()] as isize;
            let highest = ranks()
                .filter(|(_, spec)| spec.has_rest() && spec.axes.contains(axis))
                .map(|(rank, _)| rank)
                .max()?;
            Some((
                if given < 0 { given.unsigned_abs() } else { highest - given as usize },
                axis.index(),
            ))
        };
        let of_operands = ranks().zip(operands).map(|((rank, spec), raw)| {
            let mut axes = spelled_out(spec.axes, rank + 1 - spec.axes.len());
            place(
                &mut axes,
                spec.axes.iter().filter(|_| spec.has_rest()).filter_map(from_end).collect(),
            );
            axes.iter()
                .zip(&*raw.layout.shape)
                .filter(|&(_, &len)| len != 1)
                .for_each(|(&axis, &len)| lens[axis] = len);
            axes
        });
        Self { of_operands: of_operands.collect(), lens }
    }

    /// The axes of a list. Those of `..` that no operand has are as long as 1.
    pub(super) fn members(&self, list: &[AxisId]) -> Vec<usize> {
        spelled_out(list, MAX_RANK).into_iter().filter(|&axis| self.lens[axis] != 1).collect()
    }

    pub(super) fn volume(&self, axes: &[usize]) -> usize {
        axes.iter().map(|&axis| self.lens[axis]).product()
    }

    /// The place of a position among all those of some axes, row-major.
    pub(super) fn number(&self, axes: &[usize], at: &Position) -> usize {
        axes.iter().fold(0, |number, &axis| number * self.lens[axis] + at[axis])
    }

    /// Calls `visit` with each position along `axes`, row-major. The other axes stay as in `at`.
    pub(super) fn each(&self, axes: &[usize], mut at: Position, visit: &mut dyn FnMut(&Position)) {
        let Some((&outer, inner)) = axes.split_first() else { return visit(&at) };
        for i in 0..self.lens[outer] {
            at[outer] = i;
            if inner.is_empty() { visit(&at) } else { self.each(inner, at, visit) }
        }
    }
}
