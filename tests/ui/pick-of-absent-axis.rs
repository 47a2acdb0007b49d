kernelsmith::kernel! {
    fn f(x: f32[t], y: f32[m]) -> f32[t, m] { x[m = 0] + y }
}

fn main() {}
