kernelsmith::kernel! {
    fn f(x: f32[t]) -> f32[t] { x[else 0.0, t = t + 1] }
}

fn main() {}
