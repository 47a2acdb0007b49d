//! Ops on the formats of GGUF. The quantizers give the results of its reference.

library! {
    type Gguf = q8_0 | q4_0 | q4_1 | q5_0 | q5_1 | q2_k | q3_k | q4_k | q5_k | q6_k | iq4_nl | iq4_xs | mxfp4;

    /// The numbers that blocks stand for.
    pub fn dequantize_blocks(x: Gguf) -> Float { x }

    /// Decodes the rows of a table at some positions. A negative one counts from the end.
    pub fn gather_blocks(table: Gguf[v, d], positions: Position) -> f32[.., d] { table[v = wrapped(v, positions)] }

    /// A fully connected layer, with a row of `weights` for each output. They may be a `Packed`.
    ///
    /// It is fastest with `x` in blocks of `i8` as long as those of the weights.
    pub fn linear_blocks(x: Float | Bytes[.., k], weights: Gguf[n, k], bias: f32[n]) -> Float[.., n] {
        dot(k, x, weights) + bias
    }

    fn reciprocal_or_zero(v) { if v == 0.0 { 0.0 } else { 1.0 / v } }

    /// The scale and the codes for `2 * half` levels, with the first peak of `v` at the lowest.
    fn centred(k, v, half) {
        let scale = max_over(k, if index(k) == argmax_over(k, abs(v)) { v } else { -INF }) / -half;
        (scale, min(trunc(v * reciprocal_or_zero(scale) + (half + 0.5)), 2 * half - 1))
    }

    /// The scale, the minimum and the codes for the levels from 0 to `top`.
    fn spanned(k, v, top) {
        let least = min_over(k, v);
        let scale = (max_over(k, v) - least) / top;
        (scale, least, min(trunc((v - least) * reciprocal_or_zero(scale) + 0.5), top))
    }

    fn low_bits(code) { code - 16 * (code >= 16) }

    /// Writes blocks of `Q8_0`.
    ///
    /// ```
    /// use kernelsmith::{Blocks, BlocksMut, formats::Q8_0, ops};
    ///
    /// let (x, mut bytes, mut y) = ([127.0_f32; 32], [0; 34], [0.0_f32; 32]);
    /// ops::quantize_q8_0(&x, BlocksMut::<Q8_0>::new(&mut bytes, &[32])?)?;
    /// ops::dequantize_blocks(Blocks::<Q8_0>::new(&bytes, &[32])?, &mut y)?;
    /// assert_eq!(x, y);
    /// # Ok::<(), kernelsmith::Error>(())
    /// ```
    pub fn quantize_q8_0(x: Float[.., (block, k = 32)]) -> q8_0[.., (block, k)] {
        let scale = max_over(k, abs(x)) / 127.0;
        q8_0(scale, round_away(x * reciprocal_or_zero(scale)))
    }

    /// Writes blocks of `Q4_0`.
    pub fn quantize_q4_0(x: Float[.., (block, k = 32)]) -> q4_0[.., (block, k)] {
        let (scale, code) = centred(k, x, 8);
        q4_0(scale, code)
    }

    /// Writes blocks of `Q4_1`.
    pub fn quantize_q4_1(x: Float[.., (block, k = 32)]) -> q4_1[.., (block, k)] {
        let (scale, least, code) = spanned(k, x, 15);
        q4_1(scale, least, code)
    }

    /// Writes blocks of `Q5_0`.
    pub fn quantize_q5_0(x: Float[.., (block, k = 32)]) -> q5_0[.., (block, k)] {
        let (scale, code) = centred(k, x, 16);
        q5_0(scale, code >= 16, low_bits(code))
    }

    /// Writes blocks of `Q5_1`.
    pub fn quantize_q5_1(x: Float[.., (block, k = 32)]) -> q5_1[.., (block, k)] {
        let (scale, least, code) = spanned(k, x, 31);
        q5_1(scale, least, code >= 16, low_bits(code))
    }

    /// The power of two at or below `v`, and whether `v` is so close to the next that its logarithm in
    /// `f32` rounds up to a whole number. ggml takes its exponent from that logarithm.
    fn binade_of(v) {
        let below = v as e8m0;
        let next = round(log2(below)) + 1;
        let rounds_up = next + (v / below * 0.5 - 1) * 1.442695 == next;
        (below, rounds_up)
    }

    /// Writes blocks of `MXFP4`. A tie goes toward zero, as in ggml, and not to the even level.
    pub fn quantize_mxfp4(x: Float[.., (block, k = 32)]) -> mxfp4[.., (block, k)] {
        let (binade, rounds_up) = binade_of(max_over(k, abs(x)));
        let scale = (binade * if rounds_up { 0.5 } else { 0.25 }) as e8m0;
        let size = abs(x * (1.0 / scale));
        let level = (size > 0.25) + (size > 0.75) + (size > 1.25) + (size > 1.75) + (size > 2.5) + (size > 3.5) + (size > 5.0);
        mxfp4(scale, level + 8 * (x < 0.0 && level != 0.0))
    }
}

pub(super) const KERNELS: &[crate::Kernel] = &[
    DEQUANTIZE_BLOCKS, GATHER_BLOCKS, LINEAR_BLOCKS, QUANTIZE_Q8_0, QUANTIZE_Q4_0, QUANTIZE_Q4_1, QUANTIZE_Q5_0, QUANTIZE_Q5_1, QUANTIZE_MXFP4,
];
