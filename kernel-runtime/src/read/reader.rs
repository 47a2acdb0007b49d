//! Moves a piece of a walk to or from a buffer, a box with even strides at a time.

use super::convert;
use super::copy::{Grid, Move};
use super::nest::{Block, DimId, LoopId, MAX_DIMS, Nest, Walk};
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

/// An array, and a position in its nest. Stretches take the place of that along their loops.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    pub(crate) cpu: Cpu,
    pub(crate) walk: &'a Walk,
    nest: Nest<'a>,
    /// Empty for a temp, which holds only the present piece.
    digits: &'a [usize],
    /// Null for offsets that stand for themselves.
    origin: *mut u8,
}

/// A side of a box: its length, and its strides in the array and on the other side.
#[derive(Clone, Copy)]
struct Edge {
    len: usize,
    strides: [isize; 2],
}

type Edges = ArrayVec<Edge, { MAX_DIMS + 4 }>;

impl<'a> Reader<'a> {
    /// # Safety
    /// For `'a`, each element that the walk reaches in the nest, or for a temp in the piece, must be
    /// readable from `origin` if it is filled from, and writable by this thread if it is written to.
    #[inline]
    pub(crate) unsafe fn new(
        cpu: Cpu,
        nest: Nest<'a>,
        digits: &'a [usize],
        walk: &'a Walk,
        origin: *mut u8,
    ) -> Self {
        Self { cpu, walk, nest, digits, origin }
    }

    /// The offset where the loops of the stretches are at 0.
    #[inline]
    pub(crate) fn offset_outside(&self, stretches: &[Stretch]) -> isize {
        let dims = stretches.iter().flat_map(|stretch| self.nest.loops[stretch.id].dims.iter());
        let inside =
            dims.filter_map(|&dim| Some(self.walk.reach(dim, *self.digits.get(dim.index())?)));
        self.walk.offset_at(self.digits) - inside.sum::<isize>()
    }

    #[inline]
    fn start_of(&self, stretch: &Stretch) -> usize {
        let end = (stretch.start + stretch.len - 1) * stretch.unit;
        assert!(stretch.id == LoopId::UNIT || end < self.nest.loops[stretch.id].len);
        if self.digits.is_empty() { 0 } else { stretch.start }
    }

    /// Where two stretches lie, if the walk steps through both evenly.
    #[inline]
    pub(crate) fn in_place(&self, rows: Stretch, cols: Stretch) -> Option<Grid> {
        let (row, col) = (self.walk.step(self.nest, rows.id)?, self.walk.step(self.nest, cols.id)?);
        let grid = Grid { base: self.origin, offset: self.offset_outside(&[rows, cols]), row, col };
        Some(grid.from(self.start_of(&rows), self.start_of(&cols)))
    }

    /// Copies a piece to a buffer, as its own dtype or as one that [`convert`] gives.
    pub(crate) fn fill(&self, stretches: &[Stretch], to: Buffer<'_>, dtype: Dtype) {
        let buffer = covering(to, stretches, dtype);
        self.each_rectangle(stretches, None, &mut |[own, other], rows, cols| {
            let to = Grid { base: buffer, ..other };
            if self.origin.is_null() {
                return write_offsets(own, to, rows, cols);
            }
            // SAFETY: the rectangle lies in the nest, and in the buffer.
            convert(self.cpu, [self.walk.dtype, dtype], unsafe { Move::new(own, to, rows, cols) });
        });
    }

    /// Copies a piece from a buffer that holds all of it.
    pub(crate) fn write_back(&self, stretches: &[Stretch], from: Buffer<'_>) {
        let base = covering(from, stretches, self.walk.dtype);
        self.each_rectangle(stretches, None, &mut |[own, other], rows, cols| {
            // SAFETY: the rectangle lies in the nest, and in the buffer.
            unsafe { Move::new(Grid { base, ..other }, own, rows, cols) }
                .copy(self.cpu, self.walk.dtype);
        });
    }

    /// Copies a piece to an array of the same dtype and nest, apart from this one. Neither has blocks.
    pub(crate) fn copy_to(&self, stretches: &[Stretch], to: &Self) {
        assert!(self.walk.dtype == to.walk.dtype && to.walk.block.is_none());
        self.each_rectangle(stretches, Some(to), &mut |[own, other], rows, cols| {
            // SAFETY: the rectangle lies in the nest on both sides.
            unsafe { Move::new(own, Grid { base: to.origin, ..other }, rows, cols) }
                .copy(self.cpu, self.walk.dtype);
        });
    }

