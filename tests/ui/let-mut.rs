kernelsmith::kernel! {
    fn halve(x: f32) -> f32 { let mut y = x; y / 2.0 }
}

fn main() {}
