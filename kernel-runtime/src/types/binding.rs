//! Which axis each dimension of a call's operands is, and how long each axis is.
//!
//! The named axes keep their numbers. Those of `..` follow, so that its last is always `AXES - 1`,
//! which lines them up for broadcasting.

use super::MAX_RANK;
use super::program::{AxisId, AxisSet, MAX_NAMED_AXES, MAX_OPERANDS, Program};

pub(crate) const AXES: usize = MAX_NAMED_AXES + MAX_RANK;

#[derive(Clone, Copy)]
pub(crate) struct Binding {
    pub(crate) program: &'static Program,
    /// 1 for an axis that is not known.
    pub(crate) lens: [usize; AXES],
    /// A bit for each axis whose length is known.
    pub(crate) known: u32,
    /// The first axis of each dimension of each operand whose shape was known.
    pub(crate) axes: [[AxisId; MAX_RANK]; MAX_OPERANDS],
    pub(crate) rest_rank: usize,
    /// The positions that a plan covers.
    pub(crate) region: Region,
}

/// Evenly spaced positions of an axis.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Positions {
    pub(crate) first: usize,
    pub(crate) step: usize,
    pub(crate) count: usize,
}

/// Some positions of a few axes, and all those of the others.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Region {
    len: u8,
    /// Each axis, with its first position, its step and its count.
    axes: [(AxisId, [u32; 3]); Self::MOST_AXES],
}

impl Region {
    /// An axis of the outputs and one of the taps, for each of three spatial axes.
    pub(crate) const MOST_AXES: usize = 6;

    /// The same with only some positions of one more axis, which must be below 2^32.
    pub(crate) fn with(
        mut self,
        axis: AxisId,
        Positions { first, step, count }: Positions,
    ) -> Self {
        self.axes[usize::from(self.len)] = (axis, [first, step, count].map(|number| number as u32));
        self.len += 1;
        self
    }

    #[inline]
    pub(crate) fn is_whole(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(crate) fn axes(&self) -> impl Iterator<Item = (AxisId, Positions)> {
        self.axes.iter().take(self.len.into()).map(|&(axis, numbers)| {
            let [first, step, count] = numbers.map(|number| number as usize);
            (axis, Positions { first, step, count })
        })
    }
}

/// The axes that one of the signature stands for, if `..` has this rank.
#[inline]
pub(crate) fn spelled_out(axis: AxisId, rest_rank: usize) -> impl Iterator<Item = AxisId> + Clone {
    if axis.is_named() { axis.0..axis.0 + 1 } else { (AXES - rest_rank) as u8..AXES as u8 }
        .map(AxisId)
}

impl Binding {
    #[inline]
    pub(crate) fn len(&self, axis: AxisId) -> usize {
        self.lens[axis.index()]
    }

    /// The positions of an axis that are in the region.
    #[inline(never)]
    pub(crate) fn positions(&self, axis: AxisId) -> Positions {
        let some = self.region.axes().find(|&(other, _)| other == axis);
        some.map_or(Positions { first: 0, step: 1, count: self.len(axis) }, |(_, some)| some)
    }

    #[inline]
    pub(crate) fn knows(&self, axis: AxisId) -> bool {
        self.known >> axis.0 & 1 == 1
    }

    /// The axes of a set from the signature, with `..` spelled out.
    #[inline]
    pub(crate) fn members(&self, set: AxisSet) -> impl Iterator<Item = AxisId> + Clone + use<> {
        let rest = if set.has(AxisId::REST) { self.rest_rank } else { 0 };
        let mut left = (set.0 % (1 << MAX_NAMED_AXES)) | (((1 << rest) - 1) << (AXES - rest));
        core::iter::from_fn(move || {
            let axis = (left != 0).then_some(AxisId(left.trailing_zeros() as u8));
            left &= left.wrapping_sub(1);
            axis
        })
    }

    /// The same for a list, in its order.
    #[inline]
    pub(crate) fn in_order<'a>(
        &self,
        list: &'a [AxisId],
    ) -> impl Iterator<Item = AxisId> + Clone + use<'a> {
        let rest_rank = self.rest_rank;
        list.iter().flat_map(move |&axis| spelled_out(axis, rest_rank))
    }

    /// The number of positions in a list of axes.
    pub(crate) fn volume_of(&self, list: &[AxisId]) -> usize {
        self.in_order(list).fold(1, |volume, axis| volume.saturating_mul(self.len(axis)))
    }

    /// The axes of a dimension of an operand, the last fastest.
    #[inline(never)]
    pub(crate) fn axes_of(&self, operand: usize, dimension: usize) -> &[AxisId] {
        let (spec, first) = (&self.program.operands[operand], &self.axes[operand][dimension]);
        let split = (spec.joined != 0)
            .then(|| spec.dimensions().find(|axes| axes.len() > 1 && axes[0] == *first));
        split.flatten().unwrap_or(core::slice::from_ref(first))
    }

    /// The dimension of an operand that has an axis, if there is one.
    pub(crate) fn dimension_of(&self, operand: usize, rank: usize, axis: AxisId) -> Option<usize> {
        (0..rank).find(|&dimension| self.axes_of(operand, dimension).contains(&axis))
    }
}
