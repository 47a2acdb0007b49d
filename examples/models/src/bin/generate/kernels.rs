//! All the arithmetic of a Llama, but for attention, which the op library has.

kernelsmith::kernel! {
    type Float = f32 | f16 | bf16;
    type Weights = Float | q8_0 | q4_0 | q4_1 | q5_0 | q5_1 | q2_k | q3_k | q4_k | q5_k | q6_k | iq4_nl | iq4_xs | mxfp4;
    type Activations = f32 | symmetric<i8, blocked>;

    fn codes_and_scale(k, v) {
        let scale = max_over(k, abs(v)) / 127.0;
        (round(v * if scale == 0.0 { 0.0 } else { 1.0 / scale }), scale)
    }

    pub fn embed(table: Weights[v, d], ids: u32[t]) -> f32[t, d] { table[v = ids] }

    pub fn quantize(x: f32[t, (b, k)]; block: i32) -> (i8[t, (b, k)], f32[t, b]) where k = block {
        codes_and_scale(k, x)
    }

    /// The RMS norm, as floats and in blocks.
    pub fn normalize(x: f32[t, (b, k)], gain: f32[(b, k)]; block: i32, epsilon: f32)
        -> (f32[t, (b, k)], i8[t, (b, k)], f32[t, b])
    where k = block
    {
        let y = x * (1.0 / sqrt(sum_over([b, k], x * x) / len([b, k]) + epsilon)) * gain;
        let (codes, scale) = codes_and_scale(k, y);
        (y, codes, scale)
    }

    pub fn project(x: Activations[t, k], w: Weights[n, k]) -> f32 | f16[t, n] { dot(k, x, w) }

    pub fn project_onto(x: Activations[t, k], w: Weights[n, k], residual: f32[t, n]) -> f32[t, n] {
        dot(k, x, w) + residual
    }

    pub fn project_gated(x: Activations[t, k], w: Weights[n, k], gate: f32[t, n]) -> f32[t, n] {
        silu(gate) * dot(k, x, w)
    }

    /// What each position multiplies an element of a head by, and what it multiplies its partner by.
    pub fn turns(slowing: f32[k]; first: i32, base: f32) -> (f32[t, (k, p = 2)], f32[t, (k, p)]) {
        let angle = (first + t) * (exp(-log(base) * k / len(k)) / slowing);
        (cos(angle), if p == 0 { -sin(angle) } else { sin(angle) })
    }

    pub fn rotate(x: f32[t, (h, k, p = 2)], own: f32[t, (k, p)], other: f32[t, (k, p)]) -> f32 | f16[h, t, (k, p)] {
        x * own + x[p = 1 - p] * other
    }
}
