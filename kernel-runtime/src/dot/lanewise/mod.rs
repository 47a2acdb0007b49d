//! A product in which each lane has its own operands, as a depthwise convolution has.
//!
//! The operands come through the [`Pointer`]s that tile functions use, and `k` is their list of taps.
//! Nothing is put in panels. Integers are summed as `Σ (a - za) b = Σ ab - za Σ b`,
//! once [`center`] has subtracted the zero points from the weights `b`.

mod center;
mod outside;
mod sweep;

use super::{Epilogue, WORD_BYTES};
use crate::simd::{CHUNK, RoutineSimd, Width};
use crate::tile::Pointer;
use crate::types::Dtype;
use crate::types::scratch::{Buffer, IS_SMALL};
use center::center;
pub(super) use center::centered_rows;
pub(super) use sweep::narrow_lanes;
use sweep::{Masked, Sweep, Whole, accumulators};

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
    /// Those of a whole product stay so.
    pub(crate) finishes: bool,
    pub(crate) sliding: Option<Sliding>,
    /// If this is present, these are the last taps, and write the output in the place of the results.
    /// The product must [be able to](super::Product::can_finish_lanewise).
    pub(crate) epilogue: Option<&'a Epilogue<'a>>,
    /// Room for [`center`], and whether that holds these weights already.
    pub(crate) centered: Buffer<'a>,
    pub(crate) is_centered: bool,
}

/// How the windows of neighbouring rows overlap, so that they can share their loads.
#[derive(Clone, Copy)]
pub(crate) struct Sliding {
    /// The taps come in runs of this many, which are evenly spaced.
    pub(crate) run: u8,
    /// The next row is so many of those taps further on: 1 or 2.
    pub(crate) stride: u8,
}

impl Lanewise<'_> {
    /// Whether single lanes must be masked, if the shortest block has `block_lanes`. Where it can, the last
    /// block of a row overlaps the one before instead, which is faster.
    #[inline(always)]
    pub(super) fn needs_lane_masks(&self, block_lanes: usize) -> bool {
        let [rows, cols, _] = self.extent;
        // SAFETY: a pointer that is in use always has its picks, if only `Picked::INSIDE`.
        let [_, _, mask_chunk_stride] = unsafe { (*self.pointers[0].picked).steps };
        let has_short_block = cols < block_lanes || self.resumes && cols % block_lanes != 0;
        rows == 1 || mask_chunk_stride != 0 || has_short_block
    }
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
    let &Lanewise { pointers: [left, right, results], extent, resumes, epilogue, .. } = tile;
    let [rows, cols, taps] = extent;
    // SAFETY: a pointer that is in use always has its picks, if only `Picked::INSIDE`.
    let picked = unsafe { *left.picked };
    // SAFETY: the caller vouches for the pointers.
    let weights = if is_integer::<D>() { unsafe { center(s, tile) } } else { right.data };

    let needs_lane_masks = tile.needs_lane_masks(narrow_lanes::<S>());
    let [_, _, mask_chunk_stride] = picked.steps;
    let accumulators = accumulators::<S, Whole<false, false>>();
    let word_outside = if is_integer::<D>() {
        u32::from_ne_bytes([left.zero as u8; WORD_BYTES])
    } else {
        (picked.otherwise as f32).to_bits()
    };
    let outside = [word_outside; CHUNK];
    // To slide, the last rows overlap those before, so they must not be added to the results.
    let slides = accumulators > 1 && rows >= accumulators && !resumes && !needs_lane_masks;
    let mut sweep = Sweep {
        left: left.data,
        weights,
        results: results.data,
        picked,
        rows,
        cols,
        taps,
        resumes,
        finishes: tile.finishes,
        sliding: tile.sliding.filter(|sliding| slides && taps.is_multiple_of(sliding.run.into())),
        epilogue,
        can_overlap: mask_chunk_stride == 0 && !resumes,
        outside: outside.as_ptr().cast(),
        remainders: None,
    };
    let mut remainders = outside::Remainders::uninit();
    if const { !IS_SMALL && !is_integer::<D>() && S::LANES > 1 } && sweep.sliding.is_some() {
        // SAFETY: the sweep describes the caller's tile, and slides.
        sweep =
            unsafe { outside::without_outside_lines(s, &sweep, &mut remainders) }.unwrap_or(sweep);
    }
    let sweep = &sweep;

    // Each kind of loop is a function of its own, with all the registers to itself.
    macro_rules! run {
        (by_rows: $by_rows:literal, $blocks:ty, $rows:expr, $columns:expr) => {{
            let (rows, columns) = ($rows, $columns);
            s.out_of_line(
                #[inline(always)]
                // SAFETY: the sweep describes the caller's tile, and the ranges lie in it.
                move || unsafe { sweep.run::<S, D, $by_rows, $blocks>(s, rows, columns) },
            )
        }};
    }
    if rows == 1 {
        run!(by_rows: false, Masked, 0..1, 0..cols);
        return;
    }
    let cols_per_pass = if sweep.taps > MOST_CACHED_TAPS { CHUNK } else { cols };
    // No tap of these rows is outside the operand.
    let (inside_start, inside_end) = sweep.picked.interior.whole_rows;
    for first_col in (0..cols).step_by(cols_per_pass) {
        let columns = || first_col..cols.min(first_col + cols_per_pass);
        let mut row = 0;
        while row < rows {
            let mut inside =
                if row < inside_start { 0 } else { inside_end.min(rows).saturating_sub(row) };
            if inside_end < rows {
                // A loop takes whole sets of rows, and must not run on into those that need masks.
                inside -= inside % accumulators;
            }
            row = if needs_lane_masks {
                run!(by_rows: true, Masked, row..rows, columns())
            } else if const { S::LANES > 1 } && inside >= accumulators {
                run!(by_rows: true, Whole<false, false>, row..row + inside, columns())
            } else {
                // Without vectors, the test of a tap costs nothing beside its chunk, so this loop takes all rows.
                let has_later_loop = S::LANES > 1 && row < inside_start;
                let end = if has_later_loop { inside_start.min(rows) } else { rows };
                run!(by_rows: true, Whole<true, false>, row..end, columns())
            };
        }
    }
}
