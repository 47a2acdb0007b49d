//! The loops of a call, and how each array steps through them. Nothing here reads an element.
//!
//! A *dim* is an axis of the call, or several that have merged since every array steps through them
//! evenly. A *loop* counts through one or more dims as if they were one, the last fastest.

use crate::words::operand::{Parameters, Sharing};
use crate::words::{Dtype, Layout, Raw};
use core::ops::{Deref, Index, IndexMut};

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
#[derive(Clone, Copy, Default)]
pub(crate) struct Few<T>(u8, [T; MAX_DIMS]);

impl<T: Copy> Few<T> {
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

impl<T> Deref for Few<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.1[..usize::from(self.0) % (MAX_DIMS + 1)]
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Loop {
    pub(crate) dims: Few<DimId>,
    pub(crate) len: usize,
    /// The most positions in a piece.
    pub(crate) piece: usize,
}

impl Loop {
    pub(crate) fn over(dims: Few<DimId>, lens: &[usize]) -> Self {
        Self { dims, len: dims.iter().map(|dim| lens[dim.index()]).product(), piece: 1 }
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
    pub(crate) loops: &'a [Loop],
}

impl Nest<'_> {
    /// Each dim of a loop, from the last, with its position when the loop is at `position`.
    #[inline]
    pub(crate) fn digits(
        &self,
        id: LoopId,
        mut position: usize,
    ) -> impl Iterator<Item = (DimId, usize)> {
        self.loops[id].dims.iter().enumerate().rev().map(move |(place, &dim)| {
            if place == 0 || position == 0 {
                return (dim, position);
            }
            let digit = position % self.lens[dim.index()];
            position /= self.lens[dim.index()];
            (dim, digit)
        })
    }
}

/// Along `dim`, a walk takes one step for each `len` positions.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub(crate) dim: DimId,
    pub(crate) len: usize,
    /// How far into a block the dim starts.
    pub(crate) phase: usize,
}

/// The element of an array for each position in the loops, counted from the array's [`Origin`].
#[derive(Clone, Copy)]
pub(crate) struct Walk {
    pub(crate) offset: isize,
    pub(crate) strides: [isize; MAX_DIMS],
    pub(crate) block: Option<Block>,
    pub(crate) dtype: Dtype,
}

/// Where a dimension of an operand is: at `offset`, plus `slope` for each position along `dim`.
#[derive(Clone, Copy)]
pub(crate) struct Along {
    pub(crate) offset: usize,
    pub(crate) slope: isize,
    pub(crate) dim: Option<DimId>,
}

/// One of the arrays of an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Array {
    Elements,
    Scales,
    Zeros,
}

impl Array {
    /// The arrays that an operand has. Packed weights hold theirs in their panels.
    #[inline]
    pub(crate) fn all_of(raw: &Raw) -> &'static [Self] {
        let arrays = raw.arrays().filter(|_| raw.packed.is_none());
        let count = arrays.map_or(1, |arrays| 2 + usize::from(arrays.zeros.is_some()));
        &[Self::Elements, Self::Scales, Self::Zeros][..count]
    }

    #[inline]
    fn parameters(self, raw: &Raw) -> Option<&Parameters> {
        match self {
            Self::Elements => None,
            Self::Scales => raw.arrays().map(|arrays| &arrays.scales),
            Self::Zeros => raw.arrays()?.zeros.as_ref(),
        }
    }

    /// The address that walks count from: that of the byte with the first element.
    #[inline]
    pub(crate) fn origin(self, raw: &Raw) -> *mut u8 {
        match self.parameters(raw) {
            None => raw.address(raw.layout.offset),
            Some(own) => own.base.wrapping_offset(own.dtype.byte_of(own.offset)),
        }
    }
}

impl Walk {
    /// One that does not move.
    #[inline(always)]
    pub(crate) fn still(dtype: Dtype) -> Self {
        Self { offset: 0, strides: [0; MAX_DIMS], block: None, dtype }
    }

    /// Makes a still walk follow an array of an operand whose form has been checked.
    #[inline]
    pub(crate) fn follow(&mut self, raw: &Raw, array: Array, along: impl Fn(usize) -> Along) {
        let sharing = || raw.arrays().and_then(|arrays| arrays.sharing(&raw.layout.shape).ok());
        match array.parameters(raw).and_then(|own| Some((own, sharing()?))) {
            None => self.lay_out(&raw.layout, (raw.dtype, raw.layout.offset, 1), None, along),
            Some((own, Sharing { layout, dimension, block })) => {
                self.lay_out(
                    &layout,
                    (own.dtype, own.offset, own.step),
                    Some((dimension, block)),
                    along,
                );
            }
        }
    }

    /// `layout` counts `step`s, and `blocked` gives a dimension whose positions share elements.
    #[inline]
    pub(crate) fn lay_out(
        &mut self,
        layout: &Layout,
        (dtype, first, step): (Dtype, isize, isize),
        blocked: Option<(usize, usize)>,
        along: impl Fn(usize) -> Along,
    ) {
        (self.dtype, self.offset) = (dtype, if dtype.bits() == 4 { first & 1 } else { 0 });
        for (dimension, _) in layout.shape.iter().enumerate().filter(|&(_, &len)| len > 1) {
            let (Along { offset, slope, dim }, stride) =
                (along(dimension), layout.strides[dimension] * step);
            let len = blocked.filter(|&(own, _)| own == dimension).map_or(1, |(_, len)| len);
            self.offset += if offset == 0 { 0 } else { (offset / len) as isize * stride };
            let Some(dim) = dim.filter(|_| slope != 0 && stride != 0) else { continue };
            self.strides[dim.index()] += slope * stride;
            if len > 1 {
                let phase = if slope < 0 { len - 1 - offset % len } else { offset % len };
                self.block = Some(Block { dim, len, phase });
            }
        }
    }

    #[inline(always)]
    pub(crate) fn stride(&self, dim: DimId) -> isize {
        self.strides[dim.index()]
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
        steps as isize * self.stride(dim)
    }

    /// The offset at a position along each dim.
    #[inline(always)]
    pub(crate) fn offset_at(&self, digits: &[usize]) -> isize {
        let reaches = (0..).zip(digits).map(|(dim, &digit)| self.reach(DimId(dim), digit));
        self.offset + reaches.sum::<isize>()
    }

    /// Whether the walk goes on along `outer` as it would along a longer `inner`.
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
        let dims = &nest.loops[id].dims;
        let Some(&last) = dims.last() else { return Some(0) };
        let is_even = dims
            .windows(2)
            .all(|pair| self.continues(pair[0], pair[1], nest.lens[pair[1].index()]));
        (is_even && self.block_on(last).is_none()).then(|| self.stride(last))
    }
}
