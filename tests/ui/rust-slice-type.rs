kernelsmith::kernel! {
    fn copy(x: &[f32]) -> f32 { x }
}

fn main() {}
