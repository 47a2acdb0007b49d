kernelsmith::kernel! {
    fn halve(x: f32 | f16) -> f32 { x / 2.0 }
}

fn main() {
    let y = [0.0_f32; 2];
    halve(&[1.0_f32, 2.0], &y).unwrap();
}