    /// Visits rectangles that cover the piece, here and in `other` or else in a buffer.
    fn each_rectangle(
        &self,
        stretches: &[Stretch],
        other: Option<&Self>,
        visit: &mut dyn FnMut([Grid; 2], usize, usize),
    ) {
        let offsets =
            [self.offset_outside(stretches), other.map_or(0, |to| to.offset_outside(stretches))];
        self.each_box(
            stretches,
            other.map(|to| to.walk),
            offsets,
            &mut Edges::new(),
            &mut |edges, offsets| {
                let ([rows, cols], outer) = choose_rectangle(edges);
                each_position(&outer, offsets, &mut |offsets| {
                    let grid = |i: usize| Grid {
                        base: self.origin,
                        offset: offsets[i],
                        row: rows.strides[i],
                        col: cols.strides[i],
                    };
                    visit([grid(0), grid(1)], rows.len, cols.len);
                });
            },
        );
    }

    fn each_box(
        &self,
        stretches: &[Stretch],
        other: Option<&Walk>,
        offsets: [isize; 2],
        edges: &mut Edges,
        visit: &mut dyn FnMut(&Edges, [isize; 2]),
    ) {
        let Some((stretch, rest)) = stretches.split_first() else { return visit(edges, offsets) };
        let (start, before, mut done) = (self.start_of(stretch), edges.len(), 0);
        while done < stretch.len {
            let left = Stretch { start: start + done, len: stretch.len - done, ..*stretch };
            let reach = |walk: &Walk| {
                let digits = self.nest.digits(left.id, left.start * left.unit);
                digits.map(|(dim, digit)| walk.reach(dim, digit)).sum::<isize>()
            };
            let there = other.map_or((done * stretch.pitch) as isize, reach);
            let offsets = [offsets[0] + reach(self.walk), offsets[1] + there];
            done += self.first_box(left, other, edges);
            self.each_box(rest, other, offsets, edges, visit);
            edges.truncate(before);
        }
    }

    /// Adds the edges of the largest box at the start of a stretch, and gives its positions.
    fn first_box(&self, stretch: Stretch, other: Option<&Walk>, edges: &mut Edges) -> usize {
        let mut add = |len: usize, own: isize, there: isize| {
            edges.extend((len > 1).then_some(Edge { len, strides: [own, there] }));
        };
        let (dims, mut taken) = (self.nest.loops[stretch.id].dims, 1);
        if other.is_none()
            && let Some(step) = self.walk.step(self.nest, stretch.id)
        {
            add(stretch.len, step * stretch.unit as isize, stretch.pitch as isize);
            return stretch.len;
        }
        for (dim, digit) in self.nest.digits(stretch.id, stretch.start) {
            let len = if dim == dims[0] { usize::MAX } else { self.nest.lens[dim.index()] };
            let mut count = (len - digit).min(stretch.len / taken);
            let there = other.map_or((taken * stretch.pitch) as isize, |walk| walk.stride(dim));
            let block = self.block_in_units(dim, stretch.unit);
            let within = if block.len == 1 { 0 } else { (digit + block.phase) % block.len };
            if within != 0 || count < block.len {
                count = count.min(block.len - within);
                add(count, 0, there);
            } else {
                count -= count % block.len;
                add(block.len, 0, there);
                add(count / block.len, self.walk.stride(dim), there * block.len as isize);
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

/// The two edges to copy at a time, and the others. Those that are densest on each side make
/// transposes fast, unless they are so short that a long one does better.
fn choose_rectangle(edges: &Edges) -> ([Edge; 2], Edges) {
    let mut others = edges.clone();
    let mut take = |key: &dyn Fn(&Edge) -> usize| {
        let place = (0..others.len()).min_by_key(|&i| key(&others[i]));
        place.map_or(Edge { len: 1, strides: [0; 2] }, |place| others.swap_remove(place))
    };
    let cols = take(&|edge| edge.strides[1].unsigned_abs());
    let rows = take(&|edge| match edge.len * cols.len {
        ..64 => usize::MAX - edge.len,
        _ => edge.strides[0].unsigned_abs().wrapping_sub(1).min(usize::MAX / 2),
    });
    others.sort_unstable_by_key(|edge| core::cmp::Reverse(edge.strides[1].unsigned_abs()));
    ([rows, cols], others)
}

fn each_position(edges: &[Edge], offsets: [isize; 2], visit: &mut dyn FnMut([isize; 2])) {
    let Some((edge, inner)) = edges.split_first() else { return visit(offsets) };
    for i in 0..edge.len as isize {
        each_position(inner, [0, 1].map(|side| offsets[side] + i * edge.strides[side]), visit);
    }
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
