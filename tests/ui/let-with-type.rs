kernelsmith::kernel! {
    fn halve(x: f32) -> f32 { let y: f32 = x; y / 2.0 }
}

fn main() {}
