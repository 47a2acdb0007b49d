kernelsmith::kernel! {
    fn scaled(v) { v * gain }
    fn amplify(x: f32; gain: f32) -> f32 { scaled(x) }
}

fn main() {}
