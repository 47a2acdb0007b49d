//! The loops of a call, and how each array steps through them. Nothing here reads an element.
//!
//! A *dim* is an axis of the call, or several that have merged since every array steps through them
//! evenly. A *loop* counts through one or more dims as if they were one, the last fastest.

use crate::types::binding::Positions;
use crate::types::operand::{Parameters, Sharing};
use crate::types::program::AxisId;
use crate::types::{Dtype, Format, Layout, MAX_RANK, Raw};
use core::ops::{Deref, DerefMut, Index, IndexMut};

pub(crate) const MAX_DIMS: usize = 31;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct DimId(pub(crate) u8);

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

/// A short list that is `Copy`.
#[derive(Clone, Copy)]
pub(crate) struct InlineList<T, const MOST: usize = MAX_DIMS>(u8, [T; MOST]);

impl<T: Copy + Default, const MOST: usize> Default for InlineList<T, MOST> {
    #[inline]
    fn default() -> Self {
        Self(0, [T::default(); MOST])
    }
}

impl<T: Copy, const MOST: usize> InlineList<T, MOST> {
    #[inline]
    pub(crate) fn insert(&mut self, place: usize, item: T) {
        for i in (place..self.len()).rev() {
            self.1[i + 1] = self.1[i];
        }
        (self.0, self.1[place]) = (self.0 + 1, item);
    }

    #[inline]
    pub(crate) fn push(&mut self, item: T) {
        self.insert(self.len(), item);
    }

    /// Pushes an item if there is room.
    #[inline]
    pub(crate) fn try_push(&mut self, item: T) -> Option<()> {
        (self.len() < MOST).then(|| self.push(item))
    }

    #[inline]
    pub(crate) fn remove(&mut self, place: usize) -> T {
        let item = self[place];
        for i in place + 1..self.len() {
            self.1[i - 1] = self.1[i];
        }
        self.0 -= 1;
        item
    }
}

impl<T: Copy + PartialEq, const MOST: usize> InlineList<T, MOST> {
    /// Removes an item, and says whether it was there.
    #[inline]
    pub(crate) fn take_out(&mut self, item: T) -> bool {
        self.iter().position(|&other| other == item).map(|place| self.remove(place)).is_some()
    }

    /// Moves an item to the end, if it is there.
    #[inline]
    pub(crate) fn make_last(&mut self, item: T) {
        if self.take_out(item) {
            self.push(item);
        }
    }
}

impl<T: PartialEq, const MOST: usize> PartialEq for InlineList<T, MOST> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl<T: Eq, const MOST: usize> Eq for InlineList<T, MOST> {}

impl<T, const MOST: usize> DerefMut for InlineList<T, MOST> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.1[..usize::from(self.0).min(MOST)]
    }
}

impl<T: Copy + Default, const MOST: usize> FromIterator<T> for InlineList<T, MOST> {
    #[inline]
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut few = Self::default();
        items.into_iter().for_each(|item| few.push(item));
        few
    }
}

impl<T, const MOST: usize> Deref for InlineList<T, MOST> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.1[..usize::from(self.0).min(MOST)]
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

#[derive(Clone, Copy)]
pub(crate) struct Loop {
    /// The outermost first.
    pub(crate) dims: InlineList<DimId>,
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

#[derive(Clone, Copy)]
pub(crate) struct Nest<'a> {
    /// The length of each dim.
    pub(crate) lens: &'a [usize],
    /// The axis of each dim, or one of them.
    pub(crate) axes: &'a [AxisId],
    pub(crate) loops: &'a [Loop],
}

impl Nest<'_> {
    /// The place of a position among all those of some dims.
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
        let inner = self.loops[id].dims.iter().rev().take_while(|&&other| other != dim);
        let (inner, own) =
            (inner.map(|dim| self.lens[dim.index()]).product::<usize>(), self.lens[dim.index()]);
        let (first, last) = (start / inner, (start + len - 1) / inner);
        if first / own == last / own { (first % own, last % own) } else { (0, own - 1) }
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

/// Along `dim`, an array takes one step for each `len` positions.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub(crate) dim: DimId,
    pub(crate) len: usize,
    /// How far into a block the dim starts.
    pub(crate) phase: usize,
}

/// The element of an array for each position in the loops, counted from the array's [`Origin`].
#[derive(Clone, Copy)]
pub(crate) struct Strides {
    pub(crate) offset: isize,
    pub(crate) by_dim: [isize; MAX_DIMS],
    pub(crate) block: Option<Block>,
    /// With a format, `f32`.
    pub(crate) dtype: Dtype,
    pub(crate) format: Option<Format>,
}

