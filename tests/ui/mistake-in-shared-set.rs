kernelsmith::kernel! {
    type Float = f32 | f61;
    fn first(x: Float) -> f32 { x }
    fn second(x: T; gain: f32) -> T where T: Float { x * gain }
}

fn main() {
    let mut y = [0.0_f32; 2];
    first(&[1.0_f32, 2.0], &mut y).unwrap();
    second(&[1.0_f32, 2.0], &mut y, 0.5).unwrap();
    assert_ne!(FIRST.name(), SECOND.name());
}
