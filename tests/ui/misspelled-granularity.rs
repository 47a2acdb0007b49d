kernelsmith::kernel! {
    fn pack(x: f32) -> affine<i8, per_axes> { x }
}

fn main() {}
