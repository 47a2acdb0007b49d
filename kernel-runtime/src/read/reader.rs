//! Moves a piece of a walk to or from a buffer, a box with even strides at a time.

use super::area::{Area, Edge};
use super::blocks::{self, Lines};
use super::convert;
use super::copy::{Grid, Move};
use super::gather::OffsetList;
use super::nest::{Block, DimId, DimSet, LoopId, Nest, Walk};
use super::picking::{Bound, Picking, Visit};
use crate::words::exact::Scope;
use crate::words::format::LANES;
use crate::words::scratch::Buffer;
use crate::words::{Cpu, Dtype};
use arrayvec::ArrayVec;

/// Some positions of a loop, and how far apart a buffer has them.
#[derive(Clone, Copy)]
pub(crate) struct Stretch {
    pub(crate) id: LoopId,
    pub(crate) start: usize,
    pub(crate) len: usize,
    /// `start` and `len` count this many positions. Above 1, it must divide the walk's blocks.
    pub(crate) unit: usize,
    pub(crate) pitch: usize,
}

impl Stretch {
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

    /// One position for each `unit` that the stretch touches.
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

impl Identity {
    /// A place in a temp that has been filled so many times.
    pub(crate) fn of_temp(offset: usize, fills: usize) -> Self {
        Self { offset: offset as isize, crossed: 0, position: fills as u64 }
    }

    /// All that decides which positions are inside.
    pub(crate) fn of_picks(self) -> Self {
        Self { offset: 0, ..self }
    }
}

/// An array, and a position in its nest. Stretches take the place of that along their loops.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    pub(crate) cpu: Cpu,
    pub(crate) walk: &'a Walk,
    pub(super) nest: &'a Nest<'a>,
    /// Empty for a temp, whose origin is at the present piece.
    pub(super) digits: &'a [usize],
    pub(super) is_temp: bool,
    /// Null for offsets that stand for themselves.
    pub(super) origin: *mut u8,
    pub(crate) picking: Option<(&'a Picking, &'a Scope<'a>)>,
    /// Null, unless the walk has a list of its own that lasts for `'a`.
    pub(crate) listed: *mut OffsetList,
}

impl<'a> Reader<'a> {
    /// # Safety
    /// For `'a`, each element that the walk reaches in the nest, or for a temp in the piece, must be
    /// readable from `origin` if it is filled from, and writable by this thread if it is written to.
    #[inline]
    pub(crate) unsafe fn new(
        cpu: Cpu,
        nest: &'a Nest<'a>,
        digits: Option<&'a [usize]>,
        walk: &'a Walk,
        origin: *mut u8,
    ) -> Self {
        Self {
            cpu,
            walk,
            nest,
            digits: digits.unwrap_or_default(),
            is_temp: digits.is_none(),
            origin,
            picking: None,
            listed: core::ptr::null_mut(),
        }
    }

    /// The offset where the loops of the stretches are at 0.
    #[inline]
    pub(crate) fn offset_outside(&self, stretches: &[Stretch]) -> isize {
        let mut offset = self.walk.offset_at(self.digits);
        for stretch in if self.is_temp { &[] } else { stretches } {
            for &dim in self.nest.loops[stretch.id].dims.iter() {
                offset -= self.walk.reach(dim, self.digits[dim.index()]);
            }
        }
        offset
    }

    #[inline]
    fn start_of(&self, stretch: &Stretch) -> usize {
        let end = (stretch.start + stretch.len - 1) * stretch.unit;
        assert!(stretch.id == LoopId::UNIT || end < self.nest.loops[stretch.id].len);
        if self.is_temp { 0 } else { stretch.start }
    }

    /// The offset that lookups add to all of some stretches, if that is one offset and all is inside.
    #[inline]
    fn looked_up(&self, stretches: [Stretch; 2]) -> Option<isize> {
        let Some((picking, scope)) = self.picking else { return Some(0) };
        let varies = stretches
            .iter()
            .any(|stretch| picking.looked_up_dims().meets(&self.nest.loops[stretch.id]));
        let offsets = picking
            .lookups
            .iter()
            .map(|lookup| picking.look_up(lookup, scope, *self.nest, self.digits));
        (picking.bounds.is_empty() && !varies).then(|| offsets.sum())?
    }

