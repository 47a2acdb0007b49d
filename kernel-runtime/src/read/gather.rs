//! Copies a piece by a list of the offsets along its innermost lookups, where boxes would be tiny.

use super::copy::Grid;
use super::nest::{DimSet, LoopId, MAX_DIMS};
use super::picking::{Lookup, Picking};
use super::{LoopRange, Reader};
use crate::types::scratch::IS_SMALL;
use arrayvec::ArrayVec;

/// The most offsets in a list.
pub(crate) const BLOCK: usize = 256;
/// Runs of this many neighbours are faster as boxes.
const LONG: usize = 16;

/// The offsets of some positions, which the next piece may use again.
#[derive(Clone, Copy)]
pub(crate) struct OffsetList {
    /// Their loop, their number, and the position of the first along all that they depend on.
    of: Option<(LoopId, usize, u64)>,
    offsets: [isize; BLOCK],
}

impl OffsetList {
    pub(crate) const NOTHING: Self = Self { of: None, offsets: [0; BLOCK] };
}

impl Reader<'_> {
    /// Copies a piece to `other`, or else to a buffer, and says whether it did all of that.
    ///
    /// # Safety
    /// `to` must be the origin of `other` or a buffer that covers the piece, for the array's dtype.
    pub(super) unsafe fn gather(
        &self,
        ranges: &[LoopRange],
        other: Option<&Self>,
        to: *mut u8,
    ) -> Option<()> {
        let (strides, nest) = (self.strides, *self.nest);
        let is_plain = !IS_SMALL
            && strides.block.is_none()
            && strides.format.is_none()
            && !self.origin.is_null();
        let (picking, scope) = self.picking.filter(|_| is_plain)?;
        let varies = |lookup: &Lookup, own: &LoopRange| {
            own.len > 1 && lookup.dims.meets(&nest.loops[own.id])
        };
        let pitch = |own: &LoopRange| {
            other.map_or(Some(own.pitch as isize), |to| to.strides.step(nest, own.id))
        };
        let looked_up = ranges
            .iter()
            .enumerate()
            .filter(|(_, own)| picking.lookups.iter().any(|lookup| varies(lookup, own)));
        let (place, &along) = looked_up.min_by_key(|(_, own)| pitch(own).map(isize::abs))?;
        let listed = picking.lookups.iter().filter(|lookup| varies(lookup, &along));
        let is_shared = listed
            .clone()
            .all(|lookup| ranges.iter().filter(|own| varies(lookup, own)).count() == 1);
        (is_shared
            && along.unit == 1
            && !picking.bounded_dims().meets(&nest.loops[along.id])
            && picking.access.otherwise.is_none())
        .then_some(())?;
        let (step, pitch) = (strides.step(nest, along.id)?, pitch(&along)?);
        let copy = match strides.dtype.bits() {
            8 => copy_listed::<u8>,
            16 => copy_listed::<u16>,
            32 => copy_listed::<u32>,
            64 => copy_listed::<u64>,
            _ => return None,
        };

        let lookups =
            picking.lookups.iter().copied().filter(|lookup| !varies(lookup, &along)).collect();
        let (rest, mut first) = (
            Picking { lookups, ..*picking },
            ArrayVec::<_, MAX_DIMS>::from_iter(ranges.iter().copied()),
        );
        first[place].len = 1;
        let mut indices = ArrayVec::<_, MAX_DIMS>::from_iter(self.indices.iter().copied());
        let move_to = |indices: &mut [usize], id: LoopId, position| {
            nest.indices(id, position).for_each(|(dim, index)| indices[dim.index()] = index)
        };
        ranges.iter().for_each(|own| move_to(&mut indices, own.id, own.start * own.unit));
        let dims = listed
            .clone()
            .fold(DimSet::of(nest.loops[along.id].dims.iter().copied()), |dims, lookup| {
                dims.with(lookup.dims)
            });
        let mut own = None;
        // SAFETY: only this function refers to a reader's list, which is of its own array.
        let list =
            unsafe { self.listed.as_mut() }.unwrap_or_else(|| own.insert(OffsetList::NOTHING));
        for start in (0..along.len).step_by(BLOCK) {
            move_to(&mut indices, along.id, along.start + start);
            let offsets = &mut list.offsets[..BLOCK.min(along.len - start)];
            let wanted = Some((along.id, offsets.len(), nest.number(dims, &indices)));
            if list.of.take() != wanted {
                for (i, offset) in offsets.iter_mut().enumerate() {
                    move_to(&mut indices, along.id, along.start + start + i);
                    let found =
                        listed.clone().map(|lookup| picking.look_up(lookup, scope, nest, &indices));
                    *offset = found.sum::<Option<isize>>()? + step * i as isize;
                }
            }
            list.of = wanted;
            let breaks = offsets.windows(2).filter(|pair| pair[1] - pair[0] != pitch);
            (start != 0 || other.is_none() || (breaks.count() + 1) * LONG > offsets.len())
                .then_some(())?;
            Reader { picking: Some((&rest, scope)), ..*self }.each_area(
                &first,
                other,
                &mut |area, is_inside| {
                    assert!(is_inside);
                    area.each_rectangle(&mut |[from, there], rows, cols| {
                        let there = Grid {
                            base: to,
                            offset: there.offset + pitch * start as isize,
                            ..there
                        };
                        let from = Grid {
                            base: self.origin,
                            offset: from.offset + step * start as isize,
                            ..from
                        };
                        // SAFETY: with each offset, the rectangle lies in the piece.
                        unsafe { copy([from, there], [rows, cols], offsets, pitch) }
                    });
                },
            );
        }
        Some(())
    }
}

/// Copies a rectangle from each offset, to places that are `pitch` apart.
unsafe fn copy_listed<T: Copy>(
    [from, to]: [Grid; 2],
    [rows, cols]: [usize; 2],
    offsets: &[isize],
    pitch: isize,
) {
    let bytes = cols * size_of::<T>();
    let is_dense = (from.col, to.col) == (1, 1) && bytes >= 16;
    for (row, col) in
        (0..rows).flat_map(|row| (0..if is_dense { 1 } else { cols }).map(move |col| (row, col)))
    {
        let (from, to) = (from.at::<T>(row, col), to.at::<T>(row, col));
        let places = (0..)
            .zip(offsets)
            .map(|(i, &offset)| (from.wrapping_offset(offset), to.wrapping_offset(i * pitch)));
        // SAFETY: the caller vouches for the elements.
        unsafe {
            match is_dense {
                true => places.for_each(|(from, to)| {
                    to.cast::<u8>().copy_from_nonoverlapping(from.cast(), bytes)
                }),
                false => places.for_each(|(from, to)| to.write_unaligned(from.read_unaligned())),
            }
        }
    }
}
