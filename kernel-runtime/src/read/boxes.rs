//! Cuts the ranges of a tile into boxes with even strides.
//!
//! A range of a loop over several dims is not one box. Positions 5 to 29 of a loop over `[4, 8]`
//! are the end of the first row, two whole rows, and the start of the last: three boxes.

use super::area::{Area, Edge, Found, Visit};
use super::lookups::Resolver;
use super::nest::{Block, DimId, Strides};
use super::{LoopRange, Reader};
use arrayvec::ArrayVec;

impl Reader<'_> {
    /// Visits boxes that cover some ranges, here and in a buffer, and says whether each is inside.
    pub(super) fn each_area(&self, ranges: &[LoopRange], visit: &mut dyn FnMut(&Area, bool)) {
        self.each_found(ranges, None, &mut |area, found| area.each_box(found, visit));
    }

    /// Visits only those that are outside.
    pub(super) fn each_area_outside(&self, ranges: &[LoopRange], visit: &mut dyn FnMut(&Area)) {
        self.each_found(ranges, None, &mut |area, found| {
            if matches!(found, Found::Outside) {
                visit(area);
            }
        });
    }

    /// Visits boxes that cover some ranges, here and in `other` or else in a buffer.
    pub(super) fn each_found(&self, ranges: &[LoopRange], other: Option<&Self>, visit: Visit<'_>) {
        let offsets =
            [self.offset_outside(ranges), other.map_or(0, |to| to.offset_outside(ranges))];
        let mut area = Area { edges: ArrayVec::new(), offsets, indices: ArrayVec::new() };
        if self.picking.is_some() {
            area.indices.extend(self.indices.iter().copied());
        }
        self.extend(&mut area, ranges, other.map(|to| to.strides), visit);
    }

    /// Adds the edges of some ranges to a box, or to several where a range is not one box.
    fn extend(
        &self,
        area: &mut Area,
        ranges: &[LoopRange],
        other: Option<&Strides>,
        visit: Visit<'_>,
    ) {
        let Some((range, rest)) = ranges.split_first() else {
            return match self.picking {
                Some((picking, scope)) => {
                    let &Self { cpu, nest: &nest, lookup_cache, .. } = self;
                    let resolver = Resolver { cpu, picking, scope, nest, lookup_cache };
                    resolver.cut(area, &picking.bounds, &picking.lookups, visit);
                }
                None => visit(area, Found::Inside),
            };
        };
        let start = self.start_of(range);
        let outer_edges = area.edges.len();
        let offsets = area.offsets;
        let mut done = 0;
        while done < range.len {
            let left = LoopRange { start: start + done, len: range.len - done, ..*range };
            let in_buffer = if other.is_none() { (done * range.pitch) as isize } else { 0 };
            area.offsets = [offsets[0], offsets[1] + in_buffer];
            for (dim, index) in self.nest.indices(left.id, left.start * left.unit) {
                area.offsets[0] += self.strides.reach(dim, index);
                area.offsets[1] += other.map_or(0, |strides| strides.reach(dim, index));
                if let Some(corner) = area.indices.get_mut(dim.index()) {
                    *corner = index;
                }
            }
            done += self.first_box(left, other, area);
            self.extend(area, rest, other, visit);
            area.edges.truncate(outer_edges);
        }
    }

    /// Adds the edges of the largest box at the start of a range, and gives its positions.
    #[inline]
    fn first_box(&self, range: LoopRange, other: Option<&Strides>, area: &mut Area) -> usize {
        let mut add = |len: usize, here: isize, there: isize, dim: Option<DimId>| {
            if len > 1 {
                area.edges.push(Edge { len, strides: [here, there], dim });
            }
        };
        let along = &self.nest.loops[range.id];
        if other.is_none()
            && self.picking.is_none_or(|(picking, _)| !picking.dims().meets(along))
            && let Some(step) = self.strides.step(*self.nest, range.id)
        {
            add(range.len, step * range.unit as isize, range.pitch as isize, None);
            return range.len;
        }
        // The box grows from the innermost dim outwards, for as long as it has all of each dim.
        let mut taken = 1;
        for (dim, index) in self.nest.indices(range.id, range.start) {
            let len = if dim == along.dims[0] { usize::MAX } else { self.nest.lens[dim.index()] };
            let mut count = (len - index).min(range.len / taken);
            let there = other.map_or((taken * range.pitch) as isize, |strides| strides.stride(dim));
            let block = self.block_in_units(dim, range.unit);
            let within = if block.len == 1 { 0 } else { (index + block.phase) % block.len };
            if block.len == 1 {
                add(count, self.strides.stride(dim), there, Some(dim));
            } else if within != 0 || count < block.len {
                count = count.min(block.len - within);
                add(count, 0, there, None);
            } else {
                count -= count % block.len;
                add(block.len, 0, there, None);
                add(count / block.len, self.strides.stride(dim), there * block.len as isize, None);
            }
            taken *= count;
            if count != len {
                break;
            }
        }
        taken
    }

    /// The array's block along a dim, counted in `unit`s. Without one, it has length 1.
    fn block_in_units(&self, dim: DimId, unit: usize) -> Block {
        let Block { len, phase, .. } =
            self.strides.block_on(dim).unwrap_or(Block { dim, len: 1, phase: 0 });
        assert!(unit == 1 || len.is_multiple_of(unit) && phase.is_multiple_of(unit));
        Block { dim, len: len / unit, phase: phase / unit }
    }
}
