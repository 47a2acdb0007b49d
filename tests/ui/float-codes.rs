kernelsmith::kernel! {
    fn pack(x: f32) -> affine<f16> { x }
}

fn main() {}
