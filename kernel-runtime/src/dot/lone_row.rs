//! One row by weights that are not packed, and whose columns each lie along `k`, as in a table of vectors.
//!
//! Each weight is used once, so the time goes to memory and to the transpose that makes columns lanes. Floats
//! are multiplied a cache line of each column at a time, and are never staged as `f32`. No prefetcher follows so many short
//! streams, so the weights that come next are asked for meanwhile.

use super::microkernel::Job;
use super::{Product, ProductTile, WORD_BYTES};
use crate::read::copy::Grid;
use crate::simd::{self, CHUNK, In, Int, Real, RoutineSimd};
use crate::types::Dtype;
use crate::types::scratch::{Buffer, IS_SMALL, LINE};
use core::mem::MaybeUninit;
use core::ops::Range;

/// The bytes of each column that a backend's transpose takes, and those of each row that it gives.
const TRANSPOSED_BYTES: [usize; 2] = [16, 32];

/// The most bytes of a tile that is prefetched whole. With the present one it takes half of a second-level cache.
const MOST_AHEAD: isize = 128 << 10;

/// A k block of the weights, where it lies.
#[derive(Clone, Copy)]
pub(super) struct Columns {
    dtype: Dtype,
    at: *const u8,
    /// The bytes from one column to the next.
    pitch: isize,
    count: usize,
    /// The bytes of each column.
    bytes: usize,
    ahead: Ahead,
}

/// What is prefetched with each cache line of a k block. All the steps are in bytes.
#[derive(Clone, Copy)]
struct Ahead {
    /// From the k block's first line to what goes with that.
    first: isize,
    /// How far that moves with each chunk of columns, each column within one, and each byte along those.
    per_chunk: isize,
    per_column: isize,
    per_byte: isize,
}

impl Ahead {
    /// `pitch` is that of the columns, and `size` that of an element.
    fn new(
        product: &Product,
        &ProductTile { cols, k, .. }: &ProductTile<'_>,
        pitch: isize,
        size: usize,
    ) -> Self {
        let [start, len, all] =
            [k.start, k.len, product.k_len].map(|steps| steps.wrapping_mul(size) as isize);
        let (count, chunk) = (cols.len as isize, CHUNK as isize);
        let to_next_tile = pitch.wrapping_mul(count).wrapping_sub(start);
        if pitch == all && all.saturating_mul(count) <= MOST_AHEAD {
            // Memory is fastest in the order of its addresses, so the k blocks share out the next tile that way.
            let first = to_next_tile + start * count;
            return Self {
                first,
                per_chunk: chunk * len,
                per_column: LINE as isize,
                per_byte: chunk,
            };
        }
        let first = if start + len == all { to_next_tile } else { len };
        Self { first, per_chunk: pitch.wrapping_mul(chunk), per_column: pitch, per_byte: 1 }
    }
}

impl Columns {
    /// Those of a tile of one row, if they lie along `k`, are whole chunks, and fill a transpose.
    fn of(product: &Product, tile: &ProductTile<'_>) -> Option<Self> {
        let (right, &ProductTile { cols, k, .. }) = (&product.right, tile);
        let (dtype, is_strided) = (right.dtype, right.packing.is_none() && right.format.is_none());
        let is_large =
            cols.len.is_multiple_of(CHUNK) && dtype.bytes_for(k.len) >= TRANSPOSED_BYTES[0];
        if IS_SMALL || tile.rows.len != 1 || !is_strided || right.may_leave || !is_large {
            return None;
        }
        let Grid { base, offset, row: 1, col } = tile.right.elements.in_place(k, cols)? else {
            return None;
        };
        let size = dtype.bytes_for(1);
        let pitch = col.wrapping_mul(size as isize);
        (tile.right.elements.strides.dtype == dtype).then(|| Self {
            dtype,
            at: base.wrapping_offset(dtype.byte_of(offset)),
            pitch,
            count: cols.len,
            bytes: dtype.bytes_for(k.len),
            ahead: Ahead::new(product, tile, pitch, size),
        })
    }

    /// The same, if [`multiply`] can take them.
    pub(super) fn of_floats(product: &Product, tile: &ProductTile<'_>) -> Option<Self> {
        let is_float = matches!(product.right.dtype, Dtype::F32 | Dtype::F16 | Dtype::Bf16);
        Self::of(product, tile).filter(|_| is_float && product.left.runs.is_none())
    }

    /// The same, if [`write_words`] can take them.
    pub(super) fn of_bytes(product: &Product, tile: &ProductTile<'_>) -> Option<Self> {
        let has_whole_words = (tile.k.start | tile.k.len).is_multiple_of(WORD_BYTES);
        Self::of(product, tile).filter(|columns| columns.dtype.bits() == 8 && has_whole_words)
    }

