kernelsmith::kernel! {
    fn halve(v) { halve(v / 2.0) }
    fn vanish(x: f32) -> f32 { halve(x) }
}

fn main() {}
