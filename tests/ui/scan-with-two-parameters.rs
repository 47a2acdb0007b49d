kernelsmith::kernel! {
    fn f(x: f32[t]) -> f32[t] { scan(t, 0.0, |sum, x| sum + x) }
}

fn main() {}
