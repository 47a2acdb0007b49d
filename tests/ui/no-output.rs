kernelsmith::kernel! {
    fn copy(x: f32) { x }
}

fn main() {}
