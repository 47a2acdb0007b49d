kernelsmith::kernel! {
    fn square(v: f32) { v * v }
    fn energy(x: f32) -> f32 { square(x) }
}

fn main() {}
