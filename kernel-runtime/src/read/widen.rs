//! Converts elements to 32 bits while it copies them.

use super::copy::{Grid, Move};
use super::nibbles;
use crate::codec::Codec;
use crate::simd::{self, CHUNK, In, Simd};
use crate::types::dtype::{E8M0, I4, U4};
use crate::types::scratch::IS_SMALL;
use crate::types::{Cpu, Dtype};
use core::mem::MaybeUninit;
use half::{bf16, f16};

/// The elements that are widened at a time through buffers, which take 6 bytes of stack for each.
const BLOCK: usize = if IS_SMALL { 128 } else { 1024 };

/// Copies elements to their own dtype, a float to `f32`, an integer to `i32`, or
/// the bits of a 4-bit dtype to `u8`.
pub(crate) fn convert(cpu: Cpu, [from, to]: [Dtype; 2], elements: Move) {
    if from.bits() == to.bits() {
        return elements.copy(cpu, from);
    }
    let elements = elements.straightened();
    if from == Dtype::F64 {
        return narrow_f64(elements);
    }
    if to == Dtype::U8 {
        return nibbles::unpack(cpu, &elements);
    }
    let source = elements.from;
    let rows_start_on_bytes = from.bits() > 4 || (source.offset | source.row) % 2 == 0;
    let is_dense = source.col == 1 && elements.to.col == 1;
    if elements.cols.is_multiple_of(CHUNK) && is_dense && rows_start_on_bytes {
        return widen(cpu, from, &elements);
    }
    widen_in_blocks(cpu, [from, to], elements);
}

/// Widens any layout: gathers a block into a dense buffer, widens that, and scatters the result.
///
/// It is not inlined, because most conversions should not pay for the stack that its buffers take.
#[inline(never)]
fn widen_in_blocks(cpu: Cpu, [from, to]: [Dtype; 2], elements: Move) {
    // The last chunk of a block is widened whole, so all of this buffer must be initialized.
    let mut narrow = [0_u16; BLOCK];
    let mut wide = MaybeUninit::<[u32; BLOCK]>::uninit();
    for block in elements.blocks(BLOCK) {
        let narrow = Grid::rows(&raw mut narrow, block.cols);
        let wide = Grid::rows(wide.as_mut_ptr(), block.cols);
        Move { to: narrow, ..block }.copy(cpu, from);
        let cols = (block.rows * block.cols).next_multiple_of(CHUNK);
        widen(cpu, from, &Move { from: narrow, to: wide, rows: 1, cols });
        Move { from: wide, ..block }.copy(cpu, to);
    }
}

/// Rounds `f64` to `f32`, one element at a time.
fn narrow_f64(Move { from, to, rows, cols }: Move) {
    for (row, col) in (0..rows).flat_map(|row| (0..cols).map(move |col| (row, col))) {
        // SAFETY: the element is in the move, on both sides.
        unsafe {
            to.at::<f32>(row, col).write_unaligned(from.at::<f64>(row, col).read_unaligned() as f32)
        }
    }
}

dispatch!(fn widen(dtype: Dtype, chunks: &Move) = widen_chunks[];);

/// Widens a move whose rows are dense on both sides, are whole chunks, and start on a byte.
#[inline(always)]
fn widen_chunks<S: Simd>(s: S, dtype: Dtype, &Move { from, to, rows, cols }: &Move) {
    macro_rules! each_chunk {
        ($type:ty: |$chunk:ident, $nth:ident| $load:expr) => {
            for row in 0..rows {
                let first = from.base.wrapping_offset(dtype.byte_of(from.from(row, 0).offset));
                for chunk in 0..cols / CHUNK {
                    let byte = chunk * <$type as simd::Width>::CHUNK_BYTES;
                    // SAFETY: the chunk is in the move, on both sides.
                    unsafe {
                        let $chunk = In::<$type>::new(first.add(byte));
                        let wide = to.at::<u32>(row, 0).add(chunk * CHUNK);
                        each_vector!($nth of S { simd::store(wide.cast(), $nth, $load) });
                    }
                }
            }
        };
    }
    match dtype {
        Dtype::F16 => each_chunk!(f16: |at, nth| Codec::load::<S, f32>(s, at, nth)),
        Dtype::Bf16 => each_chunk!(bf16: |at, nth| Codec::load::<S, f32>(s, at, nth)),
        Dtype::E8M0 => each_chunk!(E8M0: |at, nth| Codec::load::<S, f32>(s, at, nth)),
        Dtype::I16 => each_chunk!(i16: |at, nth| s.load_ints(at, nth)),
        Dtype::U16 => each_chunk!(u16: |at, nth| s.load_ints(at, nth)),
        Dtype::I8 => each_chunk!(i8: |at, nth| s.load_ints(at, nth)),
        Dtype::U8 => each_chunk!(u8: |at, nth| s.load_ints(at, nth)),
        Dtype::I4 => each_chunk!(I4: |at, nth| s.load_ints(at, nth)),
        Dtype::U4 => each_chunk!(U4: |at, nth| s.load_ints(at, nth)),
        _ => unreachable!("the call's checks refuse {dtype} here"),
    }
}
