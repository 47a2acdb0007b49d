//! The right side as microkernels read it: panels of 16 columns, side by side.
//!
//! A panel of floats has a row for each position along `k`. A panel of integers has a row of 32-bit
//! words for each *step*, which is four bytes or eight nibbles that follow one another along `k`.
//! Bytes are signed and nibbles unsigned. Any other code has its top bit flipped, and [`bias`] added
//! to its zero point. The codes that pad the last step are 0.

use super::side::{Plane, SideReaders, StagedRanges};
use super::{Buffers, Product, ProductTile, WORD_BYTES};
use crate::read::LoopRange;
use crate::read::copy::{Grid, Move};
use crate::simd::{self, CHUNK, In, Int, Simd, Width};
use crate::types::Dtype;
use crate::types::dtype::U4;
use crate::types::scratch::{Budget, Buffer};

/// The columns in a panel. A row of them is one cache line, and whole vectors on every backend.
pub(crate) const PANEL: usize = 16;
/// The bytes in a row of a panel of 32-bit numbers.
pub(super) const ROW_BYTES: usize = WORD_BYTES * PANEL;
/// The positions along `k` that are gathered at a time, where codes cannot be copied as whole words.
pub(super) const GATHERED: usize = 64;
/// The positions along `k` in a word of bytes, and in a word of nibbles.
pub(crate) const BYTE_STEP: usize = 4;
pub(super) const NIBBLE_STEP: usize = 8;

/// The codes of a dtype that fit a word.
#[inline(always)]
pub(super) fn step(dtype: Dtype) -> usize {
    if dtype.bits() == 4 { NIBBLE_STEP } else { BYTE_STEP }
}

/// What is added to the codes of a dtype to make them signed bytes, or nibbles that are not negative.
pub(super) fn bias(dtype: Dtype) -> i32 {
    match dtype {
        Dtype::U8 => -128,
        Dtype::I4 => 8,
        _ => 0,
    }
}

/// Panels of integers, from the step and the group in which a k block starts.
#[derive(Clone, Copy)]
pub(super) struct Panels {
    pub(super) words: Plane,
    pub(super) scales: Plane,
    pub(super) zeros: Plane,
}

/// One row of parameters, which serves every panel and group of a side that has no arrays of them.
pub(super) struct SharedParameters {
    scales: [f32; PANEL],
    zeros: [i32; PANEL],
}

impl SharedParameters {
    pub(super) fn of(side: &SideReaders<'_>) -> Self {
        let zero = side.shared_zero + bias(side.elements.strides.dtype);
        Self { scales: [side.shared_scale; PANEL], zeros: [zero; PANEL] }
    }

    /// The zero point, with its bias.
    pub(super) fn zero(&self) -> i32 {
        self.zeros[0]
    }

    /// Panels that point to `self` for whichever parameters have no plane.
    fn complete(&self, words: Plane, [scales, zeros]: [Option<Plane>; 2]) -> Panels {
        Panels {
            words,
            scales: scales.unwrap_or(Plane::fixed(&self.scales)),
            zeros: zeros.unwrap_or(Plane::fixed(&self.zeros)),
        }
    }
}

/// Takes the buffers that [`of_tile`] needs. Packed weights need none.
pub(super) fn lay_out(product: &Product, buffers: &mut Buffers, budget: &mut Budget) {
    let &Product { ref right, width, k_block, .. } = product;
    let mut gathered = 0;
    if right.packing.is_none() {
        // A k block that starts inside a step touches one more.
        let steps = k_block.div_ceil(step(right.dtype)) + 1;
        buffers.right.elements = budget.take_array::<u32>(steps * width);
        buffers.right.parameters = right.take_group_parameters(width, k_block, budget);
        gathered = GATHERED.min(k_block.next_multiple_of(NIBBLE_STEP) + NIBBLE_STEP);
    }
    buffers.strip = budget.take(gathered * width);
}

