//! Copies a rectangle of elements between any two layouts.
//!
//! Transposes use the backend's primitive. The loops for short inner axes have constant strides,
//! which the compiler turns into shuffles.

use crate::simd::{CHUNK, RoutineSimd, Simd, tokens::Scalar};
use crate::types::scratch::IS_SMALL;
use crate::types::{Cpu, Dtype};

/// A row of this many bytes repays a call of `memcpy`, which on x86 starts a microcoded copy.
const LONG_ROW_BYTES: usize = 16 << 10;

/// A rectangle's first element and its steps, counted in elements from `base`.
#[derive(Clone, Copy)]
pub(crate) struct Grid {
    pub(crate) base: *mut u8,
    pub(crate) offset: isize,
    pub(crate) row: isize,
    pub(crate) col: isize,
}

impl Grid {
    /// Rows of neighbouring elements, `pitch` apart.
    pub(crate) fn rows<T>(base: *mut T, pitch: usize) -> Self {
        Self { base: base.cast(), offset: 0, row: pitch as isize, col: 1 }
    }

    #[inline(always)]
    pub(crate) fn transposed(self) -> Self {
        Self { row: self.col, col: self.row, ..self }
    }

    #[inline(always)]
    pub(crate) fn from(self, row: usize, col: usize) -> Self {
        Self { offset: self.offset + row as isize * self.row + col as isize * self.col, ..self }
    }

    #[inline(always)]
    pub(crate) fn at<T>(self, row: usize, col: usize) -> *mut T {
        self.base.cast::<T>().wrapping_offset(self.from(row, col).offset)
    }
}

/// A rectangle of elements that can be read in one place and written in another.
///
/// Functions that take one are safe because of what [`new`](Self::new) requires. Code in `read` may
/// also build one from its fields, for a part of another move or for a buffer of its own.
#[derive(Clone, Copy)]
pub(crate) struct Move {
    pub(super) from: Grid,
    pub(super) to: Grid,
    pub(super) rows: usize,
    pub(super) cols: usize,
}

impl Move {
    /// # Safety
    /// For the dtypes that the move is made with, `from` must be readable and `to` writable for the
    /// rectangle, and the two apart.
    #[inline(always)]
    pub(crate) unsafe fn new(from: Grid, to: Grid, rows: usize, cols: usize) -> Self {
        Self { from, to, rows, cols }
    }

    #[inline(always)]
    pub(super) fn transposed(self) -> Self {
        Self {
            from: self.from.transposed(),
            to: self.to.transposed(),
            rows: self.cols,
            cols: self.rows,
        }
    }

    #[inline(always)]
    fn mirrored(self) -> Self {
        let mirror = |grid: Grid| Grid { col: -grid.col, ..grid.from(0, self.cols - 1) };
        Self { from: mirror(self.from), to: mirror(self.to), ..self }
    }

    /// The same elements, with the target's densest axis along the rows, and as one row if they
    /// are.
    #[inline]
    pub(super) fn straightened(mut self) -> Self {
        if self.cols == 1 || self.rows > 1 && self.to.row.abs() < self.to.col.abs() {
            self = self.transposed();
        }
        if self.to.col < 0 {
            self = self.mirrored();
        }
        if [self.from, self.to]
            .iter()
            .all(|grid| grid.row == grid.col.wrapping_mul(self.cols as isize))
        {
            self.cols *= self.rows;
            self.rows = 1;
        }
        if self.from.row == -1 { self.transposed().mirrored().transposed() } else { self }
    }

    /// Blocks of at most `most` elements that cover the rectangle, and suit a transpose.
    pub(super) fn blocks(self, most: usize) -> impl Iterator<Item = Self> {
        /// The rows of a block that is transposed, so that it reads more than a few elements at a
        /// time.
        const TRANSPOSED_ROWS: usize = 32;
        let is_transposed = self.from.col.abs() > self.from.row.abs();
        let width =
            self.cols.min(if is_transposed { most / self.rows.min(TRANSPOSED_ROWS) } else { most });
        (0..self.rows).step_by(most / width).flat_map(move |row| {
            (0..self.cols).step_by(width).map(move |col| Self {
                from: self.from.from(row, col),
                to: self.to.from(row, col),
                rows: (self.rows - row).min(most / width),
                cols: (self.cols - col).min(width),
            })
        })
    }

