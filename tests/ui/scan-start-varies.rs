kernelsmith::kernel! {
    fn f(x: f32[t]) -> f32[t] { scan(t, x, |sum| sum + x) }
}

fn main() {}
