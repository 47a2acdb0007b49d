kernelsmith::kernel! {
    fn halve(x: f32 | f16) -> f32 { x / 2.0 }
}

fn main() {
    halve(&[1_u8, 2], &mut [0.0_f32; 2]).unwrap();
}
