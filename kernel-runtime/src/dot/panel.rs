//! The right operand as microkernels read it: panels of 16 columns, side by side.
//!
//! A panel of floats has a row for each position of the summed loop. One of integers has a row of
//! 32-bit words for each *step* of four bytes or eight nibbles that follow one another along that
//! loop. They are unsigned: a signed code has its top bit flipped, and [`bias`] added to its zero point.

use super::side::{Plane, SideLayout, SideReaders, StagedRanges};
use super::{Buffers, Product, ProductTile};
use crate::read::LoopRange;
use crate::read::copy::{Grid, Move};
use crate::simd::{self, CHUNK, In, Int, Simd, Width};
use crate::types::Dtype;
use crate::types::dtype::U4;
use crate::types::scratch::{Budget, Buffer};

/// The columns in a panel.
pub(crate) const PANEL: usize = 16;
/// The bytes in a row of a panel of 32-bit numbers.
pub(super) const ROW_BYTES: usize = 4 * PANEL;
/// The positions that are gathered at a time, where the layout calls for that.
pub(super) const GATHERED: usize = 64;

/// The codes in a word.
#[inline(always)]
pub(super) fn step(dtype: Dtype) -> usize {
    if dtype.bits() == 4 { 8 } else { 4 }
}

/// What makes the codes of a dtype unsigned.
pub(super) fn bias(dtype: Dtype) -> i32 {
    dtype.int_range().map_or(0, |(least, _)| -least)
}

/// Panels of integers, from the step and the group in which a piece starts.
#[derive(Clone, Copy)]
pub(super) struct Panels {
    pub(super) words: Plane,
    pub(super) scales: Plane,
    pub(super) zeros: Plane,
}

/// The parameters of a panel of an operand that has no arrays of them.
pub(super) struct Shared([f32; PANEL], [i32; PANEL]);

impl Shared {
    pub(super) fn of(factor: &SideReaders<'_>) -> Self {
        let (scale, zero) = factor.shared;
        Self([scale; PANEL], [zero + bias(factor.elements.strides.dtype); PANEL])
    }

    pub(super) fn zero(&self) -> i32 {
        self.1[0]
    }
}

/// Takes the buffers that [`of_piece`] needs, but for the strip, whose bytes it gives.
pub(super) fn lay_out(
    form: &SideLayout,
    pitch: usize,
    piece: usize,
    buffers: &mut Buffers,
    budget: &mut Budget,
) -> usize {
    if form.packing.is_some() {
        return 0;
    }
    buffers.right.elements =
        budget.take_array::<u32>((piece.div_ceil(step(form.dtype)) + 1) * pitch);
    buffers.right.planes = form.take_planes(pitch, piece, budget);
    GATHERED.min(piece.next_multiple_of(8) + 8) * pitch
}

/// The panels of a piece, and whether they were staged just now.
pub(super) fn of_piece(
    product: &Product,
    piece: &ProductTile<'_>,
    shared: &Shared,
    held: &mut StagedRanges,
) -> (Panels, bool) {
    let (form, &ProductTile { ref right, cols, k: depth, scratch, .. }) = (&product.right, piece);
    let or_shared = |words, [scales, zeros]: [Option<Plane>; 2]| Panels {
        words,
        scales: scales.unwrap_or(Plane::fixed(&shared.0)),
        zeros: zeros.unwrap_or(Plane::fixed(&shared.1)),
    };
    if let Some(packing) = &form.packing {
        let first = piece.first_column(product) / PANEL;
        let planes = packing
            .planes(right.packed)
            .map(|plane| Some(plane?.from(depth.start / form.group, first)));
        return (
            or_shared(
                packing.elements(right.packed).from(depth.start / step(form.dtype), first),
                planes,
            ),
            true,
        );
    }
    let (is_new, pitch) = (right.is_new(held, cols, depth), cols.len.next_multiple_of(CHUNK));
    let (words, planes) =
        (scratch.region(product.buffers.right.elements), product.buffers.right.planes);
    if is_new {
        write_words(right, cols, depth, words, scratch.region(product.buffers.strip));
    }
    let buffers = (planes.map(|region| scratch.region(region)), pitch);
    let planes = right.planes(form, [cols, depth], buffers, is_new.then(|| bias(form.dtype)));
    let in_panels = |plane: Plane| Plane { n_stride: ROW_BYTES as isize, ..plane };
    let words = in_panels(Plane { at: words.at(0, 0), k_stride: 4 * pitch as isize, n_stride: 0 });
    (or_shared(words, planes.map(|plane| plane.map(in_panels))), is_new)
}

