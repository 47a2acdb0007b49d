kernelsmith::kernel! {
    fn root(x: f32) -> f32 { sqr(x) }
}

fn main() {}
