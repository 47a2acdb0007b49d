//! The reference's own reading of a good call's shapes: which axis each dimension is, and how long.

use super::exact::Formulas;
use crate::MAX_RANK;
use crate::api::kernel::Definition;
use crate::types::Raw;
use crate::types::program::{AxisId, MAX_NAMED_AXES, OperandSpec};
use alloc::{vec, vec::Vec};

/// The named axes, and then those of `..`, whose last always has the last number.
pub(super) const AXES: usize = MAX_NAMED_AXES + MAX_RANK;

/// A position along each axis.
pub(super) type Position = [usize; AXES];

/// The axes of each dimension of an operand.
pub(super) type Dimensions = Vec<Vec<usize>>;

pub(super) struct Axes {
    pub(super) lens: [usize; AXES],
    pub(super) of_operands: Vec<Dimensions>,
}

/// The axes of a signature's list, where `..` is `rest_rank` of them.
pub(super) fn spelled_out(list: &[AxisId], rest_rank: usize) -> Vec<usize> {
    let members = |axis: &AxisId| {
        if axis.is_named() { axis.index()..axis.index() + 1 } else { AXES - rest_rank..AXES }
    };
    list.iter().flat_map(members).collect()
}

/// The dimensions of an operand, in the order written.
pub(super) fn dimensions(spec: &OperandSpec, rest_rank: usize) -> Dimensions {
    let split = |axes: &[AxisId]| match spelled_out(axes, rest_rank) {
        all if axes[0].is_named() => vec![all],
        all => all.into_iter().map(|axis| vec![axis]).collect(),
    };
    spec.dimensions().flat_map(split).collect()
}

/// Moves each of some axes to its distance from the end, where the last is at 1.
pub(super) fn place(axes: &mut Dimensions, mut placed: Vec<(usize, usize)>) {
    placed.sort_unstable();
    axes.retain(|axis| placed.iter().all(|(_, other)| *other != axis[0]));
    placed
        .into_iter()
        .for_each(|(from_end, axis)| axes.insert(axes.len() + 1 - from_end, vec![axis]));
}

impl Axes {
    pub(super) fn of(
        definition: &'static Definition,
        operands: &[Raw],
        attributes: &[f64],
        wide: bool,
    ) -> Self {
        let program = definition.program;
        let (mut lens, ranks) = ([None; AXES], || {
            operands.iter().map(|raw| raw.layout.shape.len()).zip(program.operands)
        });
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
        let of_operands = ranks().map(|(rank, spec)| {
            let mut axes = dimensions(spec, rank + 1 - spec.dimensions().count());
            place(
                &mut axes,
                spec.axes.iter().filter(|_| spec.has_rest()).filter_map(from_end).collect(),
            );
            axes
        });
        let mut axes = Self { of_operands: of_operands.collect(), lens: [1; AXES] };
        lens.iter_mut().zip(program.axes).for_each(|(len, spec)| *len = spec.fixed);
        // Each round finds at least one more length. A length that is multiplied by 0 is found last.
        for round in 0..2 * (program.axes.len() + 1) {
            for (own, &len) in axes
                .of_operands
                .iter()
                .zip(operands)
                .flat_map(|(dimensions, raw)| dimensions.iter().zip(&*raw.layout.shape))
            {
                let others = own.iter().filter_map(|&axis| lens[axis]).product::<usize>();
                match own.iter().filter(|&&axis| lens[axis].is_none()).collect::<Vec<_>>()[..] {
                    [&axis]
                        if (axis < MAX_NAMED_AXES || len != 1)
                            && (others != 0 || round > program.axes.len()) =>
                    {
                        lens[axis] = Some(len.checked_div(others).unwrap_or(0))
                    }
                    _ => {}
                }
            }
            axes.lens = lens.map(|len| len.unwrap_or(1));
            for (axis, spec) in program.axes.iter().enumerate() {
                let is_ready = spec.length.is_some_and(|formula| {
                    (0..MAX_NAMED_AXES)
                        .all(|used| lens[used].is_some() || !formula.lens.has(AxisId(used as u8)))
                });
                if lens[axis].is_none() && is_ready {
                    lens[axis] = axes.by_formulas(definition, attributes, wide)[axis];
                    axes.lens[axis] = lens[axis].unwrap_or(1);
                }
            }
        }
        axes
    }

    /// What the formula of each axis gives, if that is a length.
    pub(super) fn by_formulas(
        &self,
        definition: &'static Definition,
        attributes: &[f64],
        wide: bool,
    ) -> Vec<Option<usize>> {
        let formulas = Formulas::new(definition, attributes, wide, self, &[]);
        let length = |formula| formulas.value(formula?, &[0; AXES]).count()?.try_into().ok();
        definition.lengths.iter().copied().map(length).collect()
    }

    /// The axes of a list. Those of `..` that no operand has are as long as 1.
    pub(super) fn members(&self, list: &[AxisId]) -> Vec<usize> {
        spelled_out(list, MAX_RANK).into_iter().filter(|&axis| self.lens[axis] != 1).collect()
    }

    pub(super) fn volume(&self, axes: &[usize]) -> usize {
        axes.iter().fold(1, |volume, &axis| volume.saturating_mul(self.lens[axis]))
    }

    /// The place of a position among all those of some axes, row-major.
    pub(super) fn number(&self, axes: &[usize], at: &Position) -> usize {
        axes.iter().fold(0, |number, &axis| number * self.lens[axis].max(1) + at[axis])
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