/// Writes a row of words for each step that `depth` touches. The rows are whole chunks.
pub(super) fn write_words(
    factor: &SideReaders<'_>,
    cols: LoopRange,
    depth: LoopRange,
    to: Buffer<'_>,
    strip: Buffer<'_>,
) {
    let codes = &factor.elements;
    let (dtype, cpu, pitch) = (codes.strides.dtype, codes.cpu, cols.len.next_multiple_of(CHUNK));
    let (step, lead) = (step(dtype), depth.start % step(dtype));
    let depth = LoopRange { start: depth.start - lead, len: depth.len + lead, ..depth };
    let words = to.items::<u32>(depth.len.div_ceil(step) * pitch);
    let has_words = |grid: &Grid| {
        grid.row == 1 && grid.col % step as isize == 0 && (step == 4 || grid.offset % 2 == 0)
    };
    let mut done = 0;
    if let Some(grid) = codes.in_place(depth, cols).filter(has_words) {
        let base = grid.base.wrapping_offset(dtype.byte_of(grid.offset));
        let (from, steps) =
            (Grid { base, offset: 0, row: 1, col: grid.col / step as isize }, depth.len / step);
        to.fill(if cols.len < pitch { steps * pitch } else { 0 }, 0_u32);
        // SAFETY: these words are codes of the piece, and the buffer has their rows.
        unsafe { Move::new(from, Grid::rows(words, pitch), steps, cols.len) }.copy(cpu, Dtype::I32);
        done = steps * step;
    }
    for start in (done..depth.len).step_by(GATHERED) {
        let own = LoopRange {
            start: depth.start + start,
            len: GATHERED.min(depth.len - start),
            pitch,
            ..depth
        };
        let bytes = dtype.bytes_for(own.len.next_multiple_of(step) * pitch);
        strip.fill(
            if cols.len < pitch || !own.len.is_multiple_of(step) || step == 8 { bytes } else { 0 },
            0_u8,
        );
        codes.fill(&[own, cols], strip, dtype, factor.code_outside());
        interleave(
            cpu,
            dtype,
            strip,
            to.skip(4 * (start / step) * pitch),
            own.len.div_ceil(step),
            pitch,
        );
    }
    if bias(dtype) != 0 {
        flip(
            cpu,
            to,
            depth.len.div_ceil(step) * pitch,
            if step == 8 { 0x8888_8888 } else { 0x8080_8080 },
        );
    }
}

dispatch!(fn interleave(dtype: Dtype, from: Buffer<'_>, to: Buffer<'_>, steps: usize, pitch: usize) = interleave_any[];);
dispatch!(fn flip(words: Buffer<'_>, len: usize, bits: u32) = flip_with[];);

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

/// Makes words of rows of `pitch` codes, which have been written.
#[inline(always)]
fn interleave_with<S: Simd, D: Width>(
    s: S,
    from: Buffer<'_>,
    to: Buffer<'_>,
    steps: usize,
    pitch: usize,
) {
    let (from, to, chunks) =
        (from.at(0, 4 * steps * pitch), to.at(0, 4 * steps * pitch), pitch / CHUNK);
    for (step, chunk) in (0..steps).flat_map(|step| (0..chunks).map(move |chunk| (step, chunk))) {
        let mut words = s.chunk(s.i32(0));
        for place in 0..32 / D::BITS {
            let row = step * (32 / D::BITS as usize) + place as usize;
            // SAFETY: the buffer has the rows of each step.
            let codes = unsafe { In::<D>::new(from.add((row * chunks + chunk) * D::CHUNK_BYTES)) };
            each_vector!(nth of S { words[nth] = words[nth] | s.load_ints(codes, nth).shift_left(D::BITS * place) });
        }
        // SAFETY: the buffer has a row of words for each step.
        unsafe { simd::store(to, step * chunks + chunk, words) }
    }
}

#[inline(always)]
fn flip_with<S: Simd>(s: S, words: Buffer<'_>, len: usize, bits: u32) {
    let words = words.at(0, 4 * len);
    for nth in 0..len / S::LANES {
        // SAFETY: the words are in the buffer, and have been written.
        unsafe { simd::store(words, nth, s.i32(bits as i32) ^ simd::load(s, words, nth)) }
    }
}
