kernelsmith::kernel! {
    fn f(x: f32[t]) -> f32[t] { scan(t, false, |seen| seen + x) }
}

fn main() {}