    /// Copies the elements, and touches no others.
    pub(crate) fn copy(self, cpu: Cpu, dtype: Dtype) {
        if self.rows == 0 || self.cols == 0 {
            return;
        }
        let elements = self.straightened();
        match dtype.bits() {
            4 => super::nibbles::copy(cpu, &elements),
            _ if (elements.from.col, elements.to.col) == (1, 1) && elements.cols > 1 => {
                copy_dense_rows(cpu, &elements.in_bytes(dtype.bytes_for(1)))
            }
            8 => copy_8(cpu, &elements),
            16 => copy_16(cpu, &elements),
            32 => copy_32(cpu, &elements),
            _ => copy_64(cpu, &elements),
        }
    }

    /// The bytes of dense rows, whose elements have this size.
    fn in_bytes(self, size: usize) -> Self {
        let in_bytes = |grid: Grid| Grid {
            offset: grid.offset.wrapping_mul(size as isize),
            row: grid.row.wrapping_mul(size as isize),
            ..grid
        };
        Self { from: in_bytes(self.from), to: in_bytes(self.to), cols: self.cols * size, ..self }
    }
}

dispatch!(fn copy_dense_rows(bytes: &Move) = copy_dense_rows_with[];);
dispatch!(narrow fn copy_8(elements: &Move) = copy_elements[u8];);
dispatch!(narrow fn copy_16(elements: &Move) = copy_elements[u16];);
dispatch!(fn copy_32(elements: &Move) = copy_elements[u32];);
dispatch!(narrow fn copy_64(elements: &Move) = copy_elements[u64];);

/// Chooses the loop for the length of some dense rows, which have two bytes or more.
#[inline(always)]
fn copy_dense_rows_with<S: RoutineSimd>(s: S, &bytes: &Move) {
    let Move { from, to, rows, cols } = bytes;
    match cols {
        ..4 => copy_rows::<S, 2>(s, bytes),
        _ if IS_SMALL => copy_rows::<S, 4>(s, bytes),
        4..8 => copy_rows::<S, 4>(s, bytes),
        8..16 => copy_rows::<S, 8>(s, bytes),
        16..32 => copy_rows::<S, 16>(s, bytes),
        32..64 => copy_rows::<S, 32>(s, bytes),
        64..LONG_ROW_BYTES => copy_rows::<S, 64>(s, bytes),
        // SAFETY: each row is in the rectangle.
        _ => (0..rows).for_each(|row| unsafe {
            to.at::<u8>(row, 0).copy_from_nonoverlapping(from.at(row, 0), cols)
        }),
    }
}

