kernelsmith::kernel! {
    fn copy(x: f32[c = 3]) -> f32[c = 4] { x }
}

fn main() {}
