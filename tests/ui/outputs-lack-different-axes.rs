kernelsmith::kernel! {
    fn sums(x: f32[m, k]) -> (f32[m], f32[]) { (sum_over(k, x), 1.0) }
}

fn main() {}