/// A number that is `offset`, plus a slope for each position along some dims.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Linear {
    pub(crate) offset: isize,
    pub(crate) terms: InlineList<(DimId, isize), 4>,
}

impl Linear {
    /// The position along an axis, which has a dim unless a plan has only one of its positions.
    pub(crate) fn along(dim: Option<DimId>, positions: Positions) -> Self {
        let terms = dim.map(|dim| (dim, positions.step as isize)).into_iter().collect();
        Self { offset: positions.first as isize, terms }
    }

    /// Adds a multiple of another, unless that takes too many terms.
    pub(crate) fn add(&mut self, other: &Self, times: isize) -> Option<()> {
        self.offset = self.offset.checked_add(other.offset.checked_mul(times)?)?;
        for &(dim, slope) in other.terms.iter() {
            let earlier = self
                .terms
                .iter()
                .position(|term| term.0 == dim)
                .map_or(0, |place| self.terms.remove(place).1);
            self.terms.try_push((dim, slope.checked_mul(times)?.checked_add(earlier)?))?;
        }
        Some(())
    }

    #[inline]
    pub(crate) fn at(&self, indices: &[usize]) -> isize {
        self.terms
            .iter()
            .fold(self.offset, |sum, &(dim, slope)| sum + slope * indices[dim.index()] as isize)
    }

    #[inline]
    pub(crate) fn slope(&self, dim: DimId) -> isize {
        self.terms.iter().find(|term| term.0 == dim).map_or(0, |term| term.1)
    }

    pub(crate) fn dims(&self) -> DimSet {
        DimSet::of(self.terms.iter().map(|term| term.0))
    }
}

/// How the elements of an array follow the dimensions of its operand.
#[derive(Clone, Copy, Default)]
pub(crate) struct Spacing {
    /// 0 where they do not vary.
    pub(crate) strides: [isize; MAX_RANK],
    /// A dimension, and how many of its positions share an element.
    blocked: (usize, usize),
}

impl Spacing {
    /// `layout` counts `step`s.
    #[inline]
    pub(crate) fn new(layout: &Layout, step: isize, blocked: (usize, usize)) -> Self {
        let stride = |i: usize| {
            if layout.shape.get(i).is_some_and(|&len| len > 1) {
                layout.strides[i] * step
            } else {
                0
            }
        };
        Self { strides: core::array::from_fn(stride), blocked }
    }

    #[inline]
    pub(crate) fn block(&self, dimension: usize) -> usize {
        if self.blocked.0 == dimension { self.blocked.1.max(1) } else { 1 }
    }
}

/// One of the arrays of an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ArrayKind {
    Elements,
    Scales,
    Zeros,
}

impl ArrayKind {
    /// The arrays that an operand has. Packed weights hold theirs in their panels.
    #[inline]
    pub(crate) fn all_of(raw: &Raw) -> &'static [Self] {
        let arrays = raw.arrays().filter(|_| raw.packed.is_none());
        let count = arrays.map_or(1, |arrays| 2 + usize::from(arrays.zeros.is_some()));
        &[Self::Elements, Self::Scales, Self::Zeros][..count]
    }

    #[inline]
    pub(crate) fn parameters(self, raw: &Raw) -> Option<&Parameters> {
        match self {
            Self::Elements => None,
            Self::Scales => raw.arrays().map(|arrays| &arrays.scales),
            Self::Zeros => raw.arrays()?.zeros.as_ref(),
        }
    }

    /// The address that arrays count from: that of the byte with the first element.
    #[inline]
    pub(crate) fn origin(self, raw: &Raw) -> *mut u8 {
        match self.parameters(raw) {
            None => raw.address(raw.layout.offset),
            Some(own) => own.base.wrapping_offset(own.dtype.byte_of(own.offset)),
        }
    }
}

impl Strides {
    /// One that does not move.
    #[inline(always)]
    pub(crate) fn still(dtype: Dtype) -> Self {
        Self { offset: 0, by_dim: [0; MAX_DIMS], block: None, dtype, format: None }
    }

    /// Starts an array at the first element of an array, of an operand whose form has been checked.
    #[inline]
    pub(crate) fn start(&mut self, raw: &Raw, array: ArrayKind) -> Spacing {
        let of_parameters = |own: &Parameters| {
            let Sharing { layout, dimension, block } =
                raw.arrays()?.sharing(&raw.layout.shape).ok()?;
            own.laid_out(layout).map(|(layout, step)| {
                (own.dtype, own.offset, Spacing::new(&layout, step, (dimension, block)))
            })
        };
        let (dtype, first, spacing) = match array.parameters(raw) {
            None => (raw.dtype_read(), raw.layout.offset, Spacing::new(&raw.layout, 1, (0, 1))),
            Some(own) => of_parameters(own).expect("the form has been checked"),
        };
        self.format = raw.format;
        (self.dtype, self.offset) = (dtype, if dtype.bits() == 4 { first & 1 } else { 0 });
        spacing
    }

