//! The routines that are compiled for each format that a program uses.
//!
//! Each reads *panels*, which hold one block of each of 16 lines, with a line in each lane.

use crate::codec::block::{BlockLanes, Layout};
use crate::dot::panel::{BYTE_STEP, ROW_BYTES};
use crate::simd::{self, Real, RoutineSimd};
use crate::types::format::{FloatRow, Grouping, LANES, LoneRow, MAX_TERMS, Parts, Routines, Term};
use crate::types::scratch::LINE;
use core::cell::Cell;
use core::ops::Range;

impl Routines {
    /// Compiles the routines of a format, for each backend.
    #[must_use]
    pub const fn of<F: Layout>() -> Self {
        const {
            assert!(
                cfg!(target_endian = "little"),
                "block formats are not supported on a big-endian target"
            )
        };
        Self {
            decode: &const {
                crate::__with_vector_backends!(__routines decode<F: Layout> (panel: *const u8, elements: Range<usize>, to: *mut f32, pitch: usize))
            },
            multiply_floats: &const {
                crate::__with_vector_backends!(__routines multiply_floats<F: Layout> (row: &FloatRow))
            },
            split: &const {
                crate::__with_vector_backends!(__routines split<F: Layout> (panel: *const u8, element: usize, to: *mut [Term; MAX_TERMS]))
            },
            unpack: &const {
                crate::__with_vector_backends!(__routines unpack<F: Layout> (panels: *const u8, count: usize, words: *mut u8, factors: *mut Term))
            },
            multiply: const { with_vector_rows!(lone_rows) },
        }
    }
}

/// Compiles [`multiply`] for each row of the table of microkernels.
macro_rules! lone_rows {
    ($($backend:ident: $base:ident $base_token:ty, $features:ident $token:ty, $is_available:expr;)*) => {
        &[$(compile_for!($features $token, multiply<F: Layout> (row: &LoneRow)) as unsafe fn(&LoneRow)),*]
    };
}
use lone_rows;

/// Runs `$body` for each vector `$nth` of a panel, with `$lanes` to read its blocks. The loop is not
/// unrolled, since the body can be long.
macro_rules! each_lanes {
    ($lanes:ident, $nth:ident of $s:ident, $panel:expr => $body:expr) => {{
        let mut $nth = 0;
        while $nth < LANES / S::LANES {
            let $lanes = BlockLanes::new($s, $panel, $nth);
            $body;
            $nth = if S::LANES < LANES { $s.opaque($nth + 1) } else { 1 };
        }
    }};
}

/// Writes a row of 16 floats for each of some elements of a block.
///
/// # Safety
/// `panel` must be a panel of `F`, and `to` must have a row for each element, `pitch` floats apart.
#[inline(always)]
unsafe fn decode<S: RoutineSimd, F: Layout>(
    s: S,
    panel: *const u8,
    elements: Range<usize>,
    to: *mut f32,
    pitch: usize,
) {
    // `F::decode` takes one line along the block's last axis, and reads what that shares only once.
    let [_, line_len] = F::LENS;
    let mut done = elements.start;
    while done < elements.end {
        let line_start = done / line_len * line_len;
        let positions = done - line_start..line_len.min(elements.end - line_start);
        // SAFETY: the caller vouches for the panel, and for a row for each element.
        unsafe {
            each_lanes!(lanes, nth of s, panel => {
                F::decode(lanes, line_start, positions.clone(), #[inline(always)] |position, numbers| {
                    let row = line_start + position - elements.start;
                    simd::store(to.add(row * pitch).cast(), nth, numbers);
                })
            });
        }
        done = line_start + line_len;
    }
}

/// The vectors of columns that a row of floats takes together, so that no sum waits for its last term.
const FLOAT_VECTORS: usize = 4;
/// How many bytes ahead that row prefetches each of its panels.
const FLOAT_PREFETCH_BYTES: usize = 2048;