    /// Where two stretches lie, if the walk steps through both evenly.
    #[inline]
    pub(crate) fn in_place(&self, rows: Stretch, cols: Stretch) -> Option<Grid> {
        let (row, col) =
            (self.walk.step(*self.nest, rows.id)?, self.walk.step(*self.nest, cols.id)?);
        let offset = self.offset_outside(&[rows, cols]) + self.looked_up([rows, cols])?;
        Some(
            Grid { base: self.origin, offset, row, col }
                .from(self.start_of(&rows), self.start_of(&cols)),
        )
    }

    /// What tells some stretches here from the same ones at other positions of the outer loops.
    #[inline]
    pub(crate) fn identity(&self, stretches: &[Stretch]) -> Identity {
        let mut identity =
            Identity { offset: self.offset_outside(stretches), ..Identity::default() };
        let Some((picking, _)) = self.picking else { return identity };
        let range = |dim: DimId| match stretches
            .iter()
            .find(|stretch| self.nest.loops[stretch.id].dims.contains(&dim))
        {
            Some(own) => self.nest.range_along(
                dim,
                own.id,
                (own.start * own.unit, (own.len - 1) * own.unit + 1),
            ),
            None => (self.digits[dim.index()], self.digits[dim.index()]),
        };
        let is_crossed = |bound: &&Bound| matches!(bound.span(range), (least, most) if least < 0 || most >= bound.len);
        let mut dims = picking.looked_up_dims();
        for (i, bound) in picking.bounds.iter().enumerate().filter(|(_, bound)| is_crossed(bound)) {
            (identity.crossed, dims) =
                (identity.crossed | 1 << i, dims.with(bound.position.dims()));
        }
        // Where a stretch goes next depends on all the dims of its loop.
        for own in stretches.iter().map(|stretch| &self.nest.loops[stretch.id]) {
            dims = if dims.meets(own) {
                dims.with(DimSet::of(own.dims.iter().copied()))
            } else {
                dims
            };
        }
        Identity { position: self.nest.number(dims, self.digits), ..identity }
    }

    /// Whether it holds only the present piece, which may change while its place stays the same.
    #[inline]
    pub(crate) fn is_temp(&self) -> bool {
        self.is_temp
    }

    /// Copies a piece to a buffer, as its own dtype or as one that [`convert`] gives. What is outside
    /// gets the low bits of `outside`, or is left as it is.
    pub(crate) fn fill(
        &self,
        stretches: &[Stretch],
        to: Buffer<'_>,
        dtype: Dtype,
        outside: Option<u32>,
    ) {
        let buffer = covering(to, stretches, dtype);
        let copy = |own: Grid, other: Grid, rows, cols| {
            let (own, to) = (Grid { base: self.origin, ..own }, Grid { base: buffer, ..other });
            if self.origin.is_null() {
                return write_offsets(own, to, rows, cols);
            }
            // SAFETY: the rectangle lies in the buffer, and in the nest.
            let elements = unsafe { Move::new(own, to, rows, cols) };
            match self.walk.format.inspect(|_| assert!(dtype == Dtype::F32)) {
                Some(format) => blocks::decode(self.cpu, format, elements),
                None => convert(self.cpu, [self.walk.dtype, dtype], elements),
            }
        };
        if let &[rows, cols] | &[rows, Stretch { id: LoopId::UNIT, len: 1, .. }, cols] = stretches
            && (rows.unit, cols.unit) == (1, 1)
            && let Some(own) = self.in_place(rows, cols)
        {
            let other = Grid { col: cols.pitch as isize, ..Grid::rows(buffer, rows.pitch) };
            return copy(own, other, rows.len, cols.len);
        }
        // SAFETY: the buffer covers the piece.
        if dtype == self.walk.dtype && unsafe { self.gather(stretches, None, buffer) }.is_some() {
            return;
        }
        self.each_area(stretches, None, &mut |area, is_inside| {
            if !is_inside {
                return outside.into_iter().for_each(|bits| self.splat(area, buffer, dtype, bits));
            }
            area.each_rectangle(&mut |[own, other], rows, cols| copy(own, other, rows, cols));
        });
    }

    /// Sets what is outside of a piece, in a buffer of `f32`.
    pub(crate) fn fill_outside(&self, stretches: &[Stretch], to: Buffer<'_>, number: f32) {
        let buffer = covering(to, stretches, Dtype::F32);
        self.each_area(stretches, None, &mut |area, is_inside| {
            if !is_inside {
                self.splat(area, buffer, Dtype::F32, number.to_bits());
            }
        });
    }

