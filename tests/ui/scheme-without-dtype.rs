kernelsmith::kernel! {
    fn pack(x: f32) -> affine { x }
}

fn main() {}
