kernelsmith::kernel! {
    type Float = f32 | f16
    fn copy(x: Float) -> f32 { x }
}

fn main() {}
