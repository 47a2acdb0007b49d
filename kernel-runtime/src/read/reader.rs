//! An array at a position in its nest, and where the tiles at that position lie.
//!
//! The methods that move elements are in [`transfer`](super::transfer).

use super::copy::Grid;
use super::lookups::LookupCache;
use super::nest::{DimId, DimSet, LoopId, MAX_DIMS, Nest, Strides};
use super::picking::{Bound, MOST_BOUNDS, Picking};
use crate::types::Cpu;
use crate::types::exact::Scope;
use arrayvec::ArrayVec;
use core::cell::RefCell;

/// Some positions of a loop, and how far apart a buffer has them.
#[derive(Clone, Copy)]
pub(crate) struct LoopRange {
    pub(crate) id: LoopId,
    pub(crate) start: usize,
    pub(crate) len: usize,
    /// `start` and `len` count this many positions. Above 1, it must divide the array's blocks.
    pub(crate) unit: usize,
    pub(crate) pitch: usize,
}

impl LoopRange {
    #[inline]
    pub(crate) fn new(id: LoopId, start: usize, len: usize) -> Self {
        Self { id, start, len, unit: 1, pitch: 1 }
    }

    /// `len` copies of each element.
    pub(crate) fn repeat(len: usize) -> Self {
        Self::new(LoopId::UNIT, 0, len)
    }

    #[inline]
    pub(crate) fn pitch(self, pitch: usize) -> Self {
        Self { pitch, ..self }
    }

    /// One position for each `unit` that the range touches.
    #[inline]
    pub(crate) fn in_units(self, unit: usize) -> Self {
        let start = self.start / unit;
        Self { start, len: (self.start + self.len).div_ceil(unit) - start, unit, ..self }
    }
}

/// A key for the contents of a tile. If two tiles of the same ranges have equal keys, a staged copy
/// of one serves the other.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Identity {
    offset: isize,
    /// A bit for each bound that the tile crosses.
    crossed: u8,
    /// The position along the dims of those bounds and of any lookups.
    position: u64,
}

impl Identity {
    /// How many elements further on this tile is than another, if they differ in nothing else.
    #[inline]
    pub(crate) fn shift_from(self, other: Self) -> Option<usize> {
        let shift = usize::try_from(self.offset.wrapping_sub(other.offset)).ok();
        shift.filter(|_| Self { offset: other.offset, ..self } == other)
    }
}

/// An array, and a position in its nest. Where a method is given a range of a loop, that range
/// replaces the position along the loop.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    pub(crate) cpu: Cpu,
    pub(crate) strides: &'a Strides,
    pub(super) nest: &'a Nest<'a>,
    /// The present position along each dim.
    pub(super) indices: &'a [usize],
    /// Whether the elements at one offset may change during a call.
    pub(crate) is_intermediate: bool,
    /// The address that the strides count from. If it is null, each element is its own offset, as
    /// `i32`.
    pub(super) origin: *mut u8,
    pub(crate) picking: Option<(&'a Picking, &'a Scope<'a>)>,
    /// What the lookups cache from tile to tile, if the plan has room for that.
    pub(crate) lookup_cache: Option<&'a RefCell<LookupCache>>,
}

impl<'a> Reader<'a> {
    /// # Safety
    /// For `'a`, each element that the strides reach in the ranges that it is given must be
    /// readable from `origin` if it is filled from, and writable by this thread if it is written
    /// to.
    #[inline]
    pub(crate) unsafe fn new(
        cpu: Cpu,
        nest: &'a Nest<'a>,
        indices: &'a [usize],
        strides: &'a Strides,
        origin: *mut u8,
    ) -> Self {
        Self {
            cpu,
            strides,
            nest,
            indices,
            is_intermediate: false,
            origin,
            picking: None,
            lookup_cache: None,
        }
    }

    /// The offset at the present position, with what any lookups add there.
    #[inline]
    pub(crate) fn present_offset(&self) -> Option<isize> {
        let looked_up = self.looked_up([LoopRange::repeat(1); 2])?;
        Some(self.strides.offset_at(self.indices) + looked_up)
    }

    /// The offset where the loops of the ranges are at 0.
    #[inline(never)]
    pub(crate) fn offset_outside(&self, ranges: &[LoopRange]) -> isize {
        let within = ranges
            .iter()
            .fold(DimSet::default(), |dims, range| dims.with(self.nest.loops[range.id].set));
        let outside = DimSet::first(self.indices.len()).without(within).members();
        let reaches = outside.map(|dim| self.strides.reach(dim, self.indices[dim.index()]));
        reaches.fold(self.strides.offset, isize::wrapping_add)
    }

