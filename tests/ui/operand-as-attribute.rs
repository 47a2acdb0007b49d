kernelsmith::kernel! {
    fn scale(x: f32[k]; factor: f32[k]) -> f32[k] { x * factor }
}

fn main() {}
