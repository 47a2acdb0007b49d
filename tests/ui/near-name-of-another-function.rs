kernelsmith::kernel! {
    fn f(x: f32) -> f32 { sinh(x) }
}

fn main() {}
