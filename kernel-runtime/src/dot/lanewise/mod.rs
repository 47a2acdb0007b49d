//! A product in which each lane has its own operands, as a depthwise convolution has.
//!
//! The operands come through the [`Pointer`]s that tile functions use, and `k` is their list of taps.
//! Nothing is put in panels. Integers are summed as `Σ (a - za) b = Σ ab - za Σ b`,
//! once [`center`] has subtracted the zero points from the weights `b`.

mod center;
mod sweep;

use super::{Plane, WORD_BYTES};
use crate::simd::{CHUNK, RoutineSimd, Width};
use crate::tile::Pointer;
use crate::types::Dtype;
use crate::types::scratch::Buffer;
use center::center;
pub(super) use center::centered_rows;
use sweep::{MASK_CHUNKS, MASK_LANES, MASK_NOTHING, MAX_ACCUMULATORS, Sweep, accumulators};

/// With more taps than this, only one chunk of their columns stays in the first-level cache from one
/// row to the next.
const MOST_CACHED_TAPS: usize = 16;

/// A tile of a lanewise product.
pub(crate) struct Lanewise<'a> {
    /// The left side, the right one and the results.
    pub(crate) pointers: [&'a Pointer; 3],
    /// The rows, the columns and the taps.
    pub(crate) extent: [usize; 3],
    /// Whether the tile adds to the results. Otherwise it overwrites them.
    pub(crate) resumes: bool,
    /// Whether these are the last taps. Until then, the results of integers hold their sums as `i32`.
    pub(crate) finishes: bool,
    /// The taps come in runs of this many. Within a run, each tap reads in one row what the tap
    /// before it read in the next row, as in a window with a stride of 1.
    pub(crate) sliding: usize,
    /// What is prefetched for each row and panel.
    pub(crate) destination: Option<Plane>,
    /// Room for [`center`].
    pub(crate) centered: Buffer<'a>,
}

/// Whether a lanewise product can multiply sides of these dtypes.
pub(crate) fn takes(dtypes: [Dtype; 2]) -> bool {
    dtypes.iter().all(|dtype| dtype.int_range().is_none())
        || dtypes.iter().all(|dtype| matches!(dtype, Dtype::U8 | Dtype::I8))
}

/// The dtype in which a lanewise product reads a side.
pub(crate) fn dtype_read(dtype: Dtype, is_left: bool) -> Dtype {
    match dtype.int_range() {
        None => Dtype::F32,
        Some(_) if is_left => dtype,
        Some(_) => Dtype::I32,
    }
}

/// Whether a left side of `D` is codes. Otherwise it is `f32`.
#[inline(always)]
const fn is_integer<D: Width>() -> bool {
    D::BITS == u8::BITS
}

/// A bit for each lane of the chunk at `col` that lies within a row of `cols` columns.
#[inline(always)]
fn lanes_in_row(col: usize, cols: usize) -> u32 {
    u32::MAX >> CHUNK.saturating_sub(cols - col)
}

/// Computes a tile, each range of its rows with the least masking that they need.
///
/// # Safety
/// The pointers must cover the tile, and `D` must be the dtype of the left one.
#[inline(always)]
pub(super) unsafe fn multiply<S: RoutineSimd, D: Width>(s: S, tile: &Lanewise<'_>) {
    let &Lanewise { pointers: [left, right, results], extent, resumes, destination, .. } = tile;
    let [rows, cols, taps] = extent;
    // SAFETY: a pointer that is in use always has its picks, if only `Picked::INSIDE`.
    let picked = unsafe { *left.picked };
    // SAFETY: the caller vouches for the pointers.
    let weights = if is_integer::<D>() { unsafe { center(s, tile) } } else { right.data };

    let accumulators = accumulators::<S>();
    let chunks = cols.div_ceil(CHUNK);
    let [_, _, mask_chunk_stride] = picked.steps;
    let masks_vary_along_row = mask_chunk_stride != 0;
    // Where it can, the last chunk overlaps the one before. That is faster than masking a short one.
    let has_short_chunk = cols % CHUNK != 0 && (cols < CHUNK || masks_vary_along_row || resumes);
    let needs_lane_masks = masks_vary_along_row || has_short_chunk;
    let word_outside = if is_integer::<D>() {
        u32::from_ne_bytes([left.zero as u8; WORD_BYTES])
    } else {
        (picked.otherwise as f32).to_bits()
    };
    let outside = [word_outside; CHUNK];
    // To slide, the last rows overlap those before, so they must not be added to the results.
    let slides = accumulators == MAX_ACCUMULATORS && rows >= accumulators && !resumes;
    let sweep = &Sweep {
        left: left.data,
        weights,
        results: results.data,
        picked,
        rows,
        cols,
        taps,
        resumes,
        finishes: tile.finishes,
        sliding: if slides { tile.sliding } else { 1 },
        destination,
        last_chunk_start: if has_short_chunk { (chunks - 1) * CHUNK } else { cols - CHUNK },
        outside: outside.as_ptr().cast(),
    };

    // Each kind of loop is a function of its own, with all the registers to itself.
    macro_rules! run {
        (by_rows: $by_rows:literal, $masking:ident, $rows:expr, $chunks:expr) => {{
            let (rows, chunks) = ($rows, $chunks);
            s.out_of_line(
                #[inline(always)]
                // SAFETY: the sweep describes the caller's tile, and the ranges lie in it.
                move || unsafe { sweep.run::<S, D, $by_rows, $masking>(s, rows, chunks) },
            )
        }};
    }
    if rows == 1 {
        run!(by_rows: false, MASK_LANES, 0..1, 0..chunks);
        return;
    }
    let chunks_per_pass = if taps > MOST_CACHED_TAPS { 1 } else { chunks };
    // No tap of these rows is outside the operand.
    let (inside_start, inside_end) = picked.whole_rows;
    for first_chunk in (0..chunks).step_by(chunks_per_pass) {
        let chunks = || first_chunk..first_chunk + chunks_per_pass;
        let mut row = 0;
        while row < rows {
            let mut inside =
                if row < inside_start { 0 } else { inside_end.min(rows).saturating_sub(row) };
            if inside_end < rows {
                // A loop takes whole sets of rows, and must not run on into those that need masks.
                inside -= inside % accumulators;
            }
            row = if needs_lane_masks {
                run!(by_rows: true, MASK_LANES, row..rows, chunks())
            } else if inside >= accumulators {
                run!(by_rows: true, MASK_NOTHING, row..row + inside, chunks())
            } else {
                let end = if row < inside_start { inside_start.min(rows) } else { rows };
                run!(by_rows: true, MASK_CHUNKS, row..end, chunks())
            };
        }
    }
}
