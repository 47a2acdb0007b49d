kernelsmith::kernel! {
    fn pack(x: f32 | f16) -> symmetric<i8> { x }
}

fn main() {
    pack(&[1.0_f32], kernelsmith::affine(&mut [0_i8], 0.5, 3)).unwrap();
}
