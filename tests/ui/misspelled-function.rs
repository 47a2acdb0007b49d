kernelsmith::kernel! {
    fn root(x: f32) -> f32 { sqtr(x) }
}

fn main() {}