    /// Makes the array take a `stride` for each `block` along a dim of its own.
    #[inline]
    pub(crate) fn step_along(&mut self, dim: DimId, stride: isize, block: usize) {
        self.by_dim[dim.index()] = stride;
        if block != 1 {
            self.block = Some(Block { dim, len: block, phase: 0 });
        }
    }

    /// Makes the array take a `stride` for each `block` of a position. It gives up, and changes
    /// nothing, if strides and one block cannot say that.
    #[inline]
    pub(crate) fn follow(&mut self, position: &Linear, stride: isize, block: usize) -> Option<()> {
        let len = isize::try_from(block).ok()?;
        let mut uneven = position.terms.iter().filter(|term| len != 1 && term.1 % len != 0);
        match (uneven.next(), uneven.next()) {
            (None, _) => {}
            (Some(&(dim, slope @ (-1 | 1))), None) if self.stride(dim) == 0 => {
                let within = position.offset.rem_euclid(len) as usize;
                self.block = Some(Block {
                    dim,
                    len: block,
                    phase: if slope < 0 { block - 1 - within } else { within },
                });
            }
            _ => return None,
        }
        // Outside, an offset is never used, and may be anything.
        let steps = |count: isize| if len == 1 { count } else { count.div_euclid(len) };
        self.offset = self.offset.wrapping_add(steps(position.offset).wrapping_mul(stride));
        for &(dim, slope) in position.terms.iter() {
            let slope = if slope.abs() == 1 { slope } else { steps(slope) };
            self.by_dim[dim.index()] = self.stride(dim).wrapping_add(slope.wrapping_mul(stride));
        }
        Some(())
    }

    #[inline(always)]
    pub(crate) fn stride(&self, dim: DimId) -> isize {
        self.by_dim[dim.index()]
    }

    #[inline(always)]
    pub(crate) fn block_on(&self, dim: DimId) -> Option<Block> {
        self.block.filter(|block| block.dim == dim)
    }

    /// The distance from position 0 to `position` along a dim.
    #[inline(always)]
    pub(crate) fn reach(&self, dim: DimId, position: usize) -> isize {
        let steps =
            self.block_on(dim).map_or(position, |block| (position + block.phase) / block.len);
        (steps as isize).wrapping_mul(self.stride(dim))
    }

    /// The offset at a position along each dim.
    #[inline(always)]
    pub(crate) fn offset_at(&self, indices: &[usize]) -> isize {
        let mut offset = self.offset;
        for (&index, stride) in indices.iter().zip(&self.by_dim) {
            offset = offset.wrapping_add(stride.wrapping_mul(index as isize));
        }
        match self.block.and_then(|block| Some((block.dim, *indices.get(block.dim.index())?))) {
            Some((dim, index)) => offset
                .wrapping_sub(self.stride(dim).wrapping_mul(index as isize))
                .wrapping_add(self.reach(dim, index)),
            None => offset,
        }
    }

    /// Whether the array goes on along `outer` as it would along a longer `inner`.
    #[inline]
    pub(crate) fn continues(&self, outer: DimId, inner: DimId, inner_len: usize) -> bool {
        let steps = match self.block {
            Some(Block { dim, .. }) if dim == outer => None,
            Some(Block { dim, len, phase }) if dim == inner => {
                (phase == 0 && inner_len.is_multiple_of(len)).then(|| inner_len / len)
            }
            _ => Some(inner_len),
        };
        steps.and_then(|steps| self.stride(inner).checked_mul(steps as isize))
            == Some(self.stride(outer))
    }

    /// The step from each position of a loop to the next, if it is the same throughout.
    #[inline]
    pub(crate) fn step(&self, nest: Nest<'_>, id: LoopId) -> Option<isize> {
        let dims = &*nest.loops[id].dims;
        let Some(&last) = dims.last() else { return Some(0) };
        let is_even = dims.len() == 1 || self.continues_through(dims, nest.lens);
        (is_even && self.block_on(last).is_none()).then(|| self.stride(last))
    }

    #[inline(never)]
    fn continues_through(&self, dims: &[DimId], lens: &[usize]) -> bool {
        dims.windows(2).all(|pair| self.continues(pair[0], pair[1], lens[pair[1].index()]))
    }
}
