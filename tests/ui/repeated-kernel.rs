kernelsmith::kernel! {
    fn copy(x: f32) -> f32 { x }
    fn copy(x: f16) -> f16 { x }
}

fn main() {}
