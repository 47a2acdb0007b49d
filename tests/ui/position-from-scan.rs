kernelsmith::kernel! {
    fn f(x: f32[t], by: u8[t]) -> f32[t] { x[t = scan(t, 0, |sum| sum + by), else 0.0] }
}

fn main() {}
