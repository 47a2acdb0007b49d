kernelsmith::kernel! {
    fn f(x: f32[h, w]) -> f32[h, w] { scan([h, w], 0.0, |sum| sum + x) }
}

fn main() {}