    /// The present indices, with those of some loops at other positions.
    #[inline]
    pub(crate) fn indices_at<const N: usize>(
        &self,
        positions: [(LoopId, usize); N],
    ) -> ArrayVec<usize, MAX_DIMS> {
        let mut indices = ArrayVec::from_iter(self.indices.iter().copied());
        for (id, position) in positions {
            self.nest.indices(id, position).for_each(|(dim, index)| indices[dim.index()] = index);
        }
        indices
    }

    /// What a position of a loop adds to an offset.
    pub(crate) fn reach(&self, id: LoopId, position: usize) -> isize {
        self.nest.indices(id, position).map(|(dim, index)| self.strides.reach(dim, index)).sum()
    }

    /// The start of a range. It panics unless the range lies in its loop.
    #[inline]
    pub(super) fn start_of(&self, range: &LoopRange) -> usize {
        let end = (range.start + range.len - 1) * range.unit;
        assert!(range.id == LoopId::UNIT || end < self.nest.loops[range.id].len);
        range.start
    }

    /// The offset that lookups add to all of some ranges, if that is one offset and all is inside.
    #[inline]
    fn looked_up(&self, ranges: [LoopRange; 2]) -> Option<isize> {
        let Some((picking, scope)) = self.picking else { return Some(0) };
        let varies =
            ranges.iter().any(|range| picking.looked_up_dims().meets(&self.nest.loops[range.id]));
        let offsets = picking
            .lookups
            .iter()
            .map(|lookup| picking.look_up(lookup, scope, *self.nest, self.indices));
        (picking.bounds.is_empty() && !varies).then(|| offsets.sum())?
    }

    /// Where two ranges lie, if the array steps through both evenly.
    #[inline]
    pub(crate) fn in_place(&self, rows: LoopRange, cols: LoopRange) -> Option<Grid> {
        let row = self.strides.step(*self.nest, rows.id)?;
        let col = self.strides.step(*self.nest, cols.id)?;
        let offset = self.offset_outside(&[rows, cols]) + self.looked_up([rows, cols])?;
        let whole_loops = Grid { base: self.origin, offset, row, col };
        Some(whole_loops.from(self.start_of(&rows), self.start_of(&cols)))
    }

    /// The key that tells this tile from those with the same ranges at other positions of the outer
    /// loops.
    #[inline]
    pub(crate) fn identity(&self, ranges: &[LoopRange]) -> Identity {
        let picked = self.picking.map_or(DimSet::default(), |(picking, _)| picking.dims());
        let position = self.nest.number(picked, self.indices);
        Identity { offset: self.offset_outside(ranges), crossed: 0, position }
    }

    /// The least and the greatest position of a bound within some ranges.
    fn span_of(&self, bound: &Bound, ranges: &[LoopRange]) -> (isize, isize) {
        bound.span(|dim: DimId| {
            let Some(range) = ranges.iter().find(|range| self.nest.loops[range.id].set.has(dim))
            else {
                return (self.indices[dim.index()], self.indices[dim.index()]);
            };
            let positions = (range.start * range.unit, (range.len - 1) * range.unit + 1);
            self.nest.range_along(dim, range.id, positions)
        })
    }

    /// For each bound, the least and the greatest position at which a tile of the present ranges can start and
    /// still have the same elements inside. A tile that crosses the bound cannot move along it.
    pub(crate) fn starts_with_same_masks(
        &self,
        ranges: &[LoopRange],
    ) -> [(isize, isize); MOST_BOUNDS] {
        let mut starts = [(0, 0); MOST_BOUNDS];
        let bounds = self.picking.iter().flat_map(|(picking, _)| picking.bounds.iter());
        for (starts, bound) in starts.iter_mut().zip(bounds) {
            let (first, (least, most)) =
                (bound.position.at(self.indices), self.span_of(bound, ranges));
            let is_inside = least >= 0 && most < bound.len;
            *starts = if is_inside {
                (first - least, first + (bound.len - 1 - most))
            } else {
                (first, first)
            };
        }
        starts
    }

    /// A key for what is inside, and what is looked up. All tiles that cross no bound have the same one.
    #[inline]
    pub(crate) fn identity_of_picks(&self, ranges: &[LoopRange]) -> Identity {
        let mut identity = Identity::default();
        let Some((picking, _)) = self.picking else { return identity };
        let mut dims = picking.looked_up_dims();
        for (i, bound) in picking.bounds.iter().enumerate() {
            let (least, most) = self.span_of(bound, ranges);
            if least < 0 || most >= bound.len {
                identity.crossed |= 1 << i;
                dims = dims.with(bound.position.dims());
            }
        }
        // Where a range goes next depends on all the dims of its loop.
        for along in ranges.iter().map(|range| &self.nest.loops[range.id]) {
            if dims.meets(along) {
                dims = dims.with(along.set);
            }
        }
        Identity { position: self.nest.number(dims, self.indices), ..identity }
    }
}
