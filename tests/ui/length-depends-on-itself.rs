kernelsmith::kernel! {
    fn f(x: f32[t]) -> f32[u] where u = len(u) + 1 { x[t = u] }
}

fn main() {}
