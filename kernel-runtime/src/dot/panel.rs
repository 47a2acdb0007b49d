//! Weights as microkernels read them: panels of 32 columns, side by side.
//!
//! Floats lie as `[k][32]`. Integers lie as `[k / step][32]` words of 32 bits, each with a *step*
//! of four bytes or eight nibbles that follow one another along `k`. They are unsigned: a signed
//! code has its top bit flipped, and [`bias`] added to its zero point.

use super::factor::{Matrix, Planes};
use super::tiling::Arena;
use crate::codec::each_part;
use crate::routines::copy::{Grid, copy};
use crate::simd::{self, CHUNK, Int, Simd};
use crate::{Backend, Dtype};
use core::ops::Range;

/// The columns in a panel.
pub(super) const PANEL: usize = CHUNK;
/// The bytes in one step of a panel.
pub(super) const STEP_BYTES: usize = 4 * PANEL;

/// The codes in a word.
#[inline(always)]
pub(super) fn step(dtype: Dtype) -> usize {
    if dtype.bits() == 4 { 8 } else { 4 }
}

/// What makes the codes of a dtype unsigned.
pub(super) fn bias(dtype: Dtype) -> i32 {
    dtype.int_range().map_or(0, |(least, _)| -least)
}

/// A stretch of a panel of integers.
#[derive(Clone, Copy)]
pub(super) struct Panel {
    pub(super) words: *const u8,
    pub(super) planes: Planes,
}

/// Where a stretch of integers that are not packed becomes a panel.
#[derive(Clone, Copy)]
pub(super) struct Buffers {
    words: *mut u8,
    planes: (*mut f32, *mut i32),
}

impl Buffers {
    /// Room for up to `depth` positions along `k`, in up to `groups` groups.
    pub(super) fn new(
        weights: &Matrix<'_>,
        depth: usize,
        groups: usize,
        arena: &mut Arena,
    ) -> Self {
        let is_staged = usize::from(weights.packed.is_none() && weights.is_integer());
        Self {
            words: arena.take(is_staged * depth.div_ceil(step(weights.dtype)) * STEP_BYTES),
            planes: arena.take_planes(weights.plane_rows(groups), is_staged * PANEL),
        }
    }
}

impl Matrix<'_> {
    /// The number of the packed panel that starts at a column.
    pub(super) fn panel_number(&self, col: usize) -> usize {
        (self.codes.offset as usize + col) / PANEL
    }

    /// The panel of some integer columns, from a stretch of `k` that starts on a step.
    ///
    /// # Safety
    /// The columns, the stretch and its groups must exist, and fit the buffers.
    pub(super) unsafe fn panel(
        &self,
        backend: Backend,
        cols: Range<usize>,
        along: Range<usize>,
        groups: Range<usize>,
        buffers: Buffers,
    ) -> Panel {
        if let Some(packed) = self.packed {
            let number = self.panel_number(cols.start);
            let skipped = along.start / step(self.dtype) * STEP_BYTES;
            let planes = packed.planes(number).skip(groups.start);
            return Panel { words: packed.codes(number).wrapping_add(skipped), planes };
        }
        let from = self.codes.from(cols.start, along.start);
        // SAFETY: the contract is the same.
        unsafe {
            write_words(backend, self.dtype, from, cols.len(), along.len(), buffers.words);
            let planes =
                self.planes(backend, cols, groups, bias(self.dtype), buffers.planes, PANEL);
            Panel { words: buffers.words, planes }
        }
    }
}

/// Writes up to 32 lines of `depth` codes as whole steps of a panel.
unsafe fn write_words(
    backend: Backend,
    dtype: Dtype,
    from: Grid,
    lines: usize,
    depth: usize,
    to: *mut u8,
) {
    /// The positions along `k` that are gathered at a time, where the layout calls for that.
    const STRIP: usize = 128;
    let (step, steps) = (step(dtype), depth.div_ceil(step(dtype)));
    let on_bytes = |elements: isize| dtype.bits() == 8 || elements % 2 == 0;
    let first = from.base.wrapping_offset(dtype.byte_of(from.offset));
    let is_along_k = from.col == 1 && from.row % step as isize == 0;
    let is_across = from.row == 1 && lines == PANEL && on_bytes(from.col);
    let direct = if on_bytes(from.offset) && (is_along_k || is_across) { depth / step } else { 0 };
    // SAFETY: each branch reads codes of the caller's lines, and writes its own steps.
    unsafe {
        if is_along_k {
            if lines < PANEL {
                to.write_bytes(0, direct * STEP_BYTES);
            }
            let words = Grid { base: first, offset: 0, row: 1, col: from.row / step as isize };
            copy(backend, Dtype::I32, words, Grid::rows(to, PANEL), direct, lines);
        } else {
            interleave(backend, dtype, first, dtype.byte_of(from.col), to, direct);
        }
        if direct < steps {
            let mut strip = [0_u8; STRIP * PANEL];
            let (strip, pitch) = (strip.as_mut_ptr(), dtype.bytes_for(PANEL) as isize);
            for at in (direct * step..depth).step_by(STRIP) {
                let (len, to) = (STRIP.min(depth - at), to.add(at / step * STEP_BYTES));
                let from = from.from(0, at).transposed();
                copy(backend, dtype, from, Grid::rows(strip, PANEL), len, lines);
                interleave(backend, dtype, strip, pitch, to, len.div_ceil(step));
            }
        }
        match dtype {
            Dtype::I8 => flip(backend, to, steps, 0x8080_8080),
            Dtype::I4 => flip(backend, to, steps, 0x8888_8888),
            _ => {}
        }
    }
}

dispatch!(unsafe fn interleave(dtype: Dtype, from: *const u8, pitch: isize, to: *mut u8, steps: usize) = interleave_with[];);
dispatch!(unsafe fn flip(words: *mut u8, steps: usize, bits: u32) = flip_with[];);

/// Makes words of rows of 32 codes that are `pitch` bytes apart.
#[inline(always)]
unsafe fn interleave_with<S: Simd>(
    s: S,
    dtype: Dtype,
    from: *const u8,
    pitch: isize,
    to: *mut u8,
    steps: usize,
) {
    macro_rules! with_bits {
        ($bits:literal) => {
            for step in 0..steps {
                let mut words = s.chunk(s.i32(0));
                // SAFETY: the caller vouches for the rows of each step, and for its words.
                unsafe {
                    for place in 0..32 / $bits {
                        let row = from.offset((step * (32 / $bits) + place) as isize * pitch);
                        each_part!(part of S {
                            let codes = s.load_ints::<$bits, false>(row, part);
                            words[part] = words[part] | codes.shift_left($bits * place as u32);
                        });
                    }
                    simd::store(to, step, words);
                }
            }
        };
    }
    if dtype.bits() == 4 { with_bits!(4) } else { with_bits!(8) }
}

#[inline(always)]
unsafe fn flip_with<S: Simd>(s: S, words: *mut u8, steps: usize, bits: u32) {
    for part in 0..steps * S::PARTS {
        // SAFETY: the caller vouches for the steps.
        unsafe { simd::store(words, part, s.i32(bits as i32) ^ simd::load(s, words, part)) }
    }
}
