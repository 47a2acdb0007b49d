kernelsmith::kernel! {
    fn mix(a, b, t) { a + (b - a) * t }
    fn blend(a: f32, b: f32) -> f32 { mix(a, b) }
}

fn main() {}
