kernelsmith::kernel! {
    fn f(x: f32[t]) -> f32[t] { scan(t, 0.0, |h| sum_over(t, h * x)) }
}

fn main() {}
