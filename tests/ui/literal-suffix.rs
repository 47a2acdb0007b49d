kernelsmith::kernel! {
    fn halve(x: f32) -> f32 { x * 0.5_f32 }
}

fn main() {}
