//! The primitives that only the runtime's own loops use: tables, moves and integer products.

use super::{CHUNK, Int, Ramp, Real, Simd};

/// The rest of a backend. Each pointer must be valid for what a method moves, at any alignment.
#[allow(clippy::missing_safety_doc, reason = "stated once, above")]
pub trait RoutineSimd: Simd {
    /// What [`right_bytes`](Self::right_bytes) subtracts from each unsigned byte.
    const RIGHT_BIAS: i32 = 0;
    /// Whether the left bytes must be unsigned where the right ones are signed.
    const MIXES_SIGNS: bool = false;
    /// Whether [`dot_pairs`](Self::dot_pairs) is faster than [`dot_bytes`](Self::dot_bytes).
    const SUMS_PAIRS: bool = false;
    /// Whether an instruction can multiply by one of the four lanes of a vector, so that one load
    /// serves four steps of a product.
    const MULTIPLIES_BY_LANE: bool = false;
    /// Whether a lane of bytes is multiplied in two halves, and sums of nibbles are kept narrow.
    const SPREADS_BYTES: bool = false;
    /// Whether [`dot_squares`](Self::dot_squares) is faster than four of [`dot_bytes`](Self::dot_bytes).
    const MULTIPLIES_SQUARES: bool = false;
    /// Whether [`transpose_lines`](Self::transpose_lines) is faster than eight of [`transpose`](Self::transpose).
    const TRANSPOSES_LINES: bool = false;
    /// How many vectors the CPU has room for.
    const REGISTERS: usize = 32;

    /// Whether [`follow_ramp`](Self::follow_ramp) is faster than [`look_up`](Self::look_up).
    #[inline(always)]
    fn prefers_ramps(self) -> bool {
        false
    }

    /// Replaces each of `chunks * CHUNK` bytes with its entry in `table`. `from` may equal `to`.
    #[inline(always)]
    unsafe fn look_up(self, table: &[u8; 256], from: *const u8, to: *mut u8, chunks: usize) {
        for i in 0..chunks * CHUNK {
            // SAFETY: the caller vouches for the chunks.
            unsafe { to.add(i).write(table[usize::from(from.add(i).read())]) }
        }
    }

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

    /// Transposes a square of 16 rows of 16 elements of 4 bytes.
    #[inline(always)]
    unsafe fn transpose_lines(
        self,
        from: *const u8,
        from_pitch: isize,
        to: *mut u8,
        to_pitch: isize,
    ) {
        // SAFETY: the caller vouches for both squares.
        each!(row < 2, col < 4 => unsafe {
            let (from, to) = (from.offset(8 * row * from_pitch + 16 * col), to.offset(4 * col * to_pitch + 32 * row));
            self.transpose::<4>(from, from_pitch, to, to_pitch);
        });
    }

    /// Adds to each of some sums of floats the product of its own `right` and the one `left`, fused.
    #[inline(always)]
    fn add_products<const V: usize>(
        self,
        sums: &mut [Self::I32; V],
        left: Self::I32,
        right: &[Self::I32; V],
    ) {
        each!(v < V => sums[v] = self.bits(self.with_bits(left).fma(self.with_bits(right[v]), self.with_bits(sums[v]))));
    }

    /// Makes a half of each lane's four signed bytes ready for [`dot_bytes`](Self::dot_bytes).
    #[inline(always)]
    fn left_bytes(self, left: Self::I32, _half: usize) -> Self::I32 {
        left
    }

    /// The same for the right side, whose bytes may be signed or not.
    #[inline(always)]
    fn right_bytes(self, right: Self::I32, _half: usize, _is_signed: bool) -> Self::I32 {
        right
    }

    /// Adds to each lane of `sum` the products of its bytes on the two sides. The left ones are
    /// signed, unless the right ones are and the backend [mixes signs](Self::MIXES_SIGNS).
    fn dot_bytes(
        self,
        sum: Self::I32,
        left: Self::I32,
        right: Self::I32,
        is_right_signed: bool,
    ) -> Self::I32;

    /// The same for unsigned left bytes and signed right ones, as they are, and for several steps. In each
    /// half of a lane, the sum of the two products of a step must fit an `i16`, and so must that of all steps.
    #[inline(always)]
    fn dot_pairs<const STEPS: usize>(
        self,
        mut sum: Self::I32,
        left: [Self::I32; STEPS],
        right: [Self::I32; STEPS],
    ) -> Self::I32 {
        let byte = |word: Self::I32, i: usize| word.shift_right(8 * i as u32) & self.i32(255);
        let signed = |byte: Self::I32| (byte ^ self.i32(128)) - self.i32(128);
        each!(step < STEPS, i < 4 => sum = sum + byte(left[step], i) * signed(byte(right[step], i)));
        sum
    }

    /// One lane of a vector, in each lane.
    #[inline(always)]
    fn lane(self, words: Self::I32, lane: usize) -> Self::I32 {
        self.i32(super::lanes(&mut self.with_bits(words))[lane].to_bits() as i32)
    }

    /// As [`dot_bytes`](Self::dot_bytes), with one [lane](Self::lane) of `left` in the place of each.
    #[inline(always)]
    fn dot_bytes_by_lane(
        self,
        sum: Self::I32,
        (left, lane): (Self::I32, usize),
        right: Self::I32,
        is_right_signed: bool,
    ) -> Self::I32 {
        self.dot_bytes(sum, self.lane(left, lane), right, is_right_signed)
    }

