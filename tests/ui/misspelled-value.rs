kernelsmith::kernel! {
    fn scale(x: f32; factor: f32) -> f32 { x * facter }
}

fn main() {}
