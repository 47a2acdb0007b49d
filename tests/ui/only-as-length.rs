kernelsmith::kernel! {
    fn f(x: f32[k]) -> f32[] { let seen = only(k, x > 0.0); sum_over(seen, x) / len(seen) }
}

fn main() {}
