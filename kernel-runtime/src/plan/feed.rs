//! Gives a tile function one walk's share of a piece.
//!
//! What the function can step through, it reads and writes where it lies. The rest (a transpose, a
//! partial chunk, an odd nibble, a broadcast, narrow scales) goes through a buffer that stays in
//! cache. A buffer that already holds what a piece needs is not filled again.

use super::nest::{Nest, Role, Walk};
use super::piece::Piece;
use super::scratch::Scratch;
use crate::Backend;
use crate::routines::copy::{Grid, copy};
use crate::routines::widen;
use crate::simd::CHUNK;
use crate::tile::Cursor;

pub(super) struct Feed<'a> {
    pub(super) walk: &'a Walk,
    nest: &'a Nest,
    backend: Backend,
    /// The step along a row, if it is even.
    pub(super) step: Option<isize>,
    /// The bytes to the next row and the next chunk, if the walk is direct.
    direct: Option<[isize; 2]>,
    buffer: *mut u8,
    /// The elements that the buffer has room for, and how many of them are initialized.
    capacity: usize,
    initialized: usize,
    holds: Option<Contents>,
}

/// A rectangle of a walk, with its rows `pitch` elements apart in the buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Contents {
    origin: isize,
    row: usize,
    rows: usize,
    col: usize,
    cols: usize,
    pitch: usize,
}

impl<'a> Feed<'a> {
    #[inline]
    pub(super) fn new(
        walk: &'a Walk,
        nest: &'a Nest,
        backend: Backend,
        scratch: &mut Scratch<'_>,
        capacity: usize,
    ) -> Self {
        let bytes = |elements| walk.dtype.byte_of(elements);
        let steps = [bytes(walk.strides[nest.inner - 1]), bytes(CHUNK as isize)];
        Self {
            walk,
            nest,
            backend,
            step: walk.step(nest),
            direct: walk.is_direct(nest).then_some(steps),
            buffer: scratch.take(walk.staged_dtype().bytes_for(capacity)),
            capacity,
            initialized: 0,
            holds: None,
        }
    }

    /// Whether each row of a piece's tile has one element of the walk.
    #[inline]
    pub(super) fn is_fixed_in(&self, piece: &Piece<'_>) -> bool {
        self.step == Some(0) && (!piece.is_flat || self.walk.strides[self.nest.inner - 1] == 0)
    }

    /// Where a piece lies, if the walk is direct.
    #[inline(always)]
    pub(super) fn in_place(&self, piece: &Piece<'_>) -> Option<Cursor> {
        let ([row, chunk], walk) = (self.direct?, self.walk);
        let start = walk.dtype.byte_of(walk.origin(self.nest, piece.outer) + piece.col as isize);
        Some(Cursor { at: walk.base.wrapping_offset(start), row, chunk }.in_row(piece.row))
    }

    /// Where a tile function finds a piece: in chunks, or else one element for each row.
    ///
    /// # Safety
    /// The piece must lie in the nest.
    #[inline(always)]
    pub(super) unsafe fn cursor(&mut self, piece: &Piece<'_>, in_chunks: bool) -> Cursor {
        match self.in_place(piece) {
            Some(cursor) if !piece.is_flat && (piece.col | piece.cols).is_multiple_of(CHUNK) => {
                cursor
            }
            // SAFETY: the contract is the same.
            _ => unsafe { self.staged(piece, in_chunks) },
        }
    }

    /// Moves what a tile function wrote to the buffer to its place in the output.
    ///
    /// # Safety
    /// The function must have run over the piece last given to [`cursor`](Self::cursor).
    #[inline]
    pub(super) unsafe fn write_back(&mut self) {
        if let Some(contents) = &self.holds {
            // SAFETY: the buffer holds that piece.
            unsafe { self.transfer(contents) };
            self.holds = None;
        }
    }

