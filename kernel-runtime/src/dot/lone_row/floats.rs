//! One row of floats by unpacked floats, whose columns each lie along `k`.
//!
//! The order of a sum is fixed, so the columns must become lanes. A cache line of each of a chunk of columns is
//! gathered, transposed and multiplied at a time. No prefetcher follows so many short streams, so the next chunk is
//! asked for meanwhile.

use crate::dot::microkernel::Job;
use crate::dot::{PANEL, ProductTile};
use crate::read::copy::Grid;
use crate::simd::{self, CHUNK, In, Int, Real, RoutineSimd};
use crate::types::Dtype;
use crate::types::scratch::LINE;

/// The bytes of each column that a backend's transpose takes.
const PIECE_BYTES: usize = 16;

/// A column is read a cache line at a time, and a part of one by a slow copy. So a shorter column is better staged.
pub(crate) const LEAST_COLUMN_BYTES: usize = crate::types::scratch::LINE;
/// The bytes of each row that it gives.
const TRANSPOSED_ROW_BYTES: usize = 32;
/// The longest column of a chunk that is prefetched whole. The present chunk and the next then fill a second-level cache.
const MOST_BYTES_AHEAD: usize = 8 << 10;
/// How far ahead longer columns are prefetched: about as many lines as memory has in flight for each.
const AHEAD_IN_COLUMN: usize = 4 * LINE;

/// A cache line for each of a chunk of columns, or as many bytes once they are transposed.
#[repr(align(64))]
struct Lines([[u8; LINE]; CHUNK]);

/// A k block of the weights, where it lies.
#[derive(Clone, Copy)]
pub(in crate::dot) struct Columns {
    dtype: Dtype,
    at: *const u8,
    /// The bytes from one column to the next.
    pitch: isize,
    count: usize,
    /// The bytes of each column.
    bytes: usize,
}

impl Columns {
    /// Those of a tile whose right side [meets a lone row](crate::dot::SideLayout::meets_lone_row).
    pub(in crate::dot) fn of(&ProductTile { ref right, cols, k, .. }: &ProductTile<'_>) -> Self {
        let grid = right.elements.in_place(k, cols).filter(|grid| grid.row == 1);
        let Grid { base, offset, col, .. } = grid.expect("the plan has columns along `k`");
        let dtype = right.elements.strides.dtype;
        Self {
            dtype,
            at: base.wrapping_offset(dtype.byte_of(offset)),
            pitch: dtype.byte_of(col),
            count: cols.len,
            bytes: dtype.bytes_for(k.len),
        }
    }

    /// The first of the lines to prefetch while the line at `byte` of a chunk is multiplied, and the bytes to each next one.
    #[inline(always)]
    fn ahead(&self, first_column: usize, byte: usize) -> (*const u8, isize) {
        let (column, byte, step) = match self.bytes {
            bytes if bytes > MOST_BYTES_AHEAD => (first_column, byte + AHEAD_IN_COLUMN, self.pitch),
            // Memory is fastest in the order of its addresses.
            bytes if bytes as isize == self.pitch => {
                (first_column + CHUNK, byte * CHUNK, LINE as isize)
            }
            _ => (first_column + CHUNK, byte, self.pitch),
        };
        (self.at.wrapping_offset(self.pitch.wrapping_mul(column as isize)).wrapping_add(byte), step)
    }

    /// Copies a line or less of each of a chunk of columns. Where the pitch is a large power of two they share one set of
    /// the cache, so a transpose could not come back to them.
    ///
    /// # Safety
    /// The k block must have the first column, and `len` bytes from `byte`.
    #[inline(always)]
    unsafe fn gather<S: RoutineSimd>(
        &self,
        s: S,
        first_column: usize,
        [byte, len]: [usize; 2],
        to: &mut Lines,
    ) {
        let mut from =
            self.at.wrapping_offset(self.pitch * first_column as isize).wrapping_add(byte);
        for line in to.0.iter_mut().take(self.count - first_column) {
            // SAFETY: the k block has this column, and the caller vouches for its bytes.
            unsafe {
                if len == LINE {
                    *line = from.cast::<[u8; LINE]>().read()
                } else {
                    s.copy_short(from, line.as_mut_ptr(), len)
                }
            }
            from = from.wrapping_offset(self.pitch);
        }
    }
}

