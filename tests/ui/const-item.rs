kernelsmith::kernel! {
    const GAIN: f32 = 1.5;
    fn amplify(x: f32) -> f32 { x * GAIN }
}

fn main() {}
