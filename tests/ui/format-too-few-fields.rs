kernelsmith::kernel! {
    fn f(x: f32[k]) -> q8_0[k] { q8_0(x) }
}

fn main() {}
