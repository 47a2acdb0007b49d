kernelsmith::kernel! {
    fn f(x: i64[v]) -> (i64[j], i32[j]) { top_over(v, j, x * x) }
}

fn main() {}
