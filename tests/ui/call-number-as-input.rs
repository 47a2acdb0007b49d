kernelsmith::kernel! {
    fn scale(x: f32, factor: f32) -> f32 { x * factor }
}

fn main() {
    scale(&[1.0_f32], 2.0_f32, &mut [0.0_f32]).unwrap();
}