    #[inline(never)]
    unsafe fn staged(&mut self, piece: &Piece<'_>, in_chunks: bool) -> Cursor {
        let (walk, step, row_axis) = (self.walk, self.step, self.nest.inner - 1);
        let (dtype, origin) = (walk.staged_dtype(), walk.origin(self.nest, piece.outer));
        let (first, row_stride) =
            (origin + walk.reach(row_axis, piece.row), walk.strides[row_axis]);
        let bytes = |elements: isize| dtype.byte_of(elements);
        let chunk = bytes(CHUNK as isize);

        if walk.role != Role::Index && dtype == walk.dtype && walk.block_on(row_axis).is_none() {
            let start = first + step.unwrap_or(0) * piece.col as isize;
            let is_dense = match piece.is_flat {
                true => {
                    (step == Some(1) || piece.cols == 1 && step.is_some())
                        && row_stride == piece.cols as isize
                        && (piece.rows * piece.cols).is_multiple_of(CHUNK)
                }
                false => {
                    step == Some(1)
                        && piece.cols.is_multiple_of(CHUNK)
                        && (dtype.bits() > 4 || piece.rows == 1 || row_stride % 2 == 0)
                }
            };
            if !in_chunks || is_dense && (dtype.bits() > 4 || start % 2 == 0) {
                let chunk = if in_chunks { chunk } else { 0 };
                return Cursor {
                    at: walk.base.wrapping_offset(bytes(start)),
                    row: bytes(row_stride),
                    chunk,
                };
            }
        }

        let is_splat =
            walk.role != Role::Output && step == Some(0) && (!piece.is_flat || row_stride == 0);
        let rows = if row_stride == 0 && (is_splat || !piece.is_flat) { 1 } else { piece.rows };
        let (col, cols) =
            if is_splat { (0, if in_chunks { CHUNK } else { 1 }) } else { (piece.col, piece.cols) };
        let pitch = if piece.is_flat || is_splat { cols } else { cols.next_multiple_of(CHUNK) };
        let used = (rows * pitch).next_multiple_of(CHUNK);
        assert!(used <= self.capacity, "the piece is too large for its buffer");
        let row = if row_stride == 0 { 0 } else { piece.row };
        let contents = Contents { origin, row, rows, col, cols, pitch };
        // SAFETY: the piece lies in the nest, and its chunks fit the buffer.
        unsafe {
            if used > self.initialized {
                let fresh = self.buffer.add(dtype.bytes_for(self.initialized));
                fresh.write_bytes(0, dtype.bytes_for(used - self.initialized));
                self.initialized = used;
            }
            if self.holds.replace(contents) != Some(contents) && walk.role != Role::Output {
                self.transfer(&contents);
            }
        }
        Cursor {
            at: self.buffer,
            row: if rows == 1 { 0 } else { bytes(pitch as isize) },
            chunk: if is_splat { 0 } else { chunk },
        }
    }

    /// Moves elements between the walk and its buffer, a rectangle with even strides at a time.
    unsafe fn transfer(&self, contents: &Contents) {
        let Self { walk, nest, backend, buffer, .. } = *self;
        let (row_axis, last) = (nest.inner - 1, nest.lens.len() - 1);
        let is_splat = self.step == Some(0);
        // How many positions from `at` are evenly spaced, and how far apart.
        let run_from = |axis: usize, at: usize| match walk.block_on(axis) {
            Some(block) => {
                ((block.len - (at + block.phase) % block.len).min(nest.lens[axis] - at), 0)
            }
            None => (nest.lens[axis] - at, walk.strides[axis]),
        };
        let mut row = 0;
        while row < contents.rows {
            let (rows, row_stride) = run_from(row_axis, contents.row + row);
            let (rows, mut col) = (rows.min(contents.rows - row), 0);
            while col < contents.cols {
                let mut offset = contents.origin + walk.reach(row_axis, contents.row + row);
                let mut position = contents.col + col;
                let (cols, col_stride) = if is_splat {
                    (contents.cols, 0)
                } else {
                    run_from(last, position % nest.lens[last])
                };
                for axis in (nest.inner..=last).rev().filter(|_| !is_splat) {
                    offset += walk.reach(axis, position % nest.lens[axis]);
                    position /= nest.lens[axis];
                }
                let cols = cols.min(contents.cols - col);
                let own = Grid { base: walk.base, offset, row: row_stride, col: col_stride };
                let staged = Grid::rows(buffer, contents.pitch).from(row, col);
                // SAFETY: the rectangle lies in the walk's array and in the buffer.
                unsafe {
                    match walk.role {
                        Role::Input => copy(backend, walk.dtype, own, staged, rows, cols),
                        Role::Output => copy(backend, walk.dtype, staged, own, rows, cols),
                        Role::Scale | Role::Zero => {
                            widen::gather(backend, walk.dtype, own, staged, rows, cols)
                        }
                        Role::Index => write_offsets(own, staged, rows, cols),
                    }
                }
                col += cols;
            }
            row += rows;
        }
    }
}

unsafe fn write_offsets(from: Grid, to: Grid, rows: usize, cols: usize) {
    for row in 0..rows {
        let (first, step) = (from.from(row, 0).offset as i32, from.col as i32);
        for col in 0..cols {
            // SAFETY: the caller vouches for the rectangle, whose rows are dense and aligned.
            unsafe {
                to.base
                    .cast::<i32>()
                    .offset(to.from(row, 0).offset)
                    .add(col)
                    .write(first + col as i32 * step)
            }
        }
    }
}
