kernelsmith::kernel! {
    fn turn(x: f32) -> f32 { x * std::f32::consts::PI }
}

fn main() {}
