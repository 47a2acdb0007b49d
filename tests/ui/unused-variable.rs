kernelsmith::kernel! {
    fn copy(x: f32) -> f32 where T: f32 | f16 { x }
}

fn main() {}
