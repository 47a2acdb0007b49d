kernelsmith::kernel! {
    fn sort(x: f32[v]) -> (f32[v], i32[v]) { top_over(v, v, x) }
}

fn main() {}
