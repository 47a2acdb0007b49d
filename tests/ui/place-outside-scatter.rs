kernelsmith::kernel! {
    fn f(x: f32[c]) -> f32[c] { max(x, [c = 0]) }
}

fn main() {}
