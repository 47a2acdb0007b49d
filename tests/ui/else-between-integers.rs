kernelsmith::kernel! {
    fn f(x: i8[t], w: i8[r]) -> f32[t] { dot(r, x[t = t + r, else 1.0], w) }
}

fn main() {}
