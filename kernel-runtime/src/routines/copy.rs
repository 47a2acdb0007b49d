//! Copies a rectangle of elements between any two layouts.
//!
//! Transposes use the backend's primitive. The loops for short inner axes have constant strides,
//! which the compiler turns into shuffles.

use crate::simd::RoutineSimd;
use crate::{Backend, Dtype};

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
    fn mirrored(self, cols: usize) -> Self {
        Self { col: -self.col, ..self.from(0, cols - 1) }
    }

    #[inline(always)]
    fn at<T>(self, row: usize, col: usize) -> *mut T {
        self.base.cast::<T>().wrapping_offset(self.from(row, col).offset)
    }
}

/// Copies `rows` by `cols` elements, and touches no others.
///
/// # Safety
/// `from` must be readable and `to` writable for those elements, and the two apart.
pub(crate) unsafe fn copy(
    backend: Backend,
    dtype: Dtype,
    mut from: Grid,
    mut to: Grid,
    mut rows: usize,
    mut cols: usize,
) {
    if rows == 0 || cols == 0 {
        return;
    }
    if cols == 1 || rows > 1 && to.row.abs() < to.col.abs() {
        (from, to, rows, cols) = (from.transposed(), to.transposed(), cols, rows);
    }
    if to.col < 0 {
        (from, to) = (from.mirrored(cols), to.mirrored(cols));
    }
    if [from, to].iter().all(|grid| grid.row == grid.col.wrapping_mul(cols as isize)) {
        (rows, cols) = (1, rows * cols);
    }
    if from.row == -1 {
        (from, to) = (
            from.transposed().mirrored(rows).transposed(),
            to.transposed().mirrored(rows).transposed(),
        );
    }
    let routine = match dtype.bits() {
        4 => super::nibbles::copy,
        8 => copy_8,
        16 => copy_16,
        32 => copy_32,
        _ => copy_64,
    };
    // SAFETY: these are the same elements, in another order.
    unsafe { routine(backend, &from, &to, rows, cols) }
}

dispatch!(unsafe fn copy_8(from: &Grid, to: &Grid, rows: usize, cols: usize) = copy_elements[u8];);
dispatch!(unsafe fn copy_16(from: &Grid, to: &Grid, rows: usize, cols: usize) = copy_elements[u16];);
dispatch!(unsafe fn copy_32(from: &Grid, to: &Grid, rows: usize, cols: usize) = copy_elements[u32];);
dispatch!(unsafe fn copy_64(from: &Grid, to: &Grid, rows: usize, cols: usize) = copy_elements[u64];);

#[inline(always)]
unsafe fn copy_elements<S: RoutineSimd, T: Copy>(
    s: S,
    &from: &Grid,
    &to: &Grid,
    rows: usize,
    cols: usize,
) {
    let size = size_of::<T>();
    let crosswise = from.row == 1 && to.col == 1 && rows > 1;
    // SAFETY: each arm moves the caller's rectangle, with strides that it has just checked.
    unsafe {
        match (from.col, to.col) {
            (1, 1) if cols > 4 => {
                for row in 0..rows {
                    let (from, to) = (from.at::<T>(row, 0).cast(), to.at::<T>(row, 0).cast());
                    if cols * size < 64 {
                        s.copy_short(from, to, cols * size)
                    } else {
                        core::ptr::copy_nonoverlapping(from, to, cols * size)
                    }
                }
            }
            (0, 1) if cols > 4 => {
                for row in 0..rows {
                    let (value, to) = (from.at::<T>(row, 0).read_unaligned(), to.at::<T>(row, 0));
                    (0..cols).for_each(|col| to.add(col).write_unaligned(value));
                }
            }
            _ if crosswise && cols == 2 && to.row == 2 => interleave::<T, 2>(from, to, rows),
            _ if crosswise && cols == 3 && to.row == 3 => interleave::<T, 3>(from, to, rows),
            _ if crosswise && cols == 4 && to.row == 4 => interleave::<T, 4>(from, to, rows),
            (2, _) if crosswise && rows == 2 => separate::<T, 2>(from, to, cols),
            (3, _) if crosswise && rows == 3 => separate::<T, 3>(from, to, cols),
            (4, _) if crosswise && rows == 4 => separate::<T, 4>(from, to, cols),
            _ if crosswise && rows * size >= 16 && cols * size >= 32 => {
                transpose::<S, T>(s, from, to, rows, cols)
            }
            _ if cols < 8 && rows > cols => {
                strided::<T>(from.transposed(), to.transposed(), cols, rows)
            }
            (-1, 1) => strided::<T>(Grid { col: -1, ..from }, Grid { col: 1, ..to }, rows, cols),
            (2, 1) => strided::<T>(Grid { col: 2, ..from }, Grid { col: 1, ..to }, rows, cols),
            (3, 1) => strided::<T>(Grid { col: 3, ..from }, Grid { col: 1, ..to }, rows, cols),
            (4, 1) => strided::<T>(Grid { col: 4, ..from }, Grid { col: 1, ..to }, rows, cols),
            _ => strided::<T>(from, to, rows, cols),
        }
    }
}