/// Chooses the loop for the strides and the size of a straightened move, whose rows are not dense.
#[inline(always)]
fn copy_elements<S: RoutineSimd, T: Copy>(s: S, &elements: &Move) {
    let Move { from, to, rows, cols } = elements;
    let size = size_of::<T>();
    let transposes = from.row == 1 && to.col == 1 && rows > 1;
    // A shuffle of two or four elements gains too little to repay its code.
    let shuffles = S::LANES > 1 && size < size_of::<u64>();
    // With its steps as constants, the compiler can vectorize a strided loop.
    let stepping = |col| Move { from: Grid { col, ..from }, to: Grid { col: 1, ..to }, ..elements };
    match (from.col, to.col) {
        // A microcontroller has little room for the cases below.
        _ if IS_SMALL => one_by_one::<T>(elements),
        (0, 1) if cols == CHUNK => splat::<T>(Move { cols: CHUNK, ..elements }),
        (0, 1) if cols > 4 => splat::<T>(elements),
        _ if shuffles && transposes && cols == 2 && to.row == 2 => interleave::<T, 2>(elements),
        _ if shuffles && transposes && cols == 3 && to.row == 3 => interleave::<T, 3>(elements),
        _ if shuffles && transposes && cols == 4 && to.row == 4 => interleave::<T, 4>(elements),
        (2, _) if shuffles && transposes && rows == 2 => separate::<T, 2>(elements),
        (3, _) if shuffles && transposes && rows == 3 => separate::<T, 3>(elements),
        (4, _) if shuffles && transposes && rows == 4 => separate::<T, 4>(elements),
        _ if transposes && S::TRANSPOSES_LINES && size == 4 && rows.min(cols) >= 16 => {
            transpose::<S, T, true>(s, elements)
        }
        _ if transposes && rows * size >= 16 && cols * size >= 32 => {
            transpose::<S, T, false>(s, elements)
        }
        _ if cols < 8 && rows > cols => one_by_one::<T>(elements.transposed()),
        (-1, 1) if shuffles => strided::<T>(stepping(-1)),
        (2, 1) if shuffles => strided::<T>(stepping(2)),
        (3, 1) if shuffles => strided::<T>(stepping(3)),
        (4, 1) if shuffles => strided::<T>(stepping(4)),
        _ => one_by_one::<T>(elements),
    }
}

/// Copies dense rows of bytes `BYTES` at a time, without the cost of a call. The first and the last move of a row
/// overlap their neighbours.
#[inline(always)]
fn copy_rows<S: RoutineSimd, const BYTES: usize>(s: S, Move { from, to, rows, cols }: Move) {
    assert!((from.col, to.col) == (1, 1) && cols >= BYTES);
    let last = cols - BYTES;
    let copy = |row: usize, at: usize| {
        let from = from.at::<u8>(row, 0);
        let to = to.at::<u8>(row, 0);
        // SAFETY: the bytes are in a row of the rectangle.
        unsafe { to.add(at).copy_from_nonoverlapping(from.add(at), BYTES) }
    };
    // Most short rows are two moves, and a loop over those would double their instructions.
    if last <= BYTES && !IS_SMALL {
        return each!(row < rows => {
            copy(row, 0);
            copy(row, last);
        });
    }
    each!(row < rows => {
        copy(row, 0);
        // A store that crosses a cache line takes twice as long, so only the first and the last may.
        let mut at = BYTES - if IS_SMALL { 0 } else { to.at::<u8>(row, 0).addr() % BYTES };
        while at < last {
            copy(row, at);
            at = s.opaque(at + BYTES);
        }
        copy(row, last);
    });
}

/// The loop for any strides. It has no use for vectors, so all backends share it.
#[inline(never)]
fn one_by_one<T: Copy>(Move { from, to, rows, cols }: Move) {
    /// The elements for each test of the loop, which otherwise takes as long as they do.
    const UNROLLED: usize = if IS_SMALL { 1 } else { 4 };
    for row in 0..rows {
        let (mut source, mut target) = (from.at::<T>(row, 0), to.at::<T>(row, 0));
        let mut copy_next = || {
            // SAFETY: this is called once for each element of the row.
            unsafe { target.write_unaligned(source.read_unaligned()) };
            source = source.wrapping_offset(from.col);
            target = target.wrapping_offset(to.col);
        };
        let mut left = cols;
        while left >= UNROLLED {
            (0..UNROLLED).for_each(|_| copy_next());
            left = Scalar.opaque(left - UNROLLED);
        }
        (0..left).for_each(|_| copy_next());
    }
}

/// The same for strides that are constants.
#[inline(always)]
fn strided<T: Copy>(Move { from, to, rows, cols }: Move) {
    for row in 0..rows {
        let source = from.at::<T>(row, 0);
        let target = to.at::<T>(row, 0);
        for col in 0..cols as isize {
            // SAFETY: the element is in the rectangle.
            unsafe {
                target
                    .offset(col * to.col)
                    .write_unaligned(source.offset(col * from.col).read_unaligned())
            }
        }
    }
}

