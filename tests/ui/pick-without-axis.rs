kernelsmith::kernel! {
    fn red(x: f32[n, c = 3]) -> f32[n] { x[0] }
}

fn main() {}