    /// As [`dot_bytes`](Self::dot_bytes), for two rows and two steps. `left` has eight bytes of each
    /// row, and `right` a vector for each step. The sums are in an order of the backend's own.
    #[inline(always)]
    fn dot_squares(
        self,
        mut sums: [Self::I32; 2],
        left: [[i32; 2]; 2],
        right: [Self::I32; 2],
        is_right_signed: bool,
    ) -> [Self::I32; 2] {
        each!(row < 2, step < 2 => {
            let word = self.i32(left[row][step]);
            sums[row] = self.dot_bytes(sums[row], word, right[step], is_right_signed);
        });
        sums
    }

    /// Puts the sums of two rows in that order, or takes them out of it.
    #[inline(always)]
    fn squared(self, sums: [Self::I32; 2], _is_undone: bool) -> [Self::I32; 2] {
        sums
    }

    /// As [`dot_bytes`](Self::dot_bytes), for four signed bytes and four below 16, as they are. A sum that starts at 0 can
    /// take eight of these, and is then read with [`widen_nibble_sums`](Self::widen_nibble_sums).
    #[inline(always)]
    fn dot_nibbles(self, sum: Self::I32, left: Self::I32, right: Self::I32) -> Self::I32 {
        self.dot_bytes(sum, left, right, false)
    }

    /// The total in each lane.
    #[inline(always)]
    fn widen_nibble_sums(self, sum: Self::I32) -> Self::I32 {
        sum
    }

    /// Replaces each byte, which is below 16, with its entry in `table`.
    fn look_up_nibbles(self, table: [u8; 16], bytes: Self::I32) -> Self::I32;

    /// The lane of `words` that each of `lanes` names. Those must be below `LANES`.
    #[inline(always)]
    fn permute(self, words: Self::I32, lanes: Self::I32) -> Self::I32 {
        if const { size_of::<Self::I32>() != 16 } {
            assert!(Self::LANES == 1, "a wider backend has a permute of its own");
            return words;
        }
        // SAFETY: the vector has 16 bytes.
        let table = unsafe { core::mem::transmute_copy(&words) };
        self.look_up_nibbles(table, lanes * self.i32(0x0404_0404) + self.i32(0x0302_0100))
    }

    /// [`Simd::in_turn`] for integers.
    #[inline(always)]
    fn ints_in_turn(self, v: Self::I32) -> Self::I32 {
        self.bits(self.in_turn(self.with_bits(v)))
    }

    /// Reads the first `count` lanes of a vector, which has at least so many. The others are 0.
    #[inline(always)]
    unsafe fn load_first(self, from: *const u8, count: usize) -> Self::I32 {
        let mut words = self.i32(0);
        // SAFETY: the caller vouches for the lanes.
        unsafe { copy_lanes::<Self>(from, (&raw mut words).cast(), count) };
        words
    }

    /// Writes the first `count` lanes of a vector, which has at least so many.
    #[inline(always)]
    unsafe fn store_first(self, to: *mut u8, count: usize, words: Self::I32) {
        // SAFETY: the caller vouches for the lanes.
        unsafe { copy_lanes::<Self>((&raw const words).cast(), to, count) }
    }

    /// A byte for each of four fields of up to 8 `bits`, which lie `stride` apart from bit `first`.
    #[inline(always)]
    fn spread(self, word: Self::I32, first: u32, stride: u32, bits: u32) -> Self::I32 {
        let (word, mask) = (word.shift_right(first), (1 << bits) - 1);
        match stride {
            8 => word & self.i32(i32::from_ne_bytes([mask as u8; 4])),
            1 => self.spread_bits(word),
            _ => {
                let mut bytes = self.i32(0);
                each!(i < 4 => bytes = bytes | (word.shift_right(i * stride) & self.i32(mask)).shift_left(8 * i));
                bytes
            }
        }
    }

    /// A byte for each of the four low bits of each lane.
    #[inline(always)]
    fn spread_bits(self, word: Self::I32) -> Self::I32 {
        // The product has copies of the bits that are 7 apart, so bit `i` of copy `i` starts byte `i`.
        ((word & self.i32(15)) * self.i32(0x0020_4081)) & self.i32(0x0101_0101)
    }

    /// Makes numbers that fit `i16` ready for [`add_short_product`](Self::add_short_product).
    #[inline(always)]
    fn short(self, right: Self::I32) -> Self::I32 {
        right
    }

    /// `sum + left * right`, where `left` fits `i16`.
    #[inline(always)]
    fn add_short_product(self, sum: Self::I32, left: Self::I32, right: Self::I32) -> Self::I32 {
        sum + left * right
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

/// Copies up to a vector of 32-bit lanes, with a move for each bit of their count.
///
/// # Safety
/// Both sides must have `count` lanes, and be apart.
#[inline(always)]
unsafe fn copy_lanes<S: Simd>(from: *const u8, to: *mut u8, count: usize) {
    each!(halvings < S::LANES.ilog2() + 1 => {
        let lanes = S::LANES >> halvings;
        if count & lanes != 0 {
            let start = size_of::<i32>() * (count & !(2 * lanes - 1));
            // SAFETY: the moves for the higher bits end at `start`, and this one within `count` lanes.
            unsafe { to.add(start).copy_from_nonoverlapping(from.add(start), size_of::<i32>() * lanes) }
        }
    });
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
