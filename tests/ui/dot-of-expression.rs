kernelsmith::kernel! {
    fn product(a: f32[m, k], b: f32[n, k]) -> f32[m, n] { dot(k, a + 1.0, b) }
}

fn main() {}
