kernelsmith::kernel! {
    fn f(x: f32[t]) -> f32[] where u = len(u) + 1 { sum_over(u, x[t = u]) }
}

fn main() {}
