kernelsmith::kernel! {
    fn peak(x: f32[m, k]) -> f32[] { max_over(m, sum_over(k, x)) }
}

fn main() {}