/// Fills each dense row with one element.
#[inline(always)]
fn splat<T: Copy>(Move { from, to, rows, cols }: Move) {
    assert!(to.col == 1);
    for row in 0..rows {
        // SAFETY: the elements are in the rectangle.
        unsafe {
            let element = from.at::<T>(row, 0).read_unaligned();
            let to = to.at::<T>(row, 0);
            (0..cols).for_each(|col| to.add(col).write_unaligned(element));
        }
    }
}

/// Interleaves `N` dense columns into dense rows of `N`, as from planar to packed pixels.
#[inline(always)]
fn interleave<T: Copy, const N: usize>(Move { from, to, rows, cols }: Move) {
    assert!((from.row, to.col, to.row, cols) == (1, 1, N as isize, N));
    let columns: [_; N] = core::array::from_fn(|col| from.at::<T>(0, col));
    let target = to.at::<T>(0, 0);
    for row in 0..rows {
        for (col, column) in columns.iter().enumerate() {
            // SAFETY: the element is in the rectangle.
            unsafe { target.add(row * N + col).write_unaligned(column.add(row).read_unaligned()) }
        }
    }
}

/// Separates dense columns of `N` into `N` dense rows, as from packed to planar pixels.
#[inline(always)]
fn separate<T: Copy, const N: usize>(Move { from, to, rows, cols }: Move) {
    assert!((from.row, from.col, to.col, rows) == (1, N as isize, 1, N));
    let source = from.at::<T>(0, 0);
    let rows: [_; N] = core::array::from_fn(|row| to.at::<T>(row, 0));
    for col in 0..cols {
        // SAFETY: the elements are in the rectangle.
        unsafe {
            // In an array, the compiler would read two as one, and then find no shuffle.
            let read = |row: usize| source.add(col * N + row.min(N - 1)).read_unaligned();
            let (a, b, c, d) = (read(0), read(1), read(2), read(3));
            each!(row < N => {
                let element = match row { 0 => a, 1 => b, 2 => c, _ => d };
                rows[row].add(col).write_unaligned(element);
            });
        }
    }
}

/// Works in blocks that use whole cache lines on both sides. The last square of a row or a column
/// overlaps the one before it.
#[inline(always)]
fn transpose<S: RoutineSimd, T, const LINES: bool>(s: S, Move { from, to, rows, cols }: Move) {
    let size = size_of::<T>();
    // The shapes that `transpose_lines` and `transpose` of the backend take.
    let (tile_rows, tile_cols) = if LINES { (16, 16) } else { (16 / size, 32 / size) };
    let block_rows = 256 / size;
    let block_cols = 64;
    assert!((from.row, to.col) == (1, 1) && rows >= tile_rows && cols >= tile_cols);
    let from_pitch = from.col * size as isize;
    let to_pitch = to.row * size as isize;
    for first_row in (0..rows).step_by(block_rows) {
        for first_col in (0..cols).step_by(block_cols) {
            for col in (first_col..cols.min(first_col + block_cols)).step_by(tile_cols) {
                for row in (first_row..rows.min(first_row + block_rows)).step_by(tile_rows) {
                    let row = row.min(rows - tile_rows);
                    let col = col.min(cols - tile_cols);
                    let source = from.at::<T>(row, col).cast();
                    let target = to.at::<T>(row, col).cast();
                    // SAFETY: the square is in the rectangle.
                    unsafe {
                        match size_of::<T>() {
                            4 if LINES => s.transpose_lines(source, from_pitch, target, to_pitch),
                            1 => s.transpose::<1>(source, from_pitch, target, to_pitch),
                            2 => s.transpose::<2>(source, from_pitch, target, to_pitch),
                            4 => s.transpose::<4>(source, from_pitch, target, to_pitch),
                            _ => s.transpose::<8>(source, from_pitch, target, to_pitch),
                        }
                    }
                }
            }
        }
    }
}
