kernelsmith::kernel! {
    fn pack(x: f32) -> affine<i8, per_channel> { x }
}

fn main() {}
