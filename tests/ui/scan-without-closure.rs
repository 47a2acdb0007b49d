kernelsmith::kernel! {
    fn f(x: f32[t]) -> f32[t] { scan(t, 0.0, x) }
}

fn main() {}
