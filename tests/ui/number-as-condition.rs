kernelsmith::kernel! {
    fn masked(x: f32, mask: u8) -> f32 { if mask { x } else { 0.0 } }
}

fn main() {}
