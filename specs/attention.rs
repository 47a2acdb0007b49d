//! Attention, and rotary position embeddings.

library! {
    type Cache = Float | affine<i8, per_tensor | per_axis | blocked>;

    fn scores(q, k, scale, softcap) {
        let score = dot(d, q, k) * scale;
        if softcap == 0.0 { score } else { softcap * tanh(score / softcap) }
    }

    /// The softmax of the scores that are seen, times the values.
    fn attend(seen, score, v) {
        let weight = exp(score - max_over(seen, score));
        let total = sum_over(seen, weight);
        dot(seen, weight, v) / if total == 0.0 { 1.0 } else { total }
    }

    fn rotate(x, cos, sin) { x * cos + x[p = 1 - p] * if p == 0 { -sin } else { sin } }

    /// Scaled dot-product attention. The heads of `q` are a multiple of those of `k` and `v`.
    ///
    /// Query `i` sees the keys `j <= i + causal_offset`: with `i32::MAX`, all. One that sees none gives 0,
    /// and a key that is not seen has no effect. A `softcap` of 0 is none.
    ///
    /// ```
    /// use kernelsmith::{View, ViewMut, ops};
    ///
    /// let same = View::new(&[1.0_f32, 1.0], &[1, 1, 2, 1])?;
    /// let (v, mut y) = (View::new(&[2.0_f32, 4.0], &[1, 1, 2, 1])?, [0.0_f32; 2]);
    /// ops::attention(same, same, v, ViewMut::new(&mut y, &[1, 1, 2, 1])?, 1.0, 0.0, 0)?;
    /// assert_eq!(y, [2.0, 3.0]);
    /// # Ok::<(), kernelsmith::Error>(())
    /// ```
    pub fn attention(
        q: Q[b, (h, g), i, d], k: K[b, h, j, d], v: K[b, h, j, e]; scale: f32, softcap: f32, causal_offset: i32,
    ) -> Q[b, (h, g), i, e]
    where Q: Float, K: Cache
    {
        attend(only(j, j <= i + causal_offset), scores(q, k, scale, softcap), v)
    }

    /// As [`attention`], where a query sees a key only if `mask` is true. To repeat a mask, pass a
    /// [broadcast view](crate::View::broadcast).
    pub fn attention_masked(
        q: Q[b, (h, g), i, d], k: K[b, h, j, d], v: K[b, h, j, e], mask: bool[b, (h, g), i, j]; scale: f32, softcap: f32, causal_offset: i32,
    ) -> Q[b, (h, g), i, e]
    where Q: Float, K: Float
    {
        attend(only(j, j <= i + causal_offset && mask), scores(q, k, scale, softcap), v)
    }

    /// As [`attention_masked`], with a `bias` that is added to each score. Its -infinity hides a key.
    pub fn attention_biased(
        q: Q[b, (h, g), i, d], k: K[b, h, j, d], v: K[b, h, j, e], bias: f32[b, (h, g), i, j]; scale: f32, softcap: f32, causal_offset: i32,
    ) -> Q[b, (h, g), i, e]
    where Q: Float, K: Float
    {
        attend(only(j, j <= i + causal_offset && bias != -INF), scores(q, k, scale, softcap) + bias, v)
    }

    /// Rotates each pair of elements that are half of the last axis apart.
    pub fn rotary(x: T[b, h, t, (p = 2, k)], cos: T[t, k], sin: T[t, k]) -> T[b, h, t, (p, k)] where T: Float {
        rotate(x, cos, sin)
    }

    /// Rotates each pair of neighbours along the last axis.
    pub fn rotary_interleaved(x: T[b, h, t, (k, p = 2)], cos: T[t, k], sin: T[t, k]) -> T[b, h, t, (k, p)] where T: Float {
        rotate(x, cos, sin)
    }
}

pub(super) const KERNELS: &[crate::Kernel] = &[ATTENTION, ATTENTION_MASKED, ATTENTION_BIASED, ROTARY, ROTARY_INTERLEAVED];