/// The panels of a tile's k block, and whether they may differ from those of the last call.
pub(super) fn of_tile(
    product: &Product,
    tile: &ProductTile<'_>,
    shared: &SharedParameters,
    staged: &mut StagedRanges,
) -> (Panels, bool) {
    let layout = &product.right;
    let &ProductTile { ref right, cols, k, scratch, .. } = tile;
    if let Some(packing) = &layout.packing {
        let panel = tile.packed_start.column / PANEL;
        let words = packing.elements(right.packed).from(k.start / step(layout.dtype), panel);
        let parameters = packing
            .parameters(right.packed)
            .map(|plane| Some(plane?.from(k.start / layout.group, panel)));
        return (shared.complete(words, parameters), true);
    }

    let is_new = right.needs_staging(staged, cols, k);
    let pitch = cols.len.next_multiple_of(CHUNK);
    let words = scratch.region(product.buffers.right.elements);
    if is_new {
        write_words(right, cols, k, words, scratch.region(product.buffers.strip));
    }
    (with_parameters(product, tile, shared, side_by_side(words.at(0, 0), pitch), is_new), is_new)
}

/// Some words with the parameters of a tile's k block, which is not packed. Those are staged if it `is_new`.
pub(super) fn with_parameters(
    product: &Product,
    tile: &ProductTile<'_>,
    shared: &SharedParameters,
    words: Plane,
    is_new: bool,
) -> Panels {
    let &ProductTile { ref right, cols, k, scratch, .. } = tile;
    let buffers = product.buffers.right.parameters_in(scratch);
    let fill_with_bias = is_new.then(|| bias(product.right.dtype));
    let parameters = right
        .parameter_planes(
            &product.right,
            [cols, k],
            buffers,
            cols.len.next_multiple_of(CHUNK),
            fill_with_bias,
        )
        .map(|plane| Some(Plane { n_stride: ROW_BYTES as isize, ..plane? }));
    shared.complete(words, parameters)
}

/// Rows of `pitch` 32-bit numbers, seen as panels.
#[inline]
pub(super) fn side_by_side(at: *const u8, pitch: usize) -> Plane {
    Plane { at, k_stride: (WORD_BYTES * pitch) as isize, n_stride: ROW_BYTES as isize }
}

/// Writes a row of words for each step that `k` touches. The rows are padded to whole chunks.
pub(super) fn write_words(
    side: &SideReaders<'_>,
    cols: LoopRange,
    k: LoopRange,
    to: Buffer<'_>,
    strip: Buffer<'_>,
) {
    let dtype = side.elements.strides.dtype;
    let cpu = side.elements.cpu;
    let pitch = cols.len.next_multiple_of(CHUNK);
    let step = step(dtype);
    let lead = k.start % step;
    let k = LoopRange { start: k.start - lead, len: k.len + lead, ..k };
    let word_count = k.len.div_ceil(step) * pitch;

    let flipped_bits: u8 = match dtype {
        Dtype::U8 => 0x80,
        Dtype::I4 => 0x88,
        _ => 0,
    };

    let copied = copy_whole_words(side, cols, k, to);
    for start in (copied..k.len).step_by(GATHERED) {
        let len = GATHERED.min(k.len - start);
        // All that is interleaved must be initialized, and so must any byte that a nibble goes into.
        if cols.len < pitch || !len.is_multiple_of(step) || step == NIBBLE_STEP {
            strip.fill(dtype.bytes_for(len.next_multiple_of(step) * pitch), flipped_bits);
        }
        let gathered = LoopRange { start: k.start + start, len, pitch, ..k };
        side.elements.fill(&[gathered, cols], strip, dtype, side.code_outside());
        let rows = to.skip(WORD_BYTES * (start / step) * pitch);
        interleave(cpu, dtype, strip, rows, len.div_ceil(step), pitch);
    }
    if flipped_bits != 0 {
        flip(cpu, to, word_count, flipped_bits);
    }
}

