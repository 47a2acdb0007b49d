kernelsmith::kernel! {
    fn plus(a: T, b: T) -> T where T: f32 | i8 { a + b }
}

fn main() {
    plus(&[1.0_f32], &[2_i8], &mut [0.0_f32]).unwrap();
}