/// Adds the products of a row of floats, in order along `k`, with the weights only ever in registers.
///
/// # Safety
/// The panels must be of `F`, and the row and the results must cover them.
#[inline(always)]
unsafe fn multiply_floats<S: RoutineSimd, F: Layout>(s: S, row: &FloatRow) {
    let &FloatRow {
        numbers: (numbers, number_stride),
        blocks: (blocks, panel_stride),
        results,
        ..
    } = row;
    let [block_len, line_len] = F::LENS;
    let panel_bytes = LANES * F::BYTES;
    // With four positions unrolled, the shifts within a word of bytes are constants.
    let unrolled = if S::LANES > 1 && line_len.is_multiple_of(BYTE_STEP) { BYTE_STEP } else { 1 };
    let per_panel = LANES / S::LANES;
    for first in (0..row.panel_count * per_panel).step_by(FLOAT_VECTORS) {
        // Vectors past the last panel repeat its last one.
        let mut vectors = [0; FLOAT_VECTORS];
        let mut panels = [blocks; FLOAT_VECTORS];
        let mut sums = [s.f32(0.0); FLOAT_VECTORS];
        let sums = Cell::from_mut(&mut sums[..]).as_slice_of_cells();
        each!(v < FLOAT_VECTORS => {
            vectors[v] = (first + v).min(row.panel_count * per_panel - 1);
            panels[v] = blocks.wrapping_offset((vectors[v] / per_panel) as isize * panel_stride);
            if row.resumes {
                // SAFETY: the results have this vector, which an earlier call has written.
                sums[v].set(unsafe { simd::load(s, results.cast(), vectors[v]) });
            }
        });
        let mut numbers = numbers;
        for _ in 0..row.block_count {
            for line in 0..block_len / line_len {
                let share = panel_bytes.div_ceil(block_len / line_len);
                each!(v < FLOAT_VECTORS, nth < share.div_ceil(LINE) => if v % per_panel == 0 {
                    s.prefetch(panels[v].wrapping_add(FLOAT_PREFETCH_BYTES + line * share + nth * LINE));
                });
                let mut step = 0;
                while step < line_len / unrolled {
                    each!(i < unrolled => {
                        let position = step % (line_len / unrolled) * unrolled + i;
                        // SAFETY: the row has a number for each element of the blocks.
                        let number = s.f32(unsafe { numbers.cast::<f32>().read_unaligned() });
                        numbers = numbers.wrapping_offset(number_stride);
                        each!(v < FLOAT_VECTORS => {
                            // SAFETY: the caller vouches for the panel, which has this vector.
                            let lanes = unsafe { BlockLanes::new(s, panels[v], vectors[v] % per_panel) };
                            F::decode(lanes, line * line_len, position..position + 1, #[inline(always)] |_, weights| {
                                sums[v].set(number.fma(weights, sums[v].get()))
                            });
                        });
                    });
                    step = s.opaque(step + 1);
                }
            }
            each!(v < FLOAT_VECTORS => panels[v] = panels[v].wrapping_add(panel_bytes));
        }
        // SAFETY: the results have each vector of the panels.
        unsafe {
            each!(v < FLOAT_VECTORS => simd::store(results.cast(), vectors[v], sums[v].get()))
        }
    }
}

/// Writes vector `nth` of a term.
///
/// # Safety
/// The term must be writable, and `nth` must be a vector of a panel.
#[inline(always)]
unsafe fn store_term<S: RoutineSimd>(
    to: *mut Term,
    nth: usize,
    (factor, integer): (S::F32, S::I32),
) {
    // SAFETY: the caller vouches for the term, each of whose arrays is as wide as a panel.
    unsafe {
        simd::store((&raw mut (*to).factors).cast(), nth, factor);
        simd::store((&raw mut (*to).integers).cast(), nth, integer);
    }
}

/// Writes the terms of one element of a block.
///
/// # Safety
/// `panel` must be a panel of `F`, and `to` must be writable.
#[inline(always)]
unsafe fn split<S: RoutineSimd, F: Layout>(
    s: S,
    panel: *const u8,
    element: usize,
    to: *mut [Term; MAX_TERMS],
) {
    // SAFETY: the caller vouches for the panel and the terms.
    unsafe {
        each_lanes!(lanes, nth of s, panel => {
            F::split(lanes, element, #[inline(always)] |term, factor, integer| {
                store_term::<S>(&raw mut (*to)[term], nth, (factor, integer));
            })
        });
    }
}

