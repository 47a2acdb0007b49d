kernelsmith::kernel! {
    fn limit(x: f32) -> f32 { min(x, 1e999) }
}

fn main() {}
