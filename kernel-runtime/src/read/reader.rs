//! Moves a tile of an array to or from a buffer, a box with even strides at a time.

use super::area::{Area, Edge, Found, Visit};
use super::blocks::{self, Lines};
use super::convert;
use super::copy::{Grid, Move};
use super::gather::Gather;
use super::lookups::{LookupCache, Resolver};
use super::nest::{Block, DimId, DimSet, LoopId, Nest, Strides};
use super::picking::Picking;
use crate::types::exact::Scope;
use crate::types::format::LANES;
use crate::types::scratch::{Buffer, IS_SMALL};
use crate::types::{Cpu, Dtype};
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

/// An offset, a bit for each bound that is crossed, and the position along the dims of those and of lookups.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Identity {
    offset: isize,
    crossed: u8,
    position: u64,
}

/// An array, and a position in its nest. The ranges that a method is given take the place of that along their loops.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    pub(crate) cpu: Cpu,
    pub(crate) strides: &'a Strides,
    pub(super) nest: &'a Nest<'a>,
    /// The present position along each dim.
    pub(super) indices: &'a [usize],
    /// Whether the elements at one offset may change during a call.
    pub(crate) is_intermediate: bool,
    /// Null for offsets that stand for themselves.
    pub(super) origin: *mut u8,
    pub(crate) picking: Option<(&'a Picking, &'a Scope<'a>)>,
    /// What its lookups keep from tile to tile, if it has room for that.
    pub(crate) lookup_cache: Option<&'a RefCell<LookupCache>>,
}

impl<'a> Reader<'a> {
    /// # Safety
    /// For `'a`, each element that the strides reach in the ranges that it is given must be readable
    /// from `origin` if it is filled from, and writable by this thread if it is written to.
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
    #[inline]
    pub(crate) fn offset_outside(&self, ranges: &[LoopRange]) -> isize {
        let within = ranges
            .iter()
            .fold(DimSet::default(), |dims, range| dims.with(self.nest.loops[range.id].set));
        let outside = DimSet::first(self.indices.len()).without(within).members();
        let reaches = outside.map(|dim| self.strides.reach(dim, self.indices[dim.index()]));
        reaches.fold(self.strides.offset, isize::wrapping_add)
    }

    /// What a position of a loop adds to an offset.
    pub(crate) fn reach(&self, id: LoopId, position: usize) -> isize {
        self.nest.indices(id, position).map(|(dim, index)| self.strides.reach(dim, index)).sum()
    }

    #[inline]
    fn start_of(&self, range: &LoopRange) -> usize {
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
        let (row, col) =
            (self.strides.step(*self.nest, rows.id)?, self.strides.step(*self.nest, cols.id)?);
        let offset = self.offset_outside(&[rows, cols]) + self.looked_up([rows, cols])?;
        Some(
            Grid { base: self.origin, offset, row, col }
                .from(self.start_of(&rows), self.start_of(&cols)),
        )
    }

    /// What tells some ranges here from the same ones at other positions of the outer loops.
    #[inline]
    pub(crate) fn identity(&self, ranges: &[LoopRange]) -> Identity {
        Identity { offset: self.offset_outside(ranges), ..self.identity_of_picks(ranges) }
    }

