kernelsmith::kernel! {
    fn copy(x: T) -> T where T: f32 + f16 { x }
}

fn main() {}