#[inline(always)]
unsafe fn strided<T: Copy>(from: Grid, to: Grid, rows: usize, cols: usize) {
    for row in 0..rows {
        let (source, target) = (from.at::<T>(row, 0), to.at::<T>(row, 0));
        for col in 0..cols as isize {
            // SAFETY: the element is in the caller's rectangle.
            unsafe {
                target
                    .offset(col * to.col)
                    .write_unaligned(source.offset(col * from.col).read_unaligned())
            }
        }
    }
}

/// `N` dense columns into dense rows of `N`.
#[inline(always)]
unsafe fn interleave<T: Copy, const N: usize>(from: Grid, to: Grid, rows: usize) {
    let (columns, target) =
        (core::array::from_fn::<_, N, _>(|col| from.at::<T>(0, col)), to.at::<T>(0, 0));
    for row in 0..rows {
        for (col, column) in columns.iter().enumerate() {
            // SAFETY: the element is in the caller's rectangle.
            unsafe { target.add(row * N + col).write_unaligned(column.add(row).read_unaligned()) }
        }
    }
}

/// Dense columns of `N` into `N` dense rows.
#[inline(always)]
unsafe fn separate<T: Copy, const N: usize>(from: Grid, to: Grid, cols: usize) {
    let (source, rows) =
        (from.at::<T>(0, 0), core::array::from_fn::<_, N, _>(|row| to.at::<T>(row, 0)));
    for col in 0..cols {
        // SAFETY: the elements are in the caller's rectangle.
        unsafe {
            let column =
                core::array::from_fn::<_, N, _>(|row| source.add(col * N + row).read_unaligned());
            rows.iter().zip(column).for_each(|(row, value)| row.add(col).write_unaligned(value));
        }
    }
}

/// Works in blocks that use whole cache lines on both sides. The last tile of a row or a column
/// overlaps the one before it.
#[inline(always)]
unsafe fn transpose<S: RoutineSimd, T>(s: S, from: Grid, to: Grid, rows: usize, cols: usize) {
    let size = size_of::<T>();
    let (tile_rows, tile_cols, block_rows, block_cols) = (16 / size, 32 / size, 256 / size, 64);
    let (from_pitch, to_pitch) = (from.col * size as isize, to.row * size as isize);
    for first_row in (0..rows).step_by(block_rows) {
        for first_col in (0..cols).step_by(block_cols) {
            for col in (first_col..cols.min(first_col + block_cols)).step_by(tile_cols) {
                for row in (first_row..rows.min(first_row + block_rows)).step_by(tile_rows) {
                    let (row, col) = (row.min(rows - tile_rows), col.min(cols - tile_cols));
                    let (source, target) =
                        (from.at::<T>(row, col).cast(), to.at::<T>(row, col).cast());
                    // SAFETY: the tile is in the caller's rectangle.
                    unsafe {
                        match size_of::<T>() {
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
