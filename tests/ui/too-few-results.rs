kernelsmith::kernel! {
    fn split(x: f32) -> (f32, f32) { floor(x) }
}

fn main() {}
