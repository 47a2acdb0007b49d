kernelsmith::kernel! {
    fn total(x: f32) -> f32[] { sum_over(k, x) }
}

fn main() {}
