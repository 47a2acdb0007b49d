kernelsmith::kernel! {
    fn add(a: f32, b) -> f32 { a + b }
}

fn main() {}
