kernelsmith::kernel! {
    fn copy(x: f32[k] | f16[k]) -> f32[k] { x }
}

fn main() {}
