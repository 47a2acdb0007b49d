kernelsmith::kernel! {
    fn f(x: f32[t], a: f32[m, k], b: f32[k]) -> f32[m] { x[t = dot(k, a, b)] }
}

fn main() {}
