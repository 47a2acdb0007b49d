kernelsmith::kernel! {
    fn f(x: f32[v]) -> f32[v] { sort(x) }
}

fn main() {}
