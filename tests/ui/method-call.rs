kernelsmith::kernel! {
    fn size(x: f32) -> f32 { x.abs() }
}

fn main() {}
