kernelsmith::kernel! {
    fn square(v) { v * v + }
    fn first(x: f32) -> f32 { square(x) }
    fn second(x: f32; gain: f32) -> f32 { square(x) * gain }
}

fn main() {
    let mut y = [0.0_f32; 2];
    first(&[1.0_f32, 2.0], &mut y).unwrap();
    second(&[1.0_f32, 2.0], &mut y, 0.5).unwrap();
    assert_ne!(FIRST.name(), SECOND.name());
}
