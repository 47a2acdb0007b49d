//! The primitives that only the runtime's own loops use: tables, moves and integer products.

use super::{CHUNK, Ramp, Simd};

/// The rest of a backend. Its pointers are as those of [`Simd`].
#[allow(clippy::missing_safety_doc, reason = "stated once, on `Simd`")]
pub trait RoutineSimd: Simd {
    /// Whether [`follow_ramp`](Self::follow_ramp) is faster than [`look_up`](Self::look_up).
    const PREFERS_RAMPS: bool = false;
    /// What [`dot_bytes`](Self::dot_bytes) subtracts from each weight.
    const WEIGHT_BIAS: i32 = 0;
    /// Whether [`spread`](Self::spread) does work, which is then best done for many values at once.
    const SPREADS_VALUES: bool = false;

    /// Replaces each of `chunks * CHUNK` bytes with its entry in `table`. `from` may equal `to`.
    unsafe fn look_up(self, table: &[u8; 256], from: *const u8, to: *mut u8, chunks: usize);

    /// As [`look_up`](Self::look_up), for the table that `ramp` stands for.
    #[inline(always)]
    unsafe fn follow_ramp(self, ramp: &Ramp, from: *const u8, to: *mut u8, chunks: usize) {
        for i in 0..chunks * CHUNK {
            // SAFETY: the caller vouches for the chunks.
            unsafe { to.add(i).write(ramp.entry(from.add(i).read())) }
        }
    }

    /// Transposes a square of elements of 1, 2, 4 or 8 bytes whose rows are 16 bytes long, and
    /// the one below it, so that each row of the result is 32 bytes long.
    unsafe fn transpose<const BYTES: usize>(
        self,
        from: *const u8,
        from_pitch: isize,
        to: *mut u8,
        to_pitch: isize,
    );

    /// Adds to each lane of `sum` the products of its four unsigned bytes in `weights`, less
    /// `WEIGHT_BIAS`, with its four signed bytes in `values`.
    fn dot_bytes(self, sum: Self::I32, weights: Self::I32, values: Self::I32) -> Self::I32;

    /// [`dot_bytes`](Self::dot_bytes) twice, for weights below 16, and with no bias.
    fn dot_nibbles(
        self,
        sum: Self::I32,
        weights: [Self::I32; 2],
        values: [Self::I32; 2],
    ) -> Self::I32;

    /// The part of [`dot_bytes`](Self::dot_bytes) that depends only on a lane of `values`.
    #[inline(always)]
    fn spread(self, values: Self::I32) -> [Self::I32; 2] {
        [values; 2]
    }

    /// [`dot_bytes`](Self::dot_bytes), for values that [`spread`](Self::spread) has prepared.
    #[inline(always)]
    fn dot_spread(self, sum: Self::I32, weights: Self::I32, values: [Self::I32; 2]) -> Self::I32 {
        self.dot_bytes(sum, weights, values[0])
    }

    /// Copies 64 bytes to an address that is a multiple of 64, past the caches if it can.
    /// [`end_streaming`](Self::end_streaming) must follow before they are used.
    #[inline(always)]
    unsafe fn stream_line(self, from: *const u8, to: *mut u8) {
        // SAFETY: the caller vouches for both lines.
        unsafe { core::ptr::copy_nonoverlapping(from, to, 64) }
    }

    /// Orders the lines that were streamed before all later stores.
    #[inline(always)]
    fn end_streaming(self) {}

    /// Copies fewer than 64 bytes.
    #[inline(always)]
    unsafe fn copy_short(self, from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the caller vouches for `len` bytes on both sides.
        unsafe { core::ptr::copy(from, to, len) }
    }
}

/// Transposes `16 / BYTES` rows of 16 bytes by interleaving, with the token's `zip` method.
#[allow(unused_macros, reason = "targets with only the scalar backend have no use for it")]
macro_rules! transpose_by_zips {
    ($rows:ident, $count:expr, $simd:expr, $bytes:ident) => {
        for _ in 0..$count.ilog2() {
            let before = $rows;
            for i in 0..$count / 2 {
                ($rows[2 * i], $rows[2 * i + 1]) =
                    $simd.zip::<$bytes>(before[i], before[i + $count / 2]);
            }
        }
    };
}
#[allow(unused_imports, reason = "as above")]
pub(super) use transpose_by_zips;
