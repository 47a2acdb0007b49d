kernelsmith::kernel! {
    fn add(x: f32, x: f32) -> f32 { x + x }
}

fn main() {}
