kernelsmith::kernel! {
    fn centered(v) { v - max_over(j, v) }
    fn first(x: f32[k]) -> f32[k] { centered(x) }
    fn second(x: f32[n]; gain: f32) -> f32[n] { centered(x) * gain }
}

fn main() {
    let mut y = [0.0_f32; 2];
    first(&[1.0_f32, 2.0], &mut y).unwrap();
    second(&[1.0_f32, 2.0], &mut y, 0.5).unwrap();
    assert_ne!(FIRST.name(), SECOND.name());
}
