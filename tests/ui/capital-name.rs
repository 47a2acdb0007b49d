kernelsmith::kernel! {
    fn GELU(x: f32) -> f32 { x }
}

fn main() {}
