kernelsmith::kernel! {
    fn square(x: f32) -> f32 { powf(x, 2.0) }
}

fn main() {}
