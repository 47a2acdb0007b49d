kernelsmith::kernel! {
    fn rows(x: f32[m, k]) -> f32[m] { x * 2.0 }
}

fn main() {}
