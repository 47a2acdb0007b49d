kernelsmith::kernel! {
    fn product(a: f64[m, k], b: f32[n, k]) -> f32[m, n] { dot(k, a, b) }
}

fn main() {}
