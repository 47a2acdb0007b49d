kernelsmith::kernel! {
    fn turn(x: f32) -> f32 { x * TAU }
}

fn main() {}
