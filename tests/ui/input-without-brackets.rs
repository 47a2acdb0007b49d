kernelsmith::kernel! {
    fn shift(x: f32[m, k], bias: f32) -> f32[m, k] { x + bias }
}

fn main() {}
