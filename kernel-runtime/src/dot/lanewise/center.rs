//! Prepares the integer weights of a lanewise product, once for all the rows of a tile.

use super::{Lanewise, lanes_in_row};
use crate::simd::{self, CHUNK, RoutineSimd, Tail};
use crate::tile::Cursor;
use core::mem::MaybeUninit;

/// The rows that [`center`] writes: one for each tap, the corrections and the scales.
pub(crate) fn centered_rows(taps: usize) -> usize {
    taps + 2
}

/// Writes a row of weights less their zero points for each tap, then a row of `-za Σ b`, and then a
/// row with the scale of each result. Returns a cursor over those rows.
///
/// # Safety
/// The right pointer must cover the tile, with `i32` elements.
#[inline(always)]
pub(super) unsafe fn center<S: RoutineSimd>(s: S, tile: &Lanewise<'_>) -> Cursor {
    let [left, right, _] = tile.pointers;
    let [_, cols, taps] = tile.extent;
    let (scales, zeros, by_element) = match right.arrays {
        Some(arrays) => (arrays.scales, arrays.zeros, arrays.by_element),
        None => (Cursor::fixed(&right.scale), Cursor::fixed(&right.zero), false),
    };
    // If all columns have the same weights, one chunk serves them all.
    let varies = right.data.chunk | scales.chunk | zeros.chunk != 0;
    let chunks = if varies { cols.div_ceil(CHUNK) } else { 1 };
    let mut spare = MaybeUninit::<[i32; CHUNK]>::uninit();
    let to = tile.centered.items::<[i32; CHUNK]>(centered_rows(taps) * chunks);

    for chunk in (0..chunks).take_while(|_| !tile.is_centered) {
        let at = |cursor: Cursor| cursor.at.wrapping_offset(cursor.chunk * chunk as isize);
        let in_row = lanes_in_row(chunk * CHUNK, cols);
        let mut correction = s.chunk(s.i32(0));
        let mut scale = s.chunk(s.i32(0));
        let mut zero = s.chunk(s.i32(0));
        each_vector!(nth of S {
            // SAFETY: a pointer's parameters cover its tile, in whole chunks if they are by element.
            (scale[nth], zero[nth]) = unsafe {
                if by_element {
                    (simd::load(s, at(scales), nth), simd::load(s, at(zeros), nth))
                } else {
                    (
                        s.i32(at(scales).cast::<i32>().read_unaligned()),
                        s.i32(at(zeros).cast::<i32>().read_unaligned()),
                    )
                }
            };
            scale[nth] = s.bits(s.f32(left.scale) * s.with_bits(scale[nth]));
        });
        for tap in 0..taps {
            // SAFETY: the pointer has an offset for each tap.
            let mut from = at(right.data).wrapping_offset(unsafe { *right.data.taps.add(tap) });
            if in_row != u32::MAX && right.data.chunk != 0 {
                let spare = spare.as_mut_ptr().cast();
                // SAFETY: only the lanes that are in the row are read, and `spare` holds a chunk.
                s.load_tail(unsafe { Tail::<i32>::new(from, in_row, spare) });
                from = spare;
            }
            // SAFETY: `from` now has a whole chunk, and `to` was checked to have a row for each tap.
            unsafe {
                each_vector!(nth of S {
                    let weights = s.short(simd::load::<S, S::I32>(s, from, nth) - zero[nth]);
                    correction[nth] = s.add_short_product(correction[nth], s.i32(-left.zero), weights);
                    simd::store(to.add(tap * chunks + chunk).cast(), nth, weights);
                });
            }
        }
        // SAFETY: `to` was checked to have two rows after those of the taps.
        unsafe {
            simd::store(to.add(taps * chunks + chunk).cast(), 0, correction);
            simd::store(to.add((taps + 1) * chunks + chunk).cast(), 0, scale);
        }
    }
    let chunk_bytes = size_of::<[i32; CHUNK]>() as isize;
    Cursor {
        row: chunk_bytes * chunks as isize,
        chunk: if varies { chunk_bytes } else { 0 },
        ..Cursor::fixed(to)
    }
}
