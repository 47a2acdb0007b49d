kernelsmith::kernel! {
    fn alpha(x: f32[n, c = 3]) -> f32[n] { x[c = 3] }
}

fn main() {}