/// Adds the products of a job's one row with `columns`, which take the place of its right side.
///
/// # Safety
/// `columns` must be those of the job's tile, of `f32`. The job's row and results must be valid.
#[inline(always)]
pub(in crate::dot) unsafe fn multiply<S: RoutineSimd>(s: S, job: &Job, columns: &Columns) {
    // SAFETY: the contract is the same.
    unsafe { multiply_as::<S, 4, false>(s, job, *columns) }
}

/// # Safety
/// As for [`multiply`], with columns of `f16` or `bf16`.
#[inline(always)]
pub(in crate::dot) unsafe fn multiply_halves<S: RoutineSimd>(s: S, job: &Job, columns: &Columns) {
    // SAFETY: the contract is the same.
    unsafe {
        match columns.dtype {
            Dtype::F16 => multiply_as::<S, 2, false>(s, job, *columns),
            _ => multiply_as::<S, 2, true>(s, job, *columns),
        }
    }
}

/// # Safety
/// As for [`multiply`], with weights of `SIZE` bytes.
#[inline(always)]
unsafe fn multiply_as<S: RoutineSimd, const SIZE: usize, const IS_BF16: bool>(
    s: S,
    job: &Job,
    columns: Columns,
) {
    let Job { left, results, resumes, panels, .. } = *job;
    let [gathered, transposed] = &mut [const { Lines([[0; LINE]; CHUNK]) }; 2];
    let (transposed, row_bytes) = (transposed.0.as_mut_ptr().cast::<u8>(), SIZE * CHUNK);
    for first in (0..columns.count).step_by(CHUNK) {
        // The last chunk may have only one panel of results.
        let (results, vectors) =
            (results.wrapping_add(first).cast(), (panels * PANEL - first) / S::LANES);
        let mut sums = s.chunk(s.f32(0.0));
        // SAFETY: the results have these vectors, and an earlier job has written them.
        each_vector!(nth of S { if resumes && nth < vectors { sums[nth] = unsafe { simd::load(s, results, nth) } } });
        for byte in (0..columns.bytes).step_by(LINE) {
            let len = LINE.min(columns.bytes - byte);
            // SAFETY: the k block has these bytes.
            unsafe { columns.gather(s, first, [byte, len], gathered) };
            let (mut ahead, ahead_step) = columns.ahead(first, byte);
            for piece in (0..len).step_by(PIECE_BYTES) {
                each!(part < row_bytes / TRANSPOSED_ROW_BYTES => {
                    let from = gathered.0[part * TRANSPOSED_ROW_BYTES / SIZE..].as_ptr().cast::<u8>();
                    // SAFETY: `gathered` has this piece of these columns, and `transposed` a row for each of its steps.
                    unsafe { s.transpose::<SIZE>(from.add(piece), LINE as isize, transposed.add(part * TRANSPOSED_ROW_BYTES), row_bytes as isize) };
                });
                // The optimizer would keep the rows in registers, of which there are too few.
                let rows = core::hint::black_box(transposed);
                each!(step < PIECE_BYTES / SIZE => if piece + step * SIZE < len {
                    // A step multiplies as many bytes as these lines have, so memory is never idle.
                    each!(_line < row_bytes / LINE => {
                        s.prefetch_far(ahead);
                        ahead = ahead.wrapping_offset(ahead_step);
                    });
                    // SAFETY: the left side has this step, and so has `transposed`.
                    unsafe {
                        let factor = s.f32(left.from((byte + piece) / SIZE + step, 0).at.cast::<f32>().read_unaligned());
                        let row = rows.add(step * row_bytes);
                        each_vector!(nth of S {
                            let weights = match (SIZE, IS_BF16) {
                                (4, _) => simd::load(s, row, nth),
                                (_, false) => s.load_f16(In::new(row), nth),
                                (_, true) => s.with_bits(s.load_ints(In::<u16>::new(row), nth).shift_left(u16::BITS)),
                            };
                            sums[nth] = factor.fma(weights, sums[nth]);
                        });
                    }
                });
            }
        }
        // SAFETY: the results have these vectors.
        each_vector!(nth of S { if nth < vectors { unsafe { simd::store(results, nth, sums[nth]) } } });
    }
}
