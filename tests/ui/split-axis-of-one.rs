kernelsmith::kernel! {
    fn f(x: f32[(c)]) -> f32[c] { x }
}

fn main() {}
