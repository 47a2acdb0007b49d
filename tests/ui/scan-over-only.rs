kernelsmith::kernel! {
    fn f(x: f32[t]) -> f32[t] { scan(only(t, x > 0.0), 0.0, |sum| sum + x) }
}

fn main() {}
