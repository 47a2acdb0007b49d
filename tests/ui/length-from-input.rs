kernelsmith::kernel! {
    fn f(x: f32[t], n: i32[]) -> f32[u] where u = n { x[t = u] }
}

fn main() {}
