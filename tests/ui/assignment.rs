kernelsmith::kernel! {
    fn lower(x: f32) -> f32 { x -= 1.0; x }
}

fn main() {}
