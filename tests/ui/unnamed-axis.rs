kernelsmith::kernel! {
    fn copy(x: f32[n, 3]) -> f32 { x }
}

fn main() {}
