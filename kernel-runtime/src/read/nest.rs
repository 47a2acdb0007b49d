//! The loops of a call. Nothing here reads an element.
//!
//! A *dim* is an axis of the call, or several that have merged since every array steps through them
//! evenly. A *loop* counts through one or more dims as if they were one, the last fastest.

pub(crate) use super::inline_list::InlineList;
pub(crate) use super::linear::Linear;
pub(crate) use super::strides::{ArrayKind, Block, Spacing, Strides};
use crate::types::program::AxisId;
use core::ops::{Index, IndexMut};

/// The most dims in a call. With 31, a [`DimSet`] is a `u32`, and a list of dims with its length is
/// 32 bytes.
pub(crate) const MAX_DIMS: usize = 31;

/// The number of a dim in its nest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct DimId(pub(crate) u8);

/// The number of a loop in its nest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct LoopId(pub(crate) u8);

impl DimId {
    #[inline(always)]
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

impl LoopId {
    /// The loop with no dims, which stands in where a tile has no use for one.
    pub(crate) const UNIT: Self = Self(0);

    #[inline(always)]
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// A bit for each dim.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct DimSet(u32);

impl DimSet {
    #[inline]
    pub(crate) fn of(dims: impl IntoIterator<Item = DimId>) -> Self {
        Self(dims.into_iter().fold(0, |set, dim| set | 1 << dim.0))
    }

    #[inline]
    pub(crate) fn has(self, dim: DimId) -> bool {
        self.0 >> dim.0 & 1 == 1
    }

    /// Whether the set has any dim of a loop.
    #[inline]
    pub(crate) fn meets(self, along: &Loop) -> bool {
        self.0 & along.set.0 != 0
    }

    #[inline]
    pub(crate) fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[inline]
    pub(crate) fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// The first few dims.
    #[inline]
    pub(crate) fn first(count: usize) -> Self {
        Self((1 << count) - 1)
    }

    #[inline]
    pub(crate) fn members(mut self) -> impl Iterator<Item = DimId> {
        core::iter::from_fn(move || {
            let dim = (self.0 != 0).then_some(DimId(self.0.trailing_zeros() as u8));
            self.0 &= self.0.wrapping_sub(1);
            dim
        })
    }
}

/// One or more dims, counted through as if they were one.
#[derive(Clone, Copy)]
pub(crate) struct Loop {
    /// The outermost first.
    pub(crate) dims: InlineList<DimId>,
    /// The same dims, as a set.
    pub(crate) set: DimSet,
    pub(crate) len: usize,
    /// The most positions that are asked of a step at a time.
    pub(crate) block: usize,
    /// What the start of a thread's part is a multiple of. It is 0 for a list, which starts at 0.
    pub(crate) part_grain: usize,
}

impl Loop {
    pub(crate) fn over(dims: InlineList<DimId>, lens: &[usize]) -> Self {
        Self {
            dims,
            set: DimSet::of(dims.iter().copied()),
            len: dims.iter().map(|dim| lens[dim.index()]).product(),
            block: 1,
            part_grain: 0,
        }
    }
}

impl Index<LoopId> for [Loop] {
    type Output = Loop;

    #[inline(always)]
    fn index(&self, id: LoopId) -> &Loop {
        &self[id.index()]
    }
}

impl IndexMut<LoopId> for [Loop] {
    #[inline(always)]
    fn index_mut(&mut self, id: LoopId) -> &mut Loop {
        &mut self[id.index()]
    }
}

/// All the dims and the loops of a plan.
#[derive(Clone, Copy)]
pub(crate) struct Nest<'a> {
    /// The length of each dim.
    pub(crate) lens: &'a [usize],
    /// The axis of each dim, or one of them.
    pub(crate) axes: &'a [AxisId],
    pub(crate) loops: &'a [Loop],
    /// The offsets of each lookup that has a [table](super::picking::Lookup::table).
    pub(crate) tables: &'a [i32],
}

impl Nest<'_> {
    /// The row-major number of a position, among all the positions of some dims.
    #[inline]
    pub(crate) fn number(&self, dims: DimSet, indices: &[usize]) -> u64 {
        dims.members().fold(0, |number, dim| {
            number * self.lens[dim.index()] as u64 + indices[dim.index()] as u64
        })
    }

    /// The least and the greatest position along a dim, in some positions of its loop.
    #[inline]
    pub(crate) fn range_along(
        &self,
        dim: DimId,
        id: LoopId,
        (start, len): (usize, usize),
    ) -> (usize, usize) {
        if self.loops[id].dims.len() == 1 {
            return (start, start + len - 1);
        }
        if len == self.loops[id].len {
            return (0, self.lens[dim.index()] - 1);
        }
        let inner_dims = self.loops[id].dims.iter().rev().take_while(|&&other| other != dim);
        let inner_len: usize = inner_dims.map(|dim| self.lens[dim.index()]).product();
        let dim_len = self.lens[dim.index()];
        let first = start / inner_len;
        let last = (start + len - 1) / inner_len;
        let wraps_around = first / dim_len != last / dim_len;
        if wraps_around { (0, dim_len - 1) } else { (first % dim_len, last % dim_len) }
    }

    /// Moves the indices of a loop's dims to its next position, or from its last to its first.
    #[inline]
    pub(crate) fn step(&self, id: LoopId, indices: &mut [usize]) {
        for dim in self.loops[id].dims.iter().rev().map(|dim| dim.index()) {
            indices[dim] += 1;
            if indices[dim] < self.lens[dim] {
                return;
            }
            indices[dim] = 0;
        }
    }

    /// Each dim of a loop, from the last, with its position when the loop is at `position`.
    #[inline]
    pub(crate) fn indices(
        &self,
        id: LoopId,
        mut position: usize,
    ) -> impl Iterator<Item = (DimId, usize)> {
        self.loops[id].dims.iter().enumerate().rev().map(move |(place, &dim)| {
            if place == 0 || position == 0 {
                return (dim, position);
            }
            let index = position % self.lens[dim.index()];
            position /= self.lens[dim.index()];
            (dim, index)
        })
    }
}
