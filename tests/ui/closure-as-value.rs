kernelsmith::kernel! {
    fn f(x: f32) -> f32 { let twice = |v| v * 2.0; x }
}

fn main() {}
