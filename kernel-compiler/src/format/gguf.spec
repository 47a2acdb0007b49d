/// GGUF's `Q8_0`: 32 signed bytes and a scale.
pub format q8_0[j = 32] { d: f16, q: i8[j] } => d * q;

/// GGUF's `Q4_0`: 32 codes of 4 bits and a scale.
pub format q4_0[h = 2, j = 16] { d: f16, q: u4[j, h] } => d * (q - 8);

/// GGUF's `Q4_1`: 32 codes of 4 bits, a scale and a minimum.
pub format q4_1[h = 2, j = 16] { d: f16, m: f16, q: u4[j, h] } => d * q + m;

/// GGUF's `Q5_0`: 32 codes of 5 bits and a scale.
pub format q5_0[h = 2, j = 16] { d: f16, top: u1[h, j], low: u4[j, h] } => d * (low + 16 * top - 16);

/// GGUF's `Q5_1`: 32 codes of 5 bits, a scale and a minimum.
pub format q5_1[h = 2, j = 16] { d: f16, m: f16, top: u1[h, j], low: u4[j, h] } => d * (low + 16 * top) + m;

/// GGUF's `Q2_K`: 256 codes of 2 bits, with a scale and a minimum for each 16.
pub format q2_k[n = 2, a = 4, s = 2, j = 16] {
    (scale: u4, least: u4)[n, a, s], q: u2[n, s, j, a], d: f16, dmin: f16,
} => d * scale * q - dmin * least;

/// GGUF's `Q3_K`: 256 codes of 3 bits, with a scale for each 16.
pub format q3_k[n = 2, a = 2, b = 2, s = 2, j = 16] {
    top: u1[s, j, n, a, b], low: u2[n, s, j, a, b], scale_low: u4[a, b, s, n], scale_top: u2[b, s, n, a], d: f16,
} => d * (scale_low + 16 * scale_top - 32) * (low + 4 * top - 4);

/// GGUF's `Q4_K`: 256 codes of 4 bits, with a scale and a minimum for each 32.
pub format q4_k[g = 2, p = 2, h = 2, j = 32] {
    d: f16, dmin: f16,
    (scale0: u6, scale1_top: u2)[p, h], (min0: u6, min1_top: u2)[p, h], (scale1: u4, min1: u4)[p, h],
    q: u4[g, p, j, h],
} => {
    let (scale, least) = if g == 0 { (scale0, min0) } else { (scale1 + 16 * scale1_top, min1 + 16 * min1_top) };
    d * scale * q - dmin * least
};

/// GGUF's `Q5_K`: 256 codes of 5 bits, with a scale and a minimum for each 32.
pub format q5_k[g = 2, p = 2, h = 2, j = 32] {
    d: f16, dmin: f16,
    (scale0: u6, scale1_top: u2)[p, h], (min0: u6, min1_top: u2)[p, h], (scale1: u4, min1: u4)[p, h],
    top: u1[j, g, p, h], low: u4[g, p, j, h],
} => {
    let (scale, least) = if g == 0 { (scale0, min0) } else { (scale1 + 16 * scale1_top, min1 + 16 * min1_top) };
    d * scale * (low + 16 * top) - dmin * least
};

/// GGUF's `Q6_K`: 256 codes of 6 bits, with a scale for each 16.
pub format q6_k[n = 2, a = 2, b = 2, s = 2, j = 16] {
    low: u4[n, b, s, j, a], top: u2[n, s, j, a, b], scale: i8[n, a, b, s], d: f16,
} => d * scale * (low + 16 * top - 32);

/// GGUF's `IQ4_NL`: 32 of 16 uneven levels, and a scale.
pub format iq4_nl[h = 2, j = 16] { d: f16, q: u4[j, h] }
    => d * table(q, -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113);

/// GGUF's `IQ4_XS`: 256 of 16 uneven levels, with a scale for each 32.
pub format iq4_xs[t = 8, h = 2, j = 16] { d: f16, scale_top: u2[t], scale_low: u4[t], q: u4[t, j, h] }
    => d * (scale_low + 16 * scale_top - 32)
        * table(q, -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113);

/// GGUF's `MXFP4`: 32 floats of 4 bits, and a power of two. The levels are doubled to make them whole.
pub format mxfp4[h = 2, j = 16] { e: e8m0, q: u4[j, h] }
    => e * 0.5 * table(q, 0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12);
