kernelsmith::kernel! {
    fn f(x: f32[t]) -> f32[] { x[t = 0.5] }
}

fn main() {}
