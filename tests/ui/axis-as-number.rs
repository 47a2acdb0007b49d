kernelsmith::kernel! {
    fn mean(x: f32[k]) -> f32[] { sum_over(k, x) / k }
}

fn main() {}
