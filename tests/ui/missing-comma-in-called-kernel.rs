kernelsmith::kernel! {
    fn add(a: f32 b: f32) -> f32 { a + b }
}

fn main() {
    add(&[1.0_f32], &[2.0_f32], &mut [0.0_f32]).unwrap();
}
