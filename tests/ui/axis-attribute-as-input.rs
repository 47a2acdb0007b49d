kernelsmith::kernel! {
    fn total(x: f32[.., k], k: axis) -> f32[..] { sum_over(k, x) }
}

fn main() {}