    /// The part of that which decides what is inside, and what is looked up.
    #[inline]
    pub(crate) fn identity_of_picks(&self, ranges: &[LoopRange]) -> Identity {
        let mut identity = Identity::default();
        let Some((picking, _)) = self.picking else { return identity };
        let indices_along = |dim: DimId| {
            let Some(range) = ranges.iter().find(|range| self.nest.loops[range.id].set.has(dim))
            else {
                return (self.indices[dim.index()], self.indices[dim.index()]);
            };
            let positions = (range.start * range.unit, (range.len - 1) * range.unit + 1);
            self.nest.range_along(dim, range.id, positions)
        };
        let mut dims = picking.looked_up_dims();
        for (i, bound) in picking.bounds.iter().enumerate() {
            let (least, most) = bound.span(indices_along);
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

    /// Copies a tile to a buffer, as its own dtype or as one that [`convert`] gives. What is outside
    /// gets the low bits of `outside`, or is left as it is.
    pub(crate) fn fill(
        &self,
        ranges: &[LoopRange],
        to: Buffer<'_>,
        dtype: Dtype,
        outside: Option<u32>,
    ) {
        let buffer = covering(to, ranges, dtype);
        let copy = |own: Grid, other: Grid, rows, cols| {
            let (own, to) = (Grid { base: self.origin, ..own }, Grid { base: buffer, ..other });
            if self.origin.is_null() {
                // SAFETY: the rectangle lies in the buffer.
                return unsafe { write_offsets(own, to, rows, cols) };
            }
            // SAFETY: the rectangle lies in the buffer, and in the nest.
            let elements = unsafe { Move::new(own, to, rows, cols) };
            match self.strides.format.inspect(|_| assert!(dtype == Dtype::F32)) {
                Some(format) => blocks::decode(self.cpu, format, elements),
                None => convert(self.cpu, [self.strides.dtype, dtype], elements),
            }
        };
        if let &[rows, cols] | &[rows, LoopRange { id: LoopId::UNIT, len: 1, .. }, cols] = ranges
            && (rows.unit, cols.unit) == (1, 1)
            && let Some(own) = self.in_place(rows, cols)
        {
            let other = Grid { col: cols.pitch as isize, ..Grid::rows(buffer, rows.pitch) };
            return copy(own, other, rows.len, cols.len);
        }
        let is_plain_copy = dtype == self.strides.dtype && self.strides.format.is_none();
        self.each_found(ranges, None, &mut |area, found| {
            // SAFETY: the buffer covers the ranges.
            if is_plain_copy && unsafe { self.gather(area, found, buffer) } {
                return;
            }
            area.each_box(found, &mut |area, is_inside| match outside {
                _ if is_inside => {
                    area.each_rectangle(&mut |[from, to], rows, cols| copy(from, to, rows, cols));
                }
                // SAFETY: as above.
                Some(bits) => unsafe { self.splat(area, buffer, dtype, bits) },
                None => {}
            });
        });
    }

    /// Copies the boxes of a list, and says whether it has. Any other box is left to the caller.
    ///
    /// # Safety
    /// For the array's dtype, `to` must be writable wherever the other side of the boxes leads.
    unsafe fn gather(&self, area: &Area, found: Found<'_>, to: *mut u8) -> bool {
        let can_gather = !IS_SMALL && Gather::takes(self.strides.dtype) && !self.origin.is_null();
        let (Found::Listed(listed), true) = (found, can_gather) else { return false };
        area.each_rectangle(&mut |[from, there], rows, cols| {
            let (from, to) = (Grid { base: self.origin, ..from }, Grid { base: to, ..there });
            // SAFETY: the rectangles lie in the nest, and the caller vouches for the other side.
            unsafe { Gather { from, to, rows, cols, listed }.copy(self.strides.dtype) }
        });
        true
    }

    /// Sets what is outside of a tile, in a buffer of `f32`.
    pub(crate) fn fill_outside(&self, ranges: &[LoopRange], to: Buffer<'_>, number: f32) {
        let buffer = covering(to, ranges, Dtype::F32);
        self.each_area(ranges, &mut |area, is_inside| {
            if !is_inside {
                // SAFETY: the buffer covers the ranges.
                unsafe { self.splat(area, buffer, Dtype::F32, number.to_bits()) }
            }
        });
    }

    /// Sets each element of the other side of a box to the low bits of a word.
    ///
    /// # Safety
    /// `buffer` must be writable there.
    unsafe fn splat(&self, area: &Area, buffer: *mut u8, dtype: Dtype, bits: u32) {
        assert!(dtype.bits() <= 32);
        let mut element =
            if cfg!(target_endian = "big") { bits << (32 - dtype.bits().max(8)) } else { bits };
        let from = Grid { base: (&raw mut element).cast(), offset: 0, row: 0, col: 0 };
        area.each_rectangle_there(&mut |to, rows, cols| {
            // SAFETY: the rectangle lies in the buffer, and on the one element.
            unsafe { Move::new(from, Grid { base: buffer, ..to }, rows, cols) }
                .copy(self.cpu, dtype);
        });
    }

    /// Clears the bit of each position of a tile that is outside. The pitches count bits.
    pub(crate) fn clear_outside(&self, ranges: &[LoopRange], words: &mut [u32]) {
        let mut clear = |first: usize, end: usize| {
            for (word, bits) in
                (first / 32..end.div_ceil(32)).zip(words.iter_mut().skip(first / 32))
            {
                let below =
                    |bit: usize| (1_u64 << (bit.clamp(32 * word, 32 * word + 32) - 32 * word)) - 1;
                *bits &= !((below(end) ^ below(first)) as u32);
            }
        };
        self.each_area(ranges, &mut |area, is_inside| {
            if !is_inside {
                area.each_rectangle_there(&mut |bits, rows, cols| {
                    let (count, len) = if bits.col == 1 { (1, cols) } else { (cols, 1) };
                    for (row, col) in
                        (0..rows).flat_map(|row| (0..count).map(move |col| (row, col)))
                    {
                        let first = bits.from(row, col).offset as usize;
                        clear(first, first + len);
                    }
                });
            }
        });
    }

    /// The blocks of a format that some lines have along a range, which must be whole ones.
    pub(crate) fn lines(&self, lines: LoopRange, blocks: LoopRange) -> Lines {
        let (format, mut starts) =
            (self.strides.format.expect("only a format has blocks"), [core::ptr::null(); LANES]);
        assert!(self.strides.step(*self.nest, blocks.id) == Some(1) || blocks.len == 1);
        self.start_of(&blocks);
        let mut note = |own: Grid, lanes: Grid, rows, cols| {
            for (row, col) in (0..rows).flat_map(|row| (0..cols).map(move |col| (row, col))) {
                starts[lanes.from(row, col).offset as usize] =
                    format.block_at(self.origin, own.from(row, col).offset).cast_const();
            }
        };
        let first = LoopRange { len: 1, ..blocks };
        match self.in_place(first, lines) {
            Some(own) => note(own, Grid::rows(self.origin, 0), 1, lines.len),
            None => self.each_area(&[first, lines], &mut |area, is_inside| {
                assert!(is_inside);
                area.each_rectangle(&mut |[own, lanes], rows, cols| note(own, lanes, rows, cols));
            }),
        }
        // SAFETY: each line has these blocks in the nest.
        unsafe {
            Lines::new(format, starts[..lines.len].iter().copied(), blocks.len / format.block_len())
        }
    }

    /// Copies a tile from a buffer that holds all of it: for a format, to one field.
    pub(crate) fn write_back(&self, ranges: &[LoopRange], from: Buffer<'_>, field: usize) {
        let base = covering(from, ranges, self.strides.dtype);
        self.each_area(ranges, &mut |area, _| {
            area.each_rectangle(&mut |[own, other], rows, cols| {
                let (from, to) = (Grid { base, ..other }, Grid { base: self.origin, ..own });
                // SAFETY: the rectangle lies in the nest, and in the buffer. An output has no picks.
                let elements = unsafe { Move::new(from, to, rows, cols) };
                match self.strides.format {
                    Some(format) => blocks::encode(format, &format.0.fields[field], elements),
                    None => elements.copy(self.cpu, self.strides.dtype),
                }
            });
        });
    }

    /// Copies a tile to an array of the same dtype and nest, apart from this one.
    /// Neither has blocks.
    pub(crate) fn copy_to(&self, ranges: &[LoopRange], to: &Self) {
        assert!(
            self.strides.dtype == to.strides.dtype
                && to.strides.block.is_none()
                && to.picking.is_none()
        );
        self.each_found(ranges, Some(to), &mut |area, found| {
            // SAFETY: the boxes lie in the nest on the other side too.
            if unsafe { self.gather(area, found, to.origin) } {
                return;
            }
            area.each_box(found, &mut |area, is_inside| {
                assert!(is_inside, "a copy has no `else`");
                area.each_rectangle(&mut |[from, there], rows, cols| {
                    let from = Grid { base: self.origin, ..from };
                    // SAFETY: the rectangle lies in the nest on both sides.
                    let elements =
                        unsafe { Move::new(from, Grid { base: to.origin, ..there }, rows, cols) };
                    elements.copy(self.cpu, self.strides.dtype);
                });
            });
        });
    }

    /// Visits boxes that cover some ranges, here and in a buffer, and says whether each is inside.
    fn each_area(&self, ranges: &[LoopRange], visit: &mut dyn FnMut(&Area, bool)) {
        self.each_found(ranges, None, &mut |area, found| area.each_box(found, visit));
    }

    /// Visits boxes that cover some ranges, here and in `other` or else in a buffer.
    fn each_found(&self, ranges: &[LoopRange], other: Option<&Self>, visit: Visit<'_>) {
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
                    let (cpu, nest, lookup_cache) = (self.cpu, *self.nest, self.lookup_cache);
                    let resolver = Resolver { cpu, picking, scope, nest, lookup_cache };
                    resolver.cut(area, &picking.bounds, &picking.lookups, visit);
                }
                None => visit(area, Found::Inside),
            };
        };
        let (start, before, offsets, mut done) =
            (self.start_of(range), area.edges.len(), area.offsets, 0);
        while done < range.len {
            let left = LoopRange { start: start + done, len: range.len - done, ..*range };
            area.offsets = [
                offsets[0],
                offsets[1] + if other.is_none() { (done * range.pitch) as isize } else { 0 },
            ];
            for (dim, index) in self.nest.indices(left.id, left.start * left.unit) {
                area.offsets[0] += self.strides.reach(dim, index);
                area.offsets[1] += other.map_or(0, |strides| strides.reach(dim, index));
                if let Some(own) = area.indices.get_mut(dim.index()) {
                    *own = index;
                }
            }
            done += self.first_box(left, other, area);
            self.extend(area, rest, other, visit);
            area.edges.truncate(before);
        }
    }

    /// Adds the edges of the largest box at the start of a range, and gives its positions.
    #[inline]
    fn first_box(&self, range: LoopRange, other: Option<&Strides>, area: &mut Area) -> usize {
        let mut add = |len: usize, own: isize, there: isize, dim: Option<DimId>| {
            if len > 1 {
                area.edges.push(Edge { len, strides: [own, there], dim });
            }
        };
        let (own, mut taken) = (&self.nest.loops[range.id], 1);
        if other.is_none()
            && self.picking.is_none_or(|(picking, _)| !picking.dims().meets(own))
            && let Some(step) = self.strides.step(*self.nest, range.id)
        {
            add(range.len, step * range.unit as isize, range.pitch as isize, None);
            return range.len;
        }
        for (dim, index) in self.nest.indices(range.id, range.start) {
            let len = if dim == own.dims[0] { usize::MAX } else { self.nest.lens[dim.index()] };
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

    fn block_in_units(&self, dim: DimId, unit: usize) -> Block {
        let Block { len, phase, .. } =
            self.strides.block_on(dim).unwrap_or(Block { dim, len: 1, phase: 0 });
        assert!(unit == 1 || len.is_multiple_of(unit) && phase.is_multiple_of(unit));
        Block { dim, len: len / unit, phase: phase / unit }
    }
}

/// The address of a buffer that must have room for the ranges.
#[inline]
fn covering(buffer: Buffer<'_>, ranges: &[LoopRange], dtype: Dtype) -> *mut u8 {
    let last: usize = ranges.iter().map(|range| (range.len - 1) * range.pitch).sum();
    buffer.at(0, dtype.bytes_for(last + 1))
}

/// Writes the offset of each element of `from`, as `i32`.
///
/// # Safety
/// `to` must be writable for the rectangle.
unsafe fn write_offsets(from: Grid, to: Grid, rows: usize, cols: usize) {
    for row in 0..rows {
        for col in 0..cols {
            // SAFETY: the caller vouches for the rectangle.
            unsafe { to.at::<i32>(row, col).write_unaligned(from.from(row, col).offset as i32) }
        }
    }
}
