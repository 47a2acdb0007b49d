kernelsmith::kernel! {
    fn f(x: f32[t]) -> (f32[t], f32[t]) { scan(t, (0.0, 1.0), |(a, b)| a + b * x) }
}

fn main() {}
