kernelsmith::kernel! {
    fn f(a: f32[m, k], b: f32[n]) -> f32[m, n] { dot(k, a, b) }
}

fn main() {}
