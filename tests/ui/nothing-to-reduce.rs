kernelsmith::kernel! {
    fn total(x: f32[m, k], y: f32[m]) -> f32[m] { sum_over(k, y) }
}

fn main() {}
