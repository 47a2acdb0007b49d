kernelsmith::kernel! {
    fn scale(x: f32; factor: usize) -> f32 { x * factor }
}

fn main() {}
