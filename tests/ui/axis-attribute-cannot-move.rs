kernelsmith::kernel! {
    fn total(x: f32[m, k]; k: axis) -> f32[m] { sum_over(k, x) }
}

fn main() {}
