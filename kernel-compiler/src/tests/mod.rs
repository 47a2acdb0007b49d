//! Tests of the compiler alone. `INSTA_UPDATE=always` rewrites the snapshots.

mod expansion;
mod extreme_inputs;
mod mutation;
mod passes;

use proc_macro2::{TokenStream, TokenTree};

/// Every feature of the language.
const SPECS: &str = "
    type Float = f32 | f16;
    type Grain = per_axis | blocked;
    fn silu(v) { v / (1.0 + exp(-v)) }
    fn range(k, v) { (min_over(k, v), max_over(k, v)) }

    /// Documented.
    #[cfg(all())]
    pub fn quantize(x: X) -> affine<D, per_tensor | Grain> where X: Float | symmetric<i8>, D: u8 | i4 { x }
    pub(crate) fn gate(a: T, keep: bool; alpha: f64, on: bool) -> T where T: Float {
        if keep && !on || is_nan(a) { silu(a) as f16 } else if a <= -INF { alpha } else { clamp(a, 0, 6.0) }
    }
    fn softmax(x: Float[.., k]; k: axis) -> f32[.., k] {
        let e = exp(x - max_over(k, abs(x)));
        e / sum_over(k, e)
    }
    fn camera(x: u8[n, h, w, c = 3], mean: f32[c]) -> affine<i8>[n, c, h, w] {
        x[c = 2 - index(c)] / 256.0 - mean[c = 0] + index(h) * len([h, w])
    }
    fn spread(x: f32[.., k = 32]) -> (i8[.., k], f16[..], i32[..]) {
        let (low, high) = range(k, x);
        (x - low, high - low, argmax_over(k, x))
    }
    fn linear(x: affine<u8>[m, k], w: symmetric<i8, per_axis>[n, k], bias: f32[n]) -> f32[m, n] {
        max(dot(k, x, w) + bias, 0.0)
    }
    fn conv(x: f32[(g, c), h], w: f32[(g, o), c, r], at: i64[]; steps: [i32; 2]) -> f32[(g, o), i]
    where g = steps[0], i = if steps[1] > 0 { floor(len(h) / steps[1]) } else { -1 }
    {
        dot([r, c], x[h = i * steps[1] + r - at, else 0.0], w)
    }
    fn attend(q: f32[i, d], k: f16[j, d], v: f16[j, e]; offset: i32) -> f32[i, e] {
        let (seen, score) = (only(j, j <= i + offset), dot(d, q, k));
        let weight = exp(score - max_over(seen, score));
        dot(seen, weight, v) / sum_over(seen, weight)
    }
";

fn tokens(text: &str) -> TokenStream {
    text.parse().unwrap()
}

fn expand(specs: TokenStream) -> TokenStream {
    crate::expand(&tokens("kernelsmith"), specs)
}

/// The distinct messages of the `compile_error!`s in an expansion, as rustc would print them.
fn errors(expansion: TokenStream) -> Vec<String> {
    let (mut messages, mut is_message) = (Vec::new(), false);
    for token in expansion {
        match token {
            TokenTree::Ident(name) => is_message = name == "compile_error",
            TokenTree::Group(group) if std::mem::take(&mut is_message) => {
                messages.push(syn::parse2::<syn::LitStr>(group.stream()).unwrap().value());
            }
            TokenTree::Group(group) => messages.extend(errors(group.stream())),
            _ => {}
        }
    }
    messages.sort();
    messages.dedup();
    messages
}
