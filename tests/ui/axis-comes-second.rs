kernelsmith::kernel! {
    fn total(x: f32[k]) -> f32[] { sum_over(x, k) }
}

fn main() {}
