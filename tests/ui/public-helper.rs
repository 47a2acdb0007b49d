kernelsmith::kernel! {
    pub fn square(v) { v * v }
    fn energy(x: f32) -> f32 { square(x) }
}

fn main() {}
