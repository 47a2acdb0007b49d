kernelsmith::kernel! {
    fn copy(x: usize) -> f32 { x }
}

fn main() {}