/// Writes a row of words for each step of `count` panels, and the factors of each part.
///
/// # Safety
/// So many panels of `F` must follow `panel`, and `words` and `factors` must have room for them.
#[inline(always)]
unsafe fn unpack<S: RoutineSimd, F: Layout>(
    s: S,
    mut panel: *const u8,
    count: usize,
    mut words: *mut u8,
    mut factors: *mut Term,
) {
    let Some(parts @ Parts { len: part_len, .. }) = (const { F::PARTS }) else { return };
    let [block_len, _] = F::LENS;
    for _ in 0..count {
        let mut part = 0;
        while part < block_len / part_len {
            // SAFETY: the caller vouches for the panel, and for the words and the factors of each part.
            unsafe {
                each_lanes!(lanes, nth of s, panel => {
                    let terms = F::factors(lanes, part * part_len);
                    each!(term < parts.terms() => store_term::<S>(factors.add(term), nth, terms[term]));
                    each!(step < part_len / BYTE_STEP => {
                        let bytes = F::bytes(lanes, part * part_len + BYTE_STEP * step);
                        simd::store(words.add(ROW_BYTES * step), nth, bytes)
                    });
                });
                words = words.add(LANES * part_len);
                factors = factors.add(parts.terms());
            }
            part = if block_len > part_len { s.opaque(part + 1) } else { 1 };
        }
        panel = panel.wrapping_add(LANES * F::BYTES);
    }
}

/// The most vectors in a panel, on a backend that has vectors.
const MAX_VECTORS: usize = 4;

/// Does for one row what the microkernel for parts does, with the bytes only ever in registers.
///
/// # Safety
/// The panels must be of `F`, and the row, its sums and its scales must cover them. The results must
/// be a row of a panel.
#[inline(always)]
#[allow(dead_code, reason = "targets with only the scalar backend have no use for it")]
unsafe fn multiply<S: RoutineSimd, F: Layout>(s: S, row: &LoneRow) {
    let Some(parts) = (const { F::PARTS }) else { return };
    let LoneRow {
        panels: mut panel,
        mut ahead,
        codes: (mut codes, half_offset),
        sums: (mut row_sums, sum_stride),
        scales: (mut scales, scale_stride),
        results,
        ..
    } = *row;
    let Grouping { per_group, per_scale, mut left_of_scale } = row.groups;
    let vectors = LANES / S::LANES;
    let parts_in_block = F::LENS[0] / parts.len;
    let panel_bytes = LANES * F::BYTES;

    let mut totals = [s.f32(-0.0); MAX_VECTORS];
    // For each vector, the exact sum of each of the two terms over the present group.
    let mut sums = [[s.i32(0); 2]; MAX_VECTORS];
    let mut left_of_group = per_group;
    if row.resumes {
        // SAFETY: the caller vouches for the results, which an earlier call has written.
        unsafe { each!(v < vectors => totals[v] = simd::load(s, results.cast(), v)) }
    }
    for _ in 0..row.count {
        each!(part < parts_in_block => {
            // Each part prefetches its share of a later panel.
            each!(line < panel_bytes.div_ceil(LINE * parts_in_block) => {
                s.prefetch(ahead.wrapping_add(panel_bytes * part / parts_in_block + LINE * line))
            });
            // SAFETY: the row has a sum for each part.
            let row_sum = unsafe { row_sums.cast::<i32>().read() };
            // SAFETY: `scales` is at the row's scale for this part.
            let scale = s.f32(unsafe { scales.cast::<f32>().read_unaligned() });
            left_of_group -= 1;
            // The first test is a constant, which spares most formats the second.
            let ends_group = F::RUN == parts.len || left_of_group == 0;
            each!(v < vectors => {
                // SAFETY: the caller vouches for the panel, which has this vector.
                let lanes = unsafe { BlockLanes::new(s, panel, v) };
                let first_element = part * parts.len;
                let [(factor, multiplier), (second_factor, second_multiplier)] = F::factors(lanes, first_element);
                // SAFETY: `codes` is at this part of the row.
                let sum = unsafe { sum_part::<S, F>(s, lanes, first_element, codes, half_offset, row_sum) };
                sums[v][0] = sums[v][0] + if parts.has_multiplier { sum * multiplier } else { sum };
                sums[v][1] = s.add_short_product(sums[v][1], s.i32(row_sum), s.short(second_multiplier));
                if ends_group {
                    each!(term < parts.terms() => {
                        totals[v] = totals[v] + s.int_to_f32(sums[v][term]) * (scale * [factor, second_factor][term])
                    });
                    sums[v] = [s.i32(0); 2];
                }
            });
            // SAFETY: this is the next part of the row, or its end.
            codes = unsafe { codes.add(parts.len) };
            row_sums = row_sums.wrapping_offset(sum_stride);
            left_of_scale -= 1;
            if ends_group {
                left_of_group = per_group;
                if left_of_scale == 0 {
                    scales = scales.wrapping_offset(scale_stride);
                    left_of_scale = per_scale;
                }
            }
        });
        panel = panel.wrapping_add(panel_bytes);
        ahead = ahead.wrapping_add(panel_bytes);
    }
    // SAFETY: the caller vouches for the results.
    unsafe { each!(v < vectors => simd::store(results.cast(), v, totals[v])) }
}

