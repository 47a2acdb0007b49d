kernelsmith::kernel! {
    fn halve(x: f32 | f16) -> f32 { x / 2.0 }
}

fn main() {
    halve(&[1.0_f32, 2.0]).unwrap();
}