/// Where codes are dense along `k`, each step is already a word, and a transpose of 32-bit elements
/// makes the panels. Does that for the whole steps of `k`, and returns how many positions they have.
fn copy_whole_words(
    side: &SideReaders<'_>,
    cols: LoopRange,
    k: LoopRange,
    to: Buffer<'_>,
) -> usize {
    let dtype = side.elements.strides.dtype;
    let pitch = cols.len.next_multiple_of(CHUNK);
    let step = step(dtype);
    let words = to.items::<u32>(k.len.div_ceil(step) * pitch);
    let has_words = |grid: &Grid| {
        let starts_on_byte = step == BYTE_STEP || grid.offset % 2 == 0;
        grid.row == 1 && grid.col % step as isize == 0 && starts_on_byte
    };
    let Some(grid) = side.elements.in_place(k, cols).filter(has_words) else { return 0 };

    let base = grid.base.wrapping_offset(dtype.byte_of(grid.offset));
    let from = Grid { base, offset: 0, row: 1, col: grid.col / step as isize };
    let steps = k.len / step;
    if cols.len < pitch {
        to.fill(steps * pitch, 0_u32);
    }
    // SAFETY: these words hold only codes of the tile, and the buffer has a row for each step.
    let transpose = unsafe { Move::new(from, Grid::rows(words, pitch), steps, cols.len) };
    transpose.copy(side.elements.cpu, Dtype::I32);
    steps * step
}

dispatch!(fn interleave(dtype: Dtype, from: Buffer<'_>, to: Buffer<'_>, steps: usize, pitch: usize) = interleave_any[];);
dispatch!(pub(super) fn flip(words: Buffer<'_>, len: usize, bits: u8) = flip_with[];);

#[inline(always)]
fn interleave_any<S: Simd>(
    s: S,
    dtype: Dtype,
    from: Buffer<'_>,
    to: Buffer<'_>,
    steps: usize,
    pitch: usize,
) {
    match dtype.bits() {
        4 => interleave_with::<S, U4>(s, from, to, steps, pitch),
        _ => interleave_with::<S, u8>(s, from, to, steps, pitch),
    }
}

/// Makes one row of words from each four or eight rows of `pitch` codes, which have been written.
#[inline(always)]
fn interleave_with<S: Simd, D: Width>(
    s: S,
    from: Buffer<'_>,
    to: Buffer<'_>,
    steps: usize,
    pitch: usize,
) {
    let from = from.at(0, WORD_BYTES * steps * pitch);
    let to = to.at(0, WORD_BYTES * steps * pitch);
    let chunks = pitch / CHUNK;
    let codes_per_word = u32::BITS / D::BITS;
    for (step, chunk) in (0..steps).flat_map(|step| (0..chunks).map(move |chunk| (step, chunk))) {
        let mut words = s.chunk(s.i32(0));
        for place in 0..codes_per_word {
            let row = step * codes_per_word as usize + place as usize;
            // SAFETY: `from` was checked to have the rows of each step.
            let codes = unsafe { In::<D>::new(from.add((row * chunks + chunk) * D::CHUNK_BYTES)) };
            each_vector!(nth of S {
                words[nth] = words[nth] | s.load_ints(codes, nth).shift_left(D::BITS * place)
            });
        }
        // SAFETY: `to` was checked to have a row of words for each step.
        unsafe { simd::store(to, step * chunks + chunk, words) }
    }
}

dispatch!(pub(super) fn copy_flipped(from: &[u8], to: Buffer<'_>, bits: u8) = copy_flipped_with[];);

/// Copies bytes, with the same `bits` flipped in each. The loop vectorizes.
#[inline(always)]
fn copy_flipped_with<S: Simd>(_: S, from: &[u8], to: Buffer<'_>, bits: u8) {
    to.fill_with(from.len(), |i| from[i] ^ bits);
}

/// Flips the same `bits` in each byte of `len` words, which are whole vectors.
#[inline(always)]
fn flip_with<S: Simd>(s: S, words: Buffer<'_>, len: usize, bits: u8) {
    let bits = i32::from_ne_bytes([bits; WORD_BYTES]);
    let words = words.at(0, WORD_BYTES * len);
    for nth in 0..len / S::LANES {
        // SAFETY: the words are in the buffer, and have been written.
        unsafe { simd::store(words, nth, s.i32(bits) ^ simd::load(s, words, nth)) }
    }
}
