kernelsmith::kernel! {
    fn f(x: f32[k]) -> q8_0[k] { x }
}

fn main() {}
