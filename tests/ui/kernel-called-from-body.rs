kernelsmith::kernel! {
    fn square(x: f32) -> f32 { x * x }
    fn fourth(x: f32) -> f32 { square(x) * square(x) }
}

fn main() {}
