//! A product in which each lane has its own operands, as a depthwise convolution has.
//!
//! The operands come through the [`Pointer`]s that tile functions use, and `k` is their list of taps.
//! Nothing is put in panels. Integers are summed as `Σ (a - za) b = Σ ab - za Σ b`,
//! once [`center`] has subtracted the zero points from the weights `b`.

mod center;
mod indirection;
mod masked;
mod outside;
mod sweep;
mod whole;

use super::{Epilogue, WORD_BYTES};
use crate::simd::{CHUNK, RoutineSimd, Width};
use crate::tile::Pointer;
use crate::types::Dtype;
use crate::types::scratch::Buffer;
use center::center;
pub(super) use center::centered_rows;
use indirection::SET_ROWS;
use sweep::Sweep;
pub(super) use whole::narrow_lanes;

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
    /// Whether each row has one `f32` weight of its own for each tap, which all its lanes share, as each pixel has in a
    /// dynamic filter. Otherwise all rows share their weights.
    pub(crate) has_row_weights: bool,
    /// If this is present, these are the last taps, and write the output in the place of the results.
    /// The product must [be able to](super::Product::can_finish_lanewise).
    pub(crate) epilogue: Option<&'a Epilogue<'a>>,
    pub(crate) lines: Option<Lines<'a>>,
    /// Room for [`center`], and whether that holds these weights already.
    pub(crate) centered: Buffer<'a>,
    pub(crate) is_centered: bool,
}

/// Later lines of an image, which a product may go on to. It takes all or none.
/// They have the tile's masks, weights and buffer of results.
#[derive(Clone, Copy)]
pub(crate) struct Lines<'a> {
    pub(crate) later: usize,
    /// The bytes from line to line, on the left side and in the output of an epilogue.
    pub(crate) left_bytes: isize,
    pub(crate) output_bytes: isize,
    /// It must be called between lines. In it the executor runs the instructions that use the results, and those that
    /// stage the next line's inputs.
    pub(crate) start_next: &'a dyn Fn(),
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
    /// Whether single lanes must be masked, if the shortest block has `narrow_lanes`. Where it can, the last
    /// block of a row overlaps the one before instead, which is faster. On the scalar backend masks cost next to nothing.
    #[inline(always)]
    pub(super) fn needs_lane_masks(&self, narrow_lanes: usize) -> bool {
        let [rows, cols, _] = self.extent;
        // SAFETY: a pointer that is in use always has its picks, if only `Picked::INSIDE`.
        let [_, _, mask_chunk_stride] = unsafe { (*self.pointers[0].picked).steps };
        let is_scalar = narrow_lanes == 1;
        let has_short_block = cols < narrow_lanes || self.resumes && cols % narrow_lanes != 0;
        is_scalar || rows == 1 || mask_chunk_stride != 0 || has_short_block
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

/// Computes a tile, with the least masking that it needs.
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
    let outside = if is_integer::<D>() {
        u32::from_ne_bytes([left.zero as u8; WORD_BYTES])
    } else {
        (picked.otherwise as f32).to_bits()
    };
    // To slide, the last rows overlap those before, so they must not be added to the results.
    let slides = rows >= SET_ROWS && !resumes && !needs_lane_masks && !tile.has_row_weights;
    let mut sweep = Sweep {
        left: left.data,
        weights,
        has_row_weights: tile.has_row_weights,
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
        outside,
        remainders: None,
    };
    let mut remainders = outside::Remainders::uninit();
    if const { !is_integer::<D>() && S::LANES > 1 } && sweep.sliding.is_some() {
        // SAFETY: the sweep describes the caller's tile, and slides.
        sweep =
            unsafe { outside::without_outside_lines(s, &sweep, &mut remainders) }.unwrap_or(sweep);
    }
    let sweep = &sweep;

    // Each kind of loop is a function of its own, with all the registers to itself.
    macro_rules! run_masked {
        (by_rows: $by_rows:literal, $columns:expr) => {{
            let columns = $columns;
            s.out_of_line(
                #[inline(always)]
                // SAFETY: the sweep describes the caller's tile, and has these columns.
                move || unsafe { sweep.run_masked::<S, D, $by_rows>(s, columns) },
            )
        }};
    }
    if const { masked::accumulators::<S>() > 1 } && rows == 1 {
        return run_masked!(by_rows: false, 0..cols);
    }
    if const { S::LANES > 1 } && !needs_lane_masks {
        // SAFETY: the sweep describes the caller's tile, and so does each that `each_set` makes of it.
        return unsafe {
            sweep.each_set(tile.lines, &|sweep, sets, columns| {
                sweep.run_whole::<S, D>(s, sets, columns)
            })
        };
    }
    for columns in sweep.passes(0..cols) {
        run_masked!(by_rows: true, columns);
    }
}
