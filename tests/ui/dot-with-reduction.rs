kernelsmith::kernel! {
    fn cosine(a: f32[m, k], b: f32[k]) -> f32[m] { dot(k, a, b) / sum_over(k, a * a) }
}

fn main() {}