    /// Transposes a cache line or less of a chunk of columns, and prefetches as many lines.
    /// Each row of the result has an element of `SIZE` bytes from each column.
    ///
    /// # Safety
    /// The k block must have these columns, and these bytes of them, which are whole transposes. `to` must have
    /// room for their rows, `row_bytes` apart.
    #[inline(always)]
    unsafe fn transpose<S: RoutineSimd, const SIZE: usize>(
        &self,
        s: S,
        first_column: usize,
        bytes: Range<usize>,
        to: *mut u8,
        row_bytes: usize,
    ) {
        let columns_at_once = TRANSPOSED_BYTES[1] / SIZE;
        let Ahead { first, per_chunk, per_column, per_byte } = self.ahead;
        let mut ahead = (self.at.wrapping_offset(first)).wrapping_offset(
            per_chunk * (first_column / CHUNK) as isize + per_byte * bytes.start as isize,
        );
        let mut column = 0;
        while column < CHUNK {
            let from = self.at.wrapping_offset((first_column + column) as isize * self.pitch);
            each!(_column < columns_at_once => {
                s.prefetch_far(ahead);
                ahead = ahead.wrapping_offset(per_column);
            });
            let mut byte = bytes.start;
            while byte < bytes.end {
                // SAFETY: the caller vouches for both sides.
                unsafe {
                    let to = to.add((byte - bytes.start) / SIZE * row_bytes + SIZE * column);
                    s.transpose::<SIZE>(from.add(byte), self.pitch, to, row_bytes as isize);
                }
                byte = s.opaque(byte + TRANSPOSED_BYTES[0]);
            }
            column = s.opaque(column + columns_at_once);
        }
    }

    /// The next bytes of each column to transpose. The last ones move back to fill a transpose.
    #[inline(always)]
    fn bytes_after(&self, done: usize) -> Range<usize> {
        let start = done.min(self.bytes - TRANSPOSED_BYTES[0]);
        start..start + (self.bytes - start).min(LINE) / TRANSPOSED_BYTES[0] * TRANSPOSED_BYTES[0]
    }
}

dispatch!(pub(super) fn write_words(columns: &Columns, to: Buffer<'_>) = write_words_with[];);

/// Writes the panels of bytes whose columns are whole words, side by side.
#[inline(always)]
fn write_words_with<S: RoutineSimd>(s: S, columns: &Columns, to: Buffer<'_>) {
    assert!(columns.bytes.is_multiple_of(WORD_BYTES));
    let (to, row_bytes) = (to.at(0, columns.bytes * columns.count), WORD_BYTES * columns.count);
    for first in (0..columns.count).step_by(CHUNK) {
        let mut done = 0;
        while done < columns.bytes {
            let bytes = columns.bytes_after(done);
            done = bytes.end;
            // SAFETY: the k block has these bytes, and the buffer has a row for each of its words.
            unsafe {
                let to = to.add(bytes.start / WORD_BYTES * row_bytes + WORD_BYTES * first);
                columns.transpose::<S, WORD_BYTES>(s, first, bytes, to, row_bytes);
            }
        }
    }
}

/// Adds the products of a job's one row with `columns`, which take the place of its right side.
///
/// # Safety
/// `columns` must come from [`Columns::of_floats`] for the job's tile, and its row and results be valid.
#[inline(always)]
pub(super) unsafe fn multiply<S: RoutineSimd>(s: S, job: &Job, columns: &Columns) {
    // SAFETY: the contract is the same.
    unsafe {
        match columns.dtype {
            Dtype::F32 => multiply_as::<S, 4, false>(s, job, columns),
            Dtype::F16 => multiply_as::<S, 2, false>(s, job, columns),
            _ => multiply_as::<S, 2, true>(s, job, columns),
        }
    }
}

/// # Safety
/// As for [`multiply`], with weights of `SIZE` bytes.
#[inline(always)]
unsafe fn multiply_as<S: RoutineSimd, const SIZE: usize, const IS_BF16: bool>(
    s: S,
    job: &Job,
    columns: &Columns,
) {
    let Job { left, results, resumes, .. } = *job;
    // A row for each of some steps, with a chunk of columns. Its type only gives it a size and an alignment.
    let mut transposed = MaybeUninit::<[S::Chunk<S::F32>; LINE / WORD_BYTES]>::uninit();
    let (transposed, row_bytes) = (transposed.as_mut_ptr().cast::<u8>(), SIZE * CHUNK);
    for first in (0..columns.count).step_by(CHUNK) {
        let results = results.wrapping_add(first).cast();
        let mut sums = s.chunk(s.f32(0.0));
        if resumes {
            // SAFETY: the results have this chunk, and an earlier job has written it.
            sums = unsafe { simd::load(s, results, 0) };
        }
        let mut done = 0;
        while done < columns.bytes {
            let bytes = columns.bytes_after(done);
            // SAFETY: the k block has these bytes, and the buffer has room for a line of each column.
            unsafe { columns.transpose::<S, SIZE>(s, first, bytes.clone(), transposed, row_bytes) };
            for step in done / SIZE..bytes.end / SIZE {
                // SAFETY: the row has this step, and so has the buffer.
                unsafe {
                    let factor = s.f32(left.from(step, 0).at.cast::<f32>().read_unaligned());
                    let row = transposed.add((step - bytes.start / SIZE) * row_bytes);
                    each_vector!(nth of S {
                        let weights = match (SIZE, IS_BF16) {
                            (4, _) => simd::load(s, row, nth),
                            (_, false) => s.load_f16(In::new(row), nth),
                            (_, true) => s.with_bits(s.load_ints(In::<u16>::new(row), nth).shift_left(u16::BITS)),
                        };
                        sums[nth] = factor.fma(weights, sums[nth]);
                    });
                }
            }
            done = bytes.end;
        }
        // SAFETY: the results have this chunk.
        unsafe { simd::store(results, 0, sums) }
    }
}