    /// `buffer` must cover the area.
    fn splat(&self, area: &Area, buffer: *mut u8, dtype: Dtype, bits: u32) {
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

    /// Clears the bit of each position of a piece that is outside. The pitches count bits.
    pub(crate) fn clear_outside(&self, stretches: &[Stretch], words: &mut [u32]) {
        let mut clear = |first: usize, end: usize| {
            for (word, bits) in
                (first / 32..end.div_ceil(32)).zip(words.iter_mut().skip(first / 32))
            {
                let below =
                    |bit: usize| (1_u64 << (bit.clamp(32 * word, 32 * word + 32) - 32 * word)) - 1;
                *bits &= !((below(end) ^ below(first)) as u32);
            }
        };
        self.each_area(stretches, None, &mut |area, is_inside| {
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

    /// The blocks of a format that some lines have along a stretch, which must be whole ones.
    pub(crate) fn lines(&self, lines: Stretch, blocks: Stretch) -> Lines {
        let (format, mut starts) =
            (self.walk.format.expect("only a format has blocks"), [core::ptr::null(); LANES]);
        assert!(self.walk.step(*self.nest, blocks.id) == Some(1) || blocks.len == 1);
        self.start_of(&blocks);
        let mut note = |own: Grid, lanes: Grid, rows, cols| {
            for (row, col) in (0..rows).flat_map(|row| (0..cols).map(move |col| (row, col))) {
                starts[lanes.from(row, col).offset as usize] =
                    format.block_at(self.origin, own.from(row, col).offset).cast_const();
            }
        };
        let first = Stretch { len: 1, ..blocks };
        match self.in_place(first, lines) {
            Some(own) => note(own, Grid::rows(self.origin, 0), 1, lines.len),
            None => self.each_area(&[first, lines], None, &mut |area, is_inside| {
                assert!(is_inside);
                area.each_rectangle(&mut |[own, lanes], rows, cols| note(own, lanes, rows, cols));
            }),
        }
        // SAFETY: each line has these blocks in the nest.
        unsafe {
            Lines::new(format, starts[..lines.len].iter().copied(), blocks.len / format.block_len())
        }
    }

    /// Copies a piece from a buffer that holds all of it: for a format, to one field.
    pub(crate) fn write_back(&self, stretches: &[Stretch], from: Buffer<'_>, field: usize) {
        let base = covering(from, stretches, self.walk.dtype);
        self.each_area(stretches, None, &mut |area, _| {
            area.each_rectangle(&mut |[own, other], rows, cols| {
                let (from, to) = (Grid { base, ..other }, Grid { base: self.origin, ..own });
                // SAFETY: the rectangle lies in the nest, and in the buffer. An output has no picks.
                let elements = unsafe { Move::new(from, to, rows, cols) };
                match self.walk.format {
                    Some(format) => blocks::encode(format, &format.0.fields[field], elements),
                    None => elements.copy(self.cpu, self.walk.dtype),
                }
            });
        });
    }

    /// Copies what is inside of a piece to an array of the same dtype and nest, apart from this one.
    /// Neither has blocks.
    pub(crate) fn copy_to(&self, stretches: &[Stretch], to: &Self) {
        assert!(
            self.walk.dtype == to.walk.dtype && to.walk.block.is_none() && to.picking.is_none()
        );
        // SAFETY: that is its origin.
        if unsafe { self.gather(stretches, Some(to), to.origin) }.is_some() {
            return;
        }
        self.each_area(stretches, Some(to), &mut |area, is_inside| {
            if is_inside {
                area.each_rectangle(&mut |[own, other], rows, cols| {
                    let (from, to) =
                        (Grid { base: self.origin, ..own }, Grid { base: to.origin, ..other });
                    // SAFETY: the rectangle lies in the nest on both sides.
                    unsafe { Move::new(from, to, rows, cols) }.copy(self.cpu, self.walk.dtype);
                });
            }
        });
    }

    /// Visits boxes that cover the piece, here and in `other` or else in a buffer.
    pub(super) fn each_area(&self, stretches: &[Stretch], other: Option<&Self>, visit: Visit<'_>) {
        let offsets =
            [self.offset_outside(stretches), other.map_or(0, |to| to.offset_outside(stretches))];
        let mut area = Area { edges: ArrayVec::new(), offsets, digits: ArrayVec::new() };
        if self.picking.is_some() {
            area.digits.extend(self.digits.iter().copied());
        }
        self.extend(&mut area, stretches, other.map(|to| to.walk), visit);
    }

    fn extend(
        &self,
        area: &mut Area,
        stretches: &[Stretch],
        other: Option<&Walk>,
        visit: Visit<'_>,
    ) {
        let Some((stretch, rest)) = stretches.split_first() else {
            return match self.picking {
                Some((picking, scope)) => picking.cut(area, scope, *self.nest, visit),
                None => visit(area, true),
            };
        };
        let (start, before, offsets, mut done) =
            (self.start_of(stretch), area.edges.len(), area.offsets, 0);
        while done < stretch.len {
            let left = Stretch { start: start + done, len: stretch.len - done, ..*stretch };
            area.offsets = [
                offsets[0],
                offsets[1] + if other.is_none() { (done * stretch.pitch) as isize } else { 0 },
            ];
            for (dim, digit) in self.nest.digits(left.id, left.start * left.unit) {
                area.offsets[0] += self.walk.reach(dim, digit);
                area.offsets[1] += other.map_or(0, |walk| walk.reach(dim, digit));
                if let Some(own) = area.digits.get_mut(dim.index()) {
                    *own = digit;
                }
            }
            done += self.first_box(left, other, area);
            self.extend(area, rest, other, visit);
            area.edges.truncate(before);
        }
    }

    /// Adds the edges of the largest box at the start of a stretch, and gives its positions.
    #[inline]
    fn first_box(&self, stretch: Stretch, other: Option<&Walk>, area: &mut Area) -> usize {
        let mut add = |len: usize, own: isize, there: isize, dim: Option<DimId>| {
            if len > 1 {
                area.edges.push(Edge { len, strides: [own, there], dim });
            }
        };
        let (own, mut taken) = (&self.nest.loops[stretch.id], 1);
        if other.is_none()
            && self.picking.is_none_or(|(picking, _)| !picking.dims().meets(own))
            && let Some(step) = self.walk.step(*self.nest, stretch.id)
        {
            add(stretch.len, step * stretch.unit as isize, stretch.pitch as isize, None);
            return stretch.len;
        }
        for (dim, digit) in self.nest.digits(stretch.id, stretch.start) {
            let len = if dim == own.dims[0] { usize::MAX } else { self.nest.lens[dim.index()] };
            let mut count = (len - digit).min(stretch.len / taken);
            let there = other.map_or((taken * stretch.pitch) as isize, |walk| walk.stride(dim));
            let block = self.block_in_units(dim, stretch.unit);
            let within = if block.len == 1 { 0 } else { (digit + block.phase) % block.len };
            if block.len == 1 {
                add(count, self.walk.stride(dim), there, Some(dim));
            } else if within != 0 || count < block.len {
                count = count.min(block.len - within);
                add(count, 0, there, None);
            } else {
                count -= count % block.len;
                add(block.len, 0, there, None);
                add(count / block.len, self.walk.stride(dim), there * block.len as isize, None);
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
            self.walk.block_on(dim).unwrap_or(Block { dim, len: 1, phase: 0 });
        assert!(unit == 1 || len.is_multiple_of(unit) && phase.is_multiple_of(unit));
        Block { dim, len: len / unit, phase: phase / unit }
    }
}

/// The address of a buffer that must have room for the stretches.
#[inline]
fn covering(buffer: Buffer<'_>, stretches: &[Stretch], dtype: Dtype) -> *mut u8 {
    let last: usize = stretches.iter().map(|stretch| (stretch.len - 1) * stretch.pitch).sum();
    buffer.at(0, dtype.bytes_for(last + 1))
}

/// Writes the offset of each element of `from`, as `i32`.
fn write_offsets(from: Grid, to: Grid, rows: usize, cols: usize) {
    for row in 0..rows {
        for col in 0..cols {
            // SAFETY: the one caller has checked that the buffer has the rectangle.
            unsafe { to.at::<i32>(row, col).write_unaligned(from.from(row, col).offset as i32) }
        }
    }
}
