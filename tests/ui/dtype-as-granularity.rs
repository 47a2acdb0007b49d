kernelsmith::kernel! {
    fn pack(x: f32) -> affine<u8, i8> { x }
}

fn main() {}
