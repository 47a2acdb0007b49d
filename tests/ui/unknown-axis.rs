kernelsmith::kernel! {
    fn total(x: f32[m, k]) -> f32[m] { sum_over(j, x) }
}

fn main() {}
