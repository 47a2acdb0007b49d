kernelsmith::kernel! {
    fn copy(x: f32[n, n]) -> f32[n] { x }
}

fn main() {}