/// The exact sum of the products of a row's `codes`, which add up to `row_sum`, with the part that
/// starts at `first_element` of each lane's block.
///
/// # Safety
/// `codes` must have a part of an arranged row, and if that is spread, another at `half_offset`.
#[inline(always)]
#[allow(dead_code, reason = "targets with only the scalar backend have no use for it")]
unsafe fn sum_part<S: RoutineSimd, F: Layout>(
    s: S,
    lanes: BlockLanes<S>,
    first_element: usize,
    codes: *const u8,
    half_offset: isize,
    row_sum: i32,
) -> S::I32 {
    let Some(parts) = (const { F::PARTS }) else { return s.i32(0) };
    let steps = parts.len / BYTE_STEP;
    let narrow_steps = parts.narrow_steps();
    let are_small = narrow_steps.is_some();
    // A backend that spreads bytes sums small ones in `i16`, a batch at a time, and others in halves.
    let sums_in_i16 = S::SPREADS_BYTES && are_small;
    let halves = if S::SPREADS_BYTES && !are_small { 2 } else { 1 };
    let batch_steps =
        if S::SPREADS_BYTES { narrow_steps.unwrap_or(steps).min(steps) } else { steps };
    let correction = if are_small { 0 } else { S::RIGHT_BIAS } - parts.bias;

    let mut sum = s.i32(row_sum.wrapping_mul(correction));
    each!(batch < steps / batch_steps => {
        let mut partial = if sums_in_i16 { s.i32(0) } else { sum };
        each!(step < batch_steps => {
            let position = BYTE_STEP * (batch * batch_steps + step);
            let bytes = F::bytes(lanes, first_element + position);
            if S::MULTIPLIES_BY_LANE && steps.is_multiple_of(S::LANES) {
                // SAFETY: the caller vouches for the part, which is whole vectors.
                let words = unsafe { simd::load(s, codes, step / S::LANES) };
                let bytes = if are_small { bytes } else { s.right_bytes(bytes, 0, false) };
                partial = s.dot_bytes_by_lane(partial, (words, step % S::LANES), bytes, are_small);
            } else {
                each!(half < halves => {
                    // SAFETY: the caller vouches for each half of each step of the part.
                    let word = s.i32(unsafe {
                        codes.add(position).offset(half as isize * half_offset).cast::<i32>().read_unaligned()
                    });
                    partial = if are_small {
                        s.dot_nibbles(partial, word, bytes)
                    } else {
                        s.dot_bytes(partial, word, s.right_bytes(bytes, half, false), false)
                    };
                });
            }
        });
        sum = if sums_in_i16 { sum + s.widen_nibble_sums(partial) } else { partial };
    });
    sum
}
