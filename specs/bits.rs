//! Bit operations, with broadcasting. Negative numbers are in two's complement.

library! {
    type Bits = u8 | i32 | u32 | i64;

    /// The bits that are set in both.
    pub fn bit_and(a: T, b: T) -> T where T: Bits | bool { a & b }

    /// The bits that are set in either.
    pub fn bit_or(a: T, b: T) -> T where T: Bits | bool { a | b }

    /// The bits that differ.
    ///
    /// ```
    /// let mut y = [0_u8; 2];
    /// kernelsmith::ops::bit_xor(&[0b1100_u8, 0xff], &[0b1010_u8], &mut y)?;
    /// assert_eq!(y, [0b0110, 0xf5]);
    /// # Ok::<(), kernelsmith::Error>(())
    /// ```
    pub fn bit_xor(a: T, b: T) -> T where T: Bits | bool { a ^ b }

    /// `x` times 2 to the power `count`, which is clamped to 0 to 63. The result saturates.
    pub fn shift_left(x: T, count: T) -> T where T: Bits { x << count }

    /// `x` over 2 to the power `count`, which is clamped to 0 to 63, rounded down.
    pub fn shift_right(x: T, count: T) -> T where T: Bits { x >> count }

    /// The remainder, with the sign of `a`, as Rust's `%` has it. It is 0 where `b` is.
    pub fn rem(a: T, b: T) -> T where T: Bits { a % b }

    /// The number of bits that are set.
    pub fn count_ones(x: T) -> T where T: u8 | u32 { count_ones(x) }

    /// The number of bits in which each row of `codes` differs from `query`.
    ///
    /// ```
    /// use kernelsmith::{View, ops};
    ///
    /// let mut distances = [0; 2];
    /// ops::hamming_distance(&[0b1100_u8], View::new(&[0b1101_u8, 0b0011], &[2, 1])?, &mut distances)?;
    /// assert_eq!(distances, [1, 4]);
    /// # Ok::<(), kernelsmith::Error>(())
    /// ```
    pub fn hamming_distance(query: u8[.., k], codes: u8[n, k]) -> i32[.., n] { sum_over(k, count_ones(query ^ codes)) }
}

pub(super) const KERNELS: &[crate::Kernel] = &[BIT_AND, BIT_OR, BIT_XOR, SHIFT_LEFT, SHIFT_RIGHT, REM, COUNT_ONES, HAMMING_DISTANCE];
