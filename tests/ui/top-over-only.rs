kernelsmith::kernel! {
    fn f(x: f32[v]) -> (f32[j], i32[j]) { top_over(only(v, x > 0.0), j, x) }
}

fn main() {}
