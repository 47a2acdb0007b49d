kernelsmith::kernel! {
    fn peak(x: f32[k]) -> f32[] { max(x) }
}

fn main() {}
