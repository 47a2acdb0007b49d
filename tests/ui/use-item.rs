kernelsmith::kernel! {
    use std::f32::consts::{E, PI};
    fn turn(x: f32) -> f32 { x * PI }
}

fn main() {}
