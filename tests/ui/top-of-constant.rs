kernelsmith::kernel! {
    fn f(x: f32[v], y: f32[]) -> (f32[j], i32[j]) { top_over(v, j, y) }
}

fn main() {}
