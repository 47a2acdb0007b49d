kernelsmith::kernel! {
    fn f(x: f32[t], ids: affine<u8>[m]) -> f32[m] { x[t = ids] }
}

fn main() {}
