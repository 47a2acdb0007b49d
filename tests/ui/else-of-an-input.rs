kernelsmith::kernel! {
    fn f(x: f32[t], y: f32[t]) -> f32[t] { x[t = t + 1, else y] }
}

fn main() {}
