kernelsmith::kernel! {
    fn total(x: f32[k]) -> f32[] { for i in 0..3 { x } }
}

fn main() {}
